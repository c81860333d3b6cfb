"""Feedline, with its default settings."""

import harness
from harness import CROP, MEAN, RESIZE, STD

import feedline as fl
from feedline import ops


def pipeline(job):
    if job.recipe == "cifar":
        images, labels = harness.cifar_arrays()
        data = fl.arrays(image=images, label=labels).shuffle()
        steps = [ops.random_crop(32, padding=4), ops.random_horizontal_flip()]
    else:
        data = fl.image_folder(job.folder)
        steps = [ops.decode_image(entry_points=bool(job.settings.entry_points))]
        if job.train:
            data = data.shuffle()
            steps += [ops.random_resized_crop(CROP), ops.random_horizontal_flip()]
        else:
            steps += [ops.resize(RESIZE), ops.center_crop(CROP)]
    return data.map(*steps, ops.normalize(mean=MEAN, std=STD))


def batches(job, data):
    threads, prefetch = (
        value if value == "auto" else int(value)
        for value in (job.settings.threads, job.settings.prefetch)
    )
    with fl.Loader(
        data.batch(job.batch_size), seed=job.seed, threads=threads, prefetch=prefetch, world_size=1
    ) as loader:
        while True:
            for batch in loader:
                yield batch["image"], batch["label"]


if __name__ == "__main__":
    job = harness.read_job(threads="auto", prefetch="auto", entry_points=1)
    data = pipeline(job)
    harness.measure(job, batches(job, data), fl.__version__, first_epoch_images=len(data))
