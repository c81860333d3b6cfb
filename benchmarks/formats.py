#!/usr/bin/env python3
"""The training recipe on the same photos as baseline JPEG, progressive JPEG, PNG and WebP.

It first checks that each loader does the recipe's work on each format, and then times them in
alternating rounds. loaders/README.md describes the method.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import common
import compare
import inputs
import numpy as np
from loaders.harness import CROP, MEAN, STD
from PIL import Image

# Each format's name in inputs.RESAVINGS. The photos are baseline JPEG as they are.
FORMATS = {"baseline": False, "progressive": "progressive", "png": "png", "webp": "webp"}
LOADERS = ("feedline", "dali", "turboloader", "torch-pillow", "torch-torchvision")
PROBE_SIZE = (800, 600)
PROBE_LEVELS = (40, 215)


class Forkers(contextlib.ExitStack):
    """Starts runs as compare.start_afresh does, but pays for each loader's imports only once."""

    def __init__(self):
        super().__init__()
        self._processes = {}

    def __call__(self, args, loader, job, variables):
        if loader.family not in self._processes:
            scripts = (
                compare.HERE / "loaders" / f for f in ("forker.py", f"run_{loader.family}.py")
            )
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen([loader.python(args), *scripts], **pipes)
            self._processes[loader.family] = self.enter_context(process)
        process = self._processes[loader.family]
        with tempfile.NamedTemporaryFile("r", errors="replace") as log:
            request = {"job": job, "variables": variables, "log": log.name}
            print(json.dumps(request), file=process.stdin, flush=True)
            return int(process.stdout.readline() or 1), log.read()


def make_probe(args, name):
    """A folder of one picture that shows what was done to it: red rises to the right and green
    downwards, and all three channels have the same grain."""
    width, height = PROBE_SIZE
    ramps = np.meshgrid(np.linspace(*PROBE_LEVELS, width), np.linspace(*PROBE_LEVELS, height))
    grain = np.random.default_rng(0).uniform(-32, 32, (height, width, 1))
    pixels = np.dstack([*ramps, np.full((height, width), 128)]) + grain
    kind = FORMATS[name] or "420q75"
    content = inputs.encode(Image.fromarray(pixels.round().astype(np.uint8)), kind)
    folder = args.work_dir / f"probe-{name}-{args.batch_size}"
    (folder / "0").mkdir(parents=True, exist_ok=True)
    for number in range(args.batch_size):
        path = folder / "0" / f"{number:04}{inputs.RESAVINGS[kind][0]}"
        path.write_bytes(content)
    return folder, Image.open(path).convert("RGB")


def read_span(levels, length):
    """Where the two ends of a ramp's levels lie in the probe."""
    ends = np.polyval(np.polyfit(np.arange(CROP) + 0.5, levels, 1), [0, CROP])
    return np.interp(ends, PROBE_LEVELS, (0, length))


def read_probe(batch, probe):
    """The crops' mean share of the area, the share that is flipped, and the grain that is left,
    over what Pillow's antialiased resize leaves of the same crops."""
    areas, flips, grains = [], [], []
    for image in (batch.transpose(0, 2, 3, 1) * STD + MEAN) * 255:
        red, green, blue = image.transpose(2, 0, 1)
        left, right = read_span((red - blue).mean(axis=0) + 128, probe.width)
        top, bottom = read_span((green - blue).mean(axis=1) + 128, probe.height)
        if left == right or top >= bottom or abs(blue.mean() - 128) > 3:
            return 0.0, 0.0, 0.0
        box = min(left, right), top, max(left, right), bottom
        expected = np.asarray(probe.resize((CROP, CROP), Image.Resampling.BILINEAR, box))
        areas.append(abs(right - left) * (bottom - top) / (probe.width * probe.height))
        flips.append(left > right)
        grains.append(blue.std() / expected[..., 2].std())
    return np.mean(areas), np.mean(flips), np.mean(grains)


def judge(area, flipped, grain):
    if not (0.3 < area < 0.56 and 0.25 <= flipped <= 0.75):
        return "**No**"
    return "**Blurrier**" if grain < 0.9 else "**Aliased**" if grain > 1.1 else "Yes"


