"""A pool of workers for many threads. A thread has a worker to itself for one task."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import Any

from feedline._workers.deferred.counts import Counts

from .failure import PoolClosedError, WorkerDiedError
from .group import Worker, WorkerGroup
from .launch import default_context
from .serve import Job

# How long close() lets tasks in progress run on, and then waits for their threads to notice.
_GRACE_S = 0.5


class Pool:
    def __init__(
        self, job: Job, count: int, modules: Iterable[str], totals: Counts | None = None
    ) -> None:
        self._pid = os.getpid()
        self._group = WorkerGroup(job, count, default_context(), modules, totals)
        self._changed = threading.Condition()
        self._idle = list(self._group.workers)
        self._busy: set[Worker] = set()
        self._death: WorkerDiedError | None = None
        self._is_closed = False

    @property
    def is_open(self) -> bool:
        """False in a forked child too, where the lock may be held for ever."""
        return not self._is_closed and self._pid == os.getpid()

    @property
    def has_all_workers(self) -> bool:
        return self.is_open and self._death is None

    def call(self, task: object) -> Any:
        """The job's result or a Failure. It waits without the GIL."""
        worker = self._acquire()
        is_answered = False
        try:
            worker.send(task)
            while not worker.has_answer:
                self._group.wait([worker], None)
            answer = worker.take_answer()
            is_answered = True
        except WorkerDiedError as error:
            if self._is_closed:
                raise PoolClosedError from None
            self._death = WorkerDiedError(error.worker_id, error.how)  # with no traceback to keep
            raise
        finally:
            with self._changed:
                self._busy.remove(worker)
                if is_answered:
                    self._idle.append(worker)
                elif self._death is None:
                    self._death = WorkerDiedError(worker.id, "was lost in the middle of a task")
                self._changed.notify_all()
        return answer

    def _acquire(self) -> Worker:
        with self._changed:
            while self._busy and not self._idle and not self._is_closed:
                self._changed.wait()
            if self._is_closed:
                raise PoolClosedError
            if not self._idle:
                assert self._death is not None
                raise WorkerDiedError(self._death.worker_id, self._death.how)
            worker = self._idle.pop()
            self._busy.add(worker)
            return worker

    def close(self) -> None:
        if not self.is_open:
            return
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            # No descriptor may be closed while a thread polls it.
            if not self._changed.wait_for(lambda: not self._busy, _GRACE_S):
                for worker in self._busy:
                    worker.lifeline.close()
                self._changed.wait_for(lambda: not self._busy, _GRACE_S)
        self._group.close()
