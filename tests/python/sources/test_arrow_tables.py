import os
import pickle

import numpy as np
import pyarrow as pa
import pytest
from columnar_files import blob, expected_rows, media_table, row_at, rows_of, write_shards
from pipelines import encoded, ids, noise, training

import feedline as fl


def saved(path, table, stream=False, compression=None, rows=7):
    path.parent.mkdir(parents=True, exist_ok=True)
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
        file.write_table(table, rows)
    return path


def mixed_table():
    return pa.table(
        {
            "flag": [True, None, False] * 5,
            "flags": [[True, False], [], [True]] * 5,
            "view": pa.array(["short", "a text that lies apart", None] * 5, pa.string_view()),
            "category": pa.array(["a", "b", None] * 5).dictionary_encode(),
            "holes": [[1.0, None], [2.0], None] * 5,
            "record": [{"a": 1, "b": ["x"]}, None, {"a": None, "b": []}] * 5,
            "map": pa.array([[("k", 1)], [], None] * 5, pa.map_(pa.string(), pa.int8())),
            "when": pa.array(range(15), pa.timestamp("us")),
        }
    )


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("stream", [False, True])
def test_files_and_streams(tmp_path, stream, compression):
    for file in range(3):
        saved(tmp_path / "media" / f"{file}.arrow", media_table(file * 20, 20), stream, compression)
    data = fl.arrow(tmp_path / "media")
    assert data.classes == ["cat", "dog", "émeu"]
    rows = media_table(0, 60).to_pylist()
    assert rows_of(data.shuffle()) == rows_of(data.shuffle(window=8)) == rows
    assert list(row_at(fl.arrow(tmp_path / "media", ["row", "label"]), 41).items()) == [
        ("row", 41),
        ("label", 2),
    ]
    assert len(data.filter(lambda sample: sample["label"] == 1).balanced("text")) > 0
    assert pickle.loads(pickle.dumps(data))[33]["image"]["bytes"] == blob(33)
    mixed = fl.arrow(saved(tmp_path / "mixed.arrow", mixed_table(), stream, compression))
    assert rows_of(mixed) == expected_rows(mixed_table())


def test_a_table_is_read_in_place():
    numbers = np.arange(10)
    data = fl.arrow(pa.table({"x": numbers}))
    numbers[3] = 99
    assert data[3]["x"] == 99
    table = pa.concat_tables([mixed_table()[2:9], mixed_table()[:0], mixed_table()[1:]])
    for source in table, table.to_reader():
        data = fl.arrow(source)
        assert rows_of(data) == rows_of(pickle.loads(pickle.dumps(data))) == expected_rows(table)


def test_a_state_fits_the_same_rows_however_they_are_stored(tmp_path):
    first = fl.Loader(fl.arrow(media_table(0, 30)).shuffle().batch(5), seed=0)
    head = [next(iter(first))]
    path = saved(tmp_path / "a.arrow", media_table(0, 30))
    second = fl.Loader(fl.arrow(path).shuffle().batch(5), seed=0)
    second.load_state_dict(first.state_dict())
    assert sorted(ids([*head, *second])) == list(range(30))
    with pytest.raises(ValueError, match="state"):
        fl.Loader(fl.arrow(media_table(1, 30)).shuffle().batch(5)).load_state_dict(
            first.state_dict()
        )


@pytest.mark.parametrize("stream", [False, True])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, stream):
    path = saved(tmp_path / "a.arrow", pa.table({"x": range(14)}), stream)
    content = path.read_bytes()
    sizes = range(0, len(content), 8)
    for size in sizes:
        (tmp_path / f"{size}.arrow").write_bytes(content[:size])
    for size in sizes:
        with pytest.raises(ValueError, match=f"{size}.arrow: "):
            fl.arrow(tmp_path / f"{size}.arrow")


