"""Descriptors and memory that grow as a process reads."""

from __future__ import annotations

import mmap
import os
from itertools import pairwise

import numpy as np

from feedline._base.format import format_bytes

DESCRIPTORS, MEMORY = "descriptors-grow", "memory-grows"
ADVICE = {
    DESCRIPTORS: "Close what each sample opens, best with a `with` block.",
    MEMORY: "Find the list, dict or cache that keeps something of each sample, and bound it.",
}

_FEWEST_POINTS = 5
_LEAST_DESCRIPTORS = 6
_LEAST_BYTES = 16 << 20
_TRACE_BYTES = 256  # what the check itself may keep of a sample
# A worker holds these for each batch that it is ahead by.
_BATCH_FILES = ("/dev/shm/torch_", "/memfd:feedline-")


def _is_open_for_itself(descriptor: str) -> bool:
    try:
        return not os.readlink(f"/proc/self/fd/{descriptor}").startswith(_BATCH_FILES)
    except FileNotFoundError:
        return False


def measure(is_worker: bool = False) -> tuple[int, int] | None:
    """This process's descriptors, and its resident bytes that no file backs."""
    try:
        names = os.listdir("/proc/self/fd")
        descriptors = sum(map(_is_open_for_itself, names)) if is_worker else len(names)
        with open("/proc/self/statm", "rb") as file:
            _, resident, shared, *_ = map(int, file.read().split())
    except OSError:
        return None
    return descriptors, (resident - shared) * mmap.PAGESIZE


def is_due(batch: int) -> bool:
    """Every batch at first, and then 32 times in each doubling."""
    return batch % (1 << max(batch.bit_length() - 6, 0)) == 0


class Usage:
    """One process's measurements through a pass."""

    def __init__(self) -> None:
        self._points: list[tuple[int, int, int]] = []
        self._samples = self._batches = 0

    def add(self, samples: int, measured: tuple[int, int] | None) -> None:
        self._samples += samples
        self._batches += 1
        if measured is not None:
            self._points.append((self._samples, *measured))

    def add_own(self, samples: int) -> None:
        self.add(samples, measure() if is_due(self._batches) else None)

    @property
    def can_tell(self) -> bool:
        return len(self._points) >= _FEWEST_POINTS

    def growth(self) -> dict[str, str]:
        """After a first fifth to warm up, the floor must rise in each fifth of the pass."""
        if not self.can_tell:
            return {}
        points = np.array(self._points)
        fifths = (points[:, 0] - points[0, 0]) * 5 // (points[-1, 0] - points[0, 0] + 1)
        floors = [points[fifths == part].min(axis=0) for part in range(1, 5) if part in fifths]
        if len(floors) < 3:
            return {}
        rises = np.array([later - earlier for earlier, later in pairwise(floors)])
        total = rises.sum(axis=0)
        is_steady = rises.min(axis=0) * 4 * len(rises) >= total
        samples, descriptors, size_bytes = (points[-1] - points[0]).tolist()
        found = {}
        if is_steady[1] and total[1] >= _LEAST_DESCRIPTORS:
            found[DESCRIPTORS] = f"open descriptors grew by {descriptors:,} in {samples:,} samples"
        if is_steady[2] and total[2] >= _LEAST_BYTES + _TRACE_BYTES * total[0]:
            found[MEMORY] = f"memory grew by {format_bytes(size_bytes)} in {samples:,} samples"
        return found
