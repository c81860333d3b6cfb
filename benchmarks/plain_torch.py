"""ResNet-50 and its training input, for a machine that has PyTorch and no torchvision."""

import math
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

MEAN = torch.tensor((0.485, 0.456, 0.406)).view(3, 1, 1)
STD = torch.tensor((0.229, 0.224, 0.225)).view(3, 1, 1)


def convolution(inputs, outputs, side, stride=1):
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            convolution(width, 4 * width, 1),
        )
        is_same = inputs == 4 * width
        self.shortcut = nn.Identity() if is_same else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet50(classes):
    """Version 1.5, which has its strides in the 3 x 3 convolutions."""
    layers = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def random_box(width, height):
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(-1, 1) * math.log(4 / 3))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            x, y = random.randint(0, width - across), random.randint(0, height - down)
            return x, y, x + across, y + down
    return 0, 0, width, height


class TrainingPhotos(torch.utils.data.Dataset):
    """An image folder with a random resized crop, a flip and normalising, by Pillow."""

    def __init__(self, folder):
        classes = enumerate(sorted(Path(folder).iterdir()))
        self.files = [(str(path), label) for label, each in classes for path in each.iterdir()]

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        path, label = self.files[row]
        with Image.open(path) as file:
            image = file.convert("RGB")
        image = image.crop(random_box(*image.size)).resize((224, 224), Image.BILINEAR)
        if random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().sub_(255 * MEAN).div_(255 * STD), label
