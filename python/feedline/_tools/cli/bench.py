"""Reports how fast a loader goes, epoch by epoch.

With file.py:function, that is the function's own dataset or loader. With a PATH, or on sample
images, it is an ImageNet recipe:

train  random resized crop to 224, flip, normalize to float32, shuffled
val    resize to 256, centre crop to 224, normalize to float32, in order

Videos get the same, on clips of 16 frames at stride 4. Recordings become 80 log-mel bands of 5
seconds at 16 kHz. The clip or the 5 seconds are taken at random for train, and centred for val.

Parquet or Arrow with no images is read as it is: shuffled for train, and in order for val.

It says so if other processes, a hypervisor or a CPU quota took a tenth of its cores or more.
"""

import argparse
import contextlib
import csv
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from feedline import ops
from feedline._base.format import counted, format_bytes, format_seconds
from feedline._base.kinds import IMAGE_FIELDS
from feedline._base.values import size_of
from feedline._tools.cli import _columnar, _media, _target
from feedline._tools.cli._common import (
    CommandError,
    add_count,
    add_json_flag,
    output_path,
    print_table,
    say,
    say_json,
)
from feedline._tools.cli._progress import Progress
from feedline._tools.doctor import charts, machine
from feedline._tools.doctor.opening import BATCH_SIZE, open_subject
from feedline._tools.doctor.own_subject import OwnSubject
from feedline._tools.doctor.subjects import Subject, disk_read_bytes

_SAMPLE_IMAGES = 2048
_VIDEO_BATCH_SIZE = 8  # a clip is 16 images
_NOT_COUNTED = "not counted, as the dataset does not run on the engine"
_RECIPE_FLAGS = ("recipe", "threads", "samples", "on_error")
# The members of _Epoch that only the engine can count, and their names in a subject's counts.
_ENGINE_COUNTS = {
    "skipped": "failure_count",
    "jpeg_first_visits": "decode.first_visit",  # these two count PNG and WebP too
    "jpeg_later_visits": "decode.entry_points",
    "read_bytes": "read.bytes",
    "downloaded_bytes": "read.downloaded_bytes",
    "cache_hits": "read.cache_hits",
    "cache_misses": "read.cache_misses",
}


def _plot_path(text: str) -> Path:
    if not text.lower().endswith(".svg"):
        raise argparse.ArgumentTypeError(f"the plot is SVG, so {text!r} should end in .svg")
    return output_path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path",
        nargs="?",
        metavar="PATH",
        help=f"{_target.TARGET_HELP} (default: make sample images)",
    )
    add("--recipe", choices=("train", "val"), help="default: train")
    add_count(parser, "--epochs", "default: %(default)s", default=3)
    add_count(parser, "--batch-size", f"default: {BATCH_SIZE}, or {_VIDEO_BATCH_SIZE} videos")
    add_count(parser, "--threads", "default: one for each core")
    samples_help = "use only N samples, spread evenly over the data; with no PATH, make N"
    add_count(parser, "--samples", f"{samples_help} (default: all, or {_SAMPLE_IMAGES})")
    add(
        "--on-error",
        choices=("raise", "skip"),
        help="stop at an unreadable file, or go on without it (default: raise)",
    )
    add("--picture", type=output_path, metavar="FILE", help="save the first batch as a PNG")
    add("--output", type=output_path, metavar="FILE", help="save every epoch's figures as CSV")
    add("--plot", type=_plot_path, metavar="FILE.svg", help="save a plot of every epoch's rate")
    add_json_flag(parser)


@dataclass
class _Epoch:
    epoch: int
    samples: int
    seconds: float
    samples_per_second: float
    first_batch_seconds: float
    skipped: int | None
    jpeg_first_visits: int | None
    jpeg_later_visits: int | None
    read_bytes: int | None
    disk_read_bytes: int
    downloaded_bytes: int | None
    cache_hits: int | None
    cache_misses: int | None


@contextlib.contextmanager
def _sample_folder(count: int) -> Iterator[str]:
    """Sample images with a cache of their own, which starts empty and leaves nothing behind."""
    try:
        from feedline._tools.cli._samples import write_samples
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


def apply_recipe(data: fl.Dataset, recipe: str) -> fl.Dataset:
    data = data.shuffle() if recipe == "train" else data
    data = data.map(ops.decode_image(field=IMAGE_FIELDS), *_media.crop(recipe))
    return data.keep("image")  # masks and boxes would not follow the recipe


def batch_size_of(args: argparse.Namespace, media: str | None) -> int:
    size: int = args.batch_size or (_VIDEO_BATCH_SIZE if media == "videos" else BATCH_SIZE)
    return size


