"""Writes an orientation in each place that can hold one: python seed_exif.py FOLDER"""

import sys
from pathlib import Path

from PIL import Image, PngImagePlugin

XMP = '<x tiff:Orientation="6"><tiff:Orientation>3</tiff:Orientation></x>'


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "xmp").write_text(XMP)
    exif = Image.Exif()
    exif.update({0x010F: "a maker's name", 0x0112: 6, 0x011A: 72.0})
    for name, exif.endian in (("little", "<"), ("big", ">")):
        (folder / name).write_bytes(exif.tobytes())
    for is_deflated in (False, True):
        text = PngImagePlugin.PngInfo()
        text.add_text("Raw profile type exif", f"\nexif\n0\n{exif.tobytes().hex()}\n", is_deflated)
        text.add_itxt("XML:com.adobe.xmp", XMP, zip=is_deflated)
        Image.new("L", (1, 1)).save(folder / f"text-{is_deflated}", "PNG", pnginfo=text)
    Image.new("L", (1, 1)).save(folder / "chunk", "PNG", exif=exif)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
