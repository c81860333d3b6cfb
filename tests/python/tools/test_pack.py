"""`feedline pack`, and the other commands on what it writes."""

import gzip
import io
import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from children import Program
from PIL import Image

import feedline as fl
from feedline._tools.cli import main

CLASSES = ["back\\slash", "cat", "new\nline"]
COUNT = 14


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(COUNT):
        path = tmp_path / "photos" / CLASSES[number % 3] / f"a.{number}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 50, (240, 320, 3)) + 10 * number
        Image.fromarray(pixels.astype(np.uint8)).save(path, quality=95, subsampling=0)
    return tmp_path / "photos"


@pytest.fixture
def run(capsys):
    """The result of a command, or the message if `fails`."""

    def run(*words, fails=False):
        status = main([*map(str, words), "--json"])
        out, err = capsys.readouterr()
        assert status == fails, err
        return err if fails else json.loads(out)

    return run


def files(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def by_row(folder, **options):
    return sorted(fl.webdataset(folder, **options), key=lambda sample: sample["__key__"])


def test_a_folder_comes_back_whole_and_shuffled(photos, run):
    result = run("pack", photos, "out", "--samples-per-shard", 4)
    assert (result["samples"], result["shards"], result["image_fields"]) == (COUNT, 4, ["jpg"])
    assert result["bytes"] == sum(map(len, files("out").values()))
    source, packed = fl.image_folder(photos), fl.webdataset(result["pattern"])
    assert packed.classes == source.classes == fl.webdataset("out", stream=True).classes
    assert [(s["jpg"], s["cls"]) for s in by_row("out")] == [
        (s["image"], s["label"]) for s in source
    ]
    assert all((photos / s["path.txt"]).read_bytes() == s["jpg"] for s in packed)
    assert [s["cls"] for s in packed] != [s["label"] for s in source]
    assert {len(fl.webdataset(path)) for path in Path("out").glob("*.tar")} == {3, 4}
    run("index", "out", "--output", "again")
    assert Path("again").read_bytes() == Path(result["index"]).read_bytes()


def test_other_programs_read_the_shards(photos, run):
    import webdataset

    pattern = run("pack", photos, "out", "--samples-per-shard", 10)["pattern"]
    ours = list(fl.webdataset(pattern))
    theirs = list(webdataset.WebDataset(pattern, shardshuffle=False).decode())
    assert len(theirs) == COUNT
    for name in ("__key__", "jpg", "cls", "path.txt"):
        assert [sample[name] for sample in theirs] == [sample[name] for sample in ours]
    for path in Path("out").glob("*.tar"):
        assert subprocess.run(["tar", "xf", path], check=True, capture_output=True).stderr == b""
    assert all(Path(f"{s['__key__']}.jpg").read_bytes() == s["jpg"] for s in ours)


def test_the_bytes_depend_on_the_seed_alone(photos, run):
    run("pack", photos, "a", "--threads", 1)
    run("pack", photos.rename("moved"), "b", "--threads", 3)
    run("pack", "moved/", "c", "--seed", 1)
    assert files("a") == files("b") != files("c")


def test_a_manifest_keeps_its_columns(photos, run):
    Path("list.csv").write_text(
        'file,kind,weight,note,year\ncat/a.1.JPEG,dog,0.1,"a ""é""",1999\n'
        "cat/a.4.JPEG,ant,,\\,-5\ncat/a.7.JPEG,dog,1e30,,0\ncat/a.7.JPEG,dog,2,,0\n"
    )
    flags = ["--path-column", "file", "--label-column", "kind", "--root", photos]
    run("pack", "list.csv", "out", *flags)
    assert list(fl.webdataset("out").classes) == ["ant", "dog"]
    source = fl.manifest("list.csv", "file", "kind", photos)
    for packed, row in zip(by_row("out"), source, strict=True):
        assert (packed["jpg"], packed["cls"]) == (row.pop("image"), row.pop("label"))
        weight, expected = packed["json"].pop("weight"), row.pop("weight")
        assert isinstance(weight, float)
        assert weight == expected or (math.isnan(weight) and math.isnan(expected))
        assert packed["json"] == {"note": row["note"], "year": row["year"]}


def test_resizing(tmp_path, run):
    folder = tmp_path / "in" / "a"
    folder.mkdir(parents=True)
    image = Image.radial_gradient("L").resize((300, 200)).convert("RGB")
    exif = Image.Exif()
    exif[0x112] = 6
    image.save(folder / "0.jpg", exif=exif)
    image.resize((40, 90)).save(folder / "1.jpg")
    image.resize((40, 90)).convert("P").save(folder / "2.png")
    assert run("pack", "in", "plain")["image_fields"] == ["jpg", "png"]
    assert run("pack", "in", "out", "--resize", 64)["image_fields"] == ["jpg"]
    stored = [sample["jpg"] for sample in by_row("out")]
    large, _, converted = (Image.open(io.BytesIO(data)) for data in stored)
    expected = Image.open(folder / "0.jpg").resize((96, 64), Image.BICUBIC)
    assert np.abs(np.asarray(large, int) - expected).mean() < 1.5
    assert large.getexif()[0x112] == 6
    assert stored[1] == (folder / "1.jpg").read_bytes()
    assert (converted.format, converted.size) == ("JPEG", (40, 90))
    lower = run("pack", "in", "low", "--resize", 64, "--quality", 20)
    assert len(by_row(lower["output"])[0]["jpg"]) < len(stored[0])


@pytest.mark.parametrize("name", ["exif.png", "exif.webp", "xmp.jpg", "filled.jpg"])
def test_resizing_keeps_an_orientation_of_any_form(tmp_path, run, name):
    path = tmp_path / "in" / "a" / name
    path.parent.mkdir(parents=True)
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (300, 200)).save(path, exif=b"" if name == "xmp.jpg" else exif)
    xmp = b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6"/>'
    inserted = {
        "xmp.jpg": b"\xff\xe1" + (len(xmp) + 2).to_bytes(2, "big") + xmp,
        "filled.jpg": b"\xff",
    }.get(name, b"")
    content = path.read_bytes()
    path.write_bytes(content[:2] + inserted + content[2:])
    run("pack", "in", "out", "--resize", 64)
    stored = Image.open(io.BytesIO(by_row("out")[0]["jpg"]))
    assert (stored.size, stored.getexif().get(0x112)) == ((96, 64), 6)


