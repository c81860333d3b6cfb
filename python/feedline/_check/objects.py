"""Looks into the user's objects, to find their generators and to put them back as they were."""

from __future__ import annotations

import contextlib
import copy
import functools
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline._values import is_tensor
from feedline._workers.hazards import own_modules

_DEEPEST = 10
_MOST_ITEMS = 256  # a longer container is data, and is not looked into
_MOST_OBJECTS = 50_000


def is_pytorch_data(target: object) -> bool:
    """Whether it is PyTorch's DataLoader, or a dataset for one. It never imports PyTorch."""
    kind = type(target)
    is_sequence = hasattr(kind, "__getitem__") and hasattr(kind, "__len__")
    is_torch = any(base.__module__.startswith("torch.utils.data.") for base in kind.__mro__)
    return (is_sequence or is_torch) and not isinstance(target, str | bytes | dict)


def is_generator(value: object) -> bool:
    kind, torch = type(value), sys.modules.get("torch")
    kinds = (random.Random, np.random.RandomState, np.random.Generator)
    return (issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom)) or (
        torch is not None and kind is torch.Generator
    )


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state().numpy()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.set_state(sys.modules["torch"].from_numpy(state))


def _has_own_attributes(value: object) -> bool:
    """Queues, threads, loggers and Feedline's own objects are in use elsewhere too."""
    package = str(type(value).__module__).partition(".")[0]
    is_foreign = package in sys.stdlib_module_names or package == "feedline"
    if isinstance(value, type) or is_tensor(value):
        return False
    is_plain = isinstance(value, types.SimpleNamespace) or not is_foreign
    return is_plain and type(getattr(value, "__dict__", None)) is dict


def items_of(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What a container, a partial or a method holds, each with its path."""
    if isinstance(value, dict):
        for place, (key, item) in enumerate(list(value.items())):
            # The keys of a large dict may be data.
            is_name = isinstance(key, str) and key.isidentifier() and len(value) <= _MOST_ITEMS
            yield f"{path}[{key!r}]" if is_name else f"{path}[<item {place}>]", item
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from ((f"{path}[{place}]", item) for place, item in enumerate(value))
    elif isinstance(value, functools.partial):
        yield from ((f"{path}.{n}", getattr(value, n)) for n in ("func", "args", "keywords"))
    elif isinstance(value, types.MethodType):
        yield f"{path}.__self__", value.__self__


def walk(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each object that the roots lead to, once, under its shortest path."""
    queue = deque((path, root, 0) for path, root in roots.items())
    seen: dict[int, object] = {}  # kept alive, so that no id is used again
    while queue and len(seen) < _MOST_OBJECTS:
        path, value, depth = queue.popleft()
        if id(value) in seen or isinstance(value, str | bytes | int | float | None):
            continue
        seen[id(value)] = value
        yield path, value
        is_long = isinstance(value, dict | list | tuple | set | frozenset | deque) and (
            len(value) > _MOST_ITEMS
        )
        if depth == _DEEPEST or is_long or is_generator(value):
            continue
        inner = list(items_of(path, value))
        if isinstance(value, types.FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # an empty cell
                    inner.append((f"{path}.<closure>.{name}", cell.cell_contents))
        elif _has_own_attributes(value):
            inner += [(f"{path}.{name}", item) for name, item in vars(value).items()]
        queue.extend((name, item, depth + 1) for name, item in inner)


def global_generators() -> dict[str, Any]:
    found = {
        "random": random.random.__self__,  # type: ignore[attr-defined]
        "numpy.random": np.random.mtrand._rand,
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = torch.default_generator
    return found


def own_generators(roots: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the roots lead to, and those among the globals of the user's modules."""
    found = {path: value for path, value in walk(roots) if is_generator(value)}
    for module, members in own_modules():
        found.update({f"{module}.{k}": v for k, v in list(members.items()) if is_generator(v)})
    shared = global_generators().values()
    return {path: value for path, value in found.items() if all(value is not g for g in shared)}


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
            elif _has_own_attributes(value) and not is_generator(value):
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
