"""Parquet and Arrow in a bucket."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from columnar_files import media_table, rows_of

import feedline as fl


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))


def upload(bucket, key, table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    bucket.put(key, file.getvalue())


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_the_used_columns_are_downloaded_once_and_no_others(bucket, proxy, codec):
    table = media_table(0, 80, 60_000)
    unused = pa.array([np.random.default_rng(row).bytes(50_000) for row in range(80)])
    for file in range(2):
        part = table.add_column(1, "unused", unused)[file * 40 : file * 40 + 40]
        upload(bucket, f"data/{file}.parquet", part, compression=codec, row_group_size=25)
    wanted = table.select(["image", "label"])
    for _ in range(2):
        data = fl.parquet(f"{bucket.uri}/data").keep("image", "label")
        assert rows_of(data.shuffle()) == wanted.to_pylist()
        assert sum(proxy.downloaded().values()) <= 1.05 * wanted.nbytes


def test_with_a_server_that_fails_now_and_then(bucket, proxy):
    upload(bucket, "a.parquet", media_table(0, 60, 20_000), row_group_size=6)
    proxy.set(fault_rate=0.3)
    assert rows_of(fl.parquet(f"{bucket.uri}/a.parquet")) == media_table(0, 60, 20_000).to_pylist()
    assert any(reply.fault for reply in proxy.replies())


def test_an_object_that_is_replaced_is_no_bad_sample(bucket, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "0")
    upload(bucket, "a.parquet", media_table(0, 30))
    data = fl.parquet(f"{bucket.uri}/a.parquet")
    upload(bucket, "a.parquet", media_table(30, 30))
    with pytest.raises(OSError, match="a.parquet"):
        rows_of(data, on_error="skip")


def test_a_folder_from_save_to_disk(bucket):
    for name, first in ("data-00000-of-00001.arrow", 0), ("cache-1234.arrow", 50):
        with pa.ipc.new_stream(file := io.BytesIO(), media_table(0, 1).schema) as writer:
            writer.write_table(media_table(first, 9))
        bucket.put(f"saved/{name}", file.getvalue())
    bucket.put("saved/state.json", b'{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}')
    assert rows_of(fl.arrow(f"{bucket.uri}/saved")) == media_table(0, 9).to_pylist()


def test_splits_in_a_bucket_are_not_mixed(bucket):
    for row, split in enumerate(["train", "test"]):
        upload(bucket, f"data/{split}.parquet", pa.table({"x": [row]}))
    with pytest.raises(ValueError, match="has the splits"):
        fl.parquet(f"{bucket.uri}/data")
    assert rows_of(fl.parquet(f"{bucket.uri}/data", split="test")) == [{"x": 1}]
