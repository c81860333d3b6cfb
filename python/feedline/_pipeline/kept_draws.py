"""Tells from a dataset's code whether a read may keep what it draws, such as a table of rows."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import types
from collections.abc import Iterable, Iterator
from typing import Any

from feedline._pipeline.objects import has_own_attributes, is_generator, nested_codes

_ENTRIES = ("__getitem__", "__getitems__", "__getattr__", "__len__", "__call__", "forward")
_CACHES = (functools.cached_property, type(functools.cache(abs)))
_SETTERS = {"setattr", "__setattr__", "__dict__", "vars"}
_ADDERS = {"append", "extend", "insert", "add", "update", "setdefault"}
_ITEM_STORES = ("STORE_SUBSCR", "STORE_SLICE")
_NOT_LOCAL = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF")


def may_keep_draws(members: Iterable[Any]) -> bool:
    """Whether code that a read can reach stores something that outlasts the call."""
    methods: dict[str, list[Any]] = {}
    reached: list[Any] = []
    for member in members:
        if isinstance(member, types.MethodType):
            reached.append(member.__func__)
        elif isinstance(member, (types.FunctionType, *_CACHES)):
            function = getattr(member, "func", member)
            name = getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
            if "." in name:
                methods.setdefault(name.rpartition(".")[2], []).append(member)
            else:
                reached.append(member)
        elif has_own_attributes(member) and any(map(is_generator, vars(member).values())):
            for kind in type(member).__mro__:  # `members` lacks an installed class's methods
                for name, method in vars(kind).items():
                    methods.setdefault(name, []).append(getattr(method, "fget", method))
    reached += [method for name in _ENTRIES for method in methods.pop(name, ())]
    for function in reached:
        if isinstance(function, _CACHES):
            return True
        for code in nested_codes(getattr(function, "__code__", None)):
            if _stores(code):
                return True
            reached += [method for name in code.co_names for method in methods.pop(name, ())]
    return False


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    """The line and column at which its source starts, and those at which it ends."""
    line, end_line, column, end_column = (n or 0 for n in step.positions or (0, 0, 0, 0))
    return (line, column), (end_line, end_column)


def _is_within(step: dis.Instruction, other: dis.Instruction) -> bool:
    return _span(other)[0] <= _span(step)[0] < _span(other)[1]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Takes apart the pairs of accesses to local variables that Python 3.13 and later fuse."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "SWAP"]
    for place, step in enumerate(steps):
        if len(names := re.findall("(?:LOAD|STORE)_FAST", step.opname)) < 2:
            yield step
            continue
        # The second has lost its position. If a store's index follows, it is that one's container.
        store = next((later for later in steps[place:] if later.opname in _ITEM_STORES), step)
        is_container = _is_within(steps[place + 1], store) and not _is_within(step, store)
        positions = store.positions if is_container else None
        yield step._replace(opname=names[0], argval=step.argval[0])
        yield step._replace(opname=names[1], argval=step.argval[1], positions=positions)


def _stores(code: types.CodeType) -> bool:
    """A counter, as in `self.reads += 1`, keeps no draw unless something is shuffled in place."""
    if _SETTERS.intersection(code.co_names):
        return True
    steps = list(_instructions(code))
    aliases = {  # as in `cache = self.cache`
        step.argval
        for last, step in itertools.pairwise(steps)
        if step.opname == "STORE_FAST" and last.opname in _NOT_LOCAL
    }

    def outlasts(step: dis.Instruction) -> bool:
        return step.opname in _NOT_LOCAL or ("LOAD_FAST" in step.opname and step.argval in aliases)

    for place, step in enumerate(steps[1:], 1):
        last = steps[place - 1]
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if step.argval in _ADDERS and outlasts(last):
                return True
        elif last.opname == "BINARY_OP" and "=" in last.argrepr and "shuffle" not in code.co_names:
            continue
        elif step.opname in _ITEM_STORES:
            if any(outlasts(s) and _span(s)[0] == _span(step)[0] for s in steps[:place]):
                return True
        elif step.opname in ("STORE_ATTR", "STORE_GLOBAL") or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            return True
    return False
