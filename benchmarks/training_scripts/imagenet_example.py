"""PyTorch's ImageNet example: ImageFolder and four of torchvision's transforms."""

from torchvision import datasets, transforms

from training_scripts import IMAGENET


def make(inputs):
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(**IMAGENET),
    ]
    dataset = datasets.ImageFolder(inputs.image_folder, transforms.Compose(steps))
    return dataset, {"batch_size": inputs.batch_size, "shuffle": True}
