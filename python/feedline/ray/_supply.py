"""The batch at any point of the schedule, from the workers.

A thread of its own asks for the batches that follow, receives their parts and joins them, so the
consumer only picks up what is ready. It starts again when it is asked for any other point.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from feedline import _core

from ._actor import Part, Refusal
from ._assembly import Assembly, Indices, Made
from ._crew import LOSSES, Crew, Seat
from ._session import Session

if TYPE_CHECKING:
    from feedline._core import LoaderHandle
    from feedline._stubs.points import Point

_POLL_SECONDS = 0.02
_CLOSE_SECONDS = 5
# Joined batches, which may be four times the size of those that wait in the object store.
_JOINED_AHEAD = 2
_WHOLE: Indices = np.empty(0, np.int64)
_SEAT, _ID, _POSITION = range(3)


@dataclass(eq=False)
class _Call:
    seat: Seat
    actor: Any
    picks: Indices
    reference: Any
    answer: Part | Refusal | None = None


@dataclass(eq=False)
class _Task:
    point: Point
    seatings: Indices
    is_whole: bool  # it must be made in one place
    calls: list[_Call] = field(default_factory=list)
    is_suspect: bool = False  # a worker died while it had this, among others
    result: Made | Exception | None = None


class _SupersededError(Exception):
    """The consumer has gone elsewhere."""


class Supply:
    def __init__(
        self,
        loader: LoaderHandle,
        session: Session,
        crew: Crew,
        assembly: Assembly,
        prefetch: int,
        memory_limit: int,
    ) -> None:
        self.crew = crew
        self.depth = min(prefetch, len(crew.seats))  # until a batch's size is known
        self._loader = loader
        self._session = session
        self._assembly = assembly
        self._prefetch = prefetch
        self._memory_limit = memory_limit
        self._order = _core.create_spread(loader)
        self._run = self._turn = 0

        # The consumer and the thread share these.
        self._changed = threading.Condition(threading.RLock())
        self._tasks: deque[_Task] = deque()
        self._due: Point | None = None
        self._next: Point | None = None  # after the last task
        self._seeks = 0
        self._failure: Exception | None = None
        self._is_closed = False

        self._seeks_seen = 0
        self._thread = threading.Thread(target=self._serve, name="feedline-ray", daemon=True)
        self._thread.start()

    # The consumer's side.

    def _seek(self, point: Point | None) -> None:
        self._tasks.clear()
        self._due = self._next = point
        self._failure = None
        self._seeks += 1
        self._changed.notify_all()

    def adopt_lanes(self) -> None:
        """After a state was loaded."""
        order = _core.create_spread(self._loader)
        with self._changed:
            if order[1] != self._order[1]:
                self._order = order
                self._seek(None)

    def _head(self) -> Made | Exception | None:
        return (self._tasks[0].result if self._tasks else None) or self._failure

    def take(self, point: Point, seconds: float) -> Made | None:
        if self._session.is_inherited:
            raise RuntimeError("a feedline.ray.Loader cannot be used in a forked process")
        with self._changed:
            if point != self._due:
                self._seek(point)
            result = self._changed.wait_for(self._head, seconds)
            if isinstance(result, Exception):
                self._seek(None)
                raise result
            if result is not None:
                # An interrupt in between leaves no point due, and so costs only the work ahead.
                self._due = None
                self._tasks.popleft()
                self._due = self._tasks[0].point if self._tasks else self._next
                self._changed.notify_all()
            return result

    def look_ahead(self) -> Made | None:
        with self._changed:
            result = self._head()
        return result if isinstance(result, Made) else None

    def count_ready(self) -> int:
        with self._changed:
            return sum(task.result is not None or self._has_all_parts(task) for task in self._tasks)

    def describe_wait(self) -> str:
        """What the batch that is due is held up by, as the start of a message."""
        with self._changed:
            calls = list(self._tasks[0].calls) if self._tasks else []
        calls = [call for call in calls if call.answer is None]
        if not calls or not self._session.is_open:
            return "" if self.crew.ready else "no Ray worker is running: "
        with contextlib.suppress(ray.exceptions.RayError):
            for message in ray.get([call.actor.stuck.remote() for call in calls], timeout=1):
                if place := str(message).partition("no batch came")[0]:
                    return place
        return f"the Ray worker on {calls[0].seat.address}: "

    def close(self, *, waits: bool) -> None:
        if self._session.is_inherited:
            return
        with self._changed:
            was_closed, self._is_closed = self._is_closed, True
            self._seek(None)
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
            except _SupersededError:
                continue
            except Exception as error:
                with self._changed:
                    if self._seeks == self._seeks_seen:
                        self._failure = error
                        self._changed.notify_all()
        _core.keep_buffers(self._loader, 0)
        if self._session.is_open:
            self.crew.close()

    def _check(self) -> None:
        if self._seeks != self._seeks_seen:
            raise _SupersededError
        if not self._session.is_open:
            raise RuntimeError("Ray was shut down while this loader was in use")

    @staticmethod
    def _has_all_parts(task: _Task) -> bool:
        calls = task.calls
        return bool(calls) and all(call.answer is not None for call in calls)

    def _wants_task(self) -> bool:
        return self._next is not None and len(self._tasks) < self.depth

    def _has_work(self) -> bool:
        if self._is_closed or self._failure:
            return self._is_closed
        return self._wants_task() or any(
            task.result is None and (place < _JOINED_AHEAD or not self._has_all_parts(task))
            for place, task in enumerate(self._tasks)
        )

    def _top_up(self) -> list[_Task]:
        while True:
            with self._changed:
                self._check()
                if not self._wants_task():
                    return list(self._tasks)
                point, (spread, _, may_split) = self._next, self._order
            assert point is not None
            seated = _core.seat_batch(spread, point, len(self.crew.seats))
            with self._changed:
                self._check()
                self._next = seated[1] if seated else None
                if seated:
                    seatings = np.frombuffer(seated[0], np.int64).reshape(-1, 3)
                    self._tasks.append(_Task(point, seatings, is_whole=not may_split))

    def _work(self) -> None:
        with self._changed:
            self._changed.wait_for(self._has_work)
            if self._is_closed:
                return
            if self._seeks_seen != self._seeks:
                self._seeks_seen = self._seeks
                self._run += 1
        tasks = self._top_up()
        unmade = [task for task in tasks if task.result is None]
        if suspect := next((task for task in unmade if task.is_suspect), None):
            self._try_alone(suspect, unmade)
        else:
            for task in unmade:
                if not task.calls and self.crew.ready:
                    task.calls = self._send(task)
        for task in tasks[:_JOINED_AHEAD]:
            if task.result is None and self._has_all_parts(task):
                self._join(task)
                return
        if not any(task.is_suspect for task in unmade):
            self._receive(unmade)

    def _in_turn(self, seats: list[Seat]) -> Seat:
        return seats[self._turn % len(seats)]

    def _call(self, seat: Seat, task: _Task, picks: Indices) -> _Call:
        request = self._run, self._order[1], task.point, picks.tobytes()
        return _Call(seat, seat.actor, picks, seat.actor.make.remote(*request))

    def _send(self, task: _Task) -> list[_Call]:
        """Each node gets the samples of its seats, and its workers take turns."""
        self._turn += 1
        ready, nodes = self.crew.ready, dict[str, list[Seat]]()
        for seat in ready:
            nodes.setdefault(seat.node, []).append(seat)
        if task.is_whole or len(nodes) == 1:
            return [self._call(self._in_turn(ready), task, _WHOLE)]
        numbers = {node: number for number, node in enumerate(nodes)}
        holders = [seat if seat.is_ready else self._in_turn(ready) for seat in self.crew.seats]
        owners = np.array([numbers[seat.node] for seat in holders])[task.seatings[:, _SEAT]]
        return [
            self._call(self._in_turn(seats), task, picks.astype(np.int64, copy=False))
            for number, seats in enumerate(nodes.values())
            if len(picks := np.flatnonzero(owners == number))
        ]

    def _poll(self, references: list[Any]) -> list[Any]:
        """Waits a moment for any of them, and meanwhile sees to the workers that are starting."""
        self._check()
        self.crew.check()
        if not (awaited := references + self.crew.awaited):
            return []
        finished: list[Any] = ray.wait(awaited, timeout=_POLL_SECONDS)[0]
        self._check()
        self.crew.advance(finished)
        return finished

    def _collect(self, call: _Call) -> bool:
        """False if the worker was lost."""
        try:
            call.answer = ray.get(call.reference)
        except LOSSES as error:
            self.crew.replace(call.seat, call.actor, error)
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
                call.seat.samples += len(call.picks) or len(task.seatings)
            joined = (_JOINED_AHEAD + 1) * result.size_bytes
            fitting = self._memory_limit // max(result.sent_bytes, 1)
            self.depth = max(min(self._prefetch, fitting), 1)
            _core.keep_buffers(self._loader, joined + joined // 4 + (1 << 20))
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
            if not (ready := self.crew.ready):
                self._poll([])
                continue
            self._turn += 1
            seat = self._in_turn(ready)
            if self._await(_Call(seat, seat.actor, picks, seat.actor.where.remote())):
                call = self._call(seat, task, picks)
                return call if self._await(call) else None

    def _try_alone(self, task: _Task, unmade: list[_Task]) -> None:
        """Tells a batch that kills workers from one that only happened to be there."""
        self._run += 1
        for other in unmade:
            if not self._has_all_parts(other):
                other.calls = []
        call = self._make_alone(task, _WHOLE)
        culprit = f"the batch of epoch {task.point[0]}, step {task.point[1]}"
        if call is None:
            for index, (_, row, position) in enumerate(task.seatings.tolist()):
                if self._make_alone(task, np.array([index], np.int64)) is None:
                    culprit = f"sample {row} (epoch {task.point[0]}, position {position})"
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
                "step, or need more memory than a node has"
            )
            # Nothing after it is wanted, and it would only cost more workers.
            while task in self._tasks and self._tasks[-1] is not task:
                self._tasks.pop()
            if self._seeks == self._seeks_seen:
                self._next = None
            self._changed.notify_all()
