"""Writes seeds for fuzz_progressive.c: python seed_progressive.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (19, 35, 3), dtype=np.uint8))
for number in range(24):
    noise.convert("RGB" if number % 4 else "L").save(
        folder / f"{number}.jpg",
        progressive=True,
        quality=4 + 4 * number,
        subsampling=number % 3,
        restart_marker_blocks=number % 5,
    )
    # Eight bytes seed a file with any scan script, and leave it unedited.
    (folder / f"{number}.crafted").write_bytes(number.to_bytes(8, "little"))
