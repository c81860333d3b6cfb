"""Reads one copy of a dataset, here or in a worker, and can go on from where another copy was.

A reader's *mark* says where it is after a batch. It is part of the saved state.

    generators   the states of those that have been drawn from
    state        a map-style dataset's state_dict()
    set_up_by    the indices of its batches that made a generator or may have drawn a table, if any.
                 A worker that takes over reads these consumed batches first, to be set up alike

An iterable dataset's mark also has these. It is resumed from a snapshot, which is such a mark with
a `state`; the batches between the snapshot and the mark are read again, and must be the same.

    batches, samples     how many it has given in this pass
    checksums            of those batches: see _checksums.of_batch
    labels_vary          whether their labels tell the batches apart
    is_random            whether reading was seen to draw from a generator
    has_run_out, counters
    orders               of lists that it shuffles in place: see _shuffled_lists.py
    start                the snapshot from before the pass
    earlier, latest      the last two snapshots, if the dataset or its iterator has a state_dict()
"""

from __future__ import annotations

import contextlib
import time
import zlib
from typing import Any

from torch.utils.data import IterableDataset, graph_settings

from . import _checksums
from ._executor import Exhausted, Fetcher, Mark, Outcome, PassPlan, is_datapipe, world_size_and_rank
from ._objects import DatasetObjects, is_stateful
from ._own_generators import DelayedSeeds
from ._plain import from_plain, to_plain
from ._randomness import SHARED, States, capture, changed, restore
from ._shuffled_lists import ShuffledLists

SNAPSHOTS = ("start", "earlier", "latest")

_WATCHED_BATCHES = 3
_MOST_WATCHED_BY_SAMPLE = 16  # generators; more are looked at after each batch
# Which batches are in the checksums. That is part of the saved state.
_ALL_CHECKED, _CHECK_EVERY = 64, 16
# A state_dict() that takes longer than this is called less often than after each batch.
_QUICK_SNAPSHOT_S = 1e-3
_WORK_PER_SNAPSHOT = 30


def before_next_pass(mark: Mark, runs_out: bool = False) -> Mark:
    """What a reader takes from one pass to the next.

    `runs_out` says that its dataset is yet to run the code after its last `yield`.
    """
    counters = mark.get("counters", {})
    if runs_out and not mark.get("has_run_out"):
        first = mark.get("start", {}).get("counters", {})
        counters = {path: value + (value == first.get(path)) for path, value in counters.items()}
    state = mark.get("latest", mark).get("state")
    kept = {"generators": mark.get("generators", {}), "state": state}
    if "set_up_by" in mark:
        kept["set_up_by"] = mark["set_up_by"]
    return kept | without_draws(mark) | {"counters": counters}


def without_draws(mark: Mark) -> Mark:
    """The fields of a mark that a reader with other generators can use."""
    return {name: mark[name] for name in ("counters", "orders") if name in mark}


