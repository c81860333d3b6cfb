"""Finding and seeding the random generators that a dataset or a callable holds."""

import functools
import random
import types

import numpy as np
import pytest
from frameworks import optional

from feedline._pipeline.generators import find_generators, reseed
from feedline._pipeline.objects import walk

torch = optional("torch")

NAMED = np.random.default_rng(0)
UNNAMED = np.random.default_rng(0)
helpers = types.ModuleType("helpers")
helpers.rng = random.Random(0)

KINDS = [
    lambda: random.Random(0),
    lambda: np.random.default_rng(0),
    lambda: np.random.Generator(np.random.Philox(0)),
    lambda: np.random.Generator(np.random.MT19937(0)),
    lambda: np.random.RandomState(0),
    lambda: np.random.RandomState(np.random.PCG64(0)),
    pytest.param(lambda: torch.Generator().manual_seed(0), marks=pytest.mark.frameworks),
]


def draw(generator):
    if isinstance(generator, torch.Generator):
        return torch.randn(1, generator=generator, dtype=torch.float64).item()
    if isinstance(generator, random.Random):
        return generator.gauss(0, 1)
    return generator.standard_normal()


class Holder:
    def __init__(self, held):
        self.held = held

    def __getitem__(self, row):
        return row


class Slotted:
    __slots__ = ("empty", "held")

    def __init__(self, held):
        self.held = held


def jitter():
    return [NAMED.random() for _ in range(2)]


class Jittered:
    def __getitem__(self, row):
        return jitter()


@pytest.mark.parametrize(
    "hold",
    [
        Holder,
        Slotted,
        lambda g: Holder({"steps": [(Holder(g), Holder(g))]}),
        lambda g: lambda: g,
        lambda g: lambda rng=g: rng,
        lambda g: functools.partial(print, end=g),
        lambda g: Holder(g).__getitem__,
        lambda g: Holder(g.uniform),
        lambda g: type("Child", (type("Base", (), {"rng": g}),), {})(),
        lambda g: Holder([Holder(None) for _ in range(999)] + [Holder(g)]),
    ],
)
@pytest.mark.parametrize("make", [KINDS[0], KINDS[1], KINDS[4]])
def test_a_generator_is_found_once_wherever_it_is_held(hold, make):
    generator = make()
    assert find_generators(hold(generator)) == [generator]


def test_only_the_globals_that_the_code_names_are_found():
    assert find_generators(Jittered()) == [NAMED]
    assert find_generators(lambda: 2 * helpers.rng.random()) == [helpers.rng]


def test_the_global_generators_and_the_system_s_are_left_out():
    assert find_generators(Holder([random.random, np.random.rand, random.SystemRandom()])) == []


@pytest.mark.frameworks
def test_pytorchs_global_generator_is_left_out():
    own = torch.Generator()
    assert find_generators(Holder([torch.default_generator, own])) == [own]


def test_a_large_dataset_s_rows_are_not_walked():
    rows = Holder([{"path": str(row), "boxes": [[row]]} for row in range(100_000)])
    assert len(list(walk({"rows": rows}, through_code=True))) < 50


@pytest.mark.parametrize("make", KINDS)
def test_the_draws_depend_on_the_key_and_the_place_alone(make):
    generators = [make(), make()]

    def draws(key):
        reseed(generators, key)
        return [draw(generator) for generator in generators]

    keys = [0, 1, 2**32, 2**64 - 1]
    first = [draws(key) for key in keys]
    assert len({value for pair in first for value in pair}) == 8
    assert [draws(key) for key in reversed(keys)] == first[::-1]
