"""The three ways to start workers: fork the caller, fork from the template, or side by side."""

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
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

from . import descriptors
from .channel import Channel, send_with_fds
from .failure import Failure
from .hazards import own_modules
from .serve import Job, Seat
from .snapshot import Snapshot
from .template import Accepted, Exited, Refused, Request, fork_worker

# Thread pools that start on import would make every template unsafe to fork.
_ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
    ),
    "1",
)
_BOOT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[4:];"
    f"from {__package__}.template import main; main(sys.argv[1], *map(int, sys.argv[2:4]))"
)


class Processes(Protocol):
    """Started workers."""

    how: str

    def wait(self, worker_id: int, deadline: float) -> tuple[int, int] | None:
        """The pid and exit code, if the worker ends before `deadline` on the monotonic clock."""

    def close(self) -> None:
        """Frees what is left, after the lifelines have been cut."""


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def default_context() -> BaseContext:
    """Unlike multiprocessing.get_context(), this leaves the program free to choose later."""
    method = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(method or multiprocessing.get_all_start_methods()[0])


def launch(job: Job, seats: list[Seat], context: BaseContext, modules: Iterable[str]) -> Processes:
    """`modules` are worth importing while the job is pickled. The caller closes the seats."""
    if context.get_start_method() == "fork":
        return _Forked(job, seats, context)
    return _start_afresh(job, seats, list(modules))


class _Forked:
    how = "forked from this process"

    def __init__(self, job: Job, seats: list[Seat], context: BaseContext) -> None:
        self._processes: list[BaseProcess] = [fork_worker(s, lambda: job, context) for s in seats]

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


class _Template:
    """This process's one template, started on demand."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._interpreter: _Interpreter | None = None
        # Why the template could not fork after importing these modules.
        self.hazards: dict[frozenset[str], str] = {}
        self._sources: dict[str, tuple[str, int]] = {}

    def retire_if_stale(self) -> None:
        """Spawned workers would run a module as it is now, as after a reload in a notebook."""
        now = {}
        for name, members in own_modules():
            with contextlib.suppress(OSError):
                now[name] = members["__file__"], os.stat(members["__file__"]).st_mtime_ns
        with self.lock:
            if any(self._sources.get(name, source) != source for name, source in now.items()):
                self.close()
                self.hazards.clear()
            self._sources.update(now)

    def send(self, request: Request, fds: Sequence[int] = ()) -> None:
        with self.lock:
            if self._interpreter is not None and self._interpreter.process.poll() is not None:
                self.close()
            if self._interpreter is None:
                self._interpreter = _Interpreter("template")
            self._interpreter.send(request, fds)

    def close(self) -> None:
        with self.lock:
            if self._interpreter is not None:
                self._interpreter.close()
                self._interpreter = None

    def forget(self) -> None:
        """In a forked child, to which the parent's template means nothing."""
        self.lock = threading.RLock()
        if self._interpreter is not None:
            self._interpreter.process.returncode = 0  # or its finalizer warns
            self._interpreter = None


_template = _Template()
atexit.register(_template.close)
os.register_at_fork(after_in_child=_template.forget)


def _first_request(modules: list[str]) -> Request:
    preparation = spawn.get_preparation_data("FeedlineTemplate")
    # multiprocessing refuses to pickle the key in its own type. The socket is private.
    preparation["authkey"] = bytes(preparation["authkey"])
    return Request(preparation, {}, modules)


class _Delivery:
    """A job's snapshot, and the descriptors that every process which loads it needs."""

    def __init__(self, job: Job, request: Request) -> None:
        try:
            snapshot, self.files = Snapshot.take(job)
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
            modules=request.modules + snapshot.modules,
            snapshot=snapshot,
            has_tracker=bool(self._tracker_fds),
        )

    def send(self, to: _Template | _Interpreter, seats: list[Seat], load_after_fork: bool) -> _Led:
        report, their_report = descriptors.socket_pair()
        their_lifeline, lifeline = descriptors.pipe()
        led = _Led(Channel(report), lifeline)
        ties = [their_report, their_lifeline, *(d for seat in seats for d in seat.descriptors)]
        fds = [d.fileno() for d in ties] + self._tracker_fds + [f.fileno() for f in self.files]
        ids = [seat.worker_id for seat in seats]
        with their_report, their_lifeline:
            to.send(replace(self.request, worker_ids=ids, load_after_fork=load_after_fork), fds)
        return led


class _Led:
    """Workers that a leader has forked, and reports on."""

    how = "forked from a template process"

    def __init__(self, report: Channel, lifeline: descriptors.Descriptor) -> None:
        self._report = report
        self._lifeline = lifeline
        self._exits: dict[int, tuple[int, int]] = {}

    def verdict(self) -> Accepted | Refused | None:
        """None if the template or the leader died. Any verdict but Accepted closes this."""
        verdict = None
        try:
            with contextlib.suppress(EOFError):
                verdict = self._report.receive()
        finally:
            if not isinstance(verdict, Accepted):
                self.close()
        return verdict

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


class _SideBySide:
    def __init__(self, delivery: _Delivery, seats: list[Seat], reason: str) -> None:
        self.how = f"started side by side, because {reason}"
        self._interpreters = [_Interpreter("worker") for _ in seats]
        for interpreter, seat in zip(self._interpreters, seats, strict=True):
            delivery.send(interpreter, [seat], load_after_fork=True).close()

    def wait(self, worker_id: int, deadline: float) -> tuple[int, int] | None:
        process = self._interpreters[worker_id].process
        try:
            return process.pid, process.wait(_seconds_until(deadline))
        except subprocess.TimeoutExpired:
            return None

    def close(self) -> None:
        for interpreter in self._interpreters:
            interpreter.close()


def _start_afresh(job: Job, seats: list[Seat], modules: list[str]) -> Processes:
    request = _first_request(modules)
    _template.retire_if_stale()
    if not _template.hazards:
        _template.send(request)  # it imports while this process pickles
    delivery = _Delivery(job, request)
    try:
        imports = frozenset(delivery.request.modules)
        hazard = _template.hazards.get(imports)
        if hazard is None:
            with _template.lock:  # another thread's refusal would end it under this request
                started = _start_from_template(delivery, seats)
            if isinstance(started, _Led):
                return started
            hazard = _template.hazards[imports] = started
        return _SideBySide(delivery, seats, hazard)
    finally:
        descriptors.close_all(delivery.files)


def _start_from_template(delivery: _Delivery, seats: list[Seat]) -> _Led | str:
    """The workers, or why the template cannot fork."""
    led = delivery.send(_template, seats, load_after_fork=False)
    verdict = led.verdict()
    if isinstance(verdict, Refused) and isinstance(verdict.reason, str) and not verdict.by_template:
        led = delivery.send(_template, seats, load_after_fork=True)
        led.how += f"; each unpickles for itself, because {verdict.reason}"
        verdict = led.verdict()
    if isinstance(verdict, Accepted):
        return led
    if verdict is None or verdict.by_template:
        _template.close()
    if verdict is None:
        raise RuntimeError(
            "the process that starts the workers exited unexpectedly, while it imported this "
            "program or unpickled the dataset; did it run out of memory?"
        )
    if isinstance(verdict.reason, Failure):
        raise verdict.reason.exception("in the process that starts the workers")
    return verdict.reason
