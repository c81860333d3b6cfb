"""Puts faster functions in front of a library's own."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

Version = tuple[int, int]


class UntestedError(Exception):
    """A library is not one whose results we know. The message says how."""


def version_of(text: str) -> Version:
    major, minor = re.findall(r"\d+", text)[:2]
    return int(major), int(minor)


def require_version(name: str, text: str, oldest: Version, newest: Version) -> None:
    if not oldest <= version_of(text) <= newest:
        tested = "{}.{} to {}.{}".format(*oldest, *newest)
        raise UntestedError(f"{name} {text} is not among the tested versions, {tested}")


def is_from(function: object, package: str) -> bool:
    """False for a function that the program has put in a library's place."""
    code = getattr(function, "__globals__", None)
    return code is None or str(code["__name__"]).partition(".")[0] == package


def with_shortcut(real: Callable[..., Any], fast: Callable[..., Any]) -> Callable[..., Any]:
    """`fast` has the arguments of `real`, and returns NotImplemented for all that it leaves to it.

    So `real` alone reports wrong arguments.
    """

    @functools.wraps(real)
    def function(*args: Any, **options: Any) -> Any:
        result = fast(*args, **options)
        return real(*args, **options) if result is NotImplemented else result

    vars(function)["__prepare_scriptable__"] = lambda: real  # what TorchScript compiles instead
    return function


class Patches:
    """The changes to one library."""

    def __init__(self) -> None:
        self._undoing: list[Callable[[], object]] = []

    def on_undo(self, call: Callable[[], object]) -> None:
        self._undoing.append(call)

    def set(self, owner: object, name: str, value: object) -> None:
        if name in vars(owner):
            self.on_undo(functools.partial(setattr, owner, name, vars(owner)[name]))
        else:
            self.on_undo(functools.partial(delattr, owner, name))
        setattr(owner, name, value)

    def add_shortcut(self, owner: Any, name: str, fast: Callable[..., Any]) -> bool:
        """A function that the program has replaced stays as it is, and gives False."""
        real = getattr(owner, name)
        module = owner.__module__ if isinstance(owner, type) else owner.__name__
        if not is_from(real, module.partition(".")[0]):
            return False
        self.set(owner, name, with_shortcut(real, fast))
        return True

    def undo(self) -> None:
        while self._undoing:
            self._undoing.pop()()
