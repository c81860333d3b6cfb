"""Patterns, the choice of table or stream, and indexes."""

import gzip
import json
import os
import pickle
import shutil
import signal
import struct
from functools import partial
from pathlib import Path

import pytest
from braceexpand import braceexpand
from tars import classes, is_stream, numbered, tar_bytes, write_shards

import feedline as fl
from feedline import _core
from feedline._tools.cli import main
from feedline._tools.cli._data import shard_names

COUNTS = [40, 0, 33, 1, 70]
ALL = list(range(sum(COUNTS)))
EMPTY_TFRECORD = bytes(8) + bytes.fromhex("29039807 d8ea82a2")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def folder(tmp_path):
    return write_shards(tmp_path / "data", COUNTS)


@pytest.fixture
def index(capsys):
    def run(*words):
        assert main(["index", *map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def fingerprint(data):
    return _core.fingerprint(data._handle)


@pytest.mark.parametrize(
    "pattern",
    [
        "/a-{000..012}.tar",
        "/a-{8..11}",
        "/a-{098..101}",
        "/{1..010}",
        "/{0..10}",
        "/{3..0}",
        "/{00..20..7}",
        "/{a..c}{X..Z}",
        "/{train,val}/{0..2}.tar",
        "/{a,b{1..2},{c,d}e,}x",
        "/{plain}{0..1}",
        r"/\{0..1\}{a\,b,c}",
    ],
)
def test_braces_mean_what_they_do_to_the_webdataset_package(pattern):
    assert shard_names(pattern) == list(braceexpand(pattern))


def test_the_ways_to_name_shards(folder, monkeypatch):
    for name in ("README.md", "._s-000.tar", "s-000.tar.idx", "_SUCCESS"):
        (folder / name).write_text("no shard")
    monkeypatch.chdir(folder.parent)
    ways = [
        folder,
        "data/",
        b"data/s-*",
        "d*/s-00[0-4].ta?",
        "**/*.tar",
        "data/s-{000..004}.tar",
        "data/s-{000,001}.tar::data/s-00{2..4}.tar",
        sorted(folder.glob("s*.tar")),
        (f"data/s-00{i}.tar" for i in range(5)),
    ]
    made = [fl.webdataset(way) for way in ways]
    assert {fingerprint(data) for data in made} == {fingerprint(made[0])}
    monkeypatch.chdir("/")
    assert classes(pickle.loads(pickle.dumps(made[6]))) == ALL


@pytest.mark.parametrize("pattern", ["**", "**.tar", "**/*.tar"])
def test_two_stars_leave_out_no_folder(tmp_path, pattern):
    for folder in ("a", "a/b", "a/b/c"):
        write_shards(tmp_path / folder, [2])
    assert len(fl.webdataset(f"{tmp_path}/a/{pattern}")) == 6


@pytest.mark.parametrize("name", ["run[1]", "a{0..1}", "a::b", "back\\slash", "a,b*"])
def test_a_real_name_is_not_a_pattern(tmp_path, monkeypatch, name):
    folder = write_shards(tmp_path / name, [2, 2])
    assert len(fl.webdataset(folder)) == 4
    assert len(fl.webdataset(str(folder / "s-000.tar"))) == 2
    monkeypatch.chdir(folder)
    assert len(fl.webdataset("s-*.tar")) == len(fl.webdataset("s-{000..001}.tar")) == 4


@pytest.mark.parametrize(
    ("pattern", "options", "error", "words"),
    [
        ("s-{000..005}.tar", {}, FileNotFoundError, "s-005.tar"),
        ("s-{000..005}.tar", {"stream": True}, FileNotFoundError, "s-005.tar"),
        ("t-*.tar", {}, FileNotFoundError, r"no shard matches .*t-\*.tar"),
        ("s-{0..1.tar", {}, ValueError, "not closed"),
        ("s-{0..99999999999}.tar", {}, ValueError, "limit"),
        ("pipe:cat s-000.tar", {}, ValueError, "not run"),
        ([], {}, ValueError, "no shards"),
        ("", {}, ValueError, "empty"),
        ({"s-000.tar"}, {}, TypeError, "no order"),
        (".", {"interleave": 2}, ValueError, "interleave is for streams"),
        (".", {"interleave": 65, "stream": True}, ValueError, "from 1 to 64"),
        (".", {"interleave": 0, "stream": True}, ValueError, "from 1 to"),
        (".", {"index": "i", "stream": True}, ValueError, "uses no index"),
        (".", {"index": "i"}, FileNotFoundError, "data/i"),
        (".", {"index": "s-000.tar"}, ValueError, "not one of Feedline's indexes"),
    ],
)
def test_wrong_arguments(folder, monkeypatch, pattern, options, error, words):
    monkeypatch.chdir(folder)
    with pytest.raises(error, match=words):
        fl.webdataset(pattern, **options)


def test_content_and_arguments_decide_between_table_and_stream(folder):
    table = fl.webdataset(folder)
    assert [sample["cls"] for sample in table] == ALL
    assert sorted(shuffled := classes(table.shuffle())) == ALL != shuffled
    assert classes(fl.webdataset(folder, stream=True, interleave=1)) == ALL
    last = folder / "s-004.tar"
    last.write_bytes(gzip.compress(last.read_bytes()))
    assert is_stream(fl.webdataset(folder))
    with pytest.raises(ValueError, match=r"s-004\.tar is compressed"):
        fl.webdataset(folder, stream=False)


def test_only_new_and_changed_shards_are_read_again(folder, index):
    assert index(f"{folder}/s-{{000..002}}.tar")["shards_read"] == 3
    assert len(fl.webdataset(folder)) == len(ALL)
    assert index(folder)["shards_read"] == 0
    (folder / "s-003.tar").write_bytes(tar_bytes(numbered([500, 501])))
    os.utime(folder / "s-003.tar", (1, 1))
    assert index(folder)["shards_read"] == 1
    assert classes(fl.webdataset(folder)) == [*ALL[:73], 500, 501, *ALL[74:]]


def test_indexing_goes_on_after_a_failure(folder, index, capsys):
    whole = (folder / "s-004.tar").read_bytes()
    (folder / "s-004.tar").write_bytes(whole[:-20000])
    assert main(["index", str(folder)]) == 1
    assert "s-004.tar: record" in capsys.readouterr().err
    assert not (folder / "feedline.index").exists()
    (folder / "s-004.tar").write_bytes(whole)
    assert index(folder)["shards_read"] == 1


def test_a_signal_stops_indexing(folder):
    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            fl.webdataset(f"{folder}/s-004.tar{'{,,,,,,,,,}' * 5}")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_a_portable_index_is_small_and_serves_a_copy(folder, tmp_path, index):
    big = write_shards(tmp_path / "big", [1000], name="one.tar") / "one.tar"
    written = index(big)
    assert written["index"] == f"{big}.index"
    assert written["index_bytes"] == os.path.getsize(written["index"]) < 7 * 1000

    assert index(f"{folder}/s-*.tar")["index"] == str(folder / "s.index")
    copy = shutil.copytree(folder, tmp_path / "else" / "where", copy_function=shutil.copy)
    data = fl.webdataset(copy, index=copy / "s.index")
    assert classes(data) == ALL
    assert fingerprint(data) == fingerprint(fl.webdataset(folder))
    assert classes(fl.webdataset(f"{copy}/s-00{{3,0}}.tar", index=copy / "s.index")) == [
        73,
        *ALL[:40],
    ]
    index(copy, "--output", tmp_path / "new" / "again")
    assert (tmp_path / "new" / "again").read_bytes() == (folder / "s.index").read_bytes()
    streams = [fl.webdataset(place, stream=True) for place in (folder, copy)]
    assert fingerprint(streams[0]) == fingerprint(streams[1]) != fingerprint(data)


def test_shards_of_one_name_in_two_folders(tmp_path, index):
    write_shards(tmp_path / "d" / "a", [3])
    write_shards(tmp_path / "d" / "b", [5])
    written = index(tmp_path / "d" / "*" / "*.tar")["index"]
    assert len(fl.webdataset(tmp_path / "d" / "b", index=written)) == 5


def test_a_stale_index_never_gives_a_wrong_record(folder, index):
    written = index(folder)["index"]
    path = folder / "s-002.tar"
    size = path.stat().st_size
    path.write_bytes(tar_bytes(numbered(reversed(range(40, 73)))))
    assert path.stat().st_size == size
    data = fl.webdataset(folder, index=written)
    for row in set(range(40, 73)) - {56}:
        with pytest.raises(OSError, match=r"s-002\.tar: record \d+, at byte \d+: .*feedline index"):
            data[row]
    with pytest.raises(OSError, match="not what was indexed"):
        classes(data, on_error="skip")
    with pytest.raises(OSError, match="not what was indexed"):
        fl.webdataset(path, index=written)
    os.truncate(path, size - 512)
    with pytest.raises(OSError, match=rf"s-002\.tar ends at byte {size - 512}"):
        fl.webdataset(folder, index=written)
    with pytest.raises(OSError, match=r"t\.tar is not among the 5 shards"):
        fl.webdataset(path.rename(folder / "t.tar"), index=written)


def test_a_shard_that_is_cut_in_mid_run_is_an_error(folder):
    data = fl.webdataset(folder)
    os.truncate(folder / "s-003.tar", 512)
    with pytest.raises(OSError, match=r"s-003\.tar@0"):
        classes(data, on_error="skip")


def test_every_byte_of_an_index_is_checked(tmp_path, index):
    folder = write_shards(tmp_path / "data", [3, 2])
    path = Path(index(folder)["index"])
    whole = path.read_bytes()
    harmed = [whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in range(len(whole))]
    for content in [*harmed, *(whole[:size] for size in range(0, len(whole), 7)), whole + b"\0"]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"feedline\.index: "):
            fl.webdataset(folder, index=path)
    path.write_bytes(whole[:8] + struct.pack("<Q", 2) + whole[16:])
    with pytest.raises(ValueError, match="has version 2"):
        fl.webdataset(folder, index=path)


def test_an_index_replaces_nothing_else(folder, capsys):
    before = (folder / "s-000.tar").read_bytes()
    assert main(["index", str(folder), "--output", str(folder / "s-000.tar")]) == 1
    assert "is no index" in capsys.readouterr().err
    assert (folder / "s-000.tar").read_bytes() == before


@pytest.mark.parametrize(
    ("source", "name", "content", "format"),
    [
        (fl.lines, "part-{}.txt", b"one\n\ntwo\n", "lines"),
        (fl.lines, "part-{}.jsonl", b'{"a": 1}\n\n{"a": 2}\n', "json-lines"),
        # Two empty records, in files whose names tell nothing.
        (partial(fl.tfrecord, raw=True), "part-{}", EMPTY_TFRECORD * 2, "tfrecord"),
    ],
)
def test_other_formats_are_indexed_by_their_look(folder, index, source, name, content, format):
    for number in range(2):
        (folder / name.format(number)).write_bytes(content)
    written = index(folder / "part-*")
    assert (written["format"], written["index"]) == (format, str(folder / "part.index"))
    indexed = source(folder / "part-*", index=written["index"])
    assert list(indexed) == list(source(folder / "part-*"))
    assert len(indexed) == written["records"] >= 4
    with pytest.raises(ValueError, match=f"is for {format} shards, not for webdataset"):
        fl.webdataset(folder, index=written["index"])


def test_remote_shards(folder, bucket, proxy, index):
    bucket.put_folder(folder, "some/data")
    uri = f"{bucket.uri}/some/data"
    local_stream = fl.webdataset(folder, stream=True)
    for way in (uri, f"{uri}/", f"{uri}/s-*.tar", f"{bucket.uri}/**/s-00?.tar"):
        assert fingerprint(fl.webdataset(way)) == fingerprint(local_stream)
    pattern = f"{uri}/s-{{000..004}}.tar"
    proxy.set(fault_rate=0.1, faults=("503", "reset", "cut"))
    assert classes(fl.webdataset(pattern).shuffle(), seed=0) == classes(
        local_stream.shuffle(), seed=0
    )

    assert index(uri)["index"] == f"{uri}/feedline.index"
    assert index(uri)["shards_read"] == 0
    local = fl.webdataset(folder)
    for place in (f"{uri}/feedline.index", index(folder)["index"]):
        table = fl.webdataset(pattern, index=place)
        assert fingerprint(table) == fingerprint(local)
        assert classes(table.shuffle(), seed=0) == classes(local.shuffle(), seed=0)

    with pytest.raises(FileNotFoundError, match=r"s-005\.tar"):
        classes(fl.webdataset(f"{uri}/s-{{000..005}}.tar"), on_error="skip")
    bucket.put("some/data/s-004.tar", (folder / "s-004.tar").read_bytes()[:-20480])
    with pytest.raises(OSError, match=r"s-004\.tar ends at byte"):
        fl.webdataset(pattern, index=f"{uri}/feedline.index")
    with pytest.raises((ValueError, fl.SampleError), match=r"s-004\.tar: record .*cut short"):
        classes(fl.webdataset(pattern), on_error="skip")
