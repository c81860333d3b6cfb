"""Boxes, keypoints and masks. Every operation that moves an image's pixels moves these with it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from feedline._pipeline.op import Op, effect_of
from feedline._pipeline.tree import Node
from feedline.ops._image import _filter_name

__all__ = [
    "annotate",
    "convert_bounding_box_format",
    "decode_mask",
    "hsv_jitter",
    "letterbox",
    "match_anchors",
    "mosaic",
    "pad",
    "pad_boxes",
    "pad_images",
    "random_iou_crop",
    "random_shortest_size",
    "sanitize_bounding_boxes",
]

Names = str | Sequence[str] | None
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]


def _format_name(format: str | Enum) -> str:
    """It may be one of torchvision's BoundingBoxFormat."""
    return str(getattr(format, "value", format)).lower()


def annotate(
    *,
    boxes: str | None = None,
    per_box: Names = None,
    masks: Names = None,
    mask: Names = None,
    independent: Names = None,
    image: str = "image",
    fill: int = 0,
    keypoints: str | None = None,
    points: str | None = None,
    flip_idx: Sequence[int] | None = None,
    format: BoxFormat | Enum | None = None,
    normalized: bool | None = None,
) -> Op:
    """Says which fields go with the image as it is now. `coco` and `decode_mask` do so themselves.

    `boxes` is [N, 4]: left, top, right and bottom, in pixels. `per_box` fields are [N, ...], and
    `masks` is [N, height, width]. A `mask` is [height, width], and is padded with `fill`.

    `keypoints` is [N, K, 2 or 3]: x, y and perhaps a visibility. `points` is [K, 2 or 3], for the
    image as a whole. In a mirror, keypoint i changes places with keypoint `flip_idx[i]`.

    Boxes may have another `format`, and with `normalized`, they and the keypoints are shares of the
    image's sides. They keep that form as they move.

    `independent` fields need not stay aligned with any other, whatever their names suggest: boxes
    that keep the original's coordinates, say, or a second image with random crops of its own.
    """
    per_box, independent = per_box or None, independent or None
    format = format and _format_name(format)  # type: ignore[assignment]
    return Op("annotate", **locals())


def convert_bounding_box_format(
    format: BoxFormat | Enum, *, normalized: bool = False, field: str = "image"
) -> Op:
    """Writes the boxes in another format: corners, a corner and a size, or the centre and a size.

    With `normalized`, they and the keypoints become shares of the image's sides.
    """
    name = _format_name(format)
    return Op("convert_bounding_box_format", format=name, normalized=normalized, field=field)


def pad(
    padding: int | Sequence[int],
    fill: int | Sequence[int] = 0,
    padding_mode: str = "constant",
    *,
    field: str = "image",
) -> Op:
    """Pads all sides alike, or by (x, y), or by (left, top, right, bottom)."""
    return Op("pad", **locals())


def letterbox(
    size: int | Sequence[int],
    *,
    scaleup: bool = True,
    center: bool = True,
    stride: int | None = None,
    fill: int | Sequence[int] = 114,
    interpolation: str | Enum | int = "bilinear",
    field: str = "image",
) -> Op:
    """Resizes the image to fit within `size`, keeping its shape, and pads the rest, as YOLO does.

    With `stride`, whole multiples of that are left out of the padding.
    """
    interpolation = _filter_name(interpolation)
    return Op("letterbox", **locals())


def mosaic(
    size: int,
    *,
    scale: float | Sequence[float] = (0.5, 1.5),
    translate: float = 0.1,
    p: float = 1.0,
    min_visibility: float = 0.1,
    output_size: int | Sequence[int] | None = None,
    fill: int | Sequence[int] = 114,
    interpolation: str | Enum | int = "bilinear",
    field: str = "image",
) -> Op:
    """YOLO's mosaic of the sample and three other rows, with its random scaling and shift.

    Each image gets a longer side of `size` times a factor from `scale`, and the four meet at a
    random point. A `scale` of one number is the most by which that factor differs from 1. The
    result is `size` by `size`, or `output_size`. A box is dropped if less than `min_visibility` of
    its area shows. With the chance 1 - `p`, the sample's own image is scaled and shifted alone.

    The other rows come from the dataset as it is here, so choose and split the rows first.
    """
    interpolation = _filter_name(interpolation)
    if isinstance(scale, int | float):
        scale = (max(1 - scale, 0.01), 1 + scale)
    return Op("mosaic", **locals())


