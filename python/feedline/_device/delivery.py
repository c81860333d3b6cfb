"""What `Loader` does with the engine's batches when it has `device` or `pin_memory`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._base.values import to_torch
from feedline._pipeline.dataset import Dataset

from . import pinning
from .offload import What, check_offload, plan_offload
from .sending import PendingCopy, Sender, check_device

if TYPE_CHECKING:
    from feedline._core import Batch

# The loader's own conversion of a batch, given the one for a field, and the fields to convert.
ToValues = Callable[["Batch", Callable[[Any], Any], set[str] | None], dict[str, Any]]


def _identity(batch: Batch) -> int:
    """No two batches that are alive share the memory of their ids."""
    ids = batch[0]["__id__"]
    assert isinstance(ids, tuple)
    return int(np.frombuffer(ids[2], np.uint8).ctypes.data)


class Delivery:
    def __init__(
        self,
        data: Dataset,
        device: Any,
        pin_memory: bool,
        offload: What | None,
        fields: Sequence[str] | None,
        is_local: bool,
    ) -> None:
        check_offload(offload, device)
        device = None if device is None else check_device(device)
        self._sender = None if device is None else Sender(device)
        self._offload = None if offload is None else plan_offload(data, offload, device, is_local)
        self._pins = pinning.needs_pinning(device) or (pin_memory and pinning.can_pin())
        # A function of a batch gets NumPy views, and PyTorch cannot track copies made from those.
        allocates = self._pins and not data._batch_functions
        self.allocator = pinning.PinnedMemory(device) if allocates else None
        self.data = self._offload.data if self._offload else data
        # Fields that the caller will not see are neither pinned nor sent.
        self._fields = None if fields is None else {*fields}
        if self._fields is not None and offload is not None:
            self._fields |= {"image", "__id__"}
        self._ahead: tuple[Batch, PendingCopy | Exception] | None = None

    @property
    def sends(self) -> bool:
        return self._sender is not None

    def _on_host(self, batch: Batch, to_values: ToValues) -> dict[str, Any]:
        convert = self.allocator.to_torch if self.allocator else to_torch
        values = to_values(batch, convert, self._fields)
        pin = pinning.pin_for_sending if self._sender else pinning.pin
        return dict(pin(values)) if self._pins and not self.allocator else values

    def _send(self, values: dict[str, Any], epoch: int, position: int) -> PendingCopy:
        assert self._sender is not None
        if self._offload is None:
            return self._sender.send(values)
        return self._sender.send(*self._offload.prepare(values, epoch, position))

    def send_ahead(self, batch: Batch, to_values: ToValues) -> None:
        """Starts to copy the next batch. An error is kept, and raised when that batch is taken."""
        try:
            self._ahead = batch, self._send(self._on_host(batch, to_values), *batch[1:3])
        except Exception as error:
            self._ahead = batch, error

    def take(self, batch: Batch, to_values: ToValues) -> dict[str, Any]:
        if self._sender is None:
            return self._on_host(batch, to_values)
        ahead, self._ahead = self._ahead, None
        if ahead is None or _identity(ahead[0]) != _identity(batch):
            pending = self._send(self._on_host(batch, to_values), *batch[1:3])
        elif isinstance(ahead[1], Exception):
            raise ahead[1]
        else:
            pending = ahead[1]
        return dict(self._sender.receive(pending))

    def take_sample(self, values: dict[str, Any], epoch: int, position: int) -> dict[str, Any]:
        if self._sender is None:
            return values
        batch = {k: v[None] if hasattr(v, "to") else [v] for k, v in values.items()}
        batch = self._sender.receive(self._send(batch, epoch, position))
        return {name: value[0] for name, value in batch.items()}

    def close(self) -> None:
        self._ahead = None
