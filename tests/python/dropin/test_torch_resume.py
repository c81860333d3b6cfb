"""state_dict and load_state_dict of feedline.torch.DataLoader."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
import worker_datasets as sets
from torch.utils import data as stock
from worker_datasets import assert_same

from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("error", "ignore:This DataLoader will create")

STEPS = 4
PERSISTENT = {"num_workers": 1, "persistent_workers": True}


class OwnGenerator:
    """Draws for each index, from a generator that runs on through the passes."""

    def __init__(self, generator):
        self.generator = generator

    def __len__(self):
        return 12

    def __iter__(self):
        return (int(self.generator.random() * 12) for _ in range(12))


class GlobalShuffle:
    def __len__(self):
        return 12

    def __iter__(self):
        return iter(random.sample(np.random.permutation(12).tolist(), 12))


def generator(seed):
    return torch.Generator().manual_seed(seed)


# These orders owe nothing to the global generators, in any pass.
SELF_CONTAINED = {
    "sequential": lambda seed: {},
    "generator": lambda seed: {"shuffle": True, "generator": generator(seed)},
    "weighted": lambda seed: {
        "sampler": stock.WeightedRandomSampler(range(12), 11, generator=generator(seed))
    },
    "distributed": lambda seed: {"sampler": stock.DistributedSampler(range(24), 2, 1)},
    "numpy": lambda seed: {"sampler": OwnGenerator(np.random.default_rng(seed))},
    "legacy numpy": lambda seed: {"sampler": OwnGenerator(np.random.RandomState(seed))},
    "random": lambda seed: {"sampler": OwnGenerator(random.Random(seed))},
}
GLOBAL = {
    "shuffle": lambda seed: {"shuffle": True},
    "subset": lambda seed: {"sampler": stock.SubsetRandomSampler(range(12))},
    "numpy and random": lambda seed: {"sampler": GlobalShuffle()},
}


def make(order, seed, dataset=None, **more):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    arguments = (SELF_CONTAINED | GLOBAL)[order](seed) | more
    return DataLoader(sets.Rows(12) if dataset is None else dataset, 3, **arguments)


def begin(loader, epoch):
    if hasattr(loader.sampler, "set_epoch"):
        loader.sampler.set_epoch(epoch)
    return iter(loader)


def ids(batches, limit=None):
    return [batch.tolist() for batch in itertools.islice(batches, limit)]


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def check_resume_at_every_step(order, first_workers, second_workers):
    first = make(order, 1, **first_workers)
    list(begin(first, 0))
    batches = begin(first, 1)
    states, steps = [saved(first)], []
    for batch in batches:
        steps.append(batch.tolist())
        states.append(saved(first))
    states.append(saved(first))
    following = ids(begin(first, 2))
    assert len(steps) == STEPS

    for stop, state in enumerate(states):
        second = make(order, 2, **second_workers)
        second.load_state_dict(state)
        assert saved(second) == state
        if stop < STEPS:
            assert ids(second) == steps[stop:]
            if order in SELF_CONTAINED:
                assert ids(begin(second, 2)) == following
        elif order in SELF_CONTAINED or first_workers == second_workers:
            assert ids(second) == following


@pytest.mark.parametrize("order", SELF_CONTAINED | GLOBAL)
def test_resume_at_every_step(order):
    check_resume_at_every_step(order, {}, {})


@pytest.mark.parametrize(
    ("order", "first", "second"),
    [
        ("generator", {"num_workers": 2}, {}),
        ("generator", PERSISTENT, PERSISTENT),
        ("numpy and random", PERSISTENT, PERSISTENT),
    ],
)
def test_resume_counts_what_was_consumed_not_what_was_prefetched(order, first, second):
    check_resume_at_every_step(order, first, second)


@pytest.mark.parametrize("order", ["generator", "shuffle"])
def test_a_state_saved_before_any_pass(order):
    first = make(order, 1)
    state = saved(first)
    expected = ids(first)
    second = make(order, 2)
    second.load_state_dict(state)
    assert ids(second) == expected


def test_draws_between_iter_and_next_are_allowed_for():
    first = make("shuffle", 1)
    batches = iter(first)
    torch.rand(5)
    next(batches)
    second = make("shuffle", 2)
    second.load_state_dict(saved(first))
    assert ids(second) == ids(batches)


@pytest.mark.parametrize("stop", [0, 2, STEPS, STEPS + 1])
def test_a_program_that_restores_its_own_generator_repeats_every_draw(stop):
    def go_on(loader, batches):
        return [(batch[:2], torch.rand(())) for batch in itertools.chain(batches, loader, loader)]

    first = make("shuffle", 1, sets.Draws(12))
    batches = iter(first) if stop else iter(())
    for _ in itertools.islice(batches, stop):
        torch.rand(())
    state, rng_state = saved(first), torch.get_rng_state()
    expected = go_on(first, batches)
    second = make("shuffle", 2, sets.Draws(12))
    torch.set_rng_state(rng_state)
    second.load_state_dict(state)
    assert_same(go_on(second, second if stop == 2 else ()), expected)


@pytest.mark.parametrize("stop", [1, STEPS + 1])
def test_resuming_leaves_the_global_generator_alone(stop):
    first = make("shuffle", 1)
    ids(first, stop)
    state = saved(first)
    second = make("shuffle", 2)
    second.load_state_dict(state)
    before = torch.get_rng_state()
    list(second)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_spare_iter_keeps_the_loaded_position():
    first, second = make("shuffle", 1), make("shuffle", 2)
    batches = iter(first)
    next(batches)
    second.load_state_dict(saved(first))
    iter(second)
    assert ids(second) == ids(batches)


@pytest.mark.parametrize("stop", [1, STEPS, STEPS + 1])
def test_set_epoch_after_loading(stop):
    first = make("distributed", 1)
    whole = {epoch: ids(begin(first, epoch)) for epoch in (3, 4)}
    ids(begin(first, 3), stop)
    for epoch, expected in [(3, whole[3][stop:]), (4, whole[4])]:
        second = make("distributed", 1)
        second.load_state_dict(saved(first))
        assert ids(begin(second, epoch)) == expected


def test_set_epoch_between_iter_and_next():
    first, second = make("distributed", 1), make("distributed", 1)
    batches = iter(first)
    first.sampler.set_epoch(5)
    next(batches)
    second.load_state_dict(saved(first))
    assert ids(second) == ids(batches)


def test_the_state_of_rank_0_serves_every_rank():
    def on_rank(rank):
        return DataLoader(sets.Rows(24), 3, sampler=stock.DistributedSampler(range(24), 2, rank))

    saver, other = on_rank(0), on_rank(1)
    ids(begin(saver, 7), 2)
    other.load_state_dict(saved(saver))
    assert ids(other) == ids(begin(on_rank(1), 7))[2:]


def test_resume_out_of_order():
    gate = torch.multiprocessing.Event()
    dataset = sets.Holder(gate, lambda gate, i: i if i or gate.wait(60) else -1, length=9)
    first = DataLoader(dataset, None, num_workers=2, in_order=False)
    batches = iter(first)
    head = list(itertools.islice(batches, 3))
    state = saved(first)
    gate.set()
    second = DataLoader(dataset, None)
    second.load_state_dict(state)
    assert head == [1, 3, 4]
    assert list(second) == [0, 2, 5, 6, 7, 8]


def test_workers_draw_anew_and_reproducibly_after_a_resume():
    def draws(batches):
        return [draw for batch in batches for draw in batch[2].tolist()]

    def resumed():
        second = make("generator", 2, sets.Draws(12), num_workers=1)
        second.load_state_dict(state)
        return draws(second), draws(second)

    first = make("generator", 1, sets.Draws(12), num_workers=1)
    batches = iter(first)
    head = draws(itertools.islice(batches, 2))
    state = saved(first)
    list(batches)
    rest, next_pass = resumed()
    assert not set(head) & set(rest)
    assert (rest, next_pass) == resumed()
    assert next_pass == draws(first)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_dataset_is_read_again_up_to_the_position(workers):
    first = make("sequential", 1, sets.Stream(), num_workers=workers)
    steps, states = zip(*[(batch, saved(first)) for batch in first], strict=True)
    for stop in (1, 4, len(steps)):
        second = make("sequential", 2, sets.Stream(), num_workers=workers)
        second.load_state_dict(states[stop - 1])
        assert_same(tuple(second), steps[stop:])
    assert len(list(second)) == len(steps)


def test_the_state_is_small_and_safe_to_load(tmp_path):
    loader = DataLoader(sets.Rows(100_000), 1000, shuffle=True)
    ids(loader, 50)
    assert len(json.dumps(loader.state_dict())) < 8000
    torch.save(loader.state_dict(), tmp_path / "state")
    assert torch.load(tmp_path / "state", weights_only=True) == loader.state_dict()


@pytest.mark.parametrize(
    ("change", "other", "message"),
    [
        ({}, lambda: make("generator", 1, sets.Rows(11)), "samples = 12.*samples = 11"),
        ({}, lambda: DataLoader(sets.Rows(12), 4), "batch_size = 3"),
        ({}, lambda: make("shuffle", 1), "own random generator"),
        ({"version": 2}, lambda: make("generator", 1), "version 2"),
        ({"format": None}, lambda: make("generator", 1), "not the state_dict"),
        ({"at_iter": {"torch": {"zlib": "AAAA"}}}, lambda: make("generator", 1), "damaged"),
    ],
)
def test_a_foreign_state_is_refused(change, other, message):
    first = make("generator", 1)
    ids(first, 1)
    with pytest.raises(ValueError, match=message):
        other().load_state_dict(saved(first) | change)


def test_a_sampler_that_cannot_be_replayed_is_noticed():
    def hidden(seed):
        return DataLoader(sets.Rows(12), 3, sampler=random.Random(seed).sample(range(12), 12))

    first, second = hidden(1), hidden(2)
    ids(first, 2)
    second.load_state_dict(saved(first))
    with pytest.raises(RuntimeError, match="batch 1 differs"):
        iter(second)
