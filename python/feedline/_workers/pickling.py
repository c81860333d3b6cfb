"""How results and whole jobs are written for another process.

Large arrays and tensors travel beside the pickle, in shared memory that the reader views in place.
PyTorch is touched only if the program has imported it already.
"""

from __future__ import annotations

import contextlib
import copyreg
import gc
import importlib
import io
import multiprocessing
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing import context, reduction
from typing import Any

import numpy as np

from . import descriptors
from .blocks import MIN_BLOCK_BYTES, BlockReader, BlockWriter, Place
from .memory import Mapping, array_interface, nameless_file, round_up, write_at

_PROTOCOL = 5
_MAX_INLINE_PICKLE_BYTES = 32 << 10
_ALIGNMENT_BYTES = 64

Reducers = dict[type, Callable[[Any], Any]]


def _reduce_array(array: np.ndarray[Any, Any]) -> Any:
    # Protocol 5 would keep an array read-only, which multiprocessing's protocol 4 does not.
    if not (array.flags.writeable and array.flags.forc):
        array = array.copy(order="K" if array.flags.forc else "C")
    return array.__reduce_ex__(_PROTOCOL)


class _TorchMemory:
    """Lets NumPy view a dense tensor or a storage of any type, which .numpy() cannot."""

    def __init__(self, owner: Any, size_bytes: int) -> None:
        self._owner = owner
        self.__array_interface__ = array_interface(owner.data_ptr(), size_bytes)


def _bytes_of(owner: Any, size_bytes: int) -> pickle.PickleBuffer | bytes:
    if size_bytes == 0:
        return b""
    return pickle.PickleBuffer(np.asarray(_TorchMemory(owner, size_bytes)).data)


def _reduce_tensor(tensor: Any) -> Any:
    """Sends the elements alone, not the whole storage that a slice refers to."""
    torch = sys.modules["torch"]
    is_plain = (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
        and not (tensor.is_conj() or tensor.is_neg() or tensor.__dict__)
        and tensor.numel() > 0
    )
    if not is_plain:
        return tensor.__reduce_ex__(_PROTOCOL)
    if not tensor.is_contiguous():
        tensor = tensor.clone()  # dense, with its dimensions in the same order in memory
    layout = (str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.stride())
    return _rebuild_tensor, (_bytes_of(tensor, tensor.nbytes), *layout)


