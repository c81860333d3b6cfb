"""Sources that have a file for each sample."""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Iterable
from typing import Any, Literal

from feedline import _core
from feedline._base import mistakes
from feedline._base.paths import Path, absolute, listing_progress
from feedline._base.storage_options import StorageOptions, listed_options, with_options
from feedline._pipeline.build import builds, open_source
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.roots import absences_of_source
from feedline._sources.classes import (
    Classes,
    checked,
    class_names,
    encoded,
    frame_location,
    refuse_splits_as_classes,
)
from feedline._sources.frames import build_frame, categories_of, columns_of
from feedline._sources.shards import Patterns, patterns

__all__ = ["audio_folder", "files", "image_folder", "manifest", "video_folder"]

_LISTED_PATTERN = re.compile(rb"\*|\{\d+\.\.\d+\}|^https?://")
_NAME_MARKS = re.compile(rb"[\\{}?\[\]]|:(?=:)|(?<=:):")


def _listed(path: Path) -> bytes:
    """Files have names such as "a[1].jpg", and one that is missing must not match another."""
    name = os.fsencode(path)
    if not _NAME_MARKS.search(name) or _LISTED_PATTERN.search(name) or os.path.lexists(name):
        return name
    return _NAME_MARKS.sub(rb"\\\g<0>", name)


@mistakes.source
def files(
    paths: Patterns,
    *,
    extensions: str | Iterable[str] | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Each file as a sample, with the fields "path" (text) and "data" (its bytes).

    `paths` is a folder, a pattern such as "s3://b/**/*.jpg", or a list of files, folders and
    patterns, which keeps its order. A folder gives its files at any depth, sorted by path.
    `extensions`, such as (".wav", ".flac"), "images", "audio" or "videos", keeps only those, in any
    letter case.
    """
    wanted = None
    if extensions is not None:
        wanted = (extensions,) if isinstance(extensions, str) else tuple(sorted(extensions))
        if not wanted:
            raise ValueError("files: extensions is empty; leave it out to take all files")
    if not isinstance(paths, str | bytes | os.PathLike | set | frozenset):
        paths = map(_listed, paths)
    places = with_options(patterns(paths), storage_options)
    return Dataset._open("files", paths=places, extensions=wanted)


def _build_folder(
    name: str, root: bytes, classes: tuple[str, ...] | bool, _refresh: bool = False
) -> _core.DatasetHandle:
    with listing_progress(root) as progress:
        arguments = {"root": root, "classes": classes, "refresh": bool(_refresh)}
        return open_source(name, arguments, progress)


for _name in ("image_folder", "audio_folder", "video_folder"):
    builds("source", _name)(functools.partial(_build_folder, _name))


def _open_folder(
    name: str, root: Path, classes: Classes, refresh: bool, storage_options: StorageOptions
) -> Dataset:
    [root], names = with_options((absolute(root),), storage_options), class_names(classes)
    data = Dataset._open(name, root=root, classes=encoded(names), _refresh=refresh)
    if names is None:
        refuse_splits_as_classes(data, name, root)
    return checked(data, root, names)


@mistakes.source
def image_folder(
    root: Path,
    classes: Classes = None,
    *,
    refresh: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The images in `root/<class>/`, as the fields "image" (the file's bytes) and "label".

    Classes are numbered in sorted order, as in torchvision, and a validation or test folder takes
    those of the training folder beside it. `classes` gives the order instead, or with "own", takes
    this folder's as they are. A remote root is listed each time; with `refresh`, by this call
    itself, even if another process is at it or FEEDLINE_LISTING_SECONDS allows a stored listing.
    """
    return _open_folder("image_folder", root, classes, refresh, storage_options)


@mistakes.source
def audio_folder(
    root: Path,
    classes: Classes = None,
    *,
    refresh: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """As `image_folder`, for recordings. The fields are "data" (the file's bytes) and "label"."""
    return _open_folder("audio_folder", root, classes, refresh, storage_options)


@mistakes.source
def video_folder(
    root: Path,
    classes: Classes = None,
    *,
    refresh: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """As `image_folder`, for videos. The fields are "data" (the file's bytes) and "label"."""
    return _open_folder("video_folder", root, classes, refresh, storage_options)


@builds("source", "frame_manifest")
def _build_frame_manifest(columns: dict[str, Any], **arguments: Any) -> _core.DatasetHandle:
    return _core.make("method", "_manifest", arguments, (build_frame(columns),))


def _with_home(column: str | None) -> str | None:
    return os.path.expanduser(column) if isinstance(column, str) and "{" in column else column


def _refuse_nearly_right_root(data: Dataset) -> None:
    """Files that are nowhere may be unwanted, or yet to come. Those in the next folder are not."""
    for absence in absences_of_source(data._node, local_images_only=True):
        if absence.is_found_elsewhere:
            raise FileNotFoundError(errno.ENOENT, f"there is no {absence.first}; {absence.remedy}")


@mistakes.source
def manifest(
    file: Path | Any,
    path: str = "path",
    label: str | Iterable[str] | None = "label",
    root: Path | None = None,
    classes: Classes = None,
    *,
    into: str = "image",
    label_delim: str | None = None,
    mask: str | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The images that a CSV or TSV table, a list of `path label` lines, or a DataFrame names.

    `path` and `label` name the columns that become "image" and "label"; any others are fields too.
    `mask` names a second column of paths, whose files' bytes become the field "mask". `path` and
    `mask` may instead be templates of columns, such as "train/{id}.jpg". Paths are relative to
    `root`, or else to the file or the working folder. Any of these may be remote URIs. For
    recordings and videos, give `into="data"`, which is then the field in place of "image".
    A `root` is refused if it has none of the files, and a folder next to it has them.

    Text labels are numbered in sorted order, and a validation or test file takes the classes of the
    training file beside it. `classes` gives the order instead, or with "own", makes a class of each
    label in this file, however doubtful. For several labels a row, give `label_delim`, a column of
    lists, or a list of columns that hold 0 and 1; "label" is then float32[len(data.classes)].

    `encoding` is for a file that is not UTF-8 or UTF-16, and `decimal` says which mark comes before
    a fraction.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'manifest: decimal must be "." or ",", not {decimal!r}')
    if isinstance(label, set | frozenset):
        raise TypeError("a set has no order; give the columns of labels as a list")
    labels = None if isinstance(label, str | bytes | None) else tuple(map(str, label))
    if labels == ():
        raise ValueError("manifest: label is an empty list; for data without labels, pass None")
    columns = None if isinstance(file, str | bytes | os.PathLike) else columns_of(file)
    has_root = root is not None
    if columns and root is None:
        root = os.getcwd()
    places = None if columns else absolute(file), None if root is None else absolute(root)
    (place, root), names = with_options(places, storage_options), class_names(classes)
    if columns and names is None and isinstance(label, str) and not label_delim:
        names = categories_of(columns.get(label))
    arguments = {
        "path": _with_home(path),
        "label": None if labels else label,
        "labels": labels,
        "label_delim": label_delim,
        "root": root,
        "classes": encoded(names),
        "mask": _with_home(mask),
        "encoding": encoding,
        "decimal": decimal,
        **listed_options((place, root), storage_options),
    }
    if place:
        data = checked(Dataset._open("manifest", file=place, **arguments), place, labels or names)
    else:
        assert root
        data = Dataset._open("frame_manifest", columns=columns, **arguments)
        data = checked(data, frame_location(root), labels or names)
    if has_root:
        _refuse_nearly_right_root(data)
    return data if into == "image" else data.rename(image=into)
