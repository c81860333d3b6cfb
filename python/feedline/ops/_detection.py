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
    """Says which fields move with the field `image`, as `coco`, `yolo` and `decode_mask` do.

    These arguments name fields, which must match the image as it is at this point:

    - `boxes`: `[N, 4]`.
    - `per_box`: `[N, ...]`, such as labels. They lose an entry when a box is dropped.
    - `masks`: `[N, height, width]`, one for each box.
    - `mask`: `[height, width]`, for the whole image. It is padded with `fill`.
    - `keypoints`: `[N, K, 2 or 3]`, as x, y and an optional visibility.
    - `points`: `[K, 2 or 3]`, for the whole image.
    - `independent`: fields with no role yet, which need not stay aligned with any other, whatever
      their names suggest. Examples are boxes that keep their original coordinates, or a second
      image with its own random crops.

    `format` is that of the boxes: "xyxy" (the default), "xywh" or "cxcywh". With `normalized`,
    boxes and keypoints are fractions of the image's sides instead of pixels. They keep that form as
    they move. In a flip, keypoint i changes places with keypoint `flip_idx[i]`.
    """
    per_box, independent = per_box or None, independent or None
    format = format and _format_name(format)  # type: ignore[assignment]
    return Op("annotate", **locals())


def convert_bounding_box_format(
    format: BoxFormat | Enum, *, normalized: bool = False, field: str = "image"
) -> Op:
    """Converts the boxes of the image in `field` to `format`: "xyxy", "xywh" or "cxcywh".

    With `normalized`, boxes and keypoints become fractions of the image's sides. It may come
    straight after `normalize`, but no later.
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
    """Pads the image in `field`, as torchvision's `Pad` does.

    `padding` is one number for all sides, (x, y), or (left, top, right, bottom), and cannot be
    negative. `padding_mode` is "constant", "edge", "reflect" or "symmetric". `fill` is the colour
    of constant padding.
    """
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
    """Resizes the image in `field` to fit within `size`, and pads the rest, as YOLO does.

    The image keeps its aspect ratio. With `scaleup=False` it is never enlarged, and with
    `center=False` it is padded only below and to the right. With `stride`, whole multiples of that
    are left out of the padding. `fill` is the padding's colour, and `interpolation` is as in
    `resize`.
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
    """YOLO's mosaic: joins the image in `field` with those of three other rows.

    Each image gets a longer side of `size`, and their corners meet at a random point in the middle
    half of a canvas twice that size. The canvas is scaled by a factor from the range `scale`, where
    one number s means 1 - s to 1 + s. It is shifted by up to the fraction `translate`. The result
    is `size` by `size`, or `output_size`. `fill` is the colour of empty areas. Each image is
    resized only once, with `interpolation` and antialiasing.

    A box is dropped if less than `min_visibility` of its area shows. Fields that do not move with
    the image, such as "image_id", are those of the sample's own row.

    `p` is the probability of a mosaic. Otherwise the sample's own image is scaled and shifted
    alone, so `p=0` gives the last epochs of YOLO's recipe. For rotation or shear, follow
    `mosaic(640, output_size=1280, translate=0)` with `random_affine` and `center_crop(640)`.

    The other rows are drawn from the dataset as it is at this point, with any weights that it has,
    and go through the earlier transforms. So `select`, `split`, `filter` and weights of zero must
    come first. Use `fl.Loader`: a PyTorch-style `DataLoader` is refused, because its `Subset` or
    sampler would let validation images into the mosaics. If one of the other rows is bad, so is the
    sample.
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
    """YOLO's colour jitter of the image in `field`, with its `hsv_h`, `hsv_s` and `hsv_v`.

    It rotates the hue by up to the fraction `hue` of the circle. It multiplies the saturation and
    the value by 1 plus or minus up to `saturation` and `value`. Each argument may also be a range
    (min, max), with factors up to 4.

    The result is within one level of exact HSV, and so within a few of OpenCV's 8-bit tables.
    """
    return Op("hsv_jitter", **locals())


def decode_mask(*, field: str = "mask", image: str = "image", fill: int = 0) -> Op:
    """Decodes the file of labels in `field` to its raw numbers, as `[height, width]`.

    The numbers are a palette PNG's indices or a grey image's levels: uint8, or uint16 for 16 bits.
    A JPEG is refused, because its compression invents labels. So are a file with colour channels,
    and a mask whose size differs from its image's.

    The mask then moves with the field `image`, and is padded with `fill`. It follows its own EXIF
    orientation whenever the image does. Put it before `decode_image`, which then stays fused with
    the operations after it. It is refused once another operation has changed an image.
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
    """SSD's random crop of the image in `field`, as torchvision's `RandomIoUCrop`.

    Each side of the crop is `min_scale` to `max_scale` of the image's, and its aspect ratio is
    `min_aspect_ratio` to `max_aspect_ratio`. Its IoU with some box must reach a threshold that is
    drawn from `sampler_options`: by default 0, 0.1, 0.3, 0.5, 0.7, 0.9, or 1 for no crop. Each
    threshold gets `trials` tries. The image stays whole if it has no box, or after 100 thresholds.

    A box whose centre lies outside the crop becomes zeros, so follow this with
    `sanitize_bounding_boxes`.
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
    """Resizes the shorter side of the image in `field` to a random one of `min_size`.

    The longer side is kept within `max_size`. `interpolation` and `antialias` are as in `resize`.
    """
    interpolation = _filter_name(interpolation)
    return Op("random_shortest_size", **locals())


def sanitize_bounding_boxes(
    min_size: float = 1.0,
    min_area: float = 1.0,
    *,
    without: str | None = None,
    field: str = "image",
) -> Op:
    """Drops bad boxes of the image in `field`, with their labels, masks and keypoints.

    A box is dropped if a side is under `min_size`, if its area is under `min_area`, or if it
    reaches 0.1 pixels or more outside the image; less is clipped. `without` names a field, such as
    "iscrowd", and also drops the boxes for which it is not zero.

    `Loader.stats` counts them as "dropped_boxes". This may come straight after `normalize`, but no
    later.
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
    """Adds MLPerf's SSD targets, from the fields `boxes` and `labels`, for images of `size`.

    `anchors` is "ssd300" or `[A, 4]`: left, top, right and bottom, normalized to 0..1. The boxes
    must be corners in pixels. An anchor takes the box with the highest IoU, if that is above
    `threshold`. Each box also gets its best anchor, if it overlaps any. Other anchors keep their
    own coordinates and the label 0, so no box may have that label.

    "anchor_boxes" is `float32[A, 4]`: centre x, centre y, width and height, normalized.
    "anchor_labels" is `int64[A]`. They cannot move with the image, so no crop, flip, warp,
    sanitizing, `views`, `mixup` or `cutmix` may follow.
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
    """After `batch`: pads the images in `field`, and their masks, to one size.

    The padding goes below and to the right, up to a `multiple`. The new field "image_size" holds
    each height and width before padding.

    `convert` is a `normalize` or a `to_tensor` operation to apply on the way. The result equals
    converting first and padding with zeros, and saves a copy of the floats. Without it, integers
    are taken as "hwc" and floats as "chw", unless `layout` says otherwise.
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
    """After `batch`: stacks the boxes and every per-box field, padded with zeros.

    They are padded to the greatest count in the batch, or to `size`; more boxes than `size` is an
    error. The new field "box_count" says how many of each sample's boxes are real. With masks, put
    it after `pad_images`.
    """
    return Op("pad_boxes", **locals())
