"""Writes a string of each kind."""

import sys
from pathlib import Path

CONFIGS = [
    "rand-m9-mstd0.5-inc1-n3-p0.7-mmax20",
    "rand-t3aw-n14",
    "originalr-mstd1",
    "augmix-m5-w4-d2-a0.5-b1",
]

for number, config in enumerate(CONFIGS):
    Path(sys.argv[1], str(number)).write_text(config)
