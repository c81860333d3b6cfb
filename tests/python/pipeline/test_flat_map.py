"""flat_map on tables and on streams, and tables that are read as streams."""

import gzip
import json
import pickle
import random
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pipelines import encoded, noise, write_folder
from resuming import check_resume, contents

import feedline as fl
from feedline import ops

SIZES = (9, 1, 14, 6)
NUMBERS = [100 * shard + row for shard, size in enumerate(SIZES) for row in range(size)]


def parts(sample):
    """None for a multiple of 4."""
    for part in range(sample["n"] % 4):
        yield {"x": 10 * sample["n"] + part}


def twice(sample):
    return [{"x": sample["x"]}, {"x": -sample["x"]}]


def parts_of(numbers):
    return [10 * n + part for n in numbers for part in range(n % 4)]


PARTS = parts_of(NUMBERS)


@pytest.fixture
def folder(tmp_path):
    for shard in range(len(SIZES)):
        text = "".join(json.dumps({"n": n}) + "\n" for n in NUMBERS if n // 100 == shard)
        (tmp_path / f"{shard}.jsonl").write_text(text)
        (tmp_path / f"{shard}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return tmp_path


@pytest.fixture
def table(folder):
    return fl.lines(folder / "*.jsonl")


def open_stream(folder, kind):
    if kind == "iterable":
        return fl.from_python(Numbers(), sharded=False)
    return fl.lines(folder / f"*.{'jsonl.gz' if kind == 'shards' else 'jsonl'}").as_stream()


@pytest.fixture(params=["shards", "table", "iterable"])
def stream(folder, request):
    return open_stream(folder, request.param)


@pytest.fixture(params=["table", "stream"])
def either(table, request):
    return table if request.param == "table" else table.as_stream()


class Numbers:
    def __iter__(self):
        return ({"n": n} for n in NUMBERS)


def values(batches, field="x"):
    return [value for batch in batches for value in np.ravel(batch[field]).tolist()]


def read(data, field="x", **options):
    return values(fl.Loader(data, **{"seed": 0} | options), field)


# ---- Both ----


@pytest.mark.parametrize("threads", [0, 3])
def test_each_sample_becomes_its_results(either, threads):
    assert read(either.flat_map(parts).batch(5), threads=threads) == PARTS


def test_it_nests_and_takes_functions_and_filters_between(either):
    data = either.filter(lambda s: s["n"] != 2).flat_map(parts).filter(lambda s: s["x"] % 10 != 1)
    data = data.map(lambda s: {"y": s["x"] + 1}).rename(y="x").flat_map(twice)
    kept = [x + 1 for x in parts_of(n for n in NUMBERS if n != 2) if x % 10 != 1]
    loader = fl.Loader(data.batch(4))
    assert values(loader) == [sign * x for x in kept for sign in (1, -1)]
    assert loader.stats()["filtered"] == len(PARTS) - 2 - len(kept) + 1


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("window", [None, 8])
def test_a_shuffle_before_or_after_it_shuffles_the_results(either, before, window):
    data = (
        either.shuffle(window).flat_map(parts) if before else either.flat_map(parts).shuffle(window)
    )
    loader = fl.Loader(data.batch(4))
    first, second = values(loader), values(loader)
    assert sorted(first) == sorted(second) == PARTS
    assert PARTS != first != second


def test_a_generator_may_reuse_its_dict_and_its_array(either):
    def reusing(sample):
        sample["x"] = np.zeros(5000, np.int64)
        for part in range(3):
            sample["x"][:] = 10 * sample["n"] + part
            yield sample

    found = [(s["n"], *set(s["x"].tolist())) for s in fl.Loader(either.flat_map(reusing))]
    assert found == [(n, 10 * n + part) for n in NUMBERS for part in range(3)]


def dealt(sample, rng):
    return [{"x": 10 * sample["n"] + part, "draw": sample["draw"]} for part in rng.permutation(5)]


def dealt_globally(sample):
    order = random.sample(range(5), 5)
    return [{"x": 10 * sample["n"] + part, "draw": sample["draw"]} for part in order]


@pytest.mark.parametrize("function", [dealt, dealt_globally])
def test_the_results_of_one_sample_come_of_the_same_draws(either, function):
    data = either.map(lambda s, rng: s | {"draw": rng.random()}).flat_map(function, count=5)
    loader = fl.Loader(data.shuffle().batch(16), seed=0, threads=3)
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert sorted(values(batches)) == [10 * n + part for n in NUMBERS for part in range(5)]
        assert set(Counter(values(batches, "draw")).values()) == {5}
    assert not set(values(epochs[0], "draw")) & set(values(epochs[1], "draw"))
    assert contents(fl.Loader(data.shuffle().batch(16), seed=0, threads=0)) == contents(epochs[0])


def test_each_result_has_draws_of_its_own(either):
    def draw(sample, rng):
        return {"x": rng.random(), "before": sample.get("x", 0.0)}

    data = either.map(draw).flat_map(lambda s: [s] * 3, count=3).map(draw)
    after, before = read(data), read(data, "before")
    assert len(set(after + before)) == 4 * len(NUMBERS)


def failing(sample):
    yield {"x": 10 * sample["n"]}
    if sample["n"] % 100 == 5:
        raise KeyError(f"no {sample['n']}")
    yield {"x": 10 * sample["n"] + 1}


@pytest.mark.filterwarnings("ignore:flat_map")
def test_a_sample_that_fails_follows_on_error_and_counts_once(either):
    data = either.flat_map(failing).batch(5)
    with pytest.raises(fl.SampleError, match=r"0\.jsonl.*failing: KeyError: 'no 5'") as caught:
        read(data)
    assert isinstance(caught.value.__cause__, KeyError)
    loader = fl.Loader(data, on_error="skip")
    assert values(loader) == [10 * n + k for n in NUMBERS if n % 100 != 5 for k in (0, 1)]
    assert loader.stats()["failure_count"] == 3
    assert read(data, "__valid__", on_error="replace").count(False) == 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: s, "it returned dict; yield each sample"),
        (lambda s: None, "it returned NoneType"),
        (lambda s: ["a"], "it gave str; give each sample as a dict"),
    ],
)
def test_a_wrong_function_is_never_skipped(either, function, message):
    with pytest.raises((ValueError, fl.SampleError), match=message):
        read(either.flat_map(function), on_error="skip")


