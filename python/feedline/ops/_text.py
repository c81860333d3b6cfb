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
    """Cuts sequences to `length` tokens, by removing tokens from `side`: "right" or "left".

    `fields` defaults to all vectors of integers, and those of bools with a name such as
    "attention_mask". A sample whose "labels" are then all -100 is a bad sample.
    """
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
    """After `batch` or `bucket`: pads sequences to one length, and stacks them as int64.

    `fields` defaults to all vectors of integers whose lengths vary. Each is padded on `side` to its
    longest, rounded up to a `multiple`. With a fixed `length`, a longer sequence is an error.
    Python lists are not padded, so give a Hugging Face dataset `with_format("numpy")`.

    A field NAME gains NAME_mask, which is true at real tokens, and NAME_lengths. For "input_ids",
    those are "attention_mask" and "input_lengths". If the samples already have that mask, it is
    padded with 0 instead.

    `value` is the pad token. Labels and tags are padded with `label_value`: by default -100, or
    `value` if that is negative. Masks, token types and positions get 0. But a field of tags, masks,
    types or positions gets `value` if it is the only one that `fields` names.
    """
    return Op("pad_tokens", **locals())


def flatten_tokens() -> Op:
    """After `batch` or `bucket`: joins all documents into one unpadded row, for FlashAttention.

    The result is that of `DataCollatorWithFlattening(return_flash_attn_kwargs=True)`:

    - "input_ids", "labels", "position_ids", "segment_ids" and other vectors of integers become
      `int64[1, tokens]`. If there are no labels, they are made as by `pack`.
    - "cu_seq_lens_q" and "cu_seq_lens_k" (int32) hold each document's start, and the end.
    - "max_length_q" and "max_length_k" are the longest document's length.
    - "input_lengths" counts each sample's tokens. To leave filler samples out of an evaluation,
      mask the tokens with `np.repeat(valid, input_lengths)`.

    It takes packed rows, padded rows with an "attention_mask", or one document in each sample.
    Without "segment_ids", a document starts wherever "position_ids" do not rise, so each padding
    token of a packed row is then a document with no label.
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
    """After `batch`: tokenizes the texts of `field` into `into`, and pads them.

    It runs on the loader's threads, with one call for each batch. The text stays in the batch, and
    one that is not UTF-8 is a bad sample. `tokenizer`, `bos`, `eos`, `max_length` and
    `add_special_tokens` are as in `Dataset.tokenize`.

    `multiple`, `length` and `side` are as in `pad_tokens`, but a fixed `length` also cuts longer
    texts. `pad_value` and `side` default to the tokenizer's own, or else to 0 and "right". With
    `into="labels"`, `pad_value` defaults to -100.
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
