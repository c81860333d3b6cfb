"""Orders, ranks and epochs."""

import logging
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import ids, numbers, run_program
from tars import write_shards

import feedline as fl


def epoch_of(data, batch=64, epoch=0, **options):
    loader = fl.Loader(data.batch(batch), threads=0, **{"seed": 0} | options)
    loader.set_epoch(epoch)
    return ids(loader)


def test_rows_come_in_turn_with_their_own_fields():
    batches = list(fl.Loader(numbers(10).batch(4)))
    assert [batch["x"].tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert list(batches[0]) == ["x", "label", "__id__", "__valid__"]
    assert (batches[0]["__id__"].dtype, batches[0]["__valid__"].dtype) == (np.int64, bool)


@given(st.integers(0, 300), st.integers(0, 2**64 - 1))
def test_a_shuffle_gives_each_row_once(count, seed):
    assert sorted(epoch_of(numbers(count).shuffle(), seed=seed)) == list(range(count))


def test_seed_and_epoch_are_hashed_apart():
    data = numbers(100).shuffle()
    orders = {tuple(epoch_of(data, seed=s, epoch=e)) for s in range(4) for e in range(4)}
    assert len(orders) == 16


def test_a_shuffle_mixes_rows_that_are_sorted_by_class():
    order = np.array(epoch_of(numbers(100_000).shuffle(), batch=4096))
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.015
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.015
    classes_a_batch = [len(set(batch // 1000)) for batch in order.reshape(-1, 100)]
    assert np.mean(classes_a_batch) == pytest.approx(100 * (1 - 0.99**100), abs=0.5)


def test_weighted_follows_the_weights():
    drawn = Counter(epoch_of(numbers(4).weighted([1, 0, 3, 6], num_samples=20_000), batch=4096))
    assert [drawn[row] / 20_000 for row in range(4)] == pytest.approx([0.1, 0, 0.3, 0.6], abs=0.012)
    assert drawn[1] == 0


def test_weighted_without_replacement_draws_as_an_urn_does():
    loader = fl.Loader(numbers(4).weighted([1, 0, 3, 6], 3, replacement=False).batch(3), threads=0)
    epochs = [tuple(ids(loader)) for _ in range(4000)]
    assert {tuple(sorted(epoch)) for epoch in epochs} == {(0, 2, 3)}
    shares = Counter(epochs)
    assert shares[3, 2, 0] / 4000 == pytest.approx(0.6 * 3 / 4, abs=0.03)
    assert shares[0, 3, 2] / 4000 == pytest.approx(0.1 * 6 / 9, abs=0.015)


def test_balanced_gives_equal_shares_and_repeats_as_little_as_it_can():
    labels = np.repeat([7, 8, 9], [90, 9, 2])
    data = fl.arrays(label=labels).balanced("label")
    order = epoch_of(data)
    assert sorted(Counter(labels[order]).values()) == [33, 34, 34]
    counts = np.bincount(order, minlength=len(labels))
    assert all(np.ptp(counts[labels == label]) <= 1 for label in (7, 8, 9))
    assert {row for epoch in range(30) for row in epoch_of(data, epoch=epoch)} == set(range(101))


def test_balanced_takes_text_and_renamed_fields():
    data = fl.arrays(kind=["a"] * 7 + ["b"]).rename(kind="name").balanced("name")
    assert epoch_of(data).count(7) == 4


def on_ranks(data, world_size, **options):
    loaders = [
        fl.Loader(data, rank=rank, world_size=world_size, threads=0, **{"seed": 0} | options)
        for rank in range(world_size)
    ]
    passes = [list(loader) for loader in loaders]
    assert [len(loader) for loader in loaders] == [len(batches) for batches in passes]
    assert [loader.epoch for loader in loaders] == [1] * world_size
    return passes


def in_step_order(passes):
    steps = range(max(map(len, passes)))
    return ids(batches[step] for step in steps for batches in passes if step < len(batches))


@pytest.mark.filterwarnings("ignore:this loader has no steps")
@given(st.integers(0, 40), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_ranks_take_consecutive_slices_of_one_order(count, batch, world_size, drop_last):
    data = numbers(count).shuffle()
    order, tail = epoch_of(data), count % (batch * world_size)
    padded, dropped, exact = (
        on_ranks(data.batch(batch, drop_last), world_size, uneven=uneven)
        for uneven in ("pad", "drop", "exact")
    )
    assert len(set(map(len, padded))) == len(set(map(len, dropped))) == 1
    kept = count - tail if drop_last else count
    assert in_step_order(padded) == in_step_order(exact) == order[:kept]
    assert in_step_order(dropped) == order[: min(kept, count - count % world_size)]

    def fillers(passes):
        return sum(int((~batch["__valid__"]).sum()) for batches in passes for batch in batches)

    assert fillers(padded) == (max(world_size - tail, 0) if tail and not drop_last else 0)
    assert fillers(dropped) == fillers(exact) == 0


@pytest.mark.parametrize(("count", "world_size", "steps"), [(21, 2, 3), (1, 2, 1), (3, 8, 1)])
def test_uneven_data_gives_equal_steps_and_each_sample_once(count, world_size, steps):
    passes = on_ranks(numbers(count).shuffle().batch(5), world_size)
    assert [len(batches) for batches in passes] == [steps] * world_size
    assert sorted(in_step_order(passes)) == list(range(count))


@pytest.mark.parametrize("window", [None, 8])
@pytest.mark.parametrize(("rows", "steps"), [(21, 3), (1, 1)])
def test_one_shard_gives_two_ranks_equal_steps_and_each_sample_once(tmp_path, rows, steps, window):
    write_shards(tmp_path, [rows])
    passes = on_ranks(fl.webdataset(tmp_path).shuffle(window).batch(5), 2)
    assert [len(batches) for batches in passes] == [steps, steps]
    assert sorted(in_step_order(passes)) == list(range(rows))


def test_dropping_every_sample_earns_a_warning():
    with pytest.warns(UserWarning, match="no steps"):
        assert list(fl.Loader(numbers(3).batch(4, drop_last=True))) == []


def test_ranks_come_from_the_environment_unless_given(monkeypatch, caplog):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    data = numbers(6).batch(1)
    with caplog.at_level(logging.INFO, "feedline"):
        assert ids(fl.Loader(data)) == ids(fl.Loader(data)) == [2, 5]
    assert ["rank 2 of 3" in record.getMessage() for record in caplog.records] == [True]
    assert ids(fl.Loader(data, rank=0, world_size=2)) == [0, 2, 4]
    assert ids(fl.Loader(data, world_size=1)) == list(range(6))
    with pytest.raises(ValueError, match="both rank and world_size"):
        fl.Loader(data, world_size=2)


@pytest.mark.frameworks
def test_given_ranks_win_over_torch_distributed_and_that_over_the_environment(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    out = run_program(
        """
        import logging, os, sys
        import numpy as np, torch.distributed as dist
        import feedline as fl

        logging.disable()
        child = os.fork()
        rank = int(child == 0)
        dist.init_process_group("gloo", "file://" + sys.argv[1], rank=rank, world_size=2)
        os.environ.update(RANK="0", WORLD_SIZE="5")
        data = fl.arrays(x=np.arange(7)).batch(2)
        for given in ({}, {"rank": 1, "world_size": 2}):  # a tensor-parallel pair is one rank
            everyone = [None, None]
            mine = [batch["x"].tolist() for batch in fl.Loader(data, **given)]
            dist.all_gather_object(everyone, mine)
            if child:
                print(everyone)
        dist.destroy_process_group()
        if child:
            print(os.waitpid(child, 0)[1])
        """,
        tmp_path / "meeting",
    )
    assert out == "[[[0, 1], [4, 5]], [[2, 3], [6]]]\n[[[2, 3], [6]], [[2, 3], [6]]]\n0\n"


def test_the_epoch_advances_with_its_last_batch():
    loader = fl.Loader(numbers(6).shuffle().batch(2))
    batches = iter(loader)
    seen = [(loader.epoch, loader.step)]
    for _ in range(3):
        next(batches)
        seen.append((loader.epoch, loader.step))
    assert seen == [(0, 0), (0, 1), (0, 2), (1, 0)]
    assert list(batches) == list(batches) == []
    assert loader.epoch == 1


def test_iter_and_peek_change_nothing():
    data = numbers(20).shuffle()
    loader = fl.Loader(data.batch(4), seed=0)
    unbound = iter(loader)
    assert ids([loader.peek()]) == epoch_of(data)[:4]
    assert (loader.epoch, loader.step) == (0, 0)
    loader.set_epoch(5)
    head = ids([next(unbound)])
    assert ids([loader.peek()]) == epoch_of(data, epoch=5)[4:8]
    assert head + ids(unbound) == epoch_of(data, epoch=5)


def test_set_epoch_leaves_a_pass_that_is_under_way_alone():
    data = numbers(20).shuffle()
    loader = fl.Loader(data.batch(4), seed=0)
    batches = iter(loader)
    head = ids(islice(batches, 2))
    loader.set_epoch(7)
    assert head + ids(batches) == epoch_of(data)
    assert ids(loader) == epoch_of(data, epoch=7)


@pytest.mark.parametrize("steps", [1, 3, 11])
def test_steps_per_epoch_cuts_one_continuing_order(steps):
    data = numbers(10).shuffle()
    endless = [row for epoch in range(20) for row in epoch_of(data, epoch=epoch)]
    loader = fl.Loader(data.batch(4), seed=0, steps_per_epoch=steps)
    assert len(loader) == steps
    assert [row for _ in range(4) for row in ids(loader)] == endless[: 16 * steps]
    loader.set_epoch(2)
    assert ids(loader) == endless[8 * steps : 12 * steps]
    assert loader.replay(2, 1)["__id__"] == endless[8 * steps + 1]
    assert in_step_order(on_ranks(data.batch(2), 2, steps_per_epoch=steps)) == endless[: 4 * steps]
