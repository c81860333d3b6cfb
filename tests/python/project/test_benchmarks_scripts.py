"""Each script of benchmarks/scripts.py gets PyTorch's batches from Feedline. Nothing is timed."""

import argparse
import importlib
import json
import os
import random
from pathlib import Path

import coco_files
import numpy as np
import pytest
import torch
from stock_datasets import picture, write_photos
from token_files import sentences, write_lines

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
SCRIPTS = sorted(path.stem for path in BENCHMARKS.glob("training_scripts/[!_]*.py"))

# From pycocotools.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng():
        yield importlib.import_module("scripts")
    random.setstate(states[0])
    np.random.set_state(states[1])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for name in ("coco/train2017", "coco/annotations", "wmt"):
        (root / name).mkdir(parents=True)
    write_photos(root / "imagenet", count=7)
    picture(7, 700, 530).save(root / "imagenet/class0/large.jpg")
    content = coco_files.document([(48, 40), (30, 30), (40, 44), (50, 40), (60, 41)], most_boxes=2)
    _, annotations = coco_files.write(root / "coco/train2017", content)
    annotations.rename(root / "coco/annotations/instances_train2017.json")
    write_lines(root / "wmt/train.en", sentences(12))
    return root


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_batches_are_pytorchs(benchmark, data, tmp_path, script):
    inputs = benchmark.Inputs(data, tmp_path, batch_size=4)
    theirs, ours = (
        benchmark.record_epochs(benchmark.prepare(script, loader, inputs, workers=2))
        for loader in benchmark.LOADERS
    )
    assert len(theirs["batches"]) >= 2
    assert benchmark.compare(theirs, ours) == (
        "native" if script == "imagenet_example" else "equal"
    )


def test_one_changed_value_shows(benchmark):
    def record(batch, is_native=False):
        return {"batches": [benchmark.describe(batch)], "is_native": is_native}

    images = torch.zeros(2, 3)
    changed = images.clone()
    changed[1, 2] = 1e-30
    theirs = record({"views": [images]})
    assert benchmark.compare(theirs, record({"views": [changed]})) == "DIFFERENT"
    assert benchmark.compare(theirs, record({"views": [changed]}, is_native=True)) == "native"
    assert benchmark.compare(theirs, record({"views": (images,)}, is_native=True)) == "DIFFERENT"


def test_the_report_has_each_epochs_gain(benchmark, data, monkeypatch, capsys):
    def run_here(_python, _path, job, **_variables):
        job = json.loads(json.dumps(job, default=str))
        return benchmark.serve(argparse.Namespace(**job))

    monkeypatch.setenv("FEEDLINE_CACHE_DIR", os.environ["FEEDLINE_CACHE_DIR"])
    monkeypatch.setattr(benchmark.common, "run_child", run_here)
    arguments = [str(data), "--only", "pillow_dataset", "--rounds", "1", "--epochs", "2"]
    assert benchmark.main([*arguments, "--workers", "1"]) == 0
    name, batches, *figures = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (name, batches) == ("pillow_dataset", "equal")
    theirs, ours, gain, first_gain = map(float, figures)
    assert gain == pytest.approx(theirs / ours, abs=0.02, rel=0.02)
    assert first_gain > 0
