"""The library's errors and notices, as exceptions and warnings."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Any

from feedline import _core

# Values of fl_status.
_IO, _MEMORY, _TIMEOUT, _INTERRUPTED, _STORAGE, _CHANGED = 4, 8, 11, 13, 14, 15


class SampleError(RuntimeError):
    """One sample could not be made. `Loader.replay(epoch, position)` tries it again alone."""

    def __init__(
        self, message: str, id: int, key: str | None, stage: str, epoch: int, position: int
    ) -> None:
        super().__init__(message)
        self.id = id
        """The sample's row in its source."""
        self.key = key
        """Its path, if it has one."""
        self.stage = stage
        """One of "read", "decode", "transform", "map" and "collate"."""
        self.epoch = epoch
        self.position = position

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.id, self.key, self.stage, self.epoch, self.position)


class FailureMessage(str):
    """The message about a sample that was passed over. It shows `key` with escapes."""

    key: str | None = None


def failure_from_native(message: str, key: str) -> FailureMessage:
    """The extension module calls this."""
    failure = FailureMessage(message)
    failure.key = key or None
    return failure


def from_native(
    status: int, os_error: int, message: str, sample: tuple[int, str, str, int, int] | None
) -> BaseException:
    """The exception for an fl_error. The extension module calls this."""
    if status == _MEMORY:
        return MemoryError(message)
    if status == _TIMEOUT:
        return TimeoutError(message)
    if status == _INTERRUPTED:
        return KeyboardInterrupt()
    # A fault of the storage is not that of the sample which met it.
    if sample is not None and status not in (_STORAGE, _CHANGED):
        row, key, stage, epoch, position = sample
        return SampleError(message, row, key or None, stage, epoch, position)
    if status in (_IO, _STORAGE, _CHANGED):
        return OSError(os_error, message) if os_error else OSError(message)
    return ValueError(message)


def report_notices() -> None:
    """Turns the library's notices into warnings that point at the user's code."""
    while (notice := _core.next_notice()) is not None:
        package = os.path.dirname(os.path.dirname(__file__)) + os.sep
        level, frame = 1, sys._getframe()
        while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
            level, frame = level + 1, frame.f_back
        warnings.warn(notice, stacklevel=level)
