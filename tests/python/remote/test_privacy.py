"""What Feedline stores is private to its user, and no name takes over a terminal."""

import os
import re
import stat
import subprocess
import sys

import pytest
from PIL import Image
from token_files import word_tokenizer

import feedline as fl
from feedline import ops
from feedline._tools.cli import main

FILL_THE_CACHE = """
import os, sys, feedline as fl
from token_files import word_tokenizer
os.umask(int(sys.argv[1]))
folder, uri = sys.argv[2:]
list(fl.Loader(fl.image_folder(folder).map(fl.ops.decode_image()).cache()))
fl.lines(uri + "/a.txt", tokenizer=word_tokenizer())
fl.local_path(uri + "/b.txt")
"""


@pytest.mark.parametrize(
    ("root_mode", "umask", "file_mode"),
    [
        (None, 0, 0o600),
        (0o755, 0o022, 0o600),
        (0o775, 0o002, 0o600),
        (0o1777, 0, 0o600),
        (0o2775, 0o077, 0o660),
        (0o777, 0o022, 0o666),
    ],
    ids=["new", "plain", "umask 002", "like tmp", "for a group", "for all"],
)
def test_the_cache_is_private_unless_its_folder_is_shared(
    tmp_path, bucket, root_mode, umask, file_mode
):
    roots = tmp_path / "cache", tmp_path / "tier"
    for root in roots if root_mode else ():
        root.mkdir()
        root.chmod(root_mode)
    (tmp_path / "photos" / "cat").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(tmp_path / "photos" / "cat" / "a.png")
    bucket.put("a.txt", b"some text\n")
    bucket.put("b.txt", b"more text\n")
    settings = {
        "FEEDLINE_CACHE_DIR": str(roots[0]),
        "FEEDLINE_CACHE_TIERS": f"default,{roots[1]}=1GB",
    }
    subprocess.run(
        [sys.executable, "-c", FILL_THE_CACHE, str(umask), tmp_path / "photos", bucket.uri],
        env=os.environ | settings,
        check=True,
    )
    made = [path for root in roots for path in root.rglob("*")]
    kinds = {re.search(r"\.fl-[a-z]+", path.name)[0] for path in made if path.is_file()}
    assert kinds >= {".fl-entry", ".fl-table", ".fl-blocks", ".fl-copy", ".fl-account"}
    for path in made:
        wanted = file_mode | file_mode >> 2 & 0o111 if path.is_dir() else file_mode
        assert path.stat().st_mode & 0o777 == wanted, path
    assert {stat.S_IMODE(root.stat().st_mode) for root in roots} == {root_mode or 0o700}


NAME = "é\x1b[31m\x07\r\n\x7f\x9b\u202e"
SHOWN = r"é\x1b[31m\x07\r\n\x7f\x9b\u202e"


def assert_escaped(text):
    assert SHOWN in text
    assert text.replace("\n", "").isprintable()


@pytest.fixture
def photos(tmp_path):
    root = tmp_path / NAME
    (root / NAME).mkdir(parents=True)
    for number in range(4):
        Image.new("RGB", (64, 64)).save(root / NAME / f"{number}.jpg")
    return root


def test_an_error_escapes_a_name_and_keeps_it_in_its_key(photos):
    (photos / NAME / "bad.jpg").write_bytes(b"junk")
    with pytest.raises(fl.SampleError) as failure:
        list(fl.image_folder(photos).map(ops.decode_image()))
    assert_escaped(str(failure.value))
    assert failure.value.key == str(photos / NAME / "bad.jpg")


@pytest.mark.parametrize(
    "call",
    [
        fl.image_folder,
        fl.manifest,
        fl.webdataset,
        fl.lmdb,
        fl.open,
        lambda path: fl.arrays(x=path),
        lambda path: fl.tokens(path, 8, dtype="uint16"),
        lambda path: fl.lines(path, tokenizer=word_tokenizer()),
    ],
)
def test_a_missing_file_is_named_safely(tmp_path, call):
    with pytest.raises((OSError, ValueError)) as failure:
        call(tmp_path / NAME.replace("[", "("))  # which would start a pattern
    assert_escaped(str(failure.value).replace("(31m", "[31m"))


def test_a_steps_exception_keeps_its_lines(photos):
    def step(sample):
        raise ValueError("one\ntwo\x1b[31m")

    with pytest.raises(fl.SampleError) as failure:
        fl.image_folder(photos).map(step)[0]
    assert str(failure.value).endswith("one\ntwo\\x1b[31m")


def test_explain_and_notices_escape_names(photos, monkeypatch):
    text = fl.image_folder(photos).rename(label=NAME).explain()
    assert_escaped(text.splitlines()[0])
    assert text.splitlines()[-1].startswith("order ")
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", NAME)
    with pytest.warns(UserWarning) as caught:
        fl.image_folder(photos)
    assert_escaped(str(caught[0].message))


@pytest.mark.parametrize(
    "command",
    [
        "check PHOTOS",
        "index PHOTOS",
        "bench PHOTOS --epochs 1 --on-error skip",
        "pack PHOTOS OUT",
        "cache",
        "cache clear",
        "cache --PHOTOS",
    ],
)
def test_commands_escape_names(photos, monkeypatch, capsys, command):
    (photos / NAME / "bad.jpg").write_bytes(b"junk")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", f"{photos}-cache")
    words = [
        w.replace("PHOTOS", str(photos)).replace("OUT", f"{photos}-out") for w in command.split()
    ]
    try:
        main(words)
    except SystemExit as refusal:
        assert refusal.code == 2
    text = "".join(capsys.readouterr())
    assert text.replace("\n", "").isprintable()
    assert SHOWN in text or command == "cache clear"
