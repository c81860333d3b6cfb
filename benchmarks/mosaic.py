"""YOLO's training pipeline at 640 px, against OpenCV in PyTorch's workers.

    python benchmarks/mosaic.py COCO [--first-epoch] [--json]

COCO holds train2017/ and annotations/instances_train2017.json, which are laid out as a YOLO
dataset. A small set is listed many times over. This Python needs PyTorch and OpenCV.

Both sides make mosaics of four images, scaled by 0.5 to 1.5 and shifted by up to a tenth, with HSV
jitter and a flip, as uint8 in batches of 16, with normalized boxes. OpenCV has two methods:

canvas  the usual one: a canvas of 1280 px, and warpAffine
direct  Feedline's: each image's visible part is resized once, and a hidden image is not read

Each loader runs in a process of its own. The first round tries each setting, the others each
method's best alone, and a figure is the median. Files come from the page cache, and Feedline has
the JPEG entry points of an earlier epoch unless `--first-epoch` is given. Feedline's resize is
antialiased, and OpenCV's is not.
"""

import itertools
import json
import random
import statistics
import sys
import time
from pathlib import Path

import common
import numpy as np
from common import CORES

SIZE, BATCH_SIZE, FILL = 640, 16, 114
LEAST_IMAGES = 1600
METHODS, WORKERS = ("canvas", "direct"), (CORES, max(CORES * 3 // 2, 2))


def feedline_batches(job):
    import feedline as fl

    with fl.Loader(common.example("yolo")(job.yaml, BATCH_SIZE, SIZE)) as loader:
        yield from ((each["image"], each["box_count"].sum()) for each in common.endless(loader))


class Mosaics:
    """Labels are held in memory. Images stay in OpenCV's order of channels until the last step."""

    def __init__(self, yaml, method):
        import cv2

        cv2.setNumThreads(0)
        self.cv2, self.compose = cv2, getattr(self, method)
        self.files = sorted(map(str, Path(yaml).with_name("images").iterdir()))
        labels = (Path(yaml).parent / "labels" / f"{Path(file).stem}.txt" for file in self.files)
        self.labels = [np.array(path.read_text().split(), "f4").reshape(-1, 5) for path in labels]
        self.large = np.empty((2 * SIZE, 2 * SIZE, 3), np.uint8)

    def __len__(self):
        return len(self.files)

    def read(self, row):
        return self.cv2.imread(self.files[row])

    def place(self, row, number, x, y, width, height):
        """The corner of an image that touches (x, y), and its labels with boxes in pixels."""
        left, top = x - (0 if number % 2 else width), y - (0 if number // 2 else height)
        centers, sides = self.labels[row][:, 1:3], self.labels[row][:, 3:]
        boxes = np.hstack([centers - sides / 2, centers + sides / 2]) * ((width, height) * 2)
        return left, top, np.hstack([self.labels[row][:, :1], boxes + (left, top) * 2])

    def canvas(self, rows, scale, shift, meeting):
        self.large.fill(FILL)
        objects = []
        for number, row in enumerate(rows):
            image = self.read(row)
            height, width = (round(side * SIZE / max(image.shape)) for side in image.shape[:2])
            if (height, width) != image.shape[:2]:
                image = self.cv2.resize(image, (width, height))
            left, top, labels = self.place(row, number, *meeting.astype(int), width, height)
            x, y = max(left, 0), max(top, 0)
            part = self.large[y : top + height, x : left + width]
            part[:] = image[y - top :, x - left :][: part.shape[0], : part.shape[1]]
            objects.append(labels)
        objects, corner = np.vstack(objects), shift - SIZE * scale
        objects[:, 1:] = objects[:, 1:] * scale + np.tile(corner, 2)
        matrix = np.array([[scale, 0, corner[0]], [0, scale, corner[1]]])
        image = self.cv2.warpAffine(self.large, matrix, (SIZE, SIZE), borderValue=(FILL,) * 3)
        return image, objects

    def direct(self, rows, scale, shift, meeting):
        result, objects = np.full((SIZE, SIZE, 3), FILL, np.uint8), []
        x, y = np.rint(shift + (meeting - SIZE) * scale).astype(int).tolist()
        low, high = (np.rint(shift + side * scale).clip(0, SIZE) for side in (-SIZE, SIZE))
        (low_x, low_y), (high_x, high_y) = low.astype(int).tolist(), high.astype(int).tolist()
        for number, row in enumerate(rows):
            if (x >= high_x if number % 2 else x <= low_x) or (
                y >= high_y if number // 2 else y <= low_y
            ):
                continue
            image = self.read(row)
            ratio = SIZE * scale / max(image.shape)
            height, width = (round(side * ratio) for side in image.shape[:2])
            left, top, labels = self.place(row, number, x, y, width, height)
            x0, y0 = max(left, low_x), max(top, low_y)
            x1, y1 = min(left + width, high_x), min(top + height, high_y)
            part = image[
                round((y0 - top) / ratio) : round((y1 - top) / ratio),
                round((x0 - left) / ratio) : round((x1 - left) / ratio),
            ]
            if part.size and x1 > x0 and y1 > y0:
                self.cv2.resize(part, (x1 - x0, y1 - y0), result[y0:y1, x0:x1])
            objects.append(labels)
        return result, np.vstack(objects)

    def jitter(self, image):
        cv2, levels = self.cv2, np.arange(256)
        turn, saturation, value = (random.uniform(-most, most) for most in (0.015, 0.7, 0.4))
        table = [(levels + turn * 180) % 180, levels * (1 + saturation), levels * (1 + value)]
        cv2.cvtColor(image, cv2.COLOR_BGR2HSV, image)
        cv2.LUT(image, np.dstack(table).clip(0, 255).astype(np.uint8), image)
        cv2.cvtColor(image, cv2.COLOR_HSV2RGB, image)

    def __getitem__(self, row):
        rows = [row, *random.choices(range(len(self)), k=3)]
        scale = random.uniform(0.5, 1.5)
        shift = SIZE * np.array([random.uniform(0.4, 0.6) for _ in "xy"])
        meeting = SIZE * np.array([random.uniform(0.5, 1.5) for _ in "xy"])
        image, objects = self.compose(rows, scale, shift, meeting)
        whole = objects[:, 1:]
        boxes = whole.clip(max(min(shift) - SIZE * scale, 0), min(max(shift) + SIZE * scale, SIZE))
        sides = boxes[:, 2:] - boxes[:, :2]
        kept = (sides.min(1) >= 2) & (sides.prod(1) >= (whole[:, 2:] - whole[:, :2]).prod(1) / 10)
        objects[:, 1:] = np.hstack([boxes[:, :2] + sides / 2, sides]) / SIZE
        self.jitter(image)
        if random.random() < 0.5:
            self.cv2.flip(image, 1, image)
            objects[:, 1] = 1 - objects[:, 1]
        return image, objects[kept].astype(np.float32)


def collate(samples):
    import torch

    images = torch.utils.data.default_collate([image for image, _ in samples])
    return images, np.vstack([objects for _, objects in samples])


def opencv_batches(job):
    import torch

    data = Mosaics(job.yaml, job.method)
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**9)
    loader = torch.utils.data.DataLoader(
        data, BATCH_SIZE, sampler=sampler, num_workers=job.workers, collate_fn=collate
    )
    yield from ((images, len(objects)) for images, objects in loader)


def run_job(job):
    """The mosaics a second, and the boxes in each. Whole bursts of the workers are timed."""
    batches = (feedline_batches if job.method == "feedline" else opencv_batches)(job)

    def take(seconds):
        started, count, boxes = time.perf_counter(), 0, 0
        while not count or time.perf_counter() - started < seconds:
            for images, box_count in itertools.islice(batches, job.workers):
                if tuple(images.shape) != (BATCH_SIZE, SIZE, SIZE, 3):
                    sys.exit(f"a batch is {images.shape}, unlike the recipe's")
                count, boxes = count + len(images), boxes + int(box_count)
        return count / (time.perf_counter() - started), boxes / count

    take(0)
    take(job.seconds / 3)
    measured = take(job.seconds)
    batches.close()
    return measured


def lay_out(coco, folder, least_images):
    """Writes a YOLO dataset of links to the images, and returns its data.yaml."""
    content = json.loads((coco / "annotations/instances_train2017.json").read_text())
    images = {each["id"]: each | {"lines": ""} for each in content["images"][:least_images]}
    labels = {each["id"]: label for label, each in enumerate(content["categories"])}
    for each in content["annotations"]:
        if (image := images.get(each["image_id"])) and not each["iscrowd"]:
            corner, sides = np.reshape(each["bbox"], (2, 2)) / (image["width"], image["height"])
            numbers = " ".join(f"{number:.6f}" for number in (*(corner + sides / 2), *sides))
            image["lines"] += f"{labels[each['category_id']]} {numbers}\n"
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for number, image in zip(range(least_images), itertools.cycle(images.values())):
        source = (coco / "train2017" / image["file_name"]).resolve()
        (folder / f"images/{number}{source.suffix}").symlink_to(source)
        (folder / f"labels/{number}.txt").write_text(image["lines"])
    (folder / "data.yaml").write_text(f"train: images\nval: images\nnc: {len(labels)}\n")
    return folder / "data.yaml"


def compare(args, yaml):
    def time_job(job):
        job = job | {"yaml": yaml, "seconds": args.seconds}
        return common.run_child(sys.executable, __file__, job)

    jobs = [{"method": "feedline", "workers": CORES}]
    jobs += [{"method": m, "workers": w} for m, w in itertools.product(args.methods, args.workers)]
    tried = sorted((([time_job(job)], job) for job in jobs), key=lambda each: each[0])
    best = {job["method"]: (results, job) for results, job in tried}
    for _, method in common.alternate(best, args.rounds - 1):
        best[method][0].append(time_job(best[method][1]))
    rates = {name: statistics.median(rate for rate, _ in each[0]) for name, each in best.items()}
    return [
        job
        | {"mosaics_per_second": round(rates[name], 1)}
        | {"boxes_each": round(statistics.mean(boxes for _, boxes in results), 1)}
        | {"feedline_ratio": round(rates["feedline"] / rates[name], 2)}
        for name, (results, job) in best.items()
    ]


def main():
    common.serve_child(run_job)
    parser = common.make_parser(__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--workers", nargs="*", type=int, default=WORKERS)
    parser.add_argument("--images", type=int, default=LEAST_IMAGES)
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--first-epoch", action="store_true")
    args = parser.parse_args()
    with common.scratch_folder(stores=not args.first_epoch) as scratch:
        rows = compare(args, lay_out(args.coco, scratch, args.images))
    for row in rows:
        print(json.dumps(row) if args.json else "  ".join(f"{k}={v}" for k, v in row.items()))


if __name__ == "__main__":
    main()
