"""Tells whether two workers, or two epochs, draw the same random numbers.

Their generators need not be in the same state for that: one may be a little ahead in the same
sequence. So each is known by the numbers that it would give next.
"""

from __future__ import annotations

import copy
import random
import sys
import types
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._pipeline.generators import global_generators, state_of
from feedline._tools.check.objects import own_generators

WATCHED_BATCHES = 3
_WINDOW = 1 << 15
_HEAD = 4

# The next numbers of each generator that one batch drew from, by its name.
NextDraws = dict[str, NDArray[Any]]


def _next_numbers(generator: Any) -> NDArray[Any]:
    words: NDArray[Any]
    if isinstance(generator, random.Random):
        clone = random.Random(0)
        clone.setstate(generator.getstate())
        words = np.frombuffer(clone.randbytes(4 * _WINDOW), np.uint32)
    elif isinstance(generator, np.random.Generator | np.random.RandomState):
        words = copy.deepcopy(generator._bit_generator).random_raw(_WINDOW)  # type: ignore[union-attr]
    else:
        torch = sys.modules["torch"]
        other = torch.Generator().set_state(generator.get_state())
        words = torch.empty(_WINDOW, dtype=torch.int32).random_(generator=other).numpy()
    return words.astype(np.uint32)


def _variables(iterator: object) -> dict[str, Any]:
    """Those of a running __iter__, and of the generator functions that it reads from."""
    found, waiting, seen = {"the dataset's iterator": iterator}, [iterator], set()
    while waiting:
        each = waiting.pop()
        if isinstance(each, types.GeneratorType) and each.gi_frame and id(each) not in seen:
            seen.add(id(each))
            variables = each.gi_frame.f_locals
            found |= {f"{each.__qualname__}'s {name}": value for name, value in variables.items()}
            waiting += [each.gi_yieldfrom, *variables.values()]
    return found


class DrawTracker:
    """Follows this process's generators through the first batches of a pass."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._roots = roots
        self._batches = 0
        self._known: dict[int, tuple[str, Any, Any]] = {}
        self._add(global_generators() | own_generators(roots))

    def _add(self, generators: Mapping[str, Any]) -> None:
        for name, generator in generators.items():
            if (
                id(generator) not in self._known
                and str(getattr(generator, "device", "cpu")) == "cpu"
            ):
                self._known[id(generator)] = name, generator, state_of(generator)

    def after_batch(self, iterator: object) -> NextDraws | None:
        self._batches += 1
        if self._batches > WATCHED_BATCHES:
            return None
        next_draws = {}
        for key, (name, generator, before) in list(self._known.items()):
            if (state := state_of(generator)) != before:
                self._known[key] = name, generator, state
                next_draws[name] = _next_numbers(generator)
        if self._batches == 1:
            self._add(own_generators({**self._roots, **_variables(iterator)}))  # made at first use
        return next_draws


def _leads_to(numbers: NDArray[Any], later: NDArray[Any]) -> bool:
    """Whether the second generator is where the first is, or a little further on."""
    starts = np.flatnonzero(numbers[:-_HEAD] == later[0])
    return any(np.array_equal(numbers[start : start + _HEAD], later[:_HEAD]) for start in starts)


def shared_by_workers(first: list[NextDraws], second: list[NextDraws]) -> str | None:
    """The name of a generator that gave both the same numbers, batch after batch.

    Draws for the first batch alone are no fault: all workers must shuffle their shards alike.
    """
    pairs = list(zip(first, second, strict=False))
    names = [
        {
            name
            for name in one.keys() & other.keys()
            if _leads_to(one[name], other[name]) or _leads_to(other[name], one[name])
        }
        for one, other in pairs[1:] or pairs
    ]
    return min(set.intersection(*names), default=None) if names else None


def shared_by_epochs(first: list[NextDraws], second: list[NextDraws]) -> str | None:
    """The name of a generator that repeats, in the second epoch, its draws of the first."""
    for name, reached in first[-1].items() if first else ():
        if any(
            name in next_draws and _leads_to(next_draws[name], reached) for next_draws in second
        ):
            return name
    return None
