"""How a program takes its batches, which tells a training loop from a look at one batch.

`next(iter(loader))` and a loop that ends after one batch make the same calls, so the place in the
caller's code decides.
"""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import traceback
from types import CodeType, FrameType

Site = tuple[CodeType, int]


def caller() -> Site | None:
    """The instruction outside this package that is running, past wrappers such as tqdm."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (
        frame.f_globals.get("__package__") == __package__
        or frame.f_code.co_flags & inspect.CO_GENERATOR
    ):
        frame = frame.f_back
    return None if frame is None else (frame.f_code, frame.f_lasti)


def calling_lines() -> tuple[tuple[CodeType, int], ...]:
    """The lines outside this package that are running, which recur when a loop comes round."""
    frames = traceback.walk_stack(sys._getframe(1))
    return tuple(
        (frame.f_code, line)
        for frame, line in frames
        if frame.f_globals.get("__package__") != __package__
    )


@functools.lru_cache(maxsize=64)
def is_for(site: Site) -> bool:
    steps = dis.get_instructions(site[0])
    return any(step.offset == site[1] and step.opname == "FOR_ITER" for step in steps)


@functools.lru_cache(maxsize=64)
def is_in_loop(of_next: Site, of_iter: Site | None) -> bool:
    """Whether next() lies in a loop that can come round to it again without another iter()."""
    code, offset = of_next
    begun = of_iter[1] if of_iter and of_iter[0] is code and of_iter[1] != offset else -1
    return any(
        step.argval <= offset <= step.offset and not step.argval <= begun <= step.offset
        for step in dis.get_instructions(code)
        if "BACKWARD" in step.opname
    )
