"""A source reads all the data that it is given, or says what is missing."""

import gzip
import io
import json
import os
import subprocess
import tarfile

import numpy as np
import pytest
import tokenizers
from tars import classes, numbered, tar_bytes, write_shards

import feedline as fl
from feedline._tools.cli import main

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 12345\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def column(data, name):
    with fl.Loader(data.batch(64), threads=2) as loader:
        return [value for batch in loader for value in batch[name]]


def words(*known):
    vocabulary = {word: number for number, word in enumerate(known)}
    return tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, known[0]))


# ---- Folders

SIDECARS = dict.fromkeys(
    [
        "README",
        "README.txt",
        "more/readme.md",
        "LICENSE.txt",
        "dataset_info.json",
        "features.json",
        "label.labels.txt",
        "SHA256SUMS",
        "a.md5",
        "prepare.py",
        "_SUCCESS",
        ".git/a.jsonl",
        "__MACOSX/a.txt",
        "a.jsonl:Zone.Identifier",
        "~$a.xlsx",
        "more_$folder$",
        "vocab.txt",
        "merges.txt",
        "vocab.en",
    ],
    "about",
)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_folder_gives_all_its_json_and_no_sidecar(tmp_path, request, is_remote):
    names = [
        "a.jsonl",
        "b.json",
        "c.json.gz",
        "d.jsonl.1",
        "more/deep/e.NDJSON",
        "readme_f.jsonl",
        "team_stats.json",
    ]
    folder = write(tmp_path, SIDECARS | {name: json.dumps({"text": name}) for name in names})
    if is_remote:
        bucket = request.getfixturevalue("bucket")
        bucket.put_folder(folder, "corpus")
        folder = f"{bucket.uri}/corpus/"
    else:
        (folder / "more" / "loop").symlink_to(folder)
    assert column(fl.lines(folder), "text") == names
    tokenized = fl.lines(folder, tokenizer=words(*names))
    assert [sample["input_ids"].item() for sample in tokenized] == list(range(len(names)))


def test_text_under_any_name_is_read_beside_a_readme(tmp_path):
    write(tmp_path, SIDECARS | {"train.en": "a\nb\n", "AA/wiki_00": "c\n"})
    assert column(fl.lines(tmp_path), "text") == ["c", "a", "b"]


def test_a_script_is_told_from_a_language(tmp_path):
    write(tmp_path, {"train.en": "a", "get.sh": "wget", "train.sh": "#!/bin/sh"})
    assert column(fl.lines(tmp_path), "text") == ["a"]
    write(tmp_path, {"train.sh": "b"})
    with pytest.raises(ValueError, match="train.sh lies beside .*train.en.*another language"):
        fl.lines(tmp_path)
    assert column(fl.lines(tmp_path / "train.*"), "text") == ["a", "b"]


def test_a_corpus_may_be_named_like_a_sidecar(tmp_path):
    write(tmp_path, {"AUTHORS": "a", "authors.txt": "b", "license_plates.txt": "c"})
    assert column(fl.lines(tmp_path), "text") == ["b", "c"]


def test_shards_and_tokens_in_sub_folders(tmp_path):
    beside = SIDECARS | dict.fromkeys(["0_stats.json", "0.parquet", "meta.pkl"], "about")
    names = ["a.tar", "b/c.tar.gz", "b/part-2", "d.gz"]
    shards = {name: tar_bytes(numbered([i])) for i, name in enumerate(names)} | {"notes": "about"}
    assert classes(fl.webdataset(write(tmp_path / "tars", beside | shards))) == [0, 1, 2, 3]
    files = {
        name: np.full(4, i, np.uint16).tobytes() for i, name in enumerate(["a.bin", "b/c.bin"])
    }
    tokens = fl.tokens(write(tmp_path / "tokens", beside | files), 4, dtype="uint16")
    assert [sample["input_ids"][0] for sample in tokens] == [0, 1]


