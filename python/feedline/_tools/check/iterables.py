"""Lost and repeated samples of an IterableDataset, which has no indices to go by.

A later pass must have each sample as often as the pass with no workers, so equal samples are no
fault. Samples are identified by the most varied field that augmentation leaves alone.
"""

from __future__ import annotations

import numpy as np

from feedline._base.format import counted
from feedline._tools.check.compare import surplus
from feedline._tools.check.report import Log
from feedline._tools.check.trace import Trace

_FEWEST_DISTINCT = 4
_SHARDING = (
    "In __iter__, ask torch.utils.data.get_worker_info(), and give worker `id` every "
    "`num_workers`-th shard or sample."
)


def _variety(values: np.ndarray) -> int:
    return len(np.unique(values))


def _keys(trace: Trace, name: str | None) -> np.ndarray:
    return trace.ids if name is None else trace.column(name)


def has_same_samples(first: Trace, later: Trace) -> bool:
    return first.count == later.count and not any(
        len(surplus(later.column(name), first.column(name))) for name in first.names
    )


def _workers_overlap(first: Trace, later: Trace) -> bool:
    """For passes that were cut short. The field must be one that never repeats without workers."""
    workers = later.workers
    for name in [None] if first.id_kind else list(first.names):
        standard, keys = _keys(first, name), _keys(later, name)
        one, other = keys[workers == 0], keys[workers == 1]
        fewer = min(len(one), len(other))
        is_distinctive = fewer >= _FEWEST_DISTINCT and _variety(standard) == len(standard)
        if is_distinctive and len(np.intersect1d(one, other)) > 0.9 * fewer:
            return True
    return False


def compare_iterables(first: Trace, later: Trace, workers: int, is_random: bool, log: Log) -> None:
    is_whole = first.is_whole and later.is_whole
    shares = np.bincount(later.workers[later.workers >= 0], minlength=workers)
    if workers > 1 and (all(shares == first.count) if is_whole else _workers_overlap(first, later)):
        total = f", so an epoch has {later.count:,} samples, not {first.count:,}" * is_whole
        message = f"each of the {workers} workers reads the whole IterableDataset{total}"
        log.find("not-sharded", message, _SHARDING)
    if not is_whole or log.has("not-sharded"):
        return

    names: list[str | None] = [None] if first.id_kind else list(first.names)
    steady = [name for name in names if np.isin(_keys(later, name), _keys(first, name)).all()]
    best = max(steady, key=lambda name: _variety(_keys(first, name)), default="")
    is_distinctive = bool(steady) and (
        not is_random or 2 * _variety(_keys(first, best)) > first.count
    )
    none = first.ids[:0]
    if first.id_kind or is_distinctive:
        standard, keys = (_keys(trace, None if first.id_kind else best) for trace in (first, later))
        lost, extra = surplus(standard, keys), surplus(keys, standard)
        counts = len(lost), len(extra)
        ids = (first.ids[lost], later.ids[extra]) if first.id_kind == "row" else (none, none)
    else:
        log.leave_out("Which samples came: no steady field tells them apart. Name one as the id.")
        counts, ids = (first.count - later.count, later.count - first.count), (none, none)
    advice = f"{_SHARDING} Any shuffle before that must be the same in all workers."
    if log.step != "workers":
        advice = "Make __iter__ start afresh each time, and not go on with a used iterator or file."
    standard_pass = f"the first epoch with no workers, which has {first.count:,}"
    if counts[0] > 0:
        message = f"{counted(counts[0], 'sample')} went missing, beside {standard_pass}"
        log.find("lost", message, advice, ids[0])
    if counts[1] > 0:
        message = f"{counted(counts[1], 'sample')} came too often, beside {standard_pass}"
        log.find("duplicated", message, advice, ids[1])
