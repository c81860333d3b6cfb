"""fl.check on Feedline's own datasets and loaders, and `feedline check`."""

import contextlib
import json
import os
import random
import sys

import coco_files
import numpy as np
import pytest
from numbered_shards import write_shards
from PIL import Image
from token_files import write_indexed

import feedline as fl
from feedline import ops
from feedline._tools.cli import main

SECRET = "patient-4711"


def rows(count=40):
    return fl.arrays(x=np.arange(count, dtype=np.float32), label=np.arange(count) % 5)


def codes(report):
    assert SECRET not in str(report) + json.dumps(report.to_dict())
    return sorted({found.code for found in report.findings})


def jitter(sample, rng):
    return sample | {"label": rng.integers(1000)}


def global_jitter(sample):
    return sample | {"x": random.random()}


def unseeded_jitter(sample):
    return sample | {"x": random.SystemRandom().random()}


def fails_on_odd(sample):
    if sample["x"] % 2:
        raise KeyError(SECRET)
    return sample


def fails(_):
    raise ValueError(SECRET)


class OwnGenerator:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, sample):
        return sample | {"x": self.rng.random()}


class Counting:
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return ({"x": row, "label": row % 5} for row in range(self.count))


class Shrinking(Counting):
    def __iter__(self):
        self.count -= 1
        return super().__iter__()


