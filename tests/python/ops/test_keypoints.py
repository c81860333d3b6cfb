"""Keypoints, the formats of boxes, borders and HSV jitter."""

import colorsys

import numpy as np
import pytest
import yolo_files
from frameworks import optional
from PIL import Image
from yolo_files import FLIP_IDX, check_boxes, check_keypoints

import feedline as fl
from feedline import ops

torch, cv2 = optional("torch"), optional("cv2")
v2, tv_tensors = optional("torchvision.transforms.v2"), optional("torchvision.tv_tensors")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return fl.yolo(yolo_files.write(tmp_path_factory.mktemp("scenes"))).map(ops.decode_image())


def single(**fields):
    return fl.from_python([fields])


MOVES = {
    "resize": (ops.resize((150, 70), interpolation="nearest"), False),
    "center_crop": (ops.center_crop((120, 60)), False),
    "random_crop": (ops.random_crop(70, padding=10), False),
    "random_resized_crop": (ops.random_resized_crop(80, interpolation="nearest"), False),
    "random_iou_crop": (ops.random_iou_crop(), False),
    "random_rotation": (ops.random_rotation(180), False),
    "random_rotate90": (ops.random_rotate90(), False),
    "random_affine": (ops.random_affine(30, (0.3, 0.3), (0.7, 1.4), 10), False),
    "pad": (ops.pad((3, 9, 0, 20)), False),
    "letterbox": (ops.letterbox(160, interpolation="nearest"), False),
    "horizontal_flip": (ops.random_horizontal_flip(1), True),
    "vertical_flip": (ops.random_vertical_flip(1), True),
}


@pytest.mark.parametrize("name", MOVES)
def test_keypoints_stay_on_their_objects(scenes, name):
    op, mirrors = MOVES[name]
    data = scenes.select(list(range(6)) * 4).map(op, ops.sanitize_bounding_boxes())
    assert sum(check_keypoints(sample, mirrors) for sample in data) > 15


def test_a_keypoint_that_was_cropped_away_stays_hidden(scenes):
    sample = scenes.map(ops.center_crop((96, 40)), ops.pad(60))[0]
    assert sample["keypoints"][..., 2].tolist() == [[0, 2, 0], [0, 0, 2]]
    assert check_keypoints(sample) == 2


def test_points_of_the_whole_image_are_stacked_and_may_leave_it():
    points = np.array([[[2, 3], [8, 1]]] * 4)
    data = fl.arrays(image=np.zeros((4, 6, 10, 3), np.uint8), landmarks=points).map(
        ops.annotate(points="landmarks", flip_idx=[1, 0]),
        ops.random_horizontal_flip(1),
        ops.center_crop((6, 4)),
    )
    assert fl.Loader(data.batch(4)).peek()["landmarks"].tolist() == [[[-1, 1], [5, 3]]] * 4


@pytest.mark.parametrize(
    ("points", "options", "then", "message"),
    [
        (
            [[[2, 3], [4, 5]]],
            {},
            ops.random_vertical_flip(1),
            "which of the keypoints in 'k' are twins",
        ),
        ([[[2, 3], [4, 5]]], {"flip_idx": [0]}, ops.random_vertical_flip(1), "is for 1 keypoints"),
        ([[[2, 3]]], {}, ops.pad(2, padding_mode="reflect"), "would have no keypoints"),
        ([[2, 3]], {}, ops.pad(2), r"\[N, K, 2 or 3\]"),
        ([[[0.2, 0.3], [0.4, 0.5]]], {}, ops.pad(2), "normalized=True"),
        ([[[20, 30]]], {"normalized": True}, ops.pad(2), "no share"),
    ],
)
def test_keypoints_that_cannot_move_are_refused(points, options, then, message):
    data = single(image=np.zeros((8, 8, 3), np.uint8), k=np.array(points))
    with pytest.raises((ValueError, fl.SampleError), match=message):
        data.map(ops.annotate(keypoints="k", **options), then)[0]


FORMS = {
    ("xyxy", False): [20, 10, 60, 40],
    ("xywh", False): [20, 10, 40, 30],
    ("cxcywh", False): [40, 25, 40, 30],
    ("xyxy", True): [0.1, 0.1, 0.3, 0.4],
    ("xywh", True): [0.1, 0.1, 0.2, 0.3],
    ("cxcywh", True): [0.2, 0.25, 0.2, 0.3],
}


@pytest.mark.parametrize("form", FORMS)
def test_boxes_keep_their_format_until_they_are_converted(form):
    boxes, point = np.array([FORMS[form]], float), (0.5, 0.25) if form[1] else (100, 25)
    data = single(image=np.zeros((100, 200, 3), np.uint8), b=boxes, k=np.array([[point]])).map(
        ops.annotate(boxes="b", keypoints="k", format=form[0], normalized=form[1])
    )
    there_and_back = data.map(ops.pad(50), lambda sample: sample, ops.center_crop((100, 200)))[0]
    np.testing.assert_allclose(there_and_back["b"], boxes, atol=1e-5)
    for (name, normalized), wanted in FORMS.items():
        sample = data.map(
            ops.to_tensor(), ops.convert_bounding_box_format(name, normalized=normalized)
        )[0]
        np.testing.assert_allclose(sample["b"], [wanted], atol=1e-5)
        np.testing.assert_allclose(sample["k"], [[(0.5, 0.25) if normalized else (100, 25)]])


