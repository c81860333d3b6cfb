"""split and folds: by class, by group and by key."""

import json
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from frameworks import optional
from pipelines import ids, write_folder

import feedline as fl
from feedline import ops

model_selection = optional("sklearn.model_selection")


def rows(data):
    return ids(fl.Loader(data.batch(4096), threads=0)) if data else []


def part_of_each(parts):
    """Also checks that each row is in one part."""
    found = {row: number for number, part in enumerate(parts) for row in rows(part)}
    assert sorted(found) == list(range(sum(map(len, parts))))
    return np.array([found[row] for row in range(len(found))])


def fold_of_each(folds):
    found = part_of_each([validation for _, validation in folds])
    for number, (train, _) in enumerate(folds):
        assert rows(train) == np.flatnonzero(found != number).tolist()
    return found


def patients(seed, count=1500, groups=120):
    """Groups of very different sizes, whose rows tend to share a class. One class is rare."""
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(size=groups)
    group = rng.choice(groups, count, p=weights / weights.sum())
    shares = [0.6, 0.25, 0.1, 0.05]
    usual = rng.choice(4, groups, p=shares)[group]
    return np.where(rng.random(count) < 0.7, usual, rng.choice(4, count, p=shares)), group


def class_error(part, label, shares):
    """The mean distance of a part's share of a class from the share that it should have."""
    counts = np.array(
        [np.bincount(label[part == each], minlength=4) for each in range(len(shares))]
    )
    return np.abs(counts / counts.sum(axis=0) - np.array(shares)[:, None]).mean()


def keeps_groups(part, group):
    return len(set(zip(group, part, strict=True))) == len(set(group))


# ---- Folds ----


@pytest.mark.parametrize(("count", "n_splits"), [(2, 2), (23, 5), (101, 7)])
@pytest.mark.parametrize("stratify", [None, "label"])
def test_folds_differ_by_at_most_one_row_in_all_and_in_each_class(count, n_splits, stratify):
    label = np.random.default_rng(count).geometric(0.3, count)
    fold = fold_of_each(fl.arrays(label=label).folds(n_splits, stratify=stratify))
    for chosen in [fold, *(fold[label == each] for each in set(label) if stratify)]:
        assert np.ptp(np.bincount(chosen, minlength=n_splits)) <= 1


@pytest.mark.parametrize(
    "options", [{}, {"stratify": "label"}, {"groups": "group"}, {"key": "group"}]
)
def test_folds_follow_from_the_seed_and_survive_a_pickle(options):
    label, group = patients(0, 300, 60)
    data = fl.arrays(label=label, group=group)
    folds = data.folds(3, **options)
    fold = fold_of_each(folds)
    assert (fold == fold_of_each(pickle.loads(pickle.dumps(folds)))).all()
    # Other rows lie together, and not just in a fold of another number.
    assert len(set(zip(fold, fold_of_each(data.folds(3, 1, **options)), strict=True))) == 9


# ---- Groups ----


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shares", [[0.2] * 5, [0.8, 0.2], [0.7, 0, 0.2, 0.1]])
def test_groups_stay_whole_and_parts_get_their_shares(seed, shares):
    label, group = patients(seed, 5000, 1000)  # no group holds a part's whole share of a class
    data = fl.arrays(label=label, group=group)
    for stratify in (None, "label"):
        part = part_of_each(data.split(shares, seed, stratify, groups="group"))
        assert keeps_groups(part, group)
        assert np.bincount(part) / len(part) == pytest.approx(shares, abs=0.01)
    assert class_error(part, label, shares) < 0.005


def test_each_part_gets_a_group_or_the_call_is_refused():
    data = fl.arrays(site=["a"] * 50 + ["b"] * 40 + ["c"] * 30)
    assert sorted(map(len, data.split([0.98, 0.01, 0.01], groups="site"))) == [30, 40, 50]
    with pytest.raises(ValueError, match="folds: 'site' has 3 different values, too few for 4"):
        data.folds(4, groups="site")


