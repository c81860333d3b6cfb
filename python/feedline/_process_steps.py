"""Python steps that run in worker processes: `from_python` and `map(fn, mode="process")`.

The engine calls such a step on one of its threads like any other, and the thread hands the sample
to a worker. A loader has as many workers as threads, and each can run all of its process steps.
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import pickle
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline import _core
from feedline._steps import Function, is_callers_thread
from feedline._values import encode
from feedline._workers.failure import Failure, PoolClosedError, WorkerDiedError

if TYPE_CHECKING:
    from feedline._core import LoaderHandle, Value
    from feedline._steps import Fields
    from feedline._workers.blocks import BlockWriter
    from feedline._workers.pool import Pool

_global_generators = threading.RLock()


def _renew_lock() -> None:
    global _global_generators
    _global_generators = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _seed_global_generators(random_key: int) -> None:
    """Makes old-style draws a function of the sample, and not of the worker that got it."""
    random.seed(random_key)
    # With the key alone, NumPy's Mersenne Twister would be in the same state as Python's.
    np.random.seed([random_key & 0xFFFFFFFF, random_key >> 32, 1])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(random_key)


@contextlib.contextmanager
def _keeping_global_generators() -> Iterator[None]:
    with _global_generators, contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield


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


@dataclass
class _StepsJob:
    functions: list[Function]

    def start(self, worker_id: int, blocks: BlockWriter) -> None:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)

    def run(self, task: tuple[int, dict[str, Value], int]) -> Fields | bytes | _Raised:
        index, sample, random_key = task
        _seed_global_generators(random_key)
        try:
            fields = self.functions[index].compute(sample, random_key)
        except Exception as error:
            raised = _Raised(Failure.of(error))
            with contextlib.suppress(Exception):
                raised.pickled = pickle.dumps(error)
            return raised
        if isinstance(fields, bytes):
            return fields
        return [
            (name, (kind, shape, pickle.PickleBuffer(data))) for name, (kind, shape, data) in fields
        ]


class ProcessFunction(Function):
    """A function of a sample that runs in the workers of whichever loaders are reading it."""

    place = "Python, in worker processes"

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Its number in each pool's job. The engine does not say which loader is calling.
        self.pools: tuple[tuple[Pool, int], ...] = ()

    def compute(self, sample: dict[str, Value], random_key: int) -> Fields | bytes:
        if is_callers_thread() or not _may_have_children():
            with _keeping_global_generators():
                _seed_global_generators(random_key)
                return super().compute(sample, random_key)
        # The function may write to an array, so each goes as a bytearray.
        portable = {
            name: (value[0], value[1], bytearray(value[2])) if isinstance(value, tuple) else value
            for name, value in sample.items()
        }
        # Text, unlike an exception, is a fault of the pipeline, which on_error does not pass over.
        while pools := [(pool, index) for pool, index in self.pools if pool.is_open]:
            pool, index = max(pools, key=lambda e: (not e[0].is_outdated, e[0].has_idle_worker))
            try:
                answer: Fields | bytes | _Raised | Failure = pool.call(
                    (index, portable, random_key)
                )
            except PoolClosedError:
                continue
            except WorkerDiedError as error:
                return encode(str(error))
            if isinstance(answer, _Raised):
                raise answer.exception()
            if isinstance(answer, Failure):
                return encode(f"its worker failed with {answer.type_name}: {answer.message}")
            return answer
        return b"the loader is closed"


def _may_have_children() -> bool:
    return not multiprocessing.current_process().daemon


class Workers:
    """One loader's worker processes, which start when they are first needed."""

    def __init__(self, functions: tuple[Function, ...], loader: LoaderHandle) -> None:
        self._functions = [f for f in dict.fromkeys(functions) if isinstance(f, ProcessFunction)]
        self._count = json.loads(_core.stats(loader))["threads"] if self._functions else 0
        self._pool: Pool | None = None
        self._close: Callable[[], object] = lambda: None

    def ensure_running(self) -> None:
        """Also replaces workers that are outdated, a parent process's, or short of one."""
        old = self._pool
        is_fit = old is not None and old.is_whole and not old.is_outdated
        if is_fit or not self._count or not _may_have_children():
            return
        from feedline._workers.pool import Pool  # most programs never pay for this import

        job = _StepsJob([Function(function.function) for function in self._functions])
        self._pool = pool = Pool(job, self._count, [__name__])
        for index, function in enumerate(self._functions):
            still_open = [entry for entry in function.pools if entry[0].is_open]
            if old is None:
                # Loaders share workers, and a new one must see the function as it is now.
                for other, _ in still_open:
                    other.is_outdated = True
            function.pools = (*still_open, (pool, index))
        self._close()
        self._close = weakref.finalize(self, pool.close)

    def close(self) -> None:
        self._close()


def as_fields(item: Any) -> Mapping[str, Any]:
    """An item of a Python dataset as a sample."""
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    if isinstance(item, tuple):
        names = getattr(item, "_fields", None) or map(str, range(len(item)))
        return dict(zip(names, item, strict=True))
    return {"value": item}


class ReadRow:
    """The step that stands for a Python dataset. Its sample has one field, the row."""

    def __init__(self, dataset: Any) -> None:
        self.__name__ = "from_python"
        self._dataset = dataset

    def __call__(self, sample: dict[str, Any]) -> Mapping[str, Any]:
        return as_fields(self._dataset[int(sample["row"])])
