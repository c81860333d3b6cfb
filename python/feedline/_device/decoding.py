"""Runs the jobs of src/ops/image/defer.c on a device, and compares its first results."""

from __future__ import annotations

from typing import Any

import torch

from feedline import _core
from feedline._base.errors import SampleError, warn
from feedline._pipeline.dataset import Dataset

from . import cuda

# Whole batches are compared with the CPU's until the device has decoded this many JPEGs.
_COMPARED_JPEGS = 32


def can_decode(device: torch.device) -> bool:
    """The CPU runs the same kernels as a GPU. Where no kernels can run, this warns."""
    try:
        if device.type not in ("cpu", "cuda"):
            raise RuntimeError("the kernels are for CUDA")
        if device.type == "cuda":
            cuda.load_kernels(device.index)
    except RuntimeError as error:
        warn(f"offload='decode' leaves the work to the CPU, not {device}: {error}")
        return False
    return True


def pack(jobs: list[bytes], ids: torch.Tensor, epoch: int, position: int) -> torch.Tensor:
    """For jobs that the engine has not packed. The last three arguments serve errors."""
    packed = _core.pack_jobs(tuple(jobs))
    if not isinstance(packed, int):
        return torch.frombuffer(packed, dtype=torch.uint8)
    row, cause = int(ids[packed]), "the images of a batch differ in size; resize or crop them"
    message = f"sample {row}, stage collate: {cause}"
    raise SampleError(message, row, None, "collate", epoch, position + packed)


def _rounded(size_bytes: int) -> int:
    """PyTorch's allocator keeps a block of each size that it could not serve, so there are few."""
    step = 1 << max(size_bytes.bit_length() - 2, 0)
    return -(-size_bytes // step) * step


class Decoder:
    """`data` is the dataset that makes the jobs."""

    def __init__(self, data: Dataset, device: torch.device) -> None:
        self._data, self._device = data, device
        self._kernels = cuda.load_kernels(device.index) if device.type == "cuda" else None
        self._compared_jpegs: int | None = None
        _core.add_digests(data._handle, True)

    def _empty(self, shape: Any, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self._device)

    def _stream(self) -> int:
        is_cuda = self._device.type == "cuda"
        return torch.cuda.current_stream(self._device).cuda_stream if is_cuda else 0

    def decode(self, jobs: torch.Tensor, sent: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """The images of packed `jobs`, which the current stream is copying to `sent`.

        The kernels follow on that stream, on which `sent` and the scratch memory were allocated.
        So PyTorch can give those only to later work, and they need not outlive this call.
        """
        dtype, shape, scratch_bytes, jpegs = _core.describe_jobs(jobs.data_ptr())
        images = self._empty(shape, getattr(torch, dtype))
        scratch = self._empty(_rounded(scratch_bytes + 1))
        addresses = (each.data_ptr() for each in (jobs, sent, scratch, images))
        try:
            _core.run_jobs(self._kernels, self._stream(), *addresses)
        except ValueError as error:
            raise RuntimeError(f"cannot decode on {self._device}: {error}") from None
        if self._compared_jpegs is None or (jpegs and self._compared_jpegs < _COMPARED_JPEGS):
            self._compare(jobs, images.cpu(), ids)
            self._compared_jpegs = (self._compared_jpegs or 0) + jpegs
            _core.add_digests(self._data._handle, self._compared_jpegs < _COMPARED_JPEGS)
        return images

    def _compare(self, jobs: torch.Tensor, images: torch.Tensor, ids: torch.Tensor) -> None:
        index = _core.find_wrong_image(jobs.data_ptr(), images.data_ptr())
        if index >= 0:
            raise RuntimeError(
                f"{self._device} decoded sample {int(ids[index])} to other values than the CPU. "
                "That is a fault in Feedline, the driver or the device; use offload='normalize'"
            )
