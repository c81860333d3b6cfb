"""Shared memory with no name: the kernel frees it with its last user, and /dev/shm is not used."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Any

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]

PAGE_BYTES = mmap.ALLOCATIONGRANULARITY
HUGE_PAGE_BYTES = 2 << 20

# Linux's and glibc's numbers, which Python does not name.
_MAP_FIXED, _MADV_COLLAPSE, _MFD_CLOEXEC = 0x10, 25, 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_HEAP_BLOCK_BYTES = 32 << 20  # glibc's limit
_KEPT_HEAP_BYTES = 256 << 20

# The mmap module keeps a descriptor open for each mapping, so held batches would use them up.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_libc.malloc.restype = ctypes.c_void_p
_libc.malloc.argtypes = (ctypes.c_size_t,)
_libc.free.argtypes = (ctypes.c_void_p,)
_MAP_FAILED = ctypes.c_void_p(-1).value


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def nameless_file(label: str) -> int:
    """An empty file in memory. `label` shows in /proc/PID/maps."""
    # conda's Python is built for an older glibc, and so has no os.memfd_create.
    fd: int = _libc.memfd_create(f"feedline-{label}".encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def write_at(fd: int, data: bytes | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


def array_interface(address: int, size_bytes: int) -> dict[str, Any]:
    return {"version": 3, "typestr": "|u1", "shape": (size_bytes,), "data": (address, False)}


def keep_heap() -> None:
    """Makes this process keep the memory that it frees, in huge pages where it can.

    glibc gives a batch's samples back to the system as soon as they are stacked, and the page
    faults for the next ones then cost as much as decoding them.
    """
    is_chosen = any(
        name.startswith(("MALLOC_", "GLIBC_TUNABLES")) and name != "MALLOC_ARENA_MAX"
        for name in os.environ
    )
    if is_chosen or not hasattr(_libc, "gnu_get_libc_version"):
        return
    _libc.mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_BLOCK_BYTES)
    _libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_HEAP_BYTES)
    # Grows the heap without touching it. Its pages keep MADV_HUGEPAGE after they are freed.
    size_bytes = _MAX_HEAP_BLOCK_BYTES - HUGE_PAGE_BYTES
    blocks = [_libc.malloc(size_bytes) for _ in range(4)]
    for address in filter(None, blocks):
        _libc.madvise(address - address % PAGE_BYTES, size_bytes + PAGE_BYTES, mmap.MADV_HUGEPAGE)
        _libc.free(address)


def _reserve_aligned(size_bytes: int) -> int | None:
    """Addresses that start where a huge page can."""
    size_bytes = round_up(size_bytes, PAGE_BYTES)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start: int = _libc.mmap(None, size_bytes + HUGE_PAGE_BYTES, 0, flags, -1, 0)
    if start == _MAP_FAILED:
        return None
    address = round_up(start, HUGE_PAGE_BYTES)
    if address > start:
        _libc.munmap(start, address - start)
    _libc.munmap(address + size_bytes, start + HUGE_PAGE_BYTES - address)
    return address


class Mapping:
    """A part of a file in this process's memory, which stays until its last view dies."""

    _unmap = _libc.munmap  # module globals may be gone when the interpreter ends
    address = 0

    def __init__(self, fd: int, offset: int, size_bytes: int, *, shared: bool = True) -> None:
        flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
        place = _reserve_aligned(size_bytes) if size_bytes >= HUGE_PAGE_BYTES else None
        flags |= _MAP_FIXED if place else 0
        address = _libc.mmap(place, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, offset)
        if address == _MAP_FAILED:
            reason = os.strerror(ctypes.get_errno())
            if place:
                _libc.munmap(place, size_bytes)
            raise MemoryError(f"cannot map {size_bytes:,} bytes of shared memory: {reason}")
        self.address = address
        self.offset = offset
        self.size_bytes = size_bytes

    def address_of(self, offset: int) -> int:
        """Where the file's byte `offset` lies."""
        return self.address + offset - self.offset

    def view(self, offset: int, size_bytes: int) -> Bytes:
        return np.asarray(Span(self, offset, size_bytes))

    def use_huge_pages(self, offset: int, size_bytes: int) -> None:
        """For whole huge pages whose contents do not matter. Linux before 6.1 ignores it.

        Shared memory is otherwise faulted in 4 kB at a time, in each process, which takes ten
        times as long as filling it.
        """
        self.view(offset, size_bytes)[::HUGE_PAGE_BYTES] = 0  # the kernel skips empty huge pages
        _libc.madvise(self.address_of(offset), size_bytes, _MADV_COLLAPSE)

    def discard(self, offset: int, size_bytes: int) -> None:
        """Gives whole pages of a shared mapping back to the system, in every process."""
        if size_bytes > 0:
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
