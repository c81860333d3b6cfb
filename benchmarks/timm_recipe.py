"""timm's training recipe, beside timm's own loader.

    python benchmarks/timm_recipe.py IMAGE_FOLDER [--workers 2 3] [--rounds 3] [--json]

The recipe is that of examples/timm_recipe.py. timm's create_loader() runs it in both of its ways.
With its prefetcher, the workers mix bytes, and the main process normalizes and erases, here on the
CPU. Without, the workers normalize and erase, and the main process mixes. The best median at any
worker count is the baseline. With --bytes, both sides stop at mixed bytes, which is what timm's
prefetcher leaves to the CPU when there is a GPU.

Every run is a fresh process, and rounds alternate their order. Feedline's rate is that after the
JPEG entry points are stored, and with --first-epoch that with none. Each run also gives the CPU
time of an image, in all processes. With --ops, it times each change alone instead, on one thread.
"""

import functools
import itertools
import json
import os
import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import common
import numpy as np

import feedline as fl
from feedline import ops

POLICY = "rand-m9-mstd0.5-inc1"
MIXUP = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "label_smoothing": 0.1}
CLASSES = 1000


def native_batches(args):
    def pipeline(data):
        crop = ops.random_resized_crop(224, interpolation=args.interpolation)
        data = data.map(ops.decode_image(), crop, ops.random_horizontal_flip())
        data = data.map(ops.timm_augment(args.aa, args.interpolation))
        if not args.bytes:
            data = data.map(ops.normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
            data = data.map(ops.random_erasing(0.25, mode="pixel"))
        return data.batch(args.batch_size).map(ops.timm_mixup(**MIXUP, num_classes=CLASSES))

    photos = fl.image_folder(args.folder)
    if not args.first_epoch:
        for _ in fl.Loader(pipeline(photos)):
            pass
    return iter(fl.Loader(pipeline(photos.repeated_augmentation(3)), steps_per_epoch=1 << 30))


def timm_batches(args, has_prefetcher, workers):
    import timm.data
    import torch

    torch.set_num_threads(1)  # more would take the workers' cores
    data = timm.data.ImageDataset(args.folder)
    data.reader.samples *= 1 + 200_000 // len(data)  # so that no epoch ends
    mixup = (timm.data.FastCollateMixup if has_prefetcher else timm.data.Mixup)(
        **MIXUP, num_classes=CLASSES
    )
    alone = {"get_rank": lambda: 0, "get_world_size": lambda: 1}  # for RepeatAugSampler
    create_loader = mock.patch.multiple(torch.distributed, **alone)(timm.data.create_loader)
    loader = create_loader(
        data,
        (3, 224, 224),
        args.batch_size,
        is_training=True,
        auto_augment=args.aa,
        interpolation=args.interpolation,
        re_prob=0.25,
        re_mode="pixel",
        num_aug_repeats=3,
        distributed=True,
        num_workers=workers,
        use_prefetcher=has_prefetcher,
        collate_fn=mixup if has_prefetcher else None,
        device=torch.device("cpu"),
    )
    if not has_prefetcher:
        return itertools.starmap(mixup, loader)
    return iter(loader.loader if args.bytes else loader)


def cpu_seconds():
    """Of this process and its living children."""
    ticks = 0
    for listing in Path("/proc/self/task").glob("*/children"):
        for child in listing.read_text().split():
            fields = Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()
            ticks += int(fields[11]) + int(fields[12])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def run_one(args):
    kind, _, workers = args.only.partition(":")
    if kind == "native":
        batches = ((batch["image"], batch["label"]) for batch in native_batches(args))
    else:
        batches = timm_batches(args, kind == "timm with its prefetcher", int(workers))
    burst = max(int(workers or 1), 1)  # workers deliver side by side
    for _ in range(2 * burst):
        next(batches)
    count, started, cpu_started = 0, time.perf_counter(), cpu_seconds()
    while not count or time.perf_counter() - started < args.seconds:
        for batch in itertools.islice(batches, burst):
            images, labels = map(np.asarray, batch)
            assert images.dtype == (np.uint8 if args.bytes else np.float32)
            assert (images[0].size, labels.shape[1]) == (3 * 224 * 224, CLASSES)
            assert np.allclose(labels[-1].sum(), 1)
            count += len(images)
    rate = count / (time.perf_counter() - started)
    return {"rate": rate, "cpu": (cpu_seconds() - cpu_started) / count * 1e6}


def run_fresh(args, name):
    with common.scratch_folder(stores=not args.first_epoch):
        job = vars(args) | {"only": name}
        return common.run_child(sys.executable, __file__, job)


def compare(args):
    kinds = ["timm with its prefetcher", *([] if args.bytes else ["timm"])]
    rivals = [f"{kind}:{count}" for kind, count in itertools.product(kinds, args.workers)]
    starts = {name: functools.partial(run_fresh, args, name) for name in ("native", *rivals)}
    runs = common.in_turns(starts, args.rounds)
    rates = {name: [run["rate"] for run in each] for name, each in runs.items()}
    best = max(statistics.median(rates[name]) for name in rivals)
    return {
        name: {
            "images_per_second": round(statistics.median(each)),
            "least": round(min(each)),
            "most": round(max(each)),
            "cpu_microseconds": round(statistics.median(run["cpu"] for run in runs[name])),
            "ratio": round(statistics.median(each) / best, 2),
        }
        for name, each in rates.items()
    }


def time_changes(args):
    """CPU time for one 224 x 224 image at the magnitude 9, with the way into planes and back."""
    from PIL import Image
    from timm.data import auto_augment

    photos = fl.image_folder(args.folder).map(ops.decode_image(), ops.resize((224, 224)))
    pixels = fl.Loader(photos.batch(16), threads=0).peek()["image"]
    images = [Image.fromarray(each) for each in pixels]

    def microseconds(run):
        started = time.process_time()
        run()
        return (time.process_time() - started) / len(images) * 1e6

    def compare_one(name, interpolation):
        hparams = {"interpolation": Image.Resampling[interpolation.upper()]}
        change = auto_augment.AugmentOp(name, 1, 9, hparams)
        op = ops.timm_augment("rand-m9-n1-p1", interpolation, transforms=[name])
        loader = fl.Loader(fl.arrays(image=pixels).map(op).batch(1), threads=0)
        runs = {
            "timm": lambda: microseconds(lambda: [change(each).size for each in images]),
            "native": lambda: microseconds(lambda: [len(batch) for batch in loader]),
        }
        return {key: round(min(each)) for key, each in common.in_turns(runs, args.rounds).items()}

    table = {}
    for name in auto_augment._RAND_INCREASING_TRANSFORMS:
        if name.startswith(("Rotate", "Shear", "Translate")):
            table |= {
                f"{name}, {each}": compare_one(name, each) for each in ("bilinear", "bicubic")
            }
        else:
            table[name] = compare_one(name, "nearest")
    return table


def main(argv=None):
    common.serve_child(run_one)
    parser = common.make_parser(__doc__)
    parser.add_argument("folder")
    parser.add_argument("--workers", type=int, nargs="+", default=[common.CORES, common.CORES + 1])
    parser.add_argument("--aa", default=POLICY)
    parser.add_argument("--interpolation", default="random")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    for flag in ("--bytes", "--first-epoch", "--ops"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args(argv)
    table = time_changes(args) if args.ops else compare(args)
    if args.json:
        print(json.dumps(table, indent=1))
        return
    columns = [name.replace("_", " ") for name in next(iter(table.values()))]
    rows = [(name, *(f"{value:,}" for value in row.values())) for name, row in table.items()]
    print(common.table(("", *columns), rows))


if __name__ == "__main__":
    main()
