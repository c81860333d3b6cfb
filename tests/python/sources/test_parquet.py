import datetime
import decimal
import itertools
import os
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from columnar_files import (
    blob,
    expected_rows,
    media_table,
    plain,
    row_at,
    rows_of,
    with_features,
    write_shards,
)
from pipelines import encoded, ids, noise, training

import feedline as fl
from feedline import ops
from feedline._sources import parquet as reader


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    """Counts how often pyarrow is given each (file, row group, leaf)."""
    counts, decode = Counter(), reader._Decoder.__call__

    def counting(self, decoding, file, footer, size, groups, leaves, rows):
        counts.update(list(itertools.product([file], groups, leaves)))
        decode(self, decoding, file, footer, size, groups, leaves, rows)

    monkeypatch.setattr(reader._Decoder, "__call__", counting)
    return counts


def leaves(counts):
    return {leaf for _, _, leaf in counts}


def saved(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


# ---- Values ----

INVALID = {
    "datapage_v1-corrupt-checksum": "column 'a'.*checksum",
    "rle-dict-uncompressed-corrupt-checksum": "column 'long_field'.*checksum",
    "large_string_map.brotli": "column 'arr'.*expands to .* limit",
    "incorrect_map_schema": "its schema cannot be read",  # nor can pyarrow
    "uniform_encryption": "encrypted",
}


@pytest.mark.frameworks
def test_real_files_give_pyarrows_values(real_data):
    pytest.importorskip("pyarrow", "21", reason="older versions cannot read all these files")
    files = sorted((real_data / "parquet").rglob("*.parquet*"))
    assert len(files) > 60
    for path in files:
        if cause := INVALID.get(path.name.partition(".parquet")[0]):
            with pytest.raises((ValueError, fl.SampleError), match=f"{path.name}: .*{cause}"):
                rows_of(fl.parquet(path))
            continue
        rows, data = expected_rows(pq.ParquetFile(path).read()), fl.parquet(path)
        assert len(data) == len(rows), path
        if rows:
            assert rows_of(data) == rows, path
            assert rows_of(data.shuffle()) == rows, path


def test_every_kind_of_column(tmp_path):
    day = datetime.date(2024, 2, 29)
    table = pa.table(
        {
            "flag": [True, False, None],
            "half": pa.array(np.array([1.5, np.nan, -0.0], np.float16)),
            "big": pa.array([2**64 - 1, 0, 1], pa.uint64()),
            "text": pa.array(["naïve 🙂", "", None], pa.large_string()),
            "category": pa.array(["a", "b", "a"]).dictionary_encode(),
            "tokens": pa.array([[1, 2], [], None], pa.list_(pa.int32())),
            "holes": [[1.0, None], [2.0], []],
            "words": [["a", None], [], ["b"]],
            "grid": [[[1], [2, 3]], [], [[]]],
            "chat": [[{"role": "user", "turn": 1}], [None], []],
            "record": [{"a": 1, "b": {"c": "x"}}, {"a": None, "b": None}, None],
            "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "when": pa.array([1, None, -5], pa.timestamp("ms", "UTC")),
            "days": [[day], [], [day, day]],
            "price": [decimal.Decimal("1.10"), decimal.Decimal("-20.05"), None],
            "nothing": [None, None, None],
        }
    )
    path = saved(tmp_path / "all.parquet", table, row_group_size=2)
    data, rows = fl.parquet(path), expected_rows(pq.read_table(path))
    assert rows[0]["days"] == [19782] and rows[1]["price"] == "-20.05"
    assert rows_of(data) == rows_of(data.shuffle()) == [row_at(data, i) for i in range(3)] == rows


@pytest.mark.parametrize("statistics", [True, False])
def test_numbers_are_stacked_unless_a_file_has_a_null(tmp_path, statistics):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(6, dtype=np.float32)), 3)
    for name, late in ("a", [1, 2]), ("b", [3, None]):
        columns = {"whole": [1, 2], "late": late, "vector": vectors}
        saved(tmp_path / "data" / f"{name}.parquet", columns, write_statistics=statistics)
    batch = fl.Loader(fl.parquet(tmp_path / "data").batch(4)).peek()
    assert batch["whole"].tolist() == [1, 2, 1, 2] and batch["vector"].shape == (4, 3)
    assert plain(batch["late"]) == [1, 2, 3, None]


