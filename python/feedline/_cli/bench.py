"""Runs an ImageNet recipe on your images, or on sample images, and reports how fast it goes.

train  random resized crop to 224, flip, normalize to float32, shuffled
val    resize to 256, centre crop to 224, normalize to float32, in order
"""

import argparse
import contextlib
import csv
import json
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, fields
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
    format_seconds,
    output_path,
    positive_int,
    print_table,
    printable,
)
from feedline._cli._data import IMAGE_FIELDS, PATH_HELP, length_of, open_data
from feedline._cli._progress import Progress

_SAMPLE_IMAGES = 2048
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)
_RUSAGE_BLOCK_BYTES = 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", metavar="PATH", help=f"{PATH_HELP} (default: make sample images)")
    add("--recipe", choices=("train", "val"), default="train", help="default: %(default)s")
    add("--epochs", type=positive_int, default=3, metavar="N", help="default: %(default)s")
    add("--batch-size", type=positive_int, default=64, metavar="N", help="default: %(default)s")
    add("--threads", type=positive_int, metavar="N", help="default: one for each core")
    add(
        "--samples",
        type=positive_int,
        metavar="N",
        help=f"use only N images, spread evenly over the data; with no PATH, make N "
        f"(default: all, or {_SAMPLE_IMAGES})",
    )
    add(
        "--on-error",
        choices=("raise", "skip"),
        default="raise",
        help="stop at an unreadable image, or go on without it (default: %(default)s)",
    )
    add("--picture", type=output_path, metavar="FILE", help="save the first batch as a PNG")
    add("--output", type=output_path, metavar="FILE", help="save every epoch's figures as CSV")
    add_json_flag(parser)


@dataclass
class _Epoch:
    epoch: int
    samples: int
    seconds: float
    samples_per_second: float
    first_batch_seconds: float
    skipped: int
    jpeg_first_visits: int
    jpeg_later_visits: int
    read_bytes: int
    disk_read_bytes: int


@contextlib.contextmanager
def _sample_folder(count: int) -> Iterator[str]:
    """Sample images with a cache of their own, which starts empty and leaves nothing behind."""
    try:
        from feedline._cli._samples import write_samples
    except ImportError as error:
        raise CommandError(
            "making sample images needs Pillow: pip install pillow, or give a PATH to your own"
        ) from error
    usual_cache = os.environ.get("FEEDLINE_CACHE_DIR")
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as scratch:
        folder = Path(scratch, "images")
        write_samples(folder, count)
        os.environ["FEEDLINE_CACHE_DIR"] = os.path.join(scratch, "cache")
        try:
            yield str(folder)
        finally:
            if usual_cache is None:
                del os.environ["FEEDLINE_CACHE_DIR"]
            else:
                os.environ["FEEDLINE_CACHE_DIR"] = usual_cache


def _apply_recipe(data: fl.Dataset, recipe: str) -> fl.Dataset:
    if recipe == "train":
        data = data.shuffle()
        steps = [ops.random_resized_crop(224), ops.random_horizontal_flip()]
    else:
        steps = [ops.resize(256), ops.center_crop(224)]
    return data.map(
        ops.decode_image(field=IMAGE_FIELDS), *steps, ops.normalize(mean=_MEAN, std=_STD)
    )


def _read_counters(loader: fl.Loader) -> list[int]:
    """Running totals of the last five members of _Epoch."""
    stats = loader.stats()
    decode = stats["stages"]["decode"]
    disk_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_inblock * _RUSAGE_BLOCK_BYTES
    visits = [decode["first_visit"], decode["entry_points"]]
    return [stats["failure_count"], *visits, stats["stages"]["read"]["bytes"], disk_bytes]


def _time_epochs(data: fl.Dataset, args: argparse.Namespace) -> tuple[list[_Epoch], int]:
    """Each epoch is timed from the end of the last, so no batch is made off the clock."""
    epochs: list[_Epoch] = []
    first_batch = None
    started = time.perf_counter()
    with fl.Loader(
        data.batch(args.batch_size),
        threads=args.threads or "auto",
        on_error=args.on_error,
        world_size=1,
    ) as loader:
        before = _read_counters(loader)
        for number in range(1, args.epochs + 1):
            samples, first_wait = 0, 0.0
            with Progress(f"Epoch {number} of {args.epochs}", length_of(data)) as progress:
                for step, batch in enumerate(loader):
                    if step == 0:
                        first_wait = time.perf_counter() - started
                    if args.picture and first_batch is None:
                        first_batch = batch
                    delivered = int(np.count_nonzero(batch["__valid__"]))
                    samples += delivered
                    progress.advance(delivered)
                seconds = time.perf_counter() - started
            after = _read_counters(loader)
            counts = (new - old for new, old in zip(after, before, strict=True))
            epochs.append(_Epoch(number, samples, seconds, samples / seconds, first_wait, *counts))
            started, before = started + seconds, after
        threads = loader.stats()["threads"]
    if first_batch is not None:
        fl.show(first_batch, args.picture)
    return epochs, threads


