"""The worker processes behind feedline.torch.DataLoader: buffers, errors and start methods."""

import dataclasses
import gc
import multiprocessing
import os
import resource
import threading
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch
import worker_datasets as sets
from torch.utils import data as stock
from worker_datasets import assert_same

from feedline import SharedList
from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("error", "ignore:This DataLoader will create")

SPAWN = {"num_workers": 2, "multiprocessing_context": "spawn"}
BATCH_BYTES = 2 * 64 * 256 * 4


@pytest.fixture(autouse=True)
def no_earlier_workers():
    """An earlier test's traceback may keep its loader alive."""
    if multiprocessing.active_children() or block_files():
        gc.collect()


def descriptor_count():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def block_files():
    links = [fd for fd in Path("/proc/self/fd").iterdir() if fd.exists()]
    return [fd for fd in links if "feedline-batches" in os.readlink(fd)]


def block_bytes():
    return sum(fd.stat().st_blocks * 512 for fd in block_files())


def is_intact(batch):
    images, labels = batch
    return bool((images == labels[:, None, None]).all())


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


# ---- Buffers ----


def test_held_batches_stay_intact_and_take_no_descriptors():
    def footprint():
        return descriptor_count(), Path("/proc/self/maps").read_text().count("/dev/shm")

    before = footprint()
    loader = DataLoader(sets.Images(600), 2, shuffle=True, num_workers=2)
    batches = list(loader) + list(loader)
    assert footprint() == before
    assert all(map(is_intact, batches))


def test_a_view_keeps_its_block_while_the_others_are_reused():
    loader = DataLoader(sets.Images(200), 2, num_workers=1, persistent_workers=True)
    views = [images.numpy()[1, 5:] for i, (images, _) in enumerate(loader) if i % 50 == 0]
    assert all(map(is_intact, loader))
    assert [np.unique(view).tolist() for view in views] == [[1], [101]]
    assert 0 < block_bytes() <= 8 * BATCH_BYTES


def test_abandoned_passes_of_persistent_workers_do_not_pile_up():
    loader = DataLoader(sets.Images(), 2, num_workers=2, persistent_workers=True)
    for _ in range(100):
        assert next(iter(loader))[1].tolist() == [0, 1]
    assert block_bytes() <= 12 * BATCH_BYTES


def test_idle_blocks_give_their_memory_back():
    loader = DataLoader(sets.Images(300), 2, num_workers=1, persistent_workers=True)
    batches = list(loader)
    assert block_bytes() >= 150 * BATCH_BYTES
    del batches
    assert all(map(is_intact, loader))
    assert block_bytes() <= 8 * BATCH_BYTES


def test_after_its_workers_a_held_batch_keeps_only_its_own_memory():
    batches = iter(DataLoader(sets.Images(40), 2, num_workers=1))
    with block_files()[0].open("rb") as file:
        kept = list(batches)[7]
        assert is_intact(kept)
        assert os.fstat(file.fileno()).st_blocks * 512 == BATCH_BYTES


def test_a_forked_child_keeps_the_batch_that_it_inherited():
    context = multiprocessing.get_context("fork")
    overwritten = context.Event()
    batches = iter(DataLoader(sets.Images(60), 2, num_workers=1))
    held = [next(batches), next(batches)][1:]

    def check():
        overwritten.wait(60)
        assert np.unique(held[0][0].numpy()).tolist() == [2, 3]

    child = context.Process(target=check)
    child.start()
    held.clear()
    assert all(map(is_intact, batches))
    overwritten.set()
    child.join()
    assert child.exitcode == 0
    assert is_intact(next(iter(DataLoader(sets.Images(), num_workers=1))))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_look_at_one_batch_leaves_nothing_behind(method):
    loader = DataLoader(sets.Images(), 2, num_workers=1, multiprocessing_context=method)

    def footprint():
        next(iter(loader))
        mappings = Path("/proc/self/maps").read_text().count("feedline-batches")
        return descriptor_count(), threading.active_count(), mappings

    before = footprint()
    for _ in range(10):
        next(iter(loader))
    assert footprint() == before
    assert not multiprocessing.active_children()


# ---- Errors ----


@dataclasses.dataclass
class Picky(Exception):
    text: str
    code: int


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, SPAWN], ids=["none", "fork", "spawn"])
def test_an_exception_names_the_sample_and_the_pass_goes_on(workers):
    batches = iter(DataLoader(sets.Faulty(KeyError), 4, **workers))
    next(batches)
    with pytest.raises(KeyError, match="sample at index 5") as caught:
        next(batches)
    if workers:
        assert str(caught.value).startswith("Caught KeyError in DataLoader worker process 1.\n")
        assert "in __getitem__\n" in str(caught.value)
    assert next(batches).tolist() == [8, 9, 10, 11]


def test_an_exception_that_cannot_be_rebuilt_keeps_its_traceback():
    with pytest.raises(RuntimeError, match=r"(?s)Caught Picky.*no such sample"):
        list(DataLoader(sets.Faulty(lambda text: Picky(text, 1)), num_workers=1))


