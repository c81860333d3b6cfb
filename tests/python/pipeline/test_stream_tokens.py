"""Tokenizing and packing a stream as it is read."""

import gzip
import json
import pickle
import runpy
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import pytest
import sentencepiece
from resuming import check_resume, contents
from token_files import piece_model, sentences, word_tokenizer, write_lines

import feedline as fl
from feedline import ops
from feedline._pipeline import tokenizers

ROOT = Path(__file__).parents[3]
EOS = 4
# A document that fills many rows, an empty one, and an empty shard.
SHARDS = [
    sentences(14, seed=1),
    [" ".join(sentences(9, seed=2)), "", *sentences(3, seed=3)],
    [],
    sentences(7, seed=4),
]
TEXTS = [text for shard in SHARDS for text in shard]


@pytest.fixture(autouse=True)
def serial_tokenizers(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")


@pytest.fixture
def calls(monkeypatch):
    """The thread and the texts of each call of a tokenizer."""
    seen, encode = [], tokenizers._Engine.encode

    def noting(self, texts, threads=-1):
        seen.append((threading.get_ident(), texts))
        if "poison" in texts:
            raise RuntimeError("it is poisoned")
        return encode(self, texts, threads)

    monkeypatch.setattr(tokenizers._Engine, "encode", noting)
    return seen


def write(folder, shards=SHARDS, ending="jsonl.gz", **options):
    """A text is a document, and bytes are a line as it is."""
    folder.mkdir(exist_ok=True)
    for number, shard in enumerate(shards):
        lines = (x if isinstance(x, bytes) else json.dumps({"text": x}).encode() for x in shard)
        content = b"".join(line + b"\n" for line in lines)
        path = folder / f"{number}.{ending}"
        path.write_bytes(gzip.compress(content) if ending.endswith("gz") else content)
    return fl.lines(folder / f"*.{ending}", **options)


@pytest.fixture
def stream(tmp_path):
    return write(tmp_path)


def tokenized(data, **options):
    return data.tokenize(word_tokenizer(), **{"eos": EOS} | options)


def ids_of(texts):
    return [[*each.ids, EOS] for each in word_tokenizer().encode_batch(texts)]


def rows_of(documents, length):
    """One shard's, with plain Python."""
    tokens = [(id, number) for number, ids in enumerate(documents) for id in ids]
    for first in range(0, len(tokens), length):
        ids, owners = zip(*tokens[first : first + length], strict=True)
        positions = [place - owners.index(owner) for place, owner in enumerate(owners)]
        padding = length - len(ids)
        yield {
            "input_ids": [*ids, *[1] * padding],
            "segment_ids": [sorted(set(owners)).index(x) + 1 for x in owners] + [0] * padding,
            "position_ids": positions + [0] * padding,
            "labels": [id if at else -100 for id, at in zip(ids, positions, strict=True)]
            + [-100] * padding,
        }


def packed(data, length=16):
    return data.pack(length, pad_value=1, labels=True)


def rows(loader):
    """The valid rows of its batches."""
    return [
        {name: value[i] for name, value in batch.items() if not name.startswith("__")}
        for batch in contents(loader)
        for i, is_valid in enumerate(batch["__valid__"])
        if is_valid
    ]


def expected_rows(shards=SHARDS, length=16):
    return [row for shard in shards for row in rows_of(ids_of(shard), length)]


def in_order(found):
    return sorted(found, key=json.dumps)


# ---- Tokens ----


def test_the_tokens_are_the_tokenizers_own(stream, tmp_path):
    found = [each["input_ids"].tolist() for each in fl.Loader(tokenized(stream))]
    assert found == ids_of(TEXTS)

    (tmp_path / "pieces.model").write_bytes(piece_model())
    own = sentencepiece.SentencePieceProcessor(model_proto=piece_model())
    data = stream.tokenize(tmp_path / "pieces.model", into="ids", bos=True, max_length=9)
    assert [x["ids"].tolist() for x in fl.Loader(data)] == [
        ids[:9] for ids in own.encode(TEXTS, add_bos=True)
    ]


def test_other_fields_stay_and_padding_may_follow(stream):
    data = tokenized(stream.map(lambda s: s | {"size": len(s["text"])}))
    batch = fl.Loader(data.batch(3).map(ops.pad_tokens())).peek()
    assert "text" not in batch
    assert batch["size"].tolist() == list(map(len, TEXTS[:3]))
    assert batch["input_lengths"].tolist() == list(map(len, ids_of(TEXTS[:3])))


def test_many_texts_go_into_a_call_and_none_is_on_the_consumers_thread(tmp_path, calls):
    data = packed(tokenized(write(tmp_path, [sentences(600)]))).batch(8)
    calls.clear()
    assert rows(fl.Loader(data, threads=2)) == expected_rows([sentences(600)])
    assert max(len(texts) for _, texts in calls) > 10
    assert threading.get_ident() not in {thread for thread, _ in calls}


def test_one_shard_is_worked_on_by_several_threads_at_once(tmp_path):
    barrier, met = threading.Barrier(3), []

    def meet(sample):
        if not met:
            barrier.wait(20)
            met.append(True)
        return sample

    data = packed(tokenized(write(tmp_path, [sentences(60)]).map(meet))).batch(4)
    assert rows(fl.Loader(data, threads=3)) == expected_rows([sentences(60)])


# ---- Rows ----


@pytest.mark.parametrize("length", [1, 16, 1000])
@pytest.mark.parametrize("threads", [0, 3])
def test_each_shard_is_cut_into_windows(stream, length, threads):
    loader = fl.Loader(packed(tokenized(stream), length).batch(5), threads=threads)
    assert rows(loader) == expected_rows(length=length)


def test_a_table_gives_the_same_rows_as_a_stream(tmp_path):
    table = write(tmp_path, SHARDS[:1], "jsonl")
    options = {"length": 16, "pad_value": 1, "labels": True, "strategy": "wrapped"}
    for data in (tokenized(table), tokenized(table).as_stream(), tokenized(table.as_stream())):
        assert rows(fl.Loader(data.pack(**options).batch(5))) == expected_rows(SHARDS[:1])


def test_tokens_that_were_stored_follow_their_rows_into_a_stream(tmp_path):
    data = tokenized(write(tmp_path, ending="jsonl")).as_stream(shard_rows=4)
    assert [each["input_ids"].tolist() for each in fl.Loader(data)] == ids_of(TEXTS)


def test_functions_and_filters_may_come_anywhere_before_pack(stream):
    data = stream.flat_map(lambda s: [s, {"text": s["text"][:20]}])
    data = tokenized(data).filter(lambda s: len(s["input_ids"]) > 5)
    loader = fl.Loader(packed(data).batch(5))
    documents = [ids_of([x for text in shard for x in (text, text[:20])]) for shard in SHARDS]
    kept = [[ids for ids in shard if len(ids) > 5] for shard in documents]
    assert rows(loader) == [row for shard in kept for row in rows_of(shard, 16)]
    assert loader.stats()["filtered"] == 2 * len(TEXTS) - sum(map(len, kept))


def test_tokenized_lines_are_packed_with_their_aligned_fields(tmp_path):
    documents = [
        {"input_ids": [7, 8, 9], "loss_mask": [0, 0, 1], "attention_mask": [1, 1, 1]},
        {"input_ids": [], "loss_mask": [], "attention_mask": []},
        {"input_ids": [5, 6, 4, 0], "loss_mask": [1, 1, 1, 0], "attention_mask": [1, 1, 1, 0]},
    ]
    data = write(tmp_path, [[json.dumps(each).encode() for each in documents]])
    batch = fl.Loader(data.pack(4, labels=True).batch(2)).peek()
    assert batch["input_ids"].tolist() == [[7, 8, 9, 5], [6, 4, 0, 0]]
    assert batch["segment_ids"].tolist() == [[1, 1, 1, 2], [1, 1, 0, 0]]
    assert batch["labels"].tolist() == [[-100, -100, 9, -100], [-100, 4, -100, -100]]


def test_labels_that_a_function_adds_are_not_left_behind(stream):
    data = tokenized(stream).map(lambda s: s | {"labels": s["input_ids"] + 2**40})
    with pytest.raises((ValueError, fl.SampleError), match="has 'labels'.*field="):
        fl.Loader(data.pack(8), on_error="skip").peek()
    row = fl.Loader(data.pack(8, field=["input_ids", "labels"])).peek()
    assert row["labels"][1] == row["input_ids"][1] + 2**40


def test_what_cannot_work_is_refused(stream):
    with pytest.raises(ValueError, match="only a table can keep its documents whole"):
        tokenized(stream).pack(8, strategy="bfd")
    with pytest.raises(ValueError, match="cannot follow pack"):
        tokenized(stream).pack(8).flat_map(lambda s: [s])
    with pytest.raises(ValueError, match="'body'"):
        tokenized(stream, field="body")
    with pytest.raises(ValueError, match="input_ids"):
        stream.pack(8)
    with pytest.raises(ValueError, match="before batch"):
        tokenized(stream.batch(2))


def test_a_pickle_and_the_plan(stream):
    data = packed(tokenized(stream)).shuffle().batch(4)
    assert rows(fl.Loader(pickle.loads(pickle.dumps(data)), seed=0)) == rows(
        fl.Loader(data, seed=0)
    )
    assert "tokenize text into input_ids: as the shards are read" in data.explain()
    assert "pack     rows of 16 tokens: as the shards are read" in data.explain()


# ---- Resuming, ranks and mixes ----


@pytest.mark.parametrize("window", [None, 1, 5])
@pytest.mark.parametrize("ending", ["jsonl.gz", "jsonl"])
def test_no_token_is_lost_or_repeated_across_a_resume(tmp_path, window, ending):
    data = packed(tokenized(write(tmp_path, ending=ending).as_stream()))
    data = (data.shuffle(window) if window else data).batch(3)
    assert in_order(rows(fl.Loader(data))) == in_order(expected_rows())
    check_resume(data)


def test_a_resume_reads_only_its_own_block_again(tmp_path, calls):
    texts = [f"{text} {number}" for number, text in enumerate(sentences(400))]
    data = packed(tokenized(write(tmp_path, [texts]))).shuffle(4)
    loader, resumed = fl.Loader(data, seed=0, threads=0), fl.Loader(data, seed=0, threads=0)
    list(islice(loader, 250))
    resumed.load_state_dict(loader.state_dict())
    calls.clear()
    assert len(list(resumed)) == len(expected_rows([texts])) - 250
    assert 0 < sum(len(each) for _, each in calls if each[0] in texts[20:]) < 150


@pytest.mark.parametrize("world_size", [2, 3])
def test_ranks_that_share_a_shard_each_tokenize_their_own_documents(tmp_path, calls, world_size):
    data = packed(tokenized(write(tmp_path, SHARDS[:1]))).batch(50)
    for rank in range(world_size):
        calls.clear()
        own = SHARDS[0][rank::world_size]
        loader = fl.Loader(data, threads=0, rank=rank, world_size=world_size, uneven="exact")
        assert rows(loader) == expected_rows([own])
        assert {text for _, texts in calls for text in texts} == set(own)


@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (1, 2), (4, 5)])
def test_a_mix_resumes_at_every_step_on_any_rank(tmp_path, stream, rank, world_size):
    other = write(tmp_path / "other", [sentences(30, seed=9)])
    each = fl.mix([packed(tokenized(part)) for part in (stream, other)], [3, 1]).shuffle(4).batch(4)
    whole = packed(tokenized(fl.mix([stream, other], [3, 1]).shuffle(4))).batch(4)
    options = {"rank": rank, "world_size": world_size, "steps_per_epoch": 12}
    batches = contents(fl.Loader(each, seed=0, **options))
    assert batches == contents(fl.Loader(whole, seed=0, **options))
    assert sum(sum(batch["__source__"]) for batch in batches) == 12
    check_resume(each, **options)


