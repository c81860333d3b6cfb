"""Decodes through Pillow the image formats that the C library does not read."""

from __future__ import annotations

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL import Image, ImageFile

_TIFF_BITS_PER_SAMPLE = 258
_this_thread = threading.local()


class _MatchesWhileDecoding(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return getattr(_this_thread, "is_decoding", False)


class _DecodingWarning(Warning, metaclass=_MatchesWhileDecoding):
    """As a filter's category, it matches any warning from a thread that is inside `decode`."""


@contextmanager
def _no_warnings() -> Iterator[None]:
    # `warnings.catch_warnings` swaps the filters of every thread, so it cannot be used here.
    if not warnings.filters or warnings.filters[0][2] is not _DecodingWarning:
        warnings.simplefilter("ignore", _DecodingWarning)
    _this_thread.is_decoding = True
    try:
        yield
    finally:
        _this_thread.is_decoding = False


def _check_levels(values: NDArray[Any]) -> None:
    """Pillow takes 32-bit grey for levels in 0..255, whatever its range."""
    known = values[np.isfinite(values)]
    is_black = values.dtype.kind == "f" and known.any() and known.max() < 2
    if is_black or 2 * np.count_nonzero(known > 255) > known.size:
        raise ValueError(
            f"its {values.dtype} values run from {known.min():g} to {known.max():g}, so as 8-bit "
            f"levels it would be {'black' if is_black else 'white'}; use "
            "decode_image('unchanged'), and scale them in a Python function"
        )


def _stretched_from(image: ImageFile.ImageFile) -> int | None:
    """The largest number that a grey file can hold, if Pillow stretches it. Ask before loading."""
    if image.format == "PNG":  # the caller sees to it, as for the PNG files that it decodes
        return None
    if image.mode == "1":
        return 1
    if image.format == "TIFF" and image.mode == "L":
        bits: int = getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, (8,))[0]
        return (1 << bits) - 1
    if image.format == "PPM" and image.mode in ("L", "I") and image.tile[0][0] != "raw":
        arguments: Any = image.tile[0][3]
        return int(arguments[-1])
    return None


def _pixels(image: Image.Image, mode: str, file_format: str | None) -> NDArray[Any]:
    # Pillow opens a 16-bit PGM file as 32-bit integers.
    if image.mode.startswith("I;16") or (image.mode == "I" and file_format == "PPM"):
        wide = np.asarray(image).astype(np.uint16)
        if mode == "unchanged":
            return wide
        gray = (wide >> 8).astype(np.uint8)
        return np.stack([gray] * 3, axis=-1) if mode == "rgb" else gray
    if mode != "unchanged" and image.mode in ("F", "I"):
        _check_levels(np.asarray(image))
    if mode == "rgb":
        return np.asarray(image.convert("RGB"))
    if mode == "gray" and image.mode == "LAB":  # Pillow has no direct conversion
        image = image.convert("RGB")
    return np.asarray(image.convert("L") if mode == "gray" or image.mode == "1" else image)


def _load_whole(image: ImageFile.ImageFile) -> None:
    """Fails on a truncated file, whatever `ImageFile.LOAD_TRUNCATED_IMAGES` says.

    Some libraries set that as they are imported. It belongs to every thread, so it is left alone.
    """
    # The JPEG plug-in's own reader makes up an end marker.
    own_read = None if image.format in ("JPEG", "MPO") else getattr(image, "load_read", None)

    def read(size_bytes: int) -> bytes:
        assert image.fp is not None
        with suppress(IndexError, struct.error):
            if chunk := (own_read or image.fp.read)(size_bytes):
                return chunk
        raise OSError("image file is truncated")

    vars(image)["load_read"] = read
    try:
        image.load()
    finally:
        del vars(image)["load_read"]


def _decode(data: bytes, mode: str, apply_exif_orientation: bool, max_pixels: int) -> NDArray[Any]:
    from PIL import Image, ImageOps

    with Image.open(io.BytesIO(data)) as image:
        if image.format == "EPS":
            raise ValueError("EPS is a program, which Pillow would run through Ghostscript")
        if image.width * image.height > max_pixels:
            raise ValueError(
                f"the image is {image.width} x {image.height}, "
                f"past the limit of {max_pixels} pixels"
            )
        largest = _stretched_from(image) if mode == "labels" else None
        _load_whole(image)
        if apply_exif_orientation:
            ImageOps.exif_transpose(image, in_place=True)
        pixels = _pixels(image, "unchanged" if mode == "labels" else mode, image.format)
        if largest:
            pixels = np.rint(pixels * (largest / np.iinfo(pixels.dtype).max)).astype(pixels.dtype)
        return np.ascontiguousarray(np.atleast_3d(pixels))


def decode(data: bytes, mode: str, apply_exif_orientation: bool, max_pixels: int) -> NDArray[Any]:
    """Returns the first frame as a C-contiguous H x W x C array. Any thread may call it.

    `mode` is "rgb", "gray", "unchanged" or "labels", which is "unchanged" with the file's own
    numbers where Pillow would stretch them. The type is uint8, but for wider grey in the last two:
    uint16, int32 or float32. A file that cannot be decoded raises ValueError with the cause.
    """
    try:
        from PIL import UnidentifiedImageError
    except ImportError:
        raise ValueError(
            "the file is not a JPEG, PNG or WebP image that Feedline decodes by itself, "
            "and other formats need Pillow: pip install pillow"
        ) from None

    try:
        with _no_warnings():
            return _decode(data, mode, apply_exif_orientation, max_pixels)
    except UnidentifiedImageError:
        raise ValueError("it is not an image that Pillow can identify") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins raise many types for a damaged file
        cause = str(error) or type(error).__name__
        raise ValueError(f"decoding through Pillow failed: {cause}") from error
