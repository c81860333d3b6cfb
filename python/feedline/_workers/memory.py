"""Shared memory with no name: the kernel frees it with its last user, and /dev/shm is not used."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
from typing import Any

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]

PAGE_BYTES = mmap.ALLOCATIONGRANULARITY

# The mmap module keeps a descriptor open for each mapping, so held batches would use them up.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_MAP_FAILED = ctypes.c_void_p(-1).value


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def nameless_file(label: str) -> int:
    """An empty file in memory. `label` shows in /proc/PID/maps."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(f"feedline-{label}")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def write_at(fd: int, data: bytes | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


def array_interface(address: int, size_bytes: int) -> dict[str, Any]:
    return {"version": 3, "typestr": "|u1", "shape": (size_bytes,), "data": (address, False)}


class Mapping:
    """A part of a file in this process's memory, which stays until its last view dies."""

    _unmap = _libc.munmap  # module globals may be gone when the interpreter ends
    address = 0

    def __init__(self, fd: int, offset: int, size_bytes: int, *, shared: bool = True) -> None:
        flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
        address = _libc.mmap(None, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, offset)
        if address == _MAP_FAILED:
            reason = os.strerror(ctypes.get_errno())
            raise MemoryError(f"cannot map {size_bytes:,} bytes of shared memory: {reason}")
        self.address = address
        self.offset = offset
        self.size_bytes = size_bytes

    def address_of(self, offset: int) -> int:
        """Where the file's byte `offset` lies."""
        return self.address + offset - self.offset

    def view(self, offset: int, size_bytes: int) -> Bytes:
        return np.asarray(Span(self, offset, size_bytes))

    def discard(self, offset: int, size_bytes: int) -> None:
        """Gives whole pages of a shared mapping back to the system, in every process."""
        if size_bytes > 0 and hasattr(mmap, "MADV_REMOVE"):
            _libc.madvise(self.address_of(offset), size_bytes, mmap.MADV_REMOVE)

    def __del__(self) -> None:
        if self.address:
            self._unmap(self.address, self.size_bytes)


class Span:
    """What a view of a mapping has as its base, so it lives exactly as long as the views do."""

    def __init__(self, mapping: Mapping, offset: int, size_bytes: int) -> None:
        self.mapping = mapping
        self.offset = offset
        self.size_bytes = size_bytes

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return array_interface(self.mapping.address_of(self.offset), self.size_bytes)
