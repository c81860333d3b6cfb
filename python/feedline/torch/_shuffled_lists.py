"""Lists and arrays that a sampler or an iterable dataset shuffles in place.

Each pass's order then depends on the last. A state holds, by path, each list's `places` in the
order that it first had (little-endian uint32), and the `checksum` of that first order.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._pipeline.objects import has_own_attributes, is_data, items_of

from . import _checksums

Orders = dict[str, Any]
_Lists = dict[str, tuple[Any, Any]]  # by path: a list, and a copy of it as it first was

_DEEPEST = 3  # such as a dict of lists of batches

# By the holder's id, as it may be unhashable, and outlive a loader.
_known: dict[int, _Lists] = {}


@functools.lru_cache(maxsize=256)
def _may_shuffle(kind: Any) -> bool:
    if hasattr(kind, "state_dict"):
        return False
    bases = [base for base in kind.__mro__ if not base.__module__.startswith("torch.")]
    codes = (getattr(each, "__code__", None) for base in bases for each in vars(base).values())
    return any("shuffle" in name for code in codes if code for name in code.co_names)


def _find(path: str, value: Any, depth: int) -> _Lists:
    is_array = type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "iuSU"
    is_list = type(value) is list or (is_array and value.flags.writeable)
    found = {path: (value, value.copy())} if is_list and len(value) > 1 else {}
    if depth > 1 and isinstance(value, list | tuple | dict) and not (is_list and is_data(value)):
        for name, item in items_of(path, value):
            found |= _find(name, item, depth - 1)
    return found


def _lists_of(holder: Any) -> _Lists:
    if not (has_own_attributes(holder) and _may_shuffle(holder.__class__)):
        return {}
    if id(holder) not in _known:
        with contextlib.suppress(TypeError):  # it allows no weak reference
            weakref.finalize(holder, _known.pop, id(holder), None)
            _known[id(holder)] = {
                path: pair
                for name, value in vars(holder).items()
                for path, pair in _find(f".{name}", value, _DEEPEST).items()
            }
    return _known.get(id(holder), {})


def note_first_orders(holders: Iterable[Any]) -> None:
    for holder in holders:
        _lists_of(holder)


def _keys(items: Any) -> NDArray[Any]:
    return np.fromiter(map(id, items), np.uintp) if isinstance(items, list) else items


def _places(items: Any, first: Any) -> NDArray[Any] | None:
    """None if the order is the first one, or the items are others."""
    now, then = _keys(items), _keys(first)
    if len(now) != len(then) or np.array_equal(now, then):
        return None
    places = np.empty(len(now), "<u4")
    places[np.argsort(now, kind="stable")] = np.argsort(then, kind="stable")
    return places if np.array_equal(then[places], now) else None


class ShuffledLists:
    def __init__(self, holders: Iterable[tuple[str, Any]]) -> None:
        self._lists = {
            path + name: pair
            for path, holder in holders
            for name, pair in _lists_of(holder).items()
        }

    def capture(self) -> dict[str, Orders]:
        """The "orders" field of a mark or of held state, if there is any such list."""
        orders = {
            path: {"places": places.tobytes(), "checksum": _checksums.of_column(first)}
            for path, (items, first) in self._lists.items()
            if (places := _places(items, first)) is not None
        }
        return {"orders": orders} if self._lists else {}

    def restore(self, fields: dict[str, Any]) -> None:
        if (orders := fields.get("orders")) is None:
            return
        for path, (items, first) in self._lists.items():
            if path not in orders:
                if _places(items, first) is not None:
                    items[:] = first
                continue
            places = np.frombuffer(orders[path]["places"], "<u4")
            if len(places) != len(first) or _checksums.of_column(first) != orders[path]["checksum"]:
                raise ValueError(
                    f"cannot resume: {path} is shuffled in place, and began with other items, or "
                    "another order, in the run or on the rank that saved this state. Build it in "
                    "the same way, or shuffle a copy of it."
                )
            items[:] = [first[p] for p in places] if isinstance(first, list) else first[places]
