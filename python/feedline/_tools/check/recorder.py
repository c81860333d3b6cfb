"""Stands in for a loader's collate_fn and worker_init_fn, to see samples where they are made.

The dataset itself is not wrapped, so get_worker_info().dataset is what its own code expects.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch.utils.data

from feedline._tools.check import growth
from feedline._tools.check.draws import WATCHED_BATCHES, DrawTracker, NextDraws
from feedline._tools.check.report import describe
from feedline._tools.check.trace import Settings
from feedline._tools.check.values import digest, fields_of, is_target, numbers_of, type_of


class Record:
    """One batch's digests. It is no dataclass, as pinning and sending would look inside one."""

    def __init__(
        self,
        samples: Sequence[Mapping[str, Any]],
        targets: Sequence[str] | None,
        id_field: str | None,
    ) -> None:
        self.count = len(samples)
        self.digests = {
            name: [digest(each.get(name), by_value=is_target(name, targets)) for each in samples]
            for name in dict.fromkeys(name for each in samples for name in each)
        }
        self.ids: list[int] | None = None
        self.has_number_ids = True
        if id_field in self.digests:
            self.ids = [self._id(each.get(id_field)) for each in samples]
        self.worker = -1
        self.usage: tuple[int, int] | None = None
        self.next_draws: NextDraws | None = None
        self.failure: tuple[str, int | None] | None = None  # of collate_fn, and the odd sample

    def _id(self, value: Any) -> int:
        number = numbers_of(value)
        if number is not None and number.size == 1 and number.dtype.kind in "iu":
            return int(number.astype("int64").item())
        self.has_number_ids = False
        return digest(value) >> 1


def _odd_one(samples: Sequence[Mapping[str, Any]]) -> tuple[str, int | None]:
    for name in dict.fromkeys(name for each in samples for name in each):
        types = [type_of(each[name]) if name in each else "missing" for each in samples]
        usual = Counter(types).most_common(1)[0][0]
        for place, found in enumerate(types):
            if found != usual:
                return f"; field {name!r} is {found} in one sample, and {usual} in others", place
    return "", None


class Recorder:
    def __init__(self, loader: Any, collates: bool, settings: Settings) -> None:
        self._collate: Callable[[Any], Any] | None = loader.collate_fn if collates else None
        self._init = loader.worker_init_fn
        self._is_batched = loader.batch_sampler is not None
        # The check asks an IterableDataset for the short batches too, to count their samples.
        is_iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
        self._least = loader.batch_size if is_iterable and loader.drop_last else 0
        self._targets, self._id_field = settings.targets, settings.id_field
        self._worker, self._batches = -1, 0
        self._watch: DrawTracker | None = None

    def start_worker(self, worker: int) -> None:
        if self._init is not None:
            self._init(worker)
        info = torch.utils.data.get_worker_info()
        assert info is not None
        self._worker = worker
        self.watch(info.dataset)

    def watch(self, dataset: Any) -> None:
        self._watch = DrawTracker({"dataset": dataset, "collate_fn": self._collate})

    def __call__(self, data: Any) -> tuple[Record, Any]:
        samples = [fields_of(each) for each in (data if self._is_batched else [data])]
        record = Record(samples, self._targets, self._id_field)
        batch = None
        try:
            if self._collate is not None and len(samples) >= self._least:
                batch = self._collate(data)
        except Exception as error:
            difference, place = _odd_one(samples)
            record.failure = describe(error) + difference, place
        record.worker = self._worker
        if self._watch is not None and self._batches < WATCHED_BATCHES:
            # The caller is a fetcher, PyTorch's or Feedline's, which alone knows the iterator.
            fetcher = sys._getframe(1).f_locals.get("self")
            iterator = getattr(fetcher, "dataset_iter", getattr(fetcher, "stream", None))
            record.next_draws = self._watch.after_batch(iterator)
        record.usage = growth.measure(self._worker >= 0) if growth.is_due(self._batches) else None
        self._batches += 1
        return record, batch
