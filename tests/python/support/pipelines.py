"""Small datasets in which sample i holds i, and ways to look at what a loader delivers."""

import io
import struct
import subprocess
import sys
import textwrap
import zlib

import numpy as np
from children import Program
from PIL import Image

import feedline as fl
from feedline import ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def numbers(count):
    return fl.arrays(x=np.arange(count), label=np.arange(count) % 3)


def noise(height, width, seed=0, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), dtype=np.uint8)


def encoded(pixels, kind="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def write_folder(root, count, corrupt=()):
    """Images of many sizes and kinds, whose rows are in the order of their numbers."""
    for row in range(count):
        path = root / f"class{row * 3 // count}" / f"{row:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = noise(40 + row * 7 % 60, 40 + row * 13 % 60, row)
        kind = "PNG" if row % 7 == 6 else "JPEG"
        data = encoded(pixels, kind, subsampling=row % 3, progressive=row % 5 == 4, quality=90)
        path.write_bytes(data[: len(data) // 2] if row in corrupt else data)
    return root


def training(data, size=24):
    return data.map(
        ops.decode_image(),
        ops.random_resized_crop(size),
        ops.random_horizontal_flip(),
        ops.normalize(MEAN, STD),
    )


def ids(batches):
    """Of the samples that count."""
    return [int(row) for batch in batches for row in batch["__id__"][batch["__valid__"]]]


def contents(batches):
    return [
        {name: (value.shape, value.tobytes()) for name, value in batch.items()} for batch in batches
    ]


def start_program(source, *args):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
    return Program(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run_program(source, *args):
    """The output of a Python program that must end cleanly."""
    with start_program(source, *args) as program:
        out, err = program.communicate(timeout=120)
    assert (program.returncode, err) == (0, "")
    return out
