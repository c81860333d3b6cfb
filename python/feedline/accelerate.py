"""Feedline's loader for Hugging Face Accelerate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from accelerate.utils import recursively_apply  # type: ignore[import-untyped]

from feedline import _loader
from feedline._dataset import Dataset

if TYPE_CHECKING:
    from accelerate import Accelerator  # type: ignore[import-untyped]

__all__ = ["Loader"]


def _processes_per_share(accelerator: Accelerator) -> int:
    """Neighbours that split a model or a sequence read the same samples."""
    config = getattr(accelerator, "parallelism_config", None)
    return 1 if config is None else int(config.tp_size * config.cp_size)


class Loader(_loader.Loader):
    """`feedline.Loader`, with the accelerator's ranks and device, and tensors by default.

    It takes its own share of the data, and `prepare` leaves it as it is. `accumulate` ends a group
    at its last batch, and `register_for_checkpointing` saves its position.
    """

    # Accelerate reads these two from the loader that is being iterated over.
    end_of_dataloader = False
    remainder = 0

    def __init__(self, data: Dataset, accelerator: Accelerator, **options: Any) -> None:
        options.setdefault("output", "torch")
        if accelerator.device.type != "cpu":
            options.setdefault("device", accelerator.device)
        if "rank" not in options and "world_size" not in options:
            together = _processes_per_share(accelerator)
            options["rank"] = accelerator.process_index // together
            options["world_size"] = accelerator.num_processes // together
        super().__init__(data, **options)
        self._accelerator = accelerator
        self._speaks_for_share: bool | None = None

    def __iter__(self) -> Iterator[Any]:
        gradients, epoch = self._accelerator.gradient_state, self.epoch
        gradients._add_dataloader(self)
        try:
            for batch in super().__iter__():
                self.end_of_dataloader = self.epoch != epoch
                yield batch
        finally:
            self.end_of_dataloader = False
            gradients._remove_dataloader(self)

    def gather(self, values: Any, valid: torch.Tensor) -> Any:
        """All processes' `values` for the samples that count, each once. Every process calls it.

        `values` is a tensor with a row for each sample of a batch, or a tuple, list or dict of
        those, and `valid` is that batch's "__valid__". It stands in for `gather_for_metrics`,
        which knows nothing of fillers, and needs batches of one size.
        """
        accelerator = self._accelerator
        if self._speaks_for_share is None:
            ranks = torch.tensor([self._options["rank"]], device=accelerator.device)
            first = accelerator.gather(ranks).tolist().index(self._options["rank"])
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
