"""The doctor's report: as text, as JSON and as a trace."""

from __future__ import annotations

import json
import os
import textwrap
from dataclasses import asdict
from typing import Any

from feedline._base.format import printable
from feedline._tools.doctor.figures import CONSUMER, PHASES, READS, Measurements, Span, thread_order
from feedline._tools.doctor.page import page
from feedline._tools.doctor.remedies import remedies
from feedline._tools.doctor.tables import (
    SPAN_NAMES,
    TIMING_HEADER,
    facts,
    remedies_title,
    timing_rows,
)
from feedline._tools.doctor.verdict import judge

_WIDTH = 100


def lanes_of(spans: list[Span]) -> dict[str, list[Span]]:
    """In the order of a timeline. Reads overlap, so they get as many lanes as they need."""
    lanes: dict[str, list[Span]] = {PHASES: [], CONSUMER: []}
    reads: list[list[Span]] = []
    for span in sorted(spans, key=lambda span: span.start_ns):
        if span.lane != READS:
            lanes.setdefault(span.lane, []).append(span)
        elif free := next((lane for lane in reads if lane[-1].end_ns <= span.start_ns), None):
            free.append(span)
        else:
            reads.append([span])
    threads = sorted(list(lanes)[2:], key=thread_order)
    ordered = {name: lanes[name] for name in (PHASES, CONSUMER, *threads)}
    return ordered | {f"{READS} {number}": lane for number, lane in enumerate(reads)}


def _wrap(text: str, first: str) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


class DoctorReport:
    """What `doctor` found. Print it, or save it as a page or a trace.

    `cause` is one of the codes in the manual. `share` is the loader's part of the step time in
    later epochs, from 0 to 1, and `first_epoch_share` that in the first; both are None without a
    step. `summary` is a sentence. `evidence`, `remedies` and `not_seen` are lists of sentences.
    """

    def __init__(self, _found: Measurements, _spans: list[Span]) -> None:
        self._found, self._spans = _found, _spans
        verdict = self._verdict = judge(_found)
        self.cause: str = verdict.cause
        self.share: float | None = verdict.share
        self.first_epoch_share: float | None = verdict.first_epoch_share
        self.summary: str = verdict.summary
        self.evidence: list[str] = verdict.evidence
        self.remedies: list[str] = remedies(_found, verdict.cause)
        self.not_seen: list[str] = _found.not_seen

    def to_dict(self) -> dict[str, Any]:
        """The whole report, fit for JSON."""
        names = ("cause", "share", "first_epoch_share", "summary", "evidence", "remedies")
        measurements = asdict(self._found)
        return {
            "version": 1,
            "subject": measurements.pop("subject"),
            **{name: getattr(self, name) for name in names},
            "not_seen": measurements.pop("not_seen"),
            "machine": measurements.pop("machine"),
            "measurements": measurements,
        }

    def __str__(self) -> str:
        table = [TIMING_HEADER, *timing_rows(self._found)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in table
        ]
        parts = [
            [_wrap(self._found.subject, "")],
            [_wrap(self.summary, ""), *(_wrap(line, "  - ") for line in self.evidence)],
            rows,
            [_wrap(text, f"{title + ':':<14}") for title, text in facts(self._found)],
        ]
        if self.remedies:
            numbered = (_wrap(line, f"  {n}. ") for n, line in enumerate(self.remedies, 1))
            parts.append([f"{remedies_title(self._verdict)}:", *numbered])
        if self.not_seen:
            parts.append(["Not seen:", *(_wrap(line, "  - ") for line in self.not_seen)])
        return "\n\n".join("\n".join(part) for part in parts if part)

    __repr__ = __str__

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page, with a timeline and plots, that needs no network and runs no script."""
        with open(path, "w", encoding="utf-8") as file:
            file.write(page(self._found, self._verdict, self.remedies, self._spans))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline in Chrome's JSON trace format, which Perfetto opens."""
        origin = min((span.start_ns for span in self._spans), default=0)
        events: list[dict[str, Any]] = [
            {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "feedline doctor"}}
        ]
        for number, (lane, spans) in enumerate(lanes_of(self._spans).items(), 2):
            place = {"pid": 1, "tid": number}
            events.append({"ph": "M", **place, "name": "thread_name", "args": {"name": lane}})
            for span in spans:
                # Whole microseconds, so that rounding cannot make neighbours overlap.
                start, end = (span.start_ns - origin) // 1000, (span.end_ns - origin) // 1000
                name = SPAN_NAMES.get(span.name, span.name)
                events.append({"ph": "X", **place, "name": name, "ts": start, "dur": end - start})
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events, "displayTimeUnit": "ms"}, file)
