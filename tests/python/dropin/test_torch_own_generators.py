"""Reseeding a dataset's own generator reads nothing twice, keeps its tables, and can be off."""

import functools
import itertools
import json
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


def passes(kind, dataset, **options):
    """Two passes, each as its two columns."""
    torch.manual_seed(0)
    loader = kind(dataset, 2, **{"num_workers": 2} | options)
    return [[torch.cat(part).tolist() for part in zip(*loader, strict=True)] for _ in range(2)]


class Own(sets.Rows):
    def __init__(self, make=np.random.default_rng):
        super().__init__(16)
        self.rng, self.boxes = make(0), np.ones((16, 4))
        self.order, self.reads, self.cache = None, 0, {}

    def __getitem__(self, index):
        return index, self.rng.random()


class InPlace(Own):
    def __getitem__(self, index):
        box = self.boxes[index]
        box[2:] += box[:2]
        return box[2], self.rng.random()


class Counts(Own):
    def __getitem__(self, index):
        self.reads += 1
        sample = {}
        sample["noise"] = self.rng.random()
        return self.reads, sample["noise"]


class Table(Own):
    def __getitem__(self, index):
        if self.order is None:
            self.order = self.rng.permutation(16)
        return self.order[index], self.rng.random()


class TableInDict(Own):
    def table(self):
        cache = self.cache
        if not cache:
            cache["order"] = self.rng.permutation(16)
        return cache["order"]

    def __getitem__(self, index):
        return self.table()[index], self.rng.random()


class CachedTable(Own):
    @functools.cached_property
    def table(self):
        return sorted(range(16), key=lambda _: self.rng.random())

    def __getitem__(self, index):
        return self.table[index], self.rng.random()


class TableInPlace(Table):
    def __getitem__(self, index):
        row, noise = super().__getitem__(index)
        self.boxes[row] *= 2
        return row * 10 + self.boxes[row, 0], noise


@pytest.mark.parametrize("kind", [InPlace, Counts])
def test_no_sample_is_read_twice_and_no_draw_repeats(kind):
    ours, theirs = passes(DataLoader, kind()), passes(stock.DataLoader, kind())
    assert [rows for rows, _ in ours] == [rows for rows, _ in theirs]
    assert len({*ours[0][1], *ours[1][1]}) == 32


@pytest.mark.parametrize(
    "make",
    [
        TableInDict,
        CachedTable,
        lambda: CachedTable(random.Random),
        lambda: Table(np.random.RandomState),
        lambda: stock.Subset(TableInPlace(), range(16)),
    ],
)
def test_a_table_drawn_at_first_use_is_pytorchs_and_only_that_samples_draws_repeat(make):
    ours, theirs = passes(DataLoader, make()), passes(stock.DataLoader, make())
    assert [rows for rows, _ in ours] == [rows for rows, _ in theirs]
    assert len(set(ours[0][0])) == 16
    assert len({*ours[0][1], *ours[1][1]}) == 32 - 3  # four workers have a first sample


def test_a_part_that_is_first_read_in_a_later_batch_keeps_its_table():
    for rows, _ in passes(DataLoader, Own() + Table()):
        assert sorted(rows[16:]) == list(range(16))


@pytest.mark.parametrize("is_persistent", [False, True])
def test_a_resumed_worker_has_the_table_and_reads_no_sample_twice(is_persistent):
    def make():
        dataset = TableInPlace() + TableInPlace()
        return DataLoader(dataset, 2, num_workers=2, persistent_workers=is_persistent)

    loader, resumed = make(), make()
    batches = iter(loader)
    list(itertools.islice(batches, 11))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    rest = list(batches)
    assert_same(list(resumed), rest)
    assert {row % 10 for rows, _ in rest for row in rows.tolist()} == {2}


class SeedsAtFirstUse(Own):
    def __getitem__(self, index):
        if self.order is None:
            self.order = ()
            self.rng.seed(torch.initial_seed() % 2**32)
        return index, self.rng.random()


@pytest.mark.parametrize("make", [random.Random, np.random.RandomState])
def test_a_seed_from_the_first_read_stays(make):
    dataset = SeedsAtFirstUse(make)
    assert passes(DataLoader, dataset) == passes(stock.DataLoader, dataset)


def test_explain_names_the_generator_and_the_switch_gives_pytorchs_batches(monkeypatch):
    assert "eseeded" not in DataLoader(sets.Rows(4), num_workers=2).explain()
    assert "eseeded" not in DataLoader(Own()).explain()
    loader = DataLoader(Own(), num_workers=2)
    before, _, after = loader.explain(), list(loader), loader.explain()
    for text in (before, after):
        assert "Reseeded wherever PyTorch's workers would repeat their draws: dataset.rng." in text
    theirs = passes(stock.DataLoader, Own())
    assert passes(DataLoader, Own()) != theirs
    monkeypatch.setenv("FEEDLINE_RESEED", "0")
    assert passes(DataLoader, Own()) == theirs
    assert passes(DataLoader, Table()) == passes(stock.DataLoader, Table())
    assert "Not reseeded" in DataLoader(Own(), num_workers=2).explain()


def seed_albumentations(worker_id):
    info = stock.get_worker_info()
    info.dataset.transform.set_random_seed(info.seed)


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("init", [None, seed_albumentations])
def test_albumentations_differs_from_pytorch_only_where_that_repeats(seed, init, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")
    image = np.arange(4e6, dtype=np.float32).reshape(2000, 2000, 1)

    class Crops(sets.Rows):
        def __init__(self):
            super().__init__(8)
            self.transform = albumentations.Compose([albumentations.RandomCrop(1, 1)], seed=seed)

        def __getitem__(self, index):
            return index, self.transform(image=image)["image"].item()

    dataset = Crops()
    theirs, ours = (
        [crop for _, crops in passes(kind, dataset, worker_init_fn=init) for crop in crops]
        for kind in (stock.DataLoader, DataLoader)
    )
    assert len(set(ours)) == 16
    firsts = [theirs.index(crop) for crop in set(theirs)]
    assert [ours[place] for place in firsts] == [theirs[place] for place in firsts]


def test_a_pipelines_workers_read_no_sample_twice():
    data = fl.from_python(sets.Holder(InPlace(), lambda d, row: {"box": d[row][0]}, 16)).batch(16)
    with fl.Loader(data, seed=0) as loader:
        (batch,) = loader
    assert batch["box"].tolist() == [2] * 16
