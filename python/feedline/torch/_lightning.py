"""What Lightning's fit loop knows of a loader's position, and does not tell the loader.

It has no hook for a plain DataLoader, so the loop is found on the stack. With a version whose
attributes differ, these find nothing.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _fit_loop() -> Any:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and any(name in sys.modules for name in _PACKAGES):
        if str(frame.f_globals.get("__name__")).endswith(".loops.fit_loop"):
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def is_running() -> bool:
    return _fit_loop() is not None


def _loaders(loop: Any) -> list[Any]:
    return list(getattr(getattr(loop, "_combined_loader", None), "flattened", ()))


def position_of(loader: object) -> tuple[bool, bool]:
    """Whether the loop holds a batch that it has not trained on, and whether its epoch is over."""
    loop = _fit_loop()
    if not any(each is loader for each in _loaders(loop)):
        return False, False
    is_ahead = bool(getattr(getattr(loop, "_data_fetcher", None), "batches", None))
    has_all = getattr(getattr(loop, "epoch_loop", None), "_num_ready_batches_reached", None)
    return is_ahead, bool(has_all and has_all())


def load_forgotten_state(loader: Any, has_prefetched: bool = False) -> None:
    """Lightning loads no state from the end of an epoch, nor after estimated_stepping_batches."""
    loop = _fit_loop()
    states = getattr(loop, "_combined_loader_states_to_load", None) or []
    stateful = [each for each in _loaders(loop) if hasattr(each, "load_state_dict")]
    for place, each in enumerate(stateful if len(stateful) == len(states) else ()):
        state = states[place]
        if each is not loader or not state or not ("rank" in state or loop.restarting):
            continue
        if has_prefetched:
            raise RuntimeError(
                "cannot resume: Lightning took a batch before it read the checkpoint, as it does "
                "for trainer.estimated_stepping_batches. This dataset has no length, so use "
                "trainer.max_steps in its place."
            )
        states[place] = {}
        loader.load_state_dict(state)
