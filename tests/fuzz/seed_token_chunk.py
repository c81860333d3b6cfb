"""Writes seeds for fuzz_token_chunk into the folder that is given."""

import struct
import sys
from pathlib import Path

for width in (2, 4):
    chunk = struct.pack("<IIQ3I", 3, width, 0, 2, 2, 5) + bytes(range(5 * width))
    (Path(sys.argv[1]) / str(width)).write_bytes(chunk)
