"""Tokenizing a table's rows once, into the cache, or a stream as it is read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from feedline import _core
from feedline._base.paths import logged_progress
from feedline._pipeline.build import builds
from feedline._pipeline.draws import DrawDetector, loop_paused
from feedline._pipeline.steps import Function, causes_from
from feedline._pipeline.stream_tokens import for_stream

if TYPE_CHECKING:
    from feedline._core import DatasetHandle
    from feedline._pipeline.chats import ChatTemplate
    from feedline._pipeline.tokenizers import Tokenizer

_PROGRESS = "tokenizing for the cache: {:,} rows in {:.0f} s"


@contextlib.contextmanager
def running_once(call: str, functions: tuple[Function, ...]) -> Iterator[None]:
    """For a call that takes every row through the user's functions now, and keeps the results."""
    detector = DrawDetector([each.draws for each in functions], finds_generators=False)
    with causes_from(functions):
        yield
    if functions and detector.saw_draws:
        raise ValueError(
            f"{call} runs once on a table, and a function before it draws at random, so ranks and "
            "runs would get other tokens; to tokenize anew in each epoch, map ops.tokenize instead"
        )


@builds("op", "tokenize_rows")
def _build_texts(
    data: DatasetHandle, tokenizer: Tokenizer, field: bytes, into: bytes
) -> DatasetHandle:
    native = for_stream(tokenizer) if _core.sizes(data)[1] < 0 else tokenizer.native()
    with loop_paused(), causes_from(()):
        return _core.tokenize_rows(data, field, into, native, logged_progress(_PROGRESS))


@builds("op", "apply_chat_template")
def _build_chats(data: DatasetHandle, template: ChatTemplate, field: bytes) -> DatasetHandle:
    with loop_paused(), causes_from(()):
        return _core.apply_chat_template(
            data, field, template.encode, template.identity(), logged_progress(_PROGRESS)
        )
