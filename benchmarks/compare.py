#!/usr/bin/env python3
"""Runs Feedline and other loaders in turn on the same cores, and prints a table of their rates.

Run it with a Python that has Feedline. loaders/README.md describes the method.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import common
import inputs
import numpy as np
import report
from loaders.harness import STD, UNABLE

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"

# A loader's name: its script and environment, and the settings that the name stands for.
LOADERS = {
    "feedline": ("feedline", {}),
    "dali": ("dali", {}),
    "turboloader": ("turboloader", {}),
    "torch-pillow": ("torch", {"decoder": "pillow"}),
    "torch-torchvision": ("torch", {"decoder": "torchvision"}),
    "tfdata": ("tfdata", {}),
    "spdl": ("spdl", {}),
    "ffcv": ("ffcv", {}),
}
CIFAR_LOADERS = ("feedline", "torch-pillow")
COLUMNS = (
    *("dataset", "recipe", "loader", "round", "phase", "images", "seconds", "images_per_second"),
    *("first_batch_seconds", "busy_cores", "batch_size", "cores", "version", "settings"),
)


@dataclass
class Loader:
    label: str
    name: str
    family: str
    settings: dict

    def python(self, args):
        if self.family == "feedline":
            return Path(sys.executable)
        return common.peer_python(args.peers_dir, self.family)

    def installed(self, args):
        return self.python(args) is not None

    def does(self, recipe):
        if recipe == "cifar":
            return self.name in CIFAR_LOADERS
        # TurboLoader's fused pass has no resize that keeps the shape, and no centre crop.
        return recipe == "train" or self.name != "turboloader"


@dataclass
class Case:
    dataset: str
    folder: Path | None
    recipe: str


class RunFailed(Exception):
    pass


class Unable(RunFailed):
    """The loader has no decoder for the files."""


def parse_loader(text):
    name, _, overrides = text.partition(":")
    if name not in LOADERS:
        raise argparse.ArgumentTypeError(f"no loader {name!r}; choose from {', '.join(LOADERS)}")
    family, settings = LOADERS[name]
    pairs = dict(pair.split("=") for pair in overrides.split(",") if pair)
    return Loader(text, name, family, settings | pairs)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    folders = {"type": Path, "nargs": "+", "default": [], "metavar": "FOLDER"}
    add("--photos", **folders, help="folders of JPEG photos, each copied to make one dataset")
    add("--resaved", **folders, help="the same, but saved again as 4:2:0 at quality 75")
    add("--copies", type=int, default=10_000, help="files in a dataset (default: %(default)s)")
    add("--recipes", nargs="+", choices=("train", "val", "cifar"), default=["train", "val"])
    add(
        "--loaders",
        type=parse_loader,
        nargs="+",
        default=[parse_loader(name) for name in LOADERS],
        metavar="NAME[:SETTING=VALUE,...]",
        help=f"default: {' '.join(LOADERS)}",
    )
    add("--rounds", type=int, default=3, help="runs of each loader (default: %(default)s)")
    add("--seconds", type=float, default=5, help="length of a steady pass (default: %(default)s)")
    add("--batch-size", type=int, help="default: 64, or 256 for the cifar recipe")
    add("--cores", type=int, nargs="+", metavar="CPU", help="default: all that may be used")
    common.add_peers_dir(parser)
    add("--work-dir", type=Path, default=BUILD / "bench", help="where the datasets are kept")
    add("--output", type=Path, metavar="CSV", help="default: passes.csv in the work folder")
    add("--input", type=Path, nargs="+", metavar="CSV", help="only print the tables of saved runs")
    add("--check", action="store_true", help="compare each loader's validation pixels to Pillow's")
    args = parser.parse_args()
    if args.check:
        args.recipes = ["val"]
    if not (args.input or args.photos or args.resaved or args.recipes == ["cifar"]):
        parser.error("the train and val recipes need --photos or --resaved")
    return args


def make_cases(args):
    cases = []
    for sources, resave in ((args.photos, False), (args.resaved, "420q75")):
        for source in sources:
            folder = inputs.make_copies(source, args.work_dir, copies=args.copies, resave=resave)
            name = folder.name.rpartition("-")[0]
            cases += [Case(name, folder, recipe) for recipe in args.recipes if recipe != "cifar"]
    if "cifar" in args.recipes:
        cases.append(Case("arrays-32x32", None, "cifar"))
    return cases


def start_afresh(args, loader, job, variables):
    """Runs the loader's script, and returns its exit status and its output."""
    process = subprocess.run(
        [loader.python(args), HERE / "loaders" / f"run_{loader.family}.py", json.dumps(job)],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    return process.returncode, process.stdout


def run_once(args, case, loader, seed, save_batch=None, start=start_afresh):
    """One fresh process with an empty Feedline cache. Returns its passes."""
    batch_size = args.batch_size or (256 if case.recipe == "cifar" else 64)
    if case.folder:
        inputs.warm_page_cache(case.folder)
    with tempfile.TemporaryDirectory(dir=args.work_dir, prefix="run-") as scratch:
        result = Path(scratch, "result.json")
        job = {
            "folder": case.folder and str(case.folder),
            "recipe": case.recipe,
            "batch_size": batch_size,
            "seconds": args.seconds,
            "seed": seed,
            "settings": loader.settings,
            "result": str(result),
            "save_batch": save_batch,
        }
        variables = {"FEEDLINE_CACHE_DIR": str(Path(scratch, "cache"))}
        if loader.family in ("spdl", "ffcv"):
            # Their extensions do not say where FFmpeg, OpenCV and libjpeg-turbo are.
            variables["LD_LIBRARY_PATH"] = str(args.peers_dir.resolve() / loader.family / "lib")
        status, output = start(args, loader, job, variables)
        if status:
            failure = Unable if status == UNABLE else RunFailed
            raise failure(f"exit status {status}\n{output[-3000:]}")
        shared = {
            "dataset": case.dataset,
            "recipe": case.recipe,
            "loader": loader.label,
            "round": seed,
            "batch_size": batch_size,
            "cores": len(os.sched_getaffinity(0)),
        }
        return [shared | row for row in json.loads(result.read_text())]


def compare_rates(args, cases, loaders):
    """Prints the tables, and returns the runs that failed."""
    passes, failed = [], []
    output = args.output or args.work_dir / "passes.csv"
    with output.open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for case in cases:
            able = [one for one in loaders if one.does(case.recipe)]
            for number, loader in common.alternate(able, args.rounds):
                run = f"{case.dataset} {case.recipe} {number + 1}/{args.rounds} {loader.label}"
                try:
                    rows = run_once(args, case, loader, number)
                except RunFailed as error:
                    print(f"{run}: {error}", file=sys.stderr)
                    failed.append(run)
                    continue
                writer.writerows(rows)
                passes += rows
                rates = (f"{row['phase']} {row['images_per_second']:,.0f}" for row in rows)
                print(f"{run}: {', '.join(rates)}", file=sys.stderr)
    print(report.markdown(passes))
    print(f"\nEvery pass is in {output}")
    return failed


def compare_pixels(args, cases, loaders):
    """Prints how far each loader's first batch is from that of torchvision with Pillow."""

    def first_batch(case, loader):
        with tempfile.NamedTemporaryFile(dir=args.work_dir, suffix=".npy") as file:
            run_once(args, case, loader, 0, save_batch=file.name)
            images = np.load(file.name)
        return images.transpose(0, 2, 3, 1) if images.shape[1] == 3 else images

    print("| Dataset | Loader | Mean difference, in levels | Largest |\n|---|---|---:|---:|")
    for case in cases:
        expected = first_batch(case, parse_loader("torch-pillow"))
        for loader in (one for one in loaders if one.does(case.recipe)):
            levels = np.abs(first_batch(case, loader) - expected) * np.array(STD) * 255
            print(f"| {case.dataset} | {loader.label} | {levels.mean():.3f} | {levels.max():.0f} |")


def main():
    args = parse_arguments()
    if args.input:
        texts = (path.read_text().splitlines() for path in args.input)
        print(report.markdown([row for lines in texts for row in csv.DictReader(lines)]))
        return
    if args.cores:
        os.sched_setaffinity(0, args.cores)
    args.work_dir.mkdir(parents=True, exist_ok=True)
    cases = make_cases(args)
    loaders = [loader for loader in args.loaders if loader.installed(args)]
    if missing := [loader.label for loader in args.loaders if loader not in loaders]:
        print(f"Not installed in {args.peers_dir}, so not run: {', '.join(missing)}\n")
    if args.check:
        compare_pixels(args, cases, loaders)
    elif failed := compare_rates(args, cases, loaders):
        sys.exit(f"These runs failed: {'; '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except RunFailed as error:
        sys.exit(f"A loader failed with {error}")
    except KeyboardInterrupt:
        sys.exit(130)
