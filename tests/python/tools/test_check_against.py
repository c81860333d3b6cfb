"""fl.check compares every field with another loader's, and tells the classes and turned photos."""

import numpy as np
import pytest
from frameworks import optional
from numbered_shards import write_shards
from PIL import Image

import feedline as fl
from feedline import ops

torch = optional("torch")
torchvision = optional("torchvision")

T = torchvision.transforms

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
NORMALIZE = ops.normalize(MEAN, STD)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for row in range(32):
        folder = root / ["cat", "dog"][row // 16]
        folder.mkdir(exist_ok=True)
        colours = (rng.random((4, 4, 3)) * [255, 160, 90]).astype(np.uint8)
        Image.fromarray(colours).resize((48, 40), Image.BICUBIC).save(folder / f"{row:02}.png")
    return root


def old(photos, *steps):
    transform = T.Compose([*steps, T.ToTensor(), T.Normalize(MEAN, STD)])
    return torchvision.datasets.ImageFolder(photos, transform)


def new(photos, *steps):
    return fl.image_folder(photos).shuffle().map(ops.decode_image(), *steps).batch(5)


def found(target, against, **options):
    report = fl.check(target, against=against, workers=0, **options)
    assert {each.code for each in report.findings} <= {"against"}
    return "\n".join(each.message for each in report.findings)


@pytest.mark.frameworks
def test_a_faithful_port_passes_in_both_directions(photos):
    ours, theirs = new(photos, ops.resize(24), NORMALIZE), old(photos, T.Resize(24))
    report = fl.check(ours, against=torch.utils.data.DataLoader(theirs, 3, shuffle=True))
    assert report.ok, report
    assert not report.left_out
    assert (report.steps[-1].name, report.steps[-1].samples) == ("fields", 32)
    assert not found(theirs, ours)
    on_tensors = T.Compose([T.ToTensor(), T.Resize(24), T.Normalize(MEAN, STD)])
    assert not found(ours, torchvision.datasets.ImageFolder(photos, on_tensors))


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([ops.resize(20), NORMALIZE], "shape [3, 20, 24] here, and [3, 24, 28] in"),
        ([ops.resize(24), ops.normalize(MEAN, STD, layout="hwc")], "shape [24, 28, 3] here"),
        ([ops.resize(24), ops.normalize(MEAN, STD, "float16")], "float16 here, and float32"),
        ([ops.resize(24)], "uint8 here"),
        ([ops.resize(24), ops.to_tensor()], "the deviation is"),
        ([ops.resize(24), ops.random_vertical_flip(1), NORMALIZE], "loader's in 32 samples"),
        ([ops.resize(24, "nearest"), NORMALIZE], "'image' is not the other loader's in"),
    ],
)
def test_a_wrong_port_is_found(photos, steps, words):
    assert words in found(new(photos, *steps), old(photos, T.Resize(24)))


@pytest.mark.frameworks
def test_random_pipelines_are_compared_by_their_statistics(photos):
    theirs = old(photos, T.RandomResizedCrop(16), T.RandomHorizontalFlip())
    steps = ops.random_resized_crop(16), ops.random_horizontal_flip()
    torch.manual_seed(0)
    report = fl.check(new(photos, *steps, NORMALIZE), against=theirs)
    assert report.ok, report
    assert "as they are random" in report.left_out[0]
    swapped = ops.normalize(MEAN[::-1], STD[::-1])
    assert "the mean of channel 2 is" in found(new(photos, *steps, swapped), theirs)


@pytest.mark.frameworks
def test_a_rare_draw_is_no_difference(photos):
    assert not found(new(photos, ops.random_invert(0.05), NORMALIZE), old(photos))


