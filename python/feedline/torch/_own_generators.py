"""Keeps workers from repeating the draws of a generator that the dataset holds itself.

Each worker gets a copy of it, so under PyTorch all of them draw the same numbers, in every pass.
Here the first copy stays as it is, as do those that the program seeds, and the others get new
seeds. So the batches are PyTorch's wherever PyTorch repeats nothing.

The workers of an iterable dataset may have to shuffle alike before each takes its share. So only
its transforms get a seed for each worker. Its other generators get one for each pass.

A map-style dataset may draw a table at its first read, which must be the same in every worker. If
its code may do so, the new seed waits until a sample has drawn from the generator.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import IterableDataset

from feedline._base.values import hash64
from feedline._pipeline.generators import reseed
from feedline._pipeline.kept_draws import may_keep_draws
from feedline._pipeline.objects import has_own_attributes, is_generator

from ._executor import Fetcher, PassPlan
from ._objects import HELD, DatasetObjects
from ._randomness import capture, changed, fingerprint, was_only_drawn_from, was_seeded

_MOST_REMEMBERED = 1024
_MOST_NAMED = 3

# By id, as a program may make a new loader for each epoch: the generator, the state in which
# workers last got it, and the base seed of the first workers that got it since it was seeded.
_handed_out: dict[int, tuple[Any, Any, int | None]] = {}


def is_on() -> bool:
    return os.environ.get("FEEDLINE_RESEED") != "0"


def describe(fetcher: Fetcher) -> list[str]:
    """The line for explain(), if the dataset or the collate_fn holds a generator."""
    generators = DatasetObjects(fetcher.dataset, fetcher.collate).generators
    if not generators:
        return []
    names = ", ".join(name.removeprefix(HELD) for name in list(generators)[:_MOST_NAMED])
    if len(generators) > _MOST_NAMED:
        names += f" and {len(generators) - _MOST_NAMED} more"
    if not is_on():
        return [f"Not reseeded, as FEEDLINE_RESEED=0: {names}. Workers may repeat their draws."]
    return [
        f"Reseeded wherever PyTorch's workers would repeat their draws: {names}. "
        "Those batches differ from PyTorch's, unless FEEDLINE_RESEED=0."
    ]


def hand_out(generators: dict[str, Any], seed: int | None) -> list[str]:
    """Notes that workers get these generators. Names those that no earlier workers have had."""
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


def _of_transforms(objects: DatasetObjects) -> set[int]:
    """The ids of the generators that callables hold, and no other object, as albumentations'."""
    by_transforms: set[int] = set()
    by_others: set[int] = set()
    for _, holder in objects.members:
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
    return hash64(repr(parts).encode())


class DelayedSeeds:
    """The generators that stay as the worker got them until a sample has drawn from them."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Any, Any, int | None]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, name: str, generator: Any, state: Any, key: int | None) -> None:
        """`key` gives its new seed, if it is to get one."""
        self._entries[name] = generator, state, key

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._entries.pop(name, None)

    def reseed_drawn(self) -> None:
        """A read may also have seeded one, and that seed stays."""
        for name, (generator, before, key) in list(self._entries.items()):
            if (now := capture({name: generator})[name]) != before:
                del self._entries[name]
                if key is not None and was_only_drawn_from(before, now):
                    reseed([generator], key)


@contextmanager
def reseeding(
    fetcher: Fetcher, worker_id: int, work: PassPlan, reseeds: bool
) -> Iterator[DelayedSeeds]:
    """Around a worker's worker_init_fn."""
    seed, unused, repeating = work.seed, work.unused_generators, work.repeating_generators
    objects = DatasetObjects(fetcher.dataset, fetcher.collate)
    before, waiting = capture(objects.generators), DelayedSeeds()
    yield waiting
    now = capture(objects.generators)
    seeded = changed(before, now)
    is_iterable = isinstance(fetcher.dataset, IterableDataset)
    of_transforms = _of_transforms(objects) if before else set()
    own = [name for name, each in objects.generators.items() if id(each) not in of_transforms]
    may_draw_table = own and not is_iterable and may_keep_draws(v for _, v in objects.members)
    for name, generator in objects.generators.items():
        key = None
        if reseeds and name not in seeded:
            if not is_iterable or id(generator) in of_transforms:
                key = _key(name, seed, worker_id) if worker_id or name not in unused else None
            elif name in repeating and name not in unused:
                key = _key(name, fingerprint(before[name]), repeating[name])
        if may_draw_table and id(generator) not in of_transforms:
            waiting.add(name, generator, now[name], key)
        elif key is not None:
            reseed([generator], key)
