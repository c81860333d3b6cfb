"""Python functions as steps."""

import functools
import gc
import signal
import threading
import weakref

import numpy as np
import pytest
from frameworks import optional
from PIL import Image
from pipelines import MEAN, STD, contents, noise, numbers

import feedline as fl
from feedline import ops

torch = optional("torch")


@pytest.mark.frameworks
def test_a_function_may_return_any_kind_of_field():
    def describe(sample):
        row = int(sample["__id__"])
        return {
            "int": row,
            "float": row / 2,
            "bool": row > 0,
            "strided": np.arange(6, dtype=">i2").reshape(2, 3).T,
            "tensor": torch.full((2,), row, dtype=torch.bfloat16),
            "picture": Image.fromarray(noise(2, 3)),
            "empty": np.zeros((0, 4)),
            "text": "é" * row,
            "bytes": b"\0" * row,
            "ragged": list(range(row)),
            "maybe": row or None,
        }

    batch = fl.Loader(numbers(2).map(describe).batch(2), output="torch").peek()
    arrays = {
        name: (value.dtype, tuple(value.shape))
        for name, value in batch.items()
        if isinstance(value, torch.Tensor)
    }
    assert arrays == {
        "int": (torch.int64, (2,)),
        "float": (torch.float64, (2,)),
        "bool": (torch.bool, (2,)),
        "strided": (torch.int16, (2, 3, 2)),
        "tensor": (torch.bfloat16, (2, 2)),
        "picture": (torch.uint8, (2, 2, 3, 3)),
        "empty": (torch.float64, (2, 0, 4)),
        "__id__": (torch.int64, (2,)),
        "__valid__": (torch.bool, (2,)),
    }
    assert batch["strided"][1].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert batch["tensor"].tolist() == [[0, 0], [1, 1]]
    assert [batch[name] for name in ("text", "bytes", "ragged", "maybe")] == [
        ["", "é"],
        [b"", b"\0"],
        [[], [0]],
        [None, 1],
    ]


def test_a_function_may_keep_a_memoryview_of_what_it_returns():
    rows = np.repeat(np.arange(8, dtype=np.uint8)[:, None], 1 << 15, axis=1)
    kept = {}

    def through_view(sample):
        view = kept[int(sample["x"][0])] = memoryview(sample["x"])
        return {"x": np.frombuffer(view, np.uint8)}

    list(fl.Loader(fl.arrays(x=rows).map(through_view).batch(2), threads=0))
    assert [kept[row][-1] for row in range(8)] == list(range(8))


def test_a_function_cannot_change_the_source_and_may_keep_its_sample():
    source, kept = np.zeros((4, 3)), []

    def scribble(sample):
        sample["x"] += sample["__id__"]
        kept.append(sample["x"])
        return sample

    list(fl.Loader(fl.arrays(x=source).map(scribble).batch(2), threads=0))
    assert not source.any()
    assert [row.tolist() for row in kept] == [[row] * 3 for row in range(4)]


def test_native_operations_go_on_after_a_function():
    images = np.stack([noise(9, 9, seed) for seed in range(3)])
    steps = ops.random_crop(4), ops.normalize(MEAN, STD)
    negated = fl.arrays(image=images).map(lambda sample: {"image": ~sample["image"]}, *steps)
    expected = fl.arrays(image=~images).map(*steps)
    assert contents(fl.Loader(negated.batch(3), seed=0)) == contents(
        fl.Loader(expected.batch(3), seed=0)
    )


def draw(name, sample, rng):
    return sample | {name: rng.random(len(sample["x"]) if np.ndim(sample["x"]) else None)}


@pytest.mark.parametrize("on_batches", [False, True])
def test_every_seed_epoch_place_and_step_has_its_own_generator(on_batches):
    steps = functools.partial(draw, "a"), functools.partial(draw, "b")
    data = numbers(1).select([0] * 20)
    data = data.batch(4).map(*steps) if on_batches else data.map(*steps).batch(4)

    def values(seed):
        loader = fl.Loader(data, seed=seed)
        return [v for _ in range(3) for batch in loader for name in "ab" for v in batch[name]]

    assert values(0) == values(0)
    assert len({*values(0), *values(1)}) == 2 * 3 * 20 * 2


@pytest.mark.frameworks
def test_a_function_after_batch_gets_whole_batches():
    data = numbers(5).batch(3).map(lambda batch: {"sum": batch["x"][::-1].cumsum()[::-1], "n": 1})
    loader = fl.Loader(data.keep("sum"), output="torch", as_tuple=("sum", "__id__"))
    assert [(x.tolist(), rows.tolist()) for x, rows in loader] == [
        ([3, 3, 2], [0, 1, 2]),
        ([7, 4], [3, 4]),
    ]


def test_an_operation_that_draws_nothing_may_follow_batch():
    data = fl.arrays(image=noise(4, 4)[None])
    assert contents(fl.Loader(data.batch(1).map(ops.to_tensor()))) == contents(
        fl.Loader(data.map(ops.to_tensor()).batch(1))
    )


def test_a_loader_without_batches_yields_samples():
    assert [(sample["x"], sample["x"].ndim) for sample in fl.Loader(numbers(3))] == [
        (row, 0) for row in range(3)
    ]


@pytest.mark.parametrize("threads", [0, 2])
def test_an_exception_is_the_cause_of_the_sample_error(threads):
    def divide(sample):
        return {"x": 1 // (int(sample["x"]) - 2)}

    with pytest.raises(fl.SampleError, match="stage map: divide: ZeroDivisionError") as caught:
        list(fl.Loader(numbers(9).map(divide).batch(4), threads=threads))
    assert caught.value.id == 2
    assert caught.value.__cause__.__traceback__.tb_next is not None
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("exception", [KeyboardInterrupt, SystemExit, MemoryError])
def test_what_is_no_fault_of_the_sample_is_never_skipped(exception):
    def stop(sample):
        raise exception

    with pytest.raises(exception):
        list(fl.Loader(numbers(4).map(stop).batch(2), on_error="skip"))


def test_a_function_that_returns_no_dict_is_never_skipped():
    with pytest.raises(fl.SampleError, match="returned NoneType; return a dict"):
        list(fl.Loader(numbers(4).map(lambda sample: None).batch(2), on_error="skip"))


def test_no_threads_means_the_calling_thread():
    data = numbers(4).map(lambda sample: {"thread": threading.get_native_id()}).batch(4)
    assert set(fl.Loader(data, threads=0).peek()["thread"]) == {threading.get_native_id()}
    assert threading.get_native_id() not in fl.Loader(data, threads=1).peek()["thread"]


def test_a_function_that_leads_back_to_its_loader_is_collected():
    class Trainer:
        def __init__(self):
            self.loader = fl.Loader(numbers(1).map(self.step).batch(1), threads=0)

        def step(self, sample):
            return sample

    trainer = Trainer()
    list(trainer.loader)
    reference = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert reference() is None


def test_the_engines_threads_are_ordinary_python_threads():
    local, handles = threading.local(), []

    class Handle:
        pass

    def step(sample):
        if not hasattr(local, "handle"):
            local.handle = Handle()
            handles.append(weakref.ref(local.handle))
        return {"blocked": len(signal.pthread_sigmask(signal.SIG_BLOCK, []))}

    with fl.Loader(numbers(100).map(step).batch(100), threads=2) as loader:
        assert not loader.peek()["blocked"].any()
    assert [handle() for handle in handles] in ([None], [None, None])
