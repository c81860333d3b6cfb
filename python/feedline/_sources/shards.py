"""WebDataset shards, and the arguments that every source of shards takes."""

from __future__ import annotations

import logging
import operator
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from feedline._base.paths import Path, absolute
from feedline._pipeline.dataset import Dataset

__all__ = ["webdataset"]

Patterns = Path | Iterable[Path]

_AUTO = -1
_SPECIAL = re.compile(rb"[\\{}*?\[\]:,]")
# A part, and the "::" that ends it: one that is neither escaped nor within an IPv6 address.
_PART = re.compile(rb"((?:\\.|://\[[0-9A-Fa-f:.]*|(?!::).)*)(?:::|$)", re.DOTALL)


class Shards(NamedTuple):
    """As the extension takes them. They mean the same in another folder or process."""

    patterns: tuple[bytes, ...]
    index_file: bytes | None
    stream: int
    interleave: int


def _anchored(pattern: bytes) -> Iterator[bytes]:
    if not pattern:
        raise ValueError("the path is empty")
    if pattern.startswith(b"pipe:"):
        raise ValueError("pipe: commands are not run; give the shards' s3:// or https:// address")
    is_file = b"://" not in pattern and os.path.lexists(pattern)
    parts = [_SPECIAL.sub(rb"\\\g<0>", pattern)] if is_file else _PART.findall(pattern)
    for part in map(os.path.expanduser, filter(None, parts)):
        if b"://" in part or os.path.isabs(part):
            yield part
        else:
            yield os.path.join(_SPECIAL.sub(rb"\\\g<0>", os.getcwdb()), part)


def shard_arguments(
    shards: Patterns, index: Path | None, stream: bool | None, interleave: int | None
) -> Shards:
    if isinstance(shards, set | frozenset):
        raise TypeError("a set has no order; give the shards as a list")
    if stream is not None and not isinstance(stream, bool):
        raise TypeError(f"stream takes True, False or None, not {stream!r}")
    if interleave is not None and not 0 < operator.index(interleave) <= 64:
        raise ValueError(f"interleave must be from 1 to 64, not {interleave}")
    listed = [shards] if isinstance(shards, str | bytes | os.PathLike) else shards
    return Shards(
        tuple(part for pattern in listed for part in _anchored(os.fsencode(pattern))),
        None if index is None else absolute(index),
        _AUTO if stream is None else int(stream),
        _AUTO if interleave is None else operator.index(interleave),
    )


def log_progress(records: int) -> None:
    """The extension module calls this."""
    logging.getLogger("feedline").warning(
        "feedline: indexing shards, which is done once; %s records so far", f"{records:,}"
    )


def webdataset(
    shards: Patterns,
    *,
    index: Path | None = None,
    stream: bool | None = None,
    interleave: int | None = None,
    decode: bool = True,
) -> Dataset:
    """The samples in tar shards, as "__key__" and a field for each extension, such as "jpg".

    `shards` is a file, a folder, a pattern such as "train-{000..127}.tar" or "s3://b/*.tar", or a
    list of these. Uncompressed shards are a table if they are local, or have an `index` from
    `feedline index`; others are a stream, which reads `interleave` shards at a time. `stream` makes
    that choice instead. With `decode`, .cls, .txt, .json, .npy and .gz members are decoded.
    """
    arguments = shard_arguments(shards, index, stream, interleave)
    return Dataset._open("webdataset", shards=arguments, decode=bool(decode))
