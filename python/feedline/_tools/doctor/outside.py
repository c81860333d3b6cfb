"""Times reading, decoding and the rest apart, in Python code that does them all in one call.

Samples are read in this process under `sys.setprofile`, and each call is charged by what it is.
Files, sockets and storage clients are reading. Image, audio and video decoders, JSON, gzip and .npy
are decoding, even inside a transform. Everything else is the program's own Python.
"""

from __future__ import annotations

import contextlib
import os
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Iterator
from types import FrameType
from typing import Any

from feedline._tools.doctor.figures import STAGES

# Modules, each with its sub-modules.
_READERS = (
    *("socket.", "ssl.", "http.", "urllib.request.", "urllib3.", "requests.", "httpx."),
    *("botocore.", "boto3.", "fsspec.", "s3fs.", "gcsfs.", "feedline._sources.cache."),
)
_DECODERS = (
    *("PIL.ImageFile.", "torchvision.io.", "imageio.", "skimage.io.", "tifffile.", "soundfile."),
    *("torchaudio.io.", "torchaudio._backend.", "torchcodec.", "av.", "decord.", "pydicom."),
    *("json.", "gzip.", "zipfile.", "numpy.lib.format.", "numpy.lib._format_impl."),
)
_TRANSFORMS = ("torchvision.transforms.", "torchaudio.transforms.", "albumentations.", "kornia.")
# Functions in C.
_READING = {"open", "read", "read1", "readinto", "readall", "readline", "pread", "stat", "fromfile"}
_DECODING = {"imread", "imdecode", "loads", "decompress"}
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MOST_FILES = 1024

# The stage that the time goes to, and the function that is charged if that stage is Python.
_Place = tuple[str, str]


class Profile:
    """Inside `with`, this thread's time goes to the stage of the innermost call that has one."""

    def __init__(self) -> None:
        self.samples = 0
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.functions: dict[str, float] = defaultdict(float)
        self.files: dict[bytes, None] = {}  # those that were read, in order
        self.reads_images = False  # with Pillow or OpenCV, which Feedline's workers speed up
        self.asks_for_worker = False  # as an iterable dataset must, to share itself among workers
        self._stack: list[_Place] = []
        self._stage = "python"
        self._since = 0.0

    def __enter__(self) -> None:
        self._earlier = sys.getprofile()
        self._stack = [(self._stage, "")]
        self._since = time.perf_counter()
        sys.setprofile(self._on_event)

    def __exit__(self, *_: object) -> None:
        # A profiler in C is no function, and can be set only by its own method.
        sys.setprofile(self._earlier if callable(self._earlier) else None)
        if hasattr(self._earlier, "enable"):
            self._earlier.enable()  # type: ignore[union-attr]

    @contextlib.contextmanager
    def charging(self, stage: str) -> Iterator[None]:
        self._stage = stage
        try:
            with self:
                yield
        finally:
            self._stage = "python"

    def _note_file(self, name: object) -> None:
        if isinstance(name, str | bytes | os.PathLike) and len(self.files) < _MOST_FILES:
            self.files[os.fsencode(name)] = None

    def _place_of_call(self, frame: FrameType, stage: str, blamed: str) -> _Place:
        code, module = frame.f_code, f"{frame.f_globals.get('__name__')}."
        if module.startswith(("importlib.", "_frozen_importlib")):
            return "", ""  # an import at first use happens once
        self.reads_images |= module == "PIL.Image." and code.co_name == "open"
        self.asks_for_worker |= code.co_name == "get_worker_info"
        if module == "feedline._sources.cache." and code.co_name in ("open", "local_path"):
            self._note_file(frame.f_locals.get("uri"))
        if module.startswith("torchvision.io.") and code.co_name == "read_file":
            self._note_file(frame.f_locals.get("path"))
            return "storage", blamed
        if module.startswith(_READERS):
            return "storage", blamed
        if stage == "storage":
            return stage, blamed
        is_pillow = module.startswith("PIL.") and (code.co_name == "open" or "Plugin" in module)
        if is_pillow or module.startswith(_DECODERS):
            return "decode", blamed
        if module.startswith(_TRANSFORMS):
            if code.co_name in ("forward", "__call__") and "self" in frame.f_locals:
                return stage, type(frame.f_locals["self"]).__name__
        elif not code.co_filename.startswith((*_LIBRARIES, "<frozen")):
            is_named = not code.co_name.endswith(("comp>", "<genexpr>"))
            if is_named and not module.startswith("feedline."):
                return stage, code.co_qualname.rpartition("<locals>.")[2]
        return stage, blamed

    def _place_of_builtin(self, function: Any, stage: str, blamed: str) -> _Place:
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        self.reads_images |= name in ("imread", "imdecode")
        if name in _READING and type(owner).__name__ not in ("BytesIO", "StringIO"):
            if type(owner).__module__ == "_io":
                with contextlib.suppress(ValueError):  # a stream that was detached
                    self._note_file(getattr(owner, "name", None))
            return "storage", blamed
        return "decode" if name in _DECODING else stage, blamed

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        spent = time.perf_counter() - self._since
        stage, blamed = self._stack[-1]
        if stage:
            self.seconds[stage] += spent
        if stage == "python" and blamed:
            self.functions[blamed] += spent
        if event not in ("call", "c_call"):
            if len(self._stack) > 1:
                self._stack.pop()
        elif not stage:
            self._stack.append(("", ""))
        elif event == "call":
            self._stack.append(self._place_of_call(frame, stage, blamed))
        else:
            self._stack.append(self._place_of_builtin(argument, stage, blamed))
        self._since = time.perf_counter()  # leaves out the profiler's own time

    def slowest_functions(self, count: int = 5) -> dict[str, float]:
        """Seconds for a sample."""
        ranked = sorted(self.functions.items(), key=lambda item: -item[1])[:count]
        return {name: seconds / max(self.samples, 1) for name, seconds in ranked}
