"""The counters of each pass."""

import threading

import numpy as np
import pytest
from pipelines import numbers, training, write_folder

import feedline as fl


def test_each_pass_counts_its_own_batches_and_not_the_work_ahead(tmp_path):
    root = write_folder(tmp_path, 30, corrupt={4})
    stored = sum(path.stat().st_size for path in root.glob("*/*"))
    loader = fl.Loader(training(fl.image_folder(root)).batch(8), on_error="skip")
    for _ in range(3):
        list(loader)
    next(iter(loader))
    *whole, begun = loader.stats()["epochs"]
    assert [epoch["epoch"] for epoch in whole] == [0, 1, 2]
    assert (begun["epoch"], begun["batches"]) == (3, 1)
    for epoch in whole:
        assert (epoch["batches"], epoch["samples"], epoch["failure_count"]) == (4, 29, 1)
        assert epoch["pixels"] == 29 * 24 * 24
        assert epoch["samples_per_second"] == pytest.approx(29 / epoch["seconds"], rel=1e-3)
        assert epoch["first_batch_seconds"] <= epoch["wait_seconds"] <= epoch["seconds"]
        read, latency = epoch["stages"]["read"], epoch["read_latency_seconds"]
        assert (read["samples"], read["bytes"], read["requests"]) == (30, stored, 0)
        assert latency["reads"] == 30
        assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
        assert epoch["peak_buffer_bytes"] >= 8 * 3 * 24 * 24 * 4
        assert sum(point["samples"] for point in epoch["timeline"]) == 29
        assert epoch["stages"]["decode"]["cpu_seconds"] > 0


def test_a_step_that_blocks_shows_as_waiting_and_not_as_work():
    def blocks(sample):
        threading.Event().wait(0.02)
        return sample

    loader = fl.Loader(numbers(6).map(blocks).batch(2), threads=1)
    list(loader)
    stage = loader.stats()["epochs"][0]["stages"]["map"]
    assert stage["waiting_seconds"] >= 0.1
    assert stage["seconds"] == pytest.approx(stage["cpu_seconds"] + stage["waiting_seconds"])


def test_the_record_stays_small_in_a_long_run():
    loader = fl.Loader(fl.arrays(input_ids=np.zeros((1000, 5), np.int32)).batch(1))
    list(loader)
    epoch = loader.stats()["epochs"][0]
    assert 64 <= len(epoch["timeline"]) <= 128
    assert (sum(point["batches"] for point in epoch["timeline"]), epoch["tokens"]) == (1000, 5000)
    short = fl.Loader(numbers(1), threads=0)
    for _ in range(300):
        list(short)
    epochs = short.stats()["epochs"]
    assert [each["epoch"] for each in epochs] == [0, *range(101, 300)]
    assert [each["epoch"] for each in epochs if each["timeline"]] == [0, 296, 297, 298, 299]


@pytest.mark.frameworks
def test_the_wait_is_a_span_in_pytorchs_profiler():
    import torch

    loader = fl.Loader(numbers(6).batch(2))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        list(loader)
    assert sum(event.name == "feedline.wait" for event in profile.events()) == 4
