"""From the measurements to a share and a cause. It depends on nothing else."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from feedline._base.format import counted, format_bytes, format_seconds
from feedline._tools.doctor.figures import STAGES, WORTHWHILE_GAIN, Measurements, Run, Storage

CAUSES = {
    "storage-latency": "storage latency",
    "request-rate": "the storage's request rate",
    "bandwidth": "the storage's bandwidth",
    "cold-cache": "a cold cache",
    "decoding": "decoding",
    "python-step": "Python code",
    "start-up": "start-up",
    "transfer": "transfer",
    "not-the-loader": "not the loader",
}
HEALTHY_SHARE = 0.05
# A first epoch is worth a verdict if it loses this share, and so many seconds.
_FIRST_EPOCH_SHARE, _COLD_SECONDS, _START_UP_SECONDS = 0.2, 0.5, 2.0
# How much slower than later ones it must be, to be called cold: with a step, and without.
_COLD_RATIO, _COLD_RATIO_ALONE = 1.3, 3
_CACHEABLE_MEMORY = 0.8
_READ_AHEAD_SAMPLES = 1024  # while an epoch this short goes by, the engine reads the next ones too


@dataclass(frozen=True)
class Verdict:
    cause: str
    share: float | None  # of a step's time in later epochs; None without a step
    first_epoch_share: float | None
    summary: str
    evidence: list[str]


class Pace(NamedTuple):
    start_up: float  # of a pass, beyond the making of its first batch; and its ending
    batch: float  # from one batch to the next


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs" if seconds < 0.001 else format_seconds(seconds)


def rate(per_second: float) -> str:
    return f"{per_second:,.{1 if per_second < 10 else 0}f}"


def pace_of(run: Run) -> Pace:
    making = run.batches_in_the_making * sum(run.stage_seconds_per_batch.values())
    start_up = max(run.first_batch_seconds - making, 0) + run.ending_seconds
    return Pace(start_up, max(run.seconds - run.passes * start_up, 1e-9) / run.batches)


def room_bytes(found: Measurements) -> float:
    """The size of the cache that keeps the data from one epoch to the next."""
    is_remote = found.cache_bytes is not None
    return (found.cache_bytes or 0) if is_remote else _CACHEABLE_MEMORY * found.memory_bytes


def outgrows_cache(found: Measurements) -> bool:
    return (found.working_set_bytes or 0) > room_bytes(found)


def _heaviest(run: Run) -> str:
    seconds = {stage: run.stage_seconds_per_batch.get(stage, 0) for stage in STAGES}
    seconds["decode"] += seconds.pop("transform")  # the engine fuses the two
    # A dataset that could not be looked into is Python code.
    return max(seconds, key=seconds.__getitem__) if any(seconds.values()) else "python"


def _storage_cause(found: Measurements, run: Run) -> tuple[str, str]:
    probe: Storage | None = found.storage
    if probe is None or len(probe.ladder) < 2:
        return "storage-latency", "The storage was not probed, so latency is the likeliest limit."
    one, before, last = probe.ladder[0], *probe.ladder[-2:]
    best = max(probe.ladder, key=lambda reads: reads.per_second)
    size = format_bytes(probe.read_bytes)
    read_bytes = run.downloaded_bytes or run.read_bytes or run.samples * probe.read_bytes
    drawn = read_bytes / run.batches / pace_of(run).batch
    is_at_limit = last.per_second < WORTHWHILE_GAIN * before.per_second
    if not is_at_limit or drawn < best.bytes_per_second / 3:
        return "storage-latency", (
            f"One read of {size} takes {duration(one.mean_seconds)}, but with {best.in_flight} in "
            f"flight the storage gives {rate(best.per_second)} a second, or "
            f"{format_bytes(round(best.bytes_per_second))}. The loader draws "
            f"{format_bytes(round(drawn))} a second."
        )
    limit = f"However many are in flight, the storage gives {rate(best.per_second)} reads of {size}"
    tiny = rate(probe.tiny.per_second)
    if probe.tiny.per_second >= WORTHWHILE_GAIN * best.per_second:
        speed = format_bytes(round(best.bytes_per_second))
        return "bandwidth", f"{limit} a second, or {speed}. Of one byte, it gives {tiny}."
    return "request-rate", f"{limit} a second, and of one byte, it gives {tiny}."


def _limit_of(found: Measurements, run: Run) -> tuple[str, list[str]]:
    """The cause that limits this run's rate, and the evidence."""
    stage, seconds = _heaviest(run), run.stage_seconds_per_batch
    evidence = []
    if total := sum(seconds.values()):
        ranked = sorted(seconds.items(), key=lambda item: -item[1])
        parts = [f"{STAGES[name]} {s / total:.0%}" for name, s in ranked if s >= total / 100]
        evidence.append(f"The loader's time goes to: {', '.join(parts)}.")
    if stage == "storage":
        cause, why = _storage_cause(found, run)
        retried = [f"{counted(run.retries, 'request')} had to be repeated."] if run.retries else []
        return cause, [*evidence, why, *retried]
    if stage == "transfer":
        return "transfer", [*evidence, f"A batch has {format_bytes(found.batch_bytes)}."]
    if stage == "python":
        for name, spent in list(found.python_seconds.items())[:1]:
            if spent * run.samples / run.batches >= seconds.get("python", 0) / 20:
                evidence.append(f"The slowest function is {name}, at {duration(spent)} a sample.")
    lanes = "worker" if found.is_python else "thread"
    evidence.append(f"It has {counted(found.workers, lanes)} on {counted(found.cores, 'core')}.")
    return "python-step" if stage == "python" else "decoding", evidence


