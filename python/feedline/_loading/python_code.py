"""What a loader does for the user's Python code and data, around its passes and its waits."""

from __future__ import annotations

import contextlib
import logging
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from feedline import _core
from feedline._loading.agreement import can_compare, is_wanted
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.draws import TRIAL_CALLS, DrawDetector, loop_paused
from feedline._pipeline.process_steps import ProcessFunction
from feedline._pipeline.python_sources import PythonSource, ReadItems, ReadRow

if TYPE_CHECKING:
    from feedline._core import LoaderHandle

T = TypeVar("T")

_WATCHED_WAITS = 16  # of each pass, and later those that follow a real wait
_REAL_WAIT_SECONDS = 1e-3
_MOST_FALSE_ALARMS = 3  # another thread of the program may be the one that draws
_KEPT_CHECKSUMS = 256
_STOP_SECONDS = 1.0

_reading: weakref.WeakSet[PythonCode] = weakref.WeakSet()


class PythonCode:
    def __init__(self, data: Dataset, timeout: float | None, *, has_fixed_steps: bool) -> None:
        functions = list(dict.fromkeys(data._all_functions))
        called: list[object] = [f.function for f in functions]
        self.sources = [each for each in called if isinstance(each, PythonSource)]
        self.iterables = [each for each in self.sources if isinstance(each, ReadItems)]
        self._tables = [each for each in self.sources if isinstance(each, ReadRow)]
        # Under steps_per_epoch, an iterable's epochs are its own passes.
        self._with_epochs = [*self._tables, *(() if has_fixed_steps else self.iterables)]
        self.is_closed = False
        self._all_draws = [f.draws for f in functions]
        self._all_draws += [each.draws for each in self.iterables]
        self._draws = [
            f.function.draws if isinstance(f.function, ReadItems) else f.draws
            for f in functions
            if f.runs_ahead and not isinstance(f, ProcessFunction)
        ]
        self._runs_in_engine = any(f.runs_ahead for f in functions)
        self._timeout = timeout or None
        self._token = object()
        self._offsets = [0] * len(self.sources)
        self._waits = self._false_alarms = 0
        self._was_slow = self._has_warned = False

    def begin_pass(self, epoch: int, *, is_resumed: bool, follows_earlier: bool) -> None:
        """While none of the code is running for this loader."""
        self._waits = 0
        self._try_untried()
        for each in self._all_draws:
            vars(each).pop("held", None)
        self._claim_iterables()
        for index, source in enumerate(self.sources):
            if not is_resumed and source in self._with_epochs:
                own = source.programs_epoch()
                if own is None and follows_earlier:
                    own = source.epoch_after_earlier_loader()
                self._offsets[index] = self._offsets[index] if own is None else own - epoch
            source.epoch_offset = self._offsets[index]
        for table in self._tables:
            table.name_epoch(epoch, again=True)
            if len(table.dataset) != table.length:
                raise ValueError(
                    f"{table.name} had {table.length} rows when from_python was called, and now "
                    f"has {len(table.dataset)}. Make the dataset and the loader again"
                )

    def _try_untried(self) -> None:
        """An isolated call puts the generators back, which would hide free code's draws."""
        _reading.add(self)
        others = (each for code in list(_reading) if not code.is_closed for each in code._draws)
        if any(each.needs_isolation for each in others):
            for each in self._draws:
                each.trial_calls = each.trial_calls if each.was_tried else TRIAL_CALLS

    def is_named_by_program(self, epoch: int) -> bool:
        """Whether the program has told a dataset the epoch that goes with this one."""
        return any(each.programs_epoch() == epoch + each.epoch_offset for each in self._with_epochs)

    def note_finished(self, epoch: int) -> None:
        """An iterable's epoch may be all that chooses its order, which a new seed would not."""
        own = weakref.ref(self)
        for source in filter(self._with_epochs.__contains__, self.iterables):
            source.note_finished(epoch, lambda: getattr(own(), "is_closed", True))

    def serve_elsewhere(self, epoch_offsets: list[int]) -> None:
        """For a process that makes another one's batches, and has no waits to show draws."""
        for source, offset in zip(self.sources, epoch_offsets, strict=True):
            source.epoch_offset = offset
        for each in self._draws:
            each.trial_calls = TRIAL_CALLS

    def follow_loader(self) -> None:
        """The program has named the loader's epoch, which is the datasets' too from now on."""
        self._offsets = [0] * len(self.sources)

    @contextlib.contextmanager
    def in_epoch(self, epoch: int) -> Iterator[None]:
        """For a sample that is computed again on this thread."""
        with contextlib.ExitStack() as restore:
            for table in self._tables:
                if table.named_epoch is not None:
                    restore.callback(table.name_epoch, table.named_epoch - table.epoch_offset)
                table.name_epoch(epoch)
            yield

    def compare_items(self, world_size: int) -> None:
        """Ranks that take turns at an iterable's items must all see the same."""
        for each in self.iterables:
            if world_size > 1 and not each.is_sharded and each.checksums is None and is_wanted():
                each.checksums = deque(maxlen=_KEPT_CHECKSUMS)
                each.must_repeat = not can_compare()

    def _claim_iterables(self) -> None:
        for each in self.iterables:
            if each.reader is not self._token:
                each.reader, each.states = self._token, {}

    def stop(self, handle: LoaderHandle) -> None:
        """Threads that wait for their turn to draw must get it, or they could not end."""
        if not self._runs_in_engine:
            _core.stop(handle)
            return
        with loop_paused(_STOP_SECONDS):
            _core.stop(handle)

    def stop_if_waiting(self, handle: LoaderHandle) -> None:
        if any(each.needs_isolation for each in self._draws):
            self.stop(handle)

    def wait(self, handle: LoaderHandle, take: Callable[[], T]) -> T:
        """Calls `take`, and again with the code isolated if that turns out to draw."""
        if not self._runs_in_engine:
            return take()
        self._waits += 1
        is_watched = (
            (self._waits <= _WATCHED_WAITS or self._was_slow)
            and self._false_alarms < _MOST_FALSE_ALARMS
            and not all(each.has_drawn for each in self._draws)
        )
        detector = (
            DrawDetector(self._draws, finds_generators=self._waits == 1) if is_watched else None
        )
        began = time.monotonic()
        try:
            with loop_paused(self._timeout):
                result = take()
        except Exception:  # the draws may be why it failed
            if not (detector and detector.saw_draws):
                raise
        else:
            self._was_slow = time.monotonic() - began > _REAL_WAIT_SECONDS
            if not (detector and detector.saw_draws):
                return self._warned(result)
        self.stop(handle)
        detector.undo()
        for each in self.iterables:
            if each.checksums:
                each.checksums.clear()
        drawing = sum(each.has_drawn for each in self._draws)
        with detector.isolating(), loop_paused(self._timeout):
            result = take()
        self._false_alarms += drawing == sum(each.has_drawn for each in self._draws)
        return self._warned(result)

    def _warned(self, result: T) -> T:
        if not self._has_warned and (
            names := [each.name for each in self._draws if each.has_drawn]
        ):
            self._has_warned = True
            logging.getLogger("feedline").warning(
                "feedline: %s draws from a shared random generator, so it runs only while the loop "
                "waits for a batch. A function is faster with a parameter rng, "
                "or mode='process'",
                names[0],
            )
        return result

    def state(self, engine_state: Mapping[str, Any]) -> dict[str, Any]:
        """The members that a saved state has for the Python sources."""
        state: dict[str, Any] = {}
        if self._tables:
            state["python_rows"] = ",".join(table.identity for table in self._tables)
        if any(self._offsets):
            state["python_epochs"] = ",".join(map(str, self._offsets))
        if any(each.has_state for each in self.iterables):
            marks = engine_state["marks"].split(";")[:-1]
            first = min(
                (int(mark.split(",")[2]) for mark in marks if mark.count(",") > 7), default=0
            )
            first = first if "step" in engine_state else engine_state["epoch"]
            last = None if "step" in engine_state else first + 1
            state["python_states"] = [
                [
                    [cycle, own]
                    for cycle, own in list(each.states.items())
                    if each.reader is self._token and first <= cycle <= (last or cycle)
                ]
                for each in self.iterables
            ]
        return state

    def check_state(self, state: Mapping[str, Any], rank: int) -> None:
        if "python_states" in state and state.get("rank") != rank:
            raise ValueError(
                f"the state is that of rank {state.get('rank')}, and this is rank {rank}; with an "
                "iterable that has state_dict, each rank saves and loads its own"
            )
        saved = str(state.get("python_rows", "")).split(",")
        for table, identity in zip(self._tables, saved, strict=False):
            if identity and identity != table.identity:
                raise ValueError(
                    f"the state belongs to another dataset: {table.name} has other rows, or has "
                    "them in another order, as a listing that is not sorted may. To start its "
                    "epoch afresh, use set_epoch"
                )

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._claim_iterables()
        offsets = state.get("python_epochs")
        self._offsets = [*map(int, offsets.split(","))] if offsets else [0] * len(self.sources)
        for source, offset in zip(self.sources, self._offsets, strict=True):
            source.epoch_offset = offset
        for source in self._with_epochs:
            source.name_epoch(int(state["epoch"]), again=True)
        for each, own in zip(self.iterables, state.get("python_states", ()), strict=False):
            each.states = {int(cycle): saved for cycle, saved in own}
