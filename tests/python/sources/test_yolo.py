import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import yolo_files
from PIL import Image
from pycocotools import mask as coco_masks

import feedline as fl
from feedline import ops


@pytest.fixture
def yaml(tmp_path):
    return yolo_files.write(tmp_path / "set [1]")


def one_image(folder, text, name="a.png", **saving):
    """A folder with an image of 200 x 100 pixels."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(exist_ok=True)
    Image.new("RGB", (200, 100)).save(folder / "images" / name, **saving)
    (folder / "labels/a.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "images"


def test_boxes_and_keypoints_come_in_pixels(yaml):
    data = fl.concat([fl.yolo(yaml), fl.yolo(yaml.parent, "val")])
    assert data.classes[3] == "thing 3"
    assert "yolo " in data.explain()
    samples = list(pickle.loads(pickle.dumps(data.map(ops.decode_image()))))
    assert len(samples) == len(yolo_files.SIZES)
    for number, sample in enumerate(samples):
        pixels, labels, boxes, keypoints = yolo_files.paint(number)
        np.testing.assert_array_equal(sample["image"], pixels)
        assert sample["labels"].tolist() == labels
        assert sample["orig_size"].tolist() == list(pixels.shape[:2])
        np.testing.assert_allclose(sample["boxes"], boxes, atol=1e-4)
        np.testing.assert_allclose(sample["keypoints"], keypoints, atol=1e-4)


def test_rows_are_filtered_without_reading_images(yaml):
    data = fl.yolo(yaml)
    shutil.rmtree(yaml.parent / "images")
    assert len(data.filter(lambda sample: len(sample["boxes"]) > 0)) == 5


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.5 0.2 0.4\n0 0.1 0.1 0.1 0.1",
        "\ufeff1 0.5 0.5 0.2 0.4\r\n\r\n0 0.1 0.1 0.1 0.1\r\n",
        "1\t.5  5e-1 0.2 0.4 \r0.0 0.1 0.1 0.1 0.1\r",
        "# by hand\n1 0,5 0,5 0,2 0,4\n0 0,1 0,1 0,1 0,1\n",
        "1 0.5 0.5 0.2 0.4\r\n0 0.1 0.1 0.1 0.1\r\n".encode("utf-16"),
        "1 0.4 0.3 0.6 0.5 0.5 0.7\n0 0.1 0.1 0.1 0.1\n",
    ],
)
def test_label_files_as_people_save_them(tmp_path, text):
    sample = fl.yolo(one_image(tmp_path, text))[0]
    assert sample["labels"].tolist() == [1, 0]
    np.testing.assert_allclose(sample["boxes"], [[80, 30, 120, 70], [10, 5, 30, 15]], atol=1e-4)


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("2 0.5 0.5 0.2 0.4", {}, "no class 2; the 2 names"),
        ("-1 0.5 0.5 0.2 0.4", {}, "class -1 is no whole number"),
        ("0.5 0.5 0.2 0.4 1", {}, "class 0.5 is no whole number"),
        ("cat 0.5 0.5 0.2 0.4", {}, "'cat' is no number"),
        ("0 nan 0.5 0.2 0.4", {}, "'nan' is no number"),
        ("0,0.5,0.5,0.2,0.4", {}, "with spaces between"),
        ("0 0.5 0.5 0.2", {}, "4 numbers"),
        ("0 0.5 0.5 0.2 0.4 0.9", {}, "confidence"),
        ("0 100 50 20 40", {}, "100 is out of range"),
        ("0 0.5 0.5 -0.001 0.4", {}, "out of range"),
        ("0 0.5 0.5 0.2 0.4 0.5 0.5 2", {}, "give kpt_shape"),
        ("0 0.5 0.5 0.2 0.4 0.5 0.5 2 0.5 0.5 2", {}, "give kpt_shape"),
        ("0 0.5 0.5 0.2 0.4", {"kpt_shape": (1, 3)}, "a line has 8"),
        ("0 0.5 0.5 0.2 0.4 0.5 0.5 7", {"kpt_shape": (1, 3)}, "visibility"),
        ("0 0.5 0.5 0.2 0.4 90 50", {"kpt_shape": (1, 2)}, "90 is out of range"),
        ("0 0.5 0.5 0.2 0.4", {"masks": True}, "no polygon"),
    ],
)
def test_a_bad_line_names_its_file_and_number(tmp_path, line, options, message):
    with pytest.raises(ValueError, match=rf"labels/a\.txt: line 3: .*{message}"):
        fl.yolo(one_image(tmp_path, f"\r\n\n{line}\n"), classes=["a", "b"], **options)


def test_what_lies_outside_is_cut_or_hidden(tmp_path):
    folder = one_image(tmp_path, "0 0.9 0.5 0.4 1.005 0.5 0.5 0 0 -1 -1 1.2 0.5")
    sample = fl.yolo(folder, kpt_shape=(4, 2))[0]
    assert sample["boxes"].tolist() == [[140, 0, 200, 100]]
    assert sample["keypoints"].tolist() == [[[100, 50, 2], *[[0, 0, 0]] * 3]]


def test_polygons_give_pycocotools_masks(tmp_path):
    outline = np.random.default_rng(0).random((7, 2)).round(4)
    folder = one_image(tmp_path, "0 " + " ".join(map(str, outline.ravel())))
    runs = coco_masks.frPyObjects([(outline * (200, 100)).ravel().tolist()], 100, 200)
    np.testing.assert_array_equal(
        fl.yolo(folder, masks=True)[0]["masks"][0], coco_masks.decode(runs)[..., 0]
    )


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_labels_are_of_the_upright_image(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = fl.yolo(one_image(tmp_path, "0 0.25 0.25 0.5 0.5", name, exif=exif))
    for each in (data, data.cache(store="memory")):
        sample = each.map(ops.decode_image())[0]
        assert sample["image"].shape == (200, 100, 3)
        assert sample["boxes"].tolist() == [[0, 0, 50, 100]]


def test_an_upright_image_is_grouped_as_it_is_shown(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    root = one_image(tmp_path, "0 0.25 0.25 0.5 0.5", "a.jpg", exif=exif)
    (photo,) = tmp_path.rglob("a.jpg")
    Image.new("RGB", (200, 100)).save(photo.with_name("b.jpg"))
    data = fl.yolo(root).map(ops.decode_image(), ops.resize_to_bucket([(32, 16), (16, 32)]))
    with fl.Loader(data.keep("image").batch(2, group_by="aspect_ratio")) as loader:
        assert sorted(batch["image"].shape for batch in loader) == [(1, 16, 32, 3), (1, 32, 16, 3)]


def test_a_format_of_pillows_has_its_size(tmp_path):
    assert fl.yolo(one_image(tmp_path, "", "a.bmp"))[0]["orig_size"].tolist() == [100, 200]


def test_a_label_file_with_no_image_is_refused(yaml):
    (yaml.parent / "labels/train/classes.txt").write_text("cat\ndog\n")
    (yaml.parent / "labels/train/._0.txt").write_bytes(b"\0\5")
    assert len(fl.yolo(yaml)) == 6
    (yaml.parent / "images/train/2.png").unlink()
    with pytest.raises(ValueError, match=r"labels/train/2\.txt: no image has"):
        fl.yolo(yaml)


def test_a_dataset_with_no_labels_is_refused(yaml):
    (yaml.parent / "labels").rename(yaml.parent / "annotations")
    with pytest.raises(ValueError, match=r"none of the 6 images .*labels/train/0\.txt"):
        fl.yolo(yaml)


def test_one_folder_with_no_labels_is_refused(yaml):
    yaml.write_text("train: [images/train, images/more]\nkpt_shape: [3, 3]")
    (yaml.parent / "images/more").mkdir()
    Image.new("RGB", (8, 8)).save(yaml.parent / "images/more/a.png")
    with pytest.raises(ValueError, match=r"none of the 1 images .*labels/more/a\.txt"):
        fl.yolo(yaml)
    (yaml.parent / "labels/more").mkdir()
    (yaml.parent / "labels/more/a.txt").touch()
    assert fl.yolo(yaml)[6]["labels"].tolist() == []


def test_a_subfolder_with_no_labels_is_counted(yaml):
    (yaml.parent / "images/train/empty").mkdir()
    Image.new("RGB", (8, 8)).save(yaml.parent / "images/train/empty/a.png")
    with pytest.warns(UserWarning, match=r"1 images, such as .*empty/a\.png"):
        assert len(fl.yolo(yaml)) == 7


def lines_of(rows):
    return "\n".join("0 " + " ".join(f"{number:.5f}" for number in row) for row in rows)


@pytest.mark.parametrize("points", [1, 4, 17])
@pytest.mark.parametrize("sides", [(0.05, 0.3), (0.3, 0.7)])
def test_poses_are_not_taken_for_polygons(tmp_path, points, sides):
    rng = np.random.default_rng(0)
    sizes = rng.uniform(*sides, (60, 1, 2)) if points > 1 else np.full((60, 1, 2), sides[0])
    centres = rng.uniform(sizes / 2, 1 - sizes / 2)
    spots = centres + sizes * rng.uniform(-0.5, 0.5, (60, points, 2))
    folder = one_image(tmp_path, lines_of(np.hstack([centres, sizes, spots]).reshape(60, -1)))
    with pytest.raises(ValueError, match=rf"kpt_shape=\({points}, 2\)"):
        fl.yolo(folder)
    assert fl.yolo(folder, kpt_shape=(points, 2))[0]["keypoints"].shape == (60, points, 3)


@pytest.mark.parametrize("corners", [3, 4, 20])
@pytest.mark.parametrize("radius", [0.02, 0.15, 0.4])
def test_polygons_of_one_length_are_not_taken_for_poses(tmp_path, corners, radius):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, (60, 1)) + np.arange(corners) * 2 * np.pi / corners
    shapes = radius * np.stack([np.cos(angles), np.sin(angles)], -1)
    shapes += rng.uniform(radius, 1 - radius, (60, 1, 2))
    boxes = fl.yolo(one_image(tmp_path, lines_of(shapes.reshape(60, -1))))[0]["boxes"]
    wanted = np.hstack([shapes.min(1), shapes.max(1)]) * [200, 100, 200, 100]
    np.testing.assert_allclose(boxes, wanted, atol=0.01)


def test_a_damaged_image_is_a_bad_sample(yaml):
    (yaml.parent / "images/train/1.png").write_bytes(b"")
    (yaml.parent / "images/train/2.png").write_bytes(b"\x89PNG\r\n\x1a\n..")
    data = fl.yolo(yaml).map(ops.decode_image(), ops.letterbox(32)).batch(6)
    [batch] = fl.Loader(data, on_error="skip")
    assert batch["__id__"].tolist() == [0, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("path: .\ntrain: images/train", 6),
        ("path: 'set [1]'\ntrain: images/train/", 6),
        ("path: /home/author/data\ntrain: images\\train", 6),
        ("train: ../images/train\ntest:", 6),
        ("train: [images/train, images/val]", 8),
        ("train: some.txt", 3),
    ],
)
def test_the_places_in_data_yaml(yaml, text, rows):
    listed = f"./images/train/3.png\r\nimages\\val\\7.png\r\n{yaml.parent}/images/train/0.png\r\n"
    (yaml.parent / "some.txt").write_text(listed)
    yaml.write_text(text + "\nkpt_shape: [3, 3]\n")
    data = fl.yolo(yaml)
    assert (len(data), sum(len(each["boxes"]) for each in data)) == (rows, 2 * rows - 2)


def test_a_list_of_images_may_be_as_large_as_cocos(yaml):
    blank_lines = (" " * 1023 + "\n") * 5000
    (yaml.parent / "some.txt").write_text(f"images/train/0.png\n{blank_lines}images/val/7.png\n")
    yaml.write_text("train: some.txt\nkpt_shape: [3, 3]\n")
    assert len(fl.yolo(yaml)) == 2


def test_folders_need_no_data_yaml(tmp_path):
    yolo_files.write(tmp_path, with_keypoints=False).unlink()
    assert [len(fl.yolo(tmp_path, split)) for split in (None, "val")] == [6, 2]
    for file in (tmp_path / "labels/val").iterdir():
        file.rename(tmp_path / "images/val" / file.name)
    assert fl.yolo(tmp_path / "images/val")[1]["labels"].tolist() == [14, 15]
    with pytest.raises(ValueError, match="images/test"):
        fl.yolo(tmp_path, "test")


def test_names_stay_text(tmp_path):
    one_image(tmp_path, "")
    (tmp_path / "data.yaml").write_text("train: images\nnames:\n  1: 007\n  0: no\n  2: no")
    assert fl.yolo(tmp_path).classes == ["no", "007", "no"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("val: images", "data.yaml: it has no split 'train'; it has val"),
        ("train: pictures", "data.yaml: there is no .*pictures"),
        ("train: images\nnc: 2\nnames: [a]", "data.yaml: nc is 2, but there are 1 names"),
        ("train: images\nnames: {1: a}", "data.yaml: names has no class 0"),
        ("train: [images", "(?s)data.yaml: .*line 1"),
        ("train: images\nkpt_shape: [2, 3]\nflip_idx: [0]", "flip_idx has 1 numbers"),
        ("train: images\nkpt_shape: [3, 3]\nflip_idx: [1, 2, 0]", "whose twin is not 0"),
    ],
)
def test_a_bad_data_yaml(tmp_path, text, message):
    one_image(tmp_path, "")
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        fl.yolo(tmp_path)


def test_the_cached_index_follows_every_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    folder = one_image(tmp_path, "0 0.5 0.5 1 1")
    for number in range(300):
        shutil.copy(folder / "a.png", folder / f"b{number}.png")
    assert fl.yolo(folder)[0]["boxes"].tolist() == [[0, 0, 200, 100]]
    assert any(
        "yolo" in str(path)
        for path in (tmp_path / "cache").rglob("*")
        for path in [path.relative_to(tmp_path)]
    )
    assert fl.yolo(folder)[0]["boxes"].tolist() == [[0, 0, 200, 100]]
    (tmp_path / "labels/a.txt").write_text("1 0.5 0.5 1 1")
    assert fl.yolo(folder)[0]["labels"].tolist() == [1]
    Image.new("RGB", (50, 60)).save(folder / "a.png")
    assert fl.yolo(folder)[0]["boxes"].tolist() == [[0, 0, 50, 60]]


def test_a_saved_state_survives_a_move(yaml):
    first = fl.Loader(fl.yolo(yaml).shuffle().batch(2), seed=0)
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    rest = [batch["__id__"].tolist() for batch in batches]
    moved = yaml.parent.rename(yaml.parent.with_name("moved"))
    second = fl.Loader(fl.yolo(moved).shuffle().batch(2), seed=0)
    second.load_state_dict(state)
    assert [batch["__id__"].tolist() for batch in second] == rest


def test_a_dataset_in_a_bucket(yaml, bucket):
    folder = bucket.put_folder(yaml.parent, "set")
    remote, local = (
        fl.Loader(fl.yolo(path).map(ops.decode_image(), ops.mosaic(64)).batch(6), seed=0).peek()
        for path in (f"{folder}/data.yaml", yaml)
    )
    np.testing.assert_array_equal(remote["image"], local["image"])
    np.testing.assert_array_equal(np.vstack(remote["keypoints"]), np.vstack(local["keypoints"]))


def test_the_examples(yaml):
    yolo, pose = (
        runpy.run_path(Path(__file__).parents[3] / f"examples/{name}.py")
        for name in ("yolo", "pose")
    )
    batch = fl.Loader(yolo["dataset"](yaml, 4, 96), seed=0).peek()
    assert batch["image"].shape == (4, 96, 96, 3)
    assert 0 < batch["boxes"].max() <= 1
    assert fl.Loader(yolo["validation"](yaml, 2, 160)).peek()["image"].shape == (2, 160, 160, 3)
    batch = fl.Loader(pose["dataset"](yaml, batch_size=4, size=96), seed=0).peek()
    assert batch["keypoints"].shape == (4, batch["box_count"].max(), 3, 3)