def test_tensors_keep_their_shape(tmp_path):
    values = np.arange(60, dtype=np.float32).reshape(5, 3, 4)
    columns = {"a": pa.FixedShapeTensorArray.from_numpy_ndarray(values), "b": values.tolist()}
    table = with_features(pa.table(columns), b={"_type": "Array2D", "shape": [3, 4]})
    batch = fl.Loader(fl.parquet(saved(tmp_path / "t.parquet", table)).batch(5)).peek()
    assert np.array_equal(batch["a"], values) and np.array_equal(batch["b"], values)


def test_class_names(tmp_path):
    data = fl.parquet(write_shards(tmp_path / "data"))
    assert data.classes == ["cat", "dog", "émeu"]
    fine, coarse = ({"_type": "ClassLabel", "names": names} for names in (["a", "b"], ["ab"]))
    table = with_features(pa.table({"fine": [1], "coarse": [0]}), fine=fine, coarse=coarse)
    path = saved(tmp_path / "two.parquet", table)
    assert fl.parquet(path).classes is None and fl.parquet(path, "coarse").classes == ["ab"]
    assert data.keep("label").classes == data.classes and data.keep("row").classes is None


def test_hive_partitions(tmp_path):
    table = pa.table({"x": range(6), "year": [2023, 2024] * 3, "town": ["a/b", "Köln", None] * 2})
    root = tmp_path / "run=7" / "data"
    pq.write_to_dataset(table, root, partition_cols=["year", "town"])
    (root / "_SUCCESS").touch()
    for paths in root, f"{root}/*/*/*.parquet", sorted(root.rglob("*.parquet")):
        assert sorted(rows_of(fl.parquet(paths)), key=lambda row: row["x"]) == table.to_pylist()
    one = fl.parquet(root / "year=2024", ["run", "x", "year"])
    assert {(row["run"], row["x"], row["year"]) for row in rows_of(one)} == {
        (7, x, 2024) for x in (1, 3, 5)
    }


@pytest.mark.parametrize(
    "names",
    [
        ("train-0.parquet", "test-0.parquet"),
        ("Train.parquet", "Test.parquet"),
        ("split=train/0.parquet", "split=test/0.parquet"),
    ],
)
def test_splits_in_one_folder_are_not_mixed(tmp_path, names):
    for row, name in enumerate(names):
        saved(tmp_path / "data" / name, {"x": [row]})
    for paths in tmp_path / "data", [tmp_path / "data"]:
        with pytest.raises(ValueError, match="has the splits 'test', 'train'; choose one"):
            fl.parquet(paths)
    for row, split in enumerate(["train", "test"]):
        assert rows_of(fl.parquet(tmp_path / "data", "x", split=split)) == [{"x": row}]
    assert len(fl.parquet(f"{tmp_path}/data/**/*.parquet")) == 2


