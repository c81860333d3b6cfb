"""A native operation, before it is added to a dataset."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from feedline import _core
from feedline._base.values import encode
from feedline._pipeline.tree import Node

if TYPE_CHECKING:
    from feedline._core import OpArgs


def _plain(op: str, name: str, value: Any) -> tuple[float, ...] | tuple[str, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if all(isinstance(item, str) for item in items):
        return tuple(items)
    try:
        return tuple(float(item) for item in items)
    except (TypeError, ValueError):
        raise TypeError(f"{op}: {name} cannot be {value!r}") from None


def native_op(node: Node) -> tuple[str, OpArgs]:
    """The name and the arguments, as the extension takes them."""
    arguments: Any = tuple(
        ("", tuple(map(native_op, items)))
        if name == "ops"
        else (name, tuple(encode(item) if isinstance(item, str) else item for item in items))
        for name, items in node.arguments.items()
    )
    return node.name, arguments


def _append(node: Node, op: Node) -> Node:
    if op.name != "compose":
        return op.on(node)
    return functools.reduce(_append, op.arguments.get("ops", ()), node)


class Op:
    """A native operation. The functions of `feedline.ops` make them."""

    def __init__(self, _name: str, /, *_held: Op, **_args: Any) -> None:
        arguments: dict[str, Any] = {
            name: _plain(_name, name, value) for name, value in _args.items() if value is not None
        }
        if _held:
            arguments["ops"] = tuple(op._node for op in _held)
        self._node = Node("op", _name, arguments)
        self._label = _core.map_op(*native_op(self._node))

    def _on(self, node: Node) -> Node:
        """The tree with this operation at its end."""
        return _append(node, self._node)

    def __repr__(self) -> str:
        return self._label
