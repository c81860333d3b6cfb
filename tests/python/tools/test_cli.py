"""The `feedline` command, as a user runs it."""

import csv
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from children import Program
from PIL import Image

import feedline as fl
from feedline._tools.cli import COMMANDS, main

PHOTOS = 12
COLOUR = (200, 90, 30)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(PHOTOS):
        path = tmp_path / "photos" / "ab"[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(-25, 26, (240, 320, 3)) + COLOUR
        Image.fromarray(pixels.astype(np.uint8)).save(path, quality=95, subsampling=0)
    return tmp_path / "photos"


@pytest.fixture
def cli(capsys):
    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def as_json(cli):
    def run(*words, status=0):
        found, out, err = cli(*words, "--json")
        assert found == status, err
        return json.loads(out)

    return run


def start(*words, without=(), **options):
    """The command in a process of its own, in which the modules in `without` are missing."""
    script = (
        "import runpy, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sys.modules.update(dict.fromkeys({without!r}))\n"
        "runpy.run_module('feedline', run_name='__main__')"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return Program([sys.executable, "-c", script, *map(str, words)], **options)


def test_version(cli):
    assert cli("--version") == (0, f"feedline {fl.__version__}\n", "")


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_is_listed_and_has_help(cli, words):
    assert f"  {' '.join(words)}  " in cli("--help")[1]
    status, out, _ = cli(*words, "--help")
    assert status == 0
    assert out.startswith(f"usage: feedline {' '.join(words)} ")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["bnech"], 2, "no command 'bnech'"),
        (["index"], 2, "PATH"),
        (["bench", "--epochs", "0"], 2, "'0' is not a whole number"),
        (["bench", "--epoch", "1"], 2, "--epoch"),
        (["bench", "--picture", "nowhere/a.png"], 2, "'nowhere' does not exist"),
        (["bench", "--output", "empty"], 2, "is a folder"),
        (["bench", "nowhere"], 1, "nowhere: there is no such file"),
        (["bench", "empty"], 1, "empty"),
        (["index", "empty"], 1, "empty"),
        (["index", "photos/a/0.jpg"], 1, "0.jpg"),
    ],
)
def test_a_mistake_gets_one_line(cli, photos, monkeypatch, words, status, cause):
    monkeypatch.chdir(photos.parent)
    Path("empty").mkdir()
    found, out, err = cli(*words)
    assert (found, out) == (status, "")
    assert cause in err
    assert err.count("\n") == 1


@pytest.mark.parametrize("recipe", ["train", "val"])
def test_bench_counts_every_image_of_every_epoch(as_json, photos, tmp_path, monkeypatch, recipe):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    output = tmp_path / "epochs.csv"
    flags = ["--recipe", recipe, "--epochs", 2, "--batch-size", 5, "--threads", 3]
    result = as_json("bench", photos, *flags, "--output", output)
    assert result["threads"] == 3
    assert [epoch["samples"] for epoch in result["epochs"]] == [PHOTOS, PHOTOS]
    assert 0 < result["first_batch_seconds"] <= result["epochs"][0]["seconds"]
    saved = csv.DictReader(output.read_text().splitlines())
    assert [{name: float(cell) for name, cell in row.items()} for row in saved] == result["epochs"]


@pytest.mark.parametrize(
    ("header", "row"), [("path,label\n", "{},cat\n"), ("path\n", "{}\n"), ("", "{} 3\n")]
)
def test_bench_takes_part_of_a_manifest(cli, photos, header, row):
    rows = [row.format(path.relative_to(photos)) for path in photos.glob("*/*.jpg")]
    (photos / "list").write_text("".join([header, *rows]))
    status, out, err = cli("bench", photos / "list", "--samples", 5)
    assert status == 0, err
    assert f"5 of {PHOTOS} images" in out


def test_bench_says_whether_entry_points_were_warm(cli, photos):
    assert "Entry points:  cold for" in cli("bench", photos, "--batch-size", 1)[1]
    assert "Entry points:  warm from the start" in cli("bench", photos, "--batch-size", 1)[1]