@pytest.mark.parametrize("spelling", ["./{}", "{}/.", "{}//", "./././{}/./", "hive/..//{}"])
def test_the_spelling_of_a_folder_changes_nothing(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    for name in "hive/y=1", "splits/train", "splits/test", "delta/y=1":
        saved(tmp_path / name / "0.parquet", {"x": [5]})
    (tmp_path / "delta/_delta_log").mkdir()
    assert rows_of(fl.parquet(spelling.format("hive"))) == [{"x": 5, "y": 1}]
    with pytest.raises(ValueError, match="has the splits 'test', 'train'"):
        fl.parquet(spelling.format("splits"))
    assert len(fl.parquet(spelling.format("splits"), split="train")) == 1
    with pytest.raises(ValueError, match="Delta Lake"):
        fl.parquet(spelling.format("delta/y=1"))


def test_two_exports_in_one_folder_are_refused(tmp_path):
    write_shards(tmp_path / "data", 2, 3)
    write_shards(tmp_path / "data", 3, 2)
    with pytest.raises(ValueError, match="of-00002.parquet lies beside .*of-00003.*twice"):
        fl.parquet(tmp_path / "data")
    assert len(fl.parquet(f"{tmp_path}/data/*-of-00003.parquet")) == 6


def test_a_partition_keeps_its_zeros_and_counts_in_a_state(tmp_path):
    for code in "007", "7":
        saved(tmp_path / "data" / f"zip={code}" / "0.parquet", {"x": [1]})
    data = fl.parquet(tmp_path / "data")
    assert [row["zip"] for row in rows_of(data)] == ["007", "7"]
    state = fl.Loader(data.batch(1)).state_dict()
    (tmp_path / "data/zip=7").rename(tmp_path / "data/zip=8")
    with pytest.raises(ValueError, match="state"):
        fl.Loader(fl.parquet(tmp_path / "data").batch(1)).load_state_dict(state)


def test_a_state_is_refused_for_the_same_rows_in_another_order(tmp_path):
    first, second = (
        fl.Loader(fl.parquet(saved(tmp_path / name, {"x": rows}, compression="none")).batch(1))
        for name, rows in (("a.parquet", [1, 2, 3]), ("b.parquet", [2, 1, 3]))
    )
    with pytest.raises(ValueError, match="state"):
        second.load_state_dict(first.state_dict())


def test_numbers_that_mean_other_things_are_not_joined(tmp_path):
    def times(unit):
        return fl.arrow(pa.table({"when": pa.array([1], pa.timestamp(unit))}))

    def labelled(*names):
        label = {"_type": "ClassLabel", "names": names}
        return fl.arrow(with_features(pa.table({"a": [0], "b": [0]}), a=label, b=label))

    for make, one, other in (times, "ms", "us"), (labelled, "cat", "dog"):
        assert len(fl.concat(make(one), make(one))) == 2
        with pytest.raises(ValueError, match="other class names or another unit"):
            fl.concat(make(one), make(other))
    plain = fl.arrow(pa.table({"a": [0], "b": [0]}))
    for parts in [plain, labelled("cat")], [fl.concat(plain, labelled("cat"))]:
        with pytest.raises(ValueError, match="other class names"):
            fl.concat(*parts, labelled("dog"))


def test_images_go_straight_into_the_decoder(tmp_path):
    files = [
        encoded(noise(60 + row, 70, row), "PNG" if row % 4 == 0 else "JPEG") for row in range(12)
    ]
    images = [{"bytes": file, "path": None} for file in files]
    (tmp_path / "5.jpg").write_bytes(files[5])
    images[5] = {"bytes": None, "path": str(tmp_path / "5.jpg")}
    data = fl.parquet(saved(tmp_path / "images.parquet", {"image": images}))
    assert rows_of(training(data).shuffle()) == rows_of(training(fl.arrays(image=files)).shuffle())


def test_a_decoder_opens_no_url_that_a_table_names(tmp_path, serve):
    requests = []
    url = serve(lambda request: requests.append(request) or (200, b""))
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    path = saved(tmp_path / "a.parquet", {"image": pa.array([{"path": f"{url}/a.jpg"}], kind)})
    with pytest.raises(fl.SampleError, match="only a URL"):
        fl.parquet(path).map(ops.decode_image())[0]
    assert not requests


# ---- Large values ----


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("codec", ["none", "snappy"])
@pytest.mark.parametrize(("kind", "size"), [("noise", 2500), ("noise", 90_000), ("words", 20_000)])
def test_large_values_are_found_without_pyarrow(
    tmp_path, decoded, version, dictionary, codec, kind, size
):
    count = 150 if size < 10_000 else 30
    files = [None if row % 7 == 3 else blob(row % (count - 4), size, kind) for row in range(count)]
    files[5] = b""
    images = [None if row == 8 else {"path": str(row), "bytes": files[row]} for row in range(count)]
    images = pa.array(images, pa.struct([("path", pa.string()), ("bytes", pa.binary())]))
    columns = {"file": files, "image": images, "required": [file or b"x" for file in files]}
    schema = pa.table(columns).schema.set(2, pa.field("required", pa.binary(), nullable=False))
    table = pa.table(columns, schema)
    path = saved(
        tmp_path / "large.parquet",
        table,
        compression=codec,
        use_dictionary=dictionary,
        data_page_version=version,
        write_page_checksum=size > 10_000,
        row_group_size=count * 2 // 3,
        write_batch_size=count // 5,  # so that a dictionary gives way to plain pages
        dictionary_pagesize_limit=size * count // 4,
        data_page_size=size * count // 6,
    )
    assert rows_of(fl.parquet(path).shuffle()) == rows_of(fl.parquet(path)) == table.to_pylist()
    assert leaves(decoded) == {1}


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd"},
        {"use_dictionary": False, "column_encoding": {"image.bytes": "DELTA_LENGTH_BYTE_ARRAY"}},
    ],
)
def test_other_ways_of_storing_them_are_decoded_once(tmp_path, decoded, options):
    folder = write_shards(tmp_path / "data", row_group_size=15, **options)
    assert rows_of(fl.parquet(folder).shuffle()) == media_table(0, 120).to_pylist()
    assert 0 in leaves(decoded) and set(decoded.values()) == {1}


