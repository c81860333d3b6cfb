"""The source of index batches: it drives the sampler as PyTorch does, and can resume it.

A pass is resumed by replaying the sampler from the generator states with which it began, and
leaving out the batches that were consumed. No sample of a map-style dataset is read again.

The saved state, version 1, is a JSON object with "format", "version" and the fields of `Position`,
as `_randomness.encode` writes them.
"""

from __future__ import annotations

import copy
import hashlib
import inspect
import itertools
import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import DistributedSampler, IterableDataset, IterDataPipe

from . import _randomness
from ._executor import Outcome, Pass, Ticket, seed_datapipe, world_size_and_rank
from ._randomness import SHARED, Generators, States, changed, sampler_chain
from ._samplers import size_of

_FORMAT = "feedline.torch.DataLoader"
_VERSION = 1

Loader = torch.utils.data.DataLoader[Any]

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
    shape: dict[str, int | None] = field(default_factory=dict)  # see _shape()
    at_save: States = field(default_factory=dict)  # the shared generators, if is_complete

    @property
    def is_between_passes(self) -> bool:
        return self.opening is None or self.is_complete


class Order:
    """One loader's passes. It holds no iterator, so the loader can still be copied and pickled."""

    def __init__(self) -> None:
        self._position = Position()
        self._has_ended = False
        self._last_ticket: Ticket | None = None
        self._loaded: Position | None = None  # until the first next() after load_state_dict()
        self._read_sampler_epoch: int | None = None
        self._has_warned = False

    # ---- Passes ----

    def begin(self, loader: Loader, seed: int | None) -> tuple[Pass, Position]:
        """Begins a pass. `seed` is that of the workers, if they persist from the last one."""
        generators = Generators(loader)
        if self._loaded is not None:
            work, position = _resume(loader, generators, copy.deepcopy(self._loaded))
        else:
            position = Position(epoch=self._next_epoch(), seed=seed)
            work = _open(loader, generators, position)
        self._position, self._has_ended, self._last_ticket = position, False, None
        return work, position

    @property
    def is_resuming(self) -> bool:
        return self._loaded is not None

    def _next_epoch(self) -> int:
        position = self._position
        was_used = self._has_ended or position.batches > 0 or bool(position.ahead)
        return position.epoch + was_used

    def consume(self, position: Position, outcome: Outcome) -> None:
        number = outcome.ticket.number
        if position.by_worker:
            position.by_worker[outcome.worker_id] += 1
            position.batches += 1
        elif number != position.batches:
            position.ahead.append(number)
        else:
            position.batches += 1
            while position.batches in position.ahead:
                position.ahead.remove(position.batches)
                position.batches += 1
        if position is self._position:
            self._last_ticket, self._loaded = outcome.ticket, None

    def end(self, position: Position) -> None:
        if position is self._position:
            self._has_ended, self._loaded = True, None

    def check_sampler_epoch(self, position: Position) -> None:
        """For a pass that is really read: a spare iter() or a look at one batch repeats nothing."""
        if position.sampler_epoch == self._read_sampler_epoch and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"This pass repeats the order of the last, because the DistributedSampler is still "
                f"at epoch {position.sampler_epoch}. Call its set_epoch() before each pass.",
                stacklevel=3,
            )
        self._read_sampler_epoch = position.sampler_epoch

    # ---- Saving ----

    def state_dict(self, loader: Loader) -> dict[str, Any]:
        position = self._loaded or self._current(loader)
        fields = _randomness.encode(copy.deepcopy(vars(position)))
        return {"format": _FORMAT, "version": _VERSION, **fields}

    def _current(self, loader: Loader) -> Position:
        position = self._position
        now = Generators(loader).capture()
        if position.opening is None or self._has_ended:
            return Position(
                epoch=self._next_epoch(),
                at_iter=now,
                seed=position.seed if loader.persistent_workers else None,
                sampler_epoch=position.sampler_epoch,
            )
        shape = _shape(loader)
        position = replace(position, shape=shape, is_complete=position.batches == shape["batches"])
        if position.is_complete:
            position.at_save = {name: now[name] for name in SHARED if name in now}
        ticket = self._last_ticket
        if ticket is not None and (checksum := _checksum(ticket.indices)) is not None:
            position.last = [_rank(loader), ticket.number, checksum]
        return position

    # ---- Resuming ----

    def load_state_dict(self, loader: Loader, state: Mapping[str, Any]) -> None:
        position = _parse(state)
        if not position.is_between_passes:
            shape = _shape(loader)
            for name, then in position.shape.items():
                if shape.get(name) != then:
                    raise ValueError(
                        f"this state was saved in mid-pass with {name} = {then}, but this loader "
                        f"has {name} = {shape.get(name)}"
                    )
        now = Generators(loader).capture()
        if missing := [name for name in position.at_iter if name not in now and name not in SHARED]:
            raise ValueError(
                f"this state was saved by a loader with its own random generator ({missing[0]}), "
                "which this loader lacks; build it with the same arguments"
            )
        if position.sampler_epoch is not None:
            _set_sampler_epoch(loader, position.sampler_epoch + position.is_between_passes)
        self._loaded, self._position, self._read_sampler_epoch = position, Position(), None


