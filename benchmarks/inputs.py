"""Makes the benchmark's image folders from a few hundred photos."""

import hashlib
import io
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_START_OF_IMAGE = b"\xff\xd8"
# The ways to save a photo again: a suffix, and Pillow's options.
RESAVINGS = {
    "420q75": (".jpg", {"format": "JPEG", "quality": 75, "subsampling": "4:2:0"}),
    "progressive": (".jpg", {"format": "JPEG", "quality": 90, "progressive": True}),
    "png": (".png", {"format": "PNG"}),
    "webp": (".webp", {"format": "WEBP", "quality": 85}),
}


def with_comment(jpeg, text):
    """The same JPEG with a comment segment, placed after the APPn segments as JFIF asks."""
    at = len(_START_OF_IMAGE)
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and 0xE0 <= jpeg[at + 1] <= 0xEF:
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
    comment = text.encode()
    return jpeg[:at] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment + jpeg[at:]


def encode(image, kind):
    saved = io.BytesIO()
    image.save(saved, **RESAVINGS[kind][1])
    return saved.getvalue()


def _resave(jpeg, kind):
    from PIL import Image

    image = Image.open(io.BytesIO(jpeg)).convert("RGB")
    image.info.clear()  # a grey or CMYK photo's colour profile no longer fits
    return encode(image, kind)


def _marked(photo, text):
    """Decoders of PNG and WebP pass over what follows the file's end."""
    is_jpeg = photo.startswith(_START_OF_IMAGE)
    return with_comment(photo, text) if is_jpeg else photo + text.encode()


def _read_photos(source, limit):
    paths = sorted(p for p in source.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if len(paths) > limit:
        paths = [paths[index * len(paths) // limit] for index in range(limit)]
    photos = []
    for path in paths:
        content = path.read_bytes()
        if content.startswith(_START_OF_IMAGE):
            photos.append(content)
        else:
            print(f"left out {path}: it is not a JPEG", file=sys.stderr)
    if not photos:
        sys.exit(f"{source} holds no JPEG file")
    return photos


def make_copies(source, work_dir, *, copies, resave):
    """An image folder of `copies` distinct files, made once for each set of photos.

    Each class folder has one copy of every photo, so that a pass which reads only part of the
    files, in order, still meets the same mix of photos as any other. `resave` is one of
    RESAVINGS, or false for the photos as they are.
    """
    photos = _read_photos(source, copies)
    digest = hashlib.sha256()
    for photo in photos:
        digest.update(photo)
    kind = resave or "asis"
    folder = work_dir / f"{source.resolve().name}-{kind}-{copies}-{digest.hexdigest()[:8]}"
    if folder.is_dir():
        return folder
    print(f"making {folder}", file=sys.stderr)
    if resave:
        with ThreadPoolExecutor() as pool:
            photos = list(pool.map(lambda photo: _resave(photo, resave), photos))
    suffix = RESAVINGS[resave][0] if resave else ".jpg"
    partial = folder.with_name(folder.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    for number in range(copies):
        label, index = divmod(number, len(photos))
        path = partial / f"{label:05}" / f"{index:07}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_marked(photos[index], f"copy {number:09}"))
    partial.rename(folder)
    return folder


def warm_page_cache(folder: Path):
    for path in folder.glob("*/*"):
        path.read_bytes()
