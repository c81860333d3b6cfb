"""What the doctor measures. Plain data, so that a verdict can be reached again from a record."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from feedline._tools.doctor.machine import Machine

# Where a loader's time goes, and the words for it.
STAGES = {
    "storage": "waiting for storage",
    "decode": "decoding",
    "transform": "native operations",
    "python": "Python code",
    "transfer": "stacking and transfer",
}
# Four times the reads in flight must give this much more, or the storage is at its limit.
WORTHWHILE_GAIN = 2


@dataclass
class Run:
    """One or more passes over the loader. Times are totals, but where a name says otherwise."""

    batches: int = 0
    samples: int = 0
    passes: int = 0
    is_whole: bool = True  # no pass was cut short
    seconds: float = 0
    wait_seconds: float = 0  # in iter() and next()
    first_batch_seconds: float = 0  # the mean over the passes
    ending_seconds: float = 0  # likewise, from asking for one batch too many to StopIteration
    cpu_seconds_per_batch: float = 0  # the loader's own
    # Each stage's part of the time from one batch to the next: its work, per thread or worker.
    stage_seconds_per_batch: dict[str, float] = field(default_factory=dict)
    batches_in_the_making: int = 1
    read_bytes: int = 0
    disk_read_bytes: int = 0
    downloaded_bytes: int = 0  # by this process
    retries: int = 0
    jpeg_first_visits: int = 0  # of PNG and WebP files too


@dataclass
class Reads:
    """Random reads, with so many in flight."""

    in_flight: int
    per_second: float
    bytes_per_second: float
    mean_seconds: float


@dataclass
class Storage:
    example: str  # one of the files
    is_remote: bool
    is_past_cache: bool
    read_bytes: int  # the mean size of a read
    ladder: list[Reads]  # by rising depth, from one read in flight until more did not help
    tiny: Reads  # of a byte each, at the last of those depths


@dataclass
class Gpu:
    source: Literal["dcgm", "nvml"]
    index: int
    alone: float | None  # from 0 to 1, on the repeated batch
    together: float | None


@dataclass
class Measurements:
    subject: str
    # The engine under fl.Loader or under feedline.torch.DataLoader; or Python under either
    # DataLoader.
    kind: Literal["loader", "native", "adapter", "stock"]
    first: Run
    later: Run
    together: Run | None = None
    step_seconds: float | None = None
    copy_seconds: float = 0  # of a batch to the GPU, where the step has to do that
    steps_per_epoch: int | None = None
    is_stream: bool = False
    workers: int = 0  # or threads
    cores: int = 1
    settings: dict[str, object] = field(default_factory=dict)  # that the remedies depend on
    python_seconds: dict[str, float] = field(default_factory=dict)  # for a sample, by function
    batch_bytes: int = 0
    storage: Storage | None = None
    working_set_bytes: int | None = None
    memory_bytes: int = 0
    cache_bytes: int | None = None  # the largest tier, for remote data
    gpu: Gpu | None = None
    machine: Machine | None = None  # during the timed passes
    not_seen: list[str] = field(default_factory=list)

    @property
    def is_python(self) -> bool:
        return self.kind in ("stock", "adapter")


class Span(NamedTuple):
    """A stretch of one lane of the timeline, on the monotonic clock."""

    lane: str
    name: str  # a key of STAGES, "wait", "step", or in the lane of phases, the phase
    start_ns: int
    end_ns: int


PHASES, CONSUMER, READS = "phase", "training loop", "reads"


def thread_order(lane: str) -> tuple[int, str]:
    """Puts "thread 10" after "thread 9"."""
    return len(lane), lane
