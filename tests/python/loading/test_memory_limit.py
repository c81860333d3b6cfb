"""`memory_limit` bounds the process however many threads work, and changes no byte."""

import numpy as np
import pytest
from PIL import Image
from pipelines import contents, noise, run_program, training, write_folder

import feedline as fl
from feedline import ops

MIB = 1 << 20

PROGRAM = """
import sys, time
import numpy as np
import feedline as fl
from feedline import ops

def mebibytes(name):
    line = next(line for line in open("/proc/self/status") if line.startswith(name))
    return int(line.split()[1]) >> 10

def widen(sample):
    time.sleep(0.0005)
    return {{"x": block}}

block = np.ones(256 << 10, np.uint8)
data = {data}
before = mebibytes("VmRSS")
for step, batch in enumerate(fl.Loader(data, threads=64, memory_limit=64 << 20)):
    time.sleep(0.2 * (step == 0))
print(mebibytes("VmHWM") - before)
"""


def growth_mib(data, *args):
    return int(run_program(PROGRAM.format(data=data), *args))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {"compress_level": 1}),
        ("a.jpg", {"progressive": True, "keep_rgb": True}),  # which libjpeg-turbo decodes
        ("a.webp", {"lossless": True, "method": 0, "quality": 0}),
    ],
)
def test_decoders_keep_to_it(tmp_path, name, options):
    (tmp_path / "class").mkdir()
    photo = Image.fromarray(noise(30, 40)).resize((2000, 1500), Image.Resampling.NEAREST)
    photo.save(tmp_path / "class" / name, **options)
    rows = "fl.image_folder(sys.argv[1]).select([0] * 64)"
    # Each thread would hold 9 MB or more.
    assert (
        growth_mib(rows + ".map(ops.decode_image(), ops.resize((32, 32))).batch(8)", tmp_path) < 96
    )


@pytest.mark.parametrize("size", [1, 16])
def test_batches_of_unknown_size_keep_to_it(size):
    assert growth_mib(f"fl.arrays(i=np.arange(1500)).map(widen).batch({size})") < 96


@pytest.mark.parametrize("result", ["np.ones(4 << 20, np.uint8)", "bytes(range(256)) * (1 << 14)"])
def test_large_results_of_a_function_keep_to_it(result):
    rows = "fl.arrays(i=np.arange(80))"
    assert growth_mib(f"{rows}.map(lambda sample: dict(x={result})).batch(1)") < 96


def test_large_files_that_are_read_ahead_keep_to_it(tmp_path):
    (tmp_path / "class").mkdir()
    for number in range(40):
        with open(tmp_path / "class" / f"{number}.bmp", "wb") as file:
            file.truncate(8 * MIB)  # none of it is in the page cache
    assert growth_mib("fl.image_folder(sys.argv[1]).batch(1)", tmp_path) < 96


def test_a_huge_batch_costs_little_more_than_its_values():
    assert growth_mib("fl.arrays(x=np.arange(3_000_000)).shuffle().batch(1_000_000)") < 96


def test_stats_report_the_memory_and_the_threads_that_it_allows(tmp_path):
    (tmp_path / "class").mkdir()
    Image.new("RGB", (1000, 1000)).save(tmp_path / "class" / "a.png")
    rows = fl.image_folder(tmp_path).select([0] * 64)
    data = rows.map(ops.decode_image(), ops.resize((8, 8))).batch(4)
    with fl.Loader(data, threads=32, memory_limit=32 * MIB) as loader:
        seen = [loader.stats() for _ in loader]
    assert 3_000_000 < max(stats["scratch_bytes"] for stats in seen) < 32 * MIB
    assert 1 < seen[-1]["active_threads"] < 8
    assert [loader.stats()[name + "_bytes"] for name in ("scratch", "read_ahead", "chunk")] == [
        0
    ] * 3


def test_the_bytes_are_the_same_on_any_threads_under_any_limit(tmp_path):
    rows = fl.image_folder(write_folder(tmp_path, 60))
    data = training(rows).map(lambda sample: sample | {"sum": np.sum(sample["image"])}).batch(7)
    expected = contents(fl.Loader(data, seed=0, threads=0))
    for threads in (1, 16, 128):
        for limit in (1, 200_000, "auto"):
            assert (
                contents(fl.Loader(data, seed=0, threads=threads, memory_limit=limit)) == expected
            )
