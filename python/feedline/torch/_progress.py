"""One pass: it drives the sampler as PyTorch does, and keeps what a saved state needs."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import IterableDataset, IterDataPipe

from feedline._loading import call_sites

from . import _checksums
from ._executor import Mark, Outcome, PassPlan, Task, seed_datapipe, world_size_and_rank
from ._objects import Epochs, Loader, LoaderObjects
from ._position import Position
from ._randomness import States, capture, changed


class Progress:
    """It holds none of the pass's iterators, which end when the program drops its own."""

    def __init__(self, position: Position, objects: LoaderObjects | None = None) -> None:
        self.position = position
        self.objects = objects
        self.marks: dict[int, Mark] = {}
        self.pending: dict[int, Task] = {}  # drawn, and not yet consumed
        self.last_consumed: Task | None = None
        self.last_drawn: Task | None = None
        self.held_at_first_draw: dict[str, Any] = {}
        self.set_aside: dict[str, Any] = {}  # the orders of its lists, while another pass has them
        self.to_drop = 0  # batches that are read again, as the program has had them
        self.delivered = 0  # by this process
        self.has_ended = False
        self.is_open = False  # the program holds its iterator, and has not run it to its end
        self.iter_site: call_sites.Site | None = None  # where the program began it
        self.next_site: call_sites.Site | None = None  # and took its first batch
        self.epochs_at_exit: list[int | None] | None = None
        self.outer: Progress | None = None  # the pass that was open when this one began
        self.inner_passes = 0  # those begun since this one last gave a batch

    def __getstate__(self) -> dict[str, Any]:
        left_out = dict.fromkeys(("objects", "outer", "iter_site", "next_site"))
        return vars(self) | left_out | {"is_open": False}

    @property
    def is_in_for(self) -> bool:
        return self.next_site is not None and call_sites.is_for(self.next_site)

    @property
    def is_in_loop(self) -> bool:
        return self.next_site is not None and call_sites.is_in_loop(self.next_site, self.iter_site)

    def bookmark(self) -> Progress:
        """A copy of what is consumed by now. Quick enough for every batch."""
        clone = Progress.__new__(Progress)
        position = copy.copy(self.position)
        position.ahead, position.by_worker = list(position.ahead), list(position.by_worker)
        vars(clone).update(vars(self), position=position, outer=None)
        clone.marks, clone.pending = dict(self.marks), dict(self.pending)
        return clone

    def as_of(self, bookmark: Progress) -> Progress:
        """This pass, if the batches that it gave after the bookmark had only been prefetched."""
        clone = self.bookmark()
        then = bookmark.position
        clone.position = replace(
            clone.position, batches=then.batches, ahead=then.ahead, by_worker=then.by_worker
        )
        clone.pending = bookmark.pending | self.pending
        if self.last_consumed is not bookmark.last_consumed and not then.by_worker:
            assert self.last_consumed is not None
            clone.pending[self.last_consumed.number] = self.last_consumed
        clone.marks, clone.last_consumed = bookmark.marks, bookmark.last_consumed
        clone.has_ended, clone.is_open, clone.epochs_at_exit = False, True, None
        return clone

    def consume(self, outcome: Outcome) -> None:
        position, number = self.position, outcome.task.number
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
        self.pending.pop(number, None)
        self.last_consumed = outcome.task
        if outcome.mark is not None:
            self.add_mark(outcome.worker_id, outcome.mark)

    def add_mark(self, worker_id: int, fields: Mark) -> None:
        self.marks[worker_id] = self.marks.get(worker_id, {}) | fields

    def open(self, loader: Loader, may_be_at_end: bool = False) -> PassPlan:
        """Makes the draws and the calls with which PyTorch begins a pass, and records them.

        `may_be_at_end` says that the sampler has loaded a state from the end of a pass.
        """
        position, objects, epochs = self.position, self.objects, Epochs(loader)
        assert objects is not None
        if position.opening is None:
            position.opening = "new workers" if loader.num_workers else "no workers"
            if position.seed is not None:
                position.opening = "same workers"
            position.sampler_epoch, position.dataset_epoch = epochs.read()
            position.at_iter = capture(objects.generators)
            position.held_at_iter = objects.capture(may_fail=True)
            if isinstance(loader.dataset, IterableDataset):
                position.by_worker = [0] * max(loader.num_workers, 1)
            else:
                position.rows = _checksums.of_rows(objects.dataset.members)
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
        position.drawn, position.is_drawn = 0, False
        is_lazy = inspect.isgenerator(indices)
        if may_be_at_end and objects.has_stateful_sampler:
            indices = _again_if_empty(indices, sampler)
        tasks = self._tasks(indices, epochs if is_lazy else None, capture(objects.generators))
        return PassPlan(tasks, position.seed, position.epoch, datapipe_seed, marks=self.marks)

    def _tasks(
        self, indices: Iterator[Any], epochs: Epochs | None, after_iter: States
    ) -> Iterator[Task]:
        position, objects = self.position, self.objects
        assert objects is not None
        # Most samplers draw nothing until now, and the program may have drawn since iter().
        if epochs is not None:
            position.sampler_epoch, position.dataset_epoch = epochs.read()
        now = capture(objects.generators)
        position.at_first_draw.update({name: now[name] for name in changed(now, after_iter)})
        if position.by_worker:
            yield from map(Task, itertools.count(), indices)
        else:
            yield from self.numbered(indices)

    def numbered(self, indices: Iterator[Any]) -> Iterator[Task]:
        position, objects = self.position, self.objects
        assert objects is not None
        for task in map(Task, itertools.count(position.drawn), indices):
            if task.number == 0 and objects.has_stateful_sampler:
                self.held_at_first_draw = objects.capture(may_fail=True)
            self.pending[task.number] = self.last_drawn = task
            position.drawn += 1
            yield task
        position.is_drawn = True


def _again_if_empty(indices: Iterator[Any], sampler: Any) -> Iterator[Any]:
    first = list(itertools.islice(indices, 1))
    yield from itertools.chain(first, indices) if first else sampler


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
