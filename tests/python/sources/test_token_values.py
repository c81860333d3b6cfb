"""Tokens are read, cut and padded as the model that gets them expects."""

import json
import pickle

import numpy as np
import pytest
from token_files import column, sentences, word_tokenizer, write_lines

import feedline as fl
from feedline import ops

LINES = sentences(12)


def padded(rows, step):
    return fl.Loader(fl.from_python(rows).batch(len(rows)).map(step), threads=0).peek()


def examples():
    for length in (3, 9, 5):
        ids = np.arange(5, 5 + length)
        yield {"input_ids": ids, "labels": np.where(ids < 7, -100, ids)}


@pytest.mark.frameworks
@pytest.mark.parametrize("side", ["right", "left"])
def test_padding_equals_that_of_transformers(side):
    transformers = pytest.importorskip("transformers")
    own = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer(), pad_token="</s>", padding_side=side
    )
    rows = [
        row | dict.fromkeys(["token_type_ids", "special_tokens_mask"], row["input_ids"] % 2)
        for row in examples()
    ]
    lists = [{name: value.tolist() for name, value in row.items()} for row in rows]
    expected = transformers.DataCollatorForSeq2Seq(own, return_tensors="np")(lists)
    batch = padded(rows, ops.pad_tokens(own.pad_token_id, side=side))
    assert len(expected) == 5
    for name in expected:
        np.testing.assert_array_equal(batch[name], expected[name], name)


@pytest.mark.parametrize(
    ("name", "options", "value"),
    [
        ("labels", {}, -100),
        ("labels", {"value": 7, "fields": "labels"}, -100),
        ("labels", {"value": -1}, -1),
        ("labels", {"value": 7, "label_value": 0}, 0),
        ("chosen_labels", {"value": 7}, -100),
        ("labels_chosen", {"value": 7}, -100),
        ("ner_tags", {"value": 7}, -100),
        ("ner_tags", {"value": 7, "fields": "ner_tags"}, 7),
        ("attention_mask_chosen", {"value": 7}, 0),
        ("label_mask", {"value": 7}, 0),
        ("label_input_ids", {"value": 7}, 7),
        ("token_type_ids_a", {"value": 7}, 0),
        ("relabels", {"value": 7}, 7),
        ("loss_mask", {"value": 7}, 0),
        ("position_ids", {"value": 7}, 0),
        ("position_ids", {"value": 1, "fields": "position_ids"}, 1),
    ],
)
def test_the_pad_token_goes_only_among_tokens(name, options, value):
    rows = [{name: np.full(length, 3)} for length in (1, 2)]
    assert padded(rows, ops.pad_tokens(**options))[name].tolist() == [[3, value], [3, 3]]


@pytest.mark.parametrize(
    "fields", [None, ["input_ids", "labels"], ["attention_mask", "labels", "input_ids"]]
)
@pytest.mark.parametrize("side", ["right", "left"])
def test_rows_may_bring_their_attention_mask(tmp_path, side, fields):
    rows = [
        {"attention_mask": [0, 1, 2], "input_ids": [5, 6, 7], "labels": [5, 6, 7]},
        {"attention_mask": [1], "input_ids": [8], "labels": [8]},
    ]
    lines = fl.lines(write_lines(tmp_path / "a.jsonl", map(json.dumps, rows)))
    arrays = fl.from_python([{name: np.array(row[name]) for name in row} for row in rows])
    order = 1 if side == "right" else -1
    for data in lines, arrays:
        batch = fl.Loader(data.batch(2).map(ops.pad_tokens(9, side=side, fields=fields))).peek()
        assert batch["input_ids"].tolist() == [[5, 6, 7], [8, 9, 9][::order]]
        assert batch["attention_mask"].tolist() == [[0, 1, 2], [1, 0, 0][::order]]
        assert "attention_mask_mask" not in batch


def test_a_mask_that_rows_bring_must_fit_their_tokens():
    rows = [{"input_ids": np.arange(n), "attention_mask": np.ones(n, bool)} for n in (1, 2)]
    mask = padded(rows, ops.pad_tokens())["attention_mask"]
    assert (mask.dtype, mask.tolist()) == (bool, [[True, False], [True, True]])
    rows[0]["attention_mask"] = np.ones(3, bool)
    with pytest.raises(
        fl.SampleError, match=r"has 1 tokens, but its mask 'attention_mask' is bool\[3"
    ):
        padded(rows, ops.pad_tokens())


