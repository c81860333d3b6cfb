"""Stacks a worker's tensors straight into the memory that the training process will read."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch.utils.data._utils import collate as torch_collate

from .. import _deferred
from .._deferred.patches import is_from, with_shortcut
from .._workers.blocks import MIN_BLOCK_BYTES, BlockWriter

# A smaller result of torch.stack is seldom a batch, and cheap to copy if it is.
_MIN_STACKED_BYTES = 1 << 20
_real_stack = torch.stack


class _Stacker:
    def __init__(self, blocks: BlockWriter) -> None:
        self._blocks = blocks
        self._pid = os.getpid()

    def _can_place(self, first: torch.Tensor) -> bool:
        # A fork of the worker shares its blocks, but does not learn which it fills.
        return not first.is_nested and first.layout is torch.strided and os.getpid() == self._pid

    def _allocate(self, first: torch.Tensor, count: int) -> torch.Tensor:
        shape, size_bytes = (count, *first.shape), count * first.nbytes
        if size_bytes < MIN_BLOCK_BYTES:
            return first.new_empty(shape)
        memory = torch.frombuffer(self._blocks.allocate(size_bytes), dtype=torch.uint8)
        return first.new_empty(0).set_(memory.untyped_storage(), 0, shape)

    def collate(self, batch: Any, *, collate_fn_map: Any = None) -> Any:
        """default_collate's step for tensors."""
        first = batch[0]
        if not self._can_place(first):
            return torch_collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
        if not first.is_cpu or first.is_quantized:
            return _real_stack(batch)
        # Like PyTorch's workers, this takes the first sample's dtype and is always contiguous.
        return _real_stack(batch, out=self._allocate(first, len(batch)))

    def stack(self, tensors: Any = None, dim: Any = 0, *others: Any, **options: Any) -> Any:
        """A shortcut for the torch.stack in a collate_fn of the program's own."""
        if others or options or type(dim) is not int or dim or type(tensors) not in (list, tuple):
            return NotImplemented
        first = tensors[0] if tensors else None
        if type(first) is not torch.Tensor or not self._can_place(first):
            return NotImplemented
        if len(tensors) * first.nbytes < _MIN_STACKED_BYTES or first.is_quantized:
            return NotImplemented
        if torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
            return NotImplemented
        for each in tensors:
            is_alike = type(each) is torch.Tensor and each.dtype is first.dtype and each.is_cpu
            # From other strides, PyTorch may choose another order of the result in memory.
            is_dense = is_alike and each.layout is torch.strided and each.is_contiguous()
            if not is_dense or each.requires_grad or each.shape != first.shape:
                return NotImplemented
        return _real_stack(tensors, out=self._allocate(first, len(tensors)))


def stack_into(blocks: BlockWriter) -> None:
    """Only a worker may call it."""
    stacker = _Stacker(blocks)
    collators = torch_collate.default_collate_fn_map
    if collators.get(torch.Tensor) is torch_collate.collate_tensor_fn:
        collators[torch.Tensor] = stacker.collate
    if _deferred.is_on() and torch.stack is _real_stack and is_from(_real_stack, "torch"):
        torch.stack = with_shortcut(_real_stack, stacker.stack)
        # TorchScript knows an operator by its function's identity.
        torch.jit._builtins._register_builtin(torch.stack, "aten::stack")  # type: ignore[no-untyped-call]
