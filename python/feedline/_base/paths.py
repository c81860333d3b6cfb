"""Paths and URIs, as sources take them."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from feedline import _core
from feedline._base.format import printable

Path = str | bytes | os.PathLike[str]

PATTERN_MARKS = re.compile(rb"[\\{}*?\[\]:,]")

_QUIET_SECONDS = 0.5
_FIRST_LOG_SECONDS = 5.0
_LONGEST_SILENCE_SECONDS = 60.0
_ERASE_LINE = "\r\x1b[K"


class StorageTraits(NamedTuple):
    is_remote: bool
    can_list: bool
    can_write: bool


def storage_traits(path: Path) -> StorageTraits:
    """What the provider of a URI can do. All is false for a local path or an unknown scheme."""
    return StorageTraits(*_core.storage_traits(os.fsencode(path)))


def absolute(path: Path) -> bytes:
    """Returns `path` as absolute bytes, with `~` expanded. A URI is left as it is.

    The result means the same after a change of folder, and in another process.
    """
    encoded = os.path.expanduser(os.fsencode(path))
    if not encoded:
        raise ValueError("the path is empty")
    first, _, rest = encoded.partition(b"/")
    is_scheme = first.endswith(b":") and storage_traits(first + b"//").is_remote
    if is_scheme and rest[:1] != b"/" and not os.path.lexists(first):
        raise ValueError(
            "a URI has two slashes after its scheme; give it as a str, since pathlib drops one"
        )
    if b"://" in encoded or os.path.isabs(encoded):
        return encoded
    return os.path.join(os.getcwdb(), encoded)


def escaped(path: bytes) -> bytes:
    """A pattern that matches just this path."""
    return PATTERN_MARKS.sub(rb"\\\g<0>", path)


def shown(path: Path) -> str:
    """A path or a URI that is fit for messages: without a password or a signed query."""
    return _core.shown_uri(os.fsencode(path))


@contextmanager
def listing_progress(root: Path) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the count so far. A slow listing shows it on a terminal."""
    due = time.monotonic() + _QUIET_SECONDS
    is_shown = False

    def report(count: int) -> None:
        nonlocal is_shown
        if time.monotonic() < due or os.environ.get("TERM") == "dumb":
            return
        try:
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        except (AttributeError, OSError, ValueError):  # there is no terminal
            return
        is_shown = True
        # A line that wrapped could not be erased.
        line = f"Listing: {count:,} files in {printable(shown(root))}"[: columns - 1]
        print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)

    try:
        yield report
    finally:
        if is_shown:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


def logged_progress(template: str) -> Callable[[int], None]:
    """Says nothing of quick work, and less and less often of slow work.

    `template` is formatted with the count and the seconds so far.
    """
    started = time.monotonic()
    due = _FIRST_LOG_SECONDS

    def report(count: int) -> None:
        nonlocal due
        if (seconds := time.monotonic() - started) >= due:
            due = seconds + min(seconds, _LONGEST_SILENCE_SECONDS)
            logging.getLogger("feedline").warning("feedline: %s", template.format(count, seconds))

    return report