@pytest.mark.parametrize("codec", ["none", "snappy"])
def test_a_row_costs_its_own_bytes(tmp_path, codec):
    folder = write_shards(tmp_path / "data", 1, 60, 100_000, compression=codec)
    fl.parquet(folder)[0]
    some = fl.parquet(folder, "image").select([7, 31, 59]).shuffle().batch(3)
    with fl.Loader(some, threads=0) as loader:
        own_bytes = sum(len(image["bytes"]) for batch in loader for image in batch["image"])
        assert own_bytes <= loader.stats()["stages"]["read"]["bytes"] <= own_bytes * 1.2


# ---- The cache ----


def text_shards(folder, files=3, rows=3000):
    for file in range(files):
        numbers = range(file * rows, (file + 1) * rows)
        columns = {"row": numbers, "text": [f"{row} " * (row % 40) for row in numbers]}
        saved(folder / f"{file}.parquet", columns, row_group_size=500)
    return folder


def check_texts(data, **options):
    rows = rows_of(data, **options)
    assert rows == [{"row": row, "text": f"{row} " * (row % 40)} for row in range(len(data))]


def test_a_shuffle_decodes_each_row_group_once_for_all_runs(tmp_path, decoded):
    folder = text_shards(tmp_path / "data")
    for threads in 4, 0:
        check_texts(fl.parquet(folder).shuffle(), threads=threads, memory_limit=1 << 20)
    assert len(decoded) == 3 * 6 * 2 and set(decoded.values()) == {1}


def test_a_sequential_pass_stores_nothing(tmp_path, decoded, own_cache):
    folder = text_shards(tmp_path / "data")
    check_texts(fl.parquet(folder))
    assert set(decoded.values()) == {1}
    check_texts(fl.parquet(folder).shuffle(window=300))
    assert not list(own_cache.glob("columns-*/*"))


def test_with_no_cache(tmp_path, decoded, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "0")
    check_texts(fl.parquet(text_shards(tmp_path / "data")).shuffle())
    assert set(decoded.values()) == {1}


def test_a_damaged_cache_is_built_again(tmp_path, own_cache):
    folder = write_shards(tmp_path / "data")
    rows = rows_of(fl.parquet(folder).shuffle())
    entries = sorted(own_cache.glob("columns-*/*"))
    assert len(entries) == 3 * 5
    for number, entry in enumerate(entries):
        content = entry.read_bytes()
        entry.write_bytes(content[:-9] if number % 2 else content[:-1] + bytes([content[-1] ^ 1]))
    assert rows_of(fl.parquet(folder).shuffle()) == rows


