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
from feedline._base.values import refuse_set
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
    """Each file as a sample, with the fields "path" (its absolute path or URI) and "data" (bytes).

    `paths` is one of these:

    - A folder, on a disk or in a bucket. It gives its files at any depth, sorted by path. Hidden
      and system files are left out, as are `_SUCCESS`, `*.idx` and `*.index`.
    - A pattern, such as `"photos/**/*.jpg"`. It gives the files that match, sorted, and must match
      one.
    - A list of files, folders and patterns, which keeps its order and its repeats. Only an entry
      with `*` or a range such as `{0..9}` is a pattern here, and a remote folder needs a slash at
      its end. A missing file is a bad sample.

    `extensions`, such as `(".wav", ".flac")`, keeps only the files that end with one of them, in
    any letter case. "images", "audio" and "videos" stand for the extensions of `image_folder`,
    `audio_folder` and `video_folder`. `storage_options` has the endpoint and credentials for remote
    paths.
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

    `root` is a folder, on a disk or in a bucket. Images are the files that end in jpg, jpeg, png,
    ppm, bmp, pgm, tif, tiff, webp, gif, jfif, jpe, apng, avif, heic, heif, jp2, j2k, jxl, pbm, pnm,
    qoi or tga.

    Classes are numbered in sorted order, as in torchvision. A validation or test folder takes the
    classes of the training folder beside it. Two spellings of one class, such as "Cat" and "cat",
    are an error. `classes="own"` turns those rules off.

    A list of `classes` fixes the labels: label `i` is `classes[i]`. A listed class needs no folder,
    and a folder outside the list is an error. The order of the samples stays the same.

    A remote root is listed each time. With `refresh`, this call lists it itself, even if another
    process is doing so or `FEEDLINE_LISTING_SECONDS` allows a stored listing. `storage_options` has
    its endpoint and credentials.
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
    """The recordings in `root/<class>/`, as the fields "data" (the file's bytes) and "label".

    Recordings are the files that end in wav, wave, flac, mp3, ogg, oga, opus, aac, m4a, m4b, mp4,
    mka, webm, aif, aiff, aifc, au, caf, sph, w64, rf64, amr or wma. One that the decoder cannot
    read is a bad sample, so that none is left out unnoticed.

    `root`, `classes`, `refresh` and `storage_options` are as in `image_folder`.
    """
    return _open_folder("audio_folder", root, classes, refresh, storage_options)


@mistakes.source
def video_folder(
    root: Path,
    classes: Classes = None,
    *,
    refresh: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The videos in `root/<class>/`, as the fields "data" (the file's bytes) and "label".

    Videos are the files that end in mp4, m4v, mov, mkv, webm, avi, 3gp, mpg, mpeg, mts, m2ts, ts,
    ogv, flv or wmv. One that the decoder cannot read is a bad sample, so that none is left out
    unnoticed.

    `root`, `classes`, `refresh` and `storage_options` are as in `image_folder`.
    """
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
    """The files that a CSV or TSV table, a list of `path label` lines, or a DataFrame names.

    `file` is the manifest's path, or the DataFrame. The column `path` gives the field "image",
    which holds the file's bytes, and the column `label` gives the field "label". Other columns are
    fields too. Pass `label=None` for data without labels. `into` renames "image": give "data" for
    recordings and videos. `mask` names a second column of paths, whose files' bytes become the
    field "mask".

    `path` and `mask` may instead be templates of columns, such as `"train/{id}.jpg"`. Paths are
    relative to `root`, or else to the manifest's folder, or for a DataFrame to the working folder.
    A `root` is refused if it has none of the files and a folder next to it has them. Any of these
    may be remote URIs, for which `storage_options` has the endpoint and credentials.

    Text labels are numbered in sorted order, or in that of a categorical column. A validation or
    test file takes the classes of the training file beside it. A list of `classes` fixes the
    numbering instead, and `classes="own"` makes a class of each label in this file.

    For several labels a row, "label" is `float32[len(data.classes)]`. Give it in one of these ways:

    - Tags in one cell, with `label_delim` between them. A printed list such as `['a', 'b']` is read
      too.
    - A DataFrame's column of lists.
    - A list of columns as `label`, one for each class. They hold 0, 1, True, False or a soft label.

    `encoding` is for a file that is not UTF-8 or UTF-16, and takes any name that `iconv -l` lists,
    such as "cp1252". `decimal` is "." or ",", whichever comes before a fraction; the other may then
    separate thousands.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'manifest: decimal must be "." or ",", not {decimal!r}')
    refuse_set("the columns of labels", label)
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
