"""Images with boxes and masks, in COCO's format."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from feedline import _core
from feedline._dataset import Dataset
from feedline._files import _class_names, _encoded
from feedline._paths import Path, absolute

__all__ = ["coco", "ssd300_anchors"]


def coco(
    images: Path,
    annotations: Path,
    *,
    masks: bool = False,
    first_label: int | None = None,
    classes: Iterable[str] | None = None,
) -> Dataset:
    """The images that the JSON file `annotations` lists, in the order of their ids.

    The fields are "image" (the bytes of a file in the folder `images`), "boxes" (left, top, right
    and bottom, in pixels), "labels", "iscrowd", "image_id", "orig_size" (height and width) and, on
    request, "masks". Image operations move the boxes and masks. No box and no image is left out.

    A label is the category's id. With a `first_label` of 0 or 1, the categories are numbered from
    there without gaps. With `classes`, label i is the category named `classes[i]`.
    """
    if first_label not in (None, 0, 1):
        raise ValueError(f"coco: first_label must be None, 0 or 1, not {first_label!r}")
    images, annotations, names = absolute(images), absolute(annotations), _class_names(classes)
    first = -1 if first_label is None else first_label
    handle = _core.coco(images, annotations, masks, first, _encoded(names))
    again = functools.partial(coco, masks=masks, first_label=first_label, classes=names)
    return Dataset(handle, (again, (images, annotations)))


def ssd300_anchors() -> NDArray[np.float32]:
    """MLPerf's 8,732 default boxes: left, top, right and bottom, as shares of the image's sides."""
    return np.frombuffer(_core.ssd300_anchors(), np.float32).reshape(-1, 4)
