"""Writes seeds for fuzz_columns into the folder that is given."""

import struct
import sys
from pathlib import Path

TEXT, PAIRS, NULL = b"\2\2ab", b"\0\1" + bytes(8), b"\5"
for kind, value in enumerate([TEXT, PAIRS, b"\0" + bytes(8), b"\6\1\7\2" + TEXT + PAIRS]):
    first, second = bytes(4) + value, struct.pack("<I", 1)
    ragged = struct.pack("<4I", 0, 2, 0, 1) + first + second + NULL
    ragged += struct.pack("<3I", 0, len(first), len(first) + 5)
    even = struct.pack("<4I", 0, 2, len(first), 0) + first + second + value
    for name, piece in ("ragged", ragged), ("even", even):
        (Path(sys.argv[1]) / f"{name}-{kind}").write_bytes(bytes([kind]) + piece)
