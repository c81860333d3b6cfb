"""Writes seeds for fuzz_yolo into the folder that is given."""

import sys
from pathlib import Path

SEEDS = [
    b"\x10" + b"1 0.5 0.5 0.2 0.4\n0 0.1 0.1 0.1 0.1\n",
    b"\x00" + b"\xef\xbb\xbf# note\r\n7 0,5 0,5 1e-1 1\r\n",
    b"\x00" + "2 0.5 0.5 0.2 0.4\r\n".encode("utf-16"),
    b"\x08" + b"0 0.1 0.1 0.9 0.2 0.5 0.9 0 1\n",
    b"\x02" + b"0 0.5 0.5 0.2 0.4 0.5 0.5 -1 -1\n",
    b"\x06" + b"0 0.5 0.5 0.2 0.4 0.5 0.5 2 0 0 0\n",
]

for number, seed in enumerate(SEEDS):
    (Path(sys.argv[1]) / f"{number}.txt").write_bytes(seed)
