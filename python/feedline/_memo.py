"""`Dataset.cache`, which keeps the results of deterministic steps."""

from __future__ import annotations

import operator

from feedline import _core
from feedline._dataset import Dataset
from feedline._values import encode

_STORES = ("auto", "disk", "memory")
_AUTO = -1


def _limit_bytes(limit: int | float | str | None) -> int:
    if limit is None:
        return _AUTO
    if isinstance(limit, str):
        size = _core.size_in_bytes(encode(limit))
    else:
        size = int(limit) if isinstance(limit, float) else operator.index(limit)
    if size is None or isinstance(limit, bool) or not 0 <= size < 2**63:
        raise ValueError(f'cache: limit takes a size such as 5_000_000 or "20GB", not {limit!r}')
    return size


def cache(data: Dataset, store: str, limit: int | str | None, key: str | None) -> Dataset:
    if store not in _STORES:
        raise ValueError(f"cache: store must be 'auto', 'disk' or 'memory', not {store!r}")
    encoded_key = None if key is None else encode(key)
    handle = _core.cache_steps(data._handle, _STORES.index(store), _limit_bytes(limit), encoded_key)
    return data._derive(handle, cache, store, limit, key)
