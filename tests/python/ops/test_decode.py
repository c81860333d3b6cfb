"""decode_image gives Pillow's pixels, for the whole image and for any crop, or a clear error."""

import io
import random
import struct
import sys
import threading
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, PngImagePlugin
from pipelines import png_chunk

import feedline as fl
from feedline import ops
from feedline._base import pillow as _pillow

MODES = ("rgb", "gray", "unchanged")
ORIENTATION = 0x0112

# ---- The reference ------------------------------------------------------------------------------


def pillow(data, mode="rgb", upright=False):
    """Pillow's pixels, with 16-bit grey scaled, or the exception with which it refuses."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            image = Image.open(io.BytesIO(data))
            image.load()
        except Exception as error:
            return error
        if upright:
            image = ImageOps.exif_transpose(image)
        if mode != "unchanged" and image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) // 256).astype(np.uint8))
        if mode != "unchanged" or image.mode == "1":
            image = image.convert("RGB" if mode == "rgb" else "L")
        return np.atleast_3d(np.asarray(image))


def decode(data, *steps, **options):
    return fl.arrays(image=[data]).map(ops.decode_image(**options), *steps)[0]["image"]


def assert_same(actual, expected, note=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    assert np.array_equal(actual, expected, equal_nan=True), note


def assert_like_pillow(data, modes=MODES, upright=False, crops=3, note=""):
    rng = random.Random(len(data))
    for mode in modes:
        expected = pillow(data, mode, upright)
        options = {"mode": mode, "apply_exif_orientation": upright}
        assert_same(decode(data, **options), expected, f"{note} {mode}")
        for row in range(crops if expected.dtype == np.uint8 else 0):
            # A crop's place depends on the row, and not on the steps before it.
            crop = ops.random_crop(tuple(rng.randint(1, side) for side in expected.shape[:2]))
            rows = [0] * (row + 1)
            ours = fl.arrays(image=[data]).select(rows).map(ops.decode_image(**options), crop)
            theirs = fl.arrays(image=expected[None]).select(rows).map(crop)
            assert_same(ours[row]["image"], theirs[row]["image"], f"{note} {mode} crop")


def assert_refused(data, words=None):
    for steps in ((), (ops.center_crop(1),)):
        with pytest.raises(fl.SampleError, match=words):
            decode(data, *steps)


# ---- Generated files ----------------------------------------------------------------------------


def picture(mode="RGB", size=(53, 41)):
    noise = np.random.default_rng(size).integers(0, 256, (size[1], size[0], 4), dtype=np.uint8)
    if mode in ("I;16", "I", "F"):
        wide = noise.view(np.uint16)[..., 0]
        return Image.fromarray(wide.astype({"I;16": "u2", "I": "i4", "F": "f4"}[mode]))
    if mode in ("RGBA", "CMYK", "LA"):
        return Image.frombytes(mode, size, noise[..., : Image.getmodebands(mode)].tobytes())
    return Image.fromarray(noise[..., :3]).convert(mode)


def encode(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def jpeg_segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def raw_png(color_type, bits, interlaced=False, chunks=b"", size=(19, 13)):
    """Pillow writes few of PNG's kinds. Any bytes are valid samples, under any filter."""
    rng = random.Random(color_type * 100 + bits)
    pixel_bits = bits * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type]
    adam7 = ["0088", "4088", "0448", "2044", "0224", "1022", "0112"]
    lines = []
    for grid in adam7 if interlaced else ["0011"]:
        x, y, step_x, step_y = map(int, grid)
        row_bytes = (len(range(x, size[0], step_x)) * pixel_bits + 7) // 8
        for _ in range(y, size[1], step_y):
            lines.append(bytes([rng.randrange(5)]) + rng.randbytes(row_bytes))
    header = struct.pack(">IIBBBBB", *size, bits, color_type, 0, 0, interlaced)
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(lines)))
    start = b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", header)
    return start + chunks + pixels + png_chunk(b"IEND", b"")


def exif_of(orientation):
    exif = Image.Exif()
    exif.update({0x010F: "a maker's name", ORIENTATION: orientation})
    return exif.tobytes()