def test_a_stated_count_is_checked(either):
    with pytest.raises((ValueError, fl.SampleError), match="gave 0 samples, and count= says 2"):
        read(either.flat_map(parts, count=2), on_error="skip")


def test_it_comes_before_batch(either):
    with pytest.raises(ValueError, match="flat_map works on samples"):
        either.batch(2).flat_map(parts)


def test_a_pickle_and_the_plan(either):
    data = either.flat_map(parts).shuffle().batch(4)
    assert read(pickle.loads(pickle.dumps(data))) == read(data)
    lines = data.explain().splitlines()
    assert lines[0].startswith("source   json-lines")
    assert any(line.startswith("flat_map parts: Python, ") for line in lines)


def test_images_are_cut_into_tiles(tmp_path):
    def tiles(sample):
        for top in (0, 16):
            yield sample | {"image": sample["image"][top : top + 16]}

    write_folder(tmp_path, 6)
    whole = fl.image_folder(tmp_path).map(ops.decode_image(), ops.resize((32, 32)))
    expected = np.stack([s["image"] for s in whole]).reshape(12, 16, 32, 3)[:, :, 8:24]
    for data in (whole, whole.as_stream(), whole.cache(), whole.cache().as_stream()):
        data = data.flat_map(tiles).map(ops.center_crop(16))
        assert data.classes == whole.classes
        assert np.array_equal(fl.Loader(data.batch(12)).peek()["image"], expected)


