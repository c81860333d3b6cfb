"""The Python signatures of signals.c, whose library lies beside this file."""

from pathlib import Path

import feedline as fl

_plugin = fl.plugins.load(Path(__file__).with_name("libsignals.so"))


def pcm(path: str | Path, length: int = 16000) -> fl.Dataset:
    """A file of 16-bit samples, as clips of `length` in "signal". A shorter tail is left out."""
    return _plugin.source("pcm", path=fl.plugins.absolute(path), length=length)


def random_gain(amount: float = 0.5, *, field: str = "signal") -> fl.ops.Op:
    """Multiplies each signal by a factor from 1 - `amount` to 1 + `amount`."""
    return _plugin.op("random_gain", amount=amount, field=field)
