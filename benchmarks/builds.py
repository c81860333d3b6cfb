"""This build beside another, on the pipelines of docs/performance.md: their bytes and their speed.

    python benchmarks/builds.py DATA OTHER [--pipelines training gnmt] [--rounds 15] [--json]

OTHER holds another build of the `feedline` package. Each pipeline gets one process of each build,
with a cache of its own. An untimed epoch comes first, whose bytes must be the same in both. The two
then take short turns of whole epochs, each with a new loader. A share is the median of the rounds'
ratios of rates, with a 95% interval. On a busy machine, --cpu-time counts the process's CPU time
instead of the clock.
"""

import contextlib
import hashlib
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import common
import inputs
import numpy as np

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIPELINES = {}


def pipeline(make):
    """`make(fl, data, work)` returns a dataset, or a function that makes a loader."""
    PIPELINES[make.__name__] = make
    return make


def augmented(fl, rows, field="image"):
    ops = fl.ops
    steps = (
        ops.decode_image(field=field),
        ops.random_resized_crop(224),
        ops.random_horizontal_flip(),
    )
    return rows.shuffle().map(*steps, ops.normalize(MEAN, STD)).batch(64)


def without_cache(make_loader):
    def start_afresh():
        shutil.rmtree(os.environ["FEEDLINE_CACHE_DIR"], ignore_errors=True)
        return make_loader()

    start_afresh.is_for_one_epoch = True
    return start_afresh


@pipeline
def training(fl, data, work):
    return augmented(fl, fl.image_folder(work / "photos"))


@pipeline
def first_epoch(fl, data, work):
    return without_cache(lambda: fl.Loader(training(fl, data, work), seed=0))


@pipeline
def cold_files(fl, data, work):
    rows = training(fl, data, work)

    def make_loader():
        for path in (work / "photos").glob("*/*"):
            with path.open() as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return fl.Loader(rows, seed=0)

    make_loader.is_for_one_epoch = True
    return make_loader


@pipeline
def validation(fl, data, work):
    ops = fl.ops
    steps = ops.decode_image(), ops.resize(256), ops.center_crop(224), ops.normalize(MEAN, STD)
    return fl.image_folder(work / "photos").map(*steps).batch(64)


@pipeline
def modern_recipe(fl, data, work):
    return common.example("imagenet")(work / "photos", "modern", 64)


@pipeline
def small_images(fl, data, work):
    images = np.random.default_rng(0).integers(0, 256, (50_000, 32, 32, 3), np.uint8)
    steps = fl.ops.random_crop(32, padding=4), fl.ops.random_horizontal_flip()
    rows = fl.arrays(image=images, label=np.arange(len(images))).shuffle()
    return rows.map(*steps, fl.ops.normalize(MEAN, STD)).batch(256)


@pipeline
def tiny_samples(fl, data, work):
    return fl.arrays(x=np.ones((200_000, 8), "f4"), label=np.arange(200_000)).shuffle().batch(64)


def coco(data):
    return data / "coco/train2017", data / "coco/annotations/instances_train2017.json"


@pipeline
def ssd(fl, data, work):
    return common.example("ssd")(*coco(data), 32, match=False)


@pipeline
def mask_rcnn(fl, data, work):
    return common.example("mask_rcnn")(*coco(data))


@pipeline
def gnmt(fl, data, work):
    import text

    return text.translation("gnmt", data / "wmt")


@pipeline
def transformer(fl, data, work):
    import text

    return text.translation("transformer", data / "wmt")


@pipeline
def windows(fl, data, work):
    return fl.tokens(work / "tokens.bin", 2048, dtype="uint16").shuffle().batch(64)


@pipeline
def shards(fl, data, work):
    return augmented(fl, fl.webdataset(work / "packed"), "jpg")


@pipeline
def stream(fl, data, work):
    return augmented(fl, fl.webdataset(work / "packed", stream=True), "jpg")


@pipeline
def s3_warm(fl, data, work):
    return augmented(fl, fl.image_folder((work / "bucket").read_text()))


@pipeline
def s3_cold(fl, data, work):
    rows = s3_warm(fl, data, work)
    return without_cache(lambda: fl.Loader(rows, seed=0))


def drop_in(dataset, batch_size, workers):
    import torch

    from feedline.torch import DataLoader

    def make_loader():
        torch.manual_seed(0)
        return contextlib.nullcontext(DataLoader(dataset, batch_size, True, num_workers=workers))

    return make_loader


@pipeline
def drop_in_folder(fl, data, work):
    from torchvision import datasets, transforms

    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return drop_in(
        datasets.ImageFolder(work / "photos", transforms.Compose(steps)), 64, common.CORES
    )


@pipeline
def drop_in_tensors(fl, data, work):
    import torch

    return drop_in(torch.utils.data.TensorDataset(torch.ones(100_000, 8)), 64, common.CORES)


