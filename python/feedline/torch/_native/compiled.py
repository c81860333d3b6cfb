"""A native stand-in for a transform, for datasets that stay in Python."""

from __future__ import annotations

import copy
import io
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from feedline import _core
from feedline._base.errors import SampleError, report_notices
from feedline._base.values import to_native, to_numpy, to_torch
from feedline._pipeline.op import native_arguments

from .datasets import DECODE_OPS, check_pillow
from .executor import name_file
from .stock import ChangeDetector, Obstacle
from .transforms import Chain, Translatable

if TYPE_CHECKING:
    from collections.abc import Callable

    from feedline._core import DatasetHandle, Triple, Value

_FILE = 0
_CHANNELS = {"L": 1, "RGB": 3}


def compile_transform(transform: Any) -> Callable[[Any], Any]:
    """Returns a native equal of a torchvision `transform`, v1 or v2, as it is now.

    The result takes a Pillow image, or the path or the bytes of an image file, which it reads as
    RGB. The last two are much faster, as it then decodes only the part of a JPEG that it needs. A
    Pillow image keeps its mode, and modes other than RGB and L go through torchvision.

    It returns the same type as `transform`, can be pickled, and releases the GIL. A random
    transform takes one number a call from PyTorch's global generator, so it follows
    `torch.manual_seed`.

    A transform that has no native equal raises ValueError. Compile the part before it, and call the
    rest on the result.
    """
    try:
        Chain(transform, ChangeDetector())
    except Obstacle as obstacle:
        raise ValueError(f"cannot compile the transform: {obstacle}") from None
    return CompiledTransform(copy.deepcopy(transform))


class CompiledTransform(Translatable):
    def __init__(self, transform: Any) -> None:
        self._transform = transform
        self._chain = Chain(transform, ChangeDetector())
        self._entry_points = _core.open_entry_points()
        self._plans = {channels: self._plan(channels) for channels in (_FILE, *_CHANNELS.values())}

    def _plan(self, channels: int) -> DatasetHandle | None:
        """None if the transform does not suit such images; torchvision then runs, or raises."""
        plan = _core.blank(channels)
        try:
            for op in (*(DECODE_OPS if channels == _FILE else ()), *self._chain.operations):
                plan = _core.make("op", op._node.name, native_arguments(op._node), (plan,))
        except ValueError:
            return None
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_transform, (self._transform,)

    def __repr__(self) -> str:
        return f"compile_transform({self._transform!r})"

    def __call__(self, image: Any) -> Any:
        from PIL import Image

        if isinstance(image, Image.Image):
            plan = self._plans.get(_CHANNELS.get(image.mode, -1))
            pixels = None if plan is None or 0 in image.size else np.atleast_3d(np.asarray(image))
            result = None if pixels is None else self._run(plan, to_native(pixels))
            return self._present(result) if isinstance(result, tuple) else self._in_python(image)
        if isinstance(image, str | os.PathLike):
            result = self._run(self._file_plan(), os.fsencode(image))
        elif isinstance(image, bytes | bytearray | memoryview):
            result = self._run(self._file_plan(), ("bytes", (), image))
        else:
            raise TypeError(
                "a compiled transform takes a path, the bytes of a file or a Pillow image, "
                f"not {type(image).__name__}"
            )
        if isinstance(result, tuple):
            return self._present(result)
        file = image if isinstance(image, str | os.PathLike) else io.BytesIO(image)
        try:
            with Image.open(file) as opened:
                return self._in_python(opened.convert("RGB"))
        except Exception as error:
            if isinstance(result, SampleError):
                name_file(error, result)
            raise

    def _file_plan(self) -> DatasetHandle | None:
        try:
            check_pillow()
        except Obstacle:
            return None
        return self._plans[_FILE]

    def _in_python(self, image: Any) -> Any:
        return image if self._transform is None else self._transform(image)

    def _run(self, plan: DatasetHandle | None, image: bytes | Triple) -> Value | SampleError | None:
        if plan is None:
            return None
        is_random = self._chain.is_random
        key = int(torch.empty((), dtype=torch.int64, device="cpu").random_()) if is_random else 0
        try:
            return _core.apply(plan, image, key, self._entry_points)["image"]
        except SampleError as error:
            return error
        finally:
            report_notices()

    def _present(self, result: Triple) -> Any:
        if self._chain.form == "Pillow":
            from PIL import Image

            pixels = to_numpy(result)
            return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
        if self._chain.form == "Image":
            from torchvision import tv_tensors

            return tv_tensors.Image(to_torch(result))
        return to_torch(result)
