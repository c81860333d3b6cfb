"""Sources and operations from shared libraries that are built outside Feedline."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import _core
from feedline._base.paths import Path, absolute
from feedline._pipeline.build import is_registered
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.op import Op
from feedline._pipeline.tree import Kind, Node

__all__ = ["Plugin", "absolute", "get_include", "load"]


def get_include() -> str:
    """Returns the folder that holds `<feedline/plugin.h>`, for the compiler's `-I` option."""
    installed = pathlib.Path(_core.__file__).with_name("include")
    return str(installed if installed.is_dir() else pathlib.Path(__file__).parents[2] / "include")


def load(path: Path) -> Plugin:
    """Loads the shared library at `path`, and registers its sources and operations.

    It registers all of them or none. Loading the same library again changes nothing. A library is
    never unloaded, so a new build of it needs a new process.
    """
    return Plugin(path)


class _Name(str):
    """The name of a plug-in's source or operation. To unpickle it loads the plug-in."""

    plugin: Plugin


def _fixed(value: Any) -> Any:
    """A value that means the same later, and in another process."""
    if isinstance(value, os.PathLike):
        return absolute(value)
    if isinstance(value, bytearray | memoryview) or (
        hasattr(value, "__array__") and np.ndim(value)
    ):
        return np.asarray(value).copy()
    return tuple(map(_fixed, value)) if isinstance(value, list | tuple | range) else value


class Plugin:
    """A loaded plug-in, as `load` returns it. `path` is the library's absolute path.

    An argument of its sources and operations may be a number, a bool, a string, a path, a list of
    those, or an array, which is copied. `None` leaves the argument out. The names `by` and `ops`,
    and names that start with an underscore, are reserved.

    A `pathlib.Path` is made absolute, so that it means the same in a worker process. Pass a path
    that is a string through `absolute`, which leaves URIs as they are.
    """

    def __init__(self, path: Path) -> None:
        self.path = os.fsdecode(absolute(path))
        _core.load_plugin(os.fsencode(self.path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Plugin, (self.path,)

    def _node(self, kind: Kind, name: str, arguments: Mapping[str, Any]) -> Node:
        own = _Name(name)
        own.plugin = self
        node = Node(kind, own, {key: _fixed(value) for key, value in arguments.items()})
        taken = [key for key in arguments if key in ("by", "ops") or key.startswith("_")]
        if taken or not is_registered(node):
            raise ValueError(f"{self.path}: the name {[*taken, name][0]!r} is Feedline's own")
        return node

    def source(self, name: str, /, **arguments: Any) -> Dataset:
        """Opens the plug-in's source `name` with these `arguments`."""
        return Dataset(self._node("source", name, arguments))

    def op(self, name: str, /, **arguments: Any) -> Op:
        """Returns the plug-in's operation `name` with these `arguments`, for `Dataset.map`."""
        return Op._of(self._node("op", name, arguments))
