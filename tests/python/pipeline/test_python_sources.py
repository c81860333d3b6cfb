"""Epochs, ranks and saved states of the datasets and iterables behind `from_python`."""

import json
import random
from itertools import islice

import numpy as np
import pytest
from frameworks import optional

import feedline as fl

Subset = optional("torch.utils.data").Subset


def values(batches):
    return [int(value) for batch in batches for value in batch["value"]]


class Epochs:
    epoch = scale = 0

    def set_epoch(self, epoch):
        self.epoch = epoch


class EpochRows(Epochs):
    def __len__(self):
        return 12

    def __getitem__(self, row):
        return self.epoch + self.scale


class EpochItems(Epochs):
    def __iter__(self):
        return (self.epoch + self.scale for _ in range(12))


@pytest.fixture(params=[EpochRows, EpochItems])
def kind(request):
    return request.param


def loader_of(dataset, **options):
    return fl.Loader(fl.from_python(dataset).batch(4), **{"threads": 2} | options)


def test_the_loaders_epoch_reaches_the_dataset(kind):
    with loader_of(kind()) as loader:
        seen = [values(loader), values(islice(loader, 2)), values(loader)]
        loader.set_epoch(7)
        assert [*seen, values(loader)] == [[0] * 12, [1] * 8, [2] * 12, [7] * 12]


def test_an_epoch_that_the_program_sets_counts_and_is_saved(kind):
    dataset = kind()
    for epoch in (5, 6):
        dataset.set_epoch(epoch)
        with loader_of(dataset) as loader:
            assert values([loader.peek(), *loader]) == [epoch] * 16
            assert values(islice(loader, 2)) == [epoch + 1] * 8
            state = json.loads(json.dumps(loader.state_dict()))
        dataset = kind()
    with loader_of(dataset) as resumed:
        resumed.load_state_dict(state)
        assert values(resumed) + values(resumed) == [7] * 4 + [8] * 12


def test_the_program_may_name_one_epoch_twice(kind):
    dataset, seen = kind(), []
    with loader_of(dataset) as loader:
        for epoch in (0, 0, 1, 1):
            dataset.set_epoch(epoch)
            seen += set(values(loader))
    assert seen == [0, 0, 1, 1]


def test_a_loader_that_is_made_anew_goes_on_counting():
    dataset = EpochItems()
    next(iter(loader_of(dataset)))
    assert [set(values(loader_of(dataset))) for _ in range(3)] == [{0}, {1}, {2}]
    assert set(values(loader_of(dataset, seed=0))) == {0}


@pytest.mark.parametrize("saved", [0, 1])
def test_naming_a_finished_epoch_to_the_dataset_gives_nothing_twice(kind, saved):
    dataset = kind()
    with loader_of(kind()) as first, loader_of(dataset) as second:
        first.set_epoch(saved)
        list(first)
        second.load_state_dict(first.state_dict())
        for epoch, expected in (saved, []), (saved + 1, [saved + 1] * 12):
            dataset.set_epoch(epoch)
            assert values(second) == expected


@pytest.mark.frameworks
def test_set_epoch_goes_through_pytorchs_wrappers():
    with loader_of(Subset(EpochRows(), [1, 2])) as loader:
        assert values(loader) + values(loader) == [0, 0, 1, 1]


def test_a_change_between_epochs_is_seen_from_the_first_sample(kind):
    dataset = kind()
    with loader_of(dataset) as loader:
        for epoch in range(3):
            dataset.scale = 100 * epoch
            assert values(loader) == [101 * epoch] * 12


def test_two_loaders_keep_their_own_copies_of_one_dataset():
    dataset = EpochRows()
    data = fl.from_python(dataset).batch(1)
    with fl.Loader(data, threads=1, prefetch=1) as train, fl.Loader(data, threads=1) as other:
        for batch in train:
            assert values([batch]) == [0]
            dataset.scale = 100
            assert values([other.peek()]) == [100]
            dataset.scale = 0


def test_a_dataset_that_changes_its_length_is_refused():
    rows = list(range(8))
    with loader_of(rows) as loader:
        list(loader)
        rows.append(8)
        with pytest.raises(ValueError, match="had 8 rows.*now has 9"):
            list(loader)


class Files:
    def __init__(self, root, order, scale=1):
        self.samples = [(f"{root}/{row}.jpg", row % 2) for row in order]
        self.cache, self.scale = [None] * len(order), scale

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, row):
        return self.samples[row][1] * self.scale


def hugging_face(order):
    datasets = pytest.importorskip("datasets")
    return datasets.Dataset.from_dict({"value": list(order)})


def frame(order):
    pandas = pytest.importorskip("pandas")
    dataset = Files("", range(20))
    dataset.table = pandas.DataFrame({"name": list(map(str, order)), "label": 1})
    return dataset


