"""Finds how much of this process's cores was taken from it during a measurement.

Other processes and the hypervisor are seen in /proc/stat, on the cores of the affinity mask. The
process's own descendants, such as its workers, do not count as others. Throttling is seen in the
cpu.stat of its control group and of those above it.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from feedline import _core

_BUSY_SHARE = 0.1
_LEAST_CORE_SECONDS = 0.5  # the kernel counts in hundredths
_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")


@dataclass
class Machine:
    """Shares of the time of this process's `cores`, from 0 to 1. `share` is the sum of the rest."""

    is_busy: bool
    share: float
    other_processes: float
    steal: float
    throttled: float
    cores: int

    def describe(self) -> str:
        causes = {
            "other processes": self.other_processes,
            "the hypervisor": self.steal,
            "the CPU quota of its container": self.throttled,
        }
        parts = ", ".join(f"{name} {part:.0%}" for name, part in causes.items() if part >= 0.01)
        cores = "core" if self.cores == 1 else f"{self.cores} cores"
        return (
            f"{self.share:.0%} of this process's {cores} was taken during the measurement "
            f"({parts}), so a quiet machine may be faster"
        )


class _Cores(NamedTuple):
    """Seconds since boot, summed over so many cores."""

    number: int
    working: float  # for any process; interrupts are left out, as they may serve our own reads
    stolen: float


class _Throttling(NamedTuple):
    periods: int
    throttled_periods: int
    seconds: float


class Reading(NamedTuple):
    seconds: float
    cores: _Cores
    own_seconds: float
    groups: dict[Path, _Throttling]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _read_cores(root: Path, allowed: set[int]) -> _Cores:
    lines = (line.split() for line in _text(root / "proc/stat").splitlines())
    cores = {
        int(words[0][3:]): [int(word) * _TICK_SECONDS for word in words[1:]]
        for words in lines
        if len(words) > 8 and words[0].startswith("cpu") and words[0][3:].isdigit()
    }
    # LXCFS shows a container only its own cores, numbered from 0.
    own = [cores[core] for core in allowed] if allowed <= cores.keys() else list(cores.values())
    return _Cores(len(own), sum(sum(each[:3]) for each in own), sum(each[7] for each in own))


def _read_own_seconds(root: Path) -> float:
    """Of this process and its descendants. One that has ended is counted in its parent."""
    children: dict[str, list[tuple[str, int]]] = {}
    waiting: list[tuple[str, int]] = []
    own = os.path.basename(os.path.realpath(root / "proc/self"))
    with contextlib.suppress(OSError):
        for name in filter(str.isdigit, os.listdir(root / "proc")):
            # The name of the program, in brackets, may hold anything.
            words = _text(root / "proc" / name / "stat").rpartition(")")[2].split()
            if len(words) > 14:
                process = name, sum(map(int, words[11:15]))
                (waiting if name == own else children.setdefault(words[1], [])).append(process)
    ticks = 0
    while waiting:
        name, used = waiting.pop()
        ticks += used
        waiting += children.pop(name, [])
    return ticks * _TICK_SECONDS


def _own_groups(root: Path) -> Iterator[Path]:
    """With their ancestors: a container may have its own group mounted at the top."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / g for g in (group, *group.parents))


def _read_groups(root: Path) -> dict[Path, _Throttling]:
    found = {}
    for group in _own_groups(root):
        words = _text(group / "cpu.stat").split()
        stat = {k: int(v) for k, v in zip(words[::2], words[1::2], strict=False) if v.isdigit()}
        seconds = stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9
        found[group] = _Throttling(stat.get("nr_periods", 0), stat.get("nr_throttled", 0), seconds)
    return found


def read(root: Path = Path("/")) -> Reading:
    cores = _read_cores(root, os.sched_getaffinity(0))
    return Reading(time.monotonic(), cores, _read_own_seconds(root), _read_groups(root))


def _throttled_share(before: Reading, after: Reading, core_seconds: float) -> float:
    """The kernel sums the time over every core that had work, which may be more than our share."""
    shares = [0.0]
    for group in before.groups.keys() & after.groups.keys():
        periods, throttled, seconds = (
            new - old for old, new in zip(before.groups[group], after.groups[group], strict=True)
        )
        if periods > 0:
            shares.append(min(seconds / core_seconds, throttled / periods))
    return max(shares)


def compare(before: Reading, after: Reading, cores: int) -> Machine | None:
    """`cores` is the process's share of those it may run on. None if there is no telling."""
    seconds, count = after.seconds - before.seconds, after.cores.number
    working = after.cores.working - before.cores.working
    # Sandboxes such as gVisor count nothing.
    if seconds * cores < _LEAST_CORE_SECONDS or count != before.cores.number or working <= 0:
        return None
    ours = seconds * min(cores, count)
    # With a share of 2 cores in 64, nothing is lost until others have taken the 62.
    others = working - (after.own_seconds - before.own_seconds) - (seconds * count - ours)
    stolen = after.cores.stolen - before.cores.stolen
    measured = (
        others / ours,
        stolen / max(ours, working + stolen),
        _throttled_share(before, after, ours),
    )
    parts = [max(part, 0.0) for part in measured]
    others, stolen, throttled = (round(part / max(sum(parts), 1), 3) for part in parts)
    share = min(round(others + stolen + throttled, 3), 1.0)
    return Machine(share >= _BUSY_SHARE, share, others, stolen, throttled, cores)


def since(before: Reading) -> Machine | None:
    return compare(before, read(), _core.machine_share()[0])
