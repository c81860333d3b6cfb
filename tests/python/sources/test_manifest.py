"""manifest, on files that Python's csv module wrote."""

import csv
import io
import locale
import pickle
import random
import subprocess

import numpy as np
import pytest

import feedline as fl

PATHS = ["cats/a b.jpg", "dogs/é,;.png", "猫.jpg"]


@pytest.fixture
def folder(tmp_path):
    """Each image holds its own path."""
    for path in PATHS:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(path.encode())
    return tmp_path


def write(folder, table, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    (folder / "m.csv").write_bytes(text.getvalue().encode(encoding))
    return folder / "m.csv"


def columns(data):
    with fl.Loader(data.batch(len(data)), threads=0) as loader:
        (batch,) = loader
    batch["image"] = [image.decode() for image in batch["image"]]
    return {name: list(values) for name, values in batch.items() if not name.startswith("__")}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_file_loads_like_a_clean_one(folder, encoding, delimiter, quoting):
    mark = "." if delimiter == "," else ","
    table = [
        ["Photos, by path; 2024", "", "", ""],
        ["", "", "", ""],
        ["Path", " LABEL", "weight", ""],
        [PATHS[0].replace("/", "\\"), "cat", f"0{mark}5", ""],
        ["", "", "", ""],
        [PATHS[1], "dog ", "2", ""],
        [PATHS[2], "cat", f"-1{mark}25", ""],
    ]
    data = fl.manifest(write(folder, table, encoding, delimiter=delimiter, quoting=quoting))
    assert columns(data) == {"image": PATHS, "label": [0, 1, 0], "weight": [0.5, 2, -1.25]}
    assert list(data.classes) == ["cat", "dog"]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_cells_come_back_as_they_were_written(folder, delimiter):
    rng = random.Random(0)
    count = 500
    expected = {
        "image": rng.choices(PATHS, k=count),
        "label": [rng.randrange(-(2**63), 2**63) for _ in range(count)],
        "real": [rng.gauss(0, 1) * 10.0 ** rng.randint(-300, 300) for _ in range(count)],
        "code": [f"{rng.randrange(1000):04d}" for _ in range(count)],
        "text": ["".join(rng.choices("a\"',;|\t\n é😀\\", k=8)).strip() for _ in range(count)],
    }
    table = [list(expected), *zip(*expected.values(), strict=True)]
    data = fl.manifest(write(folder, table, delimiter=delimiter), path="image")
    assert columns(data) == expected
    assert (data[0]["label"].dtype, data[0]["real"].dtype) == (np.int64, np.float64)


def test_numbers_do_not_depend_on_the_locale(folder, tmp_path_factory, monkeypatch):
    locales = tmp_path_factory.mktemp("locales")
    numeric = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    command = f"localedef --force --quiet {locales}/comma"
    subprocess.run(command, shell=True, input=numeric, text=True, check=False)
    monkeypatch.setenv("LOCPATH", str(locales))
    file = write(folder, [["path", "label"], [PATHS[0], "0.1234567890123456789"]])
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "comma")
    except locale.Error:
        pytest.skip("localedef is not installed; it comes with the package locales")
    try:
        assert fl.manifest(file)[0]["label"] == 0.1234567890123456789
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def test_a_list_takes_paths_with_spaces_from_a_root(folder, monkeypatch):
    (folder / "lists").mkdir()
    (folder / "lists" / "train.txt").write_text(f"{PATHS[0]} 7\n{PATHS[1]} 3\n", encoding="utf-8")
    monkeypatch.chdir(folder)
    data = fl.manifest("lists/train.txt", root=".")
    monkeypatch.chdir("/")
    assert columns(data) == {"image": PATHS[:2], "label": [7, 3]}


def test_text_labels_are_numbered_in_sorted_order(folder):
    names = ["zebra", "Ant", "ñu", "bee 10", "bee 9", "猫", "😀", "\ue000"]
    file = write(folder, [["file", "kind"], *([PATHS[0], name] for name in names)])
    data = fl.manifest(file, path="file", label="kind")
    assert list(data.classes) == sorted(names)
    assert [data.classes[label] for label in columns(data)["label"]] == names
    given = fl.manifest(file, path="file", label="kind", classes=names)
    assert columns(given)["label"] == list(range(len(names)))
    with pytest.raises(ValueError, match=r"m\.csv, line 3: the label 'Ant'"):
        fl.manifest(file, path="file", label="kind", classes=["zebra"])


def test_labels_are_optional(folder):
    file = write(folder, [["path", "caption"], [PATHS[0], "a cat"]])
    assert columns(fl.manifest(file, label=None)) == {"image": PATHS[:1], "caption": ["a cat"]}
    with pytest.raises(ValueError, match="no column 'label' among 'path', 'caption'"):
        fl.manifest(file)


def test_a_legacy_encoding_is_named_with_its_line(folder):
    file = write(folder, [["path", "label"], [PATHS[0], 0], [PATHS[1], 1]], "cp1252")
    with pytest.raises(ValueError, match=r"m\.csv, line 3: .*UTF-8.*encoding="):
        fl.manifest(file)
    data = pickle.loads(pickle.dumps(fl.manifest(file, encoding="cp1252")))
    assert columns(data)["image"] == PATHS[:2]
    with pytest.raises(ValueError, match=r"m\.csv, line 3: the text is not valid ascii"):
        fl.manifest(file, encoding="ascii")
    with pytest.raises(ValueError, match="cannot decode 'runes'"):
        fl.manifest(file, encoding="runes")


