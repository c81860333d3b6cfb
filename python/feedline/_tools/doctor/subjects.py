"""Passes over a clone of the user's loader, of any kind, and what the engine says of them."""

from __future__ import annotations

import resource
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import _core
from feedline._loading.loader import Loader
from feedline._pipeline.dataset import Dataset
from feedline._tools.check.objects import Snapshot
from feedline._tools.doctor.figures import READS, Measurements, Run, Span

_MOST_SPANS = 20_000  # of one pass
_RUSAGE_BLOCK_BYTES = 512
_ENGINE_STAGES = {
    "read": "decode",  # bytes that are at hand are copied, unpacked and parsed
    "decode": "decode",
    "transform": "transform",
    "map": "python",
    "collate": "transfer",
}

# Sums over passes: the engine's counters, as "stage.name", and a few of the subject's own.
Counts = dict[str, float]


def disk_read_bytes() -> int:
    """By this process, and by those of its workers that have ended."""
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return sum(resource.getrusage(who).ru_inblock for who in whose) * _RUSAGE_BLOCK_BYTES


class Subject:
    """A loader under measurement. `take` hands over what the passes since the last call counted."""

    description: str
    steps: int | None
    batch_size: int | None
    data: Dataset | None = None  # if the engine runs it

    def __init__(self, roots: dict[str, Any], traces: bool) -> None:
        self._snapshot = Snapshot(roots)
        self._traces = traces
        self._counts: Counts = Counter()  # type: ignore[assignment]
        self.spans: list[Span] = []
        self.threads = 0
        self.prefetch = 1

    def batches(self, again: bool) -> Iterator[tuple[Any, int]]:
        """A generator of one pass: each batch, and its samples. `again` repeats the first pass."""
        raise NotImplementedError

    def finish_pass(self) -> None:
        """Gathers the counters of the pass, off the clock."""

    def describe_settings(self, found: Measurements) -> None:
        """Fills in the kind and the settings, after a pass has shown how the loader runs."""
        raise NotImplementedError

    def take(self) -> Counts:
        counts, self._counts = self._counts, Counter()  # type: ignore[assignment]
        return counts

    def stop_workers(self) -> None:
        """Ends the threads and the workers, which would go on reading ahead."""

    def close(self) -> None:
        self.stop_workers()
        self._snapshot.restore()

    def _follow(self, engine: Loader) -> None:
        _core.swap_trace(engine._handle, _MOST_SPANS * self._traces)

    def _gather(self, engine: Loader) -> None:
        """Adds the engine's latest pass."""
        stats = engine.stats()
        self.threads, self.prefetch = stats["threads"], stats["prefetch"]
        for record in stats["epochs"][-1:]:
            for name in ("wait_seconds", "starved_seconds", "failure_count"):
                self._counts[name] += record[name]
            for stage, counters in record["stages"].items():
                for name, value in counters.items():
                    self._counts[f"{stage}.{name}"] += sum(value) if type(value) is list else value
        rows = np.frombuffer(_core.swap_trace(engine._handle, 0), np.int64)
        for thread, start, end, _, _, *times in rows.reshape(-1, 5 + len(_ENGINE_STAGES)).tolist():
            if thread < 0:
                self.spans.append(Span(READS, "storage", start, end))
                continue
            # The stages of a run of samples alternate. The timeline shows their sums end to end.
            scale = (end - start) / max(sum(times), end - start, 1)
            for stage, busy_ns in zip(_ENGINE_STAGES.values(), times, strict=True):
                if length := int(busy_ns * scale):
                    self.spans.append(Span(f"thread {thread}", stage, start, start + length))
                    start += length


def charge_engine(run: Run, counts: Counts, subject: Subject) -> None:
    """Fills in the stages of a run from the engine's counters."""
    assert subject.data is not None
    run.batches_in_the_making = subject.prefetch
    run.read_bytes = int(counts["read.bytes"])
    run.retries = int(counts["read.retries"])
    run.jpeg_first_visits = int(counts["decode.first_visit"])
    seconds = dict.fromkeys(("storage", *_ENGINE_STAGES.values()), 0.0)
    for stage, name in _ENGINE_STAGES.items():
        seconds[name] += counts[f"{stage}.seconds"]
    # A thread also waits when it has no core, or for a stream's reader that is decompressing. So
    # storage is blamed only if something came from it.
    came_from_disk = run.disk_read_bytes > run.read_bytes / 10
    was_fetched = counts["read.background_samples"] and not subject.data._is_stream
    if came_from_disk or was_fetched or run.downloaded_bytes or counts["read.requests"]:
        seconds["storage"] = counts["read.waiting_seconds"] + counts["starved_seconds"]
        seconds["decode"] -= counts["read.waiting_seconds"]
    elif _is_python_stream(subject.data):
        seconds["python"] += counts["starved_seconds"] + counts["read.seconds"]
        seconds["decode"] -= counts["read.seconds"]
    else:
        seconds["decode"] += counts["starved_seconds"]
    seconds = {name: value / max(subject.threads, 1) for name, value in seconds.items()}
    # The rest of next() runs on the consumer's thread alone, so it is not divided.
    seconds["python"] += counts["batch_function_seconds"]
    seconds["transfer"] += counts["delivery_seconds"]
    run.stage_seconds_per_batch = {name: max(s, 0) / run.batches for name, s in seconds.items()}
    cpu_seconds = sum(counts[f"{stage}.cpu_seconds"] for stage in _ENGINE_STAGES)
    run.cpu_seconds_per_batch = cpu_seconds / run.batches


def _is_python_stream(data: Dataset) -> bool:
    return any(format == "from_python" for format, _ in _core.stream_shards(data._handle))
