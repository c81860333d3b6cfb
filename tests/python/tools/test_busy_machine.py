"""`bench` and `doctor` say when the machine is busy. /proc and /sys are fixtures here."""

import itertools
import json
import os

import numpy as np
import pytest
from pipelines import encoded, noise

import feedline as fl
from feedline._tools.cli import main
from feedline._tools.doctor import machine

HZ = os.sysconf("SC_CLK_TCK")
SECONDS = 10
READ = machine.read


@pytest.fixture
def readings(tmp_path, monkeypatch):
    """Two, ten seconds apart. The arguments are what was added between them, in seconds.

    `cores` has each core's work and steal, and `processes` each one's parent and time. We are 50.
    """

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def take(scale, cores, processes, cgroup, groups):
        def ticks(seconds):
            return round(7000 + scale * seconds * HZ)

        lines = [
            f"cpu{n} {ticks(work / 2)} {ticks(work / 4)} {ticks(work / 4)} "
            f"{ticks(SECONDS - work - steal)} 0 {ticks(1)} {ticks(1)} {ticks(steal)} 0 0"
            for n, (work, steal) in enumerate(cores)
        ]
        write("proc/stat", "\n".join(["cpu  1 1 1 1 1 1 1 1 0 0", *lines, "intr 1 2"]))
        for pid, (parent, used) in processes.items():
            times = " ".join([str(ticks(used / 4))] * 4)  # its own, and its ended children's
            write(f"proc/{pid}/stat", f"{pid} (a) 1 b) R {parent} {'0 ' * 9}{times} 20 0")
        write("proc/50/cgroup", cgroup)
        for group, stat in groups.items():
            text = "".join(f"{name} {100 + scale * value}\n" for name, value in stat.items())
            write(f"sys/fs/cgroup/{group}/cpu.stat", text)
        return READ(tmp_path)._replace(seconds=scale * SECONDS)

    def make(cores, processes, allowed=None, cgroup="0::/\n", groups=None):
        write("proc/50/cgroup", "")
        (tmp_path / "proc/self").symlink_to("50")
        with monkeypatch.context() as patch:
            patch.setattr(os, "sched_getaffinity", lambda _: set(allowed or range(len(cores))))
            return [take(scale, cores, processes, cgroup, groups or {}) for scale in (0, 1)]

    return make


def shares(pair, cores):
    found = machine.compare(*pair, cores)
    return found.is_busy, found.other_processes, found.steal, found.throttled


def test_our_workers_at_any_depth_are_not_other_processes(readings):
    pair = readings([(10, 0)] * 2, {50: (1, 4), 60: (50, 4), 61: (60, 12), 1: (0, 0)})
    assert shares(pair, 2) == (False, 0, 0, 0)


def test_other_processes_count_even_if_a_container_hides_them(readings):
    pair = readings([(10, 0)] * 2, {50: (1, 12), 70: (1, 4)})
    assert shares(pair, 2) == (True, 0.4, 0, 0)


def test_a_little_other_work_is_not_busy(readings):
    assert shares(readings([(10, 0)] * 2, {50: (1, 19)}), 2) == (False, 0.05, 0, 0)


def test_only_the_cores_of_the_affinity_mask_count(readings):
    pair = readings([(6, 4), (6, 4), (8, 0), (8, 0)], {50: (1, 16)}, allowed=[2, 3])
    assert shares(pair, 2) == (False, 0, 0, 0)


def test_a_container_whose_cores_are_numbered_anew(readings):
    pair = readings([(10, 0)] * 2, {50: (1, 12)}, allowed=[40, 41])
    assert shares(pair, 2) == (True, 0.4, 0, 0)


@pytest.mark.parametrize(("work", "own", "share"), [(6, 20, 0), (10, 12, 0.4)])
def test_a_quota_of_two_cores_in_eight_loses_only_when_too_few_are_left(readings, work, own, share):
    assert shares(readings([(work, 0)] * 8, {50: (1, own)}), 2) == (share > 0, share, 0, 0)


def test_steal_adds_to_other_processes(readings):
    found = machine.compare(*readings([(8, 2)] * 2, {50: (1, 12)}), 2)
    assert (found.share, found.other_processes, found.steal) == (0.4, 0.2, 0.2)
    assert found.describe().startswith(
        "40% of this process's 2 cores was taken during the measurement "
        "(other processes 20%, the hypervisor 20%)"
    )


@pytest.mark.parametrize(
    ("cgroup", "group", "stat", "share"),
    [
        ("0::/pod/job\n", "pod/job", {"throttled_usec": 5 * 10**6}, 0.25),
        ("0::/pod/job\n", "pod", {"throttled_usec": 5 * 10**6}, 0.25),
        ("3:memory:/\n2:cpu,cpuacct:/hidden\n", "cpu,cpuacct", {"throttled_time": 5 * 10**9}, 0.25),
        ("0::/pod/job\n", "pod/job", {"throttled_usec": 300 * 10**6}, 0.6),
        ("0::/pod/job\n", "pod/other", {"throttled_usec": 5 * 10**6}, 0),
    ],
)
def test_throttling(readings, cgroup, group, stat, share):
    groups = {group: {"nr_periods": 100, "nr_throttled": 60, **stat}}
    pair = readings([(4, 0)] * 2, {50: (1, 8)}, cgroup=cgroup, groups=groups)
    assert shares(pair, 2) == (share > 0, 0, 0, share)


def test_no_verdict_without_counters_or_without_time(readings, tmp_path):
    before, after = readings([(10, 0)] * 2, {50: (1, 4)})
    assert machine.compare(before, after._replace(seconds=0.1), 2) is None
    assert machine.compare(before, before._replace(seconds=SECONDS), 2) is None
    blind = machine.read(tmp_path / "nothing")
    assert machine.compare(blind._replace(seconds=0), blind._replace(seconds=SECONDS), 2) is None


def test_the_real_files_are_understood():
    reading = machine.read()
    assert reading.cores.number > 0
    assert reading.own_seconds >= 0.9 * sum(os.times()[:2]) - 0.1


@pytest.mark.parametrize(("own", "share"), [(4, 0.6), (10, 0)])
def test_bench_and_doctor_say_it(readings, monkeypatch, tmp_path, capsys, own, share):
    pair = itertools.cycle(readings([(10, 0)], {50: (1, own)}))
    monkeypatch.setattr(machine, "read", lambda: next(pair))
    (tmp_path / "photos/cats").mkdir(parents=True)
    (tmp_path / "photos/cats/1.jpg").write_bytes(encoded(noise(40, 40)))
    bench = ["bench", str(tmp_path / "photos"), "--epochs", "1"]
    assert main([*bench, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert main(bench) == 0
    report = fl.doctor(fl.Loader(fl.arrays(x=np.arange(8)).batch(4)), max_seconds=0.2)
    report.save_html(tmp_path / "report.html")
    for record in result, report.to_dict():
        assert (record["machine"]["is_busy"], record["machine"]["share"]) == (share > 0, share)
    for text in capsys.readouterr().out, str(report), (tmp_path / "report.html").read_text():
        assert ("Busy machine" in text, "60% of this process" in text) == (share > 0, share > 0)
