"""Shows, warms or clears the cache: the cache folder, and the tiers that hold remote data.

  feedline cache                         what it holds
  feedline cache warm s3://bucket/train  downloads objects, or all under a prefix
  feedline cache warm --manifest FILE    downloads what a manifest names
  feedline cache clear [KIND]            deletes all that Feedline stored, or one kind

Clearing is safe while jobs run. The exit status of warm is 1 if the data does not fit.
"""

import argparse
import os
import sys
import time
from typing import Any

import feedline as fl
from feedline import _core
from feedline._base.errors import report_notices
from feedline._base.format import counted, format_bytes
from feedline._tools.cli._common import CommandError, add_json_flag, say, say_json
from feedline._tools.cli._progress import Progress

_MEANINGS = {
    "blocks": "remote data",
    "loans": "local copies that no tier had room for",
    "entry-points": "entry points of JPEG files",
    "listings": "listings of folders",
    "object-listings": "listings of buckets",
    "shard-indexes": "indexes of shards",
    "lmdb-indexes": "indexes of LMDB files",
    "coco": "indexes of COCO annotations",
    "tokenized-text": "tokenized text",
    "tokenized-files": "lists of what was tokenized",
    "steps": "results of cache()",
}
_BATCH_SIZE = 64
_REPORT_PERIOD_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="show", choices=("show", "warm", "clear"))
    parser.add_argument(
        "names", nargs="*", metavar="URI|KIND", help="what to warm, or the kinds to clear"
    )
    parser.add_argument("--manifest", metavar="FILE", help="for warm: a manifest of remote files")
    add_json_flag(parser)


def _folders() -> dict[str, int]:
    """The cache folder and the tiers, with their limits."""
    root = _core.cache_folder()
    folders = {} if root is None else {root.rstrip("/") or "/": _core.cache_limit()}
    for path, limit_bytes, _ in _core.cache_tiers(None)[1]:
        folders.setdefault(path, limit_bytes)
    return folders


def _survey(path: str, kind: str | None = None, *, clears: bool = False) -> list[dict[str, Any]]:
    kinds = []
    found = _core.cache_survey(os.fsencode(path), os.fsencode(kind) if kind else None, clears)
    for name, files, size_bytes, os_error in sorted(found):
        if os_error:
            raise OSError(os_error, f"cannot clear {path}/{name}: {os.strerror(os_error)}")
        word, _, version = name.rpartition("-v")
        kinds.append({"kind": word, "version": int(version), "files": files, "bytes": size_bytes})
    return kinds


def _family(kind: str) -> str:
    """Each cache() has a kind of its own."""
    return "steps" if kind.startswith("steps-") else kind


def _show() -> tuple[dict[str, Any], list[str]]:
    memory_bytes, shelves = _core.cache_tiers(None)
    order = [path for path, _, _ in shelves]
    folders, lines = [], []
    for path, limit_bytes in _folders().items():
        kinds = _survey(path)
        used = sum(kind["bytes"] for kind in kinds)
        folders.append({"path": path, "limit_bytes": limit_bytes, "bytes": used, "kinds": kinds})
        lines.append(f"{path}: {format_bytes(used)} of {format_bytes(limit_bytes)}")
        lines += [
            f"  {kind['kind']:<21}{format_bytes(kind['bytes']):>9}"
            f"{counted(kind['files'], 'file'):>18}  "
            f"{_MEANINGS.get(_family(kind['kind']), '')}".rstrip()
            for kind in kinds
        ]
    places = [f"memory ({format_bytes(memory_bytes)} a process)"] if memory_bytes else []
    places += order
    lines.append(f"Remote data goes to: {', then '.join(places) or 'no tier'}")
    result = {"cache_dir": _core.cache_folder(), "memory_bytes": memory_bytes, "tiers": order}
    return {**result, "folders": folders}, lines


def _clear(kinds: list[str]) -> tuple[dict[str, Any], list[str]]:
    if any(kind == "steps" or kind not in _MEANINGS for kind in kinds):
        known = {kind["kind"] for path in _folders() for kind in _survey(path)} | set(_MEANINGS)
        for kind in kinds:
            if kind not in known:
                raise CommandError(
                    f"the cache has no kind {kind!r}; choose from {', '.join(sorted(known))}"
                )
        kinds = sorted(kind for kind in known if kind in kinds or _family(kind) in kinds)
    cleared = [
        each
        for path in _folders()
        for kind in kinds or [""]
        for each in _survey(path, kind, clears=True)
    ]
    files, size_bytes = (sum(each[name] for each in cleared) for name in ("files", "bytes"))
    line = f"Deleted {counted(files, 'file')}, which took {format_bytes(size_bytes)}."
    return {"files": files, "bytes": size_bytes}, [line]


def _warm_uri(uri: str) -> tuple[int, int]:
    shown = time.perf_counter()

    def report(done_bytes: int) -> None:
        nonlocal shown
        if time.perf_counter() - shown > _REPORT_PERIOD_SECONDS:
            shown = time.perf_counter()
            say(f"Warming: {format_bytes(done_bytes)}", file=sys.stderr)

    return _core.cache_warm(os.fsencode(uri), report)


def _warm_manifest(path: str) -> tuple[int, int]:
    data = fl.manifest(path, label=None, decimal=".")
    size_bytes = 0
    loader = fl.Loader(data.keep("image").batch(_BATCH_SIZE), world_size=1)
    with loader, Progress("Warming", len(data)) as progress:
        for batch in loader:
            size_bytes += sum(map(len, batch["image"]))
            progress.advance(len(batch["image"]))
    return len(data), size_bytes


def _warm(uris: list[str], manifest: str | None) -> tuple[dict[str, Any], list[str]]:
    if not uris and manifest is None:
        raise CommandError("name the objects or prefixes to warm, or give --manifest")
    if not _core.cache_tiers(None)[1]:
        raise CommandError("FEEDLINE_CACHE_TIERS names no folder, so nothing would be kept")
    started, before = time.perf_counter(), _core.cache_traffic()
    parts = [_warm_uri(uri) for uri in uris]
    if manifest is not None:
        parts.append(_warm_manifest(manifest))
    objects, size_bytes = map(sum, zip(*parts, strict=True))
    downloaded, unkept = (b - a for a, b in zip(before, _core.cache_traffic(), strict=True))
    result = {
        "objects": objects,
        "bytes": size_bytes,
        "downloaded_bytes": downloaded,
        "fits": not unkept,
        "seconds": time.perf_counter() - started,
    }
    line = f"{counted(objects, 'object')}, {format_bytes(size_bytes)}"
    return result, [f"{line}; {format_bytes(downloaded)} had to be downloaded."]


def run(args: argparse.Namespace) -> int:
    if args.manifest is not None and args.action != "warm":
        raise CommandError("--manifest goes with warm")
    if args.action == "warm":
        result, lines = _warm(args.names, args.manifest)
    elif args.action == "clear":
        result, lines = _clear(args.names)
    elif args.names:
        raise CommandError("show takes no names")
    else:
        result, lines = _show()
    report_notices()
    if args.json:
        say_json(result)
    else:
        say(*lines)
    if not result.get("fits", True):
        raise CommandError(
            "not all of it could be kept; raise FEEDLINE_CACHE_LIMIT, add a tier or clear the cache"
        )
    return 0
