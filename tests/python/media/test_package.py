"""How the operations find the package feedline-media."""

import pickle
import sys

import pytest

import feedline as fl
from feedline.ops import _media

feedline_media = pytest.importorskip("feedline_media")


@pytest.fixture(autouse=True)
def not_loaded_yet():
    _media._load.cache_clear()


def test_without_the_package_an_operation_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "feedline_media", None)
    with pytest.raises(ImportError, match=r'pip install "feedline\[media\]"'):
        fl.ops.decode_video()


def test_without_its_library_too(monkeypatch, tmp_path):
    monkeypatch.setattr(feedline_media, "LIBRARY", tmp_path / "absent.so")
    with pytest.raises(ImportError, match="need the package feedline-media"):
        fl.ops.decode_audio()


def test_another_version_is_refused(monkeypatch, tmp_path):
    (info := tmp_path / "feedline_media-0.0.1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: feedline-media\nVersion: 0.0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=f"version {fl.__version__}, but feedline-media is 0.0.1"):
        fl.ops.decode_audio()


def test_a_pickle_does_not_hold_where_the_package_is_installed():
    data = fl.arrays(data=[b"a"]).map(fl.ops.decode_audio())
    pickled = pickle.dumps(data)
    assert feedline_media.LIBRARY.name.encode() not in pickled
    assert pickle.loads(pickled).explain() == data.explain()
