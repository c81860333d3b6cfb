"""Tokenized text, the operations on tokens, and the examples."""

import gzip
import io
import json
import os
import pickle
import runpy
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from PIL import Image
from token_files import column, piece_model, sentences, word_tokenizer, write_indexed, write_lines

import feedline as fl
from feedline import _core, ops
from feedline._base import paths
from feedline._pipeline import tokenizers

EXAMPLES = Path(__file__).parents[3] / "examples"
LINES = sentences(50)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    return tmp_path / "cache"


@pytest.fixture
def calls(monkeypatch):
    """The thread and the number of texts of each call of a tokenizer."""
    seen, encode = [], tokenizers._Engine.encode

    def counting(self, texts, threads=-1):
        seen.append((threading.get_ident(), len(texts)))
        return encode(self, texts, threads)

    monkeypatch.setattr(tokenizers._Engine, "encode", counting)
    return seen


@pytest.fixture
def text(tmp_path):
    return write_lines(tmp_path / "a.txt", LINES)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "pieces.model").write_bytes(piece_model())
    return tmp_path / "pieces.model"


def ids_of(tokenizer, lines, **options):
    return [tokenizer.encode(line, **options).ids for line in lines]


def test_sentencepiece_gives_its_own_ids(tmp_path, text, model):
    own = sentencepiece.SentencePieceProcessor(model_file=str(model))
    other = write_lines(tmp_path / "b.txt", LINES[::-1])
    for tokenizer in (own, model):
        data = fl.parallel_text(text, other, tokenizer=tokenizer, bos=True, eos="</s>")
        assert column(data, "source") == own.encode(LINES, add_bos=True, add_eos=True)
        assert column(data, "target") == column(data, "source")[::-1]
    adding = sentencepiece.SentencePieceProcessor(model_file=str(model), add_eos=True)
    assert column(fl.lines(text, tokenizer=adding)) == adding.encode(LINES)
    cut = fl.lines(text, tokenizer=own, eos=True, max_length=5)
    assert column(cut) == [[*ids[:4], own.eos_id()] for ids in own.encode(LINES)]
    sampling = sentencepiece.SentencePieceProcessor(model_file=str(model), enable_sampling=True)
    with pytest.raises(ValueError, match="samples"):
        fl.lines(text, tokenizer=sampling)


@pytest.mark.parametrize("first_id", [5, 70000])
def test_hugging_face_gives_its_own_ids(tmp_path, text, first_id):
    own = word_tokenizer("[CLS] $A [SEP]", first_id)
    expected, bare = ids_of(own, LINES), ids_of(own, LINES, add_special_tokens=False)
    own.enable_truncation(4)
    own.enable_padding(length=30)
    own.save(str(tmp_path / "tokenizer.json"))
    for tokenizer in (own, tmp_path / "tokenizer.json", tmp_path):
        assert column(fl.lines(text, tokenizer=tokenizer)) == expected
    assert own.truncation["max_length"] == 4
    assert column(fl.lines(text, tokenizer=own, bos="[CLS]", eos=3)) == expected
    assert column(fl.lines(text, tokenizer=own, add_special_tokens=False)) == bare
    cut = fl.lines(text, tokenizer=own, eos="</s>", max_length=6)
    assert column(cut) == [[2, *ids[:3], 3, 4] for ids in bare]
    # One token in both roles, of which the template has only the first.
    both = fl.lines(text, tokenizer=word_tokenizer("</s> $A", first_id), bos=4, eos=4)
    assert column(both) == [[4, *ids, 4] for ids in bare]


@pytest.mark.frameworks
def test_a_fast_tokenizer_of_transformers(text):
    transformers = pytest.importorskip("transformers")
    own = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer(), eos_token="</s>", pad_token="[PAD]"
    )
    expected = own(LINES, padding=True)
    data = fl.lines(text, tokenizer=own, eos=True)
    assert column(data) == [[*ids, 4] for ids in own(LINES)["input_ids"]]
    (batch,) = fl.Loader(fl.arrays(txt=LINES).batch(50).map(ops.tokenize(own)))
    for name in ("input_ids", "attention_mask"):
        np.testing.assert_array_equal(batch[name], expected[name])


