"""The library's errors and notices, as exceptions and warnings."""

from __future__ import annotations

import errno
import os
import sys
import warnings
from typing import Any

from feedline import _core

# Values of fl_status.
_IO, _MEMORY, _TIMEOUT, _INTERRUPTED, _STORAGE, _CHANGED, _CONTRACT = 4, 8, 11, 13, 14, 15, 16


class SampleError(RuntimeError):
    """One sample could not be made. `Loader.replay(epoch, position)` tries it again alone.

    If your own function raised the exception, that is its `__cause__`. Apart from that, it holds
    none of the sample's content.
    """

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
        self._reason = message  # without the sample and the stage, where the library tells it
        self._is_missing = False  # a file does not exist
        self._is_examined = False  # for a remedy
        self._wrong_root: str | None = None  # the remedy, if no sample has that file

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = str(self), self.id, self.key, self.stage, self.epoch, self.position
        return type(self), arguments, vars(self)


def breaks_contract(error: BaseException) -> bool:
    return getattr(error, "_breaks_contract", False)


def sample_of(error: BaseException) -> SampleError | None:
    """The sample at which the library failed, whether or not that sample is to blame."""
    return error if isinstance(error, SampleError) else getattr(error, "_sample", None)


def _plain_error(status: int, os_error: int, message: str) -> BaseException:
    if status == _INTERRUPTED:
        return KeyboardInterrupt()
    if status in (_IO, _STORAGE, _CHANGED):
        return OSError(os_error, message) if os_error else OSError(message)
    return {_MEMORY: MemoryError, _TIMEOUT: TimeoutError}.get(status, ValueError)(message)


def from_native(
    status: int, os_error: int, message: str, sample: tuple[int, str, str, int, int, str] | None
) -> BaseException:
    """The exception for an fl_error. The extension module calls this."""
    error = _plain_error(status, os_error, message)
    if sample is not None:
        row, key, stage, epoch, position, reason = sample
        at = SampleError(message, row, key or None, stage, epoch, position)
        at._reason, at._is_missing = reason, os_error == errno.ENOENT
        # A fault of the storage or the machine is not that of the sample which met it.
        if status in (_MEMORY, _TIMEOUT, _INTERRUPTED, _STORAGE, _CHANGED):
            vars(error)["_sample"] = at
        else:
            error = at
    if status == _CONTRACT:
        vars(error)["_breaks_contract"] = True
    return error


def warn(text: str) -> None:
    """Gives a warning that points at the user's code."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, stacklevel=level)


def report_notices() -> None:
    """Turns the library's notices into warnings."""
    while (notice := _core.next_notice()) is not None:
        warn(notice)
