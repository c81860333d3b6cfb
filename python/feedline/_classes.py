"""The `classes` argument, and the checks that need Unicode's tables or other open datasets."""

from __future__ import annotations

import gc
import unicodedata
import weakref
from collections.abc import Iterable, Mapping
from typing import Literal

from feedline import _core
from feedline._dataset import Dataset
from feedline._values import encode

Classes = Iterable[str] | Literal["own"] | None
Names = tuple[str, ...] | Literal["own"] | None

# What coco puts in the gaps between its ids.
_FILLERS = ("N/A", "__background__")


# The location of each source with classes that is in use.
_open_sources: weakref.WeakKeyDictionary[Dataset, str] = weakref.WeakKeyDictionary()


def class_names(classes: Classes) -> Names:
    if isinstance(classes, str) and classes == "own":
        return "own"
    if isinstance(classes, str | bytes | set | frozenset | Mapping):
        raise TypeError(
            f'classes takes "own" or a list of names, in order, not {type(classes).__name__}'
        )
    return None if classes is None else tuple(str(name) for name in classes)


def encoded(names: Names) -> tuple[bytes, ...] | bool:
    """As the extension takes them: the names, or whether the source's own are meant."""
    return tuple(map(encode, names)) if isinstance(names, tuple) else names == "own"


def _labels(data: Dataset) -> dict[str, int]:
    return {name: label for label, name in enumerate(data.classes or ()) if name not in _FILLERS}


def _refuse_twins(names: Iterable[str], location: str) -> None:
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


def _find_disagreement(labels: dict[str, int], location: str) -> str | None:
    """Two sources count as splits of one dataset if most classes of one are in the other."""
    for reference in _open_sources.keyrefs():
        if (other := reference()) is None or _open_sources[other] == location:
            continue
        theirs = _labels(other)
        shared = [name for name in labels if name in theirs]
        moved = next((name for name in shared if labels[name] != theirs[name]), None)
        if moved is not None and 2 * len(shared) > min(len(labels), len(theirs)):
            return (
                f"{location}: {moved!r} would be label {labels[moved]} here, but is label "
                f"{theirs[moved]} in {_open_sources[other]}. Give both the same classes, "
                'as in classes=train.classes, or pass classes="own" if their labels need not agree'
            )
    return None


def checked(data: Dataset, path: bytes, names: Names, *, has_ids: bool = False) -> Dataset:
    """Refuses a new source that numbers its classes otherwise than a source that is in use.

    With `has_ids`, the file has listed its classes, so none is a slip of the pen.
    """
    if names == "own" or not (labels := _labels(data)):
        return data
    location = _core.shown_uri(path)
    if names is None:
        if not has_ids:
            _refuse_twins(labels, location)
        if _find_disagreement(labels, location):
            gc.collect()  # a dataset that nothing uses any more has no say
            if message := _find_disagreement(labels, location):
                raise ValueError(message)
    _open_sources[data] = location
    return data
