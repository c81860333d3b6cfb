"""Usage: write_photos.py FOLDER

Writes an image folder for the trial installs, with more images than one batch of the examples.
"""

import sys
from pathlib import Path

from PIL import Image

for i in range(300):
    path = Path(sys.argv[1], f"class{i % 3}", f"{i}.{'jpg' if i % 10 else 'png'}")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200 + i, 240), (i % 256, 90, 30)).save(path)
