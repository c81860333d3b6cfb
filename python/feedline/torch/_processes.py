"""The executor that makes batches in worker processes.

Tasks go to the workers in turn, as in PyTorch, so each worker sees the same indices and makes
the same random draws as PyTorch's would.
"""

from __future__ import annotations

import functools
import multiprocessing
import multiprocessing.util
import random
import reprlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import graph_settings
from torch.utils.data._utils import worker as torch_worker

from feedline._workers.blocks import BlockWriter
from feedline._workers.deferred import counts
from feedline._workers.failure import Failure, WorkerDiedError
from feedline._workers.group import Worker, WorkerGroup

from . import _changes, _own_generators
from ._executor import (
    Exhausted,
    Fetcher,
    Mark,
    Outcome,
    PassPlan,
    Task,
    is_datapipe,
    seed_datapipe,
    world_size_and_rank,
)
from ._reader import Reader
from ._stacking import stack_into


class TimedOutError(RuntimeError):
    """No batch came in time. Nothing is lost, and next() may be called again."""


@dataclass
class _Rewind:
    """The task that begins a later pass of persistent workers."""

    datapipe_seed: int | None
    edits: list[_changes.Edit] | None  # None if new workers take over, and only the mark is wanted


@dataclass
class _BatchJob:
    fetcher: Fetcher
    init: Callable[[int], None] | None
    worker_count: int
    work: PassPlan  # without its tasks
    world_size: int
    rank: int
    reseeds: bool

    def start(self, worker_id: int, blocks: BlockWriter) -> None:
        torch.set_num_threads(1)
        work = self.work
        seed = work.seed + worker_id
        random.seed(seed)
        torch.manual_seed(seed)
        entropy = [worker_id, work.seed & 0xFFFFFFFF, work.seed >> 32, 0]
        np.random.seed(np.random.SeedSequence(entropy).generate_state(4))

        dataset = self.fetcher.dataset
        seed_datapipe(dataset, work.datapipe_seed)
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=worker_id, num_workers=self.worker_count, seed=seed, dataset=dataset
        )
        stack_into(blocks)
        if is_datapipe(dataset):
            shards = self.worker_count * self.world_size
            graph_settings.apply_sharding(dataset, shards, worker_id * self.world_size + self.rank)
        with _own_generators.reseeding(self.fetcher, worker_id, work, self.reseeds) as waiting:
            if self.init is not None:
                self.init(worker_id)
        multiprocessing.util.Finalize(None, self.fetcher.close_stream, exitpriority=100)
        self._reader = Reader(self.fetcher, is_worker=True, waiting=waiting)
        self._reader.begin(work.marks.get(worker_id))

    def run(self, task: Any) -> tuple[Any, Mark | None]:
        """The batch or the Failure, and the reader's mark."""
        if type(task) is _Rewind:
            return self._rewind(task)
        try:
            batch = self._reader.read(task)
        except Exception as error:
            batch = Failure.of(error)
        return batch, self._reader.mark()

    def _rewind(self, task: _Rewind) -> tuple[bool, Mark]:
        """Whether this worker goes on."""
        dataset, collate = self.fetcher.dataset, self.fetcher.collate
        goes_on = task.edits is not None and _changes.apply(task.edits, dataset, collate)
        mark = self._reader.between_passes()
        if goes_on:
            seed_datapipe(dataset, task.datapipe_seed)
            self._reader.begin(None)
        return goes_on, mark


