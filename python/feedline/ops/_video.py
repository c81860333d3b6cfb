"""Operations on video."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from feedline._pipeline.op import Op
from feedline.ops._media import media_op

__all__ = ["decode_video"]


def decode_video(
    field: str = "data",
    frames: int | None = 16,
    stride: int = 1,
    fps: float | None = None,
    start: Literal["random", "first", "center", "uniform"] = "random",
    *,
    clips: int | None = None,
    if_short: Literal["repeat", "loop", "error"] = "repeat",
    time_field: str | None = None,
    offsets: Sequence[float] | None = None,
    tolerance: float | None = None,
    start_field: str | None = None,
    end_field: str | None = None,
    duration_field: str | None = None,
    stream: int | None = None,
    with_times: bool = False,
    into: str = "video",
    keep: bool = False,
    max_pixels: int = 1 << 26,
    max_frames: int = 1 << 22,
    max_bytes: int = 1 << 32,
) -> Op:
    """Decodes a clip, as "video" (uint8[frames, height, width, 3]) and "frame_indices".

    The frames are `stride` apart, or at `fps` a second. `start="uniform"` spreads them over the
    whole video, and `frames=None` takes all that fit. `clips` gives so many clips, along a first
    dimension. `if_short` says what becomes of a video that is shorter than its clip.

    Or they are the frames nearest to the seconds in `time_field`, plus each of the `offsets`. One
    that is more than `tolerance` seconds away makes a bad sample.

    `start_field` and `end_field` or `duration_field` name fields of seconds, which choose a segment
    of the file. Only the packets that the frames need are read and decoded, and the image
    operations that follow work on each frame, with one draw for the clip.

    `decode_audio` has the same clock, but draws its own start. For a clip's sound, give `keep` and
    `with_times` here, and `start_field="frame_times", start="first"` there.
    """
    arguments = dict(locals())
    if frames is not None and frames < 1:
        raise ValueError(f"decode_video: frames must be at least 1, or None, not {frames}")
    if offsets is not None and not len(offsets):
        raise ValueError("decode_video: offsets is empty")
    arguments["frames"] = 0 if frames is None else frames
    arguments["offsets"] = None if offsets is None else tuple(map(float, offsets))
    return media_op("decode_video", **arguments)
