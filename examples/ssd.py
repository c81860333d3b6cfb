"""The input pipeline of MLPerf's SSD, with the targets of its loss.

python examples/ssd.py coco/train2017 coco/annotations/instances_train2017.json
"""

import sys

import feedline as fl
from feedline import ops


def dataset(images, annotations, batch_size=32, match=True):
    """Without `match`, a batch lists each image's boxes and labels."""
    data = (
        fl.coco(images, annotations, first_label=1)
        .keep("image", "boxes", "labels")
        .shuffle()
        .map(
            ops.decode_image(),
            ops.random_iou_crop(),
            ops.sanitize_bounding_boxes(),
            ops.resize((300, 300)),
            ops.random_horizontal_flip(),
            ops.color_jitter(brightness=0.125, contrast=0.5, saturation=0.5, hue=0.05),
            ops.normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
        )
    )
    if match:
        data = data.map(ops.match_anchors("ssd300")).keep("image", "anchor_boxes", "anchor_labels")
    return data.batch(batch_size, drop_last=True)


if __name__ == "__main__":
    with fl.Loader(dataset(*sys.argv[1:3]), seed=0) as loader:
        for batch in loader:
            matched = (batch["anchor_labels"] > 0).sum()
            print(f"images {batch['image'].shape}, with {matched} anchors on objects")
