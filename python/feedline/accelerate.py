"""Feedline's loader for Hugging Face Accelerate."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate.utils import recursively_apply  # type: ignore[import-untyped]

from feedline import _core
from feedline._loading import loader as _loader
from feedline._loading.agreement import is_shuffled
from feedline._loading.passes import Pass
from feedline._pipeline.dataset import Dataset

if TYPE_CHECKING:
    from accelerate import Accelerator  # type: ignore[import-untyped]

__all__ = ["Loader"]

_FILE = "feedline_loaders_{}.pt"


def _point_of(state: Mapping[str, Any]) -> list[Any]:
    return [state.get(name) for name in ("seed", "fingerprint", "epoch", "position", "origin")]


def _processes_per_share(accelerator: Accelerator) -> int:
    """As with Accelerate's own loaders, tensor- and context-parallel neighbours read the same."""
    if plugin := getattr(accelerator.state, "deepspeed_plugin", None):
        return int(plugin.deepspeed_config.get("tensor_parallel", {}).get("autotp_size") or 1)
    config = getattr(accelerator, "parallelism_config", None)
    return 1 if config is None else int(config.tp_size * config.cp_size)


class _Checkpoints:
    """Saves an accelerator's loaders in a file for each process.

    Objects from `register_for_checkpointing` would have only the main process's state, and their
    number could never change, although a program may make its evaluation loaders as it goes.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self.loaders: list[weakref.ref[Loader]] = []
        self._process = accelerator.process_index
        accelerator.register_save_state_pre_hook(self._save)
        accelerator.register_load_state_pre_hook(self._load)

    def _open_loaders(self) -> list[Loader]:
        loaders = [each() for each in self.loaders]
        return [each for each in loaders if each is not None and not each._is_closed]

    def _save(self, models: object, weights: object, folder: str) -> None:
        loaders = self._open_loaders()
        # A training loop may be left in order to save. Any other pass that was left is over.
        training = max(
            loaders, key=lambda each: (is_shuffled(each._data), each._batches), default=None
        )
        entries = [each._checkpoint(keeps_position=each is training) for each in loaders]
        torch.save({"version": 1, "loaders": entries}, Path(folder, _FILE.format(self._process)))

    def _load(self, models: object, folder: str) -> None:
        paths = [Path(folder, _FILE.format(process)) for process in (self._process, 0)]
        if (path := next(filter(Path.exists, paths), None)) is None:
            return
        # Unpickled in full, as Accelerate's own files are.
        saved = torch.load(path, map_location="cpu", weights_only=False)
        if saved["version"] != 1:
            raise ValueError(f"{str(path)!r} has version {saved['version']}; upgrade Feedline")
        entries, loaders = saved["loaders"], self._open_loaders()
        for loader in loaders:
            rows = loader._rows_key
            if entry := next((each for each in entries if each["rows"] == rows), None):
                entries = [each for each in entries if each is not entry]
                loader._restore(entry)
        if loaders and any(each["is_training"] and each["batches"] for each in entries):
            raise ValueError(
                f"{str(path)!r} has the position of a loader over another dataset or order than "
                "any that is open now. Make that loader before load_state, or to start afresh, "
                "make the loaders after it"
            )


class Loader(_loader.Loader):
    """`fl.Loader` for Accelerate: it gives tensors, on the device of `accelerator`.

    `data` and `options` are the arguments of `fl.Loader`. It takes its own share of the data, and
    `prepare` leaves it as it is. Tensor- and context-parallel ranks get the same batches, under
    DeepSpeed's `autotp_size` too. Sequence-parallel ranks get their own, for
    `accelerator.deepspeed_ulysses_dl_adapter` to pass round. `accumulate` steps the optimizer at an
    epoch's last batch.

    `save_state` writes the positions of each process's open loaders to `feedline_loaders_N.pt`.
    Call it when `accelerator.sync_gradients` is true. Make the loaders before `load_state`, which
    also works on another number of processes.

    If a loop was left early, only the training loader resumes where it stopped, and any other goes
    on to its next epoch. The training loader is the one with a random order, or of several, the one
    that has delivered the most batches.
    """

    # Accelerate reads these two from the loader that is being iterated over.
    end_of_dataloader = False
    remainder = 0
    _registers = True

    def __init__(self, data: Dataset, accelerator: Accelerator, **options: Any) -> None:
        options.setdefault("output", "torch")
        if accelerator.device.type != "cpu":
            options.setdefault("device", accelerator.device)
        self._accelerator = accelerator
        super().__init__(data, **options)
        self._speaks_for_share: bool | None = None
        self._batches = 0
        self._restored_at: Any = None
        self._rows_key = f"{_core.fingerprint(data._handle):016x}"
        if self._registers and hasattr(accelerator, "register_save_state_pre_hook"):
            if not hasattr(accelerator, "_feedline_checkpoints"):
                accelerator._feedline_checkpoints = _Checkpoints(accelerator)
            loaders = accelerator._feedline_checkpoints.loaders
            loaders[:] = [*(each for each in loaders if each() is not None), weakref.ref(self)]

    def _find_ranks(self, *, is_final: bool) -> tuple[int, int]:
        if self._given["rank"] is not None or self._given["world_size"] is not None:
            return super()._find_ranks(is_final=is_final)
        accelerator, together = self._accelerator, _processes_per_share(self._accelerator)
        return accelerator.process_index // together, accelerator.num_processes // together

    def _checkpoint(self, *, keeps_position: bool) -> dict[str, Any]:
        current = self._open_pass(self._leader)
        is_left = self._has_delivered and not (current and current.encloses_caller())
        is_over = is_left and not keeps_position
        return {
            "rows": self._rows_key,
            "state": self.state_dict(),
            "next_epoch": _core.next_epoch(self._handle) if is_over else None,
            "is_training": keeps_position,
            "batches": self._batches,
        }

    def _restore(self, entry: Mapping[str, Any]) -> None:
        state, epoch = entry["state"], entry["next_epoch"]
        if epoch == state["epoch"]:
            self.set_epoch(state["epoch"])  # it had only been peeked at
        else:
            self.load_state_dict(state)
            if epoch is not None:
                self.set_epoch(epoch)
        self._batches, self._restored_at = entry["batches"], _point_of(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # If it was registered too, the main process's state follows this process's own.
        restored_at, self._restored_at = self._restored_at, None
        if not isinstance(state, Mapping) or restored_at != _point_of(state):
            super().load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        gradients, current = self._accelerator.gradient_state, Pass(self)
        gradients._add_dataloader(self)
        was_at_end = self.end_of_dataloader  # in a pass that this one is inside
        try:
            for batch in current:
                self._batches, self._restored_at = self._batches + 1, None
                self.end_of_dataloader = self._is_over(current)
                yield batch
        finally:
            self.end_of_dataloader = was_at_end and current.is_inner
            gradients._remove_dataloader(self)

    def gather(self, values: Any, valid: torch.Tensor) -> Any:
        """All processes' `values` for the samples that count, each once. Every process calls it.

        `values` is a tensor with a row for each sample of a batch, or a tuple, list or dict of
        those, and `valid` is that batch's "__valid__". It stands in for `gather_for_metrics`,
        which knows nothing of fillers, and needs batches of one size.
        """
        accelerator = self._accelerator
        if self._speaks_for_share is None:
            ranks = torch.tensor([self._ranks[0]], device=accelerator.device)
            first = accelerator.gather(ranks).tolist().index(self._ranks[0])
            self._speaks_for_share = first == accelerator.process_index

        def collect(tensor: torch.Tensor) -> Any:
            if tensor.shape[:1] != valid.shape:
                raise ValueError(
                    f"gather needs a row for each of the batch's {len(valid)} samples, and got the "
                    f"shape {tuple(tensor.shape)}"
                )
            padded = accelerator.pad_across_processes(tensor.to(accelerator.device), dim=0)
            return accelerator.gather(padded)

        counts = collect(valid.to(torch.uint8) * self._speaks_for_share).bool()
        return recursively_apply(
            lambda tensor: collect(tensor)[counts], values, error_on_other_type=True
        )
