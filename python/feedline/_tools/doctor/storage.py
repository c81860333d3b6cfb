"""Finds where the samples lie, and measures that storage past the caches.

It reads the samples' own files or records at random, with 1, 4, 16, 64 and, if remote, 256 reads in
flight, until four times as many no longer double the rate. Then it reads one byte of each. Local
reads use O_DIRECT, which leaves the page cache as it is.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from feedline import _core
from feedline._base.paths import shown, storage_traits
from feedline._pipeline.dataset import Dataset
from feedline._tools.doctor.figures import WORTHWHILE_GAIN, Reads, Storage

if TYPE_CHECKING:
    from feedline._core import Extent

_SAMPLED_ROWS = 2048
_SIZED_FILES = 32
_BLOCK_BYTES = 2 << 20  # what a stream reads at a time
_MOST_READ_BYTES = 16 << 20
_MOST_FLYING_BYTES = 256 << 20
_LOCAL_DEPTHS = (1, 4, 16, 64)
_REMOTE_DEPTHS = (*_LOCAL_DEPTHS, 256)
_LONGEST_DEPTH_SECONDS = 0.5
_LEAST_TIMEOUT_SECONDS = 3


class Places(NamedTuple):
    extents: list[Extent]  # a random choice
    working_set_bytes: int | None


def _sizes(uris: list[bytes], deadline: float) -> dict[bytes, int]:
    sizes: dict[bytes, int] = {}
    for uri in uris[:_SIZED_FILES]:
        if sizes and time.monotonic() > deadline:
            break
        sizes[uri] = _core.stored_size(uri)
    return sizes


def _pieces(sizes: dict[bytes, int], piece_bytes: int) -> list[Extent]:
    chooser, each = random.Random(0), max(_SAMPLED_ROWS // len(sizes), 1)
    extents = [
        (uri, number * piece_bytes, min(piece_bytes, size - number * piece_bytes))
        for uri, size in sizes.items()
        for count in [-(-size // piece_bytes)]
        for number in chooser.sample(range(count), min(count, each))
    ]
    chooser.shuffle(extents)
    return extents


def _can_be_read_again(uri: bytes) -> bool:
    return storage_traits(uri).is_remote or os.path.isfile(uri)


def places_of_dataset(data: Dataset, sample_bytes: float, deadline: float) -> Places:
    chooser = random.Random(0)
    if data._is_stream:
        named = _core.stream_shards(data._handle)
        shards = [uri for format, uri in named if format not in ("from_python", "as_stream")]
        chooser.shuffle(shards)
        sizes = _sizes(list(filter(_can_be_read_again, shards[:_SIZED_FILES])), deadline)
        if not sizes:
            return Places([], None)
        return Places(_pieces(sizes, _BLOCK_BYTES), sum(sizes.values()) * len(shards) // len(sizes))
    rows = chooser.sample(range(data._rows), min(data._rows, _SAMPLED_ROWS))
    extents = [each for row in rows for each in _core.row_extents(data._handle, row) if each[2]]
    return Places(extents, round(sample_bytes * data._rows) or None)


def places_of_files(
    files: Iterable[bytes], samples: int, rows: int | None, deadline: float
) -> Places:
    """From the files that Python code read for so many samples."""
    uris = list(filter(_can_be_read_again, files))
    if not (sizes := _sizes(uris, deadline)):
        return Places([], None)
    total_bytes = sum(sizes.values()) * len(uris) // len(sizes)
    if 2 * len(uris) > min(samples, rows or samples):  # a file or more for each sample
        whole = rows and total_bytes * rows // min(samples, rows)
        return Places([(uri, 0, -1) for uri in uris], whole or None)
    # Samples share files, and there may be more of those than were seen.
    piece_bytes = total_bytes // rows if rows else _BLOCK_BYTES
    return Places(_pieces(sizes, min(max(piece_bytes, 4096), _BLOCK_BYTES)), None)


def measure(extents: list[Extent], seconds: float) -> Storage | None:
    """Reads with ever more in flight, and then a byte each. None if no read ended in time."""
    remote = [extent for extent in extents if storage_traits(extent[0]).is_remote]
    extents = remote or extents
    depths = [d for d in (_REMOTE_DEPTHS if remote else _LOCAL_DEPTHS) if d <= max(len(extents), 4)]
    depth_seconds = min(seconds / (len(depths) + 1), _LONGEST_DEPTH_SECONDS)
    timeout_ns = round(max(seconds / 2, _LEAST_TIMEOUT_SECONDS) * 1e9)
    done, is_past_cache = 0, True

    def read(depth: int, most_bytes: int, duration: float) -> Reads:
        nonlocal done, is_past_cache
        start = done % len(extents)  # the storage's own cache may hold what was just read
        reads, size, elapsed_ns, read_ns, is_direct = _core.probe_reads(
            (*extents[start:], *extents[:start]),
            depth,
            most_bytes,
            round(duration * 1e9),
            timeout_ns,
        )
        done, is_past_cache = done + reads, is_past_cache and is_direct
        scale = 1e9 / max(elapsed_ns, 1)
        return Reads(depth, reads * scale, size * scale, read_ns / 1e9 / max(reads, 1))

    by_depth = [read(1, _MOST_READ_BYTES, depth_seconds)]
    if not by_depth[0].per_second:
        return None
    for depth in depths[1:]:
        if depth * by_depth[-1].bytes_per_second / by_depth[-1].per_second > _MOST_FLYING_BYTES:
            break
        by_depth.append(read(depth, _MOST_READ_BYTES, depth_seconds))
        if by_depth[-1].per_second < WORTHWHILE_GAIN * by_depth[-2].per_second:
            break
    tiny = read(by_depth[-1].in_flight, 1, depth_seconds)
    size = sum(r.bytes_per_second for r in by_depth) / sum(r.per_second for r in by_depth)
    return Storage(shown(extents[0][0]), bool(remote), is_past_cache, round(size), by_depth, tiny)


def memory_bytes() -> int:
    """The ranks of a node share one page cache."""
    return _core.machine_share()[1] * _core.local_ranks(0)


def largest_tier_bytes() -> int:
    memory, folders = _core.cache_tiers(None)
    return max([memory, *(size for _, size in folders)])
