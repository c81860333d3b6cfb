"""torchvision's commonest random transforms, with the same draws from fewer calls to PyTorch.

Once the pixels are fast, making a tensor for each random number is a sixth of a sample's time.
"""

from __future__ import annotations

import functools
import math
import threading
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import functional

from .geometry import are
from .modules import add_call_shortcut
from .patches import Patches, is_from

_ATTEMPTS = 10
_stock_params = transforms.RandomResizedCrop.get_params


class _Scratch(threading.local):
    """Tensors of one number, to draw into."""

    def __init__(self) -> None:
        real, whole = np.zeros(1, np.float32), np.zeros(1, np.int64)
        with torch.inference_mode(False):
            self.tensors = torch.from_numpy(real), real.data, torch.from_numpy(whole), whole.data


_scratch: _Scratch


def _draws_float32() -> bool:
    return torch.get_default_dtype() is torch.float32


@functools.lru_cache(64)
def _logarithms(low: float, high: float) -> list[float]:
    return torch.log(torch.tensor((low, high), device="cpu")).tolist()


def _draw_crop(size: tuple[int, int], scale: Any, ratio: Any) -> tuple[int, int, int, int] | None:
    """The left, top, width and height, or None if no attempt fits."""
    real, reals, whole, wholes = _scratch.tensors
    log_low, log_high = _logarithms(*ratio)
    for _ in range(_ATTEMPTS):
        real.uniform_(scale[0], scale[1])
        area = size[0] * size[1] * reals[0]
        real.uniform_(log_low, log_high).exp_()
        width, height = round(math.sqrt(area * reals[0])), round(math.sqrt(area / reals[0]))
        if 0 < width <= size[0] and 0 < height <= size[1]:
            whole.random_(0, size[1] - height + 1)
            top = wholes[0]
            whole.random_(0, size[0] - width + 1)
            return wholes[0], top, width, height
    return None


def _central_crop(size: tuple[int, int], ratio: Any) -> tuple[int, int, int, int]:
    """The largest whose ratio is allowed."""
    width, height = size
    if width / height < min(ratio):
        height = round(width / min(ratio))
    elif width / height > max(ratio):
        width = round(height * max(ratio))
    return (size[0] - width) // 2, (size[1] - height) // 2, width, height


def random_resized_crop(self: Any, img: Any) -> Any:
    scale, ratio, size = self.scale, self.ratio, self.size
    if not _draws_float32() or self.get_params is not _stock_params or not min(img.size):
        return NotImplemented
    if not (are(scale, 2, (int, float)) and are(ratio, 2, (float,)) and are(size, 2, (int,))):
        return NotImplemented
    if type(self.interpolation) is not functional.InterpolationMode or self.antialias is False:
        return NotImplemented
    resample = functional.pil_modes_mapping.get(self.interpolation)
    if resample is None or not 0 < ratio[0] <= ratio[1]:
        return NotImplemented
    left, top, width, height = _draw_crop(img.size, scale, ratio) or _central_crop(img.size, ratio)
    img = img.crop((left, top, left + width, top + height))
    return img if img.size == (size[1], size[0]) else img.resize((size[1], size[0]), resample)


@functools.lru_cache(64)
def _as_float32(chance: float) -> float:
    return float(np.float32(chance))


def _draw_beside(chance: Any) -> float | None:
    """How far a draw is above `chance`, which PyTorch would round. None if it is left to draw."""
    if type(chance) not in (int, float) or not 0 <= chance <= 1 or not _draws_float32():
        return None
    real, reals, _, _ = _scratch.tensors
    real.uniform_()
    return float(reals[0]) - _as_float32(chance)


def random_horizontal_flip(self: Any, img: Any) -> Any:
    if (excess := _draw_beside(self.p)) is None:
        return NotImplemented
    return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if excess < 0 else img


def random_grayscale(self: Any, img: Any) -> Any:
    if (excess := _draw_beside(self.p)) is None:
        return NotImplemented
    return functional.rgb_to_grayscale(img, len(img.getbands())) if excess < 0 else img


def random_apply(self: Any, img: Any) -> Any:
    if (excess := _draw_beside(self.p)) is None:
        return NotImplemented
    if excess <= 0:
        for transform in self.transforms:
            img = transform(img)
    return img


def install(patches: Patches) -> None:
    global _scratch
    _scratch = _Scratch()
    used = functional.resized_crop, functional.crop, functional.resize, functional.hflip
    is_stock = all(is_from(each, "torchvision") for each in (_stock_params, *used))
    # With another default device, the draws would come from its generator.
    if torch.get_default_device().type == "cpu" and is_stock:
        add_call_shortcut(patches, transforms.RandomResizedCrop, random_resized_crop)
        add_call_shortcut(patches, transforms.RandomHorizontalFlip, random_horizontal_flip)
        add_call_shortcut(patches, transforms.RandomGrayscale, random_grayscale)
        add_call_shortcut(patches, transforms.RandomApply, random_apply)
