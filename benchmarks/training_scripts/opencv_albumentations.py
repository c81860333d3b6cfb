"""A competition notebook: a DataFrame of files, cv2.imread() and albumentations."""

import albumentations
import cv2
import pandas
import torch
from albumentations.pytorch import ToTensorV2


class FrameDataset(torch.utils.data.Dataset):
    def __init__(self, frame, augment):
        self.frame, self.augment = frame, augment

    def __len__(self):
        return len(self.frame)

    def __getitem__(self, index):
        record = self.frame.iloc[index]
        pixels = cv2.imread(record["path"])
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        return self.augment(image=pixels)["image"], torch.tensor(record["target"])


def seed_worker(_number):
    """Compose has generators of its own. Without this, all workers would draw the same numbers."""
    worker = torch.utils.data.get_worker_info()
    worker.dataset.augment.set_random_seed(worker.seed % 2**32)


def make(inputs):
    steps = [
        albumentations.RandomResizedCrop((224, 224)),
        albumentations.Transpose(p=0.5),
        albumentations.HorizontalFlip(p=0.5),
        albumentations.Affine(rotate=(-20, 20), p=0.5),
        albumentations.HueSaturationValue(p=0.5),
        albumentations.RandomBrightnessContrast(p=0.5),
        albumentations.CoarseDropout(p=0.5),
        albumentations.Normalize(),
        ToTensorV2(),
    ]
    frame = pandas.DataFrame(inputs.photos(), columns=["path", "target"])
    dataset = FrameDataset(frame, albumentations.Compose(steps))
    return dataset, {
        "batch_size": inputs.batch_size,
        "shuffle": True,
        "worker_init_fn": seed_worker,
    }
