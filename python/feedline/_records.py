"""TFRecord, LMDB and line files."""

from __future__ import annotations

from typing import Literal

from feedline import _core
from feedline._dataset import Dataset
from feedline._paths import Path, absolute
from feedline._values import encode

__all__ = ["lmdb"]


def _choice(source: str, format: str, choices: tuple[str, ...]) -> int:
    if format not in choices:
        raise ValueError(f"{source}: format must be one of {choices}, not {format!r}")
    return choices.index(format)


def _lmdb(path: bytes, format: int, bgr_to_rgb: bool, database: bytes | None) -> Dataset:
    args = (path, format, bgr_to_rgb, database)
    return Dataset(_core.lmdb(*args), (_lmdb, args))


def lmdb(
    path: Path,
    *,
    format: Literal["auto", "raw", "datum"] = "auto",
    bgr_to_rgb: bool = False,
    database: str | bytes | None = None,
) -> Dataset:
    """The records of an LMDB folder or file, in the order of their keys.

    Raw records have the fields "key" and "value". Caffe's `Datum` gives "key", "label", and "image"
    (uint8[H, W, C], or a file's bytes) or "data" (float32[C, H, W]). Channels stay in the order in
    which they are stored; Caffe's own tools store BGR, which `bgr_to_rgb` reverses.
    """
    name = encode(database) if isinstance(database, str) else database
    number = _choice("lmdb", format, ("auto", "raw", "datum"))
    return _lmdb(absolute(path), number, bool(bgr_to_rgb), name)
