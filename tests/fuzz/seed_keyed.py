"""Writes scripts for fuzz_keyed.c: fill a store, damage it, and use it again."""

import itertools
import sys
from pathlib import Path

REOPEN, DAMAGE, PUT, GET = 0, 2, 4, 6
OTHER_HANDLE = 1

for how, place, count in itertools.product(range(5), (8, 520, 2600), (20, 255)):
    script = [PUT, 0, count, PUT + OTHER_HANDLE, 4, count]
    script += [DAMAGE, 0, how, *place.to_bytes(2, "little"), 2]
    script += [0, 2] if how in (2, 3) else []
    script += [GET, 0, count, REOPEN, PUT, 0, count]
    Path(sys.argv[1], f"{how}-{place}-{count}").write_bytes(bytes(script))
