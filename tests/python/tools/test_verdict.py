"""The doctor's verdict, on measurements such as real machines give."""

import copy
import inspect
import json
import re
from itertools import product

import pytest

import feedline as fl
from feedline._tools.cli import COMMANDS
from feedline._tools.doctor.figures import STAGES, Gpu, Measurements, Reads, Run, Storage
from feedline._tools.doctor.remedies import remedies
from feedline._tools.doctor.verdict import CAUSES, judge

GB = 10**9
SAMPLE_BYTES = 110_000


def run(batch, stage="decode", *, step=0.0, start=0.0, batches=100, **more):
    """Batches of 256 that come every `batch` seconds, nine tenths of which go to `stage`."""
    pace = max(batch, step)
    parts = dict.fromkeys(STAGES, batch / 40) | {stage: batch * 0.9}
    figures = {
        "batches": batches,
        "samples": 256 * batches,
        "passes": 1,
        "seconds": start + pace * batches,
        "wait_seconds": start + (pace - step) * batches,
        "first_batch_seconds": start + batch,
        "cpu_seconds_per_batch": batch,
        "stage_seconds_per_batch": parts,
        "read_bytes": 256 * batches * SAMPLE_BYTES,
    }
    return Run(**figures | more)


def probe(*rates, tiny):
    ladder = [Reads(4**n, rate, rate * SAMPLE_BYTES, 4**n / rate) for n, rate in enumerate(rates)]
    smallest = Reads(ladder[-1].in_flight, tiny, tiny, 0.01)
    return Storage("s3://bucket/a/1.jpg", True, True, SAMPLE_BYTES, ladder, smallest)


def record(batch, stage="decode", *, step=0.1, start=0.0, **more):
    figures = {
        "subject": "A loader",
        "kind": "loader",
        "first": run(batch, stage, start=start),
        "later": run(batch, stage, start=start),
        "together": run(batch, stage, start=start, step=step) if step else None,
        "step_seconds": step,
        "steps_per_epoch": 100,
        "workers": 8,
        "cores": 16,
        "memory_bytes": 64 * GB,
    }
    return Measurements(**figures | more)


LATENT = probe(20, 80, 310, 1200, 4500, tiny=5000)
THROTTLED = probe(100, 390, 620, 640, tiny=660)
NARROW = probe(100, 390, 620, 640, tiny=6000)
CUT = run(0.4, "storage", is_whole=False)
CASES = {
    "healthy": (record(0.05), "not-the-loader", 0),
    "just healthy": (record(0.104), "not-the-loader", 0.038),
    "just too slow": (record(0.107), "decoding", 0.065),
    "native operations": (record(0.2, "transform"), "decoding", 0.5),
    "python": (record(0.4, "python"), "python-step", 0.75),
    "large batches": (record(0.2, "transfer"), "transfer", 0.5),
    "a copy inside the step": (record(0.05, copy_seconds=0.02), "transfer", 0.2),
    "latency": (record(0.4, "storage", storage=LATENT), "storage-latency", 0.75),
    "request rate": (record(0.4, "storage", storage=THROTTLED), "request-rate", 0.75),
    "bandwidth": (record(0.4, "storage", storage=NARROW), "bandwidth", 0.75),
    "too few reads to meet a limit": (
        record(4, "storage", storage=NARROW),
        "storage-latency",
        0.975,
    ),
    "unprobed storage": (record(0.4, "storage"), "storage-latency", 0.75),
    "cold": (record(0.05, first=run(0.4, "storage"), storage=LATENT), "cold-cache", 0),
    "cold but hidden by the step": (record(0.02, first=run(0.09)), "not-the-loader", 0),
    "workers in each epoch": (record(0.05, start=10, kind="stock"), "start-up", 0.5),
    "workers in a long epoch": (
        record(0.05, start=10, kind="stock", steps_per_epoch=5000),
        "not-the-loader",
        0.02,
    ),
    "one slow start": (record(0.05, first=run(0.05, start=30)), "start-up", 0),
    "a part that is cached, of a whole that fits": (
        record(0.05, first=CUT, storage=NARROW, working_set_bytes=140 * GB, cache_bytes=500 * GB),
        "cold-cache",
        0,
    ),
    "a part that is cached, of a whole that does not": (
        record(0.05, first=CUT, storage=NARROW, working_set_bytes=140 * GB, cache_bytes=50 * GB),
        "bandwidth",
        0.75,
    ),
    "the loader takes the step's cores": (
        record(0.05, together=run(0.05, step=0.125)),
        "decoding",
        0.2,
    ),
    "something else takes them": (
        record(0.001, together=run(0.001, step=0.125)),
        "not-the-loader",
        0.01,
    ),
    "waits while the device works": (
        record(0.05, together=run(0.05, step=0.1, wait_seconds=5)),
        "not-the-loader",
        0,
    ),
    "a head start hides it": (
        record(0.2, together=run(0.2, step=0.1, seconds=10)),
        "decoding",
        0.5,
    ),
    "no step": (record(0.05, "python", step=None), "python-step", None),
    "no step, cold": (record(0.05, step=None, first=run(0.4, "storage")), "cold-cache", None),
    "no step, entry points": (record(0.05, step=None, first=run(0.08)), "decoding", None),
}


