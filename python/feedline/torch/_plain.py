"""A deep copy of what a user's state_dict() gives, in a form that survives JSON.

Numbers, texts and None stay. Anything else becomes a list that starts with its kind. An object of
another kind is only copied, and then the state needs pickle, as the object itself would.
"""

from __future__ import annotations

import base64
import copy
from typing import Any

import numpy as np
import torch

_SCALARS = {str, int, float, bool, type(None)}
_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "set": set}


def to_plain(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind in _CONTAINERS.values():
        is_flat = set(map(type, value)) <= _SCALARS
        return [kind.__name__, list(value if is_flat else map(to_plain, value))]
    if kind is dict:
        return ["dict", [[to_plain(key), to_plain(item)] for key, item in value.items()]]
    if kind is bytes:
        return ["bytes", base64.b64encode(value).decode()]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSU":
        name = "array" if kind is np.ndarray else "scalar"
        return [name, value.dtype.str, list(value.shape), to_plain(value.tobytes())]
    if kind is torch.Tensor and value.is_cpu and value.dtype != torch.bfloat16:
        return ["tensor", to_plain(value.detach().numpy())]
    return ["object", copy.deepcopy(value)]


def from_plain(plain: Any) -> Any:
    if not isinstance(plain, list):
        return plain
    kind, content, *more = plain
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](map(from_plain, content))
    if kind == "dict":
        return {from_plain(key): from_plain(item) for key, item in content}
    if kind == "bytes":
        return base64.b64decode(content)
    if kind in ("array", "scalar"):
        array = np.frombuffer(from_plain(more[1]), content).reshape(more[0]).copy()
        return array if kind == "array" else array[()]
    return torch.from_numpy(from_plain(content)) if kind == "tensor" else copy.deepcopy(content)
