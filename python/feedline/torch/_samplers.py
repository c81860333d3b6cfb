"""What can be seen of any sampler from outside."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def chain_of(sampler: Any) -> list[Any]:
    """The sampler, then those that it wraps."""
    chain: list[Any] = []
    while sampler is not None and all(sampler is not seen for seen in chain):
        chain.append(sampler)
        inner = (getattr(sampler, name, None) for name in ("batch_sampler", "sampler"))
        sampler = next((found for found in inner if found is not None), None)
    return chain


def is_one_shot(sampler: Any) -> bool:
    """An iterator that reading would use up for good."""
    return any(isinstance(s, Iterator) and not hasattr(s, "__dict__") for s in chain_of(sampler))
