"""filter and mix on tables."""

import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from pipelines import contents, ids, numbers, write_folder

import feedline as fl
from feedline import ops


def test_a_filter_runs_once_and_counts_what_it_drops():
    calls = []
    data = numbers(100).filter(lambda sample: calls.append(1) or sample["label"] == 1)
    loader = fl.Loader(pickle.loads(pickle.dumps(data)).shuffle().batch(8))
    assert sorted(ids(loader)) == sorted(ids(loader)) == list(range(1, 100, 3))
    assert (len(data), len(calls), loader.stats()["filtered"]) == (33, 100, 67)
    assert "dropped 67 rows" in data.explain()


def test_a_filter_after_a_python_step_sees_each_row_once():
    seen = []
    data = numbers(700).map(lambda sample: {"y": sample["x"] * 2})
    kept = data.filter(lambda sample: seen.append(int(sample["__id__"])) or sample["y"] > 1000)
    assert (sorted(seen), ids(fl.Loader(kept.batch(64)))) == (
        list(range(700)),
        list(range(501, 700)),
    )


def test_a_filter_reads_files_only_if_it_looks_at_them(tmp_path):
    data = fl.image_folder(write_folder(tmp_path, 21))
    pngs = [6, 13, 20]
    assert [s["__id__"] for s in data.filter(lambda s: s["image"].startswith(b"\x89PNG"))] == pngs
    assert len(data.filter(lambda s: len(s.get("image", b"")) > 0)) == 21
    assert len(data.filter(lambda s: "image" in dict(s))) == 21
    for path in tmp_path.glob("*/*"):
        path.unlink()
    assert len(data.filter(lambda s: s["label"] == 2)) == 7


def test_a_sample_that_cannot_be_made_is_left_to_on_error(tmp_path):
    data = fl.image_folder(write_folder(tmp_path, 12, corrupt={0, 5})).map(ops.decode_image())
    with pytest.warns(UserWarning, match="2 samples could not be made"):
        tall = data.filter(lambda s: s["image"].shape[0] > 70).keep("label").batch(4)
    assert ids(fl.Loader(tall, on_error="skip")) == [r for r in range(6, 12) if r * 7 % 60 > 30]
    with pytest.raises(fl.SampleError, match="0000.jpg"):
        list(fl.Loader(tall))


@pytest.mark.parametrize("window", [None, 10])
def test_a_filter_comes_before_the_shuffle_wherever_it_is_written(window):
    def odd(sample):
        return sample["x"] % 2

    early, late = numbers(90).filter(odd).shuffle(window), numbers(90).shuffle(window).filter(odd)
    assert ids(fl.Loader(early.batch(9), seed=0)) == ids(fl.Loader(late.batch(9), seed=0))


def test_filters_that_cannot_work_say_why(tmp_path):
    images = fl.image_folder(write_folder(tmp_path, 3)).map(ops.decode_image())
    with pytest.raises(ValueError, match="cannot follow random_crop"):
        images.map(ops.random_crop(8)).filter(bool)
    with pytest.raises(ValueError, match="cannot follow <lambda>"):
        numbers(3).map(lambda sample, rng: sample).filter(bool)
    with pytest.raises(ValueError, match="gets no rng"):
        numbers(3).filter(lambda sample, rng: True)
    for data in (numbers(3), images):
        with pytest.raises(fl.SampleError, match="it returned NoneType"):
            data.filter(lambda sample: None)
        with pytest.raises(fl.SampleError, match="sample 0") as caught:
            data.filter(lambda sample: sample["lable"])
        assert isinstance(caught.value.__cause__, KeyError)


def parts():
    return [
        fl.arrays(x=np.arange(first, first + rows))
        for first, rows in ((0, 900), (1000, 7), (2000, 93))
    ]


def test_a_mix_gives_each_source_its_share_and_names_it():
    data = fl.mix(parts(), [0.5, 0.3, 0.2])
    assert (len(data), data[901]["x"]) == (1000, 1001)
    batches = list(fl.Loader(pickle.loads(pickle.dumps(data)).shuffle().batch(160)))
    for batch in batches:
        assert (batch["__source__"] == batch["x"] // 1000).all()
        shares = np.bincount(batch["__source__"]) / len(batch["x"])
        assert np.abs(shares - [0.5, 0.3, 0.2]).max() < 0.03
    counts = Counter(int(x) for batch in batches for x in batch["x"])
    assert Counter(x // 1000 for x in counts.elements()) == {0: 500, 1: 300, 2: 200}
    assert {counts[x] for x in range(1000, 1007)} == {42, 43}


def test_a_source_goes_on_where_the_last_epoch_left_it():
    loader = fl.Loader(fl.mix(parts()[:2], [3, 1], num_samples=400).batch(50))
    first, second = ([row for _ in range(3) for row in ids(loader) if row < 900] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(900))
    assert first != second


def test_a_mix_resumes_on_another_world_size():
    data = fl.mix(parts(), [1, 1, 2], num_samples=240)
    whole, first = fl.Loader(data.batch(12), seed=0), fl.Loader(data.batch(12), seed=0)
    list(islice(first, 7))
    ranks = [fl.Loader(data.batch(4), seed=0, rank=r, world_size=3) for r in range(3)]
    for loader in ranks:
        loader.load_state_dict(first.state_dict())
    assert ids(b for step in zip(*ranks, strict=True) for b in step) == ids(whole)[84:]
    with pytest.raises(ValueError, match="another dataset"):
        fl.Loader(fl.mix(parts(), [1, 2, 1], 240), seed=0).load_state_dict(first.state_dict())


def test_the_source_outlasts_steps_on_batches():
    data = fl.mix(parts()).batch(30)
    stepped = data.map(lambda batch: {"x": batch["x"]}).keep("x", "__source__")
    assert contents(fl.Loader(stepped, seed=0)) == contents(fl.Loader(data, seed=0))
    assert set(fl.Loader(data, seed=0, as_tuple=("__source__",)).peek()[0]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: fl.mix(parts(), [1, 2]), "2 weights for 3 datasets"),
        (lambda: fl.mix(parts(), [1, -1, 1]), "weight 1 is -1"),
        (lambda: fl.mix(parts(), [0, 0, 0]), "weight above zero"),
        (lambda: fl.mix([numbers(0), numbers(3)]), "part 0 is empty"),
        (lambda: fl.mix([numbers(3), parts()[0]]), "mix: only some of the parts have the field"),
        (lambda: fl.mix([numbers(3).shuffle(2), numbers(3)]), "stream=True"),
        (lambda: fl.mix([numbers(3).batch(2)]), "before batch"),
    ],
)
def test_mixes_that_cannot_work_say_why(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()
