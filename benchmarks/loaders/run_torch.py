"""PyTorch's DataLoader, decoding with Pillow or with torchvision."""

import harness
import torch
import torchvision
from harness import CROP, MEAN, RESIZE, STD
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms import v2


class Cifar(Dataset):
    """Gives items as torchvision's CIFAR10 does, without its download."""

    def __init__(self):
        self.images, labels = harness.cifar_arrays()
        self.labels = labels.tolist()
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(MEAN, STD, inplace=True),
            ]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.images[row])), self.labels[row]


def decode_with_torchvision(path):
    return torchvision.io.decode_image(path, mode="RGB")


def photos(job):
    if job.train:
        steps = [v2.RandomResizedCrop(CROP, antialias=True), v2.RandomHorizontalFlip()]
    else:
        steps = [v2.Resize(RESIZE, antialias=True), v2.CenterCrop(CROP)]
    loader = decode_with_torchvision
    if job.settings.decoder == "pillow":
        loader = torchvision.datasets.folder.pil_loader
        steps.append(v2.PILToTensor())
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    return torchvision.datasets.ImageFolder(job.folder, v2.Compose(steps), loader=loader)


def endless_rows(count, shuffle):
    while True:
        yield from torch.randperm(count).tolist() if shuffle else range(count)


def batches(job):
    torch.manual_seed(job.seed)
    data = Cifar() if job.recipe == "cifar" else photos(job)
    yield from DataLoader(
        data,
        batch_size=job.batch_size,
        sampler=endless_rows(len(data), job.train),
        num_workers=job.settings.workers,
        prefetch_factor=job.settings.prefetch if job.settings.workers else None,
    )


if __name__ == "__main__":
    job = harness.read_job(decoder="pillow", workers=harness.core_count(), prefetch=2)
    version = f"torch {torch.__version__} torchvision {torchvision.__version__}"
    version += f" Pillow {Image.__version__}"
    harness.measure(job, batches(job), version, burst=max(job.settings.workers, 1))
