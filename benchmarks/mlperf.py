"""The epoch duration of the five MLPerf input pipelines: sequential, hand-tuned, "auto" and rivals.

    python benchmarks/mlperf.py DATA [--pipelines ssd gnmt] [--peers-dir build/peers] [--json]

DATA holds imagenet/ (JPEG photos), coco/ (as for detection.py) and wmt/ (as for text.py). An epoch
has `--images` images, repeated if there are fewer, or all the sentence pairs. The pipelines are
those of examples/: ImageNet's plain recipe, and SSD without its anchors, which no rival matches.

sequential  The calling thread does everything, with no prefetch. Each operation makes a whole image
            of its own. The run fails unless an epoch has the same bytes as with "auto". The text
            pipelines have nothing to fuse.
hand-tuned  The best of a grid, measured again: no threads, or half, one or two a core, each with a
            prefetch of 2 and of 16.
auto        The defaults.

These three time whole epochs, in alternating rounds. An untimed epoch comes first, so ALL THREE
have the JPEG entry points; with --first-epoch, none has. Files come from the page cache, and text
is tokenized beforehand for every loader.

The rivals are those of compare.py, detection.py and text.py, each at its best setting. On images,
a rival's figure is the epoch's size over its steady rate, so it pays nothing at an epoch's end.
"""

import argparse
import functools
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import common
import compare
import detection
import inputs
import numpy as np
import text
from common import CORES

import feedline as fl
from feedline._pipeline.op import Op
from feedline._pipeline.tree import walk

