"""The evaluation transform of a timm model, on torchvision's ImageFolder."""

import timm.data
from torchvision.datasets import ImageFolder


def make(inputs):
    config = {"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_pct": 0.95}
    dataset = ImageFolder(inputs.image_folder, transform=timm.data.create_transform(**config))
    return dataset, {"batch_size": inputs.batch_size}
