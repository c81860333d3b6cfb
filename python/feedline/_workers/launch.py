"""The three ways to start workers: fork the caller, use the fork server, or spawn each one."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from multiprocessing import resource_tracker, spawn, util
from multiprocessing.context import BaseContext
from typing import Any, Protocol

from . import descriptors
from .channel import Channel, send_with_fds
from .failure import Failure
from .fork_safety import own_modules
from .fork_server import Accepted, Exited, Refused, Request, fork_worker
from .pickled_job import PickledJob
from .serve import Endpoints, Job

# Thread pools that start on import would make every fork server unsafe to fork.
_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")
_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in _POOLS} | {"VECLIB_MAXIMUM_THREADS": "1"}
_BOOT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[4:];"
    f"from {__package__}.fork_server import main; main(sys.argv[1], *map(int, sys.argv[2:4]))"
)


class Processes(Protocol):
    """Started workers."""

    how: str

    def wait(self, worker_id: int, deadline: float) -> tuple[int, int] | None:
        """The pid and exit code, if the worker ends before `deadline` on the monotonic clock."""

    def close(self) -> None:
        """Frees what is left, after the lifelines have been closed."""


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def default_context() -> BaseContext:
    """Unlike multiprocessing.get_context(), this leaves the program free to choose later."""
    method = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(method or multiprocessing.get_all_start_methods()[0])


def launch(
    job: Job, endpoints: list[Endpoints], context: BaseContext, modules: Iterable[str]
) -> Processes:
    """`modules` are worth importing while the job is pickled. The caller closes the endpoints."""
    if context.get_start_method() == "fork":
        return _Forked(job, endpoints, context)
    return _spawn(job, endpoints, list(modules))


class _Forked:
    how = "forked from this process"

    def __init__(self, job: Job, endpoints: list[Endpoints], context: BaseContext) -> None:
        self._processes = [fork_worker(ends, lambda: job, context) for ends in endpoints]

    def wait(self, worker_id: int, deadline: float) -> tuple[int, int] | None:
        process = self._processes[worker_id]
        process.join(_seconds_until(deadline))
        if process.pid is None or process.exitcode is None:
            return None
        return process.pid, process.exitcode

    def close(self) -> None:
        self._processes.clear()


class _Interpreter:
    """A fresh Python process that takes requests."""

    def __init__(self, role: str) -> None:
        self._control, their_control = descriptors.socket_pair()
        their_lifeline, self._lifeline = descriptors.pipe()
        self._environment = {**os.environ, **_ONE_THREAD}
        fds = [their_control.fileno(), their_lifeline.fileno()]
        flags = util._args_from_interpreter_flags()  # type: ignore[attr-defined]
        arguments = [role, *map(str, fds), *map(str, sys.path)]
        with their_control, their_lifeline:
            self.process = subprocess.Popen(
                [spawn.get_executable(), *flags, "-c", _BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
                env=self._environment,
            )

    def send(self, request: Request, fds: Sequence[int] = ()) -> None:
        before, now = self._environment, {**os.environ, **_ONE_THREAD}
        changes = {
            name: now.get(name) for name in before | now if before.get(name) != now.get(name)
        }
        self._environment = now
        try:
            send_with_fds(self._control, replace(request, environment=changes), fds)
        except ConnectionError:
            pass  # it has died, which whoever waits for it will see
        except BaseException:
            self.close()  # half a message would garble the next
            raise

    def close(self) -> None:
        descriptors.close_all([self._control, self._lifeline])
        self.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)


class _ForkServer:
    """This process's one fork server, started on demand."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._interpreter: _Interpreter | None = None
        # Why the fork server could not fork after importing these modules.
        self.refusals: dict[frozenset[str], str] = {}
        self._sources: dict[str, tuple[str, int]] = {}

    def close_if_stale(self) -> None:
        """Closes it if a user's module was edited, since spawned workers would run the new code."""
        now = {}
        for name, members in own_modules():
            with contextlib.suppress(OSError):
                now[name] = members["__file__"], os.stat(members["__file__"]).st_mtime_ns
        with self.lock:
            if any(self._sources.get(name, source) != source for name, source in now.items()):
                self.close()
                self.refusals.clear()
            self._sources.update(now)

    def send(self, request: Request, fds: Sequence[int] = ()) -> None:
        with self.lock:
            if self._interpreter is not None and self._interpreter.process.poll() is not None:
                self.close()
            if self._interpreter is None:
                self._interpreter = _Interpreter("server")
            self._interpreter.send(request, fds)

    def close(self) -> None:
        with self.lock:
            if self._interpreter is not None:
                self._interpreter.close()
                self._interpreter = None

    def forget(self) -> None:
        """In a forked child, which must not use or end its parent's fork server."""
        self.lock = threading.RLock()
        if self._interpreter is not None:
            self._interpreter.process.returncode = 0  # or its finalizer warns
            self._interpreter = None


_fork_server = _ForkServer()
atexit.register(_fork_server.close)
os.register_at_fork(after_in_child=_fork_server.forget)


def _first_request(modules: list[str]) -> Request:
    preparation = spawn.get_preparation_data("FeedlineForkServer")
    # multiprocessing refuses to pickle the key in its own type. The socket is private.
    preparation["authkey"] = bytes(preparation["authkey"])
    return Request(preparation, {}, modules)


