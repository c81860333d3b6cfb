"""Random generators by name, and their states as comparable values and as JSON."""

from __future__ import annotations

import base64
import random
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from feedline._pipeline.generators import set_state, state_of, with_arrays

# The generators that the whole program shares. Others are named by where they are held.
SHARED: dict[str, Any] = {"torch": torch.default_generator, "numpy": np.random, "random": random}

_TWISTER_WORDS = 624
_SEARCHED_AT_ONCE, _MOST_SEARCHED = 1 << 16, 1 << 24  # words of a twister's output

States = dict[str, Any]


def capture(generators: Mapping[str, Any]) -> States:
    """Quick, and comparable with ==. encode() makes it fit for JSON."""
    return {name: _get_state(generator) for name, generator in generators.items()}


def restore(generators: Mapping[str, Any], states: States) -> None:
    for name, state in states.items():
        if name in generators:
            _set_state(generators[name], state)


def shared_part(states: States) -> States:
    return {name: state for name, state in states.items() if name in SHARED}


def own_part(states: States) -> States:
    return {name: state for name, state in states.items() if name not in SHARED}


def torch_seed(state: bytes) -> bytes:
    """The bytes of initial_seed()."""
    return state[:8]


def was_seeded(before: Any, now: Any) -> bool:
    """Whether a generator was seeded between two states, and not only drawn from."""
    if before == now or type(before) is not type(now):
        return bool(before != now)
    if isinstance(now, bytes):  # a new seed leaves 1 word, and the next is word 0
        is_new = now[8:12] == struct.pack("=i", 1) and not any(now[16:24])
        return is_new or torch_seed(before) != torch_seed(now)
    if "words" in now:
        return bool(now["words"][-4:] == struct.pack("<I", _TWISTER_WORDS))
    inner = now["state"]
    if "pos" in inner:
        return bool(inner["pos"] >= _TWISTER_WORDS - 1)
    return any(inner.get(key) != before["state"].get(key) for key in ("inc", "key"))


def was_only_drawn_from(before: Any, now: Any) -> bool:
    """Unlike was_seeded(), it also notices a Mersenne Twister's seed that draws have followed."""
    old, new = _twister(before), _twister(now)
    if old is None or new is None:
        return not was_seeded(before, now)
    first, second = new.random_raw(2)
    words = old.random_raw(1)
    for _ in range(_MOST_SEARCHED // _SEARCHED_AT_ONCE):
        words = np.concatenate([words[-1:], old.random_raw(_SEARCHED_AT_ONCE)])
        if ((words[:-1] == first) & (words[1:] == second)).any():
            return True
    return False


def _twister(state: Any) -> Any:
    """A copy of Python's or NumPy's Mersenne Twister, or None for another generator."""
    if isinstance(state, bytes) or state.get("bit_generator", "MT19937") != "MT19937":
        return None
    if "words" in state:
        words = np.frombuffer(state["words"], "<u4")
        inner = {"key": words[:-1], "pos": int(words[-1])}
    else:
        inner = with_arrays(state["state"])
    twister: Any = np.random.MT19937(0)
    twister.state = {"bit_generator": "MT19937", "state": inner}
    return twister


def fingerprint(state: Any) -> int:
    return zlib.crc32(state if isinstance(state, bytes) else repr(state).encode())


def changed(before: States, after: States) -> list[str]:
    return [name for name in before if before[name] != after.get(name)]


def _get_state(generator: Any) -> Any:
    state = state_of(generator)
    if not isinstance(state, tuple):
        return state
    version, words, gauss = state
    return {"version": version, "words": struct.pack(f"<{len(words)}I", *words), "gauss": gauss}


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(state, dict) and "words" in state:
        words = struct.unpack(f"<{len(state['words']) // 4}I", state["words"])
        state = state["version"], words, state["gauss"]
    set_state(generator, state)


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