def test_a_state_is_refused_with_another_tokenizer_or_other_options(stream, tmp_path):
    state = fl.Loader(packed(tokenized(stream))).state_dict()
    others = [
        packed(tokenized(stream), 17),
        packed(tokenized(stream, eos=3)),
        packed(tokenized(stream, max_length=50)),
        packed(stream.tokenize(word_tokenizer(first_id=6), eos=EOS)),
        packed(stream.tokenize(word_tokenizer("[CLS] $A"), eos=EOS)),
        stream,
    ]
    for other in others:
        with pytest.raises(ValueError, match="another dataset"):
            fl.Loader(other).load_state_dict(state)
    word_tokenizer().save(str(tmp_path / "tokenizer.json"), pretty=True)
    fl.Loader(packed(stream.tokenize(tmp_path / "tokenizer.json", eos=EOS))).load_state_dict(state)


# ---- Bad documents ----

BAD = [b'{"text": "cut', b'{"text": null}', b'{"other": 1}', b'{"text": "\xff"}', "poison"]


@pytest.mark.parametrize("bad", BAD)
def test_a_bad_document_raises_with_its_file(tmp_path, calls, bad):
    data = write(tmp_path, [[*sentences(5), bad, *sentences(5)]], fields={"text": "text"})
    with pytest.raises(fl.SampleError, match=r"0\.jsonl\.gz@\d+"):
        list(fl.Loader(packed(tokenized(data))))


