"""What a DataLoader keeps from one native pass to the next."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._pipeline.dataset import Dataset

_ALIGNMENT_BYTES = 64


class Blocks:
    """Lends the engine the memory of batches. Each pass has a new engine, and fresh pages would
    cost its first batches half as much again. Any thread; nothing here needs a lock."""

    def __init__(self) -> None:
        self.most_idle = 6  # those in the making, and those that a training loop holds
        self._lent: dict[int, NDArray[np.uint8]] = {}
        self._idle: dict[int, NDArray[np.uint8]] = {}

    def allocate(self, size_bytes: int) -> int:
        for address, block in reversed(self._idle.copy().items()):
            if (
                size_bytes <= len(block) <= 2 * size_bytes
                and self._idle.pop(address, None) is block
            ):
                break
        else:
            try:
                memory = np.empty(size_bytes + _ALIGNMENT_BYTES, np.uint8)
            except MemoryError:
                return 0
            block = memory[-memory.ctypes.data % _ALIGNMENT_BYTES :][:size_bytes]
            address = block.ctypes.data
        self._lent[address] = block
        return address

    def release(self, address: int) -> None:
        self._idle[address] = self._lent.pop(address)
        self.trim()

    def trim(self) -> None:
        idle = list(self._idle)
        for address in idle[: max(len(idle) - self.most_idle, 0)]:
            self._idle.pop(address, None)


class Kept:
    """Only a cache, so a copy or a pickle of it is empty."""

    def __init__(self) -> None:
        # The tables that the last pass used, each with the items of the `samples` it was made from.
        self.tables: list[tuple[list[Any], Dataset]] = []
        self.blocks = Blocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()

    def __del__(self) -> None:
        """A batch that outlives the loader keeps the lender, but need not keep its spare blocks."""
        self.blocks.most_idle = 0
        self.blocks.trim()
