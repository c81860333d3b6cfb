"""Makes the user's code reproducible where it draws from global generators, or from its own.

Such a call is *isolated*: the generators are seeded from its random key, and put back afterwards.
The training loop shares them, so an isolated call runs alone, and only while the loop waits for a
batch. That costs speed, so other code runs freely, and a `DrawDetector` notices if it draws.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import os
import random
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline._pipeline.generators import States, find_generators, global_generators, reseed

TRIAL_CALLS = 64  # the isolated calls that show whether suspected code draws
_STUCK_SECONDS = 1.0
_TORCH_DRAWS = ("rand", "bernoulli", "multinomial", "normal", "poisson")


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.paused: list[int] = []  # the threads that wait for the engine
        self.running: int | None = None  # the thread in an isolated call


_gate = _Gate()
_calls = threading.local()
_FREELY = contextlib.nullcontext()


def _renew_gate() -> None:
    global _gate
    _gate = _Gate()


os.register_at_fork(after_in_child=_renew_gate)


def is_callers_thread() -> bool:
    """Whether this thread is the user's, calling the engine, and not one of the engine's."""
    return getattr(_calls, "depth", 0) > 0


def is_lookup() -> bool:
    """Whether the user's thread computes a sample outside any pass, as for `data[i]`."""
    return is_callers_thread() and threading.get_ident() not in _gate.paused


def count_call(change: int) -> None:
    _calls.depth = getattr(_calls, "depth", 0) + change


@contextlib.contextmanager
def loop_paused(timeout: float | None = None) -> Iterator[None]:
    """Lets isolated calls run. At its end, it waits up to `timeout` for the one in progress."""
    gate, thread = _gate, threading.get_ident()
    if timeout is not None and timeout > threading.TIMEOUT_MAX:
        timeout = None
    with gate.changed:
        was_running = gate.running == thread  # isolated code may read a loader of its own
        gate.running = None if was_running else gate.running
        gate.paused.append(thread)
        gate.changed.notify_all()
    try:
        yield
    except BaseException:
        timeout = _STUCK_SECONDS
        raise
    finally:
        with gate.changed:
            gate.paused.remove(thread)
            if was_running or not gate.paused:
                gate.changed.wait_for(lambda: gate.running is None, timeout)
                gate.running = thread if was_running else None


@contextlib.contextmanager
def _turn(is_caller: bool) -> Iterator[None]:
    gate, thread = _gate, threading.get_ident()
    if gate.running == thread:
        yield
        return
    with gate.changed:
        gate.changed.wait_for(lambda: gate.running is None and (is_caller or gate.paused))
        gate.running = thread
    try:
        yield
    finally:
        with gate.changed:
            gate.running = None if gate.running == thread else gate.running
            gate.changed.notify_all()


def seed_generators(held: Iterable[Any], random_key: int) -> None:
    """Saved states depend on the draws that follow."""
    random.seed(random_key)
    # With the key alone, NumPy's Mersenne Twister would be in the same state as Python's.
    np.random.seed([random_key & 0xFFFFFFFF, random_key >> 32, 1])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(random_key)
    reseed(held, random_key)


def _names_global_draw(function: Any) -> bool:
    """Whether its own code names one, as `np.random.rand` does. It may draw for few samples."""
    while isinstance(function, functools.partial):
        function = function.func
    if not isinstance(function, types.FunctionType | types.MethodType):
        function = getattr(type(function), "__call__", None)  # noqa: B004 - the code is wanted
    if not hasattr(function, "__code__"):
        return False
    shared, named = global_generators().values(), None
    for step in dis.get_instructions(function.__code__):
        if step.opname == "LOAD_GLOBAL":
            named = function.__globals__.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(named, types.ModuleType):
            if named.__name__ == "torch" and step.argval.startswith(_TORCH_DRAWS):
                return True
            named = vars(named).get(step.argval)
        else:
            named = None
        if callable(named) and any(getattr(named, "__self__", None) is each for each in shared):
            return True
    return False


class Draws:
    """What is known of the draws of one function or iterable."""

    def __init__(self, name: str, holder: object) -> None:
        self.name = name
        self.has_drawn = False
        self.trial_calls = 0
        self.was_tried = False
        self._holder = holder

    @functools.cached_property
    def held(self) -> list[Any]:
        return find_generators(self._holder)

    @functools.cached_property
    def _is_expected(self) -> bool:
        return _names_global_draw(self._holder)

    def find_again(self) -> bool:
        """Whether it has come to hold other generators."""
        before = vars(self).pop("held", None)
        return before is not None and list(map(id, before)) != list(map(id, self.held))

    @property
    def needs_isolation(self) -> bool:
        return self.has_drawn or self.trial_calls > 0 or self._is_expected

    def around(self, random_key: int) -> contextlib.AbstractContextManager[None]:
        """For a call from the engine."""
        if self.needs_isolation or is_lookup():
            return self.isolated(random_key, is_caller=is_callers_thread())
        return _FREELY

    @contextlib.contextmanager
    def isolated(self, random_key: int, *, is_caller: bool) -> Iterator[None]:
        """The caller's own thread needs no pause of the loop, as it is the loop."""
        with _turn(is_caller):
            self.was_tried |= self.trial_calls == 1
            self.trial_calls -= self.trial_calls > 0
            before, seeded = States(self.held), None
            try:
                seed_generators(self.held, random_key)
                seeded = None if self.has_drawn else States(self.held)
                yield
            finally:
                self.has_drawn |= seeded is not None and seeded.have_changed
                before.restore()


class DrawDetector:
    """Notices the draws of code that ran freely while the loop waited."""

    def __init__(self, draws: Iterable[Draws], finds_generators: bool) -> None:
        self._free = [each for each in draws if not each.has_drawn]
        self._finds_generators = finds_generators
        self._before = States(generator for each in self._free for generator in each.held)

    @property
    def saw_draws(self) -> bool:
        # A generator may be made at its first use.
        is_new = self._finds_generators and any([each.find_again() for each in self._free])  # noqa: C419
        return is_new or self._before.have_changed

    def undo(self) -> None:
        """Once none of that code is running."""
        if threading.current_thread() is threading.main_thread():  # or else the loop drew
            self._before.restore()

    @contextlib.contextmanager
    def isolating(self) -> Iterator[None]:
        for each in self._free:
            each.trial_calls = sys.maxsize
        try:
            yield
        finally:
            for each in self._free:
                each.trial_calls = TRIAL_CALLS
