"""The user's function that says which samples to keep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._base.values import encode, is_tensor, to_numpy
from feedline._pipeline.steps import Function

if TYPE_CHECKING:
    from feedline._core import Value


class _PartialSample(Mapping[str, Any]):
    """The fields that a table's index has. It notes any look at the others."""

    def __init__(self, fields: dict[str, Value]) -> None:
        self._fields = fields
        self.fell_short = False

    def __getitem__(self, name: str) -> Any:
        self.fell_short |= name not in self._fields
        return to_numpy(self._fields[name])

    def __iter__(self) -> Iterator[str]:
        self.fell_short = True
        return iter(self._fields)

    def __len__(self) -> int:
        self.fell_short = True
        return len(self._fields)


def _as_answer(result: Any) -> bool | bytes:
    is_flag = isinstance(result, int | np.bool_ | np.integer) or (
        (isinstance(result, np.ndarray) or is_tensor(result)) and result.ndim == 0
    )
    # A function that lacks its return would otherwise drop every sample.
    if is_flag:
        return bool(result)
    return encode(f"it returned {type(result).__name__}; return True to keep a sample, or False")


class Filter(Function):
    def compute(self, sample: dict[str, Value], random_key: int) -> Any:
        return _as_answer(
            self.call({name: to_numpy(value) for name, value in sample.items()}, random_key)
        )

    def answer(self, sample: dict[str, Value], epoch: int, position: int, random_key: int) -> Any:
        if epoch >= 0:
            return super().answer(sample, epoch, position, random_key)
        partial = _PartialSample(sample)
        try:
            answer = _as_answer(self.function(partial))
        except Exception:
            return None  # if it fails on the whole sample too, that is reported
        except BaseException as error:
            self.exceptions[-1, epoch, position] = error
            raise
        return None if partial.fell_short else answer
