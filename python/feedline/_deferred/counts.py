"""What a worker deferred and what it could not, as counts that travel with its answers."""

from __future__ import annotations

import os
import threading
from collections import Counter

# A kind, which is one of those below, and a detail.
Counts = Counter[tuple[str, str]]

DECODED = "decoded"  # files for our decoder, by the library that asked
KNOWN = "known"  # those of them that had entry points
LEFT = "left"  # files that their library decoded, by the reason
FORCED = "forced"  # deferred images that became real ones, by the call that needed it
OFF = "off"  # reasons why a part is turned off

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


def add(tally: Counts, counted: Counts) -> None:
    """Any thread."""
    with _adding:
        tally.update(counted)


def restart(tally: Counts) -> None:
    """For a new pass of the same workers, which say only once what is turned off."""
    for key in [key for key in tally if key[0] != OFF]:
        del tally[key]


def _of_kind(counts: Counts, kind: str) -> Counter[str]:
    return Counter({detail: count for (each, detail), count in counts.items() if each == kind})


def _listed(details: Counter[str]) -> str:
    return ", ".join(f"{detail} ({count:,})" for detail, count in details.most_common())


def describe(counts: Counts) -> list[str]:
    """Lines for explain()."""
    with _adding:
        counts = counts.copy()
    lines = [f"Not sped up: {reason}." for reason in _of_kind(counts, OFF)]
    known = _of_kind(counts, KNOWN)
    for library, count in _of_kind(counts, DECODED).items():
        how = "Deferred" if library == "Pillow" else "Decoded"
        files = "1 JPEG file" if count == 1 else f"{count:,} JPEG files"
        lines.append(f"{how} for {library}: {files}, {known[library]:,} with entry points.")
    if left := _of_kind(counts, LEFT):
        lines.append(f"Decoded whole by their library: {_listed(left)}.")
    if forced := _of_kind(counts, FORCED):
        lines.append(f"Pixels were forced early by: {_listed(forced)}.")
    return lines
