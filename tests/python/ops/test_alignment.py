"""Images, masks and boxes move together, or the pipeline is refused with the remedy."""

import io
import json
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline import ops
from feedline._tools.cli import main

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 20, 28, 3), np.uint8)
BOXES = np.tile(np.float32([[2, 3, 9, 11]]), (24, 1, 1))
FLIP = ops.random_horizontal_flip()
PAIR = ("image", "target")

MOVES = [
    ops.center_crop(9),
    ops.resize(9),
    ops.random_shortest_size([9, 12]),
    ops.random_crop(9),
    ops.random_resized_crop(9),
    FLIP,
    ops.random_vertical_flip(),
    ops.random_rotation(30),
    ops.random_affine(10, translate=(0.2, 0.2)),
    ops.rand_augment(),
    ops.trivial_augment_wide(),
    ops.random_apply([ops.random_invert(), ops.compose([FLIP])]),
    ops.random_choice([ops.random_crop(9), ops.resize(9)]),
]
each_move = pytest.mark.parametrize("move", MOVES, ids=lambda move: move._node.name)


def samples(data, **options):
    return list(fl.Loader(data, threads=0, seed=3, **options))


def files(images, file_format="PNG"):
    made = [io.BytesIO() for _ in images]
    for image, file in zip(images, made, strict=True):
        Image.fromarray(image).save(file, file_format)
    return [file.getvalue() for file in made]


# ---- Several images


def test_a_second_image_is_decoded_into_a_field_of_its_own():
    data = fl.arrays(a=files(PIXELS), b=files(~PIXELS)).map(ops.decode_image(field="a"))
    sample = data.map(ops.decode_image(field="b", into="target"))[2]
    assert sample.keys() >= set(PAIR)
    assert "b" not in sample
    np.testing.assert_array_equal(sample["image"], PIXELS[2])
    np.testing.assert_array_equal(sample["target"], ~PIXELS[2])
    moved = fl.arrays(image=files(PIXELS)).map(ops.decode_image(into="photo"))[2]
    np.testing.assert_array_equal(moved["photo"], PIXELS[2])
    assert "image" not in moved


def test_decoding_overwrites_no_other_field():
    data = fl.arrays(image=files(PIXELS), b=files(~PIXELS))
    for before in data, data.map(ops.decode_image()):
        with pytest.raises(ValueError, match="overwrite the field 'image'.*into='b'"):
            before.map(ops.decode_image(field="b"))
    with pytest.raises(fl.SampleError, match="overwrite the field 'image'"):
        samples(data.map(dict, ops.decode_image(field="b")), on_error="skip")


def test_a_mask_follows_its_image_into_another_field():
    data = fl.arrays(image=files(PIXELS), mask=files(PIXELS[..., 0]))
    steps = ops.decode_mask(), ops.decode_image(into="photo"), ops.random_crop(9, field="photo")
    for sample in samples(data.map(*steps)):
        np.testing.assert_array_equal(sample["mask"], sample["photo"][..., 0])


@each_move
def test_together_gives_each_image_the_draws_of_one_alone(move):
    steps = [move, ops.color_jitter(0.4), ops.compose([FLIP, FLIP])]
    data = fl.arrays(image=PIXELS, target=~PIXELS).map(ops.together(steps, fields=PAIR))
    data = pickle.loads(pickle.dumps(data.map(ops.together([FLIP], fields=PAIR[::-1]))))
    for name, pixels in ("image", PIXELS), ("target", ~PIXELS):
        alone = samples(fl.arrays(image=pixels).map(*steps, FLIP))
        for ours, expected in zip(samples(data), alone, strict=True):
            np.testing.assert_array_equal(ours[name], expected["image"])


def test_together_decodes_in_one_pass_and_takes_masks_along():
    photos = files(PIXELS, "JPEG")
    levels = [np.asarray(Image.open(io.BytesIO(file)))[..., 0] for file in photos]
    steps = [ops.decode_image(), ops.random_crop(9), FLIP]
    data = fl.arrays(image=photos, target=photos, mask=np.stack(levels))
    data = data.map(ops.annotate(mask="mask"), ops.together(steps, fields=PAIR[::-1])).batch(24)
    assert data.explain().count("fused into one pass") == 2
    (batch,) = samples(data)
    np.testing.assert_array_equal(batch["target"], batch["image"])
    np.testing.assert_array_equal(batch["mask"], batch["image"][..., 0])


