"""Passes over a twin of the user's loader, of any kind, and what the engine says of them."""

from __future__ import annotations

import resource
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import _core
from feedline._check.objects import Snapshot
from feedline._dataset import Dataset
from feedline._doctor.figures import READS, Run, Span
from feedline._format import counted
from feedline._loader import Loader

BATCH_SIZE = 64  # for a dataset that has none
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

    def take(self) -> Counts:
        counts, self._counts = self._counts, Counter()  # type: ignore[assignment]
        return counts

    def rest(self) -> None:
        """Ends the threads and the workers, which would go on reading ahead."""

    def close(self) -> None:
        self.rest()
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
            # A run of samples goes through the stages by turns. They are drawn end to end.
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
    elif is_python_stream(subject.data):
        seconds["python"] += counts["starved_seconds"] + counts["read.seconds"]
        seconds["decode"] -= counts["read.seconds"]
    else:
        seconds["decode"] += counts["starved_seconds"]
    seconds = {name: value / max(subject.threads, 1) for name, value in seconds.items()}
    # The rest of next() runs on the consumer's thread, which shares it with nobody.
    seconds["python"] += counts["batch_function_seconds"]
    seconds["transfer"] += counts["delivery_seconds"]
    run.stage_seconds_per_batch = {name: max(s, 0) / run.batches for name, s in seconds.items()}
    cpu_seconds = sum(counts[f"{stage}.cpu_seconds"] for stage in _ENGINE_STAGES)
    run.cpu_seconds_per_batch = cpu_seconds / run.batches


def is_python_stream(data: Dataset) -> bool:
    return any(format == "from_python" for format, _ in _core.stream_shards(data._handle))


class _Twin(Loader):
    """Times what happens to a batch on the consumer's thread, and counts its valid samples."""

    _has_partners = False  # other ranks need not be measuring

    def __init__(self, data: Dataset, options: dict[str, Any]) -> None:
        super().__init__(data, **options)
        self.valid = 0
        self.function_seconds = self.handling_seconds = 0.0

    def _values(self, *args: Any, **options: Any) -> dict[str, Any]:
        start = time.perf_counter()
        values = super()._values(*args, **options)
        if self._data._batch_functions:
            self.function_seconds += time.perf_counter() - start
        return values

    def _present(self, batch: Any) -> Any:
        self.valid = int(np.count_nonzero(np.frombuffer(batch[0]["__valid__"][2], np.uint8)))
        start = time.perf_counter()
        presented = super()._present(batch)
        self.handling_seconds += time.perf_counter() - start
        return presented

    def _send_ahead(self, *args: Any) -> None:
        start = time.perf_counter()
        super()._send_ahead(*args)
        self.handling_seconds += time.perf_counter() - start


class OwnSubject(Subject):
    """A Feedline loader."""

    data: Dataset

    def __init__(self, loader: Loader, traces: bool) -> None:
        self.data, self.options = loader._data, loader._options
        functions = (*self.data._functions, *self.data._batch_functions)
        super().__init__({"steps": [each.function for each in functions]}, traces)
        self._twin = _Twin(self.data, self.options)
        self._has_batches = False
        steps = self._twin._progress()[0]
        self.steps = None if steps < 0 else steps
        self.batch_size = self.data._batch_size or None
        size = "a stream" if self.data._is_stream else counted(len(self.data), "sample")
        self.description = f"A Feedline loader over {size}"

    def batches(self, again: bool) -> Iterator[tuple[Any, int]]:
        if again:
            self._twin.close()
            self._twin = _Twin(self.data, self.options)
        self._follow(self._twin)
        for batch in self._twin:
            self._has_batches = True
            yield batch, self._twin.valid

    def finish_pass(self) -> None:
        twin = self._twin
        if self._has_batches:
            self._gather(twin)
        self._counts["batch_function_seconds"] += twin.function_seconds
        if twin._delivery:
            self._counts["delivery_seconds"] += twin.handling_seconds - twin.function_seconds
        twin.function_seconds = twin.handling_seconds = 0.0
        self._has_batches = False

    def rest(self) -> None:
        self._twin.close()


def open_subject(target: Any, *, traces: bool, batch_size: int = BATCH_SIZE) -> Subject:
    """A dataset gets the loader that is usual for it."""
    if isinstance(target, Dataset):
        data = target if target._batch_size else target.batch(batch_size)
        with Loader(data, world_size=1) as loader:
            return OwnSubject(loader, traces)
    if isinstance(target, Loader):
        return OwnSubject(target, traces)
    bases = [base.__module__ for base in type(target).__mro__]
    is_sequence = hasattr(target, "__len__") and hasattr(target, "__getitem__")
    if isinstance(target, str | bytes | dict) or not (
        is_sequence or any(module.startswith("torch.utils.data") for module in bases)
    ):
        raise TypeError(
            f"expected a dataset or a loader, Feedline's or PyTorch's, not {type(target).__name__}"
        )
    from feedline._doctor.torch_subject import TorchSubject

    return TorchSubject(target, traces, batch_size)
