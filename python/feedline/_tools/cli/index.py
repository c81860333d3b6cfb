"""Writes the portable index of shards, or builds the entry points of images.

An index makes remote shards a table. An interrupted run goes on from the shards that it finished.

For Parquet, it also finds the large values and decodes the other columns, into the cache folder.

Entry points make the first epoch as fast as later ones, and go to the cache folder. The exit status
is 1 if a file could not be read, or if they could not be stored.
"""

import argparse
import contextlib
import logging
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from feedline import _core
from feedline._base.errors import report_notices
from feedline._base.format import counted, format_bytes
from feedline._base.kinds import IMAGE_FIELDS
from feedline._base.paths import absolute, storage_traits
from feedline._base.values import size_of
from feedline._pipeline.op import Op
from feedline._tools.cli import _columnar, _data
from feedline._tools.cli._common import CommandError, add_count, add_json_flag, say, say_json
from feedline._tools.cli._progress import Progress

_BATCH_SIZE = 512
_MOST_FAILURES_PRINTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help=_data.PATH_HELP)
    add(
        "--output",
        metavar="FILE",
        help="where the index of shards goes: a path or a URI (default: beside them)",
    )
    add("--format", choices=_data.SHARD_FORMATS, help="of the shards (default: by their look)")
    add(
        "--entry-points",
        action="store_true",
        help="build the entry points of the images in shards, and write no index",
    )
    add_count(parser, "--threads", "for entry points (default: one a core)")
    add_json_flag(parser)


def _cache_folder() -> Path:
    return Path(_core.cache_folder() or os.devnull)


def _store_bytes() -> int:
    try:
        tables = _cache_folder().glob("entry-points-v*/*.fl-table")
        return sum(table.stat().st_size for table in tables)
    except OSError:
        return 0


@contextlib.contextmanager
def _without_skip_log() -> Iterator[None]:
    """Skipped files are not logged, as the summary lists them."""
    log = logging.getLogger("feedline")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _build(data: fl.Dataset, path: str, threads: int | None, refusals: int) -> dict[str, Any]:
    """`refusals` is the cache's count from before the listing, which it may refuse too."""
    total, delivered = size_of(data), 0
    bytes_before = _store_bytes()
    started = time.perf_counter()
    outcomes = np.zeros(3, np.int64)
    # One batch at a time, or the next epoch could reach a file before this one does.
    loader = fl.Loader(
        data.map(Op("_index_image", field=IMAGE_FIELDS)).keep("image").batch(_BATCH_SIZE),
        threads=threads or "auto",
        prefetch=1,
        on_error="skip",
        world_size=1,
    )
    with loader, Progress("Indexing", total) as progress:
        for batch in loader:
            outcomes += np.bincount(batch["image"][batch["__valid__"]], minlength=len(outcomes))
            delivered += int(np.count_nonzero(batch["__valid__"]))
            progress.advance(len(batch["image"]) if total is None else _BATCH_SIZE)
        stats = loader.stats()
    not_eligible, built, already_there = outcomes.tolist()
    bytes_after = _store_bytes()
    # With a limit of 0, nothing is stored and no refusal is counted.
    refused = bytes_after in (0, bytes_before) or _core.cache_refusals() > refusals
    return {
        "path": path,
        "files": delivered + stats["failure_count"] if total is None else total,
        "built": built,
        "already_there": already_there,
        "not_eligible": not_eligible,
        "unreadable": stats["failure_count"],
        "failures": [
            {name: failure[name] for name in ("id", "key", "stage", "message")}
            for failure in stats["failures"]
        ],
        "stored": not (built and refused),
        "seconds": time.perf_counter() - started,
        "added_bytes": max(bytes_after - bytes_before, 0),
        "store_bytes": bytes_after,
        "cache_dir": str(_cache_folder()),
    }


