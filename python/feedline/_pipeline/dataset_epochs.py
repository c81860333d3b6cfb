"""Finds the parts of a user's dataset that have `set_epoch`, and the epoch that each keeps."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from feedline._pipeline.objects import has_own_attributes

_DEEPEST = 8


def parts_with_epochs(dataset: Any, depth: int = 0) -> Iterator[Any]:
    """The dataset itself, or those inside a Subset, a ConcatDataset or the like."""
    if hasattr(type(dataset), "set_epoch"):
        yield dataset
    elif has_own_attributes(dataset) and depth < _DEEPEST:
        inner = vars(dataset).get("datasets")
        for part in inner if isinstance(inner, list | tuple) else [vars(dataset).get("dataset")]:
            yield from parts_with_epochs(part, depth + 1)


def kept_epoch(part: Any) -> tuple[str, int] | None:
    """An attribute's name and its number, which may lie in a tensor or a shared value."""
    names = getattr(getattr(part.set_epoch, "__code__", None), "co_names", ())
    for name in ("epoch", *(name for name in names if "epoch" in name.lower())):
        value: Any = getattr(part, name, None)
        with contextlib.suppress(TypeError):
            return name, operator.index(getattr(value, "value", value))
    return None
