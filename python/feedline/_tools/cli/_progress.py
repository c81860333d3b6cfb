"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import os
import sys
import time
from typing import Self

from feedline._base.format import format_seconds

_TERMINAL_PERIOD_SECONDS = 0.1
_FIRST_LOG_PERIOD_SECONDS = 2.0
_LONGEST_LOG_PERIOD_SECONDS = 60.0
_BAR_WIDTH = 20
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """Counts up to `total`, if that is known, and leaves one line behind when the work is done."""

    def __init__(self, title: str, total: int | None) -> None:
        self._title = title
        self._total = total
        self._done = 0
        self._on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._period = _TERMINAL_PERIOD_SECONDS if self._on_terminal else _FIRST_LOG_PERIOD_SECONDS
        self._started = self._shown = time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._on_terminal:
            sys.stderr.write(_ERASE_LINE)
        if failure is None:
            elapsed = format_seconds(time.perf_counter() - self._started)
            sys.stderr.write(f"{self._title}: {self._done:,} in {elapsed}\n")
        sys.stderr.flush()

    def advance(self, count: int) -> None:
        self.reach(self._done + count)

    def reach(self, done: int) -> None:
        self._done = done if self._total is None else min(done, self._total)
        now = time.perf_counter()
        if now - self._shown < self._period or not self._done:
            return
        self._shown = now
        rate = self._done / (now - self._started)
        text = f"{self._done:,}, {rate:,.0f} a second"
        line = f"{self._title}: {text}"
        if self._total is not None:
            left = format_seconds((self._total - self._done) / rate)
            text = f"{self._done:,} of {self._total:,}, {rate:,.0f} a second, {left} left"
            bar = "#" * (_BAR_WIDTH * self._done // self._total)
            line = f"{self._title} [{bar:.<{_BAR_WIDTH}}] {text}"
        if self._on_terminal:
            # A line that wrapped could not be erased.
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            sys.stderr.write(_ERASE_LINE + line[: columns - 1])
        else:
            sys.stderr.write(f"{self._title}: {text}\n")
            self._period = min(2 * self._period, _LONGEST_LOG_PERIOD_SECONDS)
        sys.stderr.flush()