class _WorkerQueue:
    """A worker and its unanswered tasks."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.tasks: deque[Task] = deque()
        self.is_exhausted = False
        self.is_catching_up = False  # it reads consumed batches again, so it has no timeout

    def take(self) -> tuple[Task, Any, Mark | None]:
        task, answer = self.tasks.popleft(), self.worker.take_answer()
        self.is_catching_up = False
        result, mark = (answer, None) if isinstance(answer, Failure) else answer
        return task, result, mark

    def exception(self, failure: Failure) -> Exception:
        return failure.exception(f"in DataLoader worker process {self.worker.id}")


class InWorkers:
    def __init__(
        self, loader: torch.utils.data.DataLoader[Any], fetcher: Fetcher, totals: counts.Counts
    ) -> None:
        """`totals` gets the workers' counts of the current pass."""
        if not loader.prefetch_factor:
            raise AssertionError("prefetch_factor must be greater than 0 when there are workers")
        self._fetcher = fetcher
        self._is_persistent = loader.persistent_workers
        self._record: _changes.DatasetRecord | None = None  # of what persistent workers have
        self._last_marks: dict[int, Mark] = {}
        self._totals = totals
        self._init = loader.worker_init_fn
        self._context = loader.multiprocessing_context
        self._count = loader.num_workers
        self._depth = loader.prefetch_factor
        self._in_order = getattr(loader, "in_order", True)
        self._timeout_s = loader.timeout
        self._group: WorkerGroup | None = None
        self._queues: list[_WorkerQueue] = []
        self._tasks: Iterator[Task] = iter(())
        self._waiting: deque[_WorkerQueue] = deque()  # for each unanswered task, oldest first
        self._turn = 0

    @property
    def is_usable(self) -> bool:
        return self._group is None or self._group.is_usable

    def start(self, work: PassPlan) -> None:
        try:
            self._start(work)
        except BaseException:
            self._abort()
            raise

    def next(self) -> Outcome | None:
        try:
            return self._next()
        except BaseException as error:
            if not isinstance(error, Exception):
                self._abort()
            raise

    def _abort(self) -> None:
        """After Ctrl-C, tasks and answers may no longer match, so these workers cannot go on."""
        if self._group is not None:
            self._group.kill()

    def _start(self, work: PassPlan) -> None:
        if self._group is None or not self._rewind(work):
            self.close()
            self._group = self._start_workers(work)
            self._queues = [_WorkerQueue(worker) for worker in self._group.workers]
            for queue in self._queues:
                queue.is_catching_up = bool(work.marks.get(queue.worker.id, {}).get("batches"))
        self._last_marks = work.last_marks
        counts.restart(self._totals)
        self._tasks, self._turn = work.tasks, work.turn % self._count
        self._waiting.clear()
        for _ in range(self._depth * self._count):
            self._send_task()

    def _rewind(self, work: PassPlan) -> bool:
        """Waits out what is left of the last pass, so that abandoned batches cannot pile up.

        False if the program has changed the dataset so that new workers must take over.
        """
        edits = self._record.edits() if self._record else None
        for queue in self._queues:
            queue.worker.send(_Rewind(work.datapipe_seed, edits))
            queue.tasks.append(Task(-1, None))
            queue.is_exhausted = False
        all_go_on = True
        for queue in self._queues:
            while queue.tasks:
                _, answer, mark = self._await_answer([queue]).take()
            if mark is None:
                raise queue.exception(answer)
            all_go_on &= answer
            work.marks[queue.worker.id] = mark
        if not all_go_on and self._record:
            replaced = self._record.seeded_generators()
            for worker_id, mark in work.marks.items():
                generators = {k: v for k, v in mark["generators"].items() if k not in replaced}
                kept = {"generators": generators, "state": None, "orders": None}
                work.marks[worker_id] = mark | kept
        return all_go_on

    def _start_workers(self, work: PassPlan) -> WorkerGroup:
        plan = replace(work, tasks=iter(()), marks=dict(work.marks), last_marks={})
        ranks, reseeds = world_size_and_rank(), _own_generators.is_on()
        job = _BatchJob(self._fetcher, self._init, self._count, plan, *ranks, reseeds)
        if self._is_persistent:
            self._record = _changes.DatasetRecord(self._fetcher.dataset, self._fetcher.collate)
        modules = [__name__, type(self._fetcher.dataset).__module__]
        context = self._context or multiprocessing.get_context()
        self._totals.clear()
        return WorkerGroup(job, self._count, context, modules, self._totals)

    def _send_task(self) -> None:
        """Gives the next task to the next worker that can take one."""
        for _ in self._queues:
            queue = self._queues[self._turn]
            self._turn = (self._turn + 1) % self._count
            if not queue.is_exhausted and (self._in_order or len(queue.tasks) < self._depth):
                if (task := next(self._tasks, None)) is not None:
                    queue.worker.send(task.indices)
                    queue.tasks.append(task)
                    self._waiting.append(queue)
                return

    def _next(self) -> Outcome | None:
        while self._waiting:
            queue = self._await_answer([self._waiting[0]] if self._in_order else self._waiting)
            self._waiting.remove(queue)
            task, answer, mark = queue.take()
            if answer is Exhausted and not queue.is_exhausted:
                queue.is_exhausted, self._last_marks[queue.worker.id] = True, mark or {}
            self._send_task()
            if isinstance(answer, Failure):
                return Outcome(task, None, queue.exception(answer), queue.worker.id, mark)
            if answer is not Exhausted:
                return Outcome(task, answer, None, queue.worker.id, mark)
        return None

    def _await_answer(self, candidates: Sequence[_WorkerQueue]) -> _WorkerQueue:
        group = self._group
        if group is None or not group.is_usable:
            raise RuntimeError(
                "this iterator's workers have ended, or belong to the process that this one was "
                "forked from; call iter() on the DataLoader again"
            )
        deadline = time.monotonic() + self._timeout_s
        has_timeout = self._timeout_s and not any(queue.is_catching_up for queue in candidates)
        is_late = False
        while True:
            for queue in candidates:
                if queue.worker.has_answer:
                    return queue
            if is_late:
                raise TimedOutError(
                    f"DataLoader timed out after {self._timeout_s} seconds, waiting for "
                    + _describe(candidates[0])
                )
            left_s = deadline - time.monotonic() if has_timeout else None
            is_late = left_s is not None and left_s <= 0
            try:
                group.wait(group.workers, left_s)
            except WorkerDiedError as error:
                group.kill()
                queue = self._queues[error.worker_id]
                raise RuntimeError(f"DataLoader {error}.{_last_task(queue)}") from None
            except BaseException:
                group.kill()  # a signal handler's exception may have cut a message in two
                raise

    def interrupt(self) -> None:
        """Any thread. It ends another's wait in next(), and the workers with it."""
        if self._group is not None:
            self._group.interrupt()

    def close(self) -> None:
        self._waiting.clear()
        if self._group is not None:
            self._group.close()

    def explain(self) -> str:
        text = f"{self._fetcher.description}, in {self._count} worker process"
        text += "" if self._count == 1 else "es"
        text += "." if self._group is None else f", {self._group.how}."
        return "\n".join([text, *self._about_generators])

    @functools.cached_property
    def _about_generators(self) -> list[str]:
        return _own_generators.describe(self._fetcher)


def _describe(queue: _WorkerQueue) -> str:
    return f"worker {queue.worker.id}{_indices(queue.tasks[0], ' to read the indices ')}"


def _last_task(queue: _WorkerQueue) -> str:
    answered = len(queue.worker.channel.arrived)
    if answered >= len(queue.tasks):
        return ""
    return _indices(queue.tasks[answered], " It was to read the indices ")


def _indices(task: Task, lead_in: str) -> str:
    """Nothing for an iterable dataset, whose tasks hold only None."""
    indices = task.indices
    is_blank = indices is None or (isinstance(indices, list) and indices and indices[0] is None)
    return "" if is_blank else lead_in + reprlib.repr(indices)
