"""The `classes` argument, and the checks that need Unicode's tables or other open datasets."""

from __future__ import annotations

import gc
import itertools
import os
import re
import unicodedata
import weakref
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Literal

from feedline import _core
from feedline._base.mistakes import TRANSFORM
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.tree import Node

Classes = Iterable[str] | Literal["own"] | None
Names = tuple[str, ...] | Literal["own"] | None

# What coco puts in the gaps between its ids.
_FILLERS = ("N/A", "__background__")

_HELD_OUT = "val|valid|validation|minival|test|testing|eval|evaluation|dev|holdout"
_SPLIT_NAME = re.compile(rf"(train|training|{_HELD_OUT})[\W_]?(set|data|images)?[\W\d_]*", re.I)
_TRAINING_WORD = re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])", re.I)
# Such as "7" and "class_07", but not WordNet's "n01440764".
_NUMBERED = re.compile(r"\D*\d{1,5}")
# Unrelated datasets do not have so many names in common, and hardly any others.
_MANY_CLASSES = 20

_FRAME = re.compile(r"DataFrame \d+ of (.*)", re.DOTALL)
_frame_numbers = itertools.count(1)

# The location of each source with classes that is in use.
_open_sources: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()


def class_names(classes: Classes) -> Names:
    if isinstance(classes, str) and classes == "own":
        return "own"
    if isinstance(classes, str | bytes | set | frozenset | Mapping):
        raise TypeError(
            f'classes takes "own" or a list of names, in order, not {type(classes).__name__}'
        )
    if callable(classes) and not isinstance(classes, Iterable):
        raise TypeError(f"classes takes a list of names, not a transform; {TRANSFORM}")
    return None if classes is None else tuple(str(name) for name in classes)


def encoded(names: Names) -> tuple[str, ...] | bool:
    """As the extension takes them: the names, or whether the source's own are meant."""
    return names if isinstance(names, tuple) else names == "own"


def frame_location(root: bytes) -> bytes:
    """Stands for the file that a DataFrame lacks."""
    return b"DataFrame %d of %s" % (next(_frame_numbers), os.fsencode(_core.shown_uri(root)))


def _labels(data: Dataset) -> dict[str, int]:
    return {name: label for label, name in enumerate(data.classes or ()) if name not in _FILLERS}


def _refuse_similar_names(names: Iterable[str], location: str) -> None:
    """The library has compared their ASCII letters."""
    seen: dict[str, str] = {}
    for name in names:
        is_letter = len(unicodedata.normalize("NFC", name)) == 1
        spelling = unicodedata.normalize("NFC" if is_letter else "NFKC", name)
        spelling = spelling if is_letter else spelling.lower().removesuffix(".")
        twin = seen.setdefault(spelling, name)
        if twin != name and not (twin + name).isascii():
            raise ValueError(
                f"{location}: {name!a} and {twin!a} look like two spellings of one class; correct "
                'one, or if they are two classes, pass classes="own" or a list of classes'
            )


def refuse_splits_as_classes(data: Dataset, source: str, root: bytes) -> None:
    """The folder above a dataset's splits would give the labels "train" and "val"."""
    names = data.classes or []
    training = next(filter(_TRAINING_WORD.search, names), None)
    if training and len(names) > 1 and all(map(_SPLIT_NAME.fullmatch, names)):
        place = _core.shown_uri(root).rstrip("/")
        raise ValueError(
            f"{place} holds the splits {', '.join(names)}, which would be taken for classes; give "
            f'{source} one, such as {place}/{training}, or if they are classes, classes="own"'
        )


def _lie_together(one: PurePosixPath, other: PurePosixPath) -> bool:
    """As pets/train does with pets/extra, and pets/train/images with pets/extra/images."""
    if len(one.parts) != len(other.parts):
        return False
    fork = next((pair for pair in zip(one.parts, other.parts, strict=True) if len({*pair}) > 1), ())
    return any(_SPLIT_NAME.fullmatch(PurePosixPath(name).stem) for name in fork)


def _is_training_set(path: PurePosixPath) -> bool:
    name = path.stem if _SPLIT_NAME.fullmatch(path.stem) else "/".join(path.parts[-2:])
    return _TRAINING_WORD.search(name) is not None


def _may_be_splits(locations: tuple[str, str], shared: list[str], counts: tuple[int, int]) -> bool:
    paths = [PurePosixPath(location) for location in locations]
    roots = [frame and frame[1] for frame in map(_FRAME.fullmatch, locations)]
    if _lie_together(*paths) or (roots[0] and roots[0] == roots[1]):
        return 2 * len(shared) > min(counts)
    if all(map(_NUMBERED.fullmatch, shared)) or all(map(_is_training_set, paths)):
        return False
    if len(shared) >= _MANY_CLASSES:
        return len(shared) >= 0.9 * min(counts)
    return len(shared) == min(counts) and 2 * len(shared) > max(counts)


def _find_disagreement(labels: dict[str, int], location: str) -> str | None:
    for reference in _open_sources.keyrefs():
        if (other := reference()) is None or _open_sources[other] == location:
            continue
        theirs = _labels(Dataset(other))
        shared = [name for name in labels if name in theirs]
        moved = next((name for name in shared if labels[name] != theirs[name]), None)
        locations = location, _open_sources[other]
        if moved is not None and _may_be_splits(locations, shared, (len(labels), len(theirs))):
            return (
                f"{location}: {moved!r} would be label {labels[moved]} here, but is label "
                f"{theirs[moved]} in {locations[1]}. If they are splits of one dataset, give both "
                'the same classes, as in classes=train.classes; if not, pass classes="own"'
            )
    return None


def checked(data: Dataset, path: bytes, names: Names, *, has_ids: bool = False) -> Dataset:
    """Refuses a new source that numbers its classes otherwise than another split in use.

    With `has_ids`, the file has listed its classes, so none is a typo.
    """
    if names == "own" or not (labels := _labels(data)):
        return data
    location = _core.shown_uri(path)
    if names is None:
        if not has_ids:
            _refuse_similar_names(labels, location)
        if _find_disagreement(labels, location):
            gc.collect()  # a dataset that nothing uses any more has no say
            if message := _find_disagreement(labels, location):
                raise ValueError(message)
    _open_sources[data._node] = location
    return data
