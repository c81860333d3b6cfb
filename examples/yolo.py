"""YOLO's input pipelines: mosaics for training, and letterboxes for validation.

python examples/yolo.py data.yaml
"""

import sys

import feedline as fl
from feedline import ops


def dataset(path, batch_size=16, size=640, mosaic=1.0):
    """Images stay uint8, for the device to convert. For the last epochs, pass mosaic=0."""
    return (
        fl.yolo(path, "train")
        .keep("image", "boxes", "labels")
        .shuffle()
        .map(
            ops.decode_image(),
            ops.mosaic(size, scale=0.5, translate=0.1, p=mosaic),
            ops.sanitize_bounding_boxes(min_size=2),
            ops.hsv_jitter(0.015, 0.7, 0.4),
            ops.random_horizontal_flip(),
            ops.convert_bounding_box_format("cxcywh", normalized=True),
        )
        .batch(batch_size, drop_last=True)
        .map(ops.pad_boxes())
    )


def validation(path, batch_size=16, size=640):
    data = fl.yolo(path, "val").map(ops.decode_image(), ops.letterbox(size, scaleup=False))
    return data.batch(batch_size)


if __name__ == "__main__":
    with fl.Loader(dataset(sys.argv[1]), seed=0) as loader:
        for batch in loader:
            print(f"images {batch['image'].shape}, with {batch['box_count'].sum()} boxes")
    with fl.Loader(validation(sys.argv[1])) as loader:
        for batch in loader:
            print(f"images {batch['image'].shape}, from sizes {batch['orig_size'].tolist()}")
