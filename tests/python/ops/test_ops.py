"""Image operations against torchvision's, and their fusion."""

from collections import Counter

import numpy as np
import pytest
from frameworks import optional
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pipelines import MEAN, STD, contents, encoded, noise

import feedline as fl
from feedline import ops

torch = optional("torch")
v2 = optional("torchvision.transforms.v2")
InterpolationMode = v2.InterpolationMode

sides = st.integers(1, 40)


def apply(pixels, *steps):
    return fl.arrays(image=pixels[None]).map(*steps)[0]["image"]


def draws(pixels, count, *steps):
    data = fl.arrays(image=pixels[None]).select([0] * count).map(*steps)
    return fl.Loader(data.batch(count), threads=0).peek()["image"]


def reference(transform, pixels):
    return np.asarray(transform(Image.fromarray(pixels)))


@pytest.mark.frameworks
@given(sides, sides, sides | st.tuples(sides, sides))
def test_center_crop(height, width, size):
    pixels = noise(height, width)
    assert np.array_equal(
        apply(pixels, ops.center_crop(size)), reference(v2.CenterCrop(size), pixels)
    )


@pytest.mark.frameworks
@given(st.integers(8, 60), st.integers(8, 60), st.none() | st.integers(8, 30), st.integers(0, 20))
def test_resize_picks_torchvisions_size(height, width, size, more):
    pixels = noise(height, width)
    max_size = (size or 30) + more if more or not size else None
    expected = reference(v2.Resize(size, max_size=max_size), pixels)
    assert apply(pixels, ops.resize(size, max_size=max_size)).shape == expected.shape


@pytest.mark.parametrize(
    "given",
    [
        pytest.param(InterpolationMode.BICUBIC, marks=pytest.mark.frameworks),
        Image.Resampling.BICUBIC,
        3,
    ],
)
def test_interpolation_may_be_torchvisions_or_pillows(given):
    pixels = noise(20, 20)
    assert np.array_equal(
        apply(pixels, ops.resize(9, given)), apply(pixels, ops.resize(9, "bicubic"))
    )


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "options",
    [
        {"size": (3, 4)},
        {"size": 5, "padding": 1},
        {"size": 5, "padding": (2, 0), "fill": (9, 8, 7)},
        {"size": 6, "padding": (0, 1, 2, 0), "padding_mode": "edge"},
        {"size": 7, "padding": 2, "padding_mode": "reflect"},
        {"size": 7, "padding": 2, "padding_mode": "symmetric"},
        {"size": (7, 5), "pad_if_needed": True, "fill": 200},
        {"size": 9, "padding": 1, "pad_if_needed": True},
    ],
)
def test_random_crop_gives_torchvisions_crops_evenly(options):
    pixels = noise(5, 6)
    torch.manual_seed(0)
    expected = {reference(v2.RandomCrop(**options), pixels).tobytes() for _ in range(400)}
    found = Counter(crop.tobytes() for crop in draws(pixels, 8000, ops.random_crop(**options)))
    assert found.keys() == expected
    assert max(found.values()) < 1.5 * min(found.values())


def largest_gap(first, second):
    """The Kolmogorov-Smirnov statistic."""
    points = np.union1d(first, second)
    shares = [
        np.searchsorted(np.sort(each), points, "right") / len(each) for each in (first, second)
    ]
    return np.abs(shares[0] - shares[1]).max()


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("height", "width", "options"),
    [
        (48, 64, {}),
        (64, 20, {"scale": (0.3, 0.9), "ratio": (0.5, 2)}),
        (4, 64, {"scale": (0.9, 1)}),
        (64, 4, {"scale": (0.9, 1)}),
    ],
)
def test_random_resized_crop_draws_torchvisions_rectangles(height, width, options):
    # Each pixel holds its place, and enlarging keeps the corners.
    places = np.dstack(np.mgrid[:height, :width]).astype(np.uint8)
    crops = draws(places, 3000, ops.random_resized_crop(64, interpolation="nearest", **options))
    corner = crops[:, 0, 0].astype(int)
    found = np.hstack([corner, crops[:, -1, -1] - corner + 1])
    torch.manual_seed(0)
    transform, image = v2.RandomResizedCrop(64, **options), torch.empty(3, height, width)
    rectangles = [transform.make_params([image]) for _ in range(3000)]
    expected = np.array([[r["top"], r["left"], r["height"], r["width"]] for r in rectangles])
    for measure in (*(lambda r, i=i: r[:, i] for i in range(4)), lambda r: r[:, 2] / r[:, 3]):
        assert largest_gap(measure(found), measure(expected)) < 0.05


