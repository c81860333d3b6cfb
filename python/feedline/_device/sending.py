"""Copies batches to a device on a stream of their own."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import operator
from collections import UserList, deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch

_SCALARS = {str, bytes, int, float, bool, type(None)}
_CONTAINERS = (list, tuple, Mapping, deque, UserList)


def check_device(device: Any) -> torch.device:
    """The device with its index, since each thread has a current one of its own."""
    named = torch.device(device)
    try:
        return torch.empty(0, device=named).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise RuntimeError(f"the device {str(named)!r} cannot be used: {error}") from None


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Something with a to() of its own, such as a PackedSequence, is a leaf.

    A container is never changed, and is copied only if something in it is replaced.
    """
    if type(value) in _SCALARS:
        return value
    if callable(getattr(value, "to", None)):
        return function(value)
    old = _parts_of(value)
    new = {key: map_leaves(function, part) for key, part in old.items()}
    changed = {key: part for key, part in new.items() if part is not old[key]}
    if not changed:
        return value
    kind: Any = type(value)
    if isinstance(value, tuple):
        return kind(*new.values()) if hasattr(value, "_fields") else kind(new.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return kind(new)
    clone = copy.copy(value)
    is_record = not isinstance(value, _CONTAINERS)
    for key, part in changed.items():
        (object.__setattr__ if is_record else operator.setitem)(clone, key, part)
    return clone


def _parts_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, _CONTAINERS):
        return dict(value.items() if isinstance(value, Mapping) else enumerate(value))
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def is_dense(leaf: Any) -> bool:
    """Other tensors are made of several, for which record_stream() has no kernel."""
    is_strided = isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided
    return is_strided and not (leaf.is_nested or leaf.is_quantized)


class PendingCopy(NamedTuple):
    """A batch that may be used once its event has passed. A device without streams has no event."""

    batch: Any
    event: Any


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """One per device, for all loaders and passes. PyTorch's allocator reuses a freed block only on
    the stream that allocated it, so each new stream would hold batches' worth of memory."""
    return getattr(torch, device.type).Stream(device)


class Sender:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._module: Any = getattr(torch, device.type, None)
        has_streams = device.type != "cpu" and hasattr(self._module, "Stream")
        self._stream = _side_stream(device) if has_streams else None

    @contextlib.contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """Leaving a stream sets up the device that was current before, which takes memory there,
        or fails if another process owns it. Leaving a device does not."""
        if self._stream is None:
            yield
            return
        guard = getattr(self._module, "device", contextlib.nullcontext)
        with guard(self.device), self._module.stream(self._stream):
            yield

    def send(self, batch: Any, finish: Callable[[Any], Any] | None = None) -> PendingCopy:
        """Starts the copies, and then `finish`, on the side stream. Any thread."""
        with self._on_side_stream():
            batch = map_leaves(self._copy, batch)
            if finish is not None:
                batch = finish(batch)
            if self._stream is None:
                return PendingCopy(batch, None)
            event = self._module.Event()
            event.record(self._stream)
            return PendingCopy(batch, event)

    def _copy(self, leaf: Any) -> Any:
        # A tensor on a device may still be written by the stream that made it.
        if is_dense(leaf) and leaf.is_cpu:
            return leaf.to(self.device, non_blocking=self._stream is not None)
        return leaf

    def receive(self, pending: PendingCopy) -> Any:
        """Hands the batch to this thread's current stream, without waiting."""
        current = None
        if self._stream is not None:
            current = self._module.current_stream(self.device)
            current.wait_event(pending.event)

        def adopt(leaf: Any) -> Any:
            # The tensors inside another object cannot be marked, so it is copied on this stream.
            if not is_dense(leaf) or leaf.device != self.device:
                return leaf.to(self.device)
            if current is not None:
                leaf.record_stream(current)  # else the side stream could reuse it while it is read
            return leaf

        return map_leaves(adopt, pending.batch)
