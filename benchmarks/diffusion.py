"""Aspect-ratio buckets for diffusion, against Pillow and torchvision in PyTorch workers.

    python benchmarks/diffusion.py PHOTOS [--resolution 512] [--long-side PIXELS] [--json]

PHOTOS is a folder of JPEG files, at any depth. They are linked into a scratch folder, with a
caption beside each. `--long-side` resizes them first, as a stand-in for larger photos.

Every loader does what examples/diffusion.py does: the caption, EXIF orientation, a Lanczos resize
to cover the bucket, a random crop, a flip, SDXL's three pairs of numbers, and float32 in -1..1. All
know the images' sizes beforehand. Each runs in a process of its own. The first round tries each of
a loader's settings, the others its best alone, and its figure is the median.

pillow         Pillow, then torchvision's transforms on each image, as diffusers' scripts have it
pillow-tuned   the same, but each image is converted in place in the batch's shared memory
tensor-tuned   likewise, with torchvision's own decoder and its vectorised resize of uint8 tensors,
               which does not give Pillow's bytes
"""

import itertools
import json
import random
import statistics
import sys
from pathlib import Path

import common
from common import CORES

BATCH_SIZE = 8
PEERS = ("pillow", "pillow-tuned", "tensor-tuned")


def feedline_batches(job):
    import feedline as fl

    data = common.example("diffusion")(job.folder, job.resolution, BATCH_SIZE)
    with fl.Loader(data) as loader:
        yield from common.endless(loader)


class Photos:
    def __init__(self, rows, uses_pillow):
        self.rows, self.uses_pillow = rows, uses_pillow

    def __getitem__(self, index):
        from PIL import Image, ImageOps
        from torchvision import io
        from torchvision.transforms.v2 import functional

        path, (height, width) = self.rows[index]
        if self.uses_pillow:
            image = Image.open(path)
            ImageOps.exif_transpose(image, in_place=True)
            image = image if image.mode == "RGB" else image.convert("RGB")
        else:
            image = io.decode_image(path, "RGB", apply_exif_orientation=True)
        original = functional.get_size(image)
        scale = max(height / original[0], width / original[1])
        cover = [int(side * scale + 0.5) for side in original]
        image = functional.resize(image, cover, functional.InterpolationMode.LANCZOS)
        top, left = random.randint(0, cover[0] - height), random.randint(0, cover[1] - width)
        image = functional.crop(image, top, left, height, width)
        if random.random() < 0.5:
            image, left = functional.horizontal_flip(image), cover[1] - width - left
        caption = Path(path).with_suffix(".txt").read_text().strip()
        return image, caption, [*original, top, left, height, width]


def collate(samples, is_tuned):
    import torch
    from torchvision.transforms.v2 import functional

    images, captions, numbers = zip(*samples, strict=True)
    images = [each if torch.is_tensor(each) else functional.pil_to_tensor(each) for each in images]
    if is_tuned:
        shape = len(images), *images[0].shape
        batch = torch.empty(0).set_(torch.UntypedStorage._new_shared(4 * torch.Size(shape).numel()))
        batch = batch.view(shape)
        for place, image in zip(batch, images, strict=True):
            place.copy_(image.contiguous()).mul_(2 / 255).sub_(1)
    else:
        floats = (functional.to_dtype(image, torch.float32, scale=True) for image in images)
        floats = [functional.normalize(image, [0.5], [0.5], inplace=True) for image in floats]
        batch = torch.utils.data.default_collate(floats)
    return {"image": batch, "caption": captions, "time_ids": torch.tensor(numbers)}


def peer_batches(job):
    import functools

    import torch
    import torchvision.transforms.v2  # noqa: F401 (once, before the workers fork)

    rows = json.loads(Path(job.buckets).read_text())
    groups = {}
    for row in random.sample(range(len(rows)), len(rows)):
        groups.setdefault(tuple(rows[row][1]), []).append(row)
    batches = [
        group[at : at + BATCH_SIZE]
        for group in groups.values()
        for at in range(0, len(group), BATCH_SIZE)
    ]
    random.shuffle(batches)
    yield from torch.utils.data.DataLoader(
        Photos(rows, job.loader.startswith("pillow")),
        batch_sampler=itertools.cycle(batches),
        num_workers=job.workers,
        collate_fn=functools.partial(collate, is_tuned=job.loader.endswith("tuned")),
    )


def run_job(job):
    """The images a second."""
    batches = (feedline_batches if job.loader == "feedline" else peer_batches)(job)
    counts = map(common.count_images, (batch["image"] for batch in batches))
    measured = common.burst_rate(counts, job.workers, job.seconds)
    batches.close()
    return measured


def prepare(args, scratch):
    """Fills the scratch folder, and returns what every loader's job holds."""
    from PIL import Image

    import feedline as fl

    folder = scratch / "photos"
    folder.mkdir()
    photos = sorted(p for p in args.photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    for number, photo in enumerate(photos[: args.most_images]):
        path = folder / f"{number}.jpg"
        path.with_suffix(".txt").write_text(f"a photo of {photo.parent.name}\n")
        if args.long_side:
            image = Image.open(photo).convert("RGB")
            size = [side * args.long_side // max(image.size) for side in image.size]
            image.resize(size, Image.BICUBIC).save(path, quality=90)
        else:
            path.symlink_to(photo.resolve())
    loader = fl.Loader(common.example("diffusion")(folder, args.resolution))
    rows = [(path, batch["image"].shape[2:]) for batch in loader for path in batch["path"]]
    (scratch / "buckets.json").write_text(json.dumps(rows))
    return {"folder": folder, "buckets": scratch / "buckets.json", "resolution": args.resolution}


def compare(args, scratch):
    shared = prepare(args, scratch) | {"seconds": args.seconds}
    jobs = [{"loader": "feedline", "workers": CORES}]
    jobs += [{"loader": peer, "workers": n} for peer in args.peers for n in args.workers]

    def time_job(job):
        return common.run_child(sys.executable, __file__, shared | job)

    tried = sorted((([time_job(job)], job) for job in jobs), key=lambda each: each[0])
    best = {job["loader"]: (rates, job) for rates, job in tried}
    for _, loader in common.alternate(best, args.rounds - 1):
        best[loader][0].append(time_job(best[loader][1]))
    medians = {loader: statistics.median(rates) for loader, (rates, _) in best.items()}
    return [
        best[loader][1]
        | {"images_per_second": round(median, 1)}
        | {"feedline_ratio": round(medians["feedline"] / median, 2)}
        for loader, median in medians.items()
    ]


def main(arguments=None):
    common.serve_child(run_job)
    parser = common.make_parser(__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--resolution", type=int, default=512)
    parser.add_argument("--long-side", type=int)
    parser.add_argument("--most-images", type=int, default=500)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--workers", nargs="+", type=int, default=(CORES, max(CORES * 3 // 2, 2)))
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--first-epoch", action="store_true", help="keep no JPEG entry points")
    args = parser.parse_args(arguments)
    with common.scratch_folder(stores=not args.first_epoch) as scratch:
        rows = compare(args, scratch)
    for row in rows:
        print(json.dumps(row) if args.json else "  ".join(f"{k}={v}" for k, v in row.items()))


if __name__ == "__main__":
    main()
