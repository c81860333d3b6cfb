"""The fresh interpreters that stand in for spawn and forkserver.

    parent ── template ── leader ── workers

The *template* lives as long as the parent. It imports what jobs need and never loads one, so it
stays clean. For each job it forks a *leader*, which loads the job, forks the workers and reports
how they end. Where a fork would share something that spawned workers have for themselves, the
template or the leader refuses, and the parent falls back: first to workers that load the job
after the fork, then to a *lone* interpreter for each worker.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import resource_tracker, spawn
from multiprocessing.process import BaseProcess
from typing import Any

from . import descriptors
from .channel import Channel, receive_with_fds
from .failure import Failure
from .hazards import Baseline
from .serve import Job, Seat, leave_signals_to_parent, serve
from .snapshot import Snapshot, inheriting


@dataclass
class Request:
    """Brings an interpreter up to date with the parent, and with a snapshot starts workers.

    The descriptors are then the report socket, the leader's lifeline, each worker's seat, the
    resource tracker's pipe if there is one, and the snapshot's.
    """

    preparation: dict[str, Any]  # as multiprocessing.spawn.prepare() takes it
    environment: dict[str, str | None]  # changes since the last request; None removes
    modules: list[str]
    snapshot: Snapshot | None = None
    worker_ids: list[int] = field(default_factory=list)
    has_tracker: bool = False
    load_after_fork: bool = False


# What the report socket carries: one verdict, then the exits.
@dataclass
class Accepted:
    pass


@dataclass
class Refused:
    by_template: bool  # which is then of no more use
    reason: str | Failure  # why a fork is unsafe, or what went wrong


@dataclass
class Exited:
    worker_id: int
    pid: int
    code: int


def _catch_up(request: Request) -> None:
    for name, value in request.environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    with inheriting():
        spawn.prepare(request.preparation)
        importlib.invalidate_caches()
        for module in request.modules:
            if module not in sys.modules:
                with contextlib.suppress(Exception):  # unpickling says so, if it matters
                    importlib.import_module(module)


class _Order:
    """A request to start workers, with its descriptors sorted out."""

    def __init__(self, request: Request, fds: list[int]) -> None:
        assert request.snapshot is not None
        self.report = Channel(descriptors.adopt_socket(fds[0]))
        self.lifeline = descriptors.adopt_file(fds[1])
        rest = fds[2:]
        self.seats = []
        for worker_id in request.worker_ids:
            self.seats.append(Seat.adopt(worker_id, rest[: Seat.FD_COUNT]))
            rest = rest[Seat.FD_COUNT :]
        if request.has_tracker:
            # A tracker of the worker's own would unlink the parent's shared memory when it ends.
            tracker: Any = resource_tracker._resource_tracker
            tracker._fd = rest.pop(0)
        self.snapshot_fds = rest
        self.load: Callable[[], Job] = partial(request.snapshot.load, rest)


def fork_worker(seat: Seat, get_job: Callable[[], Job], context: Any) -> BaseProcess:
    """Goes through multiprocessing, whose queues, locks and proxies must hear of a fork."""
    process: BaseProcess = context.Process(target=serve, args=(seat, get_job), daemon=True)
    # It needs two pipes, and would leak the first if there were no descriptors for the second.
    with contextlib.ExitStack() as trial:
        for _ in range(2):
            trial.callback(descriptors.close_all, descriptors.pipe())
    with descriptors.handing_over(seat.descriptors):
        process.start()
    descriptors.close_all(seat.descriptors)
    return process


def _lead(request: Request, order: _Order) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors.die_with(order.lifeline)
    get_job = order.load
    if not request.load_after_fork:
        baseline = Baseline()
        try:
            job = order.load()
        except Exception as error:
            order.report.send(Refused(by_template=False, reason=Failure.of(error)))
            return
        gc.freeze()
        if hazard := baseline.hazard([]):
            order.report.send(Refused(by_template=False, reason=f"unpickling {hazard}"))
            return
        get_job = lambda: job  # noqa: E731
    order.lifeline.close()  # from here on it ends with its workers, and so leaves no zombies
    order.report.send(Accepted())
    context = multiprocessing.get_context("fork")
    workers = {seat.worker_id: fork_worker(seat, get_job, context) for seat in order.seats}
    if request.load_after_fork:
        for fd in order.snapshot_fds:
            os.close(fd)
    for exited in _exits(workers):
        with contextlib.suppress(ConnectionError):
            order.report.send(exited)


def _exits(workers: dict[int, Any]) -> Iterator[Exited]:
    running = {}
    for worker_id, process in workers.items():
        if process.exitcode is None:
            running[process.pid] = worker_id
        else:  # multiprocessing has reaped it while it started another
            yield Exited(worker_id, process.pid, process.exitcode)
    while running:
        pid, status = os.wait()
        if pid in running:
            yield Exited(running.pop(pid), pid, os.waitstatus_to_exitcode(status))


def _fork_leader(request: Request, fds: list[int]) -> None:
    _flush_output()
    if os.fork() == 0:
        try:
            order = _Order(request, fds)
            _lead(request, order)
        except ConnectionError:
            pass  # the parent has lost interest
        except BaseException:
            traceback.print_exc()
        finally:
            _flush_output()
            os._exit(0)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _run_template(control: Any) -> None:
    baseline = Baseline()
    verdict: Refused | None = None
    while True:
        request, fds = receive_with_fds(control)
        if verdict is None:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an import may wait for a subprocess
            try:
                _catch_up(request)
            except BaseException as error:  # a script may call sys.exit()
                verdict = Refused(by_template=True, reason=Failure.of(error))
            leave_signals_to_parent()
        if request.snapshot is None:
            continue
        if verdict is None and (hazard := baseline.hazard(fds)):
            verdict = Refused(by_template=True, reason=f"an import {hazard}")
        if verdict is not None:
            # It stays for the next request, because Ctrl-C may have made the parent miss this.
            report = descriptors.adopt_socket(fds.pop(0))
            with report, contextlib.suppress(ConnectionError):
                Channel(report).send(verdict)
        else:
            _reap_leaders()
            signal.signal(signal.SIGCHLD, lambda *_: _reap_leaders())
            gc.freeze()
            _fork_leader(request, fds)
        for fd in fds:
            os.close(fd)


def _reap_leaders() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run_lone_worker(control: Any) -> None:
    request, fds = receive_with_fds(control)
    order = _Order(request, fds)
    (seat,) = order.seats
    descriptors.close_all([order.report.socket, order.lifeline])

    def get_job() -> Job:
        _catch_up(request)
        return order.load()

    # As in a child that multiprocessing starts: sets current_process(), and runs finalizers.
    process: Any = multiprocessing.Process(target=serve, args=(seat, get_job), daemon=True)
    process._bootstrap()


def main(role: str, control_fd: int, lifeline_fd: int) -> None:
    lifeline = descriptors.adopt_file(lifeline_fd)
    descriptors.die_with(lifeline)
    leave_signals_to_parent()
    control = descriptors.adopt_socket(control_fd)
    with contextlib.suppress(EOFError, ConnectionError):
        (_run_template if role == "template" else _run_lone_worker)(control)
    _flush_output()
    os._exit(0)  # threads that an import started must not keep it alive
