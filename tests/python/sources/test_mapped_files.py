"""Mapped files that another program cuts short, overwrites or deletes while they are in use."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from token_files import column, write_indexed

import feedline as fl

# Past the size up to which arrays() reads a file into memory.
ROWS, WIDTH = 40_000, 512
OPEN = {
    "tokens": lambda path: fl.tokens(path, WIDTH),
    "documents": lambda path: fl.tokens(path).pack(2 * WIDTH),
    "npy": lambda path: fl.arrays(input_ids=path),
    "memmap": lambda path: fl.arrays(input_ids=np.load(path, mmap_mode="r")),
}


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((ROWS, WIDTH), np.uint16))
    yield tmp_path / "a.npy"
    (tmp_path / "a.npy").unlink(missing_ok=True)


def cut(path):
    os.truncate(path, 4096)


def overwrite_with_the_same_time(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(128)
        file.write(np.full(ROWS * WIDTH, 2, np.uint16))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def read_ones(batches, count):
    for _ in range(count):
        assert (next(batches)["input_ids"] == 1).all()


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("change", [cut, overwrite_with_the_same_time])
@pytest.mark.parametrize("source", OPEN)
def test_a_change_is_an_error_and_never_other_bytes(path, source, change, threads):
    data = OPEN[source](path)
    with fl.Loader(data.shuffle().batch(8), threads=threads, on_error="skip") as loader:
        batches = iter(loader)
        read_ones(batches, 200)  # by when tokens come from the mapping
        change(path)
        with pytest.raises(OSError, match=r"a\.npy.*changed"):
            read_ones(batches, 1000)
    with pytest.raises(OSError, match=r"a\.npy.*changed"):
        data[len(data) - 1]


@pytest.mark.parametrize("source", ["npy", "memmap"])
def test_an_array_outlives_its_file(path, source):
    data = OPEN[source](path)
    path.unlink()
    read_ones(iter(fl.Loader(data.shuffle().batch(8))), 50)
    assert data[ROWS - 1]["input_ids"].tolist() == [1] * WIDTH


def test_a_mapped_array_has_the_rows_and_the_state_of_one_in_memory(tmp_path):
    values = np.arange(ROWS * 256, dtype=np.int32).reshape(ROWS, 256)
    np.save(tmp_path / "a.npy", values)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    for given, same in (tmp_path / "a.npy", values), (mapped[::7, 3], values[::7, 3]):
        first, second = (
            fl.Loader(fl.arrays(x=x).shuffle().batch(64), seed=0) for x in (given, same)
        )
        assert np.array_equal(next(iter(first))["x"], next(iter(second))["x"])
        assert first.state_dict() == second.state_dict()


def test_a_small_array_and_an_index_are_read_once(tmp_path):
    np.save(tmp_path / "small.npy", np.arange(5))
    write_indexed(tmp_path / "a", [3, 4])
    array, documents = fl.arrays(input_ids=tmp_path / "small.npy"), fl.tokens(tmp_path / "a.bin")
    before = column(array), column(documents)
    os.truncate(tmp_path / "small.npy", 0)
    os.truncate(tmp_path / "a.idx", 0)
    assert (column(array), column(documents)) == before


def test_an_index_too_large_to_copy(tmp_path):
    lengths = np.arange(1_500_000) % 3
    tokens = np.arange(lengths.sum()).astype("u2")
    tokens.tofile(tmp_path / "a.bin")
    starts = np.cumsum(lengths) - lengths
    header = b"MMIDIDX\0\0" + np.uint64(1).tobytes() + b"\x08" + np.uint64(len(lengths)).tobytes()
    (tmp_path / "a.idx").write_bytes(
        header + lengths.astype("i4").tobytes() + (2 * starts).astype("i8").tobytes()
    )
    data = fl.tokens(tmp_path / "a.bin")
    os.truncate(tmp_path / "a.idx", 0)
    assert data[len(data) - 1]["input_ids"].tolist() == tokens[-2:].tolist()


def test_the_copy_of_a_remote_array_counts_as_used(path, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    fl.local_path(uri := bucket.put("a.npy", path.read_bytes()))
    data = fl.arrays(input_ids=uri)
    (sums,), (copy,) = (list(tmp_path.rglob(name)) for name in ("*.fl-blocks", "*.fl-copy*"))
    os.utime(sums, (1000, 1000))
    batches, deadline = iter(fl.Loader(data.batch(8), threads=0)), time.monotonic() + 30
    while sums.stat().st_mtime == 1000:
        assert time.monotonic() < deadline
        read_ones(batches, 1)
        time.sleep(0.05)
    cut(copy)
    with pytest.raises(OSError, match=r"s3://.*/a\.npy.*\.fl-copy"):
        read_ones(batches, 10)


def run(path, code):
    start = """
        import faulthandler, mmap, os, resource, signal, sys
        import feedline as fl
        path = sys.argv[1]
        def begin():
            data = fl.arrays(x=path).shuffle().batch(8)
            batches = iter(fl.Loader(data, threads=0))
            assert next(batches)["x"].all()
            return batches
        def cut_and_read(batches):
            assert next(batches)["x"].all()
            os.truncate(path, 4096)
            try:
                next(batches)
            except OSError as error:
                print(error)
    """
    program = textwrap.dedent(start) + code
    return subprocess.run(
        [sys.executable, "-c", program, path],
        check=False,
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.mark.parametrize(
    "code",
    [
        "faulthandler.enable(); batches = begin()",
        "batches = begin(); faulthandler.enable()",
        "batches = begin(); signal.signal(signal.SIGBUS, signal.SIG_DFL)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS]); batches = begin()",
        "batches = begin(); os.closerange(3, 1000)",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (7, 7)); batches = begin()",
    ],
)
def test_whatever_the_program_does_with_signals_and_descriptors(path, code):
    result = run(path, code + "; cut_and_read(batches)")
    assert (result.returncode, result.stderr) == (0, "")
    assert "a.npy: the file was cut short" in result.stdout


@pytest.mark.parametrize("threads", [0, 1])
def test_a_handler_that_comes_in_the_middle_of_a_batch(path, threads):
    code = f"""