def test_a_missing_image_follows_on_error(folder):
    data = fl.manifest(write(folder, [["path", "label"], [PATHS[0], 0], ["absent.jpg", 1]]))
    with fl.Loader(data.batch(2)) as loader, pytest.raises(fl.SampleError) as info:
        list(loader)
    assert info.value.key == str(folder / "absent.jpg")
    with fl.Loader(data.batch(2), on_error="skip") as loader:
        assert [list(batch["__id__"]) for batch in loader] == [[0]]


@pytest.mark.parametrize("place", range(3))
def test_a_class_named_path_is_not_a_header(folder, place):
    labels = ["path" if row == place else "road" for row in range(3)]
    data = fl.manifest(write(folder, zip(PATHS, labels, strict=True)), label=None)
    assert columns(data) == {"image": PATHS, "label": labels}


def test_rows_above_the_header_are_not_lost_for_lack_of_an_image_extension(folder):
    for name in ("a1", "z2"):
        (folder / name).write_bytes(name.encode())
    with pytest.raises(ValueError, match="line 1: this row of data comes before the header"):
        fl.manifest(write(folder, [["a1", 0], ["path", "label"], ["z2", 1]]))
    titled = fl.manifest(write(folder, [["cats", 2024], ["path", "label"], ["z2", 1]]))
    assert columns(titled) == {"image": ["z2"], "label": [1]}


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("first", range(3))
def test_paths_alone_may_be_quoted(folder, quoting, first):
    paths = PATHS[first:] + PATHS[:first]
    file = write(folder, [[path] for path in paths], quoting=quoting)
    assert columns(fl.manifest(file, label=None)) == {"image": paths}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("word", ["NA", "#N/A", "NaN", "nan", "<NA>", "NULL", "#REF!"])
def test_a_missing_label_does_not_become_a_class_in_silence(folder, word):
    file = write(folder, [["path", "label"], *zip(PATHS, ["cat", word, "dog"], strict=True)])
    with pytest.raises(ValueError, match=f"line 3: the label '{word}' looks like a missing value"):
        fl.manifest(file)
    assert columns(fl.manifest(file, classes=["cat", "dog", word]))["label"] == [0, 2, 1]


@pytest.mark.parametrize("start", [b"\xff\xd8\xff\xe0\0\x10JFIF", b"\x89PNG\r\n\x1a\n\0\0"])
def test_an_image_is_not_called_a_damaged_manifest(tmp_path, start):
    (tmp_path / "one").write_bytes(start)
    with pytest.raises(ValueError, match="one is an image, not a list of images"):
        fl.manifest(tmp_path / "one")


def test_a_second_column_of_paths_becomes_the_mask(tmp_path):
    for name in ("1.jpg", "1.png", "2.jpg", "2.png"):
        (tmp_path / name).write_bytes(name.encode())
    file = tmp_path / "m.csv"

    def read(text, **options):
        file.write_text(text)
        return fl.manifest(file, **{"label": None, "mask": "seg"} | options)

    data = read(f"Seg,path,weight\n./1.png,1.jpg,3\n{tmp_path}/2.png,2.jpg,4\n")
    samples = [(data[i]["image"], data[i]["mask"], data[i]["weight"]) for i in range(2)]
    assert samples == [(b"1.jpg", b"1.png", 3), (b"2.jpg", b"2.png", 4)]
    assert "Seg" not in data[0]

    first, other = (read(f"path,seg\n1.jpg,{n}.png\n")._handle for n in (1, 2))
    assert fl._core.fingerprint(first) == 4115665594970563118 != fl._core.fingerprint(other)
    with pytest.warns(UserWarning, match="'mask' is the field 'column_3'"):
        assert read("path,seg,mask\n1.jpg,1.png,yes\n")[0]["column_3"] == "yes"
    with pytest.raises(fl.SampleError, match="absent.png"):
        read("path,seg\n1.jpg,absent.png\n")[0]
    for text, options, words in (
        ("path,seg\n1.jpg,\n", {}, "line 2: the path of the mask is empty"),
        ("path,other\n1.jpg,1.png\n", {}, "no column 'seg'.*mask="),
        ("path,seg\n1.jpg,1.png\n", {"mask": "path"}, "a column of their own"),
        ("1.jpg,1.png\n", {}, "add a header"),
    ):
        with pytest.raises(ValueError, match=words):
            read(text, **options)


@pytest.mark.parametrize(
    ("cell", "value", "held"),
    [("0,5", 0.5, 12646042204025759108), ("1\xa0200", 1200, 8327708955630338739)],
)
def test_a_column_that_saved_states_know_as_text_keeps_its_fingerprint(folder, cell, value, held):
    data = fl.manifest(write(folder, [["path", "label", "x"], [PATHS[0], 0, cell]], delimiter="\t"))
    assert (data[0]["x"], fl._core.fingerprint(data._handle)) == (value, held)
