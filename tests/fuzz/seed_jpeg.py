"""Writes seeds for fuzz_jpeg.c: python seed_jpeg.py FOLDER"""

import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
rng = np.random.default_rng(0)
cases = itertools.product(
    [(1, 1), (19, 13), (72, 56)], ["grey", "4:4:4", "4:2:2", "4:2:0"], [0, 3], [False, True]
)
for number, ((width, height), sampling, restart, optimize) in enumerate(cases):
    ramp = np.add.outer(np.arange(height), np.arange(width))[..., None] * (1, 2, 3)
    noise = rng.integers(0, rng.choice([2, 30, 256]), ramp.shape)
    image = Image.fromarray((ramp + noise).astype(np.uint8))
    options = {} if sampling == "grey" else {"subsampling": sampling}
    image.convert("L" if sampling == "grey" else "RGB").save(
        folder / f"{number}.jpg",
        quality=int(rng.choice([20, 75, 97])),
        optimize=optimize,
        restart_marker_blocks=restart,
        **options,
    )
    # Eight bytes seed a crafted file, and leave it unedited.
    (folder / f"{number}.crafted").write_bytes(number.to_bytes(8, "little"))
