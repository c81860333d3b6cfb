"""`check`: runs a loader of any kind in ever fuller settings, starting with the simplest."""

from __future__ import annotations

import contextlib
import math
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from feedline._base.format import counted
from feedline._loading.loader import Loader
from feedline._pipeline.contract import Contract, for_engine
from feedline._pipeline.dataset import Dataset
from feedline._tools.check import growth
from feedline._tools.check.against import FieldComparison, compare_classes
from feedline._tools.check.compare import compare_loaders
from feedline._tools.check.native import NativeSubject
from feedline._tools.check.objects import is_pytorch_data
from feedline._tools.check.report import CODES, CheckReport, Log, Step
from feedline._tools.check.trace import Bound, Settings, Subject, Trace
from feedline._tools.check.values import Moments, is_target

_ENDLESS_SECONDS = 600.0
_Result = TypeVar("_Result", Trace, int)


def _subject(target: Any, settings: Settings, log: Log) -> Subject:
    if isinstance(target, Dataset | Loader):
        return NativeSubject(target, settings, log)
    if not is_pytorch_data(target):
        kind = type(target).__name__
        raise TypeError(f"check takes a dataset or a loader, of Feedline or of PyTorch, not {kind}")
    from feedline._tools.check.stock import TorchSubject

    return TorchSubject(target, settings, log)


