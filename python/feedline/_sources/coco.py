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
    """The images that the JSON file `annotations` lists, in the order of their ids.

    The fields are "image" (the bytes of a file in the folder `images`), "boxes" (left, top, right
    and bottom, in pixels), "labels", "iscrowd", "image_id", "orig_size" (height and width) and, on
    request, "masks". If the file has keypoints, "keypoints" holds them, unless that argument is
    false. Image operations move all these. No box and no image is left out. LVIS's files work too.

    A file of captions gives no boxes, but the list "captions". Or it gives one "caption", at
    "random" or in a row for "each".

    A label is the category's id. With a `first_label` of 0 or 1, the categories are numbered from
    there without gaps. With `classes`, label i is the category named `classes[i]`. A validation
    or test file follows the training file beside it, by name, unless `classes` is "own".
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
    """MLPerf's 8,732 default boxes: left, top, right and bottom, as shares of the image's sides."""
    return np.frombuffer(_core.ssd300_anchors(), np.float32).reshape(-1, 4)
