"""Measures reading one object an image from S3, against a MinIO and a proxy on loopback.

    python benchmarks/storage.py PHOTOS [--copies 3000] [--rounds 3] [--json]

PHOTOS is any folder of JPEG files. It needs `minio` on PATH and boto3, and for the peer, PyTorch
and torchvision. The servers share the cores with the loader.

Every run is a new process that takes the training recipe through whole epochs. Its clock starts
when the listing is done, and covers making the loader. The cases of a round alternate.

  cold    an empty cache, with and without the proxy's delay, and PyTorch with boto3 and the delay
  warm    a new process on a full cache, and its second epoch, beside the same files on local disk
  shared  what 4 processes download into one cache
  half    the share of an epoch that a cache of half the data's size serves
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inputs import make_copies

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/python/support"))
import servers

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 64
CASES = ("cold", "warm", "shared", "half")


def run_feedline(root, epochs, seed):
    import feedline as fl
    from feedline import ops

    steps = [ops.decode_image(), ops.random_resized_crop(224), ops.random_horizontal_flip()]
    data = fl.image_folder(root).shuffle().map(*steps, ops.normalize(MEAN, STD)).batch(BATCH)
    rates, started = [], time.perf_counter()
    with fl.Loader(data, seed=seed, world_size=1) as loader:
        for _ in range(epochs):
            count = sum(len(batch["label"]) for batch in loader)
            now = time.perf_counter()
            rates.append(count / (now - started))
            started = now
    return rates


def run_counted(root, seed):
    """With no threads, nothing of the next epoch is read ahead and counted with this one."""
    import feedline as fl

    data = fl.image_folder(root).shuffle().batch(BATCH)
    with fl.Loader(data, seed=seed, world_size=1, threads=0) as loader:
        return sum(len(batch["label"]) for batch in loader)


def run_torch(root, batches):
    """The clock starts once every worker has delivered a batch."""
    import boto3
    import torch
    from PIL import Image
    from torchvision.transforms import v2

    bucket, _, prefix = root.removeprefix("s3://").partition("/")
    pages = boto3.client("s3").get_paginator("list_objects_v2")
    listing = pages.paginate(Bucket=bucket, Prefix=prefix)
    keys = [entry["Key"] for page in listing for entry in page.get("Contents", ())]
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])

    class Objects(torch.utils.data.Dataset):
        client = None

        def __len__(self):
            return len(keys)

        def __getitem__(self, row):
            self.client = self.client or boto3.Session().client("s3")
            body = self.client.get_object(Bucket=bucket, Key=keys[row])["Body"].read()
            label = int(keys[row].split("/")[-2])
            return transform(Image.open(io.BytesIO(body)).convert("RGB")), label

    workers = len(os.sched_getaffinity(0))
    sampler = torch.utils.data.RandomSampler(keys, num_samples=(batches + 1) * workers * BATCH)
    loader = torch.utils.data.DataLoader(
        Objects(), BATCH, sampler=sampler, num_workers=workers, multiprocessing_context="fork"
    )
    arrivals = [time.perf_counter() for _ in loader]
    return [batches * workers * BATCH / (arrivals[-1] - arrivals[workers - 1])]


class Bench:
    def __init__(self, args, folder, root, proxy, scratch):
        self.args, self.folder, self.root, self.proxy = args, folder, root, proxy
        self.cache = scratch / "cache"
        self.total_bytes = sum(path.stat().st_size for path in folder.glob("*/*"))

    def start(self, function, *arguments, **variables):
        environment = {**os.environ, "FEEDLINE_CACHE_DIR": str(self.cache), **variables}
        command = [sys.executable, __file__, "--child", json.dumps([function.__name__, *arguments])]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)

    def finish(self, child):
        output, _ = child.communicate()
        if child.returncode:
            sys.exit("a run failed")
        return json.loads(output)

    def run(self, function, *arguments, **variables):
        return self.finish(self.start(function, *arguments, **variables))

    def reset(self, delay_ms):
        shutil.rmtree(self.cache, ignore_errors=True)
        self.proxy.set(delay_ms=delay_ms)
        self.proxy.clear()

    def take_downloads(self):
        """What was downloaded since the last call, as a share of the data."""
        share = sum(self.proxy.downloaded().values()) / self.total_bytes
        self.proxy.clear()
        return share

    def cold(self, number):
        rates = {}
        for delay_ms in (0, self.args.delay_ms)[:: -1 if number % 2 else 1]:
            self.reset(delay_ms)
            (rates[delay_ms],) = self.run(run_feedline, self.root, 1, number)
        near, far = rates[0], rates[self.args.delay_ms]
        result = {"no_delay_rate": near, "delay_rate": far, "delay_to_no_delay": far / near}
        if not self.args.no_peer:
            self.reset(self.args.delay_ms)
            (peer,) = self.run(run_torch, self.root, 1)
            result |= {"torch_rate": peer, "delay_to_torch": far / peer}
        return result

    def warm(self, number):
        self.reset(self.args.delay_ms)
        self.run(run_feedline, self.root, 1, number)  # which also stores the entry points
        self.take_downloads()
        roots = (self.root, str(self.folder))[:: -1 if number % 2 else 1]
        rates = {root: self.run(run_feedline, root, 2, number + 1) for root in roots}
        remote, local = rates[self.root], rates[str(self.folder)]
        return {
            "cached_rate": remote[1],
            "local_rate": local[1],
            "new_process_to_local": remote[0] / local[0],
            "second_epoch_to_local": remote[1] / local[1],
            "downloaded_again": self.take_downloads(),
        }

    def shared(self, number):
        self.reset(self.args.delay_ms)
        for child in [self.start(run_feedline, self.root, 1, number + i // 2) for i in range(4)]:
            self.finish(child)
        return {"four_processes_downloaded": self.take_downloads()}

    def half(self, number):
        self.reset(0)
        hits = []
        for epoch in range(3):
            limit = str(self.total_bytes // 2)
            self.run(run_counted, self.root, 3 * number + epoch, FEEDLINE_CACHE_LIMIT=limit)
            hits.append(1 - self.take_downloads())
        return {"half_cache_hits": min(hits[1:])}


@contextlib.contextmanager
def served(folder, scratch):
    """Yields the URI of an image folder in a MinIO, and the proxy that the environment names."""
    servers.isolate(os.environ)
    for name in ("FEEDLINE_CACHE_LIMIT", "FEEDLINE_CACHE_TIERS"):
        os.environ.pop(name, None)
    with (
        servers.Minio(scratch / "minio") as minio,
        servers.Proxy(servers.build_proxy(scratch), minio.port, scratch / "log") as proxy,
    ):
        bucket = minio.make_bucket()

        def upload(path):
            bucket.put(f"train/{path.relative_to(folder)}", path.read_bytes())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(upload, folder.glob("*/*")))
        os.environ.update(servers.environment_for(proxy.url), AWS_DEFAULT_REGION="us-east-1")
        yield f"{bucket.uri}/train", proxy


def measure(args, scratch):
    folder = make_copies(args.photos, scratch, copies=args.copies, resave=False)
    with served(folder, scratch) as (root, proxy):
        bench = Bench(args, folder, root, proxy, scratch)
        figures = {}
        for number in range(args.rounds):
            # The last two cases count, so once is enough.
            for case in (case for case in args.cases if number == 0 or case in CASES[:2]):
                for name, value in getattr(bench, case)(number).items():
                    figures.setdefault(name, []).append(value)
                    print(f"round {number + 1}: {name} {value:.3f}", file=sys.stderr)
    return figures


def main():
    if sys.argv[1:2] == ["--child"]:
        name, *arguments = json.loads(sys.argv[2])
        print(json.dumps(globals()[name](*arguments)))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("--copies", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--no-peer", action="store_true", help="leave PyTorch out")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(args, Path(scratch))
    if args.json:
        print(json.dumps(figures, indent=2))
        return
    print("| Figure | Median | Range |\n|---|---|---|")
    for name, values in figures.items():
        digits = 0 if name.endswith("_rate") else 2
        cells = [
            f"{value:,.{digits}f}"
            for value in (statistics.median(values), min(values), max(values))
        ]
        print(f"| {name.replace('_', ' ')} | {cells[0]} | {cells[1]} to {cells[2]} |")


if __name__ == "__main__":
    main()
