"""Reads a PyTorch dataset in this process, and says where a sample failed."""

from __future__ import annotations

import bisect
import contextlib
import errno
import os
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import torch.utils.data as stock

from feedline import _core
from feedline._base.values import as_numbers, encode, to_native
from feedline._pipeline.contract import Contract
from feedline._tools.check.report import Unreadable, describe
from feedline._tools.check.trace import Ids
from feedline._tools.check.values import numbers_of

_DECODERS = ("PIL.", "torchvision.io", "cv2", "imageio", "soundfile", "torchaudio", "json")
_TRANSFORMS = ("torchvision.transforms", "albumentations", "kornia")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """As in a worker. On a busy machine, more make the work on one image many times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def source_ids(dataset: Any) -> Ids:
    """A Subset's samples keep their rows in the whole, as those of `select` do."""
    if type(dataset) is stock.Subset:
        return source_ids(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    return np.arange(len(dataset))


def classes_of(dataset: Any) -> list[str] | None:
    """As torchvision's datasets name them."""
    if type(dataset) is stock.Subset:
        return classes_of(dataset.dataset)
    names = getattr(dataset, "classes", None)
    is_named = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names or ()) if is_named else None


def _origin(dataset: Any, index: Any) -> tuple[Any, Any]:
    if not isinstance(index, int):
        return dataset, None
    if type(dataset) is stock.Subset and index < len(dataset):
        return _origin(dataset.dataset, int(dataset.indices[index]))
    if type(dataset) is stock.ConcatDataset and 0 <= index < len(dataset):
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return _origin(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return dataset, index


def _is_file(value: object) -> bool:
    """Text that names no file may be a sample's content."""
    return isinstance(value, str | os.PathLike) and os.path.lexists(value)


def _path(dataset: Any, index: int | None, error: BaseException | None) -> str | None:
    if isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike):
        return os.fsdecode(error.filename)
    for name in ("samples", "imgs", "paths", "files", "filenames", "image_paths"):
        items = getattr(dataset, name, None)
        if isinstance(items, list | tuple) and index is not None and 0 <= index < len(items):
            item = items[index]
            path = item[0] if isinstance(item, tuple | list) and item else item
            if _is_file(path):
                return os.fsdecode(path)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []
    for frame in frames[1:]:
        for name, value in frame.f_locals.items():
            if name != "self" and _is_file(value) and os.path.isfile(value):
                return os.fsdecode(value)
    return None


def _stage(dataset: Any, error: BaseException) -> str:
    """A dataset does all stages in one call, so the traceback has to tell them apart."""
    if isinstance(error, OSError) and error.errno:
        return "read"
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    transforms = [getattr(dataset, name, None) for name in ("transform", "target_transform")]
    codes = [getattr(each, "__code__", None) for each in transforms]
    is_in_transform = any(module.startswith(_TRANSFORMS) for module in modules) or any(
        frame.f_code in codes
        or any(each is not None and frame.f_locals.get("self") is each for each in transforms)
        for frame in frames
    )
    # Pillow decodes at first use, which may be inside a transform.
    if modules[-1].startswith(_DECODERS) and (isinstance(error, OSError) or not is_in_transform):
        return "decode"
    return "transform" if is_in_transform else "read"


def blame(dataset: Any, index: Any, row: int | None, error: BaseException | None) -> Unreadable:
    """With no `error`, the dataset returned None."""
    inner, place = _origin(dataset, index)
    path = _path(inner, place, error)
    if error is None:
        return Unreadable(row, path, "read", "the dataset returned None")
    return Unreadable(row, path, _stage(inner, error), describe(error))


def is_out_of_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def breach_of(contract: Contract, fields: Mapping[str, Any]) -> str | None:
    """Only the fields that the contract names are converted. Of the others, only names go."""
    native = []
    for name, value in fields.items():
        triple: Any = ("object", (), b"")
        is_numbers = name in contract.fields and numbers_of(value) is not None
        if is_numbers and (numbers := as_numbers(value)):
            triple = numbers[0], numbers[1].shape, np.ascontiguousarray(numbers[1])
        elif name in contract.fields and isinstance(value, str | bytes | bytearray):
            triple = to_native(value)
        if name in contract.fields or (0 < len(encode(name)) < 128 and not name.startswith("__")):
            native.append((encode(name), triple))
    return _core.find_breach(contract._handle, native)
