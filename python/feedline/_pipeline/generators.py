"""Finds the random generators that a dataset or a callable holds itself, and seeds them."""

from __future__ import annotations

import hashlib
import random
import struct
import sys
from collections.abc import Iterable, Mapping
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


def generators_by_path(roots: Mapping[str, Any]) -> dict[str, Any]:
    """The generators that the roots and their code lead to, other than the global ones."""
    shared = set(map(id, global_generators().values()))
    members = walk(roots, through_code=True)
    return {
        path: value for path, value in members if is_generator(value) and id(value) not in shared
    }


def find_generators(holder: object) -> list[Any]:
    """Each generator once, in an order that is the same in every process.

    One that is made at first use is found only after that use.
    """
    return list(generators_by_path({"holder": holder}).values())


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
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state().numpy()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.set_state(sys.modules["torch"].from_numpy(state))
