"""The passes of feedline.torch.DataLoader: nested ones, a changing dataset, its own generators."""

import argparse
import copy
import itertools
import os
import random

import numpy as np
import pytest
import torch
import worker_datasets as sets
from torch.utils import data as stock
from worker_datasets import assert_same

import feedline as fl
from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("error", "ignore:This DataLoader will create")

PERSISTENT = {"num_workers": 2, "persistent_workers": True}
SIZE = 1


def flat(batches):
    return [value for batch in batches for value in batch.tolist()]


# ---- A pass inside another ----


@pytest.mark.parametrize("workers", [{}, PERSISTENT])
@pytest.mark.parametrize("step", [0, 2])
def test_a_pass_inside_another_leaves_it_and_its_state_alone(workers, step):
    def make():
        return DataLoader(sets.Rows(24), 3, True, **workers)

    loader, outer = make(), []
    for batch in loader:
        outer.append(batch)
        if len(outer) == step + 1:
            for _ in loader:
                inside = loader.state_dict()
            after = loader.state_dict()
    assert sorted(flat(outer)) == list(range(24))
    for state in (inside, after):
        resumed = make()
        resumed.load_state_dict(state)
        assert flat(resumed) == flat(outer[step + 1 :])


@pytest.mark.parametrize("dataset", [sets.Draws(), sets.Stream()])
def test_persistent_workers_give_the_outer_pass_its_own_draws(dataset):
    def run(is_nested):
        torch.manual_seed(0)
        loader, seen = DataLoader(dataset, 2, **PERSISTENT), []
        for batch in loader:
            seen.append(batch)
            if is_nested and len(seen) in (1, 4):
                assert len(list(loader)) > 4
        return seen

    assert_same(run(True), run(False))


@pytest.mark.parametrize("looks", [1, 3])
def test_an_iterator_left_in_a_variable_does_not_hold_the_state_back(looks):
    loader, resumed = DataLoader(sets.Rows(24), 3), DataLoader(sets.Rows(24), 3)
    left = iter(loader)
    list(itertools.islice(left, looks))
    for _ in range(1 if looks == 1 else 3):
        list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert flat(resumed) == list(range(24))


# ---- Changes between passes ----


class Changing(sets.Rows):
    epoch = 0

    def __init__(self):
        super().__init__(4)
        self.offsets = np.zeros(4, np.int64)
        self.weights = torch.zeros(4, dtype=torch.int64)
        self.rows = [{"label": 0} for _ in range(300)]
        self.names = ["" for _ in range(300)]
        self.options = {"shift": 0}
        self.args = argparse.Namespace(shift=0)
        self.transform = abs

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        parts = self.offsets[3], self.weights[3], self.rows[299]["label"], len(self.names[299])
        value = self.transform(
            self.epoch + self.args.shift + self.options["shift"] + int(sum(parts))
        )
        return value * SIZE + SIZE - 1, os.getpid(), torch.rand(())


CHANGES = {
    "set_epoch": lambda d: d.set_epoch(1),
    "args": lambda d: setattr(d.args, "shift", 1),
    "array": lambda d: d.offsets.__setitem__(3, 1),
    "tensor": lambda d: d.weights.numpy().__setitem__(3, 1),
    "row": lambda d: d.rows[299].update(label=1),
    "list": lambda d: d.names.__setitem__(299, "a"),
    "dict": lambda d: d.options.update(shift=1),
    "transform": lambda d: setattr(d, "transform", lambda value: value + 1),
    "global": lambda d: globals().update(SIZE=2),
    "nothing": lambda d: d[0],
}


@pytest.mark.parametrize("name", CHANGES)
def test_persistent_workers_see_a_change_from_the_next_first_sample(name, monkeypatch):
    monkeypatch.setitem(globals(), "SIZE", 1)

    def run(kind, change):
        torch.manual_seed(0)
        dataset = Changing()
        loader = kind(stock.Subset(dataset, range(4)), None, **PERSISTENT)
        first = list(loader)
        change(dataset)
        return zip(*first, strict=True), zip(*loader, strict=True)

    _, (_, _, their_draws) = run(stock.DataLoader, CHANGES["nothing"])
    (before, pids, _), (after, later_pids, draws) = run(DataLoader, CHANGES[name])
    assert (set(before), set(after)) == ({0}, {0 if name == "nothing" else 1})
    assert (pids == later_pids) == (name in ("set_epoch", "args", "nothing"))
    assert_same(draws, their_draws)


class Epochal(stock.IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        yield self.epoch


def test_set_epoch_reaches_the_spawned_workers_of_an_iterable():
    loader = DataLoader(Epochal(), None, multiprocessing_context="spawn", **PERSISTENT)
    for epoch in range(3):
        loader.dataset.set_epoch(epoch)
        assert list(loader) == [epoch, epoch]


# ---- A dataset's own generator ----


class Noise:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self):
        return self.rng.random()


