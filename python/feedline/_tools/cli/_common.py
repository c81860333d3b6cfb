"""What the commands share: arguments, errors and the look of results."""

import argparse
import contextlib
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from feedline._base.format import printable


class CommandError(Exception):
    """Ends the command with this message and exit status 1."""


def positive_int(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2147483647")
    return int(text)


def positive_number(text: str, what: str = "a number") -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not {what} above 0")


def output_path(text: str) -> Path:
    """A file to write, checked now so that a long run does not fail at its end."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; name a file")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {str(path.parent)!r} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be written")
    return path


def say(*lines: object, file: TextIO | None = None) -> None:
    """Prints each as one line. It escapes control characters, so callers need not."""
    print("\n".join(printable(str(line)) for line in lines), file=file)


def say_json(result: object, indent: int | None = 2) -> None:
    print(json.dumps(result, indent=indent))


def add_count(parser: argparse.ArgumentParser, flag: str, help: str, **options: Any) -> None:
    parser.add_argument(flag, type=positive_int, help=help, **{"metavar": "N", **options})


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints columns that are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        say("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
