"""Finds ranks whose loaders would overlap or hang, through the process group's key-value store.

Nothing names a loader across ranks, and a program may make or read one on some ranks only, in any
order. So a loader that every process has too is settled by one counter. One that is not matched is
judged only at a meeting, to which every process must have come on the same occasion:

- before its first batch, having made it and begun it at the same lines of the program; or
- after a collective between two of its batches, which shows that the ranks take steps together.

No collective is called here. Their count is read as a clock that all ranks share. A meeting has one
verdict for all, and the first rank to lose patience makes it "go on".

A loader that found its ranks by itself must also be read by all of them. If a pass ends, or meets a
collective, and the others do not begin it soon, its share would pass for the whole.
"""

from __future__ import annotations

import collections
import dis
import functools
import hashlib
import json
import logging
import os
import sys
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from feedline import _core
from feedline._loading import ranks
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.python_sources import ReadItems
from feedline._pipeline.tree import walk

PATIENCE_SECONDS = {"first": 2.0, "step": 5.0, "share": 20.0}

Facts = Mapping[str, object]
_GO_ON, _WARN, _STOP = "go on", "warn: ", "stop: "


class _Claim(NamedTuple):
    process: int
    rank: int
    counter: str  # the key that counts the processes with these facts
    facts: Facts
    is_certain: bool  # that the others' claims are about the same loader


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).hexdigest()


_rounds: collections.Counter[str] = collections.Counter()


class Place:
    """The calls that led to a point in the program."""

    def __init__(self) -> None:
        frame: Any = sys._getframe(1)
        self._calls: list[tuple[CodeType, int]] = []
        self.lines: list[tuple[str, int]] = []
        # A forked process still has its parent's calls, under those of `multiprocessing`.
        while frame is not None and frame.f_code.co_name != "_bootstrap":
            self._calls.append((frame.f_code, frame.f_lasti))
            self.lines.append((os.path.basename(frame.f_code.co_filename), frame.f_lineno))
            frame = frame.f_back

    @functools.cached_property
    def name(self) -> str:
        """The same on all ranks for the object that each makes here in the same round."""
        digest = _digest(self.lines)
        _rounds[digest] += 1
        return f"{digest}/{_rounds[digest]}"

    @functools.cached_property
    def may_recur(self) -> bool:
        """Whether one of the calls lies in a loop, so that ranks may be in different rounds."""
        return any(
            (step.opcode in dis.hasjrel and step.argval <= offset < step.offset)
            or (step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "map")
            for code, offset in self._calls
            for step in dis.get_instructions(code)
        )


def _conflict(claims: Sequence[_Claim]) -> tuple[_Claim, _Claim] | None:
    """Two loaders that share out the data differently. Groups that each cover theirs may differ."""
    covered: dict[str, set[int]] = {}
    for claim in claims:
        covered.setdefault(claim.counter, set()).add(claim.rank)
    for first in {claim.counter: claim for claim in reversed(claims)}.values():
        for second in claims:
            is_peer = second.facts["world_size"] == first.facts["world_size"]
            if is_peer and second.rank not in covered[first.counter]:
                return (first, second) if first.process < second.process else (second, first)
    return None


def _differences(first: _Claim, second: _Claim) -> str:
    return "; ".join(
        f"{name} is {value} on rank {first.process} and {second.facts[name]} on rank "
        f"{second.process}"
        for name, value in first.facts.items()
        if value != second.facts[name]
    )


def _judge(claims: Sequence[_Claim]) -> str:
    pair = _conflict(claims)
    if pair is None:
        return _GO_ON
    if not all(claim.is_certain for claim in claims):
        return (
            f"{_WARN}the ranks have begun with different loaders: {_differences(*pair)}. Each "
            "reads only its share, so samples are lost unless every rank goes on to read both"
        )
    return (
        f"{_STOP}the ranks' loaders disagree, so they would repeat or lose samples, or hang: "
        f"{_differences(*pair)}. Give every rank the same dataset, seed, options and state. A rank "
        "that reads data of its own takes world_size=1, and one that looks at a batch uses peek()"
    )


