"""Which epoch a pass reads, the seeds of loaders that have none, and what a pass reports."""

import logging
import time
from itertools import islice

import numpy as np
import pytest
from pipelines import ids, numbers, run_program

import feedline as fl

DATA = numbers(40).shuffle().batch(4)


def epochs(count, data=DATA, **options):
    loader = fl.Loader(data, seed=1, **options)
    return [ids(loader) for _ in range(count)]


def by_break(loader):
    seen = []
    for batch in loader:
        seen.append(batch)
        if len(seen) == 3:
            break
    return seen


@pytest.mark.parametrize("steps", [None, 5])
@pytest.mark.parametrize(
    "leave",
    [
        by_break,
        lambda loader: islice(loader, 3),
        lambda loader: [batch for _, batch in zip(range(3), loader, strict=False)],
    ],
)
def test_a_pass_that_was_left_is_over(leave, steps):
    loader = fl.Loader(DATA, seed=1, steps_per_epoch=steps)
    expected = [epoch[:12] for epoch in epochs(4, steps_per_epoch=steps)]
    assert [ids(leave(loader)) for _ in range(4)] == expected


def test_only_the_first_look_changes_nothing():
    loader, expected = fl.Loader(DATA, seed=1), epochs(3)
    kept = iter(loader)
    assert ids([next(kept), loader.peek()]) == expected[0][:8]
    assert ids(loader) == expected[0]
    assert (loader.epoch, loader.step) == (1, 0)
    assert ids([next(iter(loader))]) == expected[1][:4]
    assert ids([loader.peek()]) == expected[2][:4]
    assert ids(loader) == expected[2]


def test_a_look_at_a_loaded_epochs_last_batch_changes_nothing():
    first, second = fl.Loader(DATA, seed=1), fl.Loader(DATA)
    head = ids(islice(first, 9))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    rest = [ids(second) for _ in range(second.epoch, 2)]
    assert [head + rest[0], *rest[1:]] == epochs(2)


def test_an_iterator_that_is_kept_does_not_hold_the_loader_back():
    loader = fl.Loader(DATA, seed=1)
    warm_up = iter(loader)
    next(warm_up), next(warm_up)
    assert [ids(loader) for _ in range(3)] == epochs(4)[1:]
    assert (loader.epoch, loader.state_dict()["epoch"]) == (4, 3)


def test_inner_passes_differ_and_leave_the_outer_one_alone():
    loader, outer, inner = fl.Loader(DATA, seed=1), [], []
    for step, batch in enumerate(batch for batch in loader):  # as through a progress bar
        outer.append(batch)
        state = loader.state_dict()
        for _ in range(2):
            inner.append(tuple(ids(each for each in loader if loader.state_dict() == state)))
        assert loader.state_dict() == state
        assert state["position"] == 4 * (step + 1)
    assert [ids(outer), ids(loader)] == epochs(2)
    assert len(set(inner)) == 20
    assert all(sorted(each) == list(range(40)) for each in inner)


def test_a_pass_between_two_calls_of_next_leaves_the_state():
    loader, expected = fl.Loader(DATA, seed=1), epochs(2)
    batches = iter(loader)
    head = ids([next(batches), next(batches)])
    state = loader.state_dict()
    assert sorted(ids(loader)) == list(range(40))
    assert loader.state_dict() == state
    assert [head + ids(batches), ids(loader)] == expected


def test_set_epoch_may_choose_an_inner_pass():
    loader, expected, outer = fl.Loader(DATA, seed=1), epochs(4), []
    for batch in loader:
        outer.append(batch)
        if len(outer) == 2:
            loader.set_epoch(3)
            assert ids(loader) == expected[3]
            assert (loader.epoch, loader.step) == (0, 2)
    assert [ids(outer), ids(loader)] == expected[:2]


def test_loaders_with_no_seed_differ():
    first, second = fl.Loader(DATA), fl.Loader(DATA)
    assert ids([first.peek()]) != ids([second.peek()])
    orders = [ids(first), ids(second), *(ids(fl.Loader(DATA)) for _ in range(3))]
    assert len(set(map(tuple, orders))) == 5


PROGRAM = """
    import json, sys
    import numpy as np
    import feedline as fl

    data = fl.arrays(x=np.arange(30)).shuffle().batch(30)
    loader = fl.Loader(data)
    if sys.argv[1:]:
        loader.load_state_dict(json.loads(sys.argv[1]))
    for _ in range(4):
        order = [batch["x"].tolist() for batch in fl.Loader(data)]
        loader = fl.Loader(data)
        order += [batch["x"].tolist() for batch in loader]
        print(json.dumps(loader.state_dict()), order, sep="|")
"""