def _resume(loader: Loader, generators: Generators, saved: Position) -> tuple[Pass, Position]:
    named_epoch = _sampler_epoch(sampler_chain(loader))
    if not saved.is_between_passes:
        if named_epoch == saved.sampler_epoch:
            return _replay(loader, generators, saved), saved
        position = Position(epoch=saved.epoch + 1)
        return _open(loader, generators, position), position
    upcoming = _after(loader, generators, saved)
    if named_epoch is None or named_epoch != saved.sampler_epoch:
        return _resume_between_passes(loader, generators, upcoming)
    # The program names the epoch that was finished, so nothing of it is left.
    generators.restore({k: v for k, v in upcoming.at_iter.items() if k not in SHARED})
    empty = replace(saved, epoch=upcoming.epoch - 1, by_worker=[])
    seed = saved.seed or 0  # persistent workers keep it for the next pass
    return Pass(iter(()), seed, empty.epoch, resumed_seed=_reseed(seed, upcoming)), empty


def _resume_between_passes(
    loader: Loader, generators: Generators, saved: Position
) -> tuple[Pass, Position]:
    """A shared generator moves on only if the program itself has restored it."""
    now = generators.capture()
    wanted = {name: saved.at_iter[name] for name in changed(saved.at_iter, now) if name in now}
    borrowed = {name: now[name] for name in wanted if name in SHARED}
    position = Position(epoch=saved.epoch, seed=saved.seed if loader.persistent_workers else None)
    generators.restore(wanted)
    try:
        work = _open(loader, generators, position)
        if borrowed:
            work.tickets = _with_first_drawn(work.tickets)
    finally:
        generators.restore(borrowed)
    if position.opening == "same workers":
        work.resumed_seed = _reseed(work.run_seed, position)
    return work, position


def needs_set_epoch(loader: Loader) -> bool:
    samplers = sampler_chain(loader)
    return any(isinstance(s, DistributedSampler) and getattr(s, "shuffle", False) for s in samplers)


def _open(loader: Loader, generators: Generators, position: Position) -> Pass:
    """Makes the draws and the calls with which PyTorch begins a pass, and records them."""
    if position.opening is None:
        has_seed = position.seed is not None
        position.opening = (
            "same workers" if has_seed else "new workers" if loader.num_workers else "no workers"
        )
        position.sampler_epoch = _sampler_epoch(sampler_chain(loader))
        position.at_iter = generators.capture()
        if isinstance(loader.dataset, IterableDataset):
            position.by_worker = [0] * max(loader.num_workers, 1)
    sampler: Any = loader._index_sampler
    datapipe_seed = None
    if position.opening != "same workers":
        datapipe_seed = _draw_datapipe_seed(loader)
        indices = iter(sampler)
        position.seed = int(_draw_seed(loader))
    if position.opening != "no workers":
        indices = iter(sampler)
        later_seed = _draw_datapipe_seed(loader)
        datapipe_seed = later_seed if datapipe_seed is None else datapipe_seed
    assert position.seed is not None
    tickets = _tickets(indices, sampler_chain(loader), generators, generators.capture(), position)
    return Pass(tickets, position.seed, position.epoch, datapipe_seed)


def _tickets(
    indices: Iterator[Any],
    samplers: list[Any],
    generators: Generators,
    after_iter: States,
    position: Position,
) -> Iterator[Ticket]:
    # Most samplers draw nothing until now, and the program may have drawn since iter().
    if inspect.isgenerator(indices):
        position.sampler_epoch = _sampler_epoch(samplers)
    now = generators.capture()
    position.at_first_draw.update({name: now[name] for name in changed(now, after_iter)})
    yield from map(Ticket, itertools.count(), indices)


def _with_first_drawn(tickets: Iterator[Ticket]) -> Iterator[Ticket]:
    return itertools.chain(list(itertools.islice(tickets, 1)), tickets)


def _draw_seed(loader: Loader) -> torch.Tensor:
    return torch.empty((), dtype=torch.int64).random_(generator=loader.generator)


def _draw_datapipe_seed(loader: Loader) -> int | None:
    """The seed with which all ranks shuffle a DataPipe alike."""
    if not isinstance(loader.dataset, IterDataPipe):
        return None
    seed = _draw_seed(loader)
    if world_size_and_rank()[0] > 1:
        group: Any = torch.distributed.new_group(backend="gloo")
        torch.distributed.broadcast(seed, src=0, group=group)
        torch.distributed.destroy_process_group(group)
    seed_datapipe(loader.dataset, int(seed))
    return int(seed)


