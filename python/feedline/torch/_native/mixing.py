"""Translates a collate_fn that applies torchvision's MixUp or CutMix to the usual batch."""

from __future__ import annotations

import math
import sys
from typing import Any

from torch.utils.data._utils import collate

from feedline import ops
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.op import Op

from .stock import ChangeDetector, Obstacle, check_transform, listed, name_of
from .wrappers import ARGUMENT, Call, Items, traced_call


class Mixing:
    """What a collate_fn does. Its batch is a `container` of the images and the labels."""

    def __init__(self, collate_fn: Any, detector: ChangeDetector) -> None:
        self._detector = detector
        self._obstacle = obstacle = f"the loader has a collate_fn, {name_of(collate_fn)}"
        call = traced_call(collate_fn, detector)
        if call is None or len(call.args) != 1 or "torchvision" not in sys.modules:
            raise Obstacle(python_parts=[obstacle])
        (given,) = call.args
        is_spread = isinstance(given, Items) and given.count in (None, 2)
        if not _is_usual_batch(given.whole if is_spread else given):
            raise Obstacle(python_parts=[obstacle])
        self.container: type[tuple[Any, ...]] | type[list[Any]] = tuple if is_spread else list
        try:
            self._op = self._translate(call.function)
        except (Obstacle, ValueError, TypeError, AttributeError, RuntimeError) as error:
            raise Obstacle(python_parts=[f"{obstacle}, in which {error}"]) from None

    def after(self, batches: Dataset, has_class_labels: bool) -> Dataset:
        if not has_class_labels:
            part = f"{self._obstacle}, and the samples are not images with int labels"
            raise Obstacle(python_parts=[part])
        try:
            return batches.map(self._op)
        except ValueError as error:
            raise Obstacle(python_parts=[f"{self._obstacle}, in which {error}"]) from None

    def _translate(self, transform: Any) -> Op:
        from torchvision.transforms import v2

        kind = type(transform)
        if kind not in (v2.MixUp, v2.CutMix, v2.RandomChoice, v2.RandomApply, v2.Compose):
            raise Obstacle(f"{name_of(transform)} has no native equal")
        check_transform(transform, self._detector)
        if kind in (v2.MixUp, v2.CutMix):
            options = _options_of(transform)
            return ops.mixup(**options) if kind is v2.MixUp else ops.cutmix(**options, layout="chw")
        held = [self._translate(inner) for inner in listed(transform.transforms, self._detector)]
        if kind is v2.Compose:
            return ops.compose(held)
        if kind is v2.RandomApply:
            return ops.random_apply(held, transform.p)
        return ops.random_choice(held, transform.p)


def _is_usual_batch(value: Any) -> bool:
    if not isinstance(value, Call) or value.function is not collate.default_collate:
        return False
    return len(value.args) == 1 and value.args[0] is ARGUMENT


def _options_of(transform: Any) -> dict[str, Any]:
    from torchvision.transforms.v2 import _utils

    if transform._labels_getter is not _utils._find_labels_default_heuristic:
        raise Obstacle(f"{name_of(transform)} has a labels_getter")
    for used in (transform._dist.concentration0, transform._dist.concentration1):
        if not math.isclose(float(used), transform.alpha, rel_tol=1e-5):
            raise Obstacle(f"the alpha of {name_of(transform)} was changed afterwards")
    return {"alpha": transform.alpha, "num_classes": transform.num_classes}
