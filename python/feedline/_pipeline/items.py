"""The items of a Python iterable, as the records of a stream.

A record's size decides where a shuffled block ends, so saved states depend on it. It must be the
same on every thread and with every version of NumPy and PyTorch, whose own pickles are not: that
of a tensor holds its address, and all the storage that it is a view of.
"""

from __future__ import annotations

import io
import pickle
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._base.values import as_numbers, is_tensor, to_numpy, to_torch

if TYPE_CHECKING:
    from feedline._core import Value

_PROTOCOL = 5


def _array(value: Value) -> Any:
    return to_numpy(value)


def _tensor(value: Value, kind: type, device: str, attributes: dict[str, Any]) -> Any:
    tensor = to_torch(value).to(device).as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor


# A record names these two by their module, so that name's length is part of every record's size.
_array.__module__ = _tensor.__module__ = "feedline._items"
sys.modules[_array.__module__] = sys.modules[__name__]


def _is_dense_tensor(value: Any) -> bool:
    return (
        is_tensor(value)
        and value.layout == sys.modules["torch"].strided
        and not (value.is_quantized or value.is_nested)
    )


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_array = type(value) is np.ndarray or isinstance(value, np.generic)
        numbers = as_numbers(value) if is_array or _is_dense_tensor(value) else None
        if numbers is None:
            return NotImplemented
        name, array = numbers
        plain = (name, array.shape, bytearray(np.ascontiguousarray(array).data))
        if is_array:
            return _array, (plain,)
        return _tensor, (plain, type(value), str(value.device), vars(value))


def records(iterable: Iterable[Any]) -> Iterator[bytes | str]:
    """A text ends it, and tells of a failure."""
    try:
        for item in iterable:
            record = io.BytesIO()
            _Pickler(record, _PROTOCOL).dump(item)
            yield record.getvalue()
    except MemoryError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if frame.filename == __file__ else f" ({frame.filename}, line {frame.lineno})"
        yield f"{type(error).__name__}: {error}{place}".encode(errors="backslashreplace").decode()
