"""Tells the engine what a pickled object holds, so that it can see boxes or a mask inside one.

The outline follows the pickle, where `pickle.loads` ignores it. Each part is its kind and its
number of dimensions as bytes, its sides as uint32, and its key with a NUL; the object itself has
an empty key. The outline's size as uint32 and `_MARK` end it. src/ops/nested_fields.c reads it.
"""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

_MARK = b"outline1"
_ARRAY, _BYTES, _TEXT, _OTHER = range(4)  # as in fl_kind
_MOST_DEPTH = 6
_MOST_DIMS = 4
_MOST_PARTS = 256

_Type = tuple[int, tuple[int, ...]]


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return None


def _add(parts: list[bytes], key: str, found: _Type) -> None:
    kind, shape = found[0], [min(side, 2**32 - 1) for side in found[1][-_MOST_DIMS:]]
    name = key.encode(errors="replace").replace(b"\0", b" ")
    parts.append(struct.pack(f"=BB{len(shape)}I", kind, len(shape), *shape) + name + b"\0")


def _walk(value: Any, key: str, parts: list[bytes], depth: int) -> _Type:
    """Adds what `value` holds to `parts`. A list's first item stands for all of them."""
    if value is None or isinstance(value, str):
        return _TEXT, ()
    if isinstance(value, int | float):
        return _ARRAY, ()
    if isinstance(value, bytes):
        return _BYTES, ()
    if isinstance(value, np.ndarray):
        return _ARRAY, value.shape
    if depth >= _MOST_DEPTH or len(parts) >= _MOST_PARTS:
        return _OTHER, ()
    if (members := _members(value)) is not None:
        for name, member in islice(members.items(), _MOST_PARTS):
            inner = name if isinstance(name, str) else key
            _add(parts, inner, _walk(member, inner, parts, depth + 1))
        return _OTHER, ()
    if isinstance(value, list | tuple):
        kind, shape = _walk(value[0], key, parts, depth + 1) if value else (_ARRAY, ())
        for item in value[1:4] if isinstance(value, tuple) else ():  # these may differ
            if (found := _walk(item, key, parts, depth + 1))[1]:
                _add(parts, key, found)
        return kind, (len(value), *shape) if kind == _ARRAY else ()
    if hasattr(type(value), "getbands"):  # a Pillow image
        return _ARRAY, (value.height, value.width)
    sides = value.shape if hasattr(type(value), "shape") else None
    if isinstance(sides, tuple) and all(isinstance(side, int) and side >= 0 for side in sides):
        return _ARRAY, tuple(sides)
    return _OTHER, ()


def outline(value: Any) -> bytes:
    parts: list[bytes] = []
    _add(parts, "", _walk(value, "", parts, 0))
    joined = b"".join(parts)
    return joined + struct.pack("=I", len(joined)) + _MARK
