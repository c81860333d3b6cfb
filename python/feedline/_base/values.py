"""Fields between their native form and NumPy or PyTorch."""

from __future__ import annotations

import functools
import hashlib
import importlib
import json
import operator
import pickle
import sys
from collections.abc import Callable, Collection, Sized
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline._base.outline import outline

if TYPE_CHECKING:
    from feedline._core import Triple, Value


def encode(text: str) -> bytes:
    """UTF-8 that gives a file name which is not UTF-8 its own bytes back."""
    if not isinstance(text, str):
        raise TypeError(f"expected a name, got {text!r}")
    return text.encode("utf-8", "surrogateescape")


def hash64(data: bytes | bytearray) -> int:
    """Saved states depend on its values."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def size_of(value: Any) -> int | None:
    try:
        return len(value) if isinstance(value, Sized) else None
    except (TypeError, NotImplementedError):
        return None


def have_same_items(first: Collection[Any], second: Collection[Any]) -> bool:
    """Whether they hold the very same objects, in the same order."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


def at_least(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} takes a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def refuse_set(what: str, items: object) -> None:
    """A set's order is not the one that was written, and may differ in each run and rank."""
    if isinstance(items, set | frozenset):
        raise TypeError(f"a set has no order; give {what} as a list")


def check_seed(seed: int) -> int:
    seed = operator.index(seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    return seed


@functools.cache
def _dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        found: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise TypeError(
            "NumPy has no bfloat16; install ml_dtypes. Only a loader with output='torch', and no "
            "Python function after the conversion, does without it"
        ) from None
    return found


def map_triples(function: Callable[[Triple], Any], value: Value) -> Any:
    """Applies a function to each array or object, at any depth of lists and structs."""
    if isinstance(value, tuple):
        return function(value)
    if isinstance(value, list):
        return [map_triples(function, item) for item in value]
    if isinstance(value, dict):
        return {name: map_triples(function, item) for name, item in value.items()}
    return value


def _is_plain(items: list[Value]) -> bool:
    """Whether they need no converting, as a column of texts does not."""
    return bool(items) and type(items[0]) is not tuple and {str, bytes}.issuperset(map(type, items))


def to_numpy(value: Value) -> Any:
    """An array shares the native memory. One with no dimensions becomes a NumPy scalar."""
    if not isinstance(value, tuple):
        if type(value) is list:  # the usual case, without a second call for each item
            return value if _is_plain(value) else [to_numpy(item) for item in value]
        return map_triples(to_numpy, value) if type(value) is dict else value
    name, shape, buffer = value
    if name == "python":
        return buffer
    if name == "object":
        return pickle.loads(buffer)
    if name == "json":
        return json.loads(buffer)
    array: NDArray[Any] = np.ndarray(shape, _dtype(name), buffer)
    return array if shape else array[()]


def to_torch(value: Value) -> Any:
    if not isinstance(value, tuple):
        if type(value) is list:
            return value if _is_plain(value) else [to_torch(item) for item in value]
        return map_triples(to_torch, value)
    name, shape, buffer = value
    if name == "python" and is_array(buffer) and not is_tensor(buffer):
        return to_torch(to_native(buffer))
    if name in ("python", "object", "json"):
        return to_numpy(value)
    import torch

    if name == "bfloat16":
        return torch.from_numpy(np.ndarray(shape, np.int16, buffer)).view(torch.bfloat16)
    return torch.from_numpy(np.ndarray(shape, _dtype(name), buffer))


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return hasattr(type(value), "__array_interface__") or is_tensor(value)


def as_numbers(value: Any) -> tuple[str, NDArray[Any]] | None:
    """The dtype's name and an array in native byte order, if `value` holds plain numbers."""
    if is_tensor(value):
        torch = sys.modules["torch"]
        value = value.detach().cpu()
        if value.dtype == torch.bfloat16:
            return "bfloat16", value.view(torch.int16).numpy()
    array = np.asarray(value)
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return array.dtype.name, array.astype(array.dtype.newbyteorder("="), copy=False)
    return ("bfloat16", array.view(np.int16)) if array.dtype.name == "bfloat16" else None


def to_native(value: Any) -> Triple:
    """Numbers, arrays, tensors and Pillow images become arrays. Other objects travel pickled."""
    if isinstance(value, str):
        return "text", (), encode(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return "bytes", (), bytes(value)
    looks_numeric = isinstance(value, bool | int | float) or is_array(value)
    numbers = as_numbers(value) if looks_numeric else None
    if numbers is None:
        return "object", (), pickle.dumps(value) + outline(value)
    name, array = numbers
    return name, array.shape, np.ascontiguousarray(array)
