"""Operations on the names of files."""

from __future__ import annotations

import os
from typing import Literal

from feedline._base.paths import Path, absolute, storage_traits
from feedline._base.storage_options import StorageOptions, with_options
from feedline._pipeline.op import Op
from feedline._pipeline.tree import Node

__all__ = ["file_name", "read_file"]


def file_name(into: str = "name", part: Literal["full", "path", "name", "stem"] = "full") -> Op:
    """Adds the name of each sample's file as a field of text, whatever the source.

    "path" is the file's absolute path or URI, and "name" and "stem" are as in pathlib. "full" is
    the path, and for a record also its place in the shard, as errors give it.
    """
    return Op("file_name", **locals())


def read_file(
    path: Path = "{}",
    *,
    into: str = "data",
    suffix: str | None = None,
    replace: tuple[str, str] | None = None,
    root: Path | None = None,
    text: bool = False,
    encoding: str | None = None,
    missing: Literal["raise", "empty", "none"] = "raise",
    storage_options: StorageOptions = None,
) -> Op:
    """Reads one more file for each sample, as bytes or as `text`.

    `path` is a template, as in "masks/{id:06d}.png" or "{path.parent}/depth/{path.name}". Braces
    without a field's name, such as "{}" and "{.stem}", stand for the sample's own file. A relative
    result needs `root`, the folder that it starts from. Then `replace=(old, new)` changes the last
    `old` in it, and `suffix` changes its extension, or adds one to a stem.

    Text is UTF-8 or UTF-16 unless `encoding` says otherwise. It has no byte-order mark, its lines
    end with "\\n", and white space at its end is dropped. A file that does not exist makes a bad
    sample, or with `missing`, an empty value or None.
    """
    template = os.path.expanduser(os.fsencode(path))
    places = template, None if root is None else absolute(root)
    if storage_options and not any(place and storage_traits(place).is_remote for place in places):
        raise ValueError(
            'read_file: storage_options need a remote path or root, as in root="s3://b"'
        )
    template, folder = with_options(places, storage_options)
    arguments = {
        "path": template,
        "into": into,
        "suffix": suffix,
        "replace": tuple(replace) if isinstance(replace, list) else replace,
        "root": folder,
        "text": bool(text) or None,
        "encoding": encoding,
        "missing": None if missing == "raise" else missing,
    }
    # Op() would turn the URIs into plain values, which do not pickle their options.
    return Op._of(Node("op", "read_file", {k: v for k, v in arguments.items() if v is not None}))
