"""Python functions of batches, in the loop and ahead of it."""

import hashlib
import random
import threading
import time
import traceback
import types
import weakref

import numpy as np
import pytest

import feedline as fl
from feedline import ops

both_modes = pytest.mark.parametrize("mode", ["thread", "ahead"])


def batches(size=4):
    return fl.arrays(x=np.arange(12)).batch(size)


def same(batch):
    return batch


def test_by_default_a_function_may_depend_on_anything():
    local, loop = threading.local(), {"step": 0, "calls": 0}
    local.value = "the loop's"

    def function(batch):
        loop["calls"] += 1
        return {"seen": (loop["step"], loop["calls"], local.value)}

    data = batches().map(function).rename(seen="y")
    assert "function: Python, on whole batches, when the loop takes one" in data.explain()
    for step, batch in enumerate(fl.Loader(data, threads=2, prefetch=3)):
        assert batch["y"] == (step, step + 1, "the loop's")
        time.sleep(0.01)
        loop["step"] += 1


def test_a_declared_function_runs_ahead_on_the_loaders_threads():
    threads, has_run_ahead = [], threading.Event()

    def function(batch):
        threads.append(threading.current_thread())
        if batch["x"][0] == 8:
            has_run_ahead.set()
        return batch

    data = batches().map(function, mode="ahead").map(lambda b: {"y": threading.current_thread()})
    assert "function: Python, on whole batches, ahead of the loop" in data.explain()
    for batch in fl.Loader(data, threads=2, prefetch=3):
        assert has_run_ahead.wait(30) and batch["y"] is threading.current_thread()
    assert len(threads) == 3 and threading.current_thread() not in threads


def test_ahead_cannot_follow_the_loop():
    with pytest.raises(ValueError, match="before it to have it too"):
        batches().map(same).map(same, mode="ahead")


def _from_global_generators():
    return random.random(), np.random.rand()


def draw(batch, rng):
    return {"draws": [*batch.get("draws", ()), (rng.random(), *_from_global_generators())]}


@both_modes
@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("is_stream", [False, True])
def test_the_draws_are_those_of_version_1(mode, threads, is_stream):
    def expected(position, occurrence):
        label = ("draw", 7, 2, position, occurrence, *([1] if is_stream else []))
        digest = hashlib.blake2b(repr(label).encode(), digest_size=8).digest()
        key = int.from_bytes(digest, "little")
        return (
            np.random.Generator(np.random.Philox(key=key)).random(),
            random.Random(key).random(),
            np.random.RandomState([key & 0xFFFFFFFF, key >> 32, 1]).rand(),
        )

    class Items:
        def __iter__(self):
            return iter(range(12))

    source = fl.from_python(Items(), sharded=False) if is_stream else fl.arrays(x=np.arange(12))
    data = source.batch(2).map(draw, mode=mode).keep("draws").map(draw, mode=mode)
    before = random.getstate()
    with fl.Loader(data, seed=7, threads=threads, rank=1, world_size=2, uneven="exact") as loader:
        loader.set_epoch(2)
        found = [batch["draws"] for batch in loader]
    positions = (0, 2, 4) if is_stream else (2, 6, 10)
    assert found == [[expected(at, 0), expected(at, 1)] for at in positions]
    assert random.getstate() == before


@both_modes
@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_arrives_as_it_is_at_its_batch(mode, kind):
    error = kind("mine")

    def fails(batch):
        if batch["x"][0] == 8:
            raise error
        return batch

    loader, seen = fl.Loader(batches().map(fails, mode=mode), on_error="skip", threads=2), []
    with pytest.raises(kind) as caught:
        seen.extend(int(batch["x"][0]) for batch in loader)
    assert (caught.value, seen, loader.step) == (error, [0, 4], 2)
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fails"


@both_modes
def test_rename_and_keep_move_any_object(mode):
    thing = threading.Lock()
    parts = [fl.arrays(x=np.arange(2))] * 2
    data = fl.mix(parts).batch(4).map(lambda b: {"a": thing, "b": {"c": [1]}, "d": 1}, mode=mode)
    data = data.rename(a="b", b="a").keep("a", "b", "__id__")
    assert data.explain().count("native, on whole batches") == 2
    batch = fl.Loader(data).peek()
    assert batch.keys() == {"a", "b", "__id__", "__valid__", "__source__"}
    assert batch["b"] is thing and batch["a"] == {"c": [1]}
    with pytest.raises(ValueError, match="keep: the batch has no field 'z'"):
        fl.Loader(batches().map(same, mode=mode).keep("z")).peek()
    with pytest.raises(ValueError, match="two fields would be named 'x'"):
        fl.Loader(batches().map(lambda b: b | {"y": 1}, mode=mode).rename(y="x")).peek()


