"""Paths and URIs, as sources take them."""

import os

Path = str | bytes | os.PathLike[str]


def absolute(path: Path) -> bytes:
    """A path that means the same after a change of folder, and in another process."""
    encoded = os.path.expanduser(os.fsencode(path))
    if not encoded:
        raise ValueError("the path is empty")
    if b"://" in encoded or os.path.isabs(encoded):
        return encoded
    return os.path.join(os.getcwdb(), encoded)
