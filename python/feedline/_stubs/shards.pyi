from collections.abc import Callable

from feedline._core import DatasetHandle

def find_shards(patterns: tuple[bytes, ...], /) -> list[str]: ...
def write_index(
    data: DatasetHandle, uri: bytes, progress: Callable[[int], object], /
) -> tuple[int, int, int, int]:
    """The shards, those that had to be read, the records, and the index's size."""

def write_shards(
    data: DatasetHandle,
    folder: bytes,
    root: bytes,
    seed: int,
    samples_per_shard: int,
    resize: int,
    quality: int,
    threads: int,
    overwrite: bool,
    skip: bool,
    progress: Callable[[int], object],
    /,
) -> tuple[int, int, int, list[str]]:
    """The samples, shards, bytes and image fields. `skip` calls progress.skipped(id, key, text)."""
