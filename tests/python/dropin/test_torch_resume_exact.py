"""A resumed feedline.torch.DataLoader gives the batches of the run that saved, or refuses."""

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
from feedline.torch._plain import from_plain, to_plain

pytestmark = pytest.mark.filterwarnings("error", "ignore:This DataLoader will create")

PERSISTENT = {"num_workers": 2, "persistent_workers": True}
ALL_WORKERS = pytest.mark.parametrize("workers", [{}, PERSISTENT])


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def flat(batches):
    return [value for batch in batches for value in batch.tolist()]


def seed_all(seed=0):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def check_resumes(make, stops, passes=3, before_pass=None):
    """Saves after the given (pass, batches), or with None for batches, after that pass's loop."""

    def run(loader, first_pass):
        for number in range(first_pass, passes):
            if before_pass:
                before_pass(loader, number)
            for step, batch in enumerate(loader):
                yield (number, step + 1), batch
            yield (number, None), None

    seed_all()
    loader, whole, states = make(), [], {}
    for place, batch in run(loader, 0):
        whole += [] if batch is None else [batch]
        if place in stops:
            states[place] = saved(loader), len(whole)
    assert len(states) == len(stops)
    for (number, step), (state, done) in states.items():
        seed_all()
        loader = make()
        loader.load_state_dict(state)
        is_over = step is None or state["is_complete"]
        rest = [batch for _, batch in run(loader, number + is_over) if batch is not None]
        assert_same(rest, whole[done:])


def share(rows):
    info = stock.get_worker_info()
    return rows[info.id :: info.num_workers] if info else rows


# ---- Map-style datasets ----


class Lazy(sets.Rows):
    rng = None

    def __getitem__(self, index):
        self.rng = self.rng or np.random.default_rng(torch.initial_seed())
        return self.rng.random()


class CountsReads(sets.Rows):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return index, self.reads

    def state_dict(self):
        return {"reads": self.reads}

    def load_state_dict(self, state):
        self.reads = state["reads"]


@ALL_WORKERS
@pytest.mark.parametrize("kind", [sets.Draws, CountsReads])
def test_later_orders_and_all_draws_are_those_of_the_run_that_saved(kind, workers):
    def make():
        return DataLoader(kind(12), 3, True, **workers)

    check_resumes(make, [(0, 1), (1, 3), (1, 4), (1, None)])


def test_a_generator_that_a_worker_makes_at_first_use_goes_on():
    check_resumes(lambda: DataLoader(Lazy(12), 2, **PERSISTENT), [(0, 3), (1, None)])


@pytest.mark.parametrize("has_generator", [False, True])
def test_a_program_that_seeds_each_epoch_has_its_way(has_generator):
    def make():
        return DataLoader(
            sets.Rows(12), 3, True, generator=torch.Generator() if has_generator else None
        )

    def seed(loader, epoch):
        (loader.generator or torch.default_generator).manual_seed(100 + epoch)

    check_resumes(make, [(0, 2), (0, None), (1, 2), (1, None)], 4, seed)


def test_training_that_draws_gets_no_old_order_again():
    def train(loader):
        return tuple(row for batch in loader for row in batch.tolist() if torch.rand(()) < 2)

    seed_all()
    loader = DataLoader(sets.Rows(30), 3, True)
    orders = {train(loader) for _ in range(3)}
    state = saved(loader)
    seed_all()
    loader = DataLoader(sets.Rows(30), 3, True)
    loader.load_state_dict(state)
    assert len(orders | {train(loader) for _ in range(3)}) == 6


@pytest.mark.parametrize("stop", [(1, 0), (1, 3)])
def test_a_loader_that_is_made_anew_in_each_epoch_gets_the_later_orders(stop):
    def run(first=0, state=None):
        seed_all()
        seen, kept = [], None
        for epoch in range(first, 4):
            loader = DataLoader(sets.Rows(12), 3, True)
            if state and epoch == first:
                loader.load_state_dict(state)
            for step, batch in enumerate(loader):
                seen.append(batch.tolist())
                kept = saved(loader) if (epoch, step) == stop else kept
        return seen, kept

    whole, state = run()
    assert run(1 + state["is_complete"], state)[0] == whole[5 + stop[1] :]
    assert run()[0] == whole


def test_a_loop_that_stops_at_the_length_gets_its_next_order():
    def make():
        return DataLoader(sets.Rows(16), 4, True, generator=torch.Generator().manual_seed(1))

    loader, resumed = make(), make()
    list(itertools.islice(loader, len(loader)))
    resumed.load_state_dict(saved(loader))
    assert flat(resumed) == flat(loader)


def look_by_break(loader):
    for _ in loader:
        break


