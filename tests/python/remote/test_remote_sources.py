"""Folders, manifests and arrays in a real bucket, behind a proxy that counts and misbehaves."""

import contextlib
import io
import os
import pickle
import re
import sys
from pathlib import Path
from threading import Timer

import coco_files
import numpy as np
import pytest
import servers
import token_files
from numbered_shards import write_shards
from servers import make_public
from tfrecord.writer import TFRecordWriter

import feedline as fl
from feedline._base import paths

TREE = [
    "a/2.jpg",
    "a/10.jpg",
    "a/c/1.png",
    "a/z.jpg",
    "a-b/1.jpg",
    "a b/a b.jpg",
    "a+b/a+b.jpg",
    "a+b/100%.jpg",
    "a+b/q?#&=.jpg",
    "é/日本.JPG",
    "é/notes.txt",
    "é/.hidden.jpg",
    ".git/1.jpg",
    "a/__MACOSX/1.jpg",
    "loose.jpg",
]


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


def write_tree(root, names, size=0):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode() + np.random.default_rng(len(name)).bytes(size))
    return root


def rows(data):
    return [
        {name: np.asarray(value).tolist() for name, value in data[i].items()}
        for i in range(len(data))
    ]


def fingerprint(data):
    return fl._core.fingerprint(data._handle)


def test_a_bucket_is_the_same_dataset_as_the_folder(bucket, tmp_path):
    write_tree(tmp_path, TREE)
    (tmp_path / "b-empty").mkdir()
    uri = bucket.put_folder(tmp_path, "my data/train")
    bucket.put("my data/train/b-empty/", b"")
    bucket.put("my data/train-2/c/1.jpg", b"another dataset")
    with pytest.warns(UserWarning) as notices:
        local, remote = fl.image_folder(tmp_path), fl.image_folder(uri + "/")
        copy = pickle.loads(pickle.dumps(remote))
    assert str(notices[1].message) == str(notices[0].message).replace(str(tmp_path), uri)
    assert list(remote.classes) == list(local.classes) == ["a", "a b", "a+b", "a-b", "b-empty", "é"]
    assert len(local) == 10
    assert rows(remote) == rows(local) == rows(copy)
    assert fingerprint(remote) == fingerprint(local)


def test_what_is_missing_or_denied_says_so(bucket, monkeypatch):
    bucket.put("train/cat/1.jpg", b"1")
    with pytest.raises(FileNotFoundError, match=r"s3://absent/train: the bucket does not exist"):
        fl.image_folder("s3://absent/train")
    with pytest.raises(FileNotFoundError, match=r"/tran: there are no objects"):
        fl.image_folder(f"{bucket.uri}/tran")
    with pytest.raises(FileNotFoundError, match=r"/m.csv: the object does not exist"):
        fl.manifest(f"{bucket.uri}/m.csv")
    with pytest.raises(FileNotFoundError, match=r"s3://absent/x.npy: the bucket does not exist"):
        fl.arrays(x="s3://absent/x.npy")
    with pytest.raises(ValueError, match="no way to list"):
        fl.image_folder(f"{bucket.server.url}/{bucket.name}/train")
    with pytest.raises(ValueError, match="pathlib"):
        fl.image_folder(Path(bucket.uri))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(PermissionError, match=r"denied.*is the secret key right"):
        fl.image_folder(f"{bucket.uri}/train")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")
    with pytest.raises(PermissionError, match=r"denied.*no AWS credentials were sent"):
        fl.image_folder(f"{bucket.uri}/train")


def test_the_wrong_region_costs_one_request_and_no_connection(bucket, proxy):
    bucket.put("cat/1.jpg", b"1")
    proxy.set(region="eu-north-1")
    assert fl.image_folder(bucket.uri)[0]["image"] == b"1"
    assert [reply.status for reply in proxy.replies()].count(301) == 1
    assert {reply.connection for reply in proxy.replies()} == {0}


def test_faults_and_a_restart_change_no_batch(bucket, proxy, tmp_path, monkeypatch):
    write_tree(tmp_path, [f"{i % 3}/{i}.jpg" for i in range(150)], size=20_000)
    uri = bucket.put_folder(tmp_path, "train")

    def batches(root, part):
        for batch in fl.Loader(fl.image_folder(root).select(part).shuffle().batch(8), seed=1):
            yield batch["image"], batch["label"].tolist()

    first, rest = range(110), range(110, 150)
    proxy.set(fault_rate=0.05, seed=5)
    assert list(batches(uri, first)) == list(batches(tmp_path, first))
    assert {reply.fault for reply in proxy.replies()} == {None, "503", "reset", "cut"}

    clean = list(batches(tmp_path, rest))
    # The server goes down once reads are in flight: they are waiting in the proxy by then.
    proxy.set(fault_rate=0.05, seed=5, delay_ms=200)
    restart = Timer(0.05, bucket.server.restart)
    restart.start()
    try:
        assert list(batches(uri, rest)) == clean
    finally:
        restart.join()
    assert any(not reply.status and not reply.fault for reply in proxy.replies())