def _rebuild_tensor(data: Any, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    torch: Any = sys.modules.get("torch") or importlib.import_module("torch")
    flat = torch.frombuffer(data, dtype=getattr(torch, dtype))
    # A view, unlike what PyTorch's workers send, could not be detached in place.
    return flat if shape == flat.shape else flat.as_strided_(shape, strides)


def _rebuild_storage(data: Any) -> Any:
    torch: Any = importlib.import_module("torch")
    flat = torch.frombuffer(data, dtype=torch.uint8) if len(data) else torch.empty(0)
    return flat.untyped_storage()


def _reduce_result_storage(typed: Any) -> Any:
    """Serves tensors that pickle themselves, such as subclasses and sparse tensors."""
    storage = typed._untyped_storage
    if storage.device.type != "cpu":
        return typed.__reduce__()
    return _rebuild_typed_storage, (_bytes_of(storage, storage.nbytes()), typed.dtype)


def _rebuild_typed_storage(data: Any, dtype: object) -> Any:
    storage = _rebuild_storage(data)
    return sys.modules["torch"].TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _set_aside(large: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    """False for a buffer that leaves the pickle, as pickle's `buffer_callback` has it."""
    data = buffer.raw()
    if data.nbytes < MIN_BLOCK_BYTES:
        return True
    large.append(data)
    return False


# ---- Results ------------------------------------------------------------------------------------

# The pickle or its place, and the places of its large arrays.
Parcel = tuple[bytes | Place, list[Place]]


def _result_reducers() -> Reducers:
    reducers: Reducers = {**copyreg.dispatch_table, np.ndarray: _reduce_array}
    if torch := sys.modules.get("torch"):
        reducers[torch.Tensor] = _reduce_tensor
        reducers[torch.TypedStorage] = _reduce_result_storage
    return reducers


def pack(result: object, blocks: BlockWriter) -> Parcel:
    large: list[memoryview] = []
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, _PROTOCOL, buffer_callback=partial(_set_aside, large))
    pickler.dispatch_table = _result_reducers()
    pickler.dump(result)
    places = [blocks.lend(data) for data in large]
    if stream.tell() > _MAX_INLINE_PICKLE_BYTES:
        return blocks.lend(stream.getbuffer()), places
    return stream.getvalue(), places


def unpack(parcel: Parcel, blocks: BlockReader) -> Any:
    body, places = parcel
    buffers = [blocks.borrow(place) for place in places]
    return pickle.loads(
        body if isinstance(body, bytes) else blocks.borrow(body).data, buffers=buffers
    )


# ---- Jobs ---------------------------------------------------------------------------------------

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
        self.modules: dict[str, None] = {}
        super().__init__(stream, _PROTOCOL, buffer_callback=partial(_set_aside, self.large))
        reducers: Reducers = dict(reduction.ForkingPickler(io.BytesIO()).dispatch_table)
        reducers[np.ndarray] = _reduce_array
        if torch := sys.modules.get("torch"):
            # PyTorch would move every tensor into /dev/shm. Only those already there stay shared.
            share = reducers[torch.UntypedStorage]
            reducers[torch.UntypedStorage] = lambda storage: (
                share(storage)
                if storage.device.type != "cpu" or storage.is_shared()
                else (_rebuild_storage, (_bytes_of(storage, storage.nbytes()),))
            )
        self.dispatch_table = reducers

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            self.modules[value.__module__] = None
        return NotImplemented


@dataclass
class Snapshot:
    """A job, pickled once for any number of processes.

    Its file holds the pickle and then the large arrays. The descriptors that go with it are that
    file's, then those which objects in the job pass on.
    """

    pickle_bytes: int
    arrays: list[tuple[int, int]]  # offset and size
    modules: list[str]  # what loading it will import

    @staticmethod
    def take(job: object) -> tuple[Snapshot, list[io.FileIO]]:
        """The caller closes the files."""
        file = descriptors.adopt_file(nameless_file("job"))
        spawning = _Spawning()
        context.set_spawning_popen(spawning)  # type: ignore[arg-type]
        try:
            with open(file.fileno(), "wb", closefd=False) as stream:
                pickler = _JobPickler(stream)
                pickler.dump(job)
                end = pickle_bytes = stream.tell()
            arrays = []
            for data in pickler.large:
                offset = round_up(end, _ALIGNMENT_BYTES)
                write_at(file.fileno(), data, offset)
                arrays.append((offset, data.nbytes))
                end = offset + data.nbytes
        except BaseException:
            descriptors.close_all([file, *spawning.files])
            raise
        finally:
            context.set_spawning_popen(None)
        modules = [name for name in pickler.modules if name]
        return Snapshot(pickle_bytes, arrays, modules), [file, *spawning.files]

    def load(self, fds: Sequence[int]) -> Any:
        """Takes over `fds`. The arrays are mapped copy-on-write, so all processes share them."""
        global _inherited_fds
        file_fd, *_inherited_fds = fds
        mapping = Mapping(file_fd, 0, os.fstat(file_fd).st_size, shared=False)
        buffers = [mapping.view(offset, size_bytes) for offset, size_bytes in self.arrays]
        body = Mapping(file_fd, 0, self.pickle_bytes, shared=False).view(0, self.pickle_bytes)
        os.close(file_fd)
        was_collecting = gc.isenabled()
        gc.disable()  # it would walk the growing dataset again and again
        try:
            with inheriting():
                return pickle.loads(body.data, buffers=buffers)
        finally:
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
