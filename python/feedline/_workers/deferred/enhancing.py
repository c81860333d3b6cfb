"""torchvision's brightness, contrast, saturation and hue on Pillow images, and v2's hue on tensors.

Through ImageEnhance, each makes several images, which costs more than its pixels do. Here a whole
ColorJitter works in one buffer.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image, ImageEnhance
from torchvision import transforms, tv_tensors
from torchvision.transforms import _functional_pil, functional

from feedline import _core

from .geometry import HAS_EXACT_FLOATS
from .images import MAX_PIXELS, MIN_PIXELS, derive, keep_pixels, view_or_copy
from .modules import add_call_shortcut, add_v2_shortcut
from .patches import Patches, is_from
from .view import Planes, Stored, new_planes

# In the order of ColorJitter's numbers for them.
_NAMES = ("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue")
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)
_MAX_FACTORS = (1e6, 1e6, 1e6, 0.5)
_stock_params = transforms.ColorJitter.get_params


def _gray(planes: Planes) -> Planes:
    if len(planes) == 1:
        return planes
    gray = new_planes(1, (planes.shape[2], planes.shape[1]))
    _core.pixels_gray(planes, gray)
    return gray


def _adjust(image: Any, changes: Sequence[tuple[int, Any]]) -> Any:
    """Each change is a kind of adjustment and its factor."""
    for kind, factor in changes:
        if type(factor) is not float or not abs(factor) <= _MAX_FACTORS[kind]:
            return NotImplemented
    if not isinstance(image, Image.Image) or image.mode != "RGB" or not changes:
        return NotImplemented
    if (view := view_or_copy(image, MIN_PIXELS // 8)) is None or "transparency" in image.info:
        return NotImplemented
    planes = keep_pixels(image, view).distinct().planes()
    out = new_planes(len(planes), image.size)
    origin = image  # of the result's `info`, which only saturation hands on
    for kind, factor in changes:
        if kind != _SATURATION and origin is image:
            origin = Image.Image()
        if kind == _BRIGHTNESS:
            _core.pixels_blend(0, planes, out, factor)
        elif kind == _CONTRAST:
            gray = _gray(planes)
            _core.pixels_blend(int(_core.pixels_sum(gray) / gray.size + 0.5), planes, out, factor)
        elif len(planes) == 1:  # grey that is shown as colour has no saturation and no hue
            continue
        elif kind == _SATURATION:
            _core.pixels_blend(_gray(planes), planes, out, factor)
        else:
            _core.pixels_shift_hue(planes, out, int(factor * 255))
        planes = out
    return derive(origin, Stored(planes).view(3))


def _adjust_once(kind: int, keyword: str, *arguments: Any, **options: Any) -> Any:
    values = (*arguments, *options.values())
    if len(values) != 2 or (options and list(options) != [keyword]):
        return NotImplemented
    return _adjust(values[0], [(kind, values[1])])


def color_jitter(self: Any, img: Any) -> Any:
    if self.get_params is not _stock_params:
        return NotImplemented
    order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
    kinds = order.tolist()
    changes = [(kind, factors[kind]) for kind in kinds if factors[kind] is not None]
    if (result := _adjust(img, changes)) is not NotImplemented:
        return result
    for kind, factor in changes:  # the draws have been made, so torchvision cannot start again
        img = getattr(functional, _NAMES[kind])(img, factor)
    return img


def _adjust_tensors_hue(kind: Any, image: Any, hue_factor: Any) -> Any:
    """v2 takes some 40 passes over floats for it."""
    if type(image) is not kind or type(hue_factor) is not float or not abs(hue_factor) <= 0.5:
        return NotImplemented
    if not image.is_cpu or image.layout is not torch.strided or image.is_nested:
        return NotImplemented
    pixels = image.as_subclass(torch.Tensor)
    if pixels.dtype is not torch.uint8 or pixels.ndim != 3 or len(pixels) != 3:
        return NotImplemented
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return NotImplemented
    if not 0 < pixels.numel() <= MAX_PIXELS:
        return NotImplemented
    out = torch.empty(pixels.shape, dtype=torch.uint8, device="cpu").copy_(pixels)
    planes = out.numpy()
    _core.pixels_turn_hue(planes, planes, hue_factor)
    return out if kind is torch.Tensor else out.as_subclass(kind)


def _shortcuts() -> list[tuple[str, Callable[..., Any]]]:
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    is_stock = all(
        is_from(each.__init__, "PIL") and is_from(each.enhance, "PIL") for each in enhancers
    )
    return [
        (name, partial(_adjust_once, kind, f"{name.removeprefix('adjust_')}_factor"))
        for kind, name in enumerate(_NAMES)
        if HAS_EXACT_FLOATS and is_stock
    ]


def install(patches: Patches) -> None:
    added = [patches.add_shortcut(_functional_pil, name, fast) for name, fast in _shortcuts()]
    if (
        added
        and all(added)
        and all(is_from(getattr(functional, name), "torchvision") for name in _NAMES)
    ):
        add_call_shortcut(patches, transforms.ColorJitter, color_jitter)


def install_v2(patches: Patches) -> None:
    functions = sys.modules["torchvision.transforms.v2.functional"]
    for name, fast in _shortcuts():
        add_v2_shortcut(patches, getattr(functions, name), fast)
    for kind in (torch.Tensor, tv_tensors.Image):
        add_v2_shortcut(patches, functions.adjust_hue, partial(_adjust_tensors_hue, kind), kind)
