"""Finds NVRTC among PyTorch's libraries, and loads the kernels of src/kernels/cuda/."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from pathlib import Path

import torch

from feedline import _core

DRIVER = b"libcuda.so.1"


def find_nvrtc(version: str) -> bytes:
    """The NVRTC of PyTorch's own version of CUDA, whose code the driver is sure to take. Without a
    wheel of it, this is a name for the system to look up."""
    major = version.partition(".")[0]
    name = f"libnvrtc.so.{'11.2' if major == '11' else major}"
    package = Path(torch.__file__).parent
    roots = package.parent, *map(Path, sys.path)
    folders = [
        root / "nvidia" / part / "lib" for root in roots for part in (f"cu{major}", "cuda_nvrtc")
    ]
    for folder in (package / "lib", *folders):
        if os.path.exists(folder / name):
            # NVRTC opens this by its bare name, which finds one that is loaded already.
            for builtins in folder.glob(f"libnvrtc-builtins.so.{major}.*"):
                ctypes.CDLL(str(builtins))
            return os.fsencode(folder / name)
    return name.encode()


@functools.cache
def load_kernels(index: int) -> object:
    """Compiles them, once for each device. The error is a RuntimeError."""
    if not torch.version.cuda:
        raise RuntimeError("this PyTorch is not built for NVIDIA's CUDA")
    try:
        return _core.open_cuda(DRIVER, find_nvrtc(torch.version.cuda), index)
    except (OSError, ValueError) as error:
        raise RuntimeError(str(error)) from None
