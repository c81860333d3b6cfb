"""How a program takes its batches, which tells a training loop from a peek at one batch.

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

Site = tuple[CodeType, int]  # an instruction, by its offset
Loop = tuple[int, Site]  # a frame's id, and a `for` statement in it

_FOR_ITER = dis.opmap["FOR_ITER"]


def _is_wrapper(frame: FrameType) -> bool:
    """Such as tqdm, which takes the batches in a generator."""
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR)


def _is_drop_in(frame: FrameType) -> bool:
    return frame.f_globals.get("__package__") == "feedline.torch"


def caller() -> Site | None:
    """The instruction that has called the drop-in, past any wrappers."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (_is_drop_in(frame) or _is_wrapper(frame)):
        frame = frame.f_back
    return None if frame is None else (frame.f_code, frame.f_lasti)


def calling_lines() -> tuple[tuple[CodeType, int], ...]:
    """The running lines outside the drop-in. They are the same in each round of a loop."""
    frames = traceback.walk_stack(sys._getframe(1))
    return tuple((frame.f_code, line) for frame, line in frames if not _is_drop_in(frame))


def is_for(site: Site) -> bool:
    return site[0].co_code[site[1]] == _FOR_ITER


def taking_loop(frame: FrameType | None) -> Loop | None:
    """The `for` statement that is taking a batch in `frame`, past any wrappers."""
    while frame is not None and _is_wrapper(frame):
        frame = frame.f_back
    if frame is None or not is_for(site := (frame.f_code, frame.f_lasti)):
        return None
    return id(frame), site


def is_running(loop: Loop) -> bool:
    """Whether the caller runs inside that loop's body."""
    frame_id, (code, start) = loop
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if id(frame) == frame_id and frame.f_code == code:
            end = next(step.argval for step in dis.get_instructions(code) if step.offset == start)
            return bool(start <= frame.f_lasti < end)
    return False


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