@both_modes
def test_padding_may_follow_a_function(mode):
    def tokens(batch):
        return {"input_ids": [np.arange(1, n + 1) for n in batch["x"]], "note": {"a": 1}}

    batch = fl.Loader(batches(3).map(tokens, ops.pad_tokens(0), mode=mode)).peek()
    assert batch["input_ids"].tolist() == [[0, 0], [1, 0], [1, 2]]
    assert (batch["note"], batch["__id__"].tolist()) == ({"a": 1}, [0, 1, 2])


def test_mixup_after_a_function_is_the_same_in_both_modes():
    images = np.random.default_rng(0).random((4, 3, 2, 2), np.float32)
    given = images.copy()

    def run(mode, seed=0, image=given):
        data = batches().map(lambda b: {"image": image, "label": b["x"] % 4}, mode=mode)
        return list(fl.Loader(data.map(ops.mixup(num_classes=4)), seed=seed))

    results = run("thread")
    for one, other in zip(results, run("ahead"), strict=True):
        assert np.array_equal(one["image"], other["image"])
        assert np.allclose(one["image"], np.tensordot(one["label"], images, 1), atol=1e-6)
    assert len({batch["label"].tobytes() for batch in results + run("ahead", seed=1)}) == 6
    assert np.array_equal(given, images)
    with pytest.raises(ValueError, match=r"mixup: .*'image' as one array"):
        run("ahead", image=given[:3])


def test_operations_before_a_function_are_part_of_collating():
    data = fl.arrays(x=np.arange(3)).map(lambda s: {"ids": np.arange(s["x"])}).batch(3)
    data = data.map(ops.pad_tokens(0, fields="ids"), same)
    assert fl.Loader(data).peek()["ids"].shape == (3, 2)
    with pytest.raises(ValueError, match="works on one sample"):
        data.map(ops.resize(4))


def test_results_that_were_never_taken_are_freed():
    class Result:
        pass

    made = weakref.WeakSet()

    def function(batch):
        made.add(result := Result())
        return {"result": result}

    with fl.Loader(batches(1).map(function, mode="ahead"), threads=2, prefetch=4) as loader:
        assert next(iter(loader))["result"] in made
    assert not made


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda kept: kept["out"], lambda x: x),
        (lambda kept: kept["out"][:], lambda x: x),
        (lambda kept: kept, lambda x: x["out"]),
        (lambda kept: [(kept["out"],)], lambda x: x[0][0]),
        (lambda kept: types.SimpleNamespace(**kept), lambda x: x.out),
    ],
)
def test_a_function_that_runs_ahead_may_reuse_its_output(wrap, unwrap):
    kept = {}

    def function(batch):
        kept.setdefault("out", batch["x"])[...] = batch["x"]
        return {"x": wrap(kept)}

    results = list(fl.Loader(batches().map(function, mode="ahead"), threads=1))
    assert [unwrap(each["x"]).tolist() for each in results] == np.arange(12).reshape(3, 4).tolist()


def test_arrays_that_a_function_lets_go_of_are_not_copied():
    def function(batch):
        batch["y"] = (batch["x"] + 1)[1:]
        return batch | {"places": [batch[name].ctypes.data for name in "xy"]}

    for batch in fl.Loader(batches().map(function, mode="ahead")):
        assert [batch[name].ctypes.data for name in "xy"] == batch["places"]


def test_results_made_ahead_count_against_the_memory_limit():
    calls = []

    def function(batch):
        calls.append(None)
        return batch | {"more": [{"a": np.zeros(2 << 20, np.uint8)}, bytes(2 << 20)]}

    data = fl.arrays(x=np.arange(64)).batch(1).map(function, mode="ahead")
    with fl.Loader(data, threads=1, prefetch=32, memory_limit=16 << 20) as loader:
        rest = iter(loader)
        next(rest)
        time.sleep(0.3)
        assert len(calls) <= 6  # the one that was taken, four that fit, and one that tips it over
