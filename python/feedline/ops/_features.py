"""Features of audio, and augmentations of it. They need the media plug-in.

A waveform is float32[samples] or [channels, samples]. If a field NAME is padded, "NAME_length" has
its true length, which these operations respect and keep up to date.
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
    """Makes Whisper's input from 16 kHz mono audio, as `WhisperFeatureExtractor` does.

    The result is float32[n_mels, 3000]. `n_mels` is 128 for large-v3 and turbo, and 80 for the
    other models. `return_attention_mask` adds "attention_mask", int32[3000], which a model with
    `apply_spec_augment` needs.

    Audio is padded to `chunk_length` seconds, with 100 frames a second. A longer recording is a bad
    sample, since its transcript would no longer match. Leave it out with
    `filter_duration(maximum=30)`, or set `truncation` to cut it.

    It reads the waveform in `field`, and removes it unless `keep` is true. It writes `into`, and
    the number of frames before any padding as "input_features_length", whose name follows `into`.
    `sample_rate` states the rate of audio that has no "sample_rate" field.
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
    """Makes torchaudio's `MelSpectrogram` of mono audio, as float32[n_mels, frames].

    `n_fft`, `win_length`, `hop_length`, `f_min`, `f_max`, `n_mels`, `normalized`, `center`,
    `pad_mode`, `norm` and `mel_scale` have torchaudio's meanings and defaults. `n_fft` may be any
    number up to 32,768, but one with a large prime factor is slow. `window` names the window
    function. `power` is 2, or 1 for magnitudes.

    `log_mel` takes that logarithm of max(x + `log_offset`, `mel_floor`). "dB" is torchaudio's
    `AmplitudeToDB`, and `top_db` then cuts off values that far below the recording's peak.

    Audio at another rate than `sample_rate`, by default 16000, is an error. For audio with no
    "sample_rate" field, `sample_rate` must be given.

    It reads the waveform in `field`, and removes it unless `keep` is true. It writes `into`, and
    the number of frames before any padding as "spectrogram_length", whose name follows `into`.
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
    """Makes Kaldi's filter banks of mono audio, as float32[frames, num_mel_bins].

    These arguments have the meanings and defaults of `torchaudio.compliance.kaldi.fbank`:
    `num_mel_bins`, `frame_length` and `frame_shift` (in milliseconds), `snip_edges`, `dither`,
    `remove_dc_offset`, `preemphasis_coefficient`, `window_type`, `blackman_coeff`,
    `round_to_power_of_two`, `low_freq`, `high_freq`, `use_power`, `use_log_fbank`, `use_energy`,
    `raw_energy`, `energy_floor`, `htk_compat` and `subtract_mean`. There is no VTLN warping.

    `scale` multiplies the samples first, before `dither` is added. Decoded samples lie between -1
    and 1. Kaldi's own programs and WeNet's models expect 16-bit values, so pass `scale=32768` for
    those.

    Audio at another rate than `sample_rate`, by default 16000, is an error. For audio with no
    "sample_rate" field, `sample_rate` must be given.

    It reads the waveform in `field`, and removes it unless `keep` is true. It writes `into`, and
    the number of frames before any padding as "fbank_length", whose name follows `into`.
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
    """Masks random runs of frames and of frequency bands, as torchaudio's `SpecAugment` does.

    It draws `n_time_masks` runs that are shorter than `time_mask_param` frames, and `n_freq_masks`
    runs that are shorter than `freq_mask_param` bands. Each is also shorter than the fraction `p`
    of its axis. A mask is filled with the mean, or with 0 if `zero_masking` is true. Padding is
    left alone.

    By default, `field` is "input_features", "spectrogram" or "fbank", and `time_axis` is the first
    axis of "fbank" and the last of any other field.
    """
    return media_op("spec_augment", **locals())


def gain(gain_db: Decibels, *, p: float = 1.0, clamp: bool = False, field: str = "audio") -> Op:
    """With probability `p`, amplifies the waveform in `field` by `gain_db` decibels.

    `gain_db` is a number, or a pair (low, high) to draw from uniformly. `clamp` then limits the
    samples to [-1, 1], as torchaudio's `Vol` does.
    """
    return media_op("gain", **locals())


def speed_perturbation(factors: Sequence[float] = (0.9, 1.0, 1.1), *, field: str = "audio") -> Op:
    """Plays the waveform in `field` faster or slower, as torchaudio's `SpeedPerturbation` does.

    The speed is drawn from `factors`, which are rounded to three decimals. The pitch changes with
    it. Audio that is already padded gets the size that the lowest factor needs, so that batches
    keep one shape and nothing is cut off.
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
    """With probability `p`, adds noise to the waveform in `field`, as torchaudio's `add_noise`
    does.

    The noise is `snr` decibels below each channel. That is a number, or a pair (low, high) to draw
    from uniformly.

    By default the noise is white and Gaussian. `noise` may name recordings instead: a folder, a
    pattern or a list, which is listed at this call. `storage_options` serves remote ones, as in a
    source. Each sample draws one file and a place in it, and only that part is decoded, mixed to
    mono and resampled. A short recording is repeated, and a silent part adds nothing. A file that
    cannot be decoded makes a bad sample.

    `sample_rate` states the rate of audio that has no "sample_rate" field.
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
    """Pads a batch's waveforms or features with `value`, and makes one array of each field.

    It pads to the longest sample, rounded up to a `multiple`, or to a fixed `length`. `fields`
    names the float32 fields to pad. By default they are those of "audio", "spectrogram" and "fbank"
    that the batch has. Each field NAME gains "NAME_mask" (bool) and "NAME_lengths".

    `time_axis` is the axis of one sample to pad along. By default it is the first of "fbank" and
    the last of any other field. Waveforms of different sample rates are an error.

    A field that is already padded has its true length in "NAME_length", so keep or rename the two
    together.
    """
    return media_op("pad_audio", **locals())