# ---- Tables ----


def test_a_table_stays_a_table(table):
    data = table.flat_map(parts)
    assert len(data) == len(PARTS)
    assert [(s["__id__"], s["x"]) for s in data] == list(enumerate(PARTS))
    assert read(data.select([5, 2])) == [PARTS[5], PARTS[2]]
    check_resume(data.shuffle().batch(6))
    ranks = [read(data.shuffle(), rank=rank, world_size=3, uneven="exact") for rank in range(3)]
    assert sorted(x for each in ranks for x in each) == PARTS


@pytest.mark.parametrize("count", [None, 2])
def test_after_select_and_concat(table, count):
    first = table.rename(n="x")
    both = fl.concat(first.select([7, 3, 3]), first.map(lambda s: {"x": s["x"] + 1000}))
    data = both.select([4, 0, 1, 2]).flat_map(twice, count=count)
    assert read(data) == [1001, -1001, 7, -7, 3, -3, 3, -3]
    assert len(both.flat_map(twice, count=count)) == 2 * len(both)


def test_with_no_results_at_all(table):
    assert read(table.flat_map(lambda s: [])) == []


def test_a_stated_count_skips_the_pass_and_a_row_in_turn_is_made_twice_at_most(table):
    calls = []

    def many(sample):
        calls.append(sample["n"])
        return ({"x": part} for part in range(50))

    data = table.flat_map(many, count=50)
    assert (len(data), calls) == (50 * len(NUMBERS), [])
    assert read(data.batch(100), threads=0) == list(range(50)) * len(NUMBERS)
    assert max(Counter(calls).values()) == 2


def test_results_that_were_kept_do_not_outlast_a_change_between_passes(table):
    added = [0]
    data = table.select([0]).flat_map(lambda s: [{"x": added[0]}] * 4).batch(4)
    loader = fl.Loader(data, threads=0)
    assert loader.peek()["x"].tolist() == [0] * 4
    added[0] = 1
    assert values(loader) == [1] * 4


def test_another_count_later_is_an_error(table):
    counts = [2]
    data = table.flat_map(lambda s: [s] * counts[0])
    counts[0] = 3
    with pytest.raises((ValueError, fl.SampleError), match="gave 3 samples, and at first 2"):
        read(data, "n", on_error="skip")


def test_a_state_knows_the_counts(table):
    state = fl.Loader(table.flat_map(lambda s: [s] * int(s["n"] == 1))).state_dict()
    with pytest.raises(ValueError, match="another dataset"):
        fl.Loader(table.flat_map(lambda s: [s] * int(s["n"] == 2))).load_state_dict(state)


def test_counting_cannot_follow_a_random_function(table):
    with pytest.raises(ValueError, match="state count="):
        table.map(lambda s, rng: s).flat_map(parts)


@pytest.mark.parametrize("options", [{}, {"key": "v1", "store": "disk"}])
def test_cache_keeps_the_results(table, options):
    calls = []

    def counted(sample):
        calls.append(1)
        return parts(sample)

    def negated(sample):
        return ({"x": -each["x"]} for each in parts(sample))

    data = fl.concat(table.flat_map(counted), table.flat_map(negated)).cache(**options)
    assert read(data, threads=0) == PARTS + [-x for x in PARTS]
    calls.clear()
    assert (read(data, threads=0), calls) == (PARTS + [-x for x in PARTS], [])
    with pytest.raises(ValueError, match="is random"):
        table.flat_map(dealt, count=5).cache()


def test_a_table_of_results_in_a_mix_with_a_stream(table):
    rows = table.map(lambda s: s | {"draw": 0}).flat_map(dealt, count=5).keep("x")
    data = fl.mix([rows, table.as_stream().flat_map(parts)]).batch(len(rows))
    batches = list(fl.Loader(data, steps_per_epoch=2))
    own = [x for x, part in zip(values(batches), values(batches, "__source__")) if part == 0]  # noqa: B905
    assert sorted(own) == [10 * n + part for n in NUMBERS for part in range(5)]


