"""What Lightning's fit loop knows of a loader, and does not tell it.

Lightning has no hook for a loader, so the loop is found on the stack. With a version whose
attributes differ, these find nothing.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def running_loop() -> Any:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and any(name in sys.modules for name in _PACKAGES):
        if str(frame.f_globals.get("__name__")).endswith(".loops.fit_loop"):
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def loaders_of(loop: Any) -> list[Any]:
    return list(getattr(getattr(loop, "_combined_loader", None), "flattened", ()))


def take_forgotten_state(loop: Any, loader: object) -> Any:
    """Lightning loads no state from the end of an epoch, nor after estimated_stepping_batches."""
    states = getattr(loop, "_combined_loader_states_to_load", None) or []
    stateful = [each for each in loaders_of(loop) if hasattr(each, "load_state_dict")]
    for place, each in enumerate(stateful if len(stateful) == len(states) else ()):
        if each is loader:
            state, states[place] = states[place], {}
            return state
    return None


def resume(loader: Any) -> None:
    """Gives a `feedline.Loader` the state that the running loop has kept from it."""
    loop = running_loop()
    if not (state := take_forgotten_state(loop, loader)):
        return
    try:
        loader.load_state_dict(state)
    except ValueError:
        if loop.restarting:
            raise
        # Between epochs, the data and the ranks may change.
    if not loop.restarting:
        loader.set_epoch(state["epoch"] + 1)
