"""Writes seeds for fuzz_template into the folder that is given."""

import sys
from pathlib import Path

SEEDS = [
    b"{{a}}/{id:06d}.jpg\x00-007",
    b"{.parent}/x/{.parent.name}{.stem}{.suffix}\0https://h/a%20b/c.d?sig=1",
    b"http://h/{name}?a\0a b#c",
    b"{url.name}\0http://h/%c3%a9%0",
]

for number, seed in enumerate(SEEDS):
    (Path(sys.argv[1]) / f"{number}.txt").write_bytes(seed)
