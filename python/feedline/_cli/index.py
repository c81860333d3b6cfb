"""Builds the entry points of JPEG files ahead, so that the first epoch is as fast as later ones.

They go to the cache folder. The exit status is 1 if a file could not be read, or if the entry
points could not be stored.
"""

import argparse
import contextlib
import json
import logging
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from feedline import ops
from feedline._cli._common import (
    CommandError,
    add_json_flag,
    counted,
    format_bytes,
    positive_int,
    printable,
)
from feedline._cli._data import PATH_HELP, open_images
from feedline._cli._progress import Progress

_BATCH_SIZE = 512
_MOST_FAILURES_PRINTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument(
        "--threads", type=positive_int, metavar="N", help="default: one for each core"
    )
    add_json_flag(parser)


def _cache_folder() -> Path:
    """Follows the rule in src/storage/cache_folder.c."""
    chosen, shared = os.environ.get("FEEDLINE_CACHE_DIR"), os.environ.get("XDG_CACHE_HOME", "")
    if not chosen:
        chosen = f"{shared if shared.startswith('/') else '~/.cache'}/feedline"
    return Path(os.path.expanduser(chosen) if chosen.startswith("~/") else chosen).absolute()


def _store_bytes() -> int:
    try:
        tables = _cache_folder().glob("entry-points-v*/*.fl-table")
        return sum(table.stat().st_size for table in tables)
    except OSError:
        return 0


@contextlib.contextmanager
def _watch_notices() -> Iterator[list[str]]:
    """Collects warnings as they are shown. Skipped files are not logged: the summary lists them."""
    notices: list[str] = []
    log, show = logging.getLogger("feedline"), warnings.showwarning

    def collect(message: Warning | str, *place: Any, **options: Any) -> None:
        notices.append(str(message))
        show(message, *place, **options)

    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="always"):
            warnings.showwarning = collect
            yield notices
    finally:
        log.setLevel(level)


def _build(path: str, threads: int | None, notices: list[str]) -> dict[str, Any]:
    data = open_images(path)
    bytes_before = _store_bytes()
    started = time.perf_counter()
    outcomes = np.zeros(3, np.int64)
    # One batch at a time, or the next epoch could reach a file before this one does.
    loader = fl.Loader(
        data.keep("image").map(ops._image._index_image()).batch(_BATCH_SIZE),
        threads=threads or "auto",
        prefetch=1,
        on_error="skip",
        world_size=1,
    )
    with loader, Progress("Indexing", len(data)) as progress:
        for step, batch in enumerate(loader):
            outcomes += np.bincount(batch["image"][batch["__valid__"]], minlength=len(outcomes))
            progress.advance(min(_BATCH_SIZE, len(data) - step * _BATCH_SIZE))
        stats = loader.stats()
    not_eligible, built, already_there = outcomes.tolist()
    bytes_after = _store_bytes()
    # The library's only word on a store that refuses records is a notice. It comes once, perhaps
    # as early as the listing, and not at all if the limit is 0.
    refused = bytes_after in (0, bytes_before) or any("cache folder" in text for text in notices)
    return {
        "path": path,
        "files": len(data),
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
    print(f"{printable(result['path'])}: {counted(result['files'], 'file')}")
    width = len(f"{result['files']:,}")
    for name, meaning in (
        ("built", "built"),
        ("already_there", "already there"),
        ("not_eligible", "not eligible (such as PNG, progressive or very small JPEG)"),
        ("unreadable", "unreadable"),
    ):
        print(f"  {result[name]:>{width},} {meaning}")
    print(
        f"Stored {format_bytes(result['added_bytes'])}. All entry points in "
        f"{printable(result['cache_dir'])} take {format_bytes(result['store_bytes'])}."
    )
    shown = result["failures"][:_MOST_FAILURES_PRINTED]
    if shown:
        print("Unreadable:")
    for failure in shown:
        print(f"  {printable(failure['message'])}")
    if result["unreadable"] > len(shown):
        print(f"  and {result['unreadable'] - len(shown):,} more; --json lists up to 10,000")


def run(args: argparse.Namespace) -> int:
    with _watch_notices() as notices:
        result = _build(args.path, args.threads, notices)
    if args.json:
        print(json.dumps(result, indent=2))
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