def test_a_row_group_larger_than_a_piece(tmp_path, own_cache):
    texts = pa.array(["x" * 20_000, "y" * 19_000]).take([row % 2 for row in range(500)])
    path = saved(tmp_path / "wide.parquet", {"text": texts})
    for _ in range(2):
        data = fl.parquet(path)
        assert [data[row]["text"] for row in range(0, 500, 37)] == texts[::37].to_pylist()
        entries = sorted(own_cache.glob("columns-*/*"), key=os.path.getsize)
        assert len(entries) == 3
        entries[-1].unlink()


@pytest.mark.parametrize("harm", ["cut", "ends", "values"])
def test_a_mapped_piece_that_is_harmed_while_in_use(tmp_path, own_cache, harm):
    """A process copies its first 128 MiB of entries, and maps only those after."""
    texts = pa.array(["x" * 999_000, "y" * 1_000_000]).take([row % 2 for row in range(140)])
    filler = fl.parquet(saved(tmp_path / "filler.parquet", {"text": texts}))
    assert len(filler[0]["text"]) == 999_000
    before = set(own_cache.glob("columns-*/*"))
    texts = [f"{row} " * (900 + row) for row in range(2000)]
    data = fl.parquet(saved(tmp_path / "a.parquet", {"text": texts}))
    assert rows_of(data.shuffle()) == [{"text": text} for text in texts]
    mappings = Path("/proc/self/maps").read_text()
    entries = set(own_cache.glob("columns-*/*")) - before
    entry = max((each for each in entries if str(each) in mappings), key=os.path.getsize)
    content = entry.read_bytes()
    with entry.open("r+b") as file:
        if harm == "cut":
            file.truncate(100)
        else:
            at = len(content) - 400 if harm == "ends" else 1000
            file.seek(at)
            file.write(content[at + 4 : at + 104])  # as ends, those of the next rows
    with pytest.raises(OSError, match="overwritten"):
        rows_of(data.shuffle(), on_error="skip")


def test_a_large_row_group_is_read_piece_by_piece(tmp_path, monkeypatch):
    texts = [np.random.default_rng(row).bytes(500).hex() for row in range(6000)]
    path = saved(tmp_path / "a.parquet", {"text": texts}, compression="none", write_batch_size=100)
    sizes, read = [], reader._Pages.read
    monkeypatch.setattr(reader._Pages, "read", lambda self, n: sizes.append(n) or read(self, n))
    assert fl.parquet(path)[5999]["text"] == texts[-1]
    assert max(sizes) < sum(sizes) / 4


def test_a_file_that_is_written_again(tmp_path):
    path = saved(tmp_path / "a.parquet", media_table(0, 9))
    old, cached = fl.parquet(path), fl.parquet(path, "row").cache()
    assert old[1]["row"] == cached[1]["row"] == 1
    saved(path, media_table(100, 9))
    assert fl.parquet(path)[1]["row"] == fl.parquet(path, "row").cache()[1]["row"] == 101
    with pytest.raises(OSError, match="a.parquet.*changed"):
        old[2]


# ---- As a table ----


def test_only_the_columns_in_use_are_read(tmp_path, decoded):
    folder = write_shards(tmp_path / "data", compression="zstd")
    data = fl.parquet(folder)
    kept = data.rename(label="y").shuffle().keep("y")
    assert rows_of(kept) == [{"y": row % 3} for row in range(120)]
    assert list(row_at(fl.parquet(folder, ["row", "label"]), 4).items()) == [
        ("row", 4),
        ("label", 1),
    ]
    train, test = data.split([0.75, 0.25], stratify="label")
    assert Counter(row["label"] for row in rows_of(test.keep("label"))) == {0: 10, 1: 10, 2: 10}
    assert len(train.balanced()) == 90
    assert leaves(decoded) == {2, 3}
    even = data.filter(lambda sample: sample["row"] % 2 == 0)
    assert len(even) == 60 and 0 not in leaves(decoded)
    assert len(data.filter(lambda sample: sample["image"]["path"] == "7.jpg")) == 1


