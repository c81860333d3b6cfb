"""Comparisons between passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._base.format import counted
from feedline._tools.check.report import Log
from feedline._tools.check.trace import Ids, Subject, Trace
from feedline._tools.check.values import is_target


def surplus(values: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """The places of the items that `values` has more often than `others` does."""
    order = np.argsort(values, kind="stable")
    own, theirs = values[order], np.sort(others)
    occurrence = np.arange(len(own)) - np.searchsorted(own, own)
    available = np.searchsorted(theirs, own, "right") - np.searchsorted(theirs, own)
    return np.sort(order[occurrence >= available])


def repeated(ids: Ids) -> Ids:
    values, counts = np.unique(ids, return_counts=True)
    return values[counts > 1]


def rows_of(ids: Ids, all_ids: Ids) -> NDArray[np.intp]:
    """The first place of each id in `all_ids`."""
    order = np.argsort(all_ids, kind="stable")
    return order[np.searchsorted(all_ids[order], ids)]


def check_repeats(ids: Ids, advice: str, log: Log) -> None:
    if len(twice := repeated(ids)):
        message = f"an epoch has {counted(len(twice), 'sample')} more than once"
        log.find("duplicated", message, advice, twice)


def report_lost(lost: Ids, total: int, why: str | None, advice: str, log: Log) -> None:
    """With a reason, `why`, it is a note and not a finding."""
    if len(lost) and why is None:
        message = f"an epoch lacks {len(lost):,} of the dataset's {total:,} samples"
        log.find("lost", message, advice, lost)
    elif len(lost):
        log.note(f"An epoch does not have all {total:,} samples, as {why}.")


def differing(first: Trace, name: str, second: Trace, other_name: str | None = None) -> Ids:
    """The ids that both passes have, with different values of a field."""
    ids, here, there = np.intersect1d(first.ids, second.ids, return_indices=True)
    found: Ids = ids[first.column(name)[here] != second.column(other_name or name)[there]]
    return found


def _target_pairs(new: Trace, old: Trace, targets: Sequence[str] | None) -> list[tuple[str, str]]:
    own, theirs = ([n for n in trace.names if is_target(n, targets)] for trace in (new, old))
    pairs = [(name, name) for name in own if name in theirs]
    return pairs or ([(own[0], theirs[0])] if len(own) == len(theirs) == 1 else [])


def compare_loaders(
    subjects: tuple[Subject, Subject],
    new: Trace,
    old: Trace,
    targets: Sequence[str] | None,
    log: Log,
) -> tuple[bool, dict[str, str]]:
    """The two may have different orders, so a sample is matched by its id.

    The result says whether they share their ids, and pairs their targets.
    """
    advice = "If the change was not meant to do that, compare how the two list and label the data."
    lengths = [subject.length for subject in subjects]
    has_ids = new.id_kind is not None and new.id_kind == old.id_kind
    is_all = all(trace.is_whole and not trace.may_lack for trace in (new, old))
    if has_ids and is_all and new.id_kind == "stream":
        # These ids are places in shards, which the same samples do not keep when packed anew.
        has_ids = np.array_equal(np.sort(new.ids), np.sort(old.ids))
    counts = (new.count, old.count) if is_all else lengths
    if None not in counts and counts[0] != counts[1]:
        message = f"this loader has {counts[0]:,} samples, and the other has {counts[1]:,}"
        log.find("against", message, advice, about="count")
    pairs = _target_pairs(new, old, targets)
    if has_ids:
        for one, other, place in ((new, old, "this"), (old, new, "the other")):
            alone = np.setdiff1d(one.ids, other.ids)
            if other.is_whole and len(alone) > other.may_lack:
                message = f"only {place} loader gives {counted(len(alone), 'sample')}"
                log.find("against", message, advice, alone, about=place)
        shared = len(np.intersect1d(new.ids, old.ids))
        log.note(f"Against the other loader, {counted(shared, 'sample')} could be matched by id.")
    elif is_all:
        log.note("The loaders share no ids, so only how often each value occurs was compared.")
    else:
        log.leave_out("Targets against the other loader: that needs shared ids, or whole epochs.")
        return False, dict(pairs)
    if not pairs:
        log.leave_out("Targets against the other loader: none was found in both. Name them.")
    for name, other_name in pairs:
        ids = differing(new, name, old, other_name) if has_ids else new.ids[:0]
        count = len(ids) if has_ids else len(surplus(new.column(name), old.column(other_name)))
        if not count:
            continue
        if subjects[0].is_random(name, ids) or subjects[1].is_random(other_name, ids):
            log.leave_out(f"The target {name!r} against the other loader, as it is random.")
        else:
            message = f"the target {name!r} is not the other loader's in {counted(count, 'sample')}"
            log.find("against", message, advice, ids, about=f"target {name}")
    return has_ids, dict(pairs)
