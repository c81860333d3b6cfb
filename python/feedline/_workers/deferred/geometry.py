"""Pillow's methods that move pixels, as shortcuts for plain arguments."""

from __future__ import annotations

import math
import platform
from typing import Any

import numpy as np
from PIL import Image

from feedline import _core

from .images import (
    MAX_PIXELS,
    MIN_PIXELS,
    PIXELS,
    PIXELS_TYPE,
    VERSION,
    add_method_shortcut,
    derive,
    imaging,
    is_real,
    keep_pixels,
    note_held,
    slot_of,
    view_of,
    view_or_copy,
)
from .patches import Patches
from .view import INTERLEAVED, Canvas, Resized, Stored, Transposed, View, new_planes

INTEGERS = (int, np.integer)
NUMBERS = (int, float, np.integer, np.floating)
# Elsewhere, Pillow's compiler fuses multiplications with additions, and so rounds differently.
HAS_EXACT_FLOATS = platform.machine() == "x86_64"

_NEAREST, _BILINEAR, _BICUBIC, _LAST_FILTER = 0, 2, 3, 5
_MAX_PASTES = 16
# Deferring a small crop costs about as much as making this many of Pillow's pixels.
_CROP_COST_PIXELS = 8192
_MIN_PATCHES = 5  # FiveCrop's go on to tensors, and gain from that
# For each of Image.Transpose: whether it swaps the axes, and then flips across and down.
_TRANSPOSES = [
    (False, True, False),
    (False, False, True),
    (True, False, True),
    (False, True, True),
    (True, True, False),
    (True, False, False),
    (True, True, True),
]


def are(values: Any, count: int, kinds: tuple[type, ...]) -> bool:
    if type(values) not in (tuple, list) or len(values) != count:
        return False
    for value in values:  # noqa: SIM110, as a generator is slower
        if not isinstance(value, kinds):
            return False
    return True


def _size_of(size: Any) -> tuple[int, int] | None:
    if not are(size, 2, INTEGERS):
        return None
    width, height = int(size[0]), int(size[1])
    return (width, height) if width > 0 and 0 < width * height <= MAX_PIXELS else None


def _color_of(color: Any, channels: int) -> tuple[int, ...] | None:
    if type(color) is int:  # for RGB, a number packs the channels
        return (color,) * channels if color == 0 or (channels == 1 and 0 < color < 256) else None
    is_plain = type(color) is tuple and channels == 3 and are(color, 3, (int,))
    return color if is_plain and min(color) >= 0 and max(color) < 256 else None


def copy(self: Image.Image) -> Any:
    view = view_of(self)
    return NotImplemented if view is None else derive(self, view)


def _is_cut_into_patches(image: Image.Image) -> bool:
    """Counts a small crop. Once those have cost as much as all the pixels, it makes the pixels."""
    if (slot := slot_of(image)) is None:
        return False
    slot.small_crops += 1
    if slot.small_crops <= _MIN_PATCHES + image.width * image.height // _CROP_COST_PIXELS:
        return False
    slot.force("many small crops")
    return True


def crop(self: Image.Image, box: Any = None) -> Any:
    if not are(box, 4, (int,)):
        if not are(box, 4, NUMBERS) or not all(map(math.isfinite, box)):
            return NotImplemented
        box = [round(corner) for corner in box]
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    most = min(Image.MAX_IMAGE_PIXELS or MAX_PIXELS, MAX_PIXELS)
    if width < 1 or not 0 < width * height <= most or max(abs(left), abs(top)) > MAX_PIXELS:
        return NotImplemented
    if Image.MAX_IMAGE_PIXELS == 0 or (view := view_of(self)) is None:
        return NotImplemented
    if width * height <= MIN_PIXELS and _is_cut_into_patches(self):
        return NotImplemented
    if left >= 0 and top >= 0 and right <= view.window[2] and bottom <= view.window[3]:
        return derive(self, view.crop(left, top, width, height))
    canvas = Canvas((width, height), (0,) * view.source.channels, ((view, -left, -top),))
    return derive(self, canvas.view(view.channels))


