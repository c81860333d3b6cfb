from typing import TypeAlias

from feedline._core import Batch, DatasetHandle, LoaderHandle, Triple

# The place in its part; the sample's id, epoch and position; and the fl_error.
PassedOver: TypeAlias = tuple[int, tuple[int, int, int], bytes]

# From now on, the loader has its batches made by a RemoteExecutor.
def use_executor(loader: LoaderHandle, executor: object, workers: int, jobs: int, /) -> None: ...
def can_finish(data: DatasetHandle, /) -> bool: ...

# A batch whose field "rows" has each part's rows at their int64 places, after the last operation of
# `finish`. Any thread.
def gather(
    loader: LoaderHandle,
    finish: DatasetHandle | None,
    size: int,
    parts: tuple[tuple[Triple, object], ...],
    /,
) -> Batch: ...
def keep_buffers(loader: LoaderHandle, idle_bytes: int, /) -> None: ...

# No picks stand for the whole batch.
def submit_job(loader: LoaderHandle, job: bytes, int64_picks: object, /) -> None: ...

# As `take` with no pass, with the batch's fl_costs and failures.
def take_part(
    loader: LoaderHandle, wait_ns: int, /
) -> tuple[Batch, bytes, list[PassedOver]] | bool: ...