def check_work(args, name, loaders, start):
    """Returns a row for each loader that reads the format, and whether it does the recipe."""
    folder, probe = make_probe(args, name)
    case, rows = compare.Case(name, folder, "train"), {}
    for loader in loaders:
        with (
            tempfile.NamedTemporaryFile(suffix=".npy") as file,
            contextlib.suppress(compare.Unable),
        ):
            compare.run_once(args, case, loader, 0, file.name, start)
            figures = read_probe(np.load(file.name), probe)
            rows[loader.label] = (judge(*figures), *(f"{figure:.2f}" for figure in figures))
    return rows


def time_format(args, name, loaders, start):
    """Lists the passes under each loader's label, and Feedline's first epochs under their own."""
    folder = inputs.make_copies(
        args.photos, args.work_dir, copies=args.copies, resave=FORMATS[name]
    )
    passes = {}
    for number, loader in common.alternate(loaders, args.rounds):
        case = compare.Case(name, folder, "train")
        for row in compare.run_once(args, case, loader, number, start=start):
            if row["phase"] in ("first", "steady"):
                label = loader.label + (", first epoch" if row["phase"] == "first" else "")
                passes.setdefault(label, []).append(row)
        print(f"{name} {loader.label}: {row['images_per_second']:,.0f}", file=sys.stderr)
    return passes


def rate(row):
    return row["images_per_second"]


def rate_per_core(row):
    return row["images_per_second"] / row["busy_cores"]


def print_rates(title, results, measure):
    labels = list(dict.fromkeys(label for passes in results.values() for label in passes))
    rates = {
        name: {label: [measure(row) for row in rows] for label, rows in passes.items()}
        for name, passes in results.items()
    }

    def cell(values):
        return common.median_and_range(values, ",.0f") if values else "cannot read it"

    def lead(of, ours):
        peers = [median(values) for label, values in of.items() if "feedline" not in label]
        return f"**{median(of[ours]) / max(peers):.2f}**" if peers else ""

    rows = [(label, *(cell(of.get(label)) for of in rates.values())) for label in labels]
    rows += [
        (f"{ours} ÷ the fastest peer", *(lead(of, ours) for of in rates.values()))
        for ours in labels
        if "feedline" in ours
    ]
    print(common.table((title, *results), rows), end="\n\n")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--photos", type=Path, required=True, metavar="FOLDER", help="of JPEG photos")
    add("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    add(
        "--loaders",
        type=compare.parse_loader,
        nargs="+",
        default=[compare.parse_loader(name) for name in LOADERS],
        metavar="NAME[:SETTING=VALUE,...]",
        help=f"as for compare.py (default: {' '.join(LOADERS)})",
    )
    add("--copies", type=int, default=1024, help="files of each format (default: %(default)s)")
    add("--rounds", type=int, default=3, help="runs of each loader (default: %(default)s)")
    add("--seconds", type=float, default=1.5, help="of a steady pass (default: %(default)s)")
    add("--batch-size", type=int, default=32, help="default: %(default)s")
    add("--work-dir", type=Path, default=compare.BUILD / "bench", help="keeps the datasets")
    common.add_peers_dir(parser)
    return parser.parse_args()


def main():
    args = parse_arguments()
    args.work_dir.mkdir(parents=True, exist_ok=True)
    loaders = [loader for loader in args.loaders if loader.installed(args)]
    if missing := [loader.label for loader in args.loaders if loader not in loaders]:
        print(f"Not installed in {args.peers_dir}, so not run: {', '.join(missing)}\n")
    checks, results = [], {}
    with Forkers() as start:
        for name in args.formats:
            able = check_work(args, name, loaders, start)
            checks += [(name, label, *row) for label, row in able.items()]
            results[name] = time_format(args, name, [x for x in loaders if x.label in able], start)
    print(
        common.table(("Format", "Loader", "Same work", "Area", "Flipped", "Grain"), checks, 3), "\n"
    )
    print_rates(f"Images a second, on {common.CORES} cores", results, rate)
    print_rates("Images a second of CPU time", results, rate_per_core)
    rows = (row for passes in results.values() for rows in passes.values() for row in rows)
    for setup in dict.fromkeys(f"- {r['loader']}: {r['version']}; {r['settings']}" for r in rows):
        print(setup)


if __name__ == "__main__":
    try:
        main()
    except compare.RunFailed as error:
        sys.exit(f"A loader failed with {error}")
    except KeyboardInterrupt:
        sys.exit(130)
