"""Opens the sources of image files. A pickle calls these, as its classes were checked already."""

from __future__ import annotations

from feedline import _core
from feedline._base.paths import listing_progress
from feedline._pipeline.dataset import Dataset
from feedline._sources.classes import Names, encoded


def image_folder(root: bytes, names: Names, refresh: bool = False) -> Dataset:
    with listing_progress(root) as progress:
        handle = _core.image_folder(root, encoded(names), refresh, progress)
    return Dataset(handle, (image_folder, (root, names)))


def manifest(
    file: bytes,
    path: bytes,
    label: bytes | None,
    root: bytes | None,
    names: Names,
    mask: bytes | None,
    encoding: bytes | None,
    decimal_mark: bytes,
) -> Dataset:
    handle = _core.manifest(file, path, label, root, encoded(names), mask, encoding, decimal_mark)
    recipe = (file, path, label, root, names, mask, encoding, decimal_mark)
    return Dataset(handle, (manifest, recipe))