def _time_epochs(
    subject: Subject, total: int | None, args: argparse.Namespace
) -> tuple[list[_Epoch], machine.Machine | None]:
    """Each epoch is timed from the end of the last, so no batch is made off the clock."""
    epochs: list[_Epoch] = []
    first_batch, reading = None, machine.read()
    started, disk_bytes = time.perf_counter(), disk_read_bytes()
    for number in range(1, args.epochs + 1):
        samples, first_wait = 0, 0.0
        with Progress(f"Epoch {number} of {args.epochs}", total) as progress:
            for step, (batch, delivered) in enumerate(subject.batches(again=False)):
                if step == 0:
                    first_wait = time.perf_counter() - started
                if args.picture and first_batch is None:
                    first_batch = batch
                samples += delivered
                progress.advance(delivered)
            seconds = time.perf_counter() - started
        subject.finish_pass()
        counts, before = subject.take(), disk_bytes
        disk_bytes = disk_read_bytes()
        engine: dict[str, Any] = {
            name: None if subject.data is None else int(counts[key])
            for name, key in _ENGINE_COUNTS.items()
        }
        timing = number, samples, seconds, samples / seconds, first_wait
        epochs.append(_Epoch(*timing, disk_read_bytes=disk_bytes - before, **engine))
        started += seconds
    others = machine.since(reading)
    if first_batch is not None:
        fl.show(first_batch, args.picture)
    return epochs, others


