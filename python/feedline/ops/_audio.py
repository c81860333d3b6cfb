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

    `field` holds the file's bytes, or is a Hugging Face `Audio` column. It is removed unless `keep`
    is true. The audio is resampled to `sample_rate` if that is given. `mono` takes the mean of the
    channels. The sample gains these fields:

    - "audio": float32[samples], or float32[channels, samples] with `mono=False`. Integers are
      scaled to [-1, 1), and nothing is clipped.
    - "sample_rate": the rate of the result.
    - "audio_length", with `seconds`: the number of samples that are not padding. Without `seconds`,
      a source's own field of that name is dropped.

    `into` renames them: `into="clean"` gives "clean", "clean_sample_rate" and "clean_length".

    `start_field` and either `end_field` or `duration_field` name fields that hold seconds, and
    choose a segment of the file. If the start field holds a list, such as a clip's "frame_times",
    its first item counts.

    `seconds` crops the file or segment to that length, and pads a shorter one with zeros at its
    end. `start` places the crop: "random" draws evenly from the starts that fit, and "first" and
    "center" draw nothing. A number is seconds from the start of the file or segment, and applies
    without `seconds` too.

    Audio of more than `max_samples`, over all its channels and before or after resampling, is a bad
    sample.
    """
    arguments = dict(locals())
    if not isinstance(start, str):
        arguments["start_seconds"] = arguments.pop("start")
    return media_op("decode_audio", **arguments)
