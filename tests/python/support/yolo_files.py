"""Painted scenes, whose pixels tell where each box and keypoint belongs, in YOLO's layout.

An object is a rectangle whose red level gives its label. Its three keypoints, a nose and a left
and a right eye, are patches in it with a green level each. Blue gives the number of the image.
"""

import json

import numpy as np
from PIL import Image

GREENS = (80, 160, 240)
FLIP_IDX = (0, 2, 1)
SIZES = [(128, 96), (96, 128), (140, 90), (112, 112), (90, 150), (200, 120), (128, 128), (99, 101)]


def red_of(label):
    return 12 * (label + 1)


def paint(number):
    """The pixels, labels, boxes and keypoints of an image. Image 3 is background."""
    (width, height), rng = SIZES[number], np.random.default_rng(number)
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[..., 2] = number + 1
    labels, boxes, keypoints = [], [], []
    for half in range(0 if number == 3 else 2):
        left = half * width // 2 + rng.integers(4, 7)
        right = (half + 1) * width // 2 - rng.integers(4, 7)
        top, bottom = rng.integers(4, 25), height - rng.integers(4, 25)
        labels.append(2 * number + half)
        boxes.append((left, top, right, bottom))
        pixels[top:bottom, left:right, 0] = red_of(labels[-1])
        points = [((left + right) // 2, bottom - 8), (right - 7, top + 8), (left + 7, top + 8)]
        for (x, y), green in zip(points, GREENS, strict=True):
            pixels[y - 5 : y + 5, x - 5 : x + 5, 1] = green
        keypoints.append([(x, y, 2) for x, y in points])
    return pixels, labels, np.reshape(boxes, (-1, 4)), np.reshape(keypoints, (-1, 3, 3))


def write(root, with_keypoints=True):
    """Images 0 to 5 are for training, and the others for validation. Gives data.yaml."""
    for number, size in enumerate(SIZES):
        split = "train" if number < 6 else "val"
        pixels, labels, boxes, keypoints = paint(number)
        for name in ("images", "labels"):
            (root / name / split).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / f"images/{split}/{number}.png")
        corners = boxes.reshape(-1, 2, 2) / size
        points = (keypoints / (*size, 1)).reshape(-1, 9)[:, : 9 * with_keypoints]
        rows = np.column_stack([labels, corners.mean(1), corners[:, 1] - corners[:, 0], points])
        if labels:
            np.savetxt(root / f"labels/{split}/{number}.txt", rows, "%.8g")
    names = [f"thing {label}" for label in range(2 * len(SIZES))]
    text = f"train: images/train\nval: images/val\nnames: {json.dumps(names)}\n"
    text += f"kpt_shape: [3, 3]\nflip_idx: {list(FLIP_IDX)}\n" * with_keypoints
    (root / "data.yaml").write_text(text)
    return root / "data.yaml"


def check_keypoints(sample, is_mirrored=False):
    """Each that is visible lies on its patch. Gives how many there are."""
    image, count = sample["image"], 0
    for label, points in zip(sample["labels"], sample["keypoints"], strict=True):
        for number, (x, y, visibility) in enumerate(points):
            if not visibility:
                assert (x, y) == (0, 0)
                continue
            assert -0.01 < x < image.shape[1] + 0.01 and -0.01 < y < image.shape[0] + 0.01
            pixel = image[min(int(y), image.shape[0] - 1), min(int(x), image.shape[1] - 1)]
            if tuple(pixel) != (114, 114, 114):  # which lies just past a point on an edge
                wanted = red_of(label), GREENS[FLIP_IDX[number] if is_mirrored else number]
                assert tuple(pixel[:2]) == wanted
                count += 1
    return count


def check_boxes(sample):
    """To within a pixel, each box holds its object alone, and each object is in a box."""
    red = sample["image"][..., 0]
    unexplained = (red > 0) & (sample["image"][..., 2] < 100)
    for label, box in zip(sample["labels"], sample["boxes"], strict=True):
        left, top = np.ceil(box[:2] + 1).astype(int)
        right, bottom = np.floor(box[2:] - 1).clip(0).astype(int)
        assert (red[top:bottom, left:right] == red_of(label)).all()
        left, top, right, bottom = np.rint(box + np.array([-1, -1, 1, 1])).clip(0).astype(int)
        unexplained[top:bottom, left:right] = False
    assert not unexplained[1:-1, 1:-1].any()


def images_in(pixels):
    """The numbers of those that show."""
    return {int(level) - 1 for level in np.unique(pixels[..., 2]) if level != 114}
