"""From the parts that workers sent to a batch in this process's own, reused memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline import _core
from feedline._base.values import map_triples

if TYPE_CHECKING:
    from feedline._core import Batch, DatasetHandle, LoaderHandle
    from feedline._pipeline.dataset import Dataset
    from feedline._pipeline.process_steps import _Raised

    from ._actor import Part

Indices = NDArray[np.int64]
_LEAST_POOLED_BYTES = 64 << 10
_FIRST = np.zeros(1, np.int64)


@dataclass
class Made:
    batch: Batch
    size: int
    costs: list[bytes]
    errors: list[bytes]
    cause: _Raised | None
    notices: list[str]
    sent_bytes: int
    size_bytes: int


def _size(part: Part) -> int:
    ids = part.batch[0]["__id__"]
    assert isinstance(ids, tuple)
    return ids[1][0]


def _bytes(value: Any) -> int:
    if isinstance(value, list | dict):
        return sum(map(_bytes, value.values() if isinstance(value, dict) else value))
    return memoryview(value[2]).nbytes if isinstance(value, tuple) else len(value or "")


def _row_types(part: Part) -> dict[str, object]:
    fields = part.batch[0].items()
    return {name: (v[0], v[1][1:]) if isinstance(v, tuple) else list for name, v in fields}


class Assembly:
    def __init__(self, loader: LoaderHandle, finish: Dataset | None, skips: bool) -> None:
        self._loader = loader
        self._finish = finish
        self._skips = skips

    def keep_buffers(self, idle_bytes: int) -> None:
        _core.keep_buffers(self._loader, idle_bytes)

    def _gather(self, finish: DatasetHandle | None, size: int, parts: Any) -> Any:
        return _core.gather(self._loader, finish, size, tuple(parts))[0]["rows"]

    def _own(self, item: Any) -> Any:
        """Ray's memory is read-only, and holding on to it would fill the object store."""
        if isinstance(item[2], bytes):
            return item
        name, shape, data = item
        if data.nbytes < _LEAST_POOLED_BYTES:
            return name, shape, bytearray(data)
        return name, shape, self._gather(None, 1, [(("uint8", (1, data.nbytes), data), _FIRST)])[2]

    def _field(self, name: str, parts: Sequence[Part], places: list[Indices], size: int) -> Any:
        pairs = [(part.batch[0][name], at) for part, at in zip(parts, places, strict=True)]
        if isinstance(pairs[0][0], tuple):
            if len(parts) == 1 and pairs[0][0][1][:1] != (size,):  # the batch's, with no rows
                return self._own(pairs[0][0])
            finish = self._finish._handle if self._finish is not None and name == "image" else None
            return self._gather(finish, size, pairs)
        items: list[Any] = [None] * size
        for values, at in pairs:
            assert isinstance(values, list)
            for place, item in zip(at.tolist(), values, strict=True):
                items[place] = map_triples(self._own, item)
        return items

    def _places(self, parts: Sequence[Part], picks: Sequence[Indices]) -> list[Indices] | None:
        if len(parts) == 1:
            return [np.arange(_size(parts[0]), dtype=np.int64)]
        kept = [
            np.delete(own, [failure[0] for failure in part.failures]) if self._skips else own
            for part, own in zip(parts, picks, strict=True)
        ]
        # A part that lost all its samples got a filler, which the whole batch would not have.
        if any(len(own) != _size(part) for part, own in zip(parts, kept, strict=True)):
            return None
        if any(_row_types(part) != _row_types(parts[0]) for part in parts[1:]):
            return None
        order = np.sort(np.concatenate(kept))
        return [np.searchsorted(order, own).astype(np.int64, copy=False) for own in kept]

    def join(self, parts: Sequence[Part], picks: Sequence[Indices]) -> Made | None:
        """None if only the whole batch, made in one place, can tell what the result is."""
        places = self._places(parts, picks)
        if places is None:
            return None
        size = sum(map(len, places))
        first = next(part for part, at in zip(parts, places, strict=True) if at[0] == 0)
        names, epoch, position, _ = first.batch
        fields = {name: self._field(name, parts, places, size) for name in names}
        failures = sorted(
            (
                (failure[1][2], message, failure[2], part.cause)
                for part in parts
                for failure, message in zip(part.failures, part.batch[3], strict=True)
            ),
            key=lambda failure: failure[0],
        )
        return Made(
            (fields, epoch, position, [failure[1] for failure in failures]),
            size,
            [part.costs for part in parts],
            [failure[2] for failure in failures],
            failures[-1][3] if failures else None,
            [notice for part in parts for notice in part.notices],
            sum(_bytes(value) for part in parts for value in part.batch[0].values()),
            sum(map(_bytes, fields.values())),
        )
