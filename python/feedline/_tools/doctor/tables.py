"""The words and figures that the report has both as text and as a page."""

from __future__ import annotations

from feedline._base.format import format_bytes
from feedline._tools.doctor.figures import STAGES, Measurements
from feedline._tools.doctor.verdict import Verdict, duration, rate

SPAN_NAMES = STAGES | {"wait": "waiting for a batch", "step": "training step"}
TIMING_HEADER = ["Timed", "Batches", "Samples a second", "Each batch", "First batch"]


def remedies_title(verdict: Verdict) -> str:
    lead = "Remedies" if verdict.share is not None else "If training needs more"
    return f"{lead}, cheapest first"


def timing_rows(found: Measurements) -> list[list[str]]:
    rows = [
        [
            name,
            f"{run.batches:,}",
            rate(run.samples / run.seconds),
            duration(run.seconds / run.batches),
            duration(run.first_batch_seconds),
        ]
        for name, run in (
            ("Loader alone, first epoch", found.first),
            ("Loader alone, later", found.later),
            ("Loader and step", found.together),
        )
        if run
    ]
    if step := found.step_seconds:
        speed = rate(found.later.samples / found.later.batches / step)
        rows.insert(2, ["Step alone, one batch", "", speed, duration(step), ""])
    return rows


def facts(found: Measurements) -> list[tuple[str, str]]:
    """What was measured beside the timings, each with a title."""
    lines = []
    if found.machine and found.machine.is_busy:
        lines.append(("Busy machine", f"{found.machine.describe()}."))
    if probe := found.storage:
        best = max(probe.ladder, key=lambda reads: reads.per_second)
        past = "past Feedline's cache" if probe.is_remote else "past the page cache"
        text = (
            f"{rate(best.per_second)} random reads a second of {format_bytes(probe.read_bytes)}, "
            f"with {best.in_flight} in flight; {duration(probe.ladder[0].mean_seconds)} for one "
            f"alone. Read {past if probe.is_past_cache else 'through the page cache'}."
        )
        lines += [("Storage", text), ("Read from", f"{probe.example} and the like")]
    if found.working_set_bytes:
        text = f"about {format_bytes(found.working_set_bytes)}, against "
        text += f"{format_bytes(found.memory_bytes)} of memory"
        if found.cache_bytes is not None:
            text += f" and {format_bytes(found.cache_bytes)} of cache"
        lines.append(("Working set", text))
    if gpu := found.gpu:
        parts = ((gpu.alone, "on the repeated batch"), (gpu.together, "with the loader"))
        text = ", ".join(f"{value:.0%} {when}" for value, when in parts if value is not None)
        if gpu.source == "dcgm":
            text = f"SM activity {text} (DCGM)"
        else:
            text = f"utilisation {text} (NVML; coarse, as any running kernel counts in full)"
        lines.append((f"GPU {gpu.index}", text))
    return lines
