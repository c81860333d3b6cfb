"""SPDL's thread pipeline, decoding with its own FFmpeg module or with torchvision."""

import itertools
import math
import random
from importlib.metadata import version

import harness
import spdl.io
import torch
from harness import CROP, MEAN, RESIZE, STD
from spdl.pipeline import PipelineBuilder
from torchvision.io import decode_image
from torchvision.transforms import v2


def random_window(width, height):
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1.0)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            return f"{w}:{h}:{random.randint(0, width - w)}:{random.randint(0, height - h)}"
    return f"{min(width, height)}:{min(width, height)}"


def ffmpeg_loader(train):
    def load(path):
        packets = spdl.io.demux_image(path)
        width, height = packets.codec.width, packets.codec.height
        side = max(min(width, height) * CROP // RESIZE, 1)
        window = random_window(width, height) if train else f"{side}:{side}"
        flip = "hflip," if train and random.random() < 0.5 else ""
        filters = f"crop={window},scale={CROP}:{CROP}:flags=bilinear,{flip}format=pix_fmts=rgb24"
        frames = spdl.io.decode_packets(packets, filter_desc=filters)
        return spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(2, 0, 1)

    return load


def torchvision_loader(train):
    if train:
        transform = v2.Compose([v2.RandomResizedCrop(CROP), v2.RandomHorizontalFlip()])
    else:
        transform = v2.Compose([v2.Resize(RESIZE), v2.CenterCrop(CROP)])
    return lambda path: transform(decode_image(path, mode="RGB"))


def batches(job):
    random.seed(job.seed)
    torch.manual_seed(job.seed)
    torch.set_num_threads(1)
    rows = list(zip(*harness.list_photos(job.folder), strict=True))
    if job.train:
        random.shuffle(rows)
    load = {"ffmpeg": ffmpeg_loader, "torchvision": torchvision_loader}[job.settings.decoder]
    load = load(job.train)
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))

    def load_batch(rows):
        images = torch.empty(len(rows), 3, CROP, CROP)
        for image, (path, _) in zip(images, rows, strict=True):
            image.copy_(load(path)).sub_(mean).div_(std)
        return images, torch.tensor([label for _, label in rows])

    pipeline = (
        PipelineBuilder()
        .add_source(itertools.cycle(rows))
        .aggregate(job.batch_size)
        .pipe(load_batch, concurrency=job.settings.threads, output_order="input")
        .add_sink(job.settings.prefetch)
        # SPDL would otherwise pass over a batch that fails.
        .build(num_threads=job.settings.threads, max_failures=0)
    )
    with pipeline.auto_stop():
        yield from pipeline


if __name__ == "__main__":
    job = harness.read_job(decoder="torchvision", threads=harness.core_count(), prefetch=2)
    harness.measure(job, batches(job), version("spdl"), burst=job.settings.threads)
