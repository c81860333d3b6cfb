"""Sources of tokens."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from feedline import _core
from feedline._base import mistakes
from feedline._base.paths import logged_progress
from feedline._base.storage_options import StorageOptions, with_options
from feedline._base.values import encode
from feedline._pipeline.build import builds
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.tokenizers import Token, Tokenizer
from feedline._sources.shards import Patterns, patterns

__all__ = ["parallel_text", "tokens"]


@mistakes.source
def tokens(
    paths: Patterns,
    length: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    stride: int | None = None,
    targets: bool = False,
    max_length: int | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Files of token ids, as windows of `length` tokens, or with no `length` as whole documents.

    The field is "input_ids". `paths` is a file, a folder, a pattern or a list, in one of these
    formats. `storage_options` gives remote files their own endpoint and credentials.

    - Raw little-endian integers, which need a `dtype`. They have no documents.
    - llm.c's shards, which have no documents.
    - `.npy`. If it has two dimensions, its rows are documents.
    - Megatron's or fairseq's `.bin` and `.idx`, named by either file or without the extension.
      Megatron's sentences are joined into their documents.

    A window starts every `stride` tokens, by default `length`. Windows cross documents but never
    files. With `targets`, the field "targets" holds the window one token later. Hugging Face models
    shift their labels themselves, so give those "input_ids". `max_length` cuts documents.
    `explain()` counts the tokens in no window, and the documents that were cut.

    A raw file is refused if its first 8 KiB show that `dtype` is wrong. That check can miss bytes
    mistaken for 16-bit ids or the reverse, and vocabularies of under 16 tokens. If it refuses real
    ids, save them as `.npy`.
    """
    kind = None if dtype is None else np.dtype(dtype)
    if kind is not None and (kind.kind not in "iu" or not kind.isnative):
        raise ValueError(f"tokens: dtype must be a type of little-endian integer, not {kind}")
    return Dataset._open(
        "tokens",
        paths=with_options(patterns(paths), storage_options),
        length=length,
        dtype=None if kind is None else kind.name,
        stride=stride,
        targets=bool(targets),
        max_length=max_length,
    )


class _Column(NamedTuple):
    name: bytes
    patterns: tuple[bytes, ...]
    json_key: bytes | None
    tokenizer: Tokenizer


@builds("source", "tokenized_text")
def _build_text(columns: tuple[_Column, ...]) -> _core.DatasetHandle:
    native = tuple(
        (each.name, each.patterns, each.json_key, each.tokenizer.native()) for each in columns
    )
    return _core.tokenized_text(
        native, logged_progress("tokenizing for the cache: {:,} lines in {:.0f} s")
    )


@mistakes.source
def parallel_text(
    source: Patterns,
    target: Patterns,
    tokenizer: Any,
    *,
    bos: Token = False,
    eos: Token = False,
    max_length: int | None = None,
    add_special_tokens: bool = True,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Pairs of lines, tokenized once into the cache, as the fields "source" and "target".

    `source` and `target` are files, folders, patterns or lists, plain or in gzip or zstd. Their
    files are paired one by one, and must have equal numbers of lines, apart from blank ones at the
    end. `storage_options` gives remote files their own endpoint and credentials.

    `tokenizer` may be a pair, one for each side. It, `bos`, `eos`, `max_length` and
    `add_special_tokens` are as in `Dataset.tokenize`.
    """
    make = functools.partial(
        Tokenizer, bos=bos, eos=eos, max_length=max_length, add_special_tokens=add_special_tokens
    )
    if not isinstance(tokenizer, tuple | list):
        sides = [make(tokenizer)] * 2
    elif len(tokenizer) == 2:
        sides = [make(each) for each in tokenizer]
    else:
        raise ValueError(f"parallel_text takes one tokenizer or two, not {len(tokenizer)}")
    sources = patterns(source)
    paths = with_options(sources + patterns(target), storage_options)
    columns = (
        _Column(b"source", paths[: len(sources)], None, sides[0]),
        _Column(b"target", paths[len(sources) :], None, sides[1]),
    )
    return Dataset._open("tokenized_text", columns=columns)


def tokenized_lines(paths: tuple[bytes, ...], field: str | None, tokenizer: Tokenizer) -> Dataset:
    """What `lines` gives with a tokenizer. `field` is the text's key, for JSON Lines."""
    key = None if field is None else encode(field)
    return Dataset._open("tokenized_text", columns=(_Column(b"input_ids", paths, key, tokenizer),))
