"""Writes seeds for fuzz_text_file into the folder that is given."""

import sys
from pathlib import Path

SEEDS = [
    "\ufeffgröße\r\n\n猫\rdog",
    '{"a": {"text": 1}, "text": "\\ud83d\\ude00\\n"}\n \n{"text": ""}',
]
for number, seed in enumerate(SEEDS):
    (Path(sys.argv[1]) / str(number)).write_bytes(seed.encode())
