"""Parquet, beside an image folder, Hugging Face datasets and Ray Data.

    python benchmarks/parquet.py photos PHOTOS [--rows 10000] [--rounds 3] [--no-ray]
    python benchmarks/parquet.py remote PHOTOS [--rows 10000] [--delay-ms 30]
    python benchmarks/parquet.py text [--rows 1000000] [--rounds 3]

photos  Distinct copies of the photos, as `datasets` writes them and with pyarrow's defaults, under
        a global shuffle and the training recipe, from a warm page cache. Feedline's first epoch has
        an empty cache, and includes opening the files. `datasets` runs under PyTorch's loader,
        mapped or streaming, with whichever decoder and worker count a first trial finds best. It is
        timed once it is under way, so its conversion to Arrow and its start are left out. Ray Data
        shuffles only the order of its files.
remote  The same files in a MinIO behind a proxy that adds a delay, with an empty cache: the bytes
        that one epoch downloads, over those of the columns.
text    Rows of about 300 bytes under a global shuffle, as batches of 256 Python strings. `datasets`
        gets the best of several ways, once it is under way. Feedline runs four epochs from an empty
        cache. Then the peak of the memory that Feedline allocates, in a
        fresh process with an empty cache, at that size and at ten times it. Mapped files are not in
        that figure, as the kernel takes their pages back.

The readers take turns, and the ratios are the medians of those of each round.
"""

import argparse
import io
import itertools
import json
import os
import shutil
import statistics
import sys
import threading
import time
from functools import partial
from pathlib import Path

import common
import inputs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from feedline import ops

sys.path.insert(0, str(common.ROOT / "tests/python/support"))

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZE, TEXT_BATCH_SIZE = 64, 256
FILES = 4 * common.CORES  # so that each worker of a stream gets as many
WRITERS = ("datasets", "pyarrow")


