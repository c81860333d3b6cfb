"""Ways to run operations on given pixels, natively and through torchvision, and to compare."""

from collections import Counter

import numpy as np
from PIL import Image
from pipelines import noise
from scipy import stats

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


def rectangle(marked):
    """Top, left, height and width of the marked pixels, which must fill it."""
    rows, columns = np.flatnonzero(marked.any(1)), np.flatnonzero(marked.any(0))
    if not len(rows):
        return 0, 0, 0, 0
    assert marked.sum() == (np.ptp(rows) + 1) * (np.ptp(columns) + 1)
    return rows[0], columns[0], len(rows), len(columns)


def assert_same_distribution(ours, theirs):
    for mine, other in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert stats.ks_2samp(mine, other, method="asymp").pvalue > 0.001


def assert_drawn_from(images, chances):
    """`chances` has the probability of each image's bytes. Rare ones are counted as one."""
    counts = Counter(image.tobytes() for image in images)
    assert len(counts.keys() - chances.keys()) == 0
    table = np.array([(counts[key], chance * len(images)) for key, chance in chances.items()])
    is_rare = table[:, 1] < 2
    if is_rare.any():
        table = np.vstack([table[~is_rare], table[is_rare].sum(axis=0)])
    assert len(table) == 1 or stats.chisquare(*table.T).pvalue > 0.001
