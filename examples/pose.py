"""Mosaics of people with their keypoints, from COCO's file or YOLO's, and a picture of a batch.

python examples/pose.py batch.png coco/train2017 coco/annotations/person_keypoints_train2017.json
python examples/pose.py batch.png coco-pose.yaml
"""

import sys

import feedline as fl
from feedline import ops


def dataset(*paths, batch_size=16, size=640):
    """Each source knows its left and right: COCO by the keypoints' names, YOLO by flip_idx."""
    source = fl.yolo(*paths) if len(paths) == 1 else fl.coco(*paths, first_label=0)
    return (
        source.filter(lambda sample: sample["keypoints"][..., 2].any())
        .shuffle()
        .map(
            ops.decode_image(),
            ops.mosaic(size),
            ops.sanitize_bounding_boxes(min_size=2, without="iscrowd"),
            ops.hsv_jitter(),
            ops.random_horizontal_flip(),
            ops.to_tensor(),
        )
        .keep("image", "boxes", "labels", "keypoints")
        .batch(batch_size)
        .map(ops.pad_boxes())
    )


if __name__ == "__main__":
    with fl.Loader(dataset(*sys.argv[2:]), seed=0) as loader:
        fl.show(loader.peek(), sys.argv[1])
        for batch in loader:
            seen = (batch["keypoints"][..., 2] > 0).sum()
            print(f"keypoints {batch['keypoints'].shape}, of which {seen} are in their images")
