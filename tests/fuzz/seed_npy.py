"""Writes seeds for fuzz_npy into the folder that is given."""

import sys
from pathlib import Path

import numpy as np

for number, dtype in enumerate(["?", "u1", "<i2", ">i4", "<f2", "<f8", "<U2", "i1,f4"]):
    for version in (1, 2, 3):
        array = np.zeros((2, 3, 1)[:version], dtype, order="CF"[number % 2])
        with (Path(sys.argv[1]) / f"{number}-{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
