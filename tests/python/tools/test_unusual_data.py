"""The tools on data that is valid, but unlike a folder of photos."""

import json

import numpy as np
import pytest
from frameworks import optional
from pipelines import encoded, noise
from record_files import example, framed

import feedline as fl
from feedline._tools.cli import main

torch = optional("torch")


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_one_value_that_is_not_finite_does_not_blank_the_picture(odd):
    pixels = noise(30, 20)
    images = np.stack([pixels, pixels]).astype(np.float32) / 255
    images[1, 0, 0, 0] = odd
    assert np.array_equal(fl.show(images)[:, :20], pixels)


def test_the_commands_find_images_under_tensorflows_usual_name(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    records = (example(**{"image/encoded": [encoded(noise(64, 64, row))]}) for row in range(3))
    shard = tmp_path / "train.tfrecord"
    shard.write_bytes(b"".join(map(framed, records)))

    def run(*words):
        assert main([*words, str(shard), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert run("check")["channels"][0]["images"] == 3
    assert run("bench", "--epochs", "1")["epochs"][0]["samples"] == 3
    assert run("index", "--entry-points")["unreadable"] == 0


@pytest.mark.frameworks
def test_the_doctor_takes_sparse_batches():
    def collate(rows):
        return torch.tensor(rows), torch.eye(len(rows)).to_sparse()

    loader = torch.utils.data.DataLoader(range(8), 4, collate_fn=collate)
    assert fl.doctor(loader, max_seconds=1).to_dict()["measurements"]["batch_bytes"] == 32
