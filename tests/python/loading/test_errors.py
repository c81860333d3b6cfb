"""Bad samples, and pipelines that cannot work."""

import pickle

import numpy as np
import pytest
from frameworks import optional
from pipelines import MEAN, STD, contents, encoded, ids, noise, numbers, training, write_folder

import feedline as fl
from feedline import ops

v2 = optional("torchvision.transforms.v2")

CORRUPT = {2, 4, 5, 6, 7}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("folder"), 14, CORRUPT)
    return training(fl.image_folder(folder))


@pytest.mark.parametrize("threads", [0, 1, 7])
def test_the_first_bad_sample_is_raised_when_its_batch_is_due(data, threads):
    loader = fl.Loader(data.select([0, 1, 3, 8, 7, 5]).batch(3), threads=threads)
    loader.set_epoch(3)
    batches = iter(loader)
    assert ids([next(batches)]) == [0, 1, 3]
    with pytest.raises(fl.SampleError, match="0007.jpg.*truncated") as caught:
        next(batches)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.id, error.stage, error.epoch, error.position) == (7, "decode", 3, 4)
    assert error.key.endswith("class1/0007.jpg")
    with pytest.raises(fl.SampleError) as replayed:
        loader.replay(error.epoch, error.position)
    assert str(replayed.value) == str(error)


def test_a_batch_that_failed_is_tried_again(tmp_path):
    loader = fl.Loader(training(fl.image_folder(write_folder(tmp_path, 6))).batch(2))
    path = tmp_path / "class1" / "0003.jpg"
    away = path.rename(tmp_path / "away")
    batches = iter(loader)
    head = ids([next(batches)])
    with pytest.raises(fl.SampleError, match="0003.jpg.*stage read.*No such file"):
        next(batches)
    assert loader.state_dict()["position"] == 2
    away.rename(path)
    assert head + ids(batches) == list(range(6))


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_passing_over_keeps_the_steps_and_the_good_samples(data, on_error, caplog):
    loader = fl.Loader(data.batch(4), seed=0, on_error=on_error)
    batches = list(loader)
    sizes = [3, 1, 4, 2] if on_error == "skip" else [4, 4, 4, 2]
    assert [len(batch["image"]) for batch in batches] == sizes
    assert ids(batches) == [row for row in range(14) if row not in CORRUPT]
    for batch in batches:
        assert not CORRUPT & set(batch["__id__"].tolist())
        assert batch["label"].tolist() == [row * 3 // 14 for row in batch["__id__"]]
        for row, image in zip(ids([batch]), batch["image"][batch["__valid__"]], strict=True):
            assert np.array_equal(image, data[row]["image"])
    stats = loader.stats()
    assert [failure["id"] for failure in stats["failures"]] == sorted(CORRUPT)
    assert stats["failures"][0]["key"].endswith("0002.jpg")
    assert stats["failure_count"] == len(caplog.records) - 1 == 5
    assert "5 of its 14 samples" in caplog.messages[-1]
    assert contents(fl.Loader(data.batch(4), seed=0, on_error=on_error, threads=0)) == contents(
        batches
    )


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_too_many_failures_end_the_run(data, on_error):
    tolerable = data.select([0, 1, 3, 2] * 25)
    assert len(ids(fl.Loader(tolerable.batch(4), on_error=on_error))) == 75
    with pytest.raises(fl.SampleError, match="giving up.*26 of this epoch's 100.*25%.*0002.jpg"):
        list(fl.Loader(data.select([0, 2] * 50).batch(4), on_error=on_error))
    with pytest.raises(fl.SampleError, match="giving up.*substitutes failed"):
        list(fl.Loader(data.select([2, 4]).batch(2), on_error=on_error))


def test_a_substitute_is_never_a_row_that_the_order_leaves_out(data):
    weights = [row in (2, 9) for row in range(14)]
    batches = fl.Loader(data.weighted(weights, 16).batch(16), on_error="replace")
    assert set(batches.peek()["__id__"].tolist()) == {9}


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_samples_that_cannot_be_stacked(on_error):
    files = [encoded(noise(16, width), "PNG") for width in (16, 16, 16, 9)]
    loader = fl.Loader(fl.arrays(image=files).map(ops.decode_image()).batch(4), on_error=on_error)
    words = r"sample 3.*'image' is uint8\[16, 9, 3\], but uint8\[16, 16, 3\] in sample 0.*resize"
    with pytest.raises(fl.SampleError, match=words) as caught:
        loader.peek()
    assert (caught.value.id, caught.value.stage) == (3, "collate")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda s: {"a": 1} if s["x"] else {"a": 1, "b": 2}, "sample 1.*lacks the field 'b'"),
        (lambda s: {"b": 1} if s["x"] else {}, "sample 1.*has the field 'b'"),
        (lambda s: {"a": 1.5 if s["x"] else 1}, "'a' is float64, but int64"),
    ],
)
def test_samples_with_other_fields_or_types(function, words):
    with pytest.raises(fl.SampleError, match=words):
        fl.Loader(numbers(2).map(function).batch(2)).peek()


def test_an_image_that_is_too_small_for_its_crop_is_a_bad_sample():
    files = [encoded(noise(side, side)) for side in (8, 4)]
    data = fl.arrays(image=files).map(ops.decode_image(), ops.random_crop(6)).batch(2)
    with pytest.raises(fl.SampleError, match=r"transform: random_crop.*\[4, 4\].*pad_if_needed"):
        list(fl.Loader(data))
    assert ids(fl.Loader(data, on_error="skip")) == [0]


