"""How a worker's results, and arrays and tensors in general, are written for another process.

Large arrays and tensors travel beside the pickle, in shared memory that the reader views in place.
PyTorch is touched only if the program has imported it already.
"""

from __future__ import annotations

import copyreg
import importlib
import io
import pickle
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from .blocks import MIN_BLOCK_BYTES, BlockReader, BlockWriter, Place
from .memory import array_interface

PROTOCOL = 5
_MAX_INLINE_PICKLE_BYTES = 32 << 10

Reducers = dict[type, Callable[[Any], Any]]


def reduce_array(array: np.ndarray[Any, Any]) -> Any:
    # Multiprocessing's protocol 4, unlike 5, makes an array writable and its byte order native.
    if not array.dtype.isnative:
        return array.__reduce_ex__(4)
    if not (array.flags.writeable and array.flags.forc):
        array = array.copy(order="K" if array.flags.forc else "C")
    return array.__reduce_ex__(PROTOCOL)


class _TorchMemory:
    """Lets NumPy view a dense tensor or a storage of any type, which .numpy() cannot."""

    def __init__(self, owner: Any, size_bytes: int) -> None:
        self._owner = owner
        self.__array_interface__ = array_interface(owner.data_ptr(), size_bytes)


def bytes_of(owner: Any, size_bytes: int) -> pickle.PickleBuffer | bytes:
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
        return _reduce_unusual_tensor(tensor)
    if not tensor.is_contiguous():
        tensor = tensor.clone()  # dense, with its dimensions in the same order in memory
    layout = (str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.stride())
    return _rebuild_tensor, (bytes_of(tensor, tensor.nbytes), *layout)


def _reduce_unusual_tensor(tensor: Any) -> Any:
    """As it pickles itself, but with no more of its storage than it spans."""
    reduced = tensor.__reduce_ex__(PROTOCOL)
    rebuild, args, *rest = reduced
    if rebuild is sys.modules["torch"]._tensor._rebuild_from_type_v2:
        inner, kind, inner_args, state = args
        return rebuild, (inner, kind, _trimmed(inner, inner_args), state), *rest
    return rebuild, _trimmed(rebuild, args), *rest


def _trimmed(rebuild: object, args: tuple[Any, ...]) -> tuple[Any, ...]:
    torch = sys.modules["torch"]
    if rebuild is not torch._utils._rebuild_tensor_v2:
        return args
    typed, offset, shape, strides, *rest = args
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    start, stop = (0, 0) if 0 in shape else (offset, offset + last + 1)
    part = typed._untyped_storage[start * typed.dtype.itemsize : stop * typed.dtype.itemsize]
    typed = torch.TypedStorage(wrap_storage=part, dtype=typed.dtype, _internal=True)
    return typed, 0, shape, strides, *rest


def _rebuild_tensor(data: Any, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    torch: Any = sys.modules.get("torch") or importlib.import_module("torch")
    flat = torch.frombuffer(data, dtype=getattr(torch, dtype))
    # A view, unlike what PyTorch's workers send, could not be detached in place.
    return flat if shape == flat.shape else flat.as_strided_(shape, strides)


def rebuild_storage(data: Any) -> Any:
    torch: Any = importlib.import_module("torch")
    flat = torch.frombuffer(data, dtype=torch.uint8) if len(data) else torch.empty(0)
    return flat.untyped_storage()


def _reduce_result_storage(typed: Any) -> Any:
    """Serves tensors that pickle themselves, such as subclasses and sparse tensors."""
    storage = typed._untyped_storage
    if storage.device.type != "cpu":
        return typed.__reduce__()
    return _rebuild_typed_storage, (bytes_of(storage, storage.nbytes()), typed.dtype)


def _rebuild_typed_storage(data: Any, dtype: object) -> Any:
    storage = rebuild_storage(data)
    return sys.modules["torch"].TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def set_aside(large: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    """False for a buffer that leaves the pickle, as pickle's `buffer_callback` has it."""
    data = buffer.raw()
    if data.nbytes < MIN_BLOCK_BYTES:
        return True
    large.append(data)
    return False


# The pickle or its place, and the places of its large arrays.
Packed = tuple[bytes | Place, list[Place]]


class _MessageReducers(Reducers):
    """For tasks and results."""

    def __init__(self) -> None:
        self.update(copyreg.dispatch_table)
        self[np.ndarray] = reduce_array
        if torch := sys.modules.get("torch"):
            self[torch.Tensor] = _reduce_tensor
            self[torch.TypedStorage] = _reduce_result_storage

    def __missing__(self, kind: type) -> Any:
        # PyTorch's own would move a tensor into /dev/shm.
        registered = ForkingPickler._extra_reducers.get(kind)  # type: ignore[attr-defined]
        if registered and not str(registered.__module__).startswith("torch.multiprocessing"):
            return registered
        if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
            return _reduce_unusual_tensor
        raise KeyError(kind)


def _dump(value: object, on_buffer: Callable[[Any], bool] | None = None) -> io.BytesIO:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, PROTOCOL, buffer_callback=on_buffer)
    pickler.dispatch_table = _MessageReducers()
    pickler.dump(value)
    return stream


def pack_task(task: object) -> bytes:
    """A sampler's indices may be views of one long tensor, which pickle would send with each."""
    return _dump(task).getvalue()


def pack(result: object, blocks: BlockWriter) -> Packed:
    large: list[memoryview] = []
    stream = _dump(result, partial(set_aside, large))
    places = [blocks.share(data) for data in large]
    if stream.tell() > _MAX_INLINE_PICKLE_BYTES:
        return blocks.share(stream.getbuffer()), places
    return stream.getvalue(), places


def unpack(packed: Packed, blocks: BlockReader) -> Any:
    body, places = packed
    buffers = [blocks.view(place) for place in places]
    return pickle.loads(
        body if isinstance(body, bytes) else blocks.view(body).data, buffers=buffers
    )