IMAGENET_BATCH = 64
GRID = [{"threads": 0}] + [
    {"threads": threads, "prefetch": prefetch}
    for threads in sorted({max(CORES // 2, 1), CORES, 2 * CORES})
    for prefetch in (2, 16)
]


@dataclass
class Pipeline:
    data: fl.Dataset
    # By a rival's name and setting. Each takes an epoch's samples, and gives its seconds.
    rivals: dict[tuple[str, str], Callable[[int], float]]
    output: str = "numpy"


def imagenet(args, scratch):
    folder = inputs.make_copies(args.data / "imagenet", scratch, copies=args.images, resave=False)
    size = min(IMAGENET_BATCH, args.images)
    options = argparse.Namespace(
        peers_dir=args.peers_dir, work_dir=scratch, batch_size=size, seconds=args.peer_seconds
    )

    def run(loader, samples):
        *_, steady = compare.run_once(options, compare.Case("", folder, "train"), loader, seed=0)
        return samples / steady["images_per_second"]

    loaders = map(compare.parse_loader, ("torch-pillow", "torch-torchvision", "tfdata", "dali"))
    rivals = {
        (each.family, each.settings.get("decoder", "")): functools.partial(run, each)
        for each in loaders
        if each.installed(options)
    }
    return Pipeline(common.example("imagenet")(folder, "plain", size), rivals)


def coco(recipe, args, scratch):
    shared = detection.prepare(args.data / "coco", recipe, scratch, args.images)

    def run(python, job, samples):
        return samples / detection.rate(python, shared | job, args.peer_seconds)

    rivals = {}
    for python, job in detection.rivals(recipe, common.peer_python(args.peers_dir, "dali")):
        setting = f"{job.get('decoder', '')} {job['workers']} workers".strip()
        name = job["loader"].replace("torchvision", "torch")
        rivals[name, setting] = functools.partial(run, python, job)
    return Pipeline(detection.dataset(argparse.Namespace(**shared)), rivals)


def translation(workload, args, scratch):
    options = argparse.Namespace(wmt=args.data / "wmt", work=scratch, seconds=args.peer_seconds)
    text.prepare(workload, options)

    def run(python, name, _samples):
        result = text.measure(python, workload, name, options)
        return result["tokens"] / result["rate"]

    rivals = {}
    for name, python in text.rivals(workload, args.peers_dir).items():
        kind, _, workers = name.partition(":")
        rivals[kind, workers and f"{workers} workers"] = functools.partial(run, python, name)
    # The rivals deliver tensors.
    return Pipeline(text.translation(workload, options.wmt), rivals, output="torch")


PIPELINES = {
    "resnet50": imagenet,
    "ssd": functools.partial(coco, "ssd"),
    "mask_rcnn": functools.partial(coco, "mask_rcnn"),
    "gnmt": functools.partial(translation, "gnmt"),
    "transformer": functools.partial(translation, "transformer"),
}


def split_padding(node):
    """The two operations that pad_images(multiple, normalize(...)) stands for."""
    args = dict(node.arguments)
    padding = Op("pad_images", multiple=args.pop("multiple"), layout=args["layout"])
    return Op("normalize", **args)._node, padding._node


def unfused(data):
    """The same work, with an operation that does nothing after each one on an image.

    Only neighbours fuse. A draw is keyed by its operation's name, so the new ones change none.
    """
    source, *calls = walk(data._node)
    if calls[-1].name == "pad_images":
        normalize, padding = split_padding(calls[-1])
        calls[-2:] = normalize, calls[-2], padding
    result, is_decoded = fl.Dataset(source), False
    for call in calls:
        result = fl.Dataset(call.on(result._node))
        if call.kind == "op" and not result._batch_size:
            is_decoded |= call.name == "decode_image"
            result = result.rename(image="image") if is_decoded else result
    if "fused into" in result.explain():
        sys.exit(f"the sequential pipeline is still fused:\n{result.explain()}")
    return result


def is_same(ours, theirs):
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if not isinstance(ours, np.ndarray):
        return ours == theirs
    bits = f"u{ours.itemsize}"
    return ours.dtype == theirs.dtype and np.array_equal(ours.view(bits), theirs.view(bits))


def check_same_epoch(data, sequential):
    """Returns the epoch's samples. It also stores the entry points."""
    samples = 0
    with fl.Loader(data, seed=0) as fast, fl.Loader(sequential, seed=0, threads=0) as slow:
        for step, (ours, theirs) in enumerate(zip(fast, slow, strict=True)):
            for name in ours.keys() | theirs.keys():
                if name not in ours or name not in theirs or not is_same(ours[name], theirs[name]):
                    sys.exit(f"in step {step}, {name!r} differs when the pipeline is not fused")
            samples += len(ours["__id__"])
    if not samples:
        sys.exit("an epoch has no batch; raise --images")
    return samples


def sample_seconds(batches, seconds, steps=1):
    """The time of one sample, over `seconds` at least and a multiple of `steps`."""
    started, samples = time.perf_counter(), 0
    while not samples or time.perf_counter() - started < seconds:
        samples += sum(len(batch["__id__"]) for batch in itertools.islice(batches, steps))
    return (time.perf_counter() - started) / samples


def time_loader(data, options, seconds, whole_epochs):
    """The consumer never pauses, so the clock inherits as much work ahead as it leaves."""
    with fl.Loader(data, **options) as loader:
        batches = common.endless(loader)
        sample_seconds(batches, seconds / 3)
        return sample_seconds(batches, seconds, len(loader) if whole_epochs else 1)


def measure(pipeline, args):
    data, sequential = pipeline.data, unfused(pipeline.data)
    samples = check_same_epoch(data, sequential)
    output = {"output": pipeline.output}
    best = min(GRID, key=lambda each: time_loader(data, output | each, args.seconds / 3, False))
    ours = {
        ("sequential", ""): (sequential, {"threads": 0}),
        ("hand-tuned", ", ".join(f"{key}={value}" for key, value in best.items())): (data, best),
        ("auto", ""): (data, {}),
    }
    times = {}
    for number, key in common.alternate([*ours, *pipeline.rivals], args.rounds):
        if key in ours:
            source, setting = ours[key]
            seconds = samples * time_loader(source, output | setting, args.seconds, True)
        elif number < args.peer_rounds:
            seconds = pipeline.rivals[key](samples)
        else:
            continue
        times.setdefault(key, []).append(seconds)

    baseline, loaders = statistics.median(times["sequential", ""]), {}
    for (name, setting), each in times.items():
        speed_up = baseline / statistics.median(each)
        if name not in loaders or speed_up > loaders[name]["speed_up"]:
            loaders[name] = {"setting": setting, "epoch_seconds": each, "speed_up": speed_up}
    return {"samples": samples, "loaders": loaders}


def report(results, args):
    rows = [
        (
            f"{pipeline}, {result['samples']:,} samples",
            name,
            run["setting"],
            common.median_and_range([1000 * each for each in run["epoch_seconds"]], ",.1f"),
            f"{run['speed_up']:.2f}",
        )
        for pipeline, result in results.items()
        for name, run in result["loaders"].items()
    ]
    header = ("Pipeline", "Loader", "Setting", "Epoch (ms)", "Speed-up over sequential")
    print(common.table(header, rows, labels=3))
    print(f"\n{CORES} cores. JPEG entry points were {'off' if args.first_epoch else 'on'}", end="")
    print(" for sequential, hand-tuned and auto. Sequential gave the same bytes as auto.")


def main(argv=None):
    parser = common.make_parser(__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("--pipelines", nargs="+", choices=PIPELINES, default=list(PIPELINES))
    add("--images", type=int, default=640, help="in an epoch (default: %(default)s)")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=1, help="the least time of a run")
    add("--peer-rounds", type=int, default=1, help="the rounds that rivals join; 0 for none")
    add("--peer-seconds", type=float, default=1.5)
    add("--first-epoch", action="store_true", help="without JPEG entry points")
    common.add_peers_dir(parser)
    args = parser.parse_args(argv)
    absent = [n for n in ("torch", "tfdata", "dali") if not common.peer_python(args.peers_dir, n)]
    if absent and args.peer_rounds:
        print(f"Not installed in {args.peers_dir}: {', '.join(absent)}", file=sys.stderr)

    results = {}
    with common.scratch_folder(stores=not args.first_epoch) as scratch:
        for name in args.pipelines:
            print(f"measuring {name}", file=sys.stderr)
            results[name] = measure(PIPELINES[name](args, scratch), args)
    if args.json:
        print(json.dumps({"entry_points": not args.first_epoch, "pipelines": results}, indent=2))
    else:
        report(results, args)


if __name__ == "__main__":
    try:
        main()
    except compare.RunFailed as error:
        sys.exit(f"A rival failed with {error}")
