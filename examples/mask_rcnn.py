"""Trains torchvision's Mask R-CNN from scratch, for a few steps.

python examples/mask_rcnn.py coco/train2017 coco/annotations/instances_train2017.json
"""

import itertools
import sys

import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn

import feedline as fl
from feedline import ops

NORMALIZE = ops.normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def dataset(images, annotations, batch_size=2, min_size=800, max_size=1333):
    return (
        fl.coco(images, annotations, masks=True, first_label=1)
        .shuffle()
        .map(
            ops.decode_image(),
            ops.resize(min_size, max_size=max_size),
            ops.random_horizontal_flip(),
            ops.sanitize_bounding_boxes(without="iscrowd"),
        )
        .batch(batch_size, group_by="aspect_ratio")
        .map(ops.pad_images(32, NORMALIZE))
    )


def build_model(class_count, **options):
    """The model is told to leave images as they come, since they are resized and normalized."""
    return maskrcnn_resnet50_fpn(
        weights_backbone=None,
        num_classes=class_count,
        image_mean=(0, 0, 0),
        image_std=(1, 1, 1),
        _skip_resize=True,
        **options,
    )


def losses(model, batch):
    targets = [
        {"boxes": boxes, "labels": labels, "masks": masks}
        for boxes, labels, masks in zip(
            batch["boxes"], batch["labels"], batch["masks"], strict=True
        )
    ]
    return model(list(batch["image"]), targets)


if __name__ == "__main__":
    data = dataset(*sys.argv[1:3])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = build_model(len(data.classes)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    with fl.Loader(data, seed=0, output="torch", device=device) as loader:
        for batch in itertools.islice(loader, 3):
            loss = sum(losses(model, batch).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"images {tuple(batch['image'].shape)}, loss {loss.item():.2f}")