def _print_summary(result: dict[str, Any]) -> None:
    say(f"{result['path']}: {counted(result['files'], 'file')}")
    width = len(f"{result['files']:,}")
    for name, meaning in (
        ("built", "built"),
        ("already_there", "already there"),
        ("not_eligible", "not eligible (such as GIF, CMYK JPEG, very small or damaged files)"),
        ("unreadable", "unreadable"),
    ):
        say(f"  {result[name]:>{width},} {meaning}")
    say(
        f"Stored {format_bytes(result['added_bytes'])}. All entry points in "
        f"{result['cache_dir']} take {format_bytes(result['store_bytes'])}."
    )
    if result["not_eligible"]:
        say("Files that are not eligible may fail to decode. `feedline check` finds those that do.")
    shown = result["failures"][:_MOST_FAILURES_PRINTED]
    if shown:
        say("Unreadable:")
    for failure in shown:
        say(f"  {failure['message']}")
    if result["unreadable"] > len(shown):
        say(f"  and {result['unreadable'] - len(shown):,} more; --json lists up to 10,000")


def _write_index(args: argparse.Namespace, format: str) -> None:
    output = args.output or _data.default_index(args.path)
    storage = storage_traits(output)
    if storage.is_remote and not storage.can_write:
        raise CommandError(
            f"an index cannot be written to {output.partition(':')[0]}://; give another --output"
        )
    started = time.perf_counter()
    data = _data.open_framing(args.path, format)
    with Progress("Indexing records", None) as progress:
        shards, read, records, size_bytes = _core.write_index(
            data._handle, absolute(output), progress.reach
        )
    report_notices()
    result = {
        "format": format,
        "index": output,
        "shards": shards,
        "shards_read": read,
        "records": records,
        "index_bytes": size_bytes,
        "seconds": time.perf_counter() - started,
    }
    if args.json:
        say_json(result)
        return
    known = f", {shards - read:,} of them known from earlier" if read < shards else ""
    say(f"{counted(records, 'record')} in {counted(shards, 'shard')}{known}")
    source = format.removeprefix("json-")
    say(f"Wrote {format_bytes(size_bytes)}. Give fl.{source}() index={output!r}")


def _stores_columns(data: fl.Dataset) -> bool:
    """With a limit of 0, nothing is stored and no refusal is counted. Arrow needs nothing."""
    is_needed = data._node.name == "parquet" and len(data) > 0
    return not is_needed or any(_cache_folder().glob("columns-v*/*.fl-entry"))


def _index_columns(data: fl.Dataset, args: argparse.Namespace) -> dict[str, Any]:
    """A shuffled pass is what stores them."""
    refusals, started = _core.cache_refusals(), time.perf_counter()
    batches = data.shuffle().batch(_BATCH_SIZE)
    loader = fl.Loader(batches, threads=args.threads or "auto", world_size=1)
    with loader, Progress("Indexing rows", len(data)) as progress:
        for batch in loader:
            progress.advance(len(batch["__id__"]))
    if _core.cache_refusals() > refusals or not _stores_columns(data):
        raise CommandError(f"the columns do not fit in {_cache_folder()}; see FEEDLINE_CACHE_LIMIT")
    if not args.json:
        say(f"{args.path}: {counted(len(data), 'row')} read, and their columns indexed")
    return {"path": args.path, "rows": len(data), "seconds": time.perf_counter() - started}


def run(args: argparse.Namespace) -> int:
    refusals = _core.cache_refusals()
    with _without_skip_log(), warnings.catch_warnings(action="always"):
        found = args.format or _data.find_images(args.path)
        if isinstance(found, str) and not args.entry_points:
            _write_index(args, found)
            return 0
        if args.output:
            raise CommandError("--output is for the index of shards; entry points go to the cache")
        data = _data.open_shards(args.path, found) if isinstance(found, str) else found
        result = {}
        if _columnar.is_columnar(data):
            result = _index_columns(data, args)
            if (images := _columnar.only_images(data)) is None:
                if args.json:
                    say_json(result)
                return 0
            data = images
        result |= _build(data, args.path, args.threads, refusals)
    if args.json:
        say_json(result)
    else:
        _print_summary(result)
    if not result["stored"]:
        raise CommandError(
            f"entry points could not be stored in {result['cache_dir']}; "
            "check FEEDLINE_CACHE_DIR and FEEDLINE_CACHE_LIMIT"
        )
    if result["unreadable"]:
        raise CommandError(f"{counted(result['unreadable'], 'file')} could not be read")
    return 0
