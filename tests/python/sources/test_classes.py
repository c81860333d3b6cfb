"""Labels mean the same in every split of a dataset, and doubtful ones are refused."""

import csv
import json
import pickle
import unicodedata

import pytest

import feedline as fl
from feedline._tools.cli import main

ALL = ["ant", "bee", "cat"]


def write_folder(path, names):
    for name in names:
        (path / name).mkdir(parents=True)
        (path / name / "0.jpg").write_text(name)
    return lambda **options: fl.image_folder(path, **options)


def write_manifest(path, names, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".csv"), "w", encoding="utf-8", newline="") as file:
        rows = [("path", "label"), *(("0.jpg", name) for name in names)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return lambda **options: fl.manifest(path.with_suffix(".csv"), **options).keep("label")


def write_coco(path, names, ids=None, **fixed):
    """Without `ids`, the categories are numbered anew in each file, as many exporters do."""
    ids = ids or range(1, len(names) + 1)
    content = {
        "images": [{"id": i, "file_name": "0.jpg", "width": 4, "height": 4} for i in ids],
        "annotations": [{"image_id": i, "category_id": i, "bbox": [0, 0, 1, 1]} for i in ids],
        "categories": [{"id": i, "name": name} for i, name in zip(ids, names, strict=True)],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.with_suffix(".json")
    file.write_text(json.dumps(content))
    return lambda **options: fl.coco(path.parent, file, **fixed, **options).keep("labels")


def write_dense_coco(path, names):
    return write_coco(path, names, [10 * (ALL + names).index(x) + 5 for x in names], first_label=0)


def labels(data):
    return [each["label" if "label" in each else "labels"].item() for each in data]


each_source = pytest.mark.parametrize(
    "write", [write_folder, write_manifest, write_coco, write_dense_coco]
)


@each_source
def test_a_split_that_lacks_a_class_keeps_the_training_sets_labels(tmp_path, write):
    open_train, open_val = write(tmp_path / "train", ALL), write(tmp_path / "val", ["ant", "cat"])
    val = open_val()
    train = open_train()
    ant, bee, cat = labels(train)
    assert labels(val) == labels(pickle.loads(pickle.dumps(val))) == [ant, cat]
    assert val.classes == train.classes
    assert len(fl.concat(train, val)) == 5
    assert labels(open_val(classes="own")) == [ant, bee]


@pytest.mark.parametrize(
    ("train", "val", "follows"),
    [
        ("train", "validation", True),
        ("Training", "Testing", True),
        ("TRAIN", "TEST", True),
        ("ILSVRC2012_img_train", "ILSVRC2012_img_val", True),
        ("train2017", "val2017", True),
        ("seg_train/seg_train", "seg_test/seg_test", True),
        ("train/images", "valid/images", True),
        ("dev/trainset", "dev/devset", True),
        ("petsTrain", "petsVal", True),
        ("Train", "test", True),
        ("train", "TEST", True),
        ("train", "val_set", True),
        ("train", "test1", True),
        ("Training", "public_test", True),
        ("train/images", "test-2/images", True),
        ("train", "train_val", False),
        ("trainue", "value", False),
        ("latrain", "latest", False),
    ],
)
def test_the_names_of_splits(tmp_path, train, val, follows):
    write_folder(tmp_path / train, ALL)
    (tmp_path / train / ".ipynb_checkpoints").mkdir()
    (tmp_path / train / "back").symlink_to(".")
    assert labels(write_folder(tmp_path / val, ["cat"])()) == [2 if follows else 0]


@each_source
def test_a_class_that_the_training_set_lacks(tmp_path, write):
    write(tmp_path / "train", ALL)
    with pytest.raises(ValueError, match="val.*'yak'.* not among those of .*train.*classes="):
        write(
            tmp_path / "val", ["ant", "cat", "yak"] if write is not write_coco else ["cat", "yak"]
        )()
    assert write(tmp_path / "test", ["elk", "yak"])().classes[-1] == "yak"
    more = labels(write(tmp_path / "dev", [*ALL, "yak"])())
    assert more == list(range(more[0], more[0] + 4))


@each_source
@pytest.mark.parametrize("order", [1, -1])
def test_splits_whose_names_do_not_tell_are_refused_while_both_are_in_use(tmp_path, write, order):
    pair = write(tmp_path / "a" / "photos", ALL), write(tmp_path / "b", ["ant", "cat"])
    open_first, open_second = pair[::order]
    first = open_first().shuffle()
    with pytest.raises(ValueError, match=r"'cat' would be label \d here, .*classes=train.classes"):
        open_second()
    own = open_second(classes="own")
    assert labels(pickle.loads(pickle.dumps(own))) == labels(own)
    del first
    assert labels(open_second()) == labels(own)


CIFAR = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
STL = ["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"]
WORDNET = [f"n{i:08}" for i in range(100)]


@pytest.mark.parametrize("write", [write_manifest, write_coco])
@pytest.mark.parametrize(
    ("first", "first_names", "second", "second_names", "are_splits"),
    [
        ("cifar/train", CIFAR, "pets/train", ["cat", "dog"], False),
        ("cifar/test", CIFAR, "pets/val", ["cat", "dog"], False),
        ("cifar/train", CIFAR, "stl/test", STL, False),
        ("cifar/train", CIFAR, "cinic/train", CIFAR[1:], False),
        ("a/train", [f"c{i}" for i in range(12)], "b/test", [f"c{i}" for i in range(10)], False),
        ("stl/train", STL, "cars/boxes", ["car"], False),
        ("cifar/train", CIFAR, "cifar/extra", ["cat", "dog"], True),
        ("ssd/train", CIFAR, "nfs/val", CIFAR[1:], True),
        ("imagenet/train", WORDNET, "imagenet-r", WORDNET[::5], True),
    ],
)
def test_only_what_may_be_splits_of_one_dataset_must_agree(
    tmp_path, write, first, first_names, second, second_names, are_splits
):
    in_use = write(tmp_path / first, first_names)()
    open_second = write(tmp_path / second, second_names)
    if are_splits:
        with pytest.raises(ValueError, match="If they are splits of one dataset"):
            open_second()
        assert open_second(classes=in_use.classes).classes == in_use.classes
    else:
        assert labels(open_second()) == labels(open_second(classes="own"))


def test_a_split_in_another_kind_of_table(tmp_path):
    write_manifest(tmp_path / "train", ALL)
    (tmp_path / "val.tsv").write_text("path\tlabel\n0.jpg\tcat\n")
    assert labels(fl.manifest(tmp_path / "val.tsv").keep("label")) == [2]


def test_numbers_are_names_where_the_training_set_has_them_among_words(tmp_path):
    grades = ["1", "2", "3", "4", "5+"]
    train = write_manifest(tmp_path / "train", grades)(classes="own")
    open_val = write_manifest(tmp_path / "val", grades[:4])
    assert (labels(open_val()), open_val().classes) == (labels(train)[:4], grades)
    for others in ALL, ["1", "2", "7"], ["0,5", "1"]:
        write_manifest(tmp_path / "train", others, "\t")
        assert (labels(open_val()), open_val().classes) == ([1, 2, 3, 4], None)


@pytest.mark.parametrize("text", [b"path,label\n0.jpg,b\xe9\n", b"path,species\n0.jpg,bee\n"])
def test_a_training_set_that_needs_other_options(tmp_path, text):
    open_val = write_manifest(tmp_path / "val", ["ant", "cat"])
    (tmp_path / "train.csv").write_bytes(text)
    with pytest.raises(ValueError, match="val.csv: .*classes=train.classes.*train.csv"):
        open_val()
    assert labels(open_val(classes=ALL)) == [0, 2]
    assert labels(write_manifest(tmp_path / "test", ["3", "7"])()) == [3, 7]
    for without_labels in "path\n0.jpg\n", "0.jpg\n1.jpg\n", "":
        (tmp_path / "train.csv").write_text(without_labels)
        assert labels(open_val()) == [0, 1]


def test_stated_classes_hold_for_the_other_split_too(tmp_path):
    train = write_folder(tmp_path / "train", ALL)(classes=ALL[::-1])
    open_val = write_folder(tmp_path / "val", ALL)
    with pytest.raises(ValueError, match="'ant' would be label 0 here, but is label 2"):
        open_val()
    assert labels(open_val(classes=train.classes)) == [2, 1, 0]


@pytest.mark.parametrize("write", [write_folder, write_manifest, write_coco])
def test_a_pickle_does_not_open_with_other_labels(tmp_path, write):
    write(tmp_path / "train", ALL)
    pickled = pickle.dumps(write(tmp_path / "val", ["ant", "cat"])())
    next(tmp_path.glob("train*")).rename(tmp_path / "gone")
    with pytest.raises((ValueError, RuntimeError), match="changed|differ|other"):
        pickle.loads(pickled)


def test_coco_ids_that_agree_stay_as_they_are(tmp_path):
    write_coco(tmp_path / "train", ["pets", "cat", "pets"], [0, 4, 9])
    assert labels(write_coco(tmp_path / "val", ["pets", "yak"], [9, 12])()) == [9, 12]


def test_splits_in_a_bucket(tmp_path, bucket):
    for write in write_folder, write_manifest, write_coco:
        write(tmp_path / "train", ALL)
        write(tmp_path / "val", ["ant", "cat"])
    write_manifest(tmp_path / "test_alone", ["elk", "yak"])
    write_manifest(tmp_path / "public_test", ["cat"])
    bucket.put_folder(tmp_path, "pets")
    root = f"{bucket.uri}/pets"
    assert labels(fl.image_folder(f"{root}/val")) == [0, 2]
    assert labels(fl.manifest(f"{root}/val.csv").keep("label")) == [0, 2]
    assert labels(fl.coco(root, f"{root}/val.json").keep("labels")) == [1, 3]
    assert fl.manifest(f"{root}/test_alone.csv").classes == ["elk", "yak"]
    assert labels(fl.manifest(f"{root}/public_test.csv").keep("label")) == [2]


def test_a_state_from_a_splits_own_labels_resumes_with_them(tmp_path):
    open_val = write_folder(tmp_path / "val", ["ant", "cat"])
    loader = fl.Loader(open_val().batch(1), threads=0)
    next(iter(loader))
    write_folder(tmp_path / "train", ALL)
    resumed = fl.Loader(open_val(classes="own").batch(1), threads=0)
    resumed.load_state_dict(loader.state_dict())
    assert [batch["label"].item() for batch in resumed] == [1]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["0", "1", "10", "unknown"], "line 5: the label 'unknown' is not a number"),
        (["1", "1", "1", "?", "tbd"], r"line 5: the label '\?' is not a number"),
        (["cat", "#N/A"], "line 3: the label '#N/A' looks like a missing value"),
        *(
            (["cat", "dog", mark], "line 4: .*looks like a missing value")
            for mark in ["?", "-", "\u2014", "#NV", "#WERT!", "#¡VALOR!", "#N/D", r"\N"]
        ),
        (["5%", "25 %", "50,5%"], "line 2: the label '5%' is a percentage"),
        (["cat", "Cat"], "line 3: 'Cat' and 'cat' look like two spellings"),
        (["great dane", "great_dane"], "two spellings"),
        (["émeu", "Émeu"], "two spellings"),
        (["café", unicodedata.normalize("NFD", "café")], "two spellings"),
        (["cat", "\uff43at"], "two spellings"),
        (["0,5", "1,25"], 'line 2: .*decimal comma, which decimal="," reads'),
        (["5", "0 5"], "line 3: the label '0 5' looks like several tags.*label_delim="),
        (["cat", "dog", "cat dog"], "line 4: .*several tags"),
        (["cat", "cat, dog"], "several tags"),
        (["cat", "dog;cat"], "several tags"),
        (["Mass|Edema", "No Finding"], "several tags"),
        (["['cat']", "['dog']"], "several tags"),
        (["haze water", "water haze"], "several tags"),
        (["haze road", "haze farm", "sun road", "sun farm", "sun road farm"], "several tags"),
    ],
)
def test_doubtful_labels_are_refused_until_the_caller_says(tmp_path, cells, words):
    read = write_manifest(tmp_path / "m", cells)
    with pytest.raises(ValueError, match=f"m.csv.*{words}.*classes="):
        read()
    names = sorted(set(cells))
    for classes in "own", names:
        assert labels(read(classes=classes)) == [names.index(cell) for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "A", "é", "É", "1", ","],
        ["péche", "pêche", "none"],
        ["dog", "hot dog", "golden retriever", "Labrador retriever", "tench, Tinca tinca"],
        [f"{plant} {state}" for plant in ("Apple", "Corn", "Grape") for state in ("ok", "rot")],
        ["dog", "pot", "hot dog", "hot pot"],
        ["+", "-", "times"],
        [*"0123456789ABCDEFGHJKLM-"],
        ["#cats", "#wow!", "milk 2%", "100%"],
        ["0-9", "10-19", "more than 70"],
        [*"0123456789abcdefghijklmnopqrstuvwxyz"],
    ],
)
def test_ordinary_names_are_not_doubted(tmp_path, cells):
    assert write_manifest(tmp_path / "m", cells)().classes == sorted(cells)


