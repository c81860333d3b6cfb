"""The user's dataset or iterable behind `from_python`: its epoch, its state and its draws."""

from __future__ import annotations

import contextlib
import copy
import itertools
import operator
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from feedline._base.values import have_same_items
from feedline._pipeline import items
from feedline._pipeline.dataset_epochs import kept_epoch, parts_with_epochs
from feedline._pipeline.draws import Draws
from feedline._pipeline.identity import identify

INNER_EPOCHS = 1 << 24  # an inner pass's epoch is its outer one's, plus a multiple of this
_KEPT_STATES = 64
_TRIAL_ITEMS = 16


class _Ours(int):
    """An epoch that a loader set, as opposed to an equal one that the program has set since."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


@dataclass
class _Named:
    """What loaders have done with a dataset's epoch."""

    epoch: int | None = None  # as the dataset had it afterwards
    is_marked: bool = False  # it is an `_Ours`
    finished: tuple[int, Callable[[], bool]] | None = None  # an epoch, and if its loader is gone


_named: dict[int, _Named] = {}  # by the dataset's id


def _record_of(part: Any) -> _Named:
    if id(part) not in _named:
        try:
            weakref.finalize(part, _named.pop, id(part), None)
        except TypeError:  # it has no weak references, so its id may be used again
            return _Named()
    return _named.setdefault(id(part), _Named())


def as_fields(item: Any) -> Mapping[str, Any]:
    """An item of a Python dataset as a sample."""
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    if isinstance(item, tuple):
        names = getattr(item, "_fields", None) or map(str, range(len(item)))
        return dict(zip(names, item, strict=True))
    return {"value": item}


class PythonSource:
    """A function that stands for the user's dataset."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.name = type(dataset).__name__
        self.epoch_offset = 0  # from the loader's epoch to the one that the program chose itself
        self.named_epoch: int | None = None

    def programs_epoch(self) -> int | None:
        """The dataset's epoch, if the program has set it since a loader did."""
        for part in parts_with_epochs(self.dataset):
            kept, named = kept_epoch(part), _record_of(part)
            if kept is None:
                continue
            is_replaced = named.is_marked and not isinstance(getattr(part, kept[0]), _Ours)
            if is_replaced or (kept[1] > 0 if named.epoch is None else kept[1] != named.epoch):
                return kept[1]
        return None

    def note_finished(self, epoch: int, is_gone: Callable[[], bool]) -> None:
        for part in parts_with_epochs(self.dataset):
            _record_of(part).finished = epoch + self.epoch_offset, is_gone

    def epoch_after_earlier_loader(self) -> int | None:
        """So that a loader which is made anew in each epoch goes on counting."""
        ends = (_record_of(part).finished for part in parts_with_epochs(self.dataset))
        return next((end[0] + 1 for end in ends if end and end[1]()), None)

    def name_epoch(self, epoch: int, *, again: bool = False) -> None:
        epoch = max(epoch % INNER_EPOCHS + self.epoch_offset, 0)
        if epoch == self.named_epoch and not again:
            return
        for part in parts_with_epochs(self.dataset):
            part.set_epoch(epoch)
            if kept := kept_epoch(part):
                named, attributes = _record_of(part), getattr(part, "__dict__", {})
                named.epoch, named.is_marked = kept[1], isinstance(attributes.get(kept[0]), int)
                if named.is_marked:
                    attributes[kept[0]] = _Ours(kept[1])
        self.named_epoch = epoch