def test_classes_too_small_to_share_leave_the_parts_their_sizes():
    data = fl.arrays(label=np.arange(1000) // 2, group=np.arange(1000) // 2)
    assert len(data.split([0.8, 0.2], stratify="label", groups="group")[1]) == pytest.approx(
        200, abs=10
    )


@pytest.mark.parametrize("groups", [None, "group"])
def test_each_fold_gets_its_share_of_every_label_of_a_vector(groups):
    rng = np.random.default_rng(0)
    label = (rng.random((1000, 12)) < np.geomspace(0.5, 0.005, 12)).astype(np.float32)
    data = fl.arrays(label=label, group=np.arange(1000) // 3)
    fold = fold_of_each(data.folds(5, stratify="label", groups=groups))
    counts = np.array([label[fold == each].sum(axis=0) for each in range(5)])
    assert (np.ptp(counts, axis=0) <= 2 + 0.03 * counts.mean(axis=0)).all()
    assert np.ptp(np.bincount(fold)) <= 6
    assert groups is None or keeps_groups(fold, np.arange(1000) // 3)


@pytest.mark.frameworks
def test_groups_are_balanced_as_well_as_by_scikit_learn():
    errors, spreads = Counter(), Counter()
    for seed in range(10):
        label, group = patients(seed)
        data = fl.arrays(label=label, group=group)
        for stratify, peer in (
            (None, model_selection.GroupKFold(5)),
            ("label", model_selection.StratifiedGroupKFold(5)),
        ):
            theirs = np.zeros(len(label), int)
            for number, (_, validation) in enumerate(peer.split(label, label, group)):
                theirs[validation] = number
            ours = fold_of_each(data.folds(5, seed, stratify, groups="group"))
            for name, fold in (("ours", ours), ("theirs", theirs)):
                errors[name] += class_error(fold, label, [0.2] * 5) if stratify else 0
                spreads[name] += np.ptp(np.bincount(fold))
    assert errors["ours"] <= errors["theirs"]
    assert spreads["ours"] <= spreads["theirs"]


# ---- Keys ----


def test_a_row_keeps_its_part_when_rows_come_go_and_move():
    keys = np.array(
        [f"user {number}" for number in np.random.default_rng(0).integers(0, 3000, 6000)]
    )
    shares = [0.7, 0.2, 0.1]
    whole = part_of_each(fl.arrays(user=keys).split(shares, key="user"))
    assert keeps_groups(whole, keys)
    assert np.bincount(whole) / len(whole) == pytest.approx(shares, abs=0.03)
    chosen = np.random.default_rng(1).permutation(6000)[:500]
    assert (
        part_of_each(fl.arrays(user=keys[chosen]).split(shares, key="user")) == whole[chosen]
    ).all()
    larger = part_of_each(fl.arrays(user=keys).split([0.6, 0.4], key="user"))
    assert (larger[whole > 0] == 1).all()


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32", "float64", "U3", "S3"])
def test_a_key_counts_as_its_text(dtype):
    numbers = np.arange(-50, 50)
    wanted = fold_of_each(fl.arrays(id=[str(number) for number in numbers]).folds(key="id"))
    assert (fold_of_each(fl.arrays(id=numbers.astype(dtype)).folds(key="id")) == wanted).all()


@pytest.mark.filterwarnings("ignore:.*stays text")
@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{},0", "{:e}", " {}", "{:_}"])
@pytest.mark.parametrize("added", ["5", "P100", "007", str(2**70)])
def test_a_new_key_moves_no_row_of_a_file(tmp_path, spelling, added):
    numbers = np.arange(970, 1030)
    keys = [*(spelling.format(number).replace("_", "'") for number in numbers), added]
    (tmp_path / "t.csv").write_text("\n".join(["path;id", *(f"a.jpg;{key}" for key in keys)]))
    (tmp_path / "a.jpg").touch()
    wanted = fold_of_each(fl.arrays(id=numbers).folds(key="id"))
    for data in (fl.manifest(tmp_path / "t.csv", label=None), fl.arrays(id=keys)):
        assert (fold_of_each(data.folds(key="id"))[:-1] == wanted).all()


def test_a_new_class_moves_no_row(tmp_path):
    people = [f"p{number}" for number in range(40)]
    (tmp_path / "a.jpg").touch()
    wanted = fold_of_each(fl.arrays(id=people).folds(key="id"))
    for labels in (people, [*people, "ann"]):
        data = fl.manifest(
            pa.table({"label": labels, "path": ["a.jpg"] * len(labels)}),
            root=tmp_path,
            classes="own",
        )
        assert (fold_of_each(data.folds(key="label"))[:40] == wanted).all()


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_results_of_one_row_stay_together(is_nested):
    data = fl.arrays(i=np.arange(60)).select(range(5, 60)).flat_map(lambda s: [s] * (s["i"] % 4))
    data = data.flat_map(lambda s: [s, s], count=2) if is_nested else data
    origins = np.array([data[row]["i"] for row in range(len(data))])
    parts = part_of_each(data.split([0.7, 0.3]))
    assert keeps_groups(parts, origins)
    assert keeps_groups(fold_of_each(data.folds(3)), origins)
    assert parts.mean() == pytest.approx(0.3, abs=0.04)
    with pytest.raises(ValueError, match="cannot meet exact counts"):
        data.split([len(data) - 1, 1])
    with pytest.raises(ValueError, match="1 such rows are too few for 2 parts"):
        data.select([0]).split([0.5, 0.5])


@pytest.mark.filterwarnings("ignore:.*is empty")
def test_the_parts_of_a_release_never_change():
    """Saved states hold these rows, and users rely on a key's part from year to year."""
    label, group = np.arange(24) % 3, np.arange(24) ** 2 // 40
    keys = [*map(str, range(20)), "007", "é猫", "True", "x" * 100]
    data = fl.arrays(label=label, group=group, key=keys, tags=np.eye(3, dtype=bool)[label])

    def digits(found):
        return "".join(map(str, found))

    found = [
        digits(fold_of_each(data.folds(10, key="key"))),
        digits(fold_of_each(data.folds(10, 2**64 - 1, key="key"))),
        digits(part_of_each(data.split([0.6, 0.3, 0.1], 1, key="key"))),
        digits(fold_of_each(data.folds(5))),
        digits(fold_of_each(data.folds(5, 1, "label"))),
        digits(fold_of_each(data.folds(3, 2, groups="group"))),
        digits(fold_of_each(data.folds(4, 3, "tags"))),
        digits(part_of_each(data.split([0.7, 0.3], 4, "label", groups="group"))),
    ]
    assert found == [
        "455620505235696927421436",
        "643646834031718322954313",
        "000021210010122100010000",
        "214311022113220304404303",
        "141410224332311003022403",
        "111111100002222022100202",
        "330023313122012101201230",
        "000000011000011100100100",
    ]


def test_files_are_split_by_name_without_being_read(tmp_path):
    data = fl.image_folder(write_folder(tmp_path, 20)).map(ops.file_name(part="name"))
    away = tmp_path.rename(tmp_path.with_name(tmp_path.name + " away"))
    parts = data.split([0.5, 0.5], key="name")
    away.rename(tmp_path)
    wanted = fl.arrays(name=[f"{row:04}.jpg" for row in range(20)]).split([0.5, 0.5], key="name")
    assert list(map(rows, parts)) == list(map(rows, wanted))


# ---- Any table ----


@pytest.mark.parametrize("options", [{"stratify": "label", "groups": "group"}, {"key": "group"}])
def test_every_kind_of_table_gives_the_same_folds(tmp_path, options):
    label, group = patients(0, 200, 30)
    table = {"path": ["a.jpg"] * 200, "label": label.tolist(), "group": group.tolist()}
    lines = list(zip(*table.values(), strict=True))
    (tmp_path / "a.jpg").touch()
    (tmp_path / "t.csv").write_text("\n".join(",".join(map(str, row)) for row in [table, *lines]))
    records = (json.dumps(dict(zip(table, row, strict=True))) for row in lines)
    (tmp_path / "t.jsonl").write_text("\n".join(records))
    pq.write_table(pa.table(table), tmp_path / "t.parquet", row_group_size=64)
    arrays = fl.arrays(label=label, group=group)
    wanted = fold_of_each(arrays.folds(3, **options))
    for data in (
        fl.manifest(tmp_path / "t.csv"),
        fl.manifest(pa.table(table), root=tmp_path),
        fl.lines(tmp_path / "t.jsonl"),
        fl.lines(tmp_path / "t.jsonl"),  # from the cache
        fl.parquet(tmp_path / "t.parquet"),
        fl.arrow(pa.table(table)),
    ):
        assert (fold_of_each(data.folds(3, **options)) == wanted).all()


@pytest.mark.parametrize("option", ["groups", "key"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", ""], "'id' is missing"),
        (np.array([1, np.nan]), "'id' is missing"),
        (pa.array([1, None]), "'id' is missing"),
        (np.array([1, 2.5]), r"'id' is 2\.5, which may have been rounded"),
        (np.array([1, 2.0**60]), "may have been rounded"),
    ],
)
def test_a_row_without_a_key_is_named(option, values, message):
    with pytest.raises(fl.SampleError, match=rf"sample 1\b.*{message}"):
        fl.arrays(id=values).split([0.5, 0.5], **{option: "id"})


def test_a_null_in_parquet_is_named_with_its_file_and_row(tmp_path):
    pq.write_table(pa.table({"id": ["a", "b", None]}), tmp_path / "t.parquet")
    with pytest.raises(fl.SampleError, match=r"folds: sample 2 \(.*t\.parquet.*'id' is missing"):
        fl.parquet(tmp_path / "t.parquet").folds(2, key="id")


def test_wrong_calls_are_refused():
    data = fl.arrays(id=np.arange(4), label=np.arange(4), pair=np.full((4, 2), 2))
    for call, message in [
        (lambda: data.folds(5), "no more than the 4 rows"),
        (lambda: data.folds(1), "n_splits"),
        (lambda: data.folds(2, key="id", stratify="label"), "leave out stratify"),
        (lambda: data.folds(2, groups="absent"), "there is no field 'absent'"),
        (lambda: data.folds(2, groups=np.arange(4)), "the name of a field"),
        (lambda: data.folds(2, key="pair"), r"'pair' is int64\[2\]"),
        (lambda: data.folds(2, stratify="pair"), "a vector of 0 and 1, but 'pair' has 2"),
        (lambda: data.split([3, 1], key="id"), "cannot meet exact counts"),
        (lambda: data.shuffle().folds(2), "folds: the dataset has an order"),
        (lambda: data.map(dict).folds(2, key="id"), "put this call before map"),
    ]:
        with pytest.raises((ValueError, TypeError, fl.SampleError), match=message):
            call()
