"""The DataLoader subclass, which chooses an executor for each pass."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import Dataset, IterableDataset, Sampler

from feedline._base.mistakes import explains, remedies
from feedline._device import pinning
from feedline._device.offload import check_offload
from feedline._device.sending import check_device
from feedline._workers.deferred import counts

from . import _accelerate, _lightning
from ._executor import Executor, Fetcher
from ._iterator import Iterator, KeptWorkers
from ._native.executor import InEngine
from ._native.kept import Kept
from ._native.samples import NativeSamples
from ._native.stock import Obstacle
from ._objects import sampler_chain
from ._passes import PassTracker
from ._processes import InWorkers
from ._reader import InProcess
from ._shuffled_lists import note_first_orders
from ._transfer import Transfer

_T_co = TypeVar("_T_co", covariant=True)
_LOADER_ARGUMENTS = remedies(
    data="its first argument is named dataset, as in PyTorch",
    seed="give it generator=torch.Generator().manual_seed(0), as in PyTorch",
    threads="give it num_workers, as in PyTorch",
    prefetch="give it prefetch_factor, as in PyTorch",
    rank__world_size__uneven="give it sampler=DistributedSampler(dataset), as in PyTorch",
    output__as_tuple="its batches are what collate_fn makes of the samples, as in PyTorch",
    transform="give that to the dataset, as in PyTorch",
    memory_limit__steps_per_epoch__on_error__contract="that is an argument of fl.Loader, as in "
    "fl.Loader(fl.from_python(dataset).batch(32), ...)",
)


class DataLoader(torch.utils.data.DataLoader[_T_co]):
    """PyTorch's DataLoader, with the same arguments, order and batches, that can also resume.

    `dataset`, `batch_size`, `shuffle`, `sampler`, `batch_sampler`, `num_workers`, `collate_fn`,
    `pin_memory`, `drop_last`, `timeout`, `worker_init_fn`, `multiprocessing_context`, `generator`,
    `prefetch_factor`, `persistent_workers`, `pin_memory_device` and `in_order` mean what they mean
    in PyTorch. Sharding among ranks is left to the sampler.

    torchvision's own datasets run natively, on C threads, where random transforms make other draws
    than torchvision's. Any other dataset runs in Python. `explain()` says which.

    With `device`, batches arrive there, copied ahead of time. Tensors are found inside mappings,
    lists, tuples and dataclasses, and any other object with a `to` method is moved by that. Where
    the dataset runs natively, `offload` moves more work to that device: "normalize", or "decode"
    for all work on JPEGs.

    With workers, a thread pins the batches of a Python dataset. The sampler is then read one batch
    earlier than in PyTorch, and a `timeout` may take up to twice its time to raise.
    """

    # Lightning rebuilds a loader from this signature and the attributes of the same names.
    @explains("DataLoader", _LOADER_ARGUMENTS)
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
        self._pass_tracker = PassTracker()
        note_first_orders(
            [dataset] if isinstance(dataset, IterableDataset) else sampler_chain(self)
        )
        self._kept = Kept()
        self._obstacle = ""
        self._explanation: str | None = None
        self._totals = counts.Counts()
        self.timeout = _accelerate.marked(
            timeout, partial(DataLoader, device=device, offload=offload)
        )
        _accelerate.install()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks before it prepares a loader, which may be older than its import."""
        _accelerate.install()
        return bool(vars(self).get("_is_accelerate_prepared"))

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        vars(self)["_is_accelerate_prepared"] = value

    def __iter__(self) -> Any:
        """Each pass has an iterator of its own, also with persistent workers."""
        return self._get_iterator()

    def _get_iterator(self) -> Any:
        kept: Any = getattr(self._iterator, "_kept", self._iterator)
        if self.num_workers > 0 and kept is None:
            self.check_worker_number_rationality()
        elif self.num_workers == 0 and self.timeout != 0:
            raise AssertionError("a DataLoader without workers requires timeout == 0")
        if not (self.persistent_workers and self.num_workers > 0):
            return Iterator(self, _can_pin(self), None)
        if not isinstance(kept, KeptWorkers):
            self._iterator = kept = KeptWorkers(_can_pin(self))  # type: ignore[assignment]
        return Iterator(self, kept.pins, kept)

    def _make_executor(self, pins: bool) -> Executor:
        """Chooses what turns index batches into batches. It must start nothing."""
        device = None if self._device is None else check_device(self._device)
        self._obstacle = ""
        try:
            return InEngine(self, pins, device)
        except Obstacle as obstacle:
            fetcher = self._make_fetcher(obstacle)
        executor: Executor = (
            InWorkers(self, fetcher, self._totals) if self.num_workers > 0 else InProcess(fetcher)
        )
        if pins or device is not None:
            return Transfer(executor, pins, device, works_ahead=self.num_workers > 0)
        return executor

    def _make_fetcher(self, obstacle: Obstacle) -> Fetcher:
        self._obstacle = str(obstacle)
        if not obstacle.args and not self._pass_tracker.resumes_first_format:
            with contextlib.suppress(Obstacle):
                fetcher, self._obstacle = NativeSamples(self), ""
                return fetcher
        return Fetcher(self)

    def _find_obstacle(self) -> str:
        """What keeps the dataset from running natively, if anything."""
        self._make_executor(pins=False)
        return self._obstacle

    def explain(self) -> str:
        """Says what runs where, and what keeps the dataset from running natively.

        Once a pass has begun, it also says how its workers started, and which images they deferred.
        """
        executor = self._make_executor(pins=False)
        if isinstance(executor, InEngine):
            return executor.explain()
        if not self._obstacle:
            offload = "\nNothing is offloaded, as Python takes the samples." * bool(self._offload)
            return executor.explain() + offload
        offload = ", so nothing is offloaded" if self._offload else ""
        lines = [f"Not native: {self._obstacle}{offload}.", self._explanation or executor.explain()]
        return "\n".join(lines + counts.describe(self._totals))

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the last delivered batch, as a dict fit for JSON.

        A batch that raised an exception counts as delivered. During a pass inside another, the
        position is that of the outer pass. The state takes 4 to 8 kB for each random generator in
        use, and up to 6 bytes an item for a list that is shuffled in place.
        """
        is_ahead, is_over = _lightning.position_of(self)
        return self._pass_tracker.state_dict(
            self, self._pass_tracker.last_bookmark if is_ahead else None, is_over
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass, or the one that is open, go on from the saved `state_dict`.

        Looking at one batch first, as with `next(iter(loader))`, keeps the loaded position.
        """
        self._pass_tracker.load_state_dict(self, state_dict)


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
    return pinning.can_pin()
