"""Local tar shards with the training recipe, beside an image folder and the webdataset package.

    python benchmarks/shards.py PHOTOS [--copies N] [--rounds N] [--json]

PHOTOS is a folder with some JPEGs. It needs torch, torchvision and webdataset. The same files are
read as a folder and as the shards that `feedline pack` makes of it, from a warm page cache. The
package runs under a DataLoader with the decoder and the worker count that a first pass finds best.
The readers then take turns, an epoch each, and the medians are reported. Feedline has its entry
points, as in every epoch after the first; "shards, no entry points" is the rate without them.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import inputs
import torch
import torchvision
import webdataset
from PIL import Image
from torchvision.transforms import v2

import feedline as fl
from feedline import ops
from feedline._tools.cli import main as feedline_command

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
BATCH_SIZE = 64
CORES = len(os.sched_getaffinity(0))
# Each worker gets as many shards as any other.
WORKER_COUNTS = (CORES, 2 * CORES)
SHARDS = 4 * CORES


def feedline_reader(data, field, label, entry_points=True):
    data = data.shuffle().map(
        ops.decode_image(field=field, entry_points=entry_points),
        ops.random_resized_crop(224),
        ops.random_horizontal_flip(),
        ops.normalize(mean=MEAN, std=STD),
    )

    def epoch(number):
        # A loader that stayed open would work ahead while the others are timed.
        with fl.Loader(data.batch(BATCH_SIZE), seed=number, world_size=1) as loader:
            for batch in loader:
                yield batch["image"], batch[label]

    return epoch


def decode_with_pillow(file):
    return Image.open(io.BytesIO(file)).convert("RGB")


def decode_with_torchvision(file):
    return torchvision.io.decode_image(torch.frombuffer(bytearray(file), dtype=torch.uint8), "RGB")


def package_reader(shards, decode, workers):
    steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
    steps += [v2.PILToTensor()] if decode is decode_with_pillow else []
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    transform = v2.Compose(steps)
    data = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(1000).to_tuple("jpg", "cls")
    data = data.map_tuple(lambda file: transform(decode(file)), int)
    loader = torch.utils.data.DataLoader(
        data, BATCH_SIZE, num_workers=workers, persistent_workers=True
    )
    return lambda _: loader


def rate(epoch, number, expected):
    started, count = time.perf_counter(), 0
    for images, labels in epoch(number):
        if tuple(images.shape) != (len(labels), 3, 224, 224):
            sys.exit(f"a batch has the shape {images.shape}")
        count += len(labels)
    if count != expected:
        sys.exit(f"an epoch gave {count} of {expected} images")
    return count / (time.perf_counter() - started)


def compare(folder, packed, args):
    measure = partial(rate, expected=args.copies)
    shards = sorted(map(str, packed.glob("*.tar")))
    trials = {}
    for decode in (decode_with_pillow, decode_with_torchvision):
        for workers in WORKER_COUNTS:
            trials[decode, workers] = measure(package_reader(shards, decode, workers), 0)
    decode, workers = max(trials, key=trials.get)
    readers = {
        "webdataset package": package_reader(shards, decode, workers),
        "image folder": feedline_reader(fl.image_folder(folder), "image", "label"),
        "shards": feedline_reader(fl.webdataset(packed), "jpg", "cls"),
        "shards as a stream": feedline_reader(fl.webdataset(packed, stream=True), "jpg", "cls"),
        "shards, no entry points": feedline_reader(fl.webdataset(packed), "jpg", "cls", False),
    }
    for name in ("webdataset package", "shards"):
        measure(readers[name], 0)
    rounds = [
        {name: measure(epoch, number + 1) for name, epoch in readers.items()}
        for number in range(args.rounds)
    ]

    def ratio(other):
        return statistics.median(rates["shards"] / rates[other] for rates in rounds)

    return {
        "images": args.copies,
        "cores": CORES,
        "package": f"{webdataset.__version__}, {decode.__name__}, {workers} workers",
        "images_per_second": {n: statistics.median(r[n] for r in rounds) for n in readers},
        "shards_over_image_folder": ratio("image folder"),
        "shards_over_package": ratio("webdataset package"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--copies", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="feedline-shards-") as scratch:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{scratch}/cache"
        folder = inputs.make_copies(args.photos, Path(scratch), copies=args.copies, resave=False)
        packed, per_shard = Path(scratch, "packed"), -(-args.copies // SHARDS)
        with contextlib.redirect_stdout(sys.stderr):
            if feedline_command(
                ["pack", str(folder), str(packed), f"--samples-per-shard={per_shard}"]
            ):
                sys.exit(1)
        result = compare(folder, packed, args)
    if args.json:
        print(json.dumps(result, indent=2))
        return
    for name, value in result["images_per_second"].items():
        print(f"{name:<26}{value:>8,.0f} images a second")
    print(f"The package: {result['package']}")
    print(f"Shards reach {result['shards_over_image_folder']:.0%} of the folder's rate, ", end="")
    print(f"and {result['shards_over_package']:.1f} times the package's")


if __name__ == "__main__":
    main()