# ---- Streams ----


def test_a_stream_resumes_at_every_step(stream):
    data = stream.flat_map(parts).flat_map(twice).map(lambda s, rng: s | {"draw": rng.random()})
    check_resume(data.shuffle(7).batch(9))


def test_a_stream_resumes_among_failures(folder):
    data = open_stream(folder, "shards").flat_map(failing).shuffle(3).batch(5)
    check_resume(data, on_error="replace")


@pytest.mark.parametrize("world_size", [2, 7])
def test_ranks_share_the_work_and_the_results(stream, world_size):
    calls = []

    def counted(sample):
        calls.append(sample["n"])
        return parts(sample)

    data = stream.flat_map(counted).shuffle(5)
    options = {"seed": 0, "threads": 0, "world_size": world_size, "uneven": "exact"}
    batches = [each for r in range(world_size) for each in fl.Loader(data, rank=r, **options)]
    assert sorted(values(batches)) == PARTS
    assert len(set(values(batches, "__id__"))) == len(PARTS)
    assert sorted(calls) == NUMBERS


def test_a_function_that_gives_other_counts_after_a_resume_is_noticed(folder):
    stream = open_stream(folder, "shards")
    loader = fl.Loader(stream.flat_map(lambda s: [s] * 5).shuffle(30), seed=0)
    list(islice(loader, 43))
    for count in (1, 6):
        other = fl.Loader(stream.flat_map(lambda s, n=count: [s] * n).shuffle(30), seed=0)
        other.load_state_dict(loader.state_dict())
        with pytest.raises(ValueError, match="would be lost or repeated"):
            list(other)


def test_a_shard_that_is_cut_short_raises_after_its_samples(tmp_path):
    text = "".join(json.dumps({"n": n, "filling": "a" * 2000}) + "\n" for n in range(3000))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text.encode(), 1)[:-900])
    found = []
    with pytest.raises((OSError, ValueError), match=r"a\.jsonl\.gz"):
        for batch in fl.Loader(fl.lines(tmp_path / "a.jsonl.gz").flat_map(lambda s: [s]).batch(50)):
            found += batch["n"].tolist()
    assert found == list(range(max(len(found), 2000)))


def test_a_mix_with_a_table_is_refused(table):
    with pytest.raises(ValueError, match="as_stream"):
        fl.mix([table, table.as_stream()]).flat_map(parts)


# ---- as_stream ----


def test_a_table_as_a_stream_has_its_shards(table, folder):
    expected = contents(fl.Loader(open_stream(folder, "shards").shuffle(6).batch(4), seed=0))
    assert contents(fl.Loader(table.as_stream().shuffle(6).batch(4), seed=0)) == expected
    assert contents(fl.Loader(table.shuffle(6).as_stream().batch(4), seed=0)) == expected
    assert "rows: 8 shard(s)" in table.as_stream(shard_rows=5).explain()
    check_resume(table.as_stream(shard_rows=5, interleave=2).shuffle(4).batch(4))


def test_it_keeps_the_rows_that_were_chosen_and_the_functions(table):
    arrays = fl.arrays(n=np.arange(500, 505)).map(lambda s: {"n": -s["n"]})
    data = fl.concat(table.select([]), table.select([12, 11, 0, 13]), arrays)
    assert read(data.as_stream(), "n") == read(data, "n")
    state = fl.Loader(table.select([1, 2]).as_stream()).state_dict()
    with pytest.raises(ValueError, match="another dataset"):
        fl.Loader(table.select([1, 3]).as_stream()).load_state_dict(state)


def test_a_random_function_before_it_draws_anew_in_each_epoch(table):
    loader = fl.Loader(table.map(lambda s, rng: {"x": rng.random()}).as_stream())
    assert len(set(values(loader) + values(loader))) == 2 * len(NUMBERS)