@pytest.mark.parametrize(("found", "cause", "share"), CASES.values(), ids=CASES)
def test_the_verdict_and_its_report(found, cause, share, tmp_path):
    before = copy.deepcopy(found)
    report = fl.DoctorReport(found, [])
    assert (report.cause, report.share) == (cause, pytest.approx(share, abs=0.002))
    assert found == before and judge(found) == judge(before)
    assert report.evidence and bool(report.remedies) == (cause != "not-the-loader")
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["cause"] == cause
    report.save_html(tmp_path / "page.html")
    assert CAUSES[cause][-6:] in (tmp_path / "page.html").read_text()


def test_the_first_epoch_has_a_share_of_its_own():
    assert judge(CASES["cold"][0]).first_epoch_share == pytest.approx(0.75)


def test_only_nvml_is_called_coarse():
    for source in ("dcgm", "nvml"):
        text = str(fl.DoctorReport(record(0.2, gpu=Gpu(source, 0, 0.9, 0.45)), []))
        assert "90% on the repeated batch, 45% with the loader" in text
        assert ("coarse" in text) == (source == "nvml")


@pytest.mark.frameworks
def test_remedies_name_only_what_exists():
    import feedline.torch

    text = ""
    more = {"storage": LATENT, "working_set_bytes": GB, "cache_bytes": 0, "copy_seconds": 1}
    for kind, cause, is_stream in product(["loader", "native", "stock"], CAUSES, [False, True]):
        found = record(0.2, kind=kind, is_stream=is_stream, gpu=Gpu("nvml", 0, 1, 1), **more)
        found.settings["has_thread_steps"] = True
        text += " ".join(remedies(found, cause))
    code = " ".join(re.findall("`([^`]*)`", text))
    owners = [fl.Loader, feedline.torch.DataLoader, fl.webdataset, fl.ops.decode_image]
    options = {
        name
        for owner in (*owners, fl.Dataset.map, fl.Dataset.shuffle)
        for name in inspect.signature(owner).parameters
    }
    assert set(re.findall(r"(\w+)=", code)) - options == {"non_blocking"}
    assert set(re.findall(r"\bfl\.(\w+)", code)) < set(dir(fl))
    assert {(word,) for word in re.findall(r"feedline (\w+)", code)} < COMMANDS.keys()


@pytest.mark.parametrize("extension", ["jpg", "png", "webp"])
def test_only_webp_is_advised_against(extension):
    found = record(0.2, storage=probe(1000, tiny=1000))
    found.storage.example = f"/data/1.{extension}"
    assert any("WebP" in line for line in remedies(found, "decoding")) == (extension == "webp")
