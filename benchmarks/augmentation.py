"""ImageNet with TrivialAugment, erasing and MixUp or CutMix, beside torchvision v2.

    python benchmarks/augmentation.py IMAGE_FOLDER [--workers 2 3] [--rounds 3] [--json]

The recipe is that of examples/imagenet.py, and of torchvision's references/classification. The
rival runs on Pillow images and on tensors, at each worker count, and its best median is the
baseline. "drop-in" is the rival's Pillow pipeline under feedline.torch.DataLoader.

Every run is a fresh process, and rounds alternate their order. Feedline's first epoch, which stores
the JPEG entry points, starts from an empty cache folder and is reported apart. On a small folder it
is mostly start-up. With --ops, it times each operation alone instead, on one thread.
"""

import functools
import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import common
import numpy as np

import feedline as fl
from feedline import ops

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import imagenet


def shuffled_rows(count):
    import torch

    while True:
        yield from torch.randperm(count).tolist()


def native_batches(args):
    data = imagenet.dataset(args.folder, "modern", args.batch_size)
    loader = fl.Loader(data, as_tuple=("image", "label"))
    return common.endless(loader)


def torch_batches(args, kind, workers):
    import torch
    import torchvision
    from torch.utils.data import DataLoader, default_collate
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
    steps += [v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)]
    steps += [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]
    steps += [v2.Normalize(imagenet.MEAN, imagenet.STD, inplace=True)]
    steps += [v2.RandomErasing(0.1, inplace=True)]
    data = torchvision.datasets.ImageFolder(args.folder, v2.Compose(steps))
    if kind == "tensor":
        data.loader = lambda path: torchvision.io.decode_image(path, mode="RGB")
    count = len(data.classes)
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=count), v2.CutMix(num_classes=count)])

    make = DataLoader
    if kind == "drop-in":
        from feedline.torch import DataLoader as make
    loader = make(
        data,
        args.batch_size,
        sampler=shuffled_rows(len(data)),
        num_workers=workers,
        collate_fn=lambda samples: mix(*default_collate(samples)),
        multiprocessing_context="fork" if workers else None,
    )
    if kind == "drop-in" and "runs natively" not in loader.explain():
        sys.exit(loader.explain())
    return iter(loader)


def rate(batches, started, seconds=0, steps=1, burst=1):
    """Images a second. Workers deliver side by side, so it takes as many batches from each."""
    count = 0
    for step, batch in enumerate(batches, 1):
        images, labels = map(np.asarray, batch)
        assert (images.dtype, images.shape[1:]) == (np.float32, (3, 224, 224))
        assert np.isfinite(images[:, -1, -1, -1]).all()
        assert np.allclose(labels.sum(axis=1), 1)
        count += len(images)
        elapsed = time.perf_counter() - started
        if step >= steps and step % burst == 0 and elapsed >= seconds:
            return count / elapsed
    raise AssertionError("the batches have no end")


def run_one(args):
    kind, _, workers = args.only.partition(":")
    burst = 1 if kind in ("native", "drop-in") else max(int(workers), 1)
    epoch = len(fl.image_folder(args.folder)) // args.batch_size
    started = time.perf_counter()
    batches = native_batches(args) if kind == "native" else torch_batches(args, kind, int(workers))
    is_rival = kind in ("pillow", "tensor")
    first = rate(batches, started, steps=2 * burst if is_rival else epoch, burst=burst)
    if not is_rival:  # an epoch leaves out the files of its last, short batch
        rate(batches, started, steps=min(epoch, 8))
    later = rate(batches, time.perf_counter(), args.seconds, burst=burst)
    return {"first": first, "later": later}


def run_with_empty_cache(args, name):
    with tempfile.TemporaryDirectory() as cache:
        job = vars(args) | {"only": name}
        return common.run_child(sys.executable, __file__, job, FEEDLINE_CACHE_DIR=cache)


