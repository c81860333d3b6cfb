"""Augmentation: colours, warps, policies, choices among operations, and mixing within a batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from feedline._base.values import refuse_set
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
    """Changes the colours of the image in `field` by random amounts, in a random order.

    `brightness`, `contrast` and `saturation` are each a range of factors, `(least, most)`, or a
    number that says how far the factor may be from 1. `hue` is a range of shifts, in turns from
    -0.5 to 0.5, or the largest shift either way.
    """
    return Op("color_jitter", **locals())


def grayscale(num_output_channels: int = 1, *, field: str = "image") -> Op:
    """Makes the image in `field` grey. `num_output_channels` is 1, or 3 for equal channels."""
    return Op("grayscale", **locals())


def random_grayscale(p: float = 0.1, *, field: str = "image") -> Op:
    """Makes the image in `field` grey, with probability `p`. It keeps its number of channels."""
    return Op("random_grayscale", **locals())


def random_invert(p: float = 0.5, *, field: str = "image") -> Op:
    """Inverts every level of the image in `field`, with probability `p`."""
    return Op("random_invert", **locals())


def random_solarize(threshold: float, p: float = 0.5, *, field: str = "image") -> Op:
    """Inverts the levels from `threshold` to 255 of the image in `field`, with probability `p`.

    A `threshold` between 0 and 1 is refused, since the levels are not floats.
    """
    return Op("random_solarize", **locals())


def random_posterize(bits: int, p: float = 0.5, *, field: str = "image") -> Op:
    """Keeps the highest `bits` bits of each level of the image in `field`, with probability `p`."""
    return Op("random_posterize", **locals())


def random_adjust_sharpness(sharpness_factor: float, p: float = 0.5, *, field: str = "image") -> Op:
    """Sharpens the image in `field`, with probability `p`.

    A `sharpness_factor` of 1 changes nothing, and one below 1 blurs.
    """
    return Op("random_adjust_sharpness", **locals())


def random_autocontrast(p: float = 0.5, *, field: str = "image") -> Op:
    """Stretches each channel of the image in `field` to the whole range, with probability `p`."""
    return Op("random_autocontrast", **locals())


def random_equalize(p: float = 0.5, *, field: str = "image") -> Op:
    """Flattens the histogram of each channel of the image in `field`, with probability `p`."""
    return Op("random_equalize", **locals())


def gaussian_blur(
    kernel_size: int | Sequence[int],
    sigma: float | Sequence[float] = (0.1, 2.0),
    *,
    field: str = "image",
) -> Op:
    """Blurs the image in `field`, which is reflected at its edges.

    `kernel_size` is odd: one number, or (width, height). `sigma` is the standard deviation, or a
    range to draw it from. An image with a side under half of the kernel's is a bad sample.
    """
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
    """Turns the image in `field` anticlockwise by a random angle.

    `degrees` is `(least, most)`, or the largest angle either way. `center` is (x, y) from the top
    left corner. `expand` makes the result large enough for all of an image that is turned about its
    middle; the size then varies, so resize or crop afterwards.

    `interpolation` is "nearest", "bilinear", "bicubic", or "random" for either of the last two.
    `fill` is the colour outside the image: one level, or one for each channel. Each channel is
    warped alone, alpha too.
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
    """Shears, scales, turns clockwise and shifts the image in `field`, which keeps its size.

    `translate` has the largest shifts, as shares of the width and the height. `scale` is a range of
    factors. `shear` is in degrees, up to 89.9: a number, (least, most) along x, or that along x and
    then along y. `degrees`, `center`, `interpolation` and `fill` are as in `random_rotation`.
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
    """Sets a random rectangle of the image in `field` to `value`, with probability `p`.

    `scale` bounds the rectangle's share of the area, and `ratio` its aspect ratio. `value` is one
    number, or one for each channel. On `uint8` pixels, it is a level from 0 to 255. Right after
    `normalize` or `to_tensor`, it is any float, or "random" for standard normal noise. Floats from
    anywhere else are refused. `inplace` is accepted, and changes nothing.

    The other arguments are timm's. `mode` is "const" for `value`, "rand" for one random colour, or
    "pixel" for normal noise, which is much faster than `value="random"`. From `min_count` (1 by
    default) to `max_count` rectangles share the area.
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
    """torchvision's RandAugment: `num_ops` random changes to the image in `field`.

    All have the same `magnitude`, on a scale of `num_magnitude_bins` levels. `interpolation` and
    `fill` are as in `random_rotation`. timm's RandAugment has other magnitudes, and is in
    `timm_augment`.
    """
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
    """TrivialAugment: one random change to the image in `field`, at a random magnitude.

    There are `num_magnitude_bins` magnitudes. `interpolation` and `fill` are as in
    `random_rotation`.
    """
    interpolation = _filter_name(interpolation)
    return Op("trivial_augment_wide", **locals())


