"""The consumer's wait, as PyTorch's profiler sees it."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

_NO_SPAN = contextlib.nullcontext()


def waiting_span() -> contextlib.AbstractContextManager[Any]:
    """A span named "feedline.wait" while the profiler runs. It never imports PyTorch."""
    profiler: Any = sys.modules.get("torch.autograd.profiler")
    if getattr(profiler, "_is_profiler_enabled", False):
        span: contextlib.AbstractContextManager[Any] = profiler.record_function("feedline.wait")
        return span
    return _NO_SPAN
