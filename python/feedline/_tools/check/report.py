"""What a check found, as objects, as text and for JSON. None of it holds a sample's content."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from feedline._base.format import counted, format_seconds, printable

CODES = (
    "unreadable",
    "collate",
    "transfer",
    "contract",
    "empty",
    "not-finite",
    "lost",
    "duplicated",
    "targets-differ",
    "content-differs",
    "not-sharded",
    "random-across-workers",
    "random-across-epochs",
    "workers-fail",
    "unpicklable",
    "descriptors-grow",
    "memory-grows",
    "against",
)
_NAMED_IDS = 8
_NAMED_CLASSES = 24


@dataclass(frozen=True)
class Finding:
    code: str
    step: str
    message: str
    advice: str
    ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Unreadable:
    id: int | None
    key: str | None
    stage: str
    reason: str


@dataclass(frozen=True)
class Step:
    name: str
    samples: int
    seconds: float


@dataclass(frozen=True)
class Channels:
    """Over all pixels, divided by `scale`, which is 255 for uint8 as `normalize` has it."""

    field: str
    images: int
    scale: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(repr=False)
class CheckReport:
    """The result of `check`. Print it, or assert `ok`.

    - `subject` says what was checked. `steps` has each phase's `name`, `samples` and `seconds`.
    - `findings` and `ignored` have each fault's `code`, `message`, `advice` and `ids`, and as
      `step`, the name of the phase that found it.
    - `unreadable` has each bad sample's `id`, `key` (its file), `stage` and `reason`.
    - `channels` has each image field's `field`, `images`, `mean`, `std` and `scale`. The scale is
      255 for uint8, so that the figures suit `normalize`. An unbatched Feedline dataset of encoded
      images is decoded for this, unless there is a contract.
    - `classes` has the names of the labels, if the source has them.
    - `turned_images` counts the images that were decoded as stored, though their EXIF orientation
      would turn or mirror them.
    - `notes` says what was seen and is no fault. `left_out` says what was not examined, and why.

    Of an exception from your own code it gives only the type and the line, since the text may quote
    a sample.
    """

    subject: str
    steps: list[Step] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    ignored: list[Finding] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    channels: list[Channels] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    turned_images: int = 0

    @property
    def ok(self) -> bool:
        """Whether nothing was found. `left_out` says what was not looked at."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Returns all attributes, with "ok" and "version", as a dict fit for JSON."""
        return {"version": 1, "ok": self.ok, **asdict(self)}

    def __repr__(self) -> str:
        lines = [self.subject]
        for step in self.steps:
            samples = counted(step.samples, "sample")
            lines.append(f"  {step.name:<14}{samples:>20}{format_seconds(step.seconds):>10}")
        if self.classes:
            named = [f"  {label:>5}  {name!r}" for label, name in enumerate(self.classes)]
            if len(named) > _NAMED_CLASSES:
                named[_NAMED_CLASSES - 4 : -3] = ["    ..."]
            lines += ["", f"Classes ({len(self.classes):,}), by label", *named]
        for each in self.channels:
            scale = f", divided by {each.scale}" if each.scale != 1 else ""
            lines += ["", f"Channels of {each.field!r}, in {counted(each.images, 'image')}{scale}"]
            for name, values in (("mean", each.mean), ("std", each.std)):
                lines.append(f"  {name:<5}" + "".join(f"{value:10.4f}" for value in values))
        unreadable = [
            f"{'' if bad.id is None else f'sample {bad.id}'}{f' ({bad.key})' if bad.key else ''}, "
            f"stage {bad.stage}: {bad.reason}".lstrip(", ")
            for bad in self.unreadable
        ]
        for title, items in (
            ("Unreadable", unreadable),
            ("Notes", self.notes),
            ("Left out", self.left_out),
            ("Ignored", [f"{each.code}: {each.message}" for each in self.ignored]),
        ):
            lines += ["", title, *(f"  {item}" for item in items)] if items else []
        for found in self.findings:
            lines += ["", f"{found.code} (phase: {found.step})", f"  {found.message}"]
            lines.append(f"  -> {found.advice}")
        total = counted(len(self.findings), "problem") if self.findings else "No problems"
        lines += ["", f"{total} found{' in what was checked' if self.left_out else ''}."]
        return "\n".join(map(printable, lines))


