from typing import NewType, TypeAlias

from feedline._core import Batch, DatasetHandle, LoaderHandle, PassHandle, Triple

SpreadHandle = NewType("SpreadHandle", object)
TallyHandle = NewType("TallyHandle", object)

# The epoch, the step, the position and the origin of order/schedule.h.
Point: TypeAlias = tuple[int, int, int, int]
# The place in its part; the sample's id, epoch and position; and the fl_error.
PassedOver: TypeAlias = tuple[int, tuple[int, int, int], bytes]

# With the lanes, and whether a batch may be made in parts.
def create_spread(loader: LoaderHandle, /) -> tuple[SpreadHandle, int, bool]: ...

# The seat, id and position of each sample as int64, and the point of the next batch.
def seat_batch(spread: SpreadHandle, at: Point, seats: int, /) -> tuple[bytes, Point] | None: ...
def create_tally() -> TallyHandle: ...
def tally_stats(tally: TallyHandle, /) -> str: ...
def locate(
    loader: LoaderHandle, walk: PassHandle, tally: TallyHandle, only_peeks: bool, /
) -> Point | None: ...
def count_wait(tally: TallyHandle, wait_ns: int, /) -> None: ...
def accept_batch(
    loader: LoaderHandle,
    walk: PassHandle,
    tally: TallyHandle,
    size: int,
    costs: list[bytes],
    errors: list[bytes],
    ready_batches: int,
    prefetch: int,
    threads: int,
    /,
) -> None: ...
def can_finish(data: DatasetHandle, /) -> bool: ...

# A batch whose field "rows" has each part's rows at their int64 places, after the last step of
# `finish`. Any thread.
def gather(
    loader: LoaderHandle,
    finish: DatasetHandle | None,
    size: int,
    parts: tuple[tuple[Triple, object], ...],
    /,
) -> Batch: ...
def keep_buffers(loader: LoaderHandle, idle_bytes: int, /) -> None: ...
def set_lanes(loader: LoaderHandle, lanes: int, /) -> None: ...

# No picks stand for the whole batch.
def submit_at(
    loader: LoaderHandle, spread: SpreadHandle, at: Point, int64_picks: object, /
) -> None: ...

# With its fl_costs. None for "not yet".
def take_part(
    loader: LoaderHandle, wait_ns: int, /
) -> tuple[Batch, bytes, list[PassedOver]] | None: ...
