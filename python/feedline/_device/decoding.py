"""Decodes, crops and resizes JPEGs on a device, from the requests of src/ops/image/defer.c."""

from __future__ import annotations

import struct
import warnings
from typing import NamedTuple

import torch
from torch.nn.functional import interpolate

from feedline import _core
from feedline._base.errors import SampleError
from feedline._base.values import to_torch

_HEADER = struct.Struct("=14i")


class _Request(NamedTuple):
    is_jpeg: bool
    is_bicubic: bool
    flip_x: bool
    channels: int
    crop: tuple[int, ...]  # x, y, width, height
    resized: tuple[int, ...]  # width, height
    window: tuple[int, ...]
    payload: torch.Tensor


def _read(request: bytes) -> _Request:
    n = _HEADER.unpack_from(request)
    payload = torch.frombuffer(bytearray(request), dtype=torch.uint8, offset=_HEADER.size)
    return _Request(n[0], n[1], n[2], n[3], n[4:8], n[8:10], n[10:], payload)


def _decode_natively(file: torch.Tensor) -> torch.Tensor:
    data = _core.make("op", "decode_image", {}, (_core.blank(0),))
    pixels: torch.Tensor = to_torch(
        _core.apply(data, ("bytes", (), file.numpy()), 0, None)["image"]
    )
    return pixels.permute(2, 0, 1)


def _decode(files: list[torch.Tensor], device: torch.device) -> list[torch.Tensor | None]:
    """None for each file that the device's decoder refuses."""
    from torchvision.io import ImageReadMode, decode_jpeg

    if files and device.type == "cuda":
        # nvJPEG writes from a stream of its own, perhaps into memory that was freed on this one
        # and that the last batch's kernels have yet to read.
        torch.cuda.current_stream(device).synchronize()
    try:
        return list(decode_jpeg(files, ImageReadMode.RGB, device=device)) if files else []
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        if len(files) == 1:
            return [None]
    half = len(files) // 2
    return _decode(files[:half], device) + _decode(files[half:], device)


def _crop(image: torch.Tensor, rect: tuple[int, ...]) -> torch.Tensor:
    x, y, width, height = rect
    return image[..., y : y + height, x : x + width]


def _render(image: torch.Tensor, request: _Request) -> torch.Tensor:
    image = _crop(image, request.crop)
    if request.resized != request.crop[2:]:
        width, height = request.resized
        mode = "bicubic" if request.is_bicubic else "bilinear"
        floats = image[None].float()
        # Pillow clips between its two passes, which shows only where a filter overshoots.
        for rows in (request.crop[3], height) if request.is_bicubic else (height,):
            floats = interpolate(floats, (rows, width), mode=mode, antialias=True)
            floats = floats.round_().clamp_(0, 255)
        image = floats[0].to(torch.uint8)
    image = _crop(image, request.window)
    return (image.flip(2) if request.flip_x else image).permute(1, 2, 0)


def decode_batch(
    encoded: list[bytes], device: torch.device, ids: torch.Tensor, epoch: int, position: int
) -> torch.Tensor:
    """A batch of uint8[N, H, W, C] on the device. The last three arguments serve errors."""
    requests = [_read(request) for request in encoded]
    results = _decode([request.payload for request in requests if request.is_jpeg], device)
    if len(results) > 1 and all(image is None for image in results):
        warnings.warn(
            f"torchvision could not decode any JPEG of a batch on {device}, so the CPU did, on "
            "the consumer's thread. Was torchvision built with nvJPEG?",
            stacklevel=1,
        )
    decoded = iter(results)

    def fail(index: int, stage: str, cause: str) -> SampleError:
        row = int(ids[index])
        message = f"sample {row}, stage {stage}: {cause}"
        return SampleError(message, row, None, stage, epoch, position + index)

    images = []
    for index, request in enumerate(requests):
        width, height = request.window[2:]
        if request.window[2:] != requests[0].window[2:]:
            cause = "the images of a batch differ in size; resize or crop them to one shape"
            raise fail(index, "collate", cause)
        if not request.is_jpeg:
            images.append(request.payload.view(height, width, request.channels).to(device))
            continue
        image = next(decoded)
        try:
            image = _decode_natively(request.payload) if image is None else image
        except SampleError as error:
            raise fail(index, "decode", error._reason) from None
        images.append(_render(image.to(device), request))
    return torch.stack(images).contiguous()