def test_images_of_two_sizes_are_flipped_together_but_not_cropped():
    data = fl.arrays(image=PIXELS, target=PIXELS.repeat(2, 1).repeat(2, 2))
    for sample in samples(data.map(ops.together([FLIP], fields=PAIR))):
        np.testing.assert_array_equal(sample["target"][::2, ::2], sample["image"])
    with pytest.raises(fl.SampleError, match="'target' is 56 x 40 pixels, but 'image' is 28 x 20"):
        data.map(ops.together([ops.random_crop(9)], fields=PAIR))[0]
    steps = [ops.resize((20, 28), "nearest"), ops.random_crop(8)]
    for sample in samples(data.map(ops.together(steps, fields=PAIR), ops.resize(4, "nearest"))):
        np.testing.assert_array_equal(sample["target"][1::2, 1::2], sample["image"])


BOTH = ops.together([FLIP], fields=PAIR)


@pytest.mark.parametrize(
    "steps",
    [
        [FLIP, ops.random_horizontal_flip(field="target")],
        [ops.random_crop(9), dict, ops.random_rotation(9, field="target")],
        [ops.random_apply([FLIP]), ops.random_apply([ops.center_crop(9, field="target")])],
        [BOTH, FLIP],
        [BOTH, ops.center_crop(9, field="target")],
        [FLIP, BOTH],
    ],
)
def test_two_images_are_not_moved_apart(steps):
    data = fl.arrays(image=PIXELS, target=PIXELS)
    with pytest.raises(ValueError, match=r"differently.*ops\.together.*independent="):
        data.map(*steps)
    assert len(samples(data.map(ops.annotate(independent="target"), *steps))) == 24


def test_a_new_name_does_not_hide_separate_draws():
    data = fl.arrays(image=PIXELS, b=files(PIXELS)).map(FLIP).rename(image="a")
    with pytest.raises(ValueError, match="on 'a' and random_horizontal_flip on 'image'"):
        data.map(ops.decode_image(field="b"), FLIP)
    data = fl.arrays(image=PIXELS, b=PIXELS[:, :9]).map(FLIP).keep("b").rename(b="c")
    assert samples(data.map(ops.random_horizontal_flip(field="c")))


def test_one_of_two_decoded_images_is_not_moved_alone():
    data = fl.arrays(image=files(PIXELS), edges=files(PIXELS)).map(ops.decode_image())
    second = ops.decode_image(field="edges", into="edges")
    for steps in (FLIP, second), (second, FLIP):
        with pytest.raises(fl.SampleError, match=r"'edges' seems to go with.*ops\.together"):
            data.map(*steps)[0]
        assert samples(data.map(ops.annotate(independent="edges"), *steps))
    assert samples(data.map(second, ops.resize(9)))
    assert samples(data.map(ops.views({"a": [FLIP], "image": []})))


def test_views_and_colours_draw_separately():
    data = fl.arrays(image=PIXELS).map(ops.views({"a": [FLIP], "b": [FLIP]}))
    data = data.map(*(ops.random_vertical_flip(field=name) for name in "ab"))
    assert any((sample["a"] != sample["b"]).any() for sample in samples(data))
    inverts = [ops.random_invert(field=name) for name in PAIR]
    data = fl.arrays(image=PIXELS, target=PIXELS).map(*inverts)
    assert any((sample["image"] != sample["target"]).any() for sample in samples(data))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ops.together([FLIP], fields=["a", "a"]), "'a' twice"),
        (lambda: ops.together([ops.resize(9, field="c")], fields=PAIR), "leave out field"),
        (lambda: ops.together([ops.decode_image(into="c")], fields=PAIR), "leave out into"),
        (lambda: ops.together([ops.random_iou_crop()], fields=PAIR), "needs boxes"),
        (lambda: ops.together([ops.mixup()], fields=PAIR), "only operations on"),
        (lambda: ops.together([BOTH], fields=PAIR), "cannot lie inside"),
        (lambda: ops.random_apply([BOTH]), "put it inside that"),
    ],
)
def test_what_together_cannot_hold(make, words):
    with pytest.raises(ValueError, match=words):
        make()


# ---- Masks and boxes