@pytest.mark.parametrize(
    ("source", "files", "message"),
    [
        (fl.lines, {"a.txt": "a", "b.en": "b"}, r"b.en lies beside .*a.txt.*/\*\*.txt"),
        (fl.lines, {"a.txt": "a", "b.md": "b"}, "b.md lies beside"),
        (fl.lines, {"a.jsonl": '{"x": 1}', "b.parquet": ""}, "b.parquet lies beside"),
        (fl.lines, {"a.jsonl": '{"x": 1}', "b.txt": "b"}, "only one of"),
        (fl.lines, {"README.txt": "a"}, "has no data"),
        (fl.webdataset, {"a.tar": tar_bytes(numbered([0])), "b": POINTER}, "b: this is a Git"),
        (fl.webdataset, {"a.tar": tar_bytes(numbered([0])), "b.tar.xz": b"\xfd7zXZ\0"}, "an xz"),
    ],
)
def test_a_file_that_may_be_data_is_not_passed_over(tmp_path, source, files, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        source(write(tmp_path, files))


# ---- Numbered sets


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("lost", range(3))
def test_a_set_that_lacks_a_shard_is_refused(tmp_path, first, lost):
    names = [f"train-{first + i:05}-of-00003.txt" for i in range(3)]
    write(tmp_path, dict.fromkeys([*names, "test-0-of-2.txt", "test-1-of-2.txt"], "a"))
    assert len(fl.lines(tmp_path)) == 5
    (tmp_path / names.pop(lost)).unlink()
    for pattern in "", "*.txt", "train-*", "**":
        with pytest.raises(FileNotFoundError, match="only 2 of a set of 3 .*lacks .*train-0000"):
            fl.lines(tmp_path / pattern)
    assert len(fl.lines([tmp_path / name for name in names])) == 2
    assert len(fl.lines(tmp_path / "test-*")) == 2


def test_a_pattern_for_a_part_of_a_set_needs_only_that_part(tmp_path):
    write(tmp_path, {f"a-{i:02}-of-40.txt": "a" for i in [*range(10), 11]})
    assert len(fl.lines(tmp_path / "a-0?-of-40.txt")) == 10
    with pytest.raises(FileNotFoundError, match="lacks .*a-10-of-40.txt"):
        fl.lines(tmp_path / "a-1*")


def test_a_folder_that_lacks_a_shard_of_its_index_is_refused(tmp_path):
    for part in "ab":
        write_shards(tmp_path / part, [2, 2])
    assert main(["index", str(tmp_path), "--json"]) == 0
    index = tmp_path / "feedline.index"
    (tmp_path / "b/s-001.tar").unlink()
    assert len(fl.webdataset(tmp_path / "a", index=index)) == 4
    assert len(fl.webdataset(tmp_path / "**.tar", index=index)) == 6
    for folder in tmp_path, tmp_path / "b":
        with pytest.raises(OSError, match="only [13] of the [24] shards in their index"):
            fl.webdataset(folder, index=index)


# ---- Pointers


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.txt", fl.lines),
        ("b.txt", lambda path: fl.lines([write(path.parent, {"a.txt": "a"}) / "a.txt", path])),
        ("a.jsonl", fl.lines),
        ("a.txt", lambda path: fl.lines(path, tokenizer=words("a"))),
        ("a.txt", lambda path: fl.parallel_text(path, path, words("a"))),
        ("spm.model", lambda path: fl.lines(__file__, tokenizer=path)),
        ("a.tar", fl.webdataset),
        ("a.index", lambda path: fl.lines(__file__, index=path)),
        ("a.tfrecord", fl.tfrecord),
        ("a.bin", lambda path: fl.tokens(path, 2, dtype="uint8")),
        ("a.idx", lambda path: fl.tokens(write(path.parent, {"a.bin": "aa"}) / "a.bin")),
        ("a.npy", lambda path: fl.arrays(x=path)),
        ("a.csv", lambda path: fl.manifest(path, label=None)),
        ("a.json", lambda path: fl.coco(path.parent, path)),
        ("data.mdb", fl.lmdb),
        ("cat/a.jpg", lambda path: fl.image_folder(path.parent.parent)[0]),
    ],
)
def test_a_git_lfs_pointer_is_named(tmp_path, name, read):
    with pytest.raises(
        (ValueError, fl.SampleError), match=f"{name}.*Git LFS pointer.*git lfs pull"
    ):
        read(write(tmp_path, {name: POINTER}) / name)