def test_a_manifest_its_root_and_its_paths_may_each_be_remote(bucket, tmp_path):
    names = ["a b.jpg", "a+b.jpg", "sub/100%.jpg", "q?#.jpg"]
    write_tree(tmp_path, names)

    def write(name, start):
        lines = [f"{start}{path},{i},{start}{names[i - 1]}\n" for i, path in enumerate(names)]
        (tmp_path / name).write_text("path,label,seg\n" + "".join(lines))
        return tmp_path / name

    local = fl.manifest(write("m.csv", ""), mask="seg")
    root = bucket.put_folder(tmp_path, "set")
    http = make_public(bucket) + "/set"
    assert [row["mask"].decode() for row in rows(local)] == names[-1:] + names[:-1]
    for data in (
        fl.manifest(f"{root}/m.csv", mask="seg"),
        fl.manifest(f"{root}/m.csv", root=tmp_path, mask="seg"),
        fl.manifest(tmp_path / "m.csv", root=root + "/", mask="seg"),
        fl.manifest(f"{http}/m.csv?any=query", mask="seg"),
        fl.manifest(tmp_path / "m.csv", root=f"{http}/?any=query", mask="seg"),
        fl.manifest(write("whole.csv", root + "/"), mask="seg"),
    ):
        assert rows(pickle.loads(pickle.dumps(data))) == rows(local)
        assert fingerprint(data) == fingerprint(local)


def test_arrays_map_a_remote_file(bucket):
    values = np.arange(24, dtype=np.float32).reshape(6, 4)
    np.save(stored := io.BytesIO(), values)
    data = fl.arrays(x=bucket.put("x.npy", stored.getvalue()))
    assert [row["x"] for row in rows(data)] == values.tolist()
    assert fingerprint(data) == fingerprint(fl.arrays(x=values))
    with pytest.raises(ValueError, match=re.escape(f"{bucket.uri}/cut.npy: ")):
        fl.arrays(x=bucket.put("cut.npy", stored.getvalue()[:-5]))


def test_a_manifest_or_an_array_that_was_replaced_is_read_anew(bucket, proxy):
    for count in (2, 3):
        np.save(stored := io.BytesIO(), np.arange(count))
        assert len(fl.arrays(x=bucket.put("x.npy", stored.getvalue()))) == count
        assert len(fl.manifest(bucket.put("m.txt", b"s3://b/a@b?.jpg 0\n" * count))) == count
    proxy.clear()
    assert len(fl.manifest(f"{bucket.uri}/m.txt")) == 3
    assert not proxy.downloaded()