def test_bench_pictures_the_true_colours(cli, photos, tmp_path):
    assert cli("bench", photos, "--batch-size", 4, "--picture", tmp_path / "batch.png")[0] == 0
    pixels = np.asarray(Image.open(tmp_path / "batch.png").convert("RGB")).reshape(-1, 3)
    assert len(pixels) >= 4 * 224 * 224
    np.testing.assert_allclose(np.median(pixels, axis=0), COLOUR, atol=3)


def test_bench_stops_at_a_bad_image_or_leaves_it_out(cli, as_json, photos):
    (photos / "a" / "bad.jpg").write_bytes(b"not an image")
    status, out, err = cli("bench", photos)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "bad.jpg" in err
    epochs = as_json("bench", photos, "--on-error", "skip", "--epochs", 2)["epochs"]
    assert [(epoch["samples"], epoch["skipped"]) for epoch in epochs] == [(PHOTOS, 1)] * 2


def test_bench_makes_samples_without_torch_and_leaves_nothing(tmp_path):
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with start("bench", "--samples", 9, without=("torch", "matplotlib"), env=variables) as process:
        out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert "9 sample images" in out
    assert "Entry points:  cold" in out
    assert "Epoch 3 of 3: 9 in" in err
    assert "\r" not in err and "\x1b" not in err
    assert list(tmp_path.iterdir()) == []


def test_only_sample_images_need_pillow(photos):
    with start("bench", without=("PIL",)) as process:
        _, err = process.communicate(timeout=120)
    assert (process.returncode, err.count("\n")) == (1, 1)
    assert "pip install pillow" in err
    with start("bench", photos, without=("PIL",)) as process:
        _, err = process.communicate(timeout=120)
    assert process.returncode == 0, err


