"""A DataLoader's saved state.

Version 1 is a JSON object with "format", "version" and the fields of `Position`, as
`_randomness.encode` writes them. The fields from `rank` on may be absent.
"""

from __future__ import annotations

import copy
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch.utils.data import IterableDataset

from feedline._base.values import size_of

from . import _randomness
from ._executor import Mark, world_size_and_rank
from ._objects import Loader, sampler_attribute
from ._randomness import States

_FORMAT = "feedline.torch.DataLoader"
_VERSION = 1
_MOST_SEED_DRAWS = 4

# PyTorch's draws at the start of a pass depend on whether it has workers, and new ones.
Opening = Literal["no workers", "new workers", "same workers"]


@dataclass
class Position:
    """A point in a pass, or before one."""

    epoch: int = 0  # the passes before this one
    opening: Opening | None = None  # None before the pass has begun
    at_iter: States = field(default_factory=dict)  # the generators as iter() found them
    at_first_draw: States = field(default_factory=dict)  # those that moved before the first next()
    seed: int | None = None  # the base seed, or before a pass that of the persistent workers
    sampler_epoch: int | None = None  # what set_epoch() had said; before a pass, for the last one
    batches: int = 0  # all batches before this one are consumed
    ahead: list[int] = field(default_factory=list)  # and these later ones, with in_order=False
    by_worker: list[int] = field(default_factory=list)  # consumed from an iterable dataset
    is_complete: bool = False  # every batch is consumed, but the sampler may not have ended
    last: list[int] | None = None  # the rank, number and checksum of the last index batch
    shape: dict[str, int | None] = field(default_factory=dict)  # see shape_of()
    at_save: States = field(default_factory=dict)  # the generators that have moved since at_iter

    rank: int | None = None  # that saved it; None if the fields below are absent
    workers: int = 0
    dataset_epoch: int | None = None  # like sampler_epoch
    named_epochs: list[int | None] | None = None  # both, if set_epoch() was called after the pass
    next_epoch: int = 0  # passes inside this one count too
    read_passes: int = 0  # those that went beyond their first batch
    left_after: int | None = None  # the batches of the last pass, if the program left it early
    runs_out: bool = True  # whether the program asks for a batch after a pass's last
    drawn: int = 0  # index batches, with those that were prefetched
    is_drawn: bool = False  # the sampler has ended
    last_drawn: list[int] | None = None  # like `last`
    pending: Any = None  # the drawn, unconsumed tasks of a sampler whose state moves as it draws
    held_at_iter: dict[str, Any] = field(default_factory=dict)  # see LoaderObjects.capture()
    held_at_save: dict[str, Any] = field(default_factory=dict)
    first_states: dict[str, int] = field(default_factory=dict)  # shared, as the run's first iter()
    marks: dict[str, Mark] = field(default_factory=dict)  # by worker: see _reader.py
    unused_generators: list[str] = field(default_factory=list)  # see _own_generators.py
    repeating_generators: dict[str, int] = field(default_factory=dict)
    drawn_in_workers: list[str] = field(default_factory=list)  # an iterable's, in any pass so far
    rows: dict[str, list[int]] = field(default_factory=dict)  # see _checksums.of_rows()

    @property
    def is_between_passes(self) -> bool:
        return self.opening is None or self.is_complete

    @property
    def epochs(self) -> list[int | None]:
        return [self.sampler_epoch, self.dataset_epoch]

    @property
    def consumed(self) -> int:
        return self.batches + len(self.ahead)

    @property
    def turn(self) -> int:
        """The worker whose batch comes next, before it is taken modulo their number."""
        if not any(self.by_worker):
            return self.batches
        return len(self.by_worker) - self.by_worker[::-1].index(max(self.by_worker))


_NAMES = list(vars(Position()))
_REQUIRED = _NAMES[: _NAMES.index("rank")]


def _after_seed_draws(state: bytes) -> list[bytes]:
    """PyTorch's generator after it has given 0, 1, 2 and so on seeds."""
    clone = {"torch": torch.Generator()}
    _randomness.restore(clone, {"torch": state})
    states = [state]
    for _ in range(_MOST_SEED_DRAWS):
        torch.empty((), dtype=torch.int64).random_(generator=clone["torch"])
        states.append(_randomness.capture(clone)["torch"])
    return states


def to_state(position: Position) -> dict[str, Any]:
    """If the loader alone has drawn from PyTorch's generator, at_save only counts the draws."""
    fields = copy.deepcopy(vars(position))
    if position.rank is None:
        fields = {name: fields[name] for name in _REQUIRED}
    elif (now := position.at_save.get("torch")) and now in (
        states := _after_seed_draws(position.at_iter["torch"])
    ):
        fields["at_save"]["torch"] = states.index(now)
    return {"format": _FORMAT, "version": _VERSION, **_randomness.encode(fields)}


def parse(state: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise ValueError(f"this is not the state_dict() of a {_FORMAT}")
    if state.get("version") != _VERSION:
        raise ValueError(
            f"this state has version {state.get('version')}, and this release of Feedline reads "
            f"version {_VERSION}"
        )
    try:
        names = _NAMES if "rank" in state else _REQUIRED
        position = Position(**copy.deepcopy({n: _randomness.decode(state[n]) for n in names}))
        if isinstance(draws := position.at_save.get("torch"), int):
            position.at_save["torch"] = _after_seed_draws(position.at_iter["torch"])[draws]
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError, zlib.error) as error:
        raise ValueError(f"this state is damaged: {error!r}") from error
    return position


def shape_of(loader: Loader) -> dict[str, int | None]:
    """What must stay the same for a position inside a pass to keep its meaning."""
    if isinstance(loader.dataset, IterableDataset):
        return {
            "batch_size": loader.batch_size,
            "batches": None,
            "readers": max(loader.num_workers, 1),
            "ranks": world_size_and_rank()[0],
        }
    ranks = sampler_attribute(loader, "num_replicas")
    return {
        "samples": size_of(loader.dataset),
        "batch_size": loader.batch_size,
        "ranks": ranks,
        "batches": size_of(loader._index_sampler),
    }


def rank_of(loader: Loader) -> int:
    found = (sampler_attribute(loader, name) for name in ("rank", "process_index"))
    return next((rank for rank in found if rank is not None), world_size_and_rank()[1])