def test_a_program_repeats_and_resumes_with_the_same_seeds():
    whole = run_program(PROGRAM).splitlines()
    assert run_program(PROGRAM).splitlines() == whole
    assert run_program(PROGRAM, whole[1].split("|")[0]).splitlines()[:2] == whole[2:]


def test_ranks_agree_whatever_one_of_them_reads_alone():
    data = numbers(41).shuffle().batch(4)
    list(fl.Loader(data, world_size=1))
    fl.Loader(data, rank=0, world_size=2).peek()
    list(fl.Loader(numbers(9).shuffle().batch(2), rank=0, world_size=2))
    for _ in range(2):
        shares = [ids(fl.Loader(data, rank=rank, world_size=2)) for rank in range(2)]
        assert sorted(shares[0] + shares[1]) == list(range(41))


def test_a_state_that_is_refused_leaves_the_seed():
    loader, other = fl.Loader(DATA), fl.Loader(numbers(41).shuffle().batch(4), seed=5)
    state = loader.state_dict()
    with pytest.raises(ValueError, match="another dataset"):
        loader.load_state_dict(other.state_dict())
    assert loader.state_dict() == state


@pytest.mark.parametrize(
    "options",
    [{}, {"steps_per_epoch": 8}, pytest.param({"device": "cpu"}, marks=pytest.mark.frameworks)],
)
def test_an_array_that_changes_between_epochs_is_seen_at_once(options):
    labels = np.zeros(64, np.int64)
    loader = fl.Loader(fl.concat(fl.arrays(label=labels)).shuffle().batch(8), **options)
    for epoch in range(3):
        assert {int(label) for batch in loader for label in batch["label"]} == {epoch}
        loader.peek() if epoch else time.sleep(0.05)
        labels += 1


def test_as_tuple_refuses_a_filler_on_every_rank():
    data = numbers(33).batch(4)
    for rank in range(8):
        with pytest.raises(ValueError, match="filler.*'__valid__'"):
            next(iter(fl.Loader(data, rank=rank, world_size=8, as_tuple=("x",))))
    for options in {"as_tuple": ("x", "__valid__")}, {"as_tuple": ("x",), "uneven": "exact"}:
        loaders = [fl.Loader(data, rank=rank, world_size=8, **options) for rank in range(8)]
        rows = [x[valid[0]] if valid else x for each in loaders for x, *valid in each]
        assert sorted(np.concatenate(rows)) == list(range(33))


def fail_on_a_fifth(sample):
    if 20 <= sample["x"] < 40:
        raise OSError("unreadable")
    return sample


def test_as_tuple_has_no_filler_for_a_batch_that_was_skipped():
    data, options = numbers(100).map(fail_on_a_fifth).batch(5), {"as_tuple": ("x",)}
    rows = [x for (x,) in fl.Loader(data, on_error="skip", **options)]
    assert np.concatenate(rows).tolist() == [*range(20), *range(40, 100)]
    with pytest.raises(ValueError, match="every sample of a batch was skipped"):
        list(fl.Loader(data, on_error="skip", rank=0, world_size=2, **options))


def test_a_pass_that_skipped_every_sample_reports_100_percent(caplog):
    def fail_on_the_first(sample):
        return sample | {"y": 1 // int(sample["x"] >= 4)}

    loader = fl.Loader(numbers(40).map(fail_on_the_first).batch(2), on_error="skip")
    with caplog.at_level(logging.WARNING, "feedline"):
        list(islice(loader, 2))
    assert "skipped 4 of its 4 samples (100%)" in caplog.messages[-1]


def test_each_pass_reports_all_that_it_skipped(caplog):
    loader = fl.Loader(numbers(100).map(fail_on_a_fifth).batch(10), on_error="skip")
    with caplog.at_level(logging.WARNING, "feedline"):
        list(loader), list(islice(loader, 3)), list(islice(loader, 2))
    totals = [text.split(";")[0] for text in caplog.messages if "of its" in text]
    assert totals == [
        "feedline: epoch 0 skipped 20 of its 100 samples (20%)",
        "feedline: epoch 1 skipped 10 of its 30 samples (33%)",
    ]
