"""Finds whether training waits for a loader, why, and what to do about it.

It times the loader alone, the step on one repeated batch, and the two together, and measures the
storage. The function of --step is really run, many times. A PATH gets the train recipe of
`feedline bench` if it has images, videos or recordings, and is only read if it has none.
"""

import argparse
import contextlib
import sys
import time
from typing import Any

import feedline as fl
from feedline._base.kinds import IMAGE_FIELDS
from feedline._tools.cli import _columnar, _media, _target
from feedline._tools.cli._common import (
    CommandError,
    add_count,
    add_json_flag,
    output_path,
    positive_number,
    say,
    say_json,
)
from feedline._tools.cli.bench import apply_recipe, batch_size_of
from feedline._tools.doctor.examine import Step, examine
from feedline._tools.doctor.opening import BATCH_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help=_target.TARGET_HELP)
    step = parser.add_mutually_exclusive_group().add_argument
    step("--step", metavar="FILE.py:NAME", help="the training step: a function of a batch")
    step("--step-ms", metavar="MS", type=positive_number, help="a step that only sleeps so long")
    add_count(parser, "--batch-size", "for a PATH (default: as in `feedline bench`)")
    add(
        "--max-seconds",
        metavar="S",
        type=positive_number,
        default=60,
        help="about the longest that it may take (default: %(default)s)",
    )
    add("--html", metavar="FILE", type=output_path, help="save the report as one page")
    add("--trace", metavar="FILE", type=output_path, help="save the timeline as JSON, for Perfetto")
    add_json_flag(parser)


def _step(args: argparse.Namespace) -> Step | None:
    if args.step_ms:
        return lambda _: time.sleep(args.step_ms / 1000)
    if args.step is None:
        return None
    function = _target.load_object(args.step)
    if not callable(function):
        raise CommandError(f"{args.step} is {type(function).__name__}, not a function of a batch")
    return lambda batch: _target.run_code(args.step, lambda: function(batch))


def _open(args: argparse.Namespace) -> Any:
    if _target.is_code(args.target):
        if args.batch_size:
            raise CommandError("--batch-size is for a PATH; set it in the function")
        return _target.open_target(args.target)
    data, media = _media.open_path(args.target)
    if media:
        return _media.apply_recipe(data, media, "train").batch(batch_size_of(args, media))
    if _columnar.is_columnar(data):
        images = _columnar.only_images(data)
        shuffled = data.shuffle() if images is None else apply_recipe(images, "train")
        return shuffled.batch(args.batch_size or BATCH_SIZE)
    with fl.Loader(data, threads=0, world_size=1) as loader:
        has_images = not loader.peek().keys().isdisjoint(IMAGE_FIELDS)
    return (apply_recipe(data, "train") if has_images else data).batch(
        args.batch_size or BATCH_SIZE
    )


def run(args: argparse.Namespace) -> int:
    def tell(phase: str) -> None:
        say(f"Measuring: {phase}", file=sys.stderr)

    # What the user's code prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        target, step = _open(args), _step(args)
        with _target.blaming(args.target):
            report = examine(target, step, args.max_seconds, tell)
    if args.json:
        say_json(report.to_dict())
    else:
        say("", *str(report).split("\n"))
    for path, save in ((args.html, report.save_html), (args.trace, report.save_trace)):
        if path:
            save(path)
            say(f"Saved {path}", file=sys.stderr)
    return 0