def test_wrong_tokenizers_are_refused(text):
    own = word_tokenizer("[CLS] $A [SEP]")
    for options, kind, words in [
        ({"tokenizer": len}, TypeError, "tokenizer takes"),
        ({"tokenizer": text}, ValueError, "neither a tokenizer.json nor"),
        ({"tokenizer": "bert-base-uncased"}, FileNotFoundError, "from_pretrained"),
        ({"tokenizer": own, "bos": True}, ValueError, "no bos token of its own"),
        ({"tokenizer": own, "eos": "<eos>"}, ValueError, "no token '<eos>'"),
        ({"tokenizer": own, "max_length": 2}, ValueError, "no room"),
    ]:
        with pytest.raises(kind, match=words):
            fl.parallel_text(text, text, **options)


def test_only_a_line_feed_ends_a_line(tmp_path):
    lines = ["the cat", "", "a\rdog ran", "cat \u2028 \x85 \x0b \x0c \0 dog", " ", "the mat"]
    own, plain = word_tokenizer(), "\n".join(lines).encode()
    forms = [plain, plain + b"\n", b"\xef\xbb\xbf" + plain.replace(b"\n", b"\r\n") + b"\r\n"]
    states = []
    for number, content in enumerate([*forms, gzip.compress(forms[2])]):
        (tmp_path / str(number)).write_bytes(content)
        data = fl.lines(tmp_path / str(number), tokenizer=own)
        assert column(data) == ids_of(own, lines)
        states.append(_core.fingerprint(data._handle))
    assert set(states) == {16671833668421898490}


def test_an_empty_file_earns_a_warning(tmp_path):
    (tmp_path / "a").write_bytes(b"")
    with pytest.warns(UserWarning, match="has no text"):
        assert len(fl.lines(tmp_path / "a", tokenizer=word_tokenizer())) == 0


def test_json_lines(tmp_path):
    own = word_tokenizer()
    rows = [json.dumps({"meta": {"body": 1}, "body": line, "text": "a"}) for line in LINES]
    path = write_lines(tmp_path / "a.jsonl", [*rows[:9], " ", *rows[9:]])
    assert column(fl.lines(path, tokenizer=own, field="body")) == ids_of(own, LINES)
    assert column(fl.lines(path, tokenizer=own)) == ids_of(own, ["a"] * 50)
    for row, words in [
        ('{"a": "text"}', "no 'text'"),
        ('{"text": null}', "not a string"),
        ('{"text": "a \\ud800"}', "surrogate"),
        ('{"text": "a"', "JSON"),
    ]:
        with pytest.raises(ValueError, match=rf"b\.jsonl: line 3: .*{words}"):
            fl.lines(write_lines(tmp_path / "b.jsonl", [rows[0], "", row]), tokenizer=own)


def test_bad_text_is_found_before_any_tokenizing(tmp_path, text, calls):
    good = text.read_bytes()
    for content, words in [
        (good + b"one more", r"a\.txt has 50 lines, but .*b\.txt has 51, so line 51"),
        (b"", r"b\.txt has 0, so line 1 "),
        (b"a\n\ngr\xf6\xdfe\n", r"b\.txt: line 3: it is not valid UTF-8"),
        ("the cat".encode("utf-16"), r"b\.txt: .*UTF-16"),
        ("the cat".encode("utf-16-le"), r"b\.txt: .*UTF-16"),
        (gzip.compress(good)[:-20], r"b\.txt: line \d+: .*cut short"),
    ]:
        (tmp_path / "b.txt").write_bytes(content)
        with pytest.raises(ValueError, match=words):
            fl.parallel_text(text, tmp_path / "b.txt", word_tokenizer())
    short = write_lines(tmp_path / "c.txt", LINES[1:])
    with pytest.raises(ValueError, match="has 50 lines, but"):
        fl.parallel_text([text, short], [short, text], word_tokenizer())
    with pytest.raises(ValueError, match="paired one by one"):
        fl.parallel_text([text, short], text, word_tokenizer())
    assert not calls


def test_the_cache_is_keyed_by_the_text_and_the_tokenizer(tmp_path, text, cache, calls):
    own = word_tokenizer()
    time.sleep(0.06)  # so that the file's stamp is trusted
    data = fl.lines(text, tokenizer=own)
    assert column(fl.lines(write_lines(tmp_path / "copy", LINES), tokenizer=own)) == column(data)
    assert column(pickle.loads(pickle.dumps(data))) == column(data)
    assert [count for _, count in calls] == [50]

    for entry in cache.glob("tokenized-text-v1/*.fl-entry"):
        damaged = entry.read_bytes()[:-1] + b"?"
        entry.unlink()
        entry.write_bytes(damaged)
    assert column(fl.lines(text, tokenizer=own)) == ids_of(own, LINES)
    other = word_tokenizer(first_id=6)
    assert column(fl.lines(text, tokenizer=other)) == ids_of(other, LINES)
    assert len(calls) == 3

    stored, before = pickle.dumps(data), text.stat()
    write_lines(text, LINES[::-1])
    os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.06)
    assert column(fl.lines(text, tokenizer=own)) == ids_of(own, LINES[::-1])
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(stored)


