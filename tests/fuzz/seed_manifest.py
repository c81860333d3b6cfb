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

# With a template (4), tags (8, and 16 for spaces), columns of labels (16), a decimal mark
# (32, and 64 for a comma), or an encoding (128).
for options, text in {
    4: "path,label\n7,a.b\n-012,http://h/a%20b?c\n",
    8: "path,label\na.jpg,cat|dog\nb.jpg,\"['a|b', 'cat']\"\nc.jpg,\n",
    16: "path;label;w\na.jpg;1;0,5\nb.jpg;FALSE;1.0\n",
    24: "a.jpg 2 0\nb.jpg [1  3]\nc.jpg\n",
    32: 'path,label,w\na.jpg,"1,234.5",-1\'000\nb.jpg,2,1.250\n',
    96: "path;label;w\na.jpg;1.234,5;1\u202f000\nb.jpg;2;1,250\n",
    128: "path,label\na.jpg,\u00e9\n",
}.items():
    (Path(sys.argv[1]) / f"table-{options}.csv").write_bytes(bytes([options]) + text.encode())
