"""Walks the objects that a user's dataset or callable leads to, at a bounded cost."""

from __future__ import annotations

import argparse
import contextlib
import dis
import functools
import random
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline._base.values import is_tensor
from feedline._workers.fork_safety import is_installed

_DEEPEST = 10
_DEEPEST_THROUGH_CODE = 32
_MOST_ITEMS = 256  # a longer container is data, unless it holds datasets or transforms
_MOST_OBJECTS = 50_000

_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_PLAIN = (str, bytes, int, float, type(None))

Members = Iterator[tuple[str, Any]]


def is_generator(value: object) -> bool:
    """Whether it is a random generator with a state."""
    kind, torch = type(value), sys.modules.get("torch")
    kinds = (random.Random, np.random.RandomState, np.random.Generator)
    return (issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom)) or (
        torch is not None and kind is torch.Generator
    )


def _is_foreign(module: object) -> bool:
    """Queues, threads, loggers and Feedline's own objects are in use elsewhere too."""
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package == "feedline"


def has_own_attributes(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, type | types.ModuleType) or is_tensor(value):
        return False
    is_plain = kind in _NAMESPACES or not _is_foreign(kind.__module__)
    return is_plain and kind.__dictoffset__ != 0 and type(getattr(value, "__dict__", None)) is dict


def items_of(path: str, value: Any) -> Members:
    """What a container, a partial or a method holds, each with its path."""
    if isinstance(value, dict):
        for place, (key, item) in enumerate(list(value.items())):
            # The keys of a large dict may be data.
            is_name = isinstance(key, str) and key.isidentifier() and len(value) <= _MOST_ITEMS
            yield f"{path}[{key!r}]" if is_name else f"{path}[<item {place}>]", item
    elif isinstance(value, _CONTAINERS):
        yield from ((f"{path}[{place}]", item) for place, item in enumerate(value))
    elif isinstance(value, functools.partial):
        yield from ((f"{path}.{n}", getattr(value, n)) for n in ("func", "args", "keywords"))
    elif isinstance(value, types.MethodType):
        yield f"{path}.__self__", value.__self__


def is_data(value: Any) -> bool:
    """A long container is judged by its first item."""
    if not isinstance(value, _CONTAINERS) or len(value) <= _MOST_ITEMS:
        return False
    first = next(iter(value.values() if isinstance(value, dict) else value))
    is_dataset = has_own_attributes(first) and hasattr(type(first), "__getitem__")
    return len(value) > _MOST_OBJECTS or not (is_dataset or callable(first) or is_generator(first))


def _attributes(path: str, value: Any) -> Members:
    if isinstance(value, types.FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                yield f"{path}.<closure>.{name}", cell.cell_contents
    elif isinstance(value, types.BuiltinMethodType):
        if is_generator(value.__self__):
            yield f"{path}.__self__", value.__self__
    elif has_own_attributes(value):
        yield from ((f"{path}.{name}", item) for name, item in list(vars(value).items()))
    kind = type(value)
    if hasattr(kind, "__slots__") and not _is_foreign(kind.__module__):
        for base in kind.__mro__:
            for name, slot in vars(base).items():
                if type(slot) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):  # an empty slot
                        yield f"{path}.{name}", slot.__get__(value)


def nested_codes(code: object) -> Iterator[types.CodeType]:
    """A code object and those of the functions defined in it. Nothing for another object."""
    if isinstance(code, types.CodeType):
        yield code
        for constant in code.co_consts:
            yield from nested_codes(constant)


def _is_library(members: Mapping[str, Any]) -> bool:
    """Whether these are the globals of an installed package's module."""
    file = members.get("__file__")
    return isinstance(file, str) and is_installed(file) and members.get("__name__") != "__main__"


def _named_globals(function: types.FunctionType) -> Members:
    """Those of its own module and, as in `utils.rng`, of the user's modules that it names."""
    codes, members = list(nested_codes(function.__code__)), function.__globals__
    names = dict.fromkeys(name for code in codes for name in code.co_names)  # attributes too
    found = {name: members[name] for name in names if name in members}
    if _is_library(members):  # a library's helpers lead to the whole library
        found = {name: value for name, value in found.items() if is_generator(value)}
    steps = (step for code in codes for step in dis.get_instructions(code)) if found else ()
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    named = [(members.get("__name__"), name, found[name]) for name in found if name in loaded]
    modules = set()
    for module, name, value in named:
        if type(value) is not types.ModuleType:
            yield f"{module}.{name}", value
        elif not (value in modules or _is_library(vars(value)) or _is_foreign(value.__name__)):
            modules.add(value)
            named += [(value.__name__, n, vars(value)[n]) for n in names if n in vars(value)]


def _code_members(path: str, value: Any) -> Members:
    """What an object's code can reach: its class, its methods, their defaults and globals."""
    if isinstance(value, types.FunctionType):
        if not _is_foreign(value.__globals__.get("__name__")):
            yield f"{path}.__defaults__", value.__defaults__
            yield f"{path}.__kwdefaults__", value.__kwdefaults__
            yield from _named_globals(value)
    elif isinstance(value, types.MethodType | staticmethod | classmethod):
        yield path, value.__func__
    elif isinstance(value, property):
        yield path, value.fget
    elif isinstance(value, functools.cached_property):
        yield path, value.func
    elif isinstance(value, type):
        yield from _class_members(value)
    elif not _is_foreign(type(value).__module__):
        yield type(value).__name__, type(value)


def _class_members(kind: type) -> Members:
    # These two hold only their global generators, and a tensor's class has hundreds of members.
    if _is_foreign(kind.__module__) or str(kind.__module__).partition(".")[0] in ("numpy", "torch"):
        return
    yield from ((base.__name__, base) for base in kind.__bases__)
    members = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    is_followed = not _is_library(members) or any(map(is_generator, list(members.values())))
    for name, item in list(vars(kind).items()):
        if is_followed or is_generator(item):
            yield f"{kind.__name__}.{name}", item


def members_of(path: str, value: Any, through_code: bool) -> list[tuple[str, Any]]:
    """What `value` leads to directly, numbers and texts included."""
    members = [*items_of(path, value), *_attributes(path, value)]
    return [*members, *_code_members(path, value)] if through_code else members


def walk(roots: Mapping[str, Any], through_code: bool = False) -> Members:
    """Each object that the roots lead to, once, under its shortest path.

    With `through_code`, also the attributes of their classes, and the defaults and globals that
    their functions and methods name.
    """
    deepest = _DEEPEST_THROUGH_CODE if through_code else _DEEPEST
    queue = deque((path, root, 0) for path, root in roots.items())
    seen: dict[int, object] = {}  # kept alive, so that no id is used again
    queued = 0
    while queue:
        path, value, depth = queue.popleft()
        if id(value) in seen or isinstance(value, _PLAIN):
            continue
        seen[id(value)] = value
        yield path, value
        if depth == deepest or queued > _MOST_OBJECTS or is_generator(value) or is_data(value):
            continue
        inner = members_of(path, value, through_code)
        queued += len(inner)
        queue.extend((name, item, depth + 1) for name, item in inner)
