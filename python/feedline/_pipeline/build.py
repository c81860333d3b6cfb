"""From a tree of nodes to the library's datasets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from feedline import _core
from feedline._base.paths import logged_progress
from feedline._pipeline.batch_functions import BatchFunction
from feedline._pipeline.draws import TRIAL_CALLS
from feedline._pipeline.filters import Filter
from feedline._pipeline.op import native_arguments
from feedline._pipeline.process_steps import ProcessFunction
from feedline._pipeline.python_sources import ReadRow
from feedline._pipeline.steps import Function
from feedline._pipeline.tree import Node, walk

if TYPE_CHECKING:
    from feedline._core import DatasetHandle

# The sources of shards, and what the names of their files end with.
SHARD_SUFFIXES = {name: suffixes for _, name, _, suffixes in _core.registered() if suffixes}


class Built(NamedTuple):
    handle: DatasetHandle
    function: Function | None = None  # the engine's reference to it is weak
    is_live: bool = False  # it reads arrays in place, to which the program may write


Builder = TypeVar("Builder", bound="Callable[..., DatasetHandle | Built]")
_builders: dict[tuple[str, str], Callable[..., DatasetHandle | Built]] = {}


def builds(kind: str, name: str) -> Callable[[Builder], Builder]:
    """For a node that takes Python's help. The function gets its inputs' handles and arguments."""

    def register(builder: Builder) -> Builder:
        _builders[kind, name] = builder
        return builder

    return register


def is_registered(node: Node) -> bool:
    """Whether the library knows it by its name and arguments alone."""
    return (node.kind, node.name) not in _builders


def open_source(
    name: str, arguments: Mapping[str, Any], progress: Callable[[int], None] | None = None
) -> DatasetHandle:
    if name in SHARD_SUFFIXES:
        progress = logged_progress("indexing shards, which is done once; {:,} records so far")
    return _core.make("source", name, dict(arguments), (), progress)


def build_function(
    data: DatasetHandle, function: Callable[..., Any], mode: str, occurrence: int = 0
) -> Built:
    _, _, batch_size, _, is_mixed = _core.sizes(data)
    made: Function
    if batch_size:
        made = BatchFunction(function, mode == "ahead", is_mixed, occurrence)
    else:
        made = ProcessFunction(function) if mode == "process" else Function(function)
    facts = made.takes_rng, made.place, isinstance(function, ReadRow), made.runs_ahead
    return Built(_core.map_function(data, made.name, made.for_engine(), *facts), made)


@builds("filter", "filter")
def _build_filter(data: DatasetHandle, function: Callable[..., Any]) -> Built:
    made = Filter(function)
    arguments = {"name": made.name, "filter": made.for_engine()}
    return Built(_core.make("method", "filter", arguments, (data,)), made)


@builds("rows", "split")
def _build_part(
    data: DatasetHandle,
    fractions: Any,
    seed: int,
    by: tuple[bytes | None, ...] | None,
    is_folds: bool,
    part: int,
    _parts: list[DatasetHandle] | None = None,
) -> DatasetHandle:
    """The nodes of one call share `_parts`, so that the rows are dealt once."""
    parts = [] if _parts is None else _parts
    if not parts:
        stratify, groups, key = by or (None, None, None)
        parts += _core.split(data, fractions, is_folds, seed, stratify, groups, key)
    return parts[part]


def _build_one(node: Node, inputs: tuple[DatasetHandle, ...]) -> DatasetHandle | Built:
    if builder := _builders.get((node.kind, node.name)):
        return builder(*inputs, **node.arguments)
    if node.kind == "source":
        return open_source(node.name, node.arguments)
    if node.kind == "function":
        return build_function(inputs[0], **node.arguments)
    if node.kind == "op":
        return _core.make("op", node.name, native_arguments(node), inputs)
    return _core.make("method", node.name, dict(node.arguments), inputs)


def _mark_cached(cache: Node) -> None:
    for node in walk(cache):
        if function := build(node).function:
            function.is_cached, function.draws.trial_calls = True, TRIAL_CALLS


def build(root: Node) -> Built:
    """Each node is built once, so that trees which share it share its files and its cache."""
    for node in () if root.built else walk(root, lambda node: not node.built):
        if not node.built:
            made = _build_one(node, tuple(build(each).handle for each in node.inputs))
            object.__setattr__(node, "built", made if isinstance(made, Built) else Built(made))
            if node.kind == "cache":
                _mark_cached(node)
    assert root.built
    return root.built
