"""Splits a pipeline into the part for the engine and an end that runs on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch

from feedline import _core
from feedline._pipeline.build import build
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.op import Op
from feedline._pipeline.splitting import effect_on_image, has_effect, without_conversions
from feedline._pipeline.tree import Node, last_nodes, replace_last

from . import decoding

What = Literal["normalize", "decode"]
Values = dict[str, Any]
Finish = Callable[[Values], Values]


def check_offload(offload: object, device: object) -> None:
    if offload not in (None, "normalize", "decode"):
        raise ValueError(f"offload must be None, 'normalize' or 'decode', not {offload!r}")
    if offload is not None and device is None:
        raise ValueError(f"offload={offload!r} needs a device")


def _image_type(node: Node) -> tuple[str, list[int]] | None:
    return dict(_core.schema(build(node).handle)).get("image")


def _check_decoding(node: Node) -> None:
    for start in last_nodes(node, has_effect("none", "measures", "reframes")):
        if effect_on_image(start) != "decodes":
            obstacle = f"it cannot come after {start.name}"
        elif _image_type(start) != ("uint8", [-1, -1, 3]):
            obstacle = f"{start.name} does not have mode='rgb'"
        else:
            continue
        raise ValueError(
            "offload='decode' needs the images to be decoded to RGB, and then only cropped, "
            f"resized, flipped and normalized: {obstacle}"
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
        image_type = _image_type(op)
        assert image_type
        return _Conversion(
            op.arguments.get("mean", (0.0,)),
            op.arguments.get("std", (1.0,)),
            getattr(torch, image_type[0]),
            op.arguments.get("layout") != ("hwc",),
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


def _only(conversions: set[_Conversion | None], what: What) -> _Conversion | None:
    if len(conversions) > 1:
        raise ValueError(f"offload={what!r} needs all parts of the data normalized alike")
    return conversions.pop()


class Offload(Protocol):
    """`data` is what the engine makes, and prepare() gives the rest of the work on "image"."""

    data: Dataset

    def prepare(self, values: Values, epoch: int, position: int) -> tuple[Values, Finish | None]:
        """What to send, and what to do with it on the device."""


class _Normalizing:
    def __init__(self, data: Dataset, device: torch.device) -> None:
        if not (split := without_conversions(data._node)):
            raise ValueError(
                "offload='normalize' needs normalize() or to_tensor() as the last operation on "
                "the field 'image', with no Python function after it"
            )
        self.data, self._device = Dataset(split[0]), device
        self._conversion = _only({*map(_Conversion.of, split[1])}, "normalize")

    @functools.cached_property
    def _convert(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """Made on the stream that uses it, or another could reuse its constants too early."""
        assert self._conversion
        return self._conversion.on(self._device)

    def prepare(self, values: Values, epoch: int, position: int) -> tuple[Values, Finish]:
        return values, lambda sent: {**sent, "image": self._convert(sent["image"])}


class _Decoding:
    def __init__(self, data: Dataset, device: torch.device, packs: bool) -> None:
        found: set[_Conversion | None] = set()

        def defer(node: Node) -> Node:
            converts = effect_on_image(node) == "converts"
            found.add(_Conversion.of(node) if converts else None)
            _check_decoding(node.inputs[0] if converts else node)
            return Op("_as_bytes")._after(Op("_defer_decoding", is_packed=packs)._after(node))

        node = replace_last(data._node, has_effect("none"), defer)
        _only(found, "decode")
        self.data, self._decoder = data, None
        if decoding.can_decode(device):
            self.data = Dataset(Op("_pack_jobs")._after(node) if packs else node)
            self._decoder = decoding.Decoder(self.data, device)

    def prepare(self, values: Values, epoch: int, position: int) -> tuple[Values, Finish | None]:
        if (decoder := self._decoder) is None:
            return values, None
        jobs, ids = values["image"], values["__id__"]
        if isinstance(jobs, list):
            jobs = decoding.pack(jobs, ids, epoch, position)
        return {**values, "image": jobs}, lambda sent: {
            **sent,
            "image": decoder.decode(jobs, sent["image"], ids),
        }


def plan_offload(data: Dataset, what: What, device: torch.device, is_local: bool = True) -> Offload:
    """It is not `is_local` if other processes make the batches, perhaps in parts."""
    if what == "normalize":
        return _Normalizing(data, device)
    return _Decoding(data, device, packs=is_local and bool(data._batch_size))
