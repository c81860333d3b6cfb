"""A file that is replaced by one of the same size and time, as `cp -p` and `rsync -t` leave it."""

import io
import json
import os
import shutil
import warnings
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from record_files import framed, write_lmdb
from tars import tar_bytes
from token_files import word_tokenizer

import feedline as fl
from feedline import ops
from feedline._tools.cli import main


def put(path, content, how="in place"):
    target = path.with_name("draft") if how == "renamed" else path
    target.write_bytes(content)
    os.utime(target, (1000, 1000))
    target.replace(path)


def picture(shade, format):
    file = io.BytesIO()
    pixels = np.random.default_rng(shade).integers(0, 256, (96, 96, 3), np.uint8)
    Image.fromarray(pixels).save(file, format)
    return file.getvalue().ljust(40_000, b"\0")


def coco(version):
    return json.dumps(
        {
            "info": "x" * 2**20,
            "images": [{"id": 1, "file_name": "a.png", "width": 96, "height": 96}],
            "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
            "annotations": [
                {"id": 1, "image_id": 1, "category_id": 1 + version, "bbox": [0, 0, 2, 2]}
            ],
        }
    ).encode()


def lmdb(version, folder):
    write_lmdb(folder / f"db{version}", {b"%d%05d" % (version, i): b"v" for i in range(5000)})
    return (folder / f"db{version}" / "data.mdb").read_bytes()


def photos(path):
    return fl.image_folder(path.parent.parent).map(ops.decode_image())


# A file's name, its two contents, and what reads it.
KINDS = {
    "coco": ("c.json", lambda v, _: coco(v), lambda path: fl.coco(path.parent, path)),
    "lines": ("l.txt", lambda v, _: b"aaa\n" * 50 if v else b"b\n" * 100, fl.lines),
    "tokenized": (
        "t.txt",
        lambda v, _: b"x x\n" if v else b"xxx\n",
        lambda path: fl.lines(path, tokenizer=word_tokenizer()),
    ),
    "tar": (
        "s.tar",
        lambda v, _: tar_bytes([(f"{i}.txt", b"x") for i in range(3 + v)]),
        fl.webdataset,
    ),
    "tfrecord": (
        "r.tfrecord",
        lambda v, _: framed(b"a" * (1 + v)) + framed(b"b" * (2 - v)),
        lambda path: fl.tfrecord(path, raw=True),
    ),
    "lmdb": ("data.mdb", lmdb, fl.lmdb),
    "step cache": ("a.png", lambda v, _: picture(v, "PNG"), lambda path: photos(path).cache()),
    "entry points": (
        "a.jpg",
        lambda v, _: picture(v, "JPEG"),
        lambda path: photos(path).map(ops.center_crop(32)),
    ),
}


def content_of(data):
    rows = islice(fl.Loader(data), 100)
    return [{name: np.asarray(value).tolist() for name, value in row.items()} for row in rows]


@pytest.mark.parametrize("how", ["in place", "renamed"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_cache_gives_the_old_results(tmp_path, monkeypatch, kind, how):
    name, make, read = KINDS[kind]
    path = tmp_path / "data" / "class" / name
    path.parent.mkdir(parents=True)
    if kind == "coco":
        put(path.with_name("a.png"), picture(0, "PNG"))
    old, new = make(0, tmp_path), make(1, tmp_path)
    assert len(old) == len(new)
    put(path, old)
    before = content_of(read(path))
    assert content_of(read(path)) == before
    put(path, new, how)
    after = content_of(read(path))
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "empty cache"))
    assert before != after == content_of(read(path))


@pytest.mark.parametrize("how", ["in place", "renamed"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_shard_in_use_is_refused(tmp_path, stream, how):
    path = tmp_path / "s.tar"
    put(path, tar_bytes([("0.txt", b"old")]))
    data = fl.webdataset(path, stream=stream)
    put(path, tar_bytes([("0.txt", b"new")]), how)
    with pytest.raises(OSError, match=r"s\.tar.*changed"):
        content_of(data)


def test_a_portable_index_and_a_state_go_by_content(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir()
    put(here / "l.txt", b"".join(b"%03d\n" % i for i in range(100)))
    assert main(["index", str(here / "l.txt"), "--format", "lines"]) == 0
    shutil.copytree(here, there, copy_function=shutil.copyfile)

    def loader(folder):
        return fl.Loader(fl.lines(folder / "l.txt", index=folder / "l.txt.index").shuffle(), seed=0)

    first, second = loader(here), loader(there)
    head = [row["text"] for row in islice(first, 30)]
    second.load_state_dict(first.state_dict())
    assert head + [row["text"] for row in second] == [row["text"] for row in loader(here)]

    put(here / "l.txt", (here / "l.txt").read_bytes().replace(b"077", b"new"))
    with pytest.raises(OSError, match="not what was indexed"):
        list(loader(here))


def test_a_listing_sees_a_link_whose_target_becomes_a_folder(tmp_path):
    root, target = tmp_path / "photos", tmp_path / "target"
    (root / "cat").mkdir(parents=True)
    (root / "cat" / "a.png").touch()
    target.touch()
    (root / "dog").symlink_to(target)
    with warnings.catch_warnings(action="ignore"):
        assert len(fl.image_folder(root)) == 1
    target.unlink()
    target.mkdir()
    (target / "b.png").touch()
    assert len(fl.image_folder(root)) == 2


def test_an_interrupted_pack_leaves_no_old_shards_among_new_ones(tmp_path, bucket):
    photos, output = tmp_path / "photos", f"{bucket.uri}/out"
    (photos / "cat").mkdir(parents=True)
    for number in range(600):
        (photos / "cat" / f"{number}.png").write_bytes(b"%d" % number)

    def pack(place, seed):
        flags = ["--samples-per-shard", "150", "--seed", str(seed), "--overwrite"]
        return main(["pack", str(photos), str(place), *flags])

    assert pack(output, 0) == pack(tmp_path / "local", 1) == 0
    last = photos / fl.webdataset(tmp_path / "local")[599]["path.txt"]
    last.unlink()
    last.symlink_to("nowhere")
    assert pack(output, 1) == 1
    first = "shard-000000-of-000004.tar"
    assert bucket.get(f"out/{first}") == (tmp_path / "local" / first).read_bytes()
    with pytest.raises((ValueError, OSError), match="-of-000004.tar"):
        list(fl.Loader(fl.webdataset(output)))