import itertools, time
calls = itertools.count()
def step(sample):
    if next(calls) == 19:
        faulthandler.enable()
        os.truncate(path, 4096)
        time.sleep(0.001)
    return sample
data = fl.arrays(x=path).map(step, mode="thread").shuffle().batch(8)
try:
    list(fl.Loader(data, threads={threads}))
except OSError as error:
    print(error)
"""
    result = run(path, code)
    assert result.returncode == 0, result.stderr
    assert "a.npy: the file was cut short" in result.stdout


@pytest.mark.parametrize("in_child", ["pass", "faulthandler.enable()"])
def test_a_forked_child(path, in_child):
    code = f"""
begin()
if not os.fork():
    {in_child}
    cut_and_read(begin())
    sys.exit()
sys.exit(os.wait()[1] != 0)
"""
    result = run(path, code)
    assert (result.returncode, result.stderr) == (0, "")
    assert "a.npy: the file was cut short" in result.stdout


@pytest.mark.frameworks
@pytest.mark.parametrize("by_index", [True, False])
@pytest.mark.parametrize("source", OPEN)
def test_in_pytorchs_workers_which_install_a_handler(path, source, by_index):
    torch = pytest.importorskip("torch")

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(fl.Loader(data.shuffle().batch(8), threads=1))

    data = OPEN[source](path)
    with fl.Loader(data.batch(8)) as loader:
        read_ones(iter(loader), 100)  # so that ours is the earlier handler
    given = {"batch_size": 8, "shuffle": True} if by_index else {"batch_size": None}
    batches = iter(
        torch.utils.data.DataLoader(
            data if by_index else Batches(), num_workers=1, multiprocessing_context="fork", **given
        )
    )
    read_ones(batches, 2 if by_index else 100)
    cut(path)
    with pytest.raises(OSError, match=r"a\.npy.*changed"):
        read_ones(batches, 1000)
    batches._shutdown_workers()  # or the next test's worker would inherit them as garbage


OWN_FAULT = "own = mmap.mmap(os.open(path, os.O_RDWR), 0); os.truncate(path, 0); own[-1]"


@pytest.mark.parametrize("fault", [OWN_FAULT, "os.kill(os.getpid(), signal.SIGBUS)"])
@pytest.mark.parametrize("has_handler", [False, True])
def test_the_programs_own_bus_errors_stay_its_own(path, fault, has_handler):
    result = run(path, f"{'faulthandler.enable(); ' * has_handler}batches = begin(); {fault}")
    assert result.returncode == -signal.SIGBUS
    assert ("Fatal Python error: Bus error" in result.stderr) == has_handler
