"""A loader's passes: which one a saved state describes, and where the next one begins."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from torch.utils.data import DistributedSampler

from feedline._base.values import size_of
from feedline._loading import call_sites

from . import _checksums, _lightning, _own_generators
from ._executor import Mark, Outcome, PassPlan, Task
from ._objects import Epochs, Loader, LoaderObjects, sampler_chain
from ._plain import to_plain
from ._position import Position, parse, rank_of, shape_of, to_state
from ._progress import Progress
from ._randomness import States, capture, changed, fingerprint, shared_part
from ._reader import SNAPSHOTS, before_next_pass
from ._resume import Resumption, StandIn

# An iterator that a variable holds may never be used again. It counts as abandoned once this many
# later passes have begun. The second limit applies if a `for` was reading it.
_MOST_INNER_PASSES = 2
_MOST_INNER_PASSES_IN_FOR = 8

# What was consumed at some time: a state that was loaded, or a pass and a copy of it.
Bookmark = Resumption | tuple[Progress, Progress]

# A loop that makes its loader anew in each epoch loads a state only into the first. So a loader
# hands its StandIn to any loader that is made while it is alive, and that the same loop reads.
_handed_on: weakref.WeakKeyDictionary[PassTracker, tuple[object, StandIn]] = (
    weakref.WeakKeyDictionary()
)


def _loop_of(loader: Loader) -> object:
    loop = _lightning.loop_that_trains_on(loader)
    return call_sites.calling_lines() if loop is None else weakref.ref(loop)


class PassTracker:
    """It keeps no iterator alive, and the loader can still be copied and pickled."""

    def __init__(self) -> None:
        self._current = Progress(Position())  # the pass that last began or gave a batch
        self.resumption: Resumption | None = None  # until the first batch after load_state_dict()
        self._peeked_at: Resumption | None = None  # until the second
        self._stand_in: StandIn | None = None
        self._offered = dict(_handed_on.values())
        self._first_pass: Progress | None = None  # that gave a batch
        self._next_epoch = self._read_passes = 0
        self._left_after: int | None = None
        self._first_states: dict[str, int] = {}
        self._drawn_in_workers: set[str] = set()
        self._steady_rows: dict[str, list[int]] | None = None  # the same in every pass so far
        self._read_sampler_epoch: int | None = None
        self._has_warned = False
        self.iterators: weakref.WeakSet[Any] = weakref.WeakSet()
        self.last_bookmark: Bookmark | None = None  # from before the last batch, under Lightning

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"iterators": None, "last_bookmark": None, "_offered": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, iterators=weakref.WeakSet())

    # ---- Passes ----

    def prepare(self, loader: Loader) -> None:
        """Comes first in each iter(). Then begin() follows, inside drawing()."""
        last = self._current
        if self._peeked_at is not None and self._was_a_peek(last):
            self.resumption = self._peeked_at
        elif last.delivered and not (last is self._first_pass and last.delivered == 1):
            self._left_after = None if last.has_ended else last.position.consumed
        self._peeked_at = None
        if self.resumption is not None:
            self._stand_in = self.resumption.stand_in(loader)
        else:
            if self._stand_in is None and self._offered:
                self._stand_in = self._offered.get(_loop_of(loader))
                if self._stand_in is not None:
                    self._stand_in.rewind_if_unused()
            if self._stand_in is not None:
                self._stand_in.before_pass()
        if self._stand_in is not None:
            _handed_on[self] = _loop_of(loader), self._stand_in

    def _was_a_peek(self, progress: Progress) -> bool:
        """Whether it is the loader's first pass, and gave one batch outside any training loop."""
        position = progress.position
        is_peek = progress is self._first_pass and progress.delivered == 1
        is_over = position.consumed in (self._left_after, position.shape.get("batches"))
        return is_peek and not (is_over or progress.is_in_loop)

    def drawing(self) -> AbstractContextManager[None]:
        """For all code that draws from the shared generators on the loader's behalf."""
        if self._stand_in is None or not self._stand_in.states:
            return contextlib.nullcontext()
        return self._stand_in.in_place()

    @property
    def resumes_first_format(self) -> bool:
        """A state without a rank needs Python's draws, if the loader has a user's function."""
        return self.resumption is not None and self.resumption.saved.rank is None

    @property
    def has_stand_in(self) -> bool:
        return self._stand_in is not None and bool(self._stand_in.states)

    def begin(self, loader: Loader, seed: int | None) -> tuple[Progress, PassPlan]:
        """`seed` is that of the workers, if they persist from the last pass."""
        outer = self._reported(is_beginning=True)
        self._set_lists_aside()
        if self.resumption is not None:
            progress, work = self.resumption.begin(loader)
        else:
            progress = Progress(Position(epoch=self._next_epoch, seed=seed), LoaderObjects(loader))
            work = progress.open(loader)
            if outer.is_open and outer.delivered and not self._was_a_peek(outer):
                outer.inner_passes += 1
                progress.outer = outer
        position = progress.position
        if not self._first_states:
            states = shared_part(position.at_iter)
            self._first_states = {name: fingerprint(state) for name, state in states.items()}
        if loader.num_workers and position.rank is None:  # a replayed pass has its own
            assert progress.objects is not None
            generators = progress.objects.dataset.generators
            position.unused_generators = _own_generators.hand_out(generators, work.run_seed)
            repeating = sorted(self._drawn_in_workers) if self._read_passes else []
            position.repeating_generators = dict.fromkeys(repeating, self._read_passes)
        work.unused_generators = position.unused_generators
        work.repeating_generators = position.repeating_generators
        progress.is_open, self._current = True, progress
        return progress, work

    def _set_lists_aside(self) -> None:
        """Another pass may shuffle a list that the current one is reading."""
        current = self._current
        if current.is_open and current.delivered and current.objects and not current.set_aside:
            current.set_aside = current.objects.lists.capture()

    def return_to(self, progress: Progress) -> None:
        assert progress.objects is not None
        self._set_lists_aside()
        progress.objects.lists.restore(progress.set_aside)
        progress.set_aside = {}

    def consume(self, progress: Progress, outcome: Outcome, may_be_peek: bool) -> None:
        progress.consume(outcome)
        progress.delivered += 1
        progress.inner_passes, self._current = 0, progress
        if progress.position.consumed == 2:
            self._read_passes += 1
        if outcome.mark and progress.position.by_worker and "generators" in outcome.mark:
            self._drawn_in_workers.update(outcome.mark["generators"])
        if progress.delivered == 1:
            self._first_pass = self._first_pass or progress
            self._note_use(progress)
        if progress.delivered > 1 or not may_be_peek:
            self._peeked_at = None

    def end(self, progress: Progress, work: PassPlan) -> None:
        for worker_id, mark in work.last_marks.items():
            progress.add_mark(worker_id, mark)
        progress.has_ended, progress.is_open, self._current = True, False, progress
        self._note_use(progress)
        self._peeked_at = None

    def _note_use(self, progress: Progress) -> None:
        self._next_epoch = max(self._next_epoch, progress.position.epoch + 1)
        self._peeked_at, self.resumption = self.resumption, None
        self._steady_rows = self._steady_among(progress.position.rows)
        if self._stand_in is not None:
            self._stand_in.after_first_batch()

    def _steady_among(self, rows: dict[str, list[int]]) -> dict[str, list[int]]:
        steady = rows if self._steady_rows is None else self._steady_rows
        return {path: checksum for path, checksum in rows.items() if steady.get(path) == checksum}

    def check_sampler_epoch(self, position: Position, stacklevel: int = 3) -> None:
        """Call it only for a pass that is really read, not for a spare iter() or a peek."""
        if position.sampler_epoch == self._read_sampler_epoch and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"This pass repeats the order of the last, because the DistributedSampler is still "
                f"at epoch {position.sampler_epoch}. Call its set_epoch() before each pass.",
                stacklevel=stacklevel,
            )
        self._read_sampler_epoch = position.sampler_epoch

    # ---- Saving ----

    def _reported(self, is_beginning: bool = False) -> Progress:
        """The pass that a saved state describes: the outer one, if passes are nested."""
        progress = self._current
        while (outer := progress.outer) is not None:
            most = _MOST_INNER_PASSES_IN_FOR if outer.is_in_for else _MOST_INNER_PASSES
            if not outer.is_open or outer.inner_passes + is_beginning > most:
                progress.outer = outer.outer
            elif progress.is_open and progress.delivered and not outer.is_in_for:
                break
            else:
                progress = outer
        return progress

    def bookmark(self) -> Bookmark:
        """For a wrapper that is about to fetch a batch ahead of the program: see state_dict()."""
        return self.resumption or (self._current, self._current.bookmark())

    def state_dict(
        self, loader: Loader, bookmark: Bookmark | None = None, is_over: bool = False
    ) -> dict[str, Any]:
        """The batches after a `bookmark` count as not delivered. `is_over` says that the program
        will ask this pass for nothing more."""
        bookmark = self.resumption or bookmark
        if isinstance(bookmark, Resumption):
            return to_state(bookmark.saved)
        self._peeked_at = None  # the program has trained on that batch
        progress = self._reported() if bookmark is None else bookmark[0].as_of(bookmark[1])
        objects = progress.objects or LoaderObjects(loader)
        now = capture(objects.generators) | (self._stand_in.states if self._stand_in else {})
        epochs = Epochs(loader).read()
        has_begun = progress.position.opening is not None
        is_named = not has_begun or progress.epochs_at_exit not in (None, epochs)
        if progress.has_ended or is_named:
            position = self._after(progress, now)
            if is_named or (progress.has_ended and epochs != position.epochs):
                position.named_epochs = epochs
        else:
            position = self._inside(loader, progress, objects, now)
            position.runs_out = progress.is_open and not is_over and self._left_after is None
            if is_over and not position.is_complete:
                position = self._after(progress, now)
        with_dataset = position.is_between_passes or not position.by_worker
        position.held_at_save = objects.capture(with_dataset, may_fail=not has_begun)
        if not position.is_between_passes:
            position.held_at_save |= progress.set_aside
        elif self._steady_rows:
            position.rows = self._steady_among(_checksums.of_rows(objects.dataset.members))
            position.shape = position.shape | {"samples": size_of(loader.dataset)}
        else:
            position.rows = {}
        if position.opening is None and not loader.persistent_workers:
            position.seed, position.marks = None, {}
        self._drop_unused_generators(loader, objects, position, now)
        position.rank, position.workers = rank_of(loader), loader.num_workers
        position.next_epoch, position.read_passes = self._next_epoch, self._read_passes
        position.left_after, position.first_states = self._left_after, self._first_states
        position.drawn_in_workers = sorted(self._drawn_in_workers)
        return to_state(position)

    def _after(self, progress: Progress, now: States) -> Position:
        last = progress.position
        return Position(
            epoch=self._next_epoch,
            at_iter=now,
            seed=last.seed,
            sampler_epoch=last.sampler_epoch,
            dataset_epoch=last.dataset_epoch,
            marks={str(worker): before_next_pass(m) for worker, m in progress.marks.items()},
        )

    def _inside(
        self, loader: Loader, progress: Progress, objects: LoaderObjects, now: States
    ) -> Position:
        position = replace(progress.position, shape=shape_of(loader))
        position.at_save = {name: now[name] for name in changed(now, position.at_iter)}
        position.marks = {str(w): _trimmed(mark, now) for w, mark in progress.marks.items()}
        if position.by_worker:
            position.is_complete = _has_given_its_length(loader, progress)
            return position
        position.is_complete = position.batches == position.shape["batches"]
        position.last = _identify(loader, progress.last_consumed)
        position.last_drawn = _identify(loader, progress.last_drawn)
        rows = _checksums.of_rows(objects.dataset.members)  # columns that change are not checked
        position.rows = {k: v for k, v in position.rows.items() if rows.get(k) == v}
        if objects.has_stateful_sampler and (
            position.drawn == 1 or objects.capture() != progress.held_at_first_draw
        ):
            position.pending = to_plain(sorted(map(tuple, progress.pending.values())))
        return position

    def _drop_unused_generators(
        self, loader: Loader, objects: LoaderObjects, position: Position, now: States
    ) -> None:
        """Each state takes 4 kB, and PyTorch's samplers and seeds use only its own generator."""
        for name in () if objects.has_custom_sampler else ("numpy", "random"):
            has_moved = self._first_states.get(name) not in (None, fingerprint(now[name]))
            if loader.num_workers or not has_moved:
                for field in ("at_iter", "at_first_draw", "at_save"):
                    states = getattr(position, field)
                    setattr(position, field, {k: v for k, v in states.items() if k != name})

    # ---- Loading ----

    def load_state_dict(self, loader: Loader, state: Mapping[str, Any]) -> None:
        saved = parse(state)
        self.resumption, self._peeked_at = Resumption(loader, saved), None
        self._current, self._stand_in = Progress(Position()), None
        self._next_epoch, self._read_passes = saved.next_epoch, saved.read_passes
        self._left_after, self._first_states = saved.left_after, saved.first_states
        self._drawn_in_workers = set(saved.drawn_in_workers)
        self._read_sampler_epoch = self._steady_rows = None
        for iterator in self.iterators:
            iterator.follow_load(loader)


def needs_set_epoch(loader: Loader) -> bool:
    samplers = sampler_chain(loader)
    return any(isinstance(s, DistributedSampler) and getattr(s, "shuffle", False) for s in samplers)


def _identify(loader: Loader, task: Task | None) -> list[int] | None:
    if task is None or (checksum := _checksums.of_indices(task.indices)) is None:
        return None
    return [rank_of(loader), task.number, checksum]


def _has_given_its_length(loader: Loader, progress: Progress) -> bool:
    length, marks = size_of(loader.dataset), progress.marks.values()
    if not length or any(m.get("latest", m).get("batches") != m.get("batches") for m in marks):
        return False
    if loader.drop_last and loader.batch_size:
        return progress.position.batches == length // loader.batch_size
    return bool(sum(mark.get("samples", 0) for mark in marks) == length)


def _trimmed(mark: Mark, now: States) -> Mark:
    """The mark, whose snapshots keep only the generators that have been drawn from."""
    first = mark.get("start", {}).get("generators", {})
    moved = mark["generators"] if "generators" in mark else changed(first, now)
    return mark | {
        name: mark[name]
        | {"generators": {k: v for k, v in mark[name].get("generators", {}).items() if k in moved}}
        for name in SNAPSHOTS
        if name in mark
    }
