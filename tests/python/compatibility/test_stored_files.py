"""Version 1 of packed shards, portable indexes and a pickled SharedList. Every later version must
read them, so the files and the values here can never change."""

import pickle
import shutil
import struct
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest

import feedline as fl
from feedline import _core, ops

STORED = Path(__file__).parents[1] / "stored"


def test_a_packed_folder():
    shard, index = STORED / "shard-000000-of-000001.tar", STORED / "feedline.index"
    data = fl.webdataset(shard, index=index)
    assert list(data.classes) == ["cat", "dog"]
    with tarfile.open(shard) as archive:
        assert [s["png"] for s in data] == [
            archive.extractfile(name).read() for name in archive.getnames() if name.endswith("png")
        ]
    decoded = data.map(ops.decode_image(field="png"))
    assert [(s["__key__"], s["cls"], s["path.txt"], s["image"][0, 0, 0]) for s in decoded] == [
        ("000000000", 0, "cat/0.png", 10),
        ("000000001", 0, "cat/1.png", 20),
        ("000000002", 1, "dog/2.png", 30),
    ]
    assert _core.fingerprint(data._handle) == 0xDFB2EC3A99FD68D4
    assert _core.fingerprint(fl.webdataset(shard)._handle) == 0xDFB2EC3A99FD68D4
    assert _core.fingerprint(fl.webdataset(shard, stream=True)._handle) == 0xEFF9FA5B893630A2


@pytest.mark.parametrize("index", [None, STORED / "packed-v1/feedline.index"])
def test_a_packed_and_resized_manifest(index):
    data = fl.webdataset(STORED / "packed-v1", index=index)
    assert list(data.classes) == ["cat", "dog"]
    found = [
        (s["__key__"], s["cls"], s["path.txt"], s["json"], s["image"].shape, s["image"][0, 0, 0])
        for s in data.map(ops.decode_image(field="jpg"))
    ]
    assert found == [
        (f"00000000{row}", row % 2, f"{row}.png", {"note": f"n{row}"}, (8, 12, 3), 50 * row)
        for row in (1, 0, 2, 3, 4)
    ]


# Each has a shard of 35 records, which is past an index's first mark, and one of 5. Lines end in
# both ways, and the JSON has blank lines. The source, what row i holds, and the fingerprint.
INDEXED = {
    "webdataset": (fl.webdataset, lambda i: {"__key__": f"{i:02}", "cls": i}, 0x5DA07F71B7B0985C),
    "tfrecord": (fl.tfrecord, lambda i: {"x": i, "name": b"n" * i}, 0x1383D4F86055A6FD),
    "lines": (fl.lines, lambda i: {"text": "é" * (i % 7 * 15)}, 0xF935827D2B54050D),
    "json-lines": (fl.lines, lambda i: {"x": i, "name": "n" * i}, 0x4E73BD39DBE31729),
}


@pytest.mark.parametrize("format", INDEXED)
def test_a_portable_index_serves_a_copy_of_its_shards(format, tmp_path):
    source, row, fingerprint = INDEXED[format]
    folder = shutil.copytree(STORED / "indexed-v1" / format, tmp_path / "copy")
    data = source(folder, index=folder / "feedline.index")
    assert [{name: s[name] for name in row(0)} for s in data] == [row(i) for i in range(40)]
    assert _core.fingerprint(data._handle) == fingerprint
    assert _core.fingerprint(source(folder)._handle) == fingerprint


@pytest.mark.parametrize("format", INDEXED)
def test_a_later_version_of_an_index_is_refused(format, tmp_path):
    folder, index = STORED / "indexed-v1" / format, tmp_path / "later.index"
    whole = (folder / "feedline.index").read_bytes()
    index.write_bytes(whole[:8] + struct.pack("<Q", 2) + whole[16:])
    with pytest.raises(ValueError, match="later.index: .*has version 2.*upgrade"):
        INDEXED[format][0](folder, index=index)


def test_a_pickled_shared_list():
    items = pickle.loads((STORED / "shared-list-v1.pickle").read_bytes())
    assert list(items) == [("cat/0.png", 0), ("dög/1.png", 1)]
    with pytest.raises(pickle.UnpicklingError, match="has format 2"):
        fl.SharedList.__new__(fl.SharedList).__setstate__((2, *items.__getstate__()[1:]))


def test_the_fingerprints_by_which_states_know_parquet_and_arrow():
    data = fl.parquet(STORED / "columns-v1.parquet")
    assert _core.fingerprint(data._handle) == 0x87C652CB89A54DBD
    rows = range(3000)
    texts, lists = ["é" * (row % 9) for row in rows], [[{"a": row}] for row in rows]
    data = fl.arrow(pa.table({"x": rows, "text": texts, "l": lists}))
    assert _core.fingerprint(data._handle) == 0xB15262B083F9082D
