"""fl.from_python and Dataset.map(fn, mode="process")."""

import collections
import gc
import multiprocessing
import os
import pickle
import random
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import worker_datasets as sets
from frameworks import optional
from PIL import Image
from worker_datasets import assert_same

import feedline as fl
from feedline import ops

torch = optional("torch")

Point = collections.namedtuple("Point", ["x", "y"])


@pytest.fixture(autouse=True)
def no_earlier_workers():
    """An earlier test's traceback may keep its loader alive."""
    if multiprocessing.active_children():
        gc.collect()


def read(data, **options):
    with fl.Loader(data, **{"seed": 0} | options) as loader:
        return list(loader)


def values(batches, name="value"):
    return [value for batch in batches for value in batch[name]]


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


def jitter(sample, rng):
    sample["image"] += rng.integers(9, dtype=np.uint8)
    return sample | {"text": f"row {sample['__id__']}", "object": [None], "empty": np.zeros((0, 2))}


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([1, 2], {"value": np.array([1, 2])}),
        (["a", "b"], {"value": ["a", "b"]}),
        ([[1], [2, 3]], {"value": [[1], [2, 3]]}),
        ([(1.5, b"a"), (2.5, b"b")], {"0": np.array([1.5, 2.5]), "1": [b"a", b"b"]}),
        ([Point(1, True), Point(2, False)], {"x": np.array([1, 2]), "y": np.array([True, False])}),
        (fl.SharedList([{"n": 1}, {"n": 2}]), {"n": np.array([1, 2])}),
    ],
)
def test_the_shapes_of_a_sample(items, expected):
    (batch,) = read(fl.from_python(items).batch(2), threads=1)
    assert batch.pop("__id__").tolist() == [0, 1]
    assert batch.pop("__valid__").all()
    assert_same(batch, expected)


@pytest.mark.frameworks
def test_a_tensor_becomes_an_array():
    test_the_shapes_of_a_sample([{"t": torch.ones(2)}] * 2, {"t": np.ones((2, 2), np.float32)})


