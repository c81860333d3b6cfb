"""Translates torchvision's transforms that change colours or warp, on 8-bit images.

The native operations do what these do to a Pillow image. On a tensor, torchvision has code of its
own, and where that differs by more than rounding, there is no translation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from feedline import ops
from feedline._pipeline.op import Op

from .stock import ChangeDetector, check_function, is_v2

# Each change of a policy: its last magnitude for an image of 331 pixels, and whether it has a sign.
_POLICIES = {
    name: {
        **dict.fromkeys(("Identity", "AutoContrast", "Equalize"), (None, False)),
        **dict.fromkeys(("ShearX", "ShearY"), (shear, True)),
        **dict.fromkeys(("TranslateX", "TranslateY"), (shift, True)),
        **dict.fromkeys(("Brightness", "Color", "Contrast", "Sharpness"), (factor, True)),
        "Rotate": (degrees, True),
        "Posterize": (bits, False),
        "Solarize": (0, False),
    }
    for name, shear, shift, degrees, factor, bits in (
        ("RandAugment", 0.3, 150, 30, 0.9, 4),
        ("TrivialAugmentWide", 0.99, 32, 135, 0.99, 2),
    )
}


class Augmenter:
    """Makes the operation for one transform, or raises ValueError."""

    def __init__(self, transform: Any, is_pillow: bool, detector: ChangeDetector) -> None:
        self._transform, self._is_pillow, self._detector = transform, is_pillow, detector

    def _ends(self, name: str, lengths: tuple[int, ...] = (2,)) -> Any:
        """The constructor makes a sequence. One number that is put there later is an error."""
        values = getattr(self._transform, name)
        if values is not None and len(values) not in lengths:
            raise ValueError(f"its {name} is not a pair")
        return values

    def _warp_options(self) -> dict[str, Any]:
        transform = self._transform
        name = getattr(transform.interpolation, "value", transform.interpolation)
        if not self._is_pillow and name not in ("nearest", 0):
            raise ValueError("a tensor's edges are interpolated in another way; convert after it")
        if is_v2(transform) and list(transform._fill) != ["others"]:
            raise ValueError("its fill depends on the type")
        fill = transform._fill["others"] if is_v2(transform) else transform.fill
        return {"interpolation": transform.interpolation, "fill": fill}

    def color_jitter(self) -> Op:
        if self._transform.hue is not None and not self._is_pillow:
            raise ValueError("a tensor's hue is shifted to other values; convert after it")
        return ops.color_jitter(*map(self._ends, ("brightness", "contrast", "saturation", "hue")))

    def grayscale(self) -> Op:
        return ops.grayscale(self._transform.num_output_channels)

    def solarize(self) -> Op:
        if self._transform.threshold > 255:
            raise ValueError("its threshold is above 255")
        return ops.random_solarize(self._transform.threshold, self._transform.p)

    def posterize(self) -> Op:
        if type(self._transform.bits) is not int or self._transform.bits < 1:
            raise ValueError("its bits are not from 1 to 8")
        return ops.random_posterize(self._transform.bits, self._transform.p)

    def blur(self) -> Op:
        return ops.gaussian_blur(self._ends("kernel_size"), self._ends("sigma"))

    def rotation(self) -> Op:
        if self._transform.expand and not self._is_pillow:
            raise ValueError("a tensor may be expanded to another size; convert after it")
        return ops.random_rotation(
            self._ends("degrees"),
            expand=self._transform.expand,
            center=self._ends("center"),
            **self._warp_options(),
        )

    def affine(self) -> Op:
        return ops.random_affine(
            self._ends("degrees"),
            self._ends("translate"),
            self._ends("scale"),
            shear=self._ends("shear", (2, 4)),
            center=self._ends("center"),
            **self._warp_options(),
        )

    def _policy_options(self) -> dict[str, Any]:
        transform = self._transform
        if is_v2(transform):  # programs edit this table to leave changes out
            space, expected = transform._AUGMENTATION_SPACE, _POLICIES[type(transform).__name__]
            self._detector.add(SimpleNamespace(space=space))
            if space.keys() != expected.keys() or not all(
                _is_stock_change(space[name], *expected[name]) for name in space
            ):
                raise ValueError("its _AUGMENTATION_SPACE has been changed")
        return {"num_magnitude_bins": transform.num_magnitude_bins, **self._warp_options()}

    def rand_augment(self) -> Op:
        return ops.rand_augment(
            self._transform.num_ops, self._transform.magnitude, **self._policy_options()
        )

    def trivial_augment(self) -> Op:
        return ops.trivial_augment_wide(**self._policy_options())


def _is_stock_change(change: Any, last: float | None, has_sign: bool) -> bool:
    make, is_signed = change
    check_function(make, "an item of _AUGMENTATION_SPACE")
    magnitudes = make(31, 331, 331)
    if magnitudes is None or last is None:
        return magnitudes is last
    return is_signed == has_sign and math.isclose(float(magnitudes[-1]), last, rel_tol=1e-6)


RULES: dict[str, Callable[[Augmenter], Op]] = {
    "ColorJitter": Augmenter.color_jitter,
    "Grayscale": Augmenter.grayscale,
    "RandomGrayscale": lambda self: ops.random_grayscale(self._transform.p),
    "RandomInvert": lambda self: ops.random_invert(self._transform.p),
    "RandomAutocontrast": lambda self: ops.random_autocontrast(self._transform.p),
    "RandomEqualize": lambda self: ops.random_equalize(self._transform.p),
    "RandomSolarize": Augmenter.solarize,
    "RandomPosterize": Augmenter.posterize,
    "RandomAdjustSharpness": lambda self: ops.random_adjust_sharpness(
        self._transform.sharpness_factor, self._transform.p
    ),
    "GaussianBlur": Augmenter.blur,
    "RandomRotation": Augmenter.rotation,
    "RandomAffine": Augmenter.affine,
    "RandAugment": Augmenter.rand_augment,
    "TrivialAugmentWide": Augmenter.trivial_augment,
}