class Reader:
    def __init__(
        self, fetcher: Fetcher, is_worker: bool, waiting: DelayedSeeds | None = None
    ) -> None:
        self._waiting = waiting or DelayedSeeds()
        self._set_up_by: list[Any] = []
        self._fetcher, self._is_worker = fetcher, is_worker
        self._is_iterable = isinstance(fetcher.dataset, IterableDataset)
        self._generators: dict[str, Any] = {}
        self._unmoved: States = {}  # a new worker with the same seed begins with these again
        self._find_objects()
        self._batches = 0
        self._unsent: Mark = {}
        self._may_be_at_end = False

    def _find_objects(self) -> None:
        self._objects = DatasetObjects(self._fetcher.dataset, self._fetcher.collate)
        self._lists = ShuffledLists(self._objects.iterables)
        is_first, self._generators = not self._generators, SHARED | self._objects.generators
        if is_first:
            self._unmoved = capture(self._generators)

    def _moved(self) -> States:
        now = capture(self._generators)
        self._unmoved = {k: state for k, state in self._unmoved.items() if now.get(k) == state}
        return {name: state for name, state in now.items() if name not in self._unmoved}

    # ---- Beginning a pass ----

    def begin(self, mark: Mark | None, may_be_at_end: bool = False) -> None:
        """`may_be_at_end` says that the dataset has loaded a state from the end of a pass."""
        self._objects.forget_loaded_state()
        if mark and mark.get("batches") and self._is_iterable:
            self._go_on_from(mark)
            return
        mark = mark or {}
        if not self._objects.has_state_between_passes:
            mark = mark | {"state": None}
        for indices in mark.get("set_up_by", ()):
            with contextlib.suppress(Exception):  # it was raised to the program the first time
                self.read(from_plain(indices))
        self._waiting.forget(mark.get("generators", {}))
        self._rewind(mark)
        self._may_be_at_end = may_be_at_end or mark.get("state") is not None

    def between_passes(self) -> Mark:
        counters, state = self._objects.counters.capture(), None
        if self._objects.has_state_between_passes:
            state = self._state(may_fail=True, with_iterator=False)
        mark = {"generators": self._moved(), "counters": counters, "state": state}
        return mark | self._lists.capture() | self._set_up()

    def _set_up(self) -> Mark:
        return {"set_up_by": self._set_up_by} if self._set_up_by else {}

    def _rewind(self, origin: Mark) -> None:
        fetcher, state = self._fetcher, from_plain(origin.get("state")) or {}
        restore(self._generators, origin.get("generators", {}))
        self._objects.counters.restore(origin.get("counters", {}))
        self._lists.restore(origin)
        if "dataset" in state:
            fetcher.dataset.load_state_dict(state["dataset"])
        self._batches = origin.get("batches", 0)
        if not self._is_iterable:
            return
        self._start = self.between_passes() | {"generators": capture(self._generators)}
        fetcher.rewind()
        if "iterator" in state and self._batches:
            fetcher.stream.load_state_dict(state["iterator"])  # type: ignore[union-attr]
        fetcher.streamed = origin.get("samples", 0)
        fetcher.has_run_out = origin.get("has_run_out", False)
        self._checksums = origin.get("checksums", [0, 0])
        self._labels: int | None = None
        self._labels_vary = origin.get("labels_vary", False)
        self._after_iter = capture(self._generators)
        self._is_random = self._after_iter != self._start["generators"]
        has_state = is_stateful(fetcher.dataset) or is_stateful(fetcher.stream)
        self._has_state = has_state and self._objects.is_state_whole
        self._latest: Mark | None = None
        self._snapshot_at = 0.0

    def _go_on_from(self, mark: Mark) -> None:
        # A dataset may draw a new order that its state does not hold. Rereading a batch shows that.
        last = mark["batches"] - bool(mark.get("is_random"))
        snapshots = [mark[name] for name in ("latest", "earlier") if name in mark]
        origins = [each for each in snapshots if each["batches"] <= last][:1]
        outside = {} if self._is_worker else capture(self._generators)
        try:
            if not any(self._reaches(mark, each) for each in [*origins, mark.get("start", {})]):
                raise RuntimeError(
                    f"cannot resume: {type(self._fetcher.dataset).__name__} gave other batches "
                    "than before the state was saved. Either its data has changed, or it shuffles "
                    "with an unseeded generator. Seed that, or give the dataset a state_dict() and "
                    "a load_state_dict() that hold its order."
                )
        finally:
            restore(self._generators, outside or mark.get("generators", {}))
        self._is_random |= bool(mark.get("is_random"))
        self._unsent = {name: mark[name] for name in (*SNAPSHOTS, "orders") if name in mark}

    def _reaches(self, mark: Mark, origin: Mark) -> bool:
        self._objects.forget_loaded_state()
        self._rewind(origin)
        restore(self._generators, origin.get("at_first_batch", {}))
        self._may_be_at_end = origin.get("state") is not None and not origin.get("batches")
        indices = self._fetcher.blank_indices
        while self._batches < mark["batches"]:
            with contextlib.suppress(Exception):  # it was raised to the program the first time
                if self._read_stream(indices) is Exhausted:
                    break
        if self._is_worker:
            self._find_objects()
        if "checksums" not in mark:
            return True
        # Equal labels are enough: augmentation may draw, and another CPU round, differently.
        has_same_labels = mark["labels_vary"] and self._checksums[0] == mark["checksums"][0]
        is_same = has_same_labels or self._checksums == mark["checksums"]
        self._checksums, self._labels_vary = mark["checksums"], mark["labels_vary"]
        return bool(is_same and self._batches == mark["batches"])

    # ---- Reading ----

    def read(self, indices: Any) -> Any:
        if self._is_iterable:
            return self._read_watched(indices)
        self._batches += 1
        waiting, known = len(self._waiting), set(self._generators) if self._batches == 1 else None
        is_watched = 0 < waiting <= _MOST_WATCHED_BY_SAMPLE
        self._fetcher.after_sample = self._waiting.reseed_drawn if is_watched else None
        try:
            return self._fetcher.fetch(indices)
        finally:
            self._waiting.reseed_drawn()
            if known is not None:
                self._find_objects()
            if len(self._waiting) < waiting or (known and self._generators.keys() - known):
                self._set_up_by = [*self._set_up_by, to_plain(indices)]

    def _read_watched(self, indices: Any) -> Any:
        if self._batches >= _WATCHED_BATCHES and not self._has_state:
            return self._read_stream(indices)
        before = capture(self._generators)  # without workers, the training draws from them too
        if self._batches == 0:
            drawn = {name: before[name] for name in changed(before, self._after_iter)}
            self._unsent["start"] = self._start | {"at_first_batch": drawn}
        elif self._latest is not None and self._latest["batches"] == self._batches:
            self._latest = self._latest | {"generators": before}
        try:
            return self._read_stream(indices)
        finally:
            self._is_random |= capture(self._generators) != before
            if self._batches == 1 and self._is_worker:
                self._find_objects()

    def _read_stream(self, indices: Any) -> Any:
        may_be_at_end, self._may_be_at_end = self._may_be_at_end, False
        before = capture(self._generators) if may_be_at_end else {}
        self._batches += 1
        batch = self._fetcher.fetch(indices)
        if batch is Exhausted and may_be_at_end:  # its state was that of the last pass's end
            start = self._start["generators"]
            restore(
                self._generators, before | {k: start[k] for k in changed(start, self._after_iter)}
            )
            self._fetcher.rewind()
            batch = self._fetcher.fetch(indices)
        if batch is Exhausted:
            self._batches -= 1
            return batch
        if self._batches > _ALL_CHECKED and self._batches % _CHECK_EVERY and not self._has_state:
            return batch
        labels, measurements = _checksums.of_batch(batch)
        self._labels_vary |= self._labels not in (None, labels)
        self._labels, so_far = labels, self._checksums
        self._checksums = [
            zlib.crc32(labels.to_bytes(4, "little"), so_far[0]),
            zlib.crc32(measurements.to_bytes(4, "little"), so_far[1]),
        ]
        return batch

    # ---- Marks ----

    def mark(self) -> Mark | None:
        """The fields that may have changed since the last call."""
        mark: Mark = {"generators": self._moved()} if self._is_worker else {}
        if not self._is_iterable:
            return mark | {"state": self._state()} | self._set_up() if self._is_worker else None
        mark |= {
            "batches": self._batches,
            "samples": self._fetcher.streamed,
            "checksums": self._checksums,
            "labels_vary": self._labels_vary,
            "is_random": self._is_random,
            "has_run_out": self._fetcher.has_run_out,
            "counters": self._objects.counters.capture(),
        }
        if self._has_state and (mark["has_run_out"] or time.monotonic() >= self._snapshot_at):
            self._take_snapshot(mark)
        if self._is_worker and (self._batches == 1 or mark["has_run_out"]):
            self._unsent |= self._lists.capture()  # too long to send with every batch
        unsent, self._unsent = self._unsent, {}
        return mark | unsent

    def _take_snapshot(self, mark: Mark) -> None:
        began = time.thread_time()
        if self._latest is not None and self._latest["batches"] < self._batches:
            self._unsent["earlier"] = self._latest
        snapshot = mark | {"state": self._state(), "generators": capture(self._generators)}
        self._unsent["latest"] = self._latest = snapshot
        if (spent_s := time.thread_time() - began) > _QUICK_SNAPSHOT_S:
            self._snapshot_at = time.monotonic() + _WORK_PER_SNAPSHOT * spent_s

    def _state(self, may_fail: bool = False, with_iterator: bool = True) -> Any:
        """`may_fail` is for datasets that have no state before their first pass."""
        holders = {"dataset": self._fetcher.dataset}
        if with_iterator and self._fetcher.stream is not self._fetcher.dataset:
            holders["iterator"] = self._fetcher.stream
        states = {}
        for name, holder in holders.items():
            if is_stateful(holder) and self._objects.is_state_whole:
                with contextlib.suppress(*[Exception] * may_fail):
                    states[name] = holder.state_dict()
        return to_plain(states) if states else None


class InProcess:
    """The executor that makes each batch on the calling thread, when it is asked for."""

    is_usable = True

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._reader: Reader | None = None  # a map-style dataset is saved with the loader's state
        self._work = PassPlan(iter(()), 0, 0)

    def start(self, work: PassPlan) -> None:
        if is_datapipe(self._fetcher.dataset):
            graph_settings.apply_sharding(self._fetcher.dataset, *world_size_and_rank())
        if isinstance(self._fetcher.dataset, IterableDataset):
            self._reader = Reader(self._fetcher, is_worker=False)
            self._reader.begin(work.marks.get(0), work.follows_loaded_state)
        self._work = work

    def next(self) -> Outcome | None:
        task, reader = next(self._work.tasks, None), self._reader
        if task is None:
            return None
        try:
            batch = (reader.read if reader else self._fetcher.fetch)(task.indices)
        except Exception as error:
            return Outcome(task, error=error, mark=reader.mark() if reader else None)
        if batch is Exhausted:
            return None
        return Outcome(task, batch, mark=reader.mark() if reader else None)

    def close(self) -> None:
        self._work = PassPlan(iter(()), 0, 0)

    def explain(self) -> str:
        return f"{self._fetcher.description}, on the calling thread."
