"""What turns index batches into batches: the interface, and the calls to the dataset."""

from __future__ import annotations

import contextlib
import itertools
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils.data import IterableDataset, IterDataPipe, MapDataPipe, Subset, graph_settings

# How far one reader of the dataset has come: see _reader.py.
Mark = dict[str, Any]


class Task(NamedTuple):
    """The indices of one batch of a pass."""

    number: int  # its place in the sampler's order
    indices: Any  # what the batch sampler gave, or with batch_size=None the sampler


class Outcome(NamedTuple):
    """A task's batch, or the error that takes its place."""

    task: Task
    batch: Any = None
    error: Exception | None = None
    worker_id: int = 0
    mark: Mark | None = None  # the fields of the reader's mark that this batch has changed


@dataclass
class PassPlan:
    """All that an executor needs for one pass."""

    tasks: Iterator[Task]  # lazy, and may draw random numbers; endless for an iterable dataset
    run_seed: int  # PyTorch's base seed, which stays as it is for persistent workers
    epoch: int  # the passes before this one
    datapipe_seed: int | None = None
    resumed_seed: int | None = None  # see `seed`
    follows_loaded_state: bool = False  # the dataset has just loaded one from between passes
    turn: int = 0  # the worker that gets the first task
    # Where each reader begins. Persistent workers fill it in, as they go on from their last pass.
    marks: dict[int, Mark] = field(default_factory=dict)
    last_marks: dict[int, Mark] = field(default_factory=dict)  # the executor's, as readers run out
    # For the dataset's own generators: see _own_generators.py.
    unused_generators: list[str] = field(default_factory=list)
    # The pass's number, for those that an iterable dataset's workers drew from in earlier passes.
    repeating_generators: dict[str, int] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        """For generators that run on: after a resume, these must not repeat their first draws."""
        return self.run_seed if self.resumed_seed is None else self.resumed_seed


class Executor(Protocol):
    """It may read any number of tasks ahead: only what next() has returned counts as consumed."""

    def start(self, work: PassPlan) -> None:
        """Begins a pass. With persistent workers it is called again, perhaps in mid-pass."""

    def next(self) -> Outcome | None:
        """None ends the pass. An error that belongs to no task, such as a timeout, is raised."""

    def close(self) -> None:
        """May be called twice. An executor that is dropped must free its resources too."""

    @property
    def is_usable(self) -> bool:
        """Whether start() can be called again."""

    def explain(self) -> str:
        """What runs where. It is also called before start()."""


def is_datapipe(dataset: object) -> bool:
    return isinstance(dataset, IterDataPipe | MapDataPipe)


def seed_datapipe(dataset: Any, seed: int | None) -> None:
    if seed is not None:
        graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(seed))


def world_size_and_rank() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size(), torch.distributed.get_rank()
    return 1, 0


class Exhausted:
    """What an iterable dataset gives in place of a batch when it has run out."""


class Fetcher:
    """Reads and collates a batch. An exception gains a note that says which sample raised it."""

    description = "The dataset runs in Python"

    def __init__(self, loader: torch.utils.data.DataLoader[Any]) -> None:
        self.dataset: Any = loader.dataset
        self.collate: Callable[[Any], Any] = loader.collate_fn
        self._is_batched = loader._auto_collation
        self._drop_last = loader.drop_last
        self._batch_size = loader.batch_size or 1
        self.stream: Iterator[Any] | None = None
        self.streamed = 0
        self.has_run_out = False  # some iterators start again after their end
        self.after_sample: Callable[[], None] | None = None  # of a map-style dataset

    def rewind(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self.stream, self.streamed, self.has_run_out = iter(self.dataset), 0, False

    @property
    def source(self) -> Any:
        """What a map-style dataset's samples are read from."""
        return self.dataset

    @property
    def blank_indices(self) -> list[None]:
        """What a task holds for an iterable dataset."""
        return [None] * self._batch_size

    def close_stream(self) -> None:
        """Lets an abandoned generator run its `finally` clauses."""
        self.stream = iter(())

    def fetch(self, indices: Any) -> Any:
        if self.stream is not None:
            return self._fetch_from_stream(self.stream, len(indices) if self._is_batched else 1)
        dataset = self.source
        if not self._is_batched:
            samples = self._read(dataset, [indices])[0]
        elif getattr(dataset, "__getitems__", None) and not (
            self.after_sample and _reads_one_by_one(dataset)
        ):
            try:
                samples = dataset.__getitems__(indices)
            except Exception as error:
                _note(error, f"while reading the samples at indices {reprlib.repr(indices)}")
                raise
        else:
            samples = self._read(dataset, indices)
        try:
            return self.collate(samples)
        except Exception as error:
            _note(error, f"while collating the samples at indices {reprlib.repr(indices)}")
            raise

    def _read(self, dataset: Any, indices: Any) -> list[Any]:
        samples = []
        index = None
        try:
            for index in indices:
                samples.append(dataset[index])
                if self.after_sample:
                    self.after_sample()
        except Exception as error:
            _note(error, f"while reading the sample at index {reprlib.repr(index)}")
            raise
        return samples

    def _fetch_from_stream(self, stream: Iterator[Any], count: int) -> Any:
        if self.has_run_out:
            return Exhausted
        samples: list[Any] = []
        try:
            samples.extend(itertools.islice(stream, count))
        except Exception as error:
            _note(error, f"while reading item {self.streamed + len(samples)} of the iterator")
            raise
        finally:
            self.streamed += len(samples)
        if len(samples) < count:
            self.has_run_out = True
            if not samples or self._drop_last:
                return Exhausted
        try:
            return self.collate(samples if self._is_batched else samples[0])
        except StopIteration:
            self.has_run_out = True
            return Exhausted


def _reads_one_by_one(dataset: Any) -> bool:
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return not getattr(dataset, "__getitems__", None)


def _note(error: Exception, text: str) -> None:
    with contextlib.suppress(AttributeError, TypeError):  # a frozen dataclass takes none
        error.add_note(f"Raised {text}.")