def import_datasets(scratch):
    os.environ.update(HF_HOME=str(scratch / "hf"), HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import datasets

    datasets.disable_progress_bars()
    return datasets


def empty_cache():
    shutil.rmtree(os.environ["FEEDLINE_CACHE_DIR"], ignore_errors=True)


def ratios(rates, name, other):
    return [own / theirs for own, theirs in zip(rates[name], rates[other], strict=True)]


# ---- Photos ----


def write_photos(args, scratch):
    """Returns the image folder. The Parquet files go to a folder for each writer."""
    datasets = import_datasets(scratch)
    folder = inputs.make_copies(args.photos, scratch, copies=args.rows, resave=False)
    paths = sorted(folder.glob("*/*.jpg"))
    features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
    for number in range(FILES):
        own = paths[number * len(paths) // FILES : (number + 1) * len(paths) // FILES]
        columns = {
            "image": [{"bytes": path.read_bytes(), "path": path.name} for path in own],
            "label": [int(path.parent.name) for path in own],
        }
        table = pa.table(columns, features.arrow_schema)
        for writer in WRITERS:
            (scratch / writer).mkdir(exist_ok=True)
        datasets.Dataset(table).to_parquet(scratch / f"datasets/{number}.parquet")
        pq.write_table(table, scratch / f"pyarrow/{number}.parquet")
    return folder


def feedline_epoch(open_source, is_first=False):
    if is_first:
        empty_cache()
    started = time.perf_counter()
    data = open_source().shuffle()
    data = data.map(
        ops.decode_image(),
        ops.random_resized_crop(224),
        ops.random_horizontal_flip(),
        ops.normalize(MEAN, STD),
    )
    with fl.Loader(data.batch(BATCH_SIZE), world_size=1) as loader:
        count = sum(len(batch["image"]) for batch in loader)
        return count / (time.perf_counter() - started)


def peer_batches(datasets, folder, streams, decoder, workers):
    import torch
    import torchvision
    from PIL import Image
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
    steps += [v2.PILToTensor()] if decoder == "Pillow" else []
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    transform = v2.Compose(steps)

    def decode(file):
        if decoder == "Pillow":
            return Image.open(io.BytesIO(file)).convert("RGB")
        return torchvision.io.decode_image(
            torch.frombuffer(bytearray(file), dtype=torch.uint8), "RGB"
        )

    def collate(rows):
        images = [transform(decode(row["image"]["bytes"])) for row in rows]
        return torch.utils.data.default_collate(images), [row["label"] for row in rows]

    files = sorted(map(str, folder.glob("*.parquet")))
    data = datasets.load_dataset("parquet", data_files=files, split="train", streaming=streams)
    data = data.cast_column("image", datasets.Image(decode=False))
    data = data.shuffle(seed=0, buffer_size=1000) if streams else data
    loader = torch.utils.data.DataLoader(
        data, BATCH_SIZE, shuffle=not streams, num_workers=workers, collate_fn=collate
    )
    return common.endless(loader)


def ray_rate(job):
    import ray_loader
    from PIL import Image

    def transform(batch):
        files = (Image.open(io.BytesIO(each["bytes"])).convert("RGB") for each in batch["image"])
        return {"image": np.stack([ray_loader.crop_and_flip(image) for image in files])}

    ray = ray_loader.start_ray()
    ray.cloudpickle.register_pickle_by_value(ray_loader)
    files = sorted(map(str, Path(job.folder).glob("*.parquet")))
    data = ray.data.read_parquet(files * 4, shuffle="files")
    data = data.map_batches(transform, batch_size=job.block_size)
    return ray_loader.rate_of_ray_data(data, job)[0]


def compare_photos(args, scratch):
    folder, datasets = write_photos(args, scratch), import_datasets(scratch)

    def peer(writer, streams, decoder, workers, seconds=args.seconds):
        batches = peer_batches(datasets, scratch / writer, streams, decoder, workers)
        return common.burst_rate((len(labels) for _, labels in batches), workers, seconds)

    ways = itertools.product(["Pillow", "torchvision"], [common.CORES, 2 * common.CORES])
    best = max(ways, key=lambda way: peer("datasets", False, *way, args.seconds / 2))
    rates = {}
    for _, writer in common.alternate(WRITERS, args.rounds):
        source = partial(fl.parquet, scratch / writer)
        runs = {
            "first epoch": partial(feedline_epoch, source, True),
            "later epochs": partial(feedline_epoch, source),
            "image folder": partial(feedline_epoch, partial(fl.image_folder, folder)),
            "datasets, mapped": partial(peer, writer, False, *best),
            "datasets, streaming": partial(peer, writer, True, *best),
        }
        for name, run in runs.items():
            rates.setdefault(writer, {}).setdefault(name, []).append(run())
    result = {"peer": f"datasets {datasets.__version__}, {best[0]}, {best[1]} workers"}
    for writer, own in rates.items():
        if args.ray:
            job = {"job": "ray", "folder": scratch / writer, "seconds": args.seconds}
            job |= {"batch_size": BATCH_SIZE, "block_size": 256}
            own["Ray Data"] = [common.run_child(sys.executable, __file__, job)]
        own["peer"] = list(map(max, own["datasets, mapped"], own["datasets, streaming"]))
        result[f"written by {writer}"] = own | {
            "later over folder": ratios(own, "later epochs", "image folder"),
            "later over peer": ratios(own, "later epochs", "peer"),
            "first over peer": ratios(own, "first epoch", "peer"),
        }
    return result


def measure_remote(args, scratch):
    import servers

    write_photos(args, scratch)
    servers.isolate(os.environ)
    result = {}
    with (
        servers.Minio(scratch / "minio") as minio,
        servers.Proxy(servers.build_proxy(scratch), minio.port, scratch / "log") as proxy,
    ):
        bucket = minio.make_bucket()
        os.environ.update(servers.environment_for(proxy.url), AWS_DEFAULT_REGION="us-east-1")
        proxy.set(delay_ms=args.delay_ms)
        for writer in WRITERS:
            footers = map(pq.read_metadata, (scratch / writer).iterdir())
            groups = [each.row_group(i) for each in footers for i in range(each.num_row_groups)]
            used_bytes = sum(
                group.column(i).total_compressed_size
                for group in groups
                for i in range(group.num_columns)
            )
            uri = bucket.put_folder(scratch / writer, writer)
            proxy.clear()
            rate = feedline_epoch(partial(fl.parquet, uri), is_first=True)
            result[f"written by {writer}"] = {
                "first epoch": [rate],
                "downloaded over used": [sum(proxy.downloaded().values()) / used_bytes],
            }
    return result


# ---- Text ----


def write_text(folder, rows, seed=0):
    """Words by Zipf's law, so that they compress about as prose does."""
    rng = np.random.default_rng(seed)
    words = ["".join(map(chr, rng.integers(97, 123, size))) for size in rng.integers(2, 9, 30_000)]
    shares = 1 / np.arange(1, len(words) + 1)
    lengths = rng.integers(10, 90, rows)
    picks = rng.choice(len(words), lengths.sum(), p=shares / shares.sum()).astype(np.int32)
    lists = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], pa.array(words).take(picks))
    folder.mkdir()
    pq.write_table(pa.table({"text": pa.compute.binary_join(lists, " ")}), folder / "0.parquet")