@pipeline
def drop_in_workers(fl, data, work):
    return drop_in([(row, 0.5) for row in range(50_000)], 32, common.CORES)


@pipeline
def ray(fl, data, work):
    import feedline.ray

    loader = feedline.ray.Loader(training(fl, data, work), seed=0, workers=1)
    return lambda: contextlib.nullcontext(loader)


def add_to_digest(digest, value):
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            add_to_digest(digest, item)
    else:
        digest.update(
            repr(value).encode() if isinstance(value, str | bytes) else np.asarray(value).tobytes()
        )


def serve_turns(name, data, work, seconds, clock):
    """Prints the digest, and then for each line of its input, the epochs a second of one turn."""
    import feedline as fl

    now = getattr(time, clock)
    made = PIPELINES[name](fl, Path(data), Path(work))
    make_loader = made if callable(made) else lambda: fl.Loader(made, seed=0)
    digest = hashlib.sha256()
    with make_loader() as loader:
        for batch in loader:
            add_to_digest(digest, batch)
    print(fl.__file__, digest.hexdigest(), sep="\n", flush=True)
    for _ in sys.stdin:
        with make_loader() as loader:
            started, epochs = now(), 0
            while not epochs or not (
                hasattr(make_loader, "is_for_one_epoch") or now() > started + float(seconds)
            ):
                epochs += sum(1 for _ in loader) > 0
            rate = epochs / (now() - started)
        time.sleep(0.3 if name == "ray" else 0)  # its loader lasts, and works ahead
        print(rate, flush=True)


def compare(name, options, work):
    def start(build, **variables):
        variables |= {
            "FEEDLINE_CACHE_DIR": str(work / f"cache-{build}"),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        command = [
            sys.executable,
            __file__,
            "--turns",
            name,
            options.data,
            work,
            str(options.seconds),
            "process_time" if options.cpu_time else "perf_counter",
        ]
        return subprocess.Popen(command, env=os.environ | variables, stdin=-1, stdout=-1, text=True)

    def answer(child):
        return child.stdout.readline().strip() or sys.exit(f"{name} failed")

    def take_turn(child):
        print(file=child.stdin, flush=True)
        return float(answer(child))

    with start("this") as this, start("other", PYTHONPATH=options.other) as other:
        if answer(this) == answer(other):
            sys.exit(f"{options.other} does not hide this build; an editable install comes first")
        is_same = answer(this) == answer(other)
        rates = common.in_turns(
            {"this": lambda: take_turn(this), "other": lambda: take_turn(other)}, options.rounds
        )
    shares = sorted(ours / theirs for ours, theirs in zip(*rates.values(), strict=True))
    outer = max(math.floor(len(shares) / 2 - 0.98 * math.sqrt(len(shares)) - 0.5), 0)
    return {
        "same_bytes": is_same,
        "share": statistics.median(shares),
        "low": shares[outer],
        "high": shares[-1 - outer],
    }


@contextlib.contextmanager
def prepared(options):
    with common.scratch_folder() as work, contextlib.ExitStack() as stack:
        photos = inputs.make_copies(
            options.data / "imagenet", work, copies=options.copies, resave=False
        )
        photos = photos.rename(work / "photos")
        if "windows" in options.pipelines:
            tokens = np.random.default_rng(0).integers(50_000, size=50_000_000, dtype="u2")
            tokens.tofile(work / "tokens.bin")
        if {"shards", "stream"} & set(options.pipelines):
            command = [sys.executable, "-m", "feedline", "pack", photos, work / "packed"]
            subprocess.run([*command, "--samples-per-shard=128"], check=True, capture_output=True)
        if any(name.startswith("s3") for name in options.pipelines):
            import storage

            (work / "bucket").write_text(stack.enter_context(storage.served(photos, work))[0])
        os.sync()
        yield work


def main():
    if sys.argv[1:2] == ["--turns"]:
        return serve_turns(*sys.argv[2:])
    parser = common.make_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("other")
    parser.add_argument("--pipelines", nargs="+", choices=PIPELINES, default=list(PIPELINES))
    parser.add_argument("--copies", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.2, help="the least of a turn")
    parser.add_argument("--cpu-time", action="store_true")
    options = parser.parse_args()
    results = {}
    with prepared(options) as work:
        for name in options.pipelines:
            results[name] = compare(name, options, work)
            print(name, results[name], file=sys.stderr)
    rows = [
        [
            name,
            "the same" if each["same_bytes"] else "DIFFERENT",
            "{share:.1%} ({low:.1%} to {high:.1%})".format(**each),
        ]
        for name, each in results.items()
    ]
    print(
        json.dumps(results, indent=2)
        if options.json
        else common.table(["Pipeline", "Bytes", "Share of the other's rate"], rows, 2)
    )
    sys.exit(not all(each["same_bytes"] for each in results.values()))


if __name__ == "__main__":
    main()
