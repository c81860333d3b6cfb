"""Writes seeds for fuzz_shapes into the folder that is given. shapes.h describes the format."""

import sys
from pathlib import Path

SEEDS = {
    "polygons": bytes([1, 11, 11, 101, 3, 60, 121, 0, 8, 8, 255, 3, 1, 1, 255, 3, 0]),
    "runs": bytes([2, 3, 9, 12, 130, 1]),
    "compressed": b"39<0O`1",
}

for name, seed in SEEDS.items():
    (Path(sys.argv[1]) / name).write_bytes(bytes([19, 23]) + seed)
