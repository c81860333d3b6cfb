import itertools
import os
import pickle

import coco_files
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yolo_files
from PIL import Image
from yolo_files import check_boxes, check_keypoints, images_in

import feedline as fl
from feedline import ops

SHARP = {"interpolation": "nearest", "min_visibility": 0}


@pytest.fixture(scope="module")
def yaml(tmp_path_factory):
    return yolo_files.write(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def scenes(yaml):
    return fl.yolo(yaml).map(ops.decode_image())


def samples(data, epochs=8, **options):
    with fl.Loader(data.batch(3), seed=0, **options) as loader:
        return [
            {name: np.array(values[index]) for name, values in batch.items()}
            for _ in range(epochs)
            for batch in loader
            for index in range(len(batch["image"]))
        ]


@pytest.mark.parametrize("options", [{}, {"p": 0}, {"output_size": (200, 256)}, {"translate": 0.5}])
@pytest.mark.parametrize("flips", [0, 1])
def test_boxes_and_keypoints_stay_on_their_objects(scenes, options, flips):
    made = samples(
        scenes.map(ops.mosaic(128, **SHARP, **options), ops.random_horizontal_flip(flips))
    )
    for sample in made:
        check_boxes(sample)
    assert sum(check_keypoints(sample, flips) for sample in made) > 100
    assert max(len(images_in(each["image"])) for each in made) == (1 if options == {"p": 0} else 4)


def test_each_image_has_the_bytes_of_pillows_resize(tmp_path):
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(0, 256, (60, 80, 3), np.uint8)).save(tmp_path / "a.jpg")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 1 1")
    data = fl.yolo(tmp_path).map(
        ops.decode_image(), ops.mosaic(100, scale=0, output_size=120, min_visibility=0)
    )
    tile = Image.open(tmp_path / "a.jpg").resize((100, 75), Image.BILINEAR)
    for sample in samples(data):
        x, y = sample["boxes"][0, 2:].astype(int)
        wanted = Image.new("RGB", (120, 120), (114,) * 3)
        for corner in itertools.product((x - 100, x), (y - 75, y)):
            wanted.paste(tile, corner)
        if len(sample["boxes"]) == 4:
            np.testing.assert_array_equal(sample["image"], wanted)
            return
    pytest.fail("no mosaic showed four images")


