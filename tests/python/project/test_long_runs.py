"""Short forms of benchmarks/soak.py and benchmarks/scale.py."""

import json
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def soaks():
    """The exit status and the result of a soak, and of one whose loaders are never let go."""
    source = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import soak

        print(soak.main(["--minutes=0", "--rounds=9", "--json"]))
        kept, make = [], soak.Soak.make

        def make_and_keep(*arguments):
            kept.extend([b"x" * (4 << 20), make(*arguments)])  # these loaders are small
            return kept[-1]

        soak.Soak.make = make_and_keep
        print(soak.main(["--minutes=0", "--rounds=3", "--json"]))
        """
    lines = python("-c", textwrap.dedent(source), BENCHMARKS).splitlines()
    clean, status, leaking, leaking_status = map(json.loads, lines)
    return (status, clean), (leaking_status, leaking)


def grown(result):
    return {name for name, quantity in result["quantities"].items() if quantity["has_grown"]}


@pytest.mark.frameworks
def test_a_soak_stays_flat(soaks):
    status, result = soaks[0]
    assert (status, grown(result)) == (0, set()), result
    assert result["loaders"] > 200


@pytest.mark.frameworks
def test_a_soak_finds_each_kind_of_leak(soaks):
    status, result = soaks[1]
    assert (status, grown(result)) == (1, set(result["quantities"])), result


@pytest.fixture
def scale(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(str(BENCHMARKS / "scale.py"))


def test_ten_times_the_rows_and_the_shards():
    cases = ["manifest", "lines", "documents", "shards", "parquet", "arrow", "recordings", "yolo"]
    results = python(BENCHMARKS / "scale.py", "--json", "--share=0.02", "--only", *cases)
    assert {each["case"] for each in json.loads(results)} == set(cases)


@pytest.mark.parametrize("case", ["large-tar", "large-tfrecord", "large-npy", "large-megatron"])
def test_files_past_4_gib_give_the_right_bytes(scale, tmp_path, case):
    """The steps compare the records that they read, the last one among them."""
    _, write, steps = scale["CASES"][case]
    write(tmp_path, 4100)
    assert max(path.stat().st_size for path in tmp_path.iterdir()) > (4 << 30) + (2 << 20)
    assert list(steps(tmp_path, 4100)) == ["open, and read 16 records"]
    for path in tmp_path.glob("a.*"):
        path.unlink()


def test_quadratic_growth_would_be_noticed(scale):
    grows_too_fast, small = scale["grows_too_fast"], {"seconds": 0.1, "MB": 10}
    assert not grows_too_fast(small, {"seconds": 1, "MB": 100})
    assert grows_too_fast(small, {"seconds": 10, "MB": 100})
    assert grows_too_fast(small, {"seconds": 1, "MB": 1000})
