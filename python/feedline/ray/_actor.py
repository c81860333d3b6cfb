"""The worker: an engine that makes the batch of any job, or some of its samples."""

from __future__ import annotations

import contextlib
import pickle
import queue
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from feedline import _core
from feedline._base.errors import SampleError, sample_of
from feedline._base.values import map_triples
from feedline._loading.loader import Loader
from feedline._pipeline.draws import loop_paused
from feedline._pipeline.process_steps import _Raised
from feedline._workers.failure import Failure

from . import _recipe

if TYPE_CHECKING:
    from feedline._core import Batch, PassedOver, Triple

# New requests reach the engine this often while it is waited for.
_SLICE_NS = 10_000_000


@dataclass
class Part:
    batch: Batch
    costs: bytes
    failures: list[PassedOver]
    cause: _Raised | None  # of the last failure
    notices: list[str]


@dataclass
class Refusal:
    """An error travels as a result, since Ray would wrap an exception and might log it."""

    error: Exception
    cause: _Raised | None = None

    def exception(self) -> Exception:
        self.error.__cause__ = self.cause.exception() if self.cause else None
        return self.error


@dataclass
class _Request:
    run: int
    job: bytes
    picks: bytes
    answer: Future[Part | Refusal | None] = field(default_factory=Future)


def _portable(triple: Triple) -> Triple:
    """Ray sends the memory of a NumPy array as it is, and the receiver maps it."""
    name, shape, data = triple
    return triple if isinstance(data, bytes) else (name, shape, np.frombuffer(data, np.uint8))


class Worker:
    """Calls to `make` overlap, each on a thread of Ray's, so the engine has several jobs at once.

    One thread of its own is the engine's consumer.
    """

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._making: deque[_Request] = deque()
        self._run = -1
        self._stuck = ""

    def where(self) -> tuple[str, str, str]:
        """The node's id and address, and the version of Feedline."""
        return (
            ray.get_runtime_context().get_node_id(),
            ray.util.get_node_ip_address(),  # type: ignore[no-untyped-call]
            _core.VERSION,
        )

    def open(self, recipe: bytes, probes: list[_recipe.Probe], options: dict[str, Any]) -> str:
        """What is wrong, if anything."""
        try:
            data = pickle.loads(recipe)
            _recipe.check_probes(data, probes)
            offsets = options.pop("epoch_offsets")
            # It must have found what it is stuck on when the consumer's timeout comes.
            options["timeout"] = options["timeout"] and options["timeout"] / 2
            self._loader = Loader(data, **options)
            self._loader._code.serve_elsewhere(offsets)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        threading.Thread(target=self._serve, name="feedline-ray", daemon=True).start()
        return ""

    def make(self, run: int, job: bytes, picks: bytes) -> Part | Refusal | None:
        """A request of a later `run` drops all those of earlier ones, which give None."""
        request = _Request(run, job, picks)
        self._requests.put(request)
        return request.answer.result()

    def stuck(self) -> str:
        """The sample and the stage of the engine's latest timeout, as the start of a message."""
        return self._stuck

    def _cause(self, place: tuple[int, int, int]) -> _Raised | None:
        for function in self._loader._data._functions:
            if (cause := function.exceptions.pop(place, None)) is not None:
                raised = _Raised(Failure.of(cause))
                with contextlib.suppress(Exception):
                    raised.pickled = ray.cloudpickle.dumps(cause)  # type: ignore[no-untyped-call]
                return raised
        return None

    def _refusal(self, error: BaseException) -> Refusal:
        if isinstance(error, SampleError):
            return Refusal(error, self._cause((error.id, error.epoch, error.position)))
        if isinstance(error, ValueError | OSError | MemoryError):
            return Refusal(error)
        return Refusal(RuntimeError(f"a Ray worker was stopped by {error!r}"))

    def _submit(self, request: _Request) -> None:
        handle = self._loader._handle
        if request.run < self._run:
            request.answer.set_result(None)
            return
        if request.run > self._run:
            self._run, self._stuck = request.run, ""
            _core.cancel(handle)
            while self._making:
                self._making.popleft().answer.set_result(None)
        self._loader._workers.ensure_running()
        _core.submit_job(handle, request.job, request.picks)
        self._making.append(request)

    def _take(self) -> Part | Refusal | None:
        try:
            taken = _core.take_part(self._loader._handle, _SLICE_NS)
        except TimeoutError as error:
            # The job stays; the receiver decides when to give up.
            sample = sample_of(error)
            self._stuck = str(sample).removesuffix(sample._reason) if sample else ""
            return None
        except BaseException as error:
            refusal = self._refusal(error)
            if isinstance(error, MemoryError):  # then too the job may have stayed
                _core.cancel(self._loader._handle)
                while len(self._making) > 1:
                    self._making.pop().answer.set_result(refusal)
            return refusal
        if isinstance(taken, bool):
            return None
        (fields, epoch, position, messages), costs, failures = taken
        return Part(
            (map_triples(_portable, fields), epoch, position, messages),
            costs,
            failures,
            self._cause(failures[-1][1]) if failures else None,
            list(iter(_core.next_notice, None)),
        )

    @loop_paused()  # no training loop runs here
    def _serve(self) -> None:
        while True:
            while not self._making or not self._requests.empty():
                request = self._requests.get()
                try:
                    self._submit(request)
                except BaseException as error:
                    request.answer.set_result(self._refusal(error))
                del request  # it would keep its answer's buffers from the pool
            if (answer := self._take()) is not None:
                self._stuck = ""
                self._making.popleft().answer.set_result(answer)
                del answer
