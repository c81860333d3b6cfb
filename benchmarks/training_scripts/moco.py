"""MoCo v3's two views, with Pillow's own Gaussian blur and solarization."""

import random

from PIL import ImageFilter, ImageOps
from torchvision import datasets, transforms

from training_scripts import IMAGENET


def blur(photo):
    return photo.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def view(blur_chance, solarize_chance):
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(224, scale=(0.2, 1.0)),
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            transforms.RandomGrayscale(0.2),
            transforms.RandomApply([blur], blur_chance),
            transforms.RandomApply([ImageOps.solarize], solarize_chance),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(**IMAGENET),
        ]
    )


class QueryAndKey:
    def __init__(self):
        self.query, self.key = view(1.0, 0.0), view(0.1, 0.2)

    def __call__(self, photo):
        return [self.query(photo), self.key(photo)]


def make(inputs):
    dataset = datasets.ImageFolder(inputs.image_folder, QueryAndKey())
    return dataset, {"batch_size": inputs.batch_size, "shuffle": True, "drop_last": True}