def test_those_who_start_together_tokenize_once(text, monkeypatch):
    seen, encode = [], tokenizers._Engine.encode

    def slow(self, texts):
        seen.append(texts)
        time.sleep(0.2)
        return encode(self, texts)

    monkeypatch.setattr(tokenizers._Engine, "encode", slow)
    own = word_tokenizer()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: column(fl.lines(text, tokenizer=own)), range(3)))
    assert found == [ids_of(own, LINES)] * 3
    assert seen == [LINES]


def test_it_works_without_a_cache_and_tells_its_progress(text, monkeypatch, caplog):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(text / "below a file"))
    monkeypatch.setattr(paths, "_FIRST_LOG_SECONDS", 0)
    with pytest.warns(UserWarning, match="cache"):
        data = fl.lines(text, tokenizer=word_tokenizer())
    assert column(data) == ids_of(word_tokenizer(), LINES)
    assert "50 lines" in caplog.text


def test_a_tokenizers_failure_reaches_the_caller(text, cache, monkeypatch):
    monkeypatch.setattr(tokenizers._Engine, "encode", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fl.lines(text, tokenizer=word_tokenizer())
    assert not list(cache.glob("*/*.fl-entry"))
    with pytest.raises(ValueError, match="tokenize: ZeroDivisionError"):
        list(fl.Loader(fl.arrays(txt=LINES).batch(8).map(ops.tokenize(word_tokenizer()))))


def test_remote_text(text, bucket):
    own = word_tokenizer()
    source = bucket.put("a.en.gz", gzip.compress(text.read_bytes()))
    data = fl.parallel_text(source, bucket.put("a.de", text.read_bytes()), own)
    assert column(data, "source") == column(data, "target") == ids_of(own, LINES)


def test_length_filters_count_what_they_drop(tmp_path):
    lengths = [(0, 0), (0, 2), (20, 23), (20, 24), (5, 4), (30, 30), (3, 3)]
    paths = [
        write_lines(tmp_path / str(side), [" ".join("a" * pair[side]) for pair in lengths])
        for side in (0, 1)
    ]
    data = fl.parallel_text(*paths, word_tokenizer())
    for options, kept in [
        ({"minimum": 4, "maximum": 23}, [2, 4]),
        ({"ratio": 1.15}, [0, 2, 5, 6]),
        ({"maximum": 20, "fields": "source"}, [0, 1, 2, 3, 4, 6]),
    ]:
        filtered = pickle.loads(pickle.dumps(data.filter_length(**options)))
        assert column(filtered, "__id__") == kept
        assert f"dropped {len(lengths) - len(kept)} rows" in filtered.explain()
    assert len(data.shuffle().filter_length(4, 23)) == 2
    for call, words in [
        (lambda: data.filter_length(5, 4), "no length"),
        (lambda: data.filter_length(ratio=0.5), "at least 1"),
        (lambda: data.filter_length(ratio=2, fields="source"), "two fields"),
        (lambda: data.map(ops.truncate(3)).filter_length(1), "before map"),
        (lambda: data.pack(8), "choose one with field="),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    packed = data.pack(128, field="target")[0]
    assert np.bincount(packed["segment_ids"])[1:].tolist() == [2, 23, 24, 4, 30, 3]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(("options", "width"), [({}, 5), ({"multiple": 4}, 8), ({"length": 7}, 7)])
def test_truncating_and_padding(tmp_path, side, options, width):
    documents = write_indexed(tmp_path / "a", [3, 0, 9, 1])
    kept = [each[:5] if side == "right" else each[-5:] for each in documents]
    gaps = [[-100] * (width - len(each)) for each in kept]
    padded = [a + b if side == "right" else b + a for a, b in zip(kept, gaps, strict=True)]
    native = fl.tokens(tmp_path / "a")
    narrowed = native.map(lambda row: {"input_ids": row["input_ids"].astype(np.int16)})
    for data in (native, narrowed):
        data = data.map(ops.truncate(5, side=side)).batch(4)
        (batch,) = fl.Loader(data.map(ops.pad_tokens(-100, side=side, **options)))
        assert batch["input_ids"].dtype == np.int64
        assert batch["input_ids"].tolist() == padded
        assert batch["attention_mask"].tolist() == (np.array(padded) != -100).tolist()
        assert batch["input_lengths"].tolist() == [3, 0, 5, 1]


def test_padding_never_cuts_and_takes_windows_by_name(tmp_path):
    write_indexed(tmp_path / "a", [3, 0, 9, 0])
    documents, windows = fl.tokens(tmp_path / "a"), fl.tokens(tmp_path / "a", 6).batch(2)
    with pytest.raises(fl.SampleError, match="has 9 tokens, and length is 8") as caught:
        list(fl.Loader(documents.batch(4).map(ops.pad_tokens(length=8))))
    assert caught.value.id == 2
    (empty,) = fl.Loader(documents.select([1, 3]).batch(2).map(ops.pad_tokens()))
    assert empty["input_ids"].shape == (2, 0)
    (batch,) = fl.Loader(windows.map(ops.pad_tokens(fields="input_ids", multiple=7)))
    assert batch["input_ids"].tolist() == [[1, 2, 3, 4, 5, 6, 0], [7, 8, 9, 10, 11, 12, 0]]
    for data, words in [(documents, "after batch"), (windows, "varying length")]:
        with pytest.raises(ValueError, match=words):
            data.map(ops.pad_tokens())


def test_tokenize_makes_one_call_a_batch_on_the_loaders_threads(calls):
    own = word_tokenizer("[CLS] $A [SEP]")
    step = ops.tokenize(own, length=8, pad_value=1)
    data = pickle.loads(pickle.dumps(fl.arrays(txt=LINES).batch(25).map(step)))
    with fl.Loader(data, threads=2) as loader:
        rows = [row for batch in loader for row in batch["input_ids"].tolist()]
    own.enable_truncation(8)
    own.enable_padding(length=8, pad_id=1)
    assert rows == ids_of(own, LINES)
    assert {count for _, count in calls} == {25}
    assert threading.get_ident() not in {thread for thread, _ in calls}


def test_a_caption_that_is_not_utf8_is_one_bad_sample():
    data = fl.arrays(txt=[b"a cat", b"\xff", b"dog"]).batch(3).map(ops.tokenize(word_tokenizer()))
    with pytest.raises(fl.SampleError, match=r"sample 1.*not valid UTF-8"):
        list(fl.Loader(data))
    (batch,) = fl.Loader(data, on_error="skip")
    assert batch["input_ids"].tolist() == [[6, 7], [8, 0]]


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_translation_examples(text, model, capsys):
    lengths = [len(ids) for ids in column(fl.lines(text, tokenizer=model))]
    example("gnmt")["main"](text, text, model)
    assert capsys.readouterr().out.endswith(f"\n{sum(n <= 73 for n in lengths)} pairs\n")
    example("transformer")["main"](text, text, model)
    assert f"\n{2 * (sum(lengths) + 50)} tokens" in capsys.readouterr().out


def test_the_language_model_example(tmp_path, capsys):
    write_indexed(tmp_path / "a", [30, 20, 14])
    for options, rows in [([], 1), (["--pack"], 3)]:
        example("language_model")["main"]([str(tmp_path / "a"), "--length", "32", *options])
        assert capsys.readouterr().out.endswith(f"\n{rows} rows\n")


def test_the_captions_example(tmp_path, model, capsys):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for number, line in enumerate(LINES[:5]):
            photo = io.BytesIO()
            Image.new("RGB", (40, 30), (50 * number,) * 3).save(photo, "JPEG")
            for ending, content in [("jpg", photo.getvalue()), ("txt", line.encode())]:
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    captions = example("captions")
    captions["main"](tmp_path / "a.tar", model)
    assert capsys.readouterr().out.endswith("\n5 pairs\n")
    (batch,) = fl.Loader(captions["dataset"](tmp_path / "a.tar", model))
    own = sentencepiece.SentencePieceProcessor(model_file=str(model))
    by_brightness = np.argsort(batch["image"].mean((1, 2, 3)))
    found = [batch["input_ids"][row][batch["attention_mask"][row]] for row in by_brightness]
    assert [ids.tolist() for ids in found] == [ids[:77] for ids in own.encode(LINES[:5])]
