"""Sources of image files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from feedline import _core
from feedline._dataset import Dataset
from feedline._paths import Path, absolute
from feedline._values import encode

__all__ = ["image_folder", "manifest"]


def _class_names(classes: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(classes, str | bytes | set | frozenset | Mapping):
        raise TypeError(f"classes takes a list of names, in order, not {type(classes).__name__}")
    return None if classes is None else tuple(str(name) for name in classes)


def _encoded(names: tuple[str, ...] | None) -> tuple[bytes, ...] | None:
    return None if names is None else tuple(encode(name) for name in names)


def image_folder(root: Path, classes: Iterable[str] | None = None) -> Dataset:
    """The images in `root/<class>/`, as the fields "image" (the file's bytes) and "label".

    Classes are numbered in sorted order, as in torchvision, unless `classes` gives the order.
    """
    root, names = absolute(root), _class_names(classes)
    return Dataset(_core.image_folder(root, _encoded(names)), (image_folder, (root, names)))


def manifest(
    file: Path,
    path: str = "path",
    label: str | None = "label",
    root: Path | None = None,
    classes: Iterable[str] | None = None,
) -> Dataset:
    """The images that a CSV or TSV table, or a list of `path label` lines, names.

    `path` and `label` name the columns that become "image" and "label"; any others are fields too.
    Paths are relative to `root`, or else to the file. Text labels are numbered in sorted order,
    unless `classes` gives the order.
    """
    file, names = absolute(file), _class_names(classes)
    root = None if root is None else absolute(root)
    label_column = None if label is None else encode(label)
    handle = _core.manifest(file, encode(path), label_column, root, _encoded(names))
    return Dataset(handle, (manifest, (file, path, label, root, names)))
