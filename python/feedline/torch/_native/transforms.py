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
from .stock import Obstacle, Obstacles, Watch, check_transform, is_v2, listed, name_of
from .wrappers import unwrapped

_HALVES = (torch.float16, torch.bfloat16)


class _WrongInputError(ValueError):
    """A transform does not suit the form or the dtype that it is given."""


class Translatable:
    """A callable of Feedline's that stands for a transform."""

    _transform: Any


class Chain:
    """What a transform does to a Pillow image, as native steps.

    Crops and flips commute with work on each pixel's value, so all of that is gathered into one
    `(pixel / 255 - mean) / std` at the end. Only erasing comes after that.
    """

    def __init__(self, transform: Any, watch: Watch) -> None:
        self.form: Literal["Pillow", "Tensor", "Image"] = "Pillow"  # Image is v2's tv_tensors.Image
        self.dtype = torch.uint8
        self.is_random = False
        self._watch = watch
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
            self.steps = self._on_bytes + self._conversion()
            self.steps += [make("random" if v is None else v) for make, v in self._erasures]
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

    def _add(self, step: Any) -> None:
        """It goes on after an obstacle, so that explain() can list them all."""
        with self._obstacles:
            self._translate(step)

    def _translate(self, step: Any) -> None:
        if isinstance(step, Translatable):
            self._add(step._transform)
            return
        rule = _rules("torchvision" in sys.modules).get(type(step))
        if rule is None:
            inner = unwrapped(step, self._watch)
            if inner is None:
                self._is_form_known = False
                raise Obstacle(f"the transform {name_of(step)} has no native equal")
            found, before = self._obstacles.found, len(self._obstacles.found)
            self._add(inner)
            found[before:] = [Obstacle(f"in {name_of(step)}, {each}") for each in found[before:]]
            return
        check_transform(step, self._watch)
        try:
            rule(self, step)
        except (ValueError, TypeError, AttributeError, RuntimeError) as error:
            # After an unknown transform, what this one is given is only a guess.
            if self._is_form_known or not isinstance(error, _WrongInputError):
                raise Obstacle(f"{name_of(step)} has no native equal here ({error})") from None

    def _append(self, op: Op, is_random: bool = False) -> None:
        self._require(not self._erasures, "it comes after floats were erased")
        self._on_bytes.append(op)
        self.is_random |= is_random

    # ---- Containers ----

    def _compose(self, step: Any) -> None:
        if type(step.transforms) not in (list, tuple):
            raise TypeError("its transforms are not in a list")
        for inner in step.transforms:
            self._add(inner)

    def _sequential(self, step: Any) -> None:
        for inner in step:
            self._add(inner)

    def _branch(self, steps: list[Any]) -> Op:
        def state() -> tuple[Any, ...]:
            return (
                self.form,
                self.dtype,
                self._mean.tolist(),
                self._std.tolist(),
                len(self._erasures),
            )

        before, outer, self._on_bytes = state(), self._on_bytes, []
        for inner in steps:
            self._add(inner)
        self._require(state() == before, "it holds a transform that converts or works on floats")
        held, self._on_bytes = self._on_bytes, outer
        return held[0] if len(held) == 1 else ops.compose(held)

    def _random_apply(self, step: Any) -> None:
        branch = self._branch(listed(step.transforms, self._watch))
        self._add_random(ops.random_apply([branch], step.p))

    def _random_choice(self, step: Any) -> None:
        branches = [self._branch([inner]) for inner in listed(step.transforms, self._watch)]
        self._add_random(ops.random_choice(branches, step.p))

    def _identity(self, step: Any) -> None:
        pass

    def _preset(self, step: Any) -> None:
        """What the transforms() of pretrained classifiers' weights give."""
        self._require(self.form == "Pillow", "it resizes a tensor")
        self._on_bytes += [
            ops.resize(_whole(step.resize_size), _filter(step)),
            ops.center_crop(_whole(step.crop_size)),
        ]
        self.form = "Tensor"
        self._cast(torch.float32, scales=True)
        self._normalize(step)

    # ---- Geometry ----

    @staticmethod
    def _require(holds: object, complaint: str) -> None:
        if not holds:
            raise ValueError(complaint)

    @staticmethod
    def _require_input(holds: object, complaint: str) -> None:
        if not holds:
            raise _WrongInputError(complaint)

    def _resize(self, step: Any) -> None:
        self._require(
            self.form == "Pillow",
            "a tensor is resized to other values than a Pillow image; resize before converting",
        )
        size = None if step.size is None and is_v2(step) else _whole(step.size)
        self._append(ops.resize(size, _filter(step), step.max_size))

    def _random_resized_crop(self, step: Any) -> None:
        # Here PyTorch's resize of bytes is Pillow's but for rounding, which random crops drown.
        is_like_pillow = (
            is_v2(step)
            and self.dtype == torch.uint8
            and step.antialias is True
            and _filter(step) in ("bilinear", "bicubic")
        )
        self._require(
            self.form == "Pillow" or is_like_pillow,
            "this tensor is resized to other values than a Pillow image; resize before converting",
        )
        _check_ratio(step)
        self._add_random(
            ops.random_resized_crop(_pair(step), step.scale, step.ratio, _filter(step))
        )

    def _center_crop(self, step: Any) -> None:
        self._require(not self._mean.any(), "it might pad a normalized image")
        self._append(ops.center_crop(_whole(step.size)))

    def _random_crop(self, step: Any) -> None:
        padding, fill, mode = step.padding, step.fill, step.padding_mode
        if is_v2(step):
            self._require(list(step._fill) == ["others"], "its fill depends on the type")
            fill = step._fill["others"]
            if padding is not None:
                left, right, top, bottom = padding
                padding = left, top, right, bottom
        padding = None if padding is None else _whole(padding)
        if padding is None and not step.pad_if_needed:
            fill, mode = 0, "constant"
        elif mode == "constant":
            fill = 0 if fill is None else fill
            keeps_zero = not np.any(fill) and not self._mean.any()
            self._require(self.dtype == torch.uint8 or keeps_zero, "it fills an image of floats")
        elif mode != "edge":
            pads_twice = padding is not None and step.pad_if_needed and not is_v2(step)
            self._require(self.form == "Pillow" and not pads_twice, "it mirrors in another way")
        fill = fill if mode == "constant" else 0
        self._add_random(ops.random_crop(_pair(step), padding, step.pad_if_needed, fill, mode))

    def _flip(self, step: Any) -> None:
        self._add_random(ops.random_horizontal_flip(float(step.p)))

    def _vertical_flip(self, step: Any) -> None:
        self._add_random(ops.random_vertical_flip(float(step.p)))

    def _add_random(self, op: Op) -> None:
        self._append(op, is_random=True)

    # ---- Augmentation ----

    def _keeps_form(self, step: Any) -> None:
        self._require_input(self.form != "Image" or is_v2(step), "it is given a tv_tensors.Image")

    def _augment(self, step: Any) -> None:
        self._require_input(self.dtype == torch.uint8, "it is given floats; convert after it")
        self._keeps_form(step)
        name = type(step).__name__
        op = augment.RULES[name](augment.Augmenter(step, self.form == "Pillow", self._watch))
        self._append(op, is_random=name != "Grayscale")

    def _erase(self, step: Any) -> None:
        self._require_input(self.form != "Pillow" or is_v2(step), "it is given a Pillow image")
        self._keeps_form(step)
        _check_ratio(step)
        self._require(len(step.scale) == len(step.ratio) == 2, "its scale or ratio is not a pair")
        make = partial(ops.random_erasing, step.p, step.scale, step.ratio)
        is_noise = step.value is None if is_v2(step) else isinstance(step.value, str)
        value = None if is_noise else np.array(step.value, np.float64, ndmin=1)
        if self.dtype == torch.uint8:
            self._add_random(make("random" if value is None else value.tolist()))
        else:
            self._erasures.append((make, value))
            self.is_random = True

    # ---- Types and values ----

    def _takes_pillow(self, step: Any) -> bool:
        """v2 lets by what a transform is not for, where v1 raises."""
        self._require_input(self.form == "Pillow" or is_v2(step), "it is given a tensor")
        return self.form == "Pillow"

    def _to_tensor(self, step: Any) -> None:
        if self._takes_pillow(step):
            self._require(
                torch.get_default_dtype() == torch.float32, "the default dtype is not float32"
            )
            self.form, self.dtype = "Tensor", torch.float32

    def _pil_to_tensor(self, step: Any) -> None:
        if self._takes_pillow(step):
            self.form = "Tensor"

    def _to_image(self, step: Any) -> None:
        self.form = "Image"

    def _to_pure_tensor(self, step: Any) -> None:
        if self.form == "Image":
            self.form = "Tensor"

    def _to_dtype(self, step: Any) -> None:
        self._require_input(self.form != "Pillow" or is_v2(step), "it is given a Pillow image")
        if self.form != "Pillow":
            self._cast(step.dtype, getattr(step, "scale", True))
            self._pass_through(step)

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

    def _normalize(self, step: Any) -> None:
        self._require_input(self.dtype == torch.float32, "it is not given float32")
        mean, std = (
            np.array(_plain(values), np.float64, ndmin=1) for values in (step.mean, step.std)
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
        self._pass_through(step)
        for values in (step.mean, step.std):
            if isinstance(values, torch.Tensor):
                self._watch.add_tensor(values)

    def _pass_through(self, step: Any) -> None:
        """v1's arithmetic gives a plain tensor."""
        if not is_v2(step):
            self.form = "Tensor"


def _check_ratio(step: Any) -> None:
    if is_v2(step) and not np.allclose(step._log_ratio.exp().tolist(), step.ratio, rtol=1e-4):
        raise ValueError("its ratio was changed afterwards")


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _whole(size: Any) -> list[int]:
    items = list(size) if isinstance(size, list | tuple) else [size]
    if not all(isinstance(item, int | np.integer) for item in items):
        raise TypeError(f"{size!r} is not in whole numbers")
    return items


def _pair(step: Any) -> list[int]:
    """The constructor makes a pair, and one number that is put there later means something else."""
    size = _whole(step.size)
    if len(size) != 2:
        raise ValueError("its size is not a height and a width")
    return size


def _filter(step: Any) -> str:
    return ops._image._filter_name(step.interpolation)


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
