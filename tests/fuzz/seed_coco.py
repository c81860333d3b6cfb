"""Writes seeds for fuzz_coco into the folder that is given."""

import json
import sys
from pathlib import Path

SHAPES = [
    [[0.5, 1, 3.2, 0, 2, 7], [-4, 1, 9, 9, 1, 2]],
    {"size": [6, 4], "counts": [3, 9, 12]},
    {"counts": "39<", "size": [6, 4]},
    None,
]

for number, shape in enumerate(SHAPES):
    box = {"image_id": 3, "category_id": 7, "bbox": [1, 2, 2.5, 3], "segmentation": shape}
    content = {
        "annotations": [box | {"id": 1, "iscrowd": 1}, box | {"id": "a", "image_id": "b"}],
        "images": [{"id": i, "file_name": "a.png", "width": 4, "height": 6} for i in ("3", "b")],
        "categories": [{"id": 7, "name": "cat", "skeleton": [[1, 2]]}],
    }
    (Path(sys.argv[1]) / f"{number}.json").write_text(json.dumps(content))

image = {"id": 3, "coco_url": "http://host/train/a.png", "width": 4, "height": 6}
person = {"image_id": 3, "category_id": 7, "bbox": [1, 2, 2, 3], "keypoints": [1, 2, 2, 0, 0, 0]}
for name, annotation in {"keypoints": person, "captions": {"image_id": 3, "caption": "a"}}.items():
    categories = [{"id": 7, "name": "cat", "keypoints": ["left_ear", "right_ear"]}]
    content = {"images": [image], "annotations": [annotation], "categories": categories}
    (Path(sys.argv[1]) / f"{name}.json").write_text(json.dumps(content))