def _lost_with_step(found: Measurements, steady: Run) -> float:
    """The seconds that the loader adds to a step, without start-up and the copy to the GPU."""
    step, together = found.step_seconds, found.together
    assert step is not None
    assert together is not None
    pace = pace_of(together)
    waited = (together.wait_seconds - together.passes * pace.start_up) / together.batches
    # The step itself may be slower beside the loader, though by no more than the loader computes.
    # And a wait costs nothing while the device still has work.
    lost = min(pace.batch - step, waited + together.cpu_seconds_per_batch)
    # A short run begins with batches in hand, so it may hide that the loader is the slower side.
    return max(lost, pace_of(steady).batch - step, 0)


def _cold_evidence(found: Measurements) -> list[str]:
    first, later = found.first, found.later
    evidence = [
        f"A batch takes {duration(pace_of(first).batch)} in the first epoch, and "
        f"{duration(pace_of(later).batch)} later."
    ]
    if first.downloaded_bytes:
        evidence.append(f"The first epoch downloaded {format_bytes(first.downloaded_bytes)}.")
    elif first.disk_read_bytes > first.read_bytes / 10 > 0:
        evidence.append(f"The first epoch read {format_bytes(first.disk_read_bytes)} from disk.")
    if first.jpeg_first_visits:
        evidence.append(f"{counted(first.jpeg_first_visits, 'image')} had no entry points yet.")
    if _heaviest(first) == "storage":
        cause, why = _storage_cause(found, first)
        evidence.append(f"Until the cache is warm, the limit is {CAUSES[cause]}. {why}")
    return evidence


def _first_epoch_fault(found: Measurements, floor: float) -> tuple[str, list[str]] | None:
    """`floor` is the time of a batch in later epochs."""
    first, steps = pace_of(found.first), found.steps_per_epoch or found.first.batches
    epoch = first.start_up + steps * max(first.batch, floor)
    cold = steps * (first.batch - floor)
    ratio = _COLD_RATIO_ALONE if found.step_seconds is None else _COLD_RATIO
    is_cold = first.batch >= ratio * pace_of(found.later).batch
    # Uses only the measured batches, as scaling up to a whole epoch would magnify noise.
    is_cold &= found.first.batches * (first.batch - floor) >= _COLD_SECONDS
    if first.start_up >= max(_START_UP_SECONDS, _FIRST_EPOCH_SHARE * epoch, cold):
        return "start-up", [f"The first batch of all took {duration(first.start_up)} too long."]
    if is_cold and cold >= _FIRST_EPOCH_SHARE * epoch:
        return "cold-cache", _cold_evidence(found)
    return None


def judge(found: Measurements) -> Verdict:
    steady, notes = found.later, []
    if outgrows_cache(found):
        place = "memory" if found.cache_bytes is None else "the cache"
        size = format_bytes(found.working_set_bytes or 0)
        notes.append(f"The working set of {size} does not fit in {place}.")
        is_short = found.kind == "loader" and found.first.samples <= _READ_AHEAD_SAMPLES
        if (is_short or not found.first.is_whole) and _heaviest(found.first) == "storage":
            steady = found.first
            notes.append("So later epochs will read as the first did, and are judged by it.")
    steps, batch = found.steps_per_epoch, pace_of(steady).batch
    # Only a DataLoader starts afresh in every epoch.
    start_up = 0.0 if found.kind == "loader" else pace_of(found.later).start_up
    start_up_per_step = start_up / steps if steps else 0
    starting = [f"Starting and ending an epoch of {steps or 0:,} steps takes {duration(start_up)}."]
    speed = (
        f"{rate(steady.samples / steady.batches / (batch + start_up_per_step))} samples a second"
    )

    if found.step_seconds is None or found.together is None:
        fault = _first_epoch_fault(found, batch) if steady is found.later else None
        if start_up_per_step > batch:
            fault = "start-up", starting
        cause, evidence = fault or _limit_of(found, steady)
        verb = "Its first epoch is slowed by" if cause == "cold-cache" else "Its limit is"
        summary = f"Alone, the loader gives {speed}. {verb} {CAUSES[cause]}."
        return Verdict(cause, None, None, summary, evidence + notes)

    step, lost = found.step_seconds, _lost_with_step(found, steady)
    copy = min(found.copy_seconds, step)
    total = step + lost + start_up_per_step
    share = (lost + start_up_per_step + copy) / total
    first = pace_of(found.first)
    first_total = max(first.batch, step + lost) + (first.start_up / steps if steps else 0)
    first_share = 1 - (step - copy) / first_total
    measured = found.together.seconds / found.together.batches
    timing = (
        f"The step takes {duration(step)} on a repeated batch, and {duration(measured)} with the "
        f"loader. Alone, the loader gives a batch every {duration(batch)}."
    )
    takes = f"The loader takes {share:.0%} of the step time"
    if share >= HEALTHY_SHARE:
        if start_up_per_step > max(lost, copy):
            cause, evidence = "start-up", starting
        elif copy > lost:
            cause, evidence = "transfer", [f"Copying a batch to the GPU takes {duration(copy)}."]
        else:
            cause, evidence = _limit_of(found, steady)
            if batch < step:
                evidence.append(
                    "The loader could keep up, but it runs in turn with the step, or takes cores "
                    "or the GIL from it."
                )
        summary = f"{takes}. The cause is {CAUSES[cause]}."
    elif fault := _first_epoch_fault(found, total):
        cause, evidence = fault
        summary = (
            f"{takes} in later epochs, but {first_share:.0%} in the first. "
            f"The cause is {CAUSES[cause]}."
        )
    else:
        cause, evidence, notes = "not-the-loader", [], []
        summary = f"{takes}. Training does not wait for it."
    return Verdict(cause, share, first_share, summary, [timing, *evidence, *notes])
