import argparse
import importlib
import json
import random
import sys
from pathlib import Path

import coco_files
import numpy as np
import pytest
import torch  # noqa: F401 (puts this file in the tier of the frameworks)
from PIL import Image


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", "")  # which the benchmark sets, and this puts back
    module = importlib.import_module("mosaic")
    monkeypatch.setattr(module, "SIZE", 64)
    return module


@pytest.fixture
def coco(tmp_path):
    for name in ("train2017", "annotations"):
        (tmp_path / name).mkdir()
    content = coco_files.document([(64, 48), (48, 64), (90, 60)])
    _, file = coco_files.write(tmp_path / "train2017", content)
    file.rename(tmp_path / "annotations/instances_train2017.json")
    return tmp_path


def test_it_compares_feedline_with_both_methods(benchmark, coco, monkeypatch, capsys):
    monkeypatch.setattr(
        benchmark.common,
        "run_child",
        lambda _python, _script, job: benchmark.run_job(argparse.Namespace(**job)),
    )
    options = "--images 32 --workers 1 --seconds 0.001 --rounds 1 --json"
    monkeypatch.setattr(sys, "argv", ["mosaic.py", str(coco), *options.split()])
    benchmark.main()
    rows = {row["method"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert rows.keys() == {"feedline", "canvas", "direct"}
    for row in rows.values():
        assert row["boxes_each"] == pytest.approx(rows["feedline"]["boxes_each"], rel=0.7)


def test_the_two_methods_of_opencv_make_the_same_mosaics(benchmark, coco):
    for number, file in enumerate(sorted(coco.glob("train2017/*.jpg"))):
        Image.new("RGB", Image.open(file).size, (100 * number, 200, 30)).save(file)
    yaml, made = benchmark.lay_out(coco, coco, 8), []
    for method in benchmark.METHODS:
        random.seed(0)
        made.append(np.array([benchmark.Mosaics(yaml, method)[row][0] for row in range(8)], int))
    assert (np.abs(made[0] - made[1]) > 8).mean() < 0.06
