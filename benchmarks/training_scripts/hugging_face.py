"""Transformers' image classification: a dataset with an Image column, set_transform, a collator."""

import datasets
import torch
from torchvision.transforms import (
    Compose,
    Normalize,
    RandomHorizontalFlip,
    RandomResizedCrop,
    ToTensor,
)

from training_scripts import IMAGENET

AUGMENT = Compose(
    [RandomResizedCrop(224), RandomHorizontalFlip(), ToTensor(), Normalize(**IMAGENET)]
)


def add_pixel_values(examples):
    examples["pixel_values"] = [AUGMENT(photo.convert("RGB")) for photo in examples["image"]]
    return examples


def collate(examples):
    pixel_values = torch.stack([example["pixel_values"] for example in examples])
    labels = torch.tensor([example["label"] for example in examples])
    return {"pixel_values": pixel_values, "labels": labels}


def make(inputs):
    features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
    rows = [{"image": path, "label": label} for path, label in inputs.photos()]
    dataset = datasets.Dataset.from_list(rows, features)
    dataset.set_transform(add_pixel_values)
    return dataset, {"batch_size": inputs.batch_size, "shuffle": True, "collate_fn": collate}
