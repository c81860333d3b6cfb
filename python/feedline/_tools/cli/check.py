"""Checks a dataset or a loader, from the simplest setting up.

It tries a few samples stage by stage, an epoch with no workers, one with workers, and a second
epoch. The exit status is 0 if nothing was found, and 1 otherwise. No sample's content is printed.
"""

import argparse
import contextlib
import sys
from functools import partial

import feedline as fl
from feedline._tools.check.report import CODES
from feedline._tools.cli import _target
from feedline._tools.cli._common import (
    CommandError,
    add_count,
    add_json_flag,
    positive_int,
    positive_number,
    say,
    say_json,
)


def _count(text: str) -> int:
    return 0 if text == "0" else positive_int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help=_target.TARGET_HELP)
    add("--against", metavar="TARGET", help="another, whose ids and targets must be the same")
    add("--contract", metavar="FILE.py:NAME", help="an fl.Contract, or a function that gives one")
    add("--targets", metavar="FIELD", action="append", help="a field that is a target; may repeat")
    add(
        "--id-field", metavar="FIELD", help="the field that tells a PyTorch dataset's samples apart"
    )
    add("--workers", metavar="N", type=_count, help="in place of the loader's own number")
    add_count(parser, "--max-samples", "the most that one pass reads")
    seconds = partial(positive_number, what="a number of seconds")
    add("--max-seconds", metavar="S", type=seconds, help="the time for the whole check")
    add(
        "--ignore",
        metavar="CODE",
        action="append",
        choices=CODES,
        default=[],
        help=f"a finding that is meant; may repeat. One of {', '.join(CODES)}",
    )
    add("--seed", metavar="N", type=_count, default=0, help="picks the samples that come first")
    add_json_flag(parser)


def _contract(text: str) -> fl.Contract:
    if isinstance(found := _target.call(text), fl.Contract):
        return found
    raise CommandError(f"{text} gave {type(found).__name__}, not an fl.Contract")


def run(args: argparse.Namespace) -> int:
    # What the user's code prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        target = _target.open_target(args.target)
        against = None if args.against is None else _target.open_target(args.against)
        try:
            report = fl.check(
                target,
                against=against,
                contract=None if args.contract is None else _contract(args.contract),
                targets=args.targets,
                id_field=args.id_field,
                workers=args.workers,
                max_samples=args.max_samples,
                max_seconds=args.max_seconds,
                ignore=args.ignore,
                seed=args.seed,
            )
        except TypeError as error:
            raise CommandError(f"{args.target}: {error}") from error
    if args.json:
        say_json(report.to_dict(), indent=None)
    else:
        say(*str(report).split("\n"))
    return 0 if report.ok else 1
