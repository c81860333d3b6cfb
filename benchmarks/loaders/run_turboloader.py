"""TurboLoader's fused pass over a tar file, with antialiasing and no cache of decoded images."""

import itertools
import sys
import tarfile
from pathlib import Path

import harness
import numpy as np
import torch
import turboloader
from harness import CROP


def as_tar(folder):
    """It reads no folders. The archive is made once, and read so that the page cache has it."""
    archive = Path(f"{folder}.tar")
    if not archive.exists():
        partial = Path(f"{archive}.partial")
        with tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as tar:
            for row, path in enumerate(harness.list_photos(folder)[0]):
                tar.add(path, f"{row:09}{Path(path).suffix}")
        partial.rename(archive)
    with archive.open("rb") as file:
        while file.read(1 << 20):
            pass
    return archive


def batches(job, archive):
    labels = np.array(harness.list_photos(job.folder)[1])
    loader = turboloader.DataLoader(
        str(archive),
        batch_size=job.batch_size,
        image_size=CROP,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        train_aug=True,
        antialias=True,
        shuffle=True,
        seed=job.seed,
        prefetch_batches=job.settings.prefetch,
        pin_memory=bool(job.settings.ring),
    )
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        for images, about in loader:
            if about.get("decode_failures"):  # it gives black images for those
                sys.exit(harness.UNABLE)
            yield images, labels[about["indices"]]


if __name__ == "__main__":
    job = harness.read_job(prefetch=2, ring=1)
    torch.set_num_threads(1)
    harness.measure(job, batches(job, as_tar(job.folder)), turboloader.__version__)
