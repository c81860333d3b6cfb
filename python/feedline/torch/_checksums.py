"""Cheap checksums, by which a resumed run knows that it has the data of the run that saved.

They are part of the saved state. They leave out what differs between machines with the same data:
a file's folder, and the last bits of a float.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedline._base.values import size_of

_MOST_VALUES = 512  # of one array
_MOST_FLOATS = 64
_MOST_LEAVES = 512
_MOST_ROWS = 128
_MOST_BYTES = 256


def of_indices(indices: Any) -> int | None:
    """None for indices, such as arbitrary objects, that may print otherwise in another run."""
    try:
        plain = np.asarray(indices)
    except (TypeError, ValueError, RuntimeError):
        return None
    return zlib.crc32(repr(plain.tolist()).encode()) if plain.dtype.kind in "iuUS" else None


def _some(array: NDArray[Any], most: int) -> NDArray[Any]:
    stride = (array.size // most) | 1  # odd, so that it does not stay in one column
    return array.reshape(-1)[::stride] if array.flags.c_contiguous else array.flat[::stride]


def of_batch(batch: Any) -> tuple[int, int]:
    """Of its labels (whole numbers and texts), and of its measurements (floats and pixels)."""
    labels = measurements = 0
    leaves = [batch]
    for value in itertools.islice(leaves, _MOST_LEAVES):
        if isinstance(value, torch.Tensor):
            value = _as_array(value)
        if isinstance(value, int):
            labels = zlib.crc32(b"%x " % value, labels)
        elif isinstance(value, str):
            name = value[-_MOST_BYTES:].rpartition("/")[2]
            labels = zlib.crc32(name.encode("utf-8", "surrogatepass"), labels)
        elif isinstance(value, bytes):
            labels = zlib.crc32(value[-_MOST_BYTES:], labels)
        elif isinstance(value, float | np.ndarray | np.generic):
            array = np.asarray(value)
            if array.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    bits = _some(array, _MOST_FLOATS).astype("<f4").view("<u4") >> 12
                measurements = zlib.crc32(bits.tobytes(), measurements)
            elif array.dtype == np.uint8 and array.ndim > 2:
                measurements = zlib.crc32(_some(array, _MOST_VALUES).tobytes(), measurements)
            elif array.dtype.kind in "biu":
                labels = zlib.crc32(_some(array, _MOST_VALUES).tobytes(), labels)
            elif array.dtype.kind in "OSU":
                leaves += _some(array, _MOST_FLOATS).tolist()
        elif isinstance(value, list | tuple):
            leaves += value[: _MOST_LEAVES // 2]
        elif isinstance(value, Mapping):
            leaves += itertools.islice(value.values(), _MOST_LEAVES // 2)
        elif hasattr(type(value), "__fspath__"):
            leaves.append(value.__fspath__())
        elif hasattr(type(value), "__dataclass_fields__"):
            leaves += [getattr(value, name, None) for name in value.__dataclass_fields__]
    return labels, measurements


def _as_array(tensor: torch.Tensor) -> NDArray[Any] | None:
    try:
        if tensor.dtype == torch.bfloat16 and tensor.is_cpu:
            return tensor.detach().flatten()[:: tensor.numel() // _MOST_FLOATS | 1].float().numpy()
        return tensor.detach().numpy()
    except (TypeError, RuntimeError):  # on a device, sparse or the like
        return None


def of_column(column: Any) -> list[int] | None:
    stride = len(column) // _MOST_ROWS + 1
    if isinstance(column, np.memmap):
        return None  # reading it may wait for a disk
    if isinstance(column, np.ndarray | torch.Tensor):
        return list(of_batch(column))
    rows = (
        column.iloc[::stride].to_numpy().tolist() if hasattr(column, "iloc") else column[::stride]
    )
    is_cache = any(row is None for row in rows)
    return None if is_cache else list(of_batch(list(rows)))


def _is_column(value: object) -> bool:
    kinds = (list, tuple, range, np.ndarray, torch.Tensor)
    return isinstance(value, kinds) or hasattr(type(value), "iloc")


def of_rows(members: Iterable[tuple[str, Any]]) -> dict[str, list[int]]:
    """Of the lists, arrays and frames with an item for each row of a dataset among `members`."""
    found = {}
    for path, holder in members:
        if path != "dataset" and not isinstance(holder, torch.utils.data.Dataset):
            continue
        named = {f"{path}.{k}": value for k, value in getattr(holder, "__dict__", {}).items()}
        if isinstance(holder, torch.utils.data.TensorDataset):
            named = {f"{path}.tensors[{i}]": value for i, value in enumerate(holder.tensors)}
        columns = {name: v for name, v in (named or {path: holder}).items() if _is_column(v)}
        rows = size_of(holder) if columns else None
        for name, column in columns.items():
            if rows and size_of(column) == rows and (checksum := of_column(column)):
                found[name] = checksum
    return found
