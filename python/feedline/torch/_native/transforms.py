"""Translates torchvision's transforms, v1 or v2, into native operations."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from feedline import ops
from feedline._pipeline.op import Op

from . import augment
from .stock import ChangeDetector, Obstacle, Obstacles, check_transform, is_v2, listed, name_of
from .wrappers import unwrapped

_HALVES = (torch.float16, torch.bfloat16)


class _WrongInputError(ValueError):
    """A transform does not suit the form or the dtype that it is given."""


class Translatable:
    """A callable of Feedline's that stands for a transform."""

    _transform: Any


class Chain:
    """What a transform does to a Pillow image, as native operations.

    Crops and flips commute with work on each pixel's value, so all of that is gathered into one
    `(pixel / 255 - mean) / std` at the end. Only erasing comes after that.
    """

    def __init__(self, transform: Any, detector: ChangeDetector) -> None:
        self.form: Literal["Pillow", "Tensor", "Image"] = "Pillow"  # Image is v2's tv_tensors.Image
        self.dtype = torch.uint8
        self.is_random = False
        self._detector = detector
        self._obstacles = Obstacles()
        self._is_form_known = True
        self._on_bytes: list[Op] = []
        self._mean, self._std = np.zeros(1), np.ones(1)
        # Each makes its operation from the value, which is None for noise.
        self._erasures: list[tuple[Callable[[Any], Op], NDArray[np.float64] | None]] = []
        try:
            if transform is not None:
                self._add(transform)
            self._obstacles.check()
            self.operations = self._on_bytes + self._conversion()
            self.operations += [make("random" if v is None else v) for make, v in self._erasures]
        except (ValueError, TypeError, RecursionError) as error:
            raise Obstacle(str(error)) from None

    def _conversion(self) -> list[Op]:
        if self.form == "Pillow":
            return []
        if self.dtype == torch.uint8:
            return [Op("_to_planes")]
        if not self._mean.any() and self._std.tolist() == [1]:
            return [ops.to_tensor(self.dtype)]
        return [ops.normalize(self._mean.tolist(), self._std.tolist(), self.dtype)]

    def _add(self, transform: Any) -> None:
        """It goes on after an obstacle, so that explain() can list them all."""
        with self._obstacles:
            self._translate(transform)

    def _translate(self, transform: Any) -> None:
        if isinstance(transform, Translatable):
            self._add(transform._transform)
            return
        rule = _rules("torchvision" in sys.modules).get(type(transform))
        if rule is None:
            inner = unwrapped(transform, self._detector)
            if inner is None:
                self._is_form_known = False
                raise Obstacle(f"the transform {name_of(transform)} has no native equal")
            found, before = self._obstacles.found, len(self._obstacles.found)
            self._add(inner)
            found[before:] = [
                Obstacle(f"in {name_of(transform)}, {each}") for each in found[before:]
            ]
            return
        check_transform(transform, self._detector)
        try:
            rule(self, transform)
        except (ValueError, TypeError, AttributeError, RuntimeError) as error:
            # After an unknown transform, what this one is given is only a guess.
            if self._is_form_known or not isinstance(error, _WrongInputError):
                raise Obstacle(f"{name_of(transform)} has no native equal here ({error})") from None

    def _append(self, op: Op, is_random: bool = False) -> None:
        self._require(not self._erasures, "it comes after floats were erased")
        self._on_bytes.append(op)
        self.is_random |= is_random

    # ---- Containers ----

    def _compose(self, transform: Any) -> None:
        self._require(
            type(transform.transforms) in (list, tuple), "its transforms are not in a list"
        )
        for inner in transform.transforms:
            self._add(inner)

    def _sequential(self, transform: Any) -> None:
        for inner in transform:
            self._add(inner)

    def _branch(self, transforms: list[Any]) -> Op:
        def state() -> tuple[Any, ...]:
            values = self._mean.tolist(), self._std.tolist()
            return self.form, self.dtype, values, len(self._erasures)

        before, outer, self._on_bytes = state(), self._on_bytes, []
        for inner in transforms:
            self._add(inner)
        self._require(state() == before, "it holds a transform that converts or works on floats")
        held, self._on_bytes = self._on_bytes, outer
        return held[0] if len(held) == 1 else ops.compose(held)

    def _random_apply(self, transform: Any) -> None:
        branch = self._branch(listed(transform.transforms, self._detector))
        self._add_random(ops.random_apply([branch], transform.p))

    def _random_choice(self, transform: Any) -> None:
        branches = [self._branch([inner]) for inner in listed(transform.transforms, self._detector)]
        self._add_random(ops.random_choice(branches, transform.p))

    def _identity(self, transform: Any) -> None:
        pass

    def _preset(self, transform: Any) -> None:
        """What the transforms() of pretrained classifiers' weights give."""
        self._require(self.form == "Pillow", "it resizes a tensor")
        self._on_bytes += [
            ops.resize(_whole(transform.resize_size), _filter(transform)),
            ops.center_crop(_whole(transform.crop_size)),
        ]
        self.form = "Tensor"
        self._cast(torch.float32, scales=True)
        self._normalize(transform)

    # ---- Geometry ----

    @staticmethod
    def _require(holds: object, complaint: str) -> None:
        if not holds:
            raise ValueError(complaint)

    @staticmethod
    def _require_input(holds: object, complaint: str) -> None:
        if not holds:
            raise _WrongInputError(complaint)

    def _resize(self, transform: Any) -> None:
        self._require(
            self.form == "Pillow",
            "a tensor is resized to other values than a Pillow image; resize before converting",
        )
        size = None if transform.size is None and is_v2(transform) else _whole(transform.size)
        self._append(ops.resize(size, _filter(transform), transform.max_size))

    def _random_resized_crop(self, transform: Any) -> None:
        # Here PyTorch's resize of bytes is Pillow's but for rounding, and the crop is random.
        is_like_pillow = (
            is_v2(transform)
            and self.dtype == torch.uint8
            and transform.antialias is True
            and _filter(transform) in ("bilinear", "bicubic")
        )
        self._require(
            self.form == "Pillow" or is_like_pillow,
            "this tensor is resized to other values than a Pillow image; resize before converting",
        )
        _check_ratio(transform)
        self._add_random(
            ops.random_resized_crop(
                _pair(transform), transform.scale, transform.ratio, _filter(transform)
            )
        )

    def _center_crop(self, transform: Any) -> None:
        self._require(not self._mean.any(), "it might pad a normalized image")
        self._append(ops.center_crop(_whole(transform.size)))

    def _random_crop(self, transform: Any) -> None:
        padding, fill, mode = transform.padding, transform.fill, transform.padding_mode
        if is_v2(transform):
            self._require(list(transform._fill) == ["others"], "its fill depends on the type")
            fill = transform._fill["others"]
            if padding is not None:
                left, right, top, bottom = padding
                padding = left, top, right, bottom
        padding = None if padding is None else _whole(padding)
        if padding is None and not transform.pad_if_needed:
            fill, mode = 0, "constant"
        elif mode == "constant":
            fill = 0 if fill is None else fill
            keeps_zero = not np.any(fill) and not self._mean.any()
            self._require(self.dtype == torch.uint8 or keeps_zero, "it fills an image of floats")
        elif mode != "edge":
            pads_twice = padding is not None and transform.pad_if_needed and not is_v2(transform)
            self._require(self.form == "Pillow" and not pads_twice, "it mirrors in another way")
        fill = fill if mode == "constant" else 0
        self._add_random(
            ops.random_crop(_pair(transform), padding, transform.pad_if_needed, fill, mode)
        )

    def _flip(self, transform: Any) -> None:
        self._add_random(ops.random_horizontal_flip(float(transform.p)))

    def _vertical_flip(self, transform: Any) -> None:
        self._add_random(ops.random_vertical_flip(float(transform.p)))

    def _add_random(self, op: Op) -> None:
        self._append(op, is_random=True)

    # ---- Augmentation ----

    def _keeps_form(self, transform: Any) -> None:
        self._require_input(
            self.form != "Image" or is_v2(transform), "it is given a tv_tensors.Image"
        )

    def _augment(self, transform: Any) -> None:
        self._require_input(self.dtype == torch.uint8, "it is given floats; convert after it")
        self._keeps_form(transform)
        name = type(transform).__name__
        op = augment.RULES[name](
            augment.Augmenter(transform, self.form == "Pillow", self._detector)
        )
        self._append(op, is_random=name != "Grayscale")

    def _erase(self, transform: Any) -> None:
        self._require_input(self.form != "Pillow" or is_v2(transform), "it is given a Pillow image")
        self._keeps_form(transform)
        _check_ratio(transform)
        self._require(
            len(transform.scale) == len(transform.ratio) == 2, "its scale or ratio is not a pair"
        )
        make = partial(ops.random_erasing, transform.p, transform.scale, transform.ratio)
        is_noise = transform.value is None if is_v2(transform) else isinstance(transform.value, str)
        value = None if is_noise else np.array(transform.value, np.float64, ndmin=1)
        if self.dtype == torch.uint8:
            self._add_random(make("random" if value is None else value.tolist()))
        else:
            self._erasures.append((make, value))
            self.is_random = True

    # ---- Types and values ----

    def _takes_pillow(self, transform: Any) -> bool:
        """v2 passes on an input of the wrong type, where v1 raises."""
        self._require_input(self.form == "Pillow" or is_v2(transform), "it is given a tensor")
        return self.form == "Pillow"

    def _to_tensor(self, transform: Any) -> None:
        if self._takes_pillow(transform):
            self._require(
                torch.get_default_dtype() == torch.float32, "the default dtype is not float32"
            )
            self.form, self.dtype = "Tensor", torch.float32

    def _pil_to_tensor(self, transform: Any) -> None:
        if self._takes_pillow(transform):
            self.form = "Tensor"

    def _to_image(self, transform: Any) -> None:
        self.form = "Image"

    def _to_pure_tensor(self, transform: Any) -> None:
        if self.form == "Image":
            self.form = "Tensor"

    def _to_dtype(self, transform: Any) -> None:
        self._require_input(self.form != "Pillow" or is_v2(transform), "it is given a Pillow image")
        if self.form != "Pillow":
            self._cast(transform.dtype, getattr(transform, "scale", True))
            self._pass_through(transform)

    def _cast(self, dtype: Any, scales: bool) -> None:
        if dtype == self.dtype:
            return
        self._require(
            dtype in (torch.float32, *_HALVES) and self.dtype not in _HALVES,
            f"it converts {self.dtype} to {dtype}",
        )
        if self.dtype == torch.uint8 and not scales:
            self._std = self._std / 255
        self.dtype = dtype

    def _normalize(self, transform: Any) -> None:
        self._require_input(self.dtype == torch.float32, "it is not given float32")
        mean, std = (
            np.array(_plain(values), np.float64, ndmin=1)
            for values in (transform.mean, transform.std)
        )
        self._require(mean.ndim == std.ndim == 1, "its mean or std is not one number a channel")
        self._require(
            all(map(math.isfinite, [*mean, *std])) and std.all(), "a value is 0 or infinite"
        )
        self._mean, self._std = self._mean + mean * self._std, self._std * std
        for i, (make, value) in enumerate(self._erasures):
            if value is None:
                raise ValueError("it comes after erasing with noise")
            self._erasures[i] = make, (value - mean) / std
        self._pass_through(transform)
        for values in (transform.mean, transform.std):
            if isinstance(values, torch.Tensor):
                self._detector.add_tensor(values)

    def _pass_through(self, transform: Any) -> None:
        """v1's arithmetic gives a plain tensor."""
        if not is_v2(transform):
            self.form = "Tensor"