@each_move
def test_no_step_leaves_a_mask_behind(move):
    data = fl.arrays(image=PIXELS, mask=PIXELS[..., 0]).map(move)
    with pytest.raises(fl.SampleError, match=r"'mask' seems to go with 'image'.*ops\.annotate"):
        samples(data, on_error="skip")
    assert samples(data.keep("image"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("masks", PIXELS[0].T),
        ("segMask", PIXELS[0, ::2, ::2, 0]),
        ("seg.png", files(PIXELS[:1])[0]),
        ("segmentation", [[0, 0, 4, 0, 4, 4]]),
        ("gt_bboxes", BOXES[0]),
        ("boxes_xyxy", BOXES[0]),
        ("bbox", BOXES[0, 0]),
        ("BBox", [2, 3, 9, 11]),
        ("image/object/bbox/xmin", BOXES[0, :, 0]),
        ("xmin", 2),
        ("XMin", 2),
        ("x_min", 2.5),
        ("bbox_x1", 2),
        ("bbox", "[2, 3, 9.5, 11]"),
        ("ground_truth", PIXELS[0, ..., 0]),
        ("labelmap", PIXELS[0, ..., 0].tolist()),
        ("clean", PIXELS[0]),
        ("target", {"boxes": BOXES[0], "labels": [1]}),
        ("target", {"id": 1, "more": {"semantic": Image.fromarray(PIXELS[0])}}),
        ("objects", {"bbox": [[2, 3, 9, 11]]}),
        ("objects", [{"name": "cat", "bndbox": {"xmin": 2}}]),
        ("pair", (3, PIXELS[0, ..., 0])),
        ("keypoints", BOXES[0, :, :2]),
        ("label", PIXELS[0, ..., 0]),
        ("depth", np.float32(PIXELS[0, ..., 0])),
    ],
)
def test_a_field_that_seems_to_go_with_the_image_needs_a_word_from_the_caller(name, value):
    data = fl.from_python([{"image": PIXELS[0], name: value}])
    with pytest.raises(fl.SampleError, match=f"'{name}' seems to go with"):
        samples(data.map(FLIP, dict))
    marked = data.map(ops.annotate(independent=name)).rename({name: f"old {name}"})
    np.testing.assert_equal(samples(marked.map(FLIP))[0][f"old {name}"], value)


def test_other_fields_with_such_words_pass():
    sample = {
        "attention_mask": np.ones((2, 7), bool),
        "loss_mask": np.ones(7, bool),
        "has_mask": True,
        "mask": "surgical",
        "box_labels": np.arange(4),
        "landmark_id": 7,
        "landmark": 7,
        "inbox": BOXES[0],
        "label": np.eye(3),
        "target": {"kind": 1, "mask": None, "box_labels": [1, 2], "depth": 3},
        "text_mask": [1, 1, 0],
        "masks": ["cloth", "surgical"],
        "box": "shelf 12",
        "max_min": 2,
        "x1": 0.5,
        "x2": 0.5,
    }
    assert samples(fl.from_python([sample | {"image": PIXELS[0]}]).map(FLIP))


@pytest.mark.parametrize(
    ("inside", "part"),
    [
        ({"boxes": [[2, 3, 9, 11]]}, "boxes"),
        ({"id": 1, "objects": [{"name": "cat"}, {"bbox": [2, 3, 9, 11]}]}, "bbox"),
        ({"classes": PIXELS[0, ..., 0].tolist()}, "classes"),
        ({"text_mask": [1, 1, 0], "bbox": None, "size": [3, 4], "caption": "a box"}, None),
    ],
)
def test_a_shards_json_leaves_nothing_behind(tmp_path, inside, part):
    (tmp_path / "0.png").write_bytes(files(PIXELS[:1])[0])
    (tmp_path / "0.json").write_text(json.dumps(inside))
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name in "0.json", "0.png":
            tar.add(tmp_path / name, name)
    data = fl.webdataset(tmp_path / "a.tar").map(ops.decode_image(field="png"))
    if part:
        with pytest.raises(fl.SampleError, match=f"'{part}' in 'json' seems to go with 'image'"):
            data.map(FLIP)[0]
        data = data.map(ops.annotate(independent="json"))
    assert data.map(FLIP)[0]["json"] == inside


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("XMin,YMin,XMax,YMax", "2,3,9,11"),
        ("x_min,y_min,x_max,y_max", "2,3,9,11"),
        ("x1,y1,x2,y2", "2,3,9,11"),
        ("bbox", '"[2, 3, 9, 11]"'),
    ],
)
def test_a_manifests_boxes_are_not_left_behind(tmp_path, header, cells):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png")
    (tmp_path / "a.csv").write_text(f"path,label,{header}\na.png,1,{cells}\n")
    with pytest.raises(fl.SampleError, match=f"'{header.split(',')[0]}' seems to go with"):
        fl.manifest(tmp_path / "a.csv").map(ops.decode_image(), FLIP)[0]


