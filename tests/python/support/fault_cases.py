"""One small pipeline for each source, order and kind of stored file, for the tests of faults."""

import contextlib
import gzip
import io
import json
import os
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import token_files
from pipelines import MEAN, STD, encoded, noise, numbers, training

import feedline as fl
from feedline import ops
from feedline._tools import cli

ROWS = 8


def write_data(root):
    """The packages that only write are imported here, to keep the lab's processes small."""
    import coco_files
    import lmdb
    import pyarrow as pa
    import pyarrow.parquet as pq
    import soundfile
    import tars
    import video_files
    import zstandard
    from columnar_files import media_table
    from PIL import Image, PngImagePlugin
    from record_files import example, framed, of_pixels

    def put(name, data):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)

    exif, profile = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x112] = 6
    profile.add_text("Raw profile type exif", f"\nexif\n0\n{exif.tobytes().hex()}", zip=True)
    kinds = [
        ("JPEG", {"quality": 95}),
        ("JPEG", {"subsampling": 0, "exif": exif}),
        ("JPEG", {"progressive": True}),
        ("PNG", {"pnginfo": profile}),
        ("WEBP", {"exif": exif}),
        ("WEBP", {"quality": 100}),  # libwebp 1.2.4 may crash on a lossless one without memory
        ("BMP", {}),
        ("JPEG", {"restart_marker_blocks": 2}),
    ]
    rows = ["path,label,weight,note"]
    for row, (kind, options) in enumerate(kinds):
        name = f"class{row % 2}/{row}.{kind.lower()}"
        side = 96 if kind == "JPEG" else 20
        put(f"images/{name}", encoded(noise(side, side + 8, row), kind, **options))
        rows.append(f'images/{name},class{row % 2},{row}.5,"row, {row}"')
    put("list.csv", "\n".join(rows))

    array = io.BytesIO()
    np.save(array, np.arange(ROWS * 600, dtype="u2").reshape(ROWS, 600))
    put("array.npy", array.getvalue())
    for shard in range(2):
        own = range(shard * ROWS // 2, (shard + 1) * ROWS // 2)
        members = [
            (f"{row}.{ending}", data)
            for row in own
            for ending, data in {
                "cls": b"%d" % row,
                "json": b'{"row": [%d]}' % row,
                "txt.gz": gzip.compress(b"row %d" % row),
                "bin": noise(40, 40, row).tobytes(),
            }.items()
        ]
        put(f"tar/{shard}.tar", tar := tars.tar_bytes(members))
        put(f"gzip/{shard}.tar.gz", gzip.compress(tar))
        put(f"zstd/{shard}.tar.zst", zstandard.ZstdCompressor().compress(tar))
        records = [example(x=[row], name=[b"a", b"b"], box=[0.5] * row) for row in own]
        put(f"tfrecord/{shard}.tfrecord", b"".join(map(framed, records)))
        objects = [{"text": f"row {row}", "row": row, "more": {"a": [row]}} for row in own]
        put(f"jsonl/{shard}.jsonl", "".join(json.dumps(each) + "\n" for each in objects))
        put(f"text/{shard}.txt", "\n".join(token_files.sentences(ROWS // 2 + 1, shard)))
    command("index", root / "tar", "--output", root / "tar.index")

    for name, count in ("lmdb", ROWS), ("large-lmdb", 4096):  # a smaller index is not stored
        with lmdb.open(str(root / name), sync=False) as database, database.begin(write=True) as to:
            for row in range(count):
                to.put(b"%05d" % row, of_pixels(noise(2, 2, row % ROWS), row).SerializeToString())

    (root / "coco").mkdir()
    document = coco_files.document([(24 + row, 28 - row) for row in range(4)], most_boxes=2)
    coco_files.write(root / "coco", document)
    put("large-coco.json", json.dumps(document) + " " * 2**20)  # nor is that of a smaller file
    token_files.write_indexed(root / "tokens", range(500, 500 + 100 * ROWS, 100))
    put("tokenizer.model", token_files.piece_model())
    for row in range(256):  # the index of fewer is not stored
        put(f"yolo/{row}.png", encoded(noise(6, 8, row), "PNG"))
        put(f"yolo/{row}.txt", "0 0.5 0.5 0.5 0.5")
    for row, kind in enumerate(("wav", "flac", "mp3", "ogg")):
        put(f"sounds/{kind}/0.{kind}", b"")
        samples = noise(100, 40 + 10 * row, row).ravel() / 512
        soundfile.write(root / f"sounds/{kind}/0.{kind}", samples, 16000)
    (root / "videos/a").mkdir(parents=True)
    for name in ("0.mp4", "1.mkv"):
        video_files.write(root / "videos/a" / name, count=12)
    table = media_table(0, ROWS)
    pq.write_table(table, root / "table.parquet", row_group_size=3, write_page_checksum=True)
    with pa.ipc.new_file(root / "table.arrow", table.schema) as writer:
        writer.write_table(table)
    return root


def command(*words):
    """Runs the command line, but lets its exceptions through."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert cli._run([*map(str, words), "--json"]) == 0


class Place(NamedTuple):
    data: str  # a path or a URI
    output: str


class Case(NamedTuple):
    build: Callable  # gives a dataset, or what a command wrote
    files: str = ""  # a pattern of the data files that it reads as it runs
    stores: tuple = ()  # kinds of file in the cache folder
    options: dict = {}  # noqa: RUF012 - of the loader
    is_remote: bool = False
    settings: dict = {}  # noqa: RUF012 - of the environment, where {} is the cache folder


def folder(at):
    return fl.image_folder(f"{at.data}/images")


def decoded(data):
    return data.map(ops.decode_image(apply_exif_orientation=True), ops.resize((12, 12)))


def augmented(at):
    steps = (
        ops.rand_augment(),
        ops.random_apply([ops.color_jitter(0.4, 0.4, 0.4, 0.1), ops.gaussian_blur(3)], 0.8),
        ops.random_rotation(20, "bilinear"),
        ops.random_crop(12, padding=2, padding_mode="reflect"),
        ops.normalize(MEAN, STD),
        ops.random_erasing(1.0, value="random"),
    )
    mixing = ops.random_choice([ops.mixup(num_classes=2), ops.cutmix(num_classes=2)])
    return decoded(folder(at).select([3, 6])).map(*steps).batch(2).map(mixing)


def masks(at):
    data = fl.coco(f"{at.data}/coco", f"{at.data}/coco/instances.json", masks=True, first_label=1)
    steps = ops.random_iou_crop(), ops.resize(16, max_size=24), ops.sanitize_bounding_boxes()
    data = data.shuffle().map(ops.decode_image(), *steps).batch(2, group_by="aspect_ratio")
    return data.map(ops.pad_images(8, ops.normalize(MEAN, STD)))


def anchors(at):
    data = fl.coco(f"{at.data}/coco", f"{at.data}/large-coco.json", first_label=1)
    match = ops.match_anchors([[0, 0, 0.5, 0.5], [0.2, 0.2, 1, 1]], size=12)
    return decoded(data).map(match).batch(2)


def mosaics(at):
    data = fl.yolo(f"{at.data}/yolo").select(range(6))
    return data.map(ops.decode_image(), ops.mosaic(16)).keep("image").batch(3)


def buckets(at):
    data = folder(at).map(ops.decode_image(), ops.resize_to_bucket([(8, 8), (8, 16)]))
    return data.shuffle().batch(2, group_by="aspect_ratio")


def scanned(at):
    data = fl.tfrecord(f"{at.data}/tfrecord").filter_length(1, fields="box")
    return data.split([0.6, 0.4], key="x")[0].balanced("x").batch(4)


def pairs(at):
    texts = f"{at.data}/text/0.txt", f"{at.data}/text/1.txt"
    data = fl.parallel_text(*texts, f"{at.data}/tokenizer.model", eos=True).filter_length(1, 99)
    return data.shuffle().bucket(max_tokens=200).map(ops.pad_tokens())


def tokenized(at):
    tokenize = ops.tokenize(f"{at.data}/tokenizer.model", field="text")
    return fl.lines(f"{at.data}/text/*.txt").batch(4).map(tokenize)


def tokenized_lines(at):
    data = fl.lines(f"{at.data}/jsonl", tokenizer=f"{at.data}/tokenizer.model", field="text")
    return data.pack(16).batch(2)


def shards(at, name="tar", **options):
    return fl.webdataset(f"{at.data}/{name}/*", **options)


def is_even(sample):
    return sample.get("cls", sample.get("x")) % 2 == 0


def doubled(sample):
    return {"x": sample["x"] * 2, "text": str(sample["x"]), "kept": {"any": "object"}}


class Items:
    def __iter__(self):
        return ({"x": row} for row in range(ROWS))


def chosen(at):
    first, second = numbers(2 * ROWS).split([0.5, 0.5], stratify="label")
    return fl.concat(first.filter(is_even), second.select([0, 2])).rename(label="y").batch(4)


def written(at):
    files = sorted(Path(at.output).glob("[!.]*"))
    return {path.name: zlib.crc32(path.read_bytes()) for path in files}


def packed(at, *options, to=None):
    words = "--samples-per-shard", 4, "--threads", 1, "--overwrite", "--on-error", "skip"
    command("pack", f"{at.data}/images", to or at.output, *words, *options)
    return written(at)


def indexed(at):
    command("index", f"{at.data}/tar", "--output", f"{at.output}/feedline.index")
    return written(at)


def uploaded(at):
    to = f"{at.data}-{zlib.crc32(at.output.encode())}"
    packed(at, to=to)
    return fl.webdataset(to, index=f"{to}/feedline.index").keep("cls").batch(4)


def recordings(at):
    data = fl.audio_folder(f"{at.data}/sounds").map(ops.decode_audio(seconds=0.1))
    return data.filter_duration(0.5).batch(2)


def clips(at):
    data = fl.video_folder(f"{at.data}/videos").map(ops.decode_video(frames=2, stride=3))
    return data.map(ops.random_resized_crop(12), ops.to_tensor()).batch(2)


def copied(at):
    return {"copy": zlib.crc32(Path(fl.local_path(f"{at.data}/tar/0.tar")).read_bytes())}


def over_http(at):
    return fl.webdataset(
        at.data.replace("s3:/", os.environ["AWS_ENDPOINT_URL"]) + "/tar/0.tar"
    ).batch(2)


def opened(at):
    with fl.open(f"{at.data}/tar/1.tar") as file:
        return {"object": zlib.crc32(file.read())}


CONTRACT = fl.Contract({"x": fl.Field("int64", (), range=(0, ROWS))}, samples=ROWS)
IMAGES, ENDLESS = "images/*/*", {"steps_per_epoch": 3}

CASES = {
    "folder": Case(
        lambda at: training(folder(at).shuffle(), 12).batch(4), IMAGES, ("listings", "entry-points")
    ),
    "manifest": Case(lambda at: decoded(fl.manifest(f"{at.data}/list.csv")).batch(4), IMAGES),
    "augmented": Case(augmented),
    "cache on disk": Case(
        lambda at: decoded(folder(at)).cache(store="disk").batch(4), IMAGES, ("steps",)
    ),
    "cache in memory": Case(lambda at: shards(at).cache(store="memory").batch(4), "tar/*"),
    "npy": Case(
        lambda at: fl.arrays(x=f"{at.data}/array.npy", y=["a"] * ROWS).batch(4), "array.npy"
    ),
    "tar": Case(lambda at: shards(at).shuffle(4, 2).batch(4), "tar/*", ("shard-indexes",)),
    "tar with index": Case(
        lambda at: shards(at, index=f"{at.data}/tar.index").shuffle().batch(4), "tar.index"
    ),
    "tar stream": Case(lambda at: shards(at, stream=True).shuffle(4).batch(4), "tar/*"),
    "gzip": Case(lambda at: shards(at, "gzip").filter(is_even).batch(2), "gzip/*"),
    "zstd": Case(lambda at: shards(at, "zstd").batch(4), "zstd/*"),
    "tfrecord": Case(lambda at: fl.tfrecord(f"{at.data}/tfrecord").batch(4), "tfrecord/*"),
    "tfrecord stream": Case(
        lambda at: fl.tfrecord(f"{at.data}/tfrecord", stream=True).batch(4), "tfrecord/*"
    ),
    "json lines": Case(lambda at: fl.lines(f"{at.data}/jsonl").shuffle().batch(4), "jsonl/*"),
    "text stream": Case(lambda at: fl.lines(f"{at.data}/text/*", stream=True).batch(4), "text/*"),
    "lmdb": Case(lambda at: fl.lmdb(f"{at.data}/lmdb").shuffle().batch(4), "lmdb/data.mdb"),
    "large lmdb": Case(
        lambda at: fl.lmdb(f"{at.data}/large-lmdb").select([0, 2000, 4095]).batch(2),
        stores=("lmdb-indexes",),
    ),
    "coco": Case(masks, "coco/*.json"),
    "large coco": Case(anchors, "coco/*.jpg", ("coco",)),
    "yolo": Case(mosaics, stores=("yolo",)),
    "buckets": Case(buckets, stores=("image-sizes",)),
    "recordings": Case(recordings, "sounds/*/*", ("durations",)),
    "clips": Case(clips, "videos/*/*", ("plugins",)),
    "scans": Case(scanned, stores=("lengths", "keys", "groups")),
    "parquet": Case(
        lambda at: fl.parquet(f"{at.data}/table.parquet").shuffle().batch(4),
        "table.parquet",
        ("columns",),
    ),
    "arrow": Case(lambda at: fl.arrow(f"{at.data}/table.arrow").batch(4), "table.arrow"),
    "token windows": Case(
        lambda at: fl.tokens(f"{at.data}/array.npy", 500, targets=True).batch(4), "array.npy"
    ),
    "packed tokens": Case(
        lambda at: fl.tokens(f"{at.data}/tokens").shuffle().pack(1000).batch(4), "tokens.*"
    ),
    "parallel text": Case(pairs, "text/*", ("tokenized-text", "tokenized-files")),
    "tokenized lines": Case(tokenized_lines),
    "tokenize": Case(tokenized),
    "sequence": Case(lambda at: fl.from_python(range(ROWS)).batch(4)),
    "iterable": Case(lambda at: fl.from_python(Items()).shuffle(4).batch(4)),
    "function": Case(lambda at: numbers(ROWS).map(doubled, mode="thread").batch(4)),
    "weighted": Case(lambda at: numbers(ROWS).weighted(range(1, 9)).batch(4)),
    "weighted once": Case(lambda at: numbers(ROWS).weighted(range(1, 9), 6, False).batch(4)),
    "balanced": Case(lambda at: numbers(ROWS).balanced().batch(4)),
    "groups": Case(lambda at: numbers(ROWS).shuffle().batch(2, group_by="label")),
    "chosen rows": Case(chosen),
    "mix": Case(lambda at: fl.mix([numbers(3), numbers(5)], [1, 2]).batch(4)),
    "mix of streams": Case(
        lambda at: fl.mix([shards(at, "gzip"), shards(at)]).batch(4), options=ENDLESS
    ),
    "contract": Case(
        lambda at: pickle.loads(pickle.dumps(numbers(ROWS).batch(4))),
        options={"contract": CONTRACT},
    ),
    "pack": Case(packed),
    "pack resized": Case(lambda at: packed(at, "--resize", 16)),
    "index": Case(indexed),
}
REMOTE_CASES = {
    "folder": Case(
        lambda at: folder(at).select([0, 5]).batch(1), stores=("object-listings", "blocks")
    ),
    "manifest": Case(lambda at: fl.manifest(f"{at.data}/list.csv").select([1]).batch(1)),
    "tar": Case(lambda at: shards(at, index=f"{at.data}/tar.index").batch(4), stores=("blocks",)),
    "stream": Case(lambda at: shards(at, "gzip").batch(4)),
    "tokens": Case(lambda at: fl.tokens(f"{at.data}/tokens.bin").select([0, 7]).batch(1)),
    "npy": Case(lambda at: fl.arrays(x=f"{at.data}/array.npy").batch(4)),
    "tiers": Case(
        lambda at: shards(at, index=f"{at.data}/tar.index").shuffle().batch(4),
        stores=("blocks", "near/blocks"),
        settings={"FEEDLINE_CACHE_TIERS": "memory=16KB,{}/near=1GB,default"},
    ),
    "http": Case(over_http),
    "local_path": Case(copied, stores=("blocks",)),
    "loan": Case(copied, stores=("loans",), settings={"FEEDLINE_CACHE_LIMIT": "1KB"}),
    "open": Case(opened),
    "pack": Case(uploaded),
}
CASES |= {f"s3 {name}": case._replace(is_remote=True) for name, case in REMOTE_CASES.items()}
