"""Whether time and memory grow faster than the data, from a usual size to ten times that.

    python benchmarks/scale.py [--share 1] [--only manifest large-tar ...] [--json]

The large size is 13 million rows, 10,000 shards, 200,000 files, or a file of 5 GiB, times
`--share`. The data is generated, and each case is deleted before the next; the large files are
sparse. Each case runs in a new process with an empty cache, and every batch that it takes is
checked against its ids.

A step's figures are its CPU time on all threads, and how far it raises the resident memory at its
peak, mapped files included. A step of an order builds it, takes the first batch, and resumes a
state in a second loader. The exit status is 1 if a figure grows more than twice as fast as the
data; the margin is for the processor's caches. Figures below 0.05 s and 8 MB count as those.
Files that have left the page cache cost more to read, so a machine that is short of memory can fail
the larger size alone. It needs Linux with glibc, and the test packages.
"""

import argparse
import ctypes
import itertools
import json
import logging
import re
import sys
import tarfile
import time
import wave
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import ROOT, make_parser, run_child, scratch_folder, serve_child, table

import feedline as fl

sys.path.insert(0, str(ROOT / "tests/python/support"))
import tars
import token_files

Batch = dict[str, Any]
Check = Callable[[Batch], None]
Steps = Iterator[str | None]
Figures = dict[str, float]

ROWS, SHARDS, FILES, LARGE_RECORDS = 13_000_000, 10_000, 200_000, 5 << 10
CLASSES, SHARD_SAMPLES, RECORD_BYTES, BATCH = 1000, 8, 1 << 20, 256
FLOORS = {"seconds": 0.05, "MB": 8}
MOST_GROWTH = 20


# ---- The data, in which each sample follows from its row -----------------------------------------


def label_of(rows: np.ndarray) -> np.ndarray:
    return rows * 7919 % CLASSES


def length_of(rows: np.ndarray) -> np.ndarray:
    return 1 + rows * 7919 % 97


def write_rows(path: Path, heading: bytes, pattern: bytes, count: int) -> None:
    """In `pattern`, each run of # stands for the row and each run of @ for its label."""
    with open(path, "wb") as file:
        file.write(heading)
        for first in range(0, count, 1 << 16):
            rows = np.arange(first, min(first + (1 << 16), count), dtype=np.int64)
            text = np.tile(np.frombuffer(pattern, np.uint8), (len(rows), 1))
            for run in re.finditer(b"#+|@+", pattern):
                numbers = rows if run[0].startswith(b"#") else label_of(rows)
                for column in reversed(range(*run.span())):
                    numbers, digits = np.divmod(numbers, 10)
                    text[:, column] = digits + ord("0")
            file.write(text)


def write_manifest(folder: Path, count: int) -> None:
    write_rows(folder / "a.csv", b"path,label\n", b"train/n@@@/########.JPEG,n@@@\n", count)


def write_lines(folder: Path, count: int) -> None:
    write_rows(folder / "a.txt", b"", b"######## is a line of the class @@@\n", count)


def write_documents(folder: Path, count: int) -> None:
    lengths = length_of(np.arange(count))
    (folder / "a.idx").write_bytes(token_files.index_bytes(lengths))
    with open(folder / "a.bin", "wb") as file:
        file.truncate(2 * lengths.sum())


def write_shards(folder: Path, count: int) -> None:
    tars.write_shards(folder / "shards", [SHARD_SAMPLES] * count, "s-{:05}.tar")