@pytest.mark.parametrize("window", [None, 16])
def test_resume_on_another_number_of_ranks_and_in_another_folder(tmp_path, window):
    folder = write_shards(tmp_path / "data", files=4, rows=30, row_group_size=7)

    def loaders(place, world_size):
        data = fl.parquet(place).shuffle(window, window and 2).batch(6 // world_size)
        return [fl.Loader(data, seed=3, rank=r, world_size=world_size) for r in range(world_size)]

    [first] = loaders(folder, 1)
    head = list(itertools.islice(first, 7))
    rest = []
    for loader in loaders(shutil.copytree(folder, tmp_path / "copy"), 2):
        loader.load_state_dict(first.state_dict())
        rest += loader
    assert sorted(ids(head + rest)) == list(range(120)) != ids(head + rest)
    for batch in head + rest:
        assert [image["bytes"] for image in batch["image"]] == list(map(blob, ids([batch])))
    saved(folder / "train-00001-of-00004.parquet", media_table(500, 30))
    with pytest.raises(ValueError, match="state"):
        loaders(folder, 1)[0].load_state_dict(first.state_dict())


def test_a_cached_row_keeps_its_file(tmp_path):
    path = saved(tmp_path / "a.parquet", {"x": [1]})
    data = fl.parquet(path).cache().map(ops.file_name(part="name"))
    assert [data[0]["name"] for _ in range(3)] == ["a.parquet"] * 3


def test_a_pickle_names_the_files(tmp_path):
    data = fl.parquet(write_shards(tmp_path / "data"), ["row", "image"]).select([77])
    assert len(pickle.dumps(data)) < 2000
    assert pickle.loads(pickle.dumps(data))[0]["image"]["bytes"] == blob(77)


def test_empty_files_and_row_groups(tmp_path):
    table = media_table(0, 6)
    saved(tmp_path / "data/a.parquet", table[:0])
    with pq.ParquetWriter(tmp_path / "data/b.parquet", table.schema) as writer:
        for part in table[:0], table[:2], table[:0], table[2:], table[:0]:
            writer.write_table(part)
    saved(tmp_path / "data/c.parquet", table[:0])
    assert rows_of(fl.parquet(tmp_path / "data").shuffle()) == table.to_pylist()


# ---- Bad input ----


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file[:-100], "no footer. Was the copy cut short"),
        (lambda file: b"", "empty"),
        (lambda file: b"a,b\n1,2\n" * 9, "not a Parquet file"),
        (lambda file: file[:4] + file[9000:], "column '.*' runs past the end"),
        (lambda file: file[:-8] + b"\xff\xff\xff\x7fPAR1", "its footer claims"),
        (lambda file: file[:-8] + b"\x10\0\0\0PAR1", "its footer is damaged"),
        (lambda file: file[:-4] + b"PARE", "encrypted"),
    ],
)
def test_a_file_that_cannot_be_opened(tmp_path, damage, cause):
    path = write_shards(tmp_path / "data") / "train-00001-of-00003.parquet"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path}: .*{cause}"):
        fl.parquet(path.parent)


@pytest.mark.parametrize(
    ("column", "mark"), [("image", blob(50)[100:120]), ("text", b"row 50 ")], ids=["image", "text"]
)
def test_a_wrong_checksum(tmp_path, column, mark):
    folder = write_shards(tmp_path / "data", 5, compression="none", write_page_checksum=True)
    path = folder / "train-00001-of-00005.parquet"
    path.write_bytes(path.read_bytes().replace(mark, mark[::-1], 1))
    data = fl.parquet(folder).shuffle()
    with pytest.raises(fl.SampleError, match=f"{path}: column '{column}', row group 0: .*checksum"):
        rows_of(data)
    rows = rows_of(data, on_error="skip")
    assert [row["row"] for row in rows] == [*range(40), *range(80, 200)]


