"""Pins the batches that Python has made, and sends them to a device."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch

from feedline._device import pinning
from feedline._device.sending import Sender

from ._executor import Executor, Outcome, PassPlan, Task
from ._processes import InWorkers, TimedOutError

_CLOSE_DEADLINE_S = 5


class _DrawnTasks:
    """Tasks for another thread. The consumer draws them, as a sampler may share its generator."""

    def __init__(self, tasks: Iterator[Task]) -> None:
        self._tasks = tasks
        self._drawn: deque[Task] = deque()

    def draw_ahead(self) -> None:
        if not self._drawn and (task := next(self._tasks, None)) is not None:
            self._drawn.append(task)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Task:
        return self._drawn.popleft() if self._drawn else next(self._tasks)


class _Helper:
    """A thread that runs calls in turn. It ends when this is dropped, and never delays the exit."""

    def __init__(self, guard: Callable[[], Any]) -> None:
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        args = self._calls, guard
        threading.Thread(target=self._serve, args=args, name="feedline-pin", daemon=True).start()

    @staticmethod
    def _serve(calls: queue.SimpleQueue[Any], guard: Callable[[], Any]) -> None:
        torch.set_num_threads(1)  # as in PyTorch, so that copying leaves the cores to the workers
        with guard():
            while _Helper._run(calls.get()):
                pass

    @staticmethod
    def _run(item: tuple[Callable[[], Any], Future[Any]] | None) -> bool:
        if item is None:
            return False
        try:
            item[1].set_result(item[0]())
        except BaseException as error:
            item[1].set_exception(error)
            del item  # the traceback holds this frame, and a cycle would keep the workers
        return True

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((call, future))
        return future

    def __del__(self) -> None:
        self._calls.put(None)


def _prepare(
    inner: Executor, pin: Callable[[Any], Any] | None, sender: Sender | None
) -> Outcome | None:
    outcome = inner.next()
    if outcome is None or outcome.error is not None:
        return outcome
    try:
        batch = pin(outcome.batch) if pin else outcome.batch
        return outcome._replace(batch=sender.send(batch) if sender else batch)
    except Exception as error:
        return outcome._replace(batch=None, error=error)


class Transfer:
    """Wraps an executor. With workers, a thread keeps one batch ahead of the consumer. Without,
    the dataset must not be read early, so all is done when a batch is asked for."""

    def __init__(
        self, inner: Executor, pins: bool, device: torch.device | None, works_ahead: bool
    ) -> None:
        self._inner = inner
        self._coming: Future[Outcome | None] | None = None
        self._sender = None if device is None else Sender(device)
        self._pins = pins or pinning.needs_pinning(device)
        pin = pinning.pin if pins else pinning.pin_for_sending if self._pins else None
        self._prepare = partial(_prepare, inner, pin, self._sender)
        self._guard = pinning.device_guard(device)
        self._works_ahead = works_ahead
        self._helper: _Helper | None = None
        self._tasks = _DrawnTasks(iter(()))
        self._pid = os.getpid()

    @property
    def is_usable(self) -> bool:
        self._settle(None)
        return self._inner.is_usable

    def _settle(self, timeout_s: float | None) -> bool:
        """Whether the thread has let go of the inner executor. A forked child has no thread."""
        if self._coming is None or self._pid != os.getpid():
            return True
        return bool(wait([self._coming], timeout_s).done)

    def start(self, work: PassPlan) -> None:
        self._settle(None)
        self._coming, self._tasks = None, _DrawnTasks(work.tasks)
        self._inner.start(replace(work, tasks=self._tasks))
        if self._works_ahead:
            self._helper = self._helper or _Helper(self._guard)
            self._go_on()

    def _go_on(self) -> None:
        if self._helper is not None:
            self._tasks.draw_ahead()
            self._coming = self._helper.submit(self._prepare)

    def _take(self) -> Outcome | None:
        if self._coming is not None and self._pid == os.getpid():
            self._settle(None)  # Ctrl-C here loses no batch
            try:
                return self._coming.result()
            except TimedOutError:
                pass  # the thread's timeout began before the batch was asked for
            finally:
                self._coming = None
        return self._prepare()

    def next(self) -> Outcome | None:
        outcome = self._take()
        if outcome is None:
            return None
        self._go_on()
        if self._sender is None or outcome.error is not None:
            return outcome
        return outcome._replace(batch=self._sender.receive(outcome.batch))

    def _interrupt(self) -> None:
        """Ends the thread's wait, which would keep a stuck worker alive for ever."""
        if self._coming is not None and isinstance(self._inner, InWorkers):
            self._inner.interrupt()

    __del__ = _interrupt

    def close(self) -> None:
        self._interrupt()
        self._settle(_CLOSE_DEADLINE_S)
        self._coming = self._helper = None
        self._inner.close()

    def explain(self) -> str:
        actions = ["pinned"] * self._pins
        actions += [f"copied to {self._sender.device}"] if self._sender else []
        where = "on a thread, one ahead" if self._works_ahead else "on the calling thread"
        return f"{self._inner.explain()}\nBatches are {' and '.join(actions)} {where}."
