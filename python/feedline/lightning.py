"""Feedline's loader for PyTorch Lightning."""

from __future__ import annotations

import traceback
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

from feedline._loading import fit_loop, ranks
from feedline._loading import loader as _loader
from feedline._loading.seeds import Seed, first_seed
from feedline._pipeline.dataset import Dataset

__all__ = ["Loader"]


def _is_checkpointing() -> bool:
    return any(frame.f_code.co_name == "dump_checkpoint" for frame, _ in traceback.walk_stack(None))


class _Sampler:
    """Turns Lightning's epochs into the loader's.

    Under `max_steps`, a run that resumes from the end of an epoch counts the next one with no batch
    in it. That one is left out here, or the run would not go on as it would have.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = weakref.ref(loader)
        self.empty_epochs = 0
        self.loaded_epoch: int | None = None
        self.named: int | None = None  # Lightning's latest epoch
        self._fresh_epoch: int | None = None  # the one that was named first after a resume

    def set_epoch(self, epoch: int) -> None:
        loader = self._loader()
        assert loader is not None
        loader._join_loop()
        is_untouched = (loader.epoch, loader.step) == (self._fresh_epoch, 0)
        if is_untouched and epoch - self.empty_epochs == loader.epoch + 1:
            self.empty_epochs += 1
        before, self.named = self.named, epoch
        # The shorter of two loaders is cycled, and so gets ahead of Lightning's count.
        state = loader._state()
        if before == epoch and self.loaded_epoch is not None:
            self.empty_epochs = epoch - self.loaded_epoch
        elif before is not None and before < epoch and state["position"] > 0:
            self.empty_epochs = min(self.empty_epochs, epoch - state["epoch"] - 1)
        epoch -= self.empty_epochs
        self._fresh_epoch = epoch if self.loaded_epoch == epoch - 1 else None
        self.loaded_epoch = None
        loader.set_epoch(epoch)


class Loader(_loader.Loader):
    """`fl.Loader` for Lightning: it gives tensors, and follows the Trainer's epochs.

    `data` and `options` are the arguments of `fl.Loader`. It takes its own share of the data, and
    Lightning adds no sampler. With a model-parallel strategy, pass the data-parallel `rank` and
    `world_size`. Weigh a validation metric by `batch["__valid__"]`.

    Lightning's checkpoints hold the position. Inside an epoch, resume with the same ranks and batch
    size, because Lightning counts the steps itself. Between epochs, both may change. A stream needs
    `steps_per_epoch`, and the checkpoint then holds every rank's state.
    """

    batch_sampler = None  # Lightning reads it from whatever has a sampler

    def __init__(self, data: Dataset, **options: Any) -> None:
        options.setdefault("output", "torch")
        super().__init__(data, **options)
        self._sampler = _Sampler(self)
        if self._progress()[0] < 0:
            raise ValueError(
                "Lightning reads ahead of a loader that has no length, so its checkpoints would "
                "lose a batch. Pass steps_per_epoch, or to evaluate on a stream, use fl.Loader"
            )

    @property
    def sampler(self) -> _Sampler:
        """What Lightning calls `set_epoch` on."""
        return self._sampler

    def _join_loop(self) -> None:
        fit_loop.resume(self)
        loaders = fit_loop.loaders_of(fit_loop.running_loop())
        is_new = self._loaded is None and not self._has_delivered
        if is_new and self._given["seed"] is None and any(each is self for each in loaders):
            # Lightning names the epochs, so a loader that it makes again goes on with one seed.
            key = self._seed_key(self._find_ranks(is_final=False))
            self._own_seed = Seed(key, first_seed(key) + loaders.index(self))

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        added = {"steps_in_epoch": len(self), "empty_epochs": self._sampler.empty_epochs}
        state = super().state_dict(steps) | added | {"lightning_epoch": self._sampler.named}
        # Lightning asks every rank, and keeps only the first one's answer.
        distributed = ranks.process_group()
        if self._data._is_stream and self._ranks[1] > 1 and distributed and _is_checkpointing():
            states: list[Any] = [None] * distributed.get_world_size()
            distributed.all_gather_object(states, state)
            state["rank_states"] = list({each["rank"]: each for each in states}.values())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if isinstance(state, Mapping) and state.get("version") == 1:
            rank = self._find_ranks(is_final=False)[0]
            state = next(
                (each for each in state.get("rank_states", ()) if each["rank"] == rank), state
            )
        super().load_state_dict(state)
        self._sampler.empty_epochs = int(state.get("empty_epochs", 0))
        self._sampler.named = state.get("lightning_epoch")
        self._sampler.loaded_epoch = int(state["epoch"])
        saved = state.get("steps_in_epoch", len(self))
        if saved != len(self) and self.step:
            warnings.warn(
                f"the checkpoint is from inside an epoch of {saved} steps, and one now has "
                f"{len(self)}. Lightning goes on counting from its own step, so it may end this "
                "epoch early, or miss its end. Change the ranks or the batch size between epochs",
                stacklevel=2,
            )
