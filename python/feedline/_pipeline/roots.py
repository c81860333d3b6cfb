"""Tells a wrong root, under which every file is missing, from a few files that are.

A source opens without its files, as a program may want only its labels. So this is asked when a
file was found missing. It looks for others, spread over the rows, until it finds one.
"""

from __future__ import annotations

import itertools
import os
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from feedline import _core
from feedline._base.errors import SampleError
from feedline._base.paths import shown, storage_traits
from feedline._pipeline.tree import Node, walk

if TYPE_CHECKING:
    from feedline._core import DatasetHandle

_LOCAL_ROWS, _REMOTE_ROWS = 256, 3
_TRUSTED_SECONDS = 60
_MOST_FOLDERS = 64  # that are tried as the root, below the one that was given
# What to correct, and the argument that holds the folder.
_SOURCES = {
    "manifest": ("the root= of manifest", "root"),
    "frame_manifest": ("the root= of manifest", "root"),
    "coco": ("the images= of coco", "images"),
    "files": ("the paths, or for a DataFrame, use fl.manifest", None),
}


class Absence(NamedTuple):
    remedy: str
    folder: str = ""  # in which all the files were looked for
    first: str = ""  # of those
    is_found_elsewhere: bool = False


_known: weakref.WeakKeyDictionary[Node, tuple[list[Absence], float]] = weakref.WeakKeyDictionary()


def _handle(node: Node) -> DatasetHandle:
    assert node.built
    return node.built.handle


def _spread(node: Node, is_remote: bool) -> list[int]:
    """With the first and the last. Empty for a stream, and where one row would prove nothing."""
    rows, length = _core.sizes(_handle(node))[:2]
    count = min(rows, _REMOTE_ROWS if is_remote else _LOCAL_ROWS)
    return [] if length < 0 or count < 2 else [i * (rows - 1) // (count - 1) for i in range(count)]


def _is_missing(uri: bytes) -> bool:
    try:
        _core.stored_size(uri) if storage_traits(uri).is_remote else os.stat(uri)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError)
    return False


def _nearby(root: bytes) -> Iterator[bytes]:
    yield from (os.path.dirname(root), os.getcwdb())
    try:
        with os.scandir(root) as entries:
            folders = (entry.path for entry in itertools.islice(entries, 4096) if entry.is_dir())
            yield from sorted(itertools.islice(folders, _MOST_FOLDERS))
    except OSError:
        return


def _better_root(root: bytes, paths: list[bytes]) -> bytes | None:
    """The one folder nearby that has the files. Of several, none is sure to be meant."""
    root = os.path.abspath(root)
    if not all(path.startswith(root + b"/") for path in paths):
        return None
    tails = [path[len(root) :] for path in paths[:: max(len(paths) // 4, 1)]]
    found = {os.path.abspath(f) for f in _nearby(root) if all(os.path.isfile(f + t) for t in tails)}
    return found.pop() if len(found) == 1 else None


def _absence(node: Node, paths: list[bytes]) -> Absence:
    what, argument = _SOURCES[node.name]
    root = node.arguments.get(argument or "")
    if not root and node.name == "manifest":
        root = os.path.dirname(node.arguments["file"])
    better = _better_root(root, paths) if root and not storage_traits(root).is_remote else None
    remedy = f"none of the {len(paths)} files that were tried exists, so correct {what}"
    remedy += f": they are in {shown(better)!r}" if better else ""
    start = os.path.commonprefix(list(map(shown, paths)))  # noqa: RUF071 - they may be URIs
    return Absence(remedy, start.rpartition("/")[0] + "/", shown(paths[0]), better is not None)


def absences_of_source(node: Node, *, local_images_only: bool = False) -> list[Absence]:
    """One for each of a row's files, such as its image and its mask, that no row has."""

    def files_of(row: int) -> list[bytes]:
        return [uri for uri, _, _ in _core.row_extents(_handle(node), row)]

    first = files_of(0) if _spread(node, False) else []
    if local_images_only:
        first = [uri for uri in first[:1] if not storage_traits(uri).is_remote]
    found = []
    for place, uri in enumerate(first):
        if _is_missing(uri):
            rows = _spread(node, storage_traits(uri).is_remote)
            paths = [path for row in rows for path in files_of(row)[place : place + 1]]
            if all(map(_is_missing, paths[1:])):
                found.append(_absence(node, paths))
    return found


def _lacks_file(node: Node, row: int) -> bool:
    try:
        _core.get(_handle(node), row, 0)
    except (SampleError, OSError, ValueError) as error:
        return getattr(error, "_is_missing", False)
    return False


def _absences_of_read_file(node: Node, error: SampleError) -> list[Absence]:
    root = node.arguments.get("root")
    if "missing" in node.arguments:
        return []
    is_remote = "://" in str(error)
    if root and not storage_traits(root).is_remote and not os.path.isdir(root):
        return [
            Absence(f"{shown(root)} is no folder, so correct the root= of read_file", shown(root))
        ]
    # Only the operation itself knows its paths. The user's functions are not run again for this.
    if any(each.built and each.built.function for each in walk(node)):
        return []
    rows = _spread(node, is_remote)
    if not rows or not all(_lacks_file(node, row) for row in rows):
        return []
    if not _lacks_file(node.inputs[0], rows[0]):
        what = "root=" if root else "path, suffix= or replace="
        remedy = f"none of the {len(rows)} files that were tried exists, so correct the"
        return [Absence(f"{remedy} {what} of read_file", shown(root).rstrip("/") if root else "")]
    return []


def _absences(node: Node, error: SampleError) -> list[Absence]:
    """Files that were all missing may have come since. One that was found settles it."""
    found, seconds = _known.get(node, (None, 0.0))
    if found is None or (found and time.monotonic() > seconds + _TRUSTED_SECONDS):
        found = (
            absences_of_source(node) if node.inputs == () else _absences_of_read_file(node, error)
        )
        _known[node] = found, time.monotonic()
    return found


def wrong_root(root: Node, error: SampleError) -> str | None:
    """The remedy, if the file that `error` misses is one of a kind that no sample has."""
    for node in walk(root):
        if node.name in _SOURCES if node.kind == "source" else node.name == "read_file":
            for absence in _absences(node, error):
                if absence.folder in str(error):
                    return absence.remedy
    return None
