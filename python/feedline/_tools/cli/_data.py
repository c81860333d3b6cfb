"""Opens the data that a command is given, choosing the source by its name or content."""

import contextlib
import os
import re
import warnings
from typing import Any

import feedline as fl
from feedline import _core
from feedline._base.paths import storage_traits
from feedline._pipeline.build import SHARD_SUFFIXES
from feedline._sources.shards import patterns
from feedline._tools.cli._columnar import columnar_format
from feedline._tools.cli._common import CommandError

PATH_HELP = (
    "an image folder, with a sub-folder for each class; a manifest; or shards, Parquet or Arrow, "
    "as a file, a folder or a pattern in quotes. It may be remote"
)
INDEX_NAME = "feedline.index"

_COMPRESSED = r"(\.gz|\.zst|\.zstd)?$"
# Also as in "train.tfrecord-00000-of-01024".
_TFRECORD_NAME = r"|[._]tfrec(ords?)?\b(?!.*\.(csv|tsv|txt|json)$)"
_SHARD_NAMES = {
    "json-lines" if name == "lines" else name: re.compile(
        f"({'|'.join(map(re.escape, suffixes))}){_COMPRESSED}"
        + (_TFRECORD_NAME if name == "tfrecord" else ""),
        re.IGNORECASE,
    )
    for name, suffixes in sorted(SHARD_SUFFIXES.items(), reverse=True)
}
SHARD_FORMATS = (*_SHARD_NAMES, "lines")
_MANIFEST_NAME = re.compile(rf"\.(csv|tsv|txt|lst){_COMPRESSED}", re.IGNORECASE)


def _is_pattern(path: str) -> bool:
    storage = storage_traits(path)
    special = r"[{]|::" if storage.is_remote and not storage.can_list else r"[{*?\[]|::"
    return not os.path.exists(path) and re.search(special, path) is not None


def is_folder(path: str) -> bool:
    """A remote prefix counts, unless its name has an extension."""
    if storage_traits(path).can_list and not _is_pattern(path):
        return b"." not in _core.hub_split(os.fsencode(path))[2].rpartition(b"/")[2]
    return os.path.isdir(path)


def shard_names(path: str) -> list[str]:
    names = _core.find_shards(patterns(path))
    while _core.next_notice() is not None:  # the source will give them again
        continue
    return names


def open_shards(path: str, format: str, **options: Any) -> fl.Dataset:
    if format == "json-lines":
        return fl.lines(path, format="json", **options)
    data: fl.Dataset = getattr(fl, format)(path, **options)
    return data


def open_framing(path: str, format: str) -> fl.Dataset:
    """A stream that reads only the first records, and decodes as little of them as it can."""
    least = {"webdataset": {"decode": False}, "tfrecord": {"raw": True}}.get(format, {})
    return open_shards(path, format, stream=True, **least)


def _format_by_content(path: str) -> str | None:
    for format in ("webdataset", "tfrecord"):
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            open_framing(path, format)
            return format
    return None


def shard_format(path: str) -> str | None:
    """The source that reads `path`, or None if it does not look like shards."""
    is_local_file = "://" not in path and not _is_pattern(path) and not is_folder(path)
    if is_local_file and not os.path.exists(path):
        raise CommandError(f"{path}: there is no such file or folder")
    names = [os.path.basename(name) for name in shard_names(path)]
    # Parquet beside tar shards describes them, and JSON beside Parquet or Arrow describes that.
    found = [each for each, rule in _SHARD_NAMES.items() if any(map(rule.search, names))]
    if found in ([], ["json-lines"]) and (format := columnar_format(names)):
        return format
    if found:
        return found[0]
    if all(_MANIFEST_NAME.search(name) for name in names):
        return "lines" if _is_pattern(path) else None
    # A pipe can be read only once.
    return None if is_local_file and not os.path.isfile(path) else _format_by_content(path)


def default_index(path: str) -> str:
    """Beside the shards, and named so that those of a train and a test pattern differ."""
    if is_folder(path):
        return f"{path.rstrip('/')}/{INDEX_NAME}"
    names = shard_names(path)
    if len(names) == 1:
        return f"{names[0]}.index"
    common = os.path.commonprefix(names)  # noqa: RUF071 - a part of a name is wanted
    folder, slash, start = common.rpartition("/")
    stem = start.rstrip("0123456789-_.")
    return folder + slash + (f"{stem}.index" if stem else INDEX_NAME)


def _open_with_index(path: str, format: str) -> fl.Dataset:
    if "://" in path:
        own = default_index(path)
        for index in dict.fromkeys([own, f"{own.rpartition('/')[0]}/{INDEX_NAME}"]):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                return open_shards(path, format, index=index)
    return open_shards(path, format)


def find_images(path: str) -> fl.Dataset | str:
    """The dataset of a source that has no portable index, or else the format of shards."""
    found = _find_source(path)
    return open_shards(path, found) if found == "parquet" or found == "arrow" else found


def _find_source(path: str) -> fl.Dataset | str:
    if path.rstrip("/").endswith(".mdb") or os.path.isfile(os.path.join(path, "data.mdb")):
        return fl.lmdb(path)
    if is_folder(path):
        # Images come first: ImageNet's folder often keeps the archives that it came from.
        try:
            return fl.image_folder(path, "own")
        except (ValueError, FileNotFoundError):
            with contextlib.suppress(FileNotFoundError):
                if format := shard_format(path):
                    return format
            raise
    if format := shard_format(path):
        return format
    if _is_pattern(path):
        raise CommandError(
            f"{path}: these files are not tar, TFRecord, JSON Lines, Parquet or Arrow"
        )
    # No command needs the labels or the numbers, so a manifest may lack them.
    return fl.manifest(path, label=None, decimal=".")


def open_data(path: str) -> fl.Dataset:
    """Remote shards are a table if their index lies where `feedline index` puts it."""
    found = find_images(path)
    return _open_with_index(path, found) if isinstance(found, str) else found
