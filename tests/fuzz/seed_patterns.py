"""Writes patterns of each kind."""

import sys
from pathlib import Path

PATTERNS = [
    "train-{000..012}.tar::val-{9..0..3}.tar",
    "{a,b{c..f},}/\\{x\\}{plain}",
    "http://[::1]:80/{1..010}",
]

for number, pattern in enumerate(PATTERNS):
    Path(sys.argv[1], str(number)).write_text(pattern)
