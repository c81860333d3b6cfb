"""Writes seeds for fuzz_token_file into the folder that is given."""

import io
import struct
import sys
from pathlib import Path

import numpy as np

HAS_DTYPE, AS_UINT32, WINDOWS, TARGETS = 1, 4, 8, 128
IDS = np.arange(96) * 523 % 50_000


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def llmc(magic, version, dtype):
    head = struct.pack("<3i", magic, version, len(IDS)).ljust(1024, b"\0")
    return head + IDS.astype(dtype).tobytes()


SEEDS = [
    (0, npy(IDS.reshape(8, 12))),
    (WINDOWS | TARGETS, npy(IDS.astype("u2"))),
    (WINDOWS, llmc(20240520, 1, "u2")),
    (WINDOWS, llmc(20240801, 7, "u4")),
    (WINDOWS | HAS_DTYPE, IDS.astype("u2").tobytes()),
    (WINDOWS | HAS_DTYPE | AS_UINT32, IDS.astype("u4").tobytes()),
]

for number, (options, file) in enumerate(SEEDS):
    Path(sys.argv[1], str(number)).write_bytes(bytes([options]) + file)
