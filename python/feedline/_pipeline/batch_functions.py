"""The Python functions that `Dataset.map` takes after `batch`. See batch_functions.c."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._base.values import encode, hash64, is_array, to_native, to_numpy
from feedline._pipeline.batch_results import detached
from feedline._pipeline.steps import Function, added_fields

if TYPE_CHECKING:
    from feedline._core import Triple, Value

    Column = Triple | list[Triple] | None


class BatchFunction(Function):
    """The user's function of a batch. It may depend on anything, unless it `runs_ahead`."""

    def __init__(
        self, function: Callable[..., Any], runs_ahead: bool, is_mixed: bool, occurrence: int
    ) -> None:
        super().__init__(function)
        self.runs_ahead = runs_ahead
        self.place = "Python, on whole batches, " + (
            "ahead of the loop" if runs_ahead else "when the loop takes one"
        )
        self._added_fields = added_fields(is_mixed)
        self._occurrence = occurrence  # how many functions of batches before it have its name

    def answer(self, fields: dict[str, Value], /, *call: int) -> Any:
        is_ahead, seed, epoch, position, stream_rank = call
        ranks = () if stream_rank < 0 else (stream_rank,)
        label = repr((self.name, seed, epoch, position, self._occurrence, *ranks)).encode()
        key = hash64(label)
        batch = {name: to_numpy(value) for name, value in fields.items()}
        added = {name: batch[name] for name in self._added_fields}
        with self.draws.around(key) if is_ahead else self.draws.isolated(key, is_caller=True):
            result = self.call(batch, key)
        if complaint := self.complaint(result):
            raise TypeError(f"{self.name}: {complaint}")
        result = {**result, **{name: result.get(name, value) for name, value in added.items()}}
        if is_ahead:
            del batch, added  # so that any other reference to a field is the function's
            result = {name: detached(result, name) for name in result}
        return {name: ("python", (), value) for name, value in result.items()}


def _column(value: Any, size: int) -> Column:
    if is_array(value):
        array = to_native(value)
        return array if array[1][:1] == (size,) else None
    is_list = isinstance(value, list | tuple) and len(value) == size
    if is_list and all(isinstance(item, str | bytes) or is_array(item) for item in value):
        return [to_native(item) for item in value]
    return None


def for_operation(
    fields: dict[str, Value], only_moves: bool, is_mixed: bool
) -> tuple[list[tuple[bytes, Column, Value]], dict[str, Value], bytes]:
    """Each field's name, native form and value; the loader's own fields; the valid flags."""
    added = {name: fields[name] for name in added_fields(is_mixed)}
    flags = [True] if only_moves else to_numpy(added["__valid__"])
    valid = np.asarray(flags, bool).tobytes()
    if not valid:
        raise ValueError("a function has left no sample for the operation that follows it")
    columns = [
        (encode(name), None if only_moves else _column(to_numpy(value), len(valid)), value)
        for name, value in fields.items()
        if name not in added
    ]
    return columns, added, valid
