"""manifest with templates, several labels a row, and DataFrames. Each image holds its own path."""

import datetime
import decimal
import pickle
import runpy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from frameworks import optional
from pipelines import encoded, noise

import feedline as fl

pd, pl = optional("pandas"), optional("polars")
preprocessing = optional("sklearn.preprocessing")

IDS = ["007", "7", "12e3", "a b"]
TAGS = [["sun", "road"], [], ["farm"], ["road", "farm", "sun"]]
VECTORS = [[0, 1, 1], [0, 0, 0], [1, 0, 0], [1, 1, 1]]
IMAGES = [f"train/{name}.jpg".encode() for name in IDS]
TEMPLATE = "train/{id}.jpg"


@pytest.fixture
def folder(tmp_path):
    for kind in ("train", "masks"):
        (tmp_path / kind).mkdir()
        for name in IDS:
            (tmp_path / kind / f"{name}.jpg").write_text(f"{kind}/{name}.jpg")
    return tmp_path


def write(folder, *lines, name="m.csv"):
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def tagged(folder, cells, name="m.csv", **options):
    lines = [f'{id},"{cell}"' for id, cell in zip(IDS, cells, strict=False)]
    options = {"label_delim": " "} | options
    return fl.manifest(write(folder, "id,tags", *lines, name=name), TEMPLATE, "tags", **options)


def columns(data):
    with fl.Loader(data.batch(len(data)), threads=0) as loader:
        (batch,) = loader
    return {
        name: values.tolist() if isinstance(values, np.ndarray) else values
        for name, values in batch.items()
        if not name.startswith("__")
    }


# ---- Templates ----


@pytest.mark.filterwarnings("error")
def test_a_template_takes_ids_as_they_are_written(folder):
    file = write(folder, "A title", "ID,label", *(f"{id},{row}" for row, id in enumerate(IDS)))
    data = fl.manifest(file, TEMPLATE, mask="masks/{id}.jpg")
    masks = [image.replace(b"train", b"masks") for image in IMAGES]
    assert columns(data) == {"image": IMAGES, "mask": masks, "label": [0, 1, 2, 3], "ID": IDS}


@pytest.mark.filterwarnings("error")
def test_a_template_may_pad_and_use_several_columns_and_the_label(folder):
    file = write(folder, "image,label,kind", "7,train,jpg", "0007,masks,jpg")
    assert columns(fl.manifest(file, "{label}/{image:03d}.{kind}")) == {
        "image": [b"train/007.jpg", b"masks/007.jpg"],
        "label": [1, 0],
        "kind": ["jpg", "jpg"],
    }


@pytest.mark.parametrize(
    ("lines", "path", "message"),
    [
        (["id,label", "7,0", ",1"], TEMPLATE, r"m\.csv, line 3: 'id' is empty"),
        (["id,label", "7,1", "Total,1"], TEMPLATE, "line 3: .* if this row is a total"),
        (["id,label", "7.5,0"], "{id:03d}", r"line 2: 'id' is '7\.5', but the template needs a"),
        (["id,label", "7,0"], "{id}/{name}", "line 1: there is no column 'name' among 'id'"),
        (["id,label", "7,0"], "train/{}.jpg", "name a column in the braces"),
        (["id,label", "7,0"], "train/{id.jpg", "has no partner"),
        (
            ["007,0", "id,label", "7,0"],
            TEMPLATE,
            "line 1: this row of data comes before the header",
        ),
        (["id,label,x", '7,0,"a', "007,1,b", '7,1,c"'], TEMPLATE, "line 2: a quote here runs on"),
    ],
)
def test_a_row_that_gives_no_path_is_refused(folder, lines, path, message):
    with pytest.raises(ValueError, match=message):
        fl.manifest(write(folder, *lines), path)


# ---- Several labels ----


@pytest.mark.parametrize(
    ("write_cell", "delimiter"),
    [
        (" ".join, " "),
        (" \t ".join, " "),
        ("\u00a0".join, " "),
        (", ".join, ","),
        ("|".join, "|"),
        (lambda tags: "::".join(tags * 2) + "::", "::"),
        (str, ","),
        (str, " "),
        (lambda tags: str(tuple(tags)), ","),
        (lambda tags: str(np.array(tags)), ","),
        (lambda tags: str(tags).replace("'", '""'), ","),
    ],
)
def test_tags_become_a_vector_however_they_are_written(folder, write_cell, delimiter):
    data = tagged(folder, map(write_cell, TAGS), label_delim=delimiter)
    assert data.classes == ["farm", "road", "sun"]
    assert columns(data)["label"] == VECTORS
    assert "label: float32[3]" in data.explain()


