"""Recognises data that was given to the wrong source, to name the right one.

It is asked only about a call that has failed, so it has no say in what is accepted. It reads the
start of a local file or a few names in a local folder, and makes no request.
"""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from feedline._base.paths import shown

_HEAD_BYTES = 1 << 16
_LISTED_NAMES = 1000
# Where each source has its encoded image, for decode_image(field=).
IMAGE_FIELDS = (
    "image", "image/encoded", "jpg", "jpeg", "png", "webp", "bmp", "gif", "tif", "tiff",
    "ppm", "img",
)  # fmt: skip


class Kind(NamedTuple):
    noun: str
    remedy: str
    readers: tuple[str, ...] = ()  # the sources that may take it
    extensions: str = ""  # the common ones
    start: bytes = b""  # a regular expression


def _media(noun: str, name: str, extensions: str, *more_readers: str) -> Kind:
    keyword = "audio" if name == "audio" else noun
    remedy = (
        f"use fl.{name}_folder(folder) if it has a folder for each class, or else "
        f'fl.files(path, extensions="{keyword}")'
    )
    return Kind(noun, remedy, (f"{name}_folder", *more_readers), extensions)


IMAGES = _media("images", "image", "jpg jpeg png webp bmp gif tif tiff", "yolo", "coco")
VIDEOS = _media("videos", "video", "mp4 m4v mov mkv webm avi mpg mpeg", "audio_folder")
RECORDINGS = _media("recordings", "audio", "wav flac mp3 ogg opus aac m4a aif aiff sph")
_TEXT_READERS = ("manifest", "lines", "parallel_text")
_COCO = Kind("COCO annotations", "use fl.coco(folder_of_images, path)", ("coco",))
_YOLO = Kind("a YOLO dataset", "use fl.yolo(path)", ("yolo",))
_FILES = (
    IMAGES,
    VIDEOS,
    RECORDINGS,
    Kind(
        "Parquet data",
        "use fl.parquet(path), or fl.manifest(pandas.read_parquet(path)) if a column names files",
        ("parquet",),
        "parquet parq pq",
        rb"PAR1\x15",
    ),
    Kind("Arrow data", "use fl.arrow(path)", ("arrow",), "arrow arrows feather ipc", rb"ARROW1"),
    Kind(
        "tar data",
        "use fl.webdataset(path) for WebDataset shards, or else unpack it",
        ("webdataset",),
        "tar tgz",
        rb"(?s).{257}ustar",
    ),
    Kind("TFRecords", "use fl.tfrecord(path)", ("tfrecord",), "tfrecord tfrecords tfrec"),
    Kind("an LMDB database", "use fl.lmdb(path)", ("lmdb",), "mdb"),
    Kind("NumPy data", "use fl.arrays(x=path)", ("tokens",), "npy", rb"\x93NUMPY"),
    Kind("JSON Lines", "use fl.lines(path)", ("lines", "parallel_text"), "jsonl ndjson"),
    Kind(
        "a CSV or TSV table",
        "use fl.manifest(path) if a column names files, or else fl.arrow(pandas.read_csv(path))",
        _TEXT_READERS,
        "csv tsv",
    ),
    Kind(
        "text",
        "use fl.lines(path), or fl.manifest(path) if it lists files",
        (*_TEXT_READERS, "yolo"),
        "txt",
    ),
)
_BY_EXTENSION = {extension: kind for kind in _FILES for extension in kind.extensions.split()}
_EXTENSION = re.compile(r"\.(\w+?)(?:\.(?:gz|zst|zstd))?$")
_COCO_START = re.compile(
    rb'"(images|annotations)"\s*:\s*\[\s*\{.*?"(file_name|image_id|coco_url)"', re.DOTALL
)