@pytest.mark.parametrize("name", ["label", "semantic"])
def test_a_fixed_crop_leaves_nothing_of_the_images_size_behind(name):
    data = fl.arrays(image=PIXELS, **{name: PIXELS[..., 0]})
    with pytest.raises(fl.SampleError, match=f"center_crop: '{name}' seems to go with"):
        data.map(ops.resize(12), ops.center_crop(9))[0]
    sample = data.map(ops.center_crop(9), ops.center_crop(9, field=name))[0]
    np.testing.assert_array_equal(sample[name], sample["image"][..., 0])


def saved(pixels, file_format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return file.getvalue()


def test_a_mask_file_gives_its_own_labels_or_is_refused():
    def labels(file):
        return fl.arrays(image=files(PIXELS[:1]), mask=[file]).map(ops.decode_mask())[0]["mask"]

    mask = PIXELS[0, ..., 0] // 64
    for file_format in "PNG", "TIFF", "BMP", "PPM":
        np.testing.assert_array_equal(labels(saved(mask > 1, file_format)), mask > 1)
        np.testing.assert_array_equal(labels(saved(mask, file_format)), mask)
    header = b"P5 %d %d 3\n" % mask.shape[::-1]
    np.testing.assert_array_equal(labels(header + mask.tobytes()), mask)
    with pytest.raises(fl.SampleError, match="it is a JPEG.*Use the mask's PNG"):
        labels(saved(mask, "JPEG"))


@pytest.mark.parametrize(("scale", "result"), [(1 / 255, "black"), (99, "white")])
def test_float_grey_that_holds_no_levels_is_not_made_blank(scale, result):
    values = PIXELS[0, ..., 0] * np.float32(scale)
    data = fl.arrays(image=[saved(values, "TIFF")])
    with pytest.raises(fl.SampleError, match=f"would be {result}.*'unchanged'"):
        data.map(ops.decode_image())[0]
    kept = data.map(ops.decode_image("unchanged"))[0]["image"]
    np.testing.assert_array_equal(kept[..., 0], values)


def test_a_mask_may_take_the_same_fixed_steps_as_its_image():
    data = fl.arrays(image=PIXELS, mask=PIXELS[..., 0])
    crops = [ops.center_crop(9), ops.center_crop(9, field="mask")]
    for steps in crops, crops[::-1]:
        sample = data.map(*steps)[0]
        np.testing.assert_array_equal(sample["mask"], sample["image"][..., 0])
    with pytest.raises(fl.SampleError, match="'mask' seems to go with 'image'"):
        data.map(ops.random_crop(9), crops[1])[0]
    with pytest.raises(fl.SampleError, match="center_crop: 'mask' seems to go with 'image'"):
        data.map(ops.resize(12), crops[0], ops.resize((9, 9), "nearest", field="mask"))[0]
    with pytest.raises(ValueError, match="would be blended.*'nearest'"):
        data.map(ops.resize(9), ops.resize(9, field="mask"))
    with pytest.raises(fl.SampleError, match="'image' seems to go with 'mask'"):
        data.map(ops.random_crop(9, field="mask"))[0]


def test_a_mask_is_not_moved_twice_blended_or_marked_late():
    data = fl.arrays(image=PIXELS, mask=PIXELS[..., 0], rects=BOXES)
    with pytest.raises(ValueError, match="moves with 'image' already"):
        data.map(ops.annotate(mask="mask"), ops.random_horizontal_flip(field="mask"))
    with pytest.raises(ValueError, match="would be blended"):
        data.map(ops.together([ops.resize(9)], fields=["image", "mask"]))
    with pytest.raises(ValueError, match="'rects' has missed the random operations"):
        data.keep("image", "rects").map(FLIP, ops.annotate(boxes="rects"))


def test_mixes_leave_no_second_image_behind():
    Image.fromarray(PIXELS[0]).save(file := io.BytesIO(), "PNG")
    data = fl.from_python([dict.fromkeys(PAIR, file.getvalue()) | {"label": 0}] * 4)
    data = data.map(ops.decode_image(), ops.decode_image(field="target", into="target"))
    mix = ops.cutmix(num_classes=2)
    with pytest.raises(ValueError, match="'target' goes together with 'image'"):
        data.batch(4).map(mix)
    assert samples(data.map(ops.annotate(independent="target")).batch(4).map(mix))
    assert samples(data.keep("image", "label").batch(4).map(mix))
    renamed = data.map(lambda sample: {"x": sample["image"], "label": 0})
    assert samples(renamed.batch(4).map(ops.cutmix(num_classes=2, field="x")))


def test_views_and_mixes_leave_no_mask_behind():
    data = fl.arrays(image=PIXELS, mask=PIXELS[..., 0], label=np.zeros(24, int))
    with pytest.raises(fl.SampleError, match="'mask' seems to go with 'a'"):
        data.map(ops.views({"a": [FLIP]}))[0]
    mix = ops.cutmix(num_classes=2)
    with pytest.raises(ValueError, match="'mask' seems to describe"):
        samples(data.batch(4).map(mix))
    assert samples(data.map(ops.annotate(independent="mask")).batch(4).map(mix))


def test_boxes_are_corners_in_pixels():
    def marked(*boxes):
        return fl.arrays(image=PIXELS[:1], boxes=np.float32([boxes])).map(
            ops.annotate(boxes="boxes")
        )

    with pytest.raises(fl.SampleError, match="shares of the image's sides"):
        samples(marked([0.5, 0.5, 0.2, 0.3], [0, 0, 1, 1.001]), on_error="skip")
    with pytest.raises(fl.SampleError, match="shares of the image's sides"):
        marked([2, 3, 9, 11]).map(lambda s: s | {"boxes": s["boxes"] / 28}, ops.resize(9))[0]
    with pytest.raises(fl.SampleError, match="2 of the 3 boxes.*a width and a height"):
        marked([12, 3, 4, 5], [1, 9, 4, 5], [1, 1, 4, 5])[0]
    with pytest.raises(fl.SampleError, match="the one box.*a width and a height"):
        marked([12, 3, 4, 5])[0]
    with pytest.raises(fl.SampleError, match="shares of the image's sides"):
        marked([0.7, 0.6, 0.7 + 0.5, 0.6 + 0.6])[0]
    assert len(marked([0, 0, 0.5, 0.7], [0, 0, 0, 0]).map(FLIP)[0]["boxes"]) == 2
    assert len(marked([0.2, 0.2, 0.5, 0.7], [2, 3, 9, 11]).map(FLIP)[0]["boxes"]) == 2


def test_a_box_on_the_edge_outlasts_resizing_and_sanitizing():
    rows = [
        {"image": np.zeros((9, width), np.uint8), "boxes": np.float32([[1, -0.01, width, 9]])}
        for width in range(200, 400)
    ]
    steps = ops.resize((30, 300)), FLIP, ops.sanitize_bounding_boxes()
    for sample in samples(fl.from_python(rows).map(ops.annotate(boxes="boxes"), *steps)):
        (box,) = sample["boxes"]
        assert 0 <= box.min() < box.max() <= 300


def test_anchors_are_not_matched_at_another_size():
    data = fl.arrays(image=PIXELS, boxes=BOXES, labels=np.ones((24, 1), int))
    for before in data, data.map(ops.annotate(boxes="boxes"), dict):
        with pytest.raises(fl.SampleError, match=r"for images of \[300, 300\]"):
            before.map(ops.match_anchors())[0]


def test_the_commands_leave_no_boxes_behind(tmp_path, capsys):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png")
    manifest = tmp_path / "boxes.csv"
    manifest.write_text("path,label,xmin,ymin,xmax,ymax\na.png,1,2,3,9,11\n")
    assert main(["bench", str(manifest), "--epochs", "1"]) == 0
    assert main(["pack", str(manifest), str(tmp_path / "whole")]) == 0
    assert main(["pack", str(manifest), str(tmp_path / "small"), "--resize", "8"]) != 0
    assert "'xmin' seems to hold places" in capsys.readouterr().err