@pytest.mark.parametrize("names", [["Cat", "cat"], ["Émeu", "émeu"]])
def test_two_spellings_of_a_class_folder(tmp_path, names):
    read = write_folder(tmp_path / "photos", names)
    with pytest.raises(ValueError, match="photos: .*two spellings"):
        read()
    assert read(classes="own").classes == names


def test_decimal_marks(tmp_path):
    def read(cells, delimiter, **options):
        return labels(write_manifest(tmp_path / "m", cells, delimiter)(**options))

    assert read(["0,5", "-1,25", "2"], "\t") == [0.5, -1.25, 2]
    assert read(["0,5", "1.234,5"], ",", decimal=",") == [0.5, 1234.5]
    with pytest.raises(ValueError, match="'1,2' looks like several tags, or .*decimal comma"):
        read(["1", "2", "1,2"], "\t")
    assert read(["1", "2", "1,2"], "\t", decimal=",") == [1, 2, 1.2]
    for delimiter in ";\t":
        with pytest.raises(ValueError, match="1,250 could be a fraction or a count of thousands"):
            read(["1,250", "3"], delimiter)
        assert read(["1,250", "3"], delimiter, decimal=",") == [1.25, 3]
        assert read(["1,250", "3"], delimiter, decimal=".") == [1250, 3]
    with pytest.raises(ValueError, match="decimal must be"):
        read(["1"], ",", decimal=";")


