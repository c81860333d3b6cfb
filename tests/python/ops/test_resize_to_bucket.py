"""resize_to_bucket gives Pillow's bytes, and record_crop what diffusers conditions SDXL on."""

import io

import numpy as np
import pytest
from frameworks import optional
from PIL import Image

import feedline as fl
from feedline import ops

functional = optional("torchvision.transforms.functional")

RNG = np.random.default_rng(0)
SIZES = [(32, 32), (24, 40), (40, 24), (16, 56)]
FLIP = ops.random_horizontal_flip()
RECORD = ops.record_crop()


def photo(height, width, file_format="JPEG"):
    file = io.BytesIO()
    Image.fromarray(RNG.integers(0, 256, (height, width, 3), np.uint8)).save(file, file_format)
    return file.getvalue()


def samples(data):
    return list(fl.Loader(data, threads=0, seed=3))


def cover(image, sizes, resample=Image.LANCZOS):
    """The resized image and its bucket."""
    height, width = min(sizes, key=lambda size: abs(size[1] / size[0] - image.width / image.height))
    scale = max(height / image.height, width / image.width)
    size = int(image.width * scale + 0.5), int(image.height * scale + 0.5)
    return image.resize(size, resample), (height, width)


@pytest.mark.parametrize("crop", ["center", "random"])
@pytest.mark.parametrize("resample", [Image.LANCZOS, Image.BILINEAR])
@pytest.mark.parametrize("flips_first", [False, True])
def test_the_fields_say_where_pillow_finds_the_same_bytes(crop, resample, flips_first):
    files = [photo(*sides) for sides in RNG.integers(1, 120, (60, 2))]
    steps = [ops.resize_to_bucket(SIZES, resample, crop=crop), FLIP][:: -1 if flips_first else 1]
    data = fl.arrays(image=files).map(ops.decode_image(), *steps, RECORD)
    flips = []
    for file, sample in zip(files, samples(data), strict=True):
        image = Image.open(io.BytesIO(file))
        resized, (height, width) = cover(image, SIZES, resample)
        assert tuple(sample["original_size"]) == (image.height, image.width)
        assert tuple(sample["target_size"]) == (height, width)
        mirrored = resized.transpose(Image.FLIP_LEFT_RIGHT)
        if flips_first:
            mirrored = cover(image.transpose(Image.FLIP_LEFT_RIGHT), SIZES, resample)[0]
        top, left = map(int, sample["crop_top_left"])
        crops = (each.crop((left, top, left + width, top + height)) for each in (resized, mirrored))
        flips.append([np.array_equal(each, sample["image"]) for each in crops].index(True))
        if crop == "center" and not flips[-1]:
            assert top == round((resized.height - height) / 2)
            assert abs(left - (resized.width - width) / 2) <= 0.5
    assert 15 < sum(flips) < 45


def test_a_random_crop_takes_every_place():
    data = fl.arrays(image=np.zeros((200, 16, 20, 3), np.uint8))
    data = data.map(ops.resize_to_bucket([(32, 32)], crop="random"), RECORD).batch(200)
    assert "image: uint8[32, 32, 3]" in data.explain()
    corners = {tuple(corner) for corner in samples(data)[0]["crop_top_left"]}
    assert corners == {(0, left) for left in range(9)}


def buckets_of(op, shapes):
    data = fl.arrays(image=[photo(*shape, "PNG") for shape in shapes])
    return {tuple(s["target_size"]) for s in samples(data.map(ops.decode_image(), op, RECORD))}


def test_a_resolution_gives_the_buckets_of_sd_scripts():
    wide = [(256, 1024), (256, 960), (256, 896), (256, 832), (320, 768), (320, 704), (384, 640)]
    expected = {(512, 512), (448, 576), (576, 448), *wide, *(size[::-1] for size in wide)}
    shapes = [(16, width) for width in range(16, 70)]
    shapes += [shape[::-1] for shape in shapes]
    assert buckets_of(ops.resize_to_bucket(512, "nearest"), shapes) == expected
    narrow = ops.resize_to_bucket(66, multiple=16, min_size=50, max_size=90)
    assert buckets_of(narrow, shapes) == {(64, 64), (48, 80), (80, 48)}


