"""Calling a tokenizer on the engine's threads, for a stream or for batches."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from feedline._pipeline.steps import _busy_threads

if TYPE_CHECKING:
    from feedline._core import NativeTokenizer
    from feedline._pipeline.tokenizers import Tokenizer

# They show how a tokenizer normalises and splits. Saved states depend on them.
_PROBES = [
    "The quick Brown fox's 1234567 jumps,  internationally!\n\n\tdef f(x):\n        return x",
    " Cre\u0300me, Stra\xdfe \ufb01 \uff21 \u041c\u0438\u0440 \u4e16\u754c \U0001f600 ",
    "a<|endoftext|></s>[SEP]b",
]


def encoder(tokenizer: Tokenizer) -> Callable[[list[str]], list[list[int]] | bytes]:
    """A callback that gives the text of an exception as bytes."""

    def encode_texts(texts: list[str]) -> list[list[int]] | bytes:
        thread = threading.get_ident()
        try:
            _busy_threads.add(thread)
            return tokenizer.engine().encode(texts, threads=1)
        except Exception as error:
            return f"{type(error).__name__}: {error}".encode(errors="backslashreplace")
        finally:
            _busy_threads.discard(thread)

    return encode_texts


def _identity(tokenizer: Tokenizer) -> str:
    """By what it does, so that a state outlasts a new version of its package or another form of
    its file. Saved states hold it, so the way that it is computed can never change."""
    engine, encode = tokenizer.engine(), encoder(tokenizer)
    ids = [encode([probe]) for probe in _PROBES]
    facts = engine.vocabulary(), [each if isinstance(each, list) else None for each in ids]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def for_stream(tokenizer: Tokenizer) -> NativeTokenizer:
    encode, _, bos, eos, max_length = tokenizer.native(encoder(tokenizer))
    side = tokenizer.engine().cut_side
    return encode, f"{_identity(tokenizer)} {side}", bos, eos, max_length