class _Rendezvous:
    """What this process has told one process group."""

    def __init__(self, distributed: Any, group: Any) -> None:
        self._c10d = distributed.distributed_c10d
        self.group = weakref.ref(group)
        self.is_usable = True
        self.process, self._size = distributed.get_rank(), distributed.get_world_size()
        self._prefix = ""
        self._made: set[str] = set()
        self._meetings: set[str] = set()
        self._begun: set[str] = set()  # since the clock last moved
        self._begun_at = -1
        self._waits_in_vain: set[str] = set()
        self.checks: weakref.WeakSet[PassCheck] = weakref.WeakSet()  # of the passes that are open
        self._standoffs: collections.Counter[int] = collections.Counter()
        self._unmatched: list[tuple[int, Sequence[str], str]] = []
        self._passes: collections.Counter[str] = collections.Counter()

    @property
    def _store(self) -> Any:
        """Not kept, as a store that outlives its group holds on to its port."""
        return self._c10d._get_default_store()

    def _key(self, name: str) -> str:
        if not self._prefix:
            # A launcher's store outlives restarts, and groups that are destroyed and made again.
            restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            job = f"feedline/1/{restarts}/{self._size}"
            self._prefix = f"{job}/{self._store.add(f'{job}/joined/{self.process}', 1)}/"
        return self._prefix + name

    def clock(self) -> int:
        return int(self._c10d._get_default_group()._get_sequence_number_for_group())

    def collectives(self) -> int:
        """Those of all groups, which differ from rank to rank."""
        groups = list(self._c10d._world.pg_map)
        return sum(group._get_sequence_number_for_group() for group in groups)

    def count_made(self, facts: Facts) -> str:
        counter = f"made/{_digest(facts)}"
        if counter not in self._made:
            self._made.add(counter)
            self._store.add(self._key(counter), 1)
        return counter

    def count_at(self, kind: str, clock: int, facts: Facts) -> str:
        """Counts each process once for what it has begun between two collectives."""
        if self._begun_at != clock:
            self._begun_at, self._begun = clock, set()
        counter = f"{kind}/{clock}/{_digest(facts)}"
        if counter not in self._begun:
            self._begun.add(counter)
            self._store.add(self._key(counter), 1)
        return counter

    def count_pass(self, facts: Facts) -> str:
        """Unlike `count_at`, it matches ranks that begin between different collectives."""
        self._passes[digest := _digest(facts)] += 1
        counter = f"read/{digest}/{self._passes[digest]}"
        self._store.add(self._key(counter), 1)
        return counter

    def await_partners(self, counters: Sequence[str], complaint: str) -> str:
        """Ranks that all wait here read several loaders in different orders, and may go on."""
        if any(map(self.is_matched, counters)):
            return _GO_ON
        clock, start = self.clock(), time.monotonic()
        standoff = f"waiting/{clock}/{self._standoffs[clock]}"
        self._store.add(self._key(standoff), 1)
        verdict = _GO_ON
        while verdict == _GO_ON and not any(map(self.is_matched, counters)):
            if self.is_matched(standoff):
                self._standoffs[clock] += 1
                self._unmatched.append((clock, counters, complaint))
                return _GO_ON
            if (waited := time.monotonic() - start) > PATIENCE_SECONDS["share"]:
                verdict = complaint
            time.sleep(0.001 + waited / 16)
        self._store.add(self._key(standoff), -1)
        return verdict

    def judge_unmatched(self) -> str:
        """After a collective, the other ranks have had their chance to read those passes."""
        due = [each for each in self._unmatched if each[0] != self.clock()]
        self._unmatched = [each for each in self._unmatched if each not in due]
        faults = (text for _, counters, text in due if not any(map(self.is_matched, counters)))
        return next(faults, _GO_ON)

    def agrees(self, name: str, value: str) -> bool:
        """With the first rank that gave a value of that name."""
        return bool(self._store.compare_set(self._key(name), "", value).decode() == value)

    def is_matched(self, counter: str) -> bool:
        return bool(self._store.add(self._key(counter), 0) >= self._size)

    def _decide(self, meeting: str) -> str:
        texts = self._store.multi_get([f"{meeting}/{process}" for process in range(self._size)])
        claims = [_Claim(*json.loads(text)) for text in texts]
        if any(map(self.is_matched, {claim.counter for claim in claims})):
            return _GO_ON
        return _judge(claims)

    def meet(self, kind: str, occasion: str, claim: _Claim) -> str:
        meeting, store = self._key(f"{kind}/{occasion}"), self._store
        if meeting in self._meetings:
            return _GO_ON
        self._meetings.add(meeting)
        store.set(f"{meeting}/{self.process}", json.dumps(claim))
        verdict, proposal = f"{meeting}/verdict", _GO_ON
        if store.add(meeting, 1) == self._size:
            proposal = self._decide(meeting)
        elif kind not in self._waits_in_vain:
            start = time.monotonic()
            while not store.check([verdict]) and not self.is_matched(claim.counter):
                waited = time.monotonic() - start
                if waited > PATIENCE_SECONDS[kind]:
                    self._waits_in_vain.add(kind)  # the others do something else in this program
                    break
                time.sleep(0.001 + waited / 8)
        return str(store.compare_set(verdict, "", proposal).decode())


