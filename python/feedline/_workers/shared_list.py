"""SharedList: a read-only sequence in flat shared memory.

Reading a Python object writes its reference count, so a forked worker slowly copies every page of
a list that it reads. Here the items are columns in one shared file, and each read makes a new
object. The file has no header: the column objects, which are pickled beside it, describe it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import mmap
import operator
import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import context, reduction
from typing import Any, Self, TypeVar, overload

import numpy as np

from .memory import nameless_file, round_up, write_at

_T = TypeVar("_T")
_Reader = Callable[[int], Any]

_ITEMS_PER_WRITE = 1 << 14
_PLAIN_NUMBERS = {int: "q", float: "d", bool: "?"}
_LEAVES = (str, bytes, int, float, complex, type(None), np.number, np.bool_)
# A pickle that holds the items themselves may be stored, so it names its layout.
_FORMAT_VERSION = 1


class _Writer:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.size_bytes = 0

    def append(self, data: bytes | memoryview) -> None:
        write_at(self.fd, data, self.size_bytes)
        self.size_bytes += len(data)

    def append_array(self, array: np.ndarray[Any, Any]) -> _Numbers:
        self.size_bytes = start = round_up(self.size_bytes, 16)
        self.append(array.view(np.uint8).data)
        return _Numbers(start, len(array), array.dtype.char)


@dataclass
class _Numbers:
    start: int
    count: int
    code: str
    are_numpy: bool = False

    def view(self, memory: mmap.mmap) -> Any:
        array = np.frombuffer(memory, self.code, self.count, self.start)
        return array if self.are_numpy else array.data

    def reader(self, memory: mmap.mmap) -> _Reader:
        read: _Reader = self.view(memory).__getitem__
        return read


@dataclass
class _Strings:
    """Items of any length, end to end. Item i runs from bounds[i] to bounds[i + 1] in the file."""

    bounds: _Numbers
    holds: str  # "bytes", "text" or "pickles"

    def reader(self, memory: mmap.mmap) -> _Reader:
        bounds = self.bounds.view(memory)
        if self.holds == "bytes":
            return lambda i: memory[bounds[i] : bounds[i + 1]]
        if self.holds == "text":
            return lambda i: memory[bounds[i] : bounds[i + 1]].decode("utf-8", "surrogatepass")
        return lambda i: pickle.loads(memory[bounds[i] : bounds[i + 1]])


@dataclass
class _Records:
    """Tuples, named tuples or dicts that all have the same fields, as one column a field."""

    kind: Any
    keys: list[Any] | None  # of dicts
    columns: list[_Column]

    def reader(self, memory: mmap.mmap) -> _Reader:
        readers = [column.reader(memory) for column in self.columns]
        if self.keys is not None:
            named = list(zip(self.keys, readers, strict=True))
            return lambda i: {key: read(i) for key, read in named}
        make = tuple if self.kind is tuple else self.kind._make
        return lambda i: make([read(i) for read in readers])


_Column = _Numbers | _Strings | _Records


def _write_column(values: list[Any], writer: _Writer) -> _Column:
    kinds = set(map(type, values))
    kind: Any = kinds.pop() if len(kinds) == 1 else object
    if kind is bytes:
        return _write_strings(values, "bytes", writer)
    if kind is str:
        return _write_strings((v.encode("utf-8", "surrogatepass") for v in values), "text", writer)
    if kind in _PLAIN_NUMBERS:
        with contextlib.suppress(OverflowError):  # integers past 64 bits are pickled
            return writer.append_array(np.array(values, _PLAIN_NUMBERS[kind]))
    elif issubclass(kind, np.generic) and np.dtype(kind).kind in "biufc":
        return dataclasses.replace(writer.append_array(np.array(values, kind)), are_numpy=True)
    elif kind is dict:
        keys = list(values[0])
        if all(list(value) == keys for value in values):
            return _Records(dict, keys, _write_fields(values, keys, writer))
    elif issubclass(kind, tuple):
        width = len(values[0])
        if (kind is tuple or hasattr(kind, "_make")) and set(map(len, values)) == {width}:
            return _Records(kind, None, _write_fields(values, range(width), writer))
    return _write_strings(itertools.starmap(_pickled, enumerate(values)), "pickles", writer)


def _write_fields(values: list[Any], keys: Iterable[Any], writer: _Writer) -> list[_Column]:
    return [_write_column(list(map(operator.itemgetter(key), values)), writer) for key in keys]


def _write_strings(strings: Iterable[bytes], holds: str, writer: _Writer) -> _Strings:
    lengths = [np.array([writer.size_bytes], np.uint64)]
    rest = iter(strings)
    while run := list(itertools.islice(rest, _ITEMS_PER_WRITE)):
        lengths.append(np.fromiter(map(len, run), np.uint64, len(run)))
        writer.append(b"".join(run))
    bound_type = np.uint32 if writer.size_bytes < 1 << 32 else np.uint64
    return _Strings(writer.append_array(np.concatenate(lengths).cumsum(dtype=bound_type)), holds)


def _pickled(index: int, value: object) -> bytes:
    _check(index, value)
    return pickle.dumps(value, 5)


def _check(index: int, value: object) -> None:
    parts: Iterable[object]
    if isinstance(value, _LEAVES):
        return
    if isinstance(value, tuple | list):
        parts = value
    elif isinstance(value, dict):
        parts = value.values()
    elif dataclasses.is_dataclass(value):
        parts = (getattr(value, field.name) for field in dataclasses.fields(value))
    else:
        raise TypeError(
            f"item {index} holds a {type(value).__name__}, but a SharedList takes only strings, "
            "bytes, numbers and None, and tuples, lists, dicts and dataclasses of them"
        )
    for part in parts:
        _check(index, part)


class SharedList(Sequence[_T]):
    """A read-only sequence of `items` that all worker processes read from one copy.

    Items are strings, bytes, numbers and None, or tuples, lists, dicts and dataclasses of those.
    Each read gives a new object, and a slice gives a list. Items of one shape are stored as
    columns, at 4 bytes a string beside its text and 8 a number. Others are pickled one by one.

    A process that `multiprocessing` starts, PyTorch's workers included, gets it as a handle,
    whatever its size. Any other pickle holds the items. It keeps two file descriptors open.
    """

    __module__ = "feedline"
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, items: Iterable[_T] = ()) -> None:
        values = items if type(items) is list else list(items)
        writer = _Writer(self._own(nameless_file("list")))
        self._attach(len(values), _write_column(values, writer))

    def _own(self, fd: int) -> int:
        self._fd = fd
        weakref.finalize(self, os.close, fd).atexit = False
        return fd

    def _attach(self, length: int, column: _Column) -> None:
        if os.fstat(self._fd).st_size == 0:
            os.ftruncate(self._fd, 1)  # an empty file cannot be mapped
        self._length = length
        self._column = column
        self._memory = mmap.mmap(self._fd, 0, access=mmap.ACCESS_READ)
        self._read = column.reader(self._memory)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> list[_T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if type(index) is not int:
            if isinstance(index, slice):
                return list(map(self._read, range(self._length)[index]))
            index = operator.index(index)
        if 0 <= index < self._length:
            return self._read(index)
        if -self._length <= index < 0:
            return self._read(index + self._length)
        raise IndexError(f"index {index} is out of range for a SharedList of {self._length} items")

    def __iter__(self) -> Iterator[_T]:
        return map(self._read, range(self._length))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SharedList | list):
            return NotImplemented
        return self is other or (len(self) == len(other) and all(map(operator.eq, self, other)))

    def __repr__(self) -> str:
        return f"<SharedList of {self._length:,} items in {len(self._memory):,} bytes>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> tuple[int, int, _Column, Any]:
        is_spawning = context.get_spawning_popen() is not None
        contents = reduction.DupFd(self._fd) if is_spawning else self._memory[:]
        return _FORMAT_VERSION, self._length, self._column, contents

    def __setstate__(self, state: tuple[int, int, _Column, Any]) -> None:
        version, length, column, contents = state
        if version != _FORMAT_VERSION:
            raise pickle.UnpicklingError(
                f"this SharedList has format {version}, and this release of Feedline reads "
                f"format {_FORMAT_VERSION}"
            )
        if isinstance(contents, bytes):
            write_at(self._own(nameless_file("list")), contents, 0)
        else:
            os.set_inheritable(self._own(contents.detach()), False)
        self._attach(length, column)
