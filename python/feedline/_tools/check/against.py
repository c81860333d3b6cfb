"""Compares every field of two loaders: its type, its shape, its statistics and its values."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from feedline._base.format import counted
from feedline._tools.check.compare import surplus
from feedline._tools.check.report import Log
from feedline._tools.check.summaries import STATISTICS, Summary, Survey
from feedline._tools.check.trace import Bound, Ids, Subject

_ADVICE = "If the change was not meant to do that, compare the transforms of this field."
_LEAST_FOR_STATISTICS = 4
_MOST_REREAD_IDS = 32
_REREADS = 64


def _survey(subject: Subject, epoch: int, ids: Ids | None, bound: Bound) -> Survey:
    with contextlib.closing(subject.samples(epoch, ids)) as samples:
        return Survey(samples, bound)


def _pair_names(
    new: Mapping[str, Summary], old: Mapping[str, Summary], targets: Mapping[str, str]
) -> dict[str, str]:
    """By name, where "1.boxes" is "boxes". A tuple's other items go by rank and order."""
    pairs = {name: other for name, other in targets.items() if name in new and other in old}

    def bare(name: str) -> str:
        first, _, rest = name.partition(".")
        return rest if first.isdigit() and rest else name

    def by_place(name: str, other: str) -> bool:
        return name.isdigit() or other.isdigit()

    tests: list[Callable[[str, str], bool]] = [
        lambda name, other: bare(name) == bare(other),
        lambda name, other: by_place(name, other) and new[name].is_image and old[other].is_image,
        lambda name, other: (
            by_place(name, other) and new[name].extents.keys() == old[other].extents.keys()
        ),
        lambda name, other: {name, other} == {"0", "image"},
    ]
    for is_pair in tests:
        for name in new:
            for other in old:
                if name not in pairs and other not in pairs.values() and is_pair(name, other):
                    pairs[name] = other
    return pairs


def _have_same_types(new: Summary, old: Summary) -> bool:
    """Python's numbers have no width, and that of a single whole number seldom matters."""
    names = new.types | old.types
    kinds = {
        name.rstrip("0123456789").removeprefix("u").replace("bfloat", "float") for name in names
    }
    is_any_width = names & {"int", "float"} or (kinds == {"int"} and set(new.extents) == {0})
    return (
        new.types == old.types
        or not new.types
        or not old.types
        or bool(len(kinds) == 1 and is_any_width)
    )


def _have_same_shapes(new: Summary, old: Summary) -> bool:
    """A side that varies at random may well reach further in one loader."""
    if not new.extents or not old.extents:
        return True
    return new.extents.keys() == old.extents.keys() and all(
        least <= other_most and other_least <= most
        for ndim in new.extents
        for least, most, other_least, other_most in zip(
            *new.extents[ndim], *old.extents[ndim], strict=True
        )
    )


def _unlike_statistics(new: Summary, old: Summary, has_ids: bool) -> Iterator[str]:
    """The statistics that differ by many standard errors, and by 2% of the field's deviation."""
    own, theirs = new.statistics.astype(np.float64), old.statistics.astype(np.float64)
    if has_ids:
        here, there = new.matches(old)
        own, theirs = own[here], theirs[there]
    measured = own[np.isfinite(own[:, 0])]
    spread = math.hypot(measured[:, 0].std(), measured[:, 1].mean()) if len(measured) else 0
    for name, one, other in zip(STATISTICS, own.T, theirs.T, strict=True):
        is_known = np.isfinite(one), np.isfinite(other)
        if has_ids:
            is_known = (is_known[0] & is_known[1],) * 2
        one, other = one[is_known[0]], other[is_known[1]]
        count = min(len(one), len(other))
        if count < _LEAST_FOR_STATISTICS:
            continue
        # With few samples, their own spread is a poor guide, so the larger estimate counts.
        variance = one.var() + other.var()
        if has_ids and count >= 30:
            variance = (one - other).var()
        noise = 5 * (1 + 10 / count) * math.sqrt(variance / count)
        if abs(one.mean() - other.mean()) > noise + 0.02 * spread + 1e-5 * abs(one.mean()):
            yield f"the {name} is {one.mean():.4g} here and {other.mean():.4g} there"


