"""The SSD and Mask R-CNN input pipelines, against torchvision v2 and DALI's CPU pipeline.

    python benchmarks/detection.py COCO [--dali PYTHON] [--recipes ssd mask_rcnn] [--json]

COCO holds train2017/ and annotations/instances_train2017.json. A small set is listed many times
over, so that no loader's start of an epoch is timed. This Python needs torchvision and pycocotools;
PYTHON is one with DALI (see setup_peers.sh).

Each loader runs in a process of its own. The first round tries each of its settings, the others its
best alone, and its figure is the median. Files come from the page cache, and Feedline has the JPEG
entry points of an earlier epoch unless `--first-epoch` is given.

ssd        IoU crop, sanitizing, 300 x 300, flip, colour jitter, normalize; batches of 32
mask_rcnn  masks, 800 / 1333, flip, sanitizing, normalize; batches of 2 by aspect ratio, with
           images and masks padded to a multiple of 32
"""

import itertools
import json
import statistics
import sys
from pathlib import Path

import common
from common import CORES

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZES = {"ssd": 32, "mask_rcnn": 2}
LEAST_IMAGES = 1600
DECODERS, WORKERS = ("pillow", "tensor"), (CORES, max(CORES * 3 // 2, 2))


def dataset(job):
    options = {"match": False} if job.recipe == "ssd" else {}
    example = common.example(job.recipe)
    return example(job.images, job.annotations, BATCH_SIZES[job.recipe], **options)


def feedline_batches(job):
    import feedline as fl

    with fl.Loader(dataset(job)) as loader:
        yield from (batch["image"] for batch in common.endless(loader))


def pad_batch(samples):
    sides = [max(image.shape[axis] for image, _ in samples) for axis in (1, 2)]
    frame = [-(-side // 32) * 32 for side in sides]
    images = samples[0][0].new_zeros(len(samples), 3, *frame)
    for place, (image, target) in zip(images, samples, strict=True):
        height, width = image.shape[1:]
        place[:, :height, :width] = image
        masks = target["masks"].new_zeros(len(target["masks"]), *frame)
        masks[:, :height, :width] = target["masks"]
        target["masks"] = masks
    return images, [target for _, target in samples]


def stack_batch(samples):
    import torch

    images = torch.utils.data.default_collate(
        [image.as_subclass(torch.Tensor) for image, _ in samples]
    )
    return images, [target for _, target in samples]


def torchvision_batches(job):
    """`job.decoder` is Pillow, with PIL transforms, or torchvision's own, with uint8 tensors."""
    import torch
    from torchvision import datasets, io, tv_tensors
    from torchvision.transforms import v2

    if job.recipe == "ssd":
        keys, collate = ("boxes", "labels"), stack_batch
        steps = [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.Resize((300, 300))]
        steps += [v2.RandomHorizontalFlip(), v2.ColorJitter(0.125, 0.5, 0.5, 0.05)]
    else:
        keys, collate = ("boxes", "labels", "masks"), pad_batch
        steps = [v2.Resize(800, max_size=1333), v2.RandomHorizontalFlip()]
        steps += [v2.SanitizeBoundingBoxes()]
    steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, True)]
    source = datasets.CocoDetection(job.images, job.annotations, transforms=v2.Compose(steps))
    if job.decoder == "tensor":
        paths = {key: f"{job.images}/{each['file_name']}" for key, each in source.coco.imgs.items()}
        source._load_image = lambda key: tv_tensors.Image(io.decode_image(paths[key], "RGB"))
    data = datasets.wrap_dataset_for_transforms_v2(source, target_keys=keys)
    groups, size = ([], []), BATCH_SIZES[job.recipe]
    for row in torch.randperm(len(data)).tolist():
        image = source.coco.imgs[source.ids[row]]
        groups[job.recipe != "ssd" and image["width"] > image["height"]].append(row)
    batches = [rows[at : at + size] for rows in groups for at in range(0, len(rows), size)]
    batches = [batches[index] for index in torch.randperm(len(batches))]
    loader = torch.utils.data.DataLoader(
        data, batch_sampler=itertools.cycle(batches), num_workers=job.workers, collate_fn=collate
    )
    yield from (images for images, _ in loader)


def dali_batches(job):
    """As in NVIDIA's own SSD example, with the decode and the crop fused."""
    import numpy as np
    from nvidia import dali
    from nvidia.dali import fn, types

    @dali.pipeline_def(batch_size=BATCH_SIZES["ssd"], num_threads=job.workers, device_id=None)
    def recipe():
        jpegs, boxes, labels = fn.readers.coco(
            file_root=job.images,
            annotations_file=job.annotations,
            ratio=True,
            ltrb=True,
            shuffle_after_epoch=True,
        )
        start, size, boxes, labels = fn.random_bbox_crop(
            boxes,
            labels,
            aspect_ratio=[0.5, 2.0],
            thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
            scaling=[0.3, 1.0],
            bbox_layout="xyXY",
            allow_no_crop=True,
            num_attempts=40,
        )
        images = fn.decoders.image_slice(jpegs, start, size, device="cpu", output_type=types.RGB)
        images = fn.resize(images, size=[300, 300], interp_type=types.INTERP_LINEAR, antialias=True)
        images = fn.color_twist(
            images,
            brightness=fn.random.uniform(range=[0.875, 1.125]),
            contrast=fn.random.uniform(range=[0.5, 1.5]),
            saturation=fn.random.uniform(range=[0.5, 1.5]),
            hue=fn.random.uniform(range=[-18, 18]),
        )
        flip = fn.random.coin_flip()
        images = fn.crop_mirror_normalize(
            images,
            mirror=flip,
            mean=[255 * mean for mean in MEAN],
            std=[255 * std for std in STD],
            dtype=types.FLOAT,
            output_layout="CHW",
        )
        return images, fn.bb_flip(boxes, ltrb=True, horizontal=flip), labels

    pipeline = recipe()
    pipeline.build()
    while True:
        yield np.asarray(pipeline.run()[0].as_tensor())


LOADERS = {"feedline": feedline_batches, "torchvision": torchvision_batches, "dali": dali_batches}


def run_job(job):
    """The images a second."""
    batches = LOADERS[job.loader](job)
    counts = map(common.count_images, batches)
    measured = common.burst_rate(counts, job.workers, job.seconds)
    batches.close()
    return measured


def repeat_annotations(source, target, least_images):
    """It also leaves out crowds and images with no box, which torchvision's recipes cannot take."""
    content = json.loads(source.read_text())
    objects = [each for each in content["annotations"] if not each["iscrowd"]]
    used = set(sorted({each["image_id"] for each in objects})[:least_images])
    images = [each for each in content["images"] if each["id"] in used]
    objects = [each for each in objects if each["image_id"] in used]
    shifts = [copy * (max(used) + 1) for copy in range(-(-least_images // len(used)))]
    content["images"] = [each | {"id": each["id"] + shift} for shift in shifts for each in images]
    content["annotations"] = [
        each | {"id": number, "image_id": each["image_id"] + shift}
        for number, (shift, each) in enumerate(itertools.product(shifts, objects))
    ]
    target.write_text(json.dumps(content))


def prepare(coco, recipe, scratch, least_images=LEAST_IMAGES):
    """Writes the annotations, and returns what every loader's job holds."""
    annotations = scratch / f"{recipe}.json"
    repeat_annotations(coco / "annotations/instances_train2017.json", annotations, least_images)
    return {"recipe": recipe, "images": str(coco / "train2017"), "annotations": str(annotations)}


def rivals(recipe, dali, decoders=DECODERS, worker_counts=WORKERS):
    """Yields the Python and the job of each rival's settings."""
    for decoder, workers in itertools.product(decoders, worker_counts):
        yield sys.executable, {"loader": "torchvision", "decoder": decoder, "workers": workers}
    for workers in worker_counts if dali and recipe == "ssd" else ():
        yield dali, {"loader": "dali", "workers": workers}


def rate(python, job, seconds):
    return common.run_child(python, __file__, job | {"seconds": seconds})


def compare(args, recipe, scratch):
    shared = prepare(args.coco, recipe, scratch)
    jobs = [(sys.executable, {"loader": "feedline", "workers": CORES})]
    jobs += rivals(recipe, args.dali, args.decoders, args.workers)

    def time_job(python, job):
        return rate(python, shared | job, args.seconds)

    tried = [([time_job(python, job)], python, job) for python, job in jobs]
    best = {each[2]["loader"]: each for each in sorted(tried, key=lambda each: each[0])}
    for _, (rates, python, job) in itertools.product(range(args.rounds - 1), best.values()):
        rates.append(time_job(python, job))
    medians = {loader: statistics.median(each[0]) for loader, each in best.items()}
    return [
        {"recipe": recipe, **best[loader][2], "images_per_second": round(median, 1)}
        | {"feedline_ratio": round(medians["feedline"] / median, 2)}
        for loader, median in medians.items()
    ]


def main():
    common.serve_child(run_job)
    parser = common.make_parser(__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--dali", metavar="PYTHON")
    parser.add_argument("--recipes", nargs="+", choices=BATCH_SIZES, default=list(BATCH_SIZES))
    parser.add_argument("--workers", nargs="*", type=int, default=WORKERS)
    parser.add_argument("--decoders", nargs="*", default=DECODERS)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--first-epoch", action="store_true")
    args = parser.parse_args()
    with common.scratch_folder(stores=not args.first_epoch) as scratch:
        rows = [row for recipe in args.recipes for row in compare(args, recipe, scratch)]
    for row in rows:
        print(json.dumps(row) if args.json else "  ".join(f"{k}={v}" for k, v in row.items()))


if __name__ == "__main__":
    main()