def test_a_mosaic_needs_its_table(tmp_path):
    write_folder(tmp_path, 6)
    data = fl.image_folder(tmp_path).map(lambda s: s | {"boxes": np.float32([[0, 0, 9, 9]])})
    data = data.map(ops.annotate(boxes="boxes"), ops.decode_image(), ops.mosaic(32))
    with pytest.raises(ValueError, match="mosaic draws other rows"):
        data.as_stream()
    images = fl.Loader(data.flat_map(lambda s: [s] * 3, count=3).batch(6)).peek()["image"]
    assert len({image.tobytes() for image in images}) == 2
    flat = data.flat_map(lambda s: [s] * 3, count=3)
    with pytest.raises(ValueError, match="joined with others already"):
        flat.map(ops.mosaic(32))
    with pytest.raises(ValueError, match="Choose the rows before it"):
        flat.split([0.5, 0.5])


def test_a_mosaic_of_its_results(tmp_path):
    """Parquet's images take a second round of reads, in which a sample may change threads."""
    files = [encoded(noise(40, 50, row)) + bytes(2000) for row in range(2)]
    pq.write_table(pa.table({"image": files}), tmp_path / "a.parquet")

    def epochs(source, **options):
        data = source.flat_map(lambda s: [s | {"boxes": np.float32([[0, 0, 9, 9]])}] * 8, count=8)
        data = data.map(ops.annotate(boxes="boxes"), ops.decode_image(), ops.color_jitter(0.9))
        loader = fl.Loader(data.map(ops.mosaic(64, scale=0)).batch(16), seed=0, **options)
        return np.concatenate([batch["image"] for _ in range(2) for batch in loader])

    wanted = epochs(fl.arrays(image=files), threads=0)
    assert np.array_equal(epochs(fl.parquet(tmp_path / "a.parquet"), threads=1), wanted)


def test_partners_that_it_makes_draw_anew(tmp_path):
    def paint(sample, rng):
        image = np.full((32, 32, 3), rng.integers(0, 256, 3), np.uint8)
        return {"image": image, "boxes": np.float32([[0, 0, 9, 9]])}

    data = fl.arrays(x=[0]).flat_map(lambda s: [s], count=1).map(paint, ops.annotate(boxes="boxes"))
    data = data.map(ops.mosaic(32, scale=0, translate=0, interpolation="nearest", output_size=64))
    loader = fl.Loader(data, seed=0)
    first, second = (
        {*map(tuple, sample["image"].reshape(-1, 3).tolist())} - {(114,) * 3}
        for _ in range(2)
        for sample in loader
    )
    assert len(first) > 2 and first.isdisjoint(second)


def test_a_row_that_cannot_be_read_follows_on_error(tmp_path):
    write_folder(tmp_path, 6)
    data = fl.image_folder(tmp_path).as_stream().map(ops.decode_image()).keep("label")
    lost = sorted(tmp_path.rglob("*.jpg"))[2]
    lost.unlink()
    with pytest.raises((fl.SampleError, OSError), match=lost.name):
        read(data, "label")
    assert read(data.batch(6), "__id__", on_error="skip") == [0, 1, 3, 4, 5]


def test_parquet_is_read_a_row_group_at_a_time_and_only_in_the_columns_that_are_kept(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    numbers = np.arange(600)
    columns = {"n": numbers, "unused": [np.random.default_rng(n).bytes(500) for n in numbers]}
    parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet", row_group_size=200)
    table = fl.parquet(tmp_path / "a.parquet").keep("n")
    loader = fl.Loader(table.as_stream().flat_map(parts).batch(2000), threads=0)
    assert values(loader) == parts_of(numbers)
    assert 0 < loader.stats()["stages"]["read"]["bytes"] < 20 * len(numbers)
    assert sorted(read(table.flat_map(parts).shuffle().batch(64))) == parts_of(numbers)