@pytest.mark.parametrize("p", [0, 0.25, 1])
def test_flip(p):
    pixels = noise(3, 5)
    found = Counter(each.tobytes() for each in draws(pixels, 4000, ops.random_horizontal_flip(p)))
    flipped = found[pixels[:, ::-1].tobytes()]
    assert flipped + found[pixels.tobytes()] == 4000
    assert flipped / 4000 == pytest.approx(p, abs=0.1 * p * (1 - p))


def test_each_operation_and_occurrence_draws_for_itself():
    pixels, flip, crop = noise(6, 6), ops.random_horizontal_flip(), ops.random_crop(3)
    twice = draws(pixels, 2000, flip, flip)
    assert (twice == pixels).all(axis=(1, 2, 3)).mean() == pytest.approx(0.5, abs=0.04)
    never = ops.random_horizontal_flip(0)
    assert np.array_equal(draws(pixels, 50, never, crop), draws(pixels, 50, crop))


@pytest.mark.frameworks
@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_normalize_for_pytorch(dtype, layout):
    pixels = noise(9, 11)
    data = fl.arrays(image=pixels[None]).map(ops.normalize(MEAN, STD, dtype, layout)).batch(1)
    (found,) = fl.Loader(data, output="torch").peek()["image"]
    expected = v2.Normalize(MEAN, STD)(torch.from_numpy(pixels).permute(2, 0, 1) / 255).to(dtype)
    torch.testing.assert_close(found if layout == "chw" else found.permute(2, 0, 1), expected)


def test_an_image_with_no_dimension_for_channels():
    pixels = noise(8, 8)[..., 0]
    assert np.array_equal(apply(pixels, ops.center_crop(4)), pixels[2:6, 2:6])
    assert np.array_equal(apply(pixels, ops.to_tensor()), pixels[None] / np.float32(255))


def test_fields_other_than_image():
    pixels = noise(8, 8)
    data = fl.arrays(png=[encoded(pixels, "PNG")], depth=pixels[None]).map(
        ops.decode_image(field=("jpg", "png")),
        ops.center_crop(2, field="depth"),
        ops.center_crop(4),
    )
    batch = fl.Loader(data.rename(image="depth", depth="image").batch(1)).peek()
    assert batch.keys() == {"image", "depth", "__id__", "__valid__"}
    assert np.array_equal(batch["depth"][0], pixels[2:6, 2:6])
    assert np.array_equal(batch["image"][0], pixels[3:5, 3:5])


filters = st.sampled_from(["nearest", "bilinear", "bicubic"])
modes = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
geometry = st.one_of(
    st.builds(ops.resize, sides | st.tuples(sides, sides), filters),
    st.builds(ops.center_crop, sides),
    st.builds(ops.random_crop, sides, st.integers(0, 3), st.just(True), padding_mode=modes),
    st.builds(ops.random_resized_crop, sides, interpolation=filters),
    st.just(ops.random_horizontal_flip()),
)
FILES = [
    encoded(noise(50, 70), subsampling=2),
    encoded(noise(61, 33), subsampling=0),
    encoded(noise(45, 45), subsampling=1, progressive=True),
    encoded(noise(30, 47)[..., 0]),
    encoded(noise(35, 20), "PNG"),
]


@settings(max_examples=200)
@given(st.lists(geometry, min_size=1, max_size=5), st.booleans())
def test_fusing_changes_no_byte(steps, normalizes):
    steps = [ops.decode_image(), *steps, *[ops.normalize(MEAN, STD)] * normalizes]
    fused = apart = fl.arrays(image=FILES)
    for step in steps:
        fused, apart = fused.map(step), apart.map(step, dict)
    assert contents(fl.Loader(fused.batch(1), seed=0, threads=0)) == contents(
        fl.Loader(apart.batch(1), seed=0, threads=0)
    )


@pytest.mark.parametrize("step", [ops.resize(40), ops.random_resized_crop(30)])
def test_dct_scaling_is_close_and_only_for_large_photos(step):
    smooth = np.asarray(Image.fromarray(noise(9, 12)).resize((1203, 901), Image.Resampling.BICUBIC))
    data = fl.arrays(image=[encoded(smooth, quality=90), encoded(noise(50, 50))])
    exact, scaled = (data.map(ops.decode_image(dct_scaling=on), step) for on in (False, True))
    difference = np.abs(exact[0]["image"].astype(int) - scaled[0]["image"])
    assert 0 < difference.mean() < 3
    assert np.array_equal(exact[1]["image"], scaled[1]["image"])
