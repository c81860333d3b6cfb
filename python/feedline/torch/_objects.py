"""What a dataset or a sampler remembers from pass to pass: generators, counters, state, epoch."""

from __future__ import annotations

import contextlib
import dis
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from feedline._pipeline.dataset_epochs import kept_epoch, parts_with_epochs
from feedline._pipeline.generators import generators_among
from feedline._pipeline.objects import has_own_attributes, is_generator, walk

from ._plain import from_plain, to_plain
from ._randomness import SHARED
from ._samplers import chain_of
from ._shuffled_lists import ShuffledLists

Loader = torch.utils.data.DataLoader[Any]

# The names of generators that the dataset or the collate_fn holds start with this.
HELD = "held "


def sampler_chain(loader: Loader) -> list[Any]:
    """The sampler that the loader reads, then those that it wraps."""
    return chain_of(loader._index_sampler)


def is_stateful(value: object) -> bool:
    """Whether it follows the protocol of torchdata's StatefulDataLoader."""
    kind = type(value)
    has_both = hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")
    return has_both and not isinstance(value, torch.nn.Module)


@functools.lru_cache(maxsize=256)
def _counter_names(kind: Any) -> tuple[str, ...]:
    """The attributes that get `+= 1` in its __iter__, or in the `run` of a webdataset stage."""
    names = []
    for method in ("__iter__", "run"):
        code = getattr(getattr(kind, method, None), "__code__", None)
        instrs = list(dis.get_instructions(code)) if code else []
        for place, instr in enumerate(instrs):
            if instr.opname == "BINARY_OP" and instr.argrepr in ("+=", "+") and place >= 2:
                read, one = instrs[place - 2 : place]
                stores = [s.argval for s in instrs[place : place + 3] if s.opname == "STORE_ATTR"]
                if read.opname == "LOAD_ATTR" and one.argval == 1 and stores == [read.argval]:
                    names.append(read.argval)
    return tuple(names)


class Counters:
    """Such as `self.epoch += 1`, by which an object gives each pass another order."""

    def __init__(self, members: Iterable[tuple[str, Any]]) -> None:
        self._places = {
            f"{path}.{name}": (value, name)
            for path, value in members
            if has_own_attributes(value)
            for name in _counter_names(value.__class__)
        }

    def capture(self) -> dict[str, int]:
        values = {path: getattr(*place, None) for path, place in self._places.items()}
        return {path: value for path, value in values.items() if type(value) is int}

    def restore(self, values: dict[str, int]) -> None:
        for path in values.keys() & self._places.keys():
            setattr(*self._places[path], values[path])


def _generators_among(members: Iterable[tuple[str, Any]], prefix: str) -> dict[str, Any]:
    found = generators_among(members).items()
    return {prefix + path.replace("__mp_main__", "__main__"): value for path, value in found}


class DatasetObjects:
    """Those of one process's copy of the dataset and the collate_fn."""

    def __init__(self, dataset: Any, collate_fn: Any) -> None:
        self.members = list(walk({"dataset": dataset, "collate_fn": collate_fn}, through_code=True))
        self.generators = _generators_among(self.members, HELD)
        self.counters = Counters(self.members if isinstance(dataset, IterableDataset) else ())
        self.iterables = [each for each in self.members if IterableDataset in type(each[1]).__mro__]
        hugging = [v for _, v in self.members if type(v).__module__ == "datasets.iterable_dataset"]
        self._hugging_face = hugging
        # Hugging Face's state leaves out the samples in its shuffle buffer.
        self.is_state_whole = not any("BufferShuffled" in type(v).__name__ for v in hugging)
        self.has_state_between_passes = not hugging  # its passes all begin at the beginning

    def forget_loaded_state(self) -> None:
        """Hugging Face's streams would begin every pass of that epoch where the state was saved."""
        for stream in self._hugging_face:
            if getattr(stream, "_starting_state_dict", None) is not None:
                stream._starting_state_dict = None


