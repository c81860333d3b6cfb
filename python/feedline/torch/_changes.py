"""Tells what the program has changed in a dataset since persistent workers got their copies."""

from __future__ import annotations

import io
import mmap
import pickle
import zlib
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline._base.values import have_same_items, is_tensor
from feedline._pipeline.objects import has_own_attributes, is_data, members_of, walk

from ._objects import DatasetObjects
from ._randomness import capture, was_seeded

# Starting new workers is quicker than reading more than this.
_MOST_BYTES = 1 << 30
_SCALARS = (str, bytes, int, float, bool, type(None), np.generic)


class Edit(NamedTuple):
    """A new value for an attribute, which a running worker can take over."""

    path: str  # of the object
    name: str
    value: Any


def _is_constant(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return type(value) in _SCALARS or isinstance(value, np.number)


def _is_same(first: object, second: object) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    return _is_constant(first) and _is_constant(second) and bool(first == second)


def _is_shared(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap) or (is_tensor(array) and array.is_shared())


class _TooLargeError(Exception):
    pass


class _Hasher(io.RawIOBase):
    """Checksums of contents, up to _MOST_BYTES in all."""

    def __init__(self) -> None:
        self._left_bytes, self._checksum = _MOST_BYTES, 0

    def write(self, data: Any) -> int:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self._left_bytes -= view.nbytes
        if self._left_bytes < 0:
            raise _TooLargeError
        self._checksum = zlib.crc32(view, self._checksum)
        return view.nbytes

    def of(self, value: object) -> int | None:
        self._checksum = 0
        pickler = _Pickler(self, 5)
        pickler.fast = True  # its memo would make the bytes depend on which objects are shared
        try:
            pickler.dump(value)
        except _TooLargeError:
            raise
        except Exception:
            return None
        return self._checksum


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Leaves out the memory that workers share, or that cannot change."""
        if is_tensor(value):
            is_seen = value.is_cpu and value.layout is torch.strided and not value.is_shared()
            content = value.detach().reshape(-1).view(torch.uint8).numpy() if is_seen else None
            return tuple, ((tuple(value.shape), content),)
        if isinstance(value, np.ndarray):
            is_constant = not value.flags.writeable and not isinstance(value.base, np.ndarray)
            if is_constant or _is_shared(value):
                return tuple, (value.shape,)
        return NotImplemented


class DatasetRecord:
    """The dataset and the collate_fn as they are now."""

    def __init__(self, dataset: Any, collate_fn: Any) -> None:
        objects = DatasetObjects(dataset, collate_fn)
        self._roots, self._generators = (dataset, collate_fn), objects.generators
        self._states = capture(self._generators)
        self._attributes: list[tuple[str, Any, dict[str, Any]]] = []
        self._members: list[tuple[Any, list[tuple[str, Any]]]] = []
        self._copies: list[tuple[Any, list[Any]]] = []
        self._bulk: list[Any] = []
        for path, value in objects.members:
            self._add(path, value)
        self._checksums = self._hash()

    def _add(self, path: str, value: Any) -> None:
        if isinstance(value, np.ndarray | torch.Tensor | bytearray) or hasattr(type(value), "iloc"):
            self._bulk.append(value)
        elif is_data(value):
            is_flat = isinstance(value, list | tuple) and all(
                map(_is_constant, value[:: len(value) // 64])
            )
            if not is_flat:
                self._bulk.append(value)
            elif isinstance(value, list):
                self._copies.append((value, list(value)))
        elif has_own_attributes(value) and not isinstance(value, dict | list):
            if not type(value).__module__.startswith("pandas."):  # their caches come and go
                self._attributes.append((path, value, dict(vars(value))))
        else:
            self._members.append((value, self._members_of(value)))

    @staticmethod
    def _members_of(value: Any) -> list[tuple[str, Any]]:
        members = members_of("", value, through_code=True)
        # Pickling and typing add caches to a class.
        return [each for each in members if not (isinstance(value, type) and "__" in each[0])]

    def _hash(self) -> list[int | None] | None:
        try:
            return list(map(_Hasher().of, self._bulk))
        except _TooLargeError:
            return None

    def seeded_generators(self) -> list[str]:
        """Those that the program has seeded or replaced."""
        held = DatasetObjects(*self._roots).generators if self._generators else {}
        now = capture(self._generators)
        return [
            name
            for name, generator in self._generators.items()
            if held.get(name) is not generator or was_seeded(self._states[name], now[name])
        ]

    def edits(self) -> list[Edit] | None:
        """What has changed since the last call, or None if that takes new workers."""
        if self._checksums is None or self.seeded_generators() or not self._has_same_members():
            return None
        edits = []
        for path, holder, before in self._attributes:
            now = dict(vars(holder))
            changes = {
                k: v for k, v in now.items() if k not in before or not _is_same(before[k], v)
            }
            is_simple = all(_is_constant((v, before.get(k))) for k, v in changes.items())
            if not is_simple or before.keys() - now.keys():
                return None
            edits += [Edit(path, name, value) for name, value in changes.items()]
            before.update(changes)
        return edits if self._hash() == self._checksums else None

    def _has_same_members(self) -> bool:
        if not all(have_same_items(*pair) for pair in self._copies):
            return False
        for value, members in self._members:
            now = self._members_of(value)
            if [path for path, _ in now] != [path for path, _ in members]:
                return False
            if not all(_is_same(a[1], b[1]) for a, b in zip(now, members, strict=True)):
                return False
        return True


def apply(edits: list[Edit], dataset: Any, collate_fn: Any) -> bool:
    """In a worker. False if its copy lacks one of the objects."""
    roots = {"dataset": dataset, "collate_fn": collate_fn}
    holders = dict(walk(roots, through_code=True)) if edits else {}
    if not all(has_own_attributes(holders.get(edit.path)) for edit in edits):
        return False
    for path, name, value in edits:
        vars(holders[path])[name] = value
    return True
