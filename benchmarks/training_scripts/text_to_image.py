"""Diffusers' DreamBooth: EXIF orientation, a Lanczos resize and a random crop at 512 pixels."""

import torch
from PIL import Image, ImageOps
from torchvision import transforms

RESOLUTION = 512


class InstanceImages(torch.utils.data.Dataset):
    def __init__(self, samples):
        self.samples = samples
        self.prepare = transforms.Compose(
            [
                transforms.Resize(RESOLUTION, transforms.InterpolationMode.LANCZOS),
                transforms.RandomCrop(RESOLUTION),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.5], [0.5]),
            ]
        )

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        photo = ImageOps.exif_transpose(Image.open(path))
        if photo.mode != "RGB":
            photo = photo.convert("RGB")
        return {"image": self.prepare(photo), "prompt_ids": torch.full((1, 77), label)}


def collate(examples):
    images = torch.stack([example["image"] for example in examples])
    return {
        "pixel_values": images.to(memory_format=torch.contiguous_format).float(),
        "input_ids": torch.cat([example["prompt_ids"] for example in examples]),
    }


def make(inputs):
    options = {"batch_size": max(inputs.batch_size // 4, 1), "shuffle": True, "collate_fn": collate}
    return InstanceImages(inputs.photos()), options
