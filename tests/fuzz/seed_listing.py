"""Writes seeds for fuzz_listing into the folder that is given. listing.c describes the format."""

import struct
import sys
from itertools import accumulate
from pathlib import Path

VERSION = 3
NOTE_BYTES = 640


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def offsets(strings):
    return words(0, *accumulate(len(string) + 1 for string in strings))


for count in (1, 2, 5):
    paths = ["", *(f"c{i}" for i in range(count))]
    names = [f"{i}.jpg" for i in range(2 * count)]
    stored = words(VERSION, len(paths), len(names), 0) + bytes(NOTE_BYTES)
    stored += b"".join(words(0, 0, 2 * i, min(i, 2)) for i in range(len(paths)))
    stored += offsets(paths) + offsets(names) + "\0".join([*paths, *names, ""]).encode()
    (Path(sys.argv[1]) / f"{count}.listing").write_bytes(stored)
