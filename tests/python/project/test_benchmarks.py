"""The comparison's driver, with Feedline alone: the rivals live outside the test environment."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

COMPARE = Path(__file__).parents[3] / "benchmarks" / "compare.py"


def test_the_comparison_keeps_every_pass_over_distinct_copies(tmp_path):
    photo, work = tmp_path / "photos" / "one.jpg", tmp_path / "work"
    photo.parent.mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)).save(photo)
    command = [sys.executable, COMPARE, "--photos", photo.parent, "--work-dir", work]
    command += ["--peers-dir", tmp_path / "none", "--copies", "10", "--batch-size", "4"]
    command += ["--rounds", "1", "--seconds", "0.01"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert "so not run: dali, " in process.stdout
    assert process.stdout.count("| feedline, later epochs |") == 2

    passes = list(csv.DictReader((work / "passes.csv").read_text().splitlines()))
    assert [row["phase"] for row in passes] == ["first", "steady"] * 2
    assert [row["images"] for row in passes if row["phase"] == "first"] == ["10", "10"]

    copies = list(work.glob("*/*/*.jpg"))
    assert len({copy.read_bytes() for copy in copies}) == 10
    for copy in copies:
        np.testing.assert_array_equal(Image.open(copy), Image.open(photo))


def test_the_comparison_of_formats_finds_the_recipe_in_feedline_s_batches(tmp_path):
    photo, work = tmp_path / "photos" / "one.jpg", tmp_path / "work"
    photo.parent.mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)).save(photo)
    command = [sys.executable, COMPARE.with_name("formats.py"), "--photos", photo.parent]
    command += ["--work-dir", work, "--loaders", "feedline", "--formats", "png", "--copies", "10"]
    command += ["--batch-size", "32", "--rounds", "1", "--seconds", "0.01"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert "| png | feedline | Yes |" in process.stdout
    assert len({copy.read_bytes() for copy in work.glob("photos-png-*/*/*.png")}) == 10


def test_a_build_is_not_compared_with_itself(tmp_path):
    command = [sys.executable, COMPARE.with_name("mapped.py"), "--against", tmp_path]
    command += ["--files", "1", "--megabytes", "1", "--epochs", "1", "--rounds", "1"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert f"{tmp_path} does not hide " in process.stderr
