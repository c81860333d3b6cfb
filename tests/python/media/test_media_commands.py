"""`feedline bench` and `feedline doctor` time a recipe on videos and on recordings."""

import json

import manual_data
import pytest

from feedline._tools.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("commands")
    manual_data.write_audio(root)
    manual_data.write_videos(root)
    return root


@pytest.mark.parametrize(
    ("name", "recipe", "content", "samples"),
    [
        ("actions", "train", "videos", 4),
        ("events.csv", "val", "videos", 2),
        ("video.mp4", "val", "videos", 1),
        ("sounds", "val", "recordings", 8),
        ("speech", "train", "recordings", 8),
        ("utterances.csv", "train", "recordings", 8),
    ],
)
def test_bench(folder, capsys, name, recipe, content, samples):
    assert main(["bench", str(folder / name), "--epochs", "1", "--recipe", recipe, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["content"], result["has_images"]) == (content, False)
    assert result["epochs"][0]["samples"] == samples


def test_bench_on_a_remote_folder(folder, bucket, capsys):
    bucket.put_folder(folder / "sounds", "sounds")
    assert main(["bench", f"s3://{bucket.name}/sounds", "--epochs", "1"]) == 0
    assert "8 recordings in s3://" in capsys.readouterr().out


def test_a_picture_needs_frames(folder, tmp_path, capsys):
    words = ["--epochs", "1", "--samples", "1", "--picture", str(tmp_path / "batch.png")]
    assert main(["bench", str(folder / "speech"), *words]) != 0
    assert "holds recordings" in capsys.readouterr().err
    assert main(["bench", str(folder / "actions"), *words]) == 0
    assert "1 of 4 videos" in capsys.readouterr().out
    assert (tmp_path / "batch.png").read_bytes().startswith(b"\x89PNG")


def test_the_doctor_blames_no_python_and_gives_no_advice_on_images(folder, capsys):
    assert main(["doctor", str(folder / "speech"), "--max-seconds", "0.3", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    stages = report["measurements"]["later"]["stage_seconds_per_batch"]
    assert stages["python"] == 0 < stages["transform"]
    assert not any(word in " ".join(report["remedies"]) for word in ("image", "JPEG"))
