"""Images with boxes and masks, in COCO's format."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from feedline import _core
from feedline._base import mistakes
from feedline._base.paths import Path, absolute
from feedline._base.storage_options import StorageOptions, with_options
from feedline._pipeline.dataset import Dataset
from feedline._sources.classes import Classes, checked, class_names, encoded

__all__ = ["coco", "ssd300_anchors"]


@mistakes.source
def coco(
    images: Path,
    annotations: Path,
    *,
    masks: bool = False,
    first_label: int | None = None,
    classes: Classes = None,
    keypoints: bool = True,
    captions: Literal["all", "random", "each"] | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A dataset in COCO's or LVIS's format, with a row for each image, ordered by id.

    `images` is the folder of the images, and `annotations` is the JSON file. Either may be a URI,
    for which `storage_options` gives an endpoint and credentials. No image and no box is left out;
    a shape with no finite `bbox` and no segmentation gets a box of zeros. The fields are:

    - "image": the file's bytes.
    - "boxes": `float32[N, 4]`, as left, top, right and bottom, in pixels.
    - "labels" and "iscrowd": `int64[N]`.
    - "image_id": int64, or text if any id is not an integer.
    - "orig_size": the height and width in the annotations.
    - "masks": `uint8[N, H, W]`, if `masks` is true.
    - "keypoints": `float32[N, K, 3]`, if the file has any and `keypoints` is true.

    By default a label is the category's id, and the dataset's `classes` has "N/A" in the gaps, or
    is None if an id is negative or above 65,535. A `first_label` of 0 or 1 numbers the categories
    from there without gaps; with 1, `__background__` comes first. Ids that are texts are numbered
    from 1. With `classes`, label i is the category named `classes[i]`. A validation or test file
    takes the labels of the training file beside it, unless `classes` is "own".

    A file of captions gives no boxes. `captions` then chooses the rows:

    - "all", the default: an image, with the list "captions".
    - "random": an image, with a "caption" that is drawn anew in each epoch. An image with none is
      an error. To use `cache` or `filter`, take "all" and choose in a later function.
    - "each": a row for each "caption". Split these rows by "image_id", or an image will be in two
      parts.
    """
    if first_label not in (None, 0, 1):
        raise ValueError(f"coco: first_label must be None, 0 or 1, not {first_label!r}")
    images, annotations = with_options((absolute(images), absolute(annotations)), storage_options)
    names = class_names(classes)
    data = Dataset._open(
        "coco",
        images=images,
        annotations=annotations,
        masks=bool(masks),
        keypoints=bool(keypoints),
        captions=captions,
        first_label=first_label,
        classes=encoded(names),
    )
    return checked(data, annotations, names, has_ids=True)


def ssd300_anchors() -> NDArray[np.float32]:
    """MLPerf's 8,732 anchors for SSD300: left, top, right and bottom, normalized to 0..1."""
    return np.frombuffer(_core.ssd300_anchors(), np.float32).reshape(-1, 4)