class FieldComparison:
    """`targets` pairs the fields whose values have been compared already."""

    def __init__(
        self, subjects: tuple[Subject, Subject], has_ids: bool, targets: Mapping[str, str], log: Log
    ) -> None:
        self._subjects, self._has_ids, self._targets, self._log = subjects, has_ids, targets, log
        self._by_row = all(subject.row_ids is not None for subject in subjects)
        self._again: dict[int, Survey] = {}

    def run(self, bound: Callable[[float], Bound], seed: int) -> int:
        """`bound` gives a share of the time that is left. The result counts the samples."""
        self._bound = bound
        new, old = self._subjects
        ids = None
        if new.row_ids is not None and old.row_ids is not None:
            ids = np.random.default_rng(seed).permutation(np.intersect1d(new.row_ids, old.row_ids))
        first = _survey(new, 0, ids, bound(0.4))
        second = _survey(old, 0, None if ids is None else np.array(first.ids), bound(0.8))
        self._surveys = first, second
        if not first.ids or not second.ids:
            self._log.leave_out("The fields against the other loader, as no sample could be made.")
            return 0
        self._is_whole = first.is_whole and second.is_whole
        if not self._is_whole:
            count = counted(min(len(first.ids), len(second.ids)), "sample")
            self._log.leave_out(f"The fields against the other loader, after {count}.")
        pairs = _pair_names(first.fields, second.fields, self._targets)
        self._report_unpaired(pairs)
        for name, other_name in pairs.items():
            is_image = first.fields[name].is_image or second.fields[other_name].is_image
            if new.is_raw != old.is_raw and (is_image or name == "mask"):
                self._log.leave_out(f"{name!r} against the other loader: one leaves it raw.")
            else:
                self._compare(name, other_name)
        return len(first.ids)

    def _report_unpaired(self, pairs: Mapping[str, str]) -> None:
        first, second = self._surveys
        for name in (name for name in first.fields if name not in pairs):
            self._log.leave_out(f"{name!r} against the other loader, which has no such field.")
        for name in (name for name in second.fields if name not in pairs.values()):
            # A tuple's item may be here under a name, and a source has more than a model needs.
            if name.isdigit() or self._subjects[1].is_raw or any(map(str.isdigit, first.fields)):
                self._log.leave_out(f"The other loader's field {name!r}, as this has none like it.")
            else:
                message = f"only the other loader has the field {name!r}"
                self._log.find("against", message, _ADVICE, about=f"field {name}")

    def _compare(self, name: str, other_name: str) -> None:
        new, old = self._surveys[0].fields[name], self._surveys[1].fields[other_name]

        def find(about: str, message: str, ids: Ids | tuple[()] = ()) -> None:
            self._log.find("against", message, _ADVICE, ids, about=f"{about} {name}")

        is_alike = True
        if not _have_same_types(new, old):
            own, theirs = (" or ".join(sorted(each.types)) for each in (new, old))
            find("type", f"{name!r} is {own} here, and {theirs} in the other loader")
            is_alike = False
        if not _have_same_shapes(new, old):
            own, theirs = new.describe_shape(), old.describe_shape()
            find("shape", f"{name!r} has the shape {own} here, and {theirs} in the other loader")
            is_alike = False
        if ("against", f"target {name}") in self._log.reported:
            return
        if not self._has_ids and not self._is_whole:
            self._log.leave_out("Values against the other loader: that needs ids, or whole epochs.")
            return
        if unlike := list(_unlike_statistics(new, old, self._has_ids)):
            find("statistics", f"{name!r} is not like the other loader's: {'; '.join(unlike)}")
        if not is_alike or name in self._targets:
            return
        if not self._has_ids and not (new.is_exact and old.is_exact):
            self._log.leave_out(f"The values of {name!r}, as the loaders share no ids.")
            return
        ids = new.differing(old) if self._has_ids else new.ids[:0]
        count = len(ids) if self._has_ids else len(surplus(new.digests, old.digests))
        if not count:
            return
        if any(self._is_random(*each, ids) for each in enumerate((name, other_name))):
            self._log.leave_out(
                f"The values of {name!r} against the other loader, as they are random. Its type, "
                "shape and statistics were compared."
            )
        else:
            find("values", f"{name!r} is not the other loader's in {counted(count, 'sample')}", ids)

    def _is_random(self, side: int, name: str, ids: Ids) -> bool:
        """Whether these samples come out differently in other epochs. True if that is unknown."""
        subject, first = self._subjects[side], self._surveys[side]
        before = first.fields[name]
        if self._by_row:
            ids = ids[:_MOST_REREAD_IDS]
            epochs = range(1, 1 + max(2, min(_REREADS // len(ids), 20)))
            surveys = (_survey(subject, epoch, ids, Bound()) for epoch in epochs)
            return any(len(before.differing(each.fields.get(name, before))) for each in surveys)
        if side not in self._again:
            self._again[side] = _survey(subject, 1, None, self._bound(0.5))
        again = self._again[side]
        if name not in again.fields:
            return True
        if self._has_ids:
            after = again.fields[name]
            return not np.isin(ids, after.ids).any() or len(before.differing(after)) > 0
        return not again.is_whole or len(surplus(before.digests, again.fields[name].digests)) > 0


def compare_classes(subjects: tuple[Subject, Subject], log: Log) -> None:
    new, old = (subject.classes for subject in subjects)
    if not new or not old or new == old:
        return
    pairs = enumerate(zip(new, old, strict=False))
    label = next((label for label, (own, theirs) in pairs if own != theirs), None)
    if label is None:
        message = f"this loader has {len(new):,} classes, and the other has {len(old):,}"
    else:
        message = (
            f"the label {label} is {new[label]!r} here, and {old[label]!r} in the other loader"
        )
    if set(new) & set(old):
        log.find("against", message, "Give both the same classes, in one order.", about="classes")
    else:
        log.note("The two loaders have no class name in common, so only labels were compared.")
