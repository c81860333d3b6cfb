"""Boxes and masks under the operations, against torchvision v2."""

import importlib.util
import itertools
import math
from pathlib import Path

import coco_files
import numpy as np
import pytest
from frameworks import optional

import feedline as fl
from feedline import ops

torch = optional("torch")
tv_tensors = optional("torchvision.tv_tensors")
box_ops = optional("torchvision.ops")
v2 = optional("torchvision.transforms.v2")

SIZES = [(64, 48), (40, 30), (37, 70), (50, 50), (90, 33), (33, 41)]
NORMALIZE = ops.normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
MARK = ops.annotate(boxes="boxes", per_box="labels", masks="masks", mask="mask")


pytestmark = pytest.mark.usefixtures("one_torch_thread")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return coco_files.write(tmp_path_factory.mktemp("coco"), coco_files.document(SIZES))


@pytest.fixture(scope="module")
def coco(files):
    return fl.coco(*files, masks=True).map(ops.decode_image())


def scene(copies=1, width=83, height=61, boxes=None):
    """The image's first two channels say where each pixel was."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:height, :width]
    boxes = boxes or [[3.5, 4.25, 40, 30], [30, 20, 83, 61], [60.1, 5.2, 70.3, 15.4]]
    masks = np.zeros((len(boxes), height, width), np.uint8)
    for mask, box in zip(masks, np.nan_to_num(boxes).clip(0).astype(int), strict=True):
        mask[box[1] : box[3], box[0] : box[2]] = 1
    fields = {
        "image": np.stack([x, y, x ^ y], -1).astype(np.uint8),
        "boxes": np.array(boxes, np.float32),
        "labels": np.arange(1, len(boxes) + 1),
        "masks": masks * (rng.random(masks.shape) < 0.7),
        "mask": rng.integers(0, 1000, (height, width), np.int32),
    }
    return fl.arrays(**{name: value[None] for name, value in fields.items()}).select([0] * copies)


def for_torchvision(sample):
    size = sample["image"].shape[:2]
    return {
        "image": tv_tensors.Image(sample["image"].transpose(2, 0, 1)),
        "boxes": tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=size),
        "labels": torch.from_numpy(sample["labels"]),
    } | {name: tv_tensors.Mask(sample[name]) for name in ("masks", "mask") if name in sample}


def assert_same(sample, expected, levels=0):
    np.testing.assert_allclose(sample["boxes"], expected["boxes"], atol=1e-4)
    for name in expected.keys() - {"boxes", "image"}:
        np.testing.assert_array_equal(sample[name], expected[name].numpy(), strict=True)
    pixels = expected["image"].permute(1, 2, 0).numpy()
    np.testing.assert_allclose(sample["image"].astype(int), pixels, atol=levels, rtol=0)


def center_crop(size):
    """Where CenterCrop pads by an odd amount, its boxes miss its own pixels by one. This pads them
    all as it pads the pixels."""

    def crop(sample):
        sides = zip(size, sample["image"].shape[1:], strict=True)
        rows, columns = (max(wanted - side, 0) for wanted, side in sides)
        padding = columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2
        return v2.CenterCrop(size)(v2.Pad(padding)(sample) if rows or columns else sample)

    return ops.center_crop(size), crop


PAIRS = {
    "enlarge": (ops.resize((122, 200)), v2.Resize((122, 200))),
    "shrink": (ops.resize((23, 47)), v2.Resize((23, 47))),
    "shorter": (ops.resize(50, max_size=60), v2.Resize(50, max_size=60)),
    "shortest": (ops.random_shortest_size(70, 90), v2.RandomShortestSize(70, 90)),
    "crop": center_crop((20, 33)),
    "padded": center_crop((70, 40)),
    "mirror": (ops.random_horizontal_flip(1), v2.RandomHorizontalFlip(1)),
    "upend": (ops.random_vertical_flip(1), v2.RandomVerticalFlip(1)),
    # Without the clamp, torchvision drops a box that a resize rounds past the edge.
    "sanitize": (
        ops.sanitize_bounding_boxes(8),
        v2.Compose([v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes(8)]),
    ),
}


@pytest.mark.frameworks
def test_any_three_steps_equal_torchvision():
    data = scene().map(MARK)
    start = for_torchvision(data[0])
    for names in itertools.product(PAIRS, repeat=3):
        expected = v2.Compose([PAIRS[name][1] for name in names])(start)
        assert_same(data.map(*(PAIRS[name][0] for name in names))[0], expected, levels=4)


def test_a_vertical_flip_is_fused_and_changes_no_level(coco):
    steps = [ops.random_vertical_flip(), ops.random_crop(25), ops.resize(31), PAIRS["upend"][0]]
    fused, apart = coco.map(*steps, NORMALIZE), coco
    for step in [*steps, NORMALIZE]:
        apart = apart.map(lambda sample: sample, step)
    assert fused.explain().count("fused") == 1
    for first, second in zip(fused, apart, strict=True):
        for name in first:
            np.testing.assert_array_equal(first[name], second[name], strict=True)


@pytest.mark.frameworks
def test_random_crops_equal_torchvision_at_the_same_place():
    data = scene(20).map(MARK)
    start = for_torchvision(data[0])
    for sample in data.map(ops.random_crop((50, 70), padding=(9, 20), fill=255)):
        y, x = np.argwhere(sample["image"][..., 0] < 255)[0]
        left, top = sample["image"][y, x, :2] - (x, y)
        place = int(top), int(left), 50, 70
        expected = {name: v2.functional.crop(start[name], *place) for name in ("boxes", "masks")}
        np.testing.assert_allclose(sample["boxes"], expected["boxes"], atol=1e-4)
        np.testing.assert_array_equal(sample["masks"], expected["masks"])
    for sample in data.map(ops.random_resized_crop((130, 170), interpolation="nearest")):
        (left, top), (right, bottom) = sample["image"][[0, -1], [0, -1], :2].tolist()
        place = top, left, bottom + 1 - top, right + 1 - left
        expected = {
            name: v2.functional.resized_crop(value, *place, [130, 170])
            for name, value in start.items()
            if name != "labels"
        }
        np.testing.assert_allclose(sample["boxes"], expected["boxes"], atol=1e-4)
        np.testing.assert_array_equal(sample["mask"], expected["mask"])


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_other_padding_modes_take_masks_but_not_boxes(mode):
    crop = ops.random_crop((81, 103), padding=10, padding_mode=mode)
    padded = scene().keep("image", "masks").map(ops.annotate(masks="masks"), crop)[0]["masks"]
    np.testing.assert_array_equal(padded, np.pad(scene()[0]["masks"], [(0,), (10,), (10,)], mode))
    with pytest.raises(fl.SampleError, match="objects that would have no box"):
        scene().map(MARK, crop)[0]


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("random_rotation", v2.RandomRotation),
        ("random_affine", v2.RandomAffine),
    ],
)
def test_warps_move_boxes_and_masks(ours, theirs):
    options = {"scale": (0.8, 0.8), "shear": (9, 9)} if ours == "random_affine" else {}
    data = scene().keep("image", "boxes", "labels", "masks")
    data = data.map(ops.annotate(boxes="boxes", per_box="labels", masks="masks"))
    steps = [
        PAIRS["mirror"],
        (getattr(ops, ours)((31, 31), **options), theirs((31, 31), **options)),
    ]
    steps.append(PAIRS["crop"])
    sample = data.map(*(step[0] for step in steps))[0]
    expected = v2.Compose([step[1] for step in steps])(for_torchvision(data[0]))
    np.testing.assert_allclose(sample["boxes"], expected["boxes"], atol=1e-3)
    assert sample["masks"].any()
    assert (sample["masks"] != expected["masks"].numpy()).mean() < 0.002  # ties in float32


def gap(first, second):
    """Kolmogorov and Smirnov's statistic."""
    values = np.union1d(first, second)
    shares = [np.sort(each).searchsorted(values, "right") / len(each) for each in (first, second)]
    return np.abs(shares[0] - shares[1]).max()