def pack(*words):
    return main(["pack", *map(str, words), "--json"])


def test_packed_splits_agree_or_are_not_read_together(tmp_path):
    write_folder(tmp_path / "train", ALL)
    write_folder(tmp_path / "val", ["ant", "cat"])
    for split in "train", "val":
        assert pack(tmp_path / split, tmp_path / "packed" / split) == 0
    both = fl.webdataset(tmp_path / "packed")
    assert [both.classes[each["cls"]] for each in both] == [each["path.txt"][:3] for each in both]
    assert pack(tmp_path / "val", tmp_path / "packed/val", "--overwrite", "--own-classes") == 0
    with pytest.raises(ValueError, match="label 1 is 'bee' in .*train.*, and 'cat' in .*val"):
        fl.webdataset(tmp_path / "packed")


def test_pack_takes_a_manifests_encoding_and_decimal_mark(tmp_path):
    (tmp_path / "0.jpg").write_text("a")
    (tmp_path / "m.csv").write_text("path;label;x\n0.jpg;émeu;1,250\n", "cp1252")
    assert pack(tmp_path / "m.csv", tmp_path / "out", "--encoding=cp1252", "--decimal=,") == 0
    data = fl.webdataset(tmp_path / "out")
    assert (data.classes, data[0]["json"]) == (["émeu"], {"x": 1.25})