def _box_of(box: Any, size: tuple[int, int]) -> tuple[float, ...] | None:
    """None unless Pillow takes it without complaint, and it has some area."""
    if type(box) is not tuple or not are(box, 4, (int, float)):
        return None
    left, top, right, bottom = box
    is_inside = 0 <= left <= right - 1 <= size[0] - 1 and 0 <= top <= bottom - 1 <= size[1] - 1
    return box if is_inside and max(size) < 1 << 22 else None


def resize(
    self: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Any:
    if isinstance(resample, int) and resample == _NEAREST and is_real(self):
        return NotImplemented
    resample = _BICUBIC if resample is None else resample
    target, old_size = _size_of(size), self.size
    if target is None or not isinstance(resample, int) or not 0 <= resample <= _LAST_FILTER:
        return NotImplemented
    if box is not None and _box_of(box, old_size) is None:
        return NotImplemented
    if reducing_gap is not None and not (type(reducing_gap) in (int, float) and reducing_gap >= 1):
        return NotImplemented
    if VERSION < (13, 0) and old_size[1] > 100 * old_size[0]:  # those versions differ in this
        return NotImplemented
    whole = (0, 0, *old_size)
    box = box or whole
    if box == whole and target == old_size:
        return self.copy()
    if reducing_gap is not None and resample != _NEAREST:
        factor_x = int((box[2] - box[0]) / target[0] / reducing_gap) or 1
        factor_y = int((box[3] - box[1]) / target[1] / reducing_gap) or 1
        if factor_x > 1 or factor_y > 1:
            return _resize_reduced(self, target, resample, box, (factor_x, factor_y))
    view = view_of(self) if resample == _NEAREST else view_or_copy(self, MIN_PIXELS)
    if view is None:
        return NotImplemented
    source = Resized(view, (target, resample, None if box == whole else box, VERSION < (13, 0)))
    return derive(self, source.view(view.channels))


def _resize_reduced(
    image: Any, size: tuple[int, int], resample: int, box: Any, factors: tuple[int, int]
) -> Any:
    """`reducing_gap` first averages blocks of pixels, over all that the filter will reach."""
    if view_of(image) is None:
        return NotImplemented
    part = image._get_safe_box(size, resample, box)
    box = tuple((box[i] - part[i % 2]) / factors[i % 2] for i in range(4))
    return image.reduce(factors, part).resize(size, resample, box)


def reduce(self: Image.Image, factor: Any, box: Any = None) -> Any:
    factors = (factor, factor) if type(factor) is int else factor
    if not are(factors, 2, (int,)) or min(factors) < 1 or not 1 < max(factors) < 256:
        return NotImplemented
    if box is not None and not (are(box, 4, (int,)) and _box_of(box, self.size)):
        return NotImplemented
    if (view := view_of(self)) is None:
        return NotImplemented
    if box is not None:
        view = view.crop(box[0], box[1], box[2] - box[0], box[3] - box[1])
    width, height = view.size
    out = new_planes(view.source.channels, (-(-width // factors[0]), -(-height // factors[1])))
    if not _core.pixels_reduce(view.distinct().planes(), out, *factors):
        return NotImplemented
    return derive(self, Stored(out).view(view.channels))


def transpose(self: Image.Image, method: Any) -> Any:
    if not isinstance(method, int) or not 0 <= method < len(_TRANSPOSES):
        return NotImplemented
    if (view := view_of(self)) is None:
        return NotImplemented
    swaps_axes, flip_x, flip_y = _TRANSPOSES[method]
    if swaps_axes:
        view = Transposed(view).view(view.channels)
    return derive(self, view.flip(flip_x, flip_y))


def transform(
    self: Image.Image,
    size: Any,
    method: Any,
    data: Any = None,
    resample: Any = _NEAREST,
    fill: Any = 1,
    fillcolor: Any = None,
) -> Any:
    """Image.rotate() ends here too."""
    if not isinstance(resample, int) or (resample == _NEAREST and is_real(self)):
        return NotImplemented
    target = _size_of(size)
    color = _color_of(0 if fillcolor is None else fillcolor, 3 if self.mode == "RGB" else 1)
    is_plain = (
        type(size) is tuple
        and isinstance(method, int)
        and method == Image.Transform.AFFINE
        and are(data, 6, NUMBERS)
        and resample in (_NEAREST, _BILINEAR, _BICUBIC)
        and fill == 1
    )
    if not is_plain or target is None or color is None:
        return NotImplemented
    # Pillow copies `info` before it loads the file, and other formats add to it as they load.
    may_copy = resample != _NEAREST and (type(self) is Image.Image or self.format == "JPEG")
    view = view_or_copy(self, MIN_PIXELS // 4) if may_copy else view_of(self)
    if view is None:
        return NotImplemented
    out = new_planes(view.channels, target)
    matrix = tuple(map(float, data))
    if not _core.pixels_affine(keep_pixels(self, view).planes(), out, matrix, resample, color):
        return NotImplemented
    return derive(self, Stored(out).view())


def new(mode: Any, size: Any, color: Any = 0) -> Any:
    """Padding is a new image and a paste."""
    try:
        if size[0] * size[1] < MIN_PIXELS or mode not in ("RGB", "L"):
            return NotImplemented
    except (TypeError, LookupError):
        return NotImplemented
    target, levels = _size_of(size), _color_of(color, len(mode))
    if target is None or levels is None:
        return NotImplemented
    return derive(Image.Image(), Canvas(target, levels).view())


def paste(self: Image.Image, im: Any, box: Any = None, mask: Any = None) -> Any:
    slot = slot_of(self)
    view: View | None = None if slot is None else slot.view
    if slot is None or view is None or mask is not None or not isinstance(im, Image.Image):
        return NotImplemented
    canvas, box = view.source, (0, 0) if box is None else box
    is_plain = (
        isinstance(canvas, Canvas)
        and view == canvas.view()
        and len(canvas.pastes) < _MAX_PASTES
        and im.mode == self.mode
        and im is not self
        and type(box) is tuple
        and are(box, 2, (int,))
        and max(map(abs, box)) < MAX_PIXELS
    )
    if not is_plain or (pasted := view_of(im)) is None:
        return NotImplemented
    assert isinstance(canvas, Canvas)
    slot.view = Canvas(canvas.size, canvas.color, (*canvas.pastes, (pasted, box[0], box[1]))).view()
    note_held(slot, slot.view)
    return None


def tobytes(self: Image.Image, encoder_name: Any = "raw", *args: Any) -> Any:
    """numpy.asarray() and pickling end here too."""
    if args or encoder_name != "raw":
        return NotImplemented
    view = view_of(self)
    return _small_bytes(self) if view is None else view.render(INTERLEAVED)


def _small_bytes(image: Image.Image) -> Any:
    """Calling Pillow's encoder directly saves as much time as our checks cost a small image."""
    state = image.__dict__
    pixels: Any = state.get(PIXELS)
    if type(image) is not Image.Image or type(pixels) is not PIXELS_TYPE:
        return NotImplemented
    mode, (width, height) = image.mode, image.size
    if mode not in ("RGB", "L") or not 0 < width * height <= MIN_PIXELS or state.get("palette"):
        return NotImplemented
    if pixels.mode != mode or pixels.size != (width, height):
        return NotImplemented
    encoder = imaging.raw_encoder(mode, mode)
    encoder.setimage(pixels, (0, 0, width, height))
    return encoder.encode(width * height * len(mode))[2]


def install(patches: Patches) -> None:
    for method in (copy, crop, reduce, transpose, paste):
        add_method_shortcut(patches, method.__name__, method)
    add_method_shortcut(patches, "__copy__", copy)
    add_method_shortcut(patches, "resize", resize, MIN_PIXELS)
    patches.add_shortcut(Image.Image, "tobytes", tobytes)
    patches.add_shortcut(Image, "new", new)
    if HAS_EXACT_FLOATS:
        add_method_shortcut(patches, "transform", transform, MIN_PIXELS // 4)
