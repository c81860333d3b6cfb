"""Takes the measurements: the loader alone, the step alone, both, and then what explains them."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from feedline import _core
from feedline._base.errors import SampleError
from feedline._base.format import counted
from feedline._loading.loader import Loader
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.tree import walk
from feedline._tools.doctor import gpu, machine, storage
from feedline._tools.doctor.figures import CONSUMER, PHASES, Measurements, Run, Span
from feedline._tools.doctor.opening import open_subject
from feedline._tools.doctor.outside import Profile
from feedline._tools.doctor.report import DoctorReport
from feedline._tools.doctor.subjects import Subject, charge_engine, disk_read_bytes

if TYPE_CHECKING:
    from feedline._tools.doctor.torch_subject import TorchSubject

Step = Callable[[Any], object]

# Shares of max_seconds.
_FIRST, _LATER, _STEP, _TOGETHER, _PROFILE, _PROBE = 0.25, 0.15, 0.1, 0.25, 0.1, 0.15
_ENOUGH_BATCHES = 32  # short epochs are repeated up to this, or to so many passes
_MOST_PASSES = 4
_FEWEST_BATCHES = 2  # whatever the time
_WARM_UP_STEPS = 3
_ENOUGH_STEPS, _ENOUGH_STEP_SECONDS = 20, 1.0
_MOST_TRACED_BATCHES = 5000  # of a phase
_PROFILED_ROWS = 32


def _fresh(batch: Any) -> Any:
    """The same arrays in a new container, as a step may pop its labels."""
    return batch.copy() if type(batch) in (dict, list) else batch


class _Examination:
    def __init__(self, subject: Subject, seconds: float, tell: Callable[[str], None]) -> None:
        self._subject, self._seconds, self._tell = subject, seconds, tell
        self.spans = subject.spans
        self._first: Run | None = None
        self._batch: Any = None  # the first
        # How long the device works on after a step has returned. The host can queue a thousand
        # steps ahead of it, so the host's clock alone would miss every deadline.
        self._queued_ns = 0

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        self._tell(name)
        start = time.monotonic_ns()
        yield
        self.spans.append(Span(PHASES, name, start, time.monotonic_ns()))

    def _run_pass(self, run: Run, step: Step | None, deadline_ns: int) -> None:
        # If the first pass was cut short, later ones repeat its batches, as only those are cached.
        first = self._first
        again = first is not None and not first.is_whole
        most = first.batches if first and again else math.inf
        count, result, is_whole = 0, None, False
        start = asked = time.monotonic_ns()
        with contextlib.closing(self._subject.batches(again)) as batches:  # type: ignore[type-var]
            for batch, samples in batches:
                given = done = time.monotonic_ns()
                if count == 0:
                    run.first_batch_seconds += (given - start) / 1e9
                    self._batch = batch if self._batch is None else self._batch
                if step:
                    result = step(batch)
                    done = time.monotonic_ns()
                if run.batches + count < _MOST_TRACED_BATCHES:
                    self.spans.append(Span(CONSUMER, "wait", asked, given))
                    self.spans += [Span(CONSUMER, "step", given, done)] if step else []
                count += 1
                run.samples += samples
                run.wait_seconds += (given - asked) / 1e9
                asked = done
                ends = max(done, start + count * self._queued_ns) if step else done
                is_over = count >= most or (ends > deadline_ns and count >= _FEWEST_BATCHES)
                if is_over and count != self._subject.steps:
                    break
            else:
                is_whole = True
                ending = (time.monotonic_ns() - asked) / 1e9
                run.wait_seconds += ending
                run.ending_seconds += ending
        if step:
            gpu.synchronize(result)
        run.seconds += (time.monotonic_ns() - start) / 1e9
        if not count:
            which = "no batches" if first is None else "batches in its first epoch only"
            raise ValueError(f"the loader gives {which}, so there is nothing to measure")
        run.batches += count
        run.passes += 1
        run.is_whole &= is_whole
        self._subject.finish_pass()

    def _run(self, name: str, share: float, step: Step | None = None) -> Run:
        run, disk_bytes, downloaded_bytes = Run(), disk_read_bytes(), _core.cache_traffic()[0]
        deadline_ns = time.monotonic_ns() + round(share * self._seconds * 1e9)
        with self._phase(name):
            self._run_pass(run, step, deadline_ns)
            while (
                self._first
                and run.is_whole
                and run.batches < _ENOUGH_BATCHES
                and run.passes < _MOST_PASSES
                and time.monotonic_ns() + run.seconds / run.passes * 1e9 < deadline_ns
            ):
                self._run_pass(run, step, deadline_ns)
        run.first_batch_seconds /= run.passes
        run.ending_seconds /= run.passes
        run.downloaded_bytes = _core.cache_traffic()[0] - downloaded_bytes
        run.disk_read_bytes = disk_read_bytes() - disk_bytes
        counts = self._subject.take()
        if self._subject.data is not None:
            charge_engine(run, counts, self._subject)
        return run

    def _time_step(self, step: Step) -> float:
        """Like the training loop, it does not wait for the device between steps."""
        seconds = _STEP * self._seconds
        with self._phase("warming the step up"):
            deadline = time.monotonic() + seconds / 2
            for _ in range(_WARM_UP_STEPS):
                result = step(_fresh(self._batch))
                returned = time.monotonic_ns()
                gpu.synchronize(result)
                self._queued_ns = time.monotonic_ns() - returned
                if time.monotonic() > deadline:
                    break
        with self._phase("step alone"):
            count, start = 0, time.monotonic_ns()
            now = start
            while count < _FEWEST_BATCHES or (
                (elapsed := max(now - start, count * self._queued_ns) / 1e9) < seconds / 2
                and (count < _ENOUGH_STEPS or elapsed < _ENOUGH_STEP_SECONDS)
            ):
                result = step(_fresh(self._batch))
                count, before, now = count + 1, now, time.monotonic_ns()
                if count <= _MOST_TRACED_BATCHES:
                    self.spans.append(Span(CONSUMER, "step", before, now))
            gpu.synchronize(result)
            return (time.monotonic_ns() - start) / 1e9 / count

    def _add_step(self, found: Measurements, step: Step) -> None:
        with gpu.keeping_random_state(), gpu.UsageSampler() as watcher:
            found.step_seconds = self._time_step(step)
            alone = self.spans[-1]
            found.together = self._run("loader and step", _TOGETHER, step)
            found.gpu = watcher.result(alone[2:], self.spans[-1][2:])
        found.copy_seconds = gpu.copy_seconds(self._batch)

    def _profile_functions(self, data: Dataset) -> Profile:
        """The engine counts all Python functions as one, so a few samples are made here."""
        profile, deadline = Profile(), time.monotonic() + _PROFILE * self._seconds
        with Loader(data, threads=0, world_size=1) as loader, contextlib.suppress(SampleError):
            if data._is_stream or data._batch_functions:
                profile.samples = max(data._batch_size, 1)
                with profile:
                    loader.peek()
                return profile
            while profile.samples < min(len(data), _PROFILED_ROWS):
                profile.samples += 1
                with profile:
                    loader.replay(0, profile.samples - 1)
                if time.monotonic() > deadline:
                    break
        return profile

    def _look_into_engine(self, found: Measurements) -> Callable[[float], storage.Places]:
        data = self._subject.data
        assert data is not None
        found.is_stream = data._is_stream
        functions = data._all_functions
        found.settings["decodes_images"] = any(n.name == "decode_image" for n in walk(data._node))
        found.settings["functions"] = [each.name for each in functions]
        found.settings["has_thread_steps"] = any(f.place == "Python" for f in data._functions)
        seconds = found.later.stage_seconds_per_batch
        if functions and seconds["python"] > sum(seconds.values()) / 5:
            with self._phase("timing Python functions"):
                found.python_seconds = self._profile_functions(data).slowest_functions()
        sample_bytes = found.first.read_bytes / max(found.first.samples, 1)
        return lambda deadline: storage.places_of_dataset(data, sample_bytes, deadline)

    def _look_from_outside(
        self, found: Measurements, subject: TorchSubject
    ) -> Callable[[float], storage.Places]:
        found.is_stream = subject.is_iterable
        seconds = _PROFILE * self._seconds / 2
        try:
            with self._phase("timing the dataset's stages"):
                indices = subject.choose_indices()
                fresh, again = subject.profile(indices, seconds), subject.profile(indices, seconds)
        except Exception as error:
            # It may rely on worker_init_fn or get_worker_info(). The passes have worked.
            found.not_seen.append(
                f"The dataset's stages, as it fails outside a worker: {type(error).__name__}."
            )
            return lambda _: storage.Places([], None)
        for run, profile in ((found.first, fresh), (found.later, again), (found.together, again)):
            if run:
                subject.charge(run, profile, self._batch)
        found.python_seconds = again.slowest_functions()
        found.settings["reads_images"] = fresh.reads_images
        found.settings["suits_workers"] = fresh.asks_for_worker or not subject.is_iterable
        return lambda deadline: storage.places_of_files(
            fresh.files, fresh.samples, subject.rows, deadline
        )

    def _probe(self, found: Measurements, locate: Callable[[float], storage.Places]) -> None:
        seconds = _PROBE * self._seconds
        why = "no file or object was seen to be read for a sample"
        try:
            extents, found.working_set_bytes = locate(time.monotonic() + seconds / 4)
            if extents:
                why = "no read ended in time"
                with self._phase("probing the storage"):
                    found.storage = storage.measure(extents, seconds)
        except (OSError, ValueError, RuntimeError) as error:
            why = f"a read failed: {error}"
        if found.storage is None:
            found.not_seen.append(f"The storage's own speed, as {why}.")
        elif found.storage.is_remote:
            found.cache_bytes = storage.largest_tier_bytes()
        elif not found.storage.is_past_cache:
            found.not_seen.append("The disk itself: its file system refuses direct reads.")

    def measure(self, step: Step | None) -> Measurements:
        subject = self._subject
        before = machine.read()
        first = self._first = self._run("first epoch", _FIRST)
        found = Measurements(subject.description, "loader", first, self._run("later epoch", _LATER))
        found.steps_per_epoch = first.batches if first.is_whole else subject.steps
        found.cores, found.memory_bytes = _core.machine_share()[0], storage.memory_bytes()
        sizes = (len(a) if isinstance(a, bytes) else a.nbytes for a in gpu.arrays_of(self._batch))
        found.batch_bytes = int(sum(sizes))
        if not first.is_whole:
            of = f" of {subject.steps:,}" if subject.steps else ""
            found.not_seen.append(
                f"A whole epoch: time ran out after {counted(first.batches, 'batch', 'batches')}"
                f"{of}. The same ones, now cached, stood in for a later epoch. Slow samples "
                "further on, and the change of epoch, went unseen."
            )
        if step:
            self._add_step(found, step)
        else:
            found.not_seen.append("The loader's share of the step time, as no step was given.")
        found.machine = machine.since(before)
        if found.machine and found.machine.is_busy:
            found.not_seen.append(
                "The loader on a quiet machine. A wait for a core counts towards the stage that it "
                "holds up, most of all a Python function."
            )
        found.workers = subject.threads
        subject.describe_settings(found)
        subject.stop_workers()
        if subject.data is not None:
            self._probe(found, self._look_into_engine(found))
        else:
            self._probe(found, self._look_from_outside(found, cast("TorchSubject", subject)))
        return found


def examine(
    loader: Any, step: Step | None, max_seconds: float, tell: Callable[[str], None]
) -> DoctorReport:
    """`tell` gets the name of each phase as it begins."""
    if step is not None and not callable(step):
        raise TypeError(f"step must be a function of a batch, not {type(step).__name__}")
    if not 0 < max_seconds < math.inf:
        raise ValueError(f"max_seconds must be more than 0 and finite, not {max_seconds}")
    with contextlib.closing(open_subject(loader, traces=True)) as subject:
        examination = _Examination(subject, max_seconds, tell)
        return DoctorReport(examination.measure(step), examination.spans)


def doctor(loader: Any, step: Step | None = None, *, max_seconds: float = 60) -> DoctorReport:
    """Finds whether training waits for `loader`, why, and what to do about it.

    `loader` is a loader or a dataset, Feedline's or PyTorch's. A dataset without batches gets
    batches of 64. The doctor reads from a copy, so the loader's position stays as it is, and so do
    the random generators.

    `step(batch)` is your training step. **It is really run, many times, so it trains the model**:
    give it a copy, or load a checkpoint afterwards. It must accept the same batch again and again.
    Its time includes waiting for PyTorch's CUDA or MPS, or for the JAX arrays that it returns.
    Without a step, the report says what limits the loader's own rate.

    It takes about `max_seconds` at the most, but each pass reads at least two batches. If the first
    epoch is cut short, the same batches stand in for a later epoch. The report says what was not
    seen, and whether other processes, a hypervisor or a CPU quota took a tenth of the cores.
    """
    return examine(loader, step, max_seconds, lambda _: None)
