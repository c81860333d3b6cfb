"""One loader's actors. Ray places them and tells of their deaths; a seat outlives its actor."""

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


class Seat:
    def __init__(self) -> None:
        self.actor: Any = None
        self.node = self.address = ""  # once it is placed
        self.starting: Any = None  # the call that it is waited for in
        self.is_ready = False
        self.problem: Exception | None = None  # why it stays empty
        self.failed_starts = 0
        self.samples = 0
        self.restarts = 0


class Crew:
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
        self.seats = [Seat() for _ in range(count)]

    @property
    def ready(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.is_ready]

    @property
    def awaited(self) -> list[Any]:
        return [seat.starting for seat in self.seats if seat.starting is not None]

    def start(self) -> None:
        """Returns when all are ready, or after a while, when those that Ray has placed are."""
        for seat in self.seats:
            self._hire(seat)
        patience: float | None = time.monotonic() + _PLACEMENT_PATIENCE_SECONDS
        while awaited := self.awaited:
            self.advance(ray.wait(awaited, timeout=0.1)[0])
            for seat in self.seats:
                if seat.problem:
                    raise seat.problem
            placed = sum(bool(seat.node) for seat in self.seats)
            if patience and time.monotonic() > patience and placed < len(self.seats):
                patience = None
                _log.warning(
                    "feedline: Ray has placed %d of %d workers so far; each needs %g free CPUs",
                    placed,
                    len(self.seats),
                    self._actor_options["num_cpus"],
                )
            if patience is None and 0 < placed == len(self.ready):
                break
        # Loaders with workers on the same nodes then give each node the same rows.
        self.seats.sort(key=lambda seat: seat.node)

    def _hire(self, seat: Seat) -> None:
        seat.is_ready, seat.node = False, ""
        seat.actor = _Remote.options(**self._actor_options).remote()
        seat.starting = seat.actor.where.remote()

    def _dismiss(self, seat: Seat) -> None:
        actor, seat.actor, seat.starting, seat.is_ready = seat.actor, None, None, False
        if actor is not None:
            with contextlib.suppress(Exception):
                ray.kill(actor)

    def _give_up(self, seat: Seat, problem: Exception) -> None:
        self._dismiss(seat)
        seat.problem = problem
        if seat.restarts:
            _log.warning("feedline: a Ray worker could not be replaced: %s", problem)

    def advance(self, finished: list[Any]) -> None:
        """Takes each actor whose call is among `finished` one step towards being ready."""
        for seat in self.seats:
            if seat.starting is None or seat.starting not in finished:
                continue
            try:
                self._go_on(seat, ray.get(seat.starting))
            except exceptions.RayError as error:
                seat.failed_starts += 1
                if isinstance(error, LOSSES) and seat.failed_starts < _MOST_FAILED_STARTS:
                    self._dismiss(seat)
                    self._hire(seat)
                    continue
                message = f"a Ray worker cannot start. Does every node have Feedline? {error}"
                self._give_up(seat, RuntimeError(message))

    def _go_on(self, seat: Seat, answer: Any) -> None:
        if seat.node and not answer:
            seat.starting, seat.is_ready, seat.failed_starts = None, True, 0
        elif seat.node:
            message = (
                f"the Ray worker on {seat.address} cannot open the dataset: {answer}. Every node "
                "needs the same files at the same paths, or access of its own to the bucket, and "
                "the modules that the steps come from"
            )
            self._give_up(seat, ValueError(message))
        else:
            seat.node, seat.address, version = answer
            if version == _core.VERSION:
                seat.starting = seat.actor.open.remote(*self._opening)
                return
            message = f"{seat.address} has Feedline {version}, and this process {_core.VERSION}"
            self._give_up(seat, RuntimeError(message))

    def replace(self, seat: Seat, actor: Any, error: Exception) -> None:
        """Several calls may bring the news of one death."""
        if seat.actor is not actor:
            return
        _log.warning(
            "feedline: lost the Ray worker on %s (%s); its batches are being made again",
            seat.address,
            type(error).__name__,
        )
        seat.restarts += 1
        self._dismiss(seat)
        self._hire(seat)

    def check(self) -> None:
        """Raises if no worker is left or on its way. The next call has all of them try again."""
        problems = [seat.problem for seat in self.seats if seat.problem]
        if len(problems) == len(self.seats):
            for seat in self.seats:
                seat.problem, seat.failed_starts = None, 0
                self._hire(seat)
            raise problems[0]

    def close(self) -> None:
        for seat in self.seats:
            self._dismiss(seat)
