"""Writes seeds for fuzz_manifest into the folder that is given."""

import sys
from pathlib import Path

TEXTS = [
    'path,label,w,note\na.jpg,cat,0.5,"x,\n""y"""\nb/c.png,dog,1e3,\n',
    "sep=;\r\nTitle;;\r\n;;\r\n;Path;LABEL;w;w\r\n0;x\\a.jpg;1;0,5;NA\r\n1;/b.jpg;0;1,250;007\r\n",
    '\ufeffpath\tlabel\timage\ré.jpg\t0.25\t"so\rb.jpg\t-inf\t\u00a0x\r',
    '# comment\nmy a.jpg 0\n"b c.jpg" 1\n',
    "a.jpg,Cat\nb.jpg,cat\n",
    "path label\na/1 2\n",
]

for number, text in enumerate(TEXTS):
    for options, encoding in enumerate(["utf-8", "utf-8", "utf-8", "utf-16"]):
        seed = bytes([options]) + text.encode(encoding)
        (Path(sys.argv[1]) / f"{number}-{options}.csv").write_bytes(seed)
