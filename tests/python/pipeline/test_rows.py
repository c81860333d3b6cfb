"""Choosing and joining rows and fields, and looking at a dataset."""

import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pipelines import MEAN, STD, contents, ids, noise, numbers, training, write_folder

import feedline as fl
from feedline import ops


def column(data, name="x"):
    return [data[row][name] for row in range(len(data))]


def test_select_keeps_the_ids_of_the_source():
    data = numbers(10).select([7, 2, 2, -1]).select(np.array([True, True, False, True]))
    assert column(data) == column(data, "__id__") == ids(fl.Loader(data.batch(2))) == [7, 2, 9]
    assert len(numbers(10).select([])) == 0


def test_concat_offsets_ids_and_keeps_each_parts_steps():
    negated = numbers(3).map(lambda sample: sample | {"x": -sample["x"]})
    data = fl.concat(numbers(4).select([3, 1]), numbers(0), fl.concat([negated, numbers(2)]))
    (batch,) = fl.Loader(data.batch(10))
    assert batch["x"].tolist() == [3, 1, 0, -1, -2, 0, 1]
    assert batch["__id__"].tolist() == [3, 1, 4, 5, 6, 7, 8]


def test_concat_of_other_sizes_can_be_resized_afterwards():
    data = fl.concat(fl.arrays(image=noise(8, 8)[None]), fl.arrays(image=noise(9, 5)[None]))
    assert fl.Loader(data.map(ops.resize((4, 4))).batch(2)).peek()["image"].shape == (2, 4, 4, 3)


def test_concat_refuses_labels_that_mean_other_classes(tmp_path):
    whole, part = write_folder(tmp_path / "whole", 3), write_folder(tmp_path / "part", 3)
    (part / "class0" / "0000.jpg").unlink()
    (part / "class0").rmdir()
    train = fl.image_folder(whole)
    with pytest.raises(ValueError, match="label 0 is 'class0' in one part and 'class1'.*classes="):
        fl.concat(train, fl.image_folder(part, classes="own"))
    both = fl.concat(train, fl.image_folder(part, classes=train.classes))
    assert (both.classes, column(both, "label")) == (train.classes, [0, 1, 2, 1, 2])


@pytest.mark.filterwarnings("ignore:split")
@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=6),
    st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any),
    st.integers(0, 9),
)
def test_a_stratified_split_shares_every_class(class_sizes, weights, seed):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    fractions = np.array(weights) / sum(weights)
    parts = fl.arrays(label=labels).split(fractions, seed=seed, stratify="label")
    rows = [column(part, "__id__") for part in parts]
    assert sorted(row for part in rows for row in part) == list(range(len(labels)))
    for part, fraction in zip(rows, fractions, strict=True):
        assert abs(len(part) - fraction * len(labels)) <= 1
        counts = Counter(labels[part].tolist())
        for label, size in enumerate(class_sizes):
            assert abs(counts[label] - size * len(part) / len(labels)) < 2


def test_a_split_depends_on_its_seed_alone():
    train, held_out = numbers(100).split([0.8, 0.2], seed=1)
    assert (len(train), len(held_out)) == (80, 20)
    assert column(numbers(100).split([80, 20], seed=1)[1]) == column(held_out)
    assert column(numbers(100).split([0.8, 0.2], seed=2)[1]) != column(held_out)


def test_rename_and_keep():
    assert numbers(5).rename(x="label", label="x")[4] == {"label": 4, "x": 1, "__id__": 4}
    assert numbers(5).rename({"x": "y"}).keep("y")[-1] == {"y": 4, "__id__": 4}


def test_a_dropped_field_is_not_read(tmp_path):
    data = fl.image_folder(write_folder(tmp_path, 3)).keep("label")
    for path in tmp_path.glob("*/*"):
        path.unlink()
    assert fl.Loader(data.batch(3)).peek()["label"].tolist() == [0, 1, 2]


def add_noise(sample, rng):
    return sample | {"noise": rng.random()}


def drop_label(batch):
    return {name: value for name, value in batch.items() if name != "label"}


def test_a_dataset_is_immutable_and_picklable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "images", 12)
    source = fl.image_folder("images")
    parts = source.split([0.5, 0.5], seed=4, stratify="label")
    data = training(fl.concat(parts[1], source.select([0, 3]))).map(add_noise)
    data = data.weighted(range(8), 20).batch(3, drop_last=True).map(drop_label).rename(noise="n")
    monkeypatch.chdir("/")
    copy = pickle.loads(pickle.dumps(data))
    assert contents(fl.Loader(copy, seed=0)) == contents(fl.Loader(data, seed=0))
    assert (len(source), len(copy)) == (12, 20)
    assert isinstance(source[0]["image"], bytes)


def test_a_pickle_is_refused_once_the_rows_have_changed(tmp_path):
    pickled = pickle.dumps(fl.image_folder(write_folder(tmp_path, 6)).split([0.5, 0.5])[1])
    (tmp_path / "class0" / "new.jpg").touch()
    with pytest.raises(ValueError, match="has changed since.*image_folder.*7 rows"):
        pickle.loads(pickled)


def test_a_mapped_array_is_pickled_by_its_file(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100_000))
    pickled = pickle.dumps(fl.arrays(x=np.load(tmp_path / "x.npy", mmap_mode="r")[500:]))
    assert len(pickled) < 1000
    assert pickle.loads(pickled)[7]["x"] == 507


def test_indexing_ignores_the_order_and_has_bounds():
    data = numbers(3).shuffle()
    assert column(data) == [sample["x"] for sample in numbers(3)] == [0, 1, 2]
    with pytest.raises(TypeError, match="iterate over fl.Loader"):
        iter(data)
    with pytest.raises(IndexError):
        data[-4]
    with pytest.raises(TypeError, match="before batch"):
        data.batch(2)[0]


def test_explain_gives_types_fusion_and_python_steps(tmp_path):
    data = training(fl.image_folder(write_folder(tmp_path, 3)).shuffle()).map(add_noise).batch(2)
    text = data.explain()
    fused = text[text.index("fused") : text.index("image: float32[3, 24, 24], label: int64")]
    for name in ("decode_image", "random_resized_crop", "random_horizontal_flip", "normalize"):
        assert name in fused
    assert "image: bytes" in text
    assert "add_noise: Python" in text
    assert "shuffle" in text


@pytest.mark.parametrize(
    ("step", "brightness"),
    [
        (ops.normalize(MEAN, STD), (1, 0.6, 0.1)),
        (ops.to_tensor(layout="hwc"), (1, 0.6, 0.1)),
        (ops.normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.1)), 1),
    ],
)
def test_show_undoes_the_normalization(tmp_path, step, brightness):
    images = (np.stack([noise(30, 20, seed) for seed in range(4)]) * brightness).astype(np.uint8)
    data = fl.arrays(image=images).map(step).batch(4)
    grid = fl.show(fl.Loader(data).peek(), tmp_path / "batch.png")
    assert np.array_equal(np.asarray(Image.open(tmp_path / "batch.png")), grid)
    assert np.array_equal(grid[:30, :20], images[0])
    assert np.array_equal(grid[-30:, -20:], images[3])
