"""Writes small images of every kind that the library decodes: python seed_image.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

KINDS = [
    *[
        ("JPEG", mode, {"progressive": progressive, "subsampling": subsampling})
        for mode in ("L", "RGB", "CMYK")
        for progressive in (False, True)
        for subsampling in (0, 1, 2)
    ],
    ("JPEG", "RGB", {"restart_marker_blocks": 2}),
    ("JPEG", "RGB", {"keep_rgb": True}),
    *[("PNG", mode, {}) for mode in ("1", "L", "LA", "I;16", "RGB", "RGBA")],
    ("PNG", "P", {"bits": 2, "transparency": 1}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGBA", {}),
    ("WEBP", "RGBA", {"lossless": True}),
    ("WEBP", "RGBA", {"save_all": True, "append_images": [Image.new("RGBA", (37, 35))]}),
]


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 256, (5, 5, 4), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((37, 35))
    for number, (file_format, mode, options) in enumerate(KINDS):
        exif = Image.Exif()
        exif[0x0112] = 1 + number % 8
        image = (picture.convert("L") if mode == "I;16" else picture).convert(mode)
        image.save(folder / str(number), file_format, exif=exif, **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
