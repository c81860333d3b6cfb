"""What a worker deferred and what it could not, as counts that travel with its answers."""

from __future__ import annotations

import os
import threading
from collections import Counter

# A kind, which is one of those below, and a detail.
Counts = Counter[tuple[str, str]]

DECODED = "decoded"  # reads of files for our decoder, by the library that asked
KNOWN = "entry_points"  # those of them that had entry points
LEFT = "left"  # reads that their library decoded, by the reason
FORCED = "forced"  # deferred images that became real ones, by the call that needed it
OFF = "off"  # reasons why a part is turned off

_LEAD_INS = {LEFT: "Decoded whole by their library", FORCED: "Pixels were forced early by"}

recent: Counts = Counter()
_adding = threading.Lock()
os.register_at_fork(
    before=_adding.acquire, after_in_parent=_adding.release, after_in_child=_adding.release
)


def take() -> Counts | None:
    """This process's counts since the last call."""
    if not recent:
        return None
    taken = recent.copy()
    recent.clear()
    return taken


def add(totals: Counts, counted: Counts) -> None:
    """Any thread."""
    with _adding:
        totals.update(counted)


def restart(totals: Counts) -> None:
    """For a new pass of the same workers, which say only once what is turned off."""
    for key in [key for key in totals if key[0] != OFF]:
        del totals[key]


def by_kind(totals: Counts) -> dict[str, dict[str, int]]:
    """Each kind's details, the commonest first."""
    with _adding:
        ranked = totals.most_common()
    kinds: dict[str, dict[str, int]] = {}
    for (kind, detail), count in ranked:
        kinds.setdefault(kind, {})[detail] = count
    return kinds


def describe(totals: Counts) -> list[str]:
    """Lines for explain()."""
    kinds = by_kind(totals)
    lines = [f"Not sped up: {reason}." for reason in kinds.get(OFF, ())]
    for library, count in kinds.get(DECODED, {}).items():
        how = "Deferred" if library == "Pillow" else "Decoded"
        reads = "1 read of a JPEG file" if count == 1 else f"{count:,} reads of JPEG files"
        known = kinds.get(KNOWN, {}).get(library, 0)
        lines.append(f"{how} for {library}: {reads}, {known:,} with entry points.")
    for kind, lead_in in _LEAD_INS.items():
        if kind in kinds:
            details = ", ".join(f"{detail} ({count:,})" for detail, count in kinds[kind].items())
            lines.append(f"{lead_in}: {details}.")
    return lines
