"""A hash by which a saved state knows a Python dataset's rows again.

Reading rows would run the user's transforms, which may change between runs. So it hashes the lists,
arrays and tables that the dataset holds with one item a row, as `samples` and `targets` are. Saved
states hold the result, so the way that it is computed can never change.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline._base.values import is_tensor
from feedline._pipeline.objects import has_own_attributes

_MOST_ROWS = 4096
_MOST_TABLE_ROWS = 64  # each costs a call into the table's library
_MOST_PARTS = 16
_MOST_VALUES = 64
_DEEPEST = 8


def _spread(count: int, most: int) -> list[int]:
    return (
        list(range(count))
        if count <= most
        else [i * (count - 1) // (most - 1) for i in range(most)]
    )


def _plain(item: Any, depth: int = 0) -> Any:
    """The start of an item, without what depends on the process or on where the data lies."""
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item).rpartition("/")[2][:256]
    if isinstance(item, bytes):
        return len(item), item[:256]
    if isinstance(item, np.ndarray | np.generic) or is_tensor(item):
        return _plain(item.reshape(-1)[:_MOST_VALUES].tolist(), depth)
    if isinstance(item, int | float):
        return item
    if depth < 3 and isinstance(item, Mapping):
        return [_plain(item[name], depth + 1) for name in sorted(item, key=str)[:_MOST_PARTS]]
    if depth < 3 and isinstance(item, list | tuple):
        return [_plain(part, depth + 1) for part in item[:_MOST_VALUES]]
    return None


def _is_dataset(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__getitem__") and hasattr(kind, "__len__") and has_own_attributes(value)


def _rows(column: Any, count: int) -> list[Any] | None:
    """Some of its items, if it is plain data with `count` of them."""
    kind = type(column)
    if isinstance(column, np.ndarray) or is_tensor(column):
        fits = column.shape[:1] == (count,)
        return [column[row] for row in _spread(count, _MOST_ROWS)] if fits else None
    is_list = isinstance(column, list | tuple | range) or (
        isinstance(column, Sequence) and kind.__module__.startswith("feedline.")
    )
    is_table = hasattr(kind, "iloc") or (hasattr(kind, "to_pylist") and hasattr(kind, "slice"))
    if not (is_list or is_table) or len(column) != count:
        return None
    if is_list:
        return [column[row] for row in _spread(count, _MOST_ROWS)]
    if hasattr(kind, "iloc"):
        return list(column.iloc[_spread(count, _MOST_ROWS)].to_numpy())
    return [column.slice(row, 1).to_pylist() for row in _spread(count, _MOST_TABLE_ROWS)]


def _columns(dataset: Any, depth: int) -> Iterator[str]:
    count = len(dataset)
    if (rows := _rows(dataset, count)) is not None:
        yield repr([_plain(row) for row in rows])
        return
    for value in vars(dataset).values() if has_own_attributes(dataset) else ():
        parts = value[:_MOST_PARTS] if isinstance(value, list | tuple) else [value]
        if parts and all(map(_is_dataset, parts)) and depth < _DEEPEST:
            for part in parts:
                yield from _columns(part, depth + 1)
        elif (rows := _rows(value, count)) is not None and not any(row is None for row in rows):
            yield repr([_plain(row) for row in rows])  # a list with gaps is a cache


def identify(dataset: Any) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for column in sorted(set(_columns(dataset, 0))):
        digest.update(column.encode(errors="backslashreplace"))
    return digest.hexdigest()