def test_a_pointer_within_a_tar_is_a_bad_sample(tmp_path):
    data = fl.webdataset(
        write(tmp_path, {"a.tar": tar_bytes([("0.jpg", b""), ("1.jpg", POINTER)])})
    )
    with pytest.raises(fl.SampleError, match="1.jpg: this is a Git LFS pointer"):
        data[1]


# ---- Links


def link(name, target, kind=tarfile.LNKTYPE):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


@pytest.mark.parametrize("format", ["gnu", "pax"])
@pytest.mark.parametrize(("name", "stream"), [("a.tar", False), ("a.tar", True), ("a.tgz", True)])
def test_hard_links_are_what_tarfile_extracts(tmp_path, format, name, stream):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    for i in range(90):
        for extension, period, content in ("BIN", 80, os.urandom(700 * i)), ("cls", 3, b"%d" % i):
            path = folder / f"{i:02}.{extension}"
            if i < period:
                path.write_bytes(content)
            else:
                path.hardlink_to(folder / f"{i % period:02}.{extension}")
    command = ["tar", "--sort=name", f"--format={format}", "-acf", name, folder.name]
    subprocess.run(command, cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / name) as archive:
        assert sum(member.islnk() for member in archive) == 97
        expected = [archive.extractfile(m).read() for m in archive if m.name.endswith("BIN")]
    data = fl.webdataset(tmp_path / name, stream=stream)
    assert column(data, "bin") == expected
    assert column(data, "cls") == [i % 3 for i in range(90)]


def test_a_hard_link_is_to_the_latest_file_of_that_name(tmp_path):
    members = [("0.txt", b"a"), link("1.txt", "0.txt"), ("0.txt", b"b"), link("0.txt", "0.txt")]
    members += [link("2.txt", "0.txt"), link("3.txt", "1.txt"), link("4.txt", "5.txt")]
    data = fl.webdataset(write(tmp_path, {"a.tar": tar_bytes(members)}))
    assert [data[i]["txt"] for i in range(5)] == list("aabba")
    with pytest.raises(fl.SampleError, match="4.txt: it is a hard link to 5.txt.*dereference"):
        data[5]


@pytest.mark.parametrize("stream", [False, True])
def test_a_symbolic_link_in_place_of_a_member_is_refused(tmp_path, stream):
    members = [("0.txt", b"a"), link("1.txt", "/elsewhere", tarfile.SYMTYPE)]
    write(tmp_path, {"a.tar": tar_bytes(members)})
    with pytest.raises(ValueError, match="a.tar: .*1.txt is a symbolic link.*tar -h"):
        column(fl.webdataset(tmp_path, stream=stream), "txt")


def test_an_index_that_passed_over_symbolic_links_still_opens(tmp_path):
    def archive(kind):
        between = [link("0.cls", "x", kind), ("0.bin", b""), link("1.txt", "x", kind)]
        return tar_bytes([("0.txt", b"a"), *between, ("2.txt", b"b"), ("2.bin", b"")])

    write(tmp_path, {"a.tar": archive(tarfile.FIFOTYPE)})
    assert main(["index", str(tmp_path), "--json"]) == 0
    write(tmp_path, {"a.tar": archive(tarfile.SYMTYPE)})
    assert column(fl.webdataset(tmp_path, index=tmp_path / "feedline.index"), "txt") == ["a", "b"]


def test_an_index_that_was_written_without_the_hard_links_still_opens(tmp_path):
    def archive(kind):
        return tar_bytes([("0.txt", b"a"), link("1.txt", "0.txt", kind), ("2.txt", b"b")])

    write(tmp_path, {"a.tar": archive(tarfile.FIFOTYPE)})
    assert main(["index", str(tmp_path), "--json"]) == 0
    write(tmp_path, {"a.tar": archive(tarfile.LNKTYPE)})
    assert column(fl.webdataset(tmp_path, index=tmp_path / "feedline.index"), "txt") == ["a", "b"]
    assert column(fl.webdataset(tmp_path), "txt") == ["a", "a", "b"]


def test_several_arrays_in_one_file_are_refused(tmp_path):
    file = io.BytesIO()
    for _ in range(2):
        np.save(file, np.arange(3))
    with pytest.raises(ValueError, match="a.npy: the .* bytes after the array"):
        fl.arrays(x=write(tmp_path, {"a.npy": file.getvalue()}) / "a.npy")
