"""Digests of fields, which let passes be compared, and the moments of images."""

from __future__ import annotations

import dataclasses
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._base.values import as_numbers, encode, hash64, is_tensor
from feedline._tools.check.report import Channels

Digests = NDArray[np.uint64]

_TARGET_NAMES = ("label", "labels", "target", "targets", "y", "cls", "class", "1")
_MOST_TUPLE_FIELDS = 16
_CHUNK_NUMBERS = 1 << 17
_ODD = np.uint64(0x9E3779B97F4A7C15)


def fields_of(sample: Any) -> dict[str, Any]:
    """Named as `from_python` names them. A dict inside adds its own, such as "1.boxes"."""
    if dataclasses.is_dataclass(sample) and not isinstance(sample, type):
        sample = {each.name: getattr(sample, each.name) for each in dataclasses.fields(sample)}
    elif isinstance(sample, tuple | list) and len(sample) <= _MOST_TUPLE_FIELDS:
        is_plain = isinstance(sample, list) and all(isinstance(x, int | float) for x in sample)
        names = getattr(sample, "_fields", range(len(sample)))
        sample = {"value": sample} if is_plain else dict(zip(names, sample, strict=True))
    elif not isinstance(sample, Mapping):
        sample = {"value": sample}
    fields = {}
    for name, value in sample.items():
        if isinstance(value, Mapping) and len(value) <= _MOST_TUPLE_FIELDS:
            fields.update({f"{name}.{inner}": item for inner, item in value.items()})
        else:
            fields[str(name)] = value
    return fields


def is_target(name: str, targets: Sequence[str] | None) -> bool:
    names = _TARGET_NAMES if targets is None else targets
    return name in names or name.partition(".")[0] in names


def numbers_of(value: Any) -> NDArray[Any] | None:
    """A number, an array, a dense tensor or a Pillow image, as an array."""
    if is_tensor(value):
        if str(value.layout) != "torch.strided" or value.is_nested or value.is_quantized:
            return None
    elif not isinstance(value, int | float) and not hasattr(type(value), "__array_interface__"):
        return None
    found = as_numbers(value)
    if found is not None and found[0] == "bfloat16":
        return np.asarray(found[1].astype(np.int32) << 16).view(np.float32)
    return None if found is None else found[1]


def has_rows(value: Any, count: int) -> bool:
    """Whether a field of a batch has one item for each of its samples."""
    is_listed = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return is_listed and len(value) == count


def digest_rows(rows: NDArray[Any]) -> Digests:
    """One for each row. Equal numbers give equal digests, whatever their types."""
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    bits = (flat.astype(np.float64) + 0.0).view(np.uint64)
    if flat.dtype.kind in "iu" and flat.itemsize == 8:  # what a double cannot hold
        bits += (flat.astype(np.uint64) & np.uint64(0x7FF)) * (np.abs(flat) >= 2**53)
    bits += np.arange(1, flat.shape[1] + 1, dtype=np.uint64) * _ODD
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _ODD
    digests: Digests = bits.sum(axis=1, dtype=np.uint64)
    return digests


def digest(value: Any, *, by_value: bool = False) -> int:
    """0 for what it cannot look into. `by_value` agrees with `digest_rows`, and is slower."""
    if isinstance(value, str | bytes | bytearray):
        return hash64(encode(value) if isinstance(value, str) else value)
    if isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        value = np.array(value)
    if (array := numbers_of(value)) is not None:
        if by_value:
            return int(digest_rows(array[None])[0])
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        return hash64(bytes(data)) if array.nbytes <= 1024 else zlib.crc32(data)
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        return hash64(repr([digest(item, by_value=by_value) for item in value]).encode())
    return 0


def digest_items(items: Any) -> Digests:
    return np.array([digest(item, by_value=True) for item in items], np.uint64)


def type_of(value: Any) -> str:
    found = numbers_of(value)
    if found is None:
        return type(value).__name__
    return found.dtype.name + (str(list(found.shape)) if found.ndim else "")


def _chunks(rows: NDArray[Any]) -> Iterator[NDArray[np.float64]]:
    """Small enough to stay in the cache."""
    step = max(_CHUNK_NUMBERS // max(rows[0].size, 1), 1)
    return (rows[start : start + step].astype(np.float64) for start in range(0, len(rows), step))


class Moments:
    """Sums over the pixels of each field that looks like an image."""

    def __init__(self) -> None:
        # By field, channels and scale: the images, the pixels, the sums and the sums of squares.
        self._sums: dict[tuple[str, int, int], NDArray[np.float64]] = {}
        self.turned_images = 0  # decoded as stored, though their EXIF data would turn them

    def add(self, name: str, images: NDArray[Any]) -> None:
        """`images` is a batch of [C, H, W], [H, W, C] or [H, W], with up to 4 channels."""
        is_bytes = images.dtype == np.uint8
        if is_bytes and "mask" in name:  # those of three objects have the shape of an image
            return
        if images.ndim == 3 and name in ("image", "0") and (is_bytes or name == "image"):
            images = images[:, None]
        if images.ndim != 4 or not images.size or not (is_bytes or images.dtype.kind == "f"):
            return
        count, first, _, last = images.shape
        is_planar = first in (1, 3) or last > 4
        channels = first if is_planar else last
        if channels > 4 or images[0].size < 4 * channels:
            return
        key = name, channels, 255 if is_bytes else 1
        sums = self._sums.setdefault(key, np.zeros((4, channels)))
        sums[:2] += [[count], [images.size // channels]]
        with np.errstate(all="ignore"):
            if is_planar:
                for chunk in _chunks(images.reshape(count, channels, -1)):
                    sums[2:] += chunk.sum(axis=(0, 2)), np.einsum("icj,icj->c", chunk, chunk)
                return
            # Down the columns first, as NumPy is slow along an axis of three.
            for chunk in _chunks(images.reshape(count * first, -1)):
                columns = np.stack([chunk.sum(axis=0), np.einsum("ij,ij->j", chunk, chunk)])
                sums[2:] += columns.reshape(2, -1, channels).sum(axis=1)

    def cleared(self) -> Moments:
        self._sums.clear()
        self.turned_images = 0
        return self

    def results(self) -> Iterator[Channels]:
        for (name, _, scale), (images, pixels, total, squares) in self._sums.items():
            with np.errstate(all="ignore"):
                mean = total / pixels
                std = np.sqrt(np.maximum(squares / pixels - mean**2, 0))
            means, stds = (tuple((values / scale).tolist()) for values in (mean, std))
            yield Channels(name, int(images[0]), scale, means, stds)
