"""shuffle(window=) on a table: lanes, ranks and how well it mixes."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numbered_shards import labels, numbered, write_shards
from pipelines import contents, ids, numbers

import feedline as fl

SHARDS, EACH = 48, 40


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return numbered(write_shards(tmp_path_factory.mktemp("local"), [EACH] * SHARDS))


def ranks_of(data, count, **options):
    return [fl.Loader(data, rank=r, world_size=count, threads=0, **options) for r in range(count)]


@given(st.integers(0, 3000), st.integers(1, 500), st.integers(1, 30))
def test_each_epoch_has_each_row_once(rows, window, lanes):
    loader = fl.Loader(numbers(rows).shuffle(window, lanes).batch(512), threads=0)
    assert sorted(ids(loader)) == sorted(ids(loader)) == list(range(rows))


def test_epochs_and_seeds_differ_and_threads_do_not_matter(table):
    data = table.shuffle(500).batch(64)
    loader = fl.Loader(data, seed=0)
    first = list(loader)
    assert contents(first) == contents(fl.Loader(data, seed=0, threads=0))
    assert labels(first) != labels(loader)
    assert labels(first) != labels(fl.Loader(data, seed=1))


@pytest.mark.parametrize("steps_per_epoch", [None, 25])
@pytest.mark.parametrize("ranks", [2, 3, 4, 8])
def test_a_rank_reads_only_its_share_of_the_shards_in_all_epochs(table, ranks, steps_per_epoch):
    # A few rows are left over, so that each cycle starts in another lane.
    data = table.select(range(SHARDS * EACH - 5)).shuffle(200).batch(16)
    for loader in ranks_of(data, ranks, steps_per_epoch=steps_per_epoch):
        rows = {label for _ in range(6) for label in labels(loader)}
        assert len(rows) <= SHARDS * EACH / ranks + 24
        if ranks != 3:
            assert len({row // EACH for row in rows}) <= SHARDS / ranks + 3


def test_each_shard_is_read_nearly_in_sequence_and_few_at_a_time(table):
    order = np.array(labels(fl.Loader(table.shuffle(16, lanes=2).batch(64))))
    for shard in range(SHARDS):
        assert np.abs(order[order // EACH == shard] % EACH - np.arange(EACH)).max() <= 2
    assert max(len(set(order[i : i + 32] // EACH)) for i in range(0, len(order), 32)) <= 16


def test_shards_sorted_by_class_still_give_mixed_batches(table):
    def classes_a_batch(data, ranks=1):
        return np.mean([len(set(b["cls"] // EACH)) for b in ranks_of(data.batch(32), ranks)[0]])

    assert classes_a_batch(table) < 2
    assert classes_a_batch(table.shuffle(500)) >= 0.95 * classes_a_batch(table.shuffle())
    assert classes_a_batch(table.shuffle(500), ranks=8) > 5.5  # of the rank's 6


@pytest.mark.parametrize("uneven", ["pad", "exact"])
@pytest.mark.parametrize(("before", "after"), [(4, 2), (4, 3), (1, 8), (16, 3), (5, 12)])
def test_resume_on_any_world_size_that_divides_the_lanes(before, after, uneven):
    data = numbers(1001).shuffle(100)
    first = ranks_of(data.batch(7), before, uneven=uneven)
    second = ranks_of(data.batch(5), after, uneven=uneven)
    for loader in first:
        loader.set_epoch(1)
    seen = Counter(row for loader in first for row in ids(islice(loader, 3)))
    steps = set()
    for loader in second:
        loader.load_state_dict(first[0].state_dict())
        batches = list(loader)
        seen.update(ids(batches))
        steps.add(len(batches))
    assert seen == Counter(range(1001))
    assert len(steps) == 1 or uneven == "exact"
    assert all(loader.state_dict() == second[0].state_dict() for loader in second)


def test_lanes_that_do_not_fit_are_refused():
    data = numbers(100)
    with pytest.raises(ValueError, match="4 ranks cannot share 6 lanes"):
        fl.Loader(data.shuffle(10, 6), rank=0, world_size=4)
    state = fl.Loader(data.shuffle(10)).state_dict()
    with pytest.raises(ValueError, match="24 lanes, which 5 ranks cannot share"):
        fl.Loader(data.shuffle(10), rank=0, world_size=5).load_state_dict(state)
    with pytest.raises(ValueError, match="saved with lanes=24"):
        fl.Loader(data.shuffle(10, 6)).load_state_dict(state)
    with pytest.raises(ValueError, match="need a window"):
        data.shuffle(lanes=4)


def test_an_error_names_the_position_that_replays_it():
    def step(sample):
        return {"x": 1 // int(sample["x"] - 77)}

    data = numbers(200).shuffle(50).map(step).batch(8)
    failures = []
    for loader in ranks_of(data, 3, on_error="skip"):
        list(loader)
        failures += loader.stats()["failures"]
    with pytest.raises(fl.SampleError, match="sample 77"):
        loader.replay(0, failures[0]["position"])
