"""The Python functions that `Dataset.map` takes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._base.errors import SampleError
from feedline._base.values import encode, to_native, to_numpy
from feedline._pipeline.draws import Draws, count_call
from feedline._pipeline.python_sources import ReadRow

if TYPE_CHECKING:
    from feedline._core import Triple, Value

    Fields = list[tuple[bytes, Triple | None]]  # None stands for a field that is as it was

ADDED_FIELDS = ("__id__", "__valid__")
_KEPT_EXCEPTIONS = 256
_LONGEST_EXIT_SECONDS = 60
_busy_threads: set[int] = set()
os.register_at_fork(after_in_child=_busy_threads.clear)


def added_fields(is_mixed: bool) -> tuple[str, ...]:
    return (*ADDED_FIELDS, "__source__") if is_mixed else ADDED_FIELDS


def _takes_rng(function: Callable[..., Any]) -> bool:
    try:
        parameter = inspect.signature(function).parameters.get("rng")
    except (TypeError, ValueError):
        return False
    return parameter is not None and parameter.kind in (
        parameter.POSITIONAL_OR_KEYWORD,
        parameter.KEYWORD_ONLY,
    )


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _is_passed_on(value: object, name: str, sample: dict[str, Value]) -> bool:
    return name in sample and value is sample[name] and isinstance(value, str | bytes | None)


class Function:
    """The user's function of a sample."""

    runs_ahead = True  # of the loop, on the engine's threads
    place = "Python"  # for explain()

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = name_of(function)
        self.takes_rng = _takes_rng(function)
        self.draws = Draws(
            self.name, function.dataset if isinstance(function, ReadRow) else function
        )
        self.was_called = False
        self.is_cached = False  # in some dataset, so that its draws must be known of
        # The engine carries only an error's text, so the exceptions wait here to become causes.
        self.exceptions: dict[tuple[int, int, int], BaseException] = {}

    def call(self, fields: dict[str, Any], random_key: int) -> Any:
        if self.takes_rng:
            return self.function(fields, rng=np.random.Generator(np.random.Philox(key=random_key)))
        return self.function(fields)

    def complaint(self, result: object) -> str | None:
        if isinstance(result, Mapping) and all(isinstance(name, str) for name in result):
            return None
        return f"it returned {type(result).__name__}; return a dict of the fields, by their names"

    def compute(self, sample: dict[str, Value], random_key: int) -> Fields | bytes:
        """The sample's new fields, or a complaint about the function itself."""
        result = self.call({name: to_numpy(value) for name, value in sample.items()}, random_key)
        if complaint := self.complaint(result):
            return encode(complaint)
        return self.fields_of(result, sample)

    @staticmethod
    def fields_of(result: Mapping[str, Any], sample: dict[str, Value]) -> Fields | bytes:
        if "__valid__" in result:
            return b"only the loader sets '__valid__'; raise an exception, and use on_error"
        return [
            (encode(name), None if _is_passed_on(value, name, sample) else to_native(value))
            for name, value in result.items()
            if name not in ADDED_FIELDS
        ]

    def run(self, sample: dict[str, Value], epoch: int, random_key: int) -> Fields | bytes:
        with self.draws.around(random_key):
            return self.compute(sample, random_key)

    def answer(
        self, sample: dict[str, Value], epoch: int, position: int, random_key: int, /
    ) -> Any:
        """What the engine calls. It gives the new fields and whether it draws, or a complaint."""
        try:
            result = self.run(sample, epoch, random_key)
        except BaseException as error:
            self.keep_exception(error, sample, epoch, position)
            raise
        return (result, self.draws.has_drawn) if isinstance(result, list) else result

    def keep_exception(
        self, error: BaseException, sample: dict[str, Value], epoch: int, position: int
    ) -> None:
        self.exceptions[int(to_numpy(sample["__id__"])), epoch, position] = error
        for old in list(self.exceptions)[:-_KEPT_EXCEPTIONS]:
            self.exceptions.pop(old, None)

    def exception_behind(self, error: SampleError) -> BaseException | None:
        """A sample that flat_map or pack made of the function's has another id and position."""
        place: tuple[int, int, int] | None = error.id, error.epoch, error.position
        if place not in self.exceptions:
            alike = (
                each
                for each, cause in list(self.exceptions.items())
                if str(error).endswith(f"{self.name}: {type(cause).__name__}: {cause}")
            )
            place = next(alike, None)
        return self.exceptions.pop(place, None) if place else None

    def for_engine(self) -> Callable[..., Any]:
        """A callback that does not keep the function alive.

        The garbage collector cannot see the engine's references, so a function that leads back to
        its own loader would otherwise keep that for ever. The dataset keeps it.
        """
        reference = weakref.ref(self)

        def answer(*arguments: Any) -> Any:
            function, thread = reference(), threading.get_ident()
            try:
                _busy_threads.add(thread)
                return function.answer(*arguments) if function else b"the dataset is gone"
            finally:
                _busy_threads.discard(thread)

        return answer


def await_busy_functions() -> None:
    """Python ends a thread wherever it is at exit, and inside C++ code that aborts the process.

    So exit waits for functions that are still computing, but not for one that is stuck.
    """
    deadline = time.monotonic() + _LONGEST_EXIT_SECONDS
    while _busy_threads and time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(0.25)
        if time.process_time() - used < 0.005:
            return


@contextlib.contextmanager
def causes_from(functions: tuple[Function, ...]) -> Iterator[None]:
    """Joins an error from the engine to the exception that one of the functions raised."""
    count_call(1)
    try:
        yield
    except SampleError as error:
        for function in functions:
            error.__cause__ = function.exception_behind(error) or error.__cause__
        raise
    except KeyboardInterrupt:
        for function in functions:
            for place, cause in list(function.exceptions.items()):
                if not isinstance(cause, Exception):
                    function.exceptions.pop(place, None)
                    raise cause from None
        raise
    finally:
        count_call(-1)
