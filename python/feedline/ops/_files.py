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
    """Adds the name of each sample's file as the text field `into`, whatever the source.

    `part` chooses how much of the name:

    - "path" is the file's absolute path or URI.
    - "name" and "stem" are as in pathlib, such as `1.jpg` and `1`.
    - "full" is the path, and for a record in a shard also its key or byte offset, as in
      `/data/a.tar:0007` or `/data/a.jsonl@5120`.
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
    """Reads one more file for each sample, into the field `into`.

    `path` is a template, such as `"{id:06d}.png"` or `"{path.parent}/depth/{path.name}"`. Braces
    without a field's name, such as `{}` and `{.stem}`, stand for the sample's own file. For a
    record, that is its shard, so the template must name a field too.

    A relative result needs `root`, the folder that it starts from. `{}` and `{.parent}` are
    absolute, so for the same name in another folder, write `read_file("{.name}", root="clean")`.
    Then `replace=(old, new)` changes the last `old` in the path, and `suffix` changes its
    extension, or adds one to a stem. A dot in a field need not start an extension, so `suffix`
    cannot follow a whole field: write `"{id}.txt"`.

    The result is bytes, or with `text=True`, text. The file is then UTF-8, or UTF-16 with a
    byte-order mark, unless `encoding` names another. The mark and any white space at the end are
    dropped, and all lines end with LF.

    A file that does not exist, or an empty or null field in the template, makes a bad sample.
    `missing="empty"` gives empty text or bytes instead, and `missing="none"` gives None. Other
    failures, such as denied access, are still errors. So is a missing local folder that `root` and
    the start of the template name, unless there is a `replace`.

    `storage_options` is for a remote `path` or `root`. By default, the options of the sample's
    source apply. Put this straight after the source, so that the file is fetched together with the
    sample's own. Elsewhere, and for records in shards, each sample waits for a second read.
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
