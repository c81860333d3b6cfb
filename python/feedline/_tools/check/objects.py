"""Looks into the user's objects, to find their generators and to put them back as they were."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from feedline._base.values import have_same_items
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
    """An unchanged container is not touched, as another thread may be reading it."""
    if have_same_items(container, saved) and (
        not isinstance(saved, dict) or have_same_items(container.values(), saved.values())
    ):
        return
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
        generators = (shared | own_generators(roots)).values()
        self._undo = [partial(set_state, each, state_of(each)) for each in generators]
        for _, value in walk(roots):
            is_stock = type(value).__module__ in ("builtins", "collections")
            if is_stock and isinstance(value, list | dict | set):
                self._undo.append(partial(_refill, value, copy.copy(value)))
            elif type(value) is np.ndarray:
                if value.ndim == 1 and value.dtype.kind == "i" and value.flags.owndata:
                    self._undo.append(partial(_refill_array, value, value.copy()))
            elif has_own_attributes(value) and not is_generator(value):
                self._undo.append(partial(_refill, vars(value), dict(vars(value))))

    def restore(self) -> None:
        for undo in self._undo:
            undo()
