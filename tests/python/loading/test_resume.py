"""The same bytes at any thread count, and saved states."""

import json
import shutil
import signal
import threading
import time
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import contents, ids, numbers, training, write_folder

import feedline as fl
from feedline import ops

ORDERS = {
    "sequential": lambda data: data,
    "shuffle": lambda data: data.shuffle(),
    "weighted": lambda data: data.weighted(np.arange(len(data)) + 1.0),
    "urn": lambda data: data.weighted(np.arange(len(data)) + 1.0, replacement=False),
    "balanced": lambda data: data.balanced("label"),
}
orders = st.sampled_from(sorted(ORDERS))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"), 29, corrupt={5, 17})


def through_json(state):
    return json.loads(json.dumps(state))


def jitter(sample, rng):
    return {**sample, "noise": rng.random(2)}


@settings(max_examples=25)
@given(orders, st.integers(1, 12), st.integers(0, 99), st.sampled_from(["skip", "replace"]))
def test_bytes_are_the_same_at_any_thread_count(folder, order, batch, seed, on_error):
    data = training(ORDERS[order](fl.image_folder(folder)))
    data = (data.map(jitter) if seed % 2 else data).batch(batch)

    def two_epochs(**options):
        with fl.Loader(data, seed=seed, on_error=on_error, **options) as loader:
            return contents(loader) + contents(loader)

    expected = two_epochs(threads=0)
    assert two_epochs(threads=1, prefetch=1) == expected
    assert two_epochs(threads=2, memory_limit=1) == expected
    assert two_epochs(threads=7) == expected


@settings(max_examples=20)
@given(orders, st.integers(3, 12), st.booleans(), st.none() | st.integers(1, 5))
def test_resume_is_exact_at_every_step(folder, order, batch, drop_last, steps):
    data = training(ORDERS[order](fl.image_folder(folder))).batch(batch, drop_last)
    options = {"seed": 3, "on_error": "replace", "steps_per_epoch": steps}
    first = fl.Loader(data, threads=2, **options)
    states, batches = [first.state_dict()], []
    for _ in range(2):
        for each in first:
            batches += contents([each])
            states.append(first.state_dict())
    for stop, state in enumerate(states[: len(first) + 2]):
        second = fl.Loader(data, threads=stop % 4, **options)
        second.load_state_dict(through_json(state))
        assert second.state_dict() == state
        assert (second.epoch, second.step) == divmod(stop, len(first))
        rest = []
        while second.epoch < 2:
            rest += contents(second)
        assert rest == batches[stop:]


def by_id(batches):
    return [
        (int(row), image.tobytes())
        for batch in batches
        for row, image, valid in zip(
            batch["__id__"], batch["image"], batch["__valid__"], strict=True
        )
        if valid
    ]