class ReadRow(PythonSource):
    """A dataset with rows. The sample that this gets has one field, the row."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        self.__name__ = "from_python"
        self.length = len(dataset)
        self.identity = identify(dataset)

    def __call__(self, sample: dict[str, Any]) -> Mapping[str, Any]:
        return as_fields(self.dataset[int(sample["row"])])


class ReadItems(PythonSource):
    """An iterable. The engine reads `records`, and a call turns each into fields."""

    def __init__(self, dataset: Any, is_sharded: bool | None) -> None:
        super().__init__(dataset)
        self.__name__ = "_fields_of_item"
        self.is_sharded = is_sharded
        self.draws = Draws(self.name, dataset)
        # Hugging Face's state is a position, which counting finds too, and outlasts its epoch.
        self.has_state = not type(dataset).__module__.startswith("datasets.") and all(
            callable(getattr(dataset, name, None)) for name in ("state_dict", "load_state_dict")
        )
        self.states: dict[int, Any] = {}  # its own, from before each of the latest cycles
        self.reader: object = None  # whose cycles those are
        # Where ranks must see the same items: a cycle's key, a count, and those items' checksum.
        self.checksums: deque[tuple[int, int, int]] | None = None
        self._shuffled: list[tuple[list[Any], ...]] = []  # each list, as it was, and as it became
        self.must_repeat = False  # there is no other rank to compare it with

    def __call__(self, sample: dict[str, Any]) -> Mapping[str, Any]:
        return as_fields(sample["item"])

    def _keep_state(self, cycle: int) -> None:
        if self.has_state and cycle not in self.states:
            self.states[cycle] = copy.deepcopy(self.dataset.state_dict())
            for old in list(self.states)[:-_KEPT_STATES]:
                del self.states[old]

    def _isolated(self, random_key: int, number: int) -> contextlib.AbstractContextManager[None]:
        return self.draws.around((random_key + number * 0x9E3779B97F4A7C15) % 2**64)

    def _undo_shuffles(self) -> list[tuple[list[Any], list[Any]]]:
        """A list that it shuffles in place would make each order depend on all earlier reads.

        The result is each of its lists, with a copy.
        """
        for now, before, after in self._shuffled:
            if have_same_items(now, after) and (self.draws.has_drawn or self.draws.trial_calls):
                now[:] = before
        attributes = getattr(self.dataset, "__dict__", {}).values()
        return [(each, each.copy()) for each in attributes if type(each) is list]

    def _note_shuffles(self, lists: list[tuple[list[Any], list[Any]]]) -> None:
        self._shuffled = [
            (now, before, now.copy())
            for now, before in lists
            if not all(map(operator.is_, now, before)) and {*map(id, now)} == {*map(id, before)}
        ]
        lists.clear()

    def _items(self, cycle: int, random_key: int) -> Iterator[Any]:
        with self._isolated(random_key, 0):
            lists = self._undo_shuffles()
            if cycle in self.states:
                self.dataset.load_state_dict(copy.deepcopy(self.states[cycle]))
            self._keep_state(cycle)
            self.name_epoch(cycle, again=True)
            iterator = iter(self.dataset)
        for number in itertools.count(1):
            with self._isolated(random_key, number):
                item = next(iterator, iterator)
            if number == 1:
                self._note_shuffles(lists)
            if item is iterator:
                break
            yield item
        self._keep_state(cycle + 1)

    def _first_records(self, cycle: int, random_key: int) -> list[bytes | str]:
        return list(itertools.islice(items.records(self._items(cycle, random_key)), _TRIAL_ITEMS))

    def records(self, cycle: int, random_key: int) -> Iterator[bytes | str]:
        """A text ends it, and tells of a failure."""
        if self.must_repeat:
            if self._first_records(cycle, random_key) != self._first_records(cycle, random_key):
                yield (
                    "it gave other items when it was read again, so the ranks cannot take turns at "
                    "them. Seed its order, the same on every rank, or leave that to shuffle()"
                )
            self.must_repeat = False
        checksums, checksum, count = self.checksums, 0, 0
        for count, record in enumerate(items.records(self._items(cycle, random_key)), 1):
            if checksums is not None and isinstance(record, bytes):
                checksum = zlib.crc32(record, checksum)
                if count.bit_count() == 1:
                    checksums.append((random_key, count, checksum))
            yield record
        if checksums is not None:
            checksums.append((random_key, -1, checksum))
