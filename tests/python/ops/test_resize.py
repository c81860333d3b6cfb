"""Resized and converted pixels, against Pillow's and torchvision's."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline import ops

FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "box": Image.Resampling.BOX,
    "hamming": Image.Resampling.HAMMING,
}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# Height and width, before and after.
SHAPES = {
    "typical": ((280, 300), (224, 224)),
    "ties at 14ths": ((128, 192), (224, 224)),
    "ties at 10ths": ((40, 80), (50, 100)),
    "halved": ((128, 96), (64, 48)),
    "last with width first": ((70, 60), (50, 50)),
    "first with height first": ((71, 60), (50, 50)),
    "width alone": ((40, 90), (40, 37)),
    "height alone": ((90, 40), (37, 40)),
    "from one pixel": ((1, 1), (33, 70)),
    "to one pixel": ((200, 300), (1, 1)),
    "enlarged 128 times": ((3, 4), (384, 512)),
    "reduced 100 times": ((700, 1100), (7, 11)),
    "wide to tall": ((2, 20000), (300, 3)),
    "tall to wide": ((20000, 2), (3, 300)),
}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def transformed(image, *steps):
    return fl.arrays(image=image[None]).map(*steps)[0]["image"]


def resized_by_pillow(image, size, interpolation):
    """Channel by channel, because Pillow would take a last one for alpha and multiply by it."""
    planes = [Image.fromarray(image[..., c]) for c in range(image.shape[-1])]
    return np.dstack([plane.resize(size[::-1], FILTERS[interpolation]) for plane in planes])


def assert_resizes_as_pillow(image, size, interpolation):
    np.testing.assert_array_equal(
        transformed(image, ops.resize(size, interpolation=interpolation)),
        resized_by_pillow(image, size, interpolation),
        err_msg=f"{image.shape} to {size}",
        strict=True,
    )


def seeded_cases(count):
    rng = np.random.default_rng(1)
    for seed in range(count):
        height, width, *size = (int(side) for side in np.exp(rng.uniform(0, (6.5, 6.5, 5.5, 5.5))))
        yield noise(height, width, 1 + seed % 4, seed=seed), tuple(size)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def transforms():
    return pytest.importorskip("torchvision.transforms")


@pytest.fixture(scope="module")
def photos(real_data):
    """Some ImageNet photos: their dataset, and the same ones as Pillow reads them."""
    folder = real_data / "imagenet"
    reference = pytest.importorskip("torchvision.datasets").ImageFolder(folder)
    rows = list(range(0, len(reference), 16))
    return fl.image_folder(folder).select(rows), [reference[row][0] for row in rows]


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("name", SHAPES)
def test_resize_gives_pillows_bytes(name, interpolation):
    before, after = SHAPES[name]
    assert_resizes_as_pillow(noise(*before, 3), after, interpolation)


@pytest.mark.parametrize("interpolation", FILTERS)
def test_resize_gives_pillows_bytes_at_seeded_sizes(interpolation):
    for image, size in seeded_cases(200):
        assert_resizes_as_pillow(image, size, interpolation)


def test_bicubic_overshoot_is_clamped_after_each_pass():
    black_and_white = (noise(40, 50, 3) & 1) * 255
    assert_resizes_as_pillow(black_and_white, (67, 91), "bicubic")
    assert_resizes_as_pillow(black_and_white, (31, 91), "bicubic")


@pytest.mark.parametrize("interpolation", FILTERS)
def test_fused_crops_and_flips_change_no_byte(interpolation):
    image = noise(200, 260, 3)
    fused = transformed(
        image,
        ops.center_crop((150, 180)),
        ops.resize((96, 120), interpolation=interpolation),
        ops.center_crop(64),
        ops.random_horizontal_flip(p=1),
    )
    resized = resized_by_pillow(image[25:175, 40:220], (96, 120), interpolation)
    np.testing.assert_array_equal(fused, resized[16:80, 28:92][:, ::-1])


def every_level():
    return np.dstack([np.roll(np.arange(256, dtype=np.uint8), c).reshape(8, 32) for c in range(3)])


@pytest.mark.frameworks
def test_to_tensor_equals_torchvisions(transforms):
    expected = transforms.ToTensor()(every_level()).numpy()
    np.testing.assert_array_equal(
        transformed(every_level(), ops.to_tensor()), expected, strict=True
    )


@pytest.mark.frameworks
def test_to_tensor_equals_torchvisions_after_a_resize(transforms):
    image = noise(280, 300, 3)
    expected = transforms.ToTensor()(transforms.Resize((224, 224))(Image.fromarray(image)))
    actual = transformed(image, ops.resize((224, 224)), ops.to_tensor())
    np.testing.assert_array_equal(actual, expected.numpy(), strict=True)


@pytest.mark.frameworks
@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_normalize_is_within_a_millionth_of_torchvisions(transforms, layout):
    expected = transforms.Normalize(MEAN, STD)(transforms.ToTensor()(every_level())).numpy()
    if layout == "hwc":
        expected = expected.transpose(1, 2, 0)
    actual = transformed(every_level(), ops.normalize(MEAN, STD, layout=layout))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6, strict=True)


@pytest.mark.frameworks
@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_short_floats_are_float32_rounded_as_torch_rounds(torch, dtype, layout):
    def batch_of(name):
        steps = ops.resize((32, 64)), ops.normalize(MEAN, STD, dtype=name, layout=layout)
        data = fl.arrays(image=noise(4, 30, 50, 3)).map(*steps).batch(4)
        with fl.Loader(data, output="torch") as loader:
            return next(iter(loader))["image"]

    expected = batch_of("float32").to(getattr(torch, dtype))
    torch.testing.assert_close(batch_of(dtype), expected, rtol=0, atol=0)


@pytest.mark.frameworks
@pytest.mark.parametrize("interpolation", FILTERS)
def test_photos_squeezed_to_a_square_are_pillows(photos, interpolation):
    data, images = photos
    data = data.map(ops.decode_image(), ops.resize((224, 224), interpolation=interpolation))
    for row, image in enumerate(images):
        expected = np.asarray(image.resize((224, 224), FILTERS[interpolation]))
        np.testing.assert_array_equal(data[row]["image"], expected, err_msg=f"row {row}")


@pytest.mark.frameworks
def test_crops_of_photos_are_resized_as_by_pillow(photos, transforms):
    data, images = photos
    for crop in (260, 300), (320, 250), (120, 150):
        resized = data.map(ops.decode_image(), ops.center_crop(crop), ops.resize((224, 224)))
        for row, image in enumerate(images):
            expected = transforms.CenterCrop(crop)(image).resize((224, 224), FILTERS["bilinear"])
            np.testing.assert_array_equal(resized[row]["image"], expected, err_msg=f"row {row}")


@pytest.mark.frameworks
def test_photos_through_the_validation_recipe_are_torchvisions(photos, transforms):
    data, images = photos
    data = data.map(
        ops.decode_image(), ops.resize(256), ops.center_crop(224), ops.normalize(MEAN, STD)
    )
    recipe = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    with fl.Loader(data.batch(len(images))) as loader:
        batch = next(iter(loader))["image"]
    for actual, image in zip(batch, images, strict=True):
        np.testing.assert_allclose(actual, recipe(image).numpy(), rtol=0, atol=1e-6)


def digest_of_many_results():
    digest = hashlib.sha256()
    for index, (image, size) in enumerate([(noise(280, 300, 3), (224, 224)), *seeded_cases(48)]):
        channels = image.shape[-1]
        mean, std = (*MEAN, 0.5)[:channels], (*STD, 0.5)[:channels]
        resize = ops.resize(size, interpolation=list(FILTERS)[(index + 1) % len(FILTERS)])
        for last in (
            ops.random_horizontal_flip(p=1),
            ops.normalize(mean, std),
            ops.normalize(mean, std, dtype="float16", layout="hwc"),
        ):
            digest.update(transformed(image, resize, last).tobytes())
    return digest.hexdigest()


def test_scalar_kernels_give_the_same_bytes():
    scalar = subprocess.run(
        [sys.executable, __file__],
        env={**os.environ, "FEEDLINE_KERNELS": "scalar"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    assert scalar.stdout.split() == ["scalar", digest_of_many_results()]


if __name__ == "__main__":
    with fl.Loader(fl.arrays(image=noise(1, 1, 1, 3)).batch(1)) as loader:
        print(loader.stats()["kernels"], digest_of_many_results())