# ---- Pixels -------------------------------------------------------------------------------------


@pytest.mark.parametrize("size", [(1, 1), (3, 17), (16, 16), (53, 41), (130, 9)])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("L", {}),
        ("RGB", {"subsampling": "4:4:4"}),
        ("RGB", {"subsampling": "4:2:2"}),
        ("RGB", {"subsampling": "4:2:0"}),
        ("RGB", {"restart_marker_blocks": 3, "optimize": True}),
        ("RGB", {"keep_rgb": True}),
        ("CMYK", {}),
    ],
)
def test_jpeg(mode, options, progressive, size):
    assert_like_pillow(encode(picture(mode, size), "JPEG", progressive=progressive, **options))


def test_ycck_jpeg():
    cmyk = encode(picture("CMYK"), "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    ycck = cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    assert not np.array_equal(pillow(ycck), pillow(cmyk))
    assert_like_pillow(ycck)


def test_motion_jpeg_frame_without_huffman_tables():
    data = encode(picture(), "JPEG")
    assert_like_pillow(data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :])


def test_jpeg_after_a_stream_of_tables():
    assert_like_pillow(b"".join(encode(picture(), "JPEG", streamtype=part) for part in (1, 2)))


def test_lossless_jpeg():
    frame = jpeg_segment(0xC3, struct.pack(">BHHB", 8, 6, 8, 1) + b"\1\x11\0")
    table = jpeg_segment(0xC4, b"\0\0\3" + bytes(14) + b"\0\1\2")
    scan = jpeg_segment(0xDA, b"\1\1\0\1\0\0") + b"\x65\x49\x1a" * 12
    data = b"\xff\xd8" + frame + table + scan + b"\xff\xd9"
    if isinstance(pillow(data), Exception):
        pytest.skip("this Pillow has no libjpeg-turbo 3")
    assert_like_pillow(data)


@pytest.mark.parametrize("trailing_bytes", [0, 200_000])
def test_progressive_jpeg_with_the_longest_runs_of_empty_blocks(trailing_bytes):
    """A run covers up to 32,767 blocks. A larger file has room for entry points in every row."""
    image = Image.new("L", (2048, 1200), 90)
    image.paste(picture("L"), (1900, 1150))
    data = encode(image, "JPEG", progressive=True) + bytes(trailing_bytes)
    step = ops.random_crop((400, 1900))
    ours = fl.arrays(image=[data]).select([0] * 8).map(ops.decode_image(mode="gray"), step)
    theirs = fl.arrays(image=pillow(data, "gray")[None]).select([0] * 8).map(step)
    with (
        fl.Loader(ours.batch(8), seed=0, threads=1) as loader,
        fl.Loader(theirs.batch(8), seed=0) as reference,
    ):
        assert_same(next(iter(loader))["image"], next(iter(reference))["image"])
        assert loader.stats()["stages"]["decode"]["entry_points"] >= 7


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_libjpeg_takes_over_a_progressive_jpeg_whose_last_row_is_irregular(mode):
    data = encode(picture(mode, (70, 99)), "JPEG", progressive=True)
    data = data[:-2] + b"\0" + data[-2:]
    assert_like_pillow(data)
    resize = ops.resize((31, 23))
    expected = fl.arrays(image=pillow(data)[None]).map(resize)[0]["image"]
    dataset = fl.arrays(image=[data]).map(ops.decode_image(), resize)
    with fl.Loader(dataset.batch(1)) as loader:
        assert_same(next(iter(loader))["image"][0], expected)
        counts = loader.stats()["stages"]["decode"]
    assert counts["library"] > counts["first_visit"] == 0