def test_other_files_are_refused(tmp_path):
    path = saved(tmp_path / "two.arrow", pa.table({"x": [1]}), stream=True)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(ValueError, match="two.arrow: more follows"):
        fl.arrow(path)
    with pytest.raises(ValueError, match="two.arrow: .*read it with fl.arrow"):
        fl.parquet(path)
    with pytest.raises(ValueError, match="parquet: .*read it with fl.parquet"):
        fl.arrow(f"{write_shards(tmp_path / 'data')}/*.parquet")
    paths = [saved(tmp_path / f"{x}.arrow", pa.table({"x": [x]})) for x in (1, 1.5)]
    with pytest.raises(ValueError, match="1.5.arrow: column 'x' is double, but int64"):
        fl.arrow(paths)


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_file_that_changes_while_it_is_mapped(tmp_path, is_cut):
    path = saved(tmp_path / "a.arrow", media_table(0, 60))
    data = fl.arrow(path)
    if is_cut:
        os.truncate(path, 100)
    else:
        with path.open("r+b") as file:
            file.write(np.arange(0, 2**31, 2**31 // 40_000, dtype=np.int32).tobytes())
    for read in lambda: data[30], lambda: rows_of(data):
        with pytest.raises(OSError, match="a.arrow"):
            read()


def test_what_is_no_table_gets_the_remedy():
    with pytest.raises(TypeError, match="not dict; use fl.arrays"):
        fl.arrow({"x": [1]})
    with pytest.raises(ValueError, match="has no column 'y'; it has 'x'"):
        fl.arrow(pa.table({"x": [1]}), "y")


@pytest.mark.frameworks
def test_data_frames():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    frame = pd.DataFrame(
        {
            "x": [1.0, np.nan, 3.0],
            "n": pd.array([1, None, 3], "Int64"),
            "name": ["a", None, "c"],
            7: pd.Categorical(["u", "v", "u"]),
            "mixed": [1, "a", 2.5],
        },
        index=[9, 4, 2],
    )
    with pytest.raises(TypeError, match="'mixed' has no one type"):
        fl.arrow(frame)
    data = fl.arrow(frame, ["x", "n", "name", "7"])
    frame.loc[9, "x"] = -1
    columns = {
        "x": [1.0, np.nan, 3.0],
        "n": [1, None, 3],
        "name": ["a", None, "c"],
        "7": list("uvu"),
    }
    rows = expected_rows(pa.table(columns))
    assert rows_of(data) == rows_of(fl.arrow(pl.DataFrame(columns))) == rows
    assert row_at(fl.arrow(frame[["n"]].rename_axis("id")), 2) == {"id": 2, "n": 3}


@pytest.mark.frameworks
def test_columns_of_mixed_types_are_not_rounded():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    columns = {"a": [2**60 + 1], "b": [0.5]}
    for given in pd.DataFrame(columns), pl.DataFrame(columns), pl.DataFrame(columns).to_struct():
        assert fl.arrays(x=given)[0]["x"]["a"] == 2**60 + 1
    wide = pl.DataFrame(columns).with_columns(pl.col("b").cast(pl.Int128))
    assert fl.arrow(wide, "a")[0]["a"] == 2**60 + 1


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    module = pytest.importorskip("datasets")
    module.disable_progress_bars()
    return module


@pytest.mark.frameworks
def test_hugging_face_datasets(tmp_path, datasets):
    files = [encoded(noise(50, 60 + row, row)) for row in range(12)]
    for row, file in enumerate(files):
        (tmp_path / f"{row}.jpg").write_bytes(file)
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["a", "b"])}
    columns = {"image": [str(tmp_path / f"{row}.jpg") for row in range(12)], "label": [0, 1] * 6}
    made = datasets.Dataset.from_dict(columns, datasets.Features(features))
    datasets.DatasetDict(train=made, test=made.select([0])).save_to_disk(
        tmp_path / "saved", num_shards={"train": 3}
    )
    loaded = datasets.load_from_disk(tmp_path / "saved")
    chosen = loaded["train"].shuffle(seed=1).filter(lambda label: label, input_columns="label")
    loaded["train"].map(lambda label: {"label": 0}, input_columns="label")  # leaves a file behind
    loaded["train"].to_parquet(tmp_path / "train.parquet")

    def images(data):
        return rows_of(training(data).shuffle())

    wanted = images(fl.arrays(image=files, label=np.array(columns["label"])))
    for data in (
        fl.arrow(made),
        fl.arrow(loaded["train"]),
        fl.arrow(tmp_path / "saved", split="train"),
        fl.arrow(tmp_path / "saved/train"),
        fl.parquet(tmp_path / "train.parquet"),
    ):
        assert data.classes == ["a", "b"] and images(data) == wanted
    stored = chosen.cast_column("image", datasets.Image(decode=False))
    for data in fl.arrow(chosen), pickle.loads(pickle.dumps(fl.arrow(chosen))):
        assert rows_of(data) == list(stored) and len(data) == 6
    assert row_at(fl.arrow(chosen.with_format("numpy", ["label"])), 0) == {"label": 1}
    with pytest.raises(ValueError, match=r"splits \['train', 'test'\]; choose one"):
        fl.arrow(tmp_path / "saved")
    with pytest.raises(TypeError, match="choose a split"):
        fl.arrow(loaded)
    with pytest.raises(ValueError, match="transform, which would not run"):
        fl.arrow(made.with_transform(lambda batch: batch))


@pytest.mark.frameworks
def test_a_real_folder_from_save_to_disk(real_data):
    folder = real_data / "parquet/rewritten"
    saved_rows = rows_of(fl.arrow(folder / "images_save_to_disk"))
    assert (
        saved_rows == rows_of(fl.parquet(folder / "images_hf5.parquet")) and len(saved_rows) == 12
    )
