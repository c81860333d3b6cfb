"""Tokenizing the columns of tables, packing aligned fields and windows, and flattening."""

import json
import pickle
import random
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from token_files import column, sentences, word_tokenizer, write_indexed, write_lines

import feedline as fl
from feedline import ops
from feedline._pipeline import tokenizers

LINES = sentences(60)
OWN = word_tokenizer()
IDS = [OWN.encode(line).ids for line in LINES]
LABELS = [[-100] * (len(ids) // 2) + ids[len(ids) // 2 :] for ids in IDS]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")


@pytest.fixture
def calls(monkeypatch):
    """The number of texts in each call of a tokenizer."""
    seen, encode = [], tokenizers._Engine.encode
    monkeypatch.setattr(
        tokenizers._Engine,
        "encode",
        lambda self, texts, threads=-1: seen.append(len(texts)) or encode(self, texts, threads),
    )
    return seen


def write_rows(path, **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return write_lines(path, map(json.dumps, rows))


def json_table(folder, **columns):
    return fl.lines(write_rows(folder / "a.jsonl", **columns))


def array_table(folder, **columns):
    return fl.arrays(**columns)


def arrow_table(folder, **columns):
    """With int32 tokens, as `datasets` writes them."""
    types = {"input_ids": pa.list_(pa.int32()), "attention_mask": pa.list_(pa.int8())}
    return pa.table({name: pa.array(each, types.get(name)) for name, each in columns.items()})


def memory_table(folder, **columns):
    return fl.arrow(arrow_table(folder, **columns))


def parquet_table(folder, **columns):
    pq.write_table(arrow_table(folder, **columns), folder / "a.parquet", row_group_size=16)
    return fl.parquet(folder / "a.parquet")


@pytest.fixture(params=[json_table, array_table, parquet_table])
def table(request, tmp_path):
    return lambda **columns: request.param(tmp_path, **columns)


@pytest.fixture(params=[json_table, memory_table, parquet_table])
def list_table(request, tmp_path):
    return lambda **columns: request.param(tmp_path, **columns)


def documents(rows, field="input_ids"):
    return [
        row[field][row["segment_ids"] == segment].tolist()
        for row in rows
        for segment in range(1, row["segment_ids"].max() + 1)
    ]


def contents(batches):
    return [{name: np.asarray(x).tolist() for name, x in batch.items()} for batch in batches]


def test_tokens_replace_the_text_and_other_fields_stay(table, tmp_path):
    data = table(text=LINES, number=list(range(60)))
    tokenized = data.tokenize(OWN)
    assert column(tokenized) == IDS
    assert column(tokenized, "number") == list(range(60))
    assert set(tokenized[0]) == {"input_ids", "number", "__id__"}
    assert "tokenize(field=text)" in tokenized.explain()
    options = {"bos": "[CLS]", "eos": 4, "max_length": 7}
    expected = column(fl.lines(write_lines(tmp_path / "a.txt", LINES), tokenizer=OWN, **options))
    assert column(data.tokenize(OWN, into="text", **options), "text") == expected


def test_lengths_are_known(table):
    data = table(en=LINES, de=LINES[::-1]).tokenize(OWN, field="en", into="source")
    data = data.tokenize(OWN, field="de", into="target").rename(source="input_ids")
    kept = data.filter_length(3, 12)
    assert column(kept) == [
        ids
        for ids, other in zip(IDS, IDS[::-1], strict=True)
        if {len(ids), len(other)} <= {*range(3, 13)}
    ]
    batches = list(fl.Loader(kept.shuffle().bucket(40).map(ops.pad_tokens()), seed=0))
    assert max(batch["input_ids"].size for batch in batches) <= 40
    assert sum(batch["attention_mask"].sum() for batch in batches) == sum(map(len, column(kept)))
    assert sorted(documents(data.pack(32, field="input_ids"))) == sorted(IDS)
    with pytest.raises(fl.SampleError, match=r"sample 0.*'target' has \d+ values for \d+ tokens"):
        data.pack(32)


def test_only_chosen_rows_are_tokenized_in_any_part(tmp_path, calls):
    first, second = json_table(tmp_path, text=LINES[:20]), fl.arrays(text=LINES[20:])
    rows = [59, 3, 21, 3, 19, 20]
    data = fl.concat([first, second]).select(rows).tokenize(OWN)
    assert sum(calls) == 5
    assert column(data) == [IDS[row] for row in rows]
    joined = fl.concat([second.select([5]).tokenize(OWN), data.select([2, 1])])
    assert column(joined) == [IDS[25], IDS[21], IDS[3]]
    assert documents(joined.pack(64)) == column(joined)
    assert column(fl.concat([first, second]).tokenize(OWN)) == IDS
    assert len(first.select([]).tokenize(OWN).pack(8)) == 0


def test_a_table_is_tokenized_once(table, calls):
    assert column(table(text=LINES).tokenize(OWN)) == IDS
    data = table(text=LINES).tokenize(OWN)
    assert column(pickle.loads(pickle.dumps(data))) == column(data) == IDS
    assert calls == [60]
    assert column(table(text=LINES[::-1]).tokenize(OWN)) == IDS[::-1]
    other = word_tokenizer(first_id=70000)
    assert column(table(text=LINES).tokenize(other)) == [other.encode(x).ids for x in LINES]


def test_text_is_not_read_again_where_only_tokens_are_wanted(tmp_path):
    data = json_table(tmp_path, text=LINES, number=range(60)).tokenize(OWN)
    (tmp_path / "a.jsonl").unlink()
    assert column(data.keep("input_ids")) == IDS
    with pytest.raises(fl.SampleError):
        data[0]


def test_rows_beyond_one_chunk(tmp_path):
    texts = [f"{line} {'x' * 600_000}" for line in LINES[:32]]
    assert column(fl.arrays(text=texts).tokenize(OWN)) == [[*ids, 0] for ids in IDS[:32]]


def test_functions_may_come_first_unless_they_draw(table):
    data = table(q=LINES, a=LINES[::-1])
    for end in ("cat", "dog"):
        joined = data.map(lambda s, end=end: {"text": f"{s['q']} {end}"}).tokenize(OWN)
        assert documents(joined.pack(4096)) == [[*ids, OWN.token_to_id(end)] for ids in IDS]
    choose = random.choice
    for function in (
        lambda s, rng: {"text": s["q"]},
        lambda s: {"text": s[random.choice("qa")]},
        lambda s: {"text": s[choose("qa")]},
    ):
        with pytest.raises((ValueError, fl.SampleError), match="random"):
            data.map(function).tokenize(OWN)
    with pytest.raises(fl.SampleError, match="sample 0") as caught:
        data.map(lambda s: s["missing"]).tokenize(OWN)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_row_with_no_text_is_named_and_can_be_filtered(tmp_path):
    data = json_table(tmp_path, text=["the stra\u00dfe", None, "a cat"])
    with pytest.raises(fl.SampleError, match=r"sample 1 .*a\.jsonl.*'text' is null"):
        data.tokenize(OWN)
    kept = data.filter(lambda s: s["text"] is not None).tokenize(OWN)
    assert column(kept) == [OWN.encode(text).ids for text in ("the stra\u00dfe", "a cat")]
    with pytest.raises(ValueError, match="no field 'body'"):
        data.tokenize(OWN, field="body")
    with pytest.raises(fl.SampleError, match=r"sample 1.*not valid UTF-8"):
        fl.arrays(text=[b"a", b"\xff"]).tokenize(OWN)
    with pytest.raises(ValueError, match="before batch"):
        kept.batch(2).tokenize(OWN)


@pytest.mark.parametrize("store", ["memory", "disk"])
def test_cache_tells_tokenizers_apart(table, store):
    data = table(text=LINES)
    for options, end in [({}, []), ({"eos": 4}, [4])]:
        loader = fl.Loader(data.tokenize(OWN, **options).cache(store=store).batch(60))
        for _ in range(2):
            (batch,) = loader
            assert [ids.tolist() for ids in batch["input_ids"]] == [ids + end for ids in IDS]


def test_tokenized_columns_are_packed_with_their_labels(list_table):
    masks = [[label >= 0 for label in labels] for labels in LABELS]
    ones = [[1] * len(ids) for ids in IDS]
    data = list_table(
        input_ids=IDS, labels=LABELS, attention_mask=ones, loss_mask=masks, name=LINES
    )
    rows = list(data.pack(32, pad_value=1))
    names = ["input_ids", "labels", "loss_mask", "segment_ids", "position_ids"]
    assert list(rows[0]) == [*names, "__id__"]
    found = zip(*(documents(rows, x) for x in ("input_ids", "labels", "loss_mask")), strict=True)
    expected = zip(IDS, ([-100, *labels[1:]] for labels in LABELS), masks, strict=True)
    assert sorted(found) == sorted(expected)
    padding = {
        tuple(row[name][i] for name in names)
        for row in rows
        for i in np.flatnonzero(row["segment_ids"] == 0)
    }
    assert padding == {(1, -100, 0, 0, 0)}
    made = data.pack(32, field=["input_ids", "loss_mask"], labels=True)
    assert column(made, "labels") == [row["labels"].tolist() for row in rows]
    assert column(data.filter_length(5, 9)) == [ids for ids in IDS if 5 <= len(ids) <= 9]
    batches = fl.Loader(data.bucket(60).map(ops.pad_tokens()))
    assert sum(batch["input_lengths"].sum() for batch in batches) == sum(map(len, IDS))


def test_padding_in_a_column_is_not_packed(list_table):
    data = list_table(
        input_ids=[[1] * (20 - len(ids)) + ids for ids in IDS],
        attention_mask=[[0] * (20 - len(ids)) + [1] * len(ids) for ids in IDS],
    )
    assert sorted(documents(data.pack(32))) == sorted(IDS)


def test_what_cannot_be_packed_is_named(tmp_path):
    write_rows(tmp_path / "0.jsonl", input_ids=[[1], [2, 3]], labels=[[1], [2, 3]])
    for ids, labels, words in [
        ([1, 2], [1], "'labels' has 1 values for 2 tokens"),
        ([1, 2**31], [1, 2], "past int32"),
        ([1] * 9, [1] * 9, "9 tokens for rows of 8.*filter_length"),
    ]:
        write_rows(tmp_path / "1.jsonl", input_ids=[[1], ids], labels=[[1], labels])
        with pytest.raises(fl.SampleError, match=rf"sample 3 .*1\.jsonl.*row 1 of.*{words}"):
            fl.lines(tmp_path / "*.jsonl").pack(8)
    assert len(fl.lines(tmp_path / "*.jsonl").pack(8, strategy="wrapped")) == 2
    with pytest.raises(fl.SampleError, match=r"sample 1 .*'labels' is null"):
        json_table(tmp_path, input_ids=[[1], [2, 3]], labels=[[1], None]).pack(8)


@pytest.mark.parametrize("length", [1, 7, 700, 1024, 2103, 5000])
def test_windows_lose_no_token_and_pad_only_the_last(tmp_path, length):
    sequences = write_indexed(tmp_path / "a", [700, 0, 700, 3, 700])
    data = fl.tokens(tmp_path / "a").pack(length, strategy="wrapped", labels=True, pad_value=9)
    (batch,) = fl.Loader(data.batch(len(data)))
    tokens = list(chain(*sequences))
    assert batch["input_ids"].ravel().tolist() == tokens + [9] * (-len(tokens) % length)
    firsts = {each[0] for each in sequences if each} | set(tokens[::length])
    is_real, is_first = batch["segment_ids"] > 0, np.isin(batch["input_ids"], list(firsts))
    np.testing.assert_array_equal(batch["segment_ids"], is_first.cumsum(1) * is_real)
    np.testing.assert_array_equal(batch["position_ids"] == 0, is_first | ~is_real)
    np.testing.assert_array_equal(
        batch["labels"], np.where(is_real & ~is_first, batch["input_ids"], -100)
    )


@pytest.mark.parametrize("strategy", ["bfd", "wrapped"])
def test_the_promises_hold_for_packed_tables(table, strategy):
    tokens = table(text=LINES).tokenize(OWN)
    data = tokens.pack(24, strategy=strategy, labels=True).shuffle().batch(3)
    data = data.map(ops.flatten_tokens())
    whole = contents(fl.Loader(data, seed=0, threads=1))
    first = fl.Loader(data, seed=0, threads=3)
    head = contents(islice(first, 4))
    second = fl.Loader(pickle.loads(pickle.dumps(data)), seed=0, threads=2)
    second.load_state_dict(first.state_dict())
    assert head + contents(second) == whole
    ranks = [list(fl.Loader(data, seed=0, rank=rank, world_size=4)) for rank in range(4)]
    assert len({len(batches) for batches in ranks}) == 1
    seen = [
        batch["input_ids"][0, np.repeat(batch["__valid__"], batch["input_lengths"])]
        for batch in chain(*ranks)
    ]
    assert sorted(np.concatenate(seen)) == sorted(chain(*IDS))
    other = table(text=LINES).tokenize(word_tokenizer(first_id=6)).pack(24, strategy=strategy)
    with pytest.raises(ValueError, match="state"):
        fl.Loader(other.shuffle().batch(3), seed=0).load_state_dict(first.state_dict())


def test_flattening_takes_packed_padded_and_ragged_batches(tmp_path):
    data = json_table(
        tmp_path, input_ids=[[5, 6, 7], [], [8, 9]], labels=[[5, -100, 7], [], [8, 9]]
    )
    padded = fl.arrays(
        input_ids=np.array([[5, 6, 7], [0, 0, 0], [0, 8, 9]], "i4"),
        attention_mask=np.array([[1, 1, 1], [0, 0, 0], [0, 1, 1]]),
        completion_mask=np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]], bool),
    )
    for each in (data, data.pack(4), data.pack(8), padded):
        flat = each.batch(3).map(ops.flatten_tokens())
        (batch,) = contents(fl.Loader(flat.map(lambda batch: batch)))
        assert "attention_mask" not in batch
        assert batch["input_ids"] == [[5, 6, 7, 8, 9]]
        assert batch["labels"] == [[-100, -100, 7, -100, 9]]
        assert batch["position_ids"] == [[0, 1, 2, 0, 1]]
        assert batch["cu_seq_lens_q"] == batch["cu_seq_lens_k"] == [0, 3, 5]
        assert batch["max_length_q"] == batch["max_length_k"] == 3
    odd = json_table(tmp_path, input_ids=[[5, 6], [7]], topics=[[1, 2], [3, 4, 5]])
    with pytest.raises((ValueError, fl.SampleError), match="'topics' has 3 values for 1 tokens"):
        list(fl.Loader(odd.batch(2).map(ops.flatten_tokens())))
