"""Writes the stored example of an index, and its one body."""

import sys
from pathlib import Path

index = (Path(__file__).parent.parent / "python" / "stored" / "feedline.index").read_bytes()
Path(sys.argv[1], "index").write_bytes(index)
Path(sys.argv[1], "body").write_bytes(b"\3" + index[136:-8])
