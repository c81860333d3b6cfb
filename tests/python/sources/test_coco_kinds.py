"""COCO's files of keypoints and of captions, and LVIS's."""

import json

import coco_files
import numpy as np
import pytest
from pycocotools.coco import COCO

import feedline as fl
from feedline import ops

SIZES = [(64, 48), (48, 64), (60, 40)]


def with_keypoints(names):
    content, rng = coco_files.document(SIZES), np.random.default_rng(0)
    for each in content["annotations"][1:]:
        points = rng.integers((1, 1, 0), (40, 40, 3), (len(names), 3))
        each["keypoints"] = (points * (points[:, 2:] > 0)).ravel().tolist()
    content["categories"] = [each | {"keypoints": names} for each in content["categories"]]
    return content


def test_keypoints_are_those_of_pycocotools(tmp_path):
    files = coco_files.write(tmp_path, with_keypoints(["nose", "left_eye", "right_eye"]))
    reference = COCO(files[1])
    for sample in fl.coco(*files, masks=True):
        wanted = [
            each.get("keypoints", [0] * 9)
            for each in reference.imgToAnns[sample["image_id"].item()]
        ]
        np.testing.assert_array_equal(sample["keypoints"], np.reshape(wanted, (-1, 3, 3)))
        assert len(sample["masks"]) == len(wanted)
    assert "keypoints" not in fl.coco(*files, keypoints=False)[0]


@pytest.mark.parametrize(
    ("names", "twins"),
    [
        (["left_eye", "nose", "right_eye"], [2, 1, 0]),
        (["RHip", "LHip", "Neck", "Ear Left", "Ear Right"], [1, 0, 2, 4, 3]),
        (["paw_l", "tail", "paw_r"], [2, 1, 0]),
        (["1", "2"], None),
        (["left_eye", "right_eye", "left_paw"], None),
    ],
)
def test_twins_come_from_the_names(tmp_path, names, twins):
    data = fl.coco(*coco_files.write(tmp_path, with_keypoints(names))).map(ops.decode_image())
    if twins is None:
        with pytest.raises(ValueError, match="flip_idx"):
            data.map(ops.random_horizontal_flip())
        twins = range(len(names))
        data = data.map(ops.annotate(keypoints="keypoints", flip_idx=twins))
    before = data[0]["keypoints"][:, twins]
    wanted = (before * (-1, 1, 1) + (64, 0, 0)) * (before[..., 2:] > 0)
    np.testing.assert_array_equal(data.map(ops.random_horizontal_flip(1))[0]["keypoints"], wanted)


@pytest.mark.parametrize("bad", [[1, 2], [1, 2, None], "none", [1, 2, 2] * 513])
def test_bad_keypoints_name_their_annotation(tmp_path, bad):
    content = with_keypoints(["nose"])
    content["annotations"][2]["keypoints"] = bad
    files = coco_files.write(tmp_path, content)
    with pytest.raises(ValueError, match=f"annotation {content['annotations'][2]['id']}: its keyp"):
        fl.coco(*files)
    assert len(fl.coco(*files, keypoints=False)) == 3


@pytest.mark.parametrize("folder", ["", "train2017", "flat"])
def test_lvis_names_images_by_their_urls(tmp_path, folder):
    content = coco_files.document(SIZES)
    (tmp_path / "flat").mkdir()
    wanted = list(fl.coco(*coco_files.write(tmp_path / "flat", content)))
    for image in content["images"]:
        name = image.pop("file_name")
        split = "val2017" if name == "2.jpg" else "train2017"
        image |= {"coco_url": f"http://images.example/{split}/{name}", "neg_category_ids": [2]}
        if folder != "flat":
            (tmp_path / split).mkdir(exist_ok=True)
            (tmp_path / "flat" / name).rename(tmp_path / split / name)
    (tmp_path / "lvis.json").write_text(json.dumps(content))
    np.testing.assert_equal(list(fl.coco(tmp_path / folder, tmp_path / "lvis.json")), wanted)


@pytest.fixture
def captions(tmp_path):
    content = {"images": coco_files.document(SIZES)["images"]}
    content["annotations"] = [
        {"image_id": 10 + 3 * (number % 3), "id": number, "caption": f'Café "{number}"\n'}
        for number in range(8)
    ]
    return coco_files.write(tmp_path, content)


def test_captions_are_those_of_pycocotools(captions):
    reference = COCO(captions[1])
    wanted = {key: [each["caption"] for each in reference.imgToAnns[key]] for key in (10, 13, 16)}
    batch = fl.Loader(
        fl.coco(*captions).map(ops.decode_image(), ops.resize((8, 8))).batch(3)
    ).peek()
    assert dict(zip(batch["image_id"].tolist(), batch["captions"], strict=True)) == wanted
    rows = [(each["image_id"], each["caption"]) for each in fl.coco(*captions, captions="each")]
    assert rows == [(key, text) for key, texts in wanted.items() for text in texts]


def test_a_random_caption_changes_with_the_epoch(captions):
    data = fl.coco(*captions, captions="random")
    loader = fl.Loader(data.batch(3), seed=0)
    drawn = {batch["caption"][2] for _ in range(20) for batch in loader}
    assert drawn == {'Café "2"\n', 'Café "5"\n'}
    for call in (data.cache, data.as_stream, lambda: data.filter(bool)):
        with pytest.raises(ValueError, match=r"random.*pass captions='all'"):
            call()


def test_random_captions_feed_buckets(captions):
    def batches(kind):
        data = fl.coco(*captions, captions=kind).map(
            ops.decode_image(), ops.resize_to_bucket(32, multiple=8)
        )
        loader = fl.Loader(data.batch(2, group_by="aspect_ratio"), seed=0)
        return [batch for _ in range(12) for batch in loader]

    drawn = batches("random")
    np.testing.assert_equal([b["image"] for b in drawn], [b["image"] for b in batches("all")])
    assert len({text for batch in drawn for text in batch["caption"]}) == 8


def test_captions_and_boxes_do_not_mix(tmp_path, captions):
    with pytest.raises(ValueError, match="holds captions"):
        fl.coco(*captions, masks=True)
    content = coco_files.document(SIZES)
    content["annotations"][0]["caption"] = "only a remark"
    with pytest.raises(ValueError, match="no captions"):
        fl.coco(*coco_files.write(tmp_path, content), captions="each")
    content["annotations"].append({"image_id": 10, "caption": "a cat"})
    with pytest.raises(ValueError, match=r"1 of its \d+ annotations have a caption"):
        fl.coco(*coco_files.write(tmp_path, content))
