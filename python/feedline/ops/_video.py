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
    """Decodes a clip from the video file in `field`, which is removed unless `keep` is true.

    The sample gains these fields. `into` renames them: `into="wrist"` gives "wrist",
    "wrist_frame_indices" and so on.

    - "video": RGB, as uint8[frames, height, width, 3].
    - "frame_indices": each frame's number in the file.
    - "frame_times", if `with_times` is true: when each frame is shown, in seconds.
    - "frame_is_pad", with `offsets`: whether each frame stands in for a time outside the video.

    A clip has `frames` frames. They are `stride` frames apart, or with `fps`, they are those on
    screen at that rate. `frames=None` takes all that fit, from the first on; a batch then needs
    clips of one length. `clips` takes that many clips, and adds a first dimension to each field.
    `start` places them:

    - "random": each clip starts at any frame where it fits.
    - "first": the first clip starts at the first frame, and each other follows the one before.
    - "center": one clip is in the middle, and several are evenly spaced.
    - "uniform": the frames of all clips are spread over the video, at `round(linspace(0, last,
      count))`.

    A video that is shorter than its clip starts at its first frame. `if_short` then says to
    "repeat" the last frame, to "loop" from the first, or to make it a bad sample ("error"). With
    "uniform", "repeat" repeats frames evenly.

    `time_field` chooses frames by time instead. That field holds seconds, as one number or a list,
    and the clip has the nearest frame to each. `offsets` are added to the one number, or to 0
    without `time_field`. An offset that leaves the video gives its first or last frame. A time in
    the field that is outside the video makes a bad sample, and so does a frame more than
    `tolerance` seconds from its time.

    `start_field` and either `end_field` or `duration_field` name fields that hold seconds, and
    choose a segment of the file. `stream` chooses a video stream by its number, from 0, not
    counting cover art. By default it is the file's default stream, or else its largest.

    A file is a bad sample if a frame has more than `max_pixels`, if it has more than `max_frames`,
    or if one sample would read more than `max_bytes` of it. With `frames=None`, `max_bytes` also
    limits the RGB frames before any resize. A sample has at most 2^20 frames.
    """
    arguments = dict(locals())
    if frames is not None and frames < 1:
        raise ValueError(f"decode_video: frames must be at least 1, or None, not {frames}")
    if offsets is not None and not len(offsets):
        raise ValueError("decode_video: offsets is empty")
    arguments["frames"] = 0 if frames is None else frames
    arguments["offsets"] = None if offsets is None else tuple(map(float, offsets))
    return media_op("decode_video", **arguments)
