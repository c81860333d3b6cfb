"""Translates torchvision's transforms, v1 or v2, into native operations."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
import torch

from feedline import ops
from feedline._steps import Op

from .stock import Obstacle, Watch, check_behaviour, check_no_hooks, name_of

_METHODS = (
    "__call__",
    "_call_impl",
    "_call_kernel",
    "_needs_transform_list",
    "check_inputs",
    "forward",
    "get_params",
    "make_params",
    "transform",
)
_HALVES = (torch.float16, torch.bfloat16)


class Translatable:
    """A callable of Feedline's that stands for a transform."""

    _transform: Any


class Chain:
    """What a transform does to a Pillow image, as native steps.

    Crops and flips commute with work on each pixel's value, so all of that is gathered into one
    `(pixel / 255 - mean) / std` at the end.
    """

    def __init__(self, transform: Any, watch: Watch) -> None:
        self.form: Literal["Pillow", "Tensor", "Image"] = "Pillow"  # Image is v2's tv_tensors.Image
        self.dtype = torch.uint8
        self.is_random = False
        self._watch = watch
        self._geometry: list[Op] = []
        self._mean, self._std = np.zeros(1), np.ones(1)
        if transform is not None:
            self._add(transform)
        try:
            self.steps = self._geometry + self._conversion()
        except ValueError as error:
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
        if isinstance(step, Translatable):
            self._add(step._transform)
            return
        rule = _rules("torchvision" in sys.modules).get(type(step))
        if rule is None:
            raise Obstacle(f"the transform {name_of(step)} has no native equal")
        check_behaviour(step, type(step), _METHODS, ())
        if isinstance(step, torch.nn.Module):
            check_no_hooks(step)
            if vars(step).get("_compiled_call_impl") or "_transformed_types" in vars(step):
                raise Obstacle(f"this {name_of(step)} has been altered")
        self._watch.add(step)
        try:
            rule(self, step)
        except (ValueError, TypeError, AttributeError, RuntimeError) as error:
            raise Obstacle(f"{name_of(step)} has no native equal here ({error})") from None

    # ---- Containers ----

    def _compose(self, step: Any) -> None:
        if type(step.transforms) not in (list, tuple):
            raise TypeError("its transforms are not in a list")
        for inner in step.transforms:
            self._add(inner)

    def _sequential(self, step: Any) -> None:
        for inner in step:
            self._add(inner)

    def _identity(self, step: Any) -> None:
        pass

    def _preset(self, step: Any) -> None:
        """What the transforms() of pretrained classifiers' weights give."""
        self._require(self.form == "Pillow", "it resizes a tensor")
        self._geometry += [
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

    def _resize(self, step: Any) -> None:
        self._require(
            self.form == "Pillow",
            "a tensor is resized to other values than a Pillow image; resize before converting",
        )
        size = None if step.size is None and _is_v2(step) else _whole(step.size)
        self._geometry.append(ops.resize(size, _filter(step), step.max_size))

    def _random_resized_crop(self, step: Any) -> None:
        # Here PyTorch's resize of bytes is Pillow's but for rounding, which random crops drown.
        is_like_pillow = (
            _is_v2(step)
            and self.dtype == torch.uint8
            and step.antialias is True
            and _filter(step) != "nearest"
        )
        self._require(
            self.form == "Pillow" or is_like_pillow,
            "this tensor is resized to other values than a Pillow image; resize before converting",
        )
        ratio = step.ratio
        if _is_v2(step):
            used = step._log_ratio.exp().tolist()
            self._require(np.allclose(used, ratio, rtol=1e-4), "its ratio was changed afterwards")
        self._add_random(ops.random_resized_crop(_pair(step), step.scale, ratio, _filter(step)))

    def _center_crop(self, step: Any) -> None:
        self._require(not self._mean.any(), "it might pad a normalized image")
        self._geometry.append(ops.center_crop(_whole(step.size)))

    def _random_crop(self, step: Any) -> None:
        padding, fill, mode = step.padding, step.fill, step.padding_mode
        if _is_v2(step):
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
            pads_twice = padding is not None and step.pad_if_needed and not _is_v2(step)
            self._require(self.form == "Pillow" and not pads_twice, "it mirrors in another way")
        fill = fill if mode == "constant" else 0
        self._add_random(ops.random_crop(_pair(step), padding, step.pad_if_needed, fill, mode))

    def _flip(self, step: Any) -> None:
        self._add_random(ops.random_horizontal_flip(float(step.p)))

    def _add_random(self, op: Op) -> None:
        self._geometry.append(op)
        self.is_random = True

    # ---- Types and values ----

    def _takes_pillow(self, step: Any) -> bool:
        """v2 lets by what a transform is not for, where v1 raises."""
        self._require(self.form == "Pillow" or _is_v2(step), "it is given a tensor")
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
        self._require(self.form != "Pillow" or _is_v2(step), "it is given a Pillow image")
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
        self._require(self.dtype == torch.float32, "it is not given float32")
        mean, std = (
            np.array(_plain(values), np.float64, ndmin=1) for values in (step.mean, step.std)
        )
        self._require(mean.ndim == std.ndim == 1, "its mean or std is not one number a channel")
        self._require(
            all(map(math.isfinite, [*mean, *std])) and std.all(), "a value is 0 or infinite"
        )
        self._mean, self._std = self._mean + mean * self._std, self._std * std
        self._pass_through(step)
        for values in (step.mean, step.std):
            if isinstance(values, torch.Tensor):
                self._watch.add_tensor(values)

    def _pass_through(self, step: Any) -> None:
        """v1's arithmetic gives a plain tensor."""
        if not _is_v2(step):
            self.form = "Tensor"


def _is_v2(step: object) -> bool:
    return ".v2." in type(step).__module__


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
