"""DiT's and ADM's centre crop: halving with a box filter, a bicubic resize, and a NumPy slice."""

from functools import partial

import numpy as np
from PIL import Image
from torchvision import datasets, transforms


def central_square(photo, side):
    while min(photo.size) >= 2 * side:
        photo = photo.resize((photo.width // 2, photo.height // 2), Image.Resampling.BOX)
    ratio = side / min(photo.size)
    size = (round(photo.width * ratio), round(photo.height * ratio))
    pixels = np.array(photo.resize(size, Image.Resampling.BICUBIC))
    left, top = (size[0] - side) // 2, (size[1] - side) // 2
    return Image.fromarray(pixels[top : top + side, left : left + side])


def make(inputs):
    steps = [
        transforms.Lambda(partial(central_square, side=256)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.5] * 3, [0.5] * 3, inplace=True),
    ]
    dataset = datasets.ImageFolder(inputs.image_folder, transforms.Compose(steps))
    return dataset, {"batch_size": inputs.batch_size, "shuffle": True, "drop_last": True}