@pytest.mark.frameworks
def test_iou_crops_equal_torchvision_and_have_its_distribution():
    options = {"sampler_options": [0, 0.3, 0.5, 1], "trials": 8}
    data, reference = scene(3000).map(MARK), v2.RandomIoUCrop(**options)
    start, ours = for_torchvision(data[0]), []
    centers = (start["boxes"][:, :2] + start["boxes"][:, 2:]) / 2
    for index, sample in enumerate(data.map(ops.random_iou_crop(**options))):
        (left, top), (height, width) = sample["image"][0, 0, :2].tolist(), sample["image"].shape[:2]
        ours.append((left, top, width, height))
        if index < 30:
            corner = torch.tensor([left, top])
            inside = ((centers > corner) & (centers < corner + torch.tensor([width, height]))).all(
                1
            )
            params = {"top": top, "left": left, "height": height, "width": width}
            params["is_within_crop_area"] = inside
            moved = {name: start[name] for name in start if name != "labels"}
            assert_same(sample, {name: reference.transform(moved[name], params) for name in moved})
    torch.manual_seed(0)
    whole = {"left": 0, "top": 0, "width": 83, "height": 61}
    drawn = [reference.make_params([start["image"], start["boxes"]]) or whole for _ in range(1000)]
    for column, name in enumerate(whole):
        assert gap(np.array(ours)[:, column], [each[name] for each in drawn]) < 0.07