class Log:
    """Fills in a report. Each fault is reported once, in the simplest setting that shows it."""

    def __init__(self) -> None:
        self.report = CheckReport(subject="")  # the subject fills this in
        self.step = "samples"
        self.reported: set[tuple[str, str]] = set()  # each finding's code and subject
        self._wrong_roots: list[str] = []
        self._unreadable: set[object] = set()

    def find(
        self, code: str, message: str, advice: str, ids: Iterable[int] = (), about: str = ""
    ) -> None:
        assert code in CODES
        if (code, about) in self.reported:
            return
        self.reported.add((code, about))
        rows = tuple(map(int, ids))
        if rows:
            more = f" and {len(rows) - _NAMED_IDS:,} more" if len(rows) > _NAMED_IDS else ""
            message += (
                f" (id{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_NAMED_IDS]))}{more})"
            )
        self.report.findings.append(Finding(code, self.step, message, advice, rows))

    def has(self, *codes: str) -> bool:
        return any(code in codes for code, _ in self.reported)

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

    def leave_out(self, text: str) -> None:
        if text not in self.report.left_out:
            self.report.left_out.append(text)

    def note_unscanned(self, count: int) -> None:
        if count > 0:
            unread = counted(count, "sample")
            self.leave_out(f"The scan for unreadable files did not reach {unread}.")

    def add_unreadable(self, bad: Unreadable, wrong_root: str | None = None) -> None:
        """Of the samples that share the remedy for a wrong root, only the first is listed."""
        if wrong_root in self._wrong_roots:
            return
        self._wrong_roots += filter(None, [wrong_root])
        identity = bad if bad.id is None else bad.id
        if identity not in self._unreadable:
            self._unreadable.add(identity)
            self.report.unreadable.append(bad)

    def report_unreadable(self) -> None:
        """Adds or updates the finding that counts the unreadable samples."""
        report = self.report
        if not report.unreadable:
            return
        report.unreadable.sort(key=lambda bad: -1 if bad.id is None else bad.id)
        earlier = [found for found in report.findings if found.code == "unreadable"]
        report.findings[:] = [found for found in report.findings if found.code != "unreadable"]
        self.reported.discard(("unreadable", ""))
        step, self.step = self.step, earlier[0].step if earlier else self.step
        stages = ", ".join(sorted({bad.stage for bad in report.unreadable}))
        if self._wrong_roots:
            advice = " ".join(f"{each[0].upper()}{each[1:]}." for each in self._wrong_roots)
            self.find("unreadable", "the files are not where they are looked for", advice)
        else:
            count = counted(len(report.unreadable), "sample")
            self.find(
                "unreadable",
                f"{count} cannot be made, at the stage {stages}",
                "Repair or remove the listed files, or mend the code at the place named. An "
                "fl.Loader can pass over them with on_error='skip' or 'replace'.",
                (bad.id for bad in report.unreadable if bad.id is not None),
            )
        self.step = step


def describe(error: BaseException) -> str:
    """An exception's type and place. Its text may quote a sample, so that is left out."""
    text = type(error).__name__
    if isinstance(error, OSError) and error.errno:
        text += f" ({os.strerror(error.errno)})"
    frames = traceback.extract_tb(error.__traceback__)
    package = str(Path(__file__).parents[2]) + os.sep
    frames[:] = [frame for frame in frames if not frame.filename.startswith(package)]
    installed = ("-packages" + os.sep, os.path.dirname(os.__file__) + os.sep, "<")
    own = [frame for frame in frames if not any(part in frame.filename for part in installed)]
    if frames:
        frame = (own or frames)[-1]
        text += f" in {frame.name}, {frame.filename}:{frame.lineno}"
    return text
