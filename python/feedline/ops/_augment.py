"""Augmentation: colours, warps, policies, choices among operations, and mixing within a batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from feedline._pipeline.op import Op, refuse_uncalled
from feedline.ops._image import _filter_name

__all__ = [
    "auto_augment",
    "color_jitter",
    "compose",
    "cutmix",
    "gaussian_blur",
    "grayscale",
    "mixup",
    "rand_augment",
    "random_adjust_sharpness",
    "random_affine",
    "random_apply",
    "random_autocontrast",
    "random_choice",
    "random_equalize",
    "random_erasing",
    "random_grayscale",
    "random_invert",
    "random_posterize",
    "random_rotation",
    "random_solarize",
    "timm_augment",
    "timm_mixup",
    "together",
    "trivial_augment_wide",
    "views",
]


def color_jitter(
    brightness: float | Sequence[float] | None = None,
    contrast: float | Sequence[float] | None = None,
    saturation: float | Sequence[float] | None = None,
    hue: float | Sequence[float] | None = None,
    *,
    field: str = "image",
) -> Op:
    """Makes these four changes by random amounts, in a random order.

    Each is `(least, most)`, or a number: how far the factor may be from 1, or the hue from 0. The
    hue is in turns, from -0.5 to 0.5.
    """
    return Op("color_jitter", **locals())


def grayscale(num_output_channels: int = 1, *, field: str = "image") -> Op:
    """Makes the image grey, with 1 channel or with 3 equal ones."""
    return Op("grayscale", **locals())


def random_grayscale(p: float = 0.1, *, field: str = "image") -> Op:
    """Makes the image grey with probability `p`. It keeps its number of channels."""
    return Op("random_grayscale", **locals())


def random_invert(p: float = 0.5, *, field: str = "image") -> Op:
    """Inverts every level with probability `p`."""
    return Op("random_invert", **locals())


def random_solarize(threshold: float, p: float = 0.5, *, field: str = "image") -> Op:
    """Inverts the levels from `threshold` to 255, with probability `p`."""
    return Op("random_solarize", **locals())


def random_posterize(bits: int, p: float = 0.5, *, field: str = "image") -> Op:
    """Keeps only the highest `bits` bits of each level, with probability `p`."""
    return Op("random_posterize", **locals())


def random_adjust_sharpness(sharpness_factor: float, p: float = 0.5, *, field: str = "image") -> Op:
    """Sharpens with probability `p`. A factor of 1 changes nothing, and one of 0 blurs."""
    return Op("random_adjust_sharpness", **locals())


def random_autocontrast(p: float = 0.5, *, field: str = "image") -> Op:
    """Stretches each channel to the whole range, with probability `p`."""
    return Op("random_autocontrast", **locals())


def random_equalize(p: float = 0.5, *, field: str = "image") -> Op:
    """Flattens each channel's histogram, with probability `p`."""
    return Op("random_equalize", **locals())


def gaussian_blur(
    kernel_size: int | Sequence[int],
    sigma: float | Sequence[float] = (0.1, 2.0),
    *,
    field: str = "image",
) -> Op:
    """Blurs with a random `sigma`. `kernel_size` is odd: one number, or (width, height)."""
    return Op("gaussian_blur", **locals())


def random_rotation(
    degrees: float | Sequence[float],
    interpolation: str | Enum | int = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: int | Sequence[int] | None = 0,
    *,
    field: str = "image",
) -> Op:
    """Turns the image anticlockwise by `degrees = (least, most)`, or by up to a number either way.

    `center` is (x, y) from the top left corner. `expand` makes the result large enough for all of
    an image that is turned about its middle.
    """
    interpolation = _filter_name(interpolation)
    return Op("random_rotation", **locals())


