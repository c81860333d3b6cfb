"""What changing the import of DataLoader does for the scripts in training_scripts/.

    python benchmarks/scripts.py DATA [--only dino moco] [--rounds 3] [--epochs 4] [--workers 2]

A run is a new process with an empty cache folder, and the two loaders' runs alternate. The figure
is the CPU time of the process and all its children for each sample, with starting and ending the
workers. The first epoch includes making the loader. The consumer reads one byte of each page of a
batch.

Two more runs, which are not timed, compare two epochs of batches under the same seeds. A script
that runs natively makes draws of its own, so only its batches' types and shapes are compared. The
exit status is 1 if batches differ.
"""

import hashlib
import importlib
import json
import os
import random
import resource
import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import common
import numpy as np
import psutil
import torch
from training_scripts import Inputs

# Importing albumentations would otherwise ask the internet for its newest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

# The headline is the geometric mean of these.
HEADLINE = [
    "pillow_dataset",
    "hugging_face",
    "timm_training",
    "timm_evaluation",
    "open_clip_shards",
    "dino",
]
SCRIPTS = HEADLINE + sorted(
    {path.stem for path in Path(__file__).parent.glob("training_scripts/[!_]*.py")} - set(HEADLINE)
)
LOADERS = {"PyTorch": "torch.utils.data", "Feedline": "feedline.torch"}
PAGE_BYTES = 4096


def cpu_seconds():
    """Of this process, of the children that it has waited for, and of those that still run."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    total = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    return total + sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(True))


def leaves(value, path=""):
    """Each value in a batch, after the types and keys that lead to it."""
    path += f"/{type(value).__name__}"
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}[{key}]")
    else:
        yield path, value


def consume(batch):
    """Returns the number of samples."""
    tensors = [value for _, value in leaves(batch) if isinstance(value, torch.Tensor)]
    for tensor in tensors:
        tensor.numpy().ravel()[:: PAGE_BYTES // tensor.itemsize].sum()
    is_ragged = isinstance(batch, list | tuple) and isinstance(batch[0], tuple)
    return len(batch[0] if is_ragged else tensors[0])


def describe(batch):
    """The batch's types and shapes, and a digest of its values."""
    outline, digest = [], hashlib.sha256()
    for path, value in leaves(batch):
        if isinstance(value, torch.Tensor):
            outline.append(f"{path}: {value.dtype}{list(value.shape)}")
            digest.update(value.numpy().tobytes())
        else:
            outline.append(path)
            digest.update(repr(value).encode())
    return {"outline": outline, "digest": digest.hexdigest()}


def prepare(script, loader, inputs, workers):
    """Seeds everything, and returns a function that makes the script's loader."""
    kind = importlib.import_module(LOADERS[loader]).DataLoader
    dataset, options = importlib.import_module(f"training_scripts.{script}").make(inputs)
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    return lambda: kind(dataset, num_workers=workers, **options)


def time_epochs(make_loader, epochs):
    """CPU milliseconds a sample, in each epoch."""
    times, began = [], cpu_seconds()
    loader = make_loader()
    for _ in range(epochs):
        samples = sum(map(consume, loader))
        ended = cpu_seconds()
        times.append((ended - began) * 1000 / samples)
        began = ended
    return times


def record_epochs(make_loader):
    """The second epoch decodes from the entry points that the first has stored."""
    loader = make_loader()
    batches = [describe(batch) for _ in range(2) for batch in loader]
    explanation = loader.explain() if hasattr(loader, "explain") else ""
    return {"batches": batches, "is_native": explanation.startswith("The dataset runs natively")}


def compare(theirs, ours):
    if ours["batches"] == theirs["batches"]:
        return "equal"
    outlines = [[batch["outline"] for batch in side["batches"]] for side in (theirs, ours)]
    return "native" if ours["is_native"] and outlines[0] == outlines[1] else "DIFFERENT"


def serve(job):
    inputs = Inputs(Path(job.data), Path(job.scratch))
    make_loader = prepare(job.script, job.loader, inputs, job.workers)
    return time_epochs(make_loader, job.epochs) if job.epochs else record_epochs(make_loader)


def measure(script, args, scratch):
    def run(loader, epochs):
        job = {"script": script, "loader": loader, "epochs": epochs, "workers": args.workers}
        job |= {"data": args.data, "scratch": scratch}
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            return common.run_child(sys.executable, __file__, job, FEEDLINE_CACHE_DIR=cache)

    # These also write what the script prepares, and bring the data into the page cache.
    result = {"script": script, "batches": compare(*(run(loader, 0) for loader in LOADERS))}
    runs = {loader: lambda loader=loader: run(loader, args.epochs) for loader in LOADERS}
    for loader, rounds in common.in_turns(runs, args.rounds).items():
        result[loader] = {
            "first": [times[0] for times in rounds],
            "later": [statistics.median(times[1:]) for times in rounds],
        }
    return result


def gains(result, epoch):
    """One for each round."""
    pairs = zip(result["PyTorch"][epoch], result["Feedline"][epoch], strict=True)
    return [theirs / ours for theirs, ours in pairs]


def report(results):
    header = ["Script", "Batches", "PyTorch, ms", "Feedline, ms", "Gain", "Gain in the first epoch"]
    rows = [
        [result["script"], result["batches"]]
        + [f"{statistics.median(result[loader]['later']):.2f}" for loader in LOADERS]
        + [common.median_and_range(gains(result, epoch), ".2f") for epoch in ("later", "first")]
        for result in results
    ]
    headline = [result for result in results if result["script"] in HEADLINE]
    if len(headline) == len(HEADLINE):
        means = [
            statistics.geometric_mean(statistics.median(gains(one, epoch)) for one in headline)
            for epoch in ("later", "first")
        ]
        rows.append(["Geometric mean of the first six", "", "", "", *(f"{m:.2f}" for m in means)])
    return common.table(header, rows, labels=2)


def main(argv=None):
    common.serve_child(serve)
    parser = common.make_parser(__doc__)
    parser.add_argument("data", type=Path, help="with imagenet/, coco/ and wmt/")
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=SCRIPTS, metavar="SCRIPT")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args(argv)
    if args.epochs < 2 or args.rounds < 1:
        parser.error("it takes two epochs and one round at least")
    with common.scratch_folder() as scratch:
        results = [measure(script, args, scratch) for script in SCRIPTS if script in args.only]
    print(json.dumps(results) if args.json else report(results))
    return int(any(result["batches"] == "DIFFERENT" for result in results))


if __name__ == "__main__":
    sys.exit(main())
