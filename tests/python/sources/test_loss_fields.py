"""Labels, masks and the bounds of documents are never lost in packing or flattening."""

import json

import numpy as np
import pyarrow as pa
import pytest
from token_files import column, word_tokenizer, write_lines

import feedline as fl
from feedline import ops

PLAIN = [{"input_ids": [1, 2, 3]}, {"input_ids": [4, 5]}]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def write(tmp_path):
    return lambda rows, name="a": write_lines(tmp_path / f"{name}.jsonl", map(json.dumps, rows))


def packed(paths, **options):
    return fl.lines(paths).pack(5, labels=True, **options).batch(9)


def streamed(paths, **options):
    return fl.lines(paths, stream=True).pack(5, labels=True, **options).batch(9)


def converted(paths, **options):
    return fl.lines(paths).as_stream().pack(5, labels=True, **options).batch(9)


def flattened(paths):
    return fl.lines(paths).batch(9).map(ops.flatten_tokens())


def values(data, field="labels"):
    return np.concatenate([batch[field].ravel() for batch in fl.Loader(data)]).tolist()


def with_field(name, first, second):
    return [PLAIN[0] | {name: first}, PLAIN[1] | {name: second}]


@pytest.mark.parametrize("make", [packed, streamed, converted])
@pytest.mark.parametrize("field", [None, "input_ids"])
@pytest.mark.parametrize("name", ["labels", "label", "completion_mask"])
def test_labels_that_the_first_file_lacks_are_an_error(write, make, field, name):
    paths = [write(PLAIN), write([{"input_ids": [7, 8], name: [0, 1]}], "b")]
    with pytest.raises(fl.SampleError, match=rf"b\.jsonl.*has '{name}'"):
        values(make(paths, field=field))


@pytest.mark.parametrize("make", [packed, streamed])
def test_a_late_attention_mask_is_applied(write, make):
    late = [{"input_ids": [7, 8, 9], "attention_mask": [1, 1, 0]}]
    assert values(make([write(PLAIN), write(late, "b")]), "input_ids")[5:] == [7, 8, 0, 0, 0]


@pytest.mark.parametrize("make", [packed, streamed, flattened])
def test_a_mask_of_any_type_is_applied_or_refused(write, make):
    for fields in [
        ("loss_mask", [0.0, 0.0, 1.0], [0.0, 1.0]),
        ("completion_mask", [False, False, True], [0, 1]),
        ("assistant_mask", [0, 0, 1], [0, 1]),
        ("label", [-100, -100, 3], [4, 5]),
    ]:
        assert values(make(write(with_field(*fields), fields[0]))) == [-100, -100, 3, -100, 5]
    for i, (mask, words) in enumerate([(None, "null"), ([0, 0.5, 1], "0.5"), ([[0] * 3], "flat")]):
        with pytest.raises(fl.SampleError, match=f"'loss_mask'.*{words}"):
            values(make(write(with_field("loss_mask", mask, [0, 1]), i)))


@pytest.mark.parametrize("make", [packed, streamed])
def test_naming_the_tokens_keeps_their_labels(write, make):
    for fields in [("labels", [-100, -100, 3], [4, 5]), ("loss_mask", [0, 0, 1], [1, 1])]:
        path = write(with_field(*fields), fields[0])
        assert values(make(path, field="input_ids")) == [-100, -100, 3, -100, 5]


def test_flattening_finds_documents_by_their_positions(write):
    data = fl.lines(write(PLAIN)).pack(5).keep("input_ids", "position_ids")
    flat = data.batch(1).map(ops.flatten_tokens())
    assert values(flat, "cu_seq_lens_q") == [0, 3, 5]
    assert values(flat) == [-100, 2, 3, -100, 5]


