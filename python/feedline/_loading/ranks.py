"""Which of how many ranks this process is."""

from __future__ import annotations

import functools
import logging
import multiprocessing
import os
import sys
from typing import Any

from feedline import _core

# For each launcher, the variables with the number of tasks and with this task's number. A batch
# script has SLURM_NTASKS too, though it runs once, so only the count of srun is evidence.
_LAUNCHERS = {
    "srun": ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    "Open MPI": ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    "MPI": ("PMI_SIZE", "PMI_RANK"),
    "MVAPICH": ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    "Horovod": ("HOROVOD_SIZE", "HOROVOD_RANK"),
}
_WHOLE = "or world_size=1 to read everything"

_had_group = False


def process_group() -> Any:
    """`torch.distributed`, if it has been initialised."""
    global _had_group
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    if multiprocessing.parent_process() is not None:  # as under torch.multiprocessing.spawn
        _core.local_ranks(distributed.get_world_size())
    _had_group |= distributed.get_world_size() > 1
    return distributed


def _stated() -> tuple[int, int, str] | None:
    if distributed := process_group():
        return distributed.get_rank(), distributed.get_world_size(), "torch.distributed"
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world_size or (not rank and (world_size == "1" or "LOCAL_RANK" in os.environ)):
        return None
    try:
        return int(rank or ""), int(world_size), "RANK and WORLD_SIZE"
    except ValueError:
        raise ValueError(
            f"RANK={rank!r} and WORLD_SIZE={world_size!r} must both be whole numbers; "
            "set them, or pass rank= and world_size="
        ) from None


def _is_several(name: str) -> bool:
    value = os.environ.get(name, "")
    return value.isdecimal() and int(value) > 1


def _jax_processes() -> int:
    """Asking `jax.process_count()` would start JAX's devices."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return int(getattr(state, "num_processes", None) or 1)


def _several_tasks() -> str | None:
    """The remedy, if this is one of several tasks, which may or may not share their data."""
    if (count := _jax_processes()) > 1:
        return (
            f"JAX has {count} processes. Pass rank=jax.process_index() and "
            f"world_size=jax.process_count() to share the data among them, {_WHOLE}"
        )
    launchers = dict(_LAUNCHERS)
    if os.environ.get("SLURM_PROCID", "0") != "0" or "SLURM_STEP_TASKS_PER_NODE" in os.environ:
        launchers["SLURM"] = (
            "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS",
            "SLURM_PROCID",
        )
    for launcher, (size, rank) in launchers.items():
        if _is_several(size):
            return (
                f"{launcher} has started {os.environ[size]} tasks. To share the data among them, "
                "initialise torch.distributed before the first batch, or pass "
                f'rank=int(os.environ["{rank}"]) and world_size=int(os.environ["{size}"]); {_WHOLE}'
            )
    if _is_several("WORLD_SIZE"):
        return (
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, and there is no RANK and no process group "
            "yet, as before Lightning's fit(). Take the first batch later, or pass rank= and "
            f"world_size=, {_WHOLE}"
        )
    return None


@functools.cache
def _log_once(rank: int, world_size: int, origin: str) -> None:
    logging.getLogger("feedline").warning(
        "feedline: reading the share of rank %d of %d, from %s; world_size=1 reads everything",
        rank,
        world_size,
        origin,
    )


def resolve(rank: int | None, world_size: int | None, *, is_final: bool) -> tuple[int, int]:
    """Fills in what the arguments leave open. Until it `is_final`, a group may yet be made."""
    process_group()  # which also tells the engine how many ranks share this node
    if world_size is not None and (rank is not None or world_size == 1):
        return rank or 0, world_size
    found = _stated()
    if is_final and found and found[1] > 1 and _had_group and not process_group():
        raise ValueError(
            "the process group has ended, so this loader cannot tell whether the other ranks read "
            f"their shares. Pass rank={found[0]} and world_size={found[1]} if they do, {_WHOLE}"
        )
    if found is None and not rank and world_size is None:
        if is_final and (remedy := _several_tasks()):
            raise ValueError(f"every task would read the same batches: {remedy}")
        return 0, 1
    # The launcher's rank means nothing in a group of another size.
    if found is None or world_size not in (None, found[1]):
        raise ValueError("pass both rank and world_size")
    if is_final and rank is None and found[1] > 1:
        _log_once(*found)
    return found[0] if rank is None else rank, found[1]