@pytest.fixture
def folder(tmp_path):
    pixels = np.random.default_rng(0).integers(0, [50, 150, 250], (12, 8, 8, 3), np.uint8)
    for index, image in enumerate(pixels):
        (tmp_path / "ab"[index // 6]).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / "ab"[index // 6] / f"{index:02}.png")
    return tmp_path, pixels


HEALTHY = {
    "unbatched": rows,
    "drop_last": lambda: rows(43).shuffle().batch(4, drop_last=True),
    "weighted": lambda: rows().weighted([1] * 40).batch(4),
    "balanced": lambda: rows().balanced().batch(4),
    "split": lambda: rows().split([0.5, 0.5])[1].batch(3),
    "random target": lambda: rows().map(jitter).batch(4),
    "processes": lambda: fl.Loader(rows().map(global_jitter, mode="process").batch(4), threads=2),
    "global generator": lambda: rows().map(global_jitter).batch(4),
    "own generator": lambda: fl.Loader(
        rows().map(OwnGenerator(), mode="process").batch(4), threads=2
    ),
    "ranks": lambda: fl.Loader(rows(41).shuffle().batch(4), rank=2, world_size=3),
    "steps": lambda: fl.Loader(rows().shuffle().batch(4), steps_per_epoch=13, as_tuple=("x",)),
    "stream": lambda: fl.from_python(Counting(40)).shuffle(8).batch(6, drop_last=True),
    "stream on ranks": lambda: fl.Loader(
        fl.from_python(Counting(40), sharded=False).batch(4),
        rank=1,
        world_size=2,
        steps_per_epoch=7,
    ),
    "mix": lambda: fl.mix([rows(5), rows()]).batch(4),
    "groups": lambda: rows(43).shuffle().batch(3, drop_last=True, group_by="label"),
    "lists": lambda: fl.arrays(label=list("abcabc")).batch(4),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_loader_gets_a_clean_report(name):
    report = fl.check(HEALTHY[name]())
    assert report.ok, report
    assert not report.left_out
    assert [step.name for step in report.steps if step.name != "scan"] == [
        "samples",
        "epoch",
        "workers",
        "second epoch",
    ]


FAULTY = {
    "repeated": (lambda: rows().select([0, 1, 2, 1]).batch(2), "duplicated", "(id 1)"),
    "batch loses": (
        lambda: rows().batch(20).map(lambda batch: {k: v[:-1] for k, v in batch.items()}),
        "lost",
        "(id 19)",
    ),
    "batch fails": (lambda: rows().batch(4).map(fails), "collate", "ValueError in fails"),
    "shapes": (
        lambda: rows().map(lambda s: {"x": np.zeros(1 + int(s["x"] == 6))}).batch(4),
        "collate",
        "(id 6)",
    ),
    "unseeded": (lambda: rows().map(unseeded_jitter).batch(4), "content-differs", "'x'"),
    "lambda": (lambda: rows().map(lambda s: s, mode="process").batch(8), "unpicklable", "a lambda"),
    "contract": (
        lambda: fl.Loader(rows(), contract=fl.Contract({"x": fl.Field(range=(0, 38))})),
        "contract",
        "(id 39)",
    ),
    "stream shrinks": (lambda: fl.from_python(Shrinking(40)).batch(4), "lost", "too few"),
    "stream's length": (
        lambda: fl.Loader(fl.from_python(Counting(40)), contract=fl.Contract(samples=41)),
        "contract",
        "expected 41 samples, found 40",
    ),
    "NaN": (lambda: fl.arrays(image=np.full((2, 3, 8, 8), np.nan)), "not-finite", "'image'"),
}


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize("name", FAULTY)
def test_a_planted_fault_is_named(name):
    make, code, words = FAULTY[name]
    report = fl.check(make())
    assert codes(report) == [code], report
    assert words in report.findings[0].message
    assert fl.check(make(), ignore=[code], max_samples=8).ok


def test_descriptors_that_grow():
    stack = contextlib.ExitStack()

    def leak(sample):
        stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        return sample

    with stack:
        assert codes(fl.check(rows().map(leak).batch(4))) == ["descriptors-grow"]


@pytest.mark.parametrize(("step", "bad"), [(fails_on_odd, range(1, 200, 2)), (fails, range(200))])
def test_every_failing_sample_is_listed_however_many(step, bad):
    report = fl.check(rows(200).map(step).weighted([1] * 200, num_samples=100).batch(8))
    assert codes(report) == ["unreadable"]
    assert [each.id for each in report.unreadable] == list(bad)
    assert f"Error in {step.__name__}, {__file__}" in report.unreadable[-1].reason


def test_every_failing_sample_of_a_stream_is_listed():
    report = fl.check(fl.from_python(Counting(200)).map(fails_on_odd).batch(8))
    assert codes(report) == ["unreadable"]
    assert [each.id for each in report.unreadable] == list(range(1, 200, 2))


class Breaking(Counting):
    def __iter__(self):
        yield from super().__iter__()
        raise KeyError(SECRET)


@pytest.mark.parametrize(
    "make",
    [lambda: fl.from_python(Breaking(30)), lambda: fl.from_python(Counting(3)).filter(fails)],
)
def test_a_stream_that_breaks_does_not_quote_its_exception(make):
    report = fl.check(make())
    assert codes(report) == ["unreadable"]
    assert "Error" in report.unreadable[0].reason


def test_the_loader_is_left_as_it_was():
    loader = fl.Loader(rows().map(global_jitter).shuffle().batch(4), threads=0)
    batches = iter(loader)
    next(batches)
    before = loader.state_dict(), random.getstate()
    fl.check(loader)
    assert (loader.state_dict(), random.getstate()) == before
    assert len(list(batches)) == 9


def test_a_bound_says_what_it_left_out():
    report = fl.check(rows(1000).batch(10), max_samples=50)
    assert [step.samples for step in report.steps[1:]] == [50, 50, 50]
    assert "did not reach 950 samples" in str(report)
    assert str(report).endswith("No problems found in what was checked.")
    assert not fl.check(rows(50).batch(10), max_samples=50).left_out


def test_channels_are_those_of_what_is_delivered(folder):
    root, pixels = folder
    steps = ops.decode_image(), ops.normalize((0.5, 0.5, 0.5), (0.25, 0.25, 0.25))
    (channels,) = fl.check(fl.image_folder(root).map(*steps).batch(5, drop_last=True)).channels
    assert channels.images == 12
    np.testing.assert_allclose(channels.mean, (pixels.mean((0, 1, 2)) / 255 - 0.5) * 4, atol=1e-5)
    np.testing.assert_allclose(channels.std, pixels.std((0, 1, 2)) / 255 * 4, atol=1e-5)


@pytest.mark.parametrize("stream", [False, True])
def test_shards(tmp_path, stream):
    def shards(name, sizes, **options):
        return fl.webdataset(write_shards(tmp_path / name, sizes, **options), stream=stream)

    data = shards("old", [7, 9, 3, 11])
    report = fl.check(data.shuffle(window=5).batch(4, drop_last=True))
    assert report.ok, report
    assert "what does not fill the last step is dropped" in str(report)
    assert fl.check(shards("new", [15, 15]), against=data).ok
    assert codes(fl.check(shards("other", [15, 15], first=1), against=data)) == ["against"]
    report = fl.check(shards("bad", [7, 9], corrupt=(3, 15)).batch(4))
    assert [bad.key.rpartition("/")[2] for bad in report.unreadable] == [
        "000.tar:000003",
        "001.tar:000015",
    ]


def test_buckets_on_ranks(tmp_path):
    write_indexed(tmp_path / "text", range(1, 30))
    data = fl.tokens(tmp_path / "text.bin").shuffle().bucket(64).map(ops.pad_tokens())
    report = fl.check(fl.Loader(data, world_size=4, rank=3))
    assert report.ok, report
    assert [step.samples for step in report.steps[1:]] == [29, 29, 29]


def test_the_masks_of_objects_are_no_images(tmp_path):
    files = coco_files.write(tmp_path, coco_files.document([(20, 16), (12, 18)] * 3, most_boxes=3))
    data = fl.coco(*files, masks=True)
    steps = ops.decode_image(), ops.random_iou_crop(), ops.sanitize_bounding_boxes()
    batches = data.shuffle().map(*steps).batch(4, group_by="aspect_ratio").map(ops.pad_images())
    for report in fl.check(data), fl.check(batches):
        assert report.ok, report
        assert [(each.field, each.images) for each in report.channels] == [("image", 6)]
    assert codes(fl.check(data, against=fl.coco(*files, first_label=1))) == ["against"]
    assert "Decoding" in fl.check(data, contract=fl.Contract(samples=6)).left_out[0]


def test_a_manifests_masks_are_decoded_too(tmp_path):
    for name, side in ("image", 8), ("good", 8), ("small", 4):
        Image.new("L", (side, side)).save(tmp_path / f"{name}.png")
    (tmp_path / "pairs.csv").write_text("path,mask\nimage.png,good.png\nimage.png,small.png\n")
    (bad,) = fl.check(fl.manifest(tmp_path / "pairs.csv", label=None, mask="mask")).unreadable
    assert (bad.id, bad.reason) == (1, "'mask' is 4 x 4 pixels, but its image is 8 x 8")


def test_the_command_scans_a_folder(folder, capsys):
    root, pixels = folder
    assert main(["check", str(root)]) == 0
    assert capsys.readouterr().out.endswith("No problems found.\n")
    (root / "b" / "10.png").write_bytes((root / "b" / "10.png").read_bytes()[:100])
    (root / "b" / "11.png").rename(root / "b" / "11 (\x1b).png").write_bytes(b"")
    assert main(["check", str(root), "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    found = [(os.path.basename(bad["key"]), bad["stage"]) for bad in result["unreadable"]]
    assert found == [("10.png", "decode"), ("11 (\x1b).png", "decode")]
    np.testing.assert_allclose(result["channels"][0]["mean"], pixels[:10].mean((0, 1, 2)) / 255)
    np.testing.assert_allclose(result["channels"][0]["std"], pixels[:10].std((0, 1, 2)) / 255)
    assert main(["check", str(root)]) == 1
    assert "\x1b" not in capsys.readouterr().out


SCRIPT = """
import feedline as fl
print("loading")
PROMISE = fl.Contract(samples=5)
def old(): return fl.arrays(label=[0, 1, 2, 3])
def new(): return fl.Loader(fl.arrays(label=[0, 1, 2, 2]).shuffle().batch(2))
def both(): return old(), new()
def broken(): return 1 / 0
"""


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("{}:new --json", 0, '"ok": true'),
        ("{0}:new --against {0}:old", 1, "is not the other loader's in 1 sample (id 3)"),
        ("{0}:new --against {0}:old --ignore against", 0, "Ignored"),
        ("{0}:new --contract {0}:PROMISE", 1, "expected 5 samples, found 4"),
        ("{0}:new --contract {0}:old", 1, "not an fl.Contract"),
        ("{}:newer", 1, "it defines old, new, both, broken"),
        ("{}", 1, "name a function"),
        ("{}:both", 1, "gave tuple"),
        ("{}:broken", 1, "line 8: ZeroDivisionError"),
    ],
)
def test_the_command_takes_a_function(tmp_path, capsys, monkeypatch, arguments, status, words):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_loaders.py").write_text(SCRIPT)
    try:
        assert main(["check", *arguments.format(tmp_path / "my_loaders.py").split()]) == status
    finally:
        sys.modules.pop("my_loaders", None)
    out, err = capsys.readouterr()
    assert words in out + err
    assert "loading" not in out
