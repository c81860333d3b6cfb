"""FFCV, on photos of their original size that are written to its own format beforehand."""

from importlib.metadata import version
from pathlib import Path

import harness
import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import (
    CenterCropRGBImageDecoder,
    IntDecoder,
    RandomResizedCropRGBImageDecoder,
)
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip
from ffcv.writer import DatasetWriter
from harness import CROP, MEAN, RESIZE, STD
from torchvision.datasets import ImageFolder


def convert(job):
    """Writes the dataset once. FFCV's writer encodes each photo again, as 4:2:0."""
    path = Path(f"{job.folder}-q{job.settings.quality}.beton")
    if not path.exists():
        image = RGBImageField(write_mode="jpg", jpeg_quality=job.settings.quality)
        partial = path.with_suffix(".partial")
        fields = {"image": image, "label": IntField()}
        writer = DatasetWriter(str(partial), fields, num_workers=harness.core_count())
        writer.from_indexed_dataset(ImageFolder(job.folder))
        partial.rename(path)
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass
    return path


def batches(job, path):
    if job.train:
        steps = [RandomResizedCropRGBImageDecoder((CROP, CROP)), RandomHorizontalFlip()]
    else:
        steps = [CenterCropRGBImageDecoder((CROP, CROP), ratio=CROP / RESIZE)]
    steps.append(NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32))
    loader = Loader(
        str(path),
        batch_size=job.batch_size,
        num_workers=job.settings.workers,
        batches_ahead=job.settings.prefetch,
        order=OrderOption.RANDOM if job.train else OrderOption.SEQUENTIAL,
        seed=job.seed,
        os_cache=True,
        pipelines={"image": steps, "label": [IntDecoder()]},
    )
    while True:
        yield from loader


if __name__ == "__main__":
    job = harness.read_job(workers=harness.core_count(), prefetch=3, quality=90)
    harness.measure(job, batches(job, convert(job)), version("ffcv"))