def random_affine(
    degrees: float | Sequence[float],
    translate: Sequence[float] | None = None,
    scale: Sequence[float] | None = None,
    shear: float | Sequence[float] | None = None,
    interpolation: str | Enum | int = "nearest",
    fill: int | Sequence[int] | None = 0,
    center: Sequence[float] | None = None,
    *,
    field: str = "image",
) -> Op:
    """Shears, scales, turns clockwise and shifts the image by random amounts. It keeps its size.

    `translate` has the largest shifts, as shares of the width and the height. `shear` is in
    degrees: a number, (least, most) along x, or that along x and then along y.
    """
    interpolation = _filter_name(interpolation)
    return Op("random_affine", **locals())


def random_erasing(
    p: float = 0.5,
    scale: Sequence[float] = (0.02, 0.33),
    ratio: Sequence[float] = (0.3, 3.3),
    value: float | Sequence[float] | str = 0.0,
    inplace: bool = False,
    *,
    mode: str | None = None,
    min_count: int | None = None,
    max_count: int | None = None,
    field: str = "image",
) -> Op:
    """Sets a random rectangle to `value`, with probability `p`.

    It takes `uint8` pixels, or comes right after `normalize` or `to_tensor`. There `value` may be
    "random", for normal noise. `inplace` changes nothing, as no operation ever alters the source.

    The other arguments are timm's. `mode` is "const" for `value`, "pixel" for normal noise, or
    "rand" for one random colour. From `min_count` to `max_count` rectangles share the area.
    """
    del inplace
    return Op("random_erasing", **locals())


def rand_augment(
    num_ops: int = 2,
    magnitude: int = 9,
    num_magnitude_bins: int = 31,
    interpolation: str | Enum | int = "nearest",
    fill: int | Sequence[int] | None = None,
    *,
    field: str = "image",
) -> Op:
    """RandAugment: `num_ops` random changes of shape or colour, all at one `magnitude`."""
    if isinstance(num_ops, str):
        raise TypeError(f"rand_augment is torchvision's; use ops.timm_augment({num_ops!r})")
    interpolation = _filter_name(interpolation)
    return Op("rand_augment", **locals())


def trivial_augment_wide(
    num_magnitude_bins: int = 31,
    interpolation: str | Enum | int = "nearest",
    fill: int | Sequence[int] | None = None,
    *,
    field: str = "image",
) -> Op:
    """TrivialAugment: one random change of shape or colour, at a random magnitude."""
    interpolation = _filter_name(interpolation)
    return Op("trivial_augment_wide", **locals())


def auto_augment(
    policy: str | Enum = "imagenet",
    interpolation: str | Enum | int = "nearest",
    fill: int | Sequence[int] | None = None,
    *,
    field: str = "image",
) -> Op:
    """torchvision's AutoAugment, with the policy "imagenet", "cifar10" or "svhn".

    timm's policies are in `timm_augment`.
    """
    policy = policy.value if isinstance(policy, Enum) else policy
    interpolation = _filter_name(interpolation)
    return Op("auto_augment", **locals())


def timm_augment(
    config: str,
    interpolation: str | Enum | int = "random",
    fill: int | Sequence[int] = (124, 116, 104),
    *,
    transforms: Sequence[str] | Mapping[str, float] | None = None,
    field: str = "image",
) -> Op:
    """The policy that timm makes of its `auto_augment` string, such as "rand-m9-mstd0.5-inc1".

    It is RandAugment ("rand"), AugMix ("augmix") or AutoAugment ("original", "originalr", "v0",
    "v0r" or "3a"). `fill` is ImageNet's mean colour by default. `transforms` has timm's names of
    the changes to choose from, perhaps with their weights.
    """
    weights = list(transforms.values()) if isinstance(transforms, Mapping) else None
    interpolation = _filter_name(interpolation)
    return Op("timm_augment", **locals())


def _held(name: str, transforms: Iterable[Op]) -> list[Op]:
    if not isinstance(transforms, Iterable):
        raise TypeError(f"{name} takes a list of operations, not {transforms!r}")
    held = list(transforms)
    for each in held:
        refuse_uncalled(each)
        if not isinstance(each, Op):
            raise TypeError(f"{name} takes only operations made by feedline.ops, not {each!r}")
    return held