_rendezvous: _Rendezvous | None = None


def _current_rendezvous() -> _Rendezvous | None:
    global _rendezvous
    distributed = ranks.process_group()
    if distributed is None:
        return None
    if _rendezvous is None or _rendezvous.group() is not distributed.group.WORLD:
        _rendezvous = _Rendezvous(distributed, distributed.group.WORLD)
        torch_data = sys.modules.get("torch.utils.data")
        is_worker = torch_data is not None and torch_data.get_worker_info() is not None
        _rendezvous.is_usable = distributed.get_world_size() > 1 and not is_worker
    return _rendezvous if _rendezvous.is_usable and is_wanted() else None


def is_wanted() -> bool:
    return os.environ.get("FEEDLINE_CHECK_RANKS") != "0"


def can_compare() -> bool:
    return _current_rendezvous() is not None


def _leave_store_to_parent() -> None:
    """A forked child shares its parent's connection, and would garble it."""
    _current_rendezvous()
    if _rendezvous is not None:
        _rendezvous.is_usable = False


os.register_at_fork(after_in_child=_leave_store_to_parent)


def _consult(question: Callable[[_Rendezvous], str]) -> None:
    rendezvous = _current_rendezvous()
    if rendezvous is None:
        return
    try:
        verdict = question(rendezvous)
    except (RuntimeError, AttributeError, OSError) as error:
        # The store has gone with its host, or this backend keeps no count. Reading needs neither.
        rendezvous.is_usable = False
        logging.getLogger("feedline").info("feedline: the ranks are not compared: %s", error)
        return
    if verdict.startswith(_STOP):
        raise ValueError(verdict.removeprefix(_STOP))
    if verdict.startswith(_WARN):
        logging.getLogger("feedline").warning("feedline: %s", verdict.removeprefix(_WARN))


def is_shuffled(data: Dataset) -> bool:
    """Whether the seed and the epoch choose the rows. Buckets alone are a fixed order."""
    return data._is_mixed or any(node.kind in ("order", "sampling") for node in walk(data._node))


class Agreement:
    """What one loader must have in common with its partners on the other ranks."""

    def __init__(self, data: Dataset, options: Mapping[str, Any], steps: int, place: Place) -> None:
        has_order, has_fixed_steps = is_shuffled(data), bool(options["steps_per_epoch"])
        self.rank = int(options["rank"])
        self.place = place
        self.name = place.name
        self.moved_to: Mapping[str, Any] = {}  # the state after the last load or set_epoch
        self._needs_epoch = has_order or has_fixed_steps
        self._needs_position = has_fixed_steps or not data._is_stream
        self.facts: dict[str, object] = {
            "the number of samples": "unknown" if data._is_stream else len(data),
            "the fingerprint of the rows and the order": f"{_core.fingerprint(data._handle):016x}",
            "world_size": int(options["world_size"]),
            "the seed": "unused"
            if not has_order
            else "automatic"
            if options["seed"] is None
            else options["seed"],
            "the batch size": data._batch_size,
            "uneven": options["uneven"],
            "steps_per_epoch": steps if has_fixed_steps else None,
            "the number of steps": "its own" if options["uneven"] == "exact" else steps,
        }
        _consult(lambda rendezvous: rendezvous.count_made(self.facts))

    def facts_of_pass(self, seed: int, epoch: int) -> Facts:
        is_inside = self._needs_position and self.moved_to.get("epoch") == epoch
        return self.facts | {
            "the seed": "unused" if self.facts["the seed"] == "unused" else seed,
            "the epoch": epoch if self._needs_epoch else "unused",
            "the starting position": self.moved_to["position"] if is_inside else 0,
        }


