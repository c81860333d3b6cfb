"""A PyTorch DataLoader under measurement, stock or Feedline's."""

from __future__ import annotations

import contextlib
import copy
import io
import itertools
import multiprocessing
import pickle
import random
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.utils.data as stock

from feedline import _core
from feedline._base.format import counted
from feedline._base.values import size_of
from feedline._loading.loader import Loader
from feedline._pipeline.generators import States
from feedline._tools.check.objects import own_generators
from feedline._tools.check.reading import one_thread
from feedline._tools.doctor.figures import Measurements, Run
from feedline._tools.doctor.outside import Profile
from feedline._tools.doctor.subjects import Subject
from feedline.torch import DataLoader
from feedline.torch._native.datasets import UNKNOWN_DATASET
from feedline.torch._samplers import is_one_shot

_PROFILED_SAMPLES = 128
_PROFILED_BATCHES = 8


def _lengths(batch: Any) -> list[int]:
    """Of the batch, of its first item, and so on down to an array."""
    if isinstance(batch, Mapping):
        return _lengths(next(iter(batch.values()), None))
    if isinstance(batch, list | tuple):
        return [len(batch), *(_lengths(batch[0]) if batch else ())]
    return [int(size) for size in getattr(batch, "shape", ())[:1]]


class _SharingPickler(pickle.Pickler):
    """Copies tensors to shared memory, as a worker does, and leaves them out of the pickle."""

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, torch.Tensor):
            return None
        if value.layout == torch.strided and not value.is_nested and value.device.type == "cpu":
            torch.empty_like(value).share_memory_().copy_(value.detach())  # type: ignore[no-untyped-call]
        return 0


class _SharingUnpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> None:
        return None


def _hand_over(batch: Any) -> tuple[float, float]:
    """The seconds that a worker takes to send a batch, and those of the process that gets it."""
    start, file = time.perf_counter(), io.BytesIO()
    try:
        _SharingPickler(file).dump(batch)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError):
        return 0, 0  # the workers have a way of their own
    sent = time.perf_counter()
    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, writer:
        thread = threading.Thread(target=writer.send_bytes, args=(file.getbuffer(),))
        thread.start()
        _SharingUnpickler(io.BytesIO(reader.recv_bytes())).load()
        thread.join()
    return sent - start, time.perf_counter() - sent


