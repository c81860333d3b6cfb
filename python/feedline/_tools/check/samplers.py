"""Which repeats and omissions a PyTorch sampler is meant to have, and whether it has others."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import torch.utils.data as stock

from feedline._base.values import size_of
from feedline._tools.check.compare import check_repeats, report_lost
from feedline._tools.check.report import Log
from feedline._tools.check.trace import Ids
from feedline.torch._samplers import chain_of

_WEIGHS = re.compile("weigh|balanc|replacement|repeat|oversampl|undersampl|infinite", re.IGNORECASE)
_SHUFFLES = re.compile("random|shuffl", re.IGNORECASE)
_SHARDS = ("num_replicas", "world_size", "num_processes")
_FEWEST_FOR_ORDER = 16  # fewer may come in the same order by chance


def _says(sampler: Any, words: re.Pattern[str]) -> bool:
    """By the name of its class, or of an attribute that is set."""
    attributes = getattr(sampler, "__dict__", {}).items()
    names = [name for name, value in attributes if value is not None and value is not False]
    return any(map(words.search, [type(sampler).__name__, *names]))


def _draws_freely(sampler: Any, rows: int) -> bool:
    if isinstance(sampler, stock.RandomSampler):
        return sampler.replacement or sampler.num_samples > rows
    return _says(sampler, _WEIGHS)


class SamplerRules:
    """`may_lack` counts the rows that an epoch may leave out, and `why` says so."""

    def __init__(self, sampler: Any, rows: int) -> None:
        chain = chain_of(sampler)
        inner = chain[-1]
        self._name = type(inner).__name__
        self.shuffles = any(_says(each, _SHUFFLES) for each in chain)
        self.may_repeat = any(_draws_freely(each, rows) for each in chain)
        self.may_lack: float = math.inf
        ranks = [getattr(each, name, None) for each in chain for name in _SHARDS]
        self.ranks = max((count for count in ranks if isinstance(count, int)), default=1)
        is_listed = isinstance(inner, list | tuple | range | np.ndarray) or hasattr(inner, "numpy")
        is_short = isinstance(inner, stock.RandomSampler) and inner.num_samples < rows
        if self.may_repeat:
            self.why = f"{self._name} draws by weight or with replacement"
        elif self.ranks > 1:
            self.why = f"{self._name} gives the share of one rank of {self.ranks}"
        elif is_listed or is_short or isinstance(inner, stock.SubsetRandomSampler):
            self.why = "the sampler is a chosen subset"
        else:
            self.why, self.may_lack = "drop_last is set", 0
            for each in (each for each in chain if getattr(each, "drop_last", False)):
                if type(each) is stock.BatchSampler:
                    self.may_lack += (size_of(each.sampler) or rows) % each.batch_size
                elif not isinstance(each, stock.DistributedSampler):
                    self.may_lack = math.inf  # such as the remainder of each bucket

    def check(self, ids: Ids, all_ids: Ids, is_whole: bool, log: Log) -> None:
        """Reports the repeated and missing ids of an epoch that this sampler should not have."""
        meant = "If that is meant, ignore this finding."
        if not self.may_repeat:
            advice = f"Make {self._name}, and any Subset, give each index once. {meant}"
            check_repeats(ids, advice, log)
        if is_whole:
            lost = np.setdiff1d(all_ids, ids)
            why = None if len(lost) > self.may_lack else self.why
            report_lost(
                lost, len(all_ids), why, f"Make {self._name} give every index. {meant}", log
            )

    def check_new_order(self, first: Ids, second: Ids, log: Log) -> None:
        count = min(len(first), len(second))
        is_same = np.array_equal(first[:count], second[:count])
        is_mixed = len(np.unique(first[:count])) >= _FEWEST_FOR_ORDER and any(np.diff(first) < 0)
        if self.shuffles and is_same and is_mixed:
            log.find(
                "random-across-epochs",
                f"{self._name} gives the same shuffled order in both epochs",
                "Seed it once, or from the epoch in set_epoch; not afresh in each __iter__.",
                about="order",
            )
