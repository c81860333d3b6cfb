"""Threads, memory, forks and exit."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from frameworks import optional
from pipelines import contents, ids, numbers, run_program, start_program, training, write_folder

import feedline as fl

torch = optional("torch")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"), 24)


def engine_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        try:
            names.append((task / "comm").read_text())
        except (FileNotFoundError, ProcessLookupError):
            continue
    return names.count("feedline\n")


def test_import_needs_numpy_alone():
    source = (
        "import sys, feedline; print(sorted({'torch', 'PIL', 'matplotlib'} & set(sys.modules)))"
    )
    assert run_program(source) == "[]\n"


@pytest.mark.parametrize("output", ["numpy", pytest.param("torch", marks=pytest.mark.frameworks)])
def test_batches_that_are_held_are_never_overwritten(output):
    rows = np.arange(200)[:, None].repeat(1000, axis=1)
    with fl.Loader(fl.arrays(x=rows).batch(4), output=output) as loader:
        slices = [batch["x"][1:, 7] for batch in loader]
        list(loader)
    del loader
    assert np.array_equal(np.stack(slices), np.arange(200).reshape(-1, 4)[:, 1:])


@pytest.mark.parametrize("output", ["numpy", pytest.param("torch", marks=pytest.mark.frameworks)])
def test_batches_are_views_of_a_few_reused_buffers(output):
    loader = fl.Loader(fl.arrays(x=np.zeros((400, 1000))).batch(4), output=output, prefetch=2)
    labels, addresses = [], set()
    for batch in loader:
        addresses.add(np.asarray(batch["x"]).ctypes.data)
        labels.append(batch["__id__"])
        batch["x"] += 1
    assert len(addresses) <= 4
    assert loader.stats()["buffer_bytes"] < 5 * 32_000


def test_the_memory_limit_bounds_prefetch():
    data = fl.arrays(x=np.zeros((100, 100_000), np.uint8)).batch(1)
    loader = fl.Loader(data, prefetch=50, memory_limit=1_000_000)
    assert max(loader.stats()["buffer_bytes"] for _ in loader) < 1_000_000


def test_abandoned_passes_and_loaders_leave_nothing_behind(folder):
    out = run_program(
        """
        import os, sys, warnings
        import feedline as fl
        from feedline import ops

        warnings.simplefilter("ignore")
        data = fl.image_folder(sys.argv[1]).shuffle().map(ops.decode_image(), ops.resize((64, 64)))
        data = data.batch(4)

        def look(times):
            loader = fl.Loader(data, threads=3)
            for _ in range(times):
                next(iter(loader))
            for _ in range(times // 5):
                next(iter(fl.Loader(data, threads=3)))
            running = len(os.listdir("/proc/self/task"))
            loader.close()
            pages = int(open("/proc/self/statm").read().split()[1])
            return running, len(os.listdir("/proc/self/fd")), pages * os.sysconf("SC_PAGESIZE")

        print(*(b - a for a, b in zip(look(200), look(1000))))
        """,
        folder,
    )
    threads, descriptors, size_bytes = map(int, out.split())
    # A slow disk may add readers, up to a fixed number.
    assert threads <= 32
    assert descriptors == 0
    assert size_bytes < 8 << 20


def test_threads_start_with_the_first_batch_and_end_with_close():
    before = engine_threads()
    with fl.Loader(numbers(8).batch(2), threads=3) as loader:
        batches = iter(loader)
        assert engine_threads() <= before
        before = engine_threads()
        next(batches)
        assert engine_threads() == before + 3
    assert engine_threads() <= before
    assert (loader.state_dict()["position"], loader.stats()["batches"]) == (2, 1)
    with pytest.raises(RuntimeError, match="closed"):
        next(batches)


def test_threads_follow_the_affinity_and_the_local_ranks(monkeypatch):
    def threads():
        return fl.Loader(numbers(1)).stats()["threads"]

    allowed, alone = os.sched_getaffinity(0), threads()
    assert 1 <= alone <= len(allowed)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)
    for ranks in (2, 8):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
        assert threads() == max(alone // ranks, 1)


@pytest.mark.parametrize("step", ["ops.resize((8, 8))", "lambda sample: {'x': 1}"])
def test_a_live_loader_in_a_global_does_not_spoil_the_exit(folder, step):
    source = f"""
        import sys
        import feedline as fl
        from feedline import ops

        data = fl.image_folder(sys.argv[1]).map(ops.decode_image(), {step}).batch(8)
        batches = iter(fl.Loader(data, steps_per_epoch=10**6, prefetch=500))
        batch = next(batches)
        print("done")
        """
    assert run_program(source, folder) == "done\n"


@pytest.fixture
def stuck(tmp_path):
    """A manifest whose second file never gives a byte."""
    (tmp_path / "fine").write_bytes(b"fine")
    os.mkfifo(tmp_path / "stuck")
    (tmp_path / "list.csv").write_text("path,label\nfine,0\nstuck,1\n")
    return tmp_path / "list.csv"


def test_a_read_that_never_returns(stuck):
    loader = fl.Loader(fl.manifest(stuck).batch(2), timeout=0.3, prefetch=1, steps_per_epoch=1)
    with pytest.raises(TimeoutError, match=r"sample 1 \(.*/stuck\), stage read.*0.3 seconds"):
        next(iter(loader))
    loader.close()


@pytest.mark.parametrize("threads", [0, 2])
def test_ctrl_c_ends_a_wait(stuck, threads):
    source = f"""
        import sys
        import feedline as fl

        batches = iter(fl.Loader(fl.manifest(sys.argv[1]).batch(1), threads={threads}))
        print(next(batches)["image"], flush=True)
        next(batches)
        """
    with start_program(source, stuck) as program:
        assert program.stdout.readline() == "[b'fine']\n"
        time.sleep(0.3)
        program.send_signal(signal.SIGINT)
        _, err = program.communicate(timeout=60)
    assert err.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("threads", [0, 2])
def test_ctrl_c_comes_within_a_second_in_the_middle_of_a_long_batch(threads):
    source = f"""
        import os, signal, threading, time
        import numpy as np
        import feedline as fl
        from feedline import ops

        def interrupt():
            global sent
            sent = time.monotonic()
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        data = fl.arrays(image=np.zeros((1, 2000, 2000, 3), np.uint8)).select([0] * 100_000)
        data = data.map(ops.resize((1, 1))).batch(50_000)
        for _ in range(5):  # a busy machine may hold up some
            loader = fl.Loader(data, threads={threads})
            try:
                threading.Timer(0.2, interrupt).start()
                list(loader)
            except KeyboardInterrupt:
                loader.close()
                if time.monotonic() < sent + 1:
                    print("in time, at step", loader.step)
                    break
        """
    assert run_program(source) == "in time, at step 0\n"


def test_a_slow_batch_still_comes_after_a_timeout_and_other_threads_run_meanwhile():
    go_on = threading.Event()
    data = numbers(4).map(lambda sample: sample if go_on.wait() else None).batch(2)
    loader = fl.Loader(data, timeout=0.2)
    batches = iter(loader)
    with pytest.raises(TimeoutError, match="stage map"):
        next(batches)
    patient = fl.Loader(data)
    threading.Timer(0.1, lambda: (patient.stats(), go_on.set())).start()
    assert ids(patient) == ids(batches) == [0, 1, 2, 3]


def test_close_from_another_thread_ends_a_wait(stuck):
    loader = fl.Loader(fl.manifest(stuck).batch(2))
    closer = threading.Timer(0.2, loader.close)
    closer.start()
    with pytest.raises(RuntimeError, match="closed"):
        next(iter(loader))
    closer.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on_with_threads_of_its_own(folder):
    data = training(fl.image_folder(folder).shuffle()).map(dict).batch(4)
    expected = contents(fl.Loader(data, seed=0, threads=0))
    for _ in range(10):
        batches = iter(fl.Loader(data, seed=0, timeout=60))
        first = next(batches)
        child = os.fork()
        if child == 0:
            try:
                os._exit(contents([first, *batches]) != expected)
            finally:
                os._exit(2)
        assert contents([first, *batches]) == expected
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:.*fork")
def test_pytorchs_loader_may_fork_while_ours_runs(folder):
    data = fl.image_folder(folder).map(
        fl.ops.decode_image(), fl.ops.resize((24, 24)), fl.ops.to_tensor()
    )
    for batch in fl.Loader(data.batch(8), seed=0, steps_per_epoch=3, prefetch=50):
        theirs = torch.utils.data.DataLoader(data, 8, num_workers=1, multiprocessing_context="fork")
        images = torch.cat([each["image"] for each in theirs])
        assert np.array_equal(images[batch["__id__"]], batch["image"])


def test_stats_count_each_stage(folder):
    loader = fl.Loader(training(fl.image_folder(folder)).map(dict).batch(5), threads=0)
    list(loader)
    stats = loader.stats()
    stages = stats["stages"]
    assert (stats["batches"], stats["samples"]) == (5, 24)
    assert list(stages) == ["read", "decode", "transform", "map", "collate"]
    assert all(stage["samples"] == 24 and stage["seconds"] > 0 for stage in stages.values())
    assert stages["read"]["bytes"] == sum(path.stat().st_size for path in folder.glob("*/*"))
    assert 0 < stats["first_batch_seconds"] < stats["wait_seconds"]
    assert sum(stage["seconds"] for stage in stages.values()) < stats["wait_seconds"]


@pytest.mark.parametrize(
    ("work", "ending"),
    [("while time.time() < end: pass", "stepped\n"), ("threading.Event().wait()", "")],
)
def test_exit_waits_for_a_step_that_computes_and_not_for_one_that_is_stuck(work, ending):
    source = f"""
        import threading, time
        import feedline as fl

        begun = threading.Event()

        def step(sample):
            if sample["x"]:
                end = time.time() + 3
                begun.set()
                {work}
                print("stepped")
            return sample

        loader = fl.Loader(fl.arrays(x=[0, 1]).map(step).batch(1), threads=1)
        next(iter(loader))
        begun.wait()
        """
    assert run_program(source) == ending
