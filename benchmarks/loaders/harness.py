"""The clock and the consumer that every loader's script shares.

A script is given one job as JSON, makes an endless stream of batches, and hands it to `measure`.
This file runs in each rival's environment, so it needs NumPy alone.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
CROP = 224
RESIZE = 256
CIFAR_ROWS = 50_000
WARM_UP_SECONDS = 1.0
# Enough for a loader to have touched every buffer of its ring twice.
WARM_UP_STEPS = 12
# The exit status of a loader that has no decoder for the files.
UNABLE = 3


def read_job(**defaults):
    """The driver's job, with the script's own settings and their overrides in `.settings`."""
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    for name, text in job.settings.items():
        if name not in defaults:
            sys.exit(f"no setting {name!r}; this loader has {', '.join(defaults)}")
        defaults[name] = type(defaults[name])(text)
    job.settings = SimpleNamespace(**defaults)
    job.train = job.recipe != "val"
    return job


def core_count():
    return len(os.sched_getaffinity(0))


def list_photos(folder):
    """Paths and labels, in the order of torchvision's ImageFolder."""
    paths = sorted(Path(folder).glob("*/*"))
    labels = {name: index for index, name in enumerate(sorted({p.parent.name for p in paths}))}
    return [str(p) for p in paths], [labels[p.parent.name] for p in paths]


def cifar_arrays():
    """Noise in CIFAR-10's shape: no step of that recipe depends on the pixels' values."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (CIFAR_ROWS, 32, 32, 3), dtype=np.uint8)
    return images, rng.integers(0, 10, CIFAR_ROWS)


def _cpu_seconds():
    """The CPU time of this process and of its worker processes."""
    ticks = 0
    for worker in multiprocessing.active_children():
        after_name = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2]
        user, system = after_name.split()[11:13]
        ticks += int(user) + int(system)
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


class _Consumer:
    """Takes batches with no pause, so that no loader can work ahead while the clock is stopped."""

    def __init__(self, job, batches):
        self._job = job
        self._batches = batches
        side = 32 if job.recipe == "cifar" else CROP
        self._shapes = {(3, side, side), (side, side, 3)}
        self._mark = (time.perf_counter(), _cpu_seconds())
        self._images = self._steps = 0

    def take(self):
        images, labels = map(np.asarray, next(self._batches))
        if images.dtype != np.float32 or images.shape[1:] not in self._shapes:
            sys.exit(f"a batch is {images.dtype} {images.shape}, which is not the recipe's output")
        if len(labels) != len(images) or not np.isfinite(images[:, -1, -1, -1]).all():
            sys.exit("a batch has the wrong number of labels, or a pixel that is not finite")
        self._images += len(images)
        self._steps += 1
        return images

    def window(self, phase, *, seconds=float("inf"), images=float("inf"), steps=1, burst=1):
        """Runs from the end of the last window to the first limit, but for `steps` at least."""
        started, cpu_seconds = self._mark
        while (
            self._steps < steps
            or self._steps % burst
            or (self._images < images and time.perf_counter() - started < seconds)
        ):
            self.take()
            if self._steps == 1:
                first_batch_seconds = time.perf_counter() - started
        self._mark = (time.perf_counter(), _cpu_seconds())
        elapsed = self._mark[0] - started
        row = {
            "phase": phase,
            "images": self._images,
            "seconds": round(elapsed, 6),
            "images_per_second": round(self._images / elapsed, 1),
            "first_batch_seconds": round(first_batch_seconds, 6),
            "busy_cores": round((self._mark[1] - cpu_seconds) / elapsed, 2),
        }
        self._images = self._steps = 0
        return row


def measure(job, batches, version, *, burst=1, first_epoch_images=None):
    """Times a generator of (images, labels), and writes the passes where the driver reads them.

    `burst` is the number of batches made side by side. They arrive together, so a window holds
    whole bursts. With `first_epoch_images`, that epoch is timed in place of a warm-up, and
    whatever the generator does before its first batch is part of it.
    """
    consumer = _Consumer(job, batches)
    if job.save_batch:
        np.save(job.save_batch, consumer.take())
        passes = []
    else:
        if first_epoch_images:
            passes = [consumer.window("first", images=first_epoch_images)]
        else:
            passes = [
                consumer.window("start-up", seconds=0, burst=burst),
                consumer.window(
                    "warm-up", seconds=WARM_UP_SECONDS, steps=WARM_UP_STEPS, burst=burst
                ),
            ]
        passes.append(consumer.window("steady", seconds=job.seconds, burst=burst))
    settings = ",".join(f"{name}={value}" for name, value in vars(job.settings).items())
    rows = [{**row, "version": version, "settings": settings} for row in passes]
    Path(job.result).write_text(json.dumps(rows))
    batches.close()
