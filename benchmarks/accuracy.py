"""The time to a target accuracy on MNIST digits, with PyTorch's loader and with Feedline.

    python benchmarks/accuracy.py mnist.tfrecord [--seeds 5] [--epochs 20] [--target 0.93] [--json]

Each record has "image_floats" (784 values) and "image_class". A fixed fifth is held out. Both sides
start from the same pixels in memory, and shuffle, turn, shift, scale and normalize them. For one
seed, both train the same small network from the same weights, with random draws of their own.

Each side first trains briefly with each of its settings, and keeps the fastest: the model's thread
count on both, and for PyTorch the number of workers. The clock starts before the loader is made.
It never stops for a test, which would let a loader work ahead for free: the weights of each epoch
are kept, and tested afterwards.

The sides agree if their mean final accuracies differ by no more than the larger of their standard
deviations over the seeds.
"""

import contextlib
import itertools
import json
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import common
import numpy as np
import torch
from common import CORES
from PIL import Image
from torch import nn
from torchvision import transforms

import feedline as fl
from feedline import ops

SIDE, CLASSES, BATCH_SIZE = 28, 10, 32
MEAN, STD = (0.1307,), (0.3081,)
AFFINE = {"degrees": 12, "translate": (0.1, 0.1), "scale": (0.9, 1.1)}
BILINEAR = transforms.InterpolationMode.BILINEAR
TUNING_EPOCHS = 3


@dataclass
class Digits(torch.utils.data.Dataset):
    """Gives items as torchvision's MNIST does."""

    images: np.ndarray
    labels: np.ndarray
    transform = transforms.Compose(
        [
            transforms.RandomAffine(**AFFINE, interpolation=BILINEAR),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD, inplace=True),
        ]
    )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.images[row])), int(self.labels[row])