@pytest.mark.parametrize("look", [look_by_break, lambda loader: [next(iter(loader)) for _ in "1"]])
def test_a_first_look_keeps_the_loaded_position(look):
    loader, resumed = DataLoader(sets.Rows(), 4, True), DataLoader(sets.Rows(), 4, True)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(saved(loader))
    look(resumed)
    assert flat(resumed) == flat(batches)


def test_a_loop_that_ends_after_one_resumed_batch_is_no_look():
    loader, resumed = DataLoader(sets.Rows(), 4), DataLoader(sets.Rows(), 4)
    list(itertools.islice(loader, 2))
    resumed.load_state_dict(saved(loader))
    trained = [batch.tolist() for batch in itertools.islice(resumed, 1)]
    assert (trained, flat(resumed)) == ([[8, 9, 10, 11]], list(range(23)))


def test_a_resumed_pass_that_is_left_where_the_last_one_was_is_over():
    def make():
        return DataLoader(sets.Rows(), 2, True, generator=torch.Generator().manual_seed(1))

    loader, resumed = make(), make()
    list(itertools.islice(loader, 3))
    list(itertools.islice(loader, 2))
    resumed.load_state_dict(saved(loader))
    list(itertools.islice(resumed, 1))
    assert flat(resumed) == flat(loader)


@ALL_WORKERS
def test_an_open_iterator_goes_on_from_a_loaded_state(workers):
    loader, resumed = (DataLoader(sets.Rows(), 2, True, **workers) for _ in range(2))
    batches, opened = iter(loader), iter(resumed)
    next(batches), next(batches)
    resumed.load_state_dict(saved(loader))
    assert_same(next(opened), next(batches))
    assert resumed.state_dict()["batches"] == 3
    assert flat(opened) == flat(batches)


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: rows,
        lambda rows: stock.TensorDataset(torch.tensor(rows) / 7),
        lambda rows: stock.Subset(range(50), rows),
        lambda rows: sets.Holder([f"/{id(rows)}/{row}.jpg" for row in rows], list.__getitem__, 50),
    ],
)
def test_other_data_of_the_same_length_is_refused(make):
    rows = list(range(50))
    loader, same, other = (DataLoader(make(r), 5) for r in (rows, list(rows), rows[::-1]))
    batches = iter(loader)
    next(batches)
    for each in (same, other):
        each.load_state_dict(saved(loader))
    assert len(list(same)) == 9
    with pytest.raises(ValueError, match="cannot resume: dataset.* has other items"):
        iter(other)


def split(seed, sizes=(12, 8)):
    parts = stock.random_split(range(20), sizes, torch.Generator().manual_seed(seed))
    return DataLoader(parts[0], 4, True)


@pytest.mark.parametrize("steps", [3, None])
def test_another_split_is_refused_between_passes(steps):
    loader, same, other, longer = split(0), split(0), split(1), split(0, (16, 4))
    for _ in itertools.islice(loader, steps):
        state = saved(loader)
    for each in (same, other, longer):
        each.load_state_dict(state if steps else saved(loader))
    assert sorted(flat(same)) == sorted(loader.dataset)
    assert len(flat(longer)) == 16
    with pytest.raises(ValueError, match="cannot resume: dataset.indices has other items"):
        iter(other)


def test_rows_that_the_program_draws_for_each_pass_are_accepted():
    def draw(loader, number):
        loader.dataset.indices = random.Random(number + 1).sample(range(20), 12)

    check_resumes(lambda: split(0), [(0, 1), (0, 3), (0, None), (1, None)], before_pass=draw)


class InPlace(stock.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        random.shuffle(self.rows)
        yield from self.rows


class SizedInPlace(InPlace):
    def __len__(self):
        return len(self.rows)


class Buckets:
    def __init__(self):
        self.buckets = [np.arange(4), np.arange(4, 8)]

    def __len__(self):
        return 8

    def __iter__(self):
        random.shuffle(self.buckets)
        for bucket in self.buckets:
            np.random.shuffle(bucket)
        return map(int, itertools.chain(*self.buckets))


IN_PLACE = pytest.mark.parametrize(
    "make",
    [
        lambda **options: DataLoader(InPlace(list(range(8))), 2, **options),
        lambda **options: DataLoader(range(8), 2, sampler=SizedInPlace([*range(8)]), **options),
        lambda **options: DataLoader(range(8), 2, sampler=Buckets(), **options),
    ],
)


@IN_PLACE
@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, PERSISTENT])
def test_a_list_that_is_shuffled_in_place_resumes(make, workers):
    check_resumes(lambda: make(**workers), [(0, 1), (0, None), (1, 2), (1, 4), (1, None)])


