"""What one pass delivered, and the shape of a loader under check."""

from __future__ import annotations

import math
import time
from array import array
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline._pipeline.contract import Contract
from feedline._tools.check.growth import Usage
from feedline._tools.check.values import Digests, Moments

Ids = NDArray[np.int64]
Samples = Generator[tuple[int, Mapping[str, Any]], None, None]


@dataclass(frozen=True)
class Settings:
    contract: Contract | None
    targets: Sequence[str] | None
    id_field: str | None
    workers: int | None
    seed: int


@dataclass(frozen=True)
class Bound:
    samples: float = math.inf
    deadline: float = math.inf

    def is_met(self, samples: int) -> bool:
        return samples >= self.samples or time.monotonic() >= self.deadline


class Trace:
    """A digest of each field of each sample, in the order of delivery, at 8 bytes each."""

    def __init__(self, id_kind: str | None) -> None:
        self.id_kind = id_kind  # ids of one kind can be compared
        self.count = 0
        self.attempted = 0  # also counts the samples that failed
        self.is_whole = False
        self.has_failed = False
        self.may_lack: float = 0  # ids that this pass leaves out by design
        self.usage: dict[int, Usage] = {}  # by worker; -1 is this process
        self._ids = array("q")
        self._workers = array("h")
        self._columns: dict[str, array[int]] = {}

    def add(self, count: int, ids: Any, digests: Mapping[str, Any], worker: int = -1) -> None:
        if self.id_kind:
            self._ids.frombytes(np.asarray(ids, np.int64).tobytes())
        self._workers.extend([worker] * count)
        for name, values in digests.items():
            self._padded(name).frombytes(np.asarray(values, np.uint64).tobytes())
        self.count += count
        self.attempted += count

    def _padded(self, name: str) -> array[int]:
        """A sample that lacks the field has 0."""
        column = self._columns.setdefault(name, array("Q"))
        column.frombytes(bytes(8 * (self.count - len(column))))
        return column

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def column(self, name: str) -> Digests:
        return np.array(self._padded(name), np.uint64)

    @property
    def ids(self) -> Ids:
        return np.array(self._ids, np.int64)

    @property
    def workers(self) -> NDArray[np.int16]:
        return np.array(self._workers, np.int16)


class Subject(Protocol):
    """A loader under check. Its methods are called in this order, and log their findings."""

    length: int | None  # the samples that it has to choose from
    workers: int
    classes: list[str] | None
    row_ids: Ids | None  # of the samples, if any one of them can be asked for
    is_raw: bool  # a source whose images the user's pipeline does not decode

    def check_pickling(self) -> None: ...

    def try_samples(self) -> int:
        """A few samples, stage by stage. The result counts them."""

    def run_alone(self, bound: Bound, moments: Moments | None) -> Trace:
        """The first epoch, with no workers. Without `moments`, it only repeats the reads."""

    def scan_rest(self, first: Any, bound: Bound, moments: Moments) -> int:
        """Reads what that epoch did not."""

    def run(self, epoch: int, bound: Bound) -> Trace:
        """An epoch with its workers, if it has any."""

    def compare(self, first: Any, later: Any, epoch: int) -> None:
        """Both traces are from this subject, so they are of its own subclass."""

    def samples(self, epoch: int, ids: Ids | None) -> Samples:
        """The ids and fields of some of `row_ids`, or of an epoch, less those that fail."""

    def is_random(self, name: str, ids: Ids) -> bool:
        """Whether that field of these samples differs from one draw to the next."""

    def close(self) -> None:
        """Ends the workers, and restores the objects that the check has changed."""
