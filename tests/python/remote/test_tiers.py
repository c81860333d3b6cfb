"""The cache of remote data, against a real server, by what that server is asked for."""

import hashlib
import json
import os
import random
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import servers
from pipelines import write_folder

import feedline as fl
from feedline._tools.cli import main

OBJECTS = 80
OBJECT_BYTES = 60_000
TOTAL_BYTES = OBJECTS * OBJECT_BYTES
BIG_BYTES = 5_000_000

ONE_EPOCH = """
import hashlib, sys, feedline as fl
data = fl.manifest(sys.argv[1], label=None).keep("image").shuffle().batch(8)
print(flush=True)
sys.stdin.readline()
with fl.Loader(data, seed=int(sys.argv[2]), threads=1) as loader:
    print(hashlib.sha256(b"".join(sorted(x for b in loader for x in b["image"]))).hexdigest())
"""


def content(number, size=OBJECT_BYTES):
    return random.Random(number).randbytes(size)


@pytest.fixture(scope="module")
def bucket_with_data(minio):
    bucket = minio.make_bucket()
    for number in range(OBJECTS):
        bucket.put(f"data/{number}.jpg", content(number))
    bucket.put("big.bin", content(-1, BIG_BYTES))
    return bucket


@pytest.fixture
def uri(bucket_with_data, proxy):
    return bucket_with_data.uri


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FEEDLINE_CACHE_TIERS", "default")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / "cache"


