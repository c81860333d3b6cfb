"""Choosing a dataset's files by configuration and split."""

import pytest
from hub_layouts import LAYOUTS, files_of
from tars import tar_bytes

import feedline as fl
from feedline._sources.hub import dataset_files

NAME = "datasets/owner/name"
ROOT = f"hf://{NAME}"


def texts(data):
    with fl.Loader(data.batch(100), seed=0, threads=1) as loader:
        return [text for batch in loader for text in batch["text"]]


@pytest.fixture(params=["hub", "folder"])
def publish(request, hub, tmp_path):
    def publish(files):
        if request.param == "hub":
            hub.push(NAME, files)
            return ROOT
        for name, content in files.items():
            (path := tmp_path / "my [data]" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return tmp_path / "my [data]"

    return publish


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_has_its_files(publish, layout):
    """test_hub_clients.py holds `datasets` to the same lists."""
    root = publish(files_of(layout))
    for (config, split), names in LAYOUTS[layout].splits.items():
        assert texts(fl.lines(root, config=config, split=split)) == names


@pytest.mark.parametrize(
    ("layout", "chosen", "message"),
    [
        ("shards", {}, "has the splits 'extra', 'test', 'train'; choose one with split="),
        ("shards", {"split": "train[:5%]"}, r"no split 'train\[:5%\]'; it has 'extra'"),
        ("shards", {"config": "en"}, "no configuration 'en'; it has 'default'"),
        ("card", {}, "has the configurations 'en', 'de', '2024'; choose one with config="),
        ("card", {"config": "en"}, "has the splits 'train', 'test'"),
        ("no default", {"split": "train"}, "has the configurations 'a', 'b'"),
    ],
)
def test_splits_are_never_mixed(hub, layout, chosen, message):
    hub.push(NAME, files_of(layout))
    for root in (ROOT, f"{ROOT}@main/"):
        with pytest.raises(ValueError, match=message):
            fl.lines(root, **chosen)


def test_a_download_with_a_card_or_a_folder_on_the_hub_is_not_mixed_either(publish, hub):
    root = publish(files_of("card"))
    with pytest.raises(ValueError, match="choose one with config="):
        fl.lines(root)
    hub.push(NAME, files_of("shards"))
    with pytest.raises(ValueError, match="choose one with split="):
        fl.lines(f"{ROOT}/data")
    assert len(texts(fl.lines(f"{ROOT}/data/*"))) == 4


def test_the_only_split_needs_no_name(hub):
    hub.push(NAME, {"b/x.txt": b"2", "a.txt": b"1", "README.md": b"3", "LICENSE.txt": b"4"})
    assert texts(fl.lines(ROOT)) == ["1", "2"]


def test_other_paths_are_left_alone(tmp_path):
    (tmp_path / "README.md").write_text("No configurations.")
    for paths in (tmp_path, ["a", "b"], f"{ROOT}/*.tar", f"{ROOT}/a.tar.gz", "s3://bucket/a"):
        assert dataset_files(paths, None, None, (".tar",)) is paths
    with pytest.raises(TypeError, match="not a list"):
        fl.lines([tmp_path], split="train")
    with pytest.raises(NotADirectoryError, match="need a folder"):
        fl.lines(tmp_path / "README.md", split="train")


def test_webdataset_takes_a_split_without_resolving_every_shard(hub):
    files = {f"train/{n:02}.tar": tar_bytes([(f"{n}.txt", b"x")]) for n in range(30)}
    hub.push(NAME, files | {"test/0.tar": tar_bytes([("held.txt", b"x")])})
    data = fl.webdataset(ROOT, split="train")
    assert hub.calls == {"revision": 1, "tree": 1} and hub.resolves.total() < 10
    with fl.Loader(data.batch(30), seed=0) as loader:
        assert sorted(map(int, next(iter(loader))["__key__"])) == list(range(30))


def test_the_hubs_parquet_copy(hub):
    names = ["en/train-part0/0000", "en/train-part1/0000", "en/test/0000", "de/partial-train/0000"]
    files = {f"{name}.parquet": b"" for name in names}
    commit = hub.push(NAME, files, "refs/convert/parquet")
    found = dataset_files(f"{ROOT}@~parquet", "en", "train", (".parquet",))
    assert found == [f"{ROOT}@{commit}/{name}".encode() for name in list(files)[:2]]
    with pytest.raises(ValueError, match="no split 'train'; it has 'partial-train'"):
        dataset_files(f"{ROOT}@refs/convert/parquet", "de", "train", (".parquet",))
    hub.push(NAME, {"train.csv": b""})
    with pytest.raises(FileNotFoundError, match=r"others such as train\.csv.*@~parquet"):
        dataset_files(ROOT, None, "train", (".parquet",))


def test_a_download_that_lacks_a_shard_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    for number in (0, 2):
        (tmp_path / f"data/train-0000{number}-of-00003.txt").write_text("a")
    with pytest.raises(FileNotFoundError, match="lacks .*train-00001-of-00003"):
        fl.lines(tmp_path, split="train")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b" \r"),
        lambda text: b"\n\n" + text + b"caf\xe9",
        lambda text: text.decode().encode("utf-16"),
    ],
    ids=["BOM", "CRLF", "spaces and CR", "Latin-1", "UTF-16"],
)
def test_a_card_as_editors_save_it(publish, saved):
    files = files_of("card")
    root = publish(files | {"README.md": saved(files["README.md"])})
    assert texts(fl.lines(root, config="en", split="test")) == ["en/held.jsonl"]


@pytest.mark.parametrize(
    ("configs", "kind", "cause"),
    [
        ("[{data_files: a.txt}]", ValueError, "no config_name"),
        ("[unclosed", ValueError, "malformed"),
        ("7", ValueError, "malformed"),
        ("[{config_name: a, data_files: [{split: train}]}]", ValueError, "data_files must be"),
        ("[{config_name: a, data_files: ../a.txt}]", ValueError, "outside"),
        ("[{config_name: a, data_files: /a.txt}]", ValueError, "outside"),
        ("[{config_name: a, data_files: 'none://x/a.txt'}]", ValueError, "outside"),
        ("[{config_name: a, data_files: '[z-a].txt'}]", ValueError, "malformed pattern"),
        ("[{config_name: a, data_files: [a.txt, b.txt]}]", FileNotFoundError, "names b.txt"),
    ],
)
def test_a_bad_card(publish, configs, kind, cause):
    root = publish({"README.md": f"---\nconfigs: {configs}\n---\n".encode(), "a.txt": b"a"})
    with pytest.raises(kind, match=cause):
        fl.lines(root, split="train")
