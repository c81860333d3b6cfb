"""Splits a pipeline into the part for the engine and an end that runs on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from feedline._pipeline.dataset import Dataset
from feedline._pipeline.op import Op
from feedline._pipeline.tree import Node, last_nodes, replace_last

from . import decoding

What = Literal["normalize", "decode"]

_CONVERSIONS = ("normalize", "to_tensor", "_to_planes")
_GEOMETRY = (
    "resize",
    "center_crop",
    "random_crop",
    "random_resized_crop",
    "random_horizontal_flip",
    "random_vertical_flip",
    "random_iou_crop",
    "random_shortest_size",
    "sanitize_bounding_boxes",
)


def check_offload(offload: object, device: object) -> None:
    if offload not in (None, "normalize", "decode"):
        raise ValueError(f"offload must be None, 'normalize' or 'decode', not {offload!r}")
    if offload is not None and device is None:
        raise ValueError(f"offload={offload!r} needs a device")


def _argument(op: Node, name: str, default: Any) -> Any:
    return op.arguments.get(name, (default,))


def _word(op: Node, name: str, default: str) -> str:
    return str(_argument(op, name, default)[0])


def _passes_image(op: Node, has_pixels: bool = False) -> bool:
    """Whether the step leaves the field "image" as it is, and can do with what stands for it."""
    if op.keeps_samples or op.name in ("annotate", "pad_boxes"):
        return True
    if op.name == "match_anchors":
        return has_pixels  # it checks the image's size
    if op.name == "sanitize_bounding_boxes" and has_pixels:
        return True
    if op.name == "keep":
        return "image" in _argument(op, "fields", "")
    if op.name == "rename":
        return "image" not in _argument(op, "old", "") + _argument(op, "new", "")
    if op.name == "decode_image":
        return "image" not in _argument(op, "field", "image") + _argument(op, "into", "image")
    return op.name in _CONVERSIONS + _GEOMETRY and _word(op, "field", "image") != "image"


def _check_decodes(node: Node) -> None:
    for op in last_nodes(node, lambda op: _passes_image(op) or op.name in _GEOMETRY):
        if op.name != "decode_image" or _word(op, "mode", "rgb") != "rgb":
            raise ValueError(
                "offload='decode' needs the images to be decoded to RGB, and then only cropped, "
                "resized, flipped and normalized"
            )


@dataclass(frozen=True)
class _Conversion:
    """The last operation, for a batch of uint8[N, H, W] or uint8[N, H, W, C] on a device."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: torch.dtype
    is_planar: bool

    @staticmethod
    def of(op: Node) -> _Conversion:
        dtype = "uint8" if op.name == "_to_planes" else _word(op, "dtype", "float32")
        return _Conversion(
            _argument(op, "mean", 0.0),
            _argument(op, "std", 1.0),
            getattr(torch, dtype),
            _word(op, "layout", "chw") == "chw",
        )

    def on(self, device: torch.device) -> Callable[[torch.Tensor], torch.Tensor]:
        shape = (-1, 1, 1) if self.is_planar else (-1,)
        mean, std = (
            torch.tensor(values, dtype=torch.float64, device="cpu").view(shape)
            for values in (self.mean, self.std)
        )
        scale, bias = (1 / (255 * std)).float().to(device), (-mean / std).float().to(device)

        def convert(pixels: torch.Tensor) -> torch.Tensor:
            pixels = pixels.unsqueeze(3) if pixels.ndim == 3 else pixels
            pixels = pixels.permute(0, 3, 1, 2) if self.is_planar else pixels
            if self.dtype == torch.uint8:
                return pixels.contiguous()
            floats = pixels.to(torch.float32, memory_format=torch.contiguous_format)
            return floats.mul_(scale).add_(bias).to(self.dtype)

        return convert


class Offload:
    """`data` is what the engine makes, and finish() does the rest of the work on "image"."""

    def __init__(self, data: Dataset, what: What, device: torch.device) -> None:
        self._decodes = what == "decode"
        self._device = device
        found: set[_Conversion | None] = set()

        def replace(part: Node) -> Node:
            if part.name in _CONVERSIONS:
                found.add(_Conversion.of(part))
                part = part.inputs[0]
            elif self._decodes:
                found.add(None)
            else:
                raise ValueError(
                    "offload='normalize' needs normalize() or to_tensor() as the last step on "
                    "the field 'image', with no Python function after it"
                )
            if not self._decodes:
                return part
            _check_decodes(part)
            return Op("_as_bytes")._on(Op("_defer_decoding")._on(part))

        passes = functools.partial(_passes_image, has_pixels=not self._decodes)
        self.data = Dataset(replace_last(data._node, passes, replace))
        if len(found) > 1:
            raise ValueError(f"offload={what!r} needs all parts of the data normalized alike")
        self._conversion = found.pop()

    @functools.cached_property
    def _convert(self) -> Callable[[torch.Tensor], torch.Tensor] | None:
        """Made on the stream that uses it, or another could reuse its constants too early."""
        return self._conversion.on(self._device) if self._conversion else None

    def finish(self, values: dict[str, Any], epoch: int, position: int) -> dict[str, Any]:
        image = values["image"]
        if self._decodes:
            image = decoding.carry_out(image, self._device, values["__id__"], epoch, position)
        return {**values, "image": self._convert(image) if self._convert else image}
