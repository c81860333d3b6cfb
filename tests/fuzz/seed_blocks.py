"""Writes scripts for fuzz_blocks.c: fill a tier, damage it, and use it again."""

import itertools
import sys
from pathlib import Path

STORE, READ, DAMAGE_FILE, DAMAGE_LEDGER, TRIM = range(0, 40, 8)
OTHER_REVISION = 4
WHOLE = [0, 0, *(5 * 4096 + 99).to_bytes(2, "little")]

for target, how, place in itertools.product((DAMAGE_FILE, DAMAGE_LEDGER), range(4), (24, 70, 400)):
    script = [byte for number in range(4) for byte in (STORE + number, *WHOLE)]
    script += [target, how, *place.to_bytes(2, "little"), 8, *([255] * 8 if how > 1 else [])]
    script += [READ, *WHOLE, STORE + OTHER_REVISION, *WHOLE, READ, *WHOLE, TRIM, 0, 1]
    Path(sys.argv[1], f"{target}-{how}-{place}").write_bytes(bytes(script))