def test_sample_images_are_distinct_and_as_heavy_as_photos(tmp_path, monkeypatch):
    from feedline._tools.cli import _samples

    monkeypatch.setattr(_samples, "_PAINTINGS", 8)
    _samples.write_samples(tmp_path / "samples", 20)
    paths = list(tmp_path.glob("samples/*/*.jpg"))
    assert len({path.read_bytes() for path in paths}) == 20
    assert len({path.parent for path in paths}) == 8
    pixels = sum(np.asarray(Image.open(path)).size // 3 for path in paths)
    assert 3.5 < 8 * sum(path.stat().st_size for path in paths) / pixels < 5.5


def test_ctrl_c_is_clean(tmp_path):
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with start("bench", "--samples", 4, "--epochs", 10**9, env=variables) as process:
        assert any(line.startswith("Epoch 1 ") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        _, rest = process.communicate(timeout=60)
    assert process.returncode == 130
    assert rest.endswith("feedline: interrupted\n")
    assert "Traceback" not in rest
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_gets_a_bar(monkeypatch):
    from feedline._tools.cli import _progress

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(_progress, "_TERMINAL_PERIOD_SECONDS", 0)
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            _progress.Progress("Work", 4).advance(1)
        assert shown.read(200).startswith(b"\r\x1b[KWork [#####...............] 1 of 4")


def test_a_closed_pipe_is_not_an_error_message(photos):
    reader, writer = os.pipe()
    os.close(reader)
    with start("index", photos, stdout=writer) as process:
        os.close(writer)
        _, err = process.communicate(timeout=120)
    assert process.returncode == 141
    assert "pipe" not in err.lower()


def test_index_builds_once_and_serves_the_loader(as_json, photos, cache):
    with Image.open(photos / "a" / "0.jpg") as photo:
        photo.save(photos / "a" / "lossless.png")
        photo.save(photos / "a" / "lossy.webp", quality=95)
        photo.save(photos / "a" / "progressive.jpg", progressive=True)
        photo.convert("CMYK").save(photos / "a" / "cmyk.jpg")
    names = ("built", "already_there", "not_eligible", "unreadable")
    first, second = as_json("index", photos), as_json("index", photos)
    assert [first[name] for name in names] == [PHOTOS + 3, 0, 1, 0]
    assert [second[name] for name in names] == [0, PHOTOS + 3, 1, 0]
    on_disk = sum(table.stat().st_size for table in cache.glob("*/*.fl-table"))
    assert first["added_bytes"] == second["store_bytes"] == on_disk > 0
    assert second["added_bytes"] == 0
    [epoch] = as_json("bench", photos, "--epochs", 1)["epochs"]
    assert epoch["jpeg_first_visits"] == 0
    assert epoch["jpeg_later_visits"] >= PHOTOS + 3


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "HOME"])
def test_index_finds_the_default_cache_folder(as_json, photos, tmp_path, monkeypatch, variable):
    monkeypatch.delenv("FEEDLINE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "home"))
    result = as_json("index", photos)
    assert Path(result["cache_dir"]).is_relative_to(tmp_path / "home")
    assert result["added_bytes"] > 0


def test_index_lists_unreadable_files_and_builds_the_rest(cli, as_json, photos):
    rows = [f"{path.relative_to(photos)},0" for path in photos.glob("*/*.jpg")]
    (photos / "list.csv").write_text("\n".join(["path,label", "gone\x1b[2J.jpg,0", *rows]))
    result = as_json("index", photos / "list.csv", status=1)
    assert (result["built"], result["unreadable"]) == (PHOTOS, 1)
    assert result["failures"][0]["key"].endswith("gone\x1b[2J.jpg")
    status, out, err = cli("index", photos / "list.csv")
    assert status == 1
    assert "gone" in out
    assert "\x1b" not in out + err
    assert err.endswith("1 file could not be read\n")


def test_index_does_not_pass_a_damaged_file_off_as_sound(cli, photos):
    assert "feedline check" not in cli("index", photos)[1]
    (photos / "a" / "cut.jpg").write_bytes((photos / "a" / "0.jpg").read_bytes()[:-100])
    out = cli("index", photos)[1]
    assert "1 not eligible" in out
    assert "damaged" in out
    assert "feedline check" in out
    status, out, _ = cli("check", photos)
    assert status == 1
    assert "cut.jpg" in out


def test_index_fails_when_nothing_can_be_stored(cli, photos, cache):
    cache.write_text("a file, where the folder should be")
    status, _, err = cli("index", photos)
    assert status == 1
    assert f"entry points could not be stored in {cache}" in err


def test_index_fails_when_the_cache_fills(as_json, photos, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "20kB")
    result = as_json("index", photos, status=1)
    assert result["added_bytes"] > 0
    assert not result["stored"]


def test_index_succeeds_again_beside_a_file_too_small_for_entry_points(as_json, photos):
    Image.new("RGB", (16, 16)).save(photos / "a" / "tiny.jpg")
    as_json("index", photos)
    assert as_json("index", photos)["already_there"] >= PHOTOS


@pytest.mark.parametrize("limit", ["0", "1kB"])
def test_index_fails_when_other_data_has_filled_the_cache(as_json, photos, monkeypatch, limit):
    (photos / "one.txt").write_text("a/0.jpg")
    as_json("index", photos / "one.txt")
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", limit)
    assert not as_json("index", photos, status=1)["stored"]


@pytest.mark.parametrize("words", [("index",), ("bench", "--epochs", "1", "--on-error", "skip")])
def test_a_skipped_file_is_named_once_and_escaped(photos, words):
    (photos / "a" / "gone\x1b[2J.jpg").symlink_to("nowhere")
    done = subprocess.run(
        [sys.executable, "-m", "feedline", *words, photos],
        check=False,
        capture_output=True,
        text=True,
    )
    assert (done.stdout + done.stderr).count("gone") == 1
    assert "\x1b" not in done.stdout + done.stderr
