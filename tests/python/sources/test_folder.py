"""image_folder against torchvision's ImageFolder."""

import os
import pickle
import random
import shutil
from pathlib import Path

import pytest
from frameworks import optional

import feedline as fl

ImageFolder = optional("torchvision.datasets").ImageFolder

# Names whose order differs by bytes, by code points and by path components.
STEMS = ["a", "a-b", "a b", "a.b", "B", "10", "9", "é", "猫", "\ue000", "😀", "\udce9", "\udcc3z"]
EXTENSIONS = [".jpg", ".JPEG", ".Png", ".webp", ".tif", ".tiff", ".bmp", ".ppm", ".pgm"]


def create(root, *names):
    """Each file holds its own name, so a sample shows where it came from."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return root


def rows(data):
    return [(os.fsdecode(data[i]["image"]), int(data[i]["label"])) for i in range(len(data))]


def assert_equals_torchvision(root):
    data, expected = fl.image_folder(root), ImageFolder(root)
    assert list(data.classes) == expected.classes
    assert rows(data) == [
        (os.fsdecode(Path(path).read_bytes()), label) for path, label in expected.samples
    ]


@pytest.mark.frameworks
@pytest.mark.parametrize("seed", range(5))
def test_order_and_labels_are_torchvisions_with_and_without_the_cache(tmp_path, seed):
    rng = random.Random(seed)
    names = [
        "/".join(rng.choices(STEMS, k=rng.randint(2, 4))) + rng.choice(EXTENSIONS)
        for _ in range(300)
    ]
    root = create(tmp_path / "root", *names)
    outside = create(tmp_path / "outside", "1.jpg", "deep/2.jpg")
    (root / "linked").symlink_to(outside)
    (root / "a" / "folder.jpg").symlink_to(outside)
    (root / "a" / "file.jpg").symlink_to(outside / "1.jpg")
    assert_equals_torchvision(root)
    assert_equals_torchvision(root)


@pytest.mark.frameworks
def test_real_photos_are_listed_as_torchvision_lists_them(real_data):
    assert_equals_torchvision(real_data / "imagenet")


@pytest.mark.filterwarnings("error")
def test_hidden_entries_are_neither_classes_nor_samples(tmp_path):
    litter = [".ipynb_checkpoints/1.jpg", "__MACOSX/a/._1.jpg", "a/._1.jpg", "a/Thumbs.db"]
    data = fl.image_folder(create(tmp_path / "root", "a/A.JPG", "b/2.gif", *litter))
    assert rows(data) == [("a/A.JPG", 0), ("b/2.gif", 1)]


def test_files_that_are_passed_over_get_one_warning(tmp_path):
    root = create(tmp_path / "root", "a/1.jpg", "a/2.cr2", "3.jpg")
    with pytest.warns(Warning, match=r"'a/2\.cr2'.*'3\.jpg'") as caught:
        assert len(fl.image_folder(root)) == 1
    assert len(caught) == 1


def test_classes_keep_the_labels_when_validation_lacks_a_folder(tmp_path):
    train = fl.image_folder(create(tmp_path / "train", "ant/1.jpg", "bee/2.jpg", "cat/3.jpg"))
    val = fl.image_folder(create(tmp_path / "val", "ant/4.jpg", "cat/5.jpg"), classes=train.classes)
    assert rows(val) == [("ant/4.jpg", 0), ("cat/5.jpg", 2)]
    assert val.classes == train.classes
    with pytest.raises(ValueError, match="'bee' is not among"):
        fl.image_folder(tmp_path / "train", classes=["ant", "cat"])


def test_a_dangling_link_fails_when_it_is_read(tmp_path):
    root = create(tmp_path / "root", "a/1.jpg")
    (root / "a" / "2.jpg").symlink_to("nowhere")
    with fl.Loader(fl.image_folder(root).batch(2)) as loader, pytest.raises(fl.SampleError) as info:
        list(loader)
    assert (info.value.id, info.value.key) == (1, str(root / "a" / "2.jpg"))


@pytest.mark.parametrize("name", ["b", "001.ak47", "a/more"])
def test_a_dangling_link_that_may_be_a_folder_is_refused(tmp_path, name):
    root, disk = create(tmp_path / "root", "a/1.jpg"), create(tmp_path / "disk", "1.jpg")
    (root / name).symlink_to(disk)
    assert len(fl.image_folder(root)) == 2
    shutil.rmtree(disk)
    with pytest.raises(FileNotFoundError, match=f"{name} is a link that leads nowhere"):
        fl.image_folder(root)


def test_a_wrong_root_names_the_cause(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        fl.image_folder(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"no class folders.*manifest"):
        fl.image_folder(create(tmp_path / "flat", "1.jpg"))


def test_a_relative_root_outlasts_chdir_and_pickling(tmp_path, monkeypatch):
    create(tmp_path / "root", "a/1.jpg")
    monkeypatch.chdir(tmp_path)
    data = fl.image_folder("root")
    monkeypatch.chdir("/")
    assert rows(data) == rows(pickle.loads(pickle.dumps(data))) == [("a/1.jpg", 0)]


def test_a_change_right_after_an_open_is_seen(tmp_path):
    root = tmp_path / "root"
    for count in range(1, 15):
        create(root, f"a/deep/{count}.jpg")
        assert len(fl.image_folder(root)) == count


def test_a_state_follows_the_files_to_another_root(tmp_path):
    def loader(root):
        return fl.Loader(fl.image_folder(root).shuffle().batch(1), threads=0)

    first = loader(create(tmp_path / "here", "a/1.jpg", "a/2.jpg", "b/3.jpg"))
    next(iter(first))
    moved = shutil.copytree(tmp_path / "here", tmp_path / "there")
    second = loader(moved)
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 2
    (moved / "a" / "2.jpg").rename(moved / "b" / "2.jpg")
    with pytest.raises(ValueError, match="dataset"):
        loader(moved).load_state_dict(first.state_dict())


def test_the_index_takes_under_80_bytes_a_file(tmp_path):
    names = [f"n{i % 20:08d}/n{i % 20:08d}_{i:05d}.JPEG" for i in range(1000)]
    with fl.Loader(fl.image_folder(create(tmp_path / "root", *names)).batch(1)) as loader:
        assert 20 < loader.stats()["index_bytes"] / len(names) < 80


@pytest.mark.parametrize("classes", [{"dog": 1, "cat": 0}, {0: "cat", 1: "dog"}])
def test_the_numbers_in_a_dict_of_classes_are_not_ignored(tmp_path, classes):
    with pytest.raises(TypeError, match="list of names, in order, not dict"):
        fl.image_folder(create(tmp_path, "cat/1.jpg", "dog/2.jpg"), classes=classes)


def test_an_absolute_path_needs_no_working_folder(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert rows(fl.image_folder(create(tmp_path, "cat/1.jpg"))) == [("cat/1.jpg", 0)]
