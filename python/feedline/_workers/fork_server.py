"""The new interpreters that start workers under the start methods spawn and forkserver.

    parent ── fork server ── supervisor ── workers

The *fork server* lives as long as the parent. It imports the modules that jobs need, and never
loads a job. For each job it forks a *supervisor*, which loads the job, forks the workers and
reports their exits. If a fork would share something that spawned workers each have for themselves,
the server or the supervisor refuses. The parent then falls back: first to workers that load the job
after the fork, then to a *standalone* interpreter for each worker.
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
from .fork_safety import Baseline
from .pickled_job import PickledJob, inheriting
from .serve import Endpoints, Job, leave_signals_to_parent, serve


@dataclass
class Request:
    """Gives an interpreter the parent's environment and imports. With a job, it starts workers.

    The descriptors sent with a job are the report socket, the supervisor's lifeline, each worker's
    endpoints, the resource tracker's pipe if there is one, and those of the pickled job.
    """

    preparation: dict[str, Any]  # as multiprocessing.spawn.prepare() takes it
    environment: dict[str, str | None]  # changes since the last request; None removes
    modules: list[str]
    pickled_job: PickledJob | None = None
    worker_ids: list[int] = field(default_factory=list)
    has_tracker: bool = False
    load_after_fork: bool = False


# What the report socket carries: one reply, then the exits.
@dataclass
class Accepted:
    pass


@dataclass
class Refused:
    by_server: bool  # if so, it can never fork again
    reason: str | Failure  # why a fork is unsafe, or what went wrong


@dataclass
class Exited:
    worker_id: int
    pid: int
    code: int


def _apply(request: Request) -> None:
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


class _Launch:
    """A request to start workers, with its descriptors sorted out."""

    def __init__(self, request: Request, fds: list[int]) -> None:
        assert request.pickled_job is not None
        self.report = Channel(descriptors.adopt_socket(fds[0]))
        self.lifeline = descriptors.adopt_file(fds[1])
        rest = fds[2:]
        self.endpoints = []
        for worker_id in request.worker_ids:
            self.endpoints.append(Endpoints.adopt(worker_id, rest[: Endpoints.FD_COUNT]))
            rest = rest[Endpoints.FD_COUNT :]
        if request.has_tracker:
            # A tracker of the worker's own would unlink the parent's shared memory when it ends.
            tracker: Any = resource_tracker._resource_tracker
            tracker._fd = rest.pop(0)
        self.pickled_job_fds = rest
        self.load: Callable[[], Job] = partial(request.pickled_job.load, rest)


def fork_worker(ends: Endpoints, get_job: Callable[[], Job], context: Any) -> BaseProcess:
    """Goes through multiprocessing, whose queues, locks and proxies have fork hooks."""
    process: BaseProcess = context.Process(target=serve, args=(ends, get_job), daemon=True)
    # It needs two pipes, and would leak the first if there were no descriptors for the second.
    with contextlib.ExitStack() as trial:
        for _ in range(2):
            trial.callback(descriptors.close_all, descriptors.pipe())
    with descriptors.handing_over(ends.descriptors):
        process.start()
    descriptors.close_all(ends.descriptors)
    return process


def _supervise(request: Request, launch: _Launch) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors.die_with(launch.lifeline)
    get_job = launch.load
    if not request.load_after_fork:
        baseline = Baseline()
        try:
            job = launch.load()
        except Exception as error:
            launch.report.send(Refused(by_server=False, reason=Failure.of(error)))
            return
        gc.freeze()
        if reason := baseline.unsafe_change([]):
            launch.report.send(Refused(by_server=False, reason=f"unpickling {reason}"))
            return
        get_job = lambda: job  # noqa: E731
    launch.lifeline.close()  # from here on it ends with its workers, and so leaves no zombies
    launch.report.send(Accepted())
    context = multiprocessing.get_context("fork")
    workers = {ends.worker_id: fork_worker(ends, get_job, context) for ends in launch.endpoints}
    if request.load_after_fork:
        for fd in launch.pickled_job_fds:
            os.close(fd)
    for exited in _exits(workers):
        with contextlib.suppress(ConnectionError):
            launch.report.send(exited)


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


def _fork_supervisor(request: Request, fds: list[int]) -> None:
    _flush_output()
    if os.fork() == 0:
        try:
            launch = _Launch(request, fds)  # its sockets stay open until the process ends
            _supervise(request, launch)
        except ConnectionError:
            pass  # the parent has closed the report socket
        except BaseException:
            traceback.print_exc()
        finally:
            _flush_output()
            os._exit(0)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _run_fork_server(control: Any) -> None:
    baseline = Baseline()
    reply: Refused | None = None
    while True:
        request, fds = receive_with_fds(control)
        if reply is None:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an import may wait for a subprocess
            try:
                _apply(request)
            except BaseException as error:  # a script may call sys.exit()
                reply = Refused(by_server=True, reason=Failure.of(error))
            leave_signals_to_parent()
        if request.pickled_job is None:
            continue
        if reply is None and (reason := baseline.unsafe_change(fds)):
            reply = Refused(by_server=True, reason=f"an import {reason}")
        if reply is not None:
            # The server keeps running, as after Ctrl-C the parent may not have read this reply.
            report = descriptors.adopt_socket(fds.pop(0))
            with report, contextlib.suppress(ConnectionError):
                Channel(report).send(reply)
        else:
            _reap_supervisors()
            signal.signal(signal.SIGCHLD, lambda *_: _reap_supervisors())
            gc.freeze()
            _fork_supervisor(request, fds)
        for fd in fds:
            os.close(fd)


def _reap_supervisors() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run_standalone_worker(control: Any) -> None:
    request, fds = receive_with_fds(control)
    launch = _Launch(request, fds)
    (ends,) = launch.endpoints
    descriptors.close_all([launch.report.socket, launch.lifeline])

    def get_job() -> Job:
        _apply(request)
        return launch.load()

    # As in a child that multiprocessing starts: sets current_process(), and runs finalizers.
    process: Any = multiprocessing.Process(target=serve, args=(ends, get_job), daemon=True)
    process._bootstrap()


def main(role: str, control_fd: int, lifeline_fd: int) -> None:
    lifeline = descriptors.adopt_file(lifeline_fd)
    descriptors.die_with(lifeline)
    leave_signals_to_parent()
    control = descriptors.adopt_socket(control_fd)
    with contextlib.suppress(EOFError, ConnectionError):
        (_run_fork_server if role == "server" else _run_standalone_worker)(control)
    _flush_output()
    os._exit(0)  # threads that an import started must not keep it alive
