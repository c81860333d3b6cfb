"""DALI's CPU pipeline, with the fused decode and crop in both recipes."""

import harness
import numpy as np
from harness import CROP, MEAN, RESIZE, STD
from nvidia import dali
from nvidia.dali import fn, types


@dali.pipeline_def
def recipe(job):
    paths, labels = harness.list_photos(job.folder)
    jpegs, labels = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=job.train)
    bilinear = {"interp_type": types.INTERP_LINEAR, "antialias": True}
    decoding = {"device": "cpu", "output_type": types.RGB}
    if job.train:
        images = fn.decoders.image_random_crop(
            jpegs, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3], **decoding
        )
        images = fn.resize(images, size=[CROP, CROP], **bilinear)
    elif job.settings.fused:
        shape = fn.peek_image_shape(jpegs, dtype=types.FLOAT)[:2]
        window = fn.reductions.min(shape) * (CROP / RESIZE) / shape
        images = fn.decoders.image_slice(
            jpegs, (1 - window) / 2, window, axis_names="HW", **decoding
        )
        images = fn.resize(images, size=[CROP, CROP], **bilinear)
    else:
        images = fn.resize(fn.decoders.image(jpegs, **decoding), resize_shorter=RESIZE, **bilinear)
    images = fn.crop_mirror_normalize(
        images,
        crop=(CROP, CROP),
        mirror=fn.random.coin_flip() if job.train else 0,
        mean=[255 * mean for mean in MEAN],
        std=[255 * std for std in STD],
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    return images, labels


def batches(job):
    pipeline = recipe(
        job,
        batch_size=job.batch_size,
        device_id=None,
        seed=job.seed + 1,
        num_threads=job.settings.threads,
        prefetch_queue_depth=job.settings.prefetch,
        exec_dynamic=bool(job.settings.dynamic),
    )
    pipeline.build()
    while True:
        images, labels = pipeline.run()
        # A view of DALI's own buffer, which spares it the copy that its framework iterators make.
        yield np.asarray(images.as_tensor()), labels.as_array()


if __name__ == "__main__":
    job = harness.read_job(threads=2 * harness.core_count(), prefetch=2, dynamic=1, fused=1)
    harness.measure(job, batches(job), dali.__version__)
