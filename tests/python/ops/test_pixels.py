"""The kernels on whole images give exactly the bytes of Pillow, and of torchvision's blur."""

import math
import platform
import random

import numpy as np
import pytest
from frameworks import optional
from PIL import Image, ImageEnhance, ImageFilter

from feedline import _core

torch = optional("torch")
F = optional("torchvision.transforms.functional")
v1 = optional("torchvision.transforms._functional_tensor")
v2 = optional("torchvision.transforms.v2.functional._misc")
adjust_hue = optional("torchvision.transforms.v2.functional").adjust_hue

# Elsewhere, compilers fuse some of Pillow's multiplications and additions.
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the peer rounds differently")


pytestmark = pytest.mark.usefixtures("one_torch_thread")


def pillow(planes, mode=None):
    bands = [Image.fromarray(plane) for plane in planes]
    return Image.merge(mode or {1: "L", 3: "RGB"}[len(planes)], bands)


def planes_of(image):
    return np.stack([np.asarray(band) for band in image.split()])


def images(count, largest=70):
    """Noise, ramps, and flat and saturated patches, on which sums fall on whole levels."""
    rng, draw = np.random.default_rng(count), random.Random(count)
    for i in range(count):
        most = draw.choice([4, largest, largest])
        shape = (draw.choice([1, 3]), draw.randint(1, most), draw.randint(1, most))
        planes = rng.integers(0, 256, shape)
        if i % 3 == 1:
            planes = np.cumsum(planes % 3, axis=2) + np.cumsum(planes % 2, axis=1)
        elif i % 3 == 2:
            patches = rng.choice([0, 77, 255], shape).repeat(5, 1).repeat(6, 2)
            planes = patches[:, : shape[1], : shape[2]]
        yield np.ascontiguousarray(planes).astype(np.uint8), draw


def assert_gives(expected, function, planes, *args):
    expected = expected if isinstance(expected, np.ndarray) else planes_of(expected)
    out = np.full_like(expected, 99)
    assert function(planes, out, *args) is not False
    if not np.array_equal(out, expected):
        np.testing.assert_array_equal(out, expected, err_msg=f"{planes.shape} with {args}")


def test_transpose():
    for planes, _ in images(100):
        expected = pillow(planes).transpose(Image.Transpose.TRANSPOSE)
        assert_gives(expected, _core.pixels_transpose, planes)


def test_reduce():
    for planes, draw in images(600):
        x, y = draw.choice([1, 2, 3, 4, 5, 7, 30, 100]), draw.choice([1, 2, 3, 4, 5, 11, 100])
        for factors in ((x, y), (x, x)):
            assert_gives(pillow(planes).reduce(factors), _core.pixels_reduce, planes, *factors)


def matrices(draw):
    shear, shift = draw.uniform(-0.5, 0.5), draw.uniform(-9, 9)
    angle = draw.choice([draw.uniform(-4, 4), math.pi / 4, math.pi / 2])
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    return [
        (1, shear, 0, 0, 1, 0),
        (1, 0, 0, shear, 1, 0),
        (1, 0, shift, 0, 1, 0),
        (1, 0, 0, 0, 1, round(shift * 2) / 2),
        (0.1, 0, -0.35, 0, -0.7, 21),
        (0, 0, 0.5, 0, 0, 0.25),
        (cos, sin, draw.uniform(0, 30), -sin, cos, draw.uniform(0, 30)),
        (cos, sin, 0, -sin, cos, 20),
        [draw.uniform(-2, 2) * scale for scale in (1, 1, 20, 1, 1, 20)],
    ]


@on_x86
@pytest.mark.parametrize("resample", [Image.NEAREST, Image.BILINEAR, Image.BICUBIC])
def test_affine(resample):
    for planes, draw in images(150):
        size = draw.choice([planes.shape[:0:-1], (draw.randint(1, 300), draw.randint(1, 40))])
        fill = tuple(draw.randrange(256) for _ in planes)
        for matrix in matrices(draw):
            expected = pillow(planes).transform(size, Image.AFFINE, matrix, resample, 1, fill)
            assert_gives(expected, _core.pixels_affine, planes, matrix, resample, fill)


@on_x86
@pytest.mark.parametrize("resample", [Image.BILINEAR, Image.BICUBIC])
def test_shifts_and_shears_whose_levels_are_hard_to_estimate(resample):
    amounts = [0.5, 0.25, 0.1, 1 / 3, 0.27, 1e-13, 2e-6, 1 - 2e-6, 1 - 1e-13, 3e-5, 0.7071]
    for planes, draw in images(60, 300):
        fill, size = (9,) * len(planes), planes.shape[:0:-1]
        for place in (1, 2, 3, 5):
            matrix = [1, 0, 0, 0, 1, 0]
            matrix[place] = draw.choice([1, -1]) * draw.choice([*amounts, draw.random()])
            matrix[draw.choice([2, 5])] += draw.choice([0, 0, -3, 2])
            expected = pillow(planes).transform(size, Image.AFFINE, matrix, resample, 1, fill)
            assert_gives(expected, _core.pixels_affine, planes, tuple(matrix), resample, fill)


@on_x86
def test_every_colour_is_converted():
    colours = np.indices((256, 256, 256), np.uint8).reshape(3, 4096, 4096)
    assert_gives(pillow(colours).convert("L"), _core.pixels_gray, colours)
    assert_gives(pillow(colours).convert("HSV"), _core.pixels_to_hsv, colours)
    assert_gives(pillow(colours, "HSV").convert("RGB"), _core.pixels_from_hsv, colours)


