"""ResNet-50's step time on a repeated batch, with PyTorch's loader and with Feedline.

    python benchmarks/gpu.py PHOTOS [--device cuda] [--offload normalize decode] [--json]

PHOTOS is any folder of JPEG files, of which distinct copies are made in the temporary folder. The
repeated batch is already on the device, so its time is the least that any loader can give. The last
column is each loader's rate to the device with no model. A second table has Feedline's rate on the
host, from one thread to all cores. Run it under `taskset` to see a machine with fewer cores.

On CUDA, the model runs in mixed precision and channels-last, both loaders use pinned memory and
copy without blocking, and the device is synchronised only where the clock is read. Without a GPU
the defaults are small, and the model hides either loader.

PyTorch's loader is that of compare.py, with the decoder and the workers that are fastest alone.
Where there is no torchvision, it is that of plain_torch.py.
Feedline has the JPEG entry points of an earlier epoch, unless --first-epoch is given.
"""

import argparse
import contextlib
import functools
import importlib.util
import itertools
import json
import statistics
import sys
import time
from pathlib import Path

import common
import inputs
import plain_torch
import torch
from common import CORES

import feedline as fl

sys.path.append(str(Path(__file__).parent / "loaders"))

HAS_TORCHVISION = importlib.util.find_spec("torchvision") is not None
DEFAULTS = {
    "cuda": {"batch_size": 256, "steps": 60, "rounds": 3, "images": 10_240, "seconds": 2},
    "cpu": {"batch_size": 4, "steps": 4, "rounds": 2, "images": 256, "seconds": 0.5},
}


