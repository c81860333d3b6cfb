"""How a Pillow image holds a view in place of its pixels.

A deferred image has its usual class, and lacks only the attribute that holds Pillow's pixels. The
class gains a descriptor of that name, which Python consults only when the attribute is missing. So
whatever reads the pixels, in any way, makes them first, and the image is a real one from then on.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL
from PIL import Image

from . import counts
from .patches import Patches, is_from, version_of
from .view import INTERLEAVED, Canvas, Stored, View

VERSION = version_of(PIL.__version__)
PIXELS = "_im" if VERSION >= (11, 0) else "im"
SLOT = "_feedline_slot"
# A larger image is left to Pillow, so that its own call runs out of memory.
MAX_PIXELS = 1 << 27
# Below this, a call costs more than Pillow's own work.
MIN_PIXELS = 64 * 64
# A small image that is this many operations from its source is likely to get more of them.
_MAX_SMALL_DEPTH = 4

# Loading these changes neither the size nor the mode.
_STEADY_FORMATS = {"JPEG", "MPO", "PNG", "WEBP", "BMP"}
imaging: Any = vars(Image)["core"]  # Pillow's extension module
PIXELS_TYPE: Any = type(imaging.new("L", (1, 1)))


class Slot:
    """An image's view, and once they are needed Pillow's pixels instead."""

    __slots__ = ("__weakref__", "pixels", "small_crops", "view")

    def __init__(self, view: View) -> None:
        self.view: View | None = view
        self.pixels: Any = None
        self.small_crops = 0

    def force(self, cause: str = "") -> Any:
        view = self.view
        if view is not None:
            source = view.source
            if isinstance(source, Canvas) and not source.pastes:
                color = source.color * (view.channels // source.channels)
                pixels = imaging.fill(view.mode, view.size, color if len(color) == 3 else color[0])
            else:
                counts.recent[counts.FORCED, cause or _outermost_pillow_call()] += 1
                pixels = real_pixels(view, view.mode)
            with _recent.lock:
                if self.view is not None:
                    self.pixels, self.view = pixels, None
        return self.pixels

    def replace(self, old: View, new: View) -> None:
        with _recent.lock:
            if self.view is old:
                self.view = new


def real_pixels(view: View, mode: str) -> Any:
    image = Image.Image()._new(imaging.new(mode, view.size))
    image.frombytes(view.render(INTERLEAVED))
    return image.im


def _outermost_pillow_call() -> str:
    name = "Image.im"
    frame: Any = sys._getframe(1)
    while frame is not None:
        package, _, module = str(frame.f_globals.get("__name__")).partition(".")
        if package == "PIL":
            name = f"{module}.{frame.f_code.co_name}"
        elif frame.f_globals.get("__package__") != __package__:
            break
        frame = frame.f_back
    return name


class _Recent:
    """A small view of a large source must not keep that alive for long: a dataset may cache
    thousands of thumbnails. Those that outlive this many bytes of later ones get their pixels."""

    MAX_BYTES = 64 << 20

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._slots: deque[tuple[weakref.ref[Slot], int]] = deque()
        self._held_bytes = 0

    def add(self, slot: Slot, held_bytes: int) -> None:
        with self.lock:
            self._slots.append((weakref.ref(slot), held_bytes))
            self._held_bytes += held_bytes
            # The last few may be intermediate views of a smaller one.
            while self._held_bytes > self.MAX_BYTES and len(self._slots) > 8:
                reference, size_bytes = self._slots.popleft()
                self._held_bytes -= size_bytes
                if (old := reference()) is not None and old.view is not None:
                    old.view = old.view.settled()


_recent = _Recent()


class _MissingPixels:
    def __get__(self, image: Image.Image | None, kind: type) -> Any:
        state = {} if image is None else image.__dict__
        if (slot := state.get(SLOT)) is not None:
            state.setdefault(PIXELS, slot.force())
            state.pop(SLOT, None)
        if PIXELS not in state:
            raise AttributeError(f"{kind.__name__!r} object has no attribute {PIXELS!r}")
        return state[PIXELS]


def slot_of(image: Image.Image) -> Slot | None:
    state = image.__dict__
    # With a palette, the mode is no longer the view's.
    return None if PIXELS in state or state.get("palette") is not None else state.get(SLOT)


def defer(image: Image.Image, view: View) -> Image.Image:
    """`image` has the view's size and mode."""
    slot = image.__dict__[SLOT] = Slot(view)
    del image.__dict__[PIXELS]
    note_held(slot, view)
    return image


