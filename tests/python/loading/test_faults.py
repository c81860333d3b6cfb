"""Under any fault, the result is the right data or a clear error.

A small pipeline for each source, order and kind of stored file is compared with a run without
faults. fl_fault_after fails our own allocations. tests/shim/shim.c fails mappings, threads and the
libraries' allocations, and ends writes with ENOSPC or SIGKILL.

Each sweep tries a few seeded points. FEEDLINE_FAULT_POINTS=100000 makes it try them all, and fill a
real tmpfs where the kernel allows one. `-k "not s3"` leaves out the slowest cases.
"""

import errno
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
import servers
from fault_cases import CASES, Place, write_data
from fault_lab import HARMS, Files, Lab, Trial, attempt, on_small_disk
from servers import make_public

import feedline as fl
from feedline._tools.cli import cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the shim needs glibc")

WIDTH = int(os.environ.get("FEEDLINE_FAULT_POINTS", "0"))
COMMANDS = ["pack", "index"]
COPIES = ["s3 local_path", "s3 loan"]
STORING = [name for name, case in CASES.items() if case.stores]
MAPPED = {"npy", "token windows", "packed tokens"}


def some(points, usual):
    points = list(points)
    chosen = random.sample(range(len(points)), min(WIDTH or usual, len(points)))
    return [points[index] for index in sorted(chosen)]


@pytest.fixture(autouse=True)
def seeded(request):
    random.seed(request.node.name)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture(scope="module")
def tally():
    """How many faults of each kind came to pass. `pytest -s` shows it."""
    counts = Counter()
    yield counts
    print("\nFaults:", dict(counts))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = write_data(tmp_path_factory.mktemp("data"))
    # What is made from a file that has only just changed is not stored.
    time.sleep(0.1 if root.stat().st_ctime_ns % 10**9 else 3.1)
    return root


@pytest.fixture(scope="module")
def remote_data(data, minio):
    make_public(bucket := minio.make_bucket())
    return bucket.put_folder(data, "data")