def read_digits(path):
    """The part to train on, and the part that is held out."""
    records = fl.tfrecord(path)
    (batch,) = fl.Loader(records.batch(len(records)), threads=0)
    values = np.asarray(batch["image_floats"]).reshape(-1, SIDE, SIDE)
    # Files hold 0 to 1, -0.5 to 0.5 or 0 to 255, and digits have both black and white.
    images = np.rint((values - values.min()) / np.ptp(values) * 255).astype(np.uint8)
    labels = np.asarray(batch["image_class"]).reshape(-1)
    rows = np.random.default_rng(0).permutation(len(labels))
    held_out, kept = np.split(rows, [len(rows) // 5])
    return [Digits(images[part], labels[part]) for part in (kept, held_out)]


def torch_loader(digits, seed, workers):
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    options["generator"] = torch.Generator().manual_seed(seed)
    loader = torch.utils.data.DataLoader(digits, BATCH_SIZE, True, drop_last=True, **options)
    return contextlib.nullcontext(loader)


def feedline_loader(digits, seed):
    data = (
        fl.arrays(image=digits.images[..., None], label=digits.labels)
        .shuffle()
        .map(ops.random_affine(**AFFINE, interpolation=BILINEAR), ops.normalize(MEAN, STD))
        .batch(BATCH_SIZE, drop_last=True)
    )
    return fl.Loader(data, seed=seed, output="torch", as_tuple=("image", "label"))


LOADERS = {"PyTorch": torch_loader, "Feedline": feedline_loader}


def make_model(seed):
    torch.manual_seed(seed)
    layers = []
    for channels in itertools.pairwise((1, 16, 32)):
        layers += [nn.Conv2d(*channels, 5), nn.MaxPool2d(2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 4 * 4, CLASSES))
    return model.to(memory_format=torch.channels_last)


def train(side, digits, seed, epochs, model_threads, **options):
    """The seconds so far and the weights, at the end of each epoch."""
    torch.set_num_threads(model_threads)
    model, history = make_model(seed), []
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    started = time.perf_counter()
    with LOADERS[side](digits, seed, **options) as loader:
        for _ in range(epochs):
            for images, labels in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
            schedule.step()
            weights = {name: value.clone() for name, value in model.state_dict().items()}
            history.append((time.perf_counter() - started, weights))
    return history


def accuracy(weights, digits):
    model = make_model(0)
    model.load_state_dict(weights)
    images = (torch.from_numpy(digits.images[:, None]) / 255 - MEAN[0]) / STD[0]
    with torch.no_grad():
        return float(np.mean(model(images).argmax(1).numpy() == digits.labels))


def tune(side, digits, args):
    options = [{"workers": count} for count in args.workers] if side == "PyTorch" else [{}]
    settings = [{"model_threads": n, **each} for n in args.model_threads for each in options]

    def later_epochs(setting):
        history = train(side, digits, 0, TUNING_EPOCHS, **setting)
        return history[-1][0] - history[0][0]

    return min(settings, key=later_epochs)


def run(side, setting, seed, digits, held_out, args):
    history = train(side, digits, seed, args.epochs, **setting)
    scores = [accuracy(weights, held_out) for _, weights in history]
    reached = next((epoch for epoch, score in enumerate(scores) if score >= args.target), None)
    return {
        "seed": seed,
        "seconds_to_target": None if reached is None else history[reached][0],
        "epochs_to_target": None if reached is None else reached + 1,
        "seconds": history[-1][0],
        "final_accuracy": scores[-1],
    }


def agreement(runs):
    scores = [[each["final_accuracy"] for each in side] for side in runs.values()]
    difference = abs(statistics.mean(scores[0]) - statistics.mean(scores[1]))
    spread = max(map(statistics.stdev, scores))
    return {"difference": difference, "spread": spread, "agree": difference <= spread}


def report(result):
    def cell(runs, key, spec):
        values = [each[key] for each in runs if each[key] is not None]
        return common.median_and_range(values, spec) if values else "never"

    rows = []
    for side, runs in result["runs"].items():
        scores = [each["final_accuracy"] for each in runs]
        rows.append(
            (
                side,
                ", ".join(f"{name}={value}" for name, value in result["settings"][side].items()),
                f"{sum(each['epochs_to_target'] is not None for each in runs)} of {len(runs)}",
                cell(runs, "seconds_to_target", ".2f"),
                cell(runs, "epochs_to_target", "g"),
                cell(runs, "seconds", ".2f"),
                f"{statistics.mean(scores):.1%} ± {statistics.stdev(scores):.1%}",
            )
        )
    header = ("Loader", "Setting", f"Seeds at {result['target']:.0%}", "Seconds to it")
    header += ("Epochs to it", f"Seconds for {result['epochs']} epochs", "Final accuracy")
    print(common.table(header, rows, labels=2))
    print(
        f"\n{result['trained_on']} digits to train on and {result['held_out']} held out, on "
        f"{CORES} cores. Times are medians and ranges; accuracies are means and deviations.\n"
        f"The means differ by {100 * result['difference']:.2f} points, and the seeds' deviation is "
        f"{100 * result['spread']:.2f}: they {'agree' if result['agree'] else 'do NOT agree'}."
    )


def main(argv=None):
    parser = common.make_parser(__doc__)
    add, counts = parser.add_argument, {"type": int, "nargs": "+", "metavar": "N"}
    add("records", type=Path)
    add("--seeds", type=int, default=5)
    add("--epochs", type=int, default=20)
    add("--target", type=float, default=0.93, help="on the held-out digits")
    add("--workers", **counts, default=sorted({0, 1, CORES}), help="to try, for PyTorch")
    add("--model-threads", **counts, default=sorted({1, CORES}), help="to try, for both")
    args = parser.parse_args(argv)
    if args.seeds < 2:
        parser.error("a spread takes two seeds or more")
    with common.scratch_folder():
        digits, held_out = read_digits(args.records)
        settings = {side: tune(side, digits, args) for side in LOADERS}
        runs = {side: [] for side in LOADERS}
        for seed, side in common.alternate(LOADERS, args.seeds):
            runs[side].append(run(side, settings[side], seed, digits, held_out, args))
            print(f"{side}: {runs[side][-1]}", file=sys.stderr)
    result = {"target": args.target, "epochs": args.epochs, "settings": settings, "runs": runs}
    result |= {"trained_on": len(digits), "held_out": len(held_out), **agreement(runs)}
    if args.json:
        print(json.dumps(result, indent=2))
    else:
        report(result)


if __name__ == "__main__":
    main()
