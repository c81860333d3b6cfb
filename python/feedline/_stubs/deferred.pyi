from typing import Any, NewType, TypeAlias

JpegHandle = NewType("JpegHandle", object)

# x, y, width and height.
Rect: TypeAlias = tuple[int, int, int, int]
# The size, Pillow's number of the filter, its box, and whether the horizontal pass is always first.
Resize: TypeAlias = tuple[tuple[int, int], int, tuple[float, ...] | None, bool]
# Whether it is planar; whether blue comes first; each channel's table of 256 items of 2 or 4 bytes;
# and whether it will not be read soon, so that it may go round the cache.
Layout: TypeAlias = tuple[bool, bool, bytes | None, bool]

def check_jpeg(
    file: bytes, store: object, /
) -> tuple[JpegHandle, tuple[int, int], int, bool] | None:
    """The size, the channels and whether it had entry points; None if the decoder declines."""

def render_deferred(
    source: Any,  # a JpegHandle, planes as uint8[C, H, W], or Pillow's pixels as uint32[H, W]
    crop: Rect,
    resize: Resize | None,
    window: Rect,
    flip_x: bool,
    flip_y: bool,
    channels: int,
    layout: Layout,
    out: Any,  # a buffer, an address and a size, or None for new bytes
    /,
) -> Any:
    """Returns the output, or None if the JPEG could not be decoded after all."""

def standardize(address: int, out: int, count: int, means: bytes, deviations: bytes, /) -> None:
    """On float32 planes, with one float32 mean and deviation for each."""
