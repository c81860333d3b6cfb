"""What `Loader` says to those who take it for PyTorch's DataLoader."""

from __future__ import annotations

import os

from feedline._base.kinds import kind_of_object, mismatch
from feedline._base.mistakes import BATCHING, remedies
from feedline._pipeline.dataset import Dataset

ARGUMENTS = BATCHING | remedies(
    dataset="give the data first, as in fl.Loader(data.batch(32)); for a PyTorch dataset, use "
    "feedline.torch.DataLoader",
    sampler="choose the order with the dataset's shuffle(), weighted(), balanced() or select(). "
    "The loader shares it among ranks, so it needs no DistributedSampler",
    batch_sampler="group the samples with the dataset's batch(size, group_by=) or bucket(), or "
    "keep the sampler and use feedline.torch.DataLoader",
    prefetch_factor="leave it out, or give prefetch=, the batches that are made ahead in all",
    persistent_workers="leave it out, as its threads last from epoch to epoch",
    worker_init_fn="leave it out. For random draws, give your function a parameter rng, which is "
    "seeded for each sample",
    generator="give it a number, as in seed=0",
    multiprocessing_context="leave it out, as it runs on threads",
    pin_memory_device='give it pin_memory=True, or device="cuda"',
    in_order="leave it out, as batches always come in order",
)
POSITIONAL = "takes only the data by position; batch the dataset, as in fl.Loader(data.batch(32))"
ATTRIBUTES = remedies(
    dataset="keep the dataset that you gave it: len(data) counts samples, and len(loader) batches",
    sampler__batch_sampler="each pass is a new epoch by itself, and loader.set_epoch(n) names one",
    batch_size="the size is that of data.batch(size)",
)


def not_a_dataset(data: object) -> TypeError:
    if kind := kind_of_object(data):
        remedy = kind.remedy
    elif isinstance(data, str | bytes | os.PathLike):
        found = mismatch("Loader", data)
        remedy = found.message if found else "open it with a source, such as fl.image_folder(path)"
    elif isinstance(data, list | tuple) and data and all(isinstance(x, Dataset) for x in data):
        remedy = "give it one, as after train, val = data.split(...), or join them with fl.concat"
    elif isinstance(data, dict):
        remedy = "for a dict of columns, use fl.arrays(**columns)"
    elif callable(data) and not hasattr(data, "__getitem__"):
        remedy = "call it, and give the loader the dataset that it returns"
    else:
        remedy = "use fl.from_python(data), or for a PyTorch dataset, feedline.torch.DataLoader"
    return TypeError(f"Loader takes a Feedline dataset, not {type(data).__name__}; {remedy}")
