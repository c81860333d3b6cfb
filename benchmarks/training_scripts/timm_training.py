"""timm's training: RandAugment, and bytes collated for its prefetcher, as create_loader sets up."""

import timm.data
import torch


def make(inputs):
    dataset = timm.data.ImageDataset(str(inputs.image_folder))
    loader = timm.data.create_loader(
        dataset,
        (3, 224, 224),
        inputs.batch_size,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="random",
        device=torch.device("cpu"),
    ).loader
    names = ("batch_size", "drop_last", "collate_fn", "worker_init_fn")
    return dataset, {"shuffle": True} | {name: getattr(loader, name) for name in names}
