"""Makes Pillow, torchvision and OpenCV faster inside a worker process, with the same results.

docs/reference/pytorch.md describes it for users. A module imports only modules listed above it, and
a library only once the program has imported it.

    patches    shortcuts in front of a library's functions, and the versions that they suit
    counts     what was deferred and what was not, for explain()
    view       images as work still to be done
    images     how a Pillow image holds a view, and becomes real when its pixels are read
    files      loading a JPEG file without decoding it
    geometry   Pillow's methods that move pixels
    colors     Pillow's methods that change colours
    pillow     installs the last three
    tensors    torchvision's conversions to tensors
    modules    shortcuts for torchvision's transforms
    enhancing  torchvision's brightness, contrast, saturation and hue
    effects    installs the last one, and torchvision's grey and blur
    draws      torchvision's commonest random transforms
    opencv     cv2.imread and cv2.imdecode
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import NamedTuple

from . import counts
from .patches import Patches, UntestedError


class _Part(NamedTuple):
    library: str  # the module whose import calls for it
    module: str
    function: str = "install"
    needs: str | None = None  # the module of another part


_PARTS = [
    _Part("PIL.Image", "pillow"),
    _Part("PIL.Image", "files", needs="pillow"),
    _Part("torchvision.transforms", "tensors", needs="pillow"),
    _Part("torchvision.transforms.v2", "tensors", "install_v2", needs="tensors"),
    _Part("torchvision.transforms", "effects", needs="tensors"),
    _Part("torchvision.transforms.v2", "effects", "install_v2", needs="effects"),
    _Part("torchvision.transforms", "draws", needs="tensors"),
    _Part("cv2", "opencv"),
]


def is_on() -> bool:
    return os.environ.get("FEEDLINE_DEFER") != "0"


def import_parts() -> None:
    """Changes no library. Before a fork, it saves each worker the imports."""
    for part in _PARTS:
        if part.library in sys.modules and is_on():
            with contextlib.suppress(Exception):  # a worker reports it
                importlib.import_module(f"{__name__}.{part.module}")


class Installer:
    """Only a worker may have one: the training process is never patched."""

    def __init__(self) -> None:
        self._waiting = list(_PARTS) if is_on() else []
        self._installed: list[tuple[str, Patches]] = []

    def install_new(self) -> None:
        """Patches the libraries that have been imported since the last call."""
        for part in [part for part in self._waiting if part.library in sys.modules]:
            self._waiting.remove(part)
            if part.needs is None or part.needs in dict(self._installed):
                self._install(part)

    def _install(self, part: _Part) -> None:
        patches = Patches()
        try:
            getattr(importlib.import_module(f"{__name__}.{part.module}"), part.function)(patches)
        except Exception as error:  # an unknown version may lack any name
            patches.undo()
            reason = (
                str(error) if isinstance(error, UntestedError) else f"{part.library}: {error!r}"
            )
            counts.recent[counts.OFF, reason] += 1
        else:
            self._installed.append((part.module, patches))

    def undo(self) -> None:
        """No deferred image may be used afterwards."""
        while self._installed:
            self._installed.pop()[1].undo()
