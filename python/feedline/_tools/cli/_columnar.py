"""Parquet and Arrow, for the commands, which are told nothing of their columns."""

import os
import re
from collections.abc import Sequence

import feedline as fl

_NAMES = {"parquet": r"\.(parquet|parq|pq)$", "arrow": r"\.(arrows?|feather|ipc)$"}
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP", re.DOTALL)
_LOOKED_AT_ROWS = 8


def columnar_format(names: Sequence[str]) -> str | None:
    """The source that reads the files with these names, or None."""
    for format, rule in _NAMES.items():
        if any(re.search(rule, os.path.basename(name), re.IGNORECASE) for name in names):
            return format
    return None


def is_columnar(data: fl.Dataset) -> bool:
    source = data._node
    while source.inputs:
        source = source.inputs[0]
    return source.name in ("parquet", "arrow_files")


def image_column(data: fl.Dataset) -> str | None:
    """The first column that holds images in the first rows."""
    for row in range(min(len(data), _LOOKED_AT_ROWS)):
        for name, value in data[row].items():
            content = value.get("bytes") if isinstance(value, dict) else value
            if isinstance(content, bytes) and _IMAGE_START.match(content):
                return name
    return None


def only_images(data: fl.Dataset) -> fl.Dataset | None:
    """Its images as the field "image", or None if it has none."""
    name = image_column(data)
    return None if name is None else data.keep(name).rename({name: "image"})
