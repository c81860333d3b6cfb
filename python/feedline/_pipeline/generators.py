"""Finds the random generators that a dataset or a callable holds itself, and seeds them."""

from __future__ import annotations

import hashlib
import random
import struct
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline._pipeline.objects import is_generator, walk


def global_generators() -> dict[str, Any]:
    found = {
        "random": random.random.__self__,  # type: ignore[attr-defined]
        "numpy.random": np.random.mtrand._rand,
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = torch.default_generator
    return found


def generators_among(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The members that are generators, other than the global ones, by their paths."""
    shared = set(map(id, global_generators().values()))
    return {
        path: value for path, value in members if is_generator(value) and id(value) not in shared
    }


def find_generators(holder: object) -> list[Any]:
    """Each generator once, in an order that is the same in every process.

    One that is made at first use is found only after that use.
    """
    return list(generators_among(walk({"holder": holder}, through_code=True)).values())


def reseed(generators: Iterable[Any], key: int) -> None:
    """Seeds each in place, from a 64-bit key and its place in the list."""
    for place, generator in enumerate(generators):
        seed = hashlib.blake2b(struct.pack("<QQ", key % 2**64, place), digest_size=32).digest()
        if isinstance(generator, random.Random):
            generator.seed(int.from_bytes(seed[:8], "little"))
        elif isinstance(generator, np.random.Generator):
            _seed_bits(generator.bit_generator, seed)
        elif isinstance(generator, np.random.RandomState):
            bits = generator._bit_generator
            if isinstance(bits, np.random.MT19937):
                generator.seed(np.frombuffer(seed, "<u4"))
            else:
                _seed_bits(bits, seed)
                generator.set_state(dict(bits.state))  # drops the normal deviate that it keeps
        else:
            generator.manual_seed(int.from_bytes(seed[:8], "little"))


def _seed_bits(bits: np.random.BitGenerator, seed: bytes) -> None:
    state, step = int.from_bytes(seed[:16], "little"), int.from_bytes(seed[16:], "little")
    if type(bits) in (np.random.PCG64, np.random.PCG64DXSM):  # ten times quicker than a new one
        bits.state = {
            "bit_generator": type(bits).__name__,
            "state": {"state": state, "inc": step | 1},
            "has_uint32": 0,
            "uinteger": 0,
        }
    else:
        bits.state = type(bits)(state).state


def state_of(generator: Any) -> Any:
    """A copy that compares with ==. It also takes the modules `random` and `numpy.random`."""
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "manual_seed"):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.Generator):
        return _without_arrays(generator.bit_generator.state)
    return _without_arrays(generator.get_state(legacy=False))


def set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate(state)
    elif hasattr(generator, "manual_seed"):
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = with_arrays(state)
    else:
        generator.set_state(with_arrays(state))


def _without_arrays(state: Any) -> Any:
    """The drop-in's saved states hold this form."""
    if isinstance(state, np.ndarray):
        return {"dtype": state.dtype.str, "array": state.tobytes()}
    return {k: _without_arrays(v) for k, v in state.items()} if isinstance(state, dict) else state


def with_arrays(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    if "array" in state:
        return np.frombuffer(state["array"], state["dtype"]).copy()
    return {key: with_arrays(value) for key, value in state.items()}


class States:
    """The states of the global generators and of those in `held`, as they are now."""

    def __init__(self, held: Iterable[Any]) -> None:
        self._states = [(each, state_of(each)) for each in (*global_generators().values(), *held)]

    @property
    def have_changed(self) -> bool:
        return any(state != state_of(each) for each, state in self._states)

    def restore(self) -> None:
        for each, state in self._states:
            set_state(each, state)