def _open_path(path: str, args: argparse.Namespace) -> tuple[Subject, int | None, int | None, str]:
    """Also the samples to use, those that were found, and what they are."""
    data, media = _media.open_path(path)
    found = size_of(data)
    if args.samples and found is None:
        raise CommandError("--samples needs a table, and these shards are a stream")
    if args.samples and found and args.samples < found:
        data = data.select(np.arange(args.samples) * found // args.samples)
    images = _columnar.only_images(data) if _columnar.is_columnar(data) else data
    if images is None and args.picture:
        raise CommandError(f"--picture needs images, and no column of {path} holds any")
    if media == "recordings" and args.picture:
        raise CommandError(f"--picture needs images or videos, and {path} holds recordings")
    recipe = args.recipe or "train"
    if media:
        work, content = _media.apply_recipe(data, media, recipe), media
    elif images is None:
        work, content = data.shuffle() if recipe == "train" else data, "samples"
    else:
        work, content = apply_recipe(images, recipe), "images"
    with fl.Loader(
        work.batch(batch_size_of(args, media)),
        threads=args.threads or "auto",
        on_error=args.on_error or "raise",
        world_size=1,
    ) as loader:
        return OwnSubject(loader, traces=False), size_of(data), found, content


def _open_function(text: str, args: argparse.Namespace) -> Subject:
    for name in _RECIPE_FLAGS:
        if getattr(args, name):
            raise CommandError(f"--{name.replace('_', '-')} is for a PATH; set it in the function")
    target = _target.open_target(text)
    subject = open_subject(target, traces=False, batch_size=args.batch_size or BATCH_SIZE)
    if args.batch_size and args.batch_size != subject.batch_size:
        subject.close()
        raise CommandError(f"{text} makes its own batches, so --batch-size cannot apply")
    return subject


def _measure(path: str, args: argparse.Namespace) -> dict[str, Any]:
    started, is_code = time.perf_counter(), _target.is_code(path)
    subject, used, found, content = (
        (_open_function(path, args), None, None, "samples") if is_code else _open_path(path, args)
    )
    listing_seconds = time.perf_counter() - started
    with contextlib.closing(subject):
        epochs, others = _time_epochs(subject, used, args)
    seen = epochs[0].samples + (epochs[0].skipped or 0)
    if args.output:
        with args.output.open("w", newline="") as file:
            csv.writer(file).writerows([[f.name for f in fields(_Epoch)], *map(astuple, epochs)])
    making = "calling the function" if is_code else "listing the files"
    return {
        "version": fl.__version__,
        "path": args.path,
        "subject": subject.description,
        "recipe": None if is_code else args.recipe or "train",
        "has_images": content == "images",
        "content": content,
        "samples": used or seen,
        "samples_found": found or seen,
        "batch_size": subject.batch_size,
        "threads": subject.threads,
        "listing_seconds": listing_seconds,
        "first_batch_seconds": epochs[0].first_batch_seconds,
        "epochs": [asdict(epoch) for epoch in epochs],
        "machine": others and asdict(others),
        "excluded": [
            *([] if args.path else ["making the images"]),
            f"{making} ({format_seconds(listing_seconds)})",
            "any training step",
        ],
        "caches": {
            "entry_points": _describe_entry_points(epochs),
            "page_cache": _describe_page_cache(epochs),
            "block_cache": _describe_block_cache(epochs),
        },
    }


def _plot(result: dict[str, Any]) -> str:
    rates = [epoch["samples_per_second"] for epoch in result["epochs"]]
    numbers = [str(epoch["epoch"]) for epoch in result["epochs"]]
    title = "Samples delivered a second, by epoch"
    return charts.lines(title, [("step", rates)], numbers, title)


def _describe_entry_points(epochs: list[_Epoch]) -> str:
    first, last = epochs[0], epochs[-1]
    if first.read_bytes is None:
        return _NOT_COUNTED
    if not any(epoch.jpeg_first_visits or epoch.jpeg_later_visits for epoch in epochs):
        return "not used, as only common kinds of JPEG, PNG and WebP have them"
    if last is not first and (last.jpeg_first_visits or 0) > (last.jpeg_later_visits or 0):
        return "cold to the end; the files are too small for them, or the cache cannot keep them"
    if first.jpeg_first_visits:
        return f"cold for {counted(first.jpeg_first_visits, 'image')} in the first epoch"
    return "warm from the start"


def _warmth(epochs: list[_Epoch], cold: str, *whole: str) -> str:
    parts = []
    for name, part in (("in the first epoch", epochs[:1]), ("later", epochs[1:])):
        if total := sum(getattr(epoch, key) for epoch in part for key in whole):
            share = min(sum(getattr(epoch, cold) for epoch in part) / total, 1)
            parts.append(f"{1 - share:.0%} warm {name}")
    return ", ".join(parts)


def _describe_page_cache(epochs: list[_Epoch]) -> str:
    if any(epoch.downloaded_bytes for epoch in epochs) or not epochs[0].read_bytes:
        first, *later = (epoch.disk_read_bytes for epoch in epochs)
        sizes = format_bytes(first), format_bytes(sum(later))
        return "{} came from disk in the first epoch, and {} later".format(*sizes)
    return _warmth(epochs, "disk_read_bytes", "read_bytes")


def _describe_block_cache(epochs: list[_Epoch]) -> str:
    if epochs[0].cache_hits is None:
        return _NOT_COUNTED
    warmth = _warmth(epochs, "cache_misses", "cache_hits", "cache_misses")
    return warmth or "not used, as no data is remote"


def _title(result: dict[str, Any]) -> str:
    noun = result["content"]
    if noun == "samples":
        lanes = "worker" if result["epochs"][0]["read_bytes"] is None else "thread"
        size = f"batches of {result['batch_size']}, " if result["batch_size"] else ""
        return f"{result['subject']}: {size}{counted(result['threads'], lanes)}"
    used = counted(result["samples"], noun[:-1] if result["path"] else "sample image")
    if result["samples"] < result["samples_found"]:
        used = f"{result['samples']:,} of {result['samples_found']:,} {noun}"
    if result["path"]:
        used += f" in {result['path']}"
    return (
        f"{used}: {result['recipe']} recipe, batches of {result['batch_size']}, "
        f"{counted(result['threads'], 'thread')}"
    )


def _print_report(result: dict[str, Any]) -> None:
    noun = result["content"].capitalize()
    say("", _title(result), "")
    print_table(
        ["Epoch", noun, "Time", f"{noun} a second", "Read from disk"],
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
    say("", f"First batch:   {format_seconds(result['first_batch_seconds'])} after asking for it")
    for name, warmth in result["caches"].items():
        say(f"{name.replace('_', ' ').capitalize() + ':':<15}{warmth}")
    say(f"Excluded:      {', '.join(result['excluded'][:-1])} and {result['excluded'][-1]}")
    if skipped := result["epochs"][0]["skipped"]:
        lost = counted(skipped, f"unreadable {noun[:-1].lower()}")
        say(f"Skipped:       {lost} in the first epoch")
    if result["machine"] and result["machine"]["is_busy"]:
        say(f"Busy machine:  {machine.Machine(**result['machine']).describe()}")


def run(args: argparse.Namespace) -> int:
    if args.path is None:
        with _sample_folder(args.samples or _SAMPLE_IMAGES) as folder:
            result = _measure(folder, args)
    else:
        # What the user's code prints must not spoil the JSON.
        with contextlib.redirect_stdout(sys.stderr), _target.blaming(args.path):
            result = _measure(args.path, args)
    if args.plot:
        args.plot.write_text(_plot(result), encoding="utf-8")
    if args.json:
        say_json(result)
        return 0
    _print_report(result)
    saved = {"Picture:": args.picture, "Figures:": args.output, "Plot:": args.plot}
    for title, path in saved.items():
        if path:
            say(f"{title:<15}{path}")
    return 0
