"""TFRecord, LMDB and line files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from feedline import _core
from feedline._base.paths import Path, absolute
from feedline._base.values import encode
from feedline._pipeline.dataset import Dataset
from feedline._sources import text as _text
from feedline._sources.shards import Patterns, shard_arguments

__all__ = ["lines", "lmdb", "tfrecord"]


def _choice(source: str, format: str, choices: tuple[str, ...]) -> int:
    if format not in choices:
        raise ValueError(f"{source}: format must be one of {choices}, not {format!r}")
    return choices.index(format)


def _stated(option: str, fields: Mapping[str, str] | None) -> tuple[bytes, ...] | None:
    """Names and types in turn."""
    if fields is None:
        return None
    if not isinstance(fields, Mapping) or not all(isinstance(x, str) for x in fields.values()):
        raise TypeError(f'{option} takes names with their types, as in {{"label": "int64"}}')
    return tuple(encode(text) for pair in fields.items() for text in pair)


def tfrecord(
    shards: Patterns,
    *,
    features: Mapping[str, str] | None = None,
    raw: bool = False,
    index: Path | None = None,
    stream: bool | None = None,
    interleave: int | None = None,
) -> Dataset:
    """The `tf.Example` records of TFRecord files, plain or compressed. Each feature is a field.

    The types are those of the first records, unless `features` states what to take, as in
    `{"image/encoded": "bytes", "label": "int64", "boxes": "float32[?, 4]"}`. `raw` gives each
    record's bytes as "record" instead. The other options are as in `webdataset`.
    """
    arguments = shard_arguments(shards, index, stream, interleave)
    return Dataset._open(
        "tfrecord", shards=arguments, features=_stated("features", features), raw=bool(raw)
    )


def lines(
    paths: Patterns,
    *,
    format: Literal["auto", "text", "json"] = "auto",
    fields: Mapping[str, str] | None = None,
    index: Path | None = None,
    stream: bool | None = None,
    interleave: int | None = None,
    tokenizer: Any = None,
    field: str | None = None,
    bos: bool | int | str = False,
    eos: bool | int | str = False,
    max_length: int | None = None,
    add_special_tokens: bool = True,
) -> Dataset:
    """The lines of UTF-8 files, plain or compressed, as the field "text".

    Files named .jsonl, .ndjson or .json hold an object a line, whose keys are the fields. Their
    types are those of the first lines, unless `fields` states what to take, as in
    `{"text": "text", "score": "float32", "meta": "json"}`. `index`, `stream` and `interleave` are
    as in `webdataset`.

    With a `tokenizer`, each line, or each object's `field` ("text" by default), is tokenized once
    into "input_ids". The options after it are as in `parallel_text`.
    """
    number = _choice("lines", format, ("auto", "text", "json"))
    shards = shard_arguments(paths, index, stream, interleave)
    if tokenizer is None:
        if (field, max_length) != (None, None) or not (bos is eos is False and add_special_tokens):
            raise ValueError(
                "lines: field, bos, eos, max_length and add_special_tokens need a tokenizer; "
                "fields= chooses among the keys of JSON Lines"
            )
        return Dataset._open(
            "lines", shards=shards, format=number, fields=_stated("fields", fields)
        )
    if stream or (fields, index, interleave) != (None, None, None):
        raise ValueError(
            "lines: a tokenizer makes a table of one field, so it takes no stream, index, "
            "interleave or fields; to tokenize on the way, map ops.tokenize instead"
        )
    if format == "text" and field is not None:
        raise ValueError("lines: only JSON Lines have a field to choose")
    if field is None and (format == "json" or (format == "auto" and _core.are_json_lines(shards))):
        field = "text"
    return _text.tokenized_lines(
        shards.patterns, tokenizer, field, bos, eos, max_length, add_special_tokens
    )


def lmdb(
    path: Path,
    *,
    format: Literal["auto", "raw", "datum"] = "auto",
    bgr_to_rgb: bool = False,
    database: str | bytes | None = None,
) -> Dataset:
    """The records of an LMDB folder or file, in the order of their keys.

    Raw records have the fields "key" and "value". Caffe's `Datum` gives "key", "label", and "image"
    (uint8[H, W, C], or a file's bytes) or "data" (float32[C, H, W]). Channels stay in the order in
    which they are stored; Caffe's own tools store BGR, which `bgr_to_rgb` reverses.
    """
    name = encode(database) if isinstance(database, str) else database
    number = _choice("lmdb", format, ("auto", "raw", "datum"))
    return Dataset._open(
        "lmdb", path=absolute(path), format=number, bgr_to_rgb=bool(bgr_to_rgb), database=name
    )
