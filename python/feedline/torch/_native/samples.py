"""Makes samples natively where PyTorch would make them, for a loader with Python code after them.

A target_transform or a collate_fn then runs as in PyTorch: in the workers, with their generators.
"""

from __future__ import annotations

import os
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from feedline._base.values import have_same_items

from .._executor import Fetcher
from .compiled import CompiledTransform
from .datasets import Translation, check_folder_loader, tensor_chain
from .stock import ChangeDetector, Obstacle


class NativeSamples(Fetcher):
    """Making it raises Obstacle if the dataset has no images that the engine can make."""

    description = "The dataset runs natively, and its target_transform or the collate_fn in Python"

    def __init__(self, loader: torch.utils.data.DataLoader[Any]) -> None:
        super().__init__(loader)
        self._plan: tuple[Any, ChangeDetector] | None = None
        if _compiled(self.dataset, ChangeDetector()) is self.dataset:
            raise Obstacle

    @property
    def source(self) -> Any:
        if self._plan is None or self._plan[1].has_changed():
            detector = ChangeDetector()
            try:
                self._plan = _compiled(self.dataset, detector), detector
            except Obstacle:
                self._plan = self.dataset, detector
        return self._plan[0]


def _with(dataset: Any, /, **attributes: Any) -> Any:
    clone = object.__new__(type(dataset))
    vars(clone).update(vars(dataset), **attributes)
    return clone


def _compiled(dataset: Any, detector: ChangeDetector) -> Any:
    """The dataset with compiled transforms, or itself if it has no images."""
    kind = Translation.kind_of(dataset, detector)
    if kind is Subset:
        inner = _compiled(dataset.dataset, detector)
        return dataset if inner is dataset.dataset else _with(dataset, dataset=inner)
    if kind is ConcatDataset:
        parts = [_compiled(part, detector) for part in dataset.datasets]
        is_same = have_same_items(parts, dataset.datasets)
        return dataset if is_same else _with(dataset, datasets=parts)
    if kind is TensorDataset:
        return dataset
    tensor_chain(dataset.transform, detector)
    transform = CompiledTransform(dataset.transform)
    if kind.__name__ != "DatasetFolder":
        return _with(dataset, transform=transform)
    check_folder_loader(dataset)
    return _with(dataset, transform=transform, loader=os.fsdecode)