def in_lock_step(data, world_size, state=None, steps=None, **options):
    loaders = [
        fl.Loader(data, rank=rank, world_size=world_size, threads=0, **{"seed": 0} | options)
        for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
        loader.set_epoch(state["epoch"])
    batches = [batch for step in islice(zip(*loaders, strict=True), steps) for batch in step]
    states = [loader.state_dict() for loader in loaders]
    assert states == [states[0]] * world_size
    return by_id(batches), states[0]


shapes = st.tuples(st.integers(1, 5), st.integers(1, 4))


@given(orders, st.integers(1, 50), shapes, shapes, st.integers(0, 12))
def test_resume_on_another_world_size_and_batch_size(order, count, before, after, steps):
    images = np.random.default_rng(0).integers(0, 256, (count, 6, 6, 3), dtype=np.uint8)
    data = ORDERS[order](fl.arrays(image=images, label=np.arange(count) % 3))
    data = data.map(ops.random_crop(4), ops.random_horizontal_flip())
    head, state = in_lock_step(data.batch(before[0]), before[1], steps=steps)
    rest, _ = in_lock_step(data.batch(after[0]), after[1], state)
    assert head + rest == by_id(fl.Loader(data.batch(7), seed=0, threads=0))


def test_fixed_steps_go_on_in_the_same_order_at_another_batch_size():
    data = numbers(10).shuffle()
    endless = ids(fl.Loader(data.batch(1), seed=0, steps_per_epoch=100))
    first = fl.Loader(data.batch(4), seed=0, steps_per_epoch=3)
    head = ids(first) + ids(islice(first, 1))
    second = fl.Loader(data.batch(3), seed=0, steps_per_epoch=3)
    second.load_state_dict(first.state_dict())
    head += ids(second)
    second.set_epoch(2)
    assert head + ids(second) == endless[: 12 + 4 + 6 + 9]


def test_a_state_from_the_very_end_of_an_epoch():
    data = numbers(10).shuffle().batch(4, drop_last=True)
    first = fl.Loader(data)
    list(first)
    state = first.state_dict()
    second_epoch = ids(first)

    def resumed(*epochs):
        loader = fl.Loader(data)
        loader.load_state_dict(state)
        for epoch in epochs:
            loader.set_epoch(epoch)
        return loader

    assert ids(resumed()) == ids(resumed(1)) == second_epoch
    loader = resumed(0)
    assert ids(loader) == []
    assert ids(loader) == second_epoch


def test_set_epoch_keeps_a_loaded_position_until_that_epoch_is_done():
    data = numbers(12).shuffle().batch(4)
    first = fl.Loader(data, seed=0)
    head = ids(islice(first, 1))
    whole = ids(fl.Loader(data, seed=0))
    second = fl.Loader(data, seed=0)
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    next(iter(second))
    assert head + ids(second) == whole
    second.set_epoch(0)
    assert ids(second) == whole


def test_a_consumer_that_reads_ahead_says_how_far_it_is():
    data = numbers(10).shuffle().batch(3)
    ahead, exact = fl.Loader(data, seed=0), fl.Loader(data, seed=0)
    list(ahead)
    states = [exact.state_dict()] + [exact.state_dict() for _ in exact]
    assert [ahead.state_dict(steps=steps) for steps in range(5)] == states
    with pytest.raises(ValueError, match="steps must be from 0 to 4"):
        ahead.state_dict(steps=5)


def test_another_path_and_transform_are_accepted(folder, tmp_path):
    first = fl.Loader(fl.image_folder(folder).shuffle().keep("label").batch(4), seed=0)
    batches = iter(first)
    list(islice(batches, 2))
    moved = shutil.copytree(folder, tmp_path / "moved")
    second = fl.Loader(fl.image_folder(moved).shuffle().map(jitter).batch(5), seed=0)
    second.load_state_dict(first.state_dict())
    assert ids(second) == ids(batches)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (numbers(10).shuffle(), {"seed": 1}, "seed 0, and this loader has 1"),
        (numbers(11).shuffle(), {}, "10 samples, and this one has 11"),
        (numbers(10), {}, "another dataset"),
        (numbers(10).balanced("label"), {}, "another dataset"),
        (numbers(10).select(range(9, -1, -1)).shuffle(), {}, "another dataset"),
        (fl.arrays(x=np.arange(1, 11), label=np.arange(10) % 3).shuffle(), {}, "another dataset"),
        (numbers(10).shuffle(), {"steps_per_epoch": 2}, "without steps_per_epoch"),
    ],
)
def test_another_run_is_refused(data, options, words):
    state = fl.Loader(numbers(10).shuffle().batch(2), seed=0).state_dict()
    with pytest.raises(ValueError, match=words):
        fl.Loader(data.batch(2), **options).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2, "ranks": [1]}, "version 2.*upgrade"),
        ({"position": 11}, "past the end"),
        ({"position": -1}, "'position' cannot be -1"),
        ({"epoch": 1.5}, "'epoch' cannot be 1.5"),
        ({"epoch": 10**30}, "'epoch' cannot be"),
        ({"fingerprint": None}, "'fingerprint' cannot be null"),
        ({"model": {}}, "not a loader's state"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(change, words):
    loader = fl.Loader(numbers(10).batch(2))
    state = loader.state_dict()
    with pytest.raises(ValueError, match=words):
        loader.load_state_dict(state | change)
    with pytest.raises(ValueError, match="has no 'version'"):
        loader.load_state_dict({})
    assert loader.state_dict() == state


def test_replay_gives_a_sample_of_any_batch(folder):
    data = training(fl.image_folder(folder).select(range(5)).shuffle()).map(jitter)
    loader = fl.Loader(data.batch(2), seed=9)
    loader.set_epoch(4)
    batch = list(loader)[1]
    sample = loader.replay(4, 3)
    assert all(np.array_equal(value, batch[name][1]) for name, value in sample.items())
    assert sample.keys() == {"image", "label", "noise", "__id__"}


def test_a_signal_handler_saves_no_batch_that_was_not_delivered():
    main, states = threading.get_ident(), []

    def slow(sample):
        time.sleep(0.01)
        if sample["x"] == 6:
            signal.pthread_kill(main, signal.SIGUSR1)
        return sample

    loader = fl.Loader(numbers(8).map(slow).batch(1), threads=1, prefetch=1)
    seen = []
    before = signal.signal(
        signal.SIGUSR1, lambda *_: states.append((loader.state_dict(), len(seen)))
    )
    try:
        for batch in islice(loader, 7):
            seen.append(batch)
    finally:
        signal.signal(signal.SIGUSR1, before)
        loader.close()
    assert [state["position"] for state, _ in states] == [count for _, count in states] != []


@pytest.mark.parametrize(("raised", "seen"), [(OSError, OSError), (StopIteration, RuntimeError)])
def test_a_batch_whose_function_failed_is_not_lost(raised, seen):
    failures = [raised]

    def flaky(batch):
        if batch["x"][0] == 4 and failures:
            raise failures.pop()
        return batch

    loader = fl.Loader(numbers(12).batch(4).map(flaky))
    batches = iter(loader)
    head = ids([next(batches)])
    with pytest.raises(seen):
        next(batches)
    assert loader.state_dict()["position"] == 4
    assert head + ids(batches) == list(range(12))


def test_ranks_with_unequal_steps_stay_in_one_epoch():
    data = numbers(9).shuffle().batch(2)

    def ranks():
        return [
            fl.Loader(data, seed=0, rank=rank, world_size=2, uneven="exact") for rank in range(2)
        ]

    first = ranks()
    passes = [iter(loader) for loader in first]
    head = ids(batch for each in passes for batch in islice(each, 2))
    state = first[1].state_dict()
    assert state == first[0].state_dict()
    assert [len(list(each)) for each in passes] == [1, 0]
    assert first[1].state_dict() == first[0].state_dict() == state | {"position": 9}

    second = ranks()
    for loader in second:
        loader.load_state_dict(state)
    assert sorted(head + ids(second[0]) + ids(second[1])) == list(range(9))
    assert [loader.epoch for loader in second] == [1, 1]


def test_a_look_in_the_middle_of_a_pass_leaves_the_state():
    loader = fl.Loader(numbers(40).batch(4))
    batches = iter(loader)
    list(islice(batches, 7))
    state = loader.state_dict()
    next(iter(loader))
    assert (loader.state_dict(), ids([loader.peek()])) == (state, [28, 29, 30, 31])


@pytest.mark.parametrize("steps", [8, 9, 10])
def test_a_look_after_loading_keeps_the_position_for_set_epoch(steps):
    first, second = (fl.Loader(numbers(40).batch(4)) for _ in range(2))
    head = ids(islice(first, steps))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    second.set_epoch(0)
    assert second.state_dict() == first.state_dict()
    assert head + ids(second) == list(range(40))


def test_loading_rolls_back_a_pass_that_is_under_way():
    loader = fl.Loader(numbers(20).batch(4))
    batches = iter(loader)
    head, state = ids([next(batches)]), loader.state_dict()
    list(islice(batches, 2))
    loader.load_state_dict(state)
    assert head + ids(batches) == list(range(20))
    assert loader.epoch == 1