class Noisy(sets.Rows):
    def __init__(self):
        super().__init__(8)
        self.noise = Noise()

    def __getitem__(self, index):
        return self.noise()


class NoisyStream(stock.IterableDataset):
    """All workers must shuffle alike, and add noise of their own."""

    def __init__(self):
        self.rng, self.noise = random.Random(0), Noise()

    def __iter__(self):
        info = stock.get_worker_info()
        for row in self.rng.sample(range(12), 12)[info.id :: info.num_workers]:
            yield row, self.noise()


def seed_noise(worker_id):
    info = stock.get_worker_info()
    info.dataset.noise.rng.bit_generator.advance(info.seed % 2**40 * 1000)


@pytest.mark.parametrize("workers", [{"num_workers": 1}, {"num_workers": 2}, PERSISTENT])
@pytest.mark.parametrize("is_made_anew", [False, True])
def test_no_worker_and_no_pass_repeats_the_draws(workers, is_made_anew):
    def run():
        torch.manual_seed(0)
        loader = DataLoader(dataset, 2, **workers)
        passes = [DataLoader(dataset, 2, **workers) if is_made_anew else loader for _ in range(3)]
        return flat(itertools.chain(*passes))

    dataset = Noisy()
    draws = run()
    assert len(set(draws)) == 24
    assert run() == draws


@pytest.mark.parametrize(
    ("options", "between"),
    [
        ({}, None),
        ({"num_workers": 1, "persistent_workers": True}, None),
        ({"num_workers": 2, "worker_init_fn": seed_noise}, None),
        ({"num_workers": 1}, lambda d, e: setattr(d.noise, "rng", np.random.default_rng(e))),
    ],
)
def test_where_pytorch_repeats_nothing_the_draws_are_its_own(options, between):
    def run(kind):
        torch.manual_seed(0)
        loader, draws = kind(Noisy(), 2, **options), []
        for epoch in range(3):
            if between:
                between(loader.dataset, epoch)
            draws += flat(loader)
        return draws

    draws = run(DataLoader)
    assert draws == run(stock.DataLoader)
    assert len(set(draws)) == 24


@pytest.mark.parametrize("workers", [{"num_workers": 2}, PERSISTENT])
def test_an_iterables_workers_shuffle_alike_and_augment_apart(workers):
    loader = DataLoader(NoisyStream(), None, **workers)
    orders, draws = zip(*(zip(*loader, strict=True) for _ in range(3)), strict=True)
    assert [sorted(order) for order in orders] == [list(range(12))] * 3
    assert len(set(orders)) == 3
    assert len(set(itertools.chain(*draws))) == 36


def test_an_iterable_that_only_copies_its_generator_keeps_its_split():
    class Half(NoisyStream):
        def __iter__(self):
            return iter(copy.deepcopy(self.rng).sample(range(100), 50))

    loader = DataLoader(Half(), 10, num_workers=1)
    assert flat(loader) == flat(loader) == list(loader.dataset)


def test_albumentations_draws_anew_in_each_worker(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")
    transform = albumentations.Compose([albumentations.RandomCrop(1, 1)], seed=1)
    image = np.arange(1e6, dtype=np.float32).reshape(1000, 1000, 1)
    dataset = sets.Holder(transform, lambda t, _: t(image=image)["image"].item(), 8)
    torch.manual_seed(0)
    loader = DataLoader(dataset, 2, num_workers=2)
    assert len(set(flat(loader) + flat(loader))) == 16


# ---- A Feedline dataset ----


@pytest.mark.parametrize("kind", [DataLoader, stock.DataLoader])
@pytest.mark.parametrize("options", [{"batch_size": None}, {"batch_size": None, **PERSISTENT}])
def test_a_feedline_dataset_draws_anew_in_each_pass(kind, options):
    data = fl.arrays(x=np.arange(4)).map(lambda sample, rng: {"x": rng.random()})

    def run():
        torch.manual_seed(0)
        loader = kind(stock.ConcatDataset([data]), **options)
        return [float(sample["x"]) for _ in range(3) for sample in loader]

    draws = run()
    assert len(set(draws)) == 12
    assert run() == draws
    assert data[0]["x"] == data[0]["x"]


@pytest.mark.parametrize("kind", [DataLoader, stock.DataLoader])
def test_a_feedline_dataset_with_an_order_is_refused(kind):
    data = fl.arrays(x=np.arange(4)).shuffle()
    with pytest.raises(TypeError, match="ignore this dataset's order.*fl.Loader"):
        list(kind(data, 2))
    assert data[1]["x"] == 1
