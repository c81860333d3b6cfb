"""Makes, abandons and resumes loaders for a long time, and fails if the process grows.

    python benchmarks/soak.py [--minutes 30] [--duty 0.2] [--seed 0] [--media] [--json]

A round builds each of the pipelines below anew, on small generated data, and gives its loader one
of several fates: run out, closed, dropped in mid-epoch, restarted, or resumed from a saved state.
Two more loaders, of a table and of a stream, live throughout. Every batch is compared with that of
a loader with no threads. A server on loopback fails some requests, and the cache is deleted now
and then, so that it is filled again.

With --media, the pipelines decode video and audio, and a loader may also be forked in mid-epoch.
Both processes then finish its pass.

The process is measured after each round. The first third of the rounds is a warm-up. A quantity has
grown if its least value in the last third passes its greatest in the middle third by more than its
allowance, and the exit status is then 1. It needs Linux with glibc, and the test packages.
"""

import argparse
import contextlib
import ctypes
import functools
import gc
import gzip
import hashlib
import itertools
import json
import logging
import multiprocessing
import os
import pickle
import random
import shutil
import sys
import time
import warnings
from array import array
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import torch
import torchvision
import zstandard
from common import ROOT, make_parser, scratch_folder, table

import feedline as fl
import feedline.torch
from feedline import ops

sys.path.insert(0, str(ROOT / "tests/python/support"))
import coco_files
import columnar_files
import pipelines
import record_files
import servers
import tars
import token_files
import video_files
import yolo_files

Fields = dict[str, Any]
Builder = Callable[[], Any]
AnyLoader = fl.Loader | feedline.torch.DataLoader
Maker = Callable[[int, int], AnyLoader]

ROWS, BATCH, SEEDS = 24, 4, 2
# The process's own pools swell and shrink with the timing, so only what passes these is counted.
POOLED_THREADS, POOLED_SOCKETS = 32, 64
ALLOWANCES = {
    "resident kB": 32768,
    "heap in use kB": 512,
    "Python blocks": 1000,
    "threads": 2,
    "descriptors": 4,
    "mappings": 32,
    "child processes": 0,
}


