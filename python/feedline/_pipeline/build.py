"""From a tree of nodes to the library's datasets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from feedline import _core
from feedline._base.values import encode
from feedline._pipeline.draws import TRIAL_CALLS
from feedline._pipeline.filters import Filter
from feedline._pipeline.op import native_op
from feedline._pipeline.process_steps import ProcessFunction
from feedline._pipeline.python_sources import ReadRow
from feedline._pipeline.steps import Function
from feedline._pipeline.tree import Node, walk

if TYPE_CHECKING:
    from feedline._core import DatasetHandle


class Built(NamedTuple):
    handle: DatasetHandle
    function: Function | None = None  # the engine's reference to it is weak
    is_on_batches: bool = False  # so is that function
    is_live: bool = False  # it reads arrays in place, to which the program may write


Builder = TypeVar("Builder", bound="Callable[..., DatasetHandle | Built]")
_builders: dict[tuple[str, str], Callable[..., DatasetHandle | Built]] = {}


def builds(kind: str, name: str) -> Callable[[Builder], Builder]:
    """For a node that takes Python's help. The function gets its inputs' handles and arguments."""

    def register(builder: Builder) -> Builder:
        _builders[kind, name] = builder
        return builder

    return register


def build_function(data: DatasetHandle, function: Callable[..., Any], mode: str) -> Built:
    made = ProcessFunction(function) if mode == "process" else Function(function)
    if _core.sizes(data)[2]:
        return Built(data, made, is_on_batches=True)
    facts = made.takes_rng, made.place, isinstance(function, ReadRow)
    return Built(_core.map_function(data, made.name, made.for_engine(), *facts), made)


def _build_filter(data: DatasetHandle, function: Callable[..., Any]) -> Built:
    made = Filter(function)
    return Built(_core.filter_stream(data, made.name, made.judge_for_engine()), made)


@builds("rows", "split")
def _build_part(
    data: DatasetHandle,
    fractions: Any,
    seed: int,
    by: str | None,
    part: int,
    _parts: list[DatasetHandle] | None = None,
) -> DatasetHandle:
    """The nodes of one call share `_parts`, so that the rows are dealt once."""
    parts = [] if _parts is None else _parts
    if not parts:
        parts += _core.split(data, fractions, seed, None if by is None else encode(by))
    return parts[part]


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple) and all(isinstance(each, str) for each in value):
        return tuple(map(encode, value))
    return encode(value) if isinstance(value, str) else value


def _build_one(node: Node, inputs: Sequence[DatasetHandle]) -> DatasetHandle | Built:
    if builder := _builders.get((node.kind, node.name)):
        return builder(*inputs, **node.arguments)
    if node.kind == "function":
        return build_function(*inputs, **node.arguments)
    if node.kind == "filter":
        return _build_filter(*inputs, **node.arguments)
    if node.kind == "op":
        return _core.map_op(*native_op(node), inputs[0])
    # Until the registry has them: the binding of that name, with the arguments in their order.
    values = node.arguments.values()
    arguments = values if node.kind == "source" else map(_encoded, values)
    handle: DatasetHandle = getattr(_core, node.name)(*inputs, *arguments)
    return handle


def _mark_cached(cache: Node) -> None:
    for node in walk(cache):
        if function := build(node).function:
            function.is_cached, function.draws.trial_calls = True, TRIAL_CALLS


def build(root: Node) -> Built:
    """Each node is built once, so that trees which share it share its files and its cache."""
    for node in () if root.built else walk(root, lambda node: not node.built):
        if not node.built:
            made = _build_one(node, [build(each).handle for each in node.inputs])
            object.__setattr__(node, "built", made if isinstance(made, Built) else Built(made))
            if node.kind == "cache":
                _mark_cached(node)
    assert root.built
    return root.built
