"""What a function of batches returns ahead of the loop, while that waits for its turn."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import UserDict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from feedline import _core
from feedline._base.values import is_tensor

_DEEPEST = 8
_SOLE_REFERENCES = 2  # its holder's, and that of getrefcount's argument


def _parts(value: Any) -> Any:
    """The dict or sequence of what a container holds. It is empty for other objects."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):  # lists of token ids are too long to visit
        return () if set(map(type, value)) <= {int, float, bool} else value
    is_record = isinstance(value, UserDict | SimpleNamespace) or dataclasses.is_dataclass(
        type(value)
    )
    return getattr(value, "__dict__", ()) if is_record else ()


def _owns_memory(array: Any) -> bool:
    """Whether its memory is NumPy's or the batch's, and no other array shows it."""
    while isinstance(array.base, np.ndarray):
        if sys.getrefcount(array.base) > _SOLE_REFERENCES:
            return False
        array = array.base
    return array.flags.owndata or isinstance(array.base, _core.Buffer)


def detached(holder: Any, key: Any, is_shared: bool = False, depth: int = 0) -> Any:
    """`holder[key]`, with copies of all in it that the function can still reach and write to."""
    is_shared |= sys.getrefcount(holder[key]) > _SOLE_REFERENCES
    value = holder[key]
    if is_tensor(value):
        return value.clone()  # no count of references shows who shares its storage
    if isinstance(value, np.ndarray | bytearray):
        is_own = not is_shared and (isinstance(value, bytearray) or _owns_memory(value))
        return value if is_own else copy.copy(value)
    parts = _parts(value)
    if depth == _DEEPEST or not parts:
        return copy.copy(value) if is_shared and type(value) in (list, dict) else value
    keys = list(parts) if isinstance(parts, dict) else range(len(parts))
    items = [detached(parts, each, is_shared, depth + 1) for each in keys]
    is_same = all(item is parts[each] for each, item in zip(keys, items, strict=True))
    if isinstance(value, tuple):
        return value if is_same else getattr(value, "_make", type(value))(items)
    if is_shared:
        value = copy.copy(value)
        parts = _parts(value)
    for each, item in zip(keys, items, strict=True):
        if item is not parts[each]:
            parts[each] = item
    return value


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    parts = _parts(value)
    if not parts:
        yield value
    elif depth < _DEEPEST + 2:  # the fields and a triple come first
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _leaves(part, depth + 1)


def added_bytes(fields: dict[str, Any], given: dict[str, Any]) -> int:
    """The memory that `fields` hold besides that of the batch they were made from."""
    counted = {id(leaf) for leaf in _leaves(given)}
    total = 0
    for leaf in _leaves(fields):
        owner = leaf
        while isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        if id(owner) in counted:
            continue
        counted.add(id(owner))
        if isinstance(owner, _core.Buffer | bytes | bytearray | np.ndarray):
            memory: Any = owner
            total += (memory if isinstance(owner, np.ndarray) else memoryview(memory)).nbytes
        elif isinstance(leaf, str):
            total += len(leaf)
        elif is_tensor(leaf):
            total += leaf.numel() * leaf.element_size()
        elif isinstance(leaf, np.ndarray):
            total += leaf.nbytes
    return total