def test_unreadable_images(photos, run):
    (photos / "cat" / "bad.jpg").write_bytes(b"<html>")
    assert "cat/bad.jpg" in run("pack", photos, "out", "--resize", 32, fails=True)
    assert not any(Path().glob("out/*"))
    flags = ["--resize", 32, "--on-error", "skip", "--samples-per-shard", 1]
    result = run("pack", photos, "out", *flags)
    assert [failure["key"] for failure in result["failures"]] == [str(photos / "cat" / "bad.jpg")]
    assert result["samples"] == len(fl.webdataset("out", index=result["index"])) == COUNT


def test_an_output_that_exists(photos, run):
    run("pack", photos, "out", "--samples-per-shard", 4)
    Path("out/notes").write_text("mine")
    before = files("out")
    assert "--overwrite" in run("pack", photos, "out", fails=True)
    assert files("out") == before
    run("pack", photos, "out", "--overwrite")
    assert list(files("out")) == ["feedline.index", "notes", "shard-000000-of-000001.tar"]
    Path("out/other.tar").touch()
    assert "other.tar" in run("pack", photos, "out", "--overwrite", fails=True)
    assert "become a class" in run("pack", photos, photos / "shards", fails=True)
    assert "out/notes" in run("pack", photos, "out/notes", fails=True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_only_whole_shards(photos, stop):
    rows = ["photos/cat/a.1.JPEG,0"] * 300
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    # The run waits at a pipe, which this seed puts late in the order.
    order = fl.Loader(fl.manifest("list.csv").shuffle().keep("label").batch(300), seed=0).peek()
    rows[order["__id__"][290]] = "pipe.jpg,0"
    os.mkfifo("pipe.jpg")
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    command = [sys.executable, "-m", "feedline", "pack", "list.csv", "out"]
    with Program([*command, "--samples-per-shard", "100"]) as process:
        deadline = time.monotonic() + 120
        while not Path("out/shard-000001-of-000003.tar").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        process.send_signal(stop)
        assert process.wait(60) == (130 if stop == signal.SIGINT else -stop)
    with pytest.raises(FileNotFoundError, match="only 2 of a set of 3 shards"):
        fl.webdataset("out")
    assert len(fl.webdataset("out/shard-00000{0,1}-of-000003.tar")) == 200
    assert not Path("out/feedline.index").exists()


def test_the_other_commands_take_shards(photos, run):
    pattern = run("pack", photos, "out", "--samples-per-shard", 10)["pattern"]
    assert run("index", pattern, "--entry-points")["built"] == COUNT
    [epoch] = run("bench", "out", "--epochs", 1)["epochs"]
    assert (epoch["samples"], epoch["jpeg_first_visits"]) == (COUNT, 0)
    assert f"{COUNT} samples" in run("check", pattern)["subject"]
    Path("nameless").write_bytes(gzip.compress(Path("out/shard-000000-of-000002.tar").read_bytes()))
    assert run("bench", "nameless", "--epochs", 1)["samples"] == 7
    assert run("index", "nameless", "--entry-points")["already_there"] == 7
    assert "is compressed" in run("index", "nameless", fails=True)


def test_packing_from_and_to_a_bucket(photos, bucket, run):
    (photos / CLASSES[2]).rename(photos / "dog")
    (photos / CLASSES[0]).rename(photos / "ant")
    bucket.put_folder(photos, "photos")
    flags = ["--samples-per-shard", 10]
    run("pack", photos, "local", *flags)
    result = run("pack", f"{bucket.uri}/photos", f"{bucket.uri}/out", *flags)
    assert {name: bucket.get(f"out/{name}") for name in files("local")} == files("local")
    assert run("bench", result["output"], "--epochs", 1, "--samples", 5)["samples_found"] == COUNT
    assert "--overwrite" in run("pack", photos, result["output"], *flags, fails=True)
    run("pack", photos, result["output"], "--overwrite", *flags)
    assert "would not replace" in run("pack", photos, result["output"], "--overwrite", fails=True)
