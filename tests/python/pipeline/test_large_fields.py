"""A Python function's large fields, which cross without the GIL or without a copy."""

import numpy as np
import pytest

import feedline as fl
from feedline import ops

ROWS, SIZE = 12, 300_000
NUMBERS = np.random.default_rng(0).integers(0, 200, (ROWS, SIZE), np.uint8)


def rows_of(data, field="x", **options):
    batches = list(fl.Loader(data.batch(4), **options))
    return np.concatenate([batch[field] for batch in batches])


def same(sample):
    return sample


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x + 1,
        lambda x: np.add(x, 1, out=x),
        lambda x: x[7:],
        lambda x: x[::-1],
        lambda x: x[1:-3].view(np.int32),
        lambda x: np.frombuffer(x.tobytes(), np.uint8),
    ],
)
def test_any_view_of_an_input_may_be_returned(change, is_last, threads):
    data = fl.arrays(x=NUMBERS).map(lambda s: {"x": change(s["x"])})
    expected = [change(row.copy()) for row in NUMBERS]
    assert np.array_equal(rows_of(data if is_last else data.map(same), threads=threads), expected)


def test_one_input_may_become_two_fields():
    data = fl.arrays(x=NUMBERS).map(lambda s: {"x": s["x"], "y": s["x"][5:]})
    assert np.array_equal(rows_of(data), NUMBERS)
    assert np.array_equal(rows_of(data, "y"), NUMBERS[:, 5:])


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[3:], memoryview])
@pytest.mark.parametrize("make", [lambda x: x, np.copy])
def test_kept_arrays_are_the_functions_own(make, keep):
    kept = []

    def remember(sample):
        sample["x"] = make(sample["x"])
        kept.append(keep(sample["x"]))
        return sample

    def spoil(sample):
        assert np.array_equal(np.asarray(kept[-1])[-9:], sample["x"][-9:])
        np.asarray(kept[-1])[:] = 255
        return sample

    assert np.array_equal(rows_of(fl.arrays(x=NUMBERS).map(remember, spoil), threads=1), NUMBERS)
    assert all((np.asarray(each) == 255).all() for each in kept)


def test_a_reused_array_is_copied_before_another_call_writes_to_it():
    scratch = np.zeros(8 * SIZE, np.uint8)

    def stamp(sample):
        scratch[-1] = sample["x"]
        return {"x": scratch}

    data = fl.arrays(x=np.arange(48)).map(stamp).map(lambda s: {"x": s["x"][-1]})
    assert rows_of(data, threads=4).tolist() == list(range(48))


@pytest.mark.parametrize("mode", ["thread", "process"])
def test_bytes_and_text_stay_what_they_are(mode):
    def function(sample):
        assert (type(sample["a"]), type(sample["t"])) == (bytes, str)
        return sample | {"b": sample["a"], "c": sample["a"][1:], "x": sample["x"] + 1}

    blobs = [row.tobytes() for row in NUMBERS]
    data = fl.arrays(a=blobs, t=["é" * i for i in range(ROWS)], x=NUMBERS).map(function, mode=mode)
    with fl.Loader(data.batch(ROWS), threads=1) as loader:
        batch = loader.peek()
    assert batch["a"] == batch["b"] == blobs
    assert batch["c"] == [blob[1:] for blob in blobs]
    assert batch["t"] == ["é" * i for i in range(ROWS)]
    assert np.array_equal(batch["x"], NUMBERS + 1)


def test_an_operation_reads_what_a_function_passed_on():
    images = NUMBERS.reshape(ROWS, 250, 400, 3)
    data = fl.arrays(image=images).map(same, ops.random_horizontal_flip(p=1))
    assert np.array_equal(rows_of(data, "image"), images[:, :, ::-1])
