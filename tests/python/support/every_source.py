"""A few small files for each source, and the call that opens them under a root."""

import functools
import io
import json

import coco_files
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import record_files
import token_files
from tars import tar_bytes

import feedline as fl


def _written(write, table):
    write(table, file := io.BytesIO())
    return file.getvalue()


def _write_arrow(table, file):
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


@functools.cache
def files(number):
    """What the files hold follows from a digit, but their names and sizes do not."""
    digit, array = b"%d" % number, io.BytesIO()
    np.save(array, np.arange(6, dtype=np.uint16) + number)
    document = coco_files.document([(8, 8)] * 2) | {"categories": coco_files.CATEGORIES}
    words = [word for word in token_files.WORDS if len(word) == len(token_files.WORDS[0])]
    table = pa.table({"n": [number], "data": [digit * 3000]})
    return {
        "table/k=1/0.parquet": _written(functools.partial(pq.write_table, compression=None), table),
        "x.arrow": _written(_write_arrow, table),
        "photos/ant/1.jpg": b"ant" + digit,
        "photos/bee/a b+%.jpg": b"bee" + digit,
        "list.csv": b"path,label\nphotos/ant/1.jpg," + digit,
        "x.npy": array.getvalue(),
        "shards/0.tar": tar_bytes([("a.cls", digit)]),
        "shards/1.tar": tar_bytes([("b.cls", digit)]),
        "x.tfrecord": record_files.framed(record_files.example(label=[number])),
        "x.txt": words[number].encode(),
        "coco/0.jpg": digit,
        "coco/1.jpg": digit,
        "coco.json": json.dumps(document).encode(),
    }


SOURCES = {
    "image_folder": lambda root, **own: fl.image_folder(f"{root}/photos", **own),
    "manifest": lambda root, **own: fl.manifest(f"{root}/list.csv", **own),
    "arrays": lambda root, **own: fl.arrays(x=f"{root}/x.npy", **own),
    "webdataset": lambda root, **own: fl.webdataset(f"{root}/shards/*.tar", stream=False, **own),
    "stream": lambda root, **own: fl.webdataset(f"{root}/shards/{{0..1}}.tar", stream=True, **own),
    "tfrecord": lambda root, **own: fl.tfrecord(f"{root}/x.tfrecord", stream=False, **own),
    "lines": lambda root, **own: fl.lines(f"{root}/x.txt", stream=False, **own),
    "tokenized": lambda root, **own: fl.lines(
        f"{root}/x.txt", tokenizer=token_files.word_tokenizer(), **own
    ),
    "parallel_text": lambda root, **own: fl.parallel_text(
        f"{root}/x.txt", f"{root}/x.txt", token_files.word_tokenizer(), **own
    ),
    "tokens": lambda root, **own: fl.tokens(f"{root}/x.npy", 2, **own),
    "files": lambda root, **own: fl.files(f"{root}/photos", **own).keep("data"),
    "read_file": lambda root, **own: fl.arrays(n=[0]).map(
        fl.ops.read_file("coco/{n}.jpg", root=root, **own)
    ),
    "parquet": lambda root, **own: fl.parquet(f"{root}/table", **own),
    "arrow": lambda root, **own: fl.arrow(f"{root}/x.arrow", **own),
    "coco": lambda root, **own: fl.coco(f"{root}/coco", f"{root}/coco.json", **own),
}


def on_disk(folder, number):
    for name, content in files(number).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def epoch(data):
    with fl.Loader(data.batch(1), seed=0, threads=1) as loader:
        return [
            {name: np.asarray(value).tolist() for name, value in batch.items()} for batch in loader
        ]
