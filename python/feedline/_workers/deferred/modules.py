"""Shortcuts for torchvision's transforms, which are PyTorch modules or entries in v2's tables."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from PIL import Image
from torch.nn.modules import module

from .patches import Patches, is_from, with_shortcut


def add_call_shortcut(patches: Patches, kind: Any, fast: Callable[[Any, Any], Any]) -> None:
    """`fast` takes a transform of exactly that class, which has no hooks, and a Pillow image.

    It stands in front of the call and leaves `forward` alone, so that TorchScript can compile that.
    """
    real, forward = kind.__call__, kind.forward
    if not is_from(forward, "torchvision") or not is_from(real, "torch"):
        return

    def call(self: Any, *inputs: Any, **options: Any) -> Any:
        if type(self) is kind and len(inputs) == 1 and isinstance(inputs[0], Image.Image):
            is_changed = (
                self._forward_hooks
                or self._forward_pre_hooks
                or module._global_forward_hooks
                or module._global_forward_pre_hooks
                or kind.forward is not forward
                or "forward" in self.__dict__
            )
            if not (options or is_changed):
                result = fast(self, inputs[0])
                if result is not NotImplemented:
                    return result
        return real(self, *inputs, **options)

    patches.set(kind, "__call__", call)


def add_v2_shortcut(
    patches: Patches, function: object, fast: Callable[..., Any], kind: type = Image.Image
) -> None:
    """v2 finds its functions in tables, by the type of the input."""
    table = sys.modules["torchvision.transforms.v2.functional._utils"]._KERNEL_REGISTRY[function]
    real = table[kind]
    if is_from(real, "torchvision"):
        table[kind] = with_shortcut(real, fast)
        patches.on_undo(partial(table.__setitem__, kind, real))
