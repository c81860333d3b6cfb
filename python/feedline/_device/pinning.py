"""Pinned memory for the engine's batches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from feedline._base.errors import warn
from feedline._base.values import to_torch

from .sending import is_dense, map_leaves

if TYPE_CHECKING:
    from feedline._core import Value


def accelerator() -> torch.device | None:
    return torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None


def can_pin() -> bool:
    """If not, it warns in PyTorch's words, because programs filter warnings by text."""
    found = accelerator()
    if found is not None and found.type != "mps":
        return True
    problem = "no accelerator is found, then" if found is None else "not supported on MPS now,"
    warn(f"'pin_memory' argument is set as true but {problem} device pinned memory won't be used.")
    return False


def needs_pinning(device: torch.device | None) -> bool:
    """Only a copy from pinned memory is asynchronous."""
    found = accelerator()
    return device is not None and found is not None and device.type == found.type != "mps"


def device_guard(device: torch.device | None) -> Callable[[], Any]:
    """A context for other threads, which would otherwise set up device 0 to pin memory."""
    device = device if needs_pinning(device) else accelerator()
    module = None if device is None else torch.get_device_module(device)
    if device is None or module is None or not hasattr(module, "device"):
        return contextlib.nullcontext
    index = module.current_device() if device.index is None else device.index
    return lambda: module.device(index)


def empty_pinned(size_bytes: int) -> torch.Tensor:
    return torch.empty(size_bytes, dtype=torch.uint8, device="cpu", pin_memory=True)


def pin(batch: Any) -> Any:
    """Copies any batch as PyTorch does."""
    return pin_memory(batch)  # type: ignore[no-untyped-call]


def pin_for_sending(batch: Any) -> Any:
    """Leaves alone what pin() would refuse: a tensor on a device, or an expanded one."""

    def pin_leaf(leaf: Any) -> Any:
        can_be_pinned = is_dense(leaf) and leaf.is_cpu and 0 not in leaf.stride()
        return leaf.pin_memory() if can_be_pinned else leaf

    return map_leaves(pin_leaf, batch)


class PinnedMemory:
    """Allocates the pinned tensors in which the engine assembles batches.

    Nothing is reused here. PyTorch's caching host allocator does that, once the last tensor over a
    block has died and the copies from it have ended. It knows of a copy only if the source has the
    block's own storage, so a batch is never handed out as a view of the bare address.
    """

    def __init__(self, device: torch.device | None) -> None:
        self._guard = device_guard(device)
        self._in_use: dict[int, torch.Tensor] = {}
        # The engine could report a failure to set up the device only as a lack of memory.
        with self._guard():
            empty_pinned(1)

    def allocate(self, size_bytes: int) -> int:
        try:
            with self._guard():
                block = empty_pinned(size_bytes)
        except (RuntimeError, MemoryError):
            return 0
        self._in_use[block.data_ptr()] = block
        return block.data_ptr()

    def release(self, address: int) -> None:
        del self._in_use[address]

    def to_torch(self, value: Value) -> Any:
        if isinstance(value, list):
            return [self.to_torch(item) for item in value]
        plain = to_torch(value)
        block = self._in_use.get(plain.data_ptr()) if isinstance(plain, torch.Tensor) else None
        if block is None:
            return pin(plain)  # a small field, or one that is no array
        return plain.new_empty(0).set_(block.untyped_storage(), 0, plain.shape)
