"""The native path with a worker_init_fn, a target_transform or a collate_fn."""

import argparse
import functools
import itertools
import os
import random

import numpy as np
import pytest
import torch
from stock_datasets import cifar, compare, is_native, write_photos
from torch.utils import data as stock
from torchvision import datasets
from torchvision import transforms as v1
from worker_datasets import assert_same

from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ARGS = argparse.Namespace(base=3)
CALLS = []


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def fixed():
    return v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.ToTensor()])


def cropping():
    return v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])


# ---- worker_init_fn ----


def seed_worker(worker_id):
    seed = torch.initial_seed() % 2**32
    np.random.seed(seed)
    random.seed(seed)


def seed_with_rank(worker_id, rank):
    import numpy.random

    seed_worker(worker_id)
    numpy.random.seed(int(stock.get_worker_info().seed + rank + ARGS.base) % 1000)


def change_dataset(worker_id):
    stock.get_worker_info().dataset.transform.transforms.insert(0, v1.Grayscale(3))


@pytest.mark.parametrize(
    "init",
    [
        seed_worker,
        functools.partial(seed_with_rank, rank=1),
        np.random.seed,
        lambda worker: np.random.seed(np.random.get_state()[1][0] + worker),
    ],
)
def test_a_worker_init_fn_that_only_seeds_is_no_obstacle(photos, init):
    dataset = datasets.ImageFolder(photos, fixed())
    assert "C engine" in compare(dataset, native=True, num_workers=1, worker_init_fn=init)


@pytest.mark.parametrize(
    "init",
    [
        change_dataset,
        CALLS.append,
        lambda worker: CALLS.append(worker) or None,
        lambda worker: os.nice(worker + 1),
        lambda worker: torch.set_default_dtype(torch.float64),
        functools.partial(lambda worker, then: then(worker), then=change_dataset),
    ],
)
def test_any_other_worker_init_fn_runs(photos, init):
    dataset = datasets.ImageFolder(photos, fixed())
    assert "worker_init_fn" in compare(dataset, False, 0, num_workers=1, worker_init_fn=init)


def test_ranks_that_a_worker_init_fn_tells_apart_draw_apart(photos):
    def first_image(rank):
        torch.manual_seed(0)
        dataset = stock.Subset(datasets.ImageFolder(photos, cropping()), [0, 0])
        sampler = stock.DistributedSampler(dataset, 2, rank)
        init = functools.partial(seed_with_rank, rank=rank)
        return next(iter(DataLoader(dataset, sampler=sampler, num_workers=1, worker_init_fn=init)))[
            0
        ]

    assert torch.equal(first_image(0), first_image(0))
    assert not torch.equal(first_image(0), first_image(1))


# ---- target_transform and collate_fn ----


def describe(samples):
    images, labels = zip(*samples, strict=True)
    info = stock.get_worker_info()
    return [torch.stack(images), torch.tensor(labels), torch.tensor(info.id if info else -1)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("collate_fn", [None, describe])
def test_python_steps_run_on_native_samples(photos, tmp_path, monkeypatch, workers, collate_fn):
    parts = [datasets.ImageFolder(photos, fixed(), float), cifar(tmp_path, fixed())]
    parts[1].target_transform = lambda label: label / 2
    dataset = stock.Subset(stock.ConcatDataset(parts), range(len(parts[0]) + 3))
    compare(dataset, native=True, num_workers=workers, collate_fn=collate_fn)
    loader = DataLoader(dataset, 4, num_workers=workers, collate_fn=collate_fn)
    monkeypatch.setattr("PIL.Image.open", np.zeros)
    monkeypatch.setattr("feedline.torch._native.datasets.check_function", lambda *_: None)
    assert sum(len(batch[0]) for batch in loader) == len(dataset)


def test_a_collate_fn_may_take_images_of_different_sizes(photos):
    dataset = datasets.ImageFolder(photos, v1.PILToTensor())
    loader = DataLoader(dataset, 4, collate_fn=list)
    assert is_native(loader)
    theirs = stock.DataLoader(dataset, 4, collate_fn=list)
    torch.testing.assert_close(list(loader), list(theirs), rtol=0, atol=0)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_native_samples_draw_anew_resume_and_follow_a_change(photos, workers):
    def make():
        torch.manual_seed(0)
        return DataLoader(datasets.ImageFolder(photos, cropping(), str), 2, **workers)

    loader = make()
    first, batches = list(loader), iter(loader)
    head = list(itertools.islice(batches, 2))
    state, rest = loader.state_dict(), list(batches)
    assert not torch.equal(first[0][0], head[0][0])
    resumed = make()
    resumed.load_state_dict(state)
    assert_same(list(resumed), rest)
    resumed.dataset.transform.transforms[0].size = (8, 8)
    assert next(iter(resumed))[0].shape == (2, 3, 8, 8)


def test_explain_lists_every_obstacle(photos):
    steps = [v1.RandomPerspective(), v1.Lambda(np.asarray), v1.Normalize(0, 1)]
    dataset = datasets.ImageFolder(photos, v1.Compose(steps), loader=print)
    loader = DataLoader(dataset, num_workers=1, worker_init_fn=change_dataset, collate_fn=list)
    reasons = loader.explain().splitlines()[0].split("; ")
    names = ["change_dataset", "loader of its own", "RandomPerspective", "Lambda"]
    assert all(name in reason for name, reason in zip(names, reasons, strict=True))
