"""Pillow's methods that change colours, as shortcuts for plain arguments.

ImageEnhance, ImageOps and ImageStat are written in terms of these.
"""

from __future__ import annotations

import types
from typing import Any

from PIL import Image, ImageFilter

from feedline import _core

from .geometry import HAS_EXACT_FLOATS, NUMBERS
from .images import (
    MIN_PIXELS,
    add_method_shortcut,
    copy_of,
    derive,
    is_real,
    keep_pixels,
    real_pixels,
    view_of,
    view_or_copy,
)
from .patches import Patches
from .view import Canvas, PerPixel, Stored, View, new_planes

_MAX_RADIUS = 1000


def gray_of(view: View) -> View:
    is_gray = view.source.channels == 1
    return view.distinct() if is_gray else PerPixel(view, 1, _core.pixels_gray).view()


def convert(self: Image.Image, mode: Any = None, *others: Any, **options: Any) -> Any:
    if others or options or type(mode) is not str:
        return NotImplemented
    if "HSV" in (mode, self.mode) and not HAS_EXACT_FLOATS:
        return NotImplemented
    if self.mode == "HSV" and mode == "RGB":
        return _from_hsv(self)
    if mode not in ("RGB", "L", "HSV"):
        return NotImplemented
    is_to_hsv = mode == "HSV" and self.mode == "RGB"
    view = view_or_copy(self, MIN_PIXELS) if is_to_hsv else view_of(self)
    if view is None or "transparency" in self.info:
        return NotImplemented
    if is_to_hsv:
        return self._new(real_pixels(PerPixel(view, 3, _core.pixels_to_hsv).view(), mode))
    if mode == "HSV":
        return NotImplemented
    return derive(self, view.with_channels(3) if mode == "RGB" else gray_of(keep(self, view)))


def keep(image: Image.Image, view: View) -> View:
    """A grey version is usually blended with its original, which should be made only once."""
    return view if view.source.channels == 1 else keep_pixels(image, view)


def _from_hsv(image: Image.Image) -> Any:
    is_plain = type(image) is Image.Image and "transparency" not in image.info
    view = copy_of(image) if is_plain and image.width * image.height >= MIN_PIXELS else None
    if view is None:
        return NotImplemented
    return derive(image, PerPixel(view, 3, _core.pixels_from_hsv).view())


def histogram(self: Image.Image, mask: Any = None, extrema: Any = None) -> Any:
    if mask is not None or extrema is not None or (view := view_of(self)) is None:
        return NotImplemented
    view = keep_pixels(self, view)
    return _core.pixels_histogram(view.distinct().planes()) * (
        view.channels // view.source.channels
    )


def point(self: Image.Image, lut: Any, mode: Any = None) -> Any:
    if mode is not None or (view := view_of(self)) is None:
        return NotImplemented
    if type(lut) is types.FunctionType:
        return self.point([lut(level) for level in range(256)] * view.channels)
    if type(lut) is not list or len(lut) != 256 * view.channels:
        return NotImplemented
    try:
        table = bytes(lut)
    except (TypeError, ValueError):
        if not all(type(level) in (int, float) and abs(level) < 1 << 30 for level in lut):
            return NotImplemented
        table = bytes(min(max(round(level), 0), 255) for level in lut)
    source = PerPixel(view, view.channels, lambda src, out: _core.pixels_point(src, out, table))
    return derive(self, source.view())


def _flat_level(view: View) -> int | None:
    source = view.source
    is_flat = isinstance(source, Canvas) and not source.pastes and len(set(source.color)) == 1
    return source.color[0] if is_flat and isinstance(source, Canvas) else None


def blend(im1: Any, im2: Any, alpha: Any) -> Any:
    if not isinstance(im1, Image.Image) or is_real(im1) or not isinstance(im2, Image.Image):
        return NotImplemented
    if im1.mode != im2.mode or im1.size != im2.size or not isinstance(alpha, NUMBERS):
        return NotImplemented
    base = view_of(im1)
    other = view_of(im2) if base is not None else None
    if base is None or other is None:
        return NotImplemented
    planes = keep_pixels(im2, other).planes()
    level = _flat_level(base)
    out = new_planes(other.channels, other.size)
    bases = base.distinct().planes() if level is None else level
    if not _core.pixels_blend(bases, planes, out, float(alpha)):
        return NotImplemented
    return derive(im1, Stored(out).view())


def _radii_of(radius: Any) -> tuple[float, float] | None:
    is_number = isinstance(radius, int | float)
    return (radius, radius) if is_number and 0 < radius < _MAX_RADIUS else None


def filter(self: Image.Image, filter: Any) -> Any:
    kernel: Any
    radii: tuple[float, ...] | None
    if filter is ImageFilter.SMOOTH:
        kernel, radii = _core.pixels_smooth, ()
    elif type(filter) is ImageFilter.GaussianBlur:
        kernel, radii = _core.pixels_gaussian_blur, _radii_of(filter.radius)
    elif type(filter) is ImageFilter.BoxBlur:
        kernel, radii = _core.pixels_box_blur, _radii_of(filter.radius)
    else:
        return NotImplemented
    if radii is None or (view := view_or_copy(self, MIN_PIXELS // 4)) is None:
        return NotImplemented
    out = new_planes(view.source.channels, view.size)
    if kernel(keep_pixels(self, view).distinct().planes(), out, *radii) is False:
        return NotImplemented
    return derive(self, Stored(out).view(view.channels))


def install(patches: Patches) -> None:
    for method in (histogram, point):
        add_method_shortcut(patches, method.__name__, method)
    add_method_shortcut(patches, "convert", convert, MIN_PIXELS)
    if HAS_EXACT_FLOATS:
        add_method_shortcut(patches, "filter", filter, MIN_PIXELS // 4)
        patches.add_shortcut(Image, "blend", blend)
