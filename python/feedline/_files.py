"""Sources of image files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from feedline import _core
from feedline._dataset import Dataset
from feedline._paths import Path, absolute, listing_progress
from feedline._values import encode

__all__ = ["image_folder", "manifest"]

_core.use_botocore()


def _class_names(classes: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(classes, str | bytes | set | frozenset | Mapping):
        raise TypeError(f"classes takes a list of names, in order, not {type(classes).__name__}")
    return None if classes is None else tuple(str(name) for name in classes)


def _encoded(names: tuple[str, ...] | None) -> tuple[bytes, ...] | None:
    return None if names is None else tuple(encode(name) for name in names)


def image_folder(
    root: Path, classes: Iterable[str] | None = None, *, refresh: bool = False
) -> Dataset:
    """The images in `root/<class>/`, as the fields "image" (the file's bytes) and "label".

    Classes are numbered in sorted order, as in torchvision, unless `classes` gives the order.
    The listing of an s3:// root is cached, and `refresh` lists it again.
    """
    root, names = absolute(root), _class_names(classes)
    with listing_progress(root) as progress:
        handle = _core.image_folder(root, _encoded(names), refresh, progress)
    return Dataset(handle, (image_folder, (root, names)))


def manifest(
    file: Path,
    path: str = "path",
    label: str | None = "label",
    root: Path | None = None,
    classes: Iterable[str] | None = None,
    *,
    mask: str | None = None,
) -> Dataset:
    """The images that a CSV or TSV table, or a list of `path label` lines, names.

    `path` and `label` name the columns that become "image" and "label"; any others are fields too.
    Paths are relative to `root`, or else to the file. Text labels are numbered in sorted order,
    unless `classes` gives the order. `mask` names a second column of paths, whose files' bytes
    become the field "mask". The file, the root and the paths may be s3:// or http(s):// URIs.
    """
    file, names = absolute(file), _class_names(classes)
    root = None if root is None else absolute(root)
    label_column = None if label is None else encode(label)
    mask_column = None if mask is None else encode(mask)
    handle = _core.manifest(file, encode(path), label_column, root, _encoded(names), mask_column)
    make = manifest if mask is None else partial(manifest, mask=mask)
    return Dataset(handle, (make, (file, path, label, root, names)))
