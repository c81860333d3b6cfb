"""Begins a pass from a loaded state.

The sampler is replayed from the generator states with which the pass began, and the batches that
were consumed are left out. No sample of a map-style dataset is read again.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from feedline._base.values import hash64, size_of

from . import _checksums, _lightning, _own_generators
from ._executor import Mark, PassPlan, Task
from ._objects import HELD, Epochs, Loader, LoaderObjects, sampler_chain
from ._plain import from_plain
from ._position import Position, rank_of, shape_of
from ._progress import Progress
from ._randomness import (
    SHARED,
    States,
    capture,
    changed,
    fingerprint,
    own_part,
    restore,
    shared_part,
    torch_seed,
    was_seeded,
)
from ._reader import before_next_pass, without_draws


class StandIn:
    """The loader's own copies of the shared generators, going on from a loaded state.

    A program that does not restore its generators begins each run with the same draws, and would
    get the orders of its first epochs again. Loading must not change them, so the loader puts its
    copies in their place while its code runs, until the program seeds or restores them.
    """

    def __init__(self, states: States, lasting: set[str]) -> None:
        self.states = states
        self._lasting = lasting  # the others serve until the first batch
        self._saved = dict(states)
        self._programs = self._capture()

    def _capture(self) -> States:
        return capture({name: SHARED[name] for name in self.states})

    def drop(self, names: list[str]) -> None:
        self.states = {name: state for name, state in self.states.items() if name not in names}

    def after_first_batch(self) -> None:
        self._saved = {}
        self.drop([name for name in self.states if name not in self._lasting])

    def rewind_if_unused(self) -> None:
        """Takes back the draws of a loader that was replaced before its first batch."""
        self.states |= {name: self._saved[name] for name in self.states if name in self._saved}

    def before_pass(self) -> None:
        now = self._capture()
        self.drop([name for name in now if was_seeded(self._programs[name], now[name])])

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        programs = self._programs = self._capture()
        restored = [name for name, state in programs.items() if state == self._saved.get(name)]
        self._lasting.difference_update(restored)
        self.drop([name for name in restored if self.states[name] == programs[name]])
        restore(SHARED, self.states)
        try:
            yield
        finally:
            self.states = self._capture()
            restore(SHARED, {name: programs[name] for name in self.states})


class _ReplayError(RuntimeError):
    pass


class Resumption:
    """A loaded state, until its first batch is taken. Each begin() gives the same pass."""

    def __init__(self, loader: Loader, saved: Position) -> None:
        objects = LoaderObjects(loader)
        _check(loader, saved, objects)
        self.saved = saved
        self._is_other_rank = saved.rank not in (None, rank_of(loader))
        self._start = self._for_this_rank(saved)
        self._end = self._start.at_iter | self._start.at_save
        if saved.rank is None and saved.opening is not None:
            self._end = saved.at_save  # such a state has only the shared ones, after a last batch
        self._at_load = capture(SHARED)
        self._lasting = self._lasting_names()
        self._found: tuple[States, dict[str, Any]] | None = None
        self._rows_at_load = _checksums.of_rows(objects.dataset.members) if saved.rows else {}
        self._take_over(loader, objects)
        Epochs(loader).write(self._epochs_to_name())
        _own_generators.hand_out(objects.dataset.generators, None)

    # ---- Loading ----

    def _for_this_rank(self, saved: Position) -> Position:
        """Any rank can use another's state, except for the generators and state of its dataset."""
        if not self._is_other_rank:
            return saved

        def keep(states: States) -> States:
            return {name: state for name, state in states.items() if not name.startswith(HELD)}

        held = copy.deepcopy(saved.held_at_save)
        held.get("states", {}).pop("dataset", None)
        names = ("at_iter", "at_first_draw", "at_save")
        states: dict[str, Any] = {name: keep(getattr(saved, name)) for name in names}
        return replace(saved, held_at_save=held, rows={}, **states)

    def _has_same_seed(self) -> bool:
        return torch_seed(self._at_load["torch"]) == torch_seed(self.saved.at_iter["torch"])

    def _lasting_names(self) -> set[str]:
        if self.saved.rank is None or (self._is_other_rank and not self._has_same_seed()):
            return set()
        return set(changed(shared_part(self._end), self._at_load))

    def _take_over(self, loader: Loader, objects: LoaderObjects) -> None:
        """Restores what the loader's own objects held. The program may still override it."""
        saved = self._start
        has_sampler_state = objects.has_custom_sampler or bool(own_part(saved.at_iter))
        is_yet_to_end = saved.is_complete and saved.runs_out and not saved.is_drawn
        if is_yet_to_end and has_sampler_state and not saved.by_worker:
            Epochs(loader).write(saved.epochs)
            with contextlib.suppress(_ReplayError):  # the data may change between passes
                _, work = self._replay(loader, objects)
                with StandIn(shared_part(self._end), set()).in_place():
                    next(work.tasks, None)  # RandomSampler draws once more as it ends
                return
        restore(objects.generators, own_part(self._end))
        if saved.is_between_passes or not objects.has_stateful_sampler:
            objects.restore(saved.held_at_save)
        if saved.is_complete and saved.by_worker and not loader.num_workers:
            mark = before_next_pass(saved.marks.get("0", {}), saved.runs_out)
            objects.dataset.counters.restore(mark["counters"])

    def _epochs_to_name(self) -> list[int | None]:
        """The arguments for set_epoch(). After a finished pass, they are those of the next one."""
        saved = self.saved
        if saved.named_epochs is not None:
            return saved.named_epochs
        step = int(saved.is_between_passes)
        return [None if epoch is None else epoch + step for epoch in self._saved_epochs()]

    def _saved_epochs(self) -> list[int | None]:
        saved = self.saved
        is_never_named = saved.dataset_epoch == 0 and saved.epoch > 0 and saved.is_between_passes
        return [saved.sampler_epoch, None if is_never_named else saved.dataset_epoch]

    # ---- Beginning ----

    def _names_saved_epoch(self, loader: Loader) -> bool | None:
        """Whether set_epoch() has set the saved epoch. None if nothing has a set_epoch()."""
        pairs = zip(Epochs(loader).read(), self._saved_epochs(), strict=True)
        matches = [now == then for now, then in pairs if then is not None]
        return all(matches) if matches else None

    def _goes_on(self, loader: Loader) -> bool:
        return not self.saved.is_between_passes and self._names_saved_epoch(loader) is not False

    def _may_have_new_data(self, loader: Loader) -> bool:
        has_other_length = self.saved.shape.get("samples") != size_of(loader.dataset)
        return has_other_length or _lightning.reloads_data()

    def stand_in(self, loader: Loader) -> StandIn:
        """Its states must be in place for begin()."""
        states, now = shared_part(self._end), capture(SHARED)
        if self._goes_on(loader):
            names = self._lasting if self.saved.drawn else states
            return StandIn({k: v for k, v in states.items() if k in names}, self._lasting)
        # A seed that the program sets for this epoch wins, unless it only repeats its first seed.
        for name in changed(self._at_load, now) if self.saved.first_states else ():
            is_first = fingerprint(now[name]) == self.saved.first_states.get(name)
            if was_seeded(self._at_load[name], now[name]) and not is_first:
                states.pop(name, None)
        return StandIn(states, self._lasting)

    def begin(self, loader: Loader) -> tuple[Progress, PassPlan]:
        objects, saved = LoaderObjects(loader), self._start
        if self._goes_on(loader):
            _check_rows(saved, _checksums.of_rows(objects.dataset.members))
            progress, work = self._replay(loader, objects)
            self._place_readers(loader, progress, work)
            return progress, work
        if saved.is_between_passes and not self._may_have_new_data(loader):
            # Rows that changed since the load change in every pass, so they are not compared.
            rows = _checksums.of_rows(objects.dataset.members)
            _check_rows(saved, {k: v for k, v in rows.items() if self._rows_at_load.get(k) == v})
        if self._found is None:
            held = objects.capture(with_dataset=True, may_fail=True)
            self._found = own_part(capture(objects.generators)), held
        else:
            restore(objects.generators, self._found[0])
            objects.restore(self._found[1])
        epoch = max(saved.next_epoch, saved.epoch + (saved.opening is not None))
        keeps_workers = loader.persistent_workers and saved.opening != "no workers"
        position = Position(epoch=epoch, seed=saved.seed if keeps_workers else None)
        progress = Progress(position, objects)
        if saved.named_epochs is None and self._names_saved_epoch(loader):
            # The program has set the epoch that was finished, so this pass is empty.
            progress.position = replace(copy.deepcopy(saved), epoch=epoch - 1, by_worker=[])
            work = PassPlan(iter(()), saved.seed or 0, epoch - 1, marks=progress.marks)
        else:
            work = progress.open(loader, may_be_at_end=True)
            work.follows_loaded_state = "dataset" in saved.held_at_save.get("states", {})
        if keeps_workers and saved.seed is not None:
            if marks := self._own_marks(loader):
                for reader, mark in marks.items():
                    work.marks[reader] = before_next_pass(mark, saved.is_complete)
            else:
                work.resumed_seed = _reseed(work.run_seed, Position(epoch=epoch))
                for worker, mark in saved.marks.items():
                    kept = before_next_pass(mark, saved.is_complete)
                    work.marks[int(worker)] = without_draws(kept)
        return progress, work

    # ---- The sampler ----

    def _replay(self, loader: Loader, objects: LoaderObjects) -> tuple[Progress, PassPlan]:
        """The rest of the pass. The generators that the program shares are left as they were."""
        saved, shared = self._start, capture(SHARED)
        progress = Progress(copy.deepcopy(replace(saved, marks={}, pending=None)), objects)
        try:
            restore(objects.generators, saved.at_iter)
            objects.restore(saved.held_at_iter)
            work = progress.open(loader, may_be_at_end=True)
            restore(objects.generators, saved.at_first_draw)
            try:
                if not saved.by_worker:
                    self._draw_again(loader, progress, work.tasks)
                restore(objects.generators, own_part(self._end))
                is_map = not saved.by_worker
                if objects.capture(is_map, may_fail=True) != saved.held_at_save and is_map:
                    objects.restore(saved.held_at_save)
            except _ReplayError:
                if saved.pending is None or self._is_other_rank:
                    raise
                work.tasks = self._from_own_state(loader, progress)
        finally:
            restore(SHARED, shared)
        progress.position.is_complete = False
        work.tasks = itertools.chain(list(progress.pending.values()), work.tasks)
        return progress, work

    def _draw_again(self, loader: Loader, progress: Progress, tasks: Iterator[Task]) -> None:
        saved, rank, done = self._start, rank_of(loader), set(self._start.ahead)
        seen = max(done, default=saved.batches - 1) + 1
        known = [each for each in (saved.last, saved.last_drawn) if each and each[0] == rank]
        checksums = {number: checksum for _, number, checksum in known}
        # A pass that had drawn nothing yet draws from the generators as they were at the save.
        count = max(seen, 1) if saved.rank is None else max(seen, saved.drawn)
        for task in itertools.islice(tasks, count):
            checksum = checksums.pop(task.number, None)
            if checksum is not None and _checksums.of_indices(task.indices) != checksum:
                raise _ReplayError(_cannot_replay(f"batch {task.number} differs"))
            if task.number < saved.batches or task.number in done:
                progress.last_consumed = progress.pending.pop(task.number)
        if checksums or progress.position.drawn < seen:
            raise _ReplayError(_cannot_replay("pass differs in length"))
        if saved.is_drawn:
            next(tasks, None)

    def _from_own_state(self, loader: Loader, progress: Progress) -> Iterator[Task]:
        """For a sampler that goes on from its state_dict(), as under StatefulDataLoader."""
        saved, objects = self._start, progress.objects
        assert objects is not None
        restore(objects.generators, own_part(self._end))
        objects.restore(saved.held_at_save)
        progress.pending = {each[0]: Task(*each) for each in from_plain(saved.pending)}
        progress.last_consumed = progress.last_drawn = None
        progress.position.drawn, progress.position.is_drawn = saved.drawn, saved.is_drawn
        count = saved.shape.get("batches")
        indices: Any = () if saved.is_drawn or saved.drawn == count else loader._index_sampler
        return _at_most(progress.numbered(iter(indices)), count)

    # ---- The readers ----

    def _own_marks(self, loader: Loader) -> dict[int, Mark]:
        """The saved marks, if this rank saved them with the same number of workers."""
        if self._is_other_rank or self.saved.workers != loader.num_workers:
            return {}
        return {int(worker): mark for worker, mark in self.saved.marks.items()}

    def _place_readers(self, loader: Loader, progress: Progress, work: PassPlan) -> None:
        saved, position, marks = self.saved, progress.position, self._own_marks(loader)
        work.marks.update(marks)
        work.turn = saved.turn
        if marks or (not saved.consumed and saved.opening != "same workers"):
            return
        if not saved.by_worker:
            work.resumed_seed = _reseed(work.run_seed, saved)
            return
        if saved.opening == "same workers":
            work.resumed_seed = _reseed(work.run_seed, replace(saved, batches=0, ahead=[]))
        is_random = any(mark.get("is_random") for mark in saved.marks.values())
        has_same_draws = self._has_same_seed() and saved.opening != "same workers"
        if is_random and not (has_same_draws and saved.workers == loader.num_workers):
            raise RuntimeError(
                f"cannot resume: {type(loader.dataset).__name__} draws random numbers, and this "
                f"state holds those of rank {saved.rank} with num_workers={saved.workers}. Save "
                "and load a state for each rank, with the same num_workers."
            )
        for name, mark in saved.marks.items():
            work.marks[int(name)] = without_draws(mark.get("start", mark))
        if saved.marks and not loader.num_workers:
            start = saved.marks["0"].get("start", {})
            drawn = {k: shared_part(start.get(k, {})) for k in ("generators", "at_first_batch")}
            work.marks[0] = {"batches": saved.batches, "start": work.marks[0] | drawn}
        elif not getattr(loader, "in_order", True):
            for worker, count in enumerate(saved.by_worker):
                work.marks[worker] = {"batches": count, "start": work.marks.get(worker, {})}
        else:  # the workers of another rank may have run out at other times
            progress.to_drop, work.turn = saved.batches, 0
            position.batches, position.by_worker = 0, [0] * len(saved.by_worker)