def compare(args):
    rivals = [f"{kind}:{n}" for kind, n in itertools.product(args.backends, args.workers)]
    names = ("native", f"drop-in:{args.workers[0] or 1}", *rivals)
    starts = {name: functools.partial(run_with_empty_cache, args, name) for name in names}
    runs = common.in_turns(starts, args.rounds)
    rates = {name: [run["later"] for run in each] for name, each in runs.items()}
    rates["native, first epoch"] = [run["first"] for run in runs["native"]]
    best = max(statistics.median(rates[name]) for name in rivals)
    return {
        name: {
            "images_per_second": round(statistics.median(each)),
            "least": round(min(each)),
            "most": round(max(each)),
            "ratio": round(statistics.median(each) / best, 2),
        }
        for name, each in rates.items()
    }


def time_ops(args):
    """CPU time for one 224 x 224 image, beyond that of normalizing it."""
    photos = fl.image_folder(args.folder).map(ops.decode_image(), ops.resize((224, 224)))
    batch = fl.Loader(photos.batch(args.batch_size), threads=0).peek()
    rows = np.arange(8 * args.batch_size) % len(batch["label"])
    source = fl.arrays(image=batch["image"], label=0 * batch["label"]).select(rows)

    def microseconds(before=(), after=(), on_batches=()):
        data = source.map(*before, ops.normalize(imagenet.MEAN, imagenet.STD), *after)
        times = []
        with fl.Loader(data.batch(args.batch_size).map(*on_batches), threads=0) as loader:
            for _ in range(args.rounds + 1):
                started = time.process_time()
                count = sum(len(batch["image"]) for batch in loader)
                times.append((time.process_time() - started) / count * 1e6)
        return min(times[1:])

    before = {
        "brightness": ops.color_jitter(0.4),
        "contrast": ops.color_jitter(contrast=0.4),
        "saturation": ops.color_jitter(saturation=0.4),
        "hue": ops.color_jitter(hue=0.1),
        "color_jitter, all four": ops.color_jitter(0.4, 0.4, 0.4, 0.1),
        "solarize": ops.random_solarize(128, 1),
        "sharpness": ops.random_adjust_sharpness(2, 1),
        "equalize": ops.random_equalize(1),
        "gaussian_blur(23)": ops.gaussian_blur(23),
        **{
            f"rotation, {f}": ops.random_rotation(45, f) for f in ("nearest", "bilinear", "bicubic")
        },
        "trivial_augment_wide, bilinear": ops.trivial_augment_wide(interpolation="bilinear"),
        "rand_augment, bilinear": ops.rand_augment(interpolation="bilinear"),
    }
    base = microseconds()
    times = {name: microseconds(before=[op]) for name, op in before.items()}
    times["erasing"] = microseconds(after=[ops.random_erasing(1)])
    times["erasing, noise"] = microseconds(after=[ops.random_erasing(1, value="random")])
    times["mixup"] = microseconds(on_batches=[ops.mixup(num_classes=1000)])
    times["cutmix"] = microseconds(on_batches=[ops.cutmix(num_classes=1000)])
    return {name: {"microseconds": round(each - base)} for name, each in times.items()}


def main():
    common.serve_child(run_one)
    parser = common.make_parser(__doc__)
    parser.add_argument("folder")
    parser.add_argument("--workers", type=int, nargs="+", default=[common.CORES, common.CORES + 1])
    backends = ["pillow", "tensor"]
    parser.add_argument("--backends", nargs="+", choices=backends, default=backends)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--ops", action="store_true")
    args = parser.parse_args()
    table = time_ops(args) if args.ops else compare(args)
    if args.json:
        print(json.dumps(table, indent=1))
        return
    columns = [name.replace("_", " ") for name in next(iter(table.values()))]
    rows = [(name, *(f"{value:,}" for value in row.values())) for name, row in table.items()]
    print(common.table(("", *columns), rows))


if __name__ == "__main__":
    main()
