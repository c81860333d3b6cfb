"""Decoding of audio, by the media plug-in."""

from __future__ import annotations

from typing import Literal

from feedline._pipeline.op import Op
from feedline.ops._media import media_op

__all__ = ["decode_audio"]


def decode_audio(
    field: str = "data",
    sample_rate: int | None = None,
    mono: bool = True,
    seconds: float | None = None,
    *,
    start: Literal["random", "first", "center"] | float = "random",
    into: str = "audio",
    keep: bool = False,
    start_field: str | None = None,
    end_field: str | None = None,
    duration_field: str | None = None,
    max_samples: int = 1 << 28,
) -> Op:
    """Decodes WAV, FLAC, MP3, Vorbis, Opus, AAC or a video's sound track.

    It gives "audio", as float32[samples] or with `mono=False` as [channels, samples], and
    "sample_rate". With another `into`, the rate is INTO_sample_rate and the length INTO_length. The
    file's field is removed unless you `keep` it, and so is a source's own "audio_length".

    `start_field` and `end_field` or `duration_field` name fields of seconds, which choose a segment
    of the file. `seconds` crops that at `start`, pads what is shorter with zeros, and adds
    "audio_length", the samples that are not padding. Only what a crop needs is read and decoded.

    Audio of more than `max_samples`, over all its channels, is a bad sample.
    """
    arguments = dict(locals())
    if not isinstance(start, str):
        arguments["start_seconds"] = arguments.pop("start")
    return media_op("decode_audio", **arguments)
