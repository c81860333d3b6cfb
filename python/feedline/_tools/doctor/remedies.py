"""What to do about a cause, cheapest first: a setting, then code, then data, then hardware."""

from __future__ import annotations

from collections.abc import Iterator

from feedline._base.format import format_bytes
from feedline._tools.doctor.figures import Measurements
from feedline._tools.doctor.verdict import outgrows_cache

_ADAPTER = "Change one line, to `from feedline.torch import DataLoader`."
_FASTER = "workers resize images faster, and decode baseline JPEG faster"
_PACK = (
    "Pack the files into shards with `feedline pack`, and read them with "
    "`fl.webdataset(...).shuffle(window=10_000)`, which makes few, large requests."
)
_SHRINK = "Store smaller images, as JPEG: `feedline pack SOURCE DESTINATION --resize 320`."


def _has_images(found: Measurements) -> bool:
    """The first is known of Python code, and the second of the engine."""
    return bool(found.settings.get("reads_images", found.settings.get("decodes_images", True)))


def _suits_workers(found: Measurements) -> bool:
    """Each worker reads the whole of an iterable dataset that does not share itself out."""
    return found.is_python and bool(found.settings.get("suits_workers", True))


def _more_workers(found: Measurements) -> Iterator[str]:
    if _suits_workers(found) and found.workers < found.cores:
        yield f"Raise `num_workers` from {found.workers} to {found.cores}, one for each core."
    elif found.is_python and found.workers < found.cores:
        yield "Share the dataset among workers with `get_worker_info()`, then raise `num_workers`."
    if found.settings.get("threads", "auto") != "auto" and found.workers < found.cores:
        yield f'Use `threads="auto"`: the loader has {found.workers} of {found.cores} cores.'


def _go_native(found: Measurements) -> Iterator[str]:
    obstacle, has_workers = found.settings.get("obstacle"), found.settings.get("has_workers")
    if found.settings.get("would_be_native"):
        yield f"{_ADAPTER} It runs this dataset and its transforms in C."
    elif found.kind == "stock" and found.settings.get("reads_images"):
        needs = "" if has_workers else " That takes a `num_workers` above 0."
        yield f"{_ADAPTER} Its {_FASTER}, to the same bytes.{needs}"
    elif found.settings.get("reads_images") and not has_workers:
        yield f"Use a `num_workers` above 0: {_FASTER}."
    if obstacle:
        start = "With `feedline.torch.DataLoader`, let" if found.kind == "stock" else "Let"
        yield f"{start} the dataset run in C. What prevents that: {obstacle}."


def _storage(found: Measurements, cause: str) -> Iterator[str]:
    is_remote = found.storage is not None and found.storage.is_remote
    if cause == "storage-latency":
        if _suits_workers(found):
            yield "Raise `num_workers`, even past the cores: each has only one read in flight."
        elif found.settings.get("threads") == 0 or found.settings.get("prefetch", "auto") != "auto":
            yield 'Leave `threads` and `prefetch` at "auto", so that reads can run ahead.'
        elif found.is_stream:
            yield "Read more shards at a time, with the source's `interleave=`."
    if is_remote and outgrows_cache(found):
        size = f"{-(-(found.working_set_bytes or 0) * 11 // 10**10)}GB"
        yield (
            "Give the cache room for the data, so that only the first epoch downloads it: "
            f'`fl.set_cache_tiers([("/local/disk", "{size}")])`.'
        )
    if found.is_python:
        if found.storage is None:
            yield "Open remote files with `fl.open(uri)`, which keeps them in the local cache."
        if cause == "storage-latency" and _has_images(found):
            yield "Read with `fl.image_folder` or `fl.manifest`, which keep many reads in flight."
    if cause == "bandwidth":
        yield from [_SHRINK] * _has_images(found)
    elif not found.is_stream:
        yield _PACK
    if found.working_set_bytes and not is_remote and outgrows_cache(found):
        yield f"Add memory until {format_bytes(found.working_set_bytes)} fit in the page cache."
    yield "Move the data to faster or nearer storage, such as a local SSD."


