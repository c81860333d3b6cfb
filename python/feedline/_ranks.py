"""Which of how many ranks this process is."""

from __future__ import annotations

import functools
import logging
import os
import sys
import warnings


def _from_launcher() -> tuple[int, int, str] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size(), "torch.distributed"
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world_size or (world_size == "1" and not rank):
        return None
    try:
        return int(rank or ""), int(world_size), "RANK and WORLD_SIZE"
    except ValueError:
        raise ValueError(
            f"RANK={rank!r} and WORLD_SIZE={world_size!r} must both be whole numbers; "
            "set them, or pass rank= and world_size="
        ) from None


@functools.cache
def _log_once(rank: int, world_size: int, origin: str) -> None:
    logging.getLogger("feedline").warning(
        "feedline: reading the share of rank %d of %d, from %s; world_size=1 reads everything",
        rank,
        world_size,
        origin,
    )


def warn_of_late_group() -> None:
    """For a loader that found no ranks when it was made, at its first batch."""
    found = _from_launcher()
    if found is not None and found[1] > 1:
        warnings.warn(
            f"this loader was made before {found[2]} had {found[1]} ranks, so every rank reads all "
            "the data. Make it afterwards, or pass world_size=1 if that is meant",
            stacklevel=3,
        )


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fills in what the arguments leave open."""
    if world_size is not None and (rank is not None or world_size == 1):
        return rank or 0, world_size
    found = _from_launcher()
    if found is None and not rank and world_size is None:
        return 0, 1
    # The launcher's rank means nothing in a group of another size.
    if found is None or world_size not in (None, found[1]):
        raise ValueError("pass both rank and world_size")
    if rank is None and found[1] > 1:
        _log_once(*found)
    return found[0] if rank is None else rank, found[1]