class _StartRequest:
    """A pickled job, and the descriptors that every process which loads it needs."""

    def __init__(self, job: Job, request: Request) -> None:
        try:
            pickled_job, self.files = PickledJob.dump(job)
        except Exception as error:
            error.add_note(
                "Workers that are not forked get the dataset and its functions by pickling. Define "
                "those at the top level of a module, or use the start method 'fork'."
            )
            raise
        tracker: Any = resource_tracker._resource_tracker
        self._tracker_fds = [] if tracker._fd is None else [tracker._fd]
        self.request = replace(
            request,
            modules=request.modules + pickled_job.modules,
            pickled_job=pickled_job,
            has_tracker=bool(self._tracker_fds),
        )

    def send(
        self, to: _ForkServer | _Interpreter, endpoints: list[Endpoints], load_after_fork: bool
    ) -> _Supervised:
        report, their_report = descriptors.socket_pair()
        their_lifeline, lifeline = descriptors.pipe()
        supervised = _Supervised(Channel(report), lifeline)
        shared: list[descriptors.Descriptor] = [their_report, their_lifeline]
        shared += [each for ends in endpoints for each in ends.descriptors]
        fds = [d.fileno() for d in shared] + self._tracker_fds + [f.fileno() for f in self.files]
        ids = [ends.worker_id for ends in endpoints]
        with their_report, their_lifeline:
            to.send(replace(self.request, worker_ids=ids, load_after_fork=load_after_fork), fds)
        return supervised


class _Supervised:
    """Workers that a supervisor has forked, and reports on."""

    how = "forked from a fork server"

    def __init__(self, report: Channel, lifeline: descriptors.Descriptor) -> None:
        self._report = report
        self._lifeline = lifeline
        self._exits: dict[int, tuple[int, int]] = {}

    def reply(self) -> Accepted | Refused | None:
        """None if the fork server or the supervisor died. Any reply but Accepted closes this."""
        reply = None
        try:
            with contextlib.suppress(EOFError):
                reply = self._report.receive()
        finally:
            if not isinstance(reply, Accepted):
                self.close()
        return reply

    def wait(self, worker_id: int, deadline: float) -> tuple[int, int] | None:
        report = self._report
        with contextlib.suppress(EOFError):
            while worker_id not in self._exits:
                if report.arrived:
                    exited: Exited = report.arrived.popleft()
                    self._exits[exited.worker_id] = (exited.pid, exited.code)
                elif descriptors.is_readable(report.socket, _seconds_until(deadline)):
                    report.read()
                else:
                    break
        return self._exits.get(worker_id)

    def close(self) -> None:
        descriptors.close_all([self._report.socket, self._lifeline])


class _Standalone:
    def __init__(self, start: _StartRequest, endpoints: list[Endpoints], reason: str) -> None:
        self.how = f"started side by side, because {reason}"
        self._interpreters = [_Interpreter("worker") for _ in endpoints]
        for interpreter, ends in zip(self._interpreters, endpoints, strict=True):
            start.send(interpreter, [ends], load_after_fork=True).close()

    def wait(self, worker_id: int, deadline: float) -> tuple[int, int] | None:
        process = self._interpreters[worker_id].process
        try:
            return process.pid, process.wait(_seconds_until(deadline))
        except subprocess.TimeoutExpired:
            return None

    def close(self) -> None:
        for interpreter in self._interpreters:
            interpreter.close()


def _spawn(job: Job, endpoints: list[Endpoints], modules: list[str]) -> Processes:
    request = _first_request(modules)
    _fork_server.close_if_stale()
    if not _fork_server.refusals:
        _fork_server.send(request)  # it imports while this process pickles
    start = _StartRequest(job, request)
    try:
        imports = frozenset(start.request.modules)
        reason = _fork_server.refusals.get(imports)
        if reason is None:
            with _fork_server.lock:  # another thread's refusal would end it under this request
                started = _start_from_fork_server(start, endpoints)
            if isinstance(started, _Supervised):
                return started
            reason = _fork_server.refusals[imports] = started
        return _Standalone(start, endpoints, reason)
    finally:
        descriptors.close_all(start.files)


def _start_from_fork_server(start: _StartRequest, endpoints: list[Endpoints]) -> _Supervised | str:
    """The workers, or why the fork server cannot fork."""
    supervised = start.send(_fork_server, endpoints, load_after_fork=False)
    reply = supervised.reply()
    if isinstance(reply, Refused) and isinstance(reply.reason, str) and not reply.by_server:
        supervised = start.send(_fork_server, endpoints, load_after_fork=True)
        supervised.how += f"; each unpickles for itself, because {reply.reason}"
        reply = supervised.reply()
    if isinstance(reply, Accepted):
        return supervised
    if reply is None or reply.by_server:
        _fork_server.close()
    if reply is None:
        raise RuntimeError(
            "the process that starts the workers exited unexpectedly, while it imported this "
            "program or unpickled the dataset; did it run out of memory?"
        )
    if isinstance(reply.reason, Failure):
        raise reply.reason.exception("in the process that starts the workers")
    return reply.reason