def _check_ratio(transform: Any) -> None:
    if is_v2(transform) and not np.allclose(
        transform._log_ratio.exp().tolist(), transform.ratio, rtol=1e-4
    ):
        raise ValueError("its ratio was changed afterwards")


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _whole(size: Any) -> list[int]:
    items = list(size) if isinstance(size, list | tuple) else [size]
    if not all(isinstance(item, int | np.integer) for item in items):
        raise TypeError(f"{size!r} is not in whole numbers")
    return items


def _pair(transform: Any) -> list[int]:
    """The constructor makes a pair, and one number that is put there later means something else."""
    size = _whole(transform.size)
    if len(size) != 2:
        raise ValueError("its size is not a height and a width")
    return size


def _filter(transform: Any) -> str:
    return ops._image._filter_name(transform.interpolation)


@cache
def _rules(has_torchvision: bool) -> dict[type, Callable[[Chain, Any], None]]:
    rules: dict[type, Callable[[Chain, Any], None]] = {
        torch.nn.Sequential: Chain._sequential,
        torch.nn.Identity: Chain._identity,
    }
    if not has_torchvision:
        return rules
    from torchvision import transforms as v1
    from torchvision.transforms import _presets, v2

    by_name = {
        "Compose": Chain._compose,
        "Identity": Chain._identity,
        "ImageClassification": Chain._preset,
        "Resize": Chain._resize,
        "RandomResizedCrop": Chain._random_resized_crop,
        "CenterCrop": Chain._center_crop,
        "RandomCrop": Chain._random_crop,
        "RandomHorizontalFlip": Chain._flip,
        "RandomVerticalFlip": Chain._vertical_flip,
        "RandomApply": Chain._random_apply,
        "RandomChoice": Chain._random_choice,
        "RandomErasing": Chain._erase,
        **dict.fromkeys(augment.RULES, Chain._augment),
        "ToTensor": Chain._to_tensor,
        "PILToTensor": Chain._pil_to_tensor,
        "ToImage": Chain._to_image,
        "ToPureTensor": Chain._to_pure_tensor,
        "ToDtype": Chain._to_dtype,
        "ConvertImageDtype": Chain._to_dtype,
        "Normalize": Chain._normalize,
    }
    for module in (v1, v2, _presets):
        for name, rule in by_name.items():
            kind = getattr(module, name, None)
            if isinstance(kind, type) and kind.__module__.startswith("torchvision."):
                rules[kind] = rule
    return rules
