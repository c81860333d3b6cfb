"""The Transformers Trainer, reading through Feedline's engine."""

from __future__ import annotations

import importlib
import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from feedline import _core, accelerate
from feedline._base.values import to_numpy
from feedline._loading.agreement import is_shuffled
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.python_sources import ReadItems
from feedline._pipeline.tree import Node, replace_last
from feedline.torch import DataLoader

if TYPE_CHECKING:
    from feedline._core import Batch
    from feedline._loading.passes import Pass

__all__ = ["Trainer"]

# A type checker that follows this import takes minutes over it.
_transformers: Any = importlib.import_module("transformers")


class Loader(accelerate.Loader):
    _registers = False  # the Trainer's checkpoints are its own
    _was_filler = False

    def _deliver(self, current: Pass, batch: Batch) -> None:
        # Replacements are not valid either, but are there to be trained on.
        is_replaced = bool(batch[3]) and self._given["on_error"] == "replace"
        self._was_filler = not is_replaced and not to_numpy(batch[0]["__valid__"]).any()
        super()._deliver(current, batch)


class _Filler(dict[str, Any]):
    """The inputs of a batch that only keeps the ranks in step."""


def _shuffled(data: Dataset) -> Dataset:
    """With `shuffle()` before its batches are cut."""

    def is_batched(node: Node) -> bool:
        return bool(Dataset(node)._batch_size)

    return Dataset(replace_last(data._node, is_batched, lambda node: Dataset(node).shuffle()._node))


def _wanted(data: Dataset, accepted: Collection[str] | None) -> Callable[[str], bool]:
    if accepted is None:
        return lambda name: name not in (*data._added_fields, "__key__")
    return accepted.__contains__


