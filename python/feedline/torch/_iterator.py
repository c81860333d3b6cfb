"""The iterator of one pass, which joins an order to an executor."""

from __future__ import annotations

import itertools
import warnings
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import torch

from feedline._loading import call_sites

from . import _lightning
from ._executor import Executor, Outcome, PassPlan
from ._native.executor import InEngine
from ._objects import Epochs
from ._passes import needs_set_epoch
from ._progress import Progress

if TYPE_CHECKING:
    from ._loader import DataLoader


class KeptWorkers:
    """Persistent workers, which belong to the pass that began last."""

    def __init__(self, pins: bool) -> None:
        self.pins = pins
        self.executor: Executor | None = None  # the engine has no workers to keep, only their seed
        self.seed: int | None = None
        self.user: weakref.ref[Iterator] | None = None

    def take(self, loader: DataLoader[Any]) -> tuple[Executor | None, int | None]:
        """The workers and their seed, or None for what a new pass must make anew."""
        executor, self.executor = self.executor, None
        user = self.user() if self.user else None
        if user is not None and executor is not None and user._executor is executor:
            user._give_up_workers(loader)
        if loader._pass_tracker.resumption is None and (executor is None or executor.is_usable):
            return executor, self.seed
        if executor is not None:
            executor.close()
        return None, None

    def keep(self, user: Iterator, executor: Executor, seed: int | None) -> None:
        self.executor = None if isinstance(executor, InEngine) else executor
        self.user, self.seed = weakref.ref(user), seed

    @property
    def is_idle(self) -> bool:
        user = self.user() if self.user else None
        return user is None or not user._progress.is_open

    def _shutdown_workers(self) -> None:
        """Programs call this on a loader's `_iterator`."""
        if self.executor is not None:
            self.executor.close()