def _replay(loader: Loader, generators: Generators, saved: Position) -> Pass:
    """The rest of a pass. The generators that the program shares are left as they were."""
    borrowed = {name: state for name, state in generators.capture().items() if name in SHARED}
    generators.restore(saved.at_iter)
    try:
        work = _open(loader, generators, saved)
        generators.restore(saved.at_first_draw)
        if saved.by_worker:
            if saved.opening == "same workers":
                work.resumed_seed = _reseed(work.run_seed, replace(saved, batches=0))
            return work  # the iterator reads the consumed batches again, and drops them
        done = set(saved.ahead)
        seen = max(done, default=saved.batches - 1) + 1
        left = []
        for ticket in itertools.islice(work.tickets, max(seen, 1)):
            if saved.last is not None and saved.last[:2] == [_rank(loader), ticket.number]:
                _check_replayed(ticket, saved.last[2])
            if ticket.number >= saved.batches and ticket.number not in done:
                left.append(ticket)
        if saved.is_complete:
            next(work.tickets, None)  # RandomSampler draws once more as it ends
    finally:
        generators.restore(borrowed)
    work.tickets = itertools.chain(left, work.tickets)
    if seen or saved.opening == "same workers":
        work.resumed_seed = _reseed(work.run_seed, saved)
    return work


def _check_replayed(ticket: Ticket, checksum: int) -> None:
    if _checksum(ticket.indices) != checksum:
        raise RuntimeError(
            f"cannot resume: the sampler's batch {ticket.number} differs from the one that was "
            "consumed before the state was saved. A sampler can be resumed if it keeps its random "
            "generator in an attribute, or draws from a global one only at the start of a pass."
        )


def _after(loader: Loader, generators: Generators, saved: Position) -> Position:
    """The position before the pass that follows a finished one."""
    if saved.opening is None:
        return saved
    before = generators.capture()
    has_own_generator = any(name not in SHARED for name in saved.at_iter)
    if has_own_generator:
        _replay(loader, generators, replace(saved, last=None))
    own = {name: state for name, state in generators.capture().items() if name not in SHARED}
    generators.restore(before)
    return Position(epoch=saved.epoch + 1, at_iter=saved.at_save | own, seed=saved.seed)


def _reseed(seed: int, position: Position) -> int:
    """New workers in mid-run must not repeat the draws that the first ones began with."""
    key = f"{seed} {position.epoch} {position.batches + len(position.ahead)}".encode()
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little") >> 2


def _parse(state: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise ValueError(f"this is not the state_dict() of a {_FORMAT}")
    if state.get("version") != _VERSION:
        raise ValueError(
            f"this state has version {state.get('version')}, and this release of Feedline reads "
            f"version {_VERSION}"
        )
    try:
        fields = {name: _randomness.decode(state[name]) for name in vars(Position())}
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"this state is damaged: {error!r}") from error
    return Position(**copy.deepcopy(fields))


def _shape(loader: Loader) -> dict[str, int | None]:
    """What must stay the same for a position inside a pass to keep its meaning."""
    if isinstance(loader.dataset, IterableDataset):
        workers = max(loader.num_workers, 1)
        return {"batch_size": loader.batch_size, "batches": None, "readers": workers}
    return {
        "samples": size_of(loader.dataset),
        "batch_size": loader.batch_size,
        "ranks": _sampler_attribute(sampler_chain(loader), "num_replicas"),
        "batches": size_of(loader._index_sampler),
    }


def _sampler_attribute(samplers: list[Any], name: str) -> int | None:
    values = (getattr(sampler, name, None) for sampler in samplers)
    return next((int(v) for v in values if isinstance(v, int | np.integer)), None)


def _rank(loader: Loader) -> int:
    rank = _sampler_attribute(sampler_chain(loader), "rank")
    return world_size_and_rank()[1] if rank is None else rank


def _sampler_epoch(samplers: list[Any]) -> int | None:
    can_set = any(hasattr(sampler, "set_epoch") for sampler in samplers)
    return _sampler_attribute(samplers, "epoch") if can_set else None


def _set_sampler_epoch(loader: Loader, epoch: int) -> None:
    for sampler in sampler_chain(loader):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)


def _checksum(indices: Any) -> int | None:
    """None for indices, such as arbitrary objects, that may print otherwise in another run."""
    try:
        plain = np.asarray(indices)
    except (TypeError, ValueError, RuntimeError):
        return None
    return zlib.crc32(repr(plain.tolist()).encode()) if plain.dtype.kind in "iuUS" else None
