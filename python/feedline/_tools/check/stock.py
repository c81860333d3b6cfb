"""A PyTorch dataset or loader under check. Workers belong to a clone of the user's loader."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torch.utils.data as stock

from feedline._base.format import counted
from feedline._base.values import size_of
from feedline._tools.check import growth, reading
from feedline._tools.check.compare import differing, repeated, rows_of
from feedline._tools.check.draws import NextDraws, shared_by_epochs, shared_by_workers
from feedline._tools.check.iterables import compare_iterables, has_same_samples
from feedline._tools.check.objects import Snapshot
from feedline._tools.check.pickling import can_pickle, check_pickling
from feedline._tools.check.recorder import Record, Recorder
from feedline._tools.check.report import Log, describe
from feedline._tools.check.samplers import SamplerRules
from feedline._tools.check.trace import Bound, Ids, Samples, Settings, Trace
from feedline._tools.check.values import Moments, digest, fields_of, has_rows, is_target, numbers_of
from feedline._workers.launch import default_context
from feedline.torch import DataLoader
from feedline.torch._samplers import chain_of, is_one_shot

_TRIED_SAMPLES = 8
_REREADS = 12
_BARE_BATCH_SIZE = 4
_BARE_WORKERS = 2
_MOST_UNSIZED_INDICES = 1_000_000

# A batch's indices, or None for those of an IterableDataset; and its samples.
_Read = tuple[list[Any] | None, list[Any]]


class _Trace(Trace):
    def __init__(self, id_kind: str | None) -> None:
        super().__init__(id_kind)
        self.next_draws: dict[int, list[NextDraws]] = {}
        self.sizes: set[int] = set()
        self.order: Ids | None = None  # the rows that the sampler chose
        self.is_whole_order = False

    @property
    def draws(self) -> bool:
        return any(any(next_draws) for next_draws in self.next_draws.values())


class TorchSubject:
    def __init__(self, target: Any, settings: Settings, log: Log) -> None:
        self._is_bare = not isinstance(target, stock.DataLoader)
        if self._is_bare:
            target = stock.DataLoader(target, _BARE_BATCH_SIZE, num_workers=0)
        self._loader, self._dataset = target, target.dataset
        self._settings, self._log = settings, log
        self._is_iterable = isinstance(self._dataset, stock.IterableDataset)
        self._is_batched = target.batch_sampler is not None
        self._sampler = target.batch_sampler if self._is_batched else target.sampler
        self.length = size_of(self._dataset)
        own_workers = _BARE_WORKERS if self._is_bare else target.num_workers
        self.workers: int = own_workers if settings.workers is None else settings.workers
        self._roots = {
            "dataset": self._dataset,
            "collate_fn": target.collate_fn,
            "worker_init_fn": target.worker_init_fn,
        }
        self._snapshot = Snapshot(self._roots | {"": self._sampler, ".": target.generator})
        has_rows = self.length is not None and not self._is_iterable
        self._ids = reading.source_ids(self._dataset) if has_rows else None
        self.row_ids = None if settings.id_field or not self._is_batched else self._ids
        self.classes = reading.classes_of(self._dataset)
        self.is_raw = False
        self._rules = SamplerRules(self._sampler, self.length or 0)
        self._bad: set[Any] = set()
        self._batches: list[Any] = []  # the clone's sampler
        self._clone: Any = None
        self.stream: Iterator[Any] = iter(())  # where the recorder looks, as in a fetcher
        self._earlier: _Trace | None = None
        # Any collate_fn of the check's would keep such a loader off the engine.
        self._is_native = isinstance(target, DataLoader) and not target._find_obstacle()

        self._class: Any = DataLoader if isinstance(target, DataLoader) else stock.DataLoader
        kind = "an iterable" if self._is_iterable else "a map-style"
        name = "feedline.torch.DataLoader" if self._class is DataLoader else "PyTorch DataLoader"
        whole = f"{type(self._dataset).__name__}, {kind} dataset"
        whole += "" if self.length is None else f" of {counted(self.length, 'sample')}"
        log.report.subject = whole if self._is_bare else f"A {name} over {whole}"
        if type(target) is not self._class:
            log.leave_out(f"The methods of {type(target).__name__}: its base class stood in.")

    def close(self) -> None:
        if (iterator := getattr(self._clone, "_iterator", None)) is not None:
            iterator._shutdown_workers()
        self._clone = None
        self._snapshot.restore()

    def check_pickling(self) -> None:
        if self.workers:
            check_pickling(self._roots, self._log)

    def _row(self, index: Any) -> int | None:
        if self._ids is None or not isinstance(index, int) or abs(index + 0.5) > len(self._ids):
            return None
        return int(self._ids[index])

    def _rows(self, indices: Iterable[Any]) -> list[int]:
        """An index that is no row, such as a key or a list, is known by its digest."""
        rows = ((index, self._row(index)) for index in indices)
        return [-1 - (digest(index) >> 1) if row is None else row for index, row in rows]

    def _new_trace(self) -> _Trace:
        return _Trace("row" if self._settings.id_field or not self._is_iterable else None)

    def _begin(self, epoch: int, bound: Bound, trace: _Trace) -> list[list[Any]]:
        """Names the epoch, as a training loop would, and draws the indices of its batches."""
        for each in (self._dataset, *chain_of(self._sampler)):
            if callable(getattr(each, "set_epoch", None)):
                each.set_epoch(epoch)
                self._log.note(
                    f"The check calls {type(each).__name__}.set_epoch. Your loop must too."
                )
        if self._is_iterable:
            return []
        if is_one_shot(self._sampler):
            self._log.leave_out(
                "The sampler, an iterator that would be used up. Rows came in turn."
            )
            size = self._loader.batch_size or 1
            chosen: Any = stock.BatchSampler(range(self.length or 0), size, drop_last=False)
        else:
            chosen = self._sampler if self._is_batched else ([index] for index in self._sampler)
        # The whole order is cheap, and shows what is lost even if not all of it is read.
        most = max(_MOST_UNSIZED_INDICES, 4 * (self.length or 0))
        batches, count = [], 0
        for batch in chosen:
            batches.append([_plain(index) for index in batch])
            count += len(batches[-1])
            if count > most or (count > (self.length or 0) and bound.is_met(count)):
                break
        else:
            trace.is_whole_order = True
        trace.order = np.array(self._rows(itertools.chain(*batches)), np.int64)
        trace.may_lack = self._rules.may_lack
        return batches

    def _read(self, indices: list[Any], trace: Trace) -> _Read:
        """Lists the samples that fail, and goes on without them."""
        if self._is_batched and getattr(self._dataset, "__getitems__", None):
            try:
                samples = self._dataset.__getitems__(indices)
                if not isinstance(samples, list) or all(each is not None for each in samples):
                    return indices, samples
            except Exception:
                pass  # one at a time, to find which
        kept, samples = [], []
        for index in indices:
            try:
                sample, error = self._read_one(index), None
            except Exception as caught:
                if reading.is_out_of_descriptors(caught):
                    raise
                sample, error = None, caught
            if sample is None:
                self._log.add_unreadable(
                    reading.blame(self._dataset, index, self._row(index), error)
                )
                self._bad.update(self._rows([index]))
                trace.attempted += 1
            else:
                kept.append(index)
                samples.append(sample)
        return kept, samples

    def _read_one(self, index: Any) -> Any:
        if self._is_batched and getattr(self._dataset, "__getitems__", None):
            return self._dataset.__getitems__([index])[0]
        return self._dataset[index]

    def _reads(self, batches: list[list[Any]], trace: Trace) -> Iterator[_Read]:
        if not self._is_iterable:
            yield from (self._read(batch, trace) for batch in batches)
            return
        self.stream = iter(self._dataset)
        while batch := list(itertools.islice(self.stream, self._loader.batch_size or 1)):
            yield None, batch

    def _inspect(self, read: _Read, position: int, moments: Moments | None) -> None:
        """Inspects the samples before collate_fn may change them."""
        contract = self._settings.contract
        for place, sample in enumerate(read[1] if _is_listed(read[1]) else ()):
            fields = fields_of(sample)
            for name, value in fields.items() if moments else ():
                if moments and (array := numbers_of(value)) is not None:
                    moments.add(name, array[None])
            if contract and (breach := reading.breach_of(contract, fields)):
                row = self._row(read[0][place]) if read[0] else None
                where = f"sample {position + place} of the pass: " if row is None else ""
                advice = "Mend the sample or the code that makes it, or else the contract."
                self._log.find("contract", where + breach, advice, [] if row is None else [row])

    def _add(self, trace: _Trace, record: Record, indices: list[Any] | None) -> None:
        ids = None if indices is None else self._rows(indices)
        if record.failure is not None:
            reason, odd = record.failure
            self._log.find(
                "collate",
                f"collate_fn fails with {reason}",
                "Give all samples the same fields, types and shapes, or pad them in a collate_fn.",
                [ids[odd]] if ids and odd is not None and ids[odd] >= 0 else [],
            )
        if ids is not None and len(ids) != record.count:
            message = f"__getitems__ gave {counted(record.count, 'sample')} for {len(ids)} indices"
            code = "lost" if record.count < len(ids) else "duplicated"
            self._log.find(code, message, "Return one sample for each index.", ids)
            trace.attempted += len(ids)
            return
        if self._settings.id_field and record.count:
            if record.ids is None:
                raise _NoIdError(f"the samples have no field {self._settings.id_field!r}, the id")
            ids, trace.id_kind = record.ids, "row" if record.has_number_ids else "key"
        trace.add(record.count, ids, record.digests, record.worker)
        trace.sizes.add(record.count)
        trace.usage.setdefault(record.worker, growth.Usage()).add(record.count, record.usage)
        if record.next_draws is not None:
            trace.next_draws.setdefault(record.worker, []).append(record.next_draws)

    def _run_here(
        self,
        batches: list[list[Any]],
        trace: _Trace,
        bound: Bound,
        moments: Moments | None,
        collates: bool = True,
    ) -> Any:
        """The result is the last batch."""
        recorder = Recorder(self._loader, collates and not self._is_bare, self._settings)
        if self._log.step not in ("samples", "scan"):
            recorder.watch(self._dataset)
        trace.usage[-1], batch = growth.Usage(), None
        try:
            for read in self._reads(batches, trace):
                self._inspect(read, trace.count, moments)
                if read[1] or not _is_listed(read[1]):
                    record, batch = recorder(read[1] if self._is_batched else read[1][0])
                    self._add(trace, record, read[0] if _is_listed(read[1]) else None)
                if bound.is_met(trace.attempted) and not _is_done(trace, batches):
                    return batch
        except _NoIdError:
            raise
        except Exception as error:
            trace.has_failed = True
            if reading.is_out_of_descriptors(error):
                message = f"the descriptors ran out after {counted(trace.count, 'sample')}"
                self._log.find(growth.DESCRIPTORS, message, growth.ADVICE[growth.DESCRIPTORS])
            else:
                self._log.add_unreadable(reading.blame(self._dataset, None, None, error))
        trace.is_whole = not trace.has_failed and (self._is_iterable or trace.is_whole_order)
        return batch

    def try_samples(self) -> int:
        trace, size = self._new_trace(), self._loader.batch_size or 1
        if self._is_iterable:
            batches = self._begin(0, Bound(), trace)
            self._log.note("An IterableDataset has no last or random sample to try first.")
        else:
            order = self._begin(0, Bound(_TRIED_SAMPLES), trace)
            drawn = np.random.default_rng(self._settings.seed).permutation(len(order))
            batches = [order[place] for place in drawn[: -(-_TRIED_SAMPLES // size)]]
            if self.length and (not order or all(isinstance(index, int) for index in order[0])):
                batches = [[0], [self.length - 1], *batches]
        bound = Bound(max(_TRIED_SAMPLES, size) if self._is_iterable else math.inf)
        batch = self._run_here(batches, trace, bound, None)
        if batch is not None:
            self._try_transfer(batch)
        self._snapshot.restore()
        return trace.attempted

    def _try_transfer(self, batch: Any) -> None:
        advice = "Make batches of tensors, arrays, numbers and strings, in dicts, tuples and lists."
        if self.workers and not can_pickle(batch):
            self._log.find(
                "transfer", "a batch cannot be pickled, so no worker can send it", advice
            )
        device = getattr(self._loader, "_device", None)
        if device is None and not (self._loader.pin_memory and torch.accelerator.is_available()):
            return
        options = {"pin_memory": self._loader.pin_memory, "collate_fn": operator.itemgetter(0)}
        options |= {} if device is None else {"device": device}
        try:
            list(self._class([batch], **options))
        except Exception as error:
            message = f"a batch cannot be pinned or sent: {describe(error)}"
            self._log.find("transfer", message, advice)

    def run_alone(self, bound: Bound, moments: Moments | None) -> Trace:
        trace = self._new_trace()
        if moments is not None:
            self._batches[:] = self._begin(0, bound, trace)
        self._run_here(self._batches, trace, bound, moments)
        if moments is not None:
            self._earlier = trace
            self._check_alone(trace)
        return trace

    def _check_alone(self, trace: _Trace) -> None:
        log = self._log
        self._check_order(trace)
        must_differ = self._settings.id_field and not self._rules.may_repeat
        if must_differ and len(twice := repeated(trace.ids)):
            message = f"an epoch has {counted(len(twice), 'id')} more than once"
            advice = f"Find why the dataset repeats a value of {self._settings.id_field!r}."
            log.find("duplicated", message, advice, twice if trace.id_kind == "row" else ())
        size = self.length
        if self._is_iterable and trace.is_whole:
            # Its length may count the samples of all ranks.
            if size is not None and size != trace.count and not torch.distributed.is_initialized():
                log.find(
                    "lost" if trace.count < size else "duplicated",
                    f"len() promises {counted(size, 'sample')}, and an epoch has {trace.count:,}",
                    "Make __iter__ and __len__ agree.",
                )
            size = trace.count
        elif self._is_iterable:
            size = None
        contract = self._settings.contract
        if contract is None:
            return
        if trace.order is not None and self._rules.may_repeat and self._rules.ranks == 1:
            size = size_of(chain_of(self._sampler)[-1])
        if contract.samples is not None and size is None:
            log.leave_out("The contract's number of samples, as the epoch's end was not seen.")
        elif contract.samples not in (None, size):
            message = f"the contract is broken: expected {contract.samples} samples, found {size}"
            log.find("contract", message, "Look for missing or added data.", about="samples")
        if contract.last_batch != "any":
            self._check_last_batch(trace, contract.last_batch)

    def _check_last_batch(self, trace: _Trace, rule: str) -> None:
        if self._is_bare:
            self._log.leave_out("The contract's last batch, as a dataset has no batches.")
            return
        drop_last = self._loader.drop_last
        sizes = trace.sizes if self._is_iterable else {len(batch) for batch in self._batches}
        full = self._loader.batch_size or getattr(self._sampler, "batch_size", None)
        is_short = any(size != (full or max(sizes)) for size in sizes)
        if self._is_iterable:
            is_dropped, is_short = is_short and drop_last, is_short and not drop_last
        else:
            inner = chain_of(self._sampler)[-1]
            is_dropped = trace.is_whole_order and sum(map(len, self._batches)) < (
                (size_of(inner) or 0) if inner is not self._sampler else self.length or 0
            )
            if isinstance(inner, stock.DistributedSampler):
                is_dropped |= inner.total_size < (self.length or 0)
        if is_short if rule == "full" else is_dropped:
            expected, found = ("full batches", "a short one")
            if rule == "keep":
                expected, found = "all samples to be kept", "some dropped"
            message = f"the contract is broken: expected {expected}, found {found}"
            self._log.find("contract", message, f"Pass drop_last={rule == 'full'}.", about="last")

    def _check_order(self, trace: _Trace) -> None:
        if trace.order is None or self._ids is None:
            return
        if (trace.order >= 0).all():
            self._rules.check(trace.order, self._ids, trace.is_whole_order, self._log)
        else:
            self._log.leave_out("Lost and repeated indices, as the sampler's are not all rows.")

    def scan_rest(self, first: _Trace, bound: Bound, moments: Moments) -> int:
        count = 0
        if first.order is not None and self._ids is not None and (first.order >= 0).all():
            rest = np.flatnonzero(~np.isin(self._ids, first.order[: first.attempted]))
            if first.is_whole and len(rest) and not bound.is_met(0):
                trace = self._new_trace()
                self._run_here(rest[:, None].tolist(), trace, bound, moments, collates=False)
                count = trace.attempted
            self._log.note_unscanned(len(rest) - count)
        if self.workers:
            self._snapshot.restore()
        return count

    def _make_clone(self) -> Any:
        loader, recorder = self._loader, Recorder(self._loader, not self._is_bare, self._settings)
        options: dict[str, Any] = {"generator": loader.generator, "pin_memory": loader.pin_memory}
        if self._is_iterable:
            options["batch_size"] = loader.batch_size
        elif self._is_batched:
            options["batch_sampler"] = self._batches
        else:
            options |= {"batch_size": None, "sampler": self._batches}
        if not self._is_native:
            options |= {"collate_fn": recorder, "worker_init_fn": recorder.start_worker}
        if self.workers:
            names = ("timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers")
            options |= {name: getattr(loader, name) for name in names}
        if self._class is DataLoader:
            options |= {"device": loader._device, "offload": loader._offload}
        return self._class(self._dataset, num_workers=self.workers, **options)

    def _record_of(self, delivered: Any) -> Record:
        if not self._is_native:
            record: Record = delivered[0]
            return record
        columns = {name: numbers_of(value) for name, value in fields_of(delivered).items()}
        arrays = {name: array for name, array in columns.items() if array is not None}
        samples = [
            dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)
        ]
        return Record(samples, self._settings.targets, self._settings.id_field)

    def run(self, epoch: int, bound: Bound) -> Trace:
        trace = self._new_trace()
        batches = self._begin(epoch, bound, trace)
        if not self.workers and not self._is_native:
            self._run_here(batches, trace, bound, None)
            return trace
        method = (self._loader.multiprocessing_context or default_context()).get_start_method()
        if self._log.has("transfer") or (self._log.has("unpicklable") and method != "fork"):
            trace.has_failed = True
            return trace
        if self._bad:
            count = sum(map(len, batches))
            rows = (zip(batch, self._rows(batch), strict=True) for batch in batches)
            kept = ([index for index, row in pairs if row not in self._bad] for pairs in rows)
            batches = [batch for batch in kept if batch]
            trace.may_lack += count - sum(map(len, batches))
        self._batches[:] = batches if self._is_batched else [batch[0] for batch in batches]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create|Length of Iterable")
            self._clone = self._make_clone() if self._clone is None else self._clone
            self._run_clone(batches, trace, bound)
        return trace

    def _run_clone(self, batches: list[list[Any]], trace: _Trace, bound: Bound) -> None:
        iterator, indices = None, iter(batches)
        try:
            iterator = iter(self._clone)
            for delivered in iterator:
                self._add(trace, self._record_of(delivered), next(indices, None))
                if bound.is_met(trace.attempted) and not _is_done(trace, batches):
                    return
            trace.is_whole = self._is_iterable or trace.is_whole_order
        except _NoIdError:
            raise
        except Exception as error:
            trace.has_failed = True
            # A worker's traceback comes as text, whose last place is all that may be shown.
            places = re.findall(r'^  File "(.+\.py)", line (\d+), in (\w+)$', str(error), re.M)
            own = [place for place in places if "-packages" not in place[0]] or places
            where = " in {2}, {0}:{1}".format(*own[-1]) if own else ""
            self._log.find(
                "workers-fail",
                f"with {counted(self.workers, 'worker')}, the loader fails with "
                f"{type(error).__name__}{where}, after {counted(trace.count, 'sample')}",
                "Look at worker_init_fn, and for a file, connection or CUDA context that workers "
                "inherit: open it in each worker. Iterate over the loader for the whole error.",
            )
        finally:
            if iterator is not None and not self._clone.persistent_workers:
                getattr(iterator, "_shutdown_workers", lambda: None)()

    def samples(self, epoch: int, ids: Ids | None) -> Samples:
        """Each is collated alone, and so is padded and mixed with no other."""
        trace, id_field = self._new_trace(), self._settings.id_field
        batches = self._begin(epoch, Bound() if ids is None else Bound(0), trace)
        if ids is not None and self._ids is not None:
            batches = rows_of(ids, self._ids)[:, None].tolist()
        with reading.one_thread(), contextlib.suppress(Exception):  # reported by earlier passes
            if self._is_native and ids is not None:
                loader = DataLoader(self._dataset, batch_sampler=batches, num_workers=self.workers)
                yield from zip(ids.tolist(), map(_only_sample, loader), strict=True)
                return
            for indices, samples in self._reads(batches, trace):
                for place, sample in enumerate(samples if _is_listed(samples) else ()):
                    id = self._rows(indices)[place] if indices else 0
                    if id_field:
                        id = (Record([fields_of(sample)], (), id_field).ids or [0])[0]
                    yield id, self._collate_alone(sample)

    def _collate_alone(self, sample: Any) -> dict[str, Any]:
        collate = self._loader.collate_fn
        if self._is_batched and collate is not stock.default_collate:
            try:
                batch = collate([sample])
                if not (_is_listed(batch) and len(batch) == 1 and batch[0] is sample):
                    return _only_sample(batch)
            except Exception:
                self._log.leave_out("collate_fn in the comparison, as it fails on a batch of one.")
        return fields_of(sample)

    def is_random(self, name: str, ids: Ids) -> bool:
        if self._is_iterable or self._ids is None or self._settings.id_field or not len(ids):
            return self._earlier is None or self._earlier.draws
        snapshot = Snapshot(self._roots)
        try:
            for index in np.flatnonzero(np.isin(self._ids, ids[:_TRIED_SAMPLES])).tolist():
                reads = (fields_of(self._read_one(index)).get(name) for _ in range(_REREADS))
                if len({digest(value) for value in reads}) > 1:
                    return True
            return bool((ids < 0).any()) and self._earlier is not None and self._earlier.draws
        except Exception:
            return False
        finally:
            snapshot.restore()

    def compare(self, first: _Trace, later: _Trace, epoch: int) -> None:
        if later.has_failed:
            return
        if self._is_iterable:
            compare_iterables(first, later, self.workers, first.draws or later.draws, self._log)
        else:
            self._check_order(later)
        if first.id_kind:
            self._compare_fields(first, later, epoch)
        if epoch and first.order is not None and later.order is not None:
            self._rules.check_new_order(first.order, later.order, self._log)
        # Where draws change only the order, workers must agree on them to share the samples out.
        only_orders = self._is_iterable and has_same_samples(first, later)
        if not epoch and not only_orders and not self._log.has("not-sharded"):
            self._compare_workers(later)
        if epoch and self._earlier is not None:
            self._compare_epochs(self._earlier, later)
        self._earlier = later if not epoch else self._earlier

    def _compare_fields(self, first: _Trace, later: _Trace, epoch: int) -> None:
        for name in first.names:
            is_a_target = is_target(name, self._settings.targets)
            is_comparable = not (epoch or self._is_native or first.draws or later.draws)
            if not (is_a_target or is_comparable) or not len(ids := differing(first, name, later)):
                continue
            # Draws that are seeded by the epoch and the index repeat when a sample is read again.
            follows_epoch = epoch and hasattr(self._dataset, "set_epoch")
            if follows_epoch or self.is_random(name, ids):
                if is_a_target:
                    self._log.leave_out(f"The values of the target {name!r}, as they are random.")
                continue
            self._log.find(
                "targets-differ" if is_a_target else "content-differs",
                f"{name!r} is not as in the first epoch with no workers, in "
                f"{counted(len(ids), 'sample')}",
                "Make a sample depend on its index alone. Look for a file position or a connection "
                "that workers share, and for data that is changed in place.",
                ids if first.id_kind == "row" else (),
                about=name,
            )

    def _compare_workers(self, trace: _Trace) -> None:
        for one, other in itertools.combinations(sorted(trace.next_draws), 2):
            if name := shared_by_workers(trace.next_draws[one], trace.next_draws[other]):
                self._log.find(
                    "random-across-workers",
                    f"workers {one} and {other} draw the same random numbers, from {name}",
                    "Seed it in each worker from torch.initial_seed(), which differs by worker and "
                    "epoch. PyTorch does that for the global generators, unless you seed them.",
                )
                return

    def _compare_epochs(self, earlier: _Trace, later: _Trace) -> None:
        for worker, next_draws in later.next_draws.items():
            if name := shared_by_epochs(earlier.next_draws.get(worker, []), next_draws):
                self._log.find(
                    "random-across-epochs",
                    f"the second epoch draws the same random numbers as the first, from {name}",
                    "Seed it from torch.initial_seed() in each worker, or from the epoch: workers "
                    "start from a new copy each time. For fixed validation draws, ignore this.",
                )
                return


class _NoIdError(ValueError):
    pass


def _plain(index: Any) -> Any:
    is_number = isinstance(index, np.integer) or (torch.is_tensor(index) and index.ndim == 0)
    return int(index) if is_number else index


def _is_listed(samples: Any) -> bool:
    return isinstance(samples, list | tuple)


def _only_sample(batch: Any) -> dict[str, Any]:
    fields = fields_of(batch)
    return fields_of(
        {name: each[0] if has_rows(each, 1) else each for name, each in fields.items()}
    )


def _is_done(trace: _Trace, batches: list[list[Any]]) -> bool:
    """Whether the whole order was read, so that meeting the bound left nothing out."""
    return trace.order is not None and bool(batches) and trace.attempted >= len(trace.order)
