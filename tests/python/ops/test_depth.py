"""A depth map of any resolution moves with its photo, and keeps its values."""

import io
import pickle

import numpy as np
import pytest
from frameworks import optional
from PIL import Image

import feedline as fl
from feedline import ops

torch = optional("torch")
tv_tensors = optional("torchvision.tv_tensors")
v2 = optional("torchvision.transforms.v2")

RNG = np.random.default_rng(0)
PHOTO = RNG.integers(0, 256, (60, 80, 3), np.uint8)
FLIP = ops.random_horizontal_flip()


def encode(pixels, file_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return file.getvalue()


def numbered(height, width, dtype=np.uint16):
    return (np.arange(height * width).reshape(height, width) * 3 + 300).astype(dtype)


def samples(data, **options):
    return list(fl.Loader(data, **{"threads": 0, "seed": 3} | options))


def pairs(depth, count=1, photo=PHOTO, **options):
    data = fl.arrays(image=[encode(photo)] * count, depth=depth * count)
    return data.map(ops.decode_depth(**options), ops.decode_image())


def at_photo_size(depth):
    """The pixel under each of the photo's centres."""
    rows = (2 * np.arange(60) + 1) * depth.shape[0] // 120
    columns = (2 * np.arange(80) + 1) * depth.shape[1] // 160
    return depth[rows][:, columns]


@pytest.mark.parametrize("shape", [(60, 80), (30, 40), (24, 32), (14, 19), (90, 120)])
@pytest.mark.parametrize(
    ("dtype", "file_format"), [(np.uint8, "PNG"), (np.uint16, "PNG"), (np.float32, "TIFF")]
)
def test_it_shows_what_the_photo_shows(shape, dtype, file_format):
    depth = numbered(*shape, dtype)
    rows, columns = np.mgrid[:60, :80]
    places = np.stack([rows, columns, rows], -1).astype(np.uint8)
    steps = [ops.random_crop((33, 41)), FLIP, ops.random_rotate90()]
    for sample in samples(pairs([encode(depth, file_format)], 8, places).map(*steps)):
        expected = at_photo_size(depth)[sample["image"][..., 0], sample["image"][..., 1]]
        np.testing.assert_array_equal(sample["depth"], expected, strict=True)


def test_at_the_photos_size_it_is_pillows_nearest_resize():
    depth = numbered(24, 32)
    expected = Image.open(io.BytesIO(encode(depth))).resize((80, 60), Image.NEAREST)
    found = pairs([encode(depth)])[0]["depth"]
    is_tie = (2 * np.arange(80) + 1) * 32 % 160 == 0, (2 * np.arange(60) + 1) * 24 % 120 == 0
    sure = np.ix_(~is_tie[1], ~is_tie[0])  # Pillow's rounding errors decide its ties
    np.testing.assert_array_equal(found[sure], np.asarray(expected)[sure])


def test_it_is_never_blended_or_recoloured():
    depth = numbered(24, 32)
    steps = [ops.random_resized_crop(50, interpolation="lanczos"), ops.color_jitter(1, 1, 1, 0.5)]
    steps += [ops.random_rotation(30, "bilinear"), ops.rand_augment(), ops.normalize(0.5, 0.5)]
    data = pairs([encode(depth)], 24).map(*steps).batch(24)
    (batch,) = samples(data)
    assert batch["depth"].shape == (24, 50, 50)
    assert set(np.unique(batch["depth"])) - set(depth.flat) == {0}
    np.testing.assert_equal(samples(pickle.loads(pickle.dumps(data)), threads=3), [batch])


def test_with_a_stride_it_keeps_its_own_resolution():
    depth = numbered(15, 20, np.float32)
    photo = np.stack(np.mgrid[:15, :20], -1).astype(np.uint8).repeat(4, 0).repeat(4, 1)
    data = fl.arrays(image=photo[None], depth=depth[None, ..., None]).select([0] * 20)
    steps = [ops.random_crop(8), FLIP, ops.random_rotate90()]
    data = data.map(ops.decode_depth(stride=4), ops.together(steps, fields=["image"], scales=[4]))
    for sample in samples(data):
        assert sample["image"].shape == (32, 32, 2)
        for corner in sample["image"][::4, ::4], sample["image"][3::4, 3::4]:
            np.testing.assert_array_equal(sample["depth"], depth[corner[..., 0], corner[..., 1]])


def test_its_size_does_not_depend_on_whether_it_moved():
    data = fl.arrays(image=PHOTO[None], depth=numbered(30, 40)[None]).select([0] * 16)
    (batch,) = samples(data.map(ops.decode_depth(), FLIP).batch(16))
    assert batch["depth"].shape == (16, 60, 80)
    assert set(batch["depth"][:, 0, 0]) == {300, 300 + 3 * 39}


def test_a_cache_changes_nothing():
    data = pairs([encode(numbered(24, 32))], 6)
    steps = [ops.random_resized_crop(20), FLIP]
    cached = data.cache(store="memory").map(*steps)
    for _ in range(2):
        np.testing.assert_equal(samples(cached), samples(data.map(*steps)))


@pytest.mark.parametrize(
    ("depth", "words"),
    [
        (
            encode(numbered(40, 30)),
            "'depth' is 30 x 40 pixels, which is not the shape of its image",
        ),
        (encode(numbered(30, 44)), "'depth' is 44 x 30 pixels"),
        (encode(PHOTO), "one number a pixel"),
        (encode(numbered(30, 40))[:-40], "the file in 'depth': .*truncated"),
    ],
    ids=["turned", "wider", "colour", "cut"],
)
def test_a_map_that_does_not_fit_is_a_bad_sample_with_its_file(tmp_path, depth, words):
    for name, file in ("good", encode(numbered(30, 40))), ("odd", depth):
        (tmp_path / f"{name}.png").write_bytes(encode(PHOTO))
        (tmp_path / f"{name}.map").write_bytes(file)
    data = fl.files(tmp_path, extensions=".png").map(
        ops.read_file(suffix=".map", into="depth"),
        ops.decode_depth(),
        ops.decode_image(field="data"),
        FLIP,
    )
    with pytest.raises(fl.SampleError, match=rf"odd\.png.*{words}"):
        data[1]
    assert [list(batch["__id__"]) for batch in samples(data.batch(2), on_error="skip")] == [[0]]


@pytest.mark.parametrize(
    "step",
    [ops.decode_image(), ops.random_resized_crop(9), ops.random_apply([ops.color_jitter(1)])],
)
def test_together_does_not_treat_it_as_colours(step):
    with pytest.raises(ValueError, match=r"seems to hold distances.*decode_depth"):
        ops.together([step], fields=["image", "depth"])
    keeping = [ops.decode_image("unchanged"), ops.resize(9, "nearest"), FLIP, ops.to_tensor()]
    assert ops.together(keeping, fields=["image", "depth"])


@pytest.mark.parametrize("depth", [[encode(numbered(30, 40))], numbered(30, 40)[None]])
def test_it_is_not_left_behind(depth):
    data = fl.arrays(image=PHOTO[None], depth=depth, depth_intrinsics=np.eye(3)[None])
    with pytest.raises(fl.SampleError, match=r"'depth' seems to go with.*decode_depth"):
        data.map(ops.center_crop(9))[0]
    assert data.map(ops.resize(9))[0]["image"].shape == (9, 12, 3)
    assert data.map(ops.decode_depth(), ops.center_crop(9))[0]["depth"].shape == (9, 9)
    with pytest.raises(ValueError, match="put it before decode_image"):
        data.map(ops.resize(9), ops.decode_depth())


@pytest.mark.frameworks
def test_it_moves_as_a_mask_does_in_torchvision():
    depth = numbered(20, 27, np.float32)
    large = torch.nn.functional.interpolate(
        torch.from_numpy(depth)[None, None], (60, 80), mode="nearest-exact"
    )
    steps = [v2.Resize(37), v2.CenterCrop((40, 30)), v2.RandomHorizontalFlip(1)]
    image, expected = v2.Compose(steps)(Image.fromarray(PHOTO), tv_tensors.Mask(large[0, 0]))
    steps = [ops.resize(37), ops.center_crop((40, 30)), ops.random_horizontal_flip(1)]
    sample = pairs([encode(depth, "TIFF")]).map(*steps)[0]
    np.testing.assert_array_equal(sample["image"], image)
    np.testing.assert_array_equal(sample["depth"], expected)


def tagged(pixels, orientation):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(file, "PNG", exif=exif)
    return file.getvalue()


MAPS = [("mask", ops.decode_mask(), np.uint8), ("depth", ops.decode_depth(), np.uint16)]
UPRIGHT = ops.decode_image(apply_exif_orientation=True)


@pytest.mark.parametrize(("name", "decode", "dtype"), MAPS)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_map_is_turned_whenever_its_image_is(name, decode, dtype, orientation):
    files = {"image": PHOTO, name: PHOTO[..., 0].astype(dtype)}
    data = fl.arrays(**{key: [tagged(pixels, orientation)] for key, pixels in files.items()})
    for made in (
        data.map(decode, UPRIGHT),
        data.map(UPRIGHT, decode),
        data.map(decode, lambda sample: sample, UPRIGHT),
        data.map(decode)
        .rename(image="file")
        .map(ops.decode_image(field="file", apply_exif_orientation=True)),
        data.map(UPRIGHT).flat_map(lambda sample: [sample], count=1).map(decode),
        data.map(decode, UPRIGHT).as_stream(),
        data.map(decode).as_stream().map(UPRIGHT),
        data.map(decode, ops.decode_image()),
    ):
        [sample] = fl.Loader(made, threads=0)
        np.testing.assert_array_equal(sample[name], sample["image"][..., 0])


@pytest.mark.parametrize(("name", "decode", "dtype"), MAPS)
def test_a_map_with_no_orientation_is_upright(name, decode, dtype):
    def pair(file):
        return fl.arrays(image=[tagged(PHOTO, 6)], **{name: [file]}).map(decode)

    stored = PHOTO[..., 0].astype(dtype)
    sample = pair(encode(np.rot90(stored, -1))).cache().map(UPRIGHT)[0]
    np.testing.assert_array_equal(sample[name], sample["image"][..., 0])
    with pytest.raises(fl.SampleError, match="EXIF orientation may turn only one"):
        pair(encode(stored)).map(UPRIGHT)[0]
    with pytest.raises(fl.SampleError, match="one side of cache"):
        pair(tagged(stored, 6)).cache().map(UPRIGHT)[0]
    with pytest.raises(ValueError, match="one side of flat_map"):
        pair(tagged(stored, 6)).flat_map(lambda sample: [sample], count=1).map(UPRIGHT)


@pytest.mark.parametrize("stride", [1, 4, 7])
def test_it_is_padded_along_with_its_photo(stride):
    data = pairs([numbered(30, 40)], 2, stride=stride)
    (plain,) = samples(data.batch(2))
    (padded,) = samples(data.batch(2).map(ops.pad_images(32)))
    assert padded["image"].shape == (2, 64, 96, 3)
    expected = np.zeros((2, 64 // stride, 96 // stride), np.uint16)
    expected[:, : 60 // stride, : 80 // stride] = plain["depth"]
    np.testing.assert_array_equal(padded["depth"], expected)
