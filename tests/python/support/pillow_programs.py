"""Seeded random programs of Pillow's public calls, and the files that they open.

A program records all that it can see: values, pixels, warnings and errors. It needs only Pillow and
NumPy, so that it runs with any version of Pillow.
"""

import copy
import functools
import hashlib
import io
import pickle
import random
import warnings

import numpy as np
from PIL import (
    Image,
    ImageChops,
    ImageDraw,
    ImageEnhance,
    ImageFile,
    ImageFilter,
    ImageOps,
    ImageStat,
)

MODES = ["1", "L", "LA", "P", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV", "I", "I;16", "F"]


def picture(width, height, seed=0):
    """Waves and noise, so that a JPEG of it is large enough for entry points."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / (5 + c) + y / (9 - 2 * c)) for c in range(3)], axis=-1)
    levels = 128 + 110 * waves + rng.normal(0, 20, waves.shape)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def encode(image, file_format="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, file_format, **options)
    return stream.getvalue()


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


@functools.cache
def clean_jpegs():
    sizes = [(131, 97), (96, 160), (200, 75), (80, 80), (67, 90), (9, 7), (1, 1), (2, 300)]
    files = []
    for seed, size in enumerate(sizes):
        image = picture(*size, seed)
        files.append(encode(image, quality=95, subsampling=seed % 3))
        files.append(encode(image, exif=with_orientation(seed + 1), optimize=True))
        files.append(
            encode(image.convert("L"), comment="grey") if seed % 2 else files[-1] + b"tail"
        )
    return files


@functools.cache
def other_files():
    image = picture(90, 70)
    files = [
        encode(image, progressive=True),
        encode(image.convert("CMYK")),
        encode(image, "MPO", save_all=True, append_images=[picture(90, 70, 1)]),
        encode(image, "GIF", save_all=True, append_images=[picture(90, 70, 1)]),
        encode(image, "PNG", save_all=True, append_images=[picture(90, 70, 1)]),
        encode(image, "PNG", transparency=(1, 2, 3)),
        encode(image, "TIFF", tiffinfo={0x0112: 6}),
        encode(image.convert("P"), "PNG", transparency=3),
    ]
    files += [encode(image, name) for name in ("PNG", "WEBP", "BMP", "PPM", "TGA", "ICO")]
    files += [encode(image.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGBA")]
    files += [encode(image.convert(mode), "TIFF") for mode in ("I", "F", "CMYK", "YCbCr")]
    files.append(encode(image.convert("L").convert("I;16"), "PNG"))
    return files


def damage(file, rng):
    at = rng.randrange(len(file))
    return rng.choice(
        [
            file[:at],
            file[:-2],
            file[:at] + rng.randbytes(1) + file[at + 1 :],
            file[:at] + b"\xff" + rng.randbytes(1) + file[at:],
            file[:at] + file[at + rng.randrange(1, 40) :],
            file[:at] + bytes(len(file) - at),
        ]
    )


class Unseekable:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


def describe(value):
    """Without reading an image's pixels."""
    if isinstance(value, Image.Image):
        is_open = getattr(value, "fp", None) is not None
        return type(value), value.mode, value.size, value.format, repr(value.info), is_open
    if isinstance(value, np.ndarray) and value.dtype == object:  # NumPy has hidden an error
        return object
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.strides,
            value.flags.writeable,
            describe(value.tobytes()),
        )
    if isinstance(value, bytes):
        return hashlib.md5(value).hexdigest()
    if isinstance(value, tuple | list) and value and isinstance(value[0], Image.Image):
        return [describe(each) for each in value]
    return repr(value)