def test_progressive_jpeg_that_lacks_scans():
    data = encode(picture(size=(70, 99)), "JPEG", progressive=True)
    scans = data.split(b"\xff\xda")
    for count in range(2, len(scans)):
        assert_like_pillow(b"\xff\xda".join(scans[:count]) + b"\xff\xd9", modes=["rgb"])


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("color_type", "bits"),
    [(0, 1), (0, 2), (0, 4), *[(kind, bits) for kind in (0, 2, 4, 6) for bits in (8, 16)]],
)
def test_png(color_type, bits, interlaced):
    chunks = png_chunk(b"gAMA", struct.pack(">I", 20000))
    if color_type in (0, 2):
        chunks += png_chunk(b"tRNS", b"\0\1" * (color_type + 1))
    assert_like_pillow(raw_png(color_type, bits, interlaced, chunks))


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("missing_colors", [0, 1])
def test_palette_png_with_transparency(bits, interlaced, missing_colors):
    palette = png_chunk(b"PLTE", random.Random(bits).randbytes(3 * (2**bits - missing_colors)))
    data = raw_png(3, bits, interlaced, palette + png_chunk(b"tRNS", b"\x80"))
    assert_like_pillow(data)
    assert decode(data, mode="unchanged").max() < 2**bits


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "PPM"])
def test_wide_grey_is_scaled_or_kept(file_format):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16, 1)
    data = encode(Image.fromarray(levels[..., 0] * 257), file_format)
    assert_same(decode(data, mode="unchanged"), levels * 257)
    assert_same(decode(data, mode="gray"), levels.astype(np.uint8))
    assert_same(decode(data), levels.astype(np.uint8).repeat(3, axis=2))


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_webp(mode, lossless):
    assert_like_pillow(encode(picture(mode), "WEBP", lossless=lossless))


