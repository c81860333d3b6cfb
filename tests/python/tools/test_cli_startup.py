"""feedline bench startup."""

import csv
import json

import pytest
from PIL import Image

from feedline._tools.cli import main
from feedline._tools.cli.startup import interval_95

HEADER = (
    "loader,total_mb,num_strings,string_bytes,num_workers,start_method,"
    "build_sec,startup_sec,startup_sec_lo,startup_sec_hi,cold_sec\n"
)
SAVED = (
    HEADER
    + "pytorch,16,262144,64,2,spawn,0.1,6.0,5.0,7.0,8.0\n"
    + "feedline,16,262144,64,2,spawn,0.1,0.2,0,0.4,2.0\n"
)


def startup(*arguments):
    return main(["bench", "startup", *map(str, arguments)])


@pytest.mark.frameworks
def test_a_sweep_writes_its_table_csv_and_plot(tmp_path, capsys):
    flags = "--sizes 1 --workers 2 --string-bytes 512 --batch-size 5 --runs 2 --start-method fork"
    assert startup(*flags.split(), "--output", tmp_path / "out.csv") == 0
    text = (tmp_path / "out.csv").read_text()
    assert text.startswith(HEADER)
    rows = list(csv.DictReader(text.splitlines()))
    assert [row["loader"] for row in rows] == ["pytorch", "feedline", "feedline-shared"]
    for row in rows:
        assert list(row.values())[1:6] == ["1", "2048", "512", "2", "fork"]
        build, mean, low, high, cold = map(float, list(row.values())[6:])
        assert 0 <= low <= mean <= high
        assert min(build, mean, cold) > 0
    assert len(capsys.readouterr().out.splitlines()) == 4
    with Image.open(tmp_path / "out.png") as plot:
        assert plot.format == "PNG"


def test_a_saved_csv_is_shown_again(tmp_path, capsys):
    (tmp_path / "saved.csv").write_text(SAVED)
    assert startup("--input", tmp_path / "saved.csv", "--plot", tmp_path / "plot.svg") == 0
    last = capsys.readouterr().out.splitlines()[-1].split()
    assert [cell for cell in last if cell.endswith("x")] == ["4.0x", "30.0x"]
    assert "<svg" in (tmp_path / "plot.svg").read_text()
    assert startup("--input", tmp_path / "saved.csv", "--json") == 0
    assert json.loads(capsys.readouterr().out)["rows"][1]["cold_sec"] == 2
    assert (tmp_path / "saved.csv").read_text() == SAVED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column 'loader'"),
        (HEADER, "no measurements"),
        (SAVED.replace("6.0", "six"), "line 2"),
        (SAVED + "feedline,16\n", "line 4"),
    ],
)
def test_a_bad_csv_is_named(tmp_path, capsys, text, message):
    (tmp_path / "bad.csv").write_text(text)
    assert startup("--input", tmp_path / "bad.csv") == 1
    error = capsys.readouterr().err
    assert "bad.csv" in error
    assert message in error


@pytest.mark.frameworks
def test_strings_too_short_to_be_distinct_are_refused(tmp_path, capsys):
    assert startup("--string-bytes", 2, "--output", tmp_path / "out.csv") == 1
    assert "distinct" in capsys.readouterr().err


@pytest.mark.frameworks
@pytest.mark.parametrize("string_bytes", [2, 8, 64])
def test_the_strings_are_distinct(string_bytes):
    from feedline._tools.cli._startup_trial import distinct_strings

    strings = distinct_strings(1000, string_bytes)
    assert len(set(strings)) == 1000
    assert {(type(string), len(string)) for string in strings} == {(bytes, string_bytes)}


def test_the_interval_is_students():
    assert interval_95([9, 10, 11]) == pytest.approx((10, 7.516, 12.484), abs=1e-3)
    # 21 values with a deviation of 1, and t = 2.086
    assert interval_95([9, 11] * 10 + [10])[2] == pytest.approx(10 + 2.086 / 21**0.5, abs=1e-3)
    assert interval_95([3]) == (3, 3, 3)
