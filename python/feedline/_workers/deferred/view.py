"""Images as work still to be done: a view is a crop and flips of a source.

A source is a JPEG file, pixels in memory, or an operation on other views. It makes only the
rectangle that is asked for. Neither a view's pixels nor a source's ever change, so images share
them freely, on any thread.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from feedline import _core

from . import counts

if TYPE_CHECKING:
    from feedline._core import JpegHandle, Layout, Rect, Resize

Size = tuple[int, int]  # width and height
Planes = npt.NDArray[np.uint8]  # [C, H, W], with 1 or 3 channels

PLANAR: Layout = (True, False, None, False)
INTERLEAVED: Layout = (False, False, None, False)

# A longer chain of operations is computed at once, so that it cannot exhaust the stack.
_MAX_DEPTH = 8


def new_planes(channels: int, size: Size) -> Planes:
    return np.empty((channels, size[1], size[0]), np.uint8)


class View(NamedTuple):
    source: Source
    window: Rect
    channels: int  # the source's, or 3 to show grey as colour
    flip_x: bool = False
    flip_y: bool = False

    @property
    def size(self) -> Size:
        return self.window[2:]

    @property
    def mode(self) -> str:
        return "RGB" if self.channels == 3 else "L"

    @property
    def is_whole(self) -> bool:
        return self.window[2:] == self.source.size and not (self.flip_x or self.flip_y)

    def crop(self, x: int, y: int, width: int, height: int) -> View:
        """The rectangle lies inside the view, and is not empty."""
        source, (left, top, full_width, full_height), channels, flip_x, flip_y = self
        left += full_width - x - width if flip_x else x
        top += full_height - y - height if flip_y else y
        return View(source, (left, top, width, height), channels, flip_x, flip_y)

    def flip(self, flip_x: bool, flip_y: bool) -> View:
        return View(*self[:3], self.flip_x ^ flip_x, self.flip_y ^ flip_y)

    def with_channels(self, channels: int) -> View:
        return View(self.source, self.window, channels, self.flip_x, self.flip_y)

    def distinct(self) -> View:
        """Grey as one channel, even if it is shown as colour."""
        return self.with_channels(self.source.channels)

    def render(self, layout: Layout, out: Any = None) -> Any:
        """`layout`, `out` and the result are as in _core.render_deferred()."""
        return self.source.render(self, layout, out)

    def planes(self) -> Planes:
        """They may be the source's own, so they must not be changed."""
        source = self.source
        if self.is_whole and self.channels == source.channels:
            return source.settle()
        planes: Planes = self.render(PLANAR, new_planes(self.channels, self.size))
        return planes

    def settled(self) -> View:
        """The same pixels, with nothing else kept alive."""
        return Stored(self.distinct().planes()).view(self.channels)


class Source:
    """A subclass gives `pixels` or `_make`."""

    size: Size
    channels: int
    pixels: Any = None  # all of them, once they have been made, as _core.render_deferred() takes
    held_bytes = 0  # the most that it may keep alive
    depth = 0
    _demand = 0.0  # the area that has been asked for, as a share of the whole

    def view(self, channels: int = 0) -> View:
        return View(self, (0, 0, *self.size), channels or self.channels)

    def render(self, view: View, layout: Layout, out: Any) -> Any:
        window = view.window
        return self.render_crop(window, None, (0, 0, *window[2:]), view, layout, out)

    def render_crop(
        self, crop: Rect, resize: Resize | None, window: Rect, view: View, layout: Layout, out: Any
    ) -> Any:
        """Resizes a crop, and cuts `window` from that. `view` gives the flips and channels."""
        if self._should_settle(crop):
            self.settle()
        pixels = self.pixels
        if pixels is None:
            pixels, crop = self._make(crop), (0, 0, *crop[2:])
        return _core.render_deferred(
            pixels, crop, resize, window, view.flip_x, view.flip_y, view.channels, layout, out
        )

    def settle(self) -> Planes:
        """Makes all the pixels, and keeps them."""
        if self.pixels is None:
            self.pixels = self._make((0, 0, *self.size))
        planes: Planes = self.pixels
        return planes

    def _should_settle(self, rect: Rect) -> bool:
        """Parts are made as they are needed, until they add up to more than the whole."""
        self._demand += rect[2] * rect[3] / (self.size[0] * self.size[1])
        return self._demand > 1 and self.pixels is None

    def _make(self, rect: Rect) -> Planes:
        raise NotImplementedError


class Stored(Source):
    """Planes, or Pillow's four bytes a pixel as uint32[H, W]."""

    def __init__(self, pixels: npt.NDArray[Any]) -> None:
        self.pixels = pixels
        self.size = pixels.shape[-1], pixels.shape[-2]
        self.channels = len(pixels) if pixels.ndim == 3 else 3
        self.held_bytes = pixels.nbytes

    def settle(self) -> Planes:
        if self.pixels.ndim == 2:
            self.pixels = self.view().render(PLANAR, new_planes(3, self.size))
        return super().settle()


@functools.cache
def entry_points() -> object:
    return _core.open_entry_points()


