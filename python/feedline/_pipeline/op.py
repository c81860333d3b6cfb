"""A native operation, before it is added to a dataset."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from feedline import _core
from feedline._base.values import refuse_set
from feedline._pipeline.tree import Node

if TYPE_CHECKING:
    from feedline._core import Effect


def _plain(op: str, name: str, value: Any) -> tuple[float, ...] | tuple[str, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if all(isinstance(item, str) for item in items):
        return tuple(items)
    refuse_set(f"the {name} of {op}", value)
    if isinstance(value, Mapping):
        raise TypeError(f"{op}: {name} cannot be {value!r}; give the numbers as a list")
    try:
        return tuple(item if isinstance(item, int) else float(item) for item in items)
    except (TypeError, ValueError):
        raise TypeError(f"{op}: {name} cannot be {value!r}") from None


def native_arguments(op: Node) -> dict[str, Any]:
    """As the extension takes them, which have the name under the empty key."""
    held = tuple(map(native_arguments, op.arguments.get("ops", ())))
    return {"": op.name, **op.arguments, "ops": held or None}


def effect_of(op: Node, field: str) -> Effect:
    """What the operation does to an image in that field."""
    return _core.op_traits(native_arguments(op), field)[1]


def aimed_at(field: str, op: Node) -> Node:
    """The operation with that field in place of "image", which is the default."""
    arguments = dict(op.arguments)
    if arguments.get("field") == ("image",):
        arguments["field"] = (field,)
    if "ops" in arguments and op.name not in ("views", "together"):  # those name the fields
        arguments["ops"] = tuple(aimed_at(field, held) for held in arguments["ops"])
    return Node(op.kind, op.name, arguments)


def refuse_uncalled(transform: Any) -> None:
    if inspect.isfunction(transform) and str(transform.__module__).startswith("feedline.ops."):
        raise TypeError(f"call it to make an operation: ops.{transform.__name__}(...)")


class Op:
    """A native operation. The functions of `feedline.ops` make them."""

    def __init__(self, _name: str, /, *_held: Op, **_args: Any) -> None:
        # The order of the arguments shows in explain(), and is part of the key of cache().
        arguments: dict[str, Any] = {
            name: _plain(_name, name, value) for name, value in _args.items() if value is not None
        }
        if _held:
            arguments["ops"] = tuple(op._node for op in _held)
        self._describe(Node("op", _name, arguments))

    @staticmethod
    def _of(node: Node) -> Op:
        op = Op.__new__(Op)
        op._describe(node)
        return op

    def _describe(self, node: Node) -> None:
        self._node: Node = node
        self._parts: tuple[Node, ...] = (self._node,)  # what a dataset's tree gets for it
        self._label = _core.op_traits(native_arguments(self._node), "")[0]

    def _after(self, node: Node) -> Node:
        """The tree with this operation at its end."""
        for part in self._parts:
            node = part.on(node)
        return node

    def __repr__(self) -> str:
        return self._label
