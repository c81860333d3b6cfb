"""Each cause, planted for real and so grossly that a busy machine cannot change the answer."""

import json
import os
import random
import re
import subprocess
import sys
import time
from html.parser import HTMLParser
from itertools import islice, pairwise

import numpy as np
import pytest
from frameworks import optional
from numbered_shards import write_shards
from PIL import Image
from pipelines import encoded, ids, noise, numbers

import feedline as fl
from feedline import _core, ops
from feedline._tools.cli import main
from feedline._tools.doctor import gpu

torch = optional("torch")
stock = optional("torch.utils.data")
datasets = optional("torchvision.datasets")
transforms = optional("torchvision.transforms")
drop_in = optional("feedline.torch")

HOSTILE = "<script>alert(1)<\\script>\"'&amp;<img src=x onerror=y>\x1b[2J\udcff"


def nothing(batch):
    pass


def sleeping(seconds):
    return lambda batch: time.sleep(seconds)


def nap(sample):
    time.sleep(0.02)
    return sample


def assert_cause(report, cause):
    assert report.cause == cause, str(report)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Progressive noise is the slowest JPEG for its size. Stored as RGB, it has no entry points."""
    root = tmp_path_factory.mktemp("photos")
    (root / "a").mkdir()
    photo = encoded(noise(500, 500), quality=30, progressive=True, keep_rgb=True)
    for number in range(8):
        (root / "a" / f"{number}.jpg").write_bytes(photo)
    return root


@pytest.fixture
def remote(bucket, proxy, monkeypatch):
    """Makes 6 objects. Nothing is cached, unless the test says so."""

    def make(size_bytes, tiers="none"):
        monkeypatch.setenv("FEEDLINE_CACHE_TIERS", tiers)
        for number in range(6):
            bucket.put(f"set/a/{number}.jpg", bytes([number]) * size_bytes)
        return fl.image_folder(f"{bucket.uri}/set")

    return make


@pytest.mark.parametrize(
    ("cause", "size_bytes", "limit"),
    [
        ("storage-latency", 1000, {"delay_ms": 700}),
        ("request-rate", 1000, {"requests_per_second": 6}),
        ("bandwidth", 50_000, {"bytes_per_second": 125_000}),
    ],
)
def test_slow_storage(remote, proxy, cause, size_bytes, limit):
    data = remote(size_bytes).batch(2)
    proxy.set(**limit)
    report = fl.doctor(data, max_seconds=12)
    assert_cause(report, cause)
    found = report.to_dict()["measurements"]
    assert found["storage"]["read_bytes"] == size_bytes
    assert found["working_set_bytes"] == pytest.approx(6 * size_bytes)
    assert "set_cache_tiers" in report.remedies[0]


def test_a_cold_cache_and_a_probe_that_goes_past_it(remote, bucket, proxy):
    data = remote(1000, tiers="default").batch(4)
    proxy.set(delay_ms=900)
    report = fl.doctor(data, max_seconds=8)
    assert_cause(report, "cold-cache")
    assert any("feedline cache warm" in remedy for remedy in report.remedies)
    assert report.to_dict()["measurements"]["first"]["downloaded_bytes"] == 6000
    assert proxy.requests()[f"/{bucket.name}/set/a/0.jpg"] > 1


def test_a_stream_on_a_narrow_link(bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_TIERS", "none")
    write_shards(tmp_path / "shards", [2, 2], padding=20_000)
    data = fl.webdataset(bucket.put_folder(tmp_path / "shards", "set") + "/*.tar", stream=True)
    proxy.set(bytes_per_second=125_000)
    assert_cause(fl.doctor(data.batch(2), nothing, max_seconds=6), "bandwidth")


class RemoteFiles(stock.Dataset):
    def __init__(self, uri):
        self.uri = uri

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with fl.open(f"{self.uri}/set/a/{index}.jpg") as file:
            return len(file.read())


@pytest.mark.frameworks
def test_latency_under_a_stock_loader(remote, bucket, proxy):
    remote(1000)
    proxy.set(delay_ms=150)
    report = fl.doctor(stock.DataLoader(RemoteFiles(bucket.uri)), nothing, max_seconds=3)
    assert_cause(report, "storage-latency")
    assert "num_workers" in report.remedies[0]
    assert report.to_dict()["measurements"]["storage"]["is_remote"]


def small_crops(photos):
    steps = transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()])
    return datasets.ImageFolder(photos, steps)


@pytest.mark.parametrize(
    "kind",
    ["loader", *(pytest.param(kind, marks=pytest.mark.frameworks) for kind in ("native", "stock"))],
)
def test_decoding(photos, kind):
    if kind == "loader":
        loader = fl.Loader(fl.image_folder(photos).map(ops.decode_image()).batch(2))
    else:
        loader = (stock if kind == "stock" else drop_in).DataLoader(small_crops(photos), 2)
    report = fl.doctor(loader, nothing, max_seconds=2)
    assert_cause(report, "decoding")
    assert report.share > 0.9
    found = report.to_dict()["measurements"]
    size_bytes = (photos / "a" / "0.jpg").stat().st_size
    assert (found["kind"], found["storage"]["read_bytes"]) == (kind, size_bytes)
    assert found["working_set_bytes"] == 8 * size_bytes


THREADS = set()


class Opening(stock.Dataset):
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 8

    def __getitem__(self, index):
        THREADS.add(torch.get_num_threads())
        with Image.open(self.path) as image:
            return image.convert("RGB").width


@pytest.mark.frameworks
def test_the_import_is_recommended_only_where_it_helps(photos):
    def advice(dataset, **options):
        report = fl.doctor(stock.DataLoader(dataset, 2, **options), nothing, max_seconds=1)
        return " ".join(report.remedies)

    assert "runs this dataset and its transforms in C" in advice(small_crops(photos))
    assert not re.search("feedline|in C", advice(Napping()))
    dataset, threads = Opening(photos / "a" / "0.jpg"), torch.get_num_threads()
    text = advice(dataset, num_workers=1, persistent_workers=True)
    assert "resize images faster, and decode baseline JPEG faster" in text
    assert "in C" not in text
    assert (THREADS, torch.get_num_threads()) == ({1}, threads)


class Napping(stock.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return nap(index)


class NappingStream(stock.IterableDataset):
    def __iter__(self):
        return map(nap, range(8))


@pytest.mark.parametrize(
    ("make", "is_named"),
    [
        (lambda _: numbers(8).map(nap).batch(2), True),
        (lambda _: numbers(8).batch(2).map(nap), True),
        (lambda shards: fl.webdataset(shards, stream=True).map(nap).batch(2), True),
        (lambda _: fl.from_python(NappingStream()).batch(2), False),
        (lambda _: fl.from_python(Napping()).batch(2), True),
        pytest.param(lambda _: stock.DataLoader(Napping(), 2), True, marks=pytest.mark.frameworks),
        pytest.param(
            lambda _: stock.DataLoader(NappingStream(), 2), True, marks=pytest.mark.frameworks
        ),
        pytest.param(
            lambda _: stock.DataLoader(range(8), 2, collate_fn=nap),
            True,
            marks=pytest.mark.frameworks,
        ),
        pytest.param(
            lambda _: drop_in.DataLoader(Napping(), 2), True, marks=pytest.mark.frameworks
        ),
    ],
)
def test_a_python_step(make, is_named, tmp_path):
    write_shards(tmp_path, [4, 4])
    report = fl.doctor(make(str(tmp_path / "*.tar")), nothing, max_seconds=1)
    assert_cause(report, "python-step")
    assert not is_named or any("function is nap," in line for line in report.evidence), str(report)


def slow_start(worker):
    time.sleep(0.7)


@pytest.mark.frameworks
@pytest.mark.parametrize("module", [stock, drop_in])
def test_start_up(module):
    loader = module.DataLoader(range(4), 2, num_workers=1, worker_init_fn=slow_start)
    report = fl.doctor(loader, nothing, max_seconds=1)
    assert_cause(report, "start-up")
    assert "persistent_workers=True" in report.remedies[0]


class Bulky(stock.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return np.empty(2 << 20, np.uint8)


@pytest.mark.frameworks
def test_transfer():
    loader = stock.DataLoader(Bulky(), 1, num_workers=1, collate_fn=list, persistent_workers=True)
    assert_cause(fl.doctor(loader, nothing, max_seconds=1), "transfer")


@pytest.mark.parametrize("kind", ["loader", pytest.param("stock", marks=pytest.mark.frameworks)])
def test_a_healthy_loader_gets_a_clean_report(kind):
    loader = fl.Loader(numbers(6).batch(2)) if kind == "loader" else stock.DataLoader(range(6), 2)
    report = fl.doctor(loader, sleeping(0.3), max_seconds=4)
    assert_cause(report, "not-the-loader")
    assert report.remedies == []
    assert "does not wait" in str(report)


@pytest.mark.parametrize("stream", [False, True])
def test_shards_are_probed_and_sized(tmp_path, stream):
    write_shards(tmp_path, [4, 4], padding=50_000)
    data = fl.webdataset(str(tmp_path / "*.tar"), stream=stream)
    found = fl.doctor(data, max_seconds=0.2).to_dict()["measurements"]
    assert found["working_set_bytes"] == pytest.approx(400_000, rel=0.15)
    assert found["storage"]["read_bytes"] == pytest.approx(200_000 if stream else 50_000, rel=0.15)


@pytest.mark.frameworks
def test_an_endless_loader_is_cut_short_and_the_report_says_so():
    class Endless(stock.IterableDataset):
        def __iter__(self):
            return iter(random.random, None)

    for loader in (stock.DataLoader(Endless(), 4), fl.from_python(Endless())):
        assert "A whole epoch: time ran out" in str(fl.doctor(loader, max_seconds=0.2))


def test_a_loader_in_mid_epoch_goes_on_as_it_would_have():
    data = numbers(40).shuffle().batch(4)
    loader = fl.Loader(data, seed=0)
    walk = iter(loader)
    head = ids(islice(walk, 3))
    fl.doctor(loader, nothing, max_seconds=0.2)
    assert loader.stats()["batches"] == 3
    assert head + ids(walk) == ids(fl.Loader(data, seed=0))


@pytest.mark.frameworks
@pytest.mark.parametrize("module", [stock, drop_in])
def test_a_dataloader_and_the_generators_go_on_as_they_would_have(module):
    def draw(batch=None):
        return random.random(), np.random.rand(), torch.rand(1).item()

    def story(interlude):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        generator = torch.Generator().manual_seed(1)
        loader = module.DataLoader(range(12), 2, shuffle=True, generator=generator)
        walk = iter(loader)
        head = next(walk)
        interlude(loader)
        state = getattr(loader, "state_dict", dict)()
        return state, [batch.tolist() for batch in (head, *walk, *loader)], draw()

    assert story(lambda loader: fl.doctor(loader, draw, max_seconds=0.2)) == story(nothing)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("folder",), TypeError, "not str"),
        ((numbers(4), 0.1), TypeError, "step must be a function"),
        ((numbers(4).batch(8, drop_last=True),), ValueError, "no batches|drop_last"),
        pytest.param(
            (stock.DataLoader(range(4), sampler=iter(range(4))),),
            ValueError,
            "would use up",
            marks=pytest.mark.frameworks,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_measured_is_refused(arguments, error, words):
    with pytest.raises(error, match=words):
        fl.doctor(*arguments)


def test_the_probe_gives_a_stalled_server_up(bucket, proxy):
    uri = bucket.put("object", bytes(1000)).encode()
    proxy.set(fault_rate=1, faults=["stall"])
    assert _core.probe_reads(((uri, 0, -1),), 4, 1000, 0, 10**8)[0] == 0


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_command_its_page_and_its_trace(tmp_path, capsys):
    folder = tmp_path / "photos" / HOSTILE
    folder.mkdir(parents=True)
    for number in range(6):
        (folder / f"{number}.jpg").write_bytes(encoded(noise(32, 32)))
    html, trace = tmp_path / "report.html", tmp_path / "trace.json"
    words = ["doctor", folder.parent, "--step-ms", 1, "--batch-size", 2, "--max-seconds", 0.5]
    assert main([*map(str, words), "--html", str(html), "--trace", str(trace)]) == 0
    out = capsys.readouterr().out
    assert "alert(1)" in out and "\x1b" not in out

    page = Page(html)
    assert HOSTILE.partition("\x1b")[0] + "\\x1b[2J\\udcff" in page.text
    assert "svg" in page.tags and not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href", "onerror"}

    events = json.loads(trace.read_text())["traceEvents"]
    lanes = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    assert {"phase", "training loop"} < lanes.keys()
    assert {"decoding", "training step", "waiting for a batch"} <= {e["name"] for e in events}
    for lane in lanes.values():
        spans = [(e["ts"], e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == lane]
        assert all(0 <= at <= at + length <= after for (at, length), (after, _) in pairwise(spans))


FUNCTIONS = """
import numpy as np, torch, feedline as fl
from torch.utils.data import DataLoader, TensorDataset
print("noise")
def data(): return fl.arrays(x=np.arange(21))
def ranked(): return fl.Loader(data().batch(2), rank=1, world_size=2, as_tuple=("x",))
def tensors(): return TensorDataset(torch.zeros(21, 2), torch.zeros(21))
def pytorch(): return DataLoader(tensors(), 2)
def lists(): return DataLoader(tensors(), 4, collate_fn=lambda samples: tuple(zip(*samples)))
def step(batch): print("noise")
def broken(batch): return batch["y"]
"""


@pytest.fixture
def functions(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "measured.py").write_text(FUNCTIONS)
    return str(tmp_path / "measured.py")


@pytest.mark.frameworks
def test_the_command_takes_functions(functions, capsys):
    words = ["doctor", f"{functions}:data", "--max-seconds", "0.1", "--json", "--step"]
    assert main([*words, f"{functions}:step"]) == 0
    assert json.loads(capsys.readouterr().out)["measurements"]["first"]["samples"] == 21
    assert main([*words, f"{functions}:broken"]) == 1
    assert "broken: line 11: KeyError" in capsys.readouterr().err


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("name", "samples"),
    [("data", 21), ("ranked", 10), ("tensors", 21), ("pytorch", 21), ("lists", 21)],
)
def test_bench_counts_what_a_function_delivers(functions, tmp_path, capsys, name, samples):
    table, plot = tmp_path / "epochs.csv", tmp_path / "epochs.svg"
    flags = ["--json", "--output", str(table), "--plot", str(plot)]
    assert main(["bench", f"{functions}:{name}", *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [epoch["samples"] for epoch in result["epochs"]] == [samples] * 3
    assert result["excluded"][0].startswith("calling the function")
    assert len(table.read_text().splitlines()) == 4
    assert plot.read_text().count("<circle") == 3


@pytest.mark.frameworks
@pytest.mark.parametrize("flag", ["--threads", "--batch-size"])
def test_bench_refuses_a_flag_that_it_would_ignore(functions, capsys, flag):
    assert main(["bench", f"{functions}:pytorch", flag, "3"]) == 1
    assert flag in capsys.readouterr().err


def test_bench_says_whether_the_block_cache_was_warm(bucket, capsys):
    for number in range(4):
        bucket.put(f"set/a/{number}.jpg", encoded(noise(32, 32, number)))
    for expected in ("0% warm in the first epoch", "100% warm in the first epoch"):
        assert main(["bench", f"{bucket.uri}/set", "--epochs", "1", "--threads", "1"]) == 0
        assert f"Block cache:   {expected}" in capsys.readouterr().out


def test_steps_that_only_queue_work_for_a_device_count_against_the_time(monkeypatch):
    queued, most = [], []

    def drain(result):
        most.append(len(queued))
        time.sleep(0.02 * min(len(queued), 60))
        queued.clear()

    monkeypatch.setattr(gpu, "synchronize", drain)
    fl.doctor(fl.arrays(x=np.arange(1000)).batch(1), queued.append, max_seconds=2)
    assert 2 <= max(most) <= 26  # the longest phase has half a second


NVML = """
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index + 1; return 0; }
int nvmlDeviceGetUtilizationRates(long device, unsigned *rates) {
    rates[0] = device == 2 ? 90 : 4, rates[1] = 33;
    return device == 3 ? 3 : 0; /* not supported */
}
"""
DCGMI = """#!/bin/sh
[ "$*" = "dmon -e 1002 -d 100" ] || exit 1
printf '#Entity   SMACT\\nID\\nGPU 0     0.010\\nGPU 1     N/A\\nGPU 1     0.620  \\n'
exec sleep 600
"""


@pytest.mark.parametrize(
    ("dcgmi", "source", "activity"),
    [(DCGMI, "dcgm", 0.62), ("#!/bin/sh\necho 'Error: no host engine'", "nvml", 0.9)],
    ids=["dcgm", "nvml"],
)
def test_gpu_readers_against_stand_ins(tmp_path, monkeypatch, dcgmi, source, activity):
    library = str(tmp_path / "nvml.so")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=NVML, text=True, check=True)
    monkeypatch.setattr(gpu, "NVML_LIBRARY", library)
    (tmp_path / "dcgmi").write_text(dcgmi)
    (tmp_path / "dcgmi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    deadline = time.monotonic() + 60
    with gpu.UsageSampler() as watcher:
        while len(watcher.readings[source]) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
    found = watcher.result((0, time.monotonic_ns()), (0, 0))
    assert (found.source, found.index, found.together) == (source, 1, None)
    assert found.alone == pytest.approx(activity)