@pytest.mark.parametrize(
    "make",
    [
        list,
        np.array,
        lambda order: Files("/data", order),
        pytest.param(
            lambda order: Subset(Files("/data", range(20)), order), marks=pytest.mark.frameworks
        ),
        pytest.param(
            lambda order: Subset(Files("/data", order), range(20)), marks=pytest.mark.frameworks
        ),
        pytest.param(
            lambda order: hugging_face(range(20)).select(order), marks=pytest.mark.frameworks
        ),
        pytest.param(hugging_face, marks=pytest.mark.frameworks),
        pytest.param(frame, marks=pytest.mark.frameworks),
    ],
)
def test_a_state_knows_the_rows_again(make):
    order = random.Random(0).sample(range(20), 20)
    state = loader_of(make(order)).state_dict()
    loader_of(make(list(order))).load_state_dict(state)
    with pytest.raises(ValueError, match="another dataset.*another order"):
        loader_of(make(order[::-1])).load_state_dict(state)


def test_another_root_and_transform_are_accepted():
    first = loader_of(Files("/data", range(8)), threads=0)
    list(islice(first, 1))
    second = loader_of(Files("/scratch/copy", range(8), scale=3), threads=0)
    second.load_state_dict(first.state_dict())
    assert values(second) == [0, 3, 0, 3]


class Unseeded:
    def __iter__(self):
        return iter(random.SystemRandom().sample(range(600), 600))


class Stateful:
    def __init__(self):
        self.seed = random.SystemRandom().getrandbits(32)

    def __iter__(self):
        self.seed += 1
        return iter(random.Random(self.seed).sample(range(600), 600))

    def state_dict(self):
        return {"seed": self.seed}

    def load_state_dict(self, state):
        self.seed = state["seed"]


@pytest.mark.parametrize("steps", [3, 100])
def test_an_iterable_that_shuffles_with_no_seed_does_not_resume(steps):
    first, second = loader_of(Unseeded()), loader_of(Unseeded())
    next(iter(first))
    assert sorted(values(first)) == list(range(600))
    list(islice(first, steps))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="Unseeded does not give the samples that it gave before"):
        next(iter(second))


@pytest.mark.parametrize("steps_per_epoch", [None, 100])
@pytest.mark.parametrize("steps", [2, 70, None])
def test_an_iterables_own_state_makes_it_resume(steps, steps_per_epoch):
    first, second = (loader_of(Stateful(), steps_per_epoch=steps_per_epoch) for _ in range(2))
    list(first)
    batches = iter(first)
    list(islice(batches, steps))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    expected = values([*batches, *first, *first])
    assert values([*second, *second, *second])[: len(expected)] == expected


class InPlace:
    def __init__(self):
        self.rows = list(range(20))

    def __iter__(self):
        random.shuffle(self.rows)
        yield from self.rows


@pytest.mark.parametrize("steps", [2, 5])
def test_an_iterable_that_shuffles_its_list_in_place_resumes(steps):
    whole, first, second = (loader_of(InPlace(), seed=0) for _ in range(3))
    epochs = [values(whole) for _ in range(3)]
    assert epochs[0] != epochs[1]
    first.peek()
    assert values(first) + values(islice(first, steps)) == epochs[0] + epochs[1][: 4 * steps]
    second.load_state_dict(first.state_dict())
    rest = (epochs[1] + epochs[2])[4 * steps :]
    assert (values(second) + values(second))[: len(rest)] == rest


@pytest.mark.frameworks
def test_a_hugging_face_stream_has_a_new_order_each_epoch_and_resumes():
    def make():
        stream = hugging_face(range(40)).to_iterable_dataset(num_shards=4)
        return loader_of(stream.shuffle(seed=0, buffer_size=8))

    first, second = make(), make()
    orders = [values(first), values(first)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(40))
    assert orders[0] != orders[1]
    batches = iter(first)
    list(islice(batches, 3))
    second.load_state_dict(first.state_dict())
    assert values([*second, *second]) == values([*batches, *first])


class Part:
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def add_draw(sample, rng):
    return sample | {"draw": rng.random()}


def test_several_ranks_must_be_told_how_an_iterable_is_shared():
    def read(datasets, sharded):
        return [
            batch
            for rank, dataset in enumerate(datasets)
            for batch in fl.Loader(
                fl.from_python(dataset, sharded=sharded).map(add_draw).batch(4),
                rank=rank,
                world_size=2,
                uneven="exact",
            )
        ]

    with pytest.raises(ValueError, match="how to share Part.*sharded=True.*sharded=False"):
        read([Part(range(20))], None)
    own = read([Part(range(9)), Part(range(9, 20))], True)
    for batches in own, read([Part(range(20))] * 2, False):
        assert sorted(values(batches)) == list(range(20))
        assert len({draw for batch in batches for draw in batch["draw"]}) == 20
    with pytest.raises(ValueError, match="other items when it was read again"):
        read([Unseeded()], False)
    with pytest.raises(ValueError, match="has rows.*world_size=1"):
        fl.from_python([1, 2], sharded=True)
