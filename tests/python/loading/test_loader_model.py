"""Random programs lose and repeat nothing. test_ray.py does the same for Ray's loader."""

import functools
import random

import numpy as np
import pytest
from loader_model import Run
from numbered_shards import numbered, write_shards

import feedline as fl

ROWS = 23


def draw(sample, rng):
    return sample | {"draw": rng.random()}


def draw_globally(sample):
    return sample | {"draw": np.random.rand()}


class Rows:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return {"x": row, "draw": self.epoch + random.random()}


class Items:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        for row in random.Random(self.epoch).sample(range(ROWS), ROWS):
            yield {"x": row, "draw": random.random()}


def rows():
    return fl.arrays(x=np.arange(ROWS)).shuffle()


TABLES = {
    "native": rows,
    "rng": lambda: rows().map(draw),
    "global draws": lambda: rows().map(draw_globally),
}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", TABLES)
def test_a_table(name, seed):
    Run(TABLES[name](), functools.partial(fl.Loader, threads=seed % 3), seed).go(25)


@pytest.mark.parametrize("seed", range(4))
def test_a_python_dataset(seed):
    make = functools.partial(fl.Loader, threads=seed % 2)
    Run(fl.from_python(Rows()).shuffle(), make, seed, world_sizes=(1, 2)).go(15)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("name", ["iterable", "shards"])
def test_a_stream(name, seed, tmp_path):
    if name == "iterable":
        data = fl.from_python(Items())
    else:
        data = numbered(write_shards(tmp_path, [9, 3, 11]), stream=True).rename(cls="x")
    make = functools.partial(fl.Loader, threads=seed % 3)
    Run(data.shuffle(6), make, seed, world_sizes=(1,)).go(25)


@pytest.mark.frameworks
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:the checkpoint is from inside")
def test_lightnings_loader(seed):
    from feedline.lightning import Loader

    run = Run(TABLES["rng"](), Loader, seed)
    run.go(25)


@pytest.mark.frameworks
@pytest.mark.parametrize("seed", range(4))
def test_accelerates_loader(seed):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    from feedline.accelerate import Loader

    try:
        make = functools.partial(Loader, accelerator=Accelerator(cpu=True))
        Run(TABLES["rng"](), make, seed).go(25)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
