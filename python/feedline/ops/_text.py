"""Operations on text and on sequences of tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from feedline import _core
from feedline._base.values import encode
from feedline._pipeline.build import builds
from feedline._pipeline.op import Op
from feedline._pipeline.stream_tokens import encoder
from feedline._pipeline.tokenizers import Token, Tokenizer
from feedline._pipeline.tree import Node

if TYPE_CHECKING:
    from feedline._core import DatasetHandle

__all__ = ["flatten_tokens", "pad_tokens", "tokenize", "truncate"]

Side = Literal["right", "left"]


def truncate(length: int, *, fields: str | Sequence[str] | None = None, side: Side = "right") -> Op:
    """Cuts what is past `length` from one side of `fields`, by default all vectors of integers."""
    return Op("truncate", **locals())


def pad_tokens(
    value: int = 0,
    *,
    fields: str | Sequence[str] | None = None,
    multiple: int = 1,
    length: int | None = None,
    side: Side = "right",
    label_value: int | None = None,
) -> Op:
    """On batches: pads each of `fields` to its longest, up to a `multiple`, or to a fixed `length`.

    The default is all ragged vectors of integers. A field NAME becomes int64, and gains NAME_mask
    (bool) and NAME_lengths. Those of "input_ids" are "attention_mask" and "input_lengths". A
    mask of that name which the samples bring is padded with 0 instead.

    `value` is the pad token. Labels and tags are padded with `label_value`: by default -100, which
    losses ignore, or `value` if that is negative. Masks, token types and positions get 0.
    """
    return Op("pad_tokens", **locals())


def flatten_tokens() -> Op:
    """On batches: all documents end to end and unpadded, as `DataCollatorWithFlattening` has them.

    It takes packed rows, or a document a sample. "input_ids" and the other vectors of integers
    become int64[1, tokens], with "labels", "position_ids" and "segment_ids". It adds
    "input_lengths", and FlashAttention's "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q" and
    "max_length_k".
    """
    return Op("flatten_tokens")


class _Tokenize(Op):
    """Tokenizing, and then the padding that the base class describes."""

    def __init__(self, tokenizer: Tokenizer, field: str, into: str, **padding: Any) -> None:
        super().__init__("pad_tokens", fields=into, **padding)
        padding_node = self._node
        self._node = Node("op", "tokenize", {"tokenizer": tokenizer, "field": field, "into": into})
        self._label = f"tokenize(field={field}, into={into})"
        self._parts = self._node, padding_node


@builds("op", "tokenize")
def _build_tokenize(
    data: DatasetHandle, tokenizer: Tokenizer, field: str, into: str
) -> DatasetHandle:
    return _core.tokenize(data, encode(field), encode(into), tokenizer.native(encoder(tokenizer)))


def tokenize(
    tokenizer: Any,
    *,
    field: str = "txt",
    into: str = "input_ids",
    bos: Token = False,
    eos: Token = False,
    max_length: int | None = None,
    add_special_tokens: bool = True,
    pad_value: int | None = None,
    multiple: int = 1,
    length: int | None = None,
    side: Side | None = None,
) -> Op:
    """On batches: tokenizes the texts of `field` in one call, and pads them as `pad_tokens` does.

    The tokenizer and its options are as in `parallel_text`. A fixed `length` also cuts texts.
    `pad_value` and `side` default to the tokenizer's own, or else to 0 and "right". It runs ahead
    of the consumer.
    """
    if length is not None and max_length is not None and max_length > length:
        raise ValueError(f"tokenize: a max_length of {max_length} does not fit in length {length}")
    most = length if max_length is None else max_length
    made = Tokenizer(tokenizer, bos, eos, most, add_special_tokens)
    value = made.pad if pad_value is None else pad_value
    return _Tokenize(
        made,
        field,
        into,
        value=value,
        label_value=pad_value,
        multiple=multiple,
        length=length,
        side=made.padding_side if side is None else side,
    )
