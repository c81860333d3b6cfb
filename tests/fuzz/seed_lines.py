"""Writes seeds for fuzz_lines into the folder that is given."""

import gzip
import json
import sys
from pathlib import Path

rows = [
    {"t": "é\n\U0001f600", "j": {"a": [None]}, "v": [1, 2.5e-3], "b": [True], "i": -(2**60)},
    {"t": "", "v": [float("nan"), float("-inf"), 10**70], "b": [], "i": 0},
]
content = "\r\n".join([*map(json.dumps, rows), " ", "\ufeff{}"]).encode()
others = [content.replace(b"\n", b""), json.dumps(rows, indent=1).encode()] * 2
for options, file in enumerate([content] * 3 + [gzip.compress(content, mtime=0)] * 2 + others):
    (Path(sys.argv[1]) / str(options)).write_bytes(bytes([options]) + file)
