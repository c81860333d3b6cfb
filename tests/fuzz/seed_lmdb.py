"""Writes seeds for fuzz_lmdb into the folder that is given.

Their pages are smaller than any that LMDB writes, so that most changes hit something.
"""

import struct
import sys
from pathlib import Path

PAGE = 512
BRANCH, LEAF, OVERFLOW = 1, 2, 4


def node(size, flags, key, value=b""):
    return struct.pack("<IHH", size, flags, len(key)) + key + value


def page(number, kind, nodes):
    offsets = [PAGE - len(b"".join(nodes[i:])) for i in range(len(nodes))]
    head = struct.pack(
        f"<Q{4 + len(nodes)}H", number, 0, kind, 16 + 2 * len(nodes), *offsets[:1], *offsets
    )
    return head.ljust(offsets[0], b"\0") + b"".join(nodes)


def tree(depth, records, root):
    return struct.pack("<IHH5Q", PAGE, 0, depth, 0, 0, 0, records, root)


def database(datum):
    meta = struct.pack("<16xII16x", 0xBEEFC0DE, 1) + tree(2, 3, 2) * 2 + struct.pack("<QQ", 5, 1)
    pages = [
        meta,
        meta,
        page(2, BRANCH, [node(3, 0, b""), node(4, 0, b"b")]),
        page(3, LEAF, [node(len(datum), 0, b"a", datum)]),
        page(
            4,
            LEAF,
            [node(len(datum), 1, b"b", struct.pack("<Q", 5)), node(48, 2, b"named", tree(1, 1, 3))],
        ),
        struct.pack("<QHHI", 5, 0, OVERFLOW, 1) + datum,
    ]
    return b"".join(each.ljust(PAGE, b"\0") for each in pages)


datums = [
    b"\x08\x02\x10\x01\x18\x01\x35abcd\x32\x04abcd",
    b"\x08\x03\x10\x01\x18\x02\x22\x06bBgGrR\x28\x07",
    b"\x22\x03abc\x38\x01",
]
for options, datum in enumerate(datums):
    (Path(sys.argv[1]) / str(options)).write_bytes(bytes([options]) + database(datum))
