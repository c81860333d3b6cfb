"""Sees through Python that only passes its argument on, by reading its bytecode.

torchvision's reference recipe wraps its transforms in such an object, and its MixUp and CutMix in
such a collate_fn. Any instruction that is not known here leaves the callable opaque.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .stock import ChangeDetector

_IDLE = {"RESUME", "NOP", "COPY_FREE_VARS", "PUSH_NULL", "PRECALL"}
_MISSING = object()

ARGUMENT = object()  # stands for what the callable is given


@dataclass(frozen=True, eq=False)
class Call:
    function: Any
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Items:
    """As the only argument of a call: all the items of `whole`, as with `*whole`."""

    whole: Any
    count: int | None = None  # if the code unpacks just this many


@dataclass(frozen=True, eq=False)
class _Item:
    items: Items
    index: int


class _OpaqueError(Exception):
    pass


class _Tracer:
    def __init__(
        self, function: FunctionType, args: tuple[Any, ...], detector: ChangeDetector
    ) -> None:
        code = function.__code__
        takes_more = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        if code.co_argcount != len(args) or code.co_kwonlyargcount or takes_more:
            raise _OpaqueError
        self._function, self._detector = function, detector
        self._locals = dict(zip(code.co_varnames, args, strict=False))
        self._stack: list[Any] = []
        self._unused: set[Call | Items] = set()  # what might have an effect of its own

    def run(self) -> Any:
        if self._function.__code__.co_exceptiontable:
            raise _OpaqueError
        for instr in dis.get_instructions(self._function):
            if instr.opname == "RETURN_VALUE":
                result = self._use(self._stack.pop())
                if self._unused:
                    break
                return result
            if instr.opname not in _IDLE:
                self._take(instr.opname.replace("_BORROW", ""), instr.argval)
        raise _OpaqueError

    def _take(self, name: str, arg: Any) -> None:
        stack, function = self._stack, self._function
        names = arg if isinstance(arg, tuple) else (arg,)
        if name in ("LOAD_FAST", "LOAD_FAST_LOAD_FAST"):
            stack.extend(self._locals[each] for each in names)
        elif name in ("STORE_FAST", "STORE_FAST_STORE_FAST"):
            self._locals.update((each, stack.pop()) for each in names)
        elif name == "LOAD_GLOBAL":
            stack.append(self._read(lambda: function.__globals__.get(arg, _MISSING)))
        elif name == "LOAD_DEREF":
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(arg)]
            stack.append(self._read(lambda: cell.cell_contents))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(self._attribute(stack.pop(), arg))
        elif name == "UNPACK_SEQUENCE":
            items = Items(self._use(stack.pop()), arg)
            self._unused.add(items)
            stack.extend(_Item(items, index) for index in reversed(range(arg)))
        elif name == "CALL_FUNCTION_EX":
            self._call((Items(self._use(stack.pop())),))
        elif name == "CALL":
            self._call(self._gather([stack.pop() for _ in range(arg)][::-1]))
        else:
            raise _OpaqueError

    def _read(self, read: Callable[[], Any]) -> Any:
        value = read()
        if value is _MISSING:
            raise _OpaqueError
        self._detector.add_reading(read)
        return value

    def _attribute(self, owner: Any, name: str) -> Any:
        kind: Any = type(owner)
        is_plain = kind is ModuleType or (
            kind.__getattribute__ is object.__getattribute__ and not hasattr(kind, name)
        )
        if not is_plain or isinstance(owner, Call | _Item):
            raise _OpaqueError
        return self._read(lambda: getattr(owner, "__dict__", {}).get(name, _MISSING))

    def _use(self, value: Any) -> Any:
        if isinstance(value, Call | Items):
            self._unused.remove(value)
        return value

    def _gather(self, args: list[Any]) -> tuple[Any, ...]:
        if args and isinstance(args[0], _Item):
            items = args[0].items
            places = [a.index for a in args if isinstance(a, _Item) and a.items is items]
            if places == list(range(len(args))) and len(args) == items.count:
                return (self._use(items),)
        return tuple(map(self._use, args))

    def _call(self, args: tuple[Any, ...]) -> None:
        call = Call(self._stack.pop(), args)
        self._unused.add(call)
        self._stack.append(call)


def traced_call(thing: Any, detector: ChangeDetector) -> Call | None:
    """The call whose result `thing(ARGUMENT)` returns, if it does nothing else."""
    function, args = thing, tuple[Any, ...]([ARGUMENT])
    if isinstance(thing, MethodType):
        function, args = thing.__func__, (thing.__self__, ARGUMENT)
    elif not isinstance(thing, FunctionType):
        function, args = inspect.getattr_static(type(thing), "__call__", None), (thing, ARGUMENT)
    if not isinstance(function, FunctionType):
        return None
    try:
        result = _Tracer(function, args, detector).run()
    except (_OpaqueError, LookupError, ValueError):
        return None
    return result if isinstance(result, Call) else None


def unwrapped(thing: Any, detector: ChangeDetector) -> Any | None:
    """`inner`, if all that `thing` does is `return inner(argument)`."""
    call = traced_call(thing, detector)
    if call is None or len(call.args) != 1 or call.args[0] is not ARGUMENT:
        return None
    return call.function
