"""A Feedline loader under measurement."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._base.format import counted
from feedline._loading.loader import Loader
from feedline._pipeline.dataset import Dataset
from feedline._tools.doctor.figures import Measurements
from feedline._tools.doctor.subjects import Subject


class _TimedLoader(Loader):
    """Times what happens to a batch on the consumer's thread, and counts its valid samples."""

    _has_partners = False  # other ranks need not be measuring

    def __init__(self, data: Dataset, options: dict[str, Any]) -> None:
        super().__init__(data, **options)
        self.valid = 0
        self.function_seconds = self.handling_seconds = 0.0

    def _values(self, *args: Any, **options: Any) -> dict[str, Any]:
        start = time.perf_counter()
        values = super()._values(*args, **options)
        if self._data._batch_functions:
            self.function_seconds += time.perf_counter() - start
        return values

    def _present(self, batch: Any) -> Any:
        self.valid = int(np.count_nonzero(np.frombuffer(batch[0]["__valid__"][2], np.uint8)))
        start = time.perf_counter()
        presented = super()._present(batch)
        self.handling_seconds += time.perf_counter() - start
        return presented

    def _send_ahead(self, *args: Any) -> None:
        start = time.perf_counter()
        super()._send_ahead(*args)
        self.handling_seconds += time.perf_counter() - start


class OwnSubject(Subject):
    data: Dataset

    def __init__(self, loader: Loader, traces: bool) -> None:
        self.data, self.options = loader._data, loader._options
        functions = [each.function for each in self.data._all_functions]
        super().__init__({"functions": functions}, traces)
        self._clone = _TimedLoader(self.data, self.options)
        self._has_batches = False
        steps = self._clone._progress()[0]
        self.steps = None if steps < 0 else steps
        self.batch_size = self.data._batch_size or None
        size = "a stream" if self.data._is_stream else counted(len(self.data), "sample")
        self.description = f"A Feedline loader over {size}"

    def batches(self, again: bool) -> Iterator[tuple[Any, int]]:
        if again:
            self._clone.close()
            self._clone = _TimedLoader(self.data, self.options)
        self._follow(self._clone)
        for batch in self._clone:
            self._has_batches = True
            yield batch, self._clone.valid

    def finish_pass(self) -> None:
        clone = self._clone
        if self._has_batches:
            self._gather(clone)
        self._counts["batch_function_seconds"] += clone.function_seconds
        if clone._delivery:
            self._counts["delivery_seconds"] += clone.handling_seconds - clone.function_seconds
        clone.function_seconds = clone.handling_seconds = 0.0
        self._has_batches = False

    def describe_settings(self, found: Measurements) -> None:
        found.kind = "loader"
        found.settings = {name: self.options[name] for name in ("threads", "prefetch", "offload")}
        found.settings["has_device"] = self.options["device"] is not None

    def stop_workers(self) -> None:
        self._clone.close()