def test_a_list_that_is_shuffled_in_place_must_begin_the_same():
    loader, other = DataLoader(InPlace([*range(20)])), DataLoader(InPlace([*range(1, 21)]))
    list(loader)
    with pytest.raises(ValueError, match="cannot resume: dataset.rows is shuffled in place"):
        other.load_state_dict(saved(loader))


@IN_PLACE
def test_a_look_does_not_shuffle_the_list_of_the_outer_pass(make):
    seed_all()
    whole = flat(make())
    seed_all()
    loader, seen, resumed = make(), [], make()
    for step, batch in enumerate(loader):
        seen += batch.tolist()
        next(iter(loader))
        if step == 1:
            state = saved(loader)
    resumed.load_state_dict(state)
    assert (seen, flat(resumed)) == (whole, whole[4:])


def test_an_epoch_named_after_a_pass_is_part_of_the_state():
    def make():
        return DataLoader(sets.Rows(), 2, sampler=stock.DistributedSampler(range(23), 1, 0))

    loader, resumed = make(), make()
    list(itertools.islice(loader, 3))
    loader.sampler.set_epoch(7)
    resumed.load_state_dict(saved(loader))
    assert flat(resumed) == flat(loader)


# ---- Samplers with a state ----


class CountingSampler:
    passes = 0

    def __len__(self):
        return 12

    def __iter__(self):
        yield from random.Random(self.passes).sample(range(12), 12)
        self.passes += 1


class Unseeded:
    """Only its state holds its order."""

    def __init__(self):
        self.rest = []

    def __len__(self):
        return 12

    def __iter__(self):
        self.rest = self.rest or random.Random().sample(range(12), 12)
        while self.rest:
            yield self.rest.pop()

    def state_dict(self):
        return {"rest": self.rest}

    def load_state_dict(self, state):
        self.rest = state["rest"]


@ALL_WORKERS
def test_a_sampler_that_counts_its_passes(workers):
    def make():
        return DataLoader(sets.Rows(12), 2, sampler=CountingSampler(), **workers)

    check_resumes(make, [(1, 1), (1, 6), (1, None)])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sampler_goes_on_from_its_own_state(workers):
    def make():
        return DataLoader(sets.Rows(12), 2, sampler=Unseeded(), num_workers=workers)

    loader, steps, states = make(), [], []
    for batch in loader:
        steps.append(batch)
        states.append(saved(loader))
    for done, state in enumerate(states[:-1], 1):
        loader = make()
        loader.load_state_dict(state)
        assert flat(loader) == flat(steps[done:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [0, 1])
def test_torchdatas_distributed_sampler(workers):
    samplers = pytest.importorskip("torchdata.stateful_dataloader.sampler")

    def make():
        sampler = samplers.StatefulDistributedSampler(range(24), 2, 1)
        return DataLoader(sets.Rows(24), 3, sampler=sampler, num_workers=workers)

    stops = [(0, 1), (0, 4), (0, None), (1, 1), (1, 3)]
    check_resumes(make, stops, 3, lambda loader, epoch: loader.sampler.set_epoch(epoch))


# ---- Iterable datasets ----


class Shuffled(stock.IterableDataset):
    def __len__(self):
        return 12

    def __iter__(self):
        rows = share(list(range(12)))
        return ((row, np.random.rand()) for row in random.sample(rows, len(rows)))


class CountsPasses(Shuffled):
    passes = 0

    def __iter__(self):
        yield from share(random.Random(self.passes).sample(range(12), 12))
        self.passes += 1


class Stateful(Shuffled):
    """It counts what it reads in `reads`, which all its copies share."""

    def __init__(self, reads=None):
        self.reads, self.place = reads, 0

    def rows(self):
        return share(list(range(12)))

    def __iter__(self):
        for row in self.rows()[self.place :]:
            self.place += 1
            if self.reads is not None:
                self.reads[row] += 1
            yield row
        self.place = 0

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class StateWithoutOrder(Stateful):
    def rows(self):
        return random.sample(super().rows(), len(super().rows()))


class Steps:
    def __init__(self):
        self.rest = share(list(range(12)))

    def __next__(self):
        if not self.rest:
            raise StopIteration
        return self.rest.pop()

    def __iter__(self):
        return self

    def state_dict(self):
        return {"rest": self.rest}

    def load_state_dict(self, state):
        self.rest = state["rest"]


class StatefulIterator(Shuffled):
    def __iter__(self):
        return Steps()


@ALL_WORKERS
@pytest.mark.parametrize(
    "kind", [Shuffled, CountsPasses, Stateful, StateWithoutOrder, StatefulIterator]
)
def test_an_iterable_resumes_in_any_pass(kind, workers):
    check_resumes(lambda: DataLoader(kind(), 2, **workers), [(1, 1), (1, 4), (1, 6), (1, None)])


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_with_a_state_reads_nothing_again(workers):
    reads = torch.zeros(12).share_memory_()
    loader = DataLoader(Stateful(), 4, num_workers=workers)
    seen = flat(itertools.islice(loader, 2))
    resumed = DataLoader(Stateful(reads), 4, num_workers=workers)
    resumed.load_state_dict(saved(loader))
    assert sorted(seen + flat(resumed)) == list(range(12))
    assert reads.tolist() == [row not in seen for row in range(12)]


@ALL_WORKERS
@pytest.mark.parametrize("value", [int, float, "photos/{}.jpg".format])
def test_an_iterable_that_shuffles_anew_is_refused(workers, value):
    class Anew(stock.IterableDataset):
        def __iter__(self):
            return map(value, random.Random().sample(range(200), 200))

    loader, resumed = DataLoader(Anew(), 10, **workers), DataLoader(Anew(), 10, **workers)
    list(itertools.islice(loader, 3))
    resumed.load_state_dict(saved(loader))
    with pytest.raises(RuntimeError, match="cannot resume: Anew gave other batches"):
        next(iter(resumed))


def test_training_may_draw_from_the_generator_that_augments():
    class Augmented(stock.IterableDataset):
        def __iter__(self):
            return ((row, torch.rand(())) for row in range(20))

    def train(batches):
        return [(batch, torch.rand(())) for batch in batches]

    loader, resumed = DataLoader(Augmented(), 2), DataLoader(Augmented(), 2)
    batches = iter(loader)
    train(itertools.islice(batches, 4))
    state, rng_state = saved(loader), torch.get_rng_state()
    rest = train(batches)
    torch.set_rng_state(rng_state)
    resumed.load_state_dict(state)
    assert_same(train(resumed), rest)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [{}, PERSISTENT])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_hugging_face_stream(workers, is_shuffled):
    datasets = pytest.importorskip("datasets")

    def make():
        stream = datasets.Dataset.from_dict({"x": range(24)}).to_iterable_dataset(num_shards=4)
        return DataLoader(stream.shuffle(1, buffer_size=5) if is_shuffled else stream, 3, **workers)

    def set_epoch(loader, epoch):
        loader.dataset.set_epoch(epoch)

    check_resumes(make, [(1, 3), (1, None)], before_pass=set_epoch if is_shuffled else None)


