"""Features of audio, and augmentations of it. They need the media plug-in.

A waveform is float32[samples] or [channels, samples]. If a field NAME is padded, "NAME_length" has
its true length, which these operations mind and keep up to date.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from feedline._base.paths import absolute
from feedline._base.storage_options import StorageOptions, with_options
from feedline._pipeline.op import Op
from feedline._sources.files import files
from feedline._sources.shards import Patterns
from feedline.ops._media import media_op

__all__ = [
    "add_noise",
    "gain",
    "kaldi_fbank",
    "mel_spectrogram",
    "pad_audio",
    "spec_augment",
    "speed_perturbation",
    "whisper_features",
]

Decibels = float | tuple[float, float]


def whisper_features(
    n_mels: int = 80,
    *,
    chunk_length: int = 30,
    truncation: bool = False,
    return_attention_mask: bool = False,
    sample_rate: int | None = None,
    field: str = "audio",
    into: str = "input_features",
    keep: bool = False,
) -> Op:
    """Whisper's float32[n_mels, 3000], as `WhisperFeatureExtractor` makes it, from 16 kHz mono.

    A recording of more than `chunk_length` seconds is a bad sample, unless `truncation` cuts it.
    `sample_rate` states the rate of audio that has no field "sample_rate". The waveform is dropped
    unless you `keep` it.
    """
    return media_op("whisper_features", **locals())


def mel_spectrogram(
    sample_rate: int | None = None,
    n_fft: int = 400,
    win_length: int | None = None,
    hop_length: int | None = None,
    f_min: float = 0.0,
    f_max: float | None = None,
    *,
    n_mels: int = 128,
    window: Literal["hann", "hamming", "blackman", "rectangular"] = "hann",
    power: float = 2.0,
    normalized: bool | Literal["window", "frame_length"] = False,
    center: bool = True,
    pad_mode: Literal["reflect", "constant", "replicate"] = "reflect",
    norm: Literal["slaney"] | None = None,
    mel_scale: Literal["htk", "slaney"] = "htk",
    log_mel: Literal["log", "log10", "dB"] | None = None,
    mel_floor: float = 1e-10,
    log_offset: float = 0.0,
    top_db: float | None = None,
    field: str = "audio",
    into: str = "spectrogram",
    keep: bool = False,
) -> Op:
    """torchaudio's `MelSpectrogram` of mono audio, as float32[n_mels, frames].

    `log_mel` takes that logarithm of max(x + log_offset, mel_floor); "dB" is `AmplitudeToDB`, with
    its `top_db`. Audio at another rate than `sample_rate`, by default 16000, is refused.
    """
    arguments = dict(locals())
    if not isinstance(normalized, str):
        arguments["normalized"] = "window" if normalized else None
    return media_op("mel_spectrogram", **arguments)


def kaldi_fbank(
    num_mel_bins: int = 23,
    *,
    sample_rate: int | None = None,
    scale: float = 1.0,
    frame_length: float = 25.0,
    frame_shift: float = 10.0,
    snip_edges: bool = True,
    dither: float = 0.0,
    remove_dc_offset: bool = True,
    preemphasis_coefficient: float = 0.97,
    window_type: Literal["povey", "hanning", "hamming", "blackman", "rectangular"] = "povey",
    blackman_coeff: float = 0.42,
    round_to_power_of_two: bool = True,
    low_freq: float = 20.0,
    high_freq: float = 0.0,
    use_power: bool = True,
    use_log_fbank: bool = True,
    use_energy: bool = False,
    raw_energy: bool = True,
    energy_floor: float = 1.0,
    htk_compat: bool = False,
    subtract_mean: bool = False,
    field: str = "audio",
    into: str = "fbank",
    keep: bool = False,
) -> Op:
    """`torchaudio.compliance.kaldi.fbank` of mono audio, as float32[frames, num_mel_bins].

    `scale` multiplies the samples first: 32768 gives the values of Kaldi's own programs. Audio at
    another rate than `sample_rate`, by default 16000, is refused.
    """
    return media_op("kaldi_fbank", **locals())


def spec_augment(
    n_time_masks: int,
    time_mask_param: int,
    n_freq_masks: int,
    freq_mask_param: int,
    *,
    p: float = 1.0,
    zero_masking: bool = False,
    field: str | None = None,
    time_axis: int | None = None,
) -> Op:
    """torchaudio's `SpecAugment`, on the frames before the padding.

    A mask is narrower than its `_param`, and than the share `p` of its axis. It holds the mean, or
    0 with `zero_masking`. `field` is by default "input_features", "spectrogram" or "fbank", and
    `time_axis` the last, or the first of "fbank".
    """
    return media_op("spec_augment", **locals())


def gain(gain_db: Decibels, *, p: float = 1.0, clamp: bool = False, field: str = "audio") -> Op:
    """With probability `p`, changes the volume by `gain_db`, or by a draw from (low, high).

    `clamp` then limits the samples to [-1, 1], as torchaudio's `Vol` does.
    """
    return media_op("gain", **locals())


def speed_perturbation(factors: Sequence[float] = (0.9, 1.0, 1.1), *, field: str = "audio") -> Op:
    """torchaudio's `SpeedPerturbation`: plays the audio faster by one of `factors`, pitch and all.

    Padded audio gets the size that the lowest factor needs, so nothing is cut off.
    """
    return media_op("speed_perturbation", factors=tuple(map(float, factors)), field=field)


def _recordings(noise: Patterns, storage_options: StorageOptions) -> tuple[bytes, ...]:
    listed = files(noise, extensions="audio", storage_options=storage_options).keep("path")
    return with_options(tuple(absolute(row["path"]) for row in listed), storage_options)


def add_noise(
    noise: Patterns | None = None,
    *,
    snr: Decibels,
    p: float = 1.0,
    sample_rate: int | None = None,
    field: str = "audio",
    storage_options: StorageOptions = None,
) -> Op:
    """With probability `p`, adds noise `snr` decibels below the audio, or a draw from (low, high).

    It is Gaussian, or a drawn part of one of the recordings that `noise` names: a folder, a pattern
    or a list, which is listed now. `sample_rate` states the rate of audio that has no such field.
    """
    paths = None if noise is None else _recordings(noise, storage_options)
    return media_op("add_noise", snr=snr, p=p, sample_rate=sample_rate, field=field, noise=paths)


def pad_audio(
    value: float = 0.0,
    *,
    fields: str | Sequence[str] | None = None,
    multiple: int = 1,
    length: int | None = None,
    time_axis: int | None = None,
) -> Op:
    """On batches: pads waveforms or features to the longest, up to a `multiple`, or to `length`.

    `fields` are by default those of "audio", "spectrogram" and "fbank" that are there. A field NAME
    gains NAME_mask (bool) and NAME_lengths, as in `pad_tokens`. `time_axis` is that of one sample:
    by default the last, or the first of "fbank". A batch's waveforms need one sample rate.

    What is padded already counts by its NAME_length, so keep or rename that with it.
    """
    return media_op("pad_audio", **locals())
