"""Finds the part of the user's objects that spawn cannot send to a worker."""

from __future__ import annotations

import io
import itertools
import pickle
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline._base.values import is_tensor
from feedline._pipeline.objects import items_of
from feedline._tools.check.report import Log

_DEEPEST = 40
_MOST_CULPRITS = 8


class _Sink(io.RawIOBase):
    def write(self, data: Any) -> int:
        return memoryview(data).nbytes


class _TrialPickler(pickle.Pickler):
    """Passes over bulk data, and over what can be pickled only while a process is being started."""

    def reducer_override(self, value: Any) -> Any:
        module = str(type(value).__module__)
        is_bulk = is_tensor(value) or (isinstance(value, np.ndarray) and not value.dtype.hasobject)
        is_shared = module.startswith(("multiprocessing.", "feedline._workers.shared_list"))
        return (int, ()) if is_bulk or (is_shared and "pool" not in module) else NotImplemented


def can_pickle(value: object) -> bool:
    try:
        _TrialPickler(_Sink(), pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:
        return False
    return True


def _pickled_parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield from items_of(path, value)
    if isinstance(value, type | types.FunctionType | types.ModuleType):
        return
    try:
        state = value.__getstate__()  # which may leave the culprit out
    except Exception:
        return
    for part in state if isinstance(state, tuple) else (state,):
        if isinstance(part, dict):
            yield from ((f"{path}.{name}", item) for name, item in part.items())


def _culprits(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, str]]:
    """`value` cannot be pickled. These are the innermost reasons."""
    seen.add(id(value))
    is_local = "<locals>" in type(value).__qualname__
    if is_local:
        yield path, f"of the class {type(value).__name__}, which is defined inside a function"
    has_culprit = is_local
    for inner, item in _pickled_parts(path, value) if path.count(".") < _DEEPEST else ():
        if id(item) in seen:
            has_culprit = True
        elif not can_pickle(item):
            has_culprit = True
            yield from _culprits(inner, item, seen)
    if has_culprit:
        return
    if not isinstance(value, types.FunctionType):
        yield path, f"of the type {type(value).__module__}.{type(value).__qualname__}"
    else:
        is_lambda = value.__name__ == "<lambda>"
        yield path, "a lambda" if is_lambda else "a function that cannot be imported by its name"


def check_pickling(roots: Mapping[str, Any], log: Log) -> None:
    seen: set[int] = set()
    for root, value in roots.items():
        if can_pickle(value):
            continue
        for path, what in itertools.islice(_culprits(root, value, seen), _MOST_CULPRITS):
            log.find(
                "unpicklable",
                f"spawn and forkserver cannot send {path} to a worker: it is {what}",
                "Define functions and classes at the top of a module. Open files, locks and "
                "connections in the worker, at first use, or leave them out in __getstate__.",
                about=path,
            )