def write_columns(folder: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = np.arange(count)
    columns = pa.table({"text": pa.array(rows).cast(pa.string()), "label": label_of(rows)})
    pq.write_table(columns, folder / "a.parquet", row_group_size=100_000)
    with pa.ipc.new_file(folder / "a.arrow", columns.schema) as writer:
        writer.write_table(columns, 100_000)


def write_recordings(folder: Path, count: int) -> None:
    """1,000 to a class. Each lasts length_of(row) hundredths of a second."""
    for row in range(count):
        (place := folder / f"sounds/{row // 1000:03}").mkdir(parents=True, exist_ok=True)
        with wave.open(str(place / f"{row:06}.wav"), "wb") as file:
            file.setparams((1, 1, 1000, 0, "NONE", ""))
            file.writeframes(bytes(10 * length_of(row)))


def write_yolo(folder: Path, count: int) -> None:
    (folder / "yolo").mkdir()
    for row in range(count):
        (folder / f"yolo/{row:06}.jpg").touch()
        (folder / f"yolo/{row:06}.txt").write_text(f"{label_of(row)} 0.5 0.5 0.5 0.5")


def large_record(row: int) -> bytes:
    return b"%016d" % row + bytes(RECORD_BYTES - 16)


def write_sparse(
    path: Path,
    count: int,
    before: Callable[[int], bytes] = lambda row: b"",
    after: Callable[[int], bytes] = lambda row: b"",
    start: bytes = b"",
    end: bytes = b"",
) -> None:
    with open(path, "wb") as file:
        file.write(start)
        for row in range(count):
            file.write(before(row) + b"%016d" % row)
            file.seek(RECORD_BYTES - 16, 1)
            file.write(after(row))
        file.write(end)
        file.truncate()


def write_large_tar(folder: Path, count: int) -> None:
    def header(row: int) -> bytes:
        member = tarfile.TarInfo(f"{row}.bin")
        member.size = RECORD_BYTES
        return member.tobuf()

    write_sparse(folder / "a.tar", count, header, end=bytes(1024))


def write_large_tfrecord(folder: Path, count: int) -> None:
    from record_files import TFRecordWriter, record_header

    def checksum(row: int) -> bytes:
        return TFRecordWriter.masked_crc(large_record(row))

    write_sparse(folder / "a.tfrecord", count, lambda _: record_header(RECORD_BYTES), checksum)


def write_large_npy(folder: Path, count: int) -> None:
    path = folder / "a.npy"
    offset = np.lib.format.open_memmap(path, "w+", np.uint8, (count, RECORD_BYTES)).offset
    with open(path, "rb") as file:
        start = file.read(offset)
    write_sparse(path, count, start=start)


def write_large_megatron(folder: Path, count: int) -> None:
    (folder / "a.idx").write_bytes(token_files.index_bytes([RECORD_BYTES // 4] * count, "i4"))
    write_sparse(folder / "a.bin", count)


def write_large_lines(folder: Path, count: int) -> None:
    write_sparse(folder / "a.txt", count, after=lambda _: b"\n")


# ---- The steps, which a case yields as it finishes them ------------------------------------------


def require(is_right: bool | np.ndarray) -> None:
    if not np.all(is_right):
        raise AssertionError("a batch has the wrong samples")


def start_and_resume(data: fl.Dataset, check: Check, steps: int = 1) -> None:
    with fl.Loader(data) as first, fl.Loader(data) as second:
        batches = iter(first)
        for batch in itertools.islice(batches, steps):
            check(batch)
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        resumed = second.peek()
        check(resumed)
        require(resumed["__id__"] == next(batches)["__id__"])


def opening(source: Callable[[], fl.Dataset], count: int) -> Generator[str, None, fl.Dataset]:
    require(len(source()) == count)
    yield "open"
    data = source()
    yield "open again"
    return data


def shuffles(data: fl.Dataset, check: Check) -> Steps:
    start_and_resume(data.shuffle().batch(BATCH), check)
    yield "shuffle"
    start_and_resume(data.shuffle(window=10_000).batch(BATCH), check)
    yield "window"


def manifest_steps(folder: Path, count: int) -> Steps:
    def check(batch: Batch) -> None:
        require(batch["label"] == label_of(batch["__id__"]))

    data = fl.manifest(folder / "a.csv").keep("label")
    require(len(data) == count)
    yield "open"
    yield from shuffles(data, check)
    weights = 1.0 + label_of(np.arange(count))
    yield None
    start_and_resume(data.weighted(weights).batch(BATCH), check)
    yield "weighted"
    start_and_resume(data.weighted(weights, replacement=False).batch(BATCH), check)
    yield "weighted, no replacement"
    start_and_resume(data.balanced().batch(BATCH), check)
    yield "balanced"
    start_and_resume(data.split([0.9, 0.1], stratify="label")[0].shuffle().batch(BATCH), check)
    yield "stratified split"


def lines_steps(folder: Path, count: int) -> Steps:
    def check(batch: Batch) -> None:
        require([int(text[:8]) for text in batch["text"]] == batch["__id__"])

    data = yield from opening(lambda: fl.lines(folder / "a.txt"), count)
    yield from shuffles(data, check)


def documents_steps(folder: Path, count: int) -> Steps:
    def check(batch: Batch) -> None:
        require(list(map(len, batch["input_ids"])) == length_of(batch["__id__"]))

    data = fl.tokens(folder / "a.bin")
    require(len(data) == count)
    yield "open"
    start_and_resume(data.shuffle().bucket(4096), check)
    yield "buckets"
    packed = data.pack(2048).shuffle().batch(2)
    start_and_resume(packed, lambda batch: require(batch["segment_ids"][:, 0] == 1))
    yield "pack"


def shards_steps(folder: Path, count: int) -> Steps:
    def check(batch: Batch) -> None:
        require(batch["bin"] == [tars.payload(number) for number in batch["cls"]])

    def run_epoch(data: fl.Dataset) -> None:
        require(sorted(tars.classes(data)) == list(range(count * SHARD_SAMPLES)))

    data = yield from opening(lambda: fl.webdataset(folder / "shards"), count * SHARD_SAMPLES)
    start_and_resume(data.shuffle(window=1000).batch(16), check)
    yield "window"
    run_epoch(data.shuffle())
    yield "shuffled epoch"
    stream = fl.webdataset(folder / "shards", stream=True).shuffle(window=1000)
    start_and_resume(stream.batch(16), check)
    yield "stream: open and resume"
    run_epoch(stream)
    yield "stream: epoch"


def columns_steps(source: Callable[[Path], fl.Dataset], name: str) -> Callable[[Path, int], Steps]:
    def check(batch: Batch) -> None:
        require(list(map(int, batch["text"])) == batch["__id__"])
        require(batch["label"] == label_of(batch["__id__"]))

    def steps(folder: Path, count: int) -> Steps:
        data = yield from opening(lambda: source(folder / name), count)
        yield from shuffles(data, check)

    return steps


def recordings_steps(folder: Path, count: int) -> Steps:
    def check(batch: Batch) -> None:
        require(list(map(len, batch["audio"])) == 10 * length_of(batch["__id__"]))

    require(len(fl.files(folder / "sounds")) == count)
    yield "files: open"
    data = yield from opening(lambda: fl.audio_folder(folder / "sounds"), count)
    data = data.map(fl.ops.decode_audio()).shuffle()
    for name in ("buckets", "buckets again"):
        start_and_resume(data.bucket(max_seconds=10), check)
        yield name


def yolo_steps(folder: Path, count: int) -> Steps:
    def check(batch: Batch) -> None:
        require(np.concatenate(batch["labels"]) == label_of(batch["__id__"]))

    data = yield from opening(lambda: fl.yolo(folder / "yolo"), count)
    start_and_resume(data.keep("labels").shuffle().batch(16), check)
    yield "shuffle"


def large_steps(
    source: Callable[..., fl.Dataset],
    field: str,
    to_bytes: Callable[[Any], bytes] = bytes,
    is_streamed: bool = False,
) -> Callable[[Path, int], Steps]:
    def check(batch: Batch) -> None:
        require(to_bytes(batch[field][0]) == large_record(batch["__id__"][0]))

    def steps(folder: Path, count: int) -> Steps:
        data = source(folder)
        require(len(data) == count)
        rows = np.linspace(0, count - 1, 16).astype(int)
        start_and_resume(data.select(rows).batch(1), check, len(rows) - 1)
        yield "open, and read 16 records"
        if is_streamed:
            start_and_resume(source(folder, stream=True).batch(1), check, count - 1)
            yield "stream: epoch, resumed at its end"

    return steps


CASES = {
    "manifest": (ROWS, write_manifest, manifest_steps),
    "lines": (ROWS, write_lines, lines_steps),
    "documents": (ROWS, write_documents, documents_steps),
    "shards": (SHARDS, write_shards, shards_steps),
    "parquet": (ROWS, write_columns, columns_steps(fl.parquet, "a.parquet")),
    "arrow": (ROWS, write_columns, columns_steps(fl.arrow, "a.arrow")),
    "recordings": (FILES, write_recordings, recordings_steps),
    "yolo": (FILES, write_yolo, yolo_steps),
    "large-tar": (
        LARGE_RECORDS,
        write_large_tar,
        large_steps(lambda folder: fl.webdataset(folder / "a.tar"), "bin"),
    ),
    "large-tfrecord": (
        LARGE_RECORDS,
        write_large_tfrecord,
        large_steps(lambda folder: fl.tfrecord(folder / "a.tfrecord", raw=True), "record"),
    ),
    "large-npy": (
        LARGE_RECORDS,
        write_large_npy,
        large_steps(lambda folder: fl.arrays(x=folder / "a.npy"), "x"),
    ),
    "large-megatron": (
        LARGE_RECORDS,
        write_large_megatron,
        large_steps(
            lambda folder: fl.tokens(folder / "a.bin"),
            "input_ids",
            lambda ids: ids.astype("i4").tobytes(),
        ),
    ),
    "large-lines": (
        LARGE_RECORDS,
        write_large_lines,
        large_steps(
            lambda folder, **options: fl.lines(folder / "a.txt", **options),
            "text",
            str.encode,
            is_streamed=True,
        ),
    ),
}


# ---- Measuring -----------------------------------------------------------------------------------


def peak_mb() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measure(job: argparse.Namespace) -> dict[str, Figures]:
    """By step, its figures. A case yields None after work that does not count."""
    logging.getLogger("feedline").setLevel(logging.ERROR)  # of progress
    steps, figures = CASES[job.case][2](Path(job.folder), job.count), {}
    while True:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        mb, seconds = peak_mb(), time.process_time()
        if (name := next(steps, "")) == "":
            return figures
        if name:
            figures[name] = {"seconds": time.process_time() - seconds, "MB": peak_mb() - mb}


def run_case(case: str, count: int) -> dict[str, Figures]:
    with scratch_folder() as folder:
        CASES[case][1](folder, count)
        return run_child(sys.executable, __file__, {"case": case, "folder": folder, "count": count})


def grows_too_fast(small: Figures, large: Figures) -> bool:
    return any(large[unit] > MOST_GROWTH * max(small[unit], FLOORS[unit]) for unit in FLOORS)


def main() -> int:
    serve_child(measure)
    parser = make_parser(__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the full sizes")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="CASE")
    args = parser.parse_args()
    results = []
    for case in args.only:
        count = max(round(CASES[case][0] * args.share / 10), 1)
        small, large = run_case(case, count), run_case(case, 10 * count)
        for step in small:
            sizes = {"small": small[step], "large": large[step]}
            results.append(
                {"case": case, "step": step, "too_fast": grows_too_fast(**sizes)} | sizes
            )
    if args.json:
        print(json.dumps(results))
    else:
        rows = [
            (
                each["case"],
                each["step"] + (": GROWS TOO FAST" if each["too_fast"] else ""),
                *(f"{each[size]['seconds']:.2f}" for size in ("small", "large")),
                *(f"{each[size]['MB']:.0f}" for size in ("small", "large")),
            )
            for each in results
        ]
        header = "Case", "Step", "CPU s, usual", "CPU s, ten times", "MB, usual", "MB, ten times"
        print(table(header, rows, labels=2))
    return int(any(each["too_fast"] for each in results))


if __name__ == "__main__":
    sys.exit(main())
