"""Stacks a worker's tensors straight into the memory that the training process will read."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data._utils import collate as torch_collate

from feedline._workers import deferred
from feedline._workers.blocks import MIN_BLOCK_BYTES, BlockWriter

# A smaller result of torch.stack is seldom a batch, and cheap to copy if it is.
_MIN_STACKED_BYTES = 1 << 20
_real_stack = torch.stack


def _may_be_channels_last(tensor: torch.Tensor) -> bool:
    """torch.stack keeps that layout if all its inputs have it, and is contiguous otherwise."""
    return tensor.ndim >= 4 and tensor.stride(1) <= tensor.stride(-1)


class _Stacker:
    def __init__(self, blocks: BlockWriter) -> None:
        self._blocks = blocks
        self._pid = os.getpid()

    def _can_place(self, first: torch.Tensor) -> bool:
        # A fork of the worker shares its blocks, but does not learn which it fills.
        return not first.is_nested and first.layout is torch.strided and os.getpid() == self._pid

    def _allocate(self, first: Any, count: int) -> Any:
        shape, size_bytes = (count, *first.shape), count * first.nbytes
        if size_bytes < MIN_BLOCK_BYTES:
            return first.new_empty(shape)
        memory = torch.frombuffer(self._blocks.allocate(size_bytes), dtype=torch.uint8)
        return first.new_empty(0).set_(memory.untyped_storage(), 0, shape)

    def collate(self, batch: Any, *, collate_fn_map: Any = None) -> Any:
        """default_collate's function for tensors."""
        first = batch[0]
        if not self._can_place(first):
            return torch_collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
        if not first.is_cpu or first.is_quantized:
            return _real_stack(batch)
        # Like PyTorch's workers, this takes the first sample's dtype and is always contiguous.
        return _real_stack(batch, out=self._allocate(first, len(batch)))

    def stack(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor | None:
        """As torch.stack, or None if the result is small or might be other than plain."""
        first = tensors[0]
        if not self._can_place(first) or first.is_quantized:
            return None
        if len(tensors) * first.nbytes < _MIN_STACKED_BYTES or _may_be_channels_last(first):
            return None
        if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
            return None
        for each in tensors:
            is_plain = each.is_cpu and each.layout is torch.strided and not each.is_nested
            if not is_plain or each.requires_grad:
                return None
            if each.dtype is not first.dtype or each.shape != first.shape:
                return None
        return _real_stack(list(tensors), out=self._allocate(first, len(tensors)))


def _gives_plain_tensors(kind: type) -> bool:
    if kind.__module__ == "torchvision.tv_tensors._image":
        helpers = sys.modules["torchvision.tv_tensors._torch_function_helpers"]
        return not getattr(helpers, "_TORCHFUNCTION_SUBCLASS", True)
    return kind is torch.Tensor


class _Stack:
    """Stands in for torch.stack, which is what a program's own collate_fn calls.

    Subclasses of Tensor and TorchScript look functions up in tables, so it equals the real one.
    """

    def __init__(self, stacker: _Stacker) -> None:
        functools.update_wrapper(self, _real_stack)
        self._stacker = stacker

    def __eq__(self, other: object) -> bool:
        return other is self or other is _real_stack

    def __hash__(self) -> int:
        return hash(_real_stack)

    def __reduce__(self) -> str:
        return "stack"

    def __call__(self, *args: Any, **options: Any) -> Any:
        tensors: Any = args[0] if args else options.get("tensors")
        dims = [*args[1:], *options.values()]
        kinds = set(map(type, tensors)) if type(tensors) in (list, tuple) else {object}
        if not all(map(_gives_plain_tensors, kinds)):
            torch.stack = _real_stack  # their __torch_function__ may ask `func is torch.stack`
        elif kinds and len(dims) < 2 and all(type(dim) is int and dim == 0 for dim in dims):
            is_plain = options.keys() <= {"dim"} and not torch._C._is_torch_function_mode_enabled()
            with torch._C.DisableTorchFunctionSubclass():
                if is_plain and (stacked := self._stacker.stack(tensors)) is not None:
                    return stacked
        return _real_stack(*args, **options)


def stack_into(blocks: BlockWriter) -> None:
    """Only a worker may call it."""
    stacker = _Stacker(blocks)
    collators = torch_collate.default_collate_fn_map
    if collators.get(torch.Tensor) is torch_collate.collate_tensor_fn:
        collators[torch.Tensor] = stacker.collate
    if deferred.is_on() and torch.stack is _real_stack and inspect.isbuiltin(_real_stack):
        torch.stack = _Stack(stacker)
        torch.jit._builtins._register_builtin(torch.stack, "aten::stack")