def test_a_page_that_expands_past_the_limit(tmp_path):
    path = saved(tmp_path / "bomb.parquet", {"text": ["a"]}, use_dictionary=False)
    content = path.read_bytes()
    assert content[4:7:2] == b"\x15\x15" and content[7] < 0x80  # the page's type, and its size
    path.write_bytes(content[:7] + b"\x80\x80\x80\x80\x0f" + content[8:])
    with pytest.raises(fl.SampleError, match="bomb.parquet: column 'text'.*expands to 2.*limit"):
        fl.parquet(path)[0]


def test_text_that_is_not_utf8(tmp_path):
    path = saved(tmp_path / "a.parquet", {"text": pa.array([b"\xff"]).view(pa.string())})
    with pytest.raises(fl.SampleError, match="a.parquet: column 'text'.*UTF"):
        fl.parquet(path)[0]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"x": [1.5], "y": ["a"]}, "b.parquet: column 'x' is double, but int64 in .*a.parquet"),
        ({"y": ["a"]}, "b.parquet lacks the column 'x' of .*a.parquet"),
        ({"x": [1], "y": ["a"], "z": [1]}, "a.parquet lacks the column 'z' of .*b.parquet"),
        (
            with_features(
                pa.table({"x": [1], "y": ["a"]}), x={"_type": "ClassLabel", "names": ["q", "p"]}
            ),
            "b.parquet: column 'x' has other class names",
        ),
    ],
)
def test_shards_whose_schemas_differ(tmp_path, other, cause):
    labels = {"_type": "ClassLabel", "names": ["p", "q"]}
    saved(tmp_path / "data/a.parquet", with_features(pa.table({"x": [1], "y": ["z"]}), x=labels))
    saved(tmp_path / "data/b.parquet", other)
    with pytest.raises(ValueError, match=cause):
        fl.parquet(tmp_path / "data")
    assert rows_of(fl.parquet(tmp_path / "data", "y")) == [{"y": "z"}, {"y": "a"}]


def test_shards_that_store_the_same_columns_in_other_ways(tmp_path):
    saved(tmp_path / "data/a.parquet", {"x": [1], "y": ["a"], "t": [[1]]})
    late = {
        "t": pa.array([[2]], pa.large_list(pa.int64())),
        "y": pa.array(["b"]).dictionary_encode(),
    }
    saved(tmp_path / "data/b.parquet", late | {"x": [2], "__index_level_0__": [9]})
    rows = [{"x": 1, "y": "a", "t": [1]}, {"x": 2, "y": "b", "t": [2]}]
    assert rows_of(fl.parquet(tmp_path / "data")) == rows


def test_a_column_that_is_missing_or_named_twice(tmp_path):
    path = saved(tmp_path / "a.parquet", pa.table([[1], [2], [3]], names=["x", "x", "y"]))
    with pytest.raises(ValueError, match="a.parquet has no column 'z'; it has 'x', 'x', 'y'"):
        fl.parquet(path, ["y", "z"])
    with pytest.raises(ValueError, match="a.parquet has 2 columns named 'x'"):
        fl.parquet(path)
    assert row_at(fl.parquet(path, "y"), 0) == {"y": 3}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/1.metadata.json", "Iceberg"),
        ("_temporary/0/part.parquet", "has not finished"),
    ],
)
@pytest.mark.parametrize("spelling", ["data", "./data", "data//", "./" * 100 + "data"])
def test_a_folder_whose_files_are_not_its_rows(tmp_path, name, cause, spelling):
    saved(write_shards(tmp_path / "data") / name, {"x": [1]})
    with pytest.raises(ValueError, match=cause):
        fl.parquet(f"{tmp_path}/{spelling}")


@pytest.mark.parametrize(("log", "kind"), [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")])
def test_a_part_of_a_table_with_versions(tmp_path, log, kind):
    file = saved(tmp_path / "table/y=1/0.parquet", {"x": [1]})
    (tmp_path / "table" / log).mkdir()
    for paths in file.parent, f"{tmp_path}/table/**/*.parquet":
        with pytest.raises(ValueError, match=kind):
            fl.parquet(paths)
    assert len(fl.parquet([file])) == 1
