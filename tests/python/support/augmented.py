"""Ways to run operations on given pixels, natively and through torchvision."""

import numpy as np
from PIL import Image
from pipelines import noise

import feedline as fl


def apply(pixels, *steps):
    return fl.arrays(image=pixels[None]).map(*steps)[0]["image"]


def draws(pixels, count, *steps, field="image"):
    data = fl.arrays(image=pixels[None]).select([0] * count).map(*steps)
    return fl.Loader(data.batch(count), seed=0, threads=0).peek()[field]


def on_pillow(function, pixels, *args, **options):
    return np.asarray(function(Image.fromarray(pixels), *args, **options))


def photo(height, width, seed=0):
    """Smooth, with some grain, and short of the whole range, so that every operation shows."""
    smooth = Image.fromarray(noise(4, 5, seed)).resize((width, height), Image.Resampling.BICUBIC)
    return (20 + np.asarray(smooth) * 0.7 + noise(height, width, seed) / 8).astype(np.uint8)


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).max()