def test_a_name_may_have_spaces_and_within_quotes_the_delimiter(folder):
    data = tagged(folder, ["No Finding", "Mass|Pleural Effusion"], label_delim="|")
    assert data.classes == ["Mass", "No Finding", "Pleural Effusion"]
    assert tagged(folder, ["['x, y', 'z']"], label_delim=",").classes == ["x, y", "z"]


@pytest.mark.parametrize(
    "cells", [["10 2", "0"], ["10 2.0", "0.0"], ["[10, 2]", "[0]"], ["[10  2]", "[0]"]]
)
def test_numbers_are_their_own_places(folder, cells):
    data = tagged(folder, cells, label_delim="," if "[" in cells[0] else " ")
    assert data.classes == [str(place) for place in range(11)]
    assert [np.flatnonzero(row).tolist() for row in columns(data)["label"]] == [[2, 10], [0]]


def test_given_classes_fix_the_places(folder):
    names = ["sun", "lake", "road"]
    assert columns(tagged(folder, ["road sun", ""], classes=names))["label"] == [[1, 0, 1], [0] * 3]
    assert columns(tagged(folder, ["2 0"], classes=names))["label"] == [[1, 0, 1]]
    assert columns(tagged(folder, [""], classes=names))["label"] == [[0, 0, 0]]
    assert tagged(folder, ["7000000 5"], classes="own").classes == ["5", "7000000"]
    assert tagged(folder, ["a; b"], classes="own").classes == ["a;", "b"]
    assert tagged(folder, ["10 01"]).classes == ["01", "10"]


@pytest.mark.parametrize(("train", "test"), [(["a b", "c"], ["c"]), (["0 1", "2"], ["0"])])
def test_a_test_set_takes_the_classes_of_its_training_set(folder, train, test):
    classes = tagged(folder, train, "train.csv").classes
    data = tagged(folder, test, "test.csv")
    assert data.classes == classes
    assert columns(data)["label"] == [[name == test[0] for name in classes]]


def test_a_list_without_a_header_may_have_tags(folder):
    data = fl.manifest(write(folder, "train/7.jpg 2 1", "train/007.jpg"), label_delim=" ")
    assert columns(data)["label"] == [[0, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["sun", "Sun road"], {}, r"m\.csv, line 3: .*spellings"),
        (["sun", "NA"], {}, "line 3: .*'NA'"),
        (["1 2", "NA"], {}, "line 3: the label 'NA' is not a whole number"),
        (["0.2 0.8"], {}, "line 2: the label '0.2' is not a whole number"),
        (["1", "7000000"], {}, "line 3: the label '7000000' is too large"),
        (["1 2", "-1"], {}, "line 3: the label '-1' is negative"),
        (["1 2", "03"], {}, "line 3: the label '03' is not written as the others"),
        (["a, b", "b"], {}, "line 2: the label 'a,' ends with a separator; pass label_delim=\",\""),
        (["1 | 2"], {}, r"line 2: the label '\|' ends with a separator"),
        (["0 1 0", "1 1 0"], {}, "look like a vector"),
        (["sun", "road", "sun road"], {"label_delim": ","}, "line 4: .*several tags"),
        (["sun", "road", "sun road"], {"label_delim": None}, "line 4: .*label_delim"),
        (["sun", "sun lake"], {"classes": ["sun"]}, "line 3: the label 'lake' is not among"),
        (["", ""], {}, "no row has a label"),
        (["sun"], {"label_delim": ""}, "label_delim takes"),
    ],
)
def test_doubtful_tags_are_refused(folder, cells, options, message):
    with pytest.raises(ValueError, match=message):
        tagged(folder, cells, **options)