def test_an_iou_crop_that_cannot_be_found_leaves_the_image(coco):
    data = coco.map(ops.random_iou_crop(0.01, 0.05, sampler_options=[0.99]))
    assert [each["image"].shape[1::-1] for each in data] == SIZES


def test_sides_and_flips_are_drawn_evenly():
    data = scene(900, 4, 4).keep("image")
    steps = ops.random_vertical_flip(0.3), ops.random_shortest_size([4, 8, 12], None, "nearest")
    images = [sample["image"] for sample in data.map(*steps)]
    counts = np.unique([len(image) for image in images], return_counts=True)
    assert counts[0].tolist() == [4, 8, 12]
    assert np.abs(counts[1] - 300).max() < 50
    assert abs(np.mean([image[0, 0, 1] == 3 for image in images]) - 0.3) < 0.05


@pytest.mark.frameworks
def test_sanitizing_equals_torchvision_and_is_counted(coco):
    boxes = [[0, 0, 83, 61], [5, 5, 5.9, 20], [-1, 0, 9, 9], [9, 9, 5, 5], [0, 0, 84, 9]]
    data = scene(boxes=[*boxes, [1, 1, 3, 3], [0, 0, math.nan, 9], [1, 1, 3, 4]]).map(MARK)
    sample = data.map(ops.sanitize_bounding_boxes(1, 5))[0]
    assert_same(sample, v2.SanitizeBoundingBoxes(1, 5)(for_torchvision(data[0])))
    assert sample["labels"].tolist() == [1, 8]

    data = coco.map(NORMALIZE, ops.sanitize_bounding_boxes(without="iscrowd"))
    data = data.keep("masks").batch(len(coco))
    with fl.Loader(data, threads=0) as loader:
        (batch,) = loader
        dropped = loader.stats()["stages"]["transform"]["dropped_boxes"]
    assert dropped == sum(sample["iscrowd"].sum() for sample in coco) > 0
    for masks, sample in zip(batch["masks"], coco, strict=True):
        np.testing.assert_array_equal(masks, sample["masks"][sample["iscrowd"] == 0])


# ---- Roles


def test_a_name_alone_gives_no_role():
    names, steps = ("boxes", "masks", "mask"), (ops.resize(20), ops.random_horizontal_flip(1))
    with pytest.raises(fl.SampleError, match="'boxes' seems to go with 'image'"):
        scene().map(*steps)[0]
    moved = scene().map(ops.annotate(independent=names), *steps)[0]
    for name in names:
        np.testing.assert_array_equal(moved[name], scene()[0][name])
    with pytest.raises(fl.SampleError, match=r"ops\.annotate"):
        scene().map(ops.random_iou_crop())[0]


