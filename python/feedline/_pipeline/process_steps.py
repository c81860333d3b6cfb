"""Functions that run in worker processes: `from_python` and `map(fn, mode="process")`.

The engine calls such a function on one of its threads like any other, and the thread hands the
sample to a worker. A loader has as many workers as threads, and each can run all these functions.
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import pickle
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from feedline import _core
from feedline._base.values import encode, map_triples
from feedline._pipeline.draws import is_callers_thread, seed_generators
from feedline._pipeline.generators import States
from feedline._pipeline.python_sources import ReadRow
from feedline._pipeline.steps import Function
from feedline._workers.deferred.counts import Counts
from feedline._workers.failure import Failure, PoolClosedError, WorkerDiedError

if TYPE_CHECKING:
    from feedline._core import LoaderHandle, Value
    from feedline._pipeline.steps import Fields
    from feedline._workers.blocks import BlockWriter
    from feedline._workers.pool import Pool

    # The function's number, the sample, its epoch and random key, and whether cache() follows.
    _Task = tuple[int, dict[str, Value], int, int, bool]

T = TypeVar("T")


@dataclass
class _Raised:
    """A function's exception, whole if it can be pickled, so that it reads as it would here."""

    failure: Failure
    pickled: bytes = b""

    def exception(self) -> Exception:
        with contextlib.suppress(Exception):
            error = pickle.loads(self.pickled)
            if isinstance(error, Exception) and str(error) == self.failure.message:
                error.add_note(f"In a worker process:\n{self.failure.traceback.rstrip()}")
                return error
        return self.failure.exception("in a worker process")


def _with_buffers(wrap: Callable[[Any], Any], value: Any) -> Any:
    return map_triples(lambda triple: (*triple[:2], wrap(triple[2])), value)


def _with_lazy_generators(
    function: Function, sample: dict[str, Value], compute: Callable[[dict[str, Value]], T]
) -> T:
    """A generator may be made at its first use, and is then seeded for a second try."""
    untouched = None if function.was_called else _with_buffers(bytearray, sample)
    function.was_called = True
    result = compute(sample)
    return compute(untouched) if untouched and function.draws.find_again() else result


def _name_epoch(function: Function, epoch: int) -> None:
    if isinstance(function.function, ReadRow):
        function.function.name_epoch(epoch)


@dataclass
class _FunctionsJob:
    functions: list[Function]

    def start(self, worker_id: int, blocks: BlockWriter) -> None:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)

    def run(self, task: _Task) -> tuple[Fields, bool] | bytes | _Raised:
        index, sample, epoch, random_key, is_cached = task
        function = self.functions[index]

        def compute(sample: dict[str, Value]) -> tuple[Fields | bytes, bool]:
            seed_generators(function.draws.held, random_key)
            seeded = States(function.draws.held) if is_cached else None
            return function.compute(sample, random_key), bool(seeded and seeded.have_changed)

        try:
            _name_epoch(function, epoch)
            fields, has_drawn = _with_lazy_generators(function, sample, compute)
        except Exception as error:
            raised = _Raised(Failure.of(error))
            with contextlib.suppress(Exception):
                raised.pickled = pickle.dumps(error)
            return raised
        if isinstance(fields, bytes):
            return fields
        return [(name, _with_buffers(pickle.PickleBuffer, new)) for name, new in fields], has_drawn


class ProcessFunction(Function):
    """A function of a sample that runs in the workers of whichever loaders are reading it."""

    place = "Python, in worker processes"

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # For each loader that reads it, the latest last: its workers, and its number in their job.
        self.pools: dict[int, tuple[Pool, int]] = {}

    def _find_pool(self) -> tuple[Pool, int] | None:
        """A thread that reads a stream's shards does not say which loader it serves."""
        pools = self.pools
        entries = [*pools.values(), pools.get(_core.owner_of_thread())]
        return next((entry for entry in reversed(entries) if entry and entry[0].is_open), None)

    def run(self, sample: dict[str, Value], epoch: int, random_key: int) -> Fields | bytes:
        if is_callers_thread() or not _may_have_children():

            def compute(sample: dict[str, Value]) -> Fields | bytes:
                with self.draws.isolated(random_key, is_caller=is_callers_thread()):
                    if not is_callers_thread():  # where the loader has done so, or it is no pass
                        _name_epoch(self, epoch)
                    return self.compute(sample, random_key)

            return _with_lazy_generators(self, sample, compute)
        portable = _with_buffers(pickle.PickleBuffer, sample)
        # Text, unlike an exception, is a fault of the pipeline, which on_error does not pass over.
        while entry := self._find_pool():
            task = entry[1], portable, epoch, random_key, self.is_cached
            try:
                answer: tuple[Fields, bool] | bytes | _Raised | Failure = entry[0].call(task)
            except PoolClosedError:
                continue
            except WorkerDiedError as error:
                return encode(str(error))
            if isinstance(answer, _Raised):
                raise answer.exception()
            if isinstance(answer, Failure):
                return encode(f"its worker failed with {answer.type_name}: {answer.message}")
            if isinstance(answer, bytes):
                return answer
            self.draws.has_drawn |= answer[1]
            return answer[0]
        return b"the loader is closed"


def _may_have_children() -> bool:
    return not multiprocessing.current_process().daemon


class Workers:
    """One loader's worker processes, which start when they are first needed."""

    def __init__(self, functions: tuple[Function, ...], loader: LoaderHandle) -> None:
        self._functions = [f for f in dict.fromkeys(functions) if isinstance(f, ProcessFunction)]
        self._count = json.loads(_core.stats(loader))["threads"] if self._functions else 0
        self._owner = _core.owner_of(loader)
        self.totals = Counts()  # of deferred images
        self._pool: Pool | None = None
        self._close: Callable[[], object] = lambda: None

    def renew(self) -> None:
        """The next workers get the functions as they are then."""
        self._pool = None

    def ensure_running(self) -> None:
        """Also replaces workers that are a parent process's, or short of one."""
        is_running = self._pool and self._pool.has_all_workers
        if is_running or not self._count or not _may_have_children():
            return
        from feedline._workers.pool import Pool  # most programs never pay for this import

        job = _FunctionsJob([Function(function.function) for function in self._functions])
        self._pool = pool = Pool(job, self._count, [__name__], self.totals)
        for index, function in enumerate(self._functions):
            others = {
                owner: entry
                for owner, entry in function.pools.items()
                if entry[0].is_open and owner != self._owner
            }
            function.pools = others | {self._owner: (pool, index)}
        self._close()
        self._close = weakref.finalize(self, pool.close)

    def close(self) -> None:
        self._close()
