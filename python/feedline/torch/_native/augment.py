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

from .stock import Watch, check_function, is_v2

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

    def __init__(self, step: Any, is_pillow: bool, watch: Watch) -> None:
        self._step, self._is_pillow, self._watch = step, is_pillow, watch

    def _ends(self, name: str, lengths: tuple[int, ...] = (2,)) -> Any:
        """The constructor makes a sequence. One number that is put there later is an error."""
        values = getattr(self._step, name)
        if values is not None and len(values) not in lengths:
            raise ValueError(f"its {name} is not a pair")
        return values

    def _warp_options(self) -> dict[str, Any]:
        step = self._step
        name = getattr(step.interpolation, "value", step.interpolation)
        if not self._is_pillow and name not in ("nearest", 0):
            raise ValueError("a tensor's edges are interpolated in another way; convert after it")
        if is_v2(step) and list(step._fill) != ["others"]:
            raise ValueError("its fill depends on the type")
        fill = step._fill["others"] if is_v2(step) else step.fill
        return {"interpolation": step.interpolation, "fill": fill}

    def color_jitter(self) -> Op:
        if self._step.hue is not None and not self._is_pillow:
            raise ValueError("a tensor's hue is shifted to other values; convert after it")
        return ops.color_jitter(*map(self._ends, ("brightness", "contrast", "saturation", "hue")))

    def grayscale(self) -> Op:
        return ops.grayscale(self._step.num_output_channels)

    def solarize(self) -> Op:
        if self._step.threshold > 255:
            raise ValueError("its threshold is above 255")
        return ops.random_solarize(self._step.threshold, self._step.p)

    def posterize(self) -> Op:
        if type(self._step.bits) is not int or self._step.bits < 1:
            raise ValueError("its bits are not from 1 to 8")
        return ops.random_posterize(self._step.bits, self._step.p)

    def blur(self) -> Op:
        return ops.gaussian_blur(self._ends("kernel_size"), self._ends("sigma"))

    def rotation(self) -> Op:
        if self._step.expand and not self._is_pillow:
            raise ValueError("a tensor may be expanded to another size; convert after it")
        return ops.random_rotation(
            self._ends("degrees"),
            expand=self._step.expand,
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
        step = self._step
        if is_v2(step):  # programs edit this table to leave changes out
            space, expected = step._AUGMENTATION_SPACE, _POLICIES[type(step).__name__]
            self._watch.add(SimpleNamespace(space=space))
            if space.keys() != expected.keys() or not all(
                _is_stock_change(space[name], *expected[name]) for name in space
            ):
                raise ValueError("its _AUGMENTATION_SPACE has been changed")
        return {"num_magnitude_bins": step.num_magnitude_bins, **self._warp_options()}

    def rand_augment(self) -> Op:
        return ops.rand_augment(self._step.num_ops, self._step.magnitude, **self._policy_options())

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
    "RandomGrayscale": lambda self: ops.random_grayscale(self._step.p),
    "RandomInvert": lambda self: ops.random_invert(self._step.p),
    "RandomAutocontrast": lambda self: ops.random_autocontrast(self._step.p),
    "RandomEqualize": lambda self: ops.random_equalize(self._step.p),
    "RandomSolarize": Augmenter.solarize,
    "RandomPosterize": Augmenter.posterize,
    "RandomAdjustSharpness": lambda self: ops.random_adjust_sharpness(
        self._step.sharpness_factor, self._step.p
    ),
    "GaussianBlur": Augmenter.blur,
    "RandomRotation": Augmenter.rotation,
    "RandomAffine": Augmenter.affine,
    "RandAugment": Augmenter.rand_augment,
    "TrivialAugmentWide": Augmenter.trivial_augment,
}
