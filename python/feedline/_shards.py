"""WebDataset shards, and the arguments that every source of shards takes."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from feedline._paths import Path, absolute

__all__: list[str] = []

Patterns = Path | Iterable[Path]

_AUTO = -1
_SPECIAL = re.compile(rb"[\\{}*?\[\]:,]")
# Up to a "::" that is neither escaped nor within the brackets of an IPv6 address.
_PART = re.compile(rb"(?:\\.|://\[[0-9A-Fa-f:.]*\]|(?!::).)+", re.DOTALL)


class Shards(NamedTuple):
    """As the extension takes them. They mean the same in another folder or process."""

    patterns: tuple[bytes, ...]
    index_file: bytes | None
    stream: int
    interleave: int


def _anchored(pattern: bytes) -> Iterator[bytes]:
    if not pattern:
        raise ValueError("the path is empty")
    for part in _PART.findall(re.sub(rb"^(::)+", b"", pattern)):
        part = os.path.expanduser(part.removeprefix(b":"))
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
    if interleave is not None and not 0 < operator.index(interleave) <= 1024:
        raise ValueError(f"interleave must be from 1 to 1024, not {interleave}")
    listed = [shards] if isinstance(shards, str | bytes | os.PathLike) else shards
    return Shards(
        tuple(part for pattern in listed for part in _anchored(os.fsencode(pattern))),
        None if index is None else absolute(index),
        _AUTO if stream is None else int(stream),
        _AUTO if interleave is None else operator.index(interleave),
    )
