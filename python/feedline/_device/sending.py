"""Copies batches to a device on a stream of their own."""

from __future__ import annotations

import copy
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

import torch


def check_device(device: Any) -> torch.device:
    """The device with its index, since each thread has a current one of its own."""
    named = torch.device(device)
    try:
        return torch.empty(0, device=named).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise RuntimeError(f"the device {str(named)!r} cannot be used: {error}") from None


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Something with a to() of its own, such as a PackedSequence, is a leaf."""
    if callable(getattr(value, "to", None)):
        return function(value)
    if isinstance(value, MutableMapping):
        clone = copy.copy(value)
        clone.update({key: _map_leaves(function, item) for key, item in value.items()})
        return clone
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_map_leaves(function, item) for item in value))
    return value


class Shipment(NamedTuple):
    """A batch that may be used once its event has passed."""

    batch: Any
    event: Any


class Sender:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        module: Any = getattr(torch, device.type, None)
        self._has_streams = device.type != "cpu" and hasattr(module, "Stream")
        # The CPU's streams and events do nothing, which also suits a device that has none.
        self._module: Any = module if self._has_streams else torch.cpu
        self._stream = self._module.Stream(device) if self._has_streams else torch.cpu.Stream()

    def send(self, batch: Any, finish: Callable[[Any], Any] | None = None) -> Shipment:
        """Starts the copies, and then `finish`, on the side stream. Any thread."""
        with self._module.stream(self._stream):
            batch = _map_leaves(self._copy, batch)
            if finish is not None:
                batch = finish(batch)
            event = self._module.Event()
            event.record(self._stream)
        return Shipment(batch, event)

    def _copy(self, leaf: Any) -> Any:
        # A tensor on a device may still be written by the stream that made it.
        if isinstance(leaf, torch.Tensor) and leaf.is_cpu:
            return leaf.to(self.device, non_blocking=self._has_streams)
        return leaf

    def receive(self, shipment: Shipment) -> Any:
        """Hands the batch to this thread's current stream, without waiting."""
        current = self._module.current_stream(self.device)
        current.wait_event(shipment.event)

        def adopt(leaf: Any) -> Any:
            # The tensors inside another object cannot be marked, so it is copied on this stream.
            if not isinstance(leaf, torch.Tensor) or leaf.device != self.device:
                return leaf.to(self.device)
            if self._has_streams:
                leaf.record_stream(current)  # else the side stream could reuse it while it is read
            return leaf

        return _map_leaves(adopt, shipment.batch)
