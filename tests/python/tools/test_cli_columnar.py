"""The commands, on Parquet and Arrow."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pipelines import encoded, noise

import feedline as fl
from feedline._sources import parquet
from feedline._tools.cli import main


@pytest.fixture
def report(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))

    def run(*words):
        status = main([*map(str, words), "--json"])
        out, err = capsys.readouterr()
        return json.loads(out) if status == 0 else err

    return run


@pytest.fixture(params=["parquet", "arrow"])
def folders(tmp_path, request):
    """One with photos, in a column with no usual name, and one with text."""
    photos = [{"bytes": encoded(noise(150, 200, row)), "path": None} for row in range(6)]
    tables = {"photos": {"n": range(6), "scan": photos}, "text": {"text": list("abcdef")}}
    for name, columns in tables.items():
        table, path = pa.table(columns), tmp_path / name / f"0.{request.param}"
        path.parent.mkdir()
        (path.parent / "notes.json").write_text("{}")
        if request.param == "parquet":
            pq.write_table(table, path)
        else:
            with pa.ipc.new_stream(path, table.schema) as writer:
                writer.write_table(table)
    return tmp_path / "photos", tmp_path / "text"


def test_bench_check_and_doctor(report, folders):
    for folder, has_images in zip(folders, [True, False], strict=True):
        result = report("bench", folder, "--epochs", 1)
        assert (result["has_images"], result["epochs"][0]["samples"]) == (has_images, 6)
        assert report("check", folder)["ok"]
        assert report("doctor", folder, "--max-seconds", 0.2)["subject"].endswith("6 samples")


def test_index_leaves_nothing_to_decode(report, folders, monkeypatch):
    photos, text = (report("index", folder) for folder in folders)
    assert (photos["rows"], photos["built"], text["rows"]) == (6, 6, 6)
    monkeypatch.setattr(parquet._Decoder, "__call__", None)
    for folder in folders:
        source = fl.parquet if (folder / "0.parquet").exists() else fl.arrow
        assert len(next(iter(fl.Loader(source(folder).batch(6))))["__id__"]) == 6


def test_index_with_no_room(report, tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "0")
    assert "FEEDLINE_CACHE_LIMIT" in report("index", tmp_path / "a.parquet")
