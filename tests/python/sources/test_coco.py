"""The COCO source, against pycocotools."""

import io
import json
import pickle

import coco_files
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import feedline as fl
from feedline import ops

SIZES = [(64, 48), (20, 30), (37, 70), (1, 9), (90, 33)]
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return coco_files.write(tmp_path_factory.mktemp("coco"), coco_files.document(SIZES))


def assert_like_pycocotools(images, annotations):
    reference, data = COCO(annotations), fl.coco(images, annotations, masks=True)
    assert len(data) == len(reference.imgs)
    for sample, image_id in zip(data, sorted(reference.imgs), strict=True):
        image, objects = reference.imgs[image_id], reference.imgToAnns[image_id]
        boxes = np.array([each["bbox"] for each in objects], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        assert sample["image"] == (images / image["file_name"]).read_bytes()
        assert sample["image_id"] == image_id
        assert sample["orig_size"].tolist() == [image["height"], image["width"]]
        np.testing.assert_array_equal(sample["boxes"], boxes, strict=True)
        assert sample["labels"].tolist() == [each["category_id"] for each in objects]
        assert sample["iscrowd"].tolist() == [each["iscrowd"] for each in objects]
        assert sample["masks"].shape == (len(objects), image["height"], image["width"])
        for mask, each in zip(sample["masks"], objects, strict=True):
            assert np.array_equal(mask, reference.annToMask(each)), each


def test_polygons_equal_pycocotools(tmp_path):
    content = coco_files.document(SIZES * 3, seed=1, most_boxes=300)
    odd = [[5, 5, 5, 5, 5, 5], [0, 0, 9, 9, 0, 0, 9, 9], [-3e4, -2e4, 4e4, 11, 3.3, 5e4]]
    for each, points in zip(content["annotations"], odd, strict=False):
        each["segmentation"] = [points]
    assert_like_pycocotools(*coco_files.write(tmp_path, content))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_runs_equal_pycocotools(tmp_path, is_compressed):
    content, rng = coco_files.document(SIZES, most_boxes=12), np.random.default_rng(0)
    sizes = {image["id"]: [image["height"], image["width"]] for image in content["images"]}
    for each in content["annotations"]:
        size = sizes[each["image_id"]]
        ends = np.sort(rng.integers(0, np.prod(size) + 1, rng.choice([0, 1, 5, 200])))
        runs = {"counts": np.diff([0, *ends, np.prod(size)]).tolist(), "size": size}
        if is_compressed:
            runs = {"size": size, "counts": coco_mask.frPyObjects(runs, *size)["counts"].decode()}
        each["segmentation"] = runs
    assert_like_pycocotools(*coco_files.write(tmp_path, content))


def test_real_annotations_equal_pycocotools(real_data):
    folder = real_data / "coco"
    assert_like_pycocotools(folder / "train2017", folder / "annotations/instances_train2017.json")


def plain(data):
    return [{name: np.asarray(value).tolist() for name, value in each.items()} for each in data]


def reverse_keys(value):
    if isinstance(value, dict):
        return {"extra": [{"id": "x"}]} | {key: reverse_keys(value[key]) for key in reversed(value)}
    return [reverse_keys(item) for item in value] if isinstance(value, list) else value


def test_the_spelling_of_the_file_changes_nothing(files, tmp_path):
    content = json.loads(files[1].read_text(), parse_int=float)
    text = json.dumps(reverse_keys(content), indent=1, ensure_ascii=False)
    (tmp_path / "other.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    first = fl.coco(*files, masks=True)
    second = fl.coco(files[0], tmp_path / "other.json", masks=True)
    assert plain(first) == plain(second)
    assert first.classes == second.classes


def test_labels_are_ids_unless_a_mapping_is_asked_for(files):
    def names(data):
        return [data.classes[label] for sample in data for label in sample["labels"]]

    raw = fl.coco(*files)
    assert raw.classes == ["__background__", "N/A", "dog", *["N/A"] * 4, "cat", "N/A", "émeu"]
    for options, classes in [
        ({"first_label": 0}, ["dog", "cat", "émeu"]),
        ({"first_label": 1}, ["__background__", "dog", "cat", "émeu"]),
        ({"classes": ["émeu", "yak", "cat", "dog"]}, ["émeu", "yak", "cat", "dog"]),
    ]:
        data = pickle.loads(pickle.dumps(fl.coco(*files, **options)))
        assert (data.classes, names(data)) == (classes, names(raw))
    with pytest.raises(ValueError, match="category 7, 'cat', has boxes, but is not among"):
        fl.coco(*files, classes=["dog", "émeu"])


def one_box(**changes):
    annotation = {"id": 5, "image_id": 3, "category_id": 7, "bbox": [1, 2, 0, 0]}
    annotation |= {"segmentation": [[0, 0, 3, 0, 3, 3]], **changes}
    return {
        "images": [{"id": 3, "file_name": "a.png", "width": 4, "height": 6}],
        "annotations": [{key: value for key, value in annotation.items() if value is not ...}],
        "categories": coco_files.CATEGORIES,
    }


def doubled(key):
    return one_box() | {key: one_box()[key] * 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (one_box(image_id=4), 'annotation 5: it is of image 4, which "images" does not list'),
        (doubled("images"), "two images have the id 3"),
        (doubled("categories"), "two categories have the id 2"),
        (one_box(category_id=1), 'annotation 5: "categories" does not list its category_id'),
        (one_box(id="a", image_id="b"), "annotation number 1 of the list: it is of image 'b'"),
        (one_box(image_id=1.5), "annotation 5: its image_id is no whole number and no text"),
        ({"images": [{"id": [1]}]}, r"image that ends at byte \d+: its id is no whole number"),
        (one_box(bbox=[]), "annotation 5: its bbox is not four finite"),
        (one_box(bbox=..., segmentation=...), "no annotation has a bbox"),
        (one_box(bbox=...), "annotation 5: it has no bbox"),
        (one_box(bbox=[1, 2, 3]), "annotation 5: its bbox is not four finite"),
        (one_box(bbox=[1, 2, 3, float("nan")]), "annotation 5: its bbox is not four finite"),
        (one_box(iscrowd=2), "annotation 5: its iscrowd"),
        (one_box(segmentation=[[1, 2, 3]]), "annotation 5: its polygon has an x with no y"),
        (one_box(segmentation=[1, 2, 3, 4]), "annotation 5: its segmentation is neither"),
        (one_box(segmentation=[[1, 1e99]]), "annotation 5: a point of its polygon"),
        (one_box(segmentation={"size": [6, 4], "counts": [23]}), "annotation 5: .* do not add up"),
        (one_box(segmentation={"size": [6, 4], "counts": "!"}), "annotation 5: the counts"),
        (one_box(segmentation={"size": [4, 6], "counts": [24]}), "6 x 4 pixels, but image 3 is"),
        (one_box(segmentation=[]), "no annotation has a segmentation"),
        ({"images": [{"id": 3, "file_name": "a", "width": 0, "height": 1}]}, "image 3: its width"),
        ({"annotations": []}, 'it lists no "images"'),
        ([], "list of results"),
    ],
)
def test_bad_annotations_name_the_file_and_the_id(tmp_path, content, message):
    coco_files.write(tmp_path, content, with_images=False)
    with pytest.raises((ValueError, OSError), match=f"instances.json: .*{message}"):
        fl.coco(tmp_path, tmp_path / "instances.json", masks=True, first_label=1)


def rewritten(files, tmp_path, change, **options):
    content = json.loads(files[1].read_text())
    change(content)
    (tmp_path / "other.json").write_text(json.dumps(content))
    return fl.coco(files[0], tmp_path / "other.json", **{"masks": True} | options)


def quote_numbers(content):
    content |= json.loads(json.dumps(content), parse_int=str, parse_float=str)


def spoil_annotation_ids(content):
    for place, each in enumerate(content["annotations"]):
        each["id"] = [1, 1, "a-1", None][place % 4]
    del content["annotations"][0]["id"]


def use_backslashes(content):
    for image in content["images"]:
        image["file_name"] = ".\\" + image["file_name"]


@pytest.mark.parametrize("change", [quote_numbers, spoil_annotation_ids, use_backslashes])
def test_what_labelling_tools_write_changes_nothing(files, tmp_path, change):
    assert plain(rewritten(files, tmp_path, change)) == plain(fl.coco(*files, masks=True))


def test_ids_may_be_any_text(files, tmp_path):
    def name_everything(content):
        for each in content["images"] + content["categories"]:
            each["id"] = f"0{each['id']}"
        for each in content["annotations"]:
            each |= {key: f"0{each[key]}" for key in ("image_id", "category_id")}

    data, numbered = (
        rewritten(files, tmp_path, name_everything),
        fl.coco(*files, masks=True, first_label=1),
    )
    assert data.classes == numbered.classes
    assert plain(data) == [each | {"image_id": f"0{each['image_id']}"} for each in plain(numbered)]


def test_ids_of_both_kinds_are_all_text(tmp_path):
    content = one_box()
    content["images"] += [content["images"][0] | {"id": name} for name in ("12e3", "12000.0")]
    data = fl.coco(*coco_files.write(tmp_path, content))
    assert fl.Loader(data.batch(3)).peek()["image_id"] == ["12000.0", "12e3", "3"]


@pytest.mark.parametrize("bbox", [[np.inf, np.inf, -np.inf, -np.inf], [None] * 4, [], None])
@pytest.mark.parametrize("shape", [[], [[]], {}, {"size": [6, 4], "counts": ""}, None])
def test_an_empty_shape_is_a_box_of_zeros(tmp_path, bbox, shape):
    content = one_box()
    content["annotations"].append(content["annotations"][0] | {"bbox": bbox, "segmentation": shape})
    files = coco_files.write(tmp_path, content)
    assert fl.coco(*files)[0]["boxes"].tolist() == [[1, 2, 1, 2], [0, 0, 0, 0]]
    assert [mask.any() for mask in fl.coco(*files, masks=True)[0]["masks"]] == [True, False]


def test_an_object_with_no_segmentation_gets_no_empty_mask(tmp_path):
    def files(**changes):
        content = one_box()
        bare = {"bbox": [1, 1, 2, 2], "segmentation": [], **changes}
        content["annotations"].append(content["annotations"][0] | bare)
        return coco_files.write(tmp_path, content)

    assert len(fl.coco(*files())[0]["boxes"]) == 2
    assert not fl.coco(*files(iscrowd=1), masks=True)[0]["masks"][1].any()
    with pytest.warns(UserWarning, match="bad samples. Such boxes: 1"):
        data = fl.coco(*files(), masks=True)
    with pytest.raises(fl.SampleError, match="image 3 has a box with no segmentation"):
        data[0]


def test_a_path_on_a_windows_drive_is_refused(tmp_path):
    content = one_box()
    content["images"][0]["file_name"] = "C:\\photos\\a.png"
    with pytest.raises(ValueError, match="instances.json: image 3: .*Windows machine"):
        fl.coco(*coco_files.write(tmp_path, content, with_images=False))


def test_a_file_that_is_cut_short_is_refused(files, tmp_path):
    (tmp_path / "cut.json").write_bytes(files[1].read_bytes()[:-1])
    with pytest.raises((ValueError, OSError), match=r"cut\.json: "):
        fl.coco(tmp_path, tmp_path / "cut.json")


def test_a_box_of_no_area_and_a_crowd_are_kept(tmp_path):
    sample = fl.coco(*coco_files.write(tmp_path, one_box(iscrowd=True, segmentation="unread")))[0]
    assert (sample["boxes"].tolist(), sample["iscrowd"].tolist()) == ([[1, 2, 1, 2]], [1])


def test_an_image_of_another_size_names_both_files_and_the_id(tmp_path):
    data = fl.coco(*coco_files.write(tmp_path, one_box()))
    Image.new("RGB", (5, 6)).save(tmp_path / "a.png")
    message = r"a\.png.* it is 5 x 6 pixels, but .*instances\.json has 4 x 6 for image 3"
    for each in (
        data.map(ops.decode_image()),
        data.keep("image").rename(image="png").map(ops.decode_image(field="png")),
    ):
        with pytest.raises(fl.SampleError, match=message):
            each[0]


def test_a_large_file_is_indexed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    # This puts the lists in the second piece that is read.
    content = {"info": ["x" * 1000] * 4200} | coco_files.document(SIZES)
    files = coco_files.write(tmp_path, content)
    first = plain(fl.coco(*files, masks=True))
    (entry,) = [path for path in (tmp_path / "cache/coco-v2").rglob("*") if path.is_file()]
    inode = entry.stat().st_ino
    assert plain(fl.coco(*files, masks=True)) == first
    assert entry.stat().st_ino == inode
    entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert plain(fl.coco(*files, masks=True)) == first
    content["annotations"] = []
    assert not len(fl.coco(*coco_files.write(tmp_path, content), masks=True)[0]["boxes"])


def test_images_and_annotations_in_a_bucket(files, bucket):
    bucket.put_folder(files[0], "coco")
    remote = fl.coco(f"{bucket.uri}/coco/", f"{bucket.uri}/coco/instances.json", masks=True)
    assert plain(remote) == plain(fl.coco(*files, masks=True))


def test_the_fingerprint_and_the_draws_never_change(tmp_path):
    content = one_box(bbox=[20, 10, 50, 40])
    content["images"][0] |= {"width": 100, "height": 80}
    data = fl.coco(*coco_files.write(tmp_path, content))
    assert fl._core.fingerprint(data._handle) == 6776801730474443412
    data = data.select([0] * 4).map(
        ops.decode_image(),
        ops.random_iou_crop(),
        ops.random_shortest_size([10, 20, 30]),
        ops.random_vertical_flip(),
    )
    drawn = [(*each["image"].shape[:2], int(each["boxes"][0, 1])) for each in data]
    assert drawn == [(30, 47, 4), (10, 20, 0), (20, 25, 2), (20, 24, 0)]


# ---- Masks in files


def png(labels, mode="P", **options):
    image = Image.fromarray(labels)
    if mode == "P":
        image.putpalette(bytes(np.random.default_rng(0).integers(0, 256, 768, np.uint8)))
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    return file.getvalue()


def pair(mask, size=(7, 5)):
    image = png(np.zeros((size[1], size[0], 3), np.uint8), "RGB")
    return fl.arrays(image=[image], mask=[mask])


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_a_palette_mask_gives_its_indices(bits):
    labels = np.random.default_rng(bits).integers(0, 2**bits, (5, 7), np.uint8)
    data = pair(png(labels, bits=bits, transparency=1)).map(ops.decode_mask(), ops.decode_image())
    np.testing.assert_array_equal(data[0]["mask"], labels, strict=True)


@pytest.mark.parametrize(("dtype", "most"), [(bool, 1), (np.uint8, 255), (np.uint16, 60000)])
def test_a_grey_mask_gives_its_numbers_and_is_padded_with_its_fill(dtype, most):
    labels = np.random.default_rng(0).integers(0, most + 1, (5, 7)).astype(dtype)
    data = pair(png(labels, "L")).map(ops.decode_mask(fill=255), ops.decode_image())
    expected = np.pad(labels.astype(int), 1, constant_values=255)
    assert data.map(ops.center_crop((7, 9)))[0]["mask"].tolist() == expected.tolist()


def test_a_manifest_pairs_images_with_masks_that_then_move_alike(tmp_path):
    labels = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    (tmp_path / "image.png").write_bytes(png(labels, "L"))
    (tmp_path / "mask.png").write_bytes(png(labels))
    (tmp_path / "pairs.csv").write_text("path,labels\n" + "image.png,mask.png\n" * 8)
    data = fl.manifest(tmp_path / "pairs.csv", label=None, mask="labels").map(
        ops.decode_mask(),
        ops.decode_image("gray"),
        ops.random_horizontal_flip(),
        ops.random_crop(24, pad_if_needed=True),
    )
    batch = fl.Loader(data.batch(8)).peek()
    assert len(np.unique(batch["mask"], axis=0)) > 1
    np.testing.assert_array_equal(batch["mask"], batch["image"][..., 0], strict=True)


def test_masks_that_cannot_be_right_are_refused():
    mask = png(np.zeros((5, 7), np.uint8))
    for order in 1, -1:
        data = pair(mask, (8, 5)).map(*[ops.decode_mask(), ops.decode_image()][::order])
        with pytest.raises(fl.SampleError, match="'mask' is 7 x 5 pixels, but its image is 8 x 5"):
            data[0]
    with pytest.raises(fl.SampleError, match="the file in 'mask': it has 3 channels"):
        pair(png(np.zeros((5, 7, 3), np.uint8), "RGB")).map(ops.decode_mask())[0]
    with pytest.raises(ValueError, match="put it before decode_image"):
        pair(mask).map(ops.decode_image(), ops.random_horizontal_flip(), ops.decode_mask())
    photo = pair(mask).map(ops.decode_image()).rename(image="photo")
    with pytest.raises(ValueError, match="put it before decode_image"):
        photo.map(ops.random_vertical_flip(field="photo"), ops.decode_mask(image="photo"))