class Trainer:
    def __init__(self, device, classes):
        self.device, self.is_cuda = device, device.type == "cuda"
        torch.backends.cudnn.benchmark = True
        model = plain_torch.resnet50(classes)
        self.model = model.to(device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)

    def step(self, images, labels):
        """Nothing here waits for the device. Only the time matters, so no loss is scaled."""
        images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, enabled=self.is_cuda):
            loss = torch.nn.functional.cross_entropy(self.model(images), labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def clock_after(self, batches, steps):
        for images, labels in itertools.islice(batches, steps):
            self.step(images, labels)
        if self.is_cuda:
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def step_seconds(self, make_batches, warm_up, steps):
        with contextlib.closing(make_batches()) as batches:
            started = self.clock_after(batches, warm_up)
            return (self.clock_after(batches, steps) - started) / steps


def torch_photos(folder, decoder):
    if not HAS_TORCHVISION:
        return plain_torch.TrainingPhotos(folder)
    import run_torch

    settings = argparse.Namespace(decoder=decoder)
    return run_torch.photos(argparse.Namespace(folder=folder, train=True, settings=settings))


def torch_batches(folder, batch_size, decoder, workers, device):
    data = torch_photos(folder, decoder)
    loader = torch.utils.data.DataLoader(
        data,
        batch_size,
        sampler=common.endless(torch.utils.data.RandomSampler(data)),
        num_workers=workers,
        pin_memory=device.type == "cuda",
    )
    for batch in loader:
        yield [tensor.to(device, non_blocking=True) for tensor in batch]


def feedline_batches(data, **options):
    with fl.Loader(data, output="torch", as_tuple=("image", "label"), **options) as loader:
        yield from common.endless(loader)


def rate_alone(make_batches, seconds, burst=1):
    """Images a second. Workers deliver together, so whole bursts are timed."""

    def take(seconds):
        started, count = time.perf_counter(), 0
        while not count or time.perf_counter() - started < seconds:
            count += sum(len(labels) for _, labels in itertools.islice(batches, burst))
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return count / (time.perf_counter() - started)

    with contextlib.closing(make_batches()) as batches:
        take(seconds / 3)
        return take(seconds)


def tune_torch(folder, args):
    def rate(setting):
        make = functools.partial(torch_batches, folder, args.batch_size, *setting, args.device)
        return rate_alone(make, args.seconds, burst=max(setting[1], 1))

    decoders = ("pillow", "torchvision") if HAS_TORCHVISION else ("pillow",)
    return max(itertools.product(decoders, args.workers), key=rate)


def device_loaders(folder, data, setting, args):
    # With a device, Feedline pins its batches, and copies each ahead on a side stream.
    ours = functools.partial(feedline_batches, data, device=args.device)
    return {
        "PyTorch": functools.partial(torch_batches, folder, args.batch_size, *setting, args.device),
        "Feedline": ours,
        **{f"Feedline, {what}": functools.partial(ours, offload=what) for what in args.offload},
    }


def rates_to_device(loaders, workers, args):
    bursts = dict.fromkeys(loaders, 1) | {"PyTorch": max(workers, 1)}
    runs = {
        name: functools.partial(rate_alone, make, args.seconds, bursts[name])
        for name, make in loaders.items()
    }
    return common.in_turns(runs, args.rounds)


def step_times(loaders, workers, classes, args):
    trainer = Trainer(args.device, classes=max(classes, 1000))
    with contextlib.closing(loaders["Feedline"]()) as batches:
        repeated = [tensor.clone() for tensor in next(batches)]
    sources = {"repeated batch": lambda: common.endless([repeated]), **loaders}
    # The first steps choose the kernels, which would let a loader fill its queue.
    trainer.step_seconds(sources["repeated batch"], 0, 5 if trainer.is_cuda else 1)
    # Past the workers' first two batches each, and then as many from every one.
    burst = max(workers, 1)
    warm_up = max(2 * burst, 10) if trainer.is_cuda else 1
    steps = -(-args.steps // burst) * burst
    runs = {
        name: functools.partial(trainer.step_seconds, source, warm_up, steps)
        for name, source in sources.items()
    }
    return common.in_turns(runs, args.rounds)


def scaling(data, args):
    counts = sorted({*(2**power for power in range(CORES.bit_length())), CORES})
    runs = {
        count: functools.partial(
            rate_alone, functools.partial(feedline_batches, data, threads=count), args.seconds
        )
        for count in counts
    }
    rates = common.in_turns(runs, args.rounds)
    return [{"threads": count, "images_per_second": each} for count, each in rates.items()]


def report(result):
    size = result["batch_size"]
    print(f"ResNet-50 on {result['device']}, batches of {size}, {CORES} cores\n")
    medians = {name: statistics.median(each) for name, each in result["step_seconds"].items()}
    alone = result["rates_to_device"]
    rows = [
        (
            name,
            common.median_and_range([1000 * seconds for seconds in each], ",.1f"),
            f"{size / medians[name]:,.1f}",
            f"{medians[name] / medians['repeated batch']:.2f}",
            common.median_and_range(alone[name], ",.0f") if name in alone else "",
        )
        for name, each in result["step_seconds"].items()
    ]
    header = "Input", "Step (ms)", "Images a second", "÷ repeated batch", "With no model"
    print(common.table(header, rows))
    print("\nPyTorch: {decoder}'s decoder, {workers} workers.".format(**result["pytorch"]), end=" ")
    print(f"Feedline: entry points {'on' if result['entry_points'] else 'off'}.\n")
    rates = {row["threads"]: row["images_per_second"] for row in result["scaling"]}
    rows = []
    for count, each in rates.items():
        gain = statistics.median(each) / statistics.median(rates[1])
        rows.append(
            (count, common.median_and_range(each, ",.0f"), f"{gain:.2f}", f"{gain / count:.0%}")
        )
    print(common.table(("Feedline's threads", "Images a second", "Speed-up", "Efficiency"), rows))


def parse_arguments(argv):
    parser = common.make_parser(__doc__)
    add = parser.add_argument
    add("photos", type=Path)
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--offload", nargs="+", choices=("normalize", "decode"), default=[], help="to add as rows")
    workers = sorted({max(CORES // 2, 1), CORES})
    add("--workers", type=int, nargs="+", default=workers, help="to try, for PyTorch")
    add("--first-epoch", action="store_true", help="without JPEG entry points")
    for name, value in DEFAULTS["cpu"].items():
        text = f"default: {DEFAULTS['cuda'][name]} on CUDA, {value} on the CPU"
        add(f"--{name.replace('_', '-')}", type=type(value), help=text)
    args = parser.parse_args(argv)
    if args.device.type not in DEFAULTS:
        parser.error("--device is cpu, cuda or cuda:N")
    for name, value in DEFAULTS[args.device.type].items():
        if getattr(args, name) is None:
            setattr(args, name, value)
    if args.images < args.batch_size:
        parser.error("--images is less than one batch")
    return args


def main(argv=None):
    args = parse_arguments(argv)
    is_cuda = args.device.type == "cuda"
    if is_cuda and args.device.index is not None:
        torch.cuda.set_device(args.device)
    with common.scratch_folder(stores=not args.first_epoch) as scratch:
        folder = inputs.make_copies(args.photos, scratch, copies=args.images, resave=False)
        make = functools.partial(common.example("imagenet"), folder, "plain")
        with fl.Loader(make(batch_size=1)) as first_epoch:  # of every file, as none is dropped
            sum(1 for _ in first_epoch)
        data = make(args.batch_size)
        decoder, workers = setting = tune_torch(folder, args)
        loaders = device_loaders(folder, data, setting, args)
        result = {
            "device": torch.cuda.get_device_name(args.device) if is_cuda else "the CPU",
            "batch_size": args.batch_size,
            "entry_points": not args.first_epoch,
            "pytorch": {"decoder": decoder, "workers": workers},
            "scaling": scaling(data, args),
            "rates_to_device": rates_to_device(loaders, workers, args),
            "step_seconds": step_times(loaders, workers, len(data.classes), args),
        }
    if args.json:
        print(json.dumps(result, indent=2))
    else:
        report(result)


if __name__ == "__main__":
    main()
