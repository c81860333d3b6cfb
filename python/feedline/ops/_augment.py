"""Augmentation: colours, warps, policies, choices among operations, and mixing within a batch."""

from __future__ import annotations

from collections.abc import Sequence

from feedline._steps import Op

__all__ = [
    "color_jitter",
    "gaussian_blur",
    "grayscale",
    "random_adjust_sharpness",
    "random_autocontrast",
    "random_equalize",
    "random_grayscale",
    "random_invert",
    "random_posterize",
    "random_solarize",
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
    return Op(
        "color_jitter",
        brightness=brightness,
        contrast=contrast,
        saturation=saturation,
        hue=hue,
        field=field,
    )


def grayscale(num_output_channels: int = 1, *, field: str = "image") -> Op:
    """Makes the image grey, with 1 channel or with 3 equal ones."""
    return Op("grayscale", num_output_channels=num_output_channels, field=field)


def random_grayscale(p: float = 0.1, *, field: str = "image") -> Op:
    """Makes the image grey with probability `p`. It keeps its number of channels."""
    return Op("random_grayscale", p=p, field=field)


def random_invert(p: float = 0.5, *, field: str = "image") -> Op:
    """Inverts every level with probability `p`."""
    return Op("random_invert", p=p, field=field)


def random_solarize(threshold: float, p: float = 0.5, *, field: str = "image") -> Op:
    """Inverts the levels from `threshold` to 255, with probability `p`."""
    return Op("random_solarize", threshold=threshold, p=p, field=field)


def random_posterize(bits: int, p: float = 0.5, *, field: str = "image") -> Op:
    """Keeps only the highest `bits` bits of each level, with probability `p`."""
    return Op("random_posterize", bits=bits, p=p, field=field)


def random_adjust_sharpness(sharpness_factor: float, p: float = 0.5, *, field: str = "image") -> Op:
    """Sharpens with probability `p`. A factor of 1 changes nothing, and one of 0 blurs."""
    return Op("random_adjust_sharpness", sharpness_factor=sharpness_factor, p=p, field=field)


def random_autocontrast(p: float = 0.5, *, field: str = "image") -> Op:
    """Stretches each channel to the whole range, with probability `p`."""
    return Op("random_autocontrast", p=p, field=field)


def random_equalize(p: float = 0.5, *, field: str = "image") -> Op:
    """Flattens each channel's histogram, with probability `p`."""
    return Op("random_equalize", p=p, field=field)


def gaussian_blur(
    kernel_size: int | Sequence[int],
    sigma: float | Sequence[float] = (0.1, 2.0),
    *,
    field: str = "image",
) -> Op:
    """Blurs with a random `sigma`. `kernel_size` is odd: one number, or (width, height)."""
    return Op("gaussian_blur", kernel_size=kernel_size, sigma=sigma, field=field)
