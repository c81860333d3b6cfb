"""Colour operations give the very bytes that torchvision gives on a Pillow image."""

import itertools
from collections import Counter

import numpy as np
import pytest
from augmented import apply, distance, draws, on_pillow, photo
from frameworks import optional
from pipelines import noise
from scipy import stats

import feedline as fl
from feedline import ops

v2 = optional("torchvision.transforms.v2")
functional = v2.functional

PICTURES = [photo(61, 47), noise(33, 70), photo(40, 40)[..., 0], noise(1, 1), noise(2, 9)]
PICTURES += [noise(3, 3), np.full((20, 20, 3), 77, np.uint8)]

JITTERS = {"brightness": 1.3, "contrast": 0.6, "saturation": 1.7, "hue": -0.2}


def jittered(pixels, name, amount):
    return on_pillow(getattr(functional, f"adjust_{name}"), pixels, amount)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", JITTERS)
def test_each_jitter(name):
    amounts = [-0.5, -0.13, 0.001, 0.3, 0.5] if name == "hue" else [0, 0.1, 0.73, 1.2, 1.99, 300]
    for pixels, amount in itertools.product(PICTURES, amounts):
        ours = apply(pixels, ops.color_jitter(**{name: (amount, amount)}))
        assert np.array_equal(ours, jittered(pixels, name, amount))


@pytest.mark.frameworks
def test_hue_and_grey_of_every_colour():
    pixels = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()
    ours = apply(pixels, ops.color_jitter(hue=(0.1, 0.1)))
    assert np.array_equal(ours, jittered(pixels, "hue", 0.1))
    assert np.array_equal(apply(pixels, ops.grayscale())[..., 0], on_pillow(v2.Grayscale(), pixels))


@pytest.mark.frameworks
def test_jitters_come_in_every_order_equally_often():
    pixels = photo(8, 8)
    orders = {}
    for order in itertools.permutations(JITTERS):
        result = pixels
        for name in order:
            result = jittered(result, name, JITTERS[name])
        orders[result.tobytes()] = order
    step = ops.color_jitter(**{name: (amount, amount) for name, amount in JITTERS.items()})
    counts = Counter(orders[image.tobytes()] for image in draws(pixels, 2400, step))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(("given", "low", "high"), [(0.4, 60, 140), (1.5, 0, 250)])
def test_a_number_is_a_range_around_one(given, low, high):
    levels = draws(np.full((1, 1, 3), 100, np.uint8), 5000, ops.color_jitter(given))[:, 0, 0, 0]
    assert (levels.min(), levels.max()) == (low, high - 1)
    assert stats.chisquare(np.bincount(levels - low)).pvalue > 0.001


CHANGES = [
    (ops.random_grayscale, v2.RandomGrayscale, ()),
    (ops.random_invert, v2.RandomInvert, ()),
    (ops.random_autocontrast, v2.RandomAutocontrast, ()),
    (ops.random_equalize, v2.RandomEqualize, ()),
    *[(ops.random_solarize, v2.RandomSolarize, (level,)) for level in (128, 0, 77.5, 255, 256)],
    *[(ops.random_posterize, v2.RandomPosterize, (bits,)) for bits in (3, 1, 8)],
    *[(ops.random_adjust_sharpness, v2.RandomAdjustSharpness, (by,)) for by in (2, 0, 0.37)],
]


@pytest.mark.frameworks
@pytest.mark.parametrize(("ours", "theirs", "args"), CHANGES)
def test_each_change(ours, theirs, args):
    for pixels in PICTURES:
        expected = on_pillow(theirs(*args, p=1), pixels)
        assert np.array_equal(apply(pixels, ours(*args, p=1)), expected)
    pixels = photo(18, 18)
    if not np.array_equal(apply(pixels, ours(*args, p=1)), pixels):
        changed = (draws(pixels, 1000, ours(*args)) != pixels).any(axis=(1, 2, 3)).sum()
        assert stats.binomtest(int(changed), 1000, theirs(*args).p).pvalue > 0.001


@pytest.mark.frameworks
@pytest.mark.parametrize("channels", [1, 3])
def test_grayscale(channels):
    for pixels in PICTURES:
        expected = np.atleast_3d(on_pillow(v2.Grayscale(channels), pixels))
        assert np.array_equal(np.atleast_3d(draws(pixels, 1, ops.grayscale(channels))[0]), expected)


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [1, 3, (5, 9), 23, (65, 1)])
def test_blur_is_within_a_level(size):
    for pixels, sigma in itertools.product(PICTURES[:3], [0.1, 0.8, 2.0, 30.0]):
        ours = apply(pixels, ops.gaussian_blur(size, sigma))
        expected = on_pillow(v2.GaussianBlur(size, sigma), pixels)
        assert distance(ours, expected) <= 1
        assert (ours != expected).mean() < 0.002


def test_blur_draws_sigma_evenly():
    dot = np.zeros((9, 9), np.uint8)
    dot[4, 4] = 255
    middle = apply(dot, ops.gaussian_blur(7, 0.7))[4, 4]
    peaks = draws(dot, 2000, ops.gaussian_blur(7, (0.5, 1.5)))[:, 4, 4]
    assert (peaks > middle).mean() == pytest.approx(0.2, abs=0.03)


def test_the_source_is_left_alone_and_the_steps_stay_fused():
    pixels = photo(40, 50)[None]
    before = pixels.copy()
    steps = [ops.random_horizontal_flip(1), ops.random_invert(1), ops.resize(20), ops.to_tensor()]
    data = fl.arrays(image=pixels).map(*steps)
    one_by_one = pixels[0]
    for step in steps:
        one_by_one = apply(one_by_one, step)
    assert np.array_equal(data[0]["image"], one_by_one)
    assert data.explain().count("map ") == 1
    apply(pixels[0], ops.random_invert(1))
    assert np.array_equal(pixels, before)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ops.color_jitter(-0.1), "brightness must be from 0"),
        (lambda: ops.color_jitter(hue=0.6), "hue must be from 0 to 0.5"),
        (lambda: ops.color_jitter(contrast=(2, 1)), "contrast is .least, most."),
        (lambda: ops.color_jitter(saturation=float("nan")), "saturation must be"),
        (lambda: ops.grayscale(2), "must be 1 or 3"),
        (lambda: ops.random_posterize(9), "bits must be from 0 to 8"),
        (lambda: ops.gaussian_blur(4), "must be odd"),
        (lambda: ops.gaussian_blur(3, 0), "sigma must be"),
        (lambda: apply(noise(4, 4), ops.gaussian_blur(9)), r"at least \[5, 5\]"),
        (lambda: apply(noise(4, 4, channels=4), ops.color_jitter(0.1)), "1 or 3 channels"),
        (lambda: apply(noise(4, 4), ops.to_tensor(), ops.grayscale()), "comes last"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ValueError, match=words):
        make()
