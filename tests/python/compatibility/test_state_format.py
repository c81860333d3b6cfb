"""Version 1 of the saved state. A state is only worth what it leads to, so the orders and the
random draws of a seed are part of it. These values can never change."""

import hashlib

import numpy as np
import pytest
from pipelines import ids

import feedline as fl
from feedline import ops

ROWS = 100


def source():
    rows, ys, xs = np.mgrid[:ROWS, :12, :16]
    image = np.stack([rows, ys, xs], axis=-1).astype(np.uint8)
    return fl.arrays(image=image, label=np.arange(ROWS) ** 2 % 5)


def raw_draw(sample, rng):
    return sample | {"draw": np.uint64(rng.bit_generator.random_raw())}


def raw_batch_draw(batch, rng):
    return batch | {"batch_draw": np.uint64(rng.bit_generator.random_raw())}


DATASETS = {
    "sequential": source,
    "shuffle": lambda: source().shuffle(),
    "small shuffle": lambda: source().select(range(30)).shuffle(),
    "weighted": lambda: source().weighted(np.arange(ROWS) / 7),
    "urn": lambda: source().weighted(np.arange(ROWS) / 7, 50, replacement=False),
    "balanced": lambda: source().balanced("label"),
    "split": lambda: fl.concat(source().split([0.7, 0.3], seed=3, stratify="label")[::-1]),
}

# The length, the fingerprint, the next ids, and a digest of the rest of the epoch.
RECORDED = {
    "sequential": (100, "ac6439e66306a023", [8, 9, 10, 11], "d514504a34f36e71"),
    "shuffle": (100, "f7e56187fecb52d5", [10, 93, 24, 58], "3df0ec28b9798737"),
    "small shuffle": (30, "ac3cd6c1d04eec83", [12, 8, 9, 16], "2561554b9d7bf148"),
    "weighted": (100, "16e69a6ed272a006", [79, 32, 86, 47], "54dddcff45102db9"),
    "urn": (50, "d4d764fd9add5c6c", [60, 51, 28, 77], "7706a3c012911245"),
    "balanced": (100, "7cbab8e998956ee0", [25, 76, 91, 15], "97bbba79f82ecd2c"),
    "split": (100, "84d792e7f48a046c", [35, 37, 39, 43], "2d043df308c694a8"),
}


def loader_of(name, **options):
    steps = (
        ops.random_crop((10, 14), padding=1),
        ops.random_resized_crop(8, interpolation="nearest"),
        ops.random_horizontal_flip(),
        raw_draw,
    )
    data = DATASETS[name]().map(*steps).batch(4).map(raw_batch_draw)
    return fl.Loader(data, seed=2026, **options)


def digest(batches):
    values = (batch[name].tobytes() for batch in batches for name in sorted(batch))
    return hashlib.sha256(b"".join(values)).hexdigest()[:16]


def state_of(name):
    length, fingerprint = RECORDED[name][:2]
    start = {"version": 1, "seed": 2026, "epoch": 3, "position": 8}
    return start | {"length": length, "fingerprint": fingerprint}


@pytest.mark.parametrize("name", DATASETS)
def test_a_stored_state_leads_to_the_same_batches(name):
    loader = loader_of(name)
    loader.load_state_dict(state_of(name))
    batches = list(loader)
    assert (ids(batches[:1]), digest(batches)) == RECORDED[name][2:]


def test_a_stored_state_with_fixed_steps():
    loader = loader_of("shuffle", steps_per_epoch=40)
    loader.load_state_dict(state_of("shuffle") | {"step": 2, "origin": 480})
    assert digest(list(loader)) == "3ed1d2bf07c2cd79"


def test_substitutes():
    def odd_rows_only(sample):
        return {"x": 1 // int(sample["__id__"] % 2)}

    data = source().select(range(12)).map(odd_rows_only).batch(12)
    batch = fl.Loader(data, seed=2026, on_error="replace").peek()
    assert batch["__id__"][::2].tolist() == [9, 5, 5, 7, 5, 3]
