"""torchvision's datasets over made-up data, and ways to compare loaders on them."""

import pickle
import struct
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torchvision import datasets

import feedline.torch

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def picture(seed, width, height):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 7, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def write_photos(root, count=12):
    """Baseline JPEGs, but for one each of grey, CMYK, progressive and PNG."""
    for i in range(count):
        folder = root / f"class{i % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        image = picture(i, 70 + 5 * i, 96 - 3 * i).convert({1: "L", 2: "CMYK"}.get(i, "RGB"))
        image.save(folder / f"{i:02}.{'png' if i == 4 else 'jpg'}", progressive=i == 3)
    return root


def cifar(root, transform, kind=datasets.CIFAR10, count=20):
    """It goes through torchvision's constructor, which decides how the pixels lie in memory."""
    folder = root / kind.base_folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (count, 3072), np.uint8)
    entry = {"data": pixels, "labels": rng.integers(0, 10, count).tolist()}
    (folder / kind.test_list[0][0]).write_bytes(pickle.dumps(entry))
    (folder / kind.meta["filename"]).write_bytes(pickle.dumps({kind.meta["key"]: ["a"]}))
    with mock.patch("torchvision.datasets.cifar.check_integrity", return_value=True):
        return kind(root, train=False, transform=transform)


def mnist(root, transform, kind=datasets.MNIST, count=20):
    folder = root / kind.__name__ / "raw"
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    for part in ("train", "t10k"):
        images = struct.pack(">4i", 0x803, count, 28, 28) + rng.bytes(count * 784)
        labels = struct.pack(">2i", 0x801, count) + bytes(i % 10 for i in range(count))
        (folder / f"{part}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(labels)
    return kind(root, transform=transform)


def is_native(loader):
    return loader.explain().startswith("The dataset runs natively")


def assert_close(ours, theirs, atol=2e-6):
    """Equal in structure and types. Floats may differ by their rounding."""
    assert len(ours) == len(theirs)
    for our_batch, their_batch in zip(ours, theirs, strict=True):
        assert type(our_batch) is type(their_batch)
        for mine, other in zip(our_batch, their_batch, strict=True):
            assert type(mine) is type(other)
            assert mine.requires_grad == other.requires_grad
            tolerance = atol if mine.is_floating_point() else 0
            torch.testing.assert_close(mine, other, rtol=0, atol=tolerance)


def compare(dataset, native, atol=2e-6, **options):
    """One pass gives PyTorch's batches, on the engine or off it. Returns the explanation."""
    options = {"batch_size": 5, "shuffle": True} | options
    loader = feedline.torch.DataLoader(dataset, **options)
    assert is_native(loader) == native, loader.explain()
    torch.manual_seed(0)
    ours = list(loader)
    torch.manual_seed(0)
    assert_close(ours, list(torch.utils.data.DataLoader(dataset, **options)), atol)
    return loader.explain()
