"""Loads a JPEG file without decoding it.

The file is read at the call where Pillow would decode it, through the same file object. Our decoder
then checks all of it, or finds the entry points of an earlier check. A file that is not clean goes
to Pillow at once, so every error is Pillow's own and comes from the usual call.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import IO, Any

from PIL import Image, ImageFile, JpegImagePlugin

from . import counts
from .images import MAX_PIXELS, MIN_PIXELS, PIXELS, PIXELS_TYPE, SLOT, Slot, defer, imaging, slot_of
from .patches import Patches, UntestedError, is_from
from .view import open_jpeg

# Room for metadata, beyond the 4 bytes a pixel that hardly any file reaches.
_MAX_HEADER_BYTES = 1 << 20
_FIRST_READ_BYTES = 1 << 19
_UNUSUAL = "unusual or damaged JPEG"


class PixelAccess:
    """What load() returns. Most callers drop it, so it makes the pixels only when it is used."""

    __slots__ = ("_access", "_slot")

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._access: Any = None

    def _open(self) -> Any:
        self._access = self._slot.force("pixel access").pixel_access(0)
        return self._access

    def __getitem__(self, place: Any) -> Any:
        return (self._access or self._open())[place]

    def __setitem__(self, place: Any, color: Any) -> None:
        (self._access or self._open())[place] = color


def _access(self: Image.Image) -> Any:
    slot = slot_of(self)
    if slot is None or self.__dict__.get("_readonly") or self.__dict__.get("readonly"):
        return NotImplemented
    return PixelAccess(slot)


def _read(image: Any) -> bytes:
    """Something else may follow the JPEG, and be of any length."""
    image.fp.seek(0)
    file: bytes = image.fp.read(_FIRST_READ_BYTES)
    if len(file) == _FIRST_READ_BYTES:
        file += image.fp.read(4 * image.width * image.height + _MAX_HEADER_BYTES)
    return file


class _Replay:
    """Gives Pillow the bytes that have been read already, and then the rest of the file."""

    def __init__(self, start: bytes, stream: IO[bytes]) -> None:
        self._start, self._stream = io.BytesIO(start), stream
        self.seek, self.close = self._start.seek, stream.close

    def read(self, size_bytes: int) -> bytes:
        return self._start.read(size_bytes) or self._stream.read(size_bytes)


def _obstacle(image: Any) -> str | None:
    """Why a file is left to Pillow unread."""
    if type(image) is not JpegImagePlugin.JpegImageFile:
        return str(image.format)
    if image.decoderconfig not in ((), (1, 0)):  # the second is a scale of 1
        return "JPEG scaled by draft() or thumbnail()"
    state, (width, height) = image.__dict__, image.size
    if width * height < MIN_PIXELS:
        return "small JPEG"
    if "progressive" in image.info:
        return "progressive JPEG"
    if image.mode == "CMYK":
        return "CMYK JPEG"
    if image.layers == 3 and image.mode != "RGB":
        return "JPEG converted by draft()"
    is_usual = (
        image.tile == [("jpeg", (0, 0, width, height), 0, (image.mode, ""))]
        and state.get(PIXELS) is None
        and "load_read" not in state
        and width * height <= MAX_PIXELS
    )
    return None if is_usual else _UNUSUAL


def _load_file(real: Callable[[Any], Any], self: Any) -> Any:
    if obstacle := _obstacle(self):
        counts.recent[counts.LEFT, obstacle] += 1
        return NotImplemented
    stream = self.fp
    try:
        file = _read(self)
    except Exception:  # Pillow meets the same trouble with the file object, and reports it
        return NotImplemented
    source = open_jpeg(file, "Pillow", (self.size, self.mode))
    if source is None:
        counts.recent[counts.LEFT, _UNUSUAL] += 1
        self.fp = _Replay(file, stream)
        try:
            return real(self)
        finally:
            self.fp = None if self.fp is None else stream
    defer(self, source.view())
    self.map, self.tile, self.readonly, self.fp = None, [], 0, None
    if self._exclusive_fp:
        stream.close()
    return _access(self)


def with_deferral(real: Callable[[Any], Any], reads_files: bool) -> Callable[[Any], Any]:
    """getpixel() and its like call load() each time, so a real image must pass quickly."""

    @functools.wraps(real)
    def load(self: Any) -> Any:
        state = self.__dict__
        if reads_files and state.get("tile"):
            result = _load_file(real, self)
        elif type(pixels := state.get(PIXELS)) is PIXELS_TYPE and not state.get("palette"):
            return pixels.pixel_access(self.readonly)
        elif SLOT in state:
            result = _access(self)
        else:
            return real(self)
        return real(self) if result is NotImplemented else result

    return load


def install(patches: Patches) -> None:
    if not getattr(imaging, "HAVE_LIBJPEGTURBO", False):
        raise UntestedError("this Pillow was built without libjpeg-turbo")
    plugin = JpegImagePlugin.JpegImageFile
    if not all(is_from(each, "PIL") for each in (plugin.load, plugin.load_read, plugin.load_end)):
        raise UntestedError("the program has replaced Pillow's loading of JPEG files")
    patches.set(ImageFile.ImageFile, "load", with_deferral(ImageFile.ImageFile.load, True))
