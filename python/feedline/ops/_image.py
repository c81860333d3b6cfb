"""Decoding, cropping, resizing and converting images."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any, Literal

import numpy as np

from feedline._pipeline.op import Op

__all__ = [
    "center_crop",
    "decode_depth",
    "decode_image",
    "normalize",
    "random_crop",
    "random_horizontal_flip",
    "random_resized_crop",
    "random_rotate90",
    "random_vertical_flip",
    "record_crop",
    "resize",
    "resize_to_bucket",
    "to_tensor",
]

_PILLOW_FILTERS: dict[object, str] = dict(
    enumerate(["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"])
)


def _filter_name(interpolation: str | Enum | int) -> str:
    value = interpolation.value if isinstance(interpolation, Enum) else interpolation
    # Pillow's nearest is what torchvision calls exact.
    return _PILLOW_FILTERS.get(value, str(value)).removesuffix("-exact")


def _dtype_name(dtype: Any) -> str:
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def decode_image(
    mode: str | Enum = "rgb",
    *,
    field: str | Sequence[str] = "image",
    into: str = "image",
    apply_exif_orientation: bool = False,
    entry_points: bool = True,
    dct_scaling: bool = False,
) -> Op:
    """Decodes an image file to Pillow's pixels, in the field `into`. It overwrites no other field.

    `mode` is "rgb", "gray" or "unchanged". `field` may list alternatives; the encoded bytes are
    dropped. `entry_points=False` keeps entry points out of the cache folder, which costs speed
    and changes no pixel. `dct_scaling=True` decodes a large JPEG at a half, a quarter or an eighth
    of its size when a resize follows, which is an approximation.
    """
    return Op(
        "decode_image",
        mode=mode.name.lower() if isinstance(mode, Enum) else mode,
        field=field,
        into=None if into == "image" else into,
        apply_exif_orientation=apply_exif_orientation,
        entry_points=entry_points,
        dct_scaling=dct_scaling,
    )


def decode_depth(field: str = "depth", *, image: str = "image", stride: int = 1) -> Op:
    """Decodes a depth map, which then moves with `image` and is never blended or recoloured.

    It keeps the file's type, such as `uint16`, and an array is taken as it is. It may have any
    resolution, and comes out with the image's height and width, divided by `stride`.
    """
    return Op("decode_depth", **locals())


def resize(
    size: int | Sequence[int] | None,
    interpolation: str | Enum | int = "bilinear",
    max_size: int | None = None,
    antialias: bool | None = True,
    *,
    field: str = "image",
) -> Op:
    """Resizes the shorter side to `size`, or the image to `size = (height, width)`."""
    interpolation = _filter_name(interpolation)
    return Op("resize", **locals())


def resize_to_bucket(
    sizes: int | Sequence[Sequence[int]],
    interpolation: str | Enum | int = "lanczos",
    *,
    crop: Literal["center", "random"] = "center",
    multiple: int | None = None,
    min_size: int | None = None,
    max_size: int | None = None,
    field: str = "image",
) -> Op:
    """Resizes the image to cover the bucket with the nearest aspect ratio, and crops it to that.

    `sizes` lists each bucket's (height, width). Or it is a resolution, for buckets of about that
    square's area, whose sides are multiples of `multiple` (64) from `min_size` (half of it) to
    `max_size` (twice it). `batch(size, group_by="aspect_ratio")` fills each batch from one bucket.
    """
    given = np.asarray(sizes, dtype=object)
    if given.ndim and given.shape[1:] != (2,):
        raise ValueError(
            "resize_to_bucket: sizes is a resolution such as 512, or a list of (height, width) "
            f"such as [(512, 512), (448, 576)], not {sizes!r}"
        )
    return Op(
        "resize_to_bucket",
        **{"sizes" if given.ndim else "resolution": given.ravel()},
        interpolation=_filter_name(interpolation),
        crop=crop,
        multiple=multiple,
        min_size=min_size,
        max_size=max_size,
        field=field,
    )


def record_crop(*, field: str = "image") -> Op:
    """Adds "original_size", "crop_top_left" and "target_size", as SDXL is conditioned on them.

    Each is `int64[2]`, with the vertical number first. The corner is in the whole image as it was
    resized and flipped, so this comes after the last resize, crop and flip.
    """
    return Op("record_crop", **locals())


def center_crop(size: int | Sequence[int], *, field: str = "image") -> Op:
    """Cuts out the centre. A smaller image is padded with zeros."""
    return Op("center_crop", **locals())


def random_crop(
    size: int | Sequence[int],
    padding: int | Sequence[int] | None = None,
    pad_if_needed: bool = False,
    fill: int | Sequence[int] = 0,
    padding_mode: str = "constant",
    *,
    field: str = "image",
) -> Op:
    """Pads, and cuts out a rectangle at a random place.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    `padding_mode` is "constant", "edge", "reflect" or "symmetric".
    """
    return Op("random_crop", **locals())


def random_resized_crop(
    size: int | Sequence[int],
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    interpolation: str | Enum | int = "bilinear",
    antialias: bool | None = True,
    *,
    field: str = "image",
) -> Op:
    """Resizes a random crop with a share `scale` of the area and a width to height `ratio`."""
    interpolation = _filter_name(interpolation)
    return Op("random_resized_crop", **locals())


def random_horizontal_flip(p: float = 0.5, *, field: str = "image") -> Op:
    """Mirrors the image with probability `p`."""
    return Op("random_horizontal_flip", **locals())


def random_vertical_flip(p: float = 0.5, *, field: str = "image") -> Op:
    """Turns the image upside down, as in a mirror, with probability `p`."""
    return Op("random_vertical_flip", **locals())


def random_rotate90(*, field: str = "image") -> Op:
    """Turns the image by 0, 90, 180 or 270 degrees, each as likely."""
    return Op("random_rotate90", **locals())


def to_tensor(dtype: Any = "float32", layout: str = "chw", *, field: str = "image") -> Op:
    """Scales the pixels to 0..1. The arguments are as for `normalize`."""
    return Op("to_tensor", dtype=_dtype_name(dtype), layout=layout, field=field)


def normalize(
    mean: float | Sequence[float],
    std: float | Sequence[float],
    dtype: Any = "float32",
    layout: str = "chw",
    *,
    field: str = "image",
) -> Op:
    """Computes `(pixel / 255 - mean) / std`, so no `to_tensor` comes before it.

    `dtype` is "float32", "float16" or "bfloat16", and `layout` is "chw" or "hwc".
    """
    return Op("normalize", mean=mean, std=std, dtype=_dtype_name(dtype), layout=layout, field=field)