@pytest.mark.parametrize("url", ["https://host/1.jpg?token=hunter2", "http://u:hunter2@host/1.jpg"])
def test_a_manifest_of_secret_urls_is_not_stored(bucket, url):
    assert len(fl.manifest(bucket.put("m.txt", f"{url} 0\n".encode() * 3))) == 3
    stored = [path for path in Path(os.environ["FEEDLINE_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in stored)


def test_every_source_reads_s3_and_http_as_it_reads_a_disk(bucket, tmp_path):
    coco_files.write(tmp_path, coco_files.document([(20, 10)] * 3))
    write_shards(tmp_path, [3, 2])
    write_shards(tmp_path, [3, 2], ".tar.gz")
    write_tree(tmp_path, ["tree/a/1.jpg", "tree/b/2.jpg"])
    (tmp_path / "m.txt").write_text("tree/a/1.jpg 0\ntree/b/2.jpg 1\n")
    np.save(tmp_path / "x.npy", np.arange(12, dtype=np.int32))
    token_files.write_indexed(tmp_path / "documents", [3, 5, 2])
    token_files.write_lines(tmp_path / "a.txt", token_files.sentences(4))
    token_files.write_lines(tmp_path / "b.txt", token_files.sentences(4, 1))
    tokenizer = token_files.word_tokenizer()
    writer = TFRecordWriter(str(tmp_path / "a.tfrecord"))
    for i in range(3):
        writer.write({"x": (i, "int")})
    writer.close()
    s3, http = bucket.put_folder(tmp_path, "set"), make_public(bucket) + "/set"

    def epoch(data):
        with fl.Loader(data.batch(1), threads=1) as loader:
            return [
                {
                    name: np.asarray(value[0]).tolist()
                    for name, value in batch.items()
                    if name not in ("__id__", "__valid__")
                }
                for batch in loader
            ]

    sources = {
        "coco": lambda at: fl.coco(at, f"{at}/instances.json"),
        "documents": lambda at: fl.tokens(f"{at}/documents.bin"),
        "windows": lambda at: fl.tokens(f"{at}/x.npy", 4),
        "parallel_text": lambda at: fl.parallel_text(f"{at}/a.txt", f"{at}/b.txt", tokenizer),
        "lines": lambda at: fl.lines(f"{at}/{{a,b}}.txt"),
        "tfrecord": lambda at: fl.tfrecord(f"{at}/a.tfrecord"),
        "webdataset": lambda at: fl.webdataset(f"{at}/{{000..001}}.tar", stream=False),
        "compressed": lambda at: fl.webdataset(f"{at}/{{000..001}}.tar.gz"),
        "manifest": lambda at: fl.manifest(f"{at}/m.txt"),
        "arrays": lambda at: fl.arrays(x=f"{at}/x.npy"),
    }
    for name, make in sources.items():
        expected = epoch(make(tmp_path))
        assert len(expected) > 1, name
        assert epoch(make(s3)) == epoch(make(http)) == expected, name
    assert epoch(fl.image_folder(f"{s3}/tree")) == epoch(fl.image_folder(tmp_path / "tree"))
    with pytest.raises((OSError, ValueError), match="list"):
        fl.image_folder(f"{http}/tree")


def test_no_secret_is_shown_or_stored(bucket, tmp_path, monkeypatch):
    def signed(key, seconds=600):
        where = {"Bucket": bucket.name, "Key": key}
        return bucket.server.client.generate_presigned_url("get_object", where, seconds)

    bucket.put("cat/1.jpg", b"no image")
    bucket.put("empty.csv", b"")
    host = bucket.server.url.removeprefix("http://")
    with_password = f"http://user:hunter2@{host}/{bucket.name}"
    with_keys = f"s3://{servers.ACCESS_KEY}:{servers.SECRET_KEY}@{bucket.name}"
    urls = [signed("cat/1.jpg"), signed("absent.jpg"), f"{with_password}/cat/2.jpg"]
    (tmp_path / "m.csv").write_text("".join(f"{url} 0\n" for url in urls))
    (tmp_path / "again.csv").write_text(f"{signed('cat/1.jpg', 700)} 0\n")
    (tmp_path / "short.csv").write_text(f"path,label\n{urls[0]}\n")
    bucket.put("m.csv", (tmp_path / "again.csv").read_bytes())
    data, again = fl.manifest(tmp_path / "m.csv"), fl.manifest(signed("m.csv"))
    assert data[0]["image"] == b"no image"
    with pytest.warns(UserWarning, match="without an image extension"):
        assert fl.image_folder(bucket.uri)[0]["image"] == b"no image"
    (tmp_path / "first.csv").write_text(f"{urls[0]} 0\n")
    assert fingerprint(again) == fingerprint(fl.manifest(tmp_path / "first.csv"))

    loader = fl.Loader(data.select([0, 1]).map(fl.ops.decode_image()).batch(1), on_error="skip")
    shown = [again.explain(), repr(again), str(fl.Loader(again.batch(1)).state_dict())]
    with contextlib.suppress(fl.SampleError, RuntimeError):
        list(loader)
    shown.append(str(loader.stats()))
    for fail in (
        lambda: data.map(fl.ops.decode_image())[0],
        lambda: data[1],
        lambda: data[2],
        lambda: fl.manifest(tmp_path / "short.csv"),
        lambda: fl.manifest(signed("empty.csv")),
        lambda: fl.manifest(f"{with_password}/other.csv"),
        lambda: fl.manifest(tmp_path / "m.csv", root=with_password, label="path"),
        lambda: fl.arrays(x=signed("empty.csv")),
        lambda: fl.arrays(x=f"{with_keys}/x.npy"),
        lambda: fl.image_folder(with_keys),
        lambda: fl.image_folder(with_password),
    ):
        with pytest.raises((OSError, ValueError, fl.SampleError)) as caught:
            fail()
        shown.append(f"{caught.value} {vars(caught.value)}")
    assert f"{bucket.server.url}/{bucket.name}/absent.jpg" in shown[5]
    shown.append(repr(fl.open(signed("cat/1.jpg"))))
    stored = [path for path in Path(os.environ["FEEDLINE_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert stored
    shown += [f"{path} {path.read_bytes()[: 1 << 20]}" for path in stored]
    secrets = ["hunter2", servers.ACCESS_KEY, "test+secret", "Signature="]
    assert [text for text in shown if any(secret in text for secret in secrets)] == []


def test_a_slow_listing_shows_on_a_terminal(bucket, proxy, monkeypatch, capfd):
    bucket.put("cat/1.jpg", b"1")
    monkeypatch.setattr(paths, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    fl.image_folder(bucket.uri)
    assert capfd.readouterr().err == ""
    screen, terminal = os.openpty()
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        fl.image_folder(bucket.uri)
    text = ""
    with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):
        while part := stream.read(4096):
            text += part.decode()
    assert text.endswith(f"Listing: 1 files in {bucket.uri}\r\x1b[K")
