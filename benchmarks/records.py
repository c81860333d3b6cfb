"""TFRecord, LMDB and JSON Lines against their Python readers, and cache() against none.

    python benchmarks/records.py IMAGE_FOLDER [--threads 1] [--rounds 3] [--scale 1] [--json]

Both sides make the same batches from files in the page cache, in alternating passes, and each has
`--threads` cores: the Python readers as that many processes. The record files are generated. It
needs the packages lmdb, protobuf and tfrecord.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import lmdb
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tfrecord.reader import example_loader
from tfrecord.writer import TFRecordWriter

import feedline as fl
from feedline import ops

BATCH = 256
SIDE = 64


def make_datum_class():
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto")
    message = file.message_type.add(name="Datum")
    for number, name in enumerate(["channels", "height", "width", "data", "label"], 1):
        kind = "TYPE_BYTES" if name == "data" else "TYPE_INT32"
        message.field.add(name=name, number=number, type=kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Datum"))


Datum = make_datum_class()


def write_tfrecord(path, count, rng):
    writer = TFRecordWriter(str(path))
    for row in range(count):
        features = {"image": (rng.bytes(3072), "byte"), "label": (row % 10, "int")}
        writer.write(features | {"vector": (rng.random(32).tolist(), "float")})
    writer.close()


def read_tfrecord(path):
    """This package checks no checksum, so it does less than Feedline."""
    return example_loader(str(path), None, {"image": "byte", "label": "int", "vector": "float"})


def write_lmdb(path, count, rng):
    with lmdb.open(str(path), map_size=1 << 33, sync=False) as db, db.begin(write=True) as writing:
        for row in range(count):
            pixels = rng.bytes(3 * SIDE * SIDE)
            datum = Datum(channels=3, height=SIDE, width=SIDE, data=pixels, label=row % 10)
            writing.put(b"%08d" % row, datum.SerializeToString())


def read_lmdb(path):
    with lmdb.open(str(path), readonly=True, lock=False) as db, db.begin(buffers=True) as reading:
        for key, value in reading.cursor():
            datum = Datum.FromString(value)
            planes = np.frombuffer(datum.data, np.uint8).reshape(-1, datum.height, datum.width)
            yield {"key": bytes(key), "image": planes.transpose(1, 2, 0), "label": datum.label}


def write_json_lines(path, count, rng):
    words = [rng.bytes(1 + i % 4).hex() for i in range(999)] + ['"é"\n']
    with open(path, "w", encoding="utf-8") as file:
        for row in range(count):
            text = " ".join(words[i] for i in rng.integers(0, 1000, 150))
            print(json.dumps({"id": row, "text": text, "score": rng.random()}), file=file)


def read_json_lines(path):
    with open(path, encoding="utf-8") as file:
        yield from map(json.loads, file)


FORMATS = [
    ("TFRecord, 3 kB", ".tfrecord", 20_000, write_tfrecord, read_tfrecord, fl.tfrecord),
    ("LMDB, 12 kB Datum", ".lmdb", 10_000, write_lmdb, read_lmdb, fl.lmdb),
    ("JSON Lines, 1 kB", ".jsonl", 20_000, write_json_lines, read_json_lines, fl.lines),
]


def collate(samples):
    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    return {
        name: values if isinstance(values[0], str | bytes) else np.array(values, order="C")
        for name, values in columns.items()
    }


def read_batches(read, path):
    """The batches stay in the worker, which spares the Python side their transfer."""
    count, samples = 0, []
    for count, sample in enumerate(read(path), 1):
        samples.append(sample)
        if count % BATCH == 0:
            collate(samples)
            samples.clear()
    if samples:
        collate(samples)
    return count


def loader_pass(data, threads, epochs=1):
    def run():
        with fl.Loader(data, threads=threads) as loader:
            return sum(len(batch["__id__"]) for _ in range(epochs) for batch in loader)

    return run


def compare(name, theirs, ours, rounds):
    """The first pass of each side warms it, and does not count."""
    assert theirs() == ours()
    rates = {theirs: [], ours: []}
    for _ in range(rounds):
        for run, measured in rates.items():
            began = time.perf_counter()
            measured.append(run() / (time.perf_counter() - began))
    baseline, feedline = map(statistics.median, rates.values())
    return {"case": name, "baseline": baseline, "feedline": feedline, "ratio": feedline / baseline}


def compare_formats(folder, pool, args):
    rng = np.random.default_rng(0)
    for name, suffix, count, write, read, source in FORMATS:
        paths = [folder / f"{part}{suffix}" for part in range(args.threads)]
        for path in paths:
            write(path, max(1, int(count * args.scale) // args.threads), rng)
        jobs = [(read, path) for path in paths]
        ours = loader_pass(fl.concat(map(source, paths)).batch(BATCH), args.threads)
        yield compare(
            name, lambda jobs=jobs: sum(pool.starmap(read_batches, jobs)), ours, args.rounds
        )


def compare_caches(args):
    source = fl.image_folder(args.images)
    source = source.select(range(min(len(source), max(1, int(500 * args.scale)))))
    resized = source.map(ops.decode_image(), ops.resize(256))
    steps = ops.random_crop(224), ops.random_horizontal_flip(), ops.to_tensor()
    for store in ("memory", "disk"):
        without, with_cache = (
            loader_pass(data.shuffle().map(*steps).batch(32), args.threads, epochs=3)
            for data in (resized, resized.cache(store=store))
        )
        yield compare(f"cache(store={store!r}), resize(256)", without, with_cache, args.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", help="an image folder, for cache()")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the number of samples")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, context.Pool(args.threads) as pool:
        os.environ["FEEDLINE_CACHE_DIR"] = os.path.join(folder, "cache")
        rows = [*compare_formats(Path(folder), pool, args), *compare_caches(args)]
    if args.json:
        print(json.dumps(rows, indent=1))
        return
    print("| Case | Baseline, samples/s | Feedline, samples/s | Ratio |\n|---|---|---|---|")
    for row in rows:
        print("| {case} | {baseline:,.0f} | {feedline:,.0f} | {ratio:.1f} |".format(**row))


if __name__ == "__main__":
    main()