class _Runner:
    def __init__(
        self, subject: Subject, log: Log, samples: float, seconds: float, passes: int
    ) -> None:
        self._subject, self._log = subject, log
        self._samples = samples
        self._deadline = time.monotonic() + seconds
        self._passes_left = passes
        self._levels_off: set[str] = set()

    def _bound(self, samples: float = math.inf) -> Bound:
        """Each pass gets an equal share of the time that is left."""
        now = time.monotonic()
        share = (self._deadline - now) / max(self._passes_left, 1)
        return Bound(min(samples, self._samples), now + share)

    def part_of_rest(self, share: float) -> Bound:
        now = time.monotonic()
        return Bound(self._samples, now + share * (self._deadline - now))

    def step(self, name: str, work: Callable[[], _Result]) -> _Result:
        log, start = self._log, time.perf_counter()
        log.step = name
        result = work()
        count = result if isinstance(result, int) else result.attempted
        if count or name != "scan":
            log.report.steps.append(Step(name, count, time.perf_counter() - start))
        log.report_unreadable()
        return result

    def run_pass(self, name: str, work: Callable[[Bound], Trace], samples: float) -> Trace:
        trace = self.step(name, lambda: work(self._bound(samples)))
        self._passes_left -= 1
        if not trace.is_whole:
            cause = "an error" if trace.has_failed else "the limit"
            self._log.leave_out(
                f"Phase {name!r} met {cause} after {trace.attempted:,} samples. The rest were not "
                "read, and a sample that it would lose may go unseen."
            )
        return trace

    def _check_own_growth(self, first: Trace) -> None:
        """Reads the same samples again, to tell a leak from a cache, which stops growing."""
        usage = first.usage.get(-1)
        if usage is None or not usage.can_tell:
            self._log.note("The epoch had too few batches to show descriptors or memory growing.")
        elif grown := usage.growth():
            again = self._subject.run_alone(self._bound(first.attempted), None).usage[-1]
            for code, message in grown.items():
                if code in again.growth() or not again.can_tell:
                    self._log.find(code, message, growth.ADVICE[code])
                else:
                    self._levels_off.add(code)
                    self._log.note(f"At first {message}, but not when they were read again.")

    def _check_workers_growth(self, trace: Trace) -> None:
        for worker, usage in trace.usage.items():
            for code, message in usage.growth().items():
                if worker >= 0 and code not in self._levels_off:
                    self._log.find(code, f"in worker {worker}, {message}", growth.ADVICE[code])

    def run_all(self) -> Trace:
        """The result is the first epoch, in the loader's own setting if that worked."""
        subject, log, moments = self._subject, self._log, Moments()
        subject.check_pickling()  # before a read leaves anything open
        self.step("samples", subject.try_samples)
        first = self.run_pass("epoch", lambda bound: subject.run_alone(bound, moments), math.inf)
        if first.is_whole and not first.attempted:
            log.find("empty", "an epoch has no samples", "Look at the path, filters and drop_last.")
        self._check_own_growth(first)
        rest = self._bound(self._samples - first.attempted)
        self.step("scan", lambda: subject.scan_rest(first, rest, moments))
        for each in moments.results():
            if all(map(math.isfinite, each.mean + each.std)):
                log.report.channels.append(each)
            else:
                advice = "A contract with a range for that field names the first such sample."
                log.find("not-finite", f"{each.field!r} holds NaN or an infinity", advice)
        log.report.turned_images = moments.turned_images
        if moments.turned_images:
            log.note(
                f"EXIF data would turn or mirror {counted(moments.turned_images, 'image')}, as "
                "viewers and labelling tools do. They are decoded as stored, as in Pillow; to "
                "turn them, pass apply_exif_orientation=True to decode_image."
            )
        if first.has_failed or not first.count:
            log.leave_out("Workers and a second epoch, as the first did not work without them.")
            return first

        samples, own = math.inf if first.is_whole else first.attempted, first
        if subject.workers:
            own = self.run_pass("workers", lambda bound: subject.run(0, bound), samples)
            subject.compare(first, own, 0)
            self._check_workers_growth(own)
        else:
            log.note("The loader has no workers, so none were tried. Ask for some with `workers`.")
        if own.has_failed:
            log.leave_out("A second epoch, as the first did not work with workers.")
            return first
        second = self.run_pass("second epoch", lambda bound: subject.run(1, bound), samples)
        subject.compare(first, second, 1)
        self._check_workers_growth(second)
        return own


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def check(
    target: Any,
    *,
    against: Any = None,
    contract: Contract | None = None,
    targets: Sequence[str] | None = None,
    id_field: str | None = None,
    workers: int | None = None,
    max_samples: int | None = None,
    max_seconds: float | None = None,
    ignore: Iterable[str] = (),
    seed: int = 0,
) -> CheckReport:
    """Looks for unreadable, lost, repeated and changed samples in `target`.

    `target` is a dataset or a loader, Feedline's or PyTorch's. The check reads a few samples, an
    epoch with no workers, the rows that this epoch left out, an epoch with workers, and a second
    epoch. Of a `Loader` on a table, it reads the shares of all ranks. The target and the global
    random generators are left as they were.

    - `against` is another dataset or loader whose samples must be the same, in any order: each
      field's type, shape and statistics, and its values unless they are random. The encoded images
      of a plain source are not compared with those of a pipeline.
    - `contract` is a `Contract`, which here also works on PyTorch's loaders. A tuple's items are
      the fields "0", "1" and so on, and those of a dict inside it are named like "1.boxes".
    - `targets` names the fields that must be exactly equal in every pass. The default is "label",
      "labels", "target", "targets", "y", "cls", "class", or a tuple's second item.
    - `id_field` names a field that is unique to each sample of a PyTorch dataset. By default the id
      is the index, in the whole dataset if it is a `Subset`.
    - `workers` replaces the loader's own number. A PyTorch dataset alone gets 2.
    - `max_samples` bounds each pass, and `max_seconds` the whole check. Both are looked at between
      batches. With neither, data of unknown length gets 10 minutes.
    - `ignore` names the codes of findings that you intend. They are listed, and do not fail.
    - `seed` picks the first few samples, and seeds the loaders of a Feedline dataset.
    """
    ignored = _names(ignore)
    if unknown := set(ignored) - set(CODES):
        raise ValueError(f"ignore takes some of {', '.join(CODES)}; not {min(unknown)!r}")
    if workers is not None and operator.index(workers) < 0:
        raise ValueError(f"workers cannot be {workers}")
    for name, limit in (("max_samples", max_samples), ("max_seconds", max_seconds)):
        if limit is not None and not limit > 0:
            raise ValueError(f"{name} must be more than 0, not {limit}")
    for_engine(contract, None)
    targets = None if targets is None else _names(targets)

    log = Log()
    with contextlib.ExitStack() as stack:
        subject = _subject(target, Settings(contract, targets, id_field, workers, seed), log)
        stack.callback(subject.close)
        other, other_log = None, Log()
        if against is not None:
            other = _subject(against, Settings(None, targets, id_field, None, seed), other_log)
            stack.callback(other.close)
        may_not_end = subject.length is None or (other is not None and other.length is None)
        seconds = max_seconds or (_ENDLESS_SECONDS if may_not_end and not max_samples else math.inf)
        passes = 2 + bool(subject.workers) + 3 * (other is not None)
        runner = _Runner(subject, log, max_samples or math.inf, seconds, passes)
        log.report.classes = subject.classes or []
        own = runner.run_all()
        for name in targets or ():
            if own.count and not any(is_target(field, [name]) for field in own.names):
                log.leave_out(f"The target {name!r}, as the samples have no such field.")
        if other is not None:
            subject.close()
            old = runner.run_pass("against", lambda bound: other.run(0, bound), math.inf)
            other_log.report_unreadable()
            if old.has_failed:
                cause = "; ".join(found.message for found in other_log.report.findings)
                log.find("against", f"the other loader fails: {cause}", "Check that one alone.")
            both = subject, other
            compare_classes(both, log)
            fields = FieldComparison(both, *compare_loaders(both, own, old, targets, log), log)
            if not old.has_failed:
                runner.step("fields", lambda: fields.run(runner.part_of_rest, seed))

    report = log.report
    report.ignored = [found for found in report.findings if found.code in ignored]
    report.findings = [found for found in report.findings if found.code not in ignored]
    return report
