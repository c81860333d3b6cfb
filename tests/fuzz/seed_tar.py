"""Writes small shards of each tar format, with members of each kind."""

import gzip
import io
import sys
import tarfile
from pathlib import Path

NPY = b"\x93NUMPY\1\0\x3b\0{'descr': '<i2', 'fortran_order': False, 'shape': (2,), } \n\1\0\2\0"
SAMPLES = [
    {"__classes__": b"feedline classes 1\na\\nb\nc\n", "0.cls": b" 7\n", "1.cls": b"-1"},
    {"d" * 120 + "/0.txt.gz": gzip.compress(b"text", mtime=0), "é.json": b'{"a": [1]}'},
    {"0.npy": NPY, "._0.npy": b"", "1.npy": NPY.replace(b"(2,)", b"(1,)")},
]

for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
    for number, members in enumerate(SAMPLES):
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=format) as archive:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                info.pax_headers = {"size": str(len(data))} if number else {}
                archive.addfile(info, io.BytesIO(data))
            link = tarfile.TarInfo("2.cls")
            link.type, link.linkname = tarfile.LNKTYPE, next(iter(members))[: 200 if format else 99]
            archive.addfile(link)
            shard = file.getvalue() + bytes(512)
        Path(sys.argv[1], f"{format}-{number}").write_bytes(shard)
        Path(sys.argv[1], f"{format}-{number}.gz").write_bytes(gzip.compress(shard, mtime=0))
