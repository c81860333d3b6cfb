"""The drop-in's position under Lightning's fit loop, which reads ahead and may forget a state."""

from __future__ import annotations

from typing import Any

from feedline._loading.fit_loop import loaders_of, running_loop, take_forgotten_state


def is_running() -> bool:
    return running_loop() is not None


def reloads_data() -> bool:
    """Whether the program has asked for new loaders in later epochs."""
    trainer = getattr(running_loop(), "trainer", None)
    return bool(getattr(trainer, "reload_dataloaders_every_n_epochs", 0))


def loop_that_trains_on(loader: object) -> Any:
    loop = running_loop()
    return loop if any(each is loader for each in loaders_of(loop)) else None


def leaves_out_an_iter(loader: object) -> bool:
    """A reloaded loader gets iter() twice, each time with a draw, but only once after a restart."""
    loop = loop_that_trains_on(loader)
    is_restarting = getattr(getattr(loop, "epoch_loop", None), "restarting", False)
    return reloads_data() and bool(is_restarting or getattr(loop, "is_resuming", False))


def position_of(loader: object) -> tuple[bool, bool]:
    """Whether the loop holds a batch that it has not trained on, and whether its epoch is over."""
    if (loop := loop_that_trains_on(loader)) is None:
        return False, False
    is_ahead = bool(getattr(getattr(loop, "_data_fetcher", None), "batches", None))
    has_all = getattr(getattr(loop, "epoch_loop", None), "_num_ready_batches_reached", None)
    return is_ahead, bool(has_all and has_all())


def load_forgotten_state(loader: Any, has_prefetched: bool = False) -> None:
    loop = running_loop()
    state = take_forgotten_state(loop, loader)
    if not state or not ("rank" in state or loop.restarting):
        return
    if has_prefetched:
        raise RuntimeError(
            "cannot resume: Lightning took a batch before it read the checkpoint, as it does for "
            "trainer.estimated_stepping_batches. This dataset has no length, so use "
            "trainer.max_steps in its place."
        )
    loader.load_state_dict(state)
