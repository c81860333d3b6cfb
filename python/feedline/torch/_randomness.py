"""The random generators that decide a DataLoader's order, and their states as JSON."""

from __future__ import annotations

import base64
import random
import struct
import zlib
from typing import Any

import numpy as np
import torch

from ._samplers import chain_of

# The names of the generators that the whole program shares. Others are named by their attribute.
SHARED = ("torch", "numpy", "random")

_OWN_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

States = dict[str, Any]


def sampler_chain(loader: torch.utils.data.DataLoader[Any]) -> list[Any]:
    """The sampler that the loader reads, then those that it wraps."""
    return chain_of(loader._index_sampler)


class Generators:
    """Every generator that the loader or its samplers can be seen to draw from."""

    def __init__(self, loader: torch.utils.data.DataLoader[Any]) -> None:
        self._found: dict[str, Any] = {"torch": torch.default_generator}
        self._add("generator", loader.generator)
        for depth, sampler in enumerate(sampler_chain(loader)):
            if not type(sampler).__module__.startswith(("torch.", "builtins")):
                self._found.update(numpy=np.random, random=random)
            for name, value in getattr(sampler, "__dict__", {}).items():
                self._add(f"sampler{depth}.{name}", value)

    def _add(self, name: str, value: object) -> None:
        has_state = isinstance(value, _OWN_TYPES) and not isinstance(value, random.SystemRandom)
        if has_state and not any(value is known for known in self._found.values()):
            self._found[name] = value

    def capture(self) -> States:
        """Quick, and comparable with ==. encode() makes it fit for JSON."""
        return {name: _get_state(generator) for name, generator in self._found.items()}

    def restore(self, states: States) -> None:
        for name, state in states.items():
            if name in self._found:
                _set_state(self._found[name], state)


def changed(before: States, after: States) -> list[str]:
    return [name for name in before if before[name] != after.get(name)]


def _get_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.Generator):
        return _flatten(generator.bit_generator.state)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return _flatten(generator.get_state(legacy=False))
    version, words, gauss = generator.getstate()
    return {"version": version, "words": struct.pack(f"<{len(words)}I", *words), "gauss": gauss}


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = _unflatten(state)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(_unflatten(state))
    else:
        words = struct.unpack(f"<{len(state['words']) // 4}I", state["words"])
        generator.setstate((state["version"], words, state["gauss"]))


def _flatten(state: Any) -> Any:
    if isinstance(state, np.ndarray):
        return {"dtype": state.dtype.str, "array": state.tobytes()}
    return {k: _flatten(v) for k, v in state.items()} if isinstance(state, dict) else state


def _unflatten(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    if "array" in state:
        return np.frombuffer(state["array"], state["dtype"]).copy()
    return {key: _unflatten(value) for key, value in state.items()}


def encode(state: Any) -> Any:
    """Bytes become {"zlib": base64}, and integers that a double cannot hold {"hex": digits}."""
    if isinstance(state, bytes):
        return {"zlib": base64.b64encode(zlib.compress(state)).decode()}
    if isinstance(state, int) and abs(state) >= 1 << 53:
        return {"hex": hex(state)}
    return {k: encode(v) for k, v in state.items()} if isinstance(state, dict) else state


def decode(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    if "zlib" in state:
        return zlib.decompress(base64.b64decode(state["zlib"]))
    if "hex" in state:
        return int(state["hex"], 16)
    return {key: decode(value) for key, value in state.items()}
