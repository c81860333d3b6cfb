"""Batches that are planned: by length, and by group."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from pipelines import contents, ids, numbers
from token_files import WORDS, word_tokenizer, write_indexed, write_lines

import feedline as fl
from feedline import ops

ROWS = 600
LENGTHS = np.random.default_rng(0).integers(1, 40, ROWS)


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    stem = tmp_path_factory.mktemp("buckets") / "documents"
    write_indexed(stem, LENGTHS)
    return fl.tokens(f"{stem}.bin")


def padded(data, max_tokens=200):
    return data.shuffle().bucket(max_tokens).map(ops.pad_tokens())


def test_every_epoch_has_each_row_once_in_the_same_steps_within_the_budget(documents):
    loader = fl.Loader(padded(documents), seed=0)
    epochs = [list(loader) for _ in range(3)]
    for batches in epochs:
        assert len(batches) == len(loader)
        assert sorted(ids(batches)) == list(range(ROWS))
        assert max(batch["input_ids"].size for batch in batches) <= 200
        assert LENGTHS.sum() > 0.97 * sum(batch["input_ids"].size for batch in batches)
    groups = [{frozenset(batch["__id__"]) for batch in batches} for batches in epochs]
    assert len(groups[0] & groups[1]) < len(loader) / 4
    assert contents(epochs[0]) == contents(fl.Loader(padded(documents), seed=0, threads=0))


def test_without_a_shuffle_the_shortest_come_first(documents):
    assert ids(fl.Loader(documents.bucket(200))) == np.argsort(LENGTHS, kind="stable").tolist()


def test_pairs_are_alike_on_both_sides(tmp_path):
    rng = np.random.default_rng(1)
    source = rng.integers(4, 40, 8000)
    target = np.maximum(source + rng.integers(-6, 7, len(source)), 1)
    files = [
        write_lines(tmp_path / name, (" ".join([WORDS[0]] * n) for n in lengths))
        for name, lengths in (("source", source), ("target", target))
    ]
    batches = list(fl.Loader(padded(fl.parallel_text(*files, word_tokenizer()), 1024)))
    assert max(batch[side].size for batch in batches for side in ("source", "target")) <= 1024
    room = sum(batch["source"].size + batch["target"].size for batch in batches)
    assert source.sum() + target.sum() > 0.93 * room


@pytest.mark.parametrize("steps_per_epoch", [None, 25])
@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_ranks_take_equal_steps_and_go_on_from_another_world_size(
    documents, ranks, steps_per_epoch
):
    def loaders(count):
        options = {"world_size": count, "steps_per_epoch": steps_per_epoch, "threads": 0}
        return [fl.Loader(padded(documents), seed=0, rank=rank, **options) for rank in range(count)]

    first, second = loaders(4), loaders(ranks)
    order = [row for step in islice(zip(*first, strict=True), 5) for row in ids(step)]
    for loader in second:
        loader.load_state_dict(first[0].state_dict())
    order += [row for step in zip(*second, strict=True) for row in ids(step)]
    alone = fl.Loader(padded(documents), seed=0)
    assert order == [row for _ in range(3) for row in ids(alone)][: len(order)]
    assert steps_per_epoch or len(order) == ROWS


@pytest.mark.parametrize("steps_per_epoch", [None, 40])
def test_a_position_counts_samples(documents, steps_per_epoch):
    loader = fl.Loader(documents.shuffle().bucket(200), steps_per_epoch=steps_per_epoch)
    loader.set_epoch(1)
    order = ids(loader)
    for position in (0, 17, len(order) - 1):
        assert loader.replay(1, position)["__id__"] == order[position]


def test_buckets_that_cannot_work_say_why(documents):
    with pytest.raises(ValueError, match=r"3\d tokens in sample \d+.*filter_length"):
        documents.bucket(30)
    with pytest.raises(ValueError, match="lengths are in an index"):
        numbers(5).bucket(30)
    with pytest.raises(ValueError, match=r"can follow shuffle\(\), but not"):
        documents.shuffle(window=5).bucket(50)
    with pytest.raises(ValueError, match="another dataset"):
        fl.Loader(documents.bucket(50)).load_state_dict(
            fl.Loader(documents.bucket(90)).state_dict()
        )
    assert list(fl.Loader(documents.select([]).bucket(50))) == []


def test_batches_by_aspect_ratio_have_one_shape():
    sizes = np.array([(480, 640), (640, 480), (500, 500), (100, 400)] * 50)[:-3]
    data = fl.arrays(orig_size=sizes).shuffle()
    loader = fl.Loader(data.batch(8, group_by="aspect_ratio"))
    for _ in range(2):
        batches = list(loader)
        assert sorted(ids(batches)) == list(range(197))
        assert Counter(len(batch["__id__"]) for batch in batches) == {8: 24, 2: 1, 1: 3}
        assert {len(np.unique(batch["orig_size"], axis=0)) for batch in batches} == {1}
    full = fl.Loader(data.batch(8, drop_last=True, group_by="aspect_ratio"))
    assert [len(batch["__id__"]) for batch in full] == [8] * 24
    with pytest.raises(ValueError, match="'orig_size'"):
        numbers(5).batch(2, group_by="aspect_ratio")


def test_batches_by_a_field():
    batches = list(fl.Loader(numbers(60).shuffle().batch(5, group_by="label")))
    assert sorted(ids(batches)) == list(range(60))
    assert {len(set(batch["label"])) for batch in batches} == {1}


@pytest.mark.filterwarnings("ignore:batch. . group|this loader has no steps")
@pytest.mark.parametrize("shuffles", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_no_batch_has_two_groups(shuffles, drop_last):
    rng = np.random.default_rng(0)
    for counts in [[21, 13, 30], [8, 8, 5], [13], [1, 1], *rng.integers(1, 14, (12, 4))]:
        groups = rng.permutation(np.repeat(range(len(counts)), counts))
        data = fl.arrays(group=groups)
        data = (data.shuffle() if shuffles else data).batch(4, drop_last, group_by="group")
        kept = [count - count % 4 * drop_last for count in counts]
        assert len(data) == sum(kept)
        batches = list(fl.Loader(data, threads=0))
        assert all(len(set(batch["group"])) == 1 for batch in batches)
        assert len(batches) == sum(-(-count // 4) for count in kept)
        rows = sorted(set(ids(batches)))
        assert np.bincount(groups[rows], minlength=len(counts)).tolist() == kept


def test_drop_last_drops_other_rows_each_epoch_and_tells_of_a_group_that_never_comes():
    data = fl.arrays(label=[0] * 20 + [1] * 20 + [2] * 3).shuffle()
    with pytest.warns(UserWarning, match="their 3 row.s. out of every epoch"):
        loader = fl.Loader(data.batch(8, drop_last=True, group_by="label"), threads=0)
    epochs = [set(ids(list(loader))) for _ in range(12)]
    assert {len(rows) for rows in epochs} == {32}
    assert set.union(*epochs) == set(range(40))


def test_a_replacement_for_a_whole_batch_comes_from_its_group():
    files = [b"damaged" if row % 5 == 4 else b"P5 1 1 255 x" for row in range(40)]
    data = fl.arrays(image=files, label=np.arange(40) // 5).map(ops.decode_image())
    data = data.batch(4, group_by="label")
    batches = list(fl.Loader(data, on_error="replace", threads=0))
    assert [batch["label"].tolist() for batch in batches[1::2]] == [[group] for group in range(8)]


def test_a_state_keeps_its_own_version_of_the_groups():
    stored = json.loads((Path(__file__).parents[1] / "stored" / "states-v1.json").read_text())
    data = fl.arrays(x=np.arange(99) % 4).shuffle().batch(8, group_by="x")
    loader, fresh, later = (fl.Loader(data, seed=2026) for _ in range(3))
    with pytest.warns(UserWarning, match="two groups in some batches"):
        loader.load_state_dict(stored["groups"]["state"])
    assert (len(loader), len(fresh)) == (13, 15)
    walk = iter(loader)
    next(walk)
    with pytest.warns(UserWarning, match="two groups in some batches"):
        later.load_state_dict(loader.state_dict())
    assert ids(list(later)) == ids(list(walk))
    walk = iter(fresh)
    next(walk)
    loader.load_state_dict(fresh.state_dict())
    assert ids(list(loader)) == ids(list(walk))


def test_a_replacement_comes_from_the_same_planned_batch():
    def check(sample):
        assert sample["__id__"] % 7
        return sample

    data = fl.arrays(orig_size=[(3, 9), (9, 9), (9, 3)] * 20).map(check).shuffle()
    batches = list(fl.Loader(data.batch(10, group_by="aspect_ratio"), on_error="replace"))
    assert sum((~batch["__valid__"]).sum() for batch in batches) == 9
    assert {len(np.unique(batch["orig_size"], axis=0)) for batch in batches} == {1}