def test_roles_outlast_renaming_python_steps_and_the_cache(files, coco):
    def run(data, field="image"):
        return next(iter(fl.Loader(data.map(ops.resize((70, 90), field=field)).batch(6))))

    expected = run(coco)
    encoded = fl.coco(*files, masks=True).rename(image="jpg").map(ops.decode_image(field="jpg"))
    changed = encoded.map(lambda sample: sample | {"boxes": sample["boxes"].astype(np.float64)})
    batch = run(changed.rename(image="photo", boxes="a", masks="boxes"), "photo")
    cached = coco.cache()
    for boxes, masks in [
        (batch["a"], batch["boxes"]),
        *((each["boxes"], each["masks"]) for each in (run(cached), run(cached))),
    ]:
        for ours, theirs in zip(boxes + masks, expected["boxes"] + expected["masks"], strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("between", ["nothing", "cache", "function", "rename"])
def test_masks_and_boxes_follow_the_pixels_through_nested_operations(between):
    """The mask is a channel of the image, and each box has a mask of its inside."""
    boxes = np.float32([[[4, 4, 30, 20], [10, 8, 14, 12], [20, 14, 40, 30]]])
    masks = np.zeros((1, 3, 30, 40), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks[0], boxes[0].astype(int), strict=True):
        mask[top:bottom, left:right] = 1
    levels = np.random.default_rng(0).integers(1, 256, (1, 30, 40), np.uint8)
    image = np.stack([levels, *masks.swapaxes(0, 1)], -1)
    data = fl.arrays(image=image, boxes=boxes, masks=masks, mask=levels, labels=[[1, 2, 3]])
    data = data.map(MARK, ops.center_crop((28, 36)))
    data = {
        "nothing": data,
        "cache": data.cache(store="memory"),
        "function": data.map(dict),
        "rename": data.rename(image="photo", mask="a").rename(photo="image", a="mask"),
    }[between]
    branches = [
        ops.compose(
            [
                ops.random_vertical_flip(),
                ops.random_crop(20, pad_if_needed=True),
                ops.sanitize_bounding_boxes(),
            ]
        ),
        ops.random_rotation((45, 45), expand=True),
        ops.random_affine((90, 90), scale=(2, 2)),
        ops.random_apply([ops.random_iou_crop(), ops.sanitize_bounding_boxes(2)], 0.8),
        ops.compose([]),
    ]
    steps = ops.random_choice(branches), ops.random_horizontal_flip(), ops.random_choice(branches)
    data = data.map(*steps, ops.sanitize_bounding_boxes()).select([0] * 150)
    samples = list(fl.Loader(data, threads=0))
    assert {len(sample["boxes"]) for sample in samples} >= {1, 2, 3}
    for sample in samples:
        planes = sample["image"].transpose(2, 0, 1)
        np.testing.assert_array_equal(sample["mask"], planes[0])
        np.testing.assert_array_equal(sample["masks"], planes[sample["labels"]])
        for box, mask in zip(sample["boxes"], sample["masks"], strict=True):
            centers = np.argwhere(mask)[:, ::-1] + 0.5
            assert ((centers > box[:2] - 2) & (centers < box[2:] + 2)).all()


def test_boxes_are_never_left_behind_in_silence(coco):
    renamed = coco.map(lambda sample: {"photo": sample["image"], "boxes": sample["boxes"]})
    with pytest.raises(fl.SampleError, match="'boxes' goes with 'image', which is gone"):
        renamed.map(ops.resize(9, field="photo"))[0]
    with pytest.raises(ValueError, match="'boxes' goes with the image in one part"):
        fl.concat([scene(), scene().map(MARK)])
    shortened = coco.map(lambda sample: sample | {"labels": sample["labels"][1:]})
    with pytest.raises(fl.SampleError, match=r"there are \d boxes, but 'labels' is"):
        shortened.map(ops.sanitize_bounding_boxes())[0]


# ---- Anchors


def mlperf_anchors():
    scales, boxes = [21, 45, 99, 153, 207, 261, 315], []
    maps = zip([38, 19, 10, 5, 3, 1], [8, 16, 32, 64, 100, 300], [1, 2, 2, 2, 1, 1], strict=True)
    for index, (cells, step, ratios) in enumerate(maps):
        side, larger = scales[index] / 300, math.sqrt(scales[index] * scales[index + 1]) / 300
        shapes = [(side, side), (larger, larger)]
        for root in math.sqrt(2), math.sqrt(3):
            shapes += [(side * root, side / root), (side / root, side * root)]
        centers = (np.arange(cells) + 0.5) * step / 300
        boxes += [
            (x, y, *each) for each in shapes[: 2 + 2 * ratios] for y in centers for x in centers
        ]
    return box_ops.box_convert(torch.tensor(boxes).float().clamp(0, 1), "cxcywh", "xyxy")


@pytest.mark.frameworks
@pytest.mark.parametrize("is_preset", [True, False])
def test_anchors_are_matched_by_the_rule_of_ssd(coco, is_preset):
    anchors = torch.from_numpy(fl.ssd300_anchors())
    torch.testing.assert_close(anchors, mlperf_anchors(), atol=1e-7, rtol=0)
    size, threshold, step = (300, 300), 0.5, ops.match_anchors()
    if not is_preset:
        anchors, size, threshold = anchors[::7], (40, 64), 0.3
        step = ops.match_anchors(anchors, size=size, threshold=threshold)
    for sample in coco.select([*range(6)] * 2).map(ops.random_iou_crop(), ops.resize(size), step):
        boxes = torch.from_numpy(sample["boxes"]) / torch.tensor(size[::-1] * 2)
        is_real = boxes.any(1)
        boxes, labels = boxes[is_real], torch.from_numpy(sample["labels"])[is_real]
        expected, names = anchors.clone(), torch.zeros(len(anchors), dtype=torch.int64)
        if len(boxes):
            overlaps = box_ops.box_iou(boxes, anchors)
            best, matches = overlaps.max(0)
            for index, anchor in enumerate(overlaps.argmax(1)):
                best[anchor], matches[anchor] = 2, index
            chosen = best > threshold
            expected[chosen], names[chosen] = boxes[matches[chosen]], labels[matches[chosen]]
        assert sample["anchor_labels"].tolist() == names.tolist()
        expected = box_ops.box_convert(expected, "xyxy", "cxcywh")
        np.testing.assert_allclose(sample["anchor_boxes"], expected, atol=1e-6)


def test_matching_refuses_another_size_and_the_label_of_the_background(files, coco):
    with pytest.raises(ValueError, match=r"it is for images of \[300, 300\]"):
        coco.map(ops.match_anchors())
    with pytest.raises(ValueError, match="anchor 0 has no area"):
        ops.match_anchors([[0.5, 0.5, 0.1, 0.1]])
    steps = ops.decode_image(), ops.resize((300, 300)), ops.match_anchors()
    with pytest.raises(fl.SampleError, match="number the classes from 1"):
        list(fl.coco(*files, first_label=0).map(*steps))


def test_matching_checks_the_image_that_the_boxes_go_with():
    def matched(photo_side, other_side):
        data = fl.arrays(
            photo=np.zeros((1, photo_side, photo_side, 3), np.uint8),
            image=np.zeros((1, other_side, other_side, 3), np.uint8),
            boxes=np.float32([[[2, 3, 20, 30]]]),
            labels=np.int64([[1]]),
        )
        data = data.map(ops.annotate(boxes="boxes", per_box="labels", image="photo"))
        return data.map(dict).map(ops.match_anchors(size=30))[0]

    assert matched(30, 40)["anchor_labels"].any()
    with pytest.raises(fl.SampleError, match=r"images of \[30, 30\], but 'photo' is"):
        matched(40, 30)


def test_nothing_moves_after_the_anchors_are_matched(coco):
    matched = coco.map(ops.resize((30, 30)), ops.match_anchors(size=30))
    for data in matched, matched.keep("image", "anchor_boxes"):
        with pytest.raises(fl.SampleError, match="put this operation before match_anchors"):
            data.map(ops.random_horizontal_flip(1))[0]
    data = matched.map(ops.color_jitter(0.5), NORMALIZE).batch(6)
    batch = fl.Loader(data.map(ops.pad_images(), ops.pad_boxes())).peek()
    assert batch["anchor_boxes"].shape == (6, 8732, 4)


# ---- Batches


def padded(array, shape, fill=0):
    gaps = [(0, wanted - side) for wanted, side in zip(shape, array.shape, strict=True)]
    return np.pad(array, gaps, constant_values=fill)


@pytest.mark.parametrize(
    "convert", [None, NORMALIZE, ops.to_tensor("float16", "hwc"), ops.to_tensor("float16")]
)
def test_images_and_masks_are_padded_to_a_multiple(coco, convert):
    data = coco.map(ops.resize(150))
    converted = data.map(convert) if convert else data
    layout = "hwc" if "hwc" in repr(convert) else None
    for batches in (
        data.batch(4).map(ops.pad_images(32, convert)),
        converted.batch(4).map(ops.pad_images(32, layout=layout)),
    ):
        for batch in list(fl.Loader(batches, threads=2)) * 2:
            frame = (-(-batch["image_size"].max(0) // 32) * 32).tolist()
            for index, row in enumerate(batch["__id__"]):
                sample, image = converted[row], batch["image"][index]
                assert batch["image_size"][index].tolist() == list(data[row]["image"].shape[:2])
                assert list(image.shape) in ([3, *frame], [*frame, 3])
                np.testing.assert_array_equal(image, padded(sample["image"], image.shape))
                masks = padded(sample["masks"], [len(sample["boxes"]), *frame])
                np.testing.assert_array_equal(batch["masks"][index], masks, strict=True)
                np.testing.assert_array_equal(batch["boxes"][index], sample["boxes"])


def test_images_of_one_size_are_padded_too_and_a_mask_with_its_fill():
    data = scene(2).map(ops.annotate(mask="mask", fill=255)).batch(2).map(ops.pad_images(16))
    batch, sample = fl.Loader(data).peek(), scene()[0]
    np.testing.assert_array_equal(batch["image"][1], padded(sample["image"], (64, 96, 3)))
    np.testing.assert_array_equal(batch["mask"][1], padded(sample["mask"], (64, 96), 255))


@pytest.mark.parametrize("size", [None, 7])
def test_boxes_and_their_companions_are_padded_with_counts(coco, size):
    batch = fl.Loader(coco.batch(6).map(ops.pad_images(1), ops.pad_boxes(size))).peek()
    counts = [len(sample["boxes"]) for sample in coco]
    assert batch["box_count"].tolist() == counts
    assert batch["masks"].shape == (6, size or max(counts), 70, 90)
    for name in "boxes", "labels", "iscrowd", "masks":
        expected = [padded(sample[name], batch[name].shape[1:]) for sample in coco]
        np.testing.assert_array_equal(batch[name], np.stack(expected), strict=True)


def test_padding_never_cuts_anything_off(coco):
    with pytest.raises(fl.SampleError, match=r"it has \d boxes, and size is 1"):
        fl.Loader(coco.batch(6).map(ops.pad_images(), ops.pad_boxes(1))).peek()
    with pytest.raises(ValueError, match="put it before pad_boxes"):
        coco.batch(6).map(ops.pad_boxes(), ops.pad_images())


# ---- Devices and examples


@pytest.mark.frameworks
@pytest.mark.parametrize("offload", ["normalize", "decode"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_offloading_moves_the_boxes_or_is_refused(files, offload, is_mixed):
    data = fl.coco(*files, masks=True).filter(lambda sample: len(sample["boxes"]) > 0)
    data = data.map(
        ops.decode_image(),
        ops.random_iou_crop(),
        ops.sanitize_bounding_boxes(),
        ops.random_shortest_size([40, 50]),
        ops.random_crop(36),
        ops.random_vertical_flip(),
        ops.random_horizontal_flip(),
        NORMALIZE,
    )
    mixed = fl.mix([data, data.select([0, 1])], [0.5, 0.5])
    batches = mixed.batch(5) if is_mixed else data.shuffle().batch(5, group_by="aspect_ratio")
    batches = batches.map(ops.pad_boxes())
    expected = fl.Loader(batches, output="torch").peek()
    batch = next(iter(fl.Loader(batches, output="torch", device="cpu", offload=offload)))
    for name in expected:
        tolerance = 1e-6 if (name, offload) == ("image", "normalize") else 0
        torch.testing.assert_close(batch[name], expected[name], atol=tolerance, rtol=0)
    with pytest.raises(ValueError, match=f"offload='{offload}' needs"):
        fl.Loader(
            data.batch(5).map(ops.pad_images()), output="torch", device="cpu", offload=offload
        )


@pytest.mark.frameworks
@pytest.mark.parametrize("offload", ["normalize", "decode"])
def test_offloading_looks_inside_compose(files, offload):
    steps = [ops.decode_image(), ops.compose([ops.random_crop(24)]), NORMALIZE]
    steps.insert(3 if offload == "normalize" else 2, ops.sanitize_bounding_boxes())
    data = fl.coco(*files).map(ops.compose(steps)).batch(6).map(ops.pad_boxes())
    expected = fl.Loader(data, output="torch").peek()
    batch = next(iter(fl.Loader(data, output="torch", device="cpu", offload=offload)))
    assert torch.equal(batch["boxes"], expected["boxes"])
    torch.testing.assert_close(batch["image"], expected["image"], atol=1e-6, rtol=0)


def example(name):
    path = Path(__file__).parents[3] / "examples" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_ssd_example_gives_the_targets_of_its_loss(files):
    batch = fl.Loader(example("ssd").dataset(*files, batch_size=4)).peek()
    assert batch["image"].shape == (4, 3, 300, 300)
    assert batch["anchor_boxes"].shape == (4, 8732, 4)
    assert 0 < batch["anchor_labels"].max() <= 3


@pytest.mark.frameworks
def test_the_mask_rcnn_example_feeds_torchvision(files):
    module = example("mask_rcnn")
    data = module.dataset(*files, batch_size=2, min_size=48, max_size=64)
    few = {"box_batch_size_per_image": 4, "rpn_post_nms_top_n_train": 4}
    losses = module.losses(module.build_model(4, **few), fl.Loader(data, output="torch").peek())
    assert all(loss.isfinite() for loss in losses.values())
    assert losses["loss_mask"] > 0