def test_columns_of_zeros_and_ones_are_the_classes(folder):
    file = write(folder, "id;sun;age;road", "7;1;30;FALSE", "007;0,25;40;1.0")
    data = fl.manifest(file, TEMPLATE, ["road", "sun"])
    assert data.classes == fl.manifest(file, TEMPLATE, data.classes, classes=data.classes).classes
    assert data.classes == ["road", "sun"]
    assert columns(data.keep("label", "age")) == {"label": [[0, 1], [1, 0.25]], "age": [30, 40]}
    for cell in ("", "2", "-1", "NaN", "yes"):
        with pytest.raises(ValueError, match=rf"m\.csv, line 3: the label 'b' is '{cell}'"):
            fl.manifest(write(folder, "id,a,b", "7,0,1", f"007,1,{cell}"), TEMPLATE, ["a", "b"])
    with pytest.raises(ValueError, match="there is no column 'c'"):
        fl.manifest(folder / "m.csv", TEMPLATE, ["a", "c"])
    with pytest.raises(ValueError, match="leave out classes"):
        fl.manifest(folder / "m.csv", TEMPLATE, ["a", "b"], classes=["b", "a"])


def test_a_state_knows_the_labels_but_not_their_order_in_a_row(folder):
    def loader(*cells):
        return fl.Loader(tagged(folder, cells).batch(1), seed=0)

    state = loader("sun road", "sun").state_dict()
    loader("road sun", "sun").load_state_dict(state)
    with pytest.raises(ValueError, match="data"):
        loader("sun road", "road").load_state_dict(state)


# ---- DataFrames ----


@pytest.fixture(
    params=[
        "pyarrow",
        pytest.param("pandas", marks=pytest.mark.frameworks),
        pytest.param("polars", marks=pytest.mark.frameworks),
    ]
)
def frame(request):
    if request.param == "pyarrow":
        return lambda **columns: pa.table(columns)
    return lambda **columns: (pd if request.param == "pandas" else pl).DataFrame(columns)


@pytest.mark.filterwarnings("error")
def test_a_frame_keeps_its_types_and_survives_a_pickle(folder, frame, monkeypatch):
    own = {"id": IDS, "code": ["1", "2", "3", "4"], "age": [3, 4, 5, 6], "ok": [True, False] * 2}
    own |= {"note": ["a", None, "", "d"], "box": [[1, 2], [3], [4], [5]]}
    own |= {"pair": [{"a": 0.5, "b": 2**60 + 1}] * 4}
    when = {"day": [datetime.date(2024, 1, 2)] * 4, "fee": [decimal.Decimal("1.50")] * 4}
    monkeypatch.chdir(folder)
    data = fl.manifest(frame(**own, **when, kind=["b", "a", "b", "c"]), TEMPLATE, "kind")
    monkeypatch.chdir("/")
    got = columns(pickle.loads(pickle.dumps(data.cache(store="memory"))))
    got["box"] = [box.tolist() for box in got["box"]]
    texts = {"day": ["2024-01-02"] * 4, "fee": ["1.50"] * 4}
    assert got == {"image": IMAGES, "label": [1, 0, 1, 2], **own, **texts}
    assert data.classes == ["a", "b", "c"]


def test_a_frame_has_several_labels_in_any_form(folder, frame):
    ones = dict(zip(["farm", "road", "sun"], np.array(VECTORS).T, strict=True))
    table = frame(id=IDS, lists=TAGS, text=[" ".join(tags) or None for tags in TAGS], **ones)
    for options in (
        {"label": "lists"},
        {"label": "text", "label_delim": " "},
        {"label": list(ones)},
    ):
        data = fl.manifest(table, TEMPLATE, root=folder, **options)
        assert (data.classes, columns(data)["label"]) == (list(ones), VECTORS)
    numbers = fl.manifest(frame(id=[7, 7], label=[[2, 0], [1]]), "train/{id:03d}.jpg", root=folder)
    assert columns(numbers) == {
        "image": IMAGES[:1] * 2,
        "label": [[1, 0, 1], [0, 1, 0]],
        "id": [7, 7],
    }


