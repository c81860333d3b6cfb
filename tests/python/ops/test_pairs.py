"""Images of different scales under one draw, and quarter turns."""

import io
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline import ops

RNG = np.random.default_rng(0)
PAIR = ("low", "high")
TURNS = [ops.random_horizontal_flip(), ops.random_vertical_flip(), ops.random_rotate90()]


def noise(height, width, channels=3):
    return RNG.integers(0, 256, (height, width, channels), np.uint8)


def encode(pixels, file_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return file.getvalue()


def enlarge(pixels, scale):
    return pixels.repeat(scale, 0).repeat(scale, 1)


def samples(data, **options):
    return list(fl.Loader(data, **{"threads": 0, "seed": 3} | options))


def placed(height, width):
    """Each pixel holds its own row and column."""
    rows, columns = np.mgrid[:height, :width]
    return np.stack([rows, columns, rows * 0], -1).astype(np.uint8)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG"])
def test_a_pair_is_cropped_on_the_low_grid_and_turned_as_pillow_does(file_format):
    low, high = placed(11, 13), encode(noise(44, 52), file_format)
    steps = [ops.decode_image(), ops.random_crop(8), *TURNS]
    data = fl.arrays(low=[encode(low)] * 400, high=[high] * 400)
    data = data.map(ops.together(steps, fields=PAIR, scales=(1, 4))).batch(400)
    assert "high: uint8[32, 32, 3]" in data.explain()
    (batch,) = samples(data)
    seen = set()
    for small, large in zip(batch["low"], batch["high"], strict=True):
        top, left = int(small[..., 0].min()), int(small[..., 1].min())
        crops = (
            Image.fromarray(low).crop((left, top, left + 8, top + 8)),
            Image.open(io.BytesIO(high)).crop((4 * left, 4 * top, 4 * left + 32, 4 * top + 32)),
        )
        ways = {None: crops} | {way: [c.transpose(way) for c in crops] for way in Image.Transpose}
        (way,) = (way for way, made in ways.items() if np.array_equal(made[0], small))
        np.testing.assert_array_equal(large, ways[way][1])
        seen |= {(top, left), way}
    assert len(seen) == 4 * 6 + 8


@pytest.mark.parametrize("scales", [(1, 4), (3, 2), (2, 1)])
@pytest.mark.parametrize(
    "move",
    [
        ops.center_crop((5, 8)),
        ops.center_crop(15),
        ops.random_crop(9, padding=3, fill=7),
        ops.random_crop(14, pad_if_needed=True, padding_mode="symmetric"),
        ops.random_rotate90(),
        ops.random_apply([ops.compose([*TURNS, ops.random_crop(4)])]),
        ops.random_choice([ops.random_crop(4), ops.center_crop(6)]),
    ],
    ids=repr,
)
def test_each_scale_gets_what_scale_one_would(move, scales):
    images = np.stack([noise(10, 13) for _ in range(12)])
    columns = {
        name: np.stack([enlarge(image, scale) for image in images])
        for name, scale in zip(PAIR, scales, strict=True)
    }
    data = fl.arrays(**columns).map(ops.together([move], fields=PAIR, scales=scales))
    for pair, alone in zip(samples(data), samples(fl.arrays(image=images).map(move)), strict=True):
        for name, scale in zip(PAIR, scales, strict=True):
            np.testing.assert_array_equal(pair[name], enlarge(alone["image"], scale))


def test_a_resize_keeps_the_scales():
    low, high = noise(15, 20), noise(45, 60)
    steps = [ops.resize(8, "bicubic"), ops.center_crop(8)]
    data = fl.arrays(low=low[None], high=high[None])
    sample = data.map(ops.together(steps, fields=PAIR, scales=(1, 3)))[0]
    for name, pixels, scale in ("low", low, 1), ("high", high, 3):
        resized = Image.fromarray(pixels).resize((10 * scale, 8 * scale), Image.BICUBIC)
        np.testing.assert_array_equal(sample[name], resized.crop((scale, 0, 9 * scale, 8 * scale)))


@pytest.mark.parametrize("steps", [[], [ops.random_crop(4)], TURNS[:1], [ops.resize((4, 4))]])
def test_sizes_that_do_not_fit_are_a_bad_sample_with_its_file(tmp_path, steps):
    for name, size in ("good", (32, 40)), ("odd", (33, 40)):
        Image.fromarray(noise(8, 10)).save(tmp_path / f"{name}.png")
        Image.fromarray(noise(*size)).save(tmp_path / f"{name}.high", "PNG")
    data = fl.files(tmp_path, extensions=".png").rename(data="low")
    data = data.map(ops.read_file(suffix=".high", into="high"))
    steps = [ops.decode_image(), *steps]
    paired = data.map(ops.together(steps, fields=PAIR, scales=(1, 4)))
    with pytest.raises(fl.SampleError, match=r"odd\.png.*'high' is 40 x 33 .* must be 40 x 32"):
        paired[1]
    with pytest.raises(fl.SampleError, match=r"odd\.png.*its scale of 4 does not divide"):
        data.map(ops.together(steps, fields=PAIR[::-1], scales=(4, 1)))[1]
    (batch,) = samples(paired.batch(2), on_error="skip")
    assert list(batch["__id__"]) == [0]


def test_pairs_are_the_same_at_any_thread_count_and_after_a_pickle():
    data = fl.arrays(
        low=noise(240, 10).reshape(24, 10, 10, 3), high=noise(480, 20).reshape(24, 20, 20, 3)
    )
    steps = [ops.random_resized_crop(6), *TURNS, ops.to_tensor()]
    data = data.shuffle().map(ops.together(steps, fields=PAIR, scales=(1, 2))).batch(5)
    np.testing.assert_equal(samples(pickle.loads(pickle.dumps(data)), threads=3), samples(data))


def test_a_cache_tells_scales_apart():
    data = fl.arrays(low=noise(8, 8)[None], high=noise(16, 16)[None])
    for scales, side in ((1, 2), 4), ((2, 4), 8):
        cached = data.map(ops.together([ops.center_crop(2)], fields=PAIR, scales=scales)).cache()
        assert samples(cached)[0]["high"].shape == (side, side, 3)


@pytest.mark.parametrize(
    ("steps", "scales", "words"),
    [
        (TURNS, (1,), "1 scales for 2 fields"),
        (TURNS, (1, 1.5), "give 2 and 3"),
        (TURNS, (0, 1), "scales must be"),
        ([ops.random_apply([ops.random_rotation(9)])], (1, 2), "random_rotation would not keep"),
    ],
)
def test_what_scales_cannot_do(steps, scales, words):
    with pytest.raises(ValueError, match=words):
        ops.together(steps, fields=PAIR, scales=scales)


def test_reflected_padding_would_part_a_pair():
    crop = ops.random_crop(4, padding=2, padding_mode="reflect")
    data = fl.arrays(low=noise(4, 4)[None], high=noise(8, 8)[None])
    with pytest.raises(fl.SampleError, match="use 'symmetric'"):
        data.map(ops.together([crop], fields=PAIR, scales=(1, 2)))[0]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_turn_moves_boxes_and_masks(channels):
    image, mask = noise(37, 70, channels), np.zeros((37, 70), np.uint8)
    mask[3:11, 2:9] = 1
    data = fl.arrays(image=image[None], mask=mask[None], boxes=np.float32([[[2, 3, 9, 11]]]))
    data = data.select([0] * 30).map(ops.annotate(mask="mask", boxes="boxes"))
    seen = set()
    for sample in samples(data.map(ops.center_crop((35, 68)), ops.random_rotate90())):
        turns = [np.rot90(image[1:-1, 1:-1], count) for count in range(4)]
        (count,) = (i for i, turn in enumerate(turns) if np.array_equal(turn, sample["image"]))
        np.testing.assert_array_equal(sample["mask"], np.rot90(mask[1:-1, 1:-1], count))
        rows, columns = np.nonzero(sample["mask"])
        box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_array_equal(sample["boxes"], [box])
        seen.add(count)
    assert len(seen) == 4


def test_the_example(tmp_path, capsys):
    for name in "high", "low":
        (tmp_path / name).mkdir()
    for row in range(5):
        pixels = noise(9 + row, 14)
        Image.fromarray(pixels).save(tmp_path / f"low/{row:04}x3.png")
        Image.fromarray(enlarge(pixels, 3)).save(tmp_path / f"high/{row:04}.png")
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/super_resolution.py"))
    example["main"](tmp_path / "high", tmp_path / "low", "3", "8")
    assert capsys.readouterr().out.endswith("5 pairs\n")
    (batch,) = samples(example["dataset"](tmp_path / "high", tmp_path / "low", 3, 8))
    np.testing.assert_array_equal(batch["high"], batch["low"].repeat(3, 2).repeat(3, 3))


def test_the_small_image_can_be_made_from_the_large_one():
    views = ops.views({"image": [], "low": [ops.resize(4, "bicubic")]})
    sample = fl.arrays(image=noise(30, 40)[None]).map(ops.random_crop(16), *TURNS, views)[0]
    expected = Image.fromarray(sample["image"]).resize((4, 4), Image.BICUBIC)
    np.testing.assert_array_equal(sample["low"], expected)


@pytest.mark.parametrize("make", [ops.mixup, ops.cutmix, ops.timm_mixup])
def test_one_of_a_pair_is_not_mixed(make):
    images, mix = np.stack([noise(8, 8), noise(8, 8)]), make(num_classes=2)
    data = fl.arrays(image=images, other=images, label=[0, 1]).map(
        ops.together([ops.random_crop(6), ops.to_tensor()], fields=["image", "other"])
    )
    for each in (mix, ops.random_choice([mix])):
        for pairs in (data, data.rename(other="second"), data.flat_map(lambda s: [s], count=1)):
            with pytest.raises(ValueError, match="goes together with 'image'"):
                pairs.batch(2).map(each)
    for alone in (data.keep("image", "label"), data.map(ops.annotate(independent="other"))):
        assert fl.Loader(alone.batch(2).map(mix)).peek()["label"].shape == (2, 2)