def hsv_jitter(
    hue: float | Sequence[float] = 0.015,
    saturation: float | Sequence[float] = 0.7,
    value: float | Sequence[float] = 0.4,
    *,
    field: str = "image",
) -> Op:
    """YOLO's colour jitter, with its `hsv_h`, `hsv_s` and `hsv_v`.

    It turns the hue by up to `hue` of the circle, and multiplies the saturation and the value by
    1 plus or minus up to theirs. Each may also be the (least, most) of its turn or its factor.
    """
    return Op("hsv_jitter", **locals())


def decode_mask(*, field: str = "mask", image: str = "image", fill: int = 0) -> Op:
    """Decodes a file of labels, such as a palette PNG, to its raw numbers as [height, width].

    The mask then moves with the image, and is padded with `fill`. Put it before `decode_image`.
    """
    return Op("decode_mask", **locals())


def random_iou_crop(
    min_scale: float = 0.3,
    max_scale: float = 1.0,
    min_aspect_ratio: float = 0.5,
    max_aspect_ratio: float = 2.0,
    sampler_options: Sequence[float] | None = None,
    trials: int = 40,
    *,
    field: str = "image",
) -> Op:
    """SSD's crop, which overlaps a box by at least a share that is drawn from `sampler_options`.

    A box whose centre lies outside the crop becomes zeros, for `sanitize_bounding_boxes` to drop.
    """
    return Op("random_iou_crop", **locals())


def random_shortest_size(
    min_size: int | Sequence[int],
    max_size: int | None = None,
    interpolation: str | Enum | int = "bilinear",
    antialias: bool | None = True,
    *,
    field: str = "image",
) -> Op:
    """Resizes the shorter side to one of `min_size`, unless the longer would pass `max_size`."""
    interpolation = _filter_name(interpolation)
    return Op("random_shortest_size", **locals())


def sanitize_bounding_boxes(
    min_size: float = 1.0,
    min_area: float = 1.0,
    *,
    without: str | None = None,
    field: str = "image",
) -> Op:
    """Drops boxes that are too small or reach outside the image, from every per-box field.

    `without="iscrowd"` also drops those for which that field is not zero. `Loader.stats` counts
    them all as "dropped_boxes".
    """
    return Op("sanitize_bounding_boxes", **locals())


def match_anchors(
    anchors: str | ArrayLike = "ssd300",
    *,
    size: int | Sequence[int] = 300,
    threshold: float = 0.5,
    boxes: str = "boxes",
    labels: str = "labels",
) -> Op:
    """Adds SSD's targets, "anchor_boxes" and "anchor_labels", for images of `size`.

    `anchors` is [A, 4]: left, top, right and bottom, as shares of the image's sides. An anchor
    takes the box that overlaps it most, if by more than `threshold`, and each box gets its best
    anchor in any case. The others keep themselves, and the label 0. "anchor_boxes" holds centre x,
    centre y, width and height, as shares too.
    """
    if not isinstance(anchors, str):
        table = np.asarray(anchors, np.float64)
        if table.ndim != 2 or table.shape[1] != 4 or not table.size:
            raise ValueError(f"match_anchors: anchors must be [A, 4], not {list(table.shape)}")
        anchors = table.ravel()
    return Op(
        "match_anchors", size=size, threshold=threshold, boxes=boxes, labels=labels, anchors=anchors
    )


def _converts(op: Node) -> bool:
    return effect_of(op, op.arguments.get("field", ("image",))[0]) == "converts"


def pad_images(
    multiple: int = 32,
    convert: Op | None = None,
    *,
    layout: str | None = None,
    field: str = "image",
) -> Op:
    """After `batch`: pads images and masks, below and to the right, to one multiple of `multiple`.

    "image_size" holds each height and width before padding. `convert` is a `normalize` or a
    `to_tensor` to do on the way, which saves a copy of the floats. Without it, images stay as they
    are, which is "hwc" for whole numbers and "chw" for floats, unless `layout` says otherwise.
    """
    args: dict[str, Any] = {"layout": layout}
    if convert is not None:
        if not isinstance(convert, Op) or not _converts(convert._node):
            raise TypeError(f"pad_images: convert is normalize() or to_tensor(), not {convert!r}")
        if layout is not None:
            raise ValueError("pad_images: with convert, the layout is an argument of that")
        args = {name: items for name, items in convert._node.arguments.items() if name != "field"}
    return Op("pad_images", multiple=multiple, **args, field=field)


def pad_boxes(size: int | None = None) -> Op:
    """After `batch`: stacks every per-box field, with zeros up to `size` or the longest.

    "box_count" says how many boxes of each sample are real.
    """
    return Op("pad_boxes", **locals())
