"""A picture of a batch."""

from __future__ import annotations

import math
import os
import struct
import zlib
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from feedline._base.values import is_tensor

_MOST_IMAGES = 64
_MOST_CLIPS, _MOST_FRAMES = 8, 8
_GAP = 2
_MOST_SHARE = 1.5  # larger coordinates are pixels
# An even number of them, so that the left and the right of a pair never share one.
_COLORS = [(255, 255, 0), (255, 0, 0), (0, 255, 0), (255, 0, 255), (0, 255, 255), (255, 128, 0)]
_USUAL_NORMALIZATIONS: list[tuple[Any, Any]] = [
    (0, 1),
    (0.5, 0.5),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]


def _png(pixels: NDArray[np.uint8]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, _ = pixels.shape
    rows = np.pad(pixels.reshape(height, width * 3), ((0, 0), (1, 0)))
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(rows.tobytes()))
        + chunk(b"IEND", b"")
    )


class Picture(np.ndarray[Any, np.dtype[np.uint8]]):
    """RGB pixels that a notebook shows as an image."""

    def _repr_png_(self) -> bytes | None:
        return _png(self) if self.ndim == 3 and self.shape[2] == 3 else None


def _as_levels(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The normalization that was used is the one whose undoing gives whole levels again."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    for mean, std in _USUAL_NORMALIZATIONS:
        levels = 255 * (values * np.float32(std) + np.float32(mean))
        if (
            levels.min() > -2
            and levels.max() < 257
            and np.abs(levels - np.rint(levels)).mean() < 0.15
        ):
            break
    else:
        low, high = values.min(axis=(0, 1, 2)), values.max(axis=(0, 1, 2))
        levels = 255 * (values - low) / np.maximum(high - low, 1e-12)
    whole: NDArray[np.uint8] = np.rint(levels).clip(0, 255).astype(np.uint8)
    return whole


def _as_array(images: Any) -> NDArray[Any]:
    if is_tensor(images):
        images = images.detach().cpu()
        images = images.float() if images.is_floating_point() else images
    return np.asarray(images)


def _spread_frames(clips: NDArray[Any]) -> NDArray[Any]:
    """[clips, frames, ...] of the first few clips, each from its first frame to its last."""
    clips = clips.reshape(-1, *clips.shape[-4:])[:_MOST_CLIPS]
    frames = clips.shape[1]
    return clips[:, np.rint(np.linspace(0, frames - 1, min(frames, _MOST_FRAMES))).astype(int)]


def _as_rgb(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim != 4 or min(array.shape[1], array.shape[3]) > 4 or not array.size:
        raise ValueError(
            f"show takes a batch of images, not the shape {array.shape}; decode and batch first"
        )
    array = array[:_MOST_IMAGES]
    if array.shape[3] > 4:
        array = array.transpose(0, 2, 3, 1)
    array = array[..., :3] if array.shape[3] >= 3 else array[..., :1].repeat(3, axis=3)
    return array if array.dtype == np.uint8 else _as_levels(array.astype(np.float32))


def _paint(image: NDArray[np.uint8], corners: Any, color: Any) -> None:
    """Fills a rectangle, as far as it lies inside the image."""
    if np.isfinite(corners).all():
        left, top, right, bottom = np.rint(corners).clip(0, max(image.shape)).astype(int)
        image[top:bottom, left:right] = color


def _numbers(values: Any) -> NDArray[np.float64]:
    """None of them, if the values are of another kind."""
    try:
        return np.array(values.tolist() if is_tensor(values) else values, np.float64)
    except (TypeError, ValueError):
        return np.zeros(0)


def _draw_boxes(image: NDArray[np.uint8], boxes: NDArray[np.float64], format: str | None) -> None:
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        return
    if boxes.max(initial=0) <= _MOST_SHARE:
        boxes, format = boxes * (image.shape[1::-1] * 2), format or "cxcywh"
    if format == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if format in ("xywh", "cxcywh"):
        boxes[:, 2:] += boxes[:, :2]
    line = max(round(max(image.shape) / 320), 1)
    for number, (left, top, right, bottom) in enumerate(boxes):
        if right > left and bottom > top:
            color = _COLORS[number % len(_COLORS)]
            _paint(image, (left, top, right, top + line), color)
            _paint(image, (left, bottom - line, right, bottom), color)
            _paint(image, (left, top, left + line, bottom), color)
            _paint(image, (right - line, top, right, bottom), color)


def _draw_keypoints(image: NDArray[np.uint8], points: NDArray[np.float64]) -> None:
    if points.ndim < 2 or points.shape[-1] not in (2, 3) or not points.size:
        return
    if points[..., :2].max() <= _MOST_SHARE:
        points[..., :2] *= image.shape[1::-1]
    reach = max(round(max(image.shape) / 200), 1)
    for each in points.reshape(-1, *points.shape[-2:]):
        for number, (x, y, *visibility) in enumerate(each):
            if visibility != [0] and (x, y) != (0, 0):
                color = _COLORS[number % len(_COLORS)]
                _paint(image, (x - reach, y - reach, x + reach, y + reach), color)


def show(
    batch: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    field: str = "image",
    boxes: str | None = "boxes",
    keypoints: str | None = "keypoints",
    format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
) -> NDArray[np.uint8]:
    """Lays out the first 64 images of a `batch` as a grid, which a notebook displays.

    With a `path`, it also saves the grid as a PNG file. The usual normalizations are undone
    exactly: 0..1, -1..1 and ImageNet's. Other values are stretched to the full range, channel by
    channel. NaN and infinities are shown as 0 would be.

    `field` names the images. A batch with no "image" shows its "video": the first 8 clips get a row
    each, with up to 8 frames.

    The fields named by `boxes` and `keypoints` are drawn, if the batch has them. Each keypoint's
    number has a colour. Without a `format`, boxes in pixels are taken as "xyxy", and boxes in
    fractions of the image as "cxcywh".
    """
    if format not in (None, "xyxy", "xywh", "cxcywh"):
        raise ValueError(f"show: format is 'xyxy', 'xywh' or 'cxcywh', not {format!r}")
    fields = batch if isinstance(batch, Mapping) else {}
    if isinstance(batch, Mapping):
        batch = batch[
            "video" if field == "image" and field not in batch and "video" in batch else field
        ]
    elif isinstance(batch, tuple | list):
        batch = batch[0]
    array, columns = _as_array(batch), 0
    if array.ndim in (5, 6) and array.size:
        clips, fields = _spread_frames(array), {}
        array, columns = clips.reshape(-1, *clips.shape[2:]), clips.shape[1]
    images = _as_rgb(array)
    count, height, width, _ = images.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    grid = np.full(
        (rows * (height + _GAP) - _GAP, columns * (width + _GAP) - _GAP, 3), 255, np.uint8
    )
    for index, image in enumerate(images):
        top, left = index // columns * (height + _GAP), index % columns * (width + _GAP)
        cell = grid[top : top + height, left : left + width]
        cell[:] = image
        if boxes in fields:
            _draw_boxes(cell, _numbers(fields[boxes][index]), format)
        if keypoints in fields:
            _draw_keypoints(cell, _numbers(fields[keypoints][index]))
    if path is not None:
        with open(path, "wb") as file:
            file.write(_png(grid))
    return grid.view(Picture)