@pytest.fixture
def manifest(uri, tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("path\n" + "".join(f"{uri}/data/{n}.jpg\n" for n in range(OBJECTS)))
    return path


def downloaded(proxy):
    return sum(proxy.downloaded().values())


def run_epoch(manifest, seed=0, rows=range(OBJECTS)):
    """With no threads, nothing of the next epoch is read ahead."""
    data = fl.manifest(manifest, label=None).keep("image").select(rows).shuffle().batch(8)
    with fl.Loader(data, seed=seed, threads=0) as loader:
        found = {int(i): x for b in loader for i, x in zip(b["__id__"], b["image"], strict=True)}
    assert found == {number: content(number) for number in rows}


def run_processes(manifest, seeds):
    """They start their epochs at the same moment."""
    expected = hashlib.sha256(b"".join(sorted(map(content, range(OBJECTS))))).hexdigest()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        command = [sys.executable, "-c", ONE_EPOCH, manifest]
        children = [
            stack.enter_context(subprocess.Popen([*command, seed], **pipes)) for seed in seeds
        ]
        for child in children:
            child.stdout.readline()
        for child in children:
            child.stdin.close()
        assert [child.stdout.read().strip() for child in children] == [expected] * len(seeds)


def disk_bytes(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


def test_no_object_is_downloaded_in_a_later_epoch_or_process(manifest, proxy):
    data = fl.manifest(manifest, label=None).keep("image").shuffle().batch(8)
    with fl.Loader(data, threads=2) as loader:
        for _ in range(3):
            assert sum(len(batch["image"]) for batch in loader) == OBJECTS
    assert downloaded(proxy) == TOTAL_BYTES
    assert set(proxy.requests().values()) == {1}
    proxy.clear()
    run_processes(manifest, ["1"])
    assert downloaded(proxy) == 0
    assert set(proxy.requests().values()) == {1}, "each object is revalidated once"


def test_four_processes_download_the_data_once_between_them(manifest, proxy):
    proxy.set(delay_ms=30)
    run_processes(manifest, ["1", "1", "2", "3"])
    assert TOTAL_BYTES <= downloaded(proxy) <= 1.05 * TOTAL_BYTES


@pytest.mark.parametrize("tier", ["default", "memory", "folder"])
def test_half_a_cache_serves_nearly_half_of_each_epoch(tier, manifest, proxy, cache, monkeypatch):
    half = TOTAL_BYTES // 2
    if tier == "default":
        monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", str(half))
    else:
        fl.set_cache_tiers([(cache if tier == "folder" else tier, half)])
    run_epoch(manifest)
    for seed in range(1, 6):
        proxy.clear()
        run_epoch(manifest, seed)
        assert 0.5 <= downloaded(proxy) / TOTAL_BYTES <= 0.55
    assert disk_bytes(cache) <= half + 8192


@pytest.mark.parametrize("tier", ["memory", "folder"])
def test_a_dataset_that_is_no_longer_read_gives_way(tier, manifest, proxy, cache):
    fl.set_cache_tiers([(cache if tier == "folder" else tier, 21 * 61440)])
    run_epoch(manifest, rows=range(20))
    time.sleep(0.02)  # a tick of the clock that stamps files
    for seed in range(5):
        proxy.clear()
        run_epoch(manifest, seed, rows=range(20, 40))
    assert downloaded(proxy) == 0


def test_eviction_spares_other_files_and_open_copies(uri, manifest, proxy, cache):
    fl.set_cache_tiers([(cache, 21 * 61440)])
    copy = Path(fl.local_path(f"{uri}/data/19.jpg"))
    run_epoch(manifest, rows=range(10))
    others = [path / f"{'0' * 32}.jpg" for path in (cache, *cache.rglob("*")) if path.is_dir()]
    for path in others:
        path.write_text("mine")
    ours = [copy, *cache.rglob("*.fl-blocks")]
    next(cache.rglob("*.fl-account")).unlink()  # so that the files' times are read again
    for path in ours + others:
        os.utime(path, (0, 0))
    with open(copy, "rb") as reader:
        for seed in range(2):
            run_epoch(manifest, seed, rows=range(20, 60))
        assert [path for path in ours if path.exists()] == []
        assert reader.read() == content(19)
    assert {path.read_text() for path in others} == {"mine"}


def test_a_slower_tier_fills_a_quicker_one(manifest, proxy, tmp_path):
    fl.set_cache_tiers([(tmp_path / "shared", "1GB")])
    run_epoch(manifest)
    proxy.clear()
    fl.set_cache_tiers([(tmp_path / "ssd", "1MB"), (tmp_path / "shared", "1GB")])
    run_epoch(manifest)
    assert downloaded(proxy) == 0
    assert 900_000 < disk_bytes(tmp_path / "ssd") < 1_010_000


def test_damage_costs_only_the_damaged_pages(manifest, proxy, cache):
    run_epoch(manifest)
    flipped, cut, emptied, deleted = sorted(cache.rglob("*.fl-blocks"))[:4]
    with flipped.open("r+b") as file:
        file.seek(30_000)
        file.write(b"damage")
    os.truncate(cut, OBJECT_BYTES - 100)
    os.truncate(emptied, 0)
    deleted.unlink()
    proxy.clear()
    run_epoch(manifest)
    assert 2 * OBJECT_BYTES < downloaded(proxy) <= 2 * OBJECT_BYTES + 2 * 4096
    proxy.clear()
    run_epoch(manifest)
    assert downloaded(proxy) == 0


def test_a_tier_that_cannot_be_written_costs_one_warning(manifest, tmp_path):
    (tmp_path / "file").touch()
    fl.set_cache_tiers([(tmp_path / "file" / "tier", "1GB")])
    with pytest.warns(UserWarning, match="cannot write to the cache tier") as caught:
        run_epoch(manifest)
    assert len(caught) == 1


def test_closing_a_loader_ends_its_transfers(manifest, proxy):
    proxy.set(fault_rate=1, faults=["stall"])
    data = fl.manifest(manifest, label=None).keep("image").batch(8)
    with fl.Loader(data, threads=1, timeout=0.3) as loader, pytest.raises(TimeoutError):
        next(iter(loader))
    proxy.set()
    run_epoch(manifest)  # it would wait for the stalled transfers, if they were still there


@pytest.mark.parametrize("tiers", ["default", "none"])
def test_each_order_reads_a_remote_shard_about_once(tiers, bucket, proxy, tmp_path):
    lines = [content(number, 10_000).hex() for number in range(250)]
    shard = bucket.put("a.txt", "\n".join(lines).encode())
    size_bytes, index = 250 * 20_001 - 1, tmp_path / "index"
    fl.set_cache_tiers("memory=0")  # a change of tiers drops what indexing leaves in memory
    assert main(["index", shard, "--format", "lines", "--output", str(index)]) == 0
    fl.set_cache_tiers(tiers)
    proxy.clear()
    table = fl.lines(shard, index=index)
    for data, most_requests, expected_bytes in [
        (table.shuffle(window=100), 3, size_bytes),
        (table.shuffle(), 260, 0 if tiers == "default" else size_bytes),
    ]:
        with fl.Loader(data.batch(50), threads=0) as loader:
            assert sorted(line for batch in loader for line in batch["text"]) == sorted(lines)
        assert downloaded(proxy) == pytest.approx(expected_bytes, rel=0.001)
        assert sum(reply.method == "GET" for reply in proxy.replies()) <= most_requests
        proxy.clear()


@pytest.mark.parametrize(
    ("tiers", "words"),
    [
        ("/a=1GB,memory=1GB", "memory must come first"),
        ("/a=lots", "not a size"),
        ("a=1GB", "must start with /"),
        ("/a", "not default, memory=SIZE or FOLDER=SIZE"),
        ("/a=1GB,/a/=2GB", "named twice"),
        (",".join(f"/{n}=1" for n in range(8)), "at most 7"),
        ([("/a,b", 1)], "comma"),
        ([("/a", -1)], "not a size"),
    ],
)
def test_a_wrong_list_of_tiers_is_refused(tiers, words):
    with pytest.raises(ValueError, match=words):
        fl.set_cache_tiers(tiers)
    assert os.environ["FEEDLINE_CACHE_TIERS"] == "default"


def test_a_wrong_variable_is_reported_and_ignored(uri, cache, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_TIERS", "ssd")
    with pytest.warns(UserWarning, match="FEEDLINE_CACHE_TIERS is ignored"):
        assert Path(fl.local_path(f"{uri}/data/0.jpg")).is_relative_to(cache)


@pytest.mark.parametrize("tiers", ["default", "none", "memory=1GB"])
def test_an_open_object_reads_like_a_file(tiers, uri):
    fl.set_cache_tiers(tiers)
    expected, draws = content(-1, BIG_BYTES), random.Random(0)
    with fl.open(f"{uri}/big.bin") as file:
        for _ in range(20):
            offset, size = draws.randrange(BIG_BYTES + 1000), draws.choice([1, 5000, 700_000])
            assert file.seek(offset) == offset
            assert file.read(size) == expected[offset : offset + size]
        assert file.seek(-10, os.SEEK_END) == BIG_BYTES - 10
        assert (file.read(), file.read()) == (expected[-10:], b"")
        with pytest.raises(OSError, match="cannot seek"):
            file.seek(-1)


@pytest.mark.parametrize("tiers", ["default", "none"])
def test_reading_through_an_object_takes_a_few_large_requests(tiers, uri, proxy):
    fl.set_cache_tiers(tiers)
    with fl.open(f"{uri}/big.bin") as file:
        assert b"".join(iter(partial(file.read, 10_000), b"")) == content(-1, BIG_BYTES)
    assert downloaded(proxy) == BIG_BYTES
    assert len(proxy.replies()) <= 4


def test_an_archive_is_read_without_downloading_it(bucket, proxy, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number in range(8):
            archive.writestr(str(number), content(number, 400_000))
    with zipfile.ZipFile(
        fl.open(bucket.put("a.zip", (tmp_path / "a.zip").read_bytes()))
    ) as archive:
        assert archive.read("5") == content(5, 400_000)
    assert downloaded(proxy) < 1_100_000


def test_text_empty_missing_and_local_files(bucket, tmp_path):
    with fl.open(bucket.put("a.txt", "é\r\nb".encode()), "r") as file:
        assert list(file) == ["é\n", "b"]
    empty = bucket.put("empty", b"")
    assert fl.open(empty).read() == Path(fl.local_path(empty)).read_bytes() == b""
    for call in (fl.open, fl.local_path):
        with pytest.raises(FileNotFoundError, match=f"{bucket.uri}/absent"):
            call(f"{bucket.uri}/absent")
    (tmp_path / "a").write_bytes(b"local")
    with fl.open(tmp_path / "a") as file:
        assert file.read() == b"local"
    assert fl.local_path(tmp_path / "a") == str(tmp_path / "a")
    with pytest.raises(ValueError, match="only reads"):
        fl.open(tmp_path / "a", "w")


def test_an_object_that_changes_is_never_mixed_with_its_old_self(bucket, cache):
    uri = bucket.put("a.bin", content(1, 1_000_000))
    with fl.open(uri) as file:
        assert file.read(10) == content(1, 1_000_000)[:10]
        bucket.put("a.bin", content(2, 1_000_000))
        with pytest.raises(OSError, match="changed"):
            file.read()
    assert fl.open(uri).read() == content(2, 1_000_000)
    assert disk_bytes(cache) < 1_100_000


def test_a_local_copy_shares_the_cache_and_is_repaired(uri, proxy, cache):
    expected = content(-1, BIG_BYTES)
    with fl.open(f"{uri}/big.bin") as file:
        file.seek(3_000_000)
        file.read(100_000)
    paths = []
    threads = [
        threading.Thread(target=lambda: paths.append(fl.local_path(f"{uri}/big.bin")))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    path = Path(paths[0])
    assert paths == [str(path)] * 3 and path.suffix == ".bin"
    assert path.read_bytes() == fl.open(f"{uri}/big.bin").read() == expected
    assert downloaded(proxy) == BIG_BYTES
    assert disk_bytes(cache) < 1.01 * BIG_BYTES
    with path.open("r+b") as file:
        file.write(b"damage")
    assert Path(fl.local_path(f"{uri}/big.bin")).read_bytes() == expected
    assert downloaded(proxy) == BIG_BYTES + 4096


@pytest.mark.parametrize("tiers", ["none", "{}=1MB"])
def test_a_copy_that_fits_nowhere_is_lent(tiers, uri, cache, tmp_path):
    fl.set_cache_tiers(tiers.format(cache))
    path = Path(fl.local_path(f"{uri}/big.bin"))
    assert path.is_relative_to(tmp_path) and "loans-v1" in path.parts
    assert path.read_bytes() == content(-1, BIG_BYTES)


class Quiet(SimpleHTTPRequestHandler):
    """It knows no ranges, and gives no sign of a revision."""

    def send_header(self, keyword, value):
        if keyword != "Last-Modified":
            super().send_header(keyword, value)

    def log_message(self, *_):
        pass


def test_an_object_without_a_revision_is_not_kept_for_later_processes(tmp_path, cache):
    (tmp_path / "a.bin").write_bytes(content(0, 700_000))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.bin"
        assert fl.open(url).read() == Path(fl.local_path(url)).read_bytes() == content(0, 700_000)
        server.shutdown()
    assert not list(cache.glob("blocks-v1/*/*"))


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_uses_the_same_cache(uri, proxy):
    file = fl.open(f"{uri}/big.bin")
    child = os.fork()
    if not child:
        try:
            os._exit(file.read() != content(-1, BIG_BYTES))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert file.read() == content(-1, BIG_BYTES)
    assert downloaded(proxy) == BIG_BYTES


def command(capsys, *words, status=0):
    assert main(["cache", *map(str, words), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_the_command_warms_shows_and_clears(uri, manifest, proxy, cache, capsys):
    warmed = command(capsys, "warm", f"{uri}/data", f"{uri}/big.bin")
    assert (warmed["objects"], warmed["fits"]) == (OBJECTS + 1, True)
    assert warmed["downloaded_bytes"] == warmed["bytes"] == TOTAL_BYTES + BIG_BYTES
    assert command(capsys, "warm", "--manifest", manifest)["downloaded_bytes"] == 0
    assert downloaded(proxy) == TOTAL_BYTES + BIG_BYTES
    assert not any(servers.SECRET_KEY.encode() in p.read_bytes() for p in cache.rglob("*.fl-*"))

    (folder,) = command(capsys)["folders"]
    (kind,) = folder["kinds"]
    assert (folder["path"], kind["kind"], kind["files"]) == (str(cache), "blocks", OBJECTS + 1)
    assert main(["cache"]) == 0
    assert "remote data" in capsys.readouterr().out

    foreign = next(cache.glob("blocks-v1/*/")) / "notes.txt"
    foreign.write_text("mine")
    assert command(capsys, "clear", "listings")["files"] == 0
    assert command(capsys, "clear") == {"files": OBJECTS + 1, "bytes": kind["bytes"]}
    assert foreign.exists() and not list(cache.rglob("*.fl-blocks"))


def test_the_command_knows_indexes_and_cached_steps(cache, tmp_path, capsys):
    assert command(capsys, "clear", "shard-indexes", "steps")["files"] == 0
    images = fl.arrays(image=np.zeros((2, 8, 8, 3), np.uint8))
    for size in (2, 4):
        list(fl.Loader(images.map(fl.ops.resize(size)).cache(store="disk")))
    fl.image_folder(write_folder(tmp_path / "photos", 3))
    assert main(["cache"]) == 0
    assert capsys.readouterr().out.count("results of cache()") == 2
    assert command(capsys, "clear", "steps")["files"] > 0
    stored = [path for path in cache.rglob("*.fl-*") if path.suffix != ".fl-account"]
    assert [path.parent.name for path in stored] == ["listings-v3"]


def test_the_command_says_what_went_wrong(uri, capsys, monkeypatch):
    for words, complaint in [
        (["warm"], "name the objects"),
        (["warm", f"{uri}/absent"], "no such object"),
        (["warm", "/tmp"], "only remote data"),
        (["clear", "block"], "no kind 'block'"),
    ]:
        assert main(["cache", *words]) == 1
        assert complaint in capsys.readouterr().err
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1MB")
    assert not command(capsys, "warm", f"{uri}/data/", status=1)["fits"]
