"""One pass over a loader, and whether it runs inside another or follows one that was left."""

from __future__ import annotations

import logging
import sys
import weakref
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from feedline import _core
from feedline._loading import call_sites

if TYPE_CHECKING:
    from feedline._loading.agreement import PassCheck


class Owner(Protocol):
    def _next_batch(self, current: Pass, /) -> Any: ...
    def _leave(self, current: Pass, /) -> None: ...


class Pass:
    """An iterator that is still referred to may have been left, or may go on later.

    If its `for` loop is running when another pass begins, that one is an inner pass. Otherwise the
    other is the next epoch, and gives the loader's state back to this one when it ends, once.
    """

    def __init__(self, loader: Owner) -> None:
        self._loader = loader
        self.engine: object = None  # the one that it has begun on
        self.samples = self.failures = self.epoch = 0
        self.is_inner = self.has_ended = self.was_overtaken = False
        self.outer: weakref.ref[Pass] | None = None
        self.check: PassCheck | None = None
        self._loop: call_sites.Loop | None = None
        self.handle = _core.create_pass()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.has_ended:
            raise StopIteration
        self._loop = call_sites.taking_loop(sys._getframe().f_back)
        self.was_overtaken = False
        return self._loader._next_batch(self)

    @property
    def is_in_loop(self) -> bool:
        return self._loop is not None

    def encloses_caller(self) -> bool:
        return self._loop is not None and call_sites.is_running(self._loop)

    def report_failures(self, verb: str) -> None:
        failures, self.failures = self.failures, 0
        if failures:
            percent = np.format_float_positional(
                100 * failures / self.samples, 2, fractional=False, trim="-"
            )
            logging.getLogger("feedline").warning(
                'feedline: epoch %d %s %d of its %d samples (%s%%); see stats()["failures"]',
                *(self.epoch, verb, failures, self.samples, percent),
            )

    def __del__(self) -> None:
        if getattr(self, "engine", None) is not None and not self.has_ended:
            self._loader._leave(self)
