"""The executor that makes batches on the C engine."""

from __future__ import annotations

import contextlib
import os
import random
import textwrap
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import data as stock
from torch.utils.data._utils import collate

from feedline import _core
from feedline._base.errors import SampleError
from feedline._base.values import hash64
from feedline._device import pinning
from feedline._device.offload import plan_offload
from feedline._loading.loader import Loader

from .._executor import Fetcher, Outcome, PassPlan, Task
from .._position import rank_of
from .._samplers import chain_of
from .datasets import Translation
from .kept import Blocks
from .mixing import Mixing
from .seeding import only_seeds
from .stock import ChangeDetector, Obstacle, Obstacles, name_of

if TYPE_CHECKING:
    from feedline._core import Batch, Lender

    from .._loader import DataLoader

# A batch's draws are keyed by its number times this, so they do not depend on earlier sizes.
_LARGEST_BATCH = 1 << 24
# Copying less than this takes no longer than waking a thread.
_LEAST_THREADED_BYTES = 256 << 10
_ALL_BATCHES = 1 << 62
_SEEDABLE = ("accelerate.data_loader", "SeedableRandomSampler")


class _Job(NamedTuple):
    task: Task
    rows: NDArray[np.int64] | None  # None for unusual indices, which Python handles


class _Engine(Loader):
    def __init__(self, blocks: Blocks, *args: Any, **options: Any) -> None:
        self._blocks = blocks
        super().__init__(*args, **options)

    def _lender(self) -> Lender:
        return super()._lender() or self._blocks


def _check_arguments(loader: DataLoader[Any]) -> None:
    reasons, init = [], loader.worker_init_fn if loader.num_workers else None
    if loader.batch_sampler is None:
        reasons.append("batch_size is None")
    if init is not None and (loader._pass_tracker.resumes_first_format or not only_seeds(init)):
        name = name_of(getattr(init, "func", init))
        reasons.append(f"the worker_init_fn, {name}, may do more than seed generators")
    if reasons:
        raise Obstacle(*reasons)


def _check_default_collate() -> None:
    for name in ("default_collate", "collate"):
        if getattr(vars(collate).get(name), "__globals__", None) is not vars(collate):
            raise Obstacle(f"PyTorch's {name} has been replaced")
    for kind, function in collate.default_collate_fn_map.items():
        classes = kind if isinstance(kind, tuple) else (kind,)
        applies = any(
            issubclass(each, torch.Tensor) or issubclass(used, each)
            for each in classes
            for used in (tuple, int, np.int64)
        )
        if applies and getattr(function, "__globals__", None) is not vars(collate):
            raise Obstacle("default_collate_fn_map has been changed")


def _drawable_early(batches: Any) -> int:
    """How many of a pass's batches can be drawn early without the program being able to tell.

    Any other sampler may look at the training, or share a generator with it.
    """
    inner = batches
    while type(inner).__module__ == "accelerate.data_loader":  # it takes every nth batch, or skips
        inner = getattr(inner, "batch_sampler", None)
    if inner is not batches:
        return len(batches) - 2 if _drawable_early(inner) > 0 else 0
    if type(batches) is not stock.BatchSampler:
        return 0
    sampler: Any = batches.sampler
    kind: Any = type(sampler)
    is_seedable = (kind.__module__, kind.__name__) == _SEEDABLE
    if is_seedable or (kind is stock.RandomSampler and sampler.generator is not None):
        draws_on = sampler.replacement or sampler.num_samples > len(sampler.data_source)
        return 0 if draws_on else len(batches) - 1  # it draws once more as it ends
    draws_at_once = (
        range,
        stock.SequentialSampler,
        stock.RandomSampler,
        stock.SubsetRandomSampler,
        stock.WeightedRandomSampler,
        stock.DistributedSampler,
    )
    return _ALL_BATCHES if kind in draws_at_once else 0


