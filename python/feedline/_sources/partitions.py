"""What the folders of Parquet and Arrow files say: partitions, splits and versions."""

from __future__ import annotations

import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from feedline._base.paths import shown
from feedline._sources.columns import Names, Schema, pyarrow
from feedline._sources.hub import split_of

_WILD_PART = re.compile(r"[^/]*(?<!\\)[*?\[{].*")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def _as_listed(pattern: bytes) -> str:
    """As the names of its files are spelled: a local one has no `.` and no empty folder."""
    text = shown(pattern)
    return text if "://" in text else re.sub(r"/(?:\.?/)*(?:\.$)?", "/", text)


def _refuse_versions(file: str) -> None:
    """The library refuses the root of such a table in any store. This finds a local part."""
    for folder in () if "://" in file else pathlib.Path(file).parents:
        for log, kind in _LOGS.items():
            if os.path.isdir(folder / log):
                raise ValueError(
                    f"{folder} is a {kind} table, whose files may hold deleted rows; read it with "
                    "its own library, and pass the result to fl.arrow"
                )


def check_folders(files: Sequence[str], patterns: Sequence[bytes]) -> None:
    """Refuses a folder whose files are not one set of rows. Those that are named are trusted."""
    named = set(files)
    for pattern in map(_as_listed, patterns):
        if re.sub(r"\\(.)", r"\1", pattern) in named:
            continue
        fixed = _WILD_PART.sub("", pattern)
        root = re.sub(r"\\(.)", r"\1", fixed).rstrip("/") + "/"
        inside = [file for file in files if file.startswith(root)]
        for file in inside[:1]:
            _refuse_versions(file)
        splits = dict.fromkeys(filter(None, (split_of(file[len(root) :]) for file in inside)))
        if fixed == pattern and len(splits) > 1:
            raise ValueError(
                f"{root} has the splits {', '.join(map(repr, splits))}; choose one with split=, or "
                "name the files with a pattern"
            )


def _fixed_depth(patterns: Sequence[bytes]) -> int:
    """How many folders all the patterns start with."""
    fixed = [_WILD_PART.sub("", _as_listed(each)).rstrip("/").split("/") for each in patterns]
    return len(os.path.commonprefix(fixed))  # noqa: RUF071 - these are lists of parts


def _partition_array(texts: list[str | None]) -> Any:
    """Digits such as 007 stay text, as their zeros may matter."""
    pa = pyarrow()
    if all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return pa.array([text and int(text) for text in texts], pa.int64())
    return pa.array(texts, pa.string())


def partitions_of(
    files: Sequence[str], patterns: Sequence[bytes], schema: Schema, wanted: Names
) -> dict[str, Any]:
    """Hive's folders KEY=VALUE, as arrays with one value a file. Those above the folder that was
    given count only if they are asked for."""
    depth, found = _fixed_depth(patterns), dict[str, list[str | None]]()
    for index, file in enumerate(files):
        for level, folder in enumerate(file.split("/")[:-1]):
            key, is_pair, value = map(unquote, folder.partition("="))
            is_used = level >= depth if wanted is None else key in wanted
            if key and is_pair and is_used and key not in schema.arrow.names:
                values = found.setdefault(key, [None] * len(files))
                values[index] = None if value == _HIVE_NULL else value
    return {key: _partition_array(texts) for key, texts in found.items()}
