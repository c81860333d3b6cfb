"""Feedline, with its default settings, or with drop_in=1 through feedline.torch.DataLoader."""

import harness
from harness import CROP, MEAN, RESIZE, STD

import feedline as fl
from feedline import ops


def pipeline(job):
    if job.recipe == "cifar":
        images, labels = harness.cifar_arrays()
        data = fl.arrays(image=images, label=labels).shuffle()
        steps = [ops.random_crop(32, padding=4), ops.random_horizontal_flip()]
    else:
        data = fl.image_folder(job.folder)
        steps = [ops.decode_image(entry_points=bool(job.settings.entry_points))]
        if job.train:
            data = data.shuffle()
            steps += [ops.random_resized_crop(CROP), ops.random_horizontal_flip()]
        else:
            steps += [ops.resize(RESIZE), ops.center_crop(CROP)]
    return data.map(*steps, ops.normalize(mean=MEAN, std=STD))


def batches(job, data):
    threads, prefetch = (
        value if value == "auto" else int(value)
        for value in (job.settings.threads, job.settings.prefetch)
    )
    with fl.Loader(
        data.batch(job.batch_size), seed=job.seed, threads=threads, prefetch=prefetch, world_size=1
    ) as loader:
        while True:
            for batch in loader:
                yield batch["image"], batch["label"]


def stock_dataset(job):
    """What a PyTorch program has, with torchvision's usual transforms."""
    from torchvision import datasets, transforms

    flip = transforms.RandomHorizontalFlip()
    last = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    if job.recipe != "cifar":
        first = [transforms.Resize(RESIZE), transforms.CenterCrop(CROP)]
        first = [transforms.RandomResizedCrop(CROP), flip] if job.train else first
        return datasets.ImageFolder(job.folder, transforms.Compose(first + last))

    class Cifar(datasets.CIFAR10):
        """With no download, and its pixels in planes, as CIFAR10 keeps them."""

        def __init__(self):
            images, labels = harness.cifar_arrays()
            self.data = images.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1)
            self.targets, self.target_transform = labels.tolist(), None
            self.transform = transforms.Compose([transforms.RandomCrop(32, 4), flip, *last])

    return Cifar()


def drop_in_batches(job, dataset):
    loader = DataLoader(dataset, job.batch_size, job.train, num_workers=harness.core_count())
    while True:
        yield from loader


if __name__ == "__main__":
    job = harness.read_job(threads="auto", prefetch="auto", entry_points=1, drop_in=0)
    if job.settings.drop_in:
        import torch

        from feedline.torch import DataLoader

        torch.manual_seed(job.seed)
        data = stock_dataset(job)
        stream = drop_in_batches(job, data)
    else:
        data = pipeline(job)
        stream = batches(job, data)
    harness.measure(job, stream, fl.__version__, first_epoch_images=len(data))