def test_an_image_of_a_buckets_own_size_keeps_it():
    op = ops.resize_to_bucket([(8, 8), (16, 16)])
    assert buckets_of(op, [(16, 16)]) == {(16, 16)}
    assert buckets_of(op, [(17, 17)]) == {(8, 8)}


def test_the_corner_follows_any_crops_resizes_and_flips():
    rows, columns = np.mgrid[:40, :60]
    image = np.stack([rows, columns, rows], -1).astype(np.uint8)
    steps = [
        ops.random_crop((30, 50)),
        ops.random_vertical_flip(),
        ops.resize((60, 100), "nearest"),
    ]
    steps += [ops.random_invert(p=1), FLIP, ops.random_crop(20), ops.random_apply([FLIP]), RECORD]
    whole = ~image.repeat(2, 0).repeat(2, 1)
    for sample in samples(fl.arrays(image=image[None]).select([0] * 40).map(*steps)):
        top, left = sample["crop_top_left"]
        ways = (whole[::y, ::x][top : top + 20, left : left + 20] for y in (1, -1) for x in (1, -1))
        assert any(np.array_equal(way, sample["image"]) for way in ways)
        assert tuple(sample["original_size"]) == (40, 60)


def test_it_may_follow_normalize_or_lie_in_together():
    files = [photo(30, 50)] * 8
    steps = [ops.decode_image(), ops.resize_to_bucket(SIZES, crop="random"), FLIP, ops.to_tensor()]
    alone = fl.arrays(image=files).map(*steps, RECORD)
    assert alone.explain().count("map ") == 1
    both = fl.arrays(image=files, edges=files)
    both = both.map(ops.together([*steps, RECORD], fields=["image", "edges"]))
    for one, two in zip(samples(alone), samples(both), strict=True):
        np.testing.assert_equal(two, one | {"edges": one["image"]})


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([RECORD, FLIP], "would make the fields of record_crop untrue"),
        ([ops.resize(9), lambda sample: sample, RECORD], "cannot tell what resize did"),
        ([ops.random_apply([ops.random_rotation(9)]), RECORD], "after random_rotation"),
        ([ops.random_rotate90(), RECORD], "after random_rotate90"),
        ([RECORD, RECORD], "'original_size' already"),
    ],
)
def test_fields_that_would_be_untrue_are_refused(steps, words):
    with pytest.raises(ValueError, match=words):
        fl.arrays(image=np.zeros((1, 9, 9, 3), np.uint8)).map(*steps)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ops.resize_to_bucket((512, 512)), "list of .height, width."),
        (lambda: ops.resize_to_bucket([]), "list of .height, width."),
        (lambda: ops.resize_to_bucket([(8, 8), (8,)]), "list of .height, width."),
        (lambda: ops.resize_to_bucket([(8, 8.5)]), "whole"),
        (lambda: ops.resize_to_bucket(SIZES, multiple=8), "go with a resolution"),
        (lambda: ops.resize_to_bucket(32), "below multiple"),
        (lambda: ops.resize_to_bucket(512, max_size=500), "above max_size"),
        (lambda: ops.resize_to_bucket(512, crop="top"), "crop"),
        (lambda: ops.random_apply([RECORD]), "every sample needs"),
    ],
)
def test_wrong_arguments(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.frameworks
def test_diffusers_own_sdxl_recipe():
    """It resizes, flips and then crops. Here the flip comes last, which fuses."""
    files = [photo(*sides) for sides in RNG.integers(20, 90, (20, 2))]
    steps = [ops.resize(32, "lanczos"), ops.random_crop(32), ops.random_horizontal_flip(1), RECORD]
    data = fl.arrays(image=files).map(ops.decode_image(), *steps, ops.normalize(0.5, 0.5))
    for file, sample in zip(files, samples(data), strict=True):
        image = Image.open(io.BytesIO(file))
        image = functional.hflip(functional.resize(image, 32, functional.InterpolationMode.LANCZOS))
        image = functional.crop(image, *sample["crop_top_left"].tolist(), 32, 32)
        expected = functional.normalize(functional.to_tensor(image), [0.5], [0.5])
        np.testing.assert_allclose(sample["image"], expected, rtol=0, atol=1e-6)
