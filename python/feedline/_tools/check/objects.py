"""Looks into the user's objects, to find their generators and to put them back as they were."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline._pipeline.generators import generators_among, global_generators, set_state, state_of
from feedline._pipeline.objects import has_own_attributes, is_generator, walk
from feedline._workers.fork_safety import own_modules


def is_pytorch_data(target: object) -> bool:
    """Whether it is PyTorch's DataLoader, or a dataset for one. It never imports PyTorch."""
    kind = type(target)
    is_sequence = hasattr(kind, "__getitem__") and hasattr(kind, "__len__")
    is_torch = any(base.__module__.startswith("torch.utils.data.") for base in kind.__mro__)
    return (is_sequence or is_torch) and not isinstance(target, str | bytes | dict)


def own_generators(roots: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the roots lead to, and those among the globals of the user's modules."""
    found = generators_among(walk(roots))
    for module, members in own_modules():
        found |= generators_among((f"{module}.{k}", v) for k, v in list(members.items()))
    return found


def _refill(container: Any, saved: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(saved)


def _refill_array(array: Any, saved: Any) -> None:
    if array.shape == saved.shape and not np.array_equal(array, saved):
        array[...] = saved


class Snapshot:
    """The attributes, containers and generators that the roots lead to, and the global generators.

    Of arrays it keeps only vectors of integers, which may be orders that are shuffled in place.
    """

    def __init__(self, roots: Mapping[str, Any], with_globals: bool = True) -> None:
        shared = global_generators() if with_globals else {}
        self._undo: list[tuple[Callable[[Any, Any], None], Any, Any]] = [
            (set_state, generator, state_of(generator))
            for generator in (shared | own_generators(roots)).values()
        ]
        for _, value in walk(roots):
            if isinstance(value, list | dict | set) and type(value).__module__ in (
                "builtins",
                "collections",
            ):
                self._undo.append((_refill, value, copy.copy(value)))
            elif type(value) is np.ndarray:
                if value.ndim == 1 and value.dtype.kind == "i" and value.flags.owndata:
                    self._undo.append((_refill_array, value, value.copy()))
            elif has_own_attributes(value) and not is_generator(value):
                self._undo.append((_refill, vars(value), dict(vars(value))))

    def restore(self) -> None:
        for undo, value, saved in self._undo:
            # What has not changed is not touched, as another thread may be reading it.
            if undo is not _refill or not _is_same(value, saved):
                undo(value, saved)


def _is_same(container: Any, saved: Any) -> bool:
    if len(container) != len(saved) or any(map(_differ, container, saved)):
        return False
    return not isinstance(saved, dict) or not any(map(_differ, container.values(), saved.values()))


def _differ(first: object, second: object) -> bool:
    return first is not second
