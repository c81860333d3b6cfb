"""A Feedline dataset or loader under check. Every pass runs on a clone of the user's loader."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline import _core, ops
from feedline._base.errors import SampleError, breaks_contract, sample_of
from feedline._base.format import counted
from feedline._base.kinds import IMAGE_FIELDS
from feedline._base.values import to_numpy
from feedline._loading.loader import Loader
from feedline._pipeline.contract import Contract
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.draws import loop_paused
from feedline._pipeline.generators import state_of
from feedline._pipeline.mistakes import add_remedy
from feedline._pipeline.process_steps import ProcessFunction
from feedline._pipeline.python_sources import PythonSource, ReadRow
from feedline._pipeline.steps import ADDED_FIELDS
from feedline._pipeline.tree import walk
from feedline._tools.check import growth
from feedline._tools.check.compare import check_repeats, differing, report_lost, rows_of, surplus
from feedline._tools.check.objects import Snapshot, own_generators
from feedline._tools.check.pickling import check_pickling
from feedline._tools.check.report import Log, Unreadable, describe
from feedline._tools.check.trace import Bound, Ids, Samples, Settings, Trace
from feedline._tools.check.values import (
    Moments,
    digest,
    digest_items,
    digest_rows,
    fields_of,
    has_rows,
    is_target,
    numbers_of,
)

if TYPE_CHECKING:
    from feedline._core import Batch

_TRIED_SAMPLES = 8
_ROW_OPTIONS = {"on_error": "raise", "device": None, "pin_memory": False, "offload": None}
_EXCEPTION_TEXT = re.compile(r"^(.*?: \w+): .*", re.DOTALL)


class _BatchFunctionError(Exception):
    pass


_FAILURES = SampleError, OSError, ValueError, RuntimeError, _BatchFunctionError


class _CheckedLoader(Loader):
    """Yields each batch with the engine's own ids, and keeps its failures from the log."""

    failures: list[Exception]
    _has_partners = False

    def _log_failures(self, failures: list[Exception]) -> None:
        self.failures = failures

    def _present(self, batch: Batch) -> tuple[Ids, dict[str, Any]]:
        ids = to_numpy(batch[0]["__id__"])[to_numpy(batch[0]["__valid__"])]
        try:
            values = super()._present(batch)
        except Exception as error:
            raise _BatchFunctionError(describe(error)) from None
        if not self._data._batch_size:
            values = {
                name: value[None] if hasattr(value, "ndim") else [value]
                for name, value in values.items()
            }
        return ids, values


class _Trace(Trace):
    def __init__(self, id_kind: str) -> None:
        super().__init__(id_kind)
        self.failed_ids: list[int] = []
        self.batches: list[dict[str, int]] = []  # a digest of each whole field


def _count_turned(clone: Loader, moments: Moments | None) -> None:
    if moments is not None:
        moments.turned_images += clone.stats()["stages"]["decode"]["orientation_ignored"]


def _with_decoding(data: Dataset) -> Dataset:
    """Images that no operation decodes would all seem readable."""
    if data._functions or data._batch_size:
        return data
    names = tuple(n for n in IMAGE_FIELDS if not _core.lacks_field(data._handle, n.encode()))
    decoders = [ops.decode_image(field=names)] if names else []
    if any(node.name == "manifest" for node in walk(data._node)):
        decoders.insert(0, ops.decode_mask())
    for decoder in decoders:
        with contextlib.suppress(ValueError):  # there are none, or they are decoded already
            data = data.map(decoder)
    return data


