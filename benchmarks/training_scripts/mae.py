"""MAE's linear probe: a subclass of RandomResizedCrop that draws its rectangle in one try."""

import math

import torch
from torchvision import datasets, transforms

from training_scripts import IMAGENET


class OneTryCrop(transforms.RandomResizedCrop):
    @staticmethod
    def get_params(photo, scale, ratio):
        _, height, width = transforms.functional.get_dimensions(photo)
        area = width * height * torch.empty(()).uniform_(*scale).item()
        aspect = torch.empty(()).uniform_(*map(math.log, ratio)).exp().item()
        columns = min(round(math.sqrt(area * aspect)), width)
        rows = min(round(math.sqrt(area / aspect)), height)
        top = torch.randint(height - rows + 1, ()).item()
        left = torch.randint(width - columns + 1, ()).item()
        return top, left, rows, columns


def make(inputs):
    steps = [
        OneTryCrop(224, interpolation=transforms.InterpolationMode.BICUBIC),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(**IMAGENET),
    ]
    dataset = datasets.ImageFolder(inputs.image_folder, transforms.Compose(steps))
    return dataset, {"batch_size": inputs.batch_size, "shuffle": True, "drop_last": True}
