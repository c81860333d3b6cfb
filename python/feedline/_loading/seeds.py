"""The seeds of loaders that were given none.

Such a seed is a hash of the dataset's fingerprint, plus the number of loaders that this rank has
read from that dataset before. So a program repeats from run to run, and a loader that only one rank
makes for other data, or with `world_size=1`, does not put the ranks out of step.
"""

from __future__ import annotations

import hashlib
import weakref

_MOST_LOADERS = 2**32

# The fingerprint, the rank and the world size.
Key = tuple[int, int, int]

_unused: dict[Key, int] = {}
_held: weakref.WeakSet[Seed] = weakref.WeakSet()


def first_seed(key: Key) -> int:
    """Small enough for a JSON reader that has only doubles."""
    return int.from_bytes(hashlib.blake2b(str(key[0]).encode(), digest_size=6).digest(), "little")


class Seed:
    """The next seed that is free, or a state's. If it is never used, it is free again later."""

    def __init__(self, key: Key, saved: int | None = None) -> None:
        self.key = key
        self.is_used = False
        self.value: int
        if saved is None:
            taken = {seed.value for seed in _held if seed.key == key and not seed.is_used}
            saved = first_seed(key) + _unused.get(key, 0)
            while saved in taken:
                saved += 1
        self.value = saved
        _held.add(self)

    def use(self) -> None:
        """Later loaders go on from it, as they did in the run that saved it."""
        self.is_used = True
        number = self.value - first_seed(self.key)
        if 0 <= number < _MOST_LOADERS:
            _unused[self.key] = max(_unused.get(self.key, 0), number + 1)
