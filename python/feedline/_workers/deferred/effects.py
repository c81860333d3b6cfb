"""torchvision's effects on Pillow images that it computes by way of NumPy or PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import _functional_pil, _functional_tensor, functional

from feedline import _core

from . import enhancing
from .colors import gray_of
from .geometry import HAS_EXACT_FLOATS, are
from .images import derive, keep_pixels, view_of, view_or_copy
from .modules import add_v2_shortcut
from .patches import Patches
from .view import Stored, new_planes


def to_grayscale(img: Any, num_output_channels: Any) -> Any:
    if not isinstance(img, Image.Image) or num_output_channels != 3:
        return NotImplemented
    if (view := view_of(img)) is None or "transparency" in img.info:
        return NotImplemented
    return derive(Image.Image(), gray_of(view).with_channels(3))


def _convolves_with_onednn(channels: int, kernel_size: Any) -> bool:
    """Our sums are in the order of oneDNN's, which PyTorch uses for all but small kernels."""
    return bool(
        (max(kernel_size) > 1 if channels == 3 else min(kernel_size) > 3)
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
    )


def _blur(weigh: Callable[..., torch.Tensor], image: Any, kernel_size: Any, sigma: Any) -> Any:
    if not isinstance(image, Image.Image) or not are(kernel_size, 2, (int,)):
        return NotImplemented
    if not are(sigma, 2, (float,)) or not all(1e-3 < each < 1e6 for each in sigma):
        return NotImplemented
    if not all(size % 2 and 0 < size < min(image.size) for size in kernel_size):
        return NotImplemented
    if not _convolves_with_onednn(len(image.mode), kernel_size):
        return NotImplemented
    if (view := view_or_copy(image, 0)) is None:
        return NotImplemented
    weights: dict[tuple[int, float], Any] = {}
    for axis in zip(kernel_size, sigma, strict=True):
        if axis not in weights:
            weights[axis] = np.asarray(weigh(*axis, torch.float32, torch.device("cpu")).numpy())
    across, down = (weights[axis] for axis in zip(kernel_size, sigma, strict=True))
    out = new_planes(view.source.channels, view.size)
    if not _core.pixels_convolve(keep_pixels(image, view).distinct().planes(), out, across, down):
        return NotImplemented
    return derive(Image.Image(), Stored(out).view(view.channels))


def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    return _blur(_functional_tensor._get_gaussian_kernel1d, img, kernel_size, sigma)


def _can_blur() -> bool:
    return bool(
        HAS_EXACT_FLOATS
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


def install(patches: Patches) -> None:
    patches.add_shortcut(_functional_pil, "to_grayscale", to_grayscale)
    enhancing.install(patches)
    if _can_blur():
        patches.add_shortcut(functional, "gaussian_blur", gaussian_blur)


def install_v2(patches: Patches) -> None:
    functions = sys.modules["torchvision.transforms.v2.functional"]
    weigh = functions._misc._get_gaussian_kernel1d

    def blur(image: Any, kernel_size: Any, sigma: Any = None) -> Any:
        return _blur(weigh, image, kernel_size, sigma)

    enhancing.install_v2(patches)
    if _can_blur():
        add_v2_shortcut(patches, functions.gaussian_blur, blur)
