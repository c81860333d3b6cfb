"""Writes the starts of packets of each codec, and an index: python seed_media_packets.py FOLDER"""

import struct
import sys
from pathlib import Path

USER_DATA = b"\x05\x1f" + b"u" * 16 + b"x264 - core 148\x06\x01\x80\x80"
UNITS = [
    [b"\x67\x64\0\x0a", b"\x68\xeb", b"\x06" + USER_DATA, b"\x41\x88\x84", b"\x01\x9e\0\0\3\1"],
    [b"\x40\1\x0c", b"\x42\1\1", b"\x4e\1" + USER_DATA, b"\x2a\1\xac", b"\0\2\xe0"],
    [b"\xb0\1", b"\x20\0\xc4\x8d\x88\0\xcd\2\4", b"\xb6\x10\x60\x51", b"\xb6\x90\xe1"],
]
WHOLE = {3: b"\x10\2\0\x9d\1\x2a", 4: b"\x84\0\x86\0\xc1\2\2\xc1", 5: b"\x12\0\x0a\1\0\x32\2\x10\0"}


def index():
    header = struct.pack("<dq4I5i4iI8x", 0.04, 2, 2, 2, 1, 8, 27, 0, 64, 48, 0, 0, 2, 0, 1, 0)
    packets = struct.pack("<QIiQIi", 48, 100, 0, 148, 20, 1)
    return header + packets + struct.pack("<2q2I4I2B", 0, 1, 0, 1, 0, 0, 7, 1, 3, 0) + b"\1" * 8


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    seeds = WHOLE | {0x80: index()}
    for codec, units in enumerate(UNITS):
        seeds[codec] = b"".join(b"\0\0\1" + unit for unit in units)
    for codec, units in enumerate(UNITS[:2]):
        seeds[24 + codec] = b"".join(struct.pack(">I", len(unit)) + unit for unit in units)
    for choice, content in seeds.items():
        (folder / str(choice)).write_bytes(bytes([choice]) + content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