def note_held(slot: Slot, view: View) -> None:
    held_bytes = view.source.held_bytes
    if held_bytes > 2 * view.window[2] * view.window[3] * view.channels:
        _recent.add(slot, held_bytes)


def derive(image: Image.Image, view: View) -> Image.Image:
    """A new image, with what Pillow carries over from `image`."""
    if view.source.depth >= _MAX_SMALL_DEPTH and view.window[2] * view.window[3] < MIN_PIXELS:
        return image._new(real_pixels(view, view.mode))
    return defer(image._new(view), view)  # type: ignore[arg-type]


def is_real(image: Image.Image) -> bool:
    """Whether it has Pillow's pixels, and no file left to load."""
    state = image.__dict__
    return PIXELS in state and not state.get("tile")


def view_of(image: Any) -> View | None:
    """The view of a deferred image. It loads a JPEG file, with Pillow's errors."""
    if PIXELS in image.__dict__:
        if image.format != "JPEG" or not image.__dict__.get("tile"):
            return None
        image.load()
    slot = slot_of(image)
    return None if slot is None else slot.view


def view_or_copy(image: Any, min_pixels: int) -> View | None:
    """Also gives a view of a copy of a real RGB or grey image, unless that is small."""
    if (view := view_of(image)) is not None:
        return view
    if image.mode not in ("RGB", "L") or image.size[0] * image.size[1] < min_pixels:
        return None
    kind = type(image)
    is_steady = image.format in _STEADY_FORMATS and kind.__module__.startswith("PIL.")
    if kind is not Image.Image and not is_steady:
        return None
    image.load()
    return copy_of(image)


def copy_of(image: Image.Image) -> View | None:
    """Of a loaded image with one channel of bytes or three. None if it is unusual."""
    pixels, (width, height) = image.im, image.size
    if pixels.mode != image.mode or pixels.size != image.size or image.palette is not None:
        return None
    if not 0 < width * height <= MAX_PIXELS:
        return None
    is_gray = image.mode == "L"
    copy = (
        np.empty((1, height, width), np.uint8) if is_gray else np.empty((height, width), np.uint32)
    )
    target = imaging.map_buffer(copy, image.size, "raw", 0, (image.mode, 0, 1))
    target.paste(pixels, (0, 0, width, height))
    return Stored(copy).view()


def keep_pixels(image: Image.Image, view: View) -> View:
    """The view with its work done, which `image` remembers, since it is often needed again."""
    if view.is_whole:
        return view  # its source caches the pixels
    settled = view.settled()
    if (slot := slot_of(image)) is not None:
        slot.replace(view, settled)
    return settled


def add_method_shortcut(
    patches: Patches, name: str, fast: Callable[..., Any], min_pixels: int = MAX_PIXELS
) -> None:
    """As Patches.add_shortcut(), but a real image under `min_pixels` goes straight to Pillow.

    is_real() is written out, since a call of it would add half to what that costs.
    """
    real = getattr(Image.Image, name)

    @functools.wraps(real)
    def method(self: Any, *args: Any, **options: Any) -> Any:
        state = self.__dict__
        if PIXELS in state and not state.get("tile"):
            width, height = self._size
            if width * height < min_pixels:
                return real(self, *args, **options)
        result = fast(self, *args, **options)
        return real(self, *args, **options) if result is NotImplemented else result

    if is_from(real, "PIL"):
        patches.set(Image.Image, name, method)


def _drops_slot(real: Any) -> Any:
    """For methods that replace the pixels without reading them."""

    def method(self: Image.Image, *args: Any, **options: Any) -> Any:
        result = real(self, *args, **options)
        if PIXELS in self.__dict__:
            self.__dict__.pop(SLOT, None)
        return result

    return method


def install(patches: Patches) -> None:
    patches.set(Image.Image, PIXELS, _MissingPixels())
    for name in ("close", "thumbnail"):
        patches.add_shortcut(Image.Image, name, _drops_slot(getattr(Image.Image, name)))
