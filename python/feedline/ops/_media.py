"""Finds the media plug-in, which has the operations on audio and video."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from feedline import _core, plugins
from feedline._pipeline.op import Op

_REMEDY = (
    'install the extra, as in pip install "feedline[media]", or from a clone of Feedline with '
    "pip install ./plugins/media/python"
)


class _Media(plugins.Plugin):
    def __reduce__(self) -> tuple[Any, ...]:
        return _load, ()  # another machine may have it at another path


def _check_version() -> None:
    from importlib import metadata  # slow to import

    try:
        version = metadata.version("feedline-media")
    except metadata.PackageNotFoundError:
        return  # `make` builds it in the source tree, with the library
    if version != _core.VERSION:
        raise ImportError(
            f"feedline is version {_core.VERSION}, but feedline-media is {version}; "
            f'they must be the same: pip install "feedline-media=={_core.VERSION}"'
        )


@functools.cache
def _load() -> _Media:
    try:
        library = importlib.import_module("feedline_media").LIBRARY
    except ModuleNotFoundError:
        library = None
    if not library or not library.exists():
        raise ImportError(f"audio and video need the package feedline-media; {_REMEDY}")
    _check_version()
    return _Media(library)


def media_op(name: str, /, **arguments: Any) -> Op:
    return _load().op(name, **arguments)