@pytest.mark.frameworks
@pytest.mark.parametrize("template", [None, "[CLS] $A [SEP]"])
@pytest.mark.parametrize("pads", ["right", "left"])
@pytest.mark.parametrize("cuts", ["right", "left"])
def test_a_tokenizers_sides_are_followed(tmp_path, template, pads, cuts):
    transformers = pytest.importorskip("transformers")
    own = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer(template),
        pad_token="[PAD]",
        padding_side=pads,
        truncation_side=cuts,
    )
    own.save_pretrained(tmp_path)
    bare = word_tokenizer(template)
    bare.enable_padding(direction=pads, pad_id=1)
    bare.enable_truncation(99, direction=cuts)
    texts = fl.arrays(txt=LINES).batch(len(LINES))
    steps = [
        ops.tokenize(given, length=8)
        for given in (own, bare, tmp_path, tmp_path / "tokenizer.json")
    ]
    expected = own(LINES, padding="max_length", truncation=True, max_length=8)
    for step in steps:
        batch = fl.Loader(pickle.loads(pickle.dumps(texts.map(step)))).peek()
        for name in ("input_ids", "attention_mask"):
            np.testing.assert_array_equal(batch[name], expected[name])
    right = fl.Loader(texts.map(ops.tokenize(own, side="right", into="labels"))).peek()
    assert right["labels_mask"][:, 0].all()
    assert set(right["labels"][~right["labels_mask"]]) == {-100}


def test_cached_text_is_cut_again_for_the_other_side(tmp_path):
    path, own = write_lines(tmp_path / "text", LINES), word_tokenizer()
    whole = column(fl.lines(path, tokenizer=own))
    for side, kept in ("right", slice(3)), ("left", slice(-3, None)):
        own.enable_truncation(99, direction=side)
        cut = fl.lines(path, tokenizer=own, max_length=4, eos="</s>")
        assert column(cut) == [[*ids[kept], 4] for ids in whole]


def text_like(vocabulary):
    """Small ids are the most frequent, as in a real vocabulary."""
    return (vocabulary ** np.random.default_rng(vocabulary).random(8000)).astype(np.int64)


@pytest.mark.parametrize(
    ("vocabulary", "written", "read"),
    [
        (50257, "uint32", "uint16"),
        (262144, "uint32", "uint16"),
        (65, "int32", "uint16"),
        (50257, "int64", "uint16"),
        (128256, "int64", "int32"),
        (65, "uint16", "uint8"),
        (50257, "uint16", "uint32"),
        (50257, "uint16", "int32"),
        (1024, "uint16", "uint32"),
        (50257, "uint16", "int64"),
        (128256, "uint32", "int64"),
        (50257, "uint16", "int16"),
        (50257, ">u4", "uint32"),
        (50257, "float32", "uint32"),
    ],
)
def test_a_raw_file_is_refused_under_another_type(tmp_path, vocabulary, written, read):
    text_like(vocabulary).astype(written).tofile(tmp_path / "train.bin")
    with pytest.raises(ValueError, match=f"train.bin: read as {read}.*Give the dtype"):
        fl.tokens(tmp_path / "train.bin", 16, dtype=read)


@pytest.mark.parametrize(
    ("ids", "written", "read"),
    [
        (np.where(np.arange(8000) % 512 < 30, text_like(32000), 0), "uint16", "uint32"),
        (np.where(np.arange(8000) % 512 < 30, text_like(32000), 0), "uint32", "uint16"),
        (np.where(np.arange(8000) % 512 < 30, text_like(32000), -100), "int32", "uint16"),
        (np.random.default_rng(0).integers(256000, size=8000), "uint32", "uint16"),
    ],
)
def test_padding_and_evenly_spread_ids_hide_no_wrong_type(tmp_path, ids, written, read):
    ids.astype(written).tofile(tmp_path / "train.bin")
    with pytest.raises(ValueError, match="Give the dtype"):
        fl.tokens(tmp_path / "train.bin", 16, dtype=read)


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        (np.where(np.arange(8000) % 2, 11, 1015 + text_like(10)), "uint16"),
        (text_like(5), "uint8"),
        (text_like(256), "uint8"),
        (text_like(32000), "int16"),
        (text_like(65535), "uint16"),
        (text_like(262144), "uint32"),
        (np.random.default_rng(0).integers(50_000_000, size=4000), "int32"),
        (np.zeros(500, int), "uint16"),
        (np.where(np.arange(8000) % 64 < 9, text_like(999), 0), "uint16"),
        (np.where(np.arange(8000) % 64 < 9, text_like(999), -100), "int32"),
        (np.where(np.arange(8000) % 64 < 9, text_like(999), -100), "int64"),
    ],
)
def test_a_raw_file_opens_under_its_own_type(tmp_path, ids, dtype):
    ids.astype(dtype).tofile(tmp_path / "train.bin")
    data = fl.tokens(tmp_path / "train.bin", 64, dtype=dtype)
    assert data[1]["input_ids"].tolist() == ids[64:128].tolist()
