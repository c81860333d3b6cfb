"""Images with YOLO's label files, and the data.yaml that describes them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from feedline import _core
from feedline._base import mistakes
from feedline._base.paths import Path, absolute, logged_progress, shown, storage_traits
from feedline._base.storage_options import StorageOptions, with_options
from feedline._pipeline.build import builds, open_source
from feedline._pipeline.dataset import Dataset
from feedline._sources import cache
from feedline._sources.classes import class_names

__all__ = ["yolo"]

_YAML = (".yaml", ".yml")
_SPLITS = ("train", "val", "valid", "test")


@builds("source", "yolo")
def _build_yolo(**arguments: Any) -> _core.DatasetHandle:
    progress = logged_progress("reading label files, which is done once; {:,} images so far")
    return open_source("yolo", arguments, progress)


def _read_yaml(path: str, storage_options: StorageOptions) -> dict[str, Any]:
    try:
        import yaml
    except ImportError as error:
        raise ImportError("yolo reads data.yaml with PyYAML: pip install pyyaml") from error
    with cache.open(path, storage_options=storage_options) as file:
        try:
            # Every value stays text, so that the classes "no" and "007" keep their names.
            content = yaml.load(file.read(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(f"{shown(path)}: {error}".replace('"<byte string>"', "it")) from None
    if not isinstance(content, dict):
        raise ValueError(f"{shown(path)}: it is no mapping with keys such as train and names")
    return {key: value for key, value in content.items() if value not in ("", "null", "~", [])}


def _whole_numbers(values: Any, key: str) -> list[int]:
    try:
        return [int(value) for value in ([values] if isinstance(values, str) else values)]
    except (TypeError, ValueError):
        raise ValueError(f"{key} takes whole numbers, not {values!r}") from None


def _names_in(config: Mapping[str, Any]) -> list[str] | None:
    names = config.get("names")
    count = _whole_numbers(config["nc"], "nc")[0] if "nc" in config else None
    if isinstance(names, dict):
        by_number = dict(zip(_whole_numbers(list(names), "names"), names.values(), strict=True))
        if missing := set(range(len(names))) - set(by_number):
            raise ValueError(f"names has no class {min(missing)}; number them from 0, with no gaps")
        names = [by_number[number] for number in range(len(names))]
    if names is None:
        return None if count is None else [f"class_{number}" for number in range(count)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("names is neither a list of names nor a mapping from numbers to them")
    if count not in (None, len(names)):
        raise ValueError(f"nc is {count}, but there are {len(names)} names")
    return names


def _join(folder: str, path: str) -> str:
    path = os.path.expanduser(path.replace("\\", "/"))
    if "://" in path:
        return path
    scheme, slashes, rest = folder.rpartition("://")
    joined = posixpath.normpath(posixpath.join(rest, path))
    return joined if path.startswith("/") else scheme + slashes + joined


def _locate(entry: str, root: str | None, folder: str) -> str:
    """A file's `path` is often that of its author's machine, or starts in the folder above.

    Roboflow writes "../train/images" for a folder that lies beside the file.
    """
    own = entry.replace("\\", "/").removeprefix("../")
    places = [_join(_join(folder, root or "."), entry)]
    if root:
        places += [_join(_join(base, root), entry) for base in (_join(folder, ".."), os.getcwd())]
    if own != entry and not root:
        places.insert(0, _join(folder, own))
    places += [_join(folder, own)]
    if storage_traits(folder).is_remote:  # where a folder cannot be looked up
        return _join(root, entry) if root and "://" in root else places[-1]
    for place in places:
        if storage_traits(place).is_remote or os.path.exists(place):
            return place
    raise ValueError(f"there is no {' and no '.join(dict.fromkeys(places))}; correct its path")


def _places_in(config: Mapping[str, Any], split: str, folder: str) -> list[str]:
    aliases = ("val", "valid", "validation") if split in ("val", "valid", "validation") else ()
    entries = next((config[key] for key in (split, *aliases) if key in config), None)
    if entries is None:
        known = ", ".join(key for key in _SPLITS if key in config) or "none"
        raise ValueError(f"it has no split {split!r}; it has {known}")
    entries, root = [entries] if isinstance(entries, str) else entries, config.get("path")
    if not all(isinstance(each, str) for each in (*entries, root or "")):
        raise ValueError(f"path takes one path, and {split} one or a list of them")
    return [_locate(entry, root, folder) for entry in entries]


def _find_yaml(path: str) -> str | None:
    if path.lower().endswith(_YAML):
        return path
    names = os.listdir(path) if os.path.isdir(path) else []
    names = sorted(name for name in names if name.endswith(_YAML) and not name.startswith("."))
    if "data.yaml" not in names and len(names) > 1:
        raise ValueError(f"{path} holds {' and '.join(names)}; give yolo the one that you mean")
    return os.path.join(path, "data.yaml" if len(names) > 1 else names[0]) if names else None


def _split_folder(path: str, split: str | None) -> str:
    """The images of one split, where the folder holds several."""
    layouts = ("images/{}", "{}/images")
    found = {
        name: place
        for name in (*_SPLITS, split or "train")
        for layout in layouts
        if os.path.isdir(place := os.path.join(path, layout.format(name)))
    }
    if not found and split is None:
        return path
    if (split := split or "train") not in found:
        raise ValueError(f"{shown(path)} has no data.yaml, images/{split} or {split}/images")
    return found[split]


@mistakes.source
def yolo(
    path: Path,
    split: str | None = None,
    *,
    masks: bool = False,
    classes: Iterable[str] | None = None,
    kpt_shape: Sequence[int] | None = None,
    flip_idx: Sequence[int] | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A dataset in YOLO's format, with the fields of `coco`. Boxes and keypoints are in pixels.

    `path` is one of these:

    - A `data.yaml` or its folder, which needs PyYAML. `split` names its key, "train" by default.
      Its `path` is tried from the file's folder, the one above and the working folder, and is then
      ignored, so a dataset that was moved still opens. Its `download` is never run.
    - A folder with `images/SPLIT` or `SPLIT/images`.
    - Any other folder, of which all images are taken, sorted by path.
    - A `.txt` file that lists images, relative to itself.

    In a bucket, give the `data.yaml` or the folder of images. Splits are then relative to the
    file's folder, unless its `path` is a URI. `storage_options` gives an endpoint and credentials.

    A polygon gives its box, and with `masks` its mask too. Pass `masks=True` also if polygons are
    mistaken for poses. A keypoint with no visibility in the file gets 2, or 0 if it is at (0, 0) or
    outside the image. "image_id" is the row, and "iscrowd" is zeros.

    `classes`, `kpt_shape` and `flip_idx` override `names`, `kpt_shape` and `flip_idx` in
    `data.yaml`: the class names, the number of keypoints and of values in each, and the order of
    the keypoints after a flip.
    """
    given = os.fsdecode(absolute(path))
    names = class_names(classes)
    if names == "own":
        raise TypeError("yolo: classes takes the names of the classes 0, 1, 2 and so on")
    if (file := _find_yaml(given)) is None:
        places = [_split_folder(given, split)]
    else:
        config = _read_yaml(file, storage_options)
        try:
            places = _places_in(config, split or "train", posixpath.dirname(file))
            names = tuple(_names_in(config) or ()) if names is None else names
            if kpt_shape is None:
                kpt_shape = _whole_numbers(config.get("kpt_shape", ()), "kpt_shape")
            if flip_idx is None:
                flip_idx = _whole_numbers(config.get("flip_idx", ()), "flip_idx")
        except ValueError as error:
            raise ValueError(f"{shown(file)}: {error}") from None
    shape, twins = (
        None if values is None else tuple(_whole_numbers(values, key)) or None
        for key, values in (("kpt_shape", kpt_shape), ("flip_idx", flip_idx))
    )
    try:
        return Dataset._open(
            "yolo",
            images=with_options(tuple(map(os.fsencode, places)), storage_options),
            classes=names or None,
            kpt_shape=shape,
            flip_idx=twins,
            masks=bool(masks),
        )
    except FileNotFoundError as error:
        lists = [place for place in places if place.endswith(".txt") and os.path.isfile(place)]
        if len(lists) < len(places):
            raise
        remedy = f"correct the paths in {' and '.join(lists)}, which start from the list's folder"
        raise FileNotFoundError(error.errno, f"{error.strerror}; {remedy}") from None
