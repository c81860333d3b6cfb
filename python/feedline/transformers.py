"""The Transformers Trainer, reading through Feedline's engine."""

from __future__ import annotations

import importlib
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from feedline._dataset import Dataset
from feedline.accelerate import Loader

__all__ = ["Trainer"]

# A type checker that follows this import takes minutes over it.
_transformers: Any = importlib.import_module("transformers")


class _Inputs:
    """A loader's batches as a model's keyword arguments."""

    def __init__(self, loader: Loader, accepted: Collection[str] | None) -> None:
        self.loader = loader
        self.dataset = loader._data  # the Trainer counts its samples
        self._accepted = accepted
        self.valid = torch.ones(0, dtype=torch.bool)  # of the latest batch

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.loader:
            self.valid = batch["__valid__"]
            inputs = {name: value for name, value in batch.items() if self._is_wanted(name)}
            if "label" in inputs and "labels" not in inputs:  # as the Trainer's collators do
                inputs["labels"] = inputs.pop("label")
            yield inputs

    def _is_wanted(self, name: str) -> bool:
        if self._accepted is None:
            return name not in (*self.dataset._added_fields, "__key__")
        return name in self._accepted


class Trainer(_transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, whose datasets may also be Feedline's.

    Such a dataset brings its own order, batches and padding. `loader_options` go to
    `feedline.Loader`. The seed defaults to `data_seed`, or else `seed`, of the arguments.
    """

    def __init__(
        self, *args: Any, loader_options: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        if not hasattr(_transformers.Trainer, "get_resumed_dataloader"):
            raise ImportError(
                f"Transformers {_transformers.__version__} cannot resume through another loader; "
                "upgrade it"
            )
        self._loader_options = dict(loader_options or {})
        self._training: Loader | None = None
        self._has_position = False
        self._loss_is_next = False
        self.gather_function: Any
        super().__init__(*args, **kwargs)

    def _inputs(self, data: Dataset, options: Mapping[str, Any]) -> _Inputs:
        if not data._batch_size:
            raise ValueError(
                "the Trainer takes a Feedline dataset with its batches: end it with batch() or "
                "bucket(), and put shuffle() before that for training"
            )
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        together = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        ranks = {
            "rank": self.args.process_index // together,
            "world_size": self.args.world_size // together,
        }
        loader = Loader(data, self.accelerator, **{"seed": seed, **ranks, **options})
        self._set_signature_columns_if_needed()
        accepted = set(self._signature_columns or ())
        if self.compute_loss_func is not None:
            accepted.add("labels")
        return _Inputs(loader, accepted if self.args.remove_unused_columns else None)

    def get_train_dataloader(self) -> Any:
        data: object = self.train_dataset
        self._training, self._has_position = None, False
        if not isinstance(data, Dataset):
            return super().get_train_dataloader()
        if data._is_stream and not self._loader_options.get("steps_per_epoch"):
            raise ValueError('to train on a stream, pass loader_options={"steps_per_epoch": ...}')
        inputs = self._inputs(data, self._loader_options)
        self._training = inputs.loader
        return inputs

    def _each_sample_once(self, data: Dataset) -> _Inputs:
        options = self._loader_options | {"uneven": "pad", "steps_per_epoch": None}
        options["contract"] = None  # it describes the training data
        if options.get("on_error") == "replace":
            options["on_error"] = "skip"
        if data._is_stream and self.args.world_size > 1:
            raise ValueError(
                "ranks would take unequal steps through a stream, and the Trainer's evaluation "
                "would hang; index the shards, which makes them a table"
            )
        return self._inputs(data, options)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data: Any = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(data, str) and isinstance(self.eval_dataset, dict):
            data = self.eval_dataset[data]
        if isinstance(data, Dataset):
            return self._each_sample_once(data)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Dataset):
            return self._each_sample_once(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        loss, logits, labels = super().prediction_step(*args, **kwargs)
        self._loss_is_next = loss is not None
        return loss, logits, labels

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _Inputs):
            return super().evaluation_loop(dataloader, *args, **kwargs)

        def gather(values: Any) -> Any:
            # The loop gathers the loss first, repeated for a full batch of the arguments' size.
            if self._loss_is_next:
                self._loss_is_next, values = False, values[:1].repeat(len(dataloader.valid))
            return dataloader.loader.gather(values, dataloader.valid)

        # Each rank's loss must be the mean of its own batch, or a filler's tokens would dilute it.
        before = self.gather_function, self.args.average_tokens_across_devices
        self.gather_function, self.args.average_tokens_across_devices = gather, False
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.gather_function, self.args.average_tokens_across_devices = before
            dataloader.loader.close()

    def _state_path(self, checkpoint: str) -> Path:
        return Path(checkpoint, f"feedline_state_{self.args.process_index}.json")

    def _save_rng_state(self, output_dir: str) -> None:
        """Every rank comes here, before the checkpoint is declared whole."""
        super()._save_rng_state(output_dir)
        if (loader := self._training) is None:
            return
        # A group that was read, but was stopped before the optimizer's step, is read again.
        group = self.args.gradient_accumulation_steps
        updates = -(-len(loader) // group)
        used = (self.state.global_step - loader.state_dict()["epoch"] * updates) * group
        state = loader.state_dict(used if 0 <= used < len(loader) else None)
        self._state_path(output_dir).write_text(json.dumps(state | {"steps_in_epoch": len(loader)}))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if self._training is None or checkpoint is None or self.args.ignore_data_skip:
            return
        # The first rank's file tells ranks that are new that the job has changed.
        paths = self._state_path(checkpoint), Path(checkpoint, "feedline_state_0.json")
        if (path := next(filter(Path.exists, paths), None)) is None:
            return
        state = json.loads(path.read_text())
        self._training.load_state_dict(state)  # first, as it refuses a later version
        if state["steps_in_epoch"] != len(self._training):
            raise ValueError(
                f"{str(path)!r}: an epoch had {state['steps_in_epoch']} steps, and now has "
                f"{len(self._training)}, so the Trainer would mistake its place. Resume with the "
                "same ranks and batch size, or set ignore_data_skip=True"
            )
        self._has_position = True

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _Inputs):
            return super().get_resumed_dataloader(dataloader, num_batches)
        if not self._has_position or dataloader.loader.step != num_batches:
            raise ValueError(
                f"the checkpoint holds no Feedline state for step {num_batches} of its epoch. It "
                "was saved by another Trainer, with save_only_model, or with other "
                "gradient_accumulation_steps. To start the epoch afresh, set ignore_data_skip=True"
            )
        return dataloader
