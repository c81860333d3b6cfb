"""The parent's handle on running workers."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import threading
import time
import weakref
from collections.abc import Iterable
from multiprocessing.context import BaseContext
from typing import Any

from feedline._workers import deferred
from feedline._workers.deferred import counts

from . import descriptors, pickling
from .blocks import BlockReader
from .channel import Channel
from .failure import Failure, PoolClosedError, WorkerDiedError
from .launch import Processes, launch
from .memory import nameless_file
from .serve import Endpoints, Job

# How long a worker may take to finish its task when it is told to stop.
_GRACE_S = 1.0
# How long the system may take to report a worker that has died.
_REPORT_S = 2.0


class Worker:
    """One thread at a time. Each task that is sent gets one answer, in order."""

    def __init__(self, worker_id: int, totals: counts.Counts) -> None:
        with contextlib.ExitStack() as on_failure:
            own = on_failure.enter_context
            ours, theirs = map(own, descriptors.socket_pair())
            their_lifeline, self.lifeline = map(own, descriptors.pipe())
            block_file = own(descriptors.adopt_file(nameless_file("batches")))
            their_block_file = descriptors.adopt_file(os.dup(block_file.fileno()))
            on_failure.pop_all()
        self.id = worker_id
        self._totals = totals
        self.ends = Endpoints(worker_id, theirs, their_lifeline, their_block_file)
        self.channel = Channel(ours)
        self.blocks = BlockReader(block_file)

    def send(self, task: object) -> None:
        """Never waits, since the worker may itself be waiting for the parent to read."""
        # Pickled apart, so that a task which the worker cannot load fails alone.
        self.channel.post((pickling.pack_task(task), self.blocks.take_returned()))

    @property
    def has_answer(self) -> bool:
        return bool(self.channel.arrived)

    def take_answer(self) -> Any:
        """The oldest answer that has arrived: the job's result, or a Failure."""
        packed, counted = self.channel.arrived.popleft()
        if counted:
            counts.add(self._totals, counted)
        if isinstance(packed, Failure):
            return packed
        try:
            return pickling.unpack(packed, self.blocks)
        except Exception as error:
            return Failure.of(error)


class WorkerGroup:
    """Workers that run one job. They end when this is closed or collected, or its process ends."""

    def __init__(
        self,
        job: Job,
        count: int,
        context: BaseContext,
        modules: Iterable[str] = (),
        totals: counts.Counts | None = None,
    ) -> None:
        """`totals` gets the workers' counts of deferred images, as their answers are taken."""
        totals = counts.Counts() if totals is None else totals
        deferred.import_parts()
        self._pid = os.getpid()
        self._reaping = threading.Lock()  # several threads may each find a worker dead
        self._is_interrupted = False
        self.workers: list[Worker] = []
        try:
            self.workers.extend(Worker(worker_id, totals) for worker_id in range(count))
            self._processes = launch(job, [w.ends for w in self.workers], context, modules)
        except BaseException:
            _stop(self._pid, self.workers, None)
            raise
        finally:
            for worker in self.workers:
                descriptors.close_all(worker.ends.descriptors)
        self._stop = weakref.finalize(self, _stop, self._pid, self.workers, self._processes)

    @property
    def how(self) -> str:
        """How the workers were started, in words."""
        return self._processes.how

    @property
    def is_usable(self) -> bool:
        """False once it is closed, and in a forked child."""
        return self._stop.alive and self._pid == os.getpid()

    def wait(self, workers: Iterable[Worker], timeout_s: float | None) -> None:
        """Returns when the socket of any of `workers` was read or written, or after the timeout."""
        poller = select.poll()
        by_fd = {}
        for worker in workers:
            fd = worker.channel.socket.fileno()
            by_fd[fd] = worker
            poller.register(fd, select.POLLIN | (select.POLLOUT if worker.channel.unsent else 0))
        for fd, events in poller.poll(None if timeout_s is None else max(timeout_s, 0) * 1000):
            worker = by_fd[fd]
            if events & select.POLLOUT:
                worker.channel.flush()
            if events & ~select.POLLOUT:
                try:
                    worker.channel.read()
                except EOFError:
                    if self._is_interrupted:
                        self.close()
                        raise PoolClosedError from None
                    raise self._death_of(worker) from None

    def _death_of(self, worker: Worker) -> WorkerDiedError:
        with self._reaping:
            ending = self._processes.wait(worker.id, time.monotonic() + _REPORT_S)
        if ending is None:
            return WorkerDiedError(worker.id, "exited unexpectedly")
        pid, code = ending
        if code >= 0:
            cause = f" with exit code {code}"
        else:
            cause = f": it was killed by signal {-code} ({signal.strsignal(-code)})"
            if -code == signal.SIGKILL:
                cause += ", which the system sends when memory runs out"
        return WorkerDiedError(worker.id, f"(pid {pid}) exited unexpectedly{cause}")

    def interrupt(self) -> None:
        """For any thread. A thread in wait() then closes the group and raises PoolClosedError."""
        if self.is_usable:
            self._is_interrupted = True
            for worker in self.workers:
                with contextlib.suppress(OSError):
                    worker.channel.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._stop()

    def kill(self) -> None:
        """Like close(), but no worker finishes its task."""
        descriptors.close_all(worker.lifeline for worker in self.workers)
        self._stop()


def _stop(owner_pid: int, workers: list[Worker], processes: Processes | None) -> None:
    if os.getpid() != owner_pid:
        return

    def wait_for_all(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        if processes is not None:
            for worker in workers:
                processes.wait(worker.id, deadline)

    try:
        descriptors.close_all(worker.channel.socket for worker in workers)
        wait_for_all(_GRACE_S)
    finally:
        descriptors.close_all(worker.lifeline for worker in workers)
        wait_for_all(_GRACE_S)
        if processes is not None:
            processes.close()
        for worker in workers:
            worker.blocks.close()