FRAME = Kind(
    "a table in memory",
    'use fl.arrow(table), or fl.manifest(table, path="COLUMN") if a column names files',
    ("arrow", "manifest"),
)
_ARRAY = Kind("an array", "name it as a field, as in fl.arrays(x=inputs, y=labels)")
# By package and class.
_OBJECTS = {
    ("pandas", "DataFrame"): FRAME,
    ("polars", "DataFrame"): FRAME,
    ("pyarrow", "Table"): FRAME,
    ("datasets", "Dataset"): Kind(
        "a Hugging Face dataset", "use fl.arrow(dataset)", ("arrow", "from_python")
    ),
    ("datasets", "DatasetDict"): Kind(
        "a dict of splits", 'use fl.arrow(dataset["train"])', ("arrow",)
    ),
    ("datasets", "IterableDataset"): Kind(
        "a Hugging Face stream", "use fl.from_python(dataset)", ("arrow", "from_python")
    ),
    ("torch", "Dataset"): Kind(
        "a PyTorch dataset",
        "give it to feedline.torch.DataLoader, or use fl.from_python(dataset)",
        ("from_python",),
    ),
    ("torch", "DataLoader"): Kind(
        "a loader already",
        "make it with feedline.torch.DataLoader, which takes the same arguments",
        ("from_python",),
    ),
    ("torch", "Tensor"): _ARRAY,
}


def is_from(value: object, package: str, name: str) -> bool:
    """As isinstance, without importing the package."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == package
        for kind in type(value).__mro__
    )


def kind_of_object(value: Any) -> Kind | None:
    if is_from(value, "numpy", "ndarray") and value.dtype.kind in "biuf":  # others may be paths
        return _ARRAY
    return next((kind for key, kind in _OBJECTS.items() if is_from(value, *key)), None)


def kind_of_name(name: str) -> Kind | None:
    if os.path.basename(name) == "data.yaml":
        return _YOLO
    extension = _EXTENSION.search(name.lower())
    return _BY_EXTENSION.get(extension[1]) if extension else None


def _kind_of_content(path: str) -> Kind | None:
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    if path.lower().endswith(".json") and b"\n{" not in head and _COCO_START.search(head):
        return _COCO
    return next((kind for kind in _FILES if kind.start and re.match(kind.start, head)), None)


class Contents(NamedTuple):
    main: Kind | None
    all: Collection[Kind] = ()
    is_certain: bool = False


def _contents_of_folder(folder: str) -> Contents:
    # A folder counts against the limit too, so that a tree of empty ones is not walked whole.
    walked = (name for _, _, files in os.walk(folder) for name in ("", *files))
    seen = list(itertools.islice(walked, _LISTED_NAMES))
    names = [name for name in seen if name and not name.startswith(".")]
    counts = Counter(filter(None, map(kind_of_name, names)))
    main = _YOLO if _YOLO in counts else None
    for kind, count in counts.most_common():
        # Text and tables often only describe the files beside them.
        least = len(names) if "manifest" in kind.readers else len(names) / 4
        main = main or (kind if count >= least else None)
    is_text = main is not None and "manifest" in main.readers
    return Contents(main, counts, len(seen) < _LISTED_NAMES and not is_text)


def contents_of(path: str) -> Contents:
    """A pattern or a URI is judged by its extension."""
    if os.path.isdir(path):
        return _contents_of_folder(path)
    kind = None
    if os.path.isfile(path):
        if by_content := _kind_of_content(path):
            return Contents(by_content, [by_content], True)
        kind = kind_of_name(path)
    elif "\0" not in path and ("://" in path or re.search(r"[*{]", path)):
        kind = kind_of_name(shown(path).partition("?")[0])
    return Contents(kind, [kind] if kind else [])


class Mismatch(NamedTuple):
    message: str
    is_certain: bool  # so the source's own complaint adds nothing
    is_object: bool


def mismatch(source: str, given: Any) -> Mismatch | None:
    """What `given` is and what takes it, unless that is unknown or may be `source` itself."""
    if kind := kind_of_object(given):
        message = f"this {type(given).__name__} is {kind.noun}; {kind.remedy}"
        return None if source in kind.readers else Mismatch(message, True, True)
    first = given[0] if isinstance(given, list | tuple) and given else given
    if source == "files" or not isinstance(first, str | bytes | os.PathLike):
        return None
    path = os.path.expanduser(os.fsdecode(first))
    main, kinds, is_certain = contents_of(path)
    if source == "manifest" and main:  # which is never a folder, whatever else lies in that
        kinds = [main]
    if main is None or any(source in each.readers for each in kinds):
        return None
    verb = "holds" if is_certain else "seems to hold"
    return Mismatch(f"{shown(path)} {verb} {main.noun}; {main.remedy}", is_certain, False)