def compose(transforms: Iterable[Op]) -> Op:
    """The operations one after another. With none, it is a branch that does nothing."""
    held = _held("compose", transforms)
    sequence = Op("compose", *held)
    sequence._parts = tuple(part for op in held for part in op._parts)  # a split may fall between
    return sequence


def random_apply(transforms: Iterable[Op], p: float = 0.5) -> Op:
    """Runs all of the operations with probability `p`, and otherwise none.

    They all work on one image, or all on batches.
    """
    return Op("random_apply", *_held("random_apply", transforms), p=p)


def random_choice(transforms: Iterable[Op], p: Sequence[float] | None = None) -> Op:
    """Runs one of the operations, by the weights `p`. They all work on one image, or on batches."""
    return Op("random_choice", *_held("random_choice", transforms), p=p)


def views(transforms: Mapping[str, Op | Iterable[Op]], *, field: str = "image") -> Op:
    """Replaces the image with several, each under its name and made by its own operations.

    The image is decoded once. Every view has its own draws, also if two share their operations.
    """
    if not isinstance(transforms, Mapping):
        raise TypeError(f"views takes a dict from names to operations, not {transforms!r}")
    each = [
        steps if isinstance(steps, Op) else compose(_held("views", steps))
        for steps in transforms.values()
    ]
    return Op("views", *each, names=list(transforms), field=field)


def together(
    transforms: Iterable[Op], *, fields: Sequence[str], scales: Sequence[int] | None = None
) -> Op:
    """Runs the operations on each of `fields` with the same draws, so that they stay aligned.

    A `decode_image` among them decodes each field in place, and only the part that is needed.

    `scales` has a whole number for each field, such as (1, 4) for super-resolution. The operations'
    sizes are then those at scale 1, and each image gets the same region in its own pixels.
    """
    return Op("together", *_held("together", transforms), fields=fields, scales=scales)


def mixup(
    *,
    alpha: float = 1.0,
    num_classes: int | None = None,
    label_smoothing: float | None = None,
    field: str = "image",
    labels: str = "label",
) -> Op:
    """After `batch`: blends each image and its label with the one before, by Beta(alpha, alpha).

    The labels become `float32` shares of the classes. Whole-number labels need `num_classes`.
    `label_smoothing` is the part of each label that is spread evenly over all classes.
    """
    return Op("mixup", **locals())


def cutmix(
    *,
    alpha: float = 1.0,
    num_classes: int | None = None,
    label_smoothing: float | None = None,
    field: str = "image",
    labels: str = "label",
    layout: str | None = None,
) -> Op:
    """After `batch`: pastes a random rectangle into each image from the one before.

    The labels are mixed by area, as in `mixup`. `layout` is "chw" or "hwc", and is needed only if
    the images' shape does not show it.
    """
    return Op("cutmix", **locals())


def timm_mixup(
    mixup_alpha: float = 1.0,
    cutmix_alpha: float = 0.0,
    cutmix_minmax: Sequence[float] | None = None,
    prob: float = 1.0,
    switch_prob: float = 0.5,
    mode: str = "batch",
    correct_lam: bool = True,
    label_smoothing: float = 0.1,
    num_classes: int | None = None,
    multi_label: bool = False,
    *,
    field: str = "image",
    labels: str = "label",
    layout: str | None = None,
) -> Op:
    """After `batch`: timm's `Mixup`, which mixes the batch with itself in reverse order.

    With probability `prob` it does MixUp, or CutMix with probability `switch_prob` if both alphas
    are above 0. One draw serves the "batch", a "pair" or an "elem", as `mode` says. The labels
    always become smoothed `float32` shares of the classes.
    """
    return Op("timm_mixup", **locals())
