"""A pipeline as data: a tree of nodes, and the walks over it.

No walk recurses, as a chain may have thousands of nodes. Several branches may share a node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from feedline._pipeline.build import Built

Kind = Literal[
    "source",
    "join",  # several datasets as one
    "rows",  # a fixed choice of rows
    "order",  # each row once an epoch, at random
    "sampling",  # rows drawn at random, so that one may come twice or never
    "batch",
    "pack",  # new rows, made of several old ones
    "flat_map",  # none or several samples of each
    "stream",  # a table that is read front to back
    "cache",
    "op",  # a native operation
    "function",  # the user's function of a sample or a batch
    "filter",  # the user's function that chooses among a stream's samples
]


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    """One call in the making of a dataset. Its arguments can be pickled.

    Three names of arguments have a fixed meaning. "by" names the fields that choose the rows.
    "ops" holds the nodes of nested operations, which have no inputs. A name that starts with "_"
    serves only the first build, and is left out of copies and pickles.
    """

    kind: Kind
    name: str
    arguments: Mapping[str, Any]
    inputs: tuple[Node, ...] = ()
    # What build() made of it. A table of nodes would hide cycles from the garbage collector.
    built: Built | None = field(default=None, init=False)

    def on(self, *inputs: Node) -> Node:
        """The same call on other inputs."""
        if inputs == self.inputs:
            return self
        return Node(self.kind, self.name, self._lasting_arguments(), inputs)

    def _lasting_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if name[0] != "_"}

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.kind, self.name, self._lasting_arguments(), self.inputs)

    @property
    def keeps_samples(self) -> bool:
        """Whether it only chooses, orders or groups samples, so that an operation may cross it."""
        return self.kind in ("join", "rows", "order", "sampling", "batch")


def walk(root: Node, enters: Callable[[Node], object] = lambda node: True) -> Iterator[Node]:
    """Each node once, after its inputs. The inputs of one that it does not enter are left out."""
    seen: set[Node] = set()
    stack = [(root, False)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if enters(node):
                stack += ((each, False) for each in reversed(node.inputs))


def last_nodes(root: Node, passes: Callable[[Node], object]) -> list[Node]:
    """On each branch, the first node from the root that does not pass."""
    return [node for node in walk(root, passes) if not passes(node)]


def replace_last(
    root: Node, passes: Callable[[Node], object], replace: Callable[[Node], Node]
) -> Node:
    """The tree with each of `last_nodes` replaced. What lies below those is shared, not rebuilt."""
    new: dict[Node, Node] = {}
    for node in walk(root, passes):
        new[node] = node.on(*(new[each] for each in node.inputs)) if passes(node) else replace(node)
    return new[root]
