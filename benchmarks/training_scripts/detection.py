"""torchvision's detection reference: CocoDetection, SSD's augmentation, and ragged batches."""

import torch
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2


def columns(samples):
    return tuple(zip(*samples, strict=True))


def make(inputs):
    steps = [
        v2.ToImage(),
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(fill=0, side_range=(1.0, 2.0)),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
        v2.ToDtype(torch.float32, scale=True),
    ]
    coco = CocoDetection(inputs.coco_images, inputs.coco_annotations, transforms=v2.Compose(steps))
    with_objects = [row for row, name in enumerate(coco.ids) if coco.coco.imgToAnns[name]]
    dataset = torch.utils.data.Subset(wrap_dataset_for_transforms_v2(coco), with_objects)
    return dataset, {"batch_size": 4, "shuffle": True, "collate_fn": columns}
