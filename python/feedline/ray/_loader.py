"""`fl.Loader`, with its batches made by Ray actors."""

from __future__ import annotations

import atexit
import hashlib
import json
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import ray

from feedline import _core
from feedline._base.errors import SampleError
from feedline._base.values import at_least
from feedline._loading import loader
from feedline._pipeline.dataset import Dataset

from . import _recipe, _session
from ._assembly import Assembly
from ._executor import RemoteExecutor
from ._group import WorkerGroup

if TYPE_CHECKING:
    from feedline._core import Batch, LoaderHandle, PassHandle

_BATCHES_A_WORKER = 3
_MOST_AUTO_THREADS = 4
_MOST_OVERLAPPING_CALLS = 64
_SHARED_OPTIONS = (
    "seed",
    "rank",
    "world_size",
    "uneven",
    "steps_per_epoch",
    "on_error",
    "contract",
    "memory_limit",
    "timeout",
)
# The loader replaces and ends its actors itself.
_RESERVED = ("max_restarts", "max_task_retries", "max_concurrency", "lifetime", "name")
_executors: weakref.WeakSet[RemoteExecutor] = weakref.WeakSet()


def _fitting_threads(workers: int) -> int:
    """All workers fit in half of each node's CPUs, which leaves room for a second loader."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    halves = [node["Resources"].get("CPU", 0) / 2 for node in nodes if node["Alive"]]
    for threads in range(_MOST_AUTO_THREADS, 1, -1):
        if sum(half // threads for half in halves) >= workers:
            return threads
    return 1


class Loader(loader.Loader):
    """`fl.Loader`, with the same batches and states, whose work is done by Ray actors.

    `data` must be a table. `options` are the arguments of `fl.Loader`.

    - `workers` is the number of actors. Each rank has its own.
    - `actor_options` are Ray's, such as `resources`, `label_selector` and `runtime_env`. Use them
      to keep the workers off the GPU nodes.
    - `threads` is each worker's, and on a cluster each reserves that many CPUs. By default it is
      the most, from 1 to 4, with which all ranks' workers fit in half of each node.
    - `prefetch` counts the batches of all workers together: by default 3 for each, and 2 more.
    - `memory_limit` applies to each worker, and to the batches that wait in Ray's object store.
      Those also keep to half of the cluster's store.

    It uses the Ray that this process is connected to, or else the cluster at `RAY_ADDRESS`. Failing
    both, it starts a local Ray, which listens on 127.0.0.1 only and has no dashboard or usage
    reports. Closing the last loader ends a connection or a Ray that Feedline started.

    The workers start when the loader is made. If Ray has not placed them all after 30 seconds, the
    loader warns, and starts once it has one. They start again when the seed or the ranks change, or
    when the program has changed an array, a Python dataset or a function between epochs.
    """

    _makes_batches = False

    def __init__(
        self,
        data: Dataset,
        *,
        workers: int,
        actor_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        workers = at_least("workers", workers, 1)
        actor_options = dict(actor_options or {})
        if reserved := [name for name in _RESERVED if name in actor_options]:
            raise ValueError(f"actor_options cannot have {reserved[0]!r}, which is the loader's")
        if isinstance(data, Dataset) and data._is_stream:
            raise ValueError(
                "feedline.ray needs a table, in which any batch can be made by itself, and this is "
                "a stream. Give the shards an index (`feedline index`), or use fl.Loader"
            )
        self._executor: RemoteExecutor | None = None
        super().__init__(data, **options)
        self._worker_count, self._actor_options = workers, actor_options
        self._remote = _recipe.without_batch_functions(
            self._delivery.data if self._delivery else data
        )
        self._finish, contract = None, self._given["contract"]
        if contract is None or "image" not in contract.fields:
            self._remote, self._finish = _recipe.split_off_conversion(self._remote)
        self._settle()
        self._start(_recipe.pickled(self._remote))

    def _replace_engine(self, handle: LoaderHandle, seed: int, ranks: tuple[int, int]) -> None:
        super()._replace_engine(handle, seed, ranks)
        if self._executor is not None and not self._is_closed:
            try:
                self._start(_recipe.pickled(self._remote))
            except BaseException:
                self.close()  # the old workers have another seed or rank
                raise

    def _refresh(self, epoch: int) -> None:
        """The workers start again if the program has changed the data or the functions."""
        super()._refresh(epoch)
        recipe = _recipe.pickled(self._remote)
        if self._version(recipe) != self._sent_version:
            self._start(recipe)

    def _version(self, recipe: bytes) -> tuple[bytes, list[int]]:
        offsets = [source.epoch_offset for source in self._code.sources]
        return hashlib.blake2b(recipe).digest(), offsets

    def _start(self, recipe: bytes) -> None:
        workers, probes = self._worker_count, _recipe.probe(self._remote)
        version = self._version(recipe)
        assembly = Assembly(self._handle, self._finish, self._given["on_error"] == "skip")
        options = self._given | {"seed": self._seed}
        options["rank"], options["world_size"] = self._ranks
        local = json.loads(_core.stats(self._handle))
        prefetch = options["prefetch"]
        prefetch = _BATCHES_A_WORKER * workers + 2 if prefetch == "auto" else int(prefetch)
        session, group = _session.join(local["memory_limit"]), None
        try:
            if self._executor is not None:  # after the join, which keeps a local Ray running
                self._executor.close(waits=True)
            resources = ray.cluster_resources()
            if options["threads"] != "auto":
                threads = local["threads"]
            elif session.is_local:
                threads = -(-local["threads"] // workers)
            else:
                threads = _fitting_threads(workers * options["world_size"])
            settings = {name: options[name] for name in _SHARED_OPTIONS} | {
                "threads": threads,
                "prefetch": prefetch,
                "epoch_offsets": version[1],
            }
            placement = {
                "num_cpus": 0 if session.is_local else max(threads, 1),
                "scheduling_strategy": "SPREAD",
                "enable_task_events": False,
                "max_concurrency": min(prefetch + 2, _MOST_OVERLAPPING_CALLS),
            }
            group = WorkerGroup(workers, placement | self._actor_options, recipe, probes, settings)
            group.start()
        except BaseException:
            if group is not None:
                group.close()
            session.leave(may_end=True)
            raise
        store_bytes = int(resources.get("object_store_memory", 2 * local["memory_limit"]))
        limit = min(local["memory_limit"], store_bytes // 2)
        earlier = self._executor
        self._executor = RemoteExecutor(session, group, assembly, settings, limit)
        if earlier is not None:
            self._executor.sent_bytes, self._executor.notices = earlier.sent_bytes, earlier.notices
        # With one job more, the next can be sent as soon as a batch is taken.
        _core.use_executor(self._handle, self._executor, workers, prefetch + 1)
        self._sent_version = version
        _executors.add(self._executor)
        weakref.finalize(self, self._executor.close, waits=False).atexit = False
        # The latest runs first, and this must come before Ray's own.
        atexit.unregister(_close_executors)
        atexit.register(_close_executors)

    def _wait(self, handle: PassHandle, *, only_peeks: bool) -> Batch | None:
        assert self._executor is not None
        try:
            return self._take(handle, only_peeks)
        except SampleError as error:
            if cause := self._executor.cause:  # the loader gives up because of that batch
                error.__cause__ = cause.exception()
            raise

    def stats(self) -> dict[str, Any]:
        """Returns the counters of `fl.Loader`, summed over the workers, for delivered batches.

        "sent_bytes" is the size of those batches as they travelled. "workers" has each worker's
        "node", "is_ready", "restarts" and "samples".
        """
        stats, executor = super().stats(), self._executor
        assert executor is not None
        return stats | {
            "threads": executor.threads * len(executor.group.slots),
            "active_threads": executor.threads * len(executor.group.ready),
            "prefetch": executor.depth,
            "sent_bytes": executor.sent_bytes,
            "workers": [
                {
                    "node": slot.node or None,
                    "is_ready": slot.is_ready,
                    "samples": slot.samples,
                    "restarts": slot.restarts,
                }
                for slot in executor.group.slots
            ],
        }

    def close(self) -> None:
        """Ends the workers, and with its last loader, a Ray that Feedline started."""
        self._is_closed = True
        if self._executor is not None:
            self._executor.close(waits=True)
        super().close()


def _close_executors() -> None:
    for executor in list(_executors):
        executor.close(waits=True)
