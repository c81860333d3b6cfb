"""One loader's actors. Ray places them and tells of their deaths; a slot outlives its actor."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Mapping
from typing import Any

import ray
from ray import exceptions

from feedline import _core

from ._actor import Worker
from ._recipe import Probe

# What Ray raises for the result of an actor or a node that has gone.
LOSSES = (
    exceptions.RayActorError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.ObjectFetchTimedOutError,
)
_MOST_FAILED_STARTS = 3
_PLACEMENT_PATIENCE_SECONDS = 30

_log = logging.getLogger("feedline")
_Remote: Any = ray.remote(Worker)


class Slot:
    def __init__(self) -> None:
        self.actor: Any = None
        self.node = self.address = ""  # once it is placed
        self.starting: Any = None  # the call that it is waited for in
        self.is_ready = False
        self.problem: Exception | None = None  # why it stays empty
        self.failed_starts = 0
        self.samples = 0
        self.restarts = 0


class WorkerGroup:
    def __init__(
        self,
        count: int,
        actor_options: Mapping[str, Any],
        recipe: bytes,
        probes: list[Probe],
        options: dict[str, Any],
    ) -> None:
        self._actor_options = actor_options
        self._opening = ray.put(recipe), probes, options
        self.slots = [Slot() for _ in range(count)]

    @property
    def ready(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.is_ready]

    @property
    def awaited(self) -> list[Any]:
        return [slot.starting for slot in self.slots if slot.starting is not None]

    def start(self) -> None:
        """Returns when all are ready, or after a while, when those that Ray has placed are."""
        for slot in self.slots:
            self._launch(slot)
        patience: float | None = time.monotonic() + _PLACEMENT_PATIENCE_SECONDS
        while awaited := self.awaited:
            self.advance(ray.wait(awaited, timeout=0.1)[0])
            for slot in self.slots:
                if slot.problem:
                    raise slot.problem
            placed = sum(bool(slot.node) for slot in self.slots)
            if patience and time.monotonic() > patience and placed < len(self.slots):
                patience = None
                _log.warning(
                    "feedline: Ray has placed %d of %d workers so far; each needs %g free CPUs",
                    placed,
                    len(self.slots),
                    self._actor_options["num_cpus"],
                )
            if patience is None and 0 < placed == len(self.ready):
                break
        # Loaders with workers on the same nodes then give each node the same rows.
        self.slots.sort(key=lambda slot: slot.node)

    def _launch(self, slot: Slot) -> None:
        slot.is_ready, slot.node = False, ""
        slot.actor = _Remote.options(**self._actor_options).remote()
        slot.starting = slot.actor.where.remote()

    def _kill(self, slot: Slot) -> None:
        actor, slot.actor, slot.starting, slot.is_ready = slot.actor, None, None, False
        if actor is not None:
            with contextlib.suppress(Exception):
                ray.kill(actor)

    def _give_up(self, slot: Slot, problem: Exception) -> None:
        self._kill(slot)
        slot.problem = problem
        if slot.restarts:
            _log.warning("feedline: a Ray worker could not be replaced: %s", problem)

    def advance(self, finished: list[Any]) -> None:
        """Goes on with the start of each actor whose call is among `finished`."""
        for slot in self.slots:
            if slot.starting is None or slot.starting not in finished:
                continue
            try:
                self._take_answer(slot, ray.get(slot.starting))
            except exceptions.RayError as error:
                slot.failed_starts += 1
                if isinstance(error, LOSSES) and slot.failed_starts < _MOST_FAILED_STARTS:
                    self._kill(slot)
                    self._launch(slot)
                    continue
                message = f"a Ray worker cannot start. Does every node have Feedline? {error}"
                self._give_up(slot, RuntimeError(message))

    def _take_answer(self, slot: Slot, answer: Any) -> None:
        if slot.node and not answer:
            slot.starting, slot.is_ready, slot.failed_starts = None, True, 0
        elif slot.node:
            message = (
                f"the Ray worker on {slot.address} cannot open the dataset: {answer}. Every node "
                "needs the same files at the same paths, or access of its own to the bucket, and "
                "the modules that the functions come from"
            )
            self._give_up(slot, ValueError(message))
        else:
            slot.node, slot.address, version = answer
            if version == _core.VERSION:
                slot.starting = slot.actor.open.remote(*self._opening)
                return
            message = f"{slot.address} has Feedline {version}, and this process {_core.VERSION}"
            self._give_up(slot, RuntimeError(message))

    def replace(self, slot: Slot, actor: Any, error: Exception) -> None:
        """Several calls may bring the news of one death."""
        if slot.actor is not actor:
            return
        _log.warning(
            "feedline: lost the Ray worker on %s (%s); its batches are being made again",
            slot.address,
            type(error).__name__,
        )
        slot.restarts += 1
        self._kill(slot)
        self._launch(slot)

    def check(self) -> None:
        """Raises if no worker is left or on its way. The next call has all of them try again."""
        problems = [slot.problem for slot in self.slots if slot.problem]
        if len(problems) == len(self.slots):
            for slot in self.slots:
                slot.problem, slot.failed_starts = None, 0
                self._launch(slot)
            raise problems[0]

    def close(self) -> None:
        for slot in self.slots:
            self._kill(slot)
