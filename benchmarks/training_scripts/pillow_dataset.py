"""A hand-written dataset, as in PyTorch's tutorial: Image.open() and torchvision's transforms."""

from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms

from training_scripts import IMAGENET


class LabelledImages(Dataset):
    def __init__(self, samples):
        self.samples = samples
        self.augment = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(**IMAGENET),
            ]
        )

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        return self.augment(Image.open(path).convert("RGB")), label


def make(inputs):
    return LabelledImages(inputs.photos()), {"batch_size": inputs.batch_size, "shuffle": True}
