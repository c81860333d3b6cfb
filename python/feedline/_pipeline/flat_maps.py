"""The user's function that makes none or several samples of one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline import _core
from feedline._base.paths import logged_progress
from feedline._base.values import encode, to_numpy
from feedline._pipeline.build import Built, builds
from feedline._pipeline.draws import DrawDetector, loop_paused
from feedline._pipeline.process_steps import ProcessFunction
from feedline._pipeline.steps import Function, causes_from

if TYPE_CHECKING:
    from feedline._core import DatasetHandle, Value
    from feedline._pipeline.steps import Fields


def _copied(fields: Fields) -> Fields:
    """A generator may write to an array again after it has yielded it."""
    return [
        (name, (*new[:2], new[2].copy()) if new and isinstance(new[2], np.ndarray) else new)
        for name, new in fields
    ]


class FlatMap(Function):
    def _results(self, sample: dict[str, Value], random_key: int, first: int, end: int) -> Any:
        results = self.call({name: to_numpy(value) for name, value in sample.items()}, random_key)
        if isinstance(results, Mapping | str | bytes) or not isinstance(results, Iterable):
            return encode(
                f"it returned {type(results).__name__}; yield each sample as a dict, or return a "
                "list of them, which may be empty"
            )
        wanted: list[Fields] = []
        count = 0
        for count, result in enumerate(results, 1):
            if self.complaint(result):
                return encode(f"it gave {type(result).__name__}; give each sample as a dict")
            if first < count <= end:
                fields = self.fields_of(result, sample)
                if isinstance(fields, bytes):
                    return fields
                wanted.append(fields if isinstance(results, list | tuple) else _copied(fields))
        return wanted, count

    def answer(
        self, sample: dict[str, Value], epoch: int, position: int, random_key: int, /, *wanted: int
    ) -> Any:
        """The fields of the results in the range `wanted`, whether it draws, and their number."""
        try:
            with self.draws.around(random_key):
                result = self._results(sample, random_key, *wanted)
        except BaseException as error:
            self.keep_exception(error, sample, epoch, position)
            raise
        return result if isinstance(result, bytes) else (result[0], self.draws.has_drawn, result[1])


def count_results(
    data: DatasetHandle, function: Callable[..., Any], before: tuple[Function, ...]
) -> NDArray[np.int64]:
    """Of each row of a table. The program's own generators are left as they were."""
    made = FlatMap(function)
    # Worker processes belong to a loader, so their functions run on this thread.
    is_serial = any(isinstance(each, ProcessFunction) for each in before)
    progress = logged_progress("flat_map: counting each row's samples; {:,} rows so far")
    detector = DrawDetector([made.draws], finds_generators=False)
    with loop_paused(), causes_from((*before, made)):
        counts = _core.count_results(data, made.name, made.for_engine(), is_serial, progress)
    if detector.saw_draws:
        detector.undo()
    return np.frombuffer(counts, np.int64)


@builds("flat_map", "flat_map")
def _build(
    data: DatasetHandle, function: Callable[..., Any], count: int, counts: NDArray[np.int64] | None
) -> Built:
    made = FlatMap(function)
    given = b"" if counts is None else counts
    handle = _core.flat_map(data, made.name, made.for_engine(), made.takes_rng, count, given)
    return Built(handle, made)
