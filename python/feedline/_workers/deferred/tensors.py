"""torchvision's conversions to tensors, in the pass that makes the pixels.

ToTensor, Normalize and their like each give a value that depends only on a pixel's level and
channel. So torchvision itself converts the 256 levels, once, and its results are the table that the
pass looks up. That makes them exact, whatever their type and rounding.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch.nn.modules import module
from torchvision import transforms
from torchvision.transforms import _functional_tensor, functional

from feedline import _core

from .images import view_or_copy
from .patches import Patches, is_from, require_version

_SIDE = 16  # of the image that has each level once
_MAX_TABLES = 64
_real_to_tensor = functional.to_tensor


def require_torchvision() -> None:
    require_version("torchvision", torchvision.__version__, (0, 21), (0, 29))


@dataclass
class _Conversion:
    is_planar: bool
    table: bytes | None
    dtype: torch.dtype
    kind: type[torch.Tensor]


_conversions: dict[Hashable, _Conversion | None] = {}


def _tabulate(chain: Sequence[Callable[[Any], Any]], channels: int) -> _Conversion | None:
    levels = np.arange(256, dtype=np.uint8).repeat(channels).tobytes()
    result: Any = Image.frombytes("RGB" if channels == 3 else "L", (_SIDE, _SIDE), levels)
    try:
        for transform in chain:
            result = transform(result)
    except Exception:  # it is raised again for the real image
        return None
    is_planar = result.stride() == (256, _SIDE, 1)
    is_dense = is_planar or result.stride() == (1, _SIDE * channels, channels)
    if result.shape != (channels, _SIDE, _SIDE) or not is_dense:
        return None
    table = result.as_subclass(torch.Tensor).reshape(-1).view(torch.uint8).numpy().tobytes()
    if table == bytes(range(256)) * channels:
        table = None
    elif result.itemsize not in (2, 4):
        return None
    return _Conversion(is_planar, table, result.dtype, type(result))


def _convert(
    image: Image.Image, chain: Sequence[Callable[[Any], Any]], key: Hashable, is_final: bool = False
) -> Any:
    """`key` identifies the transforms. A final tensor is not read until it is stacked."""
    if min(image.size) <= _SIDE or (view := view_or_copy(image, 0)) is None:
        return NotImplemented
    channels, (width, height) = view.channels, view.size
    key = key, channels, torch.get_default_dtype()
    if key not in _conversions:
        if len(_conversions) >= _MAX_TABLES:
            _conversions.clear()
        _conversions[key] = _tabulate(chain, channels)
    if (conversion := _conversions.get(key)) is None:
        return NotImplemented
    strides = (
        (width * height, width, 1) if conversion.is_planar else (1, width * channels, channels)
    )
    out = torch.empty_strided(
        (channels, height, width), strides, dtype=conversion.dtype, device="cpu"
    )
    view.render(
        (conversion.is_planar, False, conversion.table, is_final), (out.data_ptr(), out.nbytes)
    )
    return out if conversion.kind is torch.Tensor else out.as_subclass(conversion.kind)


def to_tensor(pic: Any) -> Any:
    return _convert(pic, [_real_to_tensor], ()) if isinstance(pic, Image.Image) else NotImplemented


def _numbers(values: Any) -> tuple[float, ...] | None:
    """One number for each channel, or for all."""
    if type(values) in (torch.Tensor, np.ndarray):
        if values.ndim != 1 or getattr(values, "requires_grad", False):
            return None
        values = values.tolist()
    if type(values) not in (tuple, list) or not all(type(x) in (int, float) for x in values):
        return None
    return tuple(values)


def normalize(tensor: Any, mean: Any, std: Any, inplace: Any = False) -> Any:
    """For a tensor that no table can serve any more, in one pass instead of three."""
    is_plain = (
        type(tensor) is torch.Tensor
        and tensor.numel() > 3 * 256
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.ndim == 3
        and tensor.is_contiguous()
        and not (inplace or tensor.requires_grad or tensor.is_neg())
        and not (torch._C._is_tracing() or torch._C._are_functorch_transforms_active())
    )
    if not is_plain or not (means := _numbers(mean)) or not (deviations := _numbers(std)):
        return NotImplemented
    if not len(means) == len(deviations) == len(tensor):
        return NotImplemented
    if not all(abs(x) < 1e30 for x in means) or not all(1e-30 < x < 1e30 for x in deviations):
        return NotImplemented
    out = torch.empty_like(tensor)
    floats = (np.array(values, np.float32).tobytes() for values in (means, deviations))
    _core.standardize(tensor.data_ptr(), out.data_ptr(), tensor.numel(), *floats)
    return out


def _normalizing(transform: Any) -> Hashable | None:
    mean, std = _numbers(transform.mean), _numbers(transform.std)
    return None if mean is None or std is None else (mean, std)


def _casting(transform: Any) -> Hashable | None:
    is_plain = type(transform.dtype) is torch.dtype
    return (transform.dtype, bool(getattr(transform, "scale", True))) if is_plain else None


# The transforms that turn an image into a tensor, and those that may follow them in a table. Each
# has the function that gives its arguments, or None if they are unusual.
_starts: set[type] = set()
_arguments: dict[type, Callable[[Any], Hashable | None]] = {}


def _register(owner: Any, starts: Sequence[str], **others: Callable[[Any], Any]) -> None:
    for name, arguments in (dict.fromkeys(starts, lambda _: ()) | others).items():
        kind = getattr(owner, name)
        methods = (getattr(kind, each, None) for each in ("forward", "transform", "__call__"))
        if all(is_from(each, "torchvision") or is_from(each, "torch") for each in methods):
            _arguments[kind] = arguments
            _starts.update([kind] * (name in starts))


def _keys_of(chain: Sequence[Any]) -> list[Hashable]:
    """Of the transforms that one table can stand for, from the first on."""
    keys: list[Hashable] = []
    if module._global_forward_hooks or module._global_forward_pre_hooks:
        return keys
    for transform in chain:
        kind, state = type(transform), getattr(transform, "__dict__", {})
        is_hooked = state.get("_forward_hooks") or state.get("_forward_pre_hooks")
        if kind not in _arguments or is_hooked or "forward" in state:
            break
        if (arguments := _arguments[kind](transform)) is None:
            break
        keys.append((id(kind), arguments))
    return keys


def compose(self: Any, *inputs: Any, **others: Any) -> Any:
    chain = self.transforms
    if len(inputs) != 1 or others or type(chain) not in (list, tuple) or not chain:
        return NotImplemented
    value, at = inputs[0], 0
    while at < len(chain):
        if type(chain[at]) in _starts and isinstance(value, Image.Image):
            keys = _keys_of(chain[at:])
            end = at + len(keys)
            if keys:
                fused = _convert(value, chain[at:end], tuple(keys), end == len(chain))
                if fused is not NotImplemented:
                    value, at = fused, end
                    continue
        value, at = chain[at](value), at + 1
    return value


def install(patches: Patches) -> None:
    require_torchvision()
    stock = functional.pil_to_tensor, functional.normalize, functional.convert_image_dtype
    if (
        all(is_from(function, "torchvision") for function in stock)
        and patches.add_shortcut(functional, "to_tensor", to_tensor)
        and patches.add_shortcut(_functional_tensor, "normalize", normalize)
    ):
        starts = ["ToTensor", "PILToTensor"]
        _register(transforms, starts, Normalize=_normalizing, ConvertImageDtype=_casting)
        patches.add_shortcut(transforms.Compose, "__call__", compose)


def install_v2(patches: Patches) -> None:
    require_torchvision()
    v2 = sys.modules["torchvision.transforms.v2"]
    _register(
        v2,
        ["ToImage", "ToTensor", "PILToTensor"],
        Normalize=_normalizing,
        ToDtype=_casting,
        ConvertImageDtype=_casting,
        ToPureTensor=lambda _: (),
    )
    patches.add_shortcut(v2.Compose, "forward", compose)
