"""DeepLab's pairs: a photo and a palette PNG, scaled, padded, cropped and flipped together."""

import random

import numpy as np
import torch
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from torchvision.transforms import functional

from training_scripts import IMAGENET

BASE, CROP, IGNORED = 520, 480, 255


def write_masks(inputs):
    """Paints COCO's objects with their categories, in PNG files like Pascal VOC's."""
    coco, pairs = COCO(inputs.coco_annotations), []
    for number, image in coco.imgs.items():
        path = inputs.scratch / f"mask-{number}.png"
        pairs.append((inputs.coco_images / image["file_name"], path))
        if not path.exists():
            classes = np.zeros((image["height"], image["width"]), np.uint8)
            for annotation in coco.imgToAnns[number]:
                classes[coco.annToMask(annotation) > 0] = annotation["category_id"]
            mask = Image.fromarray(classes)
            mask.putpalette(random.Random(0).randbytes(768))
            mask.save(path)
    return pairs


class Pairs(torch.utils.data.Dataset):
    def __init__(self, pairs):
        self.pairs = pairs

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        photo, mask = map(Image.open, self.pairs[index])
        ratio = random.randint(BASE // 2, BASE * 2) / min(photo.size)
        width, height = int(photo.width * ratio), int(photo.height * ratio)
        photo = photo.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
        mask = mask.resize((width, height), Image.Resampling.NEAREST)
        if min(width, height) < CROP:
            border = (0, 0, max(CROP - width, 0), max(CROP - height, 0))
            photo, mask = ImageOps.expand(photo, border, 0), ImageOps.expand(mask, border, IGNORED)
        left, top = random.randint(0, photo.width - CROP), random.randint(0, photo.height - CROP)
        box = (left, top, left + CROP, top + CROP)
        photo, mask = photo.crop(box), mask.crop(box)
        if random.random() < 0.5:
            photo, mask = ImageOps.mirror(photo), ImageOps.mirror(mask)
        image = functional.normalize(functional.to_tensor(photo), **IMAGENET)
        return image, torch.from_numpy(np.array(mask)).long()


def make(inputs):
    return Pairs(write_masks(inputs)), {"batch_size": 4, "shuffle": True}
