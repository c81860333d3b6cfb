"""Python code that draws from the global generators, or from one that it holds."""

import random
import sys
import time
from itertools import islice

import numpy as np
import pytest
from frameworks import optional
from pipelines import numbers

import feedline as fl

torch = optional("torch")

LIBRARY = {"numpy": np.random.rand, "random": random.random, "torch": lambda: float(torch.rand(()))}


def seed_all():
    np.random.seed(0), random.seed(0)
    if "torch" in sys.modules:
        torch.manual_seed(0)


def step_with(draw):
    def step(sample):
        time.sleep(0.0001)
        return sample | {"draw": draw()}

    return step


class Items:
    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        return ({"draw": self.draw()} for _ in range(48))


class Rows:
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 48

    def __getitem__(self, row):
        return {"draw": self.draw()}


def on_batches(draw):
    return lambda batch: {"draw": np.array([draw() for _ in batch["x"]])}


PLACES = {
    "thread": lambda draw: numbers(48).map(step_with(draw)).batch(4),
    "process": lambda draw: numbers(48).map(step_with(draw), mode="process").batch(4),
    "batch": lambda draw: numbers(48).batch(4).map(on_batches(draw)),
    "dataset": lambda draw: fl.from_python(Rows(draw)).batch(4),
    "iterable": lambda draw: fl.from_python(Items(draw)).batch(4),
}


def draws(batches):
    return [float(draw) for batch in batches for draw in batch["draw"]]


def check(make, in_loop=lambda: None):
    """Two epochs of distinct draws, the same with any threads and after a resume."""
    runs = []
    for threads in (0, 3):
        with fl.Loader(make(), seed=4, threads=threads) as loader:
            runs.append(draws(batch for _ in range(2) for batch in loader if not in_loop()))
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 96
    with fl.Loader(make(), seed=4) as first, fl.Loader(make()) as second:
        head = draws(islice(first, 5))
        second.load_state_dict(first.state_dict())
        assert head + draws(second) + draws(second) == runs[0]


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize(
    "library", ["numpy", "random", pytest.param("torch", marks=pytest.mark.frameworks)]
)
@pytest.mark.parametrize("place", PLACES)
def test_global_draws_repeat_and_leave_the_loops_alone(place, library):
    draw, own = LIBRARY[library], []
    seed_all()
    expected = [draw() for _ in range(49)]
    seed_all()
    check(lambda: PLACES[place](draw), lambda: own.append(draw()))
    assert [*own, draw()] == expected


def test_a_step_that_is_known_to_draw_does_not_hide_another():
    def known(sample):
        time.sleep(0.002 + random.random() / 1000)
        return sample

    def first_batch():
        data = numbers(48).map(known).map(step_with(random.random)).batch(4)
        with fl.Loader(data, seed=0, threads=4) as loader:
            return draws([loader.peek()])

    assert len({tuple(first_batch()) for _ in range(8)}) == 1


class Lazy:
    generator = None

    def __call__(self):
        if self.generator is None:
            self.generator = np.random.default_rng()
        return self.generator.random()


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize(
    "make", [lambda: np.random.default_rng(0).random, lambda: random.Random().random, Lazy]
)
@pytest.mark.parametrize("place", ["thread", "process", "dataset", "iterable"])
def test_a_generator_that_the_code_holds_does_not_repeat(place, make):
    check(lambda: PLACES[place](make()))


@pytest.mark.frameworks
def test_albumentations_does_not_repeat(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")

    def make():
        transform = albumentations.Compose([albumentations.GaussNoise(p=1)])
        image = np.full((4, 4, 3), 0.5, np.float32)
        return PLACES["dataset"](lambda: transform(image=image)["image"].sum(dtype=float))

    check(make)


def rarely(sample):
    return {"draw": np.random.rand() if sample["x"] == 399 else 0.0}


def test_a_draw_for_one_late_sample_is_no_surprise():
    def last_draw():
        with fl.Loader(numbers(400).map(rarely).batch(8), seed=0) as loader:
            return draws(batch for batch in loader if not time.sleep(0.001))[-1]

    assert last_draw() == last_draw() != 0


def test_code_that_draws_nothing_runs_once_and_ahead():
    calls = []
    data = numbers(12).map(lambda sample: calls.append(1) or sample).batch(4)
    with fl.Loader(data, threads=1, prefetch=3) as loader:
        batches = iter(loader)
        next(batches)
        deadline = time.monotonic() + 30
        while len(calls) < 12 and time.monotonic() < deadline:
            time.sleep(0.001)
        assert len(calls) == 12
        list(batches)
    assert len(calls) == 12


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize("make", [lambda: np.random.rand, lambda: np.random.default_rng(0).random])
@pytest.mark.parametrize("place", ["thread", "process", "dataset"])
def test_cache_refuses_what_was_drawn_and_keeps_none_of_it(place, make):
    for _ in range(2):
        data = (
            fl.Dataset(PLACES[place](make())._node.inputs[0]).cache(key=f"{place} draws").batch(4)
        )
        refusal = pytest.raises(fl.SampleError, match="draws at random.*put cache")
        with fl.Loader(data, on_error="skip") as loader, refusal:
            loader.peek()


@pytest.mark.usefixtures("forking")
def test_cache_takes_code_whose_generator_is_not_used():
    dataset = Rows(lambda: 1.0)
    dataset.generator = np.random.default_rng(0)
    with fl.Loader(fl.from_python(dataset).cache().batch(4)) as loader:
        assert draws(loader) == [1.0] * 48


def test_a_random_filter_on_a_table_is_refused():
    with pytest.raises(ValueError, match="draws at random.*split"):
        numbers(9).filter(lambda sample: random.random() < 0.5)


def test_an_endless_timeout_waits_for_the_call_in_progress():
    def slow(sample):
        time.sleep(0.02)
        return sample | {"draw": np.random.rand()}

    with fl.Loader(numbers(12).map(slow), threads=2, timeout=float("inf")) as loader:
        assert len(list(loader)) == 12
