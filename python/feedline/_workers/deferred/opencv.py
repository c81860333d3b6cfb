"""cv2.imread and cv2.imdecode through our decoder, where the pixels are certain to be OpenCV's.

That is a clean baseline JPEG, in colour or unchanged, that OpenCV would not turn. Small files are
left to OpenCV, which decodes them in less time than these checks take.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from typing import Any

import numpy as np

from . import counts
from .patches import Patches, UntestedError, require_version
from .view import open_jpeg

_UNCHANGED, _COLOR, _IGNORE_ORIENTATION, _COLOR_RGB = -1, 1, 128, 256
_SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN, _APP1 = 0xDA, 0xE1
_MIN_CODED_BYTES = 2560  # after the headers: a photo of about 100 pixels a side
_MIN_FILE_BYTES = 6 << 10  # for imread, where the headers' size is unknown until it is too late
_MAX_FILE_BYTES = 1 << 28
# An orientation tag that is not "one SHORT of value 1", in each byte order.
_TURNED = {
    b"MM": re.compile(rb"\x01\x12(?!\x00\x03\x00\x00\x00\x01\x00\x01)"),
    b"II": re.compile(rb"\x12\x01(?!\x03\x00\x01\x00\x00\x00\x01\x00)"),
}
_SMALL, _OTHER_FLAGS = "small file", "OpenCV's flags for grey, reduced size or any depth"
_flags = {_UNCHANGED, _COLOR, _COLOR | _IGNORE_ORIENTATION}


def _may_be_turned(file: bytes) -> bool:
    """Looks at every entry of the first directory of each EXIF segment. In doubt, it is rotated."""
    at = 2
    while file[at : at + 1] == b"\xff" and len(file) > at + 4 and file[at + 1] != _START_OF_SCAN:
        end = at + 2 + int.from_bytes(file[at + 2 : at + 4], "big")
        if file[at + 1] == 0xFF:
            return True
        tiff = file[at + 10 : end] if file[at + 1] == _APP1 else b""
        if turned := _TURNED.get(tiff[:2]):
            order: Any = "big" if tiff[:2] == b"MM" else "little"
            first = int.from_bytes(tiff[4:8], order) + 2
            count = int.from_bytes(tiff[first - 2 : first], order)
            if any(
                turned.match(tiff, first + 12 * entry) for entry in range(min(count, len(tiff)))
            ):
                return True
        elif tiff and not file.startswith(b"http://ns.adobe.com/", at + 4):
            return True
        at = end
    return False


def _leave(reason: str) -> Any:
    counts.recent[counts.LEFT, reason] += 1
    return NotImplemented


def _decode(file: bytes, flags: int) -> Any:
    if not file.startswith(_SIGNATURE):
        return _leave("other than JPEG")
    if flags >= 0 and not flags & _IGNORE_ORIENTATION and _may_be_turned(file):
        return _leave("JPEG that EXIF may turn")
    if (source := open_jpeg(file, "OpenCV")) is None:
        return _leave("progressive, unusual or damaged JPEG")
    width, height = source.size
    channels = source.channels if flags == _UNCHANGED else 3
    out = np.empty((height, width, 3) if channels == 3 else (height, width), np.uint8)
    is_bgr = flags == _UNCHANGED or not flags & _COLOR_RGB
    return source.view(channels).render((False, is_bgr, None, False), out)


def imread(filename: Any = None, flags: Any = _COLOR, *others: Any, **options: Any) -> Any:
    if others or options or type(filename) is not str or type(flags) is not int:
        return NotImplemented
    if flags not in _flags:
        return _leave(_OTHER_FLAGS)
    try:
        status = os.stat(filename)
        # Opening a pipe or a device has effects, and OpenCV could not read it again.
        if not stat.S_ISREG(status.st_mode):
            return NotImplemented
        if status.st_size < _MIN_FILE_BYTES:
            return _leave(_SMALL)
        with open(filename, "rb", buffering=0) as stream:
            file = stream.read(len(_SIGNATURE))
            if file == _SIGNATURE and status.st_size <= _MAX_FILE_BYTES:
                file = os.pread(stream.fileno(), status.st_size, 0)
    except (OSError, ValueError):
        return NotImplemented
    return _decode(file, flags)


def imdecode(buf: Any = None, flags: Any = None, *others: Any, **options: Any) -> Any:
    if others or options or type(flags) is not int or type(buf) is not np.ndarray:
        return NotImplemented
    if buf.size < _MIN_CODED_BYTES:
        return _leave(_SMALL)
    if flags not in _flags:
        return _leave(_OTHER_FLAGS)
    if buf.dtype != np.uint8 or buf.ndim != 1 or not buf.flags.c_contiguous:
        return NotImplemented
    start = buf[: len(_SIGNATURE)].tobytes()
    file = buf.tobytes() if start == _SIGNATURE else start
    has_short_scan = file.rfind(b"\xff\xda", -_MIN_CODED_BYTES) >= 0
    return _leave(_SMALL) if has_short_scan else _decode(file, flags)


def install(patches: Patches) -> None:
    cv2: Any = sys.modules["cv2"]
    require_version("OpenCV", cv2.__version__, (4, 10), (5, 1))
    if not re.search(r"JPEG: +build-libjpeg-turbo", cv2.getBuildInformation()):
        raise UntestedError("this OpenCV was built without its own libjpeg-turbo")
    if any(name.startswith("OPENCV_IO_MAX_IMAGE") for name in os.environ):
        raise UntestedError("the environment limits the size of OpenCV's images")
    if hasattr(cv2, "IMREAD_COLOR_RGB"):
        _flags.update([_COLOR_RGB, _COLOR_RGB | _IGNORE_ORIENTATION])
    patches.add_shortcut(cv2, "imread", imread)
    patches.add_shortcut(cv2, "imdecode", imdecode)
