"""What turns index batches into batches: the interface, and the executor with no workers."""

from __future__ import annotations

import contextlib
import itertools
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils.data import IterableDataset, IterDataPipe, MapDataPipe, graph_settings


class Ticket(NamedTuple):
    """One step of a pass."""

    number: int  # its place in the sampler's order
    indices: Any  # what the batch sampler gave, or with batch_size=None the sampler


class Outcome(NamedTuple):
    """A ticket's batch, or the error that takes its place."""

    ticket: Ticket
    batch: Any = None
    error: Exception | None = None
    worker_id: int = 0


@dataclass
class Pass:
    """All that an executor needs for one pass."""

    tickets: Iterator[Ticket]  # lazy, and may draw random numbers; endless for an iterable dataset
    run_seed: int  # PyTorch's base seed, which stays as it is for persistent workers
    epoch: int  # the passes before this one
    datapipe_seed: int | None = None
    resumed_seed: int | None = None  # see `seed`

    @property
    def seed(self) -> int:
        """For generators that run on: after a resume, these must not repeat their first draws."""
        return self.run_seed if self.resumed_seed is None else self.resumed_seed


class Executor(Protocol):
    """It may read any number of tickets ahead: only what next() has returned counts as consumed."""

    def start(self, work: Pass) -> None:
        """Begins a pass. With persistent workers it is called again, perhaps in mid-pass."""

    def next(self) -> Outcome | None:
        """None ends the pass. An error that belongs to no ticket, such as a timeout, is raised."""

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

    def __init__(self, loader: torch.utils.data.DataLoader[Any]) -> None:
        self.dataset: Any = loader.dataset
        self.collate: Callable[[Any], Any] = loader.collate_fn
        self._is_batched = loader._auto_collation
        self._drop_last = loader.drop_last
        self._stream: Iterator[Any] | None = None
        self._streamed = 0

    def rewind(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self._stream, self._streamed = iter(self.dataset), 0

    def close_stream(self) -> None:
        """Lets an abandoned generator run its `finally` clauses."""
        self._stream = iter(())

    def fetch(self, indices: Any) -> Any:
        if self._stream is not None:
            return self._fetch_from_stream(self._stream, len(indices) if self._is_batched else 1)
        dataset = self.dataset
        if not self._is_batched:
            samples = self._read([indices])[0]
        elif getattr(dataset, "__getitems__", None):
            try:
                samples = dataset.__getitems__(indices)
            except Exception as error:
                _note(error, f"while reading the samples at indices {reprlib.repr(indices)}")
                raise
        else:
            samples = self._read(indices)
        try:
            return self.collate(samples)
        except Exception as error:
            _note(error, f"while collating the samples at indices {reprlib.repr(indices)}")
            raise

    def _read(self, indices: Any) -> list[Any]:
        dataset = self.dataset
        samples = []
        index = None
        try:
            for index in indices:
                samples.append(dataset[index])
        except Exception as error:
            _note(error, f"while reading the sample at index {reprlib.repr(index)}")
            raise
        return samples

    def _fetch_from_stream(self, stream: Iterator[Any], count: int) -> Any:
        samples: list[Any] = []
        try:
            samples.extend(itertools.islice(stream, count))
        except Exception as error:
            _note(error, f"while reading item {self._streamed + len(samples)} of the iterator")
            raise
        finally:
            self._streamed += len(samples)
        if len(samples) < count:
            self._stream = iter(())  # some iterators start again after their end
            if not samples or self._drop_last:
                return Exhausted
        try:
            return self.collate(samples if self._is_batched else samples[0])
        except StopIteration:
            self._stream = iter(())
            return Exhausted


def _note(error: Exception, text: str) -> None:
    with contextlib.suppress(AttributeError, TypeError):  # a frozen dataclass takes none
        error.add_note(f"Raised {text}.")


class InProcess:
    """Makes each batch on the calling thread, when it is asked for."""

    is_usable = True

    def __init__(self, loader: torch.utils.data.DataLoader[Any]) -> None:
        self._fetcher = Fetcher(loader)
        self._tickets: Iterator[Ticket] = iter(())

    def start(self, work: Pass) -> None:
        if is_datapipe(self._fetcher.dataset):
            graph_settings.apply_sharding(self._fetcher.dataset, *world_size_and_rank())
        self._fetcher.rewind()
        self._tickets = work.tickets

    def next(self) -> Outcome | None:
        ticket = next(self._tickets, None)
        if ticket is None:
            return None
        try:
            batch = self._fetcher.fetch(ticket.indices)
        except Exception as error:
            return Outcome(ticket, error=error)
        return None if batch is Exhausted else Outcome(ticket, batch)

    def close(self) -> None:
        self._tickets = iter(())

    def explain(self) -> str:
        return "The dataset runs in Python, on the calling thread."