@pytest.mark.parametrize("labels", [[3, 1], [3.0, 1.0], [0.1, 1e-300], [2**62 + 1, -1]])
def test_a_frames_numbers_stay_as_they_are(folder, frame, labels):
    data = fl.manifest(frame(path=["train/7.jpg"] * 2, label=labels), root=folder)
    assert repr(columns(data)["label"]) == repr(labels)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": ["7", None], "label": [0, 1]}, "the DataFrame, row at position 1: 'id' is empty"),
        ({"id": ["7", "7"], "label": [0.0, np.nan]}, "row at position 1: the label is empty"),
        ({"id": ["7", "7"], "label": [["a"], ["b", None]]}, "position 1: the label is empty"),
        ({"id": ["7", "7"], "label": [[0, 1], [1, 0]]}, "look like a vector"),
        ({"id": [["7"]], "label": [0]}, "position 0: id is list<text>"),
        ({"id": ["7\0"], "label": [0]}, "position 0: id has a zero byte"),
        ({"id": ["7"]}, "the DataFrame: there is no column 'label' among 'id'"),
        ({"id": [], "label": []}, "the DataFrame has no rows"),
    ],
)
def test_a_bad_frame_is_refused_with_its_row(folder, frame, table, message):
    with pytest.raises(ValueError, match=message):
        fl.manifest(frame(**table), TEMPLATE, root=folder)


def test_two_frames_of_one_folder_must_agree_on_their_labels(folder, frame):
    train = fl.manifest(frame(id=IDS[:3], label=["a", "b", "c"]), TEMPLATE, root=folder)
    held_out = frame(id=IDS[:1], label=["c"])
    with pytest.raises(ValueError, match=r"'c' would be label 0 here.*classes=train\.classes"):
        fl.manifest(held_out, TEMPLATE, root=folder)
    assert fl.manifest(held_out, TEMPLATE, root=folder, classes=train.classes)[0]["label"] == 2


@pytest.mark.frameworks
def test_pandas_rows_go_by_position_and_later_edits_do_not_count(folder):
    kinds = pd.Categorical(["low", "high", "mid", "low"], ["low", "mid", "high"])
    table = pd.DataFrame(
        {"id": IDS, "label": kinds, "age": [1, 2, 3, 4], "odd": [1, "x", None, 2.5]}
    )
    table = table.iloc[[3, 1]].set_index("id")
    data = fl.manifest(table, TEMPLATE, root=folder)
    table.iloc[0, 1] = 99
    assert data.classes == ["low", "mid", "high"]
    assert columns(data) == {
        "image": [IMAGES[3], IMAGES[1]],
        "label": [0, 2],
        "id": ["a b", "7"],
        "age": [4, 2],
        "odd": ["2.5", "x"],
    }


@pytest.mark.frameworks
def test_labels_equal_those_of_scikit_learn_and_pandas(folder):
    rng = np.random.default_rng(0)
    names = ["Éa", "b", "zeta", "Alpha", "c_9", "c_10", "猫"]
    tags = [rng.choice(names, rng.integers(4), replace=False).tolist() for _ in range(200)]
    table = pd.DataFrame({"id": "7", "lists": tags, "text": ["|".join(row) for row in tags]})
    table.to_csv(folder / "m.csv", index=False)
    binarizer = preprocessing.MultiLabelBinarizer()
    wanted = binarizer.fit_transform(tags).tolist()
    dummies = table["text"].str.get_dummies("|").drop(columns="", errors="ignore")
    for data in (
        fl.manifest(table, TEMPLATE, "lists", folder),
        fl.manifest(table.join(dummies), TEMPLATE, dummies.columns, folder),
        fl.manifest(pd.read_csv(folder / "m.csv"), TEMPLATE, "text", folder, label_delim="|"),
        fl.manifest(folder / "m.csv", TEMPLATE, "text", label_delim="|"),
        fl.manifest(folder / "m.csv", TEMPLATE, "lists", label_delim=","),
    ):
        assert (data.classes, columns(data)["label"]) == (list(binarizer.classes_), wanted)


def test_the_example_validates_each_row_once(tmp_path, capsys):
    (tmp_path / "train").mkdir()
    for row in range(12):
        (tmp_path / f"train/{row:03}.jpg").write_bytes(encoded(noise(16, 16, row)))
    rows = [f"{row:03},p{row // 2},{'mass nodule' if row % 2 else 'mass'}" for row in range(12)]
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/kaggle_folds.py"))
    example["main"](write(tmp_path, "id,patient,tags", *rows), 3)
    folds = [f"fold {number}: trained on 8 rows, validated on 4" for number in range(3)]
    assert capsys.readouterr().out.splitlines() == [*folds, "mass: 1.00", "nodule: 0.50"]
