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
    """Decodes an image file to Pillow's pixels, as `[height, width, channels]`.

    `field` has the file's bytes, which are dropped. It may list several alternative names. The
    pixels go to the field `into`, which must be that field or a new one.

    `mode` is "rgb" or "gray", which equal Pillow's `convert("RGB")` and `convert("L")`, and drop
    alpha without blending. Or it is "unchanged", for the file's own channels. A palette image then
    gives its indices, a CMYK JPEG gives CMYK, and 16-bit or 32-bit grey gives `uint16`, `int32` or
    `float32`. Grey of under 8 bits is scaled to 0..255, and 16-bit colour gives its high bytes. No
    mode applies a colour profile or gamma.

    `apply_exif_orientation` turns the image as `ImageOps.exif_transpose` does, by its EXIF data or
    else its XMP. `decode_mask` and `decode_depth` then apply their own files' orientation too.
    Unreadable metadata leaves the image as it is stored. Some images are turned in any case: a
    TIFF, as Pillow does; a Hugging Face struct of "bytes" and "path", as `datasets` does; and the
    photos of `fl.yolo`.

    `entry_points` keeps a small record of each file in the cache folder, with which later epochs
    decode only the part that a crop needs. It changes the speed, and no pixel.

    `dct_scaling` decodes a JPEG at a half, a quarter or an eighth of its size, where that leaves
    the next resize at least twice the pixels that it gives, each way. The result is an
    approximation.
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
    """Decodes the depth map in `field`, which then moves with the photo in the field `image`.

    Put it before the photo's operations. It takes an array, or a file with one channel, such as a
    16-bit PNG or a TIFF of floats, and keeps its type. Each result is the map's nearest value, or 0
    in padding. Values are never blended, recoloured, rescaled or negated, so it does not suit
    disparity or optical flow.

    The map covers the whole photo, at any resolution. One with another aspect ratio is a bad
    sample. After any operation on the photo, it has the photo's height and width, divided by
    `stride`. So `stride=4` keeps the resolution of a map with a quarter of the photo's sides, and
    crops inside `together(transforms, fields=["image"], scales=[4])` then lie on its grid.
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
    """Resizes the shorter side of the image in `field` to `size`, or both to `(height, width)`.

    `max_size` limits the longer side. `interpolation` is "nearest", "bilinear", "bicubic",
    "lanczos", "box" or "hamming", or a constant of torchvision or Pillow. As in Pillow, every
    filter but nearest antialiases, so `antialias=False` is refused.
    """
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
    """Resizes the image in `field` to cover the bucket with the nearest aspect ratio, and crops it.

    `batch(size, group_by="aspect_ratio")` then fills each batch from one bucket. `interpolation` is
    as in `resize`, and `crop` is "center" or "random". A small image is enlarged.

    `sizes` lists each bucket's (height, width), or is a resolution such as 512. A resolution gives
    its square, and for each side the longest other side that keeps within the square's area. Those
    sides are multiples of `multiple` (64 by default), from `min_size` (half the resolution) to
    `max_size` (twice it).

    These are the rules of kohya-ss's sd-scripts: an image with a bucket's exact size takes that
    bucket, any other takes the first with the nearest ratio of width to height, and the resized
    sides are rounded to the nearest pixel.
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
    """Adds the three fields on which SDXL is conditioned, for the image in `field`.

    Each is `int64[2]`, with the vertical number first:

    - "original_size" is the size of the decoded image.
    - "crop_top_left" is the crop's corner in the whole image, as that was resized and flipped.
    - "target_size" is the size of the result.

    A pipeline in which they would be untrue is refused: one that resizes, crops or flips after
    this, warps or turns before it, or has a function or `cache()` between a resize, crop or flip
    and this.
    """
    return Op("record_crop", **locals())


def center_crop(size: int | Sequence[int], *, field: str = "image") -> Op:
    """Cuts out the centre of the image in `field`. A smaller image is padded with zeros.

    `size` is the side of a square, or (height, width).
    """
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
    """Pads the image in `field`, and cuts out a rectangle at a random place.

    `size` is the side of a square, or (height, width). `padding` is one number, (left and right,
    top and bottom), or (left, top, right, bottom). An image that is still too small is a bad
    sample, unless `pad_if_needed` pads it further.

    `padding_mode` is "constant", "edge", "reflect" or "symmetric". The constant is `fill`: one
    level, or one for each channel.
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
    """Crops a random part of the image in `field`, and resizes that to `size`.

    `size` is the side of a square, or (height, width). `scale` bounds the crop's share of the area,
    and `ratio` its width divided by its height. `interpolation` and `antialias` are as in `resize`,
    and `interpolation="random"` draws bilinear or bicubic.
    """
    interpolation = _filter_name(interpolation)
    return Op("random_resized_crop", **locals())


def random_horizontal_flip(p: float = 0.5, *, field: str = "image") -> Op:
    """Mirrors the image in `field` from left to right, with probability `p`."""
    return Op("random_horizontal_flip", **locals())


def random_vertical_flip(p: float = 0.5, *, field: str = "image") -> Op:
    """Mirrors the image in `field` from top to bottom, with probability `p`."""
    return Op("random_vertical_flip", **locals())


def random_rotate90(*, field: str = "image") -> Op:
    """Turns the image in `field` by 0, 90, 180 or 270 degrees, each as likely."""
    return Op("random_rotate90", **locals())


def to_tensor(dtype: Any = "float32", layout: str = "chw", *, field: str = "image") -> Op:
    """Converts the image in `field` to floats from 0 to 1, as `pixel / 255`.

    `dtype` and `layout` are as in `normalize`.
    """
    return Op("to_tensor", dtype=_dtype_name(dtype), layout=layout, field=field)


def normalize(
    mean: float | Sequence[float],
    std: float | Sequence[float],
    dtype: Any = "float32",
    layout: str = "chw",
    *,
    field: str = "image",
) -> Op:
    """Converts the image in `field` to floats, as `(pixel / 255 - mean) / std`.

    Unlike torchvision's, it takes `uint8` pixels, so no `to_tensor` comes before it. `mean` and
    `std` are one number, or one for each channel, on a scale of 0 to 1. A `mean` above 1 or a `std`
    above 8 is refused, so divide those of Detectron2 and MMDetection by 255.

    `layout` is "chw" or "hwc". `dtype` is "float32", "float16" or "bfloat16"; the last two are the
    float32 value, rounded to nearest even. NumPy has no bfloat16 of its own, so for that, give the
    loader `output="torch"` or install `ml_dtypes`.
    """
    return Op("normalize", mean=mean, std=std, dtype=_dtype_name(dtype), layout=layout, field=field)