@pytest.mark.frameworks
@on_x86
def test_shift_hue():
    for planes, draw in images(100):
        factor = draw.uniform(-0.5, 0.5)
        if len(planes) == 3:
            expected = F.adjust_hue(pillow(planes), factor)
            assert_gives(expected, _core.pixels_shift_hue, planes, int(factor * 255))


@pytest.mark.frameworks
@pytest.mark.parametrize("turn", [0.0, -0.5, 0.5, 1 / 6, -1 / 3, -1e-9, 0.0371, -0.213])
def test_the_hue_of_tensors(turn):
    colours = np.random.default_rng(0).integers(0, 256, (3, 512, 512), np.uint8)
    colours[:, :64] = np.indices((32, 32, 32)).reshape(3, 64, 512) * 255 // 31  # with equal levels
    expected = adjust_hue(torch.from_numpy(colours), turn).numpy()
    assert_gives(expected, _core.pixels_turn_hue, colours, turn)


@on_x86
def test_enhancements_are_blends():
    for planes, draw in images(300):
        gray, smooth = planes[:1].copy(), np.empty_like(planes)
        if len(planes) == 3:
            _core.pixels_gray(planes, gray)
        _core.pixels_smooth(planes, smooth)
        bases = {
            ImageEnhance.Brightness: 0,
            ImageEnhance.Contrast: int(_core.pixels_sum(gray) / gray.size + 0.5),
            ImageEnhance.Color: gray,
            ImageEnhance.Sharpness: smooth,
        }
        for enhancer, base in bases.items():
            factor = draw.choice([0, 1, 0.1, 1.9, -3, draw.uniform(0, 2), draw.uniform(0, 2)])
            out = planes.copy()
            assert _core.pixels_blend(base, out, out, factor)
            assert np.array_equal(out, planes_of(enhancer(pillow(planes)).enhance(factor)))


def test_tables_and_histograms():
    for planes, draw in images(100):
        assert _core.pixels_histogram(planes) == pillow(planes).histogram()
        table = draw.randbytes(256 * len(planes))
        assert_gives(pillow(planes).point(list(table)), _core.pixels_point, planes, table)
        expected = pillow(planes).point(table.__getitem__)
        assert_gives(expected, _core.pixels_point, planes, table[:256])


@on_x86
@pytest.mark.parametrize(
    ("blur", "function"),
    [
        (ImageFilter.BoxBlur, _core.pixels_box_blur),
        (ImageFilter.GaussianBlur, _core.pixels_gaussian_blur),
    ],
)
def test_blurs(blur, function):
    for planes, draw in images(600):
        radii = [
            draw.choice([0, 1, 2, 0.5, draw.uniform(0, 2), draw.uniform(0, 2), draw.uniform(0, 19)])
            for _ in range(2)
        ]
        assert_gives(pillow(planes).filter(blur(tuple(radii))), function, planes, *radii)


@pytest.mark.frameworks
@on_x86
@pytest.mark.parametrize(
    ("module", "blur"), [(v1, v1.gaussian_blur), (v2, v2.gaussian_blur_image)], ids=["v1", "v2"]
)
def test_torchvisions_blur(module, blur):
    for planes, draw in images(300, largest=160):
        sizes = [min(draw.choice([3, 5, 9, 23]), 2 * side - 1) for side in planes.shape[:0:-1]]
        # PyTorch leaves these to oneDNN only if they are large.
        if min(sizes) <= (3 if len(planes) == 1 else 1):
            continue
        sigmas = [draw.choice([0.1, 50, draw.uniform(0.1, 2), draw.uniform(0.1, 2)]) for _ in sizes]
        weights = [
            module._get_gaussian_kernel1d(size, sigma, torch.float32, "cpu").numpy()
            for size, sigma in zip(sizes, sigmas, strict=True)
        ]
        expected = blur(torch.from_numpy(planes), sizes, sigmas).numpy()
        assert_gives(expected, _core.pixels_convolve, planes, *weights)


def test_arguments_out_of_range_are_declined():
    planes, out = np.ones((3, 5, 6), np.uint8), np.zeros((3, 5, 6), np.uint8)
    mean = np.full(3, 1 / 3, np.float32)
    results = [
        _core.pixels_reduce(planes, out, 0, 1),
        _core.pixels_affine(planes, out, (1, 0, math.nan, 0, 1, 0), 2, (0, 0, 0)),
        _core.pixels_affine(planes, out, (1, 1e9, 0, 0, 1, 0), 0, (0, 0, 0)),
        _core.pixels_affine(planes, out, (1, 0, 0, 0, 1, 0), Image.LANCZOS, (0, 0, 0)),
        _core.pixels_blend(0, planes, out, math.nan),
        _core.pixels_box_blur(planes, out, -1, 1),
        _core.pixels_gaussian_blur(planes, out, 1, math.inf),
        _core.pixels_convolve(planes, out, mean, 2 * mean),
        _core.pixels_convolve(planes, out, -mean, mean),
        _core.pixels_convolve(planes, out, mean, np.full(11, 1 / 11, np.float32)),
    ]
    assert results == [False] * len(results)
    assert not out.any()


def test_wrong_arrays_are_refused():
    planes = np.ones((3, 5, 6), np.uint8)
    for out in (planes, planes[0], planes[:, :0], planes[:1].copy(), planes.astype(np.int8)):
        with pytest.raises(ValueError, match="overlaps|an image|dtype"):
            _core.pixels_smooth(planes, out)
    with pytest.raises(ValueError, match="contiguous"):
        _core.pixels_sum(planes[..., ::2])
    with pytest.raises(ValueError, match="256 levels"):
        _core.pixels_point(planes, planes, bytes(512))