def assert_later_visits_like_pillow(data, mode="rgb", upright=False):
    """Only a loader keeps records. Returns its counts of the visits."""
    expected, rows = pillow(data, mode, upright), [0] * 8
    crop = ops.random_crop(tuple(max(side // 3, 1) for side in expected.shape[:2]))
    step = ops.decode_image(mode=mode, apply_exif_orientation=upright)
    ours = fl.arrays(image=[data]).select(rows).map(step, crop).batch(8)
    theirs = fl.arrays(image=expected[None]).select(rows).map(crop).batch(8)
    with fl.Loader(ours, threads=0, seed=len(data)) as loader:
        [actual], [wanted] = loader, fl.Loader(theirs, threads=0, seed=len(data))
        assert_same(actual["image"], wanted["image"])
        return loader.stats()["stages"]["decode"]


@pytest.mark.parametrize(
    ("file_format", "kind", "options"),
    [
        *[("PNG", kind, {}) for kind in ("RGB", "RGBA", "L", "LA", "P", "1")],
        *[("WEBP", kind, {"lossless": flag}) for kind in ("RGB", "RGBA") for flag in (False, True)],
    ],
)
def test_later_visits_to_png_and_webp(file_format, kind, options):
    for mode, orientation in zip(MODES * 2, (1, 1, 1, 3, 6, 7), strict=True):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        data = encode(picture(kind, (131, 110)), file_format, exif=exif, **options)
        counts = assert_later_visits_like_pillow(data, mode, upright=True)
        assert counts["entry_points"] >= 7


@pytest.mark.parametrize("file_format", ["PNG", "WEBP"])
def test_png_and_webp_can_do_without_records_and_are_never_dct_scaled(file_format):
    data = encode(picture(size=(131, 110)), file_format)
    expected = decode(data, ops.resize(8))
    for entry_points in (True, False):
        step = ops.decode_image(entry_points=entry_points, dct_scaling=True)
        rows = fl.arrays(image=[data] * 3).map(step, ops.resize(8)).batch(3)
        with fl.Loader(rows, threads=0) as loader:
            [batch] = loader
            assert (loader.stats()["stages"]["decode"]["entry_points"] > 0) == entry_points
        assert_same(batch["image"], np.stack([expected] * 3))


@pytest.mark.parametrize("file_format", ["WEBP", "PNG", "GIF"])
def test_an_animation_gives_its_first_frame(file_format):
    first = Image.new("RGBA", (53, 41))
    first.paste(picture(size=(20, 10)), (12, 8))  # WebP stores only this part
    assert_like_pillow(encode(first, file_format, save_all=True, append_images=[picture("RGBA")]))


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [("GIF", "P"), ("BMP", "RGB"), ("BMP", "1"), ("PPM", "L")]
    + [("TIFF", mode) for mode in ("LA", "RGBA", "CMYK", "I", "F")],
)
def test_other_formats_go_through_pillow(file_format, mode):
    image = picture("L").convert(mode) if mode in ("I", "F") else picture(mode)  # 8-bit levels
    assert_like_pillow(encode(image, file_format))


def test_the_decoder_is_chosen_by_content(tmp_path):
    files = [encode(picture(), name) for name in ("PNG", "WEBP", "JPEG", "BMP")]
    (tmp_path / "class").mkdir()
    for number, data in enumerate(files):
        (tmp_path / "class" / f"{number}.JPEG").write_bytes(data)
    loader = fl.Loader(fl.image_folder(tmp_path).map(ops.decode_image()).batch(4), threads=3)
    with loader:
        assert_same(next(iter(loader))["image"], np.stack([pillow(data) for data in files]))


# ---- Orientation --------------------------------------------------------------------------------


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(
    ("file_format", "mode"),
    [("JPEG", "RGB"), ("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "I;16"), ("WEBP", "RGBA")],
)
def test_orientation_is_an_option(file_format, mode, orientation):
    data = encode(picture(mode, (75, 70)), file_format, exif=exif_of(orientation))
    assert_like_pillow(data, upright=True)
    assert_same(decode(data), pillow(data))


def turned_files():
    exif, xmp = exif_of(6), b'<rdf:Description tiff:Orientation="8"/>'
    jpeg, png = encode(picture(), "JPEG"), encode(picture(), "PNG")
    halves = jpeg_segment(0xE1, exif[:20]) + jpeg_segment(0xE1, exif[:6] + exif[20:])
    yield "split over segments", jpeg[:2] + halves + jpeg[2:]
    yield "after the pixels", png[:-12] + png_chunk(b"eXIf", exif[6:]) + png[-12:]
    yield "through Pillow", encode(picture(), "TIFF", exif=exif)
    for file_format in ("JPEG", "WEBP"):
        yield f"XMP in {file_format}", encode(picture(), file_format, xmp=xmp)
        yield f"both in {file_format}", encode(picture(), file_format, xmp=xmp, exif=exif)
    for key, text in [
        ("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif[:9].hex()}\n{exif[9:].hex()}\n"),
        ("XML:com.adobe.xmp", xmp.decode()),
    ]:
        for add in (PngImagePlugin.PngInfo.add_text, PngImagePlugin.PngInfo.add_itxt):
            for deflate in (False, True):
                info = PngImagePlugin.PngInfo()
                add(info, key, text, zip=deflate)
                yield f"{key} {add.__name__} {deflate}", encode(picture(), "PNG", pnginfo=info)


def test_orientation_is_found_wherever_pillow_finds_it():
    for name, data in turned_files():
        assert pillow(data, upright=True).shape == (53, 41, 3), name
        assert_like_pillow(data, modes=["rgb"], upright=True, crops=0, note=name)


@pytest.mark.parametrize("orientation", [1, 6])
def test_dct_scaling_is_near_the_exact_result(orientation):
    smooth = picture(size=(5, 4)).resize((803, 601))
    data = encode(smooth, "JPEG", quality=95, exif=exif_of(orientation))
    exact, scaled = (
        decode(data, ops.resize(48), apply_exif_orientation=True, dct_scaling=choice)
        for choice in (False, True)
    )
    assert 0 < np.abs(exact.astype(int) - scaled).mean() < 2


@pytest.mark.parametrize("mode", ["rgb", "gray"])
@pytest.mark.parametrize("orientation", [1, 7])
@pytest.mark.parametrize("progressive", [False, True])
def test_later_epochs_crop_the_same_pixels_from_entry_points(mode, orientation, progressive):
    options = {"exif": exif_of(orientation), "progressive": progressive}
    data = encode(picture(size=(210, 170)), "JPEG", **options)
    step = ops.decode_image(mode=mode, apply_exif_orientation=True)
    ours = fl.arrays(image=[data] * 8).map(step, ops.random_crop(50))
    theirs = fl.arrays(image=np.stack([pillow(data, mode, True)] * 8)).map(ops.random_crop(50))
    with (
        fl.Loader(ours.batch(8), seed=0) as loader,
        fl.Loader(theirs.batch(8), seed=0) as reference,
    ):
        for _ in range(3):
            assert_same(next(iter(loader))["image"], next(iter(reference))["image"])
        assert loader.stats()["stages"]["decode"]["entry_points"] > 0


def test_unreadable_exif_leaves_the_image_as_stored():
    data = encode(picture(), "PNG", exif=b"Exif\0\0not a TIFF header")
    assert_same(decode(data, apply_exif_orientation=True), pillow(data))


# ---- Bad files ----------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (bytes(4096), "zero bytes"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"some other words", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n", "EPS is a program"),
        *[(encode(picture(), name)[:900], "truncated") for name in ("JPEG", "PNG", "WEBP", "BMP")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_file_and_the_cause(tmp_path, content, words):
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / "bad.jpg").write_bytes(content)
    with pytest.raises(fl.SampleError) as caught:
        fl.image_folder(tmp_path).map(ops.decode_image(), ops.center_crop(2))[0]
    assert caught.value.key.endswith("bad.jpg")
    assert "bad.jpg" in str(caught.value)
    assert words in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM"])
def test_a_truncated_file_fails_even_if_pillow_was_told_to_load_it(monkeypatch, file_format):
    whole = encode(picture(), file_format, progressive=True)
    expected = pillow(whole)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_refused(whole[: len(whole) // 2], "truncated")
    assert_same(_pillow.decode(whole, "rgb", False, 10_000), expected)


def test_a_truncated_jpeg_fails_for_a_crop_that_needs_no_pixel():
    data = fl.arrays(image=[encode(picture(), "JPEG")[:-200]] * 20)
    data = data.map(ops.decode_image(), ops.random_crop(2, padding=500))
    for row in range(20):
        with pytest.raises(fl.SampleError, match="truncated"):
            data[row]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
def test_bytes_after_the_end_are_harmless(file_format):
    data = encode(picture(), file_format)
    assert_same(decode(data + b"\xff\xc4\0\1" + data[:300]), pillow(data))


def test_png_faults_that_pillow_forgives():
    whole = raw_png(2, 8)
    assert_like_pillow(whole[:-16] + bytes(4) + whole[-12:], note="a wrong CRC on the pixels")
    assert_like_pillow(whole[:-12], note="no IEND")
    assert_like_pillow(raw_png(2, 8, chunks=png_chunk(b"NEWS", b"?")), note="an unknown chunk")


def test_the_pixel_limit():
    huge = struct.pack(">II", 13378, 13378)
    png = raw_png(0, 8)
    assert_refused(png[:8] + png_chunk(b"IHDR", huge + png[24:29]) + png[33:], "limit")
    assert_refused(b"P5 13378 13378 255\n" + bytes(99), "limit")
    with pytest.raises(ValueError, match="53 x 41, past the limit of 2172"):
        _pillow.decode(encode(picture(), "BMP"), "rgb", False, 53 * 41 - 1)


def mutate(data, start, rng):
    place = rng.randrange(start, len(data) - 2)
    head, tail = data[:place], data[place:]
    marker = bytes([0xFF, rng.choice([0xD0, 0xD3, 0xD9, 0xFF, 0x01, 0xC4, 0xDA, 0xDB, 0xE1, 0xF3])])
    return rng.choice(
        [
            head + rng.randbytes(1) + tail[1:],
            head + marker + tail[2:],
            head + tail[rng.randint(1, 40) :],
            head + data[-2:],
            head,
            data[: -rng.randint(1, 24)],
            data[:-2] + rng.randbytes(rng.randrange(9)),
            data[:-2] + marker + b"\0\4" + rng.randbytes(2) + data[-2:],
        ]
    )


@pytest.mark.parametrize(
    ("file_format", "size", "options"),
    [
        ("JPEG", (53, 41), {}),
        ("JPEG", (53, 41), {"subsampling": "4:4:4", "restart_marker_blocks": 4}),
        ("JPEG", (53, 41), {"progressive": True}),
        ("JPEG", (200, 180), {"subsampling": "4:4:4", "quality": 98}),  # Pillow reads it in parts
        ("PNG", (23, 17), {}),
        ("WEBP", (23, 17), {}),
    ],
)
def test_damaged_pixel_data_decodes_or_fails_as_in_pillow(file_format, size, options):
    original = encode(picture(size=size), file_format, **options)
    start = original.index(b"\xff\xda") + 14 if file_format == "JPEG" else 41
    outcomes = set()
    for seed in range(150):
        data = mutate(original, start, random.Random(seed))
        is_refused = isinstance(pillow(data), Exception)
        outcomes.add(is_refused)
        if is_refused:
            assert_refused(data)
        else:
            assert_like_pillow(data, modes=["rgb"], crops=2, note=f"seed {seed}")
    assert outcomes == {False, True}


# ---- The fallback -------------------------------------------------------------------------------


def test_the_fallback_silences_its_own_warnings_and_no_others(monkeypatch):
    data = encode(picture(), "BMP")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 53 * 41 - 1)  # makes Pillow warn
    pillow_open = Image.open

    def open_while_another_thread_warns(file):
        other = threading.Thread(target=warnings.warn, args=["from another thread"])
        other.start()
        other.join()
        return pillow_open(file)

    monkeypatch.setattr(Image, "open", open_while_another_thread_warns)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        decode(data)
        warnings.warn("afterwards", stacklevel=1)
    assert [str(warning.message) for warning in seen] == ["from another thread", "afterwards"]


def test_without_pillow_the_error_names_the_package(monkeypatch):
    gif, png = encode(picture(), "GIF"), encode(picture(), "PNG")
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert_refused(gif, "pip install pillow")
    assert_refused(png[:900], "truncated")
    assert decode(png).shape == (41, 53, 3)


def test_the_libraries_print_nothing(capfd):
    jpeg = encode(picture(), "JPEG")
    decode(jpeg[:900] + jpeg[-2:])
    decode(raw_png(2, 8, chunks=png_chunk(b"PLTE", b"?")))
    assert_refused(raw_png(2, 7))
    assert capfd.readouterr() == ("", "")


# ---- Real files ---------------------------------------------------------------------------------


@pytest.mark.parametrize("folder", ["imagenet", "coco", "formats"])
def test_real_images(real_data, folder):
    suffixes = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tiff", ".ppm"}
    paths = sorted(p for p in (real_data / folder).rglob("*") if p.suffix.lower() in suffixes)
    assert paths
    for path in paths:
        data = path.read_bytes()
        if isinstance(pillow(data), Exception):
            assert_refused(data)
            continue
        assert_like_pillow(data, crops=1, note=path)
        if path.suffix in (".png", ".webp"):
            assert_later_visits_like_pillow(data)
        if "exif" in str(path):
            assert_like_pillow(data, upright=True, note=path)


@pytest.mark.parametrize("window_bits", [8, 11, 13])
def test_a_png_whose_zlib_window_is_too_small_needs_no_pillow(window_bits, monkeypatch):
    lines = [b"\0" + random.Random(y % 100).randbytes(3 * 90) for y in range(200)]
    method = (window_bits - 8) << 4 | 8
    stream = bytes([method, -(method << 8) % 31]) + zlib.compress(b"".join(lines), 9)[2:]
    chunks = [
        png_chunk(b"IHDR", struct.pack(">IIBBBBB", 90, 200, 8, 2, 0, 0, 0)),
        png_chunk(b"tEXt", b"Comment\0" + b"." * 8_500_000),
        png_chunk(b"IDAT", stream),
        png_chunk(b"IEND", b""),
    ]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
    expected = pillow(data)
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert_same(decode(data), expected)