def _cold_cache(found: Measurements) -> Iterator[str]:
    yield "Nothing, if training has many epochs on the same machines: only the first is slow."
    yield "Keep `FEEDLINE_CACHE_DIR` on a local disk that outlasts the job."
    if found.storage and found.storage.is_remote:
        yield "Download ahead of training, with `feedline cache warm URI`."
    if found.first.jpeg_first_visits:
        yield "Build the entry points ahead, with `feedline index PATH`."
    if found.storage and not found.is_stream:
        yield _PACK


def _decoding(found: Measurements) -> Iterator[str]:
    yield from _more_workers(found)
    yield from _go_native(found)
    if not found.is_python:
        if found.later.jpeg_first_visits > found.later.samples / 2:
            yield "Entry points are not being kept. See whether `feedline cache` has room."
        if found.gpu and _has_images(found) and found.settings.get("offload") != "decode":
            yield (
                'Move work to the GPU: `device="cuda"`, with `offload="normalize"`, or for '
                'baseline JPEG files, "decode".'
            )
    if found.kind == "loader":
        if _has_images(found):
            yield "Decode large JPEG files with `dct_scaling=True`, which changes pixels a little."
        if not found.is_stream:
            yield "Put `.cache()` after the work that draws nothing, such as decoding and resizing."
    if found.storage and found.storage.example.lower().endswith(".webp"):
        yield "Store the images as JPEG: a crop saves little of the work of decoding WebP."
    yield from [_SHRINK] * _has_images(found)
    yield "Give each rank more cores."


def _python_function(found: Measurements) -> Iterator[str]:
    yield from _more_workers(found)
    if found.settings.get("has_thread_steps"):
        yield 'Free the function from the GIL, with `.map(function, mode="process")`.'
    yield from _go_native(found)
    if found.kind == "loader":
        if not found.is_stream:
            yield "If the function draws nothing, put `.cache()` after it, so that it runs once."
        yield "Replace it with operations from `feedline.ops`, which run in C."
    yield "Make the function faster, or do its work once and store the result."
    yield "Give each rank more cores."


def _start_up(found: Measurements) -> Iterator[str]:
    has_workers = found.settings.get("has_workers", found.is_python and found.workers)
    if has_workers and not found.settings.get("persistent_workers"):
        yield "Keep the workers from epoch to epoch, with `persistent_workers=True`."
    if found.kind == "stock" and has_workers:
        yield f"{_ADAPTER} Its workers start sooner."
    if found.is_stream:
        yield "Shrink the shuffle's window, which is filled before the first batch."
    if has_workers or found.kind == "loader":
        yield "Keep long lists in an `fl.SharedList`, which workers map and need not copy."
    yield "Do less at import, in `worker_init_fn` and at a dataset's first use."


def _transfer(found: Measurements) -> Iterator[str]:
    if found.copy_seconds and not found.settings.get("has_device"):
        if found.kind != "stock":
            yield 'Give the loader `device="cuda"`, so that it copies batches ahead of time.'
        elif not found.settings.get("pin_memory"):
            yield "Use `pin_memory=True`, and copy with `non_blocking=True`."
    if found.kind == "stock" and (found.copy_seconds or found.settings.get("has_workers", True)):
        yield f'{_ADAPTER} It reuses shared memory, and with `device="cuda"` copies ahead.'
    if not found.is_python and _has_images(found) and not found.settings.get("offload"):
        yield 'Send images as bytes, a quarter of the size: `device="cuda", offload="normalize"`.'
    if found.is_python:
        yield "Return a few large tensors, of `uint8` where you can, and not many Python objects."
    elif found.kind == "native":
        yield "If samples are tiny, use larger batches."
    else:
        yield "Drop unused fields with `.keep(...)`. If samples are tiny, use larger batches."


def remedies(found: Measurements, cause: str) -> list[str]:
    if cause in ("storage-latency", "request-rate", "bandwidth"):
        return list(_storage(found, cause))
    others = {
        "cold-cache": _cold_cache,
        "decoding": _decoding,
        "python-step": _python_function,
        "start-up": _start_up,
        "transfer": _transfer,
    }
    return list(others[cause](found)) if cause in others else []