def _collated(
    data: Dataset, collator: Callable[..., Any], is_wanted: Callable[[str], bool]
) -> Dataset:
    """As a function of the batch, so that its random masks are the same after a resume."""

    def feature(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        return value.tolist() if value.ndim <= 1 else torch.from_numpy(value)

    def data_collator(batch: dict[str, Any]) -> Any:
        fields = {name: values for name, values in batch.items() if is_wanted(name)}
        rows = range(len(batch["__id__"]))
        return collator(
            [{name: feature(each[row]) for name, each in fields.items()} for row in rows]
        )

    return data.map(data_collator)


def _as_drop_in(loader: Any) -> Any:
    """Feedline's DataLoader, with the arguments that PyTorch's was made with."""
    if type(loader) is not torch.utils.data.DataLoader:
        return loader
    unset = {"dataset", "shuffle", "batch_sampler"}
    if loader.batch_size is None and loader.batch_sampler is not None:
        unset = {"dataset", "shuffle", "batch_size", "sampler", "drop_last"}
    elif isinstance(loader.dataset, torch.utils.data.IterableDataset):
        unset.add("sampler")
    names = inspect.signature(torch.utils.data.DataLoader).parameters.keys() - unset
    return DataLoader(loader.dataset, **{name: getattr(loader, name) for name in names})


class _Inputs:
    """A loader's batches as a model's keyword arguments."""

    def __init__(self, loader: Loader, is_wanted: Callable[[str], bool]) -> None:
        self.loader = loader
        self.dataset = loader._data  # the Trainer counts its samples
        self._is_wanted = is_wanted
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
            yield _Filler(inputs) if self.loader._was_filler else inputs


class Trainer(_transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, which reads its datasets through Feedline.

    `args` and `kwargs` are the stock Trainer's. To combine it with another subclass, put this one
    first: `class Mine(feedline.transformers.Trainer, Other)`.

    A PyTorch or Hugging Face dataset goes through `feedline.torch.DataLoader`, with the stock
    samplers, collator and `dataloader_*` arguments. It resumes from either Trainer's checkpoints.

    A Feedline dataset goes through `fl.Loader`, which gets `loader_options`:

    - The dataset brings its own batches, so the `per_device_*_batch_size` and `dataloader_*`
      arguments do not affect them. A filler gives no gradient. Tensor- and context-parallel ranks
      get the same batches.
    - A training set with no order is shuffled, unless it is a Python iterable or
      `train_sampling_strategy` is "sequential". The seed is `data_seed`, or else `seed`.
    - A `data_collator` gets each batch as a list of samples, and its random draws resume exactly.
    - The model gets the fields that its `forward` names, with "label" as "labels". With
      `remove_unused_columns=False`, it gets all but Feedline's own.
    - Checkpoints hold each rank's position. The Trainer finds its epoch from the step count, so
      other ranks or batch sizes are refused, unless `ignore_data_skip=True` restarts the epoch.
    - `evaluate` and `predict` count every sample once, in order, and weigh each batch's loss by its
      samples. They ignore `uneven`, `steps_per_epoch` and `contract`, and with `on_error="replace"`
      they skip a bad sample.
    - A stream needs `steps_per_epoch` and `max_steps`. On several ranks, evaluation needs a table.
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
        self._training: _Inputs | None = None
        self._was_given_collator = (
            kwargs.get("data_collator") or next(iter(args[2:]), None)
        ) is not None
        self._has_position = False
        self._loss_is_next = False
        self.gather_function: Any
        super().__init__(*args, **kwargs)

    def _inputs(self, data: Dataset, options: Mapping[str, Any]) -> _Inputs:
        if not data._batch_size:
            raise ValueError(
                "the Trainer takes a Feedline dataset with its batches: end it with batch() or "
                "bucket()"
            )
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        # Sequence-parallel ranks load batches of their own, which DeepSpeed then passes round.
        together = self.get_tp_size() * self.get_cp_size()
        ranks = {
            "rank": self.args.process_index // together,
            "world_size": self.args.world_size // together,
        }
        self._set_signature_columns_if_needed()
        accepted = set(self._signature_columns or ())
        if self.compute_loss_func is not None:
            accepted.add("labels")
        is_wanted = _wanted(data, accepted if self.args.remove_unused_columns else None)
        if self._has_own_collator():
            data, is_wanted = _collated(data, self.data_collator, is_wanted), _wanted(data, None)
        return _Inputs(
            Loader(data, self.accelerator, **{"seed": seed, **ranks, **options}), is_wanted
        )

    def _has_own_collator(self) -> bool:
        """The default ones would only stack and pad again."""
        is_padding = type(self.data_collator) is _transformers.DataCollatorWithPadding
        is_default = is_padding and not self._was_given_collator
        return not is_default and self.data_collator is not _transformers.default_data_collator

    def _get_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        """The Trainer chooses all arguments. Its loader is swapped before it is prepared."""
        prepare = self.accelerator.prepare
        self.accelerator.prepare = lambda *each, **options: prepare(
            *map(_as_drop_in, each), **options
        )
        try:
            return super()._get_dataloader(*args, **kwargs)
        finally:
            self.accelerator.prepare = prepare

    def get_train_dataloader(self) -> Any:
        data: object = self.train_dataset
        self._training, self._has_position = None, False
        if not isinstance(data, Dataset):
            return super().get_train_dataloader()
        if data._is_stream and not self._loader_options.get("steps_per_epoch"):
            raise ValueError('to train on a stream, pass loader_options={"steps_per_epoch": ...}')
        # As in the Trainer, an iterable keeps the order that it gives itself.
        is_iterable = any(isinstance(each.function, ReadItems) for each in data._functions)
        is_sequential = getattr(self.args, "train_sampling_strategy", "") == "sequential"
        if data._batch_size and not (is_shuffled(data) or is_iterable or is_sequential):
            data = _shuffled(data)
        self._training = self._inputs(data, self._loader_options)
        return self._training

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        counted = [
            each | {"labels": torch.full_like(each["labels"], -100)}
            if isinstance(each, _Filler) and "labels" in each
            else each
            for each in batch_samples
        ]
        return super()._get_num_items_in_batch(counted, device)

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """A filler's rank takes part in the collectives, with no gradient."""
        if not isinstance(inputs, _Filler):
            return super().training_step(model, inputs, *args, **kwargs)
        backward = self.accelerator.backward
        self.accelerator.backward = lambda loss, **options: backward(loss * 0, **options)
        try:
            return super().training_step(model, dict(inputs), *args, **kwargs) * 0
        finally:
            self.accelerator.backward = backward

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
        if self._training is None:
            return
        loader = self._training.loader
        # A group that was read, but was stopped before the optimizer's step, is read again.
        group = self.args.gradient_accumulation_steps
        updates = -(-len(loader) // group)
        used = (self.state.global_step - loader.state_dict()["epoch"] * updates) * group
        state = loader.state_dict(used if 0 <= used < len(loader) else None)
        path = self._state_path(output_dir)
        if own := state.pop("python_states", None):  # an iterable's, which need not be JSON
            torch.save(own, path.with_suffix(".pt"))
        path.write_text(json.dumps(state | {"steps_in_epoch": len(loader)}))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if self._training is None or checkpoint is None or self.args.ignore_data_skip:
            return
        # The first rank's file tells ranks that are new that the job has changed.
        paths = self._state_path(checkpoint), Path(checkpoint, "feedline_state_0.json")
        if (path := next(filter(Path.exists, paths), None)) is None:
            return
        state = json.loads(path.read_text())
        if path.with_suffix(".pt").exists():
            state["python_states"] = torch.load(path.with_suffix(".pt"), weights_only=False)
        unshuffled = self.train_dataset
        if state.get("fingerprint") == f"{_core.fingerprint(unshuffled._handle):016x}":
            self._training.loader = self._inputs(unshuffled, self._loader_options).loader
        self._training.loader.load_state_dict(state)  # first, as it refuses a later version
        if state["steps_in_epoch"] != len(self._training):
            raise ValueError(
                f"{str(path)!r}: an epoch had {state['steps_in_epoch']} steps, and now has "
                f"{len(self._training)}, so the Trainer would mistake its place. Resume with the "
                "same ranks and batch size, or set ignore_data_skip=True"
            )
        self._has_position = True

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if self._training is None:  # the dataloader may be DeepSpeed's, around it
            return super().get_resumed_dataloader(dataloader, num_batches)
        if not self._has_position or self._training.loader.step != num_batches:
            raise ValueError(
                f"the checkpoint holds no Feedline state for step {num_batches} of its epoch. It "
                "was saved by another Trainer, with save_only_model, or with other "
                "gradient_accumulation_steps. To start the epoch afresh, set ignore_data_skip=True"
            )
        return dataloader
