"""A Feedline dataset that a PyTorch-style DataLoader reads by index, perhaps through wrappers.

Such a loader passes no epoch and no seed, so it is recognised on the stack.
"""

from __future__ import annotations

import sys
from types import FrameType

_FETCHERS = {"torch.utils.data._utils.fetch", "feedline.torch._executor"}


def _is_reading() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") not in _FETCHERS:
        frame = frame.f_back
    return frame is not None


def seed_of_lookup(has_order: bool, has_partners: bool) -> int:
    """0, or under such a loader a draw from PyTorch's generator, as its own transforms make."""
    torch = sys.modules.get("torch")
    if torch is None or not _is_reading():
        return 0
    if has_order:
        raise TypeError(
            "a DataLoader reads by index, and would ignore this dataset's order (shuffle, weighted "
            'or the like). Use fl.Loader(data.batch(size), output="torch"), or leave the order out '
            "and give the DataLoader shuffle=True or a sampler"
        )
    if has_partners:
        raise TypeError(
            "a mosaic draws from all the dataset's rows, and would take those that a DataLoader's "
            "Subset or sampler holds out. Choose the rows with split() or select(), and use "
            'fl.Loader(data.batch(size), output="torch")'
        )
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
