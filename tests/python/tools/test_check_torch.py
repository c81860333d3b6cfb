"""fl.check on PyTorch's datasets and loaders: each planted fault is named, and nothing else."""

import json
import random

import checked_datasets as sets
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data as stock
from torchvision import datasets, transforms

import feedline as fl
import feedline.torch

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def loader(dataset, workers=2, kind=stock.DataLoader, **options):
    return kind(dataset, **{"batch_size": 4, "num_workers": workers} | options)


def codes(report):
    assert sets.SECRET not in str(report) + json.dumps(report.to_dict())
    assert all(found.advice for found in report.findings)
    return sorted({found.code for found in report.findings})


def ranked(dataset):
    return stock.DistributedSampler(dataset, num_replicas=3, rank=1)


HEALTHY = {
    "a dataset alone": sets.Plain,
    "equal samples": lambda: loader(sets.Equal(), 0, shuffle=True),
    "augmented": lambda: loader(sets.Augmented(), shuffle=True, persistent_workers=True),
    "seeded by index": lambda: loader(sets.SeededByIndex(), persistent_workers=True),
    "reseeded": lambda: loader(sets.OwnGenerator(), worker_init_fn=sets.reseed_own_generator),
    "own generator, no workers": lambda: loader(sets.OwnGenerator(), 0),
    "drop_last": lambda: loader(sets.Plain(43), 0, shuffle=True, drop_last=True),
    "weighted": lambda: loader(sets.Plain(), 0, sampler=stock.WeightedRandomSampler([1] * 40, 40)),
    "distributed": lambda: loader(sets.Plain(), 0, sampler=ranked(sets.Plain())),
    "subset": lambda: loader(stock.Subset(sets.Plain(), range(5, 30)), 0, batch_size=None),
    "cache": lambda: loader(sets.Keeps(sets.Descriptor, caches=True), 0, batch_size=2),
    "deep prefetch": lambda: loader(sets.Plain(200), 1, batch_size=2, prefetch_factor=100),
    "getstate": lambda: loader(sets.DropsItsLock(), 1, persistent_workers=True),
    "stream": lambda: loader(sets.Stream(augments=True), drop_last=True),
    "stream shuffled alike": lambda: loader(sets.Stream("shuffled"), persistent_workers=True),
    "whole stream, no workers": lambda: loader(sets.Stream("all"), 0),
    "feedline's": lambda: loader(sets.Augmented(), kind=feedline.torch.DataLoader, shuffle=True),
    "feedline's stream": lambda: loader(sets.Stream(), kind=feedline.torch.DataLoader),
    "native": lambda: loader(
        stock.TensorDataset(torch.rand(40, 2), torch.arange(40)), kind=feedline.torch.DataLoader
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_loader_gets_a_clean_report(name):
    report = fl.check(HEALTHY[name]())
    assert report.ok, report
    assert report.steps[-1].name == "second epoch"
    assert report.steps[-1].samples > 0


WORKERS, EPOCHS = "random-across-workers", "random-across-epochs"
FAULTY = {
    "sampler loses": (
        lambda: loader(sets.Plain(), 0, sampler=sets.Listed(range(38))),
        ["lost"],
        "(ids 38, 39)",
    ),
    "sampler repeats": (
        lambda: loader(sets.Plain(), 0, sampler=sets.Listed([*range(40), 7])),
        ["duplicated"],
        "(id 7)",
    ),
    "same order": (lambda: loader(sets.Plain(), 0, sampler=sets.FixedShuffle()), [EPOCHS], "order"),
    "whole stream": (
        lambda: loader(sets.Stream("all", True), persistent_workers=True),
        ["not-sharded"],
        "82 samples, not 41",
    ),
    "stream's remainder": (
        lambda: loader(sets.Stream("floor", True), persistent_workers=True),
        ["lost"],
        "1 sample went",
    ),
    "shuffled apart": (
        lambda: loader(sets.Stream("shuffled apart"), persistent_workers=True),
        ["duplicated", "lost"],
        "",
    ),
    "own generator": (lambda: loader(sets.OwnGenerator()), [EPOCHS, WORKERS], "noise['rng']"),
    "local generator": (
        lambda: loader(sets.LocalGenerator()),
        [EPOCHS, WORKERS],
        "LocalGenerator.__iter__'s rng",
    ),
    "local generator, feedline's": (
        lambda: loader(sets.LocalGenerator(), kind=feedline.torch.DataLoader),
        [EPOCHS, WORKERS],
        "LocalGenerator.__iter__'s rng",
    ),
    "seeded by worker": (
        lambda: loader(sets.Augmented(), 1, worker_init_fn=sets.seed_by_worker),
        [EPOCHS],
        "from numpy.random",
    ),
    "seeded alike": (
        lambda: loader(
            sets.Augmented(),
            kind=feedline.torch.DataLoader,
            worker_init_fn=sets.seed_alike,
            persistent_workers=True,
        ),
        [WORKERS],
        "from random",
    ),
    "target": (lambda: loader(sets.LabelByWorker(), 1), ["targets-differ"], "(id 17)"),
    "workers": (lambda: loader(sets.FailsInWorkers(), 1), ["workers-fail"], "checked_datasets.py"),
    "collate": (lambda: loader(sets.OneGrey(), 0), ["collate"], "[3, 16, 16] in others (id 3)"),
    "descriptors": (lambda: loader(sets.Keeps(sets.Descriptor), 0), ["descriptors-grow"], ""),
    "descriptors in a worker": (
        lambda: loader(sets.Keeps(sets.descriptor_in_worker), 1),
        ["descriptors-grow"],
        "in worker 0",
    ),
    "memory": (lambda: loader(sets.Keeps(sets.memory), 0), ["memory-grows"], "MB"),
    "empty": (lambda: loader(sets.Plain(0), 0), ["empty"], ""),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_planted_fault_is_named(name):
    make, expected, words = FAULTY[name]
    torch.manual_seed(0)
    report = fl.check(make())
    assert codes(report) == expected, report
    assert words in report.findings[0].message


def test_what_spawn_cannot_pickle_is_named_by_its_path():
    report = fl.check(loader(sets.Unpicklable(), multiprocessing_context="spawn"))
    assert codes(report) == ["unpicklable"]
    first, second = (found.message for found in report.findings)
    assert "dataset.transform.steps[1] to a worker: it is a lambda" in first
    assert "dataset.transform.lock to a worker" in second


def test_every_failing_sample_is_listed_even_if_the_sampler_passes_it_by():
    report = fl.check(loader(sets.Broken(), 1, sampler=list(range(10))))
    assert codes(report) == ["unreadable"]
    assert [bad.id for bad in report.unreadable] == list(range(1, 40, 2))
    assert "KeyError in image" in report.unreadable[0].reason


def test_the_scan_of_an_image_folder(tmp_path):
    (tmp_path / "a").mkdir()
    pixels = np.random.default_rng(0).integers(0, [50, 150, 250], (9, 8, 8, 3), np.uint8)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / "a" / f"{index}.png")
    folder = datasets.ImageFolder(tmp_path, transforms.ToTensor())
    (tmp_path / "a" / "7.png").write_bytes(b"none")
    (tmp_path / "a" / "8.png").unlink()
    report = fl.check(folder, workers=0)
    found = [(bad.key, bad.stage) for bad in report.unreadable]
    assert found == [(f"{tmp_path}/a/7.png", "decode"), (f"{tmp_path}/a/8.png", "read")]
    np.testing.assert_allclose(report.channels[0].mean, pixels[:7].mean((0, 1, 2)) / 255, 1e-6)
    np.testing.assert_allclose(report.channels[0].std, pixels[:7].std((0, 1, 2)) / 255, 1e-6)
    folder.transform = transforms.RandomCrop(9)
    assert fl.check(folder, workers=0).unreadable[0].stage == "transform"


def test_an_endless_stream_is_bounded_and_still_judged():
    report = fl.check(loader(sets.Endless(), persistent_workers=True), max_samples=40)
    assert codes(report) == ["not-sharded"]
    assert "'epoch' met the limit after 40 samples" in report.left_out[0]
    assert fl.check(loader(sets.Endless(), 0), max_seconds=0.05).left_out


def test_an_id_field_shows_a_dataset_that_repeats_itself():
    rows = [{"id": index % 7, "x": 0.0} for index in range(8)]
    assert fl.check(loader(rows, 0)).ok
    assert fl.check(loader(rows, 0), id_field="id").findings[0].ids == (0,)
    with pytest.raises(ValueError, match="no field 'key'"):
        fl.check(loader(rows, 0), id_field="key")


@pytest.mark.parametrize(
    ("contract", "drop_last", "words"),
    [
        (fl.Contract({"1": fl.Field("int64", (), range=(0, 4))}, samples=42), False, None),
        (fl.Contract({"0": fl.Field(torch.float32, (3, 16, 16))}), False, "[1, 16, 16] (id 3)"),
        (fl.Contract(samples=40), False, "expected 40 samples, found 42"),
        (fl.Contract(last_batch="full"), False, "a short one"),
        (fl.Contract(last_batch="full"), True, None),
        (fl.Contract(last_batch="keep"), True, "some dropped"),
        (fl.Contract(last_batch="keep"), False, None),
    ],
)
def test_a_contract_holds_for_a_stock_loader(contract, drop_last, words):
    target = loader(sets.OneGrey(42), 0, drop_last=drop_last, collate_fn=list)
    report = fl.check(target, contract=contract)
    assert codes(report) == (["contract"] if words else [])
    assert words is None or words in report.findings[0].message


def test_against_matches_samples_of_either_kind_of_loader_by_id():
    old = loader(sets.Plain(), 0, shuffle=True)
    labels = np.arange(40, dtype=np.int32) % 5
    assert fl.check(fl.arrays(label=labels).shuffle().batch(7, drop_last=True), against=old).ok
    labels[11] = 0
    report = fl.check(old, against=fl.arrays(label=labels[:-1]))
    assert codes(report) == ["against"]
    assert [found.ids for found in report.findings] == [(), (39,), (11,)]


def test_the_loader_and_the_generators_are_left_as_they_were():
    def run(checks):
        torch.manual_seed(1), random.seed(1), np.random.seed(1)
        sampler = ranked(sets.Plain())
        sampler.set_epoch(5)
        loaders = [
            loader(sets.OwnGenerator(), 0, sampler=sampler),
            loader(sets.Augmented(), 0, shuffle=True, generator=torch.Generator().manual_seed(2)),
        ]
        for each in loaders if checks else ():
            fl.check(each)
        return [images.tolist() for each in loaders for images, _ in each]

    assert run(checks=True) == run(checks=False)
