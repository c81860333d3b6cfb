from typing import TypeAlias

from feedline._core import DatasetHandle

# The URI, the offset, and the size or -1 for the whole object.
Extent: TypeAlias = tuple[bytes, int, int]

def row_extents(data: DatasetHandle, row: int, /) -> list[Extent]: ...

# The format and the name of each.
def stream_shards(data: DatasetHandle, /) -> list[tuple[str, bytes]]: ...
def stored_size(uri: bytes, /) -> int: ...

# The members of fl_probe, and those of fl_probe_result.
def probe_reads(
    extents: tuple[Extent, ...], depth: int, most_bytes: int, duration_ns: int, patience_ns: int, /
) -> tuple[int, int, int, int, bool]: ...

# This rank's cores and bytes of memory.
def machine_share() -> tuple[int, int]: ...
