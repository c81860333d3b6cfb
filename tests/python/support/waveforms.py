"""Waveforms for the tests of audio features."""

import numpy as np
import pyarrow as pa

import feedline as fl


def voice(samples, seed=0):
    """Harmonics that swell and fade over a faint hiss, so its bands span 80 dB as speech's do."""
    rng = np.random.default_rng(seed)
    time = np.arange(samples) / 16000
    phase = 2 * np.pi * rng.uniform(100, 220) * (time + 0.01 * np.sin(9 * time))
    tone = sum(np.sin(k * phase) / k**2 for k in range(1, 25)) * np.cos(5 * time) ** 2
    return (0.3 * tone + 1e-3 * rng.normal(size=samples) + 0.01).astype(np.float32)


def recordings(*waves, rate=16000):
    """A ragged "audio", as decode_audio() gives it."""
    audio = pa.array(waves, pa.list_(pa.float32()))
    return fl.arrays(audio=audio, sample_rate=np.full(len(waves), rate))


def padded(*waves, size):
    """As decode_audio(seconds=) gives them."""
    audio = [np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])]) for x in waves]
    lengths = np.array([x.shape[-1] for x in waves])
    rates = np.full(len(waves), 16000)
    return fl.arrays(audio=np.stack(audio), audio_length=lengths, sample_rate=rates)


def rows(data, *ops, seed=0, **options):
    """An epoch's samples."""
    with fl.Loader(data.map(*ops).batch(1), seed=seed, **options) as loader:
        return [{name: np.array(values[0]) for name, values in x.items()} for x in loader]


def assert_close(actual, expected, within):
    np.testing.assert_allclose(actual, np.asarray(expected, np.float32), 0, within, strict=True)
