"""The reused buffers that carry a worker's results.

Each worker has one sparse shared file. It grows by *segments*, which both sides map once, and the
worker cuts those into *blocks*, one for each large array. A block's capacity is a power of two,
which costs addresses but no memory. The parent views a block in place, and returns its offset
with a later task once its last view is freed; only then may the worker fill it again.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import descriptors
from .memory import HUGE_PAGE_BYTES, PAGE_BYTES, Bytes, Mapping, Span, round_up

# Below this, copying through the socket is quicker than sharing a block.
MIN_BLOCK_BYTES = 16 << 10
_MIN_SEGMENT_BYTES = 64 << 20
# A block that no result has needed for this long gives its pages back.
_IDLE_RESULTS = 64

# The segment's offset and size, then the block's offset and the bytes in use.
Place = tuple[int, int, int, int]


@dataclass
class _Block:
    segment: Mapping
    offset: int
    capacity_bytes: int
    users: int = 0  # the worker's own view, and each of the parent's
    freed_at: int | None = None  # None while it is in use or has no pages
    huge_bytes: int = 0  # at its start, for which huge pages have been asked


class _WorkerSpan(Span):
    dropped: deque[int]

    def __del__(self) -> None:
        self.dropped.append(self.offset)


class BlockWriter:
    """The worker's side."""

    def __init__(self, file: io.FileIO, poll: Callable[[], list[int]] = list) -> None:
        """`poll` gives blocks that the parent has returned ahead of their task, on any thread."""
        self._file = file
        self._poll = poll
        self._lock = threading.Lock()  # a dataset may collate on threads of its own
        self._segment: Mapping | None = None
        self._file_bytes = 0
        self._next_offset = 0
        self._by_offset: dict[int, _Block] = {}
        self._by_address: dict[int, _Block] = {}
        self._free: defaultdict[int, list[_Block]] = defaultdict(list)
        self._dropped: deque[int] = deque()
        self._results = 0

    def allocate(self, size_bytes: int) -> Bytes:
        """Room for an array that share() will pass on without a copy."""
        capacity_bytes = max(1 << (size_bytes - 1).bit_length(), PAGE_BYTES)
        with self._lock:
            self._collect()
            free = self._free[capacity_bytes]
            if not free and capacity_bytes >= HUGE_PAGE_BYTES:
                self.release(self._poll())
                self._collect()
            block = free.pop() if free else self._new_block(capacity_bytes)
            block.users, block.freed_at = 1, None
        # A huge page that would be less than half full is not worth its memory.
        huge_bytes = (size_bytes + HUGE_PAGE_BYTES // 2 - 1) // HUGE_PAGE_BYTES * HUGE_PAGE_BYTES
        if huge_bytes > block.huge_bytes:
            start = block.offset + block.huge_bytes
            block.segment.use_huge_pages(start, huge_bytes - block.huge_bytes)
            block.huge_bytes = huge_bytes
        span = _WorkerSpan(block.segment, block.offset, size_bytes)
        span.dropped = self._dropped
        return np.asarray(span)

    def share(self, data: memoryview) -> Place:
        """Puts `data` in a block, unless it is one already. The block is in use until release()."""
        source = np.frombuffer(data, np.uint8)
        block = self._by_address.get(source.ctypes.data)
        if block is None:
            copy = self.allocate(source.size)
            copy[:] = source
            block = self._by_address[copy.ctypes.data]
        with self._lock:
            block.users += 1
        return block.segment.offset, block.segment.size_bytes, block.offset, source.size

    def release(self, offsets: list[int]) -> None:
        self._dropped.extend(offsets)

    def count_result(self) -> None:
        """Counts a result, and now and then gives back the pages of idle blocks."""
        self._results += 1
        if self._results % _IDLE_RESULTS:
            return
        with self._lock:
            self._collect()
            for free in self._free.values():
                for block in free:
                    if (
                        block.freed_at is not None
                        and self._results - block.freed_at >= _IDLE_RESULTS
                    ):
                        block.segment.discard(block.offset, block.capacity_bytes)
                        block.freed_at, block.huge_bytes = None, 0

    def _collect(self) -> None:
        while self._dropped:
            block = self._by_offset[self._dropped.popleft()]
            block.users -= 1
            if block.users == 0:
                block.freed_at = self._results
                self._free[block.capacity_bytes].append(block)

    def _new_block(self, capacity_bytes: int) -> _Block:
        if capacity_bytes >= HUGE_PAGE_BYTES:
            self._next_offset = round_up(self._next_offset, HUGE_PAGE_BYTES)
        if self._segment is None or self._next_offset + capacity_bytes > self._file_bytes:
            start = self._file_bytes
            size_bytes = max(_MIN_SEGMENT_BYTES, capacity_bytes, start // 2)
            size_bytes = round_up(size_bytes, HUGE_PAGE_BYTES)
            os.ftruncate(self._file.fileno(), start + size_bytes)
            self._segment = Mapping(self._file.fileno(), start, size_bytes)
            self._next_offset, self._file_bytes = start, start + size_bytes
        block = _Block(self._segment, self._next_offset, capacity_bytes)
        self._next_offset += capacity_bytes
        self._by_offset[block.offset] = block
        self._by_address[block.segment.address_of(block.offset)] = block
        return block


class _ParentView(Span):
    """A block that the parent views."""

    reader: BlockReader

    def __del__(self) -> None:
        self.reader.drop_view(self)


class BlockReader:
    """The parent's side. Its views may be freed on any thread, and may outlive it."""

    # Module globals may be gone when the interpreter ends.
    _getpid = staticmethod(os.getpid)
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._pid = os.getpid()
        self._segments: dict[int, Mapping] = {}
        self._returned: deque[int] = deque()
        self._views: weakref.WeakValueDictionary[tuple[int, int], _ParentView]
        self._views = weakref.WeakValueDictionary()
        self._closed = False
        self._viewed_once: set[int] = set()  # after close(): the held blocks that have one view

    def view(self, place: Place) -> Bytes:
        segment_offset, segment_bytes, offset, size_bytes = place
        segment = self._segments.get(segment_offset)
        if segment is None:
            segment = Mapping(self._file.fileno(), segment_offset, segment_bytes)
            self._segments[segment_offset] = segment
        view = _ParentView(segment, offset, size_bytes)
        view.reader = self
        self._views[offset, id(view)] = _all_views[id(view)] = view
        return np.asarray(view)

    def drop_view(self, view: _ParentView) -> None:
        if not self._closed:
            self._returned.append(view.offset)
        elif self._is_finalizing() or self._getpid() != self._pid:
            return  # another process may still view it
        elif view.offset in self._viewed_once:
            view.mapping.discard(view.offset, view.size_bytes)

    def take_returned(self) -> list[int]:
        """The blocks that the worker may have back."""
        if _seen_by_children:
            _forget_ended_children()
        return [self._returned.popleft() for _ in range(len(self._returned))]

    def close(self) -> None:
        """Once the worker has ended: frees all pages but those of the arrays still held."""
        _forget_ended_children()
        held = sorted(self._views.values(), key=lambda view: view.offset)
        views_of = Counter(view.offset for view in held)
        self._viewed_once = {offset for offset, count in views_of.items() if count == 1}
        self._closed = True
        if held:
            file_bytes = os.fstat(self._file.fileno()).st_size
            whole = Mapping(self._file.fileno(), 0, file_bytes)
            start = 0
            for view in held:
                whole.discard(start, view.offset - start)
                start = max(start, round_up(view.offset + view.size_bytes, PAGE_BYTES))
            whole.discard(start, file_bytes - start)
        self._segments.clear()
        self._file.close()


# Shared pages are not copied on write, so a forked child would see a batch that it inherited
# change when the parent lets go of it. The parent therefore keeps every view that a child has
# inherited until a pipe, of which the child alone holds the write end, reports that it has gone.
_all_views: weakref.WeakValueDictionary[int, _ParentView] = weakref.WeakValueDictionary()
_seen_by_children: dict[io.FileIO, list[_ParentView]] = {}
_forking = threading.local()


def _before_fork() -> None:
    _forget_ended_children()
    _forking.write_fd = None
    if views := [view for ref in _all_views.valuerefs() if (view := ref()) is not None]:
        read_fd, _forking.write_fd = os.pipe()
        _seen_by_children[descriptors.adopt_file(read_fd)] = views


def _after_fork_in_parent() -> None:
    if _forking.write_fd is not None:
        os.close(_forking.write_fd)


def _forget_ended_children() -> None:
    for alive in list(_seen_by_children):
        with contextlib.suppress(ValueError):  # another thread has just closed it
            if descriptors.is_readable(alive):
                _seen_by_children.pop(alive, None)
                alive.close()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_seen_by_children.clear,
)
