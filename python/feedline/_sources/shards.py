"""WebDataset shards, and the arguments that every source of shards takes."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline._base import mistakes
from feedline._base.paths import PATTERN_MARKS, Path, absolute, escaped
from feedline._base.storage_options import StorageOptions, with_options
from feedline._base.values import refuse_set
from feedline._pipeline.build import SHARD_SUFFIXES
from feedline._pipeline.dataset import Dataset
from feedline._sources.hub import dataset_files

__all__ = ["webdataset"]

Patterns = Path | Iterable[Path]

# A part, and the "::" that ends it: one that is neither escaped nor within an IPv6 address.
_PART = re.compile(rb"((?:\\.|://\[[0-9A-Fa-f:.]*|(?!::).)*)(?:::|$)", re.DOTALL)


def _anchored(pattern: bytes, working_folder: Callable[[], bytes]) -> Iterator[bytes]:
    if not pattern:
        raise ValueError("the path is empty")
    if pattern.startswith(b"pipe:"):
        raise ValueError("pipe: commands are not run; give the shards' s3:// or https:// address")
    if pattern[:1] != b"~" and not PATTERN_MARKS.search(pattern):  # a list may have millions
        yield pattern if pattern[:1] == b"/" else working_folder() + pattern
        return
    is_file = b"://" not in pattern and os.path.lexists(pattern)
    parts = [escaped(pattern)] if is_file else _PART.findall(pattern)
    for part in map(os.path.expanduser, filter(None, parts)):
        if b"://" in part or os.path.isabs(part):
            yield part
        else:
            yield working_folder() + part


def patterns(shards: Patterns) -> tuple[bytes, ...]:
    """As the extension takes them. They mean the same in another folder or process."""
    refuse_set("the shards", shards)
    listed = [shards] if isinstance(shards, str | bytes | os.PathLike) else shards
    folder = functools.cache(lambda: os.path.join(escaped(os.getcwdb()), b""))
    return tuple(part for pattern in listed for part in _anchored(os.fsencode(pattern), folder))


def open_shards(
    name: str,
    shards: Patterns,
    index: Path | None,
    stream: bool | None,
    interleave: int | None,
    storage_options: StorageOptions = None,
    **own: Any,
) -> Dataset:
    if stream is not None and not isinstance(stream, bool):
        raise TypeError(f"stream takes True, False or None, not {stream!r}")
    places = with_options(
        (None if index is None else absolute(index), *patterns(shards)), storage_options
    )
    return Dataset._open(
        name, shards=places[1:], index=places[0], stream=stream, interleave=interleave, **own
    )


@mistakes.source
def webdataset(
    shards: Patterns,
    *,
    index: Path | None = None,
    stream: bool | None = None,
    interleave: int | None = None,
    decode: bool = True,
    config: str | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The samples in WebDataset's tar shards, plain or in gzip or zstd.

    `shards` is a file, a folder, a pattern such as `train-{000..127}.tar` or `s3://b/*.tar`, or a
    list of these. `config` and `split` choose among the files of a Hugging Face dataset.
    `storage_options` gives remote shards their own endpoint and credentials.

    Uncompressed shards are a table if they are local, or have an `index` from `feedline index`.
    Others are a stream. `stream` overrides that choice for uncompressed shards. A shuffled stream
    reads `interleave` shards at a time: 8 by default, and at most 64.

    A member's path up to the first dot of its file name is its `__key__`. The rest, in lower case,
    names its field, such as "jpg". Adjacent members with one key are a sample. With `decode`, the
    last extension decides a field's type:

    - `cls`, `cls2`, `index`, `inx`, `id`: int64.
    - `txt`, `text`, `transcript`: text.
    - `json`, `jsn`: what `json.loads` gives.
    - `npy`: an array. A batch stacks them if the first samples have one shape.
    - `gz`: decompressed, and then decoded by the extension before it.

    Everything else stays bytes, and nothing is ever unpickled. For images of several kinds, use
    `decode_image(field=("jpg", "png"))`. Hard links are read, at the cost of a scan of their shard.
    Sparse members and symbolic links are refused; `tar -h` stores a link's data.
    """
    shards = dataset_files(shards, config, split, SHARD_SUFFIXES["webdataset"], storage_options)
    return open_shards(
        "webdataset", shards, index, stream, interleave, storage_options, decode=bool(decode)
    )