class ByEpoch(Shuffled):
    def __init__(self):
        self._epoch = torch.multiprocessing.Value("i", 0)

    def set_epoch(self, epoch):
        self._epoch.value = epoch

    def __iter__(self):
        return iter(random.Random(self._epoch.value).sample(range(12), 12))


def test_a_datasets_epoch_is_part_of_the_state():
    loader, orders = DataLoader(ByEpoch(), 2), {}
    for epoch in (2, 1):
        loader.dataset.set_epoch(epoch)
        orders[epoch] = flat(loader)
    list(itertools.islice(loader, 2))
    for epoch, expected in [(None, orders[1][4:]), (1, orders[1][4:]), (2, orders[2])]:
        resumed = DataLoader(ByEpoch(), 2)
        resumed.load_state_dict(saved(loader))
        if epoch:
            resumed.dataset.set_epoch(epoch)
        assert flat(resumed) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_another_ranks_state_serves_an_iterable_unless_it_draws_otherwise(workers, monkeypatch):
    def on_rank(rank, kind, seed):
        monkeypatch.setattr("feedline.torch._position.world_size_and_rank", lambda: (2, rank))
        seed_all(seed)
        return DataLoader(kind(), 2, num_workers=workers)

    for kind, seed in [(CountsPasses, 1), (Shuffled, 0), (Shuffled, 1)]:
        loader = on_rank(0, kind, 0)
        batches = iter(loader)
        list(itertools.islice(batches, 3))
        state, rest = saved(loader), list(batches)
        other = on_rank(1, kind, seed)
        other.load_state_dict(state)
        if (kind, seed) == (Shuffled, 1):
            with pytest.raises(RuntimeError, match="a state for each rank"):
                iter(other)
        else:
            assert_same(list(other), rest)


def test_a_users_state_survives_json():
    state = {
        1: (2**70, None, [b"\xff", {"hex": 0.5}]),
        "arrays": [np.arange(6, dtype=">i2").reshape(2, 3), torch.ones(2), np.float32(3)],
        "set": {"zlib"},
    }
    assert_same(from_plain(json.loads(json.dumps(to_plain(state)))), state)