def test_a_resize_past_the_pixel_limit_is_refused():
    data = fl.arrays(image=[encoded(noise(1, 5000), "PNG")]).map(
        ops.decode_image(), ops.resize(256)
    )
    with pytest.raises(fl.SampleError, match="1280000 x 256 pixels are past the limit"):
        data[0]


FILES = fl.arrays(image=[b"x"], label=[0])
PIXELS = fl.arrays(image=np.zeros((2, 8, 8, 3), np.uint8), label=[0, 1])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: FILES.map(ops.resize(4)), "resize.*'image' is bytes; put decode_image"),
        (lambda: PIXELS.map(ops.decode_image()), "need no decoding"),
        (lambda: FILES.map(ops.decode_image(field="jpg")), "no field 'jpg'.*image: bytes"),
        (lambda: PIXELS.map(ops.to_tensor(), ops.normalize(MEAN, STD)), "only one of them"),
        (lambda: PIXELS.map(ops.normalize(MEAN, STD), ops.resize(4)), "comes last"),
        (lambda: PIXELS.map(dict, ops.to_tensor(), ops.center_crop(4)), "comes last"),
        (lambda: FILES.map(ops.decode_image("gray"), ops.normalize(MEAN, STD)), "3 channels"),
        (lambda: PIXELS.map(ops.random_crop(9)), "pad_if_needed"),
        (lambda: PIXELS.map(ops.resize(4, field="label")), "'label' is int64"),
        (
            lambda: fl.arrays(image=np.zeros((1, 3, 8, 8), np.uint8)).map(ops.resize(4)),
            "transpose",
        ),
        (lambda: PIXELS.batch(2).map(ops.random_crop(4)), "before batch"),
        (lambda: PIXELS.batch(2).map(dict, ops.resize(4)), "before batch"),
        (lambda: PIXELS.batch(2).map(dict, ops.resize(2)), "resize works on one sample"),
        (lambda: PIXELS.batch(2).shuffle(), "before batch"),
        (lambda: PIXELS.batch(2).batch(2), "already"),
        (lambda: PIXELS.batch(0), "size must be from 1"),
        (lambda: PIXELS.shuffle().balanced("label"), "has an order already"),
        (lambda: PIXELS.shuffle().select([0]), "Choose the rows first"),
        (lambda: PIXELS.select([2]), "index 2 is out of range for 2 rows"),
        (lambda: PIXELS.select([True]), "1 items for 2 rows"),
        (lambda: PIXELS.split(0.8), "such as"),
        (lambda: PIXELS.split([0.5, 0.4]), "add up to 0.9"),
        (lambda: PIXELS.map(dict).balanced("label"), "before map"),
        (lambda: PIXELS.balanced("image"), "one number or text a row"),
        (lambda: PIXELS.weighted([1]), "1 weights for 2 rows"),
        (lambda: PIXELS.weighted([1, float("nan")]), "weight 1 is nan"),
        (lambda: PIXELS.weighted([0, 0]), "above zero"),
        (lambda: PIXELS.weighted([1, 0], replacement=False), "lower num_samples"),
        (lambda: PIXELS.keep("lable"), "no field 'lable'"),
        (lambda: PIXELS.rename(image="label"), "two fields"),
        (lambda: PIXELS.rename(image="__id__"), "adds '__id__' itself"),
        (lambda: fl.concat(PIXELS, FILES), "in one part and bytes in another"),
        (lambda: fl.concat(PIXELS, PIXELS.keep("image")), "field 'label'; use keep"),
        (lambda: ops.resize(0), "size must be from 1"),
        (lambda: ops.resize(2.5), "whole numbers"),
        (lambda: ops.resize(8, "area"), "one of 'nearest', 'bilinear', 'bicubic'"),
        (lambda: ops.resize(8, antialias=False), "always antialiased"),
        (lambda: ops.resize(8, max_size=8), "larger than size"),
        (lambda: ops.random_resized_crop(8, scale=(1, 0.5)), "the smaller first"),
        (lambda: ops.random_horizontal_flip(2), "p must be from 0 to 1"),
        (lambda: ops.normalize(MEAN, (1, 0, 1)), "std must not be zero"),
        (lambda: ops.normalize(MEAN, STD, "float64"), "dtype must be one of"),
        (lambda: fl.Loader(PIXELS, as_tuple=("img",)), "no field 'img'"),
        (lambda: fl.Loader(PIXELS, rank=2, world_size=2), "rank must be from 0 to 1"),
        (lambda: fl.Loader(PIXELS, on_error="ignore"), "'raise', 'skip', 'replace'"),
        (lambda: fl.Loader(PIXELS, threads=-1), "at least 0"),
        (lambda: fl.Loader(PIXELS, seed=-1), "seed must be"),
        (lambda: fl.Loader(PIXELS).set_epoch(-1), "out of range"),
    ],
)
def test_a_wrong_pipeline_fails_when_it_is_built(build, words):
    with pytest.raises(ValueError, match=words):
        build()


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: FILES.map(ops.decode_image), r"ops.decode_image\(...\)"),
        (lambda: FILES.map([ops.decode_image()]), "one by one"),
        pytest.param(
            lambda: PIXELS.map(v2.ColorJitter(0.5)),
            "ColorJitter takes an image, not a sample",
            marks=pytest.mark.frameworks,
        ),
        (lambda: PIXELS.keep(["image"]), "one by one"),
        (lambda: PIXELS.select([0.5]), "whole numbers"),
        (lambda: fl.Loader([1, 2]), "feedline.torch.DataLoader"),
    ],
)
def test_a_wrong_type_gets_the_remedy(build, words):
    with pytest.raises(TypeError, match=words):
        build()