class NativeSubject:
    def __init__(self, target: Dataset | Loader, settings: Settings, log: Log) -> None:
        self._settings, self._log = settings, log
        self._contract = settings.contract
        self.is_raw = False
        if isinstance(target, Loader):
            self._data, self._options = target._data, dict(target._options)
            self._contract = settings.contract or self._options["contract"]
        else:
            decoded = _with_decoding(target)
            self._data = target if settings.contract else decoded
            self._options = {"world_size": 1, "rank": 0, "seed": settings.seed}
            self.is_raw = decoded is not target
            if self._data is not target:
                log.note("The dataset leaves its images encoded, so the check decodes them to RGB.")
            elif decoded is not target:
                log.leave_out("Decoding, as the contract describes images that are still encoded.")
        if settings.id_field not in (None, "__id__"):
            log.note("A Feedline sample's id is its '__id__', whatever field is named.")
        self._is_stream = self._data._is_stream
        self.length = None if self._is_stream else len(self._data)
        self._clone().close()  # a dataset that no loader accepts raises here, and is not a finding
        own_threads = self._options.get("threads", "auto")
        self._threads = own_threads if settings.workers is None else settings.workers
        self.workers = 2 if self._threads == "auto" else int(self._threads)
        self._ids = np.frombuffer(_core.row_ids(self._data._handle), np.int64)
        self.row_ids = None if self._is_stream else self._ids
        self.classes = self._data.classes
        self._draws_rows = self._data._is_mixed or any(
            node.kind == "sampling" for node in walk(self._data._node)
        )
        self._functions = self._data._all_functions
        roots: dict[str, Any] = {}
        self._process_roots: dict[str, Any] = {}
        for function in self._functions:
            name, root = function.name, function.function
            if isinstance(root, ReadRow):
                name, root = "dataset", root.dataset
            name += f"#{len(roots) + 1}" if name in roots else ""
            roots[name] = root
            if isinstance(function, ProcessFunction):
                self._process_roots[name] = root
        called: list[object] = [function.function for function in self._functions]
        sources = [each.dataset for each in called if isinstance(each, PythonSource)]
        self._reads_python = bool(sources)
        self._snapshot = Snapshot(roots | {"sources": sources})
        self._process_snapshot = Snapshot(self._process_roots, with_globals=False)
        self._drawn_generators: list[str] = []
        self._random_targets: set[str] | None = None
        kind = "loader" if isinstance(target, Loader) else "dataset"
        size = ", a stream" if self.length is None else f" of {counted(self.length, 'sample')}"
        log.report.subject = f"A Feedline {kind}{size}"

    def close(self) -> None:
        self._snapshot.restore()

    def check_pickling(self) -> None:
        check_pickling(self._process_roots, self._log)

    def _clone(self, **changes: Any) -> _CheckedLoader:
        plain: dict[str, Any] = {"as_tuple": None, "on_error": "skip", "contract": None}
        clone = _CheckedLoader(self._data, **self._options | plain | changes)
        _core.never_give_up(clone._handle)
        return clone

    def _try_contract(self, contract: Contract) -> None:
        self._clone(contract=contract, on_error=self._options.get("on_error", "raise")).close()

    def _add_failure(self, failure: Exception) -> int | None:
        """The text of a Python function's exception may quote the sample, so that is left out."""
        sample, cause = sample_of(failure), failure.__cause__
        if sample is None:
            message = str(failure)
            # A Python iterable's exception comes as "...: its type: its text".
            if self._reads_python:
                message = describe(cause) if cause else re.sub(_EXCEPTION_TEXT, r"\1", message)
            self._log.add_unreadable(Unreadable(None, None, "read", message))
            return None
        row, key, reason = sample.id, sample.key, sample._reason
        if os.strerror(errno.EMFILE) in reason:  # also within another library's exception
            advice = growth.ADVICE[growth.DESCRIPTORS]
            self._log.find(growth.DESCRIPTORS, "the descriptors ran out", advice)
            return row
        add_remedy(self._data._node, sample)
        for function in self._data._functions:
            if reason.startswith(f"{function.name}: "):
                cause = function.exceptions.pop((row, sample.epoch, sample.position), cause)
                kind = re.match(r"[\w.]+(?=: |$)", reason.removeprefix(f"{function.name}: "))
                if cause is not None or kind is not None:
                    reason = f"{function.name}: {describe(cause) if cause else kind and kind[0]}"
                if isinstance(cause, OSError) and isinstance(cause.filename, str):
                    key = key or cause.filename
        self._log.add_unreadable(Unreadable(row, key, sample.stage, reason), sample._wrong_root)
        return row

    def _report_error(self, error: Exception) -> None:
        """For an error that no `on_error` passes over."""
        log = self._log
        if isinstance(error, _BatchFunctionError):
            code = "collate" if self._data._batch_functions else "transfer"
            advice = "Iterate over a loader with threads=0 for the whole error."
            log.find(code, f"a finished batch cannot be delivered: {error}", advice)
        elif breaks_contract(error):
            advice = "Mend the data or the transforms, or else the contract."
            ids = [error.id] if isinstance(error, SampleError) else []
            log.find("contract", str(error), advice, ids, about="" if ids else str(error))
        elif isinstance(error, SampleError) and error.stage == "collate":
            advice = "Give all samples the same fields, types and shapes before batch()."
            log.find("collate", str(error), advice, [error.id])
        elif log.step in ("workers", "second epoch") and not isinstance(error, OSError):
            message = f"with workers, the loader fails with {describe(error)}"
            log.find("workers-fail", message, "Iterate over the loader for the whole error.")
        else:
            self._add_failure(error)

    def _take_rows(
        self, clone: _CheckedLoader, rows: Any, epoch: int
    ) -> Generator[Batch | SampleError, None, None]:
        """Makes a batch of each row, so that no failure hides another."""
        due, waiting = deque(rows), 0
        while due or waiting:
            batch: Batch | SampleError | None
            try:
                with loop_paused():
                    clone._workers.ensure_running()
                    while due and (not waiting or _core.wants_rows(clone._handle)):
                        row = np.array([due.popleft()], np.int64)
                        waiting += 1
                        _core.submit_rows(clone._handle, epoch, int(row[0]), row)
                    batch = clone._take()
            except SampleError as error:
                batch = error
            assert batch is not None
            waiting -= 1
            yield batch

    def _read_rows(self, rows: Any, threads: Any, bound: Bound, moments: Moments | None) -> int:
        count = 0
        if bound.is_met(0):
            return 0
        with self._clone(threads=threads, **_ROW_OPTIONS) as clone:
            try:
                for batch in self._take_rows(clone, rows, 0):
                    if isinstance(batch, SampleError):
                        self._report_error(batch)
                    elif moments is not None:
                        for name, value in batch[0].items():
                            if isinstance(value, tuple) and value[0] != "bfloat16":
                                moments.add(name, to_numpy(value))
                    count += 1
                    if bound.is_met(count):
                        break
            except (OSError, ValueError) as error:
                self._report_error(error)
            _count_turned(clone, moments)
        return count

    def samples(self, epoch: int, ids: Ids | None) -> Samples:
        """Failures are left out, as the earlier passes have reported them."""
        with contextlib.suppress(*_FAILURES):
            batches = self._pass_batches(epoch) if ids is None else self._row_batches(epoch, ids)
            for values in batches:
                own_ids, valid = (np.ravel(np.asarray(numbers_of(values[n]))) for n in ADDED_FIELDS)
                columns = {
                    name: value
                    for name, value in values.items()
                    if name not in self._data._added_fields and has_rows(value, len(own_ids))
                }
                for place, id in enumerate(own_ids.tolist()):
                    if len(valid) != len(own_ids) or valid[place]:
                        yield id, fields_of({name: each[place] for name, each in columns.items()})

    def _pass_batches(self, epoch: int) -> Iterator[dict[str, Any]]:
        for rank in self._ranks():
            with self._clone(threads=self._threads, rank=rank) as clone:
                clone.set_epoch(epoch)
                yield from (values for _, values in clone)

    def _row_batches(self, epoch: int, ids: Ids) -> Iterator[dict[str, Any]]:
        """A batch of one is padded and mixed with no other, so any two loaders can agree."""
        with self._clone(threads=self._threads, **_ROW_OPTIONS) as clone:
            for batch in self._take_rows(clone, rows_of(ids, self._ids).tolist(), epoch):
                if not isinstance(batch, SampleError):
                    yield clone._present(batch)[1]

    def _ranks(self) -> Iterable[int]:
        """One rank's share would not show what the ranks lose or repeat between them."""
        options = self._options
        is_own = any(getattr(each.function, "is_sharded", False) for each in self._functions)
        is_alone = is_own or options.get("steps_per_epoch")
        return [options["rank"]] if is_alone else range(options["world_size"])

    def try_samples(self) -> int:
        if self._contract is not None:
            try:
                self._try_contract(self._contract)
            except ValueError as error:
                self._report_error(error)
                self._contract = None
                self._log.leave_out("The rest of the contract, as a loader refuses it at once.")
        count = 0
        if self._is_stream:
            self._log.note("A stream has no last or random sample to try first.")
        elif size := len(self._ids):
            drawn = np.random.default_rng(self._settings.seed).integers(size, size=_TRIED_SAMPLES)
            rows = dict.fromkeys([0, size - 1, *drawn.tolist()])
            count = self._read_rows(rows, 0, Bound(), None)
        count += self._run(0, 0, Bound(_TRIED_SAMPLES if self._is_stream else 1), None).attempted
        self._snapshot.restore()
        return count

    def _record(
        self, trace: _Trace, own_ids: Ids, values: dict[str, Any], moments: Moments | None
    ) -> None:
        ids, valid = (np.asarray(numbers_of(values[name])).reshape(-1) for name in ADDED_FIELDS)
        rows = len(ids)
        # A function of the batch may have cut the ids, and not the flags.
        valid = valid.astype(bool) if len(valid) == rows else np.ones(rows, bool)
        digests, whole, lengths = {}, {}, set()
        for name, value in values.items():
            array = numbers_of(value)
            if self._functions:  # without them, the engine's bytes are the same on any thread
                whole[name] = digest(value)
            items = value if isinstance(value, list) else array
            if name in ADDED_FIELDS or items is None or (array is not None and not array.ndim):
                continue
            lengths.add(len(items))
            if len(items) != rows:
                continue
            if is_target(name, self._settings.targets):
                each = digest_rows(array) if array is not None else digest_items(items)
                digests[name] = each[valid]
            if moments is not None and array is not None:
                moments.add(name, array if valid.all() else array[valid])
            elif moments is not None:
                for item in filter(lambda a: a is not None, map(numbers_of, items)):
                    moments.add(name, np.asarray(item)[None])
        if self._data._batch_functions:
            self._check_batch_functions(own_ids, ids[valid], rows, lengths)
        trace.add(int(valid.sum()), ids[valid], digests)
        trace.batches += [whole] if whole else []

    def _check_batch_functions(self, own_ids: Ids, ids: Ids, rows: int, lengths: set[int]) -> None:
        advice = "Choose rows with filter() before batch(). If this is meant, ignore the finding."
        for code, one, other in (("lost", own_ids, ids), ("duplicated", ids, own_ids)):
            if len(odd := one[surplus(one, other)]):
                verb = "drops" if code == "lost" else "repeats"
                self._log.find(code, f"a function of the batch {verb} samples", advice, odd)
        if len(lengths) == 1 and 1 < (length := min(lengths)) < rows:
            message = f"a function of the batch leaves {length} rows of {rows} in every field"
            self._log.find("lost", message, advice)

    def _run(self, epoch: int, threads: Any, bound: Bound, moments: Moments | None) -> _Trace:
        trace = _Trace("stream" if self._is_stream else "row")
        usage = trace.usage[-1] = growth.Usage()
        contract = self._contract
        if contract is not None:  # the clone skips bad samples, which "full" would refuse
            contract = Contract(contract.fields, samples=contract.samples)
        try:
            for rank in self._ranks():
                with self._clone(threads=threads, rank=rank, contract=contract) as clone:
                    clone.set_epoch(epoch)
                    for own_ids, values in clone:
                        failed = [self._add_failure(failure) for failure in clone.failures]
                        trace.failed_ids += [row for row in failed if row is not None]
                        trace.attempted += len(failed)
                        self._record(trace, own_ids, values, moments)
                        usage.add_own(len(own_ids))
                        if bound.is_met(trace.attempted) and trace.attempted != self.length:
                            _count_turned(clone, moments)
                            return trace
                    _count_turned(clone, moments)
            trace.is_whole = True
        except _FAILURES as error:
            self._report_error(error)
            trace.has_failed = True
            if contract is not None and self._log.has("contract"):
                self._contract = None
                self._log.leave_out("The contract, after its first breach.")
                return self._run(epoch, threads, bound, moments and moments.cleared())
        trace.may_lack = len(trace.failed_ids) + self._may_lack(trace)
        return trace

    def _why_partial(self) -> str | None:
        if self._draws_rows:
            return "the order draws by weight"
        if self._options.get("steps_per_epoch"):
            return "steps_per_epoch sets its length"
        try:
            self._try_contract(Contract(last_batch="keep"))
        except ValueError:
            return "what does not fill the last step is dropped"
        return None

    def _may_lack(self, trace: _Trace) -> float:
        if self._why_partial() is None:
            return 0
        if self.length is None or self._draws_rows or self._options.get("steps_per_epoch"):
            return math.inf
        return max(len(self._ids) - trace.attempted, 0)

    def _check_epoch(self, trace: _Trace) -> None:
        why, ids = self._why_partial(), trace.ids
        if not (self._draws_rows or self._options.get("steps_per_epoch")):
            advice = "Look at the indices given to select(). If it is meant, ignore this."
            check_repeats(ids, advice, self._log)
        if not trace.is_whole:
            return
        lost = np.setdiff1d(self._ids, np.concatenate([ids, np.array(trace.failed_ids, np.int64)]))
        advice = "Look at the functions that follow batch()."
        report_lost(lost, len(self._ids), why, advice, self._log)
        if self._is_stream and why is not None and not len(lost):
            self._log.note(f"An epoch may leave samples of the stream unread, as {why}.")

    def run_alone(self, bound: Bound, moments: Moments | None) -> Trace:
        generators = own_generators(self._process_roots) if self._process_roots else {}
        before = {name: state_of(each) for name, each in generators.items()}
        trace = self._run(0, 0, bound, moments)
        if moments is not None:
            self._check_epoch(trace)
            self._drawn_generators = [
                name for name, each in generators.items() if state_of(each) != before[name]
            ]
        return trace

    def scan_rest(self, first: _Trace, bound: Bound, moments: Moments) -> int:
        rest = np.flatnonzero(~np.isin(self._ids, [*first.ids, *first.failed_ids]))
        count = 0
        if len(rest) and (first.is_whole or first.has_failed):
            threads = 0 if self._process_roots else self._threads
            count = self._read_rows(rest.tolist(), threads, bound, moments)
        # Functions in processes start from their first state. Those on threads keep their state,
        # so that draws from a generator of their own, or a global one, show as a difference.
        self._process_snapshot.restore()
        self._log.note_unscanned(len(rest) - count)
        return count

    def run(self, epoch: int, bound: Bound) -> Trace:
        return self._run(epoch, self._threads, bound, None)

    def is_random(self, name: str, ids: Ids) -> bool:
        if self._random_targets is None:
            bound = Bound(64 * _TRIED_SAMPLES)
            with contextlib.closing(self):
                self._note_random_targets(self.run(0, bound), self.run(1, bound))
        return name in (self._random_targets or ())

    def _note_random_targets(self, first: Trace, second: Trace) -> None:
        self._random_targets = {n for n in first.names if len(differing(first, n, second))}

    def compare(self, first: _Trace, later: _Trace, epoch: int) -> None:
        if later.has_failed:
            return
        self._check_epoch(later)
        if first.is_whole and later.is_whole and not (first.may_lack or later.may_lack):
            for code, one, other in (("lost", first, later), ("duplicated", later, first)):
                if len(odd := one.ids[surplus(one.ids, other.ids)]):
                    message = f"beside the first epoch, this one has {counted(len(odd), 'sample')}"
                    how = "too few" if code == "lost" else "too many"
                    self._log.find(code, f"{message} {how}", "Did the data change meanwhile?", odd)
        if epoch:
            self._note_random_targets(first, later)
            return
        if self._log.has("lost", "duplicated") and first.count != later.count:
            return  # their batches cannot be alike
        advice = (
            "Make each function depend only on its sample. For random numbers, give it a parameter "
            "`rng`: those differ by sample and epoch, and repeat after a resume."
        )
        pairs = zip(first.batches, later.batches, strict=False)
        for name in sorted({n for one, other in pairs for n in one if one[n] != other.get(n)}):
            if self._drawn_generators:
                message = f"each worker process has a copy of {self._drawn_generators[0]}, so all "
                self._log.find("random-across-workers", message + "draw the same numbers", advice)
            elif name not in ADDED_FIELDS:
                is_a_target = name in first.names
                code = "targets-differ" if is_a_target else "content-differs"
                message = f"with workers, {name!r} is not as it is without, from the same seed"
                ids = differing(first, name, later) if is_a_target else ()
                self._log.find(code, message, advice, ids, about=name)
