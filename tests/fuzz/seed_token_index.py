"""Writes seeds for fuzz_token_index into the folder that is given."""

import struct
import sys
from pathlib import Path

for code, width in [(1, 1), (8, 2), (4, 4), (5, 8)]:
    head = struct.pack("<Q9sQBQ", 5 * width, b"MMIDIDX", 1, code, 3)
    arrays = struct.pack("<3i3q", 2, 0, 3, 0, 2 * width, 2 * width)
    megatron = head + struct.pack("<Q", 3) + arrays + struct.pack("<3q", 0, 1, 3)
    for number, seed in enumerate([head + arrays, megatron, megatron + bytes(3)]):
        (Path(sys.argv[1]) / f"{code}-{number}").write_bytes(seed)
