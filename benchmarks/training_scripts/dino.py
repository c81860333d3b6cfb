"""DINOv2's multi-crop: two global and eight local views, with torchvision's jitter and blur."""

from torch.utils.data import Subset
from torchvision import datasets, transforms

from training_scripts import IMAGENET


def view(size, area, blur_chance):
    bicubic = transforms.InterpolationMode.BICUBIC
    jitter = transforms.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1)
    blur = transforms.GaussianBlur(kernel_size=9, sigma=(0.1, 2.0))
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(size, area, interpolation=bicubic),
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([jitter], 0.8),
            transforms.RandomGrayscale(0.2),
            transforms.RandomApply([blur], blur_chance),
            transforms.ToTensor(),
            transforms.Normalize(**IMAGENET),
        ]
    )


class GlobalAndLocalViews:
    def __init__(self, local_count=8):
        self.first, self.second = view(224, (0.32, 1.0), 1.0), view(224, (0.32, 1.0), 0.1)
        self.local, self.local_count = view(96, (0.05, 0.32), 0.5), local_count

    def __call__(self, photo):
        views = [self.first(photo), self.second(photo)]
        views.extend(self.local(photo) for _ in range(self.local_count))
        return views


def make(inputs):
    dataset = datasets.ImageFolder(inputs.image_folder, GlobalAndLocalViews())
    # A sample is ten images, so a few make an epoch as long as the other scripts'.
    few = Subset(dataset, range(min(len(dataset), 4 * inputs.batch_size)))
    return few, {"batch_size": inputs.batch_size // 2, "shuffle": True}
