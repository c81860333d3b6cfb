"""Remedies for a dataset that is taken for another library's, and for a first sample that fails."""

from __future__ import annotations

import os
import re

from feedline._base import kinds
from feedline._base.errors import SampleError
from feedline._base.mistakes import BATCHING, TRANSFORM, remedies
from feedline._pipeline.roots import wrong_root
from feedline._pipeline.tree import Node, walk

TRANSFORMS = ("transform", "transforms", "target_transform")
ATTRIBUTES = dict.fromkeys((*TRANSFORMS, "set_transform", "with_transform"), TRANSFORM) | remedies(
    class_to_idx="label i is data.classes[i]",
    targets__labels='read them with [row["label"] for row in data.keep("label")], or use '
    'balanced() or split(stratify="label")',
    samples__imgs="add each file's name as a field, with data.map(ops.file_name())",
    take="use data.select(range(count))",
    train_test_split="use train, test = data.split([0.8, 0.2])",
    column_names__features="data.explain() lists the fields",
    set_format__with_format='give output="torch" to fl.Loader',
)
MAP = remedies(
    batched__batch_size="a function after batch() gets a whole batch: data.batch(32).map(function)",
    num_proc__num_workers='give it mode="process", and fl.Loader the number as threads=',
    remove_columns="follow it with keep(), and the names of the fields that you want",
    fn_kwargs="bind them with functools.partial",
)
BATCH = BATCHING | remedies(
    batch_size="give the size first, as in data.batch(32)", drop_remainder=BATCHING["drop_last"]
)
SHUFFLE = remedies(
    seed__generator="the loader has the seed, as in fl.Loader(data.shuffle(), seed=0)",
    buffer_size="leave it out to shuffle a whole table, or give window=",
)

_DECODERS = {kinds.VIDEOS: "decode_video", kinds.RECORDINGS: "decode_audio"}
_ABOUT_BYTES = re.compile(r"'bytes'|\bbytes\b.*(PIL|Tensor|ndarray)")


def _wrong_decoder(names: set[str], error: SampleError) -> str | None:
    kind = kinds.kind_of_name(error.key or "")
    if kind not in _DECODERS or "decode_image" not in names or names & {*_DECODERS.values()}:
        return None
    into = ', and give manifest into="data"' * bool(names & {"manifest", "frame_manifest"})
    return f"for {kind.noun}, use ops.{_DECODERS[kind]}(){into}"


def _no_decoder(names: set[str], error: SampleError) -> str | None:
    has_images = names & {"image_folder", "manifest", "frame_manifest", "coco", "yolo"}
    if not has_images or any(name.startswith("decode_") for name in names):
        return None
    if _ABOUT_BYTES.search(error._reason) and kinds.kind_of_name(error.key or "") == kinds.IMAGES:
        return '"image" holds the bytes of a file until ops.decode_image() has made it pixels'
    return None


def _wrong_source(node: Node, error: SampleError) -> str | None:
    """These sources open nearly anything."""
    if node.name == "from_python" and "KeyError" in error._reason:
        found = kinds.mismatch(node.name, node.arguments["dataset"])
    elif node.name == "lines" and len(node.arguments["shards"]) == 1:
        found = kinds.mismatch(node.name, os.fsdecode(node.arguments["shards"][0]))
    else:
        return None
    return found.message if found else None


def _find_remedy(root: Node, error: SampleError) -> str | None:
    if error._is_missing:
        error._wrong_root = wrong_root(root, error)
        return error._wrong_root
    sources = [node for node in walk(root) if node.kind == "source"]
    if len(sources) == 1 and (remedy := _wrong_source(sources[0], error)):
        return remedy
    names = {node.name for node in walk(root)}
    if error.stage == "decode":
        return _wrong_decoder(names, error)
    return _no_decoder(names, error) if error.stage == "map" else None


def add_remedy(root: Node, error: BaseException) -> None:
    """Ends the message of a sample's error with the remedy, if the pipeline is to blame."""
    if isinstance(error, SampleError) and not error._is_examined:
        error._is_examined = True
        if remedy := _find_remedy(root, error):
            error.args = (f"{error}; {remedy}", *error.args[1:])