@pytest.mark.frameworks
def test_global_draws_belong_to_the_sample_at_any_worker_count():
    data = fl.from_python(sets.Draws()).keep("0", "1", "2", "3").shuffle().batch(5)
    state = random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    runs = []
    for threads in (0, 1, 3):
        with fl.Loader(data, seed=4, threads=threads) as loader:
            runs.append([*loader, *loader])
            assert loader.replay(1, 0)["2"] == runs[-1][5]["2"][0]
    assert_same(runs[1], runs[0])
    assert_same(runs[2], runs[0])
    assert len({draw for field in "123" for draw in values(runs[0], field)}) == 3 * 2 * 23
    assert state == (
        random.getstate(),
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_step_gives_the_bytes_of_a_thread_step(method, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: method)
    images = np.random.default_rng(0).integers(200, size=(20, 400, 400, 3), dtype=np.uint8)

    def pipeline(mode):
        data = fl.arrays(image=images).shuffle().map(jitter, mode=mode)
        return pickle.loads(pickle.dumps(data.map(ops.random_crop(64)).batch(6)))

    assert "jitter: Python, in worker processes" in pipeline("process").explain()
    assert_same(read(pipeline("process"), threads=2), read(pipeline("thread"), threads=2))


@pytest.mark.frameworks
def test_a_hugging_face_dataset():
    datasets = pytest.importorskip("datasets")
    rows = {
        "image": [Image.new("RGB", (30 + i, 20), (i, 0, 0)) for i in range(9)],
        "label": list(range(9)),
        "tokens": [[i] * i for i in range(9)],
    }
    source = datasets.Dataset.from_dict(rows)
    data = fl.from_python(source).map(ops.resize((8, 8)))
    assert data[3]["tokens"] == [3, 3, 3]
    batches = read(data.shuffle().batch(4), threads=2, output="torch")
    labels = [int(label) for label in values(batches, "label")]
    assert sorted(labels) == list(range(9))
    assert [int(image[0, 0, 0]) for image in values(batches, "image")] == labels
    assert values(batches, "tokens") == [[label] * label for label in labels]
    stream = fl.from_python(source.to_iterable_dataset()).map(ops.resize((8, 8)))
    assert [int(image[0, 0, 0]) for image in values(read(stream.batch(4)), "image")] == list(
        range(9)
    )


@pytest.mark.parametrize("source", [iter([1]), 7, {1, 2}, {"a": [1]}, "folder"])
def test_what_cannot_be_read_again_in_order_is_refused(source):
    with pytest.raises(TypeError, match="from_python"):
        fl.from_python(source)


def test_a_wrong_mode_is_refused():
    data = fl.from_python([1])
    with pytest.raises(ValueError, match="'thread', 'process' or 'ahead'"):
        data.map(dict, mode="fork")
    with pytest.raises(ValueError, match="before batch"):
        data.batch(1).map(dict, mode="process")


def test_rows_can_be_selected_joined_and_resumed():
    data = fl.concat(fl.from_python(range(10)).select([7, 2]), fl.from_python(range(100, 104)))
    assert "from_python: 4 rows" in data.explain()
    with (
        fl.Loader(data.batch(2), threads=2) as first,
        fl.Loader(data.batch(2), threads=1) as second,
    ):
        assert next(iter(first))["value"].tolist() == [7, 2]
        second.load_state_dict(first.state_dict())
        assert values(second) == [100, 101, 102, 103]
    assert read(fl.from_python([]).batch(1)) == []


def test_an_exception_is_a_sample_error_with_its_cause():
    data = fl.from_python(sets.Faulty(KeyError)).batch(4)
    messages = set()
    for threads in (0, 2):
        with pytest.raises(fl.SampleError, match="KeyError: 'no such sample'") as caught:
            read(data, threads=threads)
        assert caught.value.id == 5
        assert isinstance(caught.value.__cause__, KeyError)
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert "in __getitem__" in caught.value.__cause__.__notes__[0]
    assert values(read(data, threads=2, on_error="skip")) == [*range(5), *range(6, 12)]


@pytest.mark.usefixtures("forking")
def test_an_exception_that_cannot_be_pickled_keeps_its_traceback():
    data = fl.from_python(sets.Faulty(lambda text: ValueError(text, threading.Lock())))
    with pytest.raises(fl.SampleError, match=r"(?s)ValueError.*in __getitem__"):
        read(data, threads=1)


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_killed_worker_is_not_a_bad_sample_and_is_replaced(tmp_path, threads):
    def die_once(sample):
        if sample["value"] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    data = fl.arrays(value=np.arange(12)).map(die_once, mode="process").batch(6)
    with fl.Loader(data, threads=threads, on_error="skip") as loader:
        with pytest.raises(fl.SampleError, match=r"sample 5.*exited unexpectedly.*signal 9"):
            list(loader)
        assert values(loader) == list(range(12))


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize("how", ["close", "drop"])
def test_workers_end_with_their_loader(how):
    data = fl.from_python(sets.Pids()).map(dict, mode="process").batch(4)
    loader = fl.Loader(data, threads=2)
    assert not multiprocessing.active_children()
    pids = set(values(loader))
    workers = {child.pid for child in multiprocessing.active_children()}
    assert len(workers) == 2
    assert pids <= workers
    if how == "close":
        loader.close()
    else:
        del loader
        gc.collect()
    assert not any(map(is_running, workers))


def test_a_stuck_worker_times_out_and_is_ended():
    with (
        fl.Loader(fl.from_python(sets.Faulty("hang")), threads=1, timeout=2) as loader,
        pytest.raises(TimeoutError, match="sample 5"),
    ):
        list(loader)
    assert not multiprocessing.active_children()


@pytest.mark.usefixtures("forking")
def test_closing_one_loader_leaves_another_of_the_same_dataset_whole():
    def slow(sample):
        time.sleep(0.002)
        return sample

    data = fl.arrays(value=np.arange(60)).map(slow, mode="process").batch(3)
    with fl.Loader(data, threads=2) as first, fl.Loader(data, threads=2) as second:
        first.peek()
        batches = iter(second)
        head = [next(batches)]
        first.close()
        assert values([*head, *batches]) == list(range(60))


@pytest.mark.parametrize("is_daemon", [False, True])
def test_a_forked_child_can_use_the_loader(is_daemon):
    with fl.Loader(fl.from_python(range(9)).batch(2), threads=2) as loader:
        loader.peek()

        def in_child():
            assert values(loader) == list(range(9))
            loader.close()

        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=is_daemon)
        child.start()
        child.join()
        assert child.exitcode == 0
        assert values(loader) == list(range(9))


def test_a_new_loader_is_not_served_by_the_stale_workers_of_another():
    rows = [0] * 8
    data = fl.from_python(rows).batch(8)
    with fl.Loader(data, threads=2) as old:
        assert old.peek()["value"].tolist() == rows
        rows[:] = [1] * 8
        with fl.Loader(data, threads=1) as new:
            assert [batch["value"].tolist() for batch in new] == [rows]
            assert len(list(old)) == 1
            assert [batch["value"].tolist() for _ in range(3) for batch in new] == [rows] * 3
        assert len([batch for _ in range(5) for batch in old]) == 5