def test_a_batch_that_cannot_be_pickled_is_an_error_not_a_hang():
    with pytest.raises(TypeError, match="cannot pickle"):
        list(DataLoader(sets.Faulty("unpicklable"), None, num_workers=1))


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(("fault", "cause"), [("kill", "signal 9"), ("exit", "exit code 3")])
def test_a_dead_worker_is_a_clear_error(fault, cause, method):
    loader = DataLoader(sets.Faulty(fault), 4, num_workers=2, multiprocessing_context=method)
    with pytest.raises(RuntimeError, match=rf"worker 1 \(pid \d+\).*{cause}.*\[4, 5, 6, 7\]"):
        list(loader)


def test_persistent_workers_are_replaced_after_a_death():
    loader = DataLoader(sets.Pids(), None, num_workers=1, persistent_workers=True)
    (pid,) = {*loader, *loader}
    os.kill(pid, 9)
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(loader)
    assert pid not in list(loader)


def test_timeout_names_the_indices_and_a_stuck_worker_is_ended():
    batches = iter(DataLoader(sets.Faulty("hang"), 6, num_workers=1, timeout=0.2))
    (worker,) = multiprocessing.active_children()
    with pytest.raises(RuntimeError, match=r"timed out after 0.2 seconds.*\[0, 1, 2, 3, 4, 5\]"):
        next(batches)
    del batches
    assert not is_running(worker.pid)


def test_running_out_of_descriptors_is_an_error_that_leaks_none():
    before = descriptor_count()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    errors = []
    for spare in range(1, 20):
        resource.setrlimit(resource.RLIMIT_NOFILE, (before + spare, limits[1]))
        try:
            iter(DataLoader(sets.Rows(), num_workers=2))
        except OSError as error:
            errors.append(error.strerror)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert descriptor_count() == before, spare
    assert set(errors) == {"Too many open files"}


# ---- Lifetime ----


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_persistent_workers_end_with_their_loader(method):
    loader = DataLoader(
        sets.Pids(), None, num_workers=2, persistent_workers=True, multiprocessing_context=method
    )
    pids = {*loader, *loader}
    assert len(pids) == 2
    assert all(map(is_running, pids))
    del loader
    assert not any(map(is_running, pids))


def test_workers_outlive_the_thread_that_started_them():
    started = []
    loader = DataLoader(sets.Rows(), None, num_workers=1)

    def start():
        started.append(iter(loader))
        next(started[0])

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    assert list(started[0]) == list(range(1, 23))


def test_a_forked_child_gets_an_error_or_workers_of_its_own():
    loader = DataLoader(sets.Rows(), None, num_workers=1, persistent_workers=True)
    batches = iter(loader)
    next(batches)

    def in_child():
        with pytest.raises(RuntimeError, match="forked from"):
            next(batches)
        assert list(loader) == list(range(23))

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert list(batches) == list(range(1, 23))


def test_a_stock_loader_forks_while_ours_runs():
    theirs = stock.DataLoader(sets.Images(8), 2, num_workers=1, persistent_workers=True)
    for ours, expected in zip(DataLoader(sets.Images(8), 2, num_workers=2), theirs, strict=True):
        assert_same(ours, expected)


# ---- The fork server ----


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_template_workers_equal_pytorchs(method):
    def run(kind, context):
        torch.manual_seed(0)
        loader = kind(sets.Draws(), 4, True, num_workers=2, multiprocessing_context=context)
        return list(loader), list(loader), loader

    *ours, loader = run(DataLoader, method)
    assert_same(ours, list(run(stock.DataLoader, "fork")[:2]))
    assert loader.explain().endswith("forked from a fork server.")


def test_each_pass_gets_the_dataset_and_the_environment_as_they_are(monkeypatch):
    dataset = sets.Holder("FEEDLINE_TEST_NAME", sets.read_environment, length=1)
    loader = DataLoader(dataset, None, **SPAWN)
    assert list(loader) == ["unset"]
    monkeypatch.setenv("FEEDLINE_TEST_NAME", "set")
    assert list(loader) == ["set"]
    dataset.contents = "OMP_NUM_THREADS"
    assert list(loader) == ["1"]


def test_multiprocessing_objects_and_shared_tensors_stay_shared():
    counter = multiprocessing.get_context("spawn").Value("i")
    list(DataLoader(sets.Holder(counter, sets.count_under_lock, length=9), **SPAWN))
    assert counter.value == 9

    shared, private = torch.zeros(9000).share_memory_(), torch.zeros(2, 9000)[1]
    dataset = stock.TensorDataset(shared, private)
    # With a worker_init_fn, it does not run natively.
    loader = DataLoader(dataset, 9000, worker_init_fn=abs, persistent_workers=True, **SPAWN)
    list(loader)
    executor = loader._iterator.executor
    group = executor._group
    shared += 1
    assert [part.sum() for part in next(iter(loader))] == [9000, 0]
    assert executor._group is group
    assert not private.is_shared()