class PassCheck:
    """Follows one pass until the ranks have been compared."""

    def __init__(
        self, agreement: Agreement, seed: int, epoch: int, *, needs_all_ranks: bool
    ) -> None:
        self._agreement = agreement
        self._facts = agreement.facts_of_pass(seed, epoch)
        self._needs_all_ranks = needs_all_ranks
        self._waits = 0
        self._rendezvous: _Rendezvous | None = None
        self._first_counter = self._counter = self._pass_counter = ""
        self._clock = self._collectives = 0
        self._is_over = False

    def before_batch(self) -> None:
        self._waits += 1
        if self._waits == 1:
            _consult(_Rendezvous.judge_unmatched)
        if self._waits == 2:  # one batch may be a preview on one rank, which is nobody's partner
            _consult(self._count)
        if not self._is_over:
            self._is_over = True
            _consult(self._begin if self._rendezvous is None else self._follow)

    def after_pass(self) -> None:
        _consult(self._count)
        _consult(lambda rendezvous: self._await_partners(rendezvous, self._counter))

    def compare_items(self, iterables: Sequence[ReadItems]) -> None:
        for index, each in enumerate(iterables):
            while each.checksums:
                _consult(functools.partial(self._compare, index, each, each.checksums.popleft()))

    def _compare(
        self, index: int, items: ReadItems, seen: tuple[int, int, int], rendezvous: _Rendezvous
    ) -> str:
        if rendezvous.agrees(
            f"items/{self._agreement.name}/{index}/{seen[0]}/{seen[1]}", str(seen[2])
        ):
            return _GO_ON
        return (
            f"{_STOP}{items.name} gives rank {rendezvous.process} other items than another rank, "
            "or gives them in another order, so taking turns at them would repeat and lose "
            "samples. Seed its order, the same on every rank, or if it divides itself among the "
            "ranks, pass sharded=True"
        )

    def _count(self, rendezvous: _Rendezvous) -> str:
        # Loaders that are read side by side may come in another order on another rank.
        for each in rendezvous.checks:
            if each._clock == self._clock and not each._counter:
                each._counter = rendezvous.count_at("gone on", each._clock, each._facts)
                each._pass_counter = rendezvous.count_pass(each._facts)
        return _GO_ON

    def _await_partners(self, rendezvous: _Rendezvous, counter: str) -> str:
        is_needed, self._needs_all_ranks = (
            self._needs_all_ranks and rendezvous is self._rendezvous,
            False,
        )
        if not is_needed:
            return _GO_ON
        rank, size = self._agreement.rank, self._facts["world_size"]
        return rendezvous.await_partners(
            [counter, self._pass_counter],
            f"{_STOP}a pass gave only the share of rank {rank} of {size}, and not all the other "
            "ranks have read theirs. On one rank, read with world_size=1, and look with peek(). "
            "If all ranks read this loader, give them the same dataset, seed and epoch, and if "
            f"some begin over {PATIENCE_SECONDS['share']:g} seconds late, pass "
            "rank= and world_size=",
        )

    def _begin(self, rendezvous: _Rendezvous) -> str:
        self._rendezvous, self._clock, self._collectives = (
            rendezvous,
            rendezvous.clock(),
            rendezvous.collectives(),
        )
        rendezvous.checks.add(self)
        self._first_counter = rendezvous.count_at("begun", self._clock, self._facts)
        self._is_over = False
        agreement = self._agreement
        if rendezvous.is_matched(made := rendezvous.count_made(agreement.facts)):
            return _GO_ON
        occasion = _digest((self._clock, agreement.place.lines, Place().lines))
        is_certain = not agreement.place.may_recur
        claim = _Claim(rendezvous.process, agreement.rank, made, agreement.facts, is_certain)
        return rendezvous.meet("first", occasion, claim)

    def _follow(self, rendezvous: _Rendezvous) -> str:
        if rendezvous is not self._rendezvous:
            return _GO_ON
        if rendezvous.collectives() == self._collectives:
            self._is_over = False
            return _GO_ON
        if rendezvous.is_matched(self._counter):
            return _GO_ON
        claim = _Claim(rendezvous.process, self._agreement.rank, self._counter, self._facts, True)
        verdict = rendezvous.meet("step", str(self._clock), claim)
        if verdict != _GO_ON or rendezvous.is_matched(self._first_counter):
            return verdict  # a rank that has begun may take minutes over its first step
        return self._await_partners(rendezvous, self._first_counter)
