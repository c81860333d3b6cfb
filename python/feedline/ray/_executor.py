"""The executor of a loader whose batches Ray's workers make.

The engine's prefetch queue submits jobs and takes their batches. A thread sends the jobs to the
workers, receives their parts and joins them, so the consumer only picks up what is ready.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import warnings
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from ._actor import Part, Refusal
from ._assembly import Assembly, Indices, Made
from ._group import LOSSES, Slot, WorkerGroup
from ._session import Session

if TYPE_CHECKING:
    from feedline._pipeline.process_steps import _Raised

_POLL_SECONDS = 0.02
_CLOSE_SECONDS = 5
# Joined batches, which may be four times the size of those that wait in the object store.
_JOINED_AHEAD = 2
_WHOLE: Indices = np.empty(0, np.int64)


@dataclass(eq=False)
class _Call:
    slot: Slot
    actor: Any
    picks: Indices
    reference: Any
    answer: Part | Refusal | None = None


@dataclass(eq=False)
class _Task:
    job: bytes
    epoch: int
    assignments: Indices  # each sample's slot, id and position
    is_whole: bool  # it must be made in one place
    calls: list[_Call] = field(default_factory=list)
    is_suspect: bool = False  # a worker died while it had this, among others
    result: Made | Exception | None = None
    ready_when_asked: int | None = None
    waited_seconds: float = 0


class _CancelledError(Exception):
    """The jobs that the thread was working on have been cancelled."""


class RemoteExecutor:
    def __init__(
        self,
        session: Session,
        group: WorkerGroup,
        assembly: Assembly,
        settings: dict[str, Any],
        memory_limit: int,
    ) -> None:
        self.group = group
        self.threads: int = settings["threads"]  # of each worker
        self.depth: int = min(settings["prefetch"], len(group.slots))  # until a size is known
        self.sent_bytes = 0
        self.notices: set[str] = set()
        self.cause: _Raised | None = None  # of the last failure in the batch that was taken last
        self._session = session
        self._assembly = assembly
        self._settings = settings
        self._memory_limit = memory_limit
        self._run = self._turn = 0
        self._seen_generation = -1

        # The consumer and the thread share these.
        self._changed = threading.Condition(threading.RLock())
        self._tasks: deque[_Task] = deque()
        self._generation = -1
        self._failure: Exception | None = None
        self._is_closed = False

        self._thread = threading.Thread(target=self._serve, name="feedline-ray", daemon=True)
        self._thread.start()

    # The consumer's side. bindings/python/ray.c calls the first two.

    def submit(self, generation: int, job: bytes, epoch: int, rows: bytes, is_whole: bool) -> None:
        """A job of a new generation cancels all others."""
        if self._session.is_inherited:
            raise RuntimeError("a feedline.ray.Loader cannot be used in a forked process")
        assignments = np.frombuffer(rows, np.int64).reshape(-1, 3)
        with self._changed:
            if generation != self._generation:
                self._tasks.clear()
                self._generation, self._failure = generation, None
            self._tasks.append(_Task(job, epoch, assignments, is_whole))
            self._changed.notify_all()

    def take(self, seconds: float) -> tuple[Any, ...] | str | None:
        """The oldest job's batch, a timeout's message, or None. With no wait, it never fails."""
        began, task, self.cause = time.monotonic(), self._tasks[0], None
        with self._changed:
            if seconds and task.ready_when_asked is None:
                task.ready_when_asked = sum(map(self._has_arrived, self._tasks))
            made = self._changed.wait_for(lambda: task.result or self._failure, seconds)
            if isinstance(made, Made):
                self._tasks.popleft()
                self._changed.notify_all()
        if isinstance(made, Exception) and seconds:
            raise made
        if not isinstance(made, Made):
            task.waited_seconds += time.monotonic() - began
            timeout = self._settings["timeout"]
            if not (timeout and seconds and task.waited_seconds >= timeout):
                return None
            task.waited_seconds = 0
            place = self._describe_wait(task)
            return f"{place}no batch came within the timeout of {timeout:g} seconds"
        self.cause = made.cause
        self.sent_bytes += made.sent_bytes
        for notice in made.notices:
            if notice not in self.notices:
                self.notices.add(notice)
                warnings.warn(f"on a Ray worker: {notice}", stacklevel=2)
        ready = 1 if task.ready_when_asked is None else task.ready_when_asked
        load = ready, self.depth, self.threads * len(self.group.ready)
        return made.batch, task.epoch, made.size, made.costs, made.errors, *load

    def _describe_wait(self, task: _Task) -> str:
        """What the batch that is due is held up by, as the start of a message."""
        calls = [call for call in task.calls if call.answer is None]
        if not calls or not self._session.is_open:
            return "" if self.group.ready else "no Ray worker is running: "
        with contextlib.suppress(ray.exceptions.RayError):
            places = ray.get([call.actor.stuck.remote() for call in calls], timeout=1)
            if place := next(filter(None, places), None):
                return str(place)
        return f"the Ray worker on {calls[0].slot.address}: "

    def close(self, *, waits: bool) -> None:
        if self._session.is_inherited:
            return
        with self._changed:
            was_closed, self._is_closed = self._is_closed, True
            self._failure = RuntimeError("the loader is closed")
            self._changed.notify_all()
        if waits:
            self._thread.join(_CLOSE_SECONDS)
        if not was_closed:
            # A call from the thread after a shutdown would have Ray start a new cluster.
            self._session.leave(may_end=waits and not self._thread.is_alive())

    # The thread's side.

    def _serve(self) -> None:
        while not self._is_closed:
            try:
                self._work()
            except _CancelledError:
                continue
            except Exception as error:
                with self._changed:
                    if self._generation == self._seen_generation:
                        self._failure = error
                        self._changed.notify_all()
        self._assembly.keep_buffers(0)
        # The engine refers to this executor, and the assembly to the engine.
        del self._assembly
        if self._session.is_open:
            self.group.close()

    def _check(self) -> None:
        if self._is_closed or self._generation != self._seen_generation:
            raise _CancelledError
        if not self._session.is_open:
            raise RuntimeError("Ray was shut down while this loader was in use")

    @staticmethod
    def _has_arrived(task: _Task) -> bool:
        answers = [call.answer for call in task.calls]
        return bool(task.result or (answers and all(answers)))

    def _window(self) -> list[_Task]:
        """The tasks to work on. None is wanted after one that failed, and it might cost workers."""
        tasks = itertools.islice(self._tasks, self.depth)
        return list(itertools.takewhile(lambda task: not isinstance(task.result, Exception), tasks))

    def _has_work(self) -> bool:
        if self._is_closed or self._failure:
            return self._is_closed
        return any(
            task.result is None and (place < _JOINED_AHEAD or not self._has_arrived(task))
            for place, task in enumerate(self._window())
        )

    def _work(self) -> None:
        with self._changed:
            self._changed.wait_for(self._has_work)
            self._run += self._seen_generation != self._generation
            self._seen_generation, tasks = self._generation, self._window()
        self._check()
        unmade = [task for task in tasks if task.result is None]
        if suspect := next((task for task in unmade if task.is_suspect), None):
            self._try_alone(suspect, unmade)
        else:
            for task in unmade:
                if not task.calls and self.group.ready:
                    task.calls = self._send(task)
        for task in tasks[:_JOINED_AHEAD]:
            if task.result is None and self._has_arrived(task):
                self._join(task)
                return
        if not any(task.is_suspect for task in unmade):
            self._receive(unmade)

    def _round_robin(self, slots: list[Slot]) -> Slot:
        return slots[self._turn % len(slots)]

    def _call(self, slot: Slot, task: _Task, picks: Indices) -> _Call:
        request = self._run, task.job, picks.tobytes()
        return _Call(slot, slot.actor, picks, slot.actor.make.remote(*request))

    def _send(self, task: _Task) -> list[_Call]:
        """Each node gets the samples of its slots, and its workers take turns."""
        self._turn += 1
        ready, nodes = self.group.ready, dict[str, list[Slot]]()
        for slot in ready:
            nodes.setdefault(slot.node, []).append(slot)
        if task.is_whole or len(nodes) == 1:
            return [self._call(self._round_robin(ready), task, _WHOLE)]
        numbers = {node: number for number, node in enumerate(nodes)}
        holders = [slot if slot.is_ready else self._round_robin(ready) for slot in self.group.slots]
        owners = np.array([numbers[slot.node] for slot in holders])[task.assignments[:, 0]]
        return [
            self._call(self._round_robin(slots), task, picks.astype(np.int64, copy=False))
            for number, slots in enumerate(nodes.values())
            if len(picks := np.flatnonzero(owners == number))
        ]

    def _poll(self, references: list[Any]) -> list[Any]:
        """Waits a moment for any of them, and meanwhile sees to the workers that are starting."""
        self._check()
        self.group.check()
        if not (awaited := references + self.group.awaited):
            return []
        finished: list[Any] = ray.wait(awaited, timeout=_POLL_SECONDS)[0]
        self._check()
        self.group.advance(finished)
        return finished

    def _collect(self, call: _Call) -> bool:
        """False if the worker was lost."""
        try:
            call.answer = ray.get(call.reference)
        except LOSSES as error:
            self.group.replace(call.slot, call.actor, error)
            return False
        return True

    def _receive(self, tasks: list[_Task]) -> None:
        pending = {
            call.reference: (task, call)
            for task in tasks
            for call in task.calls
            if call.answer is None
        }
        for reference in self._poll(list(pending)):
            if reference not in pending:
                continue
            task, call = pending[reference]
            if self._collect(call) and call.answer is not None:
                continue
            # Whatever else that worker had is lost too, and any of it may have killed it.
            for other, each in pending.values():
                if each.actor is call.actor:
                    other.is_suspect, other.calls = True, []
            task.calls = []

    def _join(self, task: _Task) -> None:
        answers = [call.answer for call in task.calls]
        parts = [answer for answer in answers if isinstance(answer, Part)]
        result: Made | Exception | None = None
        if len(parts) == len(answers):
            result = self._assembly.join(parts, [call.picks for call in task.calls])
        elif len(answers) == 1 and isinstance(answers[0], Refusal):
            result = answers[0].exception()
        if isinstance(result, Made):
            for call in task.calls:
                call.slot.samples += len(call.picks) or len(task.assignments)
            joined = (_JOINED_AHEAD + 1) * result.size_bytes
            fitting = self._memory_limit // max(result.sent_bytes, 1)
            self.depth = max(min(self._settings["prefetch"], fitting), 1)
            self._assembly.keep_buffers(joined + joined // 4 + (1 << 20))
        with self._changed:
            # With no result, it is made again as a whole, which gives the local loader's error.
            task.calls, task.is_whole, task.result = [], True, result
            self._changed.notify_all()

    def _await(self, call: _Call) -> bool:
        while call.reference not in self._poll([call.reference]):
            continue
        return self._collect(call)

    def _make_alone(self, task: _Task, picks: Indices) -> _Call | None:
        """None if it killed a worker that had just answered, and had nothing else to do."""
        while True:
            if not (ready := self.group.ready):
                self._poll([])
                continue
            self._turn += 1
            slot = self._round_robin(ready)
            if self._await(_Call(slot, slot.actor, picks, slot.actor.where.remote())):
                call = self._call(slot, task, picks)
                return call if self._await(call) else None

    def _try_alone(self, task: _Task, unmade: list[_Task]) -> None:
        """Tells a batch that kills workers from one that only happened to be there."""
        self._run += 1
        for other in unmade:
            if not self._has_arrived(other):
                other.calls = []
        call = self._make_alone(task, _WHOLE)
        culprit = f"the batch at epoch {task.epoch}, position {task.assignments[0, 2]}"
        if call is None:
            for index, (_, row, position) in enumerate(task.assignments.tolist()):
                if self._make_alone(task, np.array([index], np.int64)) is None:
                    culprit = f"sample {row} (epoch {task.epoch}, position {position})"
                    break
            else:
                call = self._make_alone(task, _WHOLE)
        with self._changed:
            task.is_suspect = False
            if call is not None:
                task.calls = [call]
                return
            task.result = RuntimeError(
                f"{culprit} has killed each Ray worker that got it, three in a row. It may crash a "
                "transform, or need more memory than a node has"
            )
            self._changed.notify_all()