class Program:
    def __init__(self, seed, path):
        self.rng = random.Random(seed)
        self.path = path
        self.images, self.accesses, self.streams = [], [], []
        self.trace = []

    def run(self):
        rng = self.rng
        usual = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
        ImageFile.LOAD_TRUNCATED_IMAGES = rng.random() < 0.2
        if rng.random() < 0.05:
            Image.MAX_IMAGE_PIXELS = rng.choice([None, 4000, 9000, 20000])
        try:
            self.attempt("open", self.open)
            for _ in range(rng.randrange(1, 12) if self.images else 0):
                image = rng.choice(self.images) if rng.random() < 0.3 else self.images[-1]
                calls = self.usual_calls(image) if rng.random() < 0.75 else self.other_calls(image)
                name = rng.choice(sorted(calls))
                self.attempt(name, calls[name])
            for image in rng.sample(self.images, len(self.images)):
                read = rng.choice(
                    [image.tobytes, lambda image=image: image.tobytes("raw", image.mode)]
                )
                self.attempt("at the end", read)
                self.trace.append(describe(image))
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = usual
            for each in self.images + self.streams:
                each.close()
        return self.trace

    def attempt(self, name, call):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", ResourceWarning)
            try:
                result = call()
            except Exception as error:
                outcome = type(error)
            else:
                outcome = describe(result)
                results = result if isinstance(result, tuple) else [result]
                # Pillow 10.0 crashes on some calls to an empty image.
                self.images += [
                    each for each in results if isinstance(each, Image.Image) and min(each.size)
                ]
        self.trace.append((name, outcome, [each.category for each in caught]))

    def open(self):
        rng = self.rng
        if rng.random() < 0.08:
            return picture(70, 66).convert(rng.choice(MODES[:-2] + ["RGB", "L", "F"]))
        file = rng.choice(clean_jpegs() if rng.random() < 0.75 else other_files())
        if rng.random() < 0.15:
            file = damage(file, rng)
        how = rng.choice(["path", "text", "file", "memory", "unseekable"])
        if how == "unseekable":
            return Image.open(Unseekable(file))
        if how != "memory":
            self.path.unlink(missing_ok=True)
            self.path.write_bytes(file)
        if how in ("path", "text"):
            return Image.open(self.path if how == "path" else str(self.path))
        self.streams.append(self.path.open("rb") if how == "file" else io.BytesIO(file))
        return Image.open(self.streams[-1])

    def rarely(self, usual, *odd):
        return self.rng.choice(odd) if self.rng.random() < 0.08 else usual

    def size(self):
        size = self.rng.randrange(1, 130), self.rng.randrange(1, 130)
        return self.rarely(size, list(size), (0, 5), (-1, 5), (5.0, 5), (np.int64(70), 70), (5,))

    def box(self, image, margin=0):
        rng = self.rng
        xs, ys = (sorted(rng.sample(range(-margin, side + margin + 2), 2)) for side in image.size)
        box = xs[0], ys[0], min(xs[1], image.width + margin), min(ys[1], image.height + margin)
        if rng.random() < 0.3:
            box = box[0] + rng.random(), box[1] + 0.5, box[2] - rng.random(), box[3]
        return self.rarely(box, None, list(box), box[::-1], box[:3], (0, 0, *image.size))

    def color(self, image):
        levels = tuple(self.rng.randrange(256) for _ in image.getbands())
        return self.rarely(levels if len(levels) > 1 else levels[0], 0, 70000, "red", (1, 2, 300))

    def other(self, image):
        alike = [each for each in self.images if each.size == image.size]
        return self.rng.choice(self.rarely(alike, self.images))

    def usual_calls(self, image):
        """Those that stay deferred."""
        rng, rarely = self.rng, self.rarely

        def resample(most=5):
            return rarely(rng.randint(0, most), None, 6, 99, Image.Resampling.BILINEAR)

        def matrix():
            shear = [1, rng.uniform(-1, 1), 0, 0, 1, rng.uniform(-20, 20)]
            scale = [rng.uniform(-2, 2), 0, rng.uniform(0, 50), 0, rng.uniform(0, 2), 0]
            return rng.choice([shear, scale, [rng.uniform(-2, 2) for _ in range(6)]])

        def fill():
            return rng.choice([None, self.color(image)])

        def enhance():
            kind = rng.choice(["Color", "Contrast", "Brightness", "Sharpness"])
            return getattr(ImageEnhance, kind)(image).enhance(rarely(rng.uniform(-1, 3), 0, 1))

        def pad():
            canvas = Image.new(image.mode, (rng.randrange(50, 200), 100), self.color(image))
            for each in [image, rng.choice(self.images)][: rng.randint(1, 2)]:
                canvas.paste(each, (rng.randrange(-30, 90), rng.randrange(-30, 90)))
            return canvas

        def load():
            self.accesses.append(image.load())

        def blur():
            radius = rarely(rng.uniform(0, 4), 0, 2, (1, 3), 150)
            kind = rng.choice([ImageFilter.GaussianBlur, ImageFilter.BoxBlur])
            return image.filter(rarely(kind(radius), ImageFilter.SMOOTH, ImageFilter.EMBOSS, 3))

        levels = list(rng.randbytes(256 * len(image.getbands())))
        return {
            "array": lambda: rng.choice([np.array, np.asarray])(image),
            "blend": lambda: Image.blend(image, self.other(image), rng.uniform(-1, 2)),
            "convert": lambda: image.convert(rng.choice(["RGB", "RGB", "L", "HSV"])),
            "copy": rng.choice([image.copy, lambda: copy.copy(image)]),
            "crop": lambda: image.crop(self.box(image)),
            "crop outside": lambda: image.crop(self.box(image, margin=30)),
            "enhance": enhance,
            "exif_transpose": lambda: ImageOps.exif_transpose(image),
            "expand": lambda: ImageOps.expand(image, (3, 0, 20, 9), self.color(image)),
            "filter": blur,
            "fit": lambda: rng.choice([ImageOps.fit, ImageOps.pad])(image, self.size(), resample()),
            "histogram": image.histogram,
            "levels": lambda: rng.choice([ImageOps.autocontrast, ImageOps.equalize])(image),
            "load": load,
            "pad": pad,
            "point": lambda: image.point(rarely(levels, lambda x: x * 1.3, lambda x: x // 2, [1])),
            "reduce": lambda: image.reduce(
                rarely((rng.randint(1, 6), rng.randint(1, 6)), 2, 0),
                rng.choice([None, self.box(image)]),
            ),
            "resize": lambda: image.resize(self.size(), resample()),
            "resize a box": lambda: image.resize(self.size(), resample(), self.box(image)),
            "resize one way": lambda: image.resize((image.width, rng.randrange(1, 99)), resample()),
            "resize with a gap": lambda: image.resize(
                self.size(), resample(), rng.choice([None, self.box(image)]), rng.uniform(0.9, 3)
            ),
            "rotate": lambda: image.rotate(
                rarely(rng.uniform(-180, 180), 0, 90, 180),
                resample(3),
                rng.random() < 0.3,
                fillcolor=fill(),
            ),
            "transform": lambda: image.transform(
                self.size(), Image.Transform.AFFINE, matrix(), resample(3), fillcolor=fill()
            ),
            "transpose": lambda: image.transpose(rarely(rng.randrange(7), 7, -1, "up")),
        }

    def other_calls(self, image):
        """Those that need Pillow's own pixels, change an image, or disturb its file."""
        rng = self.rng
        place = rng.randrange(-1, image.width + 1), rng.randrange(image.height + 1)

        def write():
            rng.choice(self.accesses)[0, 0] = self.color(image)

        def leave():
            with image:
                pass

        def rewrite():
            self.path.write_bytes(rng.choice(clean_jpegs() + [b""]))

        def note_transparency():
            image.info["transparency"] = 0 if image.mode == "L" else (0, 0, 0)

        return {
            "access": lambda: rng.choice(self.accesses)[place],
            "access to write": write,
            "chops": lambda: ImageChops.difference(image, self.other(image)),
            "close": image.close,
            "close the file": lambda: [stream.close() for stream in self.streams],
            "composite": lambda: Image.composite(image, self.other(image), image.convert("L")),
            "convert": lambda: image.convert(rng.choice([*MODES, None, "nonsense"])),
            "convert by a matrix": lambda: image.convert("L", (0.2, 0.5, 0.3, 0)),
            "draft": lambda: image.draft(rng.choice(["L", "RGB", None]), (20, 20)),
            "draw": lambda: ImageDraw.Draw(image).line((0, 0, *place), self.color(image)),
            "entropy": image.entropy,
            "equal": lambda: image == self.other(image),
            "exif": lambda: dict(image.getexif()),
            "exif_transpose in place": lambda: ImageOps.exif_transpose(image, in_place=True),
            "frombytes": lambda: image.frombytes(rng.randbytes(4 * image.width * image.height)),
            "getbbox": image.getbbox,
            "getchannel": lambda: image.getchannel(0),
            "getcolors": lambda: sorted(image.getcolors(1 << 16)),
            "getextrema": image.getextrema,
            "getpalette": image.getpalette,
            "getpixel": lambda: image.getpixel(place),
            "getprojection": image.getprojection,
            "merge": lambda: Image.merge(image.mode, image.split()[::-1]),
            "open": self.open,
            "paste": lambda: image.paste(rng.choice(self.images), place),
            "paste a colour": lambda: image.paste(self.color(image), (0, 0, 9, 9)),
            "pickle": lambda: pickle.loads(pickle.dumps(image)),
            "putalpha": lambda: image.putalpha(99),
            "putdata": lambda: image.putdata([self.color(image)]),
            "putpalette": lambda: image.putpalette(rng.randbytes(768)),
            "putpixel": lambda: image.putpixel(place, self.color(image)),
            "quantize": lambda: image.quantize(4),
            "readonly": lambda: bool(image.readonly),
            "rewrite the file": rewrite,
            "save": lambda: encode(image, rng.choice(["PNG", "JPEG"])),
            "seek": lambda: (image.seek(rng.randrange(2)), image.tell()),
            "split": image.split,
            "statistics": lambda: ImageStat.Stat(image).mean,
            "thumbnail": lambda: image.thumbnail(self.size(), reducing_gap=rng.choice([2.0, None])),
            "tobytes": lambda: image.tobytes("raw", "BGR"),
            "transform by a quad": lambda: image.transform(
                (40, 30), Image.Transform.QUAD, [rng.uniform(0, 70) for _ in range(8)]
            ),
            "transparency": note_transparency,
            "verify": image.verify,
            "with": leave,
        }
