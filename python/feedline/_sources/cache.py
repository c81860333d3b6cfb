"""The cache of remote data, for any Python code."""

import builtins
import errno
import io
import operator
import os
from collections.abc import Iterable
from typing import IO, Any, BinaryIO, Literal, TextIO, overload

from feedline import _core
from feedline._base.errors import report_notices
from feedline._base.paths import Path, shown
from feedline._base.storage_options import StorageOptions, unpinned

__all__ = ["local_path", "open", "set_cache_tiers"]

_BUFFER_BYTES = 64 << 10


def _describe_tier(tier: str | tuple[Path, int | str]) -> str:
    if isinstance(tier, str):
        return tier
    place, size = tier
    name = os.fsdecode(place)
    if not (isinstance(place, str) and place in ("memory", "default")):
        name = os.path.abspath(os.path.expanduser(name))
    if "," in name:
        raise ValueError(f"the path of a tier cannot have a comma: {name!r}")
    return f"{name}={size if isinstance(size, str) else operator.index(size)}"


def set_cache_tiers(tiers: str | Iterable[str | tuple[Path, int | str]] | None) -> None:
    """Chooses where remote data is kept, quickest first. Call it before you build a dataset.

        fl.set_cache_tiers([("memory", "4GB"), ("/ssd/cache", "500GB"), "default"])

    A tier is a folder or "memory" with a size, or "default" for the cache folder. An empty list
    keeps nothing, and None is ["default"]. It sets FEEDLINE_CACHE_TIERS, so that worker processes
    follow, and also takes a string in that variable's form.
    """
    if tiers is None:
        os.environ.pop("FEEDLINE_CACHE_TIERS", None)
    else:
        text = tiers if isinstance(tiers, str) else ",".join(map(_describe_tier, tiers)) or "none"
        _core.cache_tiers(os.fsencode(text))
        os.environ["FEEDLINE_CACHE_TIERS"] = text
    _core.cache_tiers(None)
    report_notices()


def _is_remote(uri: bytes) -> bool:
    scheme, separator, _ = uri.partition(b"://")
    return bool(separator) and scheme.isalnum()


class _RemoteFile(io.RawIOBase):
    mode = "rb"

    def __init__(self, uri: bytes) -> None:
        self.name = shown(uri)
        self._handle, self._size = _core.object_open(uri)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if whence not in origins:
            raise ValueError(f"whence must be 0, 1 or 2, not {whence!r}")
        position = origins[whence] + operator.index(offset)
        if not 0 <= position < 2**63:
            raise OSError(errno.EINVAL, f"cannot seek to byte {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        count = _core.object_read(self._handle, self._position, buffer)
        self._position += count
        report_notices()
        return count

    def readall(self) -> bytes:
        data = bytearray(max(self._size - self._position, 0))
        self.readinto(data)
        return bytes(data)


@overload
def open(
    uri: Path, mode: Literal["rb"] = "rb", *, storage_options: StorageOptions = None
) -> BinaryIO: ...
@overload
def open(
    uri: Path,
    mode: Literal["r", "rt"],
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    storage_options: StorageOptions = None,
) -> TextIO: ...
def open(
    uri: Path,
    mode: str = "rb",
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    storage_options: StorageOptions = None,
) -> IO[Any]:
    """Opens a path, or a remote object through the cache, for reading.

    The file is seekable, and only the parts around what is read are downloaded. Text is UTF-8
    unless `encoding` says otherwise.
    """
    if mode not in ("rb", "br", "r", "rt", "tr"):
        raise ValueError(f"feedline.open only reads: mode must be 'rb' or 'r', not {mode!r}")
    if "b" in mode and (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode takes no encoding, errors or newline")
    if "b" not in mode and encoding is None:
        encoding = "utf-8"
    if not _is_remote(os.fsencode(uri)):
        path = os.path.expanduser(uri)
        return builtins.open(path, mode, encoding=encoding, errors=errors, newline=newline)
    [uri] = unpinned((os.fsencode(uri),), storage_options)
    file = io.BufferedReader(_RemoteFile(uri), _BUFFER_BYTES)
    report_notices()
    return file if "b" in mode else io.TextIOWrapper(file, encoding, errors, newline)


def local_path(uri: Path, *, storage_options: StorageOptions = None) -> str:
    """The path of a local file with the bytes of a remote object, for code that
    needs a real file. A local path comes back as it is.

    The file has the object's extension, and is for reading only. Its name lasts for at least a
    minute, so call this each time rather than keep the result. What is open stays readable.
    """
    path = _core.local_path(*unpinned((os.path.expanduser(os.fsencode(uri)),), storage_options))
    report_notices()
    return path
