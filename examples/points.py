"""The data of the frameworks' examples: points, labelled by the side of a plane they lie on."""

import numpy as np

import feedline as fl

FEATURES = 8


def points(count, seed):
    features = np.random.default_rng(seed).normal(size=(count, FEATURES)).astype(np.float32)
    return fl.arrays(features=features, label=(features.sum(axis=1) > 0).astype(np.int64))


TRAIN = points(105, seed=0).shuffle().batch(4)
# On two ranks, the last step has one sample and one filler.
VALIDATION = points(41, seed=1).batch(4)
