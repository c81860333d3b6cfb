"""Parquet and Arrow files on the Hub."""

import io
import pickle
import random
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl

NAME = "datasets/owner/name"
ROOT = f"hf://{NAME}"
FILES, ROWS = 20, 10


def image(row):
    return random.Random(row).randbytes(30_000)


def table(first, images=True):
    rows = range(first, first + ROWS)
    columns = {"row": rows, "text": [f"text {row}" for row in rows]}
    if images:
        columns["image"] = [{"bytes": image(row), "path": None} for row in rows]
    return pa.table(columns)


def as_parquet(rows):
    pq.write_table(rows, file := io.BytesIO(), row_group_size=5)
    return file.getvalue()


def as_arrow(rows):
    with pa.ipc.new_stream(file := io.BytesIO(), rows.schema) as writer:
        writer.write_table(rows)
    return file.getvalue()


@pytest.mark.parametrize("tiers", ["default", "none"])
@pytest.mark.parametrize("columns", [["row", "image"], ["row", "text"]], ids=lambda x: x[1])
def test_a_shuffled_file_is_resolved_once_an_epoch_at_most(hub, columns, tiers):
    """Every signed URL is refused after the first epoch."""
    names = [f"data/train-{number:05}-of-{FILES:05}.parquet" for number in range(FILES)]
    files = {name: as_parquet(table(number * ROWS)) for number, name in enumerate(names)}
    hub.push(NAME, files | {"data/test-00000-of-00001.parquet": as_parquet(table(-ROWS))})
    fl.set_cache_tiers(tiers)
    data = fl.parquet(ROOT, columns, split="train")
    hub.push(NAME, {names[0]: files[names[1]]})
    with fl.Loader(data.shuffle().batch(10), seed=0, threads=3) as loader:
        for epoch in (1, 2):
            rows = []
            for batch in loader:
                rows += batch["row"].tolist()
                for row, value in zip(rows[-10:], batch[columns[1]], strict=True):
                    assert value in (f"text {row}", {"bytes": image(row), "path": None})
            assert sorted(rows) == list(range(FILES * ROWS)) != rows
            assert all(1 <= hub.resolves[name] <= epoch for name in names), hub.resolves
            hub.generation += 1
    assert hub.calls == {"revision": 1, "tree": 1}


@pytest.mark.parametrize(("source", "write"), [(fl.parquet, as_parquet), (fl.arrow, as_arrow)])
def test_a_split_is_pinned_and_resumes_under_a_later_commit(hub, source, write, monkeypatch):
    suffix = source.__name__
    files = {f"train/{n}.{suffix}": write(table(n * ROWS, images=False)) for n in range(3)}
    hub.push(NAME, files | {f"test/0.{suffix}": write(table(-ROWS, images=False))})

    def rows(batches):
        return [row for batch in batches for row in batch["row"].tolist()]

    def loader(data):
        return fl.Loader(data.shuffle().batch(4), seed=0, threads=1)

    with pytest.raises(ValueError, match="choose one with split="):
        source(ROOT)
    hub.clear()
    data = source(ROOT, split="train")
    assert hub.calls["revision"] == 1
    with loader(data) as first:
        whole = rows(loader(pickle.loads(pickle.dumps(data))))
        head, state = rows(islice(first, 3)), first.state_dict()
    assert sorted(whole) == list(range(3 * ROWS))

    hub.push(NAME, {"README.md": b"The same data."})
    hub.clear()
    for is_offline in "01":
        monkeypatch.setenv("HF_HUB_OFFLINE", is_offline)
        with loader(source(f"{ROOT}@main", split="train")) as second:
            second.load_state_dict(state)
            assert head + rows(second) == whole
    assert set(+hub.downloaded) == {"README.md"}