class TorchSubject(Subject):
    def __init__(self, target: Any, traces: bool, batch_size: int) -> None:
        if not isinstance(target, stock.DataLoader):
            is_iterable = isinstance(target, stock.IterableDataset)
            # Each worker may read the whole of an iterable dataset.
            workers = 0 if is_iterable else _core.machine_share()[0]
            target = DataLoader(target, batch_size, num_workers=workers)
        if is_one_shot(target._index_sampler):
            raise ValueError("the loader's sampler is an iterator, which measuring would use up")
        roots = {
            "dataset": target.dataset,
            "collate_fn": target.collate_fn,
            "sampler": target._index_sampler,
            "generator": target.generator,
        }
        super().__init__(roots, traces)
        self._first_states = States(own_generators(roots).values())
        self.loader: Any = copy.copy(target)
        self.loader._iterator = None
        self.is_adapter = isinstance(target, DataLoader)
        self.obstacle = ""
        if self.is_adapter:
            self.loader._pass_tracker, self.loader._kept = (
                type(target._pass_tracker)(),
                type(target._kept)(),
            )
        self.is_iterable = isinstance(target.dataset, stock.IterableDataset)
        self.rows, self.steps = size_of(target.dataset), size_of(self.loader)
        self.threads = target.num_workers
        self.batch_size = getattr(target.batch_sampler, "batch_size", None)
        self._engine: Loader | None = None
        self._iterator: Any = None
        self._level: int | None = None  # of _lengths(), at which a batch has its samples
        name = "feedline.torch.DataLoader" if self.is_adapter else "PyTorch DataLoader"
        size = "" if self.rows is None else f" of {counted(self.rows, 'sample')}"
        self.description = f"A {name} over {type(target.dataset).__name__}{size}"

    def _count(self, batch: Any) -> int:
        if self.loader.batch_sampler is None:
            return 1
        size, lengths = self.batch_size, _lengths(batch)
        if self._level is None and size in lengths:
            self._level = len(lengths) - 1 - lengths[::-1].index(size)
        if self._level is not None and self._level < len(lengths):
            return lengths[self._level]
        return lengths[-1] if lengths and lengths[-1] <= (size or lengths[-1]) else size or 1

    def batches(self, again: bool) -> Iterator[tuple[Any, int]]:
        if again:
            self._first_states.restore()
        self._iterator = iter(self.loader)
        executor: Any = getattr(self._iterator, "_executor", None)
        self._engine = getattr(executor, "_engine", None)
        if self._engine is not None:
            self.data = self._engine._data
            self._follow(self._engine)
        elif self.is_adapter:
            self.obstacle = self.loader._obstacle
        # A `for` would call iter() again, and a wrapper may take that for a new pass.
        while (batch := next(self._iterator, self)) is not self:
            yield batch, self._count(batch)

    def finish_pass(self) -> None:
        if self._engine is not None:
            self._gather(self._engine)
        if not self.loader.persistent_workers:
            self._end_workers()
        self._engine = None

    def describe_settings(self, found: Measurements) -> None:
        found.kind = (
            "native" if self.data is not None else "adapter" if self.is_adapter else "stock"
        )
        found.settings = {
            "persistent_workers": self.loader.persistent_workers,
            "pin_memory": self.loader.pin_memory,
            "has_device": getattr(self.loader, "_device", None) is not None,
            "offload": getattr(self.loader, "_offload", None),
            "has_workers": self.data is None and self.loader.num_workers > 0,
        }
        obstacle = self.obstacle if self.is_adapter else self._obstacle_after_import()
        found.settings["would_be_native"] = not self.is_adapter and not obstacle
        # No change of its arguments makes a dataset of the user's own native.
        found.settings["obstacle"] = "" if UNKNOWN_DATASET in obstacle else obstacle

    def _obstacle_after_import(self) -> str:
        """What would keep Feedline's DataLoader from running this one's dataset natively."""
        loader = self.loader
        clone: DataLoader[Any] = DataLoader(
            loader.dataset,
            1 if loader._auto_collation else None,
            num_workers=loader.num_workers,
            collate_fn=loader.collate_fn,
            worker_init_fn=loader.worker_init_fn,
        )
        return clone._find_obstacle()

    def _end_workers(self) -> None:
        iterator, self._iterator = self._iterator, None
        if hasattr(iterator, "_shutdown_workers"):
            iterator._shutdown_workers()

    def stop_workers(self) -> None:
        self._end_workers()
        self.loader._iterator = None

    # ---- Profiling a dataset that runs in Python ----

    def choose_indices(self) -> list[list[Any]]:
        """Batches from all over the dataset, of which a pass that was cut short has seen few."""
        if self.is_iterable:
            return [[None] * (self.loader.batch_size or 1)] * _PROFILED_BATCHES
        drawn = itertools.islice(self.loader._index_sampler, _PROFILED_BATCHES)
        batches = [list(each) if self.loader._auto_collation else [each] for each in drawn]
        is_plain = type(self.loader.batch_sampler) in (stock.BatchSampler, type(None))
        if self.rows and is_plain and type(self.loader.sampler) is stock.SequentialSampler:
            count = min(sum(map(len, batches)), self.rows)
            rows = iter(random.Random(0).sample(range(self.rows), count))
            return [list(itertools.islice(rows, len(each))) for each in batches]
        return batches

    def _read(self, indices: list[Any], stream: Any, profile: Profile, deadline: float) -> Any:
        dataset = self.loader.dataset
        if stream is None and self.loader._auto_collation and getattr(dataset, "__getitems__", 0):
            profile.samples += len(indices)
            with profile:
                return dataset.__getitems__(indices)
        samples = []
        for index in indices:
            with profile:
                sample = dataset[index] if stream is None else next(stream, self)
            if sample is self:
                break
            samples.append(sample)
            profile.samples += 1
            if time.monotonic() > deadline:
                break
        return samples

    def profile(self, batches: list[list[Any]], seconds: float) -> Profile:
        """Reads and collates some batches here, with the stages timed apart."""
        with one_thread() if self.loader.num_workers else contextlib.nullcontext():
            return self._profile(batches, seconds)

    def _profile(self, batches: list[list[Any]], seconds: float) -> Profile:
        profile, deadline = Profile(), time.monotonic() + seconds
        stream = iter(self.loader.dataset) if self.is_iterable else None
        collate = self.loader.collate_fn
        is_stock = str(getattr(collate, "__module__", "")).startswith("torch.utils.data")
        for indices in batches:
            before = profile.samples
            samples = self._read(indices, stream, profile, deadline)
            if profile.samples == before:
                break
            # A collate_fn may insist on a full batch.
            if profile.samples - before == len(indices):
                with profile.charging("transfer" if is_stock else "python"):
                    collate(samples if self.loader._auto_collation else samples[0])
            if profile.samples >= _PROFILED_SAMPLES or time.monotonic() > deadline:
                break
        return profile

    def charge(self, run: Run, profile: Profile, batch: Any) -> None:
        """Fills in the stages of a run from a profile."""
        workers = self.loader.num_workers
        per_batch = run.samples / run.batches / max(profile.samples, 1)
        seconds = {stage: spent * per_batch for stage, spent in profile.seconds.items()}
        send, receive = min(_hand_over(batch), _hand_over(batch)) if workers else (0, 0)
        seconds["transfer"] += send
        run.cpu_seconds_per_batch = sum(seconds.values()) - seconds["storage"] + receive
        run.stage_seconds_per_batch = {name: s / max(workers, 1) for name, s in seconds.items()}
        run.stage_seconds_per_batch["transfer"] += receive
        run.batches_in_the_making = max(workers, 1)
