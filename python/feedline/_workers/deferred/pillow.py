"""Defers Pillow's images.

Each version of Pillow gets its own bytes. Before adding one to the range, compare many programs:
FEEDLINE_TEST_PROGRAMS=50000 pytest tests/python/workers/test_deferred_pillow.py
"""

from __future__ import annotations

import PIL
from PIL import Image

from . import colors, files, geometry, images
from .patches import Patches, UntestedError, is_from, require_version


def install(patches: Patches) -> None:
    require_version("Pillow", PIL.__version__, (10, 0), (13, 0))
    if "post" in PIL.__version__:
        raise UntestedError("Pillow-SIMD resizes to other bytes than Pillow")
    if not is_from(Image.Image.load, "PIL"):
        raise UntestedError("the program has replaced Pillow's Image.load")
    patches.set(Image.Image, "load", files.with_deferral(Image.Image.load, False))
    images.install(patches)
    geometry.install(patches)
    colors.install(patches)
