"""Writes seeds for fuzz_coco_index into the folder that is given. index.h describes the format."""

import struct
import sys
from pathlib import Path

NAMES = b"a.jpg\0cat\0"

for count in (1, 3):
    stored = struct.pack("<11Q", 2, count, 1, count, len(NAMES), 2 * count, 0, 0, 0, 0, 0)
    stored += struct.pack("<6Q", 2, 2, 0, 0, count // 3, 0)
    stored += b"".join(struct.pack("<3Q2i", i, 0, i + 1, 4, 6) for i in range(count))
    stored += struct.pack("<3Q", 7, 6, count) + struct.pack("<4f", 1, 2, 3, 4) * count
    stored += struct.pack(f"<{3 * count}Q", *[7] * count, *[0] * count, *range(2, 2 * count + 1, 2))
    stored += struct.pack("<6f", 1, 2, 2, 3, 4, 1) * count + struct.pack("<2H", 1, 0)
    (Path(sys.argv[1]) / f"{count}.index").write_bytes(stored + NAMES + b"\2\30" * count)