def _batch_size(loader: DataLoader[Any]) -> int:
    sizes = (
        getattr(each, "batch_size", None) for each in (loader, *chain_of(loader.batch_sampler))
    )
    return next((size for size in sizes if type(size) is int and size > 0), 1)


class InEngine:
    """One pass, over the dataset as it was when this was made. Making it raises Obstacle if the
    engine cannot give PyTorch's batches.

    What the engine fails on is done again in Python. So the program gets PyTorch's own exception,
    or the image that Pillow can make of the file after all.
    """

    is_usable = True

    def __init__(self, loader: DataLoader[Any], pins: bool, device: torch.device | None) -> None:
        detector, obstacles, mixing = ChangeDetector(), Obstacles(), None
        with obstacles:
            _check_arguments(loader)
        with obstacles:
            _check_default_collate()
        if loader.collate_fn is not collate.default_collate and loader.batch_sampler is not None:
            with obstacles:
                mixing = Mixing(loader.collate_fn, detector)
        with obstacles:
            plan = Translation(loader.dataset, loader._kept, detector, bool(obstacles.found))
        obstacles.check()
        self._blocks = loader._kept.blocks
        size = min(_batch_size(loader), _LARGEST_BATCH)
        self._unmixed, self._fields = plan.data.batch(size), plan.fields
        self._data = mixing.after(self._unmixed, plan.has_class_labels) if mixing else self._unmixed
        self._container = mixing.container if mixing else list
        self._row_count = len(plan.data)
        # Workers have a copy of the dataset. Without them, PyTorch sees a change at once.
        self._detector = None if loader.num_workers else detector
        self._fetcher = Fetcher(loader)
        self._prefetch = loader.num_workers * (loader.prefetch_factor or 0)
        self._early_batches = _drawable_early(loader.batch_sampler)
        self._is_persistent = loader.persistent_workers
        # All ranks may have one base seed, from which a worker_init_fn gives each its own draws.
        has_init = loader.worker_init_fn is not None and loader.num_workers > 0
        self._rank_key = f" {rank_of(loader)}" if has_init else ""
        self._timeout_s = loader.timeout
        self._has_threads = (
            plan.tensor_row_bytes is None or plan.tensor_row_bytes * size >= _LEAST_THREADED_BYTES
        )
        self._pins, self._device, self._offload = pins, device, loader._offload
        self._no_offload = ""
        if self._offload is not None and device is not None:
            try:
                if plan_offload(self._data, self._offload, device).data is self._data:
                    raise ValueError(f"there are no kernels for {device}")
            except ValueError as error:
                self._offload, self._no_offload = None, f"Nothing is offloaded: {error}.\n"
        self._engine: Loader | None = None
        self._tasks: Iterator[Task] = iter(())
        self._jobs: deque[_Job] = deque()
        self._unsent: deque[_Job] = deque()  # the last of the jobs, which the engine lacks as yet
        self._ready: Batch | SampleError | None = None  # the engine's oldest, taken early
        self._next_number: int | None = None
        self._is_stale = False  # the dataset has changed, so Python makes the rest of the pass
        self._was_cut_short = False

    def start(self, work: PassPlan) -> None:
        # Persistent workers keep one base seed, so only they need the epoch in the key.
        key = f"{work.run_seed} {work.epoch if self._is_persistent else 0}{self._rank_key}".encode()
        self._seed = hash64(key)
        self._engine = _Engine(
            self._blocks,
            self._data,
            seed=self._seed,
            output="torch",
            as_tuple=self._fields,
            device=self._device,
            pin_memory=self._pins,
            offload=self._offload,
            threads="auto" if self._has_threads else 0,
            rank=0,
            world_size=1,
            timeout=self._timeout_s,
        )
        self._pid = os.getpid()
        self._tasks = work.tasks
        self._submit_jobs(self._engine, self._prefetch)

    # ---- Feeding the engine ----

    def _draw(self) -> bool:
        task = next(self._tasks, None)
        if task is None:
            self._early_batches = 0
            return False
        self._next_number = task.number + 1
        if type(task.indices) not in (list, tuple, range, np.ndarray, torch.Tensor):
            task = task._replace(indices=list(task.indices))
        job = _Job(task, self._rows_of(task.indices))
        self._jobs.append(job)
        if job.rows is not None:
            self._unsent.append(job)
        return True

    def _rows_of(self, indices: Any) -> NDArray[np.int64] | None:
        items = indices if type(indices) is list else _as_list(indices)
        if not 0 < len(items) <= _LARGEST_BATCH:
            return None
        kinds = set(map(type, items))
        if kinds != {int}:
            if not all(map(_is_index, items)):
                return None
            items = [int(item) for item in items]
        try:
            rows, count = np.fromiter(items, np.int64, len(items)), self._row_count
        except OverflowError:
            return None
        unsigned = rows.view(np.uint64)  # in which a negative index is the largest
        if int(unsigned[unsigned.argmax()]) < count:
            return rows
        return rows % count if -count <= rows.min() and rows.max() < count else None

    def _submit_jobs(self, engine: Loader, due: int) -> None:
        """Draws as many batches as PyTorch would have by now, and more where that is safe."""
        while len(self._jobs) < due and self._draw():
            pass
        with engine._lock:
            while not self._is_stale and not engine._is_closed and _core.wants_rows(engine._handle):
                if self._unsent:
                    task, rows = self._unsent.popleft()
                    _core.submit_rows(engine._handle, 0, task.number * _LARGEST_BATCH, rows)
                elif not self._may_draw_early() or not self._draw():
                    break

    def _may_draw_early(self) -> bool:
        is_blocked = bool(self._jobs) and self._jobs[-1].rows is None
        return (
            self._next_number is not None
            and self._next_number < self._early_batches
            and not is_blocked
        )

    # ---- Taking from it ----

    def next(self) -> Outcome | None:
        engine = self._engine
        if engine is None:
            return None
        if self._pid != os.getpid() or self._was_cut_short:
            with engine._lock:
                _core.cancel(engine._handle)
            self._pid, self._ready = os.getpid(), None
            self._unsent = deque(job for job in self._jobs if job.rows is not None)
        # Ctrl-C may come just as the engine gives up a batch, which must then be asked for again.
        self._was_cut_short = True
        outcome = self._next(engine)
        self._was_cut_short = False
        return outcome

    def _next(self, engine: Loader) -> Outcome | None:
        if not self._is_stale and self._detector is not None and self._detector.has_changed():
            self._is_stale = True
            engine.close()
        if not self._jobs or self._unsent:
            self._submit_jobs(engine, 1)
        if not self._jobs:
            self.close()
            return None
        outcome = self._outcome(engine, self._jobs[0])
        # The job stays until all else is done, so that an exception here does not lose its batch.
        if self._has_threads or self._prefetch:
            self._submit_jobs(engine, self._prefetch + 1)
        if self._device is not None and self._has_threads and len(self._jobs) > 1:
            self._send_ahead(engine, self._jobs[1])
        self._jobs.popleft()
        return outcome

    def _outcome(self, engine: Loader, job: _Job) -> Outcome:
        taken = None if self._is_stale or job.rows is None else self._wait(engine)
        if isinstance(taken, tuple):
            try:
                return Outcome(job.task, self._container(engine._present(taken)))
            except SampleError as error:
                taken = error
        try:
            batch = (
                self._fetcher.fetch(job.task.indices)
                if taken is None
                else self._make_by_sample(job)
            )
        except Exception as error:
            return Outcome(job.task, error=error)
        if self._pins or pinning.needs_pinning(self._device):
            batch = pinning.pin(batch)
        if self._device is not None:
            batch = self._container(tensor.to(self._device) for tensor in batch)
        return Outcome(job.task, batch)

    def _take(
        self, engine: Loader, waits: bool = True, on_wait: Callable[[], None] | None = None
    ) -> Batch | SampleError | None:
        try:
            return engine._take(None, False, waits, on_wait)
        except SampleError as error:
            return error.with_traceback(None)
        except TimeoutError as error:
            text = f"DataLoader timed out after {self._timeout_s} seconds: {error}"
            raise RuntimeError(text) from None

    def _wait(self, engine: Loader) -> Batch | SampleError | None:
        taken, self._ready = self._ready, None
        # The engine wants more jobs once storage turns out to be slow.
        return taken or self._take(engine, on_wait=lambda: self._submit_jobs(engine, 0))

    def _send_ahead(self, engine: Loader, job: _Job) -> None:
        if self._is_stale or self._ready is not None or job.rows is None:
            return
        self._ready = self._take(engine, waits=False)
        if isinstance(self._ready, tuple) and engine._delivery is not None:
            engine._delivery.send_ahead(self._ready, engine._values)

    def _make_by_sample(self, job: _Job) -> Any:
        """Makes a batch one sample at a time, with the same draws. Python makes those that fail."""
        assert job.rows is not None
        samples = []
        with Loader(
            self._unmixed, seed=self._seed, output="torch", threads=0, rank=0, world_size=1
        ) as single:
            for place, index in enumerate(job.rows.tolist()):
                position = job.task.number * _LARGEST_BATCH + place
                _core.submit_rows(single._handle, 0, position, job.rows[place : place + 1])
                taken = self._take(single)
                assert taken is not None
                if isinstance(taken, SampleError):
                    samples.append(self._read_in_python(index, position, taken))
                else:
                    values = single._present(taken)
                    samples.append(tuple(values[name][0].clone() for name in self._fields))
        with _seeded(hash((self._seed, job.task.number, -1))):
            return self._fetcher.collate(samples)

    def _read_in_python(self, index: Any, position: int, failure: SampleError) -> Any:
        with _seeded(hash((self._seed, position))):
            try:
                sample = self._fetcher.dataset[index]
            except Exception as error:
                name_file(error, failure)
                error.add_note(f"Raised while reading the sample at index {index!r}.")
                raise
        return tuple(map(torch.as_tensor, sample))

    def close(self) -> None:
        engine, self._engine, self._ready = self._engine, None, None
        self._jobs.clear()
        self._unsent.clear()
        if engine is not None:
            engine.close()

    def explain(self) -> str:
        where = "on its own threads" if self._has_threads else "on the calling thread"
        text = f"The dataset runs natively, in the C engine, {where}. The sampler runs in Python.\n"
        text += textwrap.indent(_core.explain(self._data._handle, "work"), "  ") + self._no_offload
        if self._offload == "decode":
            text += f"JPEGs are decoded, resized and normalized on {self._device}.\n"
        elif self._offload == "normalize":
            text += f"Images are sent as uint8, and normalized on {self._device}.\n"
        elif self._device is not None:
            text += f"Batches are copied to {self._device}.\n"
        return text.rstrip("\n")


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds the generators that torchvision draws from, and then puts them back as they were."""
    state = random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            yield
    finally:
        random.setstate(state)


def name_file(error: Exception, failure: SampleError) -> None:
    """Adds what the engine knows to an exception of Pillow's, which may not name the file."""
    is_plain = len(error.args) == 1 and isinstance(error.args[0], str)
    if failure.key is not None and failure.key not in str(error) and is_plain:
        error.args = (f"{error.args[0]}: {failure.key}",)
    error.add_note(f"Feedline could not load it either: {failure}")


def _as_list(indices: Any) -> list[Any]:
    is_array = isinstance(indices, np.ndarray | torch.Tensor) and indices.ndim == 1
    return indices.tolist() if is_array else list(indices)


def _is_index(item: object) -> bool:
    """Not True or a tensor of bytes, which a tensor would take as a mask."""
    if isinstance(item, torch.Tensor):
        return item.ndim == 0 and item.dtype in (torch.int32, torch.int64)
    return type(item) is int or isinstance(item, np.integer)
