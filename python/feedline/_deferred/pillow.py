"""Defers Pillow's images."""

from __future__ import annotations

import PIL
from PIL import Image

from . import colors, files, geometry, images
from .patches import Patches, UntestedError, require_version


def install(patches: Patches) -> None:
    require_version("Pillow", PIL.__version__, (10, 0), (13, 0))
    if "post" in PIL.__version__:
        raise UntestedError("Pillow-SIMD resizes to other bytes than Pillow")
    if not patches.add_shortcut(Image.Image, "load", files.load):
        raise UntestedError("the program has replaced Pillow's Image.load")
    images.install(patches)
    geometry.install(patches)
    colors.install(patches)