def auto_augment(
    policy: str | Enum = "imagenet",
    interpolation: str | Enum | int = "nearest",
    fill: int | Sequence[int] | None = None,
    *,
    field: str = "image",
) -> Op:
    """torchvision's AutoAugment: one of 25 learned pairs of changes to the image in `field`.

    `policy` is "imagenet", "cifar10" or "svhn". `interpolation` and `fill` are as in
    `random_rotation`. timm's policies have other magnitudes, and are in `timm_augment`.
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
    """Applies one of timm's policies to the image in `field`.

    `config` is timm's `auto_augment` string, such as "rand-m9-mstd0.5-inc1". It has a name, and
    then keys with their numbers. An unknown or repeated key is refused, even where timm ignores it.

    - "rand" is RandAugment. It chooses "n" changes (2 by default), and makes each with probability
      "p" (0.5). The magnitude is "m" (10), with the standard deviation "mstd" (0) and the upper
      limit "mmax" (10). An "mstd" above 100 draws it uniformly up to "m". With "inc1", every change
      grows with the magnitude. "t3a", "t3aw" and "tweights" choose timm's other sets of changes.
    - "original", "originalr", "v0" and "v0r" are AutoAugment, and "3a" is DeiT III's policy. They
      take "mstd".
    - "augmix" is AugMix. It mixes "w" chains (3) of "d" changes (1 to 3), with the magnitude "m"
      (3), "mstd", and the alpha "a" (1). "b1" blends the chains in turn. It refuses boxes and
      masks.

    `transforms` replaces the changes of "rand" or "augmix". It lists timm's names, such as
    "Rotate", or for "rand" maps them to weights. `interpolation` and `fill` are as in
    `random_rotation`. The default `fill` is ImageNet's mean colour, so a grey image needs one
    number in its place.
    """
    weights = list(transforms.values()) if isinstance(transforms, Mapping) else None
    interpolation = _filter_name(interpolation)
    return Op("timm_augment", **locals())


def _held(name: str, transforms: Iterable[Op]) -> list[Op]:
    if not isinstance(transforms, Iterable):
        raise TypeError(f"{name} takes a list of operations, not {transforms!r}")
    refuse_set(f"the operations of {name}", transforms)
    held = list(transforms)
    for each in held:
        refuse_uncalled(each)
        if not isinstance(each, Op):
            raise TypeError(f"{name} takes only operations made by feedline.ops, not {each!r}")
    return held


def compose(transforms: Iterable[Op]) -> Op:
    """Runs the operations in `transforms` one after another.

    In `random_choice` it is one branch, and `compose([])` is a branch that does nothing.
    """
    held = _held("compose", transforms)
    sequence = Op("compose", *held)
    sequence._parts = tuple(part for op in held for part in op._parts)  # a split may fall between
    return sequence


def random_apply(transforms: Iterable[Op], p: float = 0.5) -> Op:
    """Runs all the operations in `transforms` with probability `p`, and otherwise none.

    They all work on one image, or all on batches.
    """
    return Op("random_apply", *_held("random_apply", transforms), p=p)


def random_choice(transforms: Iterable[Op], p: Sequence[float] | None = None) -> Op:
    """Runs one of the operations in `transforms`, chosen by the weights `p`, or else uniformly.

    They all work on one image, or all on batches.
    """
    return Op("random_choice", *_held("random_choice", transforms), p=p)


def views(transforms: Mapping[str, Op | Iterable[Op]], *, field: str = "image") -> Op:
    """Replaces the image in `field` with several, from one decode.

    `transforms` maps each new field's name to its operations, which take no `field`. Every view has
    its own random draws, even if two share their operations. To keep the image as well, add the
    view `"image": []`. An image with boxes or masks is refused.
    """
    if not isinstance(transforms, Mapping):
        raise TypeError(f"views takes a dict from names to operations, not {transforms!r}")
    each = [
        view if isinstance(view, Op) else compose(_held("views", view))
        for view in transforms.values()
    ]
    return Op("views", *each, names=list(transforms), field=field)


def together(
    transforms: Iterable[Op], *, fields: Sequence[str], scales: Sequence[int] | None = None
) -> Op:
    """Runs `transforms` on each of `fields` with the same random draws, so the images stay aligned.

    The operations take no `field`. A `decode_image` among them decodes each field in place, and
    only the part that is needed. Colour changes are the same for each image, so put them afterwards
    to change one alone. Boxes and masks move with the image that has them, but `random_iou_crop`
    and `sanitize_bounding_boxes` cannot be among the operations.

    At a crop or a warp, images of different sizes make a bad sample, unless they have `scales`.
    That is a whole number for each field, such as (1, 4) for super-resolution, or (2, 3) for a
    ratio of 1.5. The operations' sizes are then those at scale 1, and each image gets the same
    region in its own pixels. A pair whose sizes do not fit its scales exactly is a bad sample.

    With `scales`, warps, policies and `padding_mode="reflect"` are refused, since they would shift
    one image against the other.
    """
    if scales is not None:
        refuse_set("the fields of together", fields)
    return Op("together", *_held("together", transforms), fields=fields, scales=scales)


def mixup(
    *,
    alpha: float = 1.0,
    num_classes: int | None = None,
    label_smoothing: float | None = None,
    field: str = "image",
    labels: str = "label",
) -> Op:
    """After `batch`: blends each image, and its label, with the one before it in the batch.

    `field` has the images, which must be floats, and `labels` names the field of labels. One weight
    from Beta(`alpha`, `alpha`) serves the whole batch, as in torchvision.

    The labels become `float32` probabilities. Whole-number labels need `num_classes`.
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
    """After `batch`: pastes a random rectangle into each image from the one before it.

    The images may have any type, and the labels are mixed by area. `layout` is "chw" or "hwc", and
    is needed unless just one end of an image's shape is at most 4. `alpha`, `num_classes`,
    `label_smoothing`, `field` and `labels` are as in `mixup`.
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

    So the repeats of `repeated_augmentation` seldom meet, as they would in `mixup`. In a batch of
    odd size, the middle sample stays as it is. `uint8` images are blended with the rounding of
    `FastCollateMixup`.

    - `mixup_alpha` and `cutmix_alpha` are the alphas of the Beta distributions, and 0 turns one
      off. `cutmix_minmax` takes the place of the second: the least and the most of each side to
      paste.
    - `prob` is the probability of mixing, and `switch_prob` that of CutMix when both are on.
    - `mode` says what one draw serves: the "batch", a "pair" or an "elem".
    - `correct_lam` makes the labels follow the area that was pasted, after it was cut at the edges.
    - `label_smoothing` is spread over all classes, also in a batch that is not mixed. With
      `multi_label`, a label has a 0 or a 1 for each class, and each is smoothed towards 0.5.

    `num_classes`, `field`, `labels` and `layout` are as in `cutmix`.
    """
    return Op("timm_mixup", **locals())