class LoaderObjects:
    """Those of a loader, in the process that trains."""

    def __init__(self, loader: Loader) -> None:
        self.dataset = DatasetObjects(loader.dataset, loader.collate_fn)
        self.generators = dict(SHARED)
        self._add({"generator": loader.generator})
        samplers = {f"sampler{depth}": each for depth, each in enumerate(sampler_chain(loader))}
        for path, sampler in samplers.items():
            self._add({f"{path}.{k}": v for k, v in getattr(sampler, "__dict__", {}).items()})
        self._add(self.dataset.generators)
        custom = {
            path: sampler
            for path, sampler in samplers.items()
            if not type(sampler).__module__.startswith(("torch.", "builtins"))
        }
        self._add(_generators_among(walk(custom, through_code=True), "inner "))
        self.has_custom_sampler = bool(custom)
        self._counters = Counters(custom.items())
        self.lists = ShuffledLists([*custom.items(), *self.dataset.iterables])
        self._stateful = {path: each for path, each in custom.items() if is_stateful(each)}
        self.has_stateful_sampler = bool(self._stateful)
        self._read_here = None if loader.num_workers else loader.dataset

    def _add(self, candidates: dict[str, Any]) -> None:
        known = set(map(id, self.generators.values()))
        for name, value in candidates.items():
            if is_generator(value) and id(value) not in known:
                self.generators[name] = value
                known.add(id(value))

    def _with_state(self, with_dataset: bool) -> dict[str, Any]:
        has_state = is_stateful(self._read_here) and self.dataset.has_state_between_passes
        return self._stateful | ({"dataset": self._read_here} if has_state and with_dataset else {})

    def capture(self, with_dataset: bool = False, may_fail: bool = False) -> dict[str, Any]:
        """Counters, lists' orders and state_dict()s. Some have no state before their first pass."""
        counters, states = self._counters.capture(), {}
        if with_dataset and self._read_here is not None:
            counters |= self.dataset.counters.capture()
        for path, holder in self._with_state(with_dataset).items():
            with contextlib.suppress(*[Exception] * may_fail):
                states[path] = to_plain(holder.state_dict())
        held = {"counters": counters, "states": states} if counters or states else {}
        return held | self.lists.capture()

    def restore(self, held: dict[str, Any]) -> None:
        self.lists.restore(held)
        self._counters.restore(held.get("counters", {}))
        self.dataset.counters.restore(held.get("counters", {}))
        for path, holder in self._with_state(with_dataset=True).items():
            if path in held.get("states", {}):
                holder.load_state_dict(from_plain(held["states"][path]))


# ---- set_epoch() ----


def _epoch_of(dataset: Any) -> int | None:
    kept = kept_epoch(dataset)
    return None if kept is None or kept[0] in _counter_names(dataset.__class__) else kept[1]


def sampler_attribute(loader: Loader, name: str) -> int | None:
    values = (getattr(sampler, name, None) for sampler in sampler_chain(loader))
    return next((int(v) for v in values if isinstance(v, int | np.integer)), None)


class Epochs:
    """What set_epoch() has told the sampler and the dataset."""

    def __init__(self, loader: Loader) -> None:
        self._chain = sampler_chain(loader)
        self._samplers = [each for each in self._chain if hasattr(each, "set_epoch")]
        self._datasets = list(parts_with_epochs(loader.dataset))

    def read(self) -> list[int | None]:
        values = (getattr(sampler, "epoch", None) for sampler in self._chain if self._samplers)
        of_sampler = next((int(v) for v in values if isinstance(v, int | np.integer)), None)
        return [of_sampler, _epoch_of(self._datasets[0]) if self._datasets else None]

    def write(self, epochs: list[int | None]) -> None:
        for holders, now, epoch in zip(
            (self._samplers, self._datasets), self.read(), epochs, strict=True
        ):
            for holder in holders if epoch not in (None, now) else ():
                holder.set_epoch(epoch)