def test_the_layout_is_yolos(tmp_path):
    """The images meet within half their side of the middle, times the scale, plus the shift."""
    Image.new("RGB", (50, 50)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 0.9 0.9 0.2 0.2")
    data = (
        fl.yolo(tmp_path)
        .select([0] * 300)
        .map(ops.decode_image(), ops.mosaic(100, output_size=400, translate=0))
    )
    boxes = np.array([sample["boxes"][0] for sample in samples(data, 1)])
    sides = 5 * (boxes[:, 2:] - boxes[:, :2])
    quantiles = np.array([0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(np.quantile(sides, quantiles), 50 + 100 * quantiles, atol=8)
    np.testing.assert_allclose(
        np.quantile((boxes[:, 2:] - 200) / sides, quantiles), quantiles - 0.5, atol=0.07
    )


def test_boxes_that_hardly_show_are_dropped_and_counted(scenes):
    loader = fl.Loader(scenes.map(ops.mosaic(128, min_visibility=0.999, scale=0)).batch(6), seed=0)
    [batch] = loader
    assert loader.stats()["stages"]["transform"]["dropped_boxes"] > 6
    assert sum(map(len, batch["labels"])) > 0
    for label, box in zip(np.hstack(batch["labels"]), np.vstack(batch["boxes"]), strict=True):
        pixels, _, boxes, _ = yolo_files.paint(label // 2)
        sides = np.diff(boxes[label % 2].reshape(2, 2), axis=0)[0] * 128 / max(pixels.shape)
        np.testing.assert_allclose(box[2:] - box[:2], sides, atol=0.6)


CHOICES = {
    "select": lambda data: data.select([4, 1]),
    "split": lambda data: data.split([0.5, 0.5])[1],
    "filter": lambda data: data.filter(lambda sample: sample["image_id"] % 2),
}


@pytest.mark.parametrize("name", CHOICES)
def test_rows_that_are_left_out_never_show(scenes, name):
    chosen, mosaic = CHOICES[name](scenes), ops.mosaic(64, **SHARP)
    shown = set().union(*(images_in(each["image"]) for each in samples(chosen.map(mosaic))))
    assert shown == {int(sample["image_id"]) for sample in chosen}
    with pytest.raises(ValueError, match="Choose the rows before it|cannot follow mosaic"):
        CHOICES[name](scenes.map(mosaic))


@pytest.mark.frameworks
def test_a_pytorch_subset_cannot_hold_rows_out(scenes):
    from torch.utils.data import DataLoader, Subset

    with pytest.raises(TypeError, match="Subset or sampler holds out"):
        next(iter(DataLoader(Subset(scenes.map(ops.mosaic(64)), [0, 1]), batch_size=None)))


def test_partners_come_from_their_own_part_or_from_all(yaml, scenes):
    other, mosaic = fl.yolo(yaml, "val").map(ops.decode_image(), dict), ops.mosaic(64, **SHARP)
    for sample in samples(fl.concat([scenes.map(mosaic), other.map(mosaic)])):
        assert all((number > 5) == (sample["__id__"] > 5) for number in images_in(sample["image"]))
    together = samples(fl.concat([scenes, other]).map(mosaic))
    assert any(
        {number > 5 for number in images_in(each["image"])} == {False, True} for each in together
    )
    for sample in together:
        check_boxes(sample)


@pytest.mark.parametrize("between", ["function", "process", "cache"])
def test_the_result_does_not_depend_on_fusion(scenes, between):
    parted = (
        scenes.cache(store="memory")
        if between == "cache"
        else scenes.map(dict, mode="process" if between == "process" else "thread")
    )
    after = ops.random_horizontal_flip(), ops.mosaic(96), ops.hsv_jitter(), ops.to_tensor()
    np.testing.assert_equal(samples(parted.map(*after), 2), samples(scenes.map(*after), 2))


def test_partners_have_draws_of_their_own(scenes):
    one = scenes.select([0]).map(lambda s, rng: s | {"labels": np.full(2, rng.integers(1 << 40))})
    assert (
        len(
            set(
                one.map(ops.mosaic(64, output_size=256, min_visibility=0, scale=(0.5, 0.5)))[0][
                    "labels"
                ]
            )
        )
        > 2
    )


def test_boxes_in_another_format(scenes):
    convert, mosaic = ops.convert_bounding_box_format("cxcywh", normalized=True), ops.mosaic(96)
    early, late = scenes.map(convert, dict, mosaic), scenes.map(mosaic, convert)
    for first, second in zip(samples(early, 2), samples(late, 2), strict=True):
        np.testing.assert_allclose(first["boxes"], second["boxes"], atol=1e-5)
        np.testing.assert_allclose(first["keypoints"], second["keypoints"], atol=1e-5)


def test_masks_are_joined_too(scenes):
    def add_masks(sample):
        red = sample["image"][..., 0]
        return sample | {
            "mask": red.copy(),
            "masks": red == yolo_files.red_of(sample["labels"])[:, None, None],
        }

    data = scenes.select([0, 1]).map(add_masks, ops.annotate(mask="mask", masks="masks", fill=114))
    for sample in samples(data.map(ops.mosaic(128, scale=0, **SHARP), ops.random_vertical_flip())):
        red = sample["image"][..., 0]
        np.testing.assert_array_equal(sample["mask"], red)
        np.testing.assert_array_equal(
            np.tensordot(yolo_files.red_of(sample["labels"]), sample["masks"], 1),
            red * (red != 114),
        )


def test_coco_with_masks(tmp_path):
    files = coco_files.write(tmp_path, coco_files.document([(64, 48), (48, 64), (60, 40)]))
    for sample in samples(fl.coco(*files, masks=True).map(ops.decode_image(), ops.mosaic(64))):
        assert sample["masks"].shape == (len(sample["boxes"]), 64, 64)
        assert len(sample["iscrowd"]) == len(sample["labels"]) == len(sample["boxes"])


def evict(folder):
    for file in folder.rglob("*.png"):
        with open(file, "rb") as opened:
            os.fdatasync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def test_the_promises_hold(yaml, scenes):
    data = scenes.shuffle().map(ops.mosaic(64, p=0.8), ops.hsv_jitter())
    assert "mosaic(size=64" in data.explain()
    wanted = samples(data, 3, threads=1)
    evict(yaml.parent)
    np.testing.assert_equal(samples(pickle.loads(pickle.dumps(data)), 3, threads=4), wanted)
    first, second = (fl.Loader(data.batch(3), seed=0) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(
        next(iter(second))["image"], [each["image"] for each in wanted[3:6]]
    )
    for rank in range(2):
        for sample in samples(data, 1, rank=rank, world_size=2):
            np.testing.assert_equal(
                sample, next(each for each in wanted if each["__id__"] == sample["__id__"])
            )


@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_bad_partner_is_named(tmp_path, fault):
    data = fl.yolo(yolo_files.write(tmp_path)).map(ops.decode_image(), ops.mosaic(64, **SHARP))
    file = tmp_path / "images/train/5.png"
    file.unlink() if fault == "missing" else file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(fl.SampleError, match=r"its partner, sample 5 \(.*train/5\.png\)"):
        [data[row] for row in range(5)]
    kept = samples(data, on_error="skip")
    assert 8 < len(kept) < 40
    assert not any(5 in images_in(each["image"]) for each in kept)


def test_substitutes_draw_new_partners(tmp_path):
    data = fl.yolo(yolo_files.write(tmp_path)).map(ops.decode_image(), ops.mosaic(64, **SHARP))
    (tmp_path / "images/train/5.png").write_bytes(b"")
    made = samples(data, on_error="replace", threads=3)
    assert len(made) == 48
    assert not any(5 in images_in(each["image"]) for each in made)
    np.testing.assert_equal(made, samples(data, on_error="replace", threads=0))


def marked(labels):
    """Rows whose one box has the row's label."""
    data = fl.arrays(
        image=np.zeros((len(labels), 8, 8, 3), np.uint8),
        boxes=np.tile(np.float32([0, 0, 8, 8]), (len(labels), 1, 1)),
        labels=np.array(labels)[:, None],
        label=np.array(labels),
    )
    return data.map(ops.annotate(boxes="boxes", per_box="labels"))


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: marked([0, 1, 1, 1]).weighted([1, 0, 0, 0]), 0),
        (lambda: marked([0, 1, 1, 1]).weighted([9, 1, 1, 1]), 0.25),
        (lambda: marked([0, 0, 1]).weighted([1, 1, 0], num_samples=2, replacement=False), 0),
        (lambda: marked([0, 1, 1, 1, 1, 1]).balanced("label"), 0.5),
        (lambda: fl.mix([marked([0]), marked([1] * 9)], [1, 0]), 0),
        (lambda: fl.mix([marked([0]), marked([1] * 9)], [0.8, 0.2]), 0.2),
    ],
)
def test_partners_follow_the_weights(make, share):
    data = make().map(ops.mosaic(8, scale=0, translate=0, output_size=16, **SHARP))
    labels = np.concatenate([each["labels"] for each in samples(data, epochs=60)])
    assert labels.mean() == pytest.approx(share, abs=0.05 if share else 0)


def test_no_row_is_left_out_after_a_mosaic():
    data = marked([0, 1]).map(ops.mosaic(8))
    assert len(data.weighted([1, 2])) == 2
    with pytest.raises(ValueError, match=r"weight of zero.*Choose the rows before it"):
        data.weighted([1, 0])
    for rows in (data, data.flat_map(lambda sample: [sample], count=1)):
        with pytest.raises(ValueError, match="as_stream: "):
            rows.as_stream()
    with pytest.raises(ValueError, match="filter its parts"):
        fl.mix([data, marked([0]).as_stream()]).filter(bool)


def test_what_a_mosaic_cannot_do_is_refused(scenes):
    mosaic = ops.mosaic(64)
    with pytest.raises(ValueError, match="has no boxes or masks"):
        scenes.keep("image").map(mosaic)
    with pytest.raises(ValueError, match="joined with others already"):
        scenes.map(mosaic, mosaic)
    with pytest.raises(ValueError, match="every sample needs"):
        ops.random_apply([mosaic])
    with pytest.raises(ValueError, match="mosaic is random"):
        scenes.map(mosaic).cache()
    with pytest.raises(ValueError, match="a stream has none"):
        scenes.as_stream().map(mosaic)
    with pytest.raises(fl.SampleError, match="would stay behind"):
        scenes.map(lambda s: s | {"landmarks": np.ones((5, 2))}, mosaic)[0]


def test_a_parquet_table_whose_rows_come_from_shared_chunks(tmp_path, yaml):
    source = fl.yolo(yaml).keep("image", "boxes", "labels")
    rows = [
        {
            name: value if name == "image" else value.tolist()
            for name, value in each.items()
            if name != "__id__"
        }
        for each in source
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=2)

    def as_arrays(sample):
        return sample | {
            "boxes": np.reshape(sample["boxes"], (-1, 4)),
            "labels": np.array(sample["labels"], int),
        }

    table = fl.parquet(tmp_path / "a.parquet").map(
        as_arrays, ops.annotate(boxes="boxes", per_box="labels")
    )
    wanted = samples(source.map(ops.decode_image(), ops.mosaic(64)), 3)
    data = table.map(ops.decode_image(), ops.mosaic(64))
    np.testing.assert_equal(samples(data, 3, threads=3), wanted)
    np.testing.assert_equal(data[2], source.map(ops.decode_image(), ops.mosaic(64))[2])
