"""What a loader must deliver."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from feedline import _core
from feedline._base.values import encode

if TYPE_CHECKING:
    from feedline._core import ContractHandle, FieldRule

_ANY = -1
# In the order of fl_kind, fl_dtype and fl_last_batch.
_KINDS = ("array", "bytes", "text", "object", "json")
_DTYPES = (
    "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "bfloat16", "float32", "float64",
)  # fmt: skip
_LAST_BATCH = ("any", "full", "keep")


def _type_name(dtype: Any) -> str:
    if dtype is str or dtype is bytes:
        return "text" if dtype is str else "bytes"
    name = str(dtype).removeprefix("torch.")
    if isinstance(dtype, type):
        name = np.dtype(dtype).name
    if name not in _KINDS + _DTYPES:
        raise ValueError(f"a field's type is one of {', '.join(_DTYPES + _KINDS)}, not {dtype!r}")
    return name


def _side(side: Any) -> int | str | None:
    if side is None or (isinstance(side, str) and side.isidentifier()):
        return side
    if not hasattr(side, "__index__") or side < 0:
        raise ValueError(
            f"a dimension is a size, None for any size, or a name such as 'n', not {side!r}"
        )
    return operator.index(side)


@dataclass(frozen=True)
class Field:
    """What one field must be in every sample. Whatever is left out is not checked.

    - `dtype` is that of NumPy or PyTorch, or its name, or "bytes", "text", "json" or "object".
    - `shape` is that of one sample. None is a free dimension. Dimensions of one name must be equal
      within a sample, as in `("n", 4)` for boxes and `("n",)` for their labels.
    - `range` includes both ends, which are rounded to the field's type if that is a float. An end
      of None admits any finite number, so `(None, None)` refuses only NaN and infinities.
    - `allow_nan` admits NaN, which otherwise lies outside every range.
    """

    dtype: Any = None
    shape: Sequence[int | str | None] | None = None
    _: KW_ONLY
    range: tuple[float | None, float | None] | None = None
    allow_nan: bool = False

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _type_name(self.dtype))
        if self.shape is not None:
            if isinstance(self.shape, str) or not isinstance(self.shape, Sequence):
                raise TypeError(f"shape takes a tuple, such as (3, None, None), not {self.shape!r}")
            object.__setattr__(self, "shape", tuple(map(_side, self.shape)))
        if self.range is not None:
            if not isinstance(self.range, tuple | list) or len(self.range) != 2:
                raise TypeError(f"range takes two ends, both included, not {self.range!r}")
            ends = tuple(None if end is None else float(end) for end in self.range)
            object.__setattr__(self, "range", ends)

    def _rule(self, name: str) -> FieldRule:
        kind = _KINDS.index(self.dtype) if self.dtype in _KINDS else _ANY
        dtype = _DTYPES.index(self.dtype) if self.dtype in _DTYPES else _ANY
        shape = ends = None
        if self.shape is not None:
            shape = tuple(
                _ANY if side is None else encode(side) if isinstance(side, str) else side
                for side in self.shape
            )
        if self.range is not None:
            (low, high), most = self.range, sys.float_info.max
            ends = -most if low is None else low, most if high is None else high
        return encode(name), kind, dtype, shape, ends, self.allow_nan


class Contract:
    """What a loader must deliver, for `Loader(contract=)` and `check(contract=)`.

    - `fields` maps names to a `Field` each. They describe one sample, as it is just before it is
      stacked. The sample may have other fields too.
    - `samples` is the length of an epoch on all ranks together, before `drop_last`,
      `steps_per_epoch` or `on_error` take any away.
    - `last_batch="full"` requires every batch to have the batch size. That rules out
      `on_error="skip"` and buckets, and with `group_by` it needs `drop_last`. "keep" requires that
      neither `drop_last` nor `uneven="drop"` leaves a sample out. "any" checks neither.
    """

    def __init__(
        self,
        fields: Mapping[str, Field] | None = None,
        *,
        samples: int | None = None,
        last_batch: Literal["any", "full", "keep"] = "any",
    ) -> None:
        if fields is not None and not (
            isinstance(fields, Mapping) and all(isinstance(f, Field) for f in fields.values())
        ):
            raise TypeError('fields takes a dict, such as {"label": fl.Field("int64", ())}')
        if samples is not None and operator.index(samples) < 0:
            raise ValueError(f"samples cannot be {samples}")
        if last_batch not in _LAST_BATCH:
            raise ValueError(f"last_batch must be 'any', 'full' or 'keep', not {last_batch!r}")
        self._fields = dict(fields or {})
        self._samples = None if samples is None else operator.index(samples)
        self._last_batch = last_batch
        self._handle = _core.create_contract(
            _ANY if self._samples is None else self._samples,
            _LAST_BATCH.index(last_batch),
            tuple(field._rule(name) for name, field in self._fields.items()),
        )

    @property
    def fields(self) -> Mapping[str, Field]:
        return MappingProxyType(self._fields)

    @property
    def samples(self) -> int | None:
        return self._samples

    @property
    def last_batch(self) -> Literal["any", "full", "keep"]:
        return self._last_batch

    def __reduce__(self) -> tuple[Any, ...]:
        return _remake, (self._fields, self._samples, self._last_batch)

    def __repr__(self) -> str:
        return (
            f"Contract({self._fields!r}, samples={self._samples}, last_batch={self._last_batch!r})"
        )


def _remake(fields: dict[str, Field], samples: int | None, last_batch: Any) -> Contract:
    return Contract(fields, samples=samples, last_batch=last_batch)


def for_engine(contract: Contract | None, offload: str | None) -> ContractHandle | None:
    if contract is None:
        return None
    if not isinstance(contract, Contract):
        raise TypeError(f"contract takes an fl.Contract, not {type(contract).__name__}")
    if offload is not None and "image" in contract.fields:
        raise ValueError(
            f"with offload={offload!r}, 'image' takes its form on the device, where the contract "
            "cannot see it; leave out that field, or offload"
        )
    return contract._handle
