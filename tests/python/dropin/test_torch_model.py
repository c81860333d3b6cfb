"""Random programs on feedline.torch.DataLoader, against a plain model and an unbroken twin.

The model knows each epoch's batches from PyTorch's own sampler, and a position in them. The twin
runs the same program with no save and load, and must give the same batches and draws.
"""

import itertools
import json
import random

import numpy as np
import pytest
import torch
import worker_datasets as sets
from torch.utils import data as stock

from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:This pass repeats")

ROWS, BATCH = 24, 3
WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


class Table(sets.Rows):
    def __init__(self):
        super().__init__(ROWS)
        self.rng = np.random.default_rng(0)

    def __getitem__(self, index):
        return index, self.rng.random(), random.random()


class Stream(stock.IterableDataset):
    """It shuffles by its epoch, and each worker takes whole batches in turn."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return ROWS

    def __iter__(self):
        info = stock.get_worker_info()
        batches = stream_order(self.epoch)[
            info.id if info else 0 :: info.num_workers if info else 1
        ]
        return ((row, random.random()) for batch in batches for row in batch)


class Counting:
    """A sampler that counts its passes, and saves the count."""

    passes = 0

    def __len__(self):
        return ROWS

    def __iter__(self):
        self.passes = 1 + int(self.passes)
        yield from itertools.chain(*stream_order(self.passes))

    def state_dict(self):
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


def stream_order(epoch):
    return list(stock.BatchSampler(random.Random(epoch).sample(range(ROWS), ROWS), BATCH, False))


def distributed_order(epoch, ranks, rank):
    sampler = stock.DistributedSampler(range(ROWS), ranks, rank)
    sampler.set_epoch(epoch)
    return list(stock.BatchSampler(sampler, BATCH, False))


KINDS = {
    "shuffle": lambda: {"dataset": Table(), "shuffle": True},
    "generator": lambda: {
        "dataset": Table(),
        "shuffle": True,
        "generator": torch.Generator().manual_seed(1),
    },
    "stateful sampler": lambda: {"dataset": Table(), "sampler": Counting()},
    "stream": lambda: {"dataset": Stream()},
}


def as_lists(batch):
    return [part.tolist() for part in batch]


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def new_process(kind, workers):
    torch.manual_seed(0)
    random.seed(0)
    return DataLoader(batch_size=BATCH, **KINDS[kind](), **WORKERS[workers])


def run(kind, workers, seed, may_resume):
    """Each outer pass's batches. A resume is a new loader, or a load into the open iterator."""
    plan, kills = random.Random(seed), random.Random(seed)
    loader, passes = new_process(kind, workers), []
    for epoch in range(4):
        if kind == "stream":
            loader.dataset.set_epoch(epoch)
        length = plan.choice([8, 8, plan.randrange(2, 8)])
        nest_at = plan.choice([None, plan.randrange(2, 8)])
        seen, batches = [], iter(loader)
        while len(seen) < length:
            seen.append(as_lists(next(batches)))
            if len(seen) == nest_at:
                inner = [row for batch in loader for row in batch[0].tolist()]
                assert sorted(inner) == list(range(ROWS))
            if may_resume and len(seen) < length and kills.random() < 0.25:
                state = saved(loader)
                if kills.random() < 0.3:
                    next(batches)  # a step that is rolled back
                    loader.load_state_dict(state)
                    continue
                del batches
                loader = new_process(kind, workers)
                loader.load_state_dict(state)
                batches = iter(loader)
        if length == 8:
            assert next(batches, None) is None
        del batches
        if may_resume and length == 8 and kills.random() < 0.5:
            state, loader = saved(loader), new_process(kind, workers)
            loader.load_state_dict(state)
        rows = [row for batch in seen for row in batch[0]]
        assert len(set(rows)) == len(rows) == length * BATCH
        if kind == "stream":
            assert [batch[0] for batch in seen] == stream_order(epoch)[:length]
        passes.append(seen)
    assert len({tuple(seen[0][0] + seen[1][0]) for seen in passes}) == len(passes)
    return passes


@pytest.mark.parametrize(
    ("kind", "workers"),
    [
        *((kind, "none") for kind in KINDS),
        ("generator", "two"),
        ("shuffle", "persistent"),
        ("stream", "persistent"),
    ],
)
def test_a_run_with_resumes_is_the_run_without(kind, workers):
    for seed in range(12 if workers == "none" else 1):
        assert run(kind, workers, seed, True) == run(kind, workers, seed, False), seed


@pytest.mark.parametrize("dataset", [sets.Rows(ROWS), stock.TensorDataset(torch.arange(ROWS))])
@pytest.mark.parametrize("seed", range(10))
def test_ranks_that_change_lose_and_repeat_nothing(dataset, seed):
    def start(ranks):
        samplers = [stock.DistributedSampler(dataset, ranks, rank) for rank in range(ranks)]
        return [DataLoader(dataset, BATCH, sampler=sampler) for sampler in samplers]

    def rows(batch):
        return (batch[0] if isinstance(batch, list) else batch).tolist()

    plan, loaders, epoch, step = random.Random(seed), start(2), 0, 0
    for _ in range(12):
        ranks = len(loaders)
        steps = ROWS // BATCH // ranks
        stop = plan.randint(step + 1, steps)
        for rank, loader in enumerate(loaders):
            loader.sampler.set_epoch(epoch)
            got = list(map(rows, itertools.islice(loader, stop - step)))
            assert got == distributed_order(epoch, ranks, rank)[step:stop]
        state = saved(loaders[0])
        epoch, step = (epoch + 1, 0) if stop == steps else (epoch, stop)
        action = plan.choice(["leave", "resume", "change ranks"])
        if action == "leave":
            epoch, step = epoch + bool(step), 0
            continue
        if action == "change ranks":
            others = plan.choice([count for count in (1, 2, 4) if count != ranks])
            if step:
                with pytest.raises(ValueError, match=f"ranks = {ranks}"):
                    start(others)[0].load_state_dict(state)
            else:
                ranks = others
        loaders = start(ranks)
        for loader in loaders:
            loader.load_state_dict(state)