def test_one_wrong_value_of_any_field_is_named():
    rng = np.random.default_rng(0)
    fields = {
        "weight": rng.random(50, np.float32),
        "mask": rng.integers(0, 9, (50, 40, 40), np.uint8),
        "text": [f"caption {row}" for row in range(50)],
    }
    theirs = fl.arrays(**fields)
    for name, change in ("weight", 1e-3), ("mask", np.eye(1, 1600, 777, "u1").reshape(40, 40)):
        changed = fields[name].copy()
        changed[17] += change
        message = found(fl.arrays(**fields | {name: changed}).shuffle().batch(7), theirs)
        assert message == f"{name!r} is not the other loader's in 1 sample (id 17)"
    texts = fl.arrays(**fields | {"text": ["?", *fields["text"][1:]]})
    assert found(texts, theirs) == "'text' is not the other loader's in 1 sample (id 0)"
    assert found(theirs.keep("mask", "text"), theirs).endswith("has the field 'weight'")
    assert "[40] here" in found(theirs.map(lambda s: s | {"mask": s["mask"][0]}), theirs)


@pytest.mark.frameworks
def test_padding_and_a_collate_fn_do_not_hide_or_feign_differences():
    rows = [{"input_ids": np.arange(1, 2 + row % 7)} for row in range(20)]

    def collate(samples):
        ids = [torch.tensor(sample["input_ids"]) for sample in samples]
        return {"input_ids": torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)}

    ours = fl.from_python(rows).shuffle().batch(4).map(ops.pad_tokens())
    assert not found(ours, torch.utils.data.DataLoader(rows, 3, collate_fn=collate))
    shifted = torch.utils.data.DataLoader(
        rows, 3, collate_fn=lambda samples: {"input_ids": collate(samples)["input_ids"] + 1}
    )
    assert "in 20 samples" in found(ours, shifted)


@pytest.mark.frameworks
def test_the_items_of_a_tuple_meet_their_fields():
    images, boxes = np.zeros((9, 3, 8, 8), np.float32), np.ones((9, 2, 4), np.float32)
    theirs = [(image, {"boxes": each}) for image, each in zip(images, boxes, strict=True)]
    loader = torch.utils.data.DataLoader(
        theirs, 2, collate_fn=lambda batch: tuple(zip(*batch, strict=True))
    )
    assert not found(fl.arrays(boxes=boxes, image=images), loader)
    assert "'boxes' is not" in found(fl.arrays(boxes=boxes * 2, image=images), loader)


def test_streams_are_compared_too(tmp_path):
    shards = fl.webdataset(write_shards(tmp_path, [7, 9]), stream=True)

    def numbered(first, noise=0):
        return shards.map(lambda s, rng: {"x": s["__id__"] % 99 + first + noise * rng.random()})

    assert not found(numbered(0).shuffle(5).batch(3), numbered(0))
    assert "'x' is not the other loader's in 16 samples" in found(numbered(1), numbered(0))
    assert not found(numbered(0, noise=1), numbered(0))


def test_a_plain_source_has_no_images_to_compare(photos):
    report = fl.check(new(photos, ops.resize(9), NORMALIZE), against=fl.image_folder(photos))
    assert report.ok, report
    assert report.left_out == ["'image' against the other loader: one leaves it raw."]


@pytest.mark.frameworks
def test_classes_are_printed_and_compared(photos):
    for target in fl.image_folder(photos), old(photos):
        report = fl.check(target, workers=0)
        assert report.to_dict()["classes"] == ["cat", "dog"]
        assert "      0  'cat'\n      1  'dog'" in str(report)
    renamed = old(photos)
    renamed.classes = ["dog", "cat"]
    assert "the label 0 is 'cat' here, and 'dog'" in found(new(photos, NORMALIZE), renamed)
    many = str(fl.CheckReport("", classes=[f"n{label}" for label in range(1000)]))
    assert "999  'n999'" in many
    assert len(many.splitlines()) < 30


def test_photos_that_exif_would_turn_are_counted(tmp_path):
    (tmp_path / "a").mkdir()
    for number, ending in enumerate(["jpg", "png", "webp"] * 3):
        exif = Image.Exif()
        exif[0x0112] = [1, 6, 3][number // 3]
        Image.new("RGB", (8, 8)).save(tmp_path / "a" / f"{number}.{ending}", exif=exif)
    data = fl.image_folder(tmp_path)
    for target in data, data.map(ops.decode_image()).batch(4, drop_last=True):
        report = fl.check(target)
        assert report.turned_images == 6
        assert "would turn or mirror 6 images" in str(report)
    assert fl.check(data.map(ops.decode_image(apply_exif_orientation=True))).turned_images == 0
