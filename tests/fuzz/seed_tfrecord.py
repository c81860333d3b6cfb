"""Writes seeds for fuzz_tfrecord into the folder that is given."""

import gzip
import struct
import sys
from pathlib import Path


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def example(**features):
    entries = (field(1, name.encode()) + field(2, value) for name, value in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def with_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


text = field(1, field(1, "é".encode()))
messages = [
    example(t=text, i=field(3, field(1, b"\x01\x80\x01")), f=field(2, field(1, bytes(8)))),
    example(t=text, i=field(3, b"\x08\x05"), f=field(2, b"\x0dabcd" * 2), b=text * 2),
]
file = b"".join(with_crc(struct.pack("<Q", len(each))) + with_crc(each) for each in messages)
sized = b"".join(bytes([len(each)]) + each for each in messages)
for options, content in enumerate([sized, sized, file, gzip.compress(file, mtime=0)]):
    (Path(sys.argv[1]) / str(options)).write_bytes(bytes([options]) + content)