def test_a_format_holds_for_every_sample_and_part(scenes):
    convert = ops.convert_bounding_box_format("xywh")
    with pytest.raises(ValueError, match="every sample needs"):
        ops.random_apply([convert])
    with pytest.raises(ValueError, match="not alike"):
        fl.concat([scenes, scenes.map(convert)])
    with pytest.raises(ValueError, match="corners in pixels"):
        scenes.map(ops.resize((300, 300)), convert, ops.match_anchors())


@pytest.mark.parametrize(
    ("options", "shape", "corner", "inner"),
    [
        ({}, (256, 256), (45, 0), (165, 256)),
        ({"stride": 32}, (192, 256), (13, 0), (165, 256)),
        ({"scaleup": False}, (256, 256), (83, 58), (90, 140)),
        ({"center": False}, (256, 256), (0, 0), (165, 256)),
    ],
)
def test_a_letterbox_is_a_resize_in_grey(scenes, options, shape, corner, inner):
    wanted = Image.new("RGB", shape[::-1], (114,) * 3)
    wanted.paste(
        Image.fromarray(scenes[2]["image"]).resize(inner[::-1], Image.BILINEAR), corner[::-1]
    )
    np.testing.assert_array_equal(scenes.map(ops.letterbox(256, **options))[2]["image"], wanted)
    check_boxes(scenes.map(ops.letterbox(256, interpolation="nearest", **options))[2])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_pad_is_numpys(mode):
    image = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    padded = fl.arrays(image=image[None]).map(ops.pad((1, 2, 3, 4), padding_mode=mode))
    assert "uint8[11, 11, 3]" in padded.explain()
    np.testing.assert_array_equal(padded[0]["image"], np.pad(image, [(2, 4), (1, 3), (0, 0)], mode))


def jittered(image, turn, saturation, value):
    op = ops.hsv_jitter((turn,) * 2, (saturation,) * 2, (value,) * 2)
    return fl.arrays(image=image[None]).map(op)[0]["image"]


@pytest.mark.parametrize(
    "change", [(0, 1, 1), (0.015, 1.7, 1.4), (-0.3, 0.3, 0.6), (0.5, 3.9, 3.9)]
)
def test_hsv_jitter_is_within_a_level_of_exact(change):
    image = np.random.default_rng(0).integers(0, 256, (41, 37, 3), np.uint8)
    image[:8] = image[:8] // 128 * 255
    image[8:16] //= 64

    def exact(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel / 255)
        gained = min(saturation * change[1], 1), min(value * change[2], 1)
        return colorsys.hsv_to_rgb((hue + change[0]) % 1, *gained)

    np.testing.assert_allclose(
        jittered(image, *change), 255 * np.apply_along_axis(exact, 2, image), atol=0.7
    )
    grey = image[..., 0]
    np.testing.assert_allclose(
        jittered(grey, *change), (grey * float(change[2])).clip(0, 255), atol=0.7
    )


def test_show_draws_boxes_and_visible_keypoints(scenes):
    data = scenes.select([0]).map(ops.center_crop((96, 80)))
    batch = fl.Loader(data.batch(1)).peek()
    drawn = fl.show(batch)
    left, top, _, _ = batch["boxes"][0][1].round().astype(int)
    x, y, _ = batch["keypoints"][0][0, 1].round().astype(int)
    assert drawn[top, left].tolist() == drawn[y, x].tolist() == [255, 0, 0]
    assert drawn[0, 0].tolist() == [0, 0, 1]
    np.testing.assert_array_equal(fl.show(batch, boxes=None, keypoints=None), batch["image"][0])
    shares = data.map(ops.convert_bounding_box_format("cxcywh", normalized=True))
    np.testing.assert_array_equal(
        fl.show(fl.Loader(shares.batch(1).map(ops.pad_boxes())).peek()), drawn
    )


@pytest.mark.frameworks
def test_hsv_jitter_is_near_yolos_tables_in_opencv():
    image, levels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), np.arange(256)
    table = np.dstack([(levels + 2) % 180, levels * 1.5, levels * 0.8]).clip(0, 255).astype("u1")
    wanted = cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
    errors = np.abs(jittered(image, 2 / 180, 1.5, 0.8) - wanted.astype(int))
    assert errors.mean() < 1.2 and errors.max() <= 6


@pytest.mark.frameworks
@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh"])
def test_moves_are_torchvisions(scenes, format):
    """Its flip takes x to width - 1 - x, and knows no twins."""
    data = scenes.map(ops.convert_bounding_box_format(tv_tensors.BoundingBoxFormat[format.upper()]))
    before, size = data[0], (96, 128)
    image, boxes, points = v2.Compose(
        [
            v2.Pad((3, 9, 1, 20), 7),
            v2.RandomAffine((20, 20)),
            v2.Resize((90, 200)),
            v2.RandomHorizontalFlip(1),
        ]
    )(
        Image.fromarray(before["image"]),
        tv_tensors.BoundingBoxes(
            before["boxes"].copy(), format=format, canvas_size=size, clamping_mode="hard"
        ),
        tv_tensors.KeyPoints(before["keypoints"][..., :2].copy(), canvas_size=size),
    )
    after = data.map(
        ops.pad((3, 9, 1, 20), 7),
        ops.random_affine((20, 20)),
        ops.resize((90, 200)),
        ops.random_horizontal_flip(1),
    )[0]
    np.testing.assert_array_equal(after["image"], image)
    np.testing.assert_allclose(after["boxes"], boxes, atol=1e-3)
    np.testing.assert_allclose(after["keypoints"][:, FLIP_IDX, :2] - (1, 0), points, atol=1e-3)
