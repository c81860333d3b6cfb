"""What one field of many samples is like, in about 100 bytes a sample."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._base.values import hash64
from feedline._tools.check.trace import Bound, Ids
from feedline._tools.check.values import Digests, digest, numbers_of

STATISTICS = ("mean", "deviation", *(f"mean of channel {index}" for index in range(4)))
_SKETCH_SIZE = 16
_SIGNS = 1 << 16


@functools.cache
def _signs() -> NDArray[np.float32]:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), _SIGNS)


def _sketch(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """A count sketch: two of them are about as far apart as their arrays are, in RMS."""
    sketch = np.zeros(_SKETCH_SIZE)
    for turn, start in enumerate(range(0, len(numbers), _SIGNS)):
        part = numbers[start : start + _SIGNS]
        signed = np.zeros(-(-len(part) // _SKETCH_SIZE) * _SKETCH_SIZE)
        np.multiply(part, np.roll(_signs(), 7 * turn)[: len(part)], signed[: len(part)])
        sketch += signed.reshape(-1, _SKETCH_SIZE).sum(axis=0)
    sketch /= max(len(numbers), 1) ** 0.5
    return sketch


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) != 3 or 0 in shape:
        return None
    return 0 if shape[0] in (1, 3) and shape[2] > 4 else 2 if shape[2] <= 4 else None


def _as_array(value: Any) -> tuple[str, NDArray[Any] | None]:
    """The name of the type, which is "int" or "float" for Python's numbers of no fixed width."""
    if type(value) in (list, tuple) and all(type(item) in (bool, int, float) for item in value):
        found = np.array(value)
    elif (numbers := numbers_of(value)) is None:
        return type(value).__name__, None
    elif type(value) in (bool, int, float):
        found = numbers
    else:
        is_bfloat16 = str(getattr(value, "dtype", "")).endswith("bfloat16")
        return "bfloat16" if is_bfloat16 else numbers.dtype.name, numbers
    name = {"b": "bool", "i": "int", "f": "float"}.get(found.dtype.kind)
    return (name, found) if name else (type(value).__name__, None)


class Summary:
    """Of one field. It has a row for each sample that has the field."""

    def __init__(self) -> None:
        self.types: set[str] = set()
        # By the number of dimensions: the least and the most of each.
        self.extents: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {}
        self.is_image = False
        self.is_exact = True  # it holds neither floats nor pixels, which may differ by rounding
        self._least, self._most = np.inf, -np.inf
        self._ids, self._digests, self._shapes = array("q"), array("Q"), array("q")
        self._numbers = array("f")

    def add(self, id: int, value: Any) -> None:
        name, found = _as_array(value)
        self._ids.append(id)
        self._shapes.append(0 if found is None else hash(found.shape))
        row = np.full(len(STATISTICS) + _SKETCH_SIZE, np.nan, np.float32)
        row[len(STATISTICS) :] = 0
        if found is None or found.size:  # an empty list has no type or shape to speak of
            self.types.add(name)
        if found is None:
            self._digests.append(digest(value, by_value=True))
        else:
            self._add_numbers(found, row)
        self._numbers.frombytes(row.tobytes())

    def _add_numbers(self, found: NDArray[Any], row: NDArray[np.float32]) -> None:
        numbers = found.astype(np.float64, order="C")
        exact = numbers + 0.0 if found.dtype.kind == "f" else found.astype(np.int64, order="C")
        axis = _channel_axis(found.shape)
        is_image = axis is not None and (found.dtype == np.uint8 or found.dtype.kind == "f")
        content = b"" if is_image else exact.tobytes()  # pixels are compared by their sketch
        self._digests.append(hash64(content))
        if not found.size:
            self._shapes[-1] = 0
            return
        least, most = self.extents.get(found.ndim, (found.shape, found.shape))
        self.extents[found.ndim] = (
            tuple(map(min, least, found.shape)),
            tuple(map(max, most, found.shape)),
        )
        self.is_exact &= found.dtype.kind != "f" and not is_image
        if not np.isfinite(numbers).all():
            numbers = np.nan_to_num(numbers, nan=-1e9, posinf=2e9, neginf=-2e9)
        else:
            self._least = min(self._least, numbers.min())
            self._most = max(self._most, numbers.max())
        with np.errstate(all="ignore"):
            row[:2] = numbers.mean(), numbers.std()
            if is_image and axis is not None:
                planes = np.moveaxis(numbers, axis, 0)
                row[2 : 2 + len(planes)] = [plane.mean() for plane in planes]
                self.is_image = True
            row[len(STATISTICS) :] = _sketch(numbers.reshape(-1))

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> Ids:
        return np.array(self._ids, np.int64)

    @property
    def digests(self) -> Digests:
        return np.array(self._digests, np.uint64) ^ np.array(self._shapes, np.int64).view(np.uint64)

    @property
    def statistics(self) -> NDArray[np.float32]:
        """A column for each of STATISTICS, with NaN where a sample has none."""
        return self._rows[:, : len(STATISTICS)]

    @property
    def span(self) -> float:
        return float(max(self._most - self._least, 0))

    @property
    def _rows(self) -> NDArray[np.float32]:
        return np.array(self._numbers, np.float32).reshape(len(self), -1)

    def describe_shape(self) -> str:
        def side(least: int, most: int) -> str:
            return str(least) if least == most else f"{least}..{most}"

        return " or ".join(f"[{', '.join(map(side, *each))}]" for each in self.extents.values())

    def matches(self, other: Summary) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows of each that have the same ids."""
        _, here, there = np.intersect1d(self.ids, other.ids, return_indices=True)
        return here, there

    def differing(self, other: Summary) -> Ids:
        """The ids whose values differ by more than rounding: for images, a level in RMS."""
        here, there = self.matches(other)
        if self.is_exact and other.is_exact:
            return np.asarray(self.ids[here][self.digests[here] != other.digests[there]], np.int64)
        own, theirs = self._rows[here].astype(np.float64), other._rows[there].astype(np.float64)
        distance = np.linalg.norm((own - theirs)[:, len(STATISTICS) :], axis=1)
        tolerance = 1e-5 * np.nan_to_num(np.hypot(own[:, 0], own[:, 1]))
        if self.is_image:
            tolerance = np.maximum(tolerance, self.span / 255)
        is_reshaped = np.array(self._shapes)[here] != np.array(other._shapes)[there]
        return np.asarray(self.ids[here][is_reshaped | (distance > tolerance)], np.int64)


class Survey:
    """The fields of one pass over samples, each with its id, or with 0 if they have none."""

    def __init__(self, samples: Iterable[tuple[int, Mapping[str, Any]]], bound: Bound) -> None:
        self.fields: dict[str, Summary] = {}
        self.ids: list[int] = []
        self.is_whole = False
        for id, sample in samples:
            if self.ids and bound.is_met(len(self.ids)):
                return
            self.ids.append(id)
            for name, value in sample.items():
                self.fields.setdefault(name, Summary()).add(id, value)
        self.is_whole = True
