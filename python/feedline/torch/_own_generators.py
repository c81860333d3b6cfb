"""Keeps workers from repeating the draws of a generator that the dataset holds itself.

Each worker gets a copy of it, so under PyTorch all of them draw the same numbers, in every pass.
Here the first copy stays as it is, as do those that the program seeds, and the others get new
seeds. So the batches are PyTorch's wherever PyTorch repeats nothing.

The workers of an iterable dataset may have to shuffle alike before each takes its share. So only
its transforms get a seed for each worker. Its other generators get one for each pass.
"""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import IterableDataset

from .._generators import reseed
from .._objects import has_own_attributes, is_generator
from ._executor import Fetcher
from ._holdings import DatasetHoldings
from ._randomness import States, capture, changed, fingerprint, was_seeded

_MOST_REMEMBERED = 1024

# By id, as a program may make a new loader for each epoch: the generator, the state in which
# workers last got it, and the base seed of the first workers that got it since it was seeded.
_handed_out: dict[int, tuple[Any, Any, int | None]] = {}


def hand_out(generators: dict[str, Any], seed: int | None) -> list[str]:
    """The names of those that no workers with another base seed have drawn from."""
    unused = []
    for name, state in capture(generators).items():
        generator = generators[name]
        _, before, first_seed = _handed_out.pop(id(generator), (None, state, seed))
        if seed is None or was_seeded(before, state):
            first_seed = seed
        if first_seed == seed:
            unused.append(name)
        _handed_out[id(generator)] = generator, state, first_seed
    for key in list(_handed_out)[:-_MOST_REMEMBERED]:
        _handed_out.pop(key, None)
    return unused


def _of_transforms(holdings: DatasetHoldings) -> set[int]:
    """The ids of the generators that callables hold, and no other object, as albumentations'."""
    by_transforms: set[int] = set()
    by_others: set[int] = set()
    for _, holder in holdings.members:
        if has_own_attributes(holder):
            values = list(vars(holder).values())
            is_stage = hasattr(holder, "run") or any(map(inspect.isgeneratorfunction, values))
            is_transform = (
                callable(holder)
                and not inspect.isgeneratorfunction(type(holder).__call__)
                and not (is_stage or isinstance(holder, IterableDataset))
            )
            (by_transforms if is_transform else by_others).update(
                id(value) for value in values if is_generator(value)
            )
    return by_transforms - by_others


def _key(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


@contextmanager
def separated(
    fetcher: Fetcher, worker_id: int, seed: int, unused: list[str], repeating: dict[str, int]
) -> Iterator[States]:
    """Around a worker's worker_init_fn. `repeating` gives the pass's number for the generators
    that an iterable dataset's workers drew from in earlier passes.

    It gives the first states of a map-style dataset's own generators. The dataset may build a
    table from them at its first read, which must be the same in every worker.
    """
    holdings = DatasetHoldings(fetcher.dataset, fetcher.collate)
    before = capture(holdings.generators)
    inherited: States = {}
    yield inherited
    seeded = changed(before, capture(holdings.generators))
    is_iterable = isinstance(fetcher.dataset, IterableDataset)
    of_transforms = _of_transforms(holdings) if before else set()
    for name, generator in holdings.generators.items():
        if name in seeded:
            continue
        if not is_iterable and id(generator) not in of_transforms:
            inherited[name] = before[name]
        if not is_iterable or id(generator) in of_transforms:
            if worker_id or name not in unused:
                reseed([generator], _key(name, seed, worker_id))
        elif name in repeating and name not in unused:
            reseed([generator], _key(name, fingerprint(before[name]), repeating[name]))
