"""Writes streams of PNG rows, in fuzz_png.c's form: python seed_png.py FOLDER"""

import random
import sys
import zlib
from pathlib import Path

PIXEL_BITS = (24, 8, 32, 1, 4, 16, 16, 32, 48, 64)  # of the harness's kinds
STRATEGIES = (zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for number in range(40):
        kind = number % len(PIXEL_BITS)
        width, height = rng.randint(1, 40), rng.randint(1, 70)
        row_bytes = (width * PIXEL_BITS[kind] + 7) // 8
        rows = [
            bytes([rng.randrange(5), *rng.choices(range(6), k=row_bytes)]) for _ in range(height)
        ]
        deflater = zlib.compressobj(6 if number % 7 else 0, strategy=rng.choice(STRATEGIES))
        stream = deflater.compress(b"".join(rows)) + deflater.flush()
        head = bytes([width - 1, height - 1, kind, rng.choice((0, 3, 20, 255))])
        (folder / str(number)).write_bytes(head + stream)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
