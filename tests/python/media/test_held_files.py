"""A file that a decoder reads in ranges gives what it would if it were read whole."""

import ctypes
import gzip
import os
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from audio_files import by_soundfile, sound
from servers import environment_for, listing, ranged

import feedline as fl
from feedline import ops

CROP = ops.decode_audio(seconds=0.5, start="center")


def wav(seconds):
    return by_soundfile(sound(seconds), 16000, "WAV")


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(wav(20))
    return path


def named(uri):
    return fl.arrow(pa.table({"uri": [str(uri)]})).map(ops.read_file("{uri}"))


def by_path(tmp_path, file):
    """As Hugging Face saves a column whose files are not embedded."""
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    column = pa.array([{"bytes": None, "path": str(file)}], kind)
    pq.write_table(pa.table({"data": column}), tmp_path / "rows.parquet")
    return fl.parquet(tmp_path / "rows.parquet")


def assert_crops_as(data, file):
    expected = fl.files([str(file)]).map(ops.decode_audio(seconds=0.5, start="center", keep=True))
    with fl.Loader(data.map(CROP).batch(1)) as loader:
        np.testing.assert_array_equal(loader.peek()["audio"][0], expected[0]["audio"])
    np.testing.assert_array_equal(data.map(CROP)[0]["audio"], expected[0]["audio"])


def test_the_duration_behind_a_path_follows_its_file(tmp_path, file):
    data = by_path(tmp_path, file).map(ops.decode_audio())
    assert len(data.filter_duration(1)) == 1
    file.write_bytes(wav(2))
    with pytest.raises(ValueError, match="lasts 2.00"):
        data.bucket(max_seconds=1)


@pytest.mark.parametrize("seconds", [0.01, 20])
def test_a_struct_with_a_path_is_kept_as_it_was(tmp_path, file, seconds):
    file.write_bytes(wav(seconds))
    data = by_path(tmp_path, file)
    assert data.map(ops.decode_audio(keep=True))[0]["data"] == data[0]["data"]
    assert_crops_as(data, file)
    assert_crops_as(data.map(ops.decode_audio(keep=True, into="whole")), file)


@pytest.mark.parametrize("size", [10, 5000])
def test_an_error_names_the_file_behind_a_path(tmp_path, file, size):
    file.write_bytes(b"x" * size)
    with pytest.raises(fl.SampleError, match=r"a\.wav"):
        by_path(tmp_path, file).map(CROP)[0]


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("headers", [{}, {"ETag": None}, {"Content-Encoding": "gzip"}])
def test_any_web_server_will_do(serve, file, has_ranges, headers):
    body = file.read_bytes()
    body = gzip.compress(body, 1) if "Content-Encoding" in headers else body
    url = serve(lambda asked: ranged(asked, body, headers) if has_ranges else (200, body, headers))
    assert_crops_as(named(f"{url}/a.wav"), file)


@pytest.fixture
def listed(serve, monkeypatch):
    """Makes a table of the one object in a bucket."""

    def make(body, headers=()):
        page = listing({"a.wav": (len(body), '"1"')})
        url = serve(lambda asked: page if "?" in asked.path else ranged(asked, body, headers))
        for name, value in environment_for(url).items():
            monkeypatch.setenv(name, value)
        return fl.files("s3://bucket/*.wav")

    return make


def test_a_listed_object_may_have_a_content_encoding(listed, file):
    data = listed(gzip.compress(file.read_bytes(), 1), {"Content-Encoding": "gzip"})
    assert data[0]["data"] == file.read_bytes()
    assert_crops_as(data, file)
    assert len(data.map(CROP).filter_duration(0, 19)) == 0


def test_a_listed_pointer_is_called_one(listed):
    data = listed(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(fl.SampleError, match="Git LFS pointer"):
        data.map(CROP)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs inotify")
def test_a_pipe_is_opened_once(tmp_path, file):
    """Its writer may fail once the first reader leaves, and a second would then wait for ever."""
    opened, closed_by_reader = 0x20, 0x10
    os.mkfifo(pipe := tmp_path / "pipe")
    libc = ctypes.CDLL(None)
    program = (
        "import feedline as fl, sys;"
        "data = fl.files([sys.argv[1]]).map(fl.ops.read_file('{.parent}/pipe'));"
        "print(len(data.map(fl.ops.decode_audio())[0]['audio']))"
    )
    with open(libc.inotify_init(), "rb", buffering=0) as events:
        libc.inotify_add_watch(events.fileno(), bytes(pipe), opened | closed_by_reader)
        with subprocess.Popen(["dd", f"if={file}", f"of={pipe}", "status=none"]) as writer:
            try:
                count = subprocess.check_output([sys.executable, "-c", program, file], timeout=30)
            finally:
                writer.kill()
        masks = [event[1] for event in struct.iter_unpack("4I", events.read(4096))]
    assert masks.count(closed_by_reader) == 1
    assert int(count) == sound(20).shape[1]
