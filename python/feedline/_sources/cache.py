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
    """Chooses where remote data is cached. Call it before you build a dataset.

        fl.set_cache_tiers([("memory", "4GB"), ("/ssd/cache", "500GB"), "default"])

    `tiers` lists the fastest first. A tier is a folder or "memory" with a size, or "default" for
    the cache folder. "GB" and the like are powers of 1000, and "GiB" and the like are powers of
    1024. An empty list keeps nothing, and None means `["default"]`.

    It sets `FEEDLINE_CACHE_TIERS`, which worker processes inherit, and also takes a string in that
    variable's form.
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
    """Opens `uri`, a local path or a remote object, for reading through the cache.

    The file is seekable. Only its first 512 KiB and the parts around what you read are downloaded.
    Each call asks the server for the object's current version.

    `mode` is "rb" for bytes, or "r" for text. `encoding`, `errors` and `newline` are as in the
    built-in `open`, except that the default encoding is UTF-8. `storage_options` gives the object
    its own endpoint and credentials.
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
    """Downloads the object at `uri` into the cache, and returns the path of the copy.

    Use it for code that needs a real file. A local path is returned as it is. `storage_options`
    gives the object its own endpoint and credentials.

    The copy has the object's extension. Do not write to it. It may be evicted after a minute, so
    call this each time rather than keep the path; a file that is open or mapped stays readable.

    If no tier has room, the copy is kept for a short time outside the cache's limits, in the first
    folder that can be written, or else in `$TMPDIR/feedline-UID`.
    """
    path = _core.local_path(*unpinned((os.path.expanduser(os.fsencode(uri)),), storage_options))
    report_notices()
    return path
