"""Shows, warms or clears the cache: the cache folder, and the tiers that hold remote data.

  feedline cache                         what it holds
  feedline cache warm s3://bucket/train  downloads objects, or all under a prefix
  feedline cache warm --manifest FILE    downloads what a manifest names
  feedline cache clear [KIND]            deletes all that Feedline stored, or one kind

Clearing is safe while jobs run. The exit status of warm is 1 if the data does not fit.
"""

import argparse
import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator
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
    "entry-points": "entry points of images",
    "listings": "listings of folders",
    "object-listings": "listings of buckets",
    "shard-indexes": "indexes of shards",
    "lmdb-indexes": "indexes of LMDB files",
    "coco": "indexes of COCO annotations",
    "columns": "decoded or located columns of Parquet",
    "lengths": "lengths of rows",
    "groups": "classes of rows",
    "keys": "keys of rows, for splits",
    "image-sizes": "sizes of images",
    "durations": "durations of recordings",
    "plugins": "indexes of audio and video, and other records of plug-ins",
    "yolo": "indexes of YOLO labels",
    "tokenized-text": "tokenized text",
    "tokenized-files": "lists of what was tokenized",
    "steps": "results of cache()",
}
# The names that src/cache/folder.h and blocks.h give to folders and files.
_KIND = re.compile(r"(.+)-v([0-9]+)")
_BUCKET = re.compile(r"[0-9a-f]{2}")
_LOCAL_FILE = re.compile(r".+\.fl-(entry|table|draft)")
_REMOTE_FILE = re.compile(r"[0-9a-f]{32}\.fl-(blocks|draft|copy.*)")
_ACCOUNT_FILE = re.compile(r".+\.fl-(account|ledger)")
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
    own = dict(_core.cache_tiers(b"default")[1])
    return own | {path: limit for path, limit in _core.cache_tiers(None)[1] if path not in own}


def _matches(folder: str, names: re.Pattern[str]) -> Iterator[os.DirEntry[str]]:
    """Jobs may delete folders meanwhile, and other users may keep theirs private."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        yield from (each for each in os.scandir(folder) if names.fullmatch(each.name))


def _survey_kind(folder: str, *, clears: bool) -> dict[str, int]:
    buckets = [each.path for each in _matches(folder, _BUCKET)]
    files = size_bytes = 0
    for path in [folder, *buckets]:
        for file in _matches(path, _LOCAL_FILE if path == folder else _REMOTE_FILE):
            with contextlib.suppress(FileNotFoundError):
                if file.is_file(follow_symlinks=False):
                    blocks = file.stat().st_blocks
                    if clears:
                        os.unlink(file)
                    files, size_bytes = files + 1, size_bytes + blocks * 512
    if clears:
        for path in buckets:
            with contextlib.suppress(OSError):  # it may hold other people's files
                os.rmdir(path)
        for file in _matches(folder, _ACCOUNT_FILE):
            with contextlib.suppress(OSError):
                os.unlink(file)
    return {"files": files, "bytes": size_bytes}


def _survey(path: str, kind: str | None = None, *, clears: bool = False) -> list[dict[str, Any]]:
    """Counts, or deletes, Feedline's files of one kind or of all."""
    kinds = []
    for name in sorted(os.listdir(path)) if os.path.exists(path) else []:
        if (match := _KIND.fullmatch(name)) and (not kind or kind == match[1]):
            usage = _survey_kind(os.path.join(path, name), clears=clears)
            if usage["files"]:
                kinds.append({"kind": match[1], "version": int(match[2]), **usage})
    return kinds


def _family(kind: str) -> str:
    """Each cache() has a kind of its own."""
    return "steps" if kind.startswith("steps-") else kind


def _show() -> tuple[dict[str, Any], list[str]]:
    memory_bytes, disks = _core.cache_tiers(None)
    order = [path for path, _ in disks]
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
