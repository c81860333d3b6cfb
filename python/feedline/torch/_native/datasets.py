"""Translates PyTorch's and torchvision's stock datasets into Feedline's."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from feedline import ops
from feedline._base.values import have_same_items
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.op import Op
from feedline._sources.arrays import arrays, concat

from .kept import Kept
from .stock import ChangeDetector, Obstacle, Obstacles, check_behaviour, check_function, name_of
from .transforms import Chain

_METHODS = ("__getitem__", "__getitems__", "__len__")
_NATIVE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_PILLOW_PIXEL_LIMIT = 89_478_485  # its default, at twice which the engine refuses too

UNKNOWN_DATASET = "is not a dataset that the engine knows"
DECODE_OPS = (Op("_refuse_wide_gray"), ops.decode_image())


def check_pillow() -> None:
    """Files that the engine refuses go to Pillow, so only a stricter Pillow is an obstacle."""
    from PIL import Image

    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < _PILLOW_PIXEL_LIMIT:
        raise Obstacle("PIL.Image.MAX_IMAGE_PIXELS has been lowered")


def check_folder_loader(dataset: Any) -> None:
    import torchvision

    folder = torchvision.datasets.folder
    if dataset.loader not in (folder.default_loader, folder.pil_loader):
        raise Obstacle(f"the dataset has a loader of its own, {name_of(dataset.loader)}")
    if dataset.loader is folder.default_loader and torchvision.get_image_backend() != "PIL":
        raise Obstacle("torchvision's image backend is not Pillow")
    check_function(dataset.loader, "torchvision's image loader")
    check_pillow()


def tensor_chain(transform: Any, detector: ChangeDetector) -> Chain:
    from torchvision.tv_tensors import _torch_function_helpers

    chain = Chain(transform, detector)
    if chain.form == "Pillow":
        raise Obstacle("the transform does not give a tensor")
    if chain.form == "Image" and _torch_function_helpers._must_return_subclass():
        raise Obstacle("tv_tensors.set_return_type() makes the batches TVTensors")
    return chain


def _int64_labels(labels: Sequence[Any]) -> NDArray[np.int64]:
    """Collating gives other types for other labels, even for True or 1.0."""
    if odd := set(map(type, labels)) - {int, np.int64}:
        raise Obstacle(f"a label is of type {odd.pop().__name__}, not int")
    return np.array(labels, np.int64)


def _files_table(samples: Sequence[Any]) -> Dataset:
    if set(map(len, samples)) - {2}:
        raise Obstacle("an item of samples is not a path and a label")
    paths = list(map(operator.itemgetter(0), samples))
    try:
        joined = os.fsencode("\0".join([*paths, ""]))
    except TypeError:
        joined = b"\0".join([*map(os.fsencode, paths), b""])
    some = [os.fsdecode(path).lower() for path in paths[:: len(paths) // 512 + 1]]
    if 4 * sum(not path.endswith(_NATIVE_SUFFIXES) for path in some) > len(some):
        raise Obstacle("many files are not JPEG, PNG or WebP, and Pillow would hold the GIL")
    labels = _int64_labels(list(map(operator.itemgetter(1), samples)))
    return Dataset._open("_paths", paths=np.frombuffer(joined, np.uint8), labels=labels)


class Translation:
    """`data` has the dataset's rows, and `fields` names the parts of a sample in their order.

    A trial only looks for obstacles. It ends with one, perhaps empty, before it builds a table.
    """

    def __init__(
        self, dataset: Any, kept: Kept, detector: ChangeDetector, is_trial: bool = False
    ) -> None:
        self._is_trial = is_trial
        self.detector = detector
        self.has_class_labels = True  # each is one int64
        self.fields: tuple[str, ...] = ()
        self.tensor_row_bytes: int | None = 0  # None if there is more work than copying
        self._known = kept.tables
        self._used: list[tuple[list[Any], Dataset]] = []
        try:
            self.data = self._translate(dataset)
        except (ValueError, TypeError, OverflowError, RuntimeError) as error:
            raise Obstacle(str(error)) from None
        finally:
            kept.tables = self._used

    @staticmethod
    def kind_of(dataset: Any, detector: ChangeDetector) -> type:
        """The stock class that it behaves as. It is watched from now on."""
        kinds: list[tuple[type, tuple[str, ...]]] = [
            (Subset, ("dataset", "indices")),
            (ConcatDataset, ("datasets", "cumulative_sizes")),
            (TensorDataset, ("tensors",)),
        ]
        if stock := sys.modules.get("torchvision.datasets"):
            both = ("transform", "target_transform")
            kinds += [
                (stock.DatasetFolder, ("samples", "loader", *both)),
                (stock.CIFAR10, ("data", "targets", *both)),
                (stock.MNIST, ("data", "targets", *both)),
            ]
        for base, fields in kinds:
            if isinstance(base, type) and base in type(dataset).__mro__:
                check_behaviour(dataset, base, _METHODS, fields)
                detector.add(dataset)
                return base
        raise Obstacle(f"{type(dataset).__name__} {UNKNOWN_DATASET}")

    def _translate(self, dataset: Any) -> Dataset:
        translators = {
            "Subset": self._subset,
            "ConcatDataset": self._concat,
            "TensorDataset": self._tensors,
            "DatasetFolder": self._folder,
            "CIFAR10": self._cifar,
            "MNIST": self._mnist,
        }
        obstacles = Obstacles()
        with obstacles:
            translate = translators[self.kind_of(dataset, self.detector).__name__]
        if obstacles.found and any(b.__name__ in translators for b in type(dataset).__mro__):
            with obstacles:  # what else would stand in the way of this subclass
                Chain(getattr(dataset, "__dict__", {}).get("transform"), self.detector)
        obstacles.check()
        return translate(dataset)

    def _name_fields(self, fields: tuple[str, ...]) -> None:
        if self.fields not in ((), fields):
            raise Obstacle("the parts of the ConcatDataset have samples of different kinds")
        self.fields = fields

    # ---- Datasets of datasets ----

    def _subset(self, dataset: Any) -> Dataset:
        inner, indices = self._translate(dataset.dataset), dataset.indices
        if type(indices) is range:
            indices = np.arange(indices.start, indices.stop, indices.step)
        elif type(indices) is torch.Tensor:
            indices = self._memory_of(indices)
        elif type(indices) not in (list, tuple, np.ndarray):
            raise Obstacle(f"the indices of the Subset are a {type(indices).__name__}")
        rows = np.asarray(indices)
        if rows.size and rows.dtype.kind not in "iu":
            raise Obstacle(f"the indices of the Subset are {rows.dtype}")
        return inner.select(rows)

    def _concat(self, dataset: Any) -> Dataset:
        parts, obstacles = [], Obstacles()
        for part in dataset.datasets:
            with obstacles:
                parts.append(self._translate(part))
        obstacles.check()
        if np.cumsum([len(part) for part in parts]).tolist() != list(dataset.cumulative_sizes):
            raise Obstacle("a part of the ConcatDataset has changed its length")
        return concat(parts)

    # ---- Arrays, which are read where they lie ----

    def _check_tensor(self, tensor: Any) -> None:
        if type(tensor) is not torch.Tensor:
            raise Obstacle(f"a {type(tensor).__name__} stands in place of a tensor")
        if tensor.requires_grad:
            raise Obstacle("a tensor requires grad")
        if not tensor.is_cpu:
            raise Obstacle(f"a tensor is on {tensor.device}")
        is_plain = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if not is_plain or tensor.is_complex() or tensor.is_neg():
            raise Obstacle("a tensor is not a dense array of real numbers")
        self.detector.add_tensor(tensor)

    def _memory_of(self, tensor: Any) -> NDArray[Any]:
        self._check_tensor(tensor)
        array: NDArray[Any] = tensor.numpy()
        return array

    def _tensors(self, dataset: Any) -> Dataset:
        tensors = list(dataset.tensors)
        self.has_class_labels = False
        for tensor in tensors:
            self._check_tensor(tensor)
            if tensor.ndim > 7:
                raise Obstacle("a tensor has more than 7 dimensions")
            if not tensor[:1].is_contiguous() or (len(tensor) > 1 and tensor.stride(0) == 0):
                raise Obstacle("a tensor's rows are not contiguous, and would have to be copied")
        self._name_fields(tuple(map(str, range(len(tensors)))))
        if self.tensor_row_bytes is not None:
            row_bytes = sum(tensor[:1].nbytes for tensor in tensors)
            self.tensor_row_bytes = max(self.tensor_row_bytes, row_bytes)
        return arrays(**dict(zip(self.fields, tensors, strict=True)))

    def _labels(self, targets: Any, count: int) -> NDArray[Any]:
        if type(targets) in (list, tuple):
            labels: NDArray[Any] = _int64_labels(targets)
        else:
            labels = targets if type(targets) is np.ndarray else self._memory_of(targets)
        if len(labels) < count or labels.dtype.kind not in "biuf":
            raise Obstacle("targets does not hold a number for every image")
        return labels[:count]

    def _cifar(self, dataset: Any) -> Dataset:
        images = dataset.data
        if type(images) is not np.ndarray or images.dtype != np.uint8 or images.shape[3:] != (3,):
            raise Obstacle("data is not an array of uint8[N, H, W, 3]")
        labels = self._labels(dataset.targets, len(images))
        self.has_class_labels &= labels.dtype == np.int64 and labels.ndim == 1
        planes = images.transpose(0, 3, 1, 2)
        if planes[:1].flags.c_contiguous:
            source = arrays(image=planes, label=labels).map(Op("_from_planes"))
        else:
            source = arrays(image=images, label=labels)
        return source.map(*self._operations(dataset))

    def _mnist(self, dataset: Any) -> Dataset:
        images = self._memory_of(dataset.data)
        if images.dtype != np.uint8 or images.ndim != 3:
            raise Obstacle("data is not a tensor of uint8[N, H, W]")
        labels = self._labels(dataset.targets, len(images))
        if labels.dtype.kind == "f" or labels.ndim != 1:
            raise Obstacle("targets does not hold a whole number for every image")
        source = arrays(image=images, label=labels.astype(np.int64, copy=False))
        return source.map(*self._operations(dataset))

    # ---- Files ----

    def _folder(self, dataset: Any) -> Dataset:
        obstacles = Obstacles()
        with obstacles:
            check_folder_loader(dataset)
        with obstacles:
            operations = self._operations(dataset)
        obstacles.check()  # first, as the table is the costly part
        return self._table_of(dataset.samples).map(*DECODE_OPS, *operations)

    def _table_of(self, samples: Any) -> Dataset:
        if type(samples) not in (list, tuple):
            raise Obstacle(f"samples is a {type(samples).__name__}, not a list")
        for seen, table in self._used + self._known:
            if have_same_items(seen, samples):
                self._used.append((seen, table))
                return table
        table = _files_table(samples)
        # The same tuple has the same content, as the copy keeps it alive. A list may have changed.
        if set(map(type, samples)) <= {tuple}:
            self._used.append((list(samples), table))
        return table

    def _operations(self, dataset: Any) -> list[Op]:
        chain = tensor_chain(dataset.transform, self.detector)
        if dataset.target_transform is not None:
            raise Obstacle(python_parts=["the dataset has a target_transform"])
        if self._is_trial:
            raise Obstacle
        self._name_fields(("image", "label"))
        self.tensor_row_bytes = None
        return chain.operations