def write_data(folder: Path) -> None:
    pipelines.write_folder(folder / "images", ROWS)
    pipelines.write_folder(folder / "damaged", ROWS, corrupt=(3, 17))
    paths = sorted(path.relative_to(folder) for path in folder.glob("images/*/*"))
    rows = [f"{path},{path.parent.name}" for path in paths]
    token_files.write_lines(folder / "list.csv", ["path,label", *rows])
    tars.write_shards(folder / "tars", [ROWS // 4] * 4)
    tars.write_shards(folder / "gzip", [ROWS // 4] * 4, "s-{:03}.tar.gz", gzip.compress)
    examples = [record_files.example(x=[row], ragged=[0.5] * (1 + row % 3)) for row in range(ROWS)]
    (folder / "a.tfrecord").write_bytes(b"".join(map(record_files.framed, examples)))
    objects = [json.dumps({"x": row, "meta": {"of": [row]}}) for row in range(ROWS)]
    plain = token_files.write_lines(folder / "a.jsonl", objects)
    (folder / "a.jsonl.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    record_files.write_lmdb(
        folder / "lmdb", {b"%d" % row: tars.payload(row) for row in range(ROWS)}
    )
    np.save(folder / "x.npy", np.arange(ROWS * 500).reshape(ROWS, -1))
    token_files.write_indexed(folder / "documents", [1 + row * 7 % 30 for row in range(ROWS)])
    for seed, name in enumerate(("a.en", "a.de")):
        token_files.write_lines(folder / name, token_files.sentences(ROWS, seed))
    (folder / "parquet").mkdir()
    columnar_files.write_shards(folder / "parquet", 2, ROWS // 2, row_group_size=5)
    yolo_files.write(folder / "yolo", with_keypoints=False)
    (folder / "coco").mkdir()
    coco_files.write(folder / "coco", coco_files.document([(48, 40), (40, 56)] * (ROWS // 2)))


class Files(BaseHTTPRequestHandler):
    """Serves ranges of the server's folder, as the bucket "data", and fails some requests."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        data = (self.server.folder / self.path.removeprefix("/data/")).read_bytes()
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        body = data[int(first) : int(last) + 1 if last else None]
        fault = self.server.random.choices((None, "busy", "cut"), (98, 1, 1))[0]
        if fault == "busy":
            return self.send_error(503)
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault else body)
        self.close_connection = bool(fault)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def serving(folder: Path, seed: int) -> Iterator[str]:
    """The server has a process of its own, so that its threads and sockets are not counted."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Files, bind_and_activate=False) as server:
        server.folder, server.random = folder, random.Random(seed)
        server.request_queue_size = 128
        server.handle_error = lambda *_: None  # a dropped loader hangs up
        server.server_bind()
        server.server_activate()
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        process.kill()
        process.join()


def add_noise(sample: Fields, rng: np.random.Generator) -> Fields:
    return sample | {"noise": rng.random(3), "object": [int(sample["__id__"])]}


class Items:
    def __iter__(self) -> Iterator[Fields]:
        return ({"x": row} for row in range(ROWS))


class Squares:
    def __len__(self) -> int:
        return ROWS

    def __getitem__(self, row: int) -> tuple[np.ndarray, int]:
        return np.full(5000, row * row), row


def native_pipelines(folder: Path, url: str) -> dict[str, tuple[Builder, Fields]]:
    """By name, a function that builds the dataset, and the loader's options."""
    train, tokenizer = pipelines.training, token_files.word_tokenizer()
    small = ops.decode_image(), ops.resize((16, 16))
    augment = ops.trivial_augment_wide(), ops.to_tensor()

    def images(name: str = "images") -> fl.Dataset:
        return fl.image_folder(folder / name)

    def detection() -> fl.Dataset:
        data = fl.coco(folder / "coco", folder / "coco/instances.json", masks=True).shuffle()
        return data.map(ops.decode_image(), ops.resize((32, 32)), ops.random_horizontal_flip())

    def mosaics() -> fl.Dataset:
        return fl.yolo(folder / "yolo/images").map(ops.decode_image(), ops.mosaic(32))

    def pairs() -> fl.Dataset:
        data = fl.parallel_text(folder / "a.en", folder / "a.de", tokenizer)
        return data.shuffle().bucket(80).map(ops.pad_tokens())

    def mixed() -> fl.Dataset:
        return fl.mix([fl.webdataset(folder / "gzip").shuffle(), fl.webdataset(folder / "tars")])

    unbatched = {
        "folder": lambda: train(images().shuffle()),
        "augmented": lambda: images().balanced().map(*small, *augment),
        "cached on disk": lambda: images().map(*small).cache(store="disk").shuffle(),
        "cached in memory": lambda: images().map(*small).cache(store="memory").shuffle(),
        "manifest": lambda: train(fl.manifest(folder / "list.csv").weighted(range(1, ROWS + 1))),
        "skip": lambda: train(images("damaged").shuffle()),
        "replace": lambda: train(images("damaged").shuffle()),
        "raise": lambda: train(images("damaged")),
        "coco": detection,
        "tar table": lambda: fl.webdataset(folder / "tars").shuffle(window=8, lanes=2),
        "tar stream": lambda: fl.webdataset(folder / "gzip").shuffle(window=8),
        "mix": mixed,
        "tfrecord": lambda: fl.tfrecord(folder / "a.tfrecord").shuffle(),
        "lines": lambda: fl.lines(folder / "a.jsonl").filter(lambda row: row["x"] % 5 > 0),
        "zstd lines": lambda: fl.lines(folder / "a.jsonl.zst").filter(lambda row: row["x"] > 1),
        "lmdb": lambda: fl.concat([fl.lmdb(folder / "lmdb")] * 2).split([0.5, 0.5])[0],
        "parquet": lambda: fl.parquet(folder / "parquet").shuffle(),
        "arrow": lambda: fl.arrow(pa.table({"x": [[row] * row for row in range(ROWS)]})).shuffle(),
        "files": lambda: fl.files(folder / "images").map(ops.read_file("{path}", into="again")),
        "flat_map": lambda: fl.lines(folder / "a.jsonl").flat_map(lambda row: [row, row]).shuffle(),
        "packed stream": lambda: (
            fl.lines(folder / "a.en", stream=True).tokenize(tokenizer).pack(16)
        ),
        "mosaics": mosaics,
        "packed": lambda: fl.tokens(folder / "documents").pack(16).shuffle(),
        "function": lambda: fl.arrays(x=folder / "x.npy").shuffle().map(add_noise),
        "processes": lambda: fl.from_python(Squares()).shuffle().map(add_noise, mode="process"),
        "iterable": lambda: fl.from_python(Items()).shuffle(window=8),
        "http files": lambda: train(fl.manifest(f"{url}/data/list.csv").shuffle()),
        "s3 table": lambda: fl.webdataset(
            "s3://data/tars/s-{000..003}.tar", stream=False
        ).shuffle(),
        "s3 stream": lambda: fl.webdataset("s3://data/gzip/s-{000..003}.tar.gz").shuffle(window=8),
    }
    options = {
        "folder": {"output": "torch"},
        "manifest": {"rank": 1, "world_size": 2},
        "skip": {"on_error": "skip"},
        "replace": {"on_error": "replace"},
        "mix": {"steps_per_epoch": 6},
    }
    builders = {name: lambda make=make: make().batch(BATCH) for name, make in unbatched.items()}
    builders["buckets"] = pairs
    return {name: (build, options.get(name, {})) for name, build in builders.items()}


def make_native(build: Builder, options: Fields, seed: int, threads: int) -> AnyLoader:
    return fl.Loader(build(), seed=seed, threads=threads, timeout=120, **options)


def make_drop_in(build: Builder, seed: int, threads: int) -> AnyLoader:
    generator = torch.Generator().manual_seed(seed)
    return feedline.torch.DataLoader(
        build(), BATCH, shuffle=True, generator=generator, num_workers=min(threads, 2)
    )


def loader_makers(folder: Path, url: str) -> dict[str, Maker]:
    """By name, a function from a seed and a number of threads to a loader."""
    steps = torchvision.transforms
    transform = steps.Compose([steps.Resize(20), steps.CenterCrop(16), steps.ToTensor()])
    photos = functools.partial(torchvision.datasets.ImageFolder, folder / "images", transform)
    makers = {
        name: functools.partial(make_native, *pipeline)
        for name, pipeline in native_pipelines(folder, url).items()
    }
    makers["drop-in, native"] = functools.partial(make_drop_in, photos)
    makers["drop-in, workers"] = functools.partial(make_drop_in, Squares)
    return makers


def write_media(folder: Path) -> None:
    codecs = {
        "mp4": "libx264",
        "mov": "libx265",
        "webm": "libvpx-vp9",
        "avi": "mpeg4",
        "mkv": "libsvtav1",
    }
    sounds = "wav", "flac", "mp3", "ogg", "aac"
    for row in range(ROWS):
        place = folder / "media" / "ab"[row % 2]
        place.mkdir(parents=True, exist_ok=True)
        suffix, codec = list(codecs.items())[row % len(codecs)]
        video_files.write(place / f"{row}.{suffix}", codec, size=(96 + 16 * (row % 3), 64), g=12)
        noise = f"anoisesrc=d={1 + row / 10}:r=22050:seed={row}"
        (place := folder / "sounds" / place.name).mkdir(parents=True, exist_ok=True)
        video_files.ffmpeg("-f", "lavfi", "-i", noise, place / f"{row}.{sounds[row % len(sounds)]}")
    shutil.copytree(folder / "media", folder / "damaged")
    for path in sorted(folder.glob("damaged/*/*"))[::5]:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for name in ("media", "sounds"):
        paths = sorted(path.relative_to(folder) for path in folder.glob(f"{name}/*/*"))
        token_files.write_lines(
            folder / f"{name}.csv", ["path,label", *(f"{path},0" for path in paths)]
        )


def media_makers(folder: Path, url: str) -> dict[str, Maker]:
    def clips(data: fl.Dataset, **arguments: Any) -> fl.Dataset:
        decode = ops.decode_video(frames=4, stride=3, **arguments)
        return data.shuffle().map(decode, ops.random_resized_crop(32), ops.to_tensor()).batch(BATCH)

    def crops(data: fl.Dataset) -> fl.Dataset:
        decode = ops.decode_audio(sample_rate=16000, seconds=0.5)
        return data.shuffle().map(decode, ops.kaldi_fbank()).batch(BATCH)

    def remote(name: str) -> fl.Dataset:
        return fl.manifest(f"{url}/data/{name}.csv", into="data")

    def buckets() -> fl.Dataset:
        data = fl.audio_folder(folder / "sounds").map(ops.decode_audio()).shuffle()
        return data.bucket(max_seconds=8).map(ops.pad_audio())

    builders = {
        "clips": lambda: clips(fl.video_folder(folder / "media")),
        "remote clips": lambda: clips(remote("media")),
        "several clips": lambda: clips(fl.video_folder(folder / "media"), clips=3),
        "replace": lambda: clips(fl.video_folder(folder / "damaged")),
        "crops": lambda: crops(fl.audio_folder(folder / "sounds")),
        "remote crops": lambda: crops(remote("sounds")),
        "buckets": buckets,
    }
    options = {"replace": {"on_error": "replace"}}
    return {
        name: functools.partial(make_native, build, options.get(name, {}))
        for name, build in builders.items()
    }


def plain(value: object) -> object:
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | torch.Tensor):
        return tuple(value.shape), hashlib.sha1(np.asarray(value).tobytes()).digest()
    return value


def digests(loader: AnyLoader) -> Iterator[object]:
    """Of a pass's batches. A bad sample is the last of them."""
    try:
        yield from map(plain, loader)
    except fl.SampleError as error:
        yield error.id, error.stage


class Soak:
    FATES = ("run out", "closed", "dropped", "dropped in a cycle", "restarted", "resumed")

    def __init__(self, makers: dict[str, Maker], seed: int, is_media: bool) -> None:
        self.fates = self.FATES + (("forked",) * 2 if is_media else ())
        residents = ("clips", "remote clips") if is_media else ("folder", "s3 stream")
        self.makers, self.random = makers, random.Random(seed)
        self.loaders = self.batches = 0
        self.expected = {
            (name, seed): list(digests(make(seed, 0)))
            for name, make in makers.items()
            for seed in range(SEEDS)
        }
        self.residents = [(name, makers[name](0, 2), makers[name](0, 0)) for name in residents]

    def age_residents(self, epochs: int) -> None:
        """Fills a loader's records of its latest epochs and blocks, which grow to a bound."""
        for _, *loaders in self.residents:
            for loader in loaders * epochs:
                list(loader)

    def compare(self, what: str, found: Iterable[object], expected: list[object]) -> None:
        self.batches += len(expected)
        if list(found) != expected:
            raise SystemExit(f"{what}: wrong batches, after {self.loaders} loaders")

    def make(self, name: str, seed: int) -> AnyLoader:
        self.loaders += 1
        return self.makers[name](seed, self.random.randint(1, 3))

    def use(self, name: str) -> None:
        seed, fate = self.random.randrange(SEEDS), self.random.choice(self.fates)
        loader, expected = self.make(name, seed), self.expected[name, seed]
        what, is_ours = f"{name}, {fate}", isinstance(loader, fl.Loader)
        stop = self.random.randrange(len(expected))
        batches = digests(loader)
        self.compare(what, itertools.islice(batches, stop), expected[:stop])
        if fate == "run out":
            self.compare(what, batches, expected[stop:])
        elif fate == "forked":
            arguments = what, batches, expected[stop:]
            child = multiprocessing.get_context("fork").Process(target=self.compare, args=arguments)
            child.start()
            self.compare(*arguments)
            child.join()
            if child.exitcode:
                raise SystemExit(f"{what}: the child's exit status is {child.exitcode}")
        elif fate == "closed" and is_ours:
            loader.close()
        elif fate == "dropped in a cycle":
            cycle = [loader, batches]
            cycle.append(cycle)
        elif fate == "restarted" and is_ours:
            loader.set_epoch(0)
            self.compare(what, digests(loader), expected)
            loader.stats()
        elif fate == "resumed":
            second = self.make(name, seed)
            second.load_state_dict(pickle.loads(pickle.dumps(loader.state_dict())))
            self.compare(what, digests(second), expected[stop:])

    def run_round(self) -> None:
        for name in self.random.sample(list(self.makers), len(self.makers)):
            self.use(name)
        for name, resident, twin in self.residents:
            self.compare(f"resident {name}", digests(resident), list(digests(twin)))
        if self.random.random() < 0.3:
            shutil.rmtree(os.environ["FEEDLINE_CACHE_DIR"], ignore_errors=True)


def heap_in_use_bytes() -> int:
    class Info(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    counts = mallinfo().counts
    return counts[4] + counts[7]  # in mappings of their own, and in the arenas


def read_each(folder: str, read: Callable[[Path], str]) -> list[str]:
    """Of the entries of a folder in /proc that are still there."""
    found = []
    for path in Path(folder).iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append(read(path))
    return found


def measure() -> tuple[int, ...]:
    """In the order of ALLOWANCES."""
    gc.collect()
    process = psutil.Process()
    threads = read_each("/proc/self/task", lambda task: (task / "comm").read_text())
    mappings = Path("/proc/self/maps").read_bytes().count(b"\n")
    files = read_each("/proc/self/fd", os.readlink)
    pooled = min(threads.count("feedline-io\n"), POOLED_THREADS)
    sockets = sum(file.startswith("socket:") for file in files)
    return (
        process.memory_info().rss >> 10,
        heap_in_use_bytes() >> 10,
        sys.getallocatedblocks(),
        len(threads) - pooled,
        len(files) - min(sockets, POOLED_SOCKETS),
        mappings - 2 * pooled,  # a stack and its guard
        len(process.children(recursive=True)),
    )


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def run(soak: Soak, args: argparse.Namespace) -> tuple[np.ndarray, float, float]:
    """One row of measurements a round, in a flat array that makes no Python objects."""
    samples, started, cpu_before = array("q"), time.monotonic(), cpu_seconds()
    gc.collect()
    gc.freeze()  # so that collections do not walk PyTorch's modules
    for number in itertools.count(1):
        soak.run_round()
        samples.extend(measure())
        elapsed = time.monotonic() - started
        if args.verbose:
            print(f"{elapsed:.0f} s:", *samples[-len(ALLOWANCES) :], file=sys.stderr, flush=True)
        if number >= args.rounds and elapsed >= args.minutes * 60:
            break
        if args.duty < 1:
            time.sleep(max((cpu_seconds() - cpu_before) / args.duty - elapsed, 0))
    gc.unfreeze()
    return np.reshape(samples, (number, -1)), elapsed, cpu_seconds() - cpu_before


def judge(samples: np.ndarray) -> dict[str, Fields]:
    _, middle, last = np.array_split(samples, 3)
    return {
        name: {
            "middle": [int(middle[:, i].min()), int(middle[:, i].max())],
            "last": [int(last[:, i].min()), int(last[:, i].max())],
            "has_grown": bool(last[:, i].min() > middle[:, i].max() + allowance),
        }
        for i, (name, allowance) in enumerate(ALLOWANCES.items())
    }


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the least time to run")
    parser.add_argument("--rounds", type=int, default=9, help="the least number of rounds")
    parser.add_argument("--duty", type=float, default=1, help="rests to use this share of a core")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--media", action="store_true", help="clips and recordings, with forks")
    parser.add_argument("--verbose", action="store_true", help="prints each round's measurements")
    args = parser.parse_args(arguments)
    if args.rounds < 3 or args.duty <= 0:
        parser.error("it takes at least 3 rounds, and a duty above 0")
    warnings.simplefilter("ignore")  # of restarts and forks
    logging.getLogger("feedline").setLevel(logging.ERROR)  # of bad samples
    torch.set_num_threads(1)
    servers.isolate(os.environ)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    with scratch_folder() as folder, serving(folder, args.seed) as url:
        os.environ.update(servers.environment_for(url))
        (write_media if args.media else write_data)(folder)
        makers = (media_makers if args.media else loader_makers)(folder, url)
        soak = Soak(makers, args.seed, args.media)
        soak.age_residents(min(round(20 * args.minutes), 400))
        samples, seconds, cpu = run(soak, args)
        for _, *loaders in soak.residents:
            for loader in loaders:
                loader.close()

    quantities = judge(samples)
    totals = {"seconds": round(seconds), "CPU seconds": round(cpu), "rounds": len(samples)}
    totals |= {"loaders": soak.loaders, "batches": soak.batches}
    if args.json:
        print(json.dumps(totals | {"quantities": quantities}))
    else:
        print(", ".join(f"{count:,} {name}" for name, count in totals.items()), end="\n\n")
        span = "{:,} to {:,}".format
        rows = [
            (name, span(*q["middle"]), span(*q["last"]), "GREW" if q["has_grown"] else "flat")
            for name, q in quantities.items()
        ]
        print(table(("", "Middle third", "Last third", "Verdict"), rows))
    return int(any(quantity["has_grown"] for quantity in quantities.values()))


if __name__ == "__main__":
    sys.exit(main())