class Jpeg(Source):
    """A file that our decoder has found clean to its end."""

    # How much of each recent file was used. If each gave many crops, the next one will too.
    _usual_demand = 0.0

    def __init__(self, file: bytes, handle: JpegHandle, size: Size, channels: int) -> None:
        self._file, self._handle = file, handle
        self.size, self.channels = size, channels
        self.held_bytes = len(file) + size[0] * size[1] * channels

    def __del__(self) -> None:
        if self._demand:
            kind = type(self)
            kind._usual_demand += (min(self._demand, 3) - kind._usual_demand) / 3

    def render_crop(
        self, crop: Rect, resize: Resize | None, window: Rect, view: View, layout: Layout, out: Any
    ) -> Any:
        if self._should_settle(crop) or self._usual_demand > 1.2:
            self.settle()
        job = crop, resize, window, view.flip_x, view.flip_y, view.channels, layout, out
        return (
            self._decode(job) if self.pixels is None else _core.render_deferred(self.pixels, *job)
        )

    def _make(self, rect: Rect) -> Planes:
        out = new_planes(self.channels, rect[2:])
        self._decode((rect, None, (0, 0, *rect[2:]), False, False, self.channels, PLANAR, out))
        return out

    def _decode(self, job: tuple[Any, ...]) -> Any:
        result = _core.render_deferred(self._handle, *job)
        # The stored entry points were wrong, or memory ran out.
        if result is None and (checked := _core.check_jpeg(self._file, None)):
            self._handle = checked[0]
            result = _core.render_deferred(self._handle, *job)
        if result is None:
            raise MemoryError("cannot decode a deferred JPEG file")
        return result


def open_jpeg(file: bytes, library: str, expected: tuple[Size, str] | None = None) -> Jpeg | None:
    """None unless our decoder takes the file, and finds in it the expected size and mode."""
    checked = _core.check_jpeg(file, entry_points())
    if checked is None:
        return None
    handle, size, channels, is_known = checked
    if expected and expected != (size, "RGB" if channels == 3 else "L"):
        return None
    counts.recent[counts.DECODED, library] += 1
    if is_known:
        counts.recent[counts.KNOWN, library] += 1
    return Jpeg(file, handle, size, channels)


class Derived(Source):
    """An operation on one view."""

    def __init__(self, view: View, size: Size) -> None:
        if view.source.depth >= _MAX_DEPTH:
            view = view.settled()
        self._input = view
        self.size, self.channels = size, view.source.channels
        self.depth = view.source.depth + 1
        self.held_bytes = view.source.held_bytes + size[0] * size[1] * self.channels


class Resized(Derived):
    def __init__(self, view: View, resize: Resize) -> None:
        super().__init__(view, resize[0])
        self._resize = resize

    def render(self, view: View, layout: Layout, out: Any) -> Any:
        if self._should_settle(view.window):
            self.settle()
        if self.pixels is None:
            return self._render_fused(view, layout, out)
        return super().render(view, layout, out)

    def _make(self, rect: Rect) -> Planes:
        out = new_planes(self.channels, rect[2:])
        self._render_fused(View(self, rect, self.channels), PLANAR, out)
        return out

    def _render_fused(self, view: View, layout: Layout, out: Any) -> Any:
        before = self._input
        if before.flip_x or before.flip_y:  # a resize does not commute with a flip to the last bit
            self._input = before = before.settled()
        return before.source.render_crop(
            before.window, self._resize, view.window, view, layout, out
        )


class Transposed(Derived):
    def __init__(self, view: View) -> None:
        super().__init__(view, (view.size[1], view.size[0]))

    def _make(self, rect: Rect) -> Planes:
        x, y, width, height = rect
        out = new_planes(self.channels, (width, height))
        _core.pixels_transpose(self._input.distinct().crop(y, x, height, width).planes(), out)
        return out


class PerPixel(Derived):
    """`change` fills its second argument from its first, pixel by pixel."""

    def __init__(
        self, view: View, channels: int, change: Callable[[Planes, Planes], object]
    ) -> None:
        super().__init__(view, view.size)
        self.channels, self._change = channels, change

    def _make(self, rect: Rect) -> Planes:
        out = new_planes(self.channels, rect[2:])
        self._change(self._input.crop(*rect).planes(), out)
        return out


class Canvas(Source):
    """One colour, with views pasted on it in order. They may reach outside."""

    def __init__(
        self, size: Size, color: tuple[int, ...], pastes: tuple[tuple[View, int, int], ...] = ()
    ) -> None:
        self.size, self.channels = size, len(color)
        self.color = color
        self.pastes = tuple(
            (view.settled() if view.source.depth >= _MAX_DEPTH else view, x, y)
            for view, x, y in pastes
        )
        self.held_bytes = size[0] * size[1] * self.channels
        for view, _, _ in self.pastes:
            self.depth = max(self.depth, view.source.depth + 1)
            self.held_bytes += view.source.held_bytes

    def _make(self, rect: Rect) -> Planes:
        left, top, width, height = rect
        out = new_planes(self.channels, (width, height))
        for plane, level in zip(out, self.color, strict=True):
            plane.fill(level)
        for view, x, y in self.pastes:
            x, y = x - left, y - top
            x0, x1 = max(x, 0), min(x + view.size[0], width)
            y0, y1 = max(y, 0), min(y + view.size[1], height)
            if x0 < x1 and y0 < y1:
                part = view.distinct().crop(x0 - x, y0 - y, x1 - x0, y1 - y0)
                out[:, y0:y1, x0:x1] = part.planes()
        return out