def test_a_job_may_pass_on_hundreds_of_descriptors():
    lists = [SharedList([i]) for i in range(260)]
    assert list(DataLoader(stock.ConcatDataset(lists), None, **SPAWN)) == list(range(260))


def test_workers_do_not_share_a_file_that_unpickling_opens(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(8)))
    loader = DataLoader(sets.ReopensFile(tmp_path / "bytes"), None, **SPAWN)
    assert list(loader) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert f"left {tmp_path / 'bytes'} open" in loader.explain()


def test_a_dataset_that_cannot_cross_says_why(tmp_path):
    with pytest.raises(Exception, match=r"(?s)lambda.*top level of a module"):
        iter(DataLoader(sets.Rows(), collate_fn=lambda samples: samples, **SPAWN))
    with pytest.raises(FileNotFoundError, match="in __setstate__"):
        list(DataLoader(sets.ReopensFile(tmp_path / "missing"), **SPAWN))
    assert len(list(DataLoader(sets.Rows(), **SPAWN))) == 23


def test_long_lists_keep_their_values_and_what_they_share():
    strings = ["repeated" * 9] * 2 + [str(i) for i in range(5000)]
    pairs = [(b"%d" % i, i / 2) for i in range(5000)]
    contents = strings, strings, pairs, [bytearray(1)] * 5000
    dataset = sets.Holder(contents, sets.describe_lists, length=1)
    (described,) = DataLoader(dataset, None, collate_fn=sets.as_is, **SPAWN)
    assert described == (True, True, "4999", (b"4999", 2499.5), bytearray)


# ---- What crosses ----


def test_a_tensor_of_indices_crosses_without_the_rest_of_its_storage():
    order = torch.arange(10_000)
    dataset = sets.Holder(None, lambda _, i: (int(i), i.untyped_storage().nbytes()))
    loader = DataLoader(dataset, None, sampler=order[5:8], num_workers=1)
    assert list(loader) == [[5, 8], [6, 8], [7, 8]]


def test_an_unusual_slice_crosses_without_the_rest_of_its_storage():
    from torchvision import tv_tensors

    whole = torch.rand(100, 3, 4)
    boxes = tv_tensors.BoundingBoxes(whole[7], format="XYWH", canvas_size=(5, 6))
    slices = [boxes, tv_tensors.Mask(whole[8].t()), whole[9, :0], whole[10].requires_grad_()]
    ours = list(DataLoader(slices, None, collate_fn=sets.as_is, num_workers=1))
    assert_same(ours, slices)
    assert vars(ours[0]) == vars(boxes)
    assert [part.untyped_storage().nbytes() for part in ours] == [48, 48, 0, 48]


def test_a_reducer_registered_with_multiprocessing_is_used(monkeypatch):
    monkeypatch.setitem(ForkingPickler._extra_reducers, threading.Event, lambda _: (str, ("set",)))
    arguments = {"batch_size": None, "collate_fn": sets.as_is, "num_workers": 1}
    assert list(DataLoader([threading.Event()], **arguments)) == ["set"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_workers_own_children_do_not_write_into_its_blocks():
    def collate(samples):
        multiprocessing.current_process()._config["daemon"] = False  # how programs nest workers
        stock.default_collate(samples)  # leaves a free block for the child to inherit
        gate = multiprocessing.Event()
        late = sets.Holder(gate, lambda gate, _: gate.wait(60) and samples[0][0] - 100, length=1)
        inner = iter(stock.DataLoader(late, num_workers=1))
        batch = stock.default_collate(samples)
        gate.set()
        list(inner)
        return batch

    batches = list(DataLoader(sets.Images(2), num_workers=1, collate_fn=collate))
    assert [images.unique().tolist() for images, _ in batches] == [[0], [1]]


# ---- Leaving a pass early ----


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_abandoned_generator_cleans_up_in_its_worker(tmp_path, method):
    dataset = sets.TidyStream(tmp_path / "closed")
    next(iter(DataLoader(dataset, num_workers=1, multiprocessing_context=method)))
    assert dataset.path.exists()


def test_dropping_an_iterator_ends_a_worker_that_its_thread_waits_for():
    dataset = sets.Holder(None, lambda _, i: time.sleep(3600) if i else os.getpid())
    pid = next(iter(DataLoader(dataset, None, num_workers=1, device="cpu")))
    deadline = time.monotonic() + 30
    while Path(f"/proc/{pid}").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not Path(f"/proc/{pid}").exists()


def test_timeout_does_not_count_the_time_before_a_batch_is_asked_for():
    gate = multiprocessing.Event()
    dataset = sets.Holder(gate, lambda gate, i: i if i == 0 or gate.wait(60) else -1)
    batches = iter(DataLoader(dataset, None, num_workers=1, timeout=2, device="cpu"))
    assert next(batches) == 0
    assert "timed out" in str(batches._executor._coming.exception(60))  # a long training step
    gate.set()
    assert list(batches) == [1, 2, 3]
