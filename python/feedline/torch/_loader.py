"""The DataLoader subclass and its iterator, which join an order to an executor."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NoReturn, Self, TypeVar

import torch
from torch.utils.data import Dataset, Sampler

from .._deferred import counts
from .._device import pinning
from .._device.offload import check_offload
from .._device.sending import check_device
from ._executor import Executor, InProcess, Outcome
from ._native.executor import Native
from ._native.kept import Kept
from ._native.stock import Obstacle
from ._order import Order, needs_set_epoch
from ._processes import InWorkers
from ._transfer import Transfer

_T_co = TypeVar("_T_co", covariant=True)


class DataLoader(torch.utils.data.DataLoader[_T_co]):
    """PyTorch's DataLoader, with the same arguments, order and batches, that can also resume.

    Sharding among ranks is left to the sampler, as in PyTorch. With `device`, batches arrive
    there, copied ahead of time. Where the dataset runs natively, `offload` moves more work to that
    device: "normalize", or "decode" for all work on JPEGs.
    """

    # Lightning rebuilds a loader from this signature and the attributes of the same names.
    def __init__(
        self,
        dataset: Dataset[_T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: torch.device | str | int | None = None,
        offload: Literal["normalize", "decode"] | None = None,
    ) -> None:
        check_offload(offload, device)
        if device is not None:
            check_device(device)
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self._device, self._offload = device, offload
        if device is not None:  # a subclass may have had a use of its own for these names
            self.device, self.offload = device, offload
        self._order = Order()
        self._kept = Kept()
        self._obstacle = ""
        self._explanation: str | None = None
        self._tally = counts.Counts()

    def _get_iterator(self) -> Any:
        if self.num_workers > 0:
            self.check_worker_number_rationality()
        elif self.timeout != 0:
            raise AssertionError("a DataLoader without workers requires timeout == 0")
        return _Iterator(self, pins=_can_pin(self))

    def _make_executor(self, pins: bool) -> Executor:
        """Chooses what turns index batches into batches. It must start nothing."""
        device = None if self._device is None else check_device(self._device)
        try:
            return Native(self, pins, device)
        except Obstacle as obstacle:
            self._obstacle = str(obstacle)
        executor: Executor = (
            InWorkers(self, self._tally) if self.num_workers > 0 else InProcess(self)
        )
        if pins or device is not None:
            return Transfer(executor, pins, device, works_ahead=self.num_workers > 0)
        return executor

    def explain(self) -> str:
        """Says what runs where, and what keeps the dataset from running natively.

        Once a pass has begun, it also says how its workers started, and which images they deferred.
        """
        executor = self._make_executor(pins=False)
        if isinstance(executor, Native):
            return executor.explain()
        offload = ", so nothing is offloaded" if self._offload else ""
        lines = [f"Not native: {self._obstacle}{offload}.", self._explanation or executor.explain()]
        return "\n".join(lines + counts.describe(self._tally))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was delivered, fit for JSON."""
        return self._order.state_dict(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position."""
        self._order.load_state_dict(self, state_dict)


def _can_pin(loader: DataLoader[Any]) -> bool:
    """Gives PyTorch's warnings, in its words, because programs filter them by text."""
    if not loader.pin_memory:
        return False
    if loader.pin_memory_device:
        warnings.warn(
            "pin_memory_device is deprecated, the current accelerator will be used as the device,"
            f"ignore pin_memory_device='{loader.pin_memory_device}'.",
            stacklevel=4,
        )
    return pinning.can_pin(stacklevel=4)


class _Iterator:
    """One pass, or with persistent workers each pass in turn."""

    def __init__(self, loader: DataLoader[Any], pins: bool) -> None:
        # Not the loader itself: a persistent iterator is its attribute, and a cycle would keep the
        # workers alive. Programs read these three from PyTorch's iterator too.
        self._dataset = loader.dataset
        self._index_sampler = loader._index_sampler
        self._num_workers = loader.num_workers
        self._needs_set_epoch = needs_set_epoch(loader)
        self._order = loader._order
        self._pins = pins
        self._is_persistent = loader.persistent_workers and loader.num_workers > 0
        self._executor = loader._make_executor(pins)
        self._begin(loader, seed=None)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        """PyTorch's __iter__ calls this to begin a later pass of persistent workers."""
        seed = self._position.seed
        if seed is None or self._order.is_resuming or not self._executor.is_usable:
            self._executor.close()
            self._executor = loader._make_executor(self._pins)
            seed = None
        elif isinstance(self._executor, Native):
            self._executor.close()
            self._executor = loader._make_executor(self._pins)  # the dataset may have changed
        self._begin(loader, seed)

    def _begin(self, loader: DataLoader[Any], seed: int | None) -> None:
        work, self._position = self._order.begin(loader, seed)
        self._to_drop = list(self._position.by_worker)
        self._num_yielded = 0
        self._reported_length = loader._IterableDataset_len_called
        self._executor.start(work)
        is_native = isinstance(self._executor, Native)
        loader._explanation = None if is_native else self._executor.explain()

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __next__(self) -> Any:
        if torch._C._autograd._profiler_enabled():
            with torch.profiler.record_function("enumerate(DataLoader)#feedline.__next__"):
                outcome = self._next_outcome()
        else:
            outcome = self._next_outcome()
        if outcome is None:
            if self._num_yielded == 1 and self._needs_set_epoch:
                self._order.check_sampler_epoch(self._position)
            self._num_yielded = 0
            self._order.end(self._position)
            if not self._is_persistent:
                self._executor.close()
            raise StopIteration
        self._order.consume(self._position, outcome)
        if outcome.error is not None:
            try:
                raise outcome.error
            finally:
                del outcome  # the traceback holds this frame, and a cycle would keep the workers
        self._num_yielded += 1
        if self._num_yielded == 2 and self._needs_set_epoch:
            self._order.check_sampler_epoch(self._position)
        if self._reported_length is not None and self._num_yielded > self._reported_length:
            self._warn_of_length()
        return outcome.batch

    def _next_outcome(self) -> Outcome | None:
        outcome = self._executor.next()
        while outcome is not None and self._to_drop and self._to_drop[outcome.worker_id] > 0:
            self._to_drop[outcome.worker_id] -= 1
            outcome = self._executor.next()
        return outcome

    def _warn_of_length(self) -> None:
        text = (
            f"Length of IterableDataset {self._dataset} was reported to be "
            f"{self._reported_length}(when accessing len(dataloader)), but {self._num_yielded} "
            "samples have been fetched. "
        )
        if self._num_workers > 0:
            text += "Each worker reads the whole dataset unless it consults get_worker_info()."
        warnings.warn(text, stacklevel=3)

    def _shutdown_workers(self) -> None:
        """Programs call this on PyTorch's iterator to end its workers early."""
        self._executor.close()

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a DataLoader's iterator cannot be pickled")
