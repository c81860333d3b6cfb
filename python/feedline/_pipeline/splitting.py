"""Takes the last work on the field "image" off a pipeline, so that it can run somewhere else."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from feedline._pipeline.build import is_registered
from feedline._pipeline.op import effect_of
from feedline._pipeline.tree import Node, last_nodes, replace_last

if TYPE_CHECKING:
    from feedline._core import Effect


def effect_on_image(node: Node) -> Effect:
    if node.keeps_samples:
        return "none"
    return effect_of(node, "image") if node.kind == "op" and is_registered(node) else "any"


def has_effect(*effects: Effect) -> Callable[[Node], bool]:
    return lambda node: effect_on_image(node) in effects


def without_conversions(root: Node) -> tuple[Node, list[Node]] | None:
    """The tree with uint8 images, and each branch's conversion. None if a branch ends otherwise."""
    reads_no_pixels = has_effect("none", "checks_size", "measures")
    conversions = last_nodes(root, reads_no_pixels)
    if not all(map(has_effect("converts"), conversions)):
        return None
    return replace_last(root, reads_no_pixels, lambda node: node.inputs[0]), conversions