def text_epochs(folder, count):
    """The rate of each, from an empty cache on."""
    empty_cache()
    rates, started = [], time.perf_counter()
    with fl.Loader(fl.parquet(folder).shuffle().batch(TEXT_BATCH_SIZE), world_size=1) as loader:
        for _ in range(count):
            rates.append(
                sum(len(batch["text"]) for batch in loader) / (time.perf_counter() - started)
            )
            started = time.perf_counter()
    return rates


def peak_memory(folder):
    """In MB, above what the process had with pyarrow imported."""

    def allocated():
        return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1000

    before, peak = allocated(), 0.0
    epoch = threading.Thread(target=text_epochs, args=(folder, 1))
    epoch.start()
    while epoch.is_alive():
        peak = max(peak, allocated())
        time.sleep(0.005)
    return peak - before


def text_peers(datasets, folder, seconds):
    import torch

    files = [str(folder / "0.parquet")]
    data = datasets.load_dataset("parquet", data_files=files, split="train")

    def shuffled():
        while True:
            yield from data.shuffle().iter(TEXT_BATCH_SIZE)

    def taken(workers):
        sampler = torch.utils.data.RandomSampler(data)
        sampler = torch.utils.data.BatchSampler(sampler, TEXT_BATCH_SIZE, drop_last=False)
        loader = torch.utils.data.DataLoader(
            data, None, sampler=sampler, num_workers=workers, collate_fn=dict
        )
        return common.endless(loader)

    def rate(make_batches):
        counts = (len(batch["text"]) for batch in make_batches())
        return common.burst_rate(counts, common.CORES, seconds)

    ways = {"shuffle().iter()": shuffled}
    ways |= {f"{count} workers": partial(taken, count) for count in (0, common.CORES)}
    return {f"datasets, {name}": partial(rate, way) for name, way in ways.items()}


def compare_text(args, scratch):
    import pyarrow.compute  # noqa: F401

    folder = scratch / "text"
    write_text(folder, args.rows)
    peers = text_peers(import_datasets(scratch), folder, args.seconds)
    rates = common.in_turns({"Feedline": partial(text_epochs, folder, 4)} | peers, args.rounds)
    own = rates.pop("Feedline")
    rates["first epoch"] = [epochs[0] for epochs in own]
    rates["later epochs"] = [statistics.harmonic_mean(epochs[1:]) for epochs in own]
    rates["peer"] = max((rates[name] for name in peers), key=statistics.median)
    rates["later over peer"] = ratios(rates, "later epochs", "peer")
    rates["first over peer"] = ratios(rates, "first epoch", "peer")
    for copies in 1, 10:
        for number in range(1, copies):
            os.link(folder / "0.parquet", folder / f"{number}.parquet")
        peak = common.run_child(sys.executable, __file__, {"job": "memory", "folder": folder})
        rates[f"peak MB at {copies * args.rows:,} rows"] = [peak]
    return {"text": rates}


def main():
    common.serve_child(lambda job: ray_rate(job) if job.job == "ray" else peak_memory(job.folder))
    cases = {"photos": compare_photos, "remote": measure_remote, "text": compare_text}
    parser = common.make_parser(__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of each timing of a peer")
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--ray", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    if args.case != "text" and not args.photos:
        parser.error("this case needs PHOTOS")
    args.rows = args.rows or (1_000_000 if args.case == "text" else 10_000)
    with common.scratch_folder() as scratch:
        result = cases[args.case](args, scratch)
    if args.json:
        print(json.dumps(result))
        return
    print(result.pop("peer", ""))
    for title, figures in result.items():
        rows = [
            (name, common.median_and_range(values, ".3f" if " over " in name else ",.0f"))
            for name, values in figures.items()
        ]
        print(common.table([title, "A second, or the ratio"], rows), end="\n\n")


if __name__ == "__main__":
    main()