@pytest.mark.parametrize("make", [packed, streamed])
def test_packed_rows_are_not_packed_again(write, make):
    for name, marks in [
        ("segment_ids", [1, 1, 0]),
        ("position_ids", [0, 1, 0]),
        ("attention_mask", [1, 1, 2]),
    ]:
        with pytest.raises(fl.SampleError, match=f"'{name}'.*packed already"):
            values(make(write([PLAIN[0] | {name: marks}], name)))
    single = write(with_field("position_ids", [0, 1, 2], [0, 1]))
    assert values(make(single), "position_ids") == [0, 1, 2, 0, 1]


def test_lengths_leave_out_padding(write):
    rows = [
        {"input_ids": [1, 2, 0, 0], "attention_mask": [1, 1, 0, 0], "labels": [1, 2, -100, -100]},
        {"input_ids": [3, 4, 5, 6], "attention_mask": [1, 1, 1, 1], "labels": [3, 4, 5, 6]},
    ]
    arrays = fl.arrays(**{name: np.array([row[name] for row in rows]) for name in rows[0]})
    for data in (fl.lines(write(rows)), fl.arrow(pa.Table.from_pylist(rows)), arrays):
        assert column(data.filter_length(3)) == [[3, 4, 5, 6]]
        assert column(data.filter_length(0, 2)) == [[1, 2, 0, 0]]
        assert len(fl.Loader(data.bucket(7))) == 2


def test_lists_of_one_length_have_lengths(write):
    data = fl.lines(write([PLAIN[0]] * 4))
    assert (len(data.filter_length(3)), len(data.filter_length(4))) == (4, 0)
    assert len(fl.Loader(data.bucket(6))) == 2


def test_refusals_name_the_cause(write):
    with pytest.raises(ValueError, match="its rows have one length"):
        fl.arrays(input_ids=np.ones((2, 3), int)).pack(4)
    with pytest.raises(ValueError, match="pack each table first"):
        fl.mix([fl.lines(write(PLAIN))] * 2).pack(4)


def test_cutting_off_all_labels_makes_a_bad_sample(write):
    data = fl.lines(write(with_field("labels", [-100, -100, 3], [-100, 5])))
    with pytest.raises(fl.SampleError, match=r"sample 0.*only -100 in 'labels'"):
        data.map(ops.truncate(2))[0]
    assert column(data.map(ops.truncate(1, side="left")), "labels") == [[3], [5]]


def test_a_folder_has_its_special_tokens_and_their_splitting(tmp_path):
    tokenizer = word_tokenizer()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    bos, eos = map(tokenizer.token_to_id, ["<s>", "</s>"])
    for splits in (False, True):
        saved = {"bos_token": "<s>", "eos_token": {"content": "</s>"}}
        saved["split_special_tokens"] = tokenizer.encode_special_tokens = splits
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(saved))
        ids = tokenizer.encode("a cat</s>").ids
        assert (eos in ids) != splits
        data = fl.arrays(text=["a cat</s>"]).tokenize(tmp_path, bos=True, eos=True)
        assert column(data) == [[bos, *ids, eos]]


def test_a_mask_of_bools_is_cut_with_its_tokens():
    flags = np.array([[False, True, True]])
    data = fl.arrays(input_ids=np.array([[1, 2, 3]]), loss_mask=flags, topics=flags)
    cut = data.map(ops.truncate(2, side="left"))
    assert column(cut, "loss_mask") == [[True, True]]
    assert column(cut, "topics") == flags.tolist()
    assert column(data.map(ops.truncate(2, fields="topics")), "topics") == [[False, True]]


def test_flattening_does_not_overwrite_the_label_of_a_whole_document():
    data = fl.arrays(input_ids=np.ones((2, 3), int), labels=np.array([0, 1]))
    with pytest.raises(ValueError, match="it would overwrite 'labels'"):
        data.batch(2).map(ops.flatten_tokens())
    with pytest.raises(ValueError, match="it would overwrite 'labels'"):
        list(fl.Loader(data.map(dict).batch(2).map(ops.flatten_tokens())))
    (batch,) = fl.Loader(data.rename(labels="topic").batch(2).map(ops.flatten_tokens()))
    assert batch["topic"].tolist() == [0, 1]
