"""Tar shards for tests, written by Python's tarfile."""

import io
import tarfile

import numpy as np

import feedline as fl


def tar_bytes(members, format=tarfile.USTAR_FORMAT):
    """`members` holds (name, bytes) pairs, or TarInfo objects with no data."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size = len(member[1])
            archive.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def numbered(numbers):
    """Sample i has the class i, and bytes that follow from i."""
    for i in numbers:
        yield f"{i:05}.bin", payload(i)
        yield f"{i:05}.cls", b"%d" % i


def payload(number):
    return b"%d," % number * (number % 7 * 60)


def write_shards(folder, counts, name="s-{:03}.tar", compress=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    starts = np.cumsum([0, *counts])
    for i in range(len(counts)):
        members = numbered(range(starts[i], starts[i + 1]))
        (folder / name.format(i)).write_bytes(compress(tar_bytes(members)))
    return folder


def classes(data, **options):
    """Of one epoch, in order. The bytes are checked on the way."""
    found = []
    with fl.Loader(data.batch(16), **options) as loader:
        for batch in loader:
            assert batch["bin"] == [payload(number) for number in batch["cls"]]
            found += batch["cls"].tolist()
    return found


def is_stream(data):
    try:
        len(data)
    except TypeError:
        return True
    return False