def _check(loader: Loader, saved: Position, objects: LoaderObjects) -> None:
    if not saved.is_between_passes:
        shape = shape_of(loader)
        for name, then in saved.shape.items():
            if shape.get(name) != then:
                raise ValueError(
                    f"this state was saved in mid-pass with {name} = {then}, but this loader "
                    f"has {name} = {shape.get(name)}"
                )
    # A sampler of the user's may make its generator at first use.
    optional = tuple(
        f"sampler{depth}."
        for depth, sampler in enumerate(sampler_chain(loader))
        if not type(sampler).__module__.startswith("torch.") and hasattr(sampler, "set_epoch")
    )
    for name in saved.at_iter:
        if name not in objects.generators and not name.startswith((HELD, "inner ", *optional)):
            raise ValueError(
                f"this state was saved by a loader with its own random generator ({name}), "
                "which this loader lacks; build it with the same arguments"
            )


def _check_rows(saved: Position, rows: dict[str, list[int]]) -> None:
    for path, checksum in saved.rows.items():
        if rows.get(path, checksum) != checksum:
            raise ValueError(
                f"cannot resume: {path} has other items, or another order, than when this state "
                "was saved. Build the dataset in the same way: sort lists of files, and seed "
                "splits. To go on with other data, load no state."
            )


def _cannot_replay(fault: str) -> str:
    return (
        f"cannot resume: the sampler's {fault} from the one that was drawn before the state was "
        "saved. A sampler can be resumed if it has a state_dict() and a load_state_dict(), keeps "
        "its random generator in an attribute, or draws from a global one only at the start of a "
        "pass."
    )


def _at_most(tasks: Iterator[Task], count: int | None) -> Iterator[Task]:
    for task in tasks:
        if task.number == count:
            raise RuntimeError(
                "cannot resume: after load_state_dict(), the sampler gave more than the rest of "
                "its pass. Its state must hold its position."
            )
        yield task


def _reseed(seed: int, position: Position) -> int:
    """New workers in mid-run must not repeat the draws that the first ones began with."""
    return hash64(f"{seed} {position.epoch} {position.consumed}".encode()) >> 2