def _measure(path: str, args: argparse.Namespace) -> dict[str, Any]:
    started = time.perf_counter()
    data = open_data(path)
    listing_seconds = time.perf_counter() - started
    found = length_of(data)
    if args.samples and found is None:
        raise CommandError("--samples needs a table, and these shards are a stream")
    if args.samples and found and args.samples < found:
        data = data.select(np.arange(args.samples) * found // args.samples)
    epochs, threads = _time_epochs(_apply_recipe(data, args.recipe), args)
    streamed = epochs[0].samples + epochs[0].skipped
    if args.output:
        with args.output.open("w", newline="") as file:
            csv.writer(file).writerows([[f.name for f in fields(_Epoch)], *map(astuple, epochs)])
    return {
        "version": fl.__version__,
        "path": args.path,
        "recipe": args.recipe,
        "samples": length_of(data) or streamed,
        "samples_found": found or streamed,
        "batch_size": args.batch_size,
        "threads": threads,
        "listing_seconds": listing_seconds,
        "first_batch_seconds": epochs[0].first_batch_seconds,
        "epochs": [asdict(epoch) for epoch in epochs],
    }


def _describe_entry_points(result: dict[str, Any]) -> str:
    first, *later = result["epochs"]
    if not any(
        epoch["jpeg_first_visits"] + epoch["jpeg_later_visits"] for epoch in (first, *later)
    ):
        return "not used, as only baseline JPEG files have them"
    if later and later[-1]["jpeg_first_visits"] > later[-1]["jpeg_later_visits"]:
        return "cold to the end; the files are too small for them, or the cache cannot keep them"
    if first["jpeg_first_visits"]:
        return f"cold for {counted(first['jpeg_first_visits'], 'image')} in the first epoch"
    return "warm from the start"


def _describe_page_cache(result: dict[str, Any]) -> str:
    first, *later = result["epochs"]
    parts = []
    for name, epochs in (("in the first epoch", [first]), ("later", later)):
        if read_bytes := sum(epoch["read_bytes"] for epoch in epochs):
            share = min(sum(epoch["disk_read_bytes"] for epoch in epochs) / read_bytes, 1)
            parts.append(f"{1 - share:.0%} warm {name}")
    return ", ".join(parts)


def _print_report(result: dict[str, Any]) -> None:
    used = counted(result["samples"], "image" if result["path"] else "sample image")
    if result["samples"] < result["samples_found"]:
        used = f"{result['samples']:,} of {result['samples_found']:,} images"
    if result["path"]:
        used += f" in {printable(result['path'])}"
    print(
        f"\n{used}: {result['recipe']} recipe, batches of {result['batch_size']}, "
        f"{counted(result['threads'], 'thread')}\n"
    )
    print_table(
        ["Epoch", "Images", "Time", "Images a second", "Read from disk"],
        [
            [
                str(epoch["epoch"]),
                f"{epoch['samples']:,}",
                format_seconds(epoch["seconds"]),
                f"{epoch['samples_per_second']:,.0f}",
                format_bytes(epoch["disk_read_bytes"]),
            ]
            for epoch in result["epochs"]
        ],
    )
    excluded = f"listing the files ({format_seconds(result['listing_seconds'])})"
    if not result["path"]:
        excluded = f"making the images, {excluded}"
    print(
        f"\nFirst batch:   {format_seconds(result['first_batch_seconds'])} after making the loader"
    )
    print(f"Entry points:  {_describe_entry_points(result)}")
    print(f"Page cache:    {_describe_page_cache(result)}")
    print(f"Excluded:      {excluded} and any training step")
    if skipped := result["epochs"][0]["skipped"]:
        print(f"Skipped:       {counted(skipped, 'unreadable image')} in the first epoch")


def run(args: argparse.Namespace) -> int:
    if args.path is None:
        with _sample_folder(args.samples or _SAMPLE_IMAGES) as folder:
            result = _measure(folder, args)
    else:
        result = _measure(args.path, args)
    if args.json:
        print(json.dumps(result, indent=2))
        return 0
    _print_report(result)
    for title, path in (("Picture:", args.picture), ("Figures:", args.output)):
        if path:
            print(f"{title:<15}{printable(str(path))}")
    return 0
