"""Small COCO datasets for tests."""

import json

import numpy as np
from PIL import Image

CATEGORIES = [{"id": 7, "name": "cat"}, {"id": 2, "name": "dog"}, {"id": 9, "name": "émeu"}]


def polygon(rng, width, height):
    """Points near one another, some of them outside the image, with two decimals or none."""
    center = rng.uniform(0, 1, 2) * (width, height)
    points = center + rng.normal(0, rng.choice([1, 6, 30]), (rng.integers(3, 9), 2))
    return points.round(rng.choice([0, 1, 2])).ravel().tolist()


def document(sizes, seed=0, most_boxes=5):
    """Image 1 has no boxes. Ids have gaps, and nothing is in their order."""
    rng = np.random.default_rng(seed)
    images, annotations = [], []
    for index, (width, height) in enumerate(sizes):
        image_id = 10 + 3 * index
        images.append(
            {"id": image_id, "file_name": f"{index}.jpg", "width": width, "height": height}
        )
        for _ in range(0 if index == 1 else rng.integers(1, most_boxes + 1)):
            corner = rng.uniform(0, 0.7, 2) * (width, height)
            sides = rng.uniform(0.1, 1, 2) * ((width, height) - corner)
            annotations.append(
                {
                    "segmentation": [
                        polygon(rng, width, height) for _ in range(rng.integers(1, 4))
                    ],
                    "iscrowd": int(rng.random() < 0.2),
                    "image_id": image_id,
                    "bbox": [*corner.round(2).tolist(), *(sides - 0.01).round(2).tolist()],
                    "category_id": CATEGORIES[rng.integers(3)]["id"],
                    "id": 1000 - len(annotations),
                }
            )
    rng.shuffle(annotations)
    return {"images": images[::-1], "annotations": annotations, "categories": CATEGORIES}


def write(folder, content, with_images=True):
    """Gives the two arguments of coco()."""
    rng = np.random.default_rng(0)
    for image in content["images"] if with_images else ():
        pixels = rng.integers(0, 256, (image["height"], image["width"], 3), np.uint8)
        Image.fromarray(pixels).save(folder / image["file_name"])
    (folder / "instances.json").write_text(json.dumps(content))
    return folder, folder / "instances.json"