@pytest.fixture
def trial(case, data, request, tmp_path, monkeypatch):
    """Without a fault."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1GB")
    for name, value in CASES[case].settings.items():
        monkeypatch.setenv(name, value.format(tmp_path / "disk/cache"))
    if CASES[case].is_remote:
        data = request.getfixturevalue("remote_data")
        for name, value in servers.environment_for(request.getfixturevalue("minio").url).items():
            monkeypatch.setenv(name, value)
    return Trial(case, Place(str(data), str(tmp_path / "disk/out")), str(tmp_path / "disk/cache"))


@pytest.fixture
def clean(lab, trial):
    outcome = lab.run(trial)
    assert_ended_well(outcome, trial)
    assert outcome.result and not outcome.warnings
    for kind in CASES[trial.case].stores:
        assert Files(Path(trial.cache), f"{kind}-*/**/*.fl-*")(), f"it stored no {kind}"
    return outcome


def assert_ended_well(outcome, trial):
    assert not outcome.signal and not outcome.ignored, trial
    if outcome.error:
        raise AssertionError(trial) from outcome.error


def assert_right(outcome, clean, trial):
    assert_ended_well(outcome, trial)
    assert outcome.result == clean.result and not outcome.passed_over, trial
    assert outcome.extras in (None, clean.extras), trial


def drafts(folder):
    return Files(folder, "**/*.fl-draft")() + Files(folder, "**/*.partial")()


def test_every_kind_of_cache_has_a_case():
    assert {kind for case in CASES.values() for kind in case.stores} >= set(cache._MEANINGS)


@pytest.mark.parametrize("case", CASES)
def test_any_allocation_or_thread_may_fail(lab, trial, clean, case, tally):
    """The call that failed works the next time, no sample is passed over, and the cache that is
    left serves the same data."""
    ways = [
        trial._replace(fault="heap", is_cold=True, on_error="skip"),
        trial._replace(fault="heap", threads=2, prefetch=1, on_error="replace", is_like_nfs=True),
        trial._replace(fault="system", threads=2, is_cold=True, on_error="skip"),
        trial._replace(fault="thread", threads=2, is_cold=True, on_error="skip", is_like_nfs=True),
    ]
    ways[1:] = some(ways[1:], 1)
    is_remote, has_stored = CASES[case].is_remote, os.path.exists(trial.cache)

    def run(trials):
        # A process starts its network once, and remembers what servers have said.
        return map(lab.run, trials) if is_remote else lab.call(attempt, trials)

    trials = []
    for way, counted in zip(ways, run(ways), strict=True):
        assert_right(counted, clean, way)
        assert counted.calls or way.fault != "heap"
        for count in some(range(counted.calls), 1 if is_remote else 2):
            trials += [way._replace(count=count)] + [trial] * (way.is_cold and has_stored)
    for each, outcome in zip(trials, run(trials), strict=True):
        assert_right(outcome, clean, each)
        assert outcome.retries == 0 or outcome.calls > each.count, each
        if outcome.calls > each.count:
            tally[each.fault] += 1


@pytest.mark.parametrize("case", ["manifest"])
def test_a_decoder_without_memory_is_no_bad_sample(lab, trial, clean):
    armed = trial._replace(fault="system", on_error="skip")
    trials = [armed._replace(count=count) for count in range(lab.run(armed).calls // 3)]
    outcomes = lab.call(attempt, trials)
    for each, outcome in zip(trials, outcomes, strict=True):
        assert_right(outcome, clean, each)
    assert sum(outcome.retries for outcome in outcomes) > len(trials) / 2


def assert_right_or_refused(outcome, clean, trial):
    """A full cache costs a warning. Only a file that was asked for cannot be done without."""
    if outcome.error and trial.case in COMMANDS + COPIES:
        assert getattr(outcome.error, "errno", None) == errno.ENOSPC, outcome.error
        assert trial.place.output in str(outcome.error) or trial.place.data in str(outcome.error)
    else:
        assert_right(outcome, clean, trial)
    assert all("No space left" in text for text in outcome.warnings), trial
    assert len(outcome.warnings) == len(set(outcome.warnings)), trial


def assert_whole_outputs(trial, whole):
    for path in Files(Path(trial.place.output), "[!.]*")():
        assert path.read_bytes() == whole[path.name], trial


def outputs(trial):
    return {path.name: path.read_bytes() for path in Files(Path(trial.place.output), "*")()}


@pytest.mark.parametrize("case", STORING + COMMANDS)
def test_the_disk_may_fill_at_any_write(lab, trial, clean, tmp_path):
    whole = outputs(trial)
    armed = trial._replace(fault="full", is_cold=True)
    for count in some(range(lab.run(armed).calls), 2):
        each = armed._replace(count=count, threads=count % 2 * 2)
        outcome = lab.run(each)
        assert_right_or_refused(outcome, clean, each)
        assert outcome.error or outcome.warnings or outcome.calls <= count, each
        assert_whole_outputs(each, whole)
        assert not drafts(tmp_path), each
        assert_right(lab.run(trial), clean, each)


@pytest.mark.skipif(not WIDTH, reason="only the full form mounts a file system")
@pytest.mark.parametrize("case", STORING + COMMANDS)
def test_a_real_disk_may_fill(lab, trial, clean, tmp_path):
    files = list((tmp_path / "disk").rglob("*"))
    pages = sum(-(-path.stat().st_size // 4096) for path in files if path.is_file())
    sizes = [f"size={4 * count}k" for count in range(1, pages)]
    complaints = 0
    for size in ["nr_inodes=2", *some(sizes + [f"nr_inodes={n}" for n in range(3, len(files))], 1)]:
        [both] = lab.call(on_small_disk, [(trial, tmp_path / "disk", size)])
        if both is None:
            pytest.skip("this user may not mount a tmpfs")
        assert_right_or_refused(both[0], clean, trial)
        assert trial.case in COMMANDS or not both[0].error  # a copy goes to TMPDIR instead
        assert_right(both[1], clean, trial)
        complaints += bool(both[0].error or both[0].warnings)
    assert complaints


@pytest.mark.parametrize("case", STORING + COMMANDS)
def test_a_writer_may_be_killed_at_any_write(lab, trial, clean, tmp_path):
    whole = outputs(trial)
    armed = trial._replace(fault="kill", is_cold=True, is_like_nfs=True)
    kills = 0
    for count in some(range(lab.run(armed).calls), 2):
        each = armed._replace(count=count)
        outcome = lab.run(each)
        assert outcome.signal == signal.SIGKILL or outcome.calls <= count, each
        kills += bool(outcome.signal)
        assert_whole_outputs(each, whole)
        for path in drafts(tmp_path):
            os.utime(path, (time.time() - 120,) * 2)
        after = lab.run(trial)
        assert_right(after, clean, each)
        assert not after.warnings and not drafts(tmp_path), each
    assert kills


def assert_right_or_named(outcome, clean, trial):
    assert not outcome.signal, trial
    if outcome.error:
        assert isinstance(outcome.error, OSError | ValueError | fl.SampleError), outcome.error
        assert trial.place.data in str(outcome.error), outcome.error
    else:
        assert len(outcome.result) == len(clean.result), trial
    lost = 0
    for batch, expected in zip(outcome.result, clean.result, strict=False):
        counted = [row for row in batch if row[0]]
        assert counted == [row for row in expected if row in counted], trial
        lost += len(expected) - len(counted)
    assert lost <= outcome.passed_over, trial


@pytest.mark.parametrize("case", [name for name, case in CASES.items() if case.files])
def test_a_data_file_may_change_in_mid_run(lab, trial, clean, case, data, tmp_path):
    harms = ["delete", "replace"] if case in MAPPED else HARMS
    names = [path.relative_to(data) for path in Files(data, CASES[case].files)()]
    copy = shutil.copytree(data, tmp_path / "data")
    trial = trial._replace(place=trial.place._replace(data=str(copy)))
    ways = [
        (n, mode, name) for n in (0, 2) for mode in ("raise", "skip", "replace") for name in names
    ]
    for harm in some(harms, 3):
        for threads, on_error, name in some(ways, 1):
            each = trial._replace(
                threads=threads, prefetch=1, on_error=on_error, harm=(harm, Files(copy, str(name)))
            )
            assert_right_or_named(lab.run(each), clean, each)
            shutil.copy2(data / name, copy / name)


@pytest.mark.parametrize("case", [name for name in STORING if name not in COPIES])
def test_the_cache_may_be_harmed_in_mid_run(lab, trial, clean):
    files = Files(Path(trial.cache), "**/*.fl-*")
    for index, harm in enumerate(some(HARMS, 3)):
        each = trial._replace(threads=index % 2 * 2, prefetch=1, harm=(harm, files))
        assert_right(lab.run(each), clean, each)
        assert_right(lab.run(trial), clean, each)


def test_a_streams_shard_may_grow_but_not_shrink(tmp_path):
    (log := tmp_path / "log.txt").write_text("a\nb\n")
    data = fl.lines(tmp_path / "*.txt", stream=True).batch(4)
    log.write_text("a\nb\nc\n")
    assert [batch["text"] for batch in fl.Loader(data)] == [["a", "b", "c"]]
    log.write_text("a\n")  # still a valid file
    with pytest.raises(OSError, match="log.txt has been cut short"):
        list(fl.Loader(data))
