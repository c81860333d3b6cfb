"""A job, written once into shared memory for processes that cannot inherit it."""

from __future__ import annotations

import contextlib
import gc
import io
import itertools
import marshal
import mmap
import multiprocessing
import os
import pickle
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing import context, reduction
from typing import Any

import numpy as np

from . import descriptors
from .memory import Bytes, Mapping, nameless_file, round_up, write_at
from .pickling import PROTOCOL, Reducers, bytes_of, rebuild_storage, reduce_array, set_aside

_ALIGNMENT_BYTES = 64
_MIN_LONG_LIST = 4096
_IMMUTABLE = {str, bytes, int, float, bool, type(None)}

_inherited_fds: Sequence[int] = ()


@dataclass
class _InheritedFd:
    index: int

    def detach(self) -> int:
        return _inherited_fds[self.index]


class _Spawning:
    """What multiprocessing's locks, queues and shared values expect while a child is started."""

    DupFd = _InheritedFd

    def __init__(self) -> None:
        self.files: list[io.FileIO] = []

    def duplicate_for_child(self, fd: int) -> int:
        self.files.append(descriptors.adopt_file(os.dup(fd)))
        return len(self.files) - 1


class _JobPickler(pickle.Pickler):
    def __init__(self, stream: io.BufferedWriter) -> None:
        self.large: list[memoryview] = []
        self.lists: list[list[Any]] = []
        self._list_numbers: dict[int, int] = {}
        self.modules: dict[str, None] = {}
        super().__init__(stream, PROTOCOL, buffer_callback=partial(set_aside, self.large))
        reducers: Reducers = dict(reduction.ForkingPickler(io.BytesIO()).dispatch_table)
        reducers[np.ndarray] = reduce_array
        if torch := sys.modules.get("torch"):
            # PyTorch would move every tensor into /dev/shm. Only those already there stay shared.
            share = reducers[torch.UntypedStorage]
            reducers[torch.UntypedStorage] = lambda storage: (
                share(storage)
                if storage.device.type != "cpu" or storage.is_shared()
                else (rebuild_storage, (bytes_of(storage, storage.nbytes()),))
            )
        self.dispatch_table = reducers

    def persistent_id(self, value: Any) -> int | None:
        """Sets long lists of immutable values aside for marshal.

        Pickle enters every string in a table, which is most of its time on such a list. Marshal
        enters only those that have a second reference.
        """
        if type(value) is not list or len(value) < _MIN_LONG_LIST:
            return None
        if id(value) not in self._list_numbers:
            kinds = set(map(type, value))
            if kinds == {tuple}:
                kinds = set(map(type, itertools.chain.from_iterable(value)))
            if not kinds <= _IMMUTABLE:
                return None
            self._list_numbers[id(value)] = len(self.lists)
            self.lists.append(value)
        return self._list_numbers[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            self.modules[value.__module__] = None
        return NotImplemented


class _JobUnpickler(pickle.Unpickler):
    def __init__(self, stream: Any, arrays: list[Bytes], lists: list[list[Any]]) -> None:
        super().__init__(stream, buffers=arrays)
        self._lists = lists

    def persistent_load(self, pid: Any) -> Any:
        return self._lists[pid]


def _append_all(file: io.FileIO, parts: Iterable[bytes | memoryview]) -> list[tuple[int, int]]:
    """The offset and size of each part."""
    places = []
    for part in parts:
        offset = round_up(os.fstat(file.fileno()).st_size, _ALIGNMENT_BYTES)
        write_at(file.fileno(), part, offset)
        places.append((offset, len(part)))
    return places


@dataclass
class PickledJob:
    """A job, pickled once for any number of processes.

    Its descriptors are a file with the pickle and then the long lists, which is needed only for
    loading; a file with the large arrays; and those that objects in the job pass on.
    """

    lists: list[tuple[int, int]]
    arrays: list[tuple[int, int]]
    modules: list[str]  # what loading it will import

    @staticmethod
    def dump(job: object) -> tuple[PickledJob, list[io.FileIO]]:
        """The caller closes the files."""
        spawning = _Spawning()
        files = spawning.files
        context.set_spawning_popen(spawning)  # type: ignore[arg-type]
        try:
            files.extend(descriptors.adopt_file(nameless_file(name)) for name in ("job", "arrays"))
            with open(files[0].fileno(), "wb", closefd=False) as stream:
                pickler = _JobPickler(stream)
                pickler.dump(job)
            lists = _append_all(files[0], map(marshal.dumps, pickler.lists))
            arrays = _append_all(files[1], pickler.large)
        except BaseException:
            descriptors.close_all(files)
            raise
        finally:
            context.set_spawning_popen(None)
        return PickledJob(lists, arrays, [name for name in pickler.modules if name]), files

    def load(self, fds: Sequence[int]) -> Any:
        """Takes over `fds`. The arrays are mapped copy-on-write, so all processes share them."""
        global _inherited_fds
        _inherited_fds = fds
        arrays = []
        if self.arrays:
            mapping = Mapping(fds[1], 0, os.fstat(fds[1]).st_size, shared=False)
            arrays = [mapping.view(*place) for place in self.arrays]
        was_collecting = gc.isenabled()
        gc.disable()  # it would walk the growing dataset again and again
        try:
            # Mapped, because other processes share the descriptor's position.
            with mmap.mmap(fds[0], 0, access=mmap.ACCESS_READ) as stream, inheriting():
                with memoryview(stream) as memory:
                    lists = [marshal.loads(memory[at : at + size]) for at, size in self.lists]
                return _JobUnpickler(stream, arrays, lists).load()
        finally:
            os.close(fds[0])
            os.close(fds[1])
            if was_collecting:
                gc.enable()


@contextlib.contextmanager
def inheriting() -> Iterator[None]:
    """Tells multiprocessing that this process is still starting, so it may not start others."""
    process: Any = multiprocessing.current_process()
    process._inheriting = True
    try:
        yield
    finally:
        del process._inheriting
