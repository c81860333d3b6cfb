"""What offload="decode" costs the host, and how fast the device decodes.

    python benchmarks/device_decoder.py PHOTOS [--device cuda] [--json]

PHOTOS is any folder of JPEG files, of which distinct copies are made in the temporary folder. All
figures are for later epochs unless they say otherwise, at 224 pixels and in float32.

The first table needs no GPU. It has the CPU time of the whole process for each image, on one
thread: when the CPU does everything, and when it makes and packs the device's jobs. Each is
the least of the rounds, which alternate. Queueing a batch's copy and launches is not in it.

The second has the device's rate: of the kernels on a batch that is there already, of those with
the batch's copy before them, and of a whole loader on all cores. With the CPU as the device, it
only shows that this runs.
"""

import functools
import json
import time
from pathlib import Path

import common
import inputs
import torch

import feedline as fl
from feedline import _core, ops
from feedline._device import offload, sending

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RECIPES = {
    "training": (ops.random_resized_crop(224), ops.random_horizontal_flip()),
    "validation": (ops.resize(256), ops.center_crop(224)),
}


def dataset(folder, recipe, batch_size, entry_points=True):
    steps = ops.decode_image(entry_points=entry_points), *RECIPES[recipe], ops.normalize(MEAN, STD)
    return fl.image_folder(folder).shuffle().map(*steps).batch(batch_size, drop_last=True)


def jobs_of(data):
    """The host's part, as it is once the first batch has been compared."""
    jobs = offload.plan_offload(data, "decode", torch.device("cpu")).data
    _core.add_digests(jobs._handle, False)
    return jobs


def cpu_microseconds(loader):
    """A loader with no threads of its own does no work between the calls."""
    started = time.process_time()
    count = sum(len(batch["__id__"]) for batch in loader)
    return 1e6 * (time.process_time() - started) / count


def host_costs(data, rounds):
    loaders = {"cpu": fl.Loader(data, threads=0), "host": fl.Loader(jobs_of(data), threads=0)}
    runs = {name: functools.partial(cpu_microseconds, each) for name, each in loaders.items()}
    common.in_turns(runs, 1)
    times = {name: min(each) for name, each in common.in_turns(runs, rounds).items()}
    batch = loaders["host"].peek()
    return times | {"sent_bytes": batch["image"].size / len(batch["__id__"])}


def rate(step, device, seconds):
    """`step` does or queues a batch, and gives its size. One is left out, to warm up."""

    def clock():
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    step()
    started, count = clock(), 0
    while not count or time.perf_counter() - started < seconds:
        count += step()
    return count / (clock() - started)


def device_rates(data, device, seconds):
    plan = offload.plan_offload(data, "decode", device)
    batch = fl.Loader(plan.data, output="torch", threads=0).peek()
    jobs = batch["image"].pin_memory() if device.type == "cuda" else batch["image"]
    finish, resident = plan.prepare(batch, 0, 0)[1], jobs.to(device)

    def decode(sent):
        return len(finish({"image": sent})["image"])

    for _ in range(-(-32 // len(batch["__id__"]))):
        decode(resident)  # these are compared with the CPU's
    rates = {
        "kernels": rate(lambda: decode(resident), device, seconds),
        "with_copy": rate(lambda: decode(jobs.to(device, non_blocking=True)), device, seconds),
    }
    with fl.Loader(data, device=device, offload="decode") as loader:
        batches = common.endless(loader)
        for _ in range(2):
            rates["loader"] = rate(lambda: len(next(batches)["image"]), device, seconds)
    return rates


def report(result):
    rows = [
        (
            name,
            f"{each['cpu']:.1f}",
            f"{each['host']:.1f}",
            f"{each['host'] / each['cpu']:.3f}",
            f"{each['sent_bytes'] / 1000:.0f}",
        )
        for name, each in result["host"].items()
    ]
    print(common.table(("Recipe", "CPU path (µs)", "Offloaded (µs)", "Ratio", "Sent (kB)"), rows))
    if rates := result["rates"]:
        print(f"\nImages a second on {result['device']}, with {common.CORES} cores\n")
        rows = [(name, *(f"{one:,.0f}" for one in each.values())) for name, each in rates.items()]
        print(common.table(("Recipe", "Kernels", "With the copy", "Loader"), rows))


def main(argv=None):
    parser = common.make_parser(__doc__)
    add = parser.add_argument
    add("photos", type=Path)
    add(
        "--device",
        default="cuda" if torch.cuda.is_available() else None,
        help="for the second table",
    )
    add("--images", type=int, default=2048)
    add("--batch-size", type=int, default=256)
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1.5, help="for each rate")
    args = parser.parse_args(argv)
    device = args.device and sending.check_device(args.device)
    with common.scratch_folder() as scratch:
        folder = inputs.make_copies(args.photos, scratch, copies=args.images, resave=False)
        recipes = {name: dataset(folder, name, args.batch_size) for name in RECIPES}
        unindexed = {
            "training, no entry points": dataset(folder, "training", args.batch_size, False)
        }
        result = {
            "host": {
                name: host_costs(data, args.rounds) for name, data in (recipes | unindexed).items()
            },
            "device": torch.cuda.get_device_name(device)
            if device and device.type == "cuda"
            else "the CPU",
            "rates": {
                name: device_rates(data, device, args.seconds)
                for name, data in recipes.items()
                if device
            },
        }
    if args.json:
        print(json.dumps(result, indent=2))
    else:
        report(result)


if __name__ == "__main__":
    main()
