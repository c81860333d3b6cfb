"""The time from naming a very large image folder to holding its first training batch.

Builds a folder of links with ImageNet's size and names, then times Feedline and PyTorch's
ImageFolder with DataLoader in turn, each in a fresh process and after its imports.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET_FILES, CLASSES = 1_281_167, 1000
CACHED = "Feedline, listing cached and checked"


def make_originals(store, photos):
    """Copies the photos, or draws some, into a folder from which hard links can be made."""
    store.mkdir(parents=True)
    if photos:
        found = sorted(p for p in photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
        if not found:
            sys.exit(f"{photos} holds no JPEG files")
        return [shutil.copyfile(photo, store / f"{i}.jpg") for i, photo in enumerate(found[:1000])]

    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(0)
    for i in range(100):
        coarse = Image.fromarray(rng.integers(0, 256, (75, 100, 3), dtype=np.uint8))
        coarse.resize((500, 375), Image.Resampling.BICUBIC).save(store / f"{i}.jpg", quality=90)
    return sorted(store.iterdir())


def build_folder(folder, args):
    """Returns the root of the classes. A folder that the same options built is used as it is."""
    root, marker = folder / "train", folder / "built.json"
    recipe = {"files": args.files, "links": args.links, "photos": args.photos and str(args.photos)}
    if marker.exists() and json.loads(marker.read_text()) == recipe:
        return root
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} is not empty, and was not built with these options; name another")
    print(f"Making {args.files:,} {args.links} links in {root}", file=sys.stderr)
    originals = [str(path) for path in make_originals(folder / "originals", args.photos)]
    link = os.link if args.links == "hard" else os.symlink
    for label in range(min(CLASSES, args.files)):
        name = f"n{1440764 + 11717 * label:08d}"
        (root / name).mkdir(parents=True)
        for number in range(len(range(label, args.files, CLASSES))):
            original = originals[(label + number) % len(originals)]
            link(original, f"{root}/{name}/{name}_{13 * number}.JPEG")
    marker.write_text(json.dumps(recipe))
    return root


def time_feedline(root, batch_size):
    import torch  # noqa: F401  (output="torch" would import it on the clock)

    import feedline as fl
    from feedline import ops

    start = time.perf_counter()
    files = fl.image_folder(root)
    rows = len(files)
    indexed = time.perf_counter()
    data = files.shuffle().map(
        ops.decode_image(),
        ops.random_resized_crop(224),
        ops.random_horizontal_flip(),
        ops.normalize(mean=MEAN, std=STD),
    )
    with fl.Loader(data.batch(batch_size), output="torch") as loader:
        images = next(iter(loader))["image"]
        return measured(start, indexed, rows, images) | {"bytes": loader.stats()["index_bytes"]}


def time_pytorch(root, batch_size, workers):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    start = time.perf_counter()
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    data = datasets.ImageFolder(root, transforms.Compose(steps))
    indexed = time.perf_counter()
    # The iterator is held, so that stopping its workers stays off the clock.
    batches = iter(DataLoader(data, batch_size, shuffle=True, num_workers=workers))
    images, _ = next(batches)
    return measured(start, indexed, len(data), images)


def measured(start, indexed, rows, images):
    seconds = {"index": indexed - start, "first": time.perf_counter() - start}
    return seconds | {"rows": rows, "shape": list(images.shape)}


def run_child(root, args, workers, cache):
    task = {"root": str(root), "batch_size": args.batch_size, "workers": workers}
    output = subprocess.check_output(
        [sys.executable, __file__, "--child", json.dumps(task)],
        env=os.environ | {"FEEDLINE_CACHE_DIR": str(cache)},
    )
    result = json.loads(output)
    if (result["rows"], result["shape"]) != (args.files, [args.batch_size, 3, 224, 224]):
        sys.exit(f"a loader did other work than was asked: {result}")
    return result


def compare(root, args, scratch):
    cores = len(os.sched_getaffinity(0))
    # Each round has a new cache, which its first case fills for its second.
    cases = {"Feedline, empty cache": None, CACHED: None}
    cases |= {f"ImageFolder, {count} workers": count for count in (0, cores)}
    for _ in os.walk(root):  # so that no loader pays for the system's first look at the folder
        pass
    results = {name: [] for name in cases}
    for run in range(args.runs):
        for name, workers in cases.items():
            results[name].append(run_child(root, args, workers, scratch / f"cache-{run}"))
            print(f"{name}: {results[name][-1]['first']:.3f} s", file=sys.stderr)

    first = {name: median(run["first"] for run in runs) for name, runs in results.items()}
    peer = min(first[name] for name, workers in cases.items() if workers is not None)
    print(
        f"{args.files:,} {args.links} links, batches of {args.batch_size}, {cores} cores, ", end=""
    )
    print(f"medians of {args.runs}, with the system's own caches warm\n")
    print("| Loader | Index (s) | First batch (s) | Range | Times sooner than ImageFolder |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, runs in results.items():
        times = [run["first"] for run in runs]
        print(
            f"| {name} | {median(run['index'] for run in runs):.3f} | {first[name]:.3f} "
            f"| {min(times):.3f} to {max(times):.3f} | {peer / first[name]:.1f} |"
        )
    print(f"\nFeedline's index takes {results[CACHED][0]['bytes'] / args.files:.1f} bytes a file.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="build the links here, and keep them for reuse")
    parser.add_argument("--photos", type=Path, help="link to copies of these (default: drawn ones)")
    parser.add_argument("--files", type=int, default=IMAGENET_FILES)
    parser.add_argument(
        "--links",
        choices=("hard", "symbolic"),
        default="hard",
        help="hard links are listed as real files are; symbolic ones slow down any walk",
    )
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--runs", type=int, default=3, help="0 only builds the folder")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        workers = args.child.pop("workers")
        if workers is None:
            print(json.dumps(time_feedline(**args.child)))
        else:
            print(json.dumps(time_pytorch(**args.child, workers=workers)))
        return
    args.photos = args.photos and args.photos.resolve()
    with tempfile.TemporaryDirectory(prefix="feedline-first-batch-") as scratch:
        root = build_folder((args.folder or Path(scratch, "links")).resolve(), args)
        if args.runs:
            compare(root, args, Path(scratch))


if __name__ == "__main__":
    main()
