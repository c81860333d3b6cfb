"""TFRecord, LMDB and line files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from feedline import _core
from feedline._base import mistakes
from feedline._base.paths import Path, absolute
from feedline._base.storage_options import StorageOptions, with_options
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.tokenizers import Tokenizer
from feedline._sources.hub import dataset_files
from feedline._sources.shards import Patterns, open_shards, patterns
from feedline._sources.text import tokenized_lines

__all__ = ["lines", "lmdb", "tfrecord"]

_SUFFIXES = {"text": (".txt", ".text"), "json": (".jsonl", ".ndjson", ".json")}


def _stated(option: str, fields: Mapping[str, str] | None) -> tuple[dict[str, str], ...] | None:
    if fields is None:
        return None
    if not isinstance(fields, Mapping) or not all(isinstance(x, str) for x in fields.values()):
        raise TypeError(f'{option} takes names with their types, as in {{"label": "int64"}}')
    return tuple({"name": name, "type": type} for name, type in fields.items())


@mistakes.source
def tfrecord(
    shards: Patterns,
    *,
    features: Mapping[str, str] | None = None,
    raw: bool = False,
    index: Path | None = None,
    stream: bool | None = None,
    interleave: int | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The `tf.Example` records of TFRecord files, plain or compressed. Each feature is a field.

    By default, the types are inferred from the first records. `features` states them instead, and
    takes only the features that it names:

        {"image/encoded": "bytes", "label": "int64", "boxes": "float32[?, 4]"}

    A type is "int64", "float32", "bytes" or "text", with an optional shape. `?` is a length that
    varies, and such a field is a list in a batch. A missing feature is empty if its type has a `?`,
    and otherwise an error.

    `raw` gives each record's bytes as "record" instead. Use it for `tf.SequenceExample` and other
    messages. Both checksums of every record are verified. TensorFlow's ZLIB compression is not
    supported.

    `shards`, `index`, `stream`, `interleave` and `storage_options` are as in `webdataset`.
    """
    own = {"features": _stated("features", features), "raw": bool(raw)}
    return open_shards("tfrecord", shards, index, stream, interleave, storage_options, **own)


@mistakes.source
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
    config: str | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The lines of UTF-8 text or JSON Lines files, plain or in gzip or zstd.

    `format` is one of these:

    - "text": each line, even an empty one, is the field "text". In a folder, it reads `.txt` and
      `.text` files.
    - "json": each line is an object, whose keys are the fields. Blank lines are skipped. A file
      that is one array of objects works too.
    - "auto": "json" for `.jsonl`, `.ndjson` and `.json` files, or if `fields` is given. Otherwise
      "text".

    The types of JSON's fields are inferred from the first lines. `fields` states them instead, and
    takes only the keys that it names, as in `{"text": "text", "ids": "int64[?]"}`. A type is
    "text", "bool", "int64", "float32", "float64", a list of numbers or bools such as "int64[3]" or
    "int64[?]", or "json". "json" gives any Python value, and None for a missing key.

    CRLF and byte order marks change nothing. A lone carriage return ends a line only in a file
    whose first MiB has no line feed between lines, because corpora contain stray ones. A line with
    invalid UTF-8 or JSON is a bad sample.

    With a `tokenizer`, each line, or each object's `field` ("text" by default), is tokenized once
    into "input_ids". `bos`, `eos`, `max_length` and `add_special_tokens` are then as in
    `Dataset.tokenize`.

    `paths`, `index`, `stream`, `interleave`, `config`, `split` and `storage_options` are as in
    `webdataset`.
    """
    suffixes = _SUFFIXES.get(format, _SUFFIXES["text"] + _SUFFIXES["json"])
    paths = dataset_files(paths, config, split, suffixes, storage_options)
    if tokenizer is None:
        if (field, max_length) != (None, None) or not (bos is eos is False and add_special_tokens):
            raise ValueError(
                "lines: field, bos, eos, max_length and add_special_tokens need a tokenizer; "
                "fields= chooses among the keys of JSON Lines"
            )
        own = {"format": format, "fields": _stated("fields", fields)}
        return open_shards("lines", paths, index, stream, interleave, storage_options, **own)
    if stream or (fields, index, interleave) != (None, None, None):
        raise ValueError(
            "lines: a tokenizer makes a table of one field, so it takes no stream, index, "
            "interleave or fields; for a stream, call its tokenize() instead"
        )
    if format not in ("auto", "text", "json"):
        raise ValueError(f"lines: format must be one of 'auto', 'text', 'json', not {format!r}")
    shards = with_options(patterns(paths), storage_options)
    if format == "text" and field is not None:
        raise ValueError("lines: only JSON Lines have a field to choose")
    if field is None and (format == "json" or (format == "auto" and _core.are_json_lines(shards))):
        field = "text"
    made = Tokenizer(tokenizer, bos, eos, max_length, add_special_tokens)
    return tokenized_lines(shards, field, made)


@mistakes.source
def lmdb(
    path: Path,
    *,
    format: Literal["auto", "raw", "datum"] = "auto",
    bgr_to_rgb: bool = False,
    database: str | bytes | None = None,
) -> Dataset:
    """The records of an LMDB database, in the order of their keys.

    `path` is a folder with `data.mdb`, or a single file, on a local or mounted disk. `database`
    names one of several databases in it. Each sample has the field "key" (bytes), and others by
    `format`:

    - "raw" gives "value" (bytes).
    - "datum" reads Caffe's `Datum`. It gives "label", and "image" (`uint8[H, W, C]`, or a file's
      bytes) or "data" (`float32[C, H, W]`).
    - "auto" is "datum" if the first value is a valid `Datum`, and otherwise "raw".

    A `Datum` does not say what its channels are, so they stay as they are stored. Caffe's own tools
    store BGR, which `bgr_to_rgb` reverses. Encoded images always decode to RGB.
    """
    return Dataset._open(
        "lmdb", path=absolute(path), format=format, bgr_to_rgb=bool(bgr_to_rgb), database=database
    )
