"""`fl.Loader`, with its batches made by Ray actors."""

from __future__ import annotations

import atexit
import hashlib
import json
import time
import warnings
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import ray

from feedline import _core
from feedline._base.errors import SampleError, report_notices
from feedline._base.values import at_least
from feedline._loading import loader
from feedline._pipeline.dataset import Dataset

from . import _recipe, _session
from ._assembly import Assembly, Made
from ._crew import Crew
from ._supply import Supply

if TYPE_CHECKING:
    from feedline._core import Batch, LoaderHandle, PassHandle

_SLICE_SECONDS = 0.05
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
)
# The loader replaces and ends its actors itself.
_RESERVED = ("max_restarts", "max_task_retries", "max_concurrency", "lifetime", "name")
_supplies: weakref.WeakSet[Supply] = weakref.WeakSet()


def _fitting_threads(workers: int) -> int:
    """All workers fit in half of each node's CPUs, which leaves room for a second loader."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    halves = [node["Resources"].get("CPU", 0) / 2 for node in nodes if node["Alive"]]
    for threads in range(_MOST_AUTO_THREADS, 1, -1):
        if sum(half // threads for half in halves) >= workers:
            return threads
    return 1


class Loader(loader.Loader):
    """`fl.Loader`, with the same batches and states, whose work is done by `workers` Ray actors.

    It uses the Ray that this process is connected to, or the cluster at RAY_ADDRESS, or else
    starts a local one. `threads` is each worker's, and on a cluster each reserves that many CPUs.
    `prefetch` counts the batches of all workers together. `actor_options` are Ray's, such as
    `resources`, `label_selector` and `runtime_env`. All other arguments are those of `fl.Loader`.
    """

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
        self._supply: Supply | None = None
        self._tally = _core.create_tally()
        self._sent_bytes = 0
        self._notices: set[str] = set()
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
        if self._supply is not None and not self._is_closed:
            self._start(_recipe.pickled(self._remote))

    def _refresh(self, epoch: int) -> None:
        """The workers start again if the program has changed the data or the steps."""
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
        session, crew = _session.join(local["memory_limit"]), None
        try:
            if self._supply is not None:  # after the join, which keeps a local Ray running
                self._supply.close(waits=True)
            resources = ray.cluster_resources()
            if options["threads"] != "auto":
                threads = local["threads"]
            elif session.is_local:
                threads = -(-local["threads"] // workers)
            else:
                threads = _fitting_threads(workers * options["world_size"])
            self._threads: int = threads
            settings = {name: options[name] for name in (*_SHARED_OPTIONS, "memory_limit")} | {
                "threads": threads,
                "prefetch": prefetch,
                # A worker must have found what it is stuck on when the consumer asks.
                "timeout": options["timeout"] and options["timeout"] / 2,
                "epoch_offsets": version[1],
            }
            placement = {
                "num_cpus": 0 if session.is_local else max(threads, 1),
                "scheduling_strategy": "SPREAD",
                "enable_task_events": False,
                "max_concurrency": min(prefetch + 2, _MOST_OVERLAPPING_CALLS),
            }
            crew = Crew(workers, placement | self._actor_options, recipe, probes, settings)
            crew.start()
        except BaseException:
            if crew is not None:
                crew.close()
            session.leave(may_end=True)
            raise
        store_bytes = int(resources.get("object_store_memory", 2 * local["memory_limit"]))
        limit = min(local["memory_limit"], store_bytes // 2)
        self._supply = Supply(self._handle, session, crew, assembly, prefetch, limit)
        self._sent_version = version
        _supplies.add(self._supply)
        weakref.finalize(self, self._supply.close, waits=False).atexit = False
        # The latest runs first, and this must come before Ray's own.
        atexit.unregister(_close_supplies)
        atexit.register(_close_supplies)

    def _wait(self, walk: PassHandle, *, only_peeks: bool) -> Batch | None:
        supply, timeout = self._supply, self._given["timeout"]
        assert supply is not None
        began = counted = time.monotonic_ns()
        ready = supply.count_ready()
        while True:
            with self._lock:
                if self._is_closed:
                    raise RuntimeError("the loader is closed")
                point = _core.locate(self._handle, walk, self._tally, only_peeks)
                made = supply.take(point, _SLICE_SECONDS) if point else None
                now = time.monotonic_ns()
                if point and not only_peeks:
                    _core.count_wait(self._tally, now - counted)
                    if made:
                        self._accept(walk, made, ready, supply)
            if made or not point:
                break
            if timeout and now - began >= timeout * 1e9:
                raise TimeoutError(
                    f"{supply.describe_wait()}no batch came within the timeout of {timeout:g} "
                    "seconds"
                )
            counted = now
            time.sleep(1e-4)  # lets another thread have the lock
        report_notices()
        for notice in made.notices if made else ():
            if notice not in self._notices:
                self._notices.add(notice)
                warnings.warn(f"on a Ray worker: {notice}", stacklevel=3)
        return made.batch if made else None

    def _accept(self, walk: PassHandle, made: Made, ready: int, supply: Supply) -> None:
        threads = self._threads * len(supply.crew.ready)
        try:
            _core.accept_batch(
                *(self._handle, walk, self._tally, made.size, made.costs, made.errors),
                *(ready, supply.depth, threads),
            )
        except SampleError as error:
            error.__cause__ = made.cause.exception() if made.cause else None
            raise
        self._sent_bytes += made.sent_bytes

    def _send_ahead(self, walk: PassHandle) -> None:
        sends = self._delivery and self._delivery.sends
        if sends and self._delivery and self._supply and (made := self._supply.look_ahead()):
            self._delivery.send_ahead(made.batch, self._values)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved state, which may be that of an `fl.Loader`."""
        assert self._supply is not None
        with self._lock:
            try:
                super().load_state_dict(state)
            finally:
                self._supply.adopt_lanes()

    def stats(self) -> dict[str, Any]:
        """Those of `fl.Loader`, summed over the workers, with "workers" and "sent_bytes"."""
        assert self._supply is not None
        seats = self._supply.crew.seats
        with self._lock:
            stats: dict[str, Any] = super().stats() | json.loads(_core.tally_stats(self._tally))
        return stats | {
            "threads": self._threads * len(seats),
            "active_threads": self._threads * len(self._supply.crew.ready),
            "prefetch": self._supply.depth,
            "sent_bytes": self._sent_bytes,
            "workers": [
                {
                    "node": seat.node or None,
                    "is_ready": seat.is_ready,
                    "samples": seat.samples,
                    "restarts": seat.restarts,
                }
                for seat in seats
            ],
        }

    def close(self) -> None:
        """Ends the workers, and with its last loader, a Ray that Feedline started."""
        self._is_closed = True
        if self._supply is not None:
            self._supply.close(waits=True)
        super().close()


def _close_supplies() -> None:
    for supply in list(_supplies):
        supply.close(waits=True)