class Iterator:
    def __init__(self, loader: DataLoader[Any], pins: bool, kept: KeptWorkers | None) -> None:
        # Programs read these three from PyTorch's iterator too.
        self._dataset = loader.dataset
        self._index_sampler = loader._index_sampler
        self._num_workers = loader.num_workers
        self._needs_set_epoch = needs_set_epoch(loader)
        self._pass_tracker, self._epochs = loader._pass_tracker, Epochs(loader)
        self._pins, self._kept = pins, kept
        self._executor: Executor | None = None
        # A subclass may keep its iterator, and a cycle would keep the workers alive. So the loader
        # is held only from when this pass must begin again until it has.
        self._loader: DataLoader[Any] | None = None
        self._weak_loader = weakref.ref(loader)
        self._is_in_lightning = _lightning.is_running()
        self._reset(loader)
        goes_on_for_another = (
            self._pass_tracker.has_stand_in and self._pass_tracker.resumption is None
        )
        if goes_on_for_another and _lightning.leaves_out_an_iter(loader):
            self._reset(loader)

    # ---- Beginning ----

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        """Begins a pass. PyTorch's __iter__ calls it by this name."""
        passes, kept = self._pass_tracker, self._kept
        iter_site = None if self._loader is not None else call_sites.caller()
        if self._is_in_lightning:
            _lightning.load_forgotten_state(loader)
        self._leave()
        passes.prepare(loader)
        if self._executor is not None and (kept is None or self._executor is not kept.executor):
            self._executor.close()
        self._executor = None
        executor, seed = kept.take(loader) if kept else (None, None)
        executor = executor or loader._make_executor(self._pins)
        with passes.drawing():
            self._progress, self._work = passes.begin(loader, seed)
            self._start(loader, executor, self._work)
        if kept is not None:
            kept.keep(self, executor, self._progress.position.seed)
        passes.iterators.add(self)
        self._progress.iter_site = iter_site
        self._num_yielded = 0
        self._reported_length = loader._IterableDataset_len_called

    def _start(self, loader: DataLoader[Any], executor: Executor, work: PassPlan) -> None:
        try:
            executor.start(work)
        except BaseException:
            self._progress.is_open = False
            raise
        self._executor, self._loader = executor, None
        is_native = isinstance(executor, InEngine)
        self._draws_here = not is_native and not self._num_workers
        loader._explanation = None if is_native else executor.explain()

    def _give_up_workers(self, loader: DataLoader[Any]) -> None:
        self._executor, self._loader = None, loader

    def follow_load(self, loader: DataLoader[Any]) -> None:
        """The next batch will be the loaded state's, unless a new iterator takes that first."""
        self._loader = loader

    def _catch_up(self, loader: DataLoader[Any]) -> None:
        if self._pass_tracker.resumption is not None and not self._progress.has_ended:
            self._reset(loader)
        elif self._executor is None and not self._progress.has_ended:
            self._go_on_with_new_workers(loader)
        self._loader = None

    def _go_on_with_new_workers(self, loader: DataLoader[Any]) -> None:
        """For when a nested pass has taken the persistent workers."""
        progress, work = self._progress, self._work
        tasks = itertools.chain(list(progress.pending.values()), work.tasks)
        executor = loader._make_executor(self._pins)
        work.last_marks.clear()
        self._start(loader, executor, replace(work, tasks=tasks, turn=progress.position.turn))
        if self._kept is not None and self._kept.is_idle:
            self._kept._shutdown_workers()
            self._kept.keep(self, executor, progress.position.seed)

    def _leave(self) -> None:
        progress: Progress | None = getattr(self, "_progress", None)
        if progress is not None and progress.is_open:
            progress.is_open, progress.epochs_at_exit = False, self._epochs.read()

    __del__ = _leave

    # ---- Iterating ----

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __next__(self) -> Any:
        passes = self._pass_tracker
        if self._is_in_lightning:
            if self._num_yielded < 2 and (loader := self._weak_loader()) is not None:
                _lightning.load_forgotten_state(loader, has_prefetched=self._num_yielded > 0)
            passes.last_bookmark = passes.bookmark()
        if self._loader is not None:
            self._catch_up(self._loader)
        progress = self._progress
        if progress.has_ended:
            raise StopIteration
        if progress.set_aside:
            passes.return_to(progress)
        if passes.has_stand_in and (self._draws_here or not progress.delivered):
            with passes.drawing():
                outcome = self._next_outcome()
        else:
            outcome = self._next_outcome()
        if outcome is None:
            self._end()
            raise StopIteration
        if not progress.delivered:
            progress.next_site = call_sites.caller()
        passes.consume(progress, outcome, may_be_peek=not self._is_in_lightning)
        if outcome.error is not None:
            try:
                raise outcome.error
            finally:
                del outcome  # the traceback holds this frame, and a cycle would keep the workers
        self._num_yielded += 1
        if self._num_yielded == 2 and self._needs_set_epoch:
            passes.check_sampler_epoch(progress.position)
        if self._reported_length is not None and self._num_yielded > self._reported_length:
            self._warn_of_length()
        return outcome.batch

    def _next_outcome(self) -> Outcome | None:
        if torch._C._autograd._profiler_enabled():
            with torch.profiler.record_function("enumerate(DataLoader)#feedline.__next__"):
                return self._take()
        return self._take()

    def _take(self) -> Outcome | None:
        progress, executor = self._progress, self._executor
        assert executor is not None
        while (outcome := executor.next()) is not None and progress.to_drop:
            progress.to_drop -= 1
            progress.consume(outcome)
        return outcome

    def _end(self) -> None:
        if self._num_yielded == 1 and self._needs_set_epoch:
            self._pass_tracker.check_sampler_epoch(self._progress.position, stacklevel=4)
        self._leave()
        self._pass_tracker.end(self._progress, self._work)
        if self._kept is None or self._kept.executor is not self._executor:
            self._shutdown_workers()

    def _warn_of_length(self) -> None:
        """In PyTorch's words, because programs filter it by text."""
        text = (
            f"Length of IterableDataset {self._dataset} was reported to be "
            f"{self._reported_length}(when accessing len(dataloader)), but {self._num_yielded} "
            "samples have been fetched. "
        )
        if self._num_workers > 0:
            text += (
                "For multiprocessing data-loading, this could be caused by not properly "
                "configuring the IterableDataset replica at each worker. Please see "
                "https://pytorch.org/docs/stable/data.html#torch.utils.data.IterableDataset for "
                "examples."
            )
        warnings.warn(text, stacklevel=3)

    def _shutdown_workers(self) -> None:
        """Programs call this on PyTorch's iterator to end its workers early."""
        if self._executor is not None:
            self._executor.close()

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a DataLoader's iterator cannot be pickled")
