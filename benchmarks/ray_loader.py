#!/usr/bin/env python3
"""Compares feedline.ray with the local loader and with Ray Data, on the same cores.

    python benchmarks/ray_loader.py FOLDER_OF_JPEGS [--rounds 3] [--json]

All do the ImageNet training recipe, and hand the consumer float32 batches of 3 x 224 x 224. The
loaders take turns, each in a process and a Ray of its own, on loopback. The clock starts after a
warm-up, so no start-up counts, the files are in the page cache, and Feedline has its entry points;
`--first-visit` does without those. Ray Data needs `ray[data]` and Pillow. It runs in two ways:
`read_images`, and the quicker one of reading bytes and decoding in the step that crops. Both send
uint8 and convert it in the consumer, with PyTorch.
"""

import argparse
import contextlib
import io
import json
import logging
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import inputs
import numpy as np
import psutil

MEAN, STD, SIDE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 224
LOADERS = ("local", "feedline.ray", "ray-data-images", "ray-data-bytes")


def cpu_seconds():
    own = psutil.Process()
    total = 0
    for process in [own, *own.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def rate(batches, warm_up, seconds):
    """Images a second and the cores that were busy, from the end of the warm-up."""
    count, start = -warm_up, None
    for images in batches:
        assert tuple(images.shape[1:]) == (3, SIDE, SIDE) and images.itemsize == 4
        count += len(images)
        now = time.perf_counter()
        if start is None and count >= 0:
            used = cpu_seconds()
            count, start = 0, time.perf_counter()
        elif start is not None and now - start >= seconds:
            break
    return count / (now - start), (cpu_seconds() - used) / (now - start)


def run_feedline(args):
    import feedline as fl
    from feedline import ops

    data = (
        fl.image_folder(args.folder)
        .shuffle()
        .map(
            ops.decode_image(entry_points=not args.first_visit),
            ops.random_resized_crop(SIDE),
            ops.random_horizontal_flip(),
            ops.normalize(MEAN, STD),
        )
        .batch(args.batch_size, drop_last=True)
    )
    if args.one == "local":
        loader = fl.Loader(data, steps_per_epoch=1 << 30)
    else:
        import feedline.ray

        loader = feedline.ray.Loader(data, workers=args.workers, steps_per_epoch=1 << 30)
    with loader:
        return rate((batch["image"] for batch in loader), 2 * len(data), args.seconds)


def crop_and_flip(image):
    """As torchvision's RandomResizedCrop and RandomHorizontalFlip."""
    from PIL import Image

    width, height = image.size
    box = None
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            x, y = random.randint(0, width - w), random.randint(0, height - h)
            box = x, y, x + w, y + h
            break
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(image)


def transform(batch):
    from PIL import Image

    if "bytes" in batch:
        images = (Image.open(io.BytesIO(file)) for file in batch["bytes"])
        images = (image if image.mode == "RGB" else image.convert("RGB") for image in images)
    else:
        images = map(Image.fromarray, batch["image"])
    return {
        "image": np.stack([crop_and_flip(image) for image in images]),
        "label": np.array([int(Path(path).parent.name) for path in batch["path"]]),
    }


def start_ray():
    # Or a thread of Ray Data starts a second Ray after the shutdown, which is not kept to loopback.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    import ray
    import torch

    from feedline.ray import _session

    torch.set_num_threads(1)
    with _session.on_loopback():
        ray.init(
            address="local",
            num_cpus=len(os.sched_getaffinity(0)) + 1,  # one more fills the gaps between tasks
            object_store_memory=2 << 30,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address=_session.LOOPBACK,
            **_session.NO_ACCELERATORS,
        )
    ray.data.DataContext.get_current().enable_progress_bars = False
    return ray


def run_ray_data(args):
    ray = start_ray()
    files = [str(path) for path in args.folder.glob("*/*.jpg")]
    # One long execution, as starting one an epoch would count against it.
    files *= math.ceil(500 * len(os.sched_getaffinity(0)) * (args.seconds + 4) / len(files))
    random.shuffle(files)
    options = {"include_paths": True, "override_num_blocks": len(files) // args.block_size}
    if args.one == "ray-data-images":
        data = ray.data.read_images(files, mode="RGB", **options)
    else:
        data = ray.data.read_binary_files(files, **options)
    return rate_of_ray_data(
        data.map_batches(transform, batch_size=None, zero_copy_batch=True), args
    )


def rate_of_ray_data(data, args):
    """It also shuts Ray down."""
    import ray
    import torch

    scale = (1 / (255 * torch.tensor(STD))).view(3, 1, 1)
    bias = (-torch.tensor(MEAN) / torch.tensor(STD)).view(3, 1, 1)
    out = torch.empty(args.batch_size, 3, SIDE, SIDE)
    batches = (
        out.copy_(torch.from_numpy(batch["image"]).permute(0, 3, 1, 2)).mul_(scale).add_(bias)
        for batch in data.iter_batches(
            batch_size=args.batch_size, prefetch_batches=2, drop_last=True
        )
    )
    try:
        return rate(batches, 2 * len(os.sched_getaffinity(0)) * args.block_size, args.seconds)
    finally:
        ray.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=LOADERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="of each timing")
    parser.add_argument("--copies", type=int, default=2000, help="files to make from the photos")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--block-size", type=int, default=256, help="images in a Ray Data block")
    parser.add_argument("--workers", type=int, default=1, help="they share the cores")
    parser.add_argument("--first-visit", action="store_true")
    parser.add_argument("--work-dir", type=Path, default=Path(__file__).parents[1] / "build/inputs")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--one", choices=LOADERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.folder = inputs.make_copies(args.folder, args.work_dir, copies=args.copies, resave=False)
    if args.one:
        print(*(run_ray_data if args.one.startswith("ray-data") else run_feedline)(args))
        return

    rates, cores = ({name: [] for name in args.loaders} for _ in range(2))
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:
        environment = os.environ | {"RAY_TMPDIR": scratch, "FEEDLINE_CACHE_DIR": f"{scratch}/cache"}
        environment.pop("RAY_ADDRESS", None)
        environment["RAY_worker_niceness"] = "0"  # for Ray Data too
        for name in list(rates) * args.rounds:
            inputs.warm_page_cache(args.folder)
            command = [sys.executable, __file__, *sys.argv[1:], "--one", name]
            run = subprocess.run(
                command, env=environment, capture_output=True, text=True, check=False
            )
            if run.returncode:
                sys.exit(f"{name} failed:\n{run.stderr}")
            speed, busy = map(float, run.stdout.split()[-2:])
            rates[name].append(round(speed))
            cores[name].append(round(busy, 2))
            print(f"{name}: {speed:.0f} images/s on {busy:.2f} cores", file=sys.stderr)
    medians = {name: statistics.median(each) for name, each in rates.items()}
    own = medians.get("feedline.ray")
    ratios = {name: round(own / median, 2) for name, median in medians.items()} if own else {}
    if args.json:
        print(
            json.dumps(
                {"images_per_second": rates, "busy_cores": cores, "feedline_ray_over": ratios}
            )
        )
        return
    print(f"{'loader':<18}{'images/s':>10}{'busy cores':>12}{'feedline.ray / it':>20}")
    for name, median in medians.items():
        busy = statistics.median(cores[name])
        print(f"{name:<18}{median:>10.0f}{busy:>12.2f}{ratios.get(name, ''):>20}")


if __name__ == "__main__":
    main()