def test_a_text_that_some_of_the_first_lines_lack_is_still_read(tmp_path):
    data = write(tmp_path, [[b'{"text": null}', *SHARDS[0]]])
    loader = fl.Loader(packed(tokenized(data)).batch(50), on_error="skip")
    assert rows(loader) == expected_rows(SHARDS[:1])


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_bad_documents_are_left_out_and_counted_once_across_a_resume(tmp_path, calls, on_error):
    good = sentences(30)
    lines = [BAD[0], *good[:3], *BAD[1:4], *good[3:17], BAD[4], *good[17:], BAD[0]]
    data = packed(tokenized(write(tmp_path, [lines], fields={"text": "text"})))
    loader = fl.Loader(data.batch(50), on_error=on_error)
    assert rows(loader) == expected_rows([good])
    assert loader.stats()["failure_count"] == 6
    # Blocks of one record have a checkpoint between any two, and no replacement to give.
    for window in (1, 2, 3):
        shuffled, failures = data.shuffle(window), 0
        states = [fl.Loader(shuffled.batch(99), seed=0).state_dict()]
        steady = fl.Loader(shuffled.batch(7), seed=0, on_error="skip", threads=0)
        for _ in steady:
            states.append(steady.state_dict())
        for state in states[:-1]:
            resumed = fl.Loader(shuffled.batch(7), seed=0, on_error="skip", threads=0)
            resumed.load_state_dict(state)
            next(iter(resumed))
            failures += resumed.stats()["failure_count"]
        assert failures == 6
    check_resume(data.shuffle(6).batch(2), on_error=on_error)


# ---- The example and the benchmark ----


def test_the_example_goes_on_from_its_state(tmp_path, capsys):
    word_tokenizer().save(str(tmp_path / "tokenizer.json"))
    write(tmp_path / "web")
    write_lines(tmp_path / "books.txt", sentences(40))
    arguments = [str(tmp_path / name) for name in ("tokenizer.json", "web", "books.txt")]
    arguments += ["--weights", "3", "1", "--eos", "</s>", "--length", "8", "--steps", "5"]
    main = runpy.run_path(str(ROOT / "examples/pretraining.py"))["main"]
    for step in (5, 10):
        main([*arguments, "--state", str(tmp_path / "state.json")])
        assert capsys.readouterr().out.endswith(f" tokens, up to step {step}\n")


@pytest.mark.frameworks
def test_the_benchmark_runs(tmp_path):
    word_tokenizer().save(str(tmp_path / "tokenizer.json"))
    write_lines(tmp_path / "news.en", sentences(200))
    command = [sys.executable, ROOT / "benchmarks/pretraining.py", tmp_path]
    command += [tmp_path / "tokenizer.json", "--megabytes", "0.1", "--rounds", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "| Feedline, 16 shard(s) |" in done.stdout
