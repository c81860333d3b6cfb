"""Small data, under the names that the manual's examples use."""

import gzip
import json

import coco_files
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import video_files
import yolo_files
import zstandard
from audio_files import by_soundfile, sound
from columnar_files import with_features
from pipelines import encoded, noise, write_folder
from record_files import example, framed, of_pixels, write_datums
from tars import tar_bytes
from token_files import piece_model, sentences, write_indexed, write_lines

PHOTOS = [
    f"{species}/{number}.jpg" for species in ("cats", "dogs", "fish") for number in range(1, 9)
]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def photo(seed):
    return encoded(noise(60 + seed, 90 - seed, seed), quality=90)


def write_images(root):
    for row, name in enumerate(PHOTOS):
        put(root / "photos" / name, photo(row))
    for row in range(4):
        put(root / f"noisy/{row}.jpg", photo(row))
        put(root / f"clean/{row}.jpg", photo(row))
    write_folder(root / "imagenet/train", 12)
    write_folder(root / "imagenet/val", 6)
    rows = [f"{name},{name.split('/')[0]},0.5" for name in PHOTOS]
    write_lines(root / "train.csv", ["file,species,weight", *rows])
    visits = [f"{row},p{row // 2},{'sun road'[: row % 3 * 4].strip()}" for row in range(1, 9)]
    write_lines(root / "visits.csv", ["id,patient,tags", *visits])
    np.save(root / "images.npy", noise(3, 8))

    put(root / "masks/1.png", encoded(noise(60, 90)[..., 0] % 5, "PNG"))
    write_lines(root / "pairs.csv", ["path,mask", "photos/cats/1.jpg,masks/1.png"])
    (root / "coco/train2017").mkdir(parents=True)
    document = coco_files.document([(64, 48), (48, 64), (60, 40), (40, 60)])
    _, annotations = coco_files.write(root / "coco/train2017", document)
    yolo_files.write(root / "people")
    (root / "coco/annotations").mkdir()
    annotations.rename(root / "coco/annotations/instances_train2017.json")


def write_records(root):
    for shard in range(4):
        members, records = [], []
        for row in range(shard * 6, shard * 6 + 6):
            fields = {"jpg": photo(row), "cls": b"%d" % (row % 3), "txt": b"the cat sat"}
            members += [(f"{row:03}.{name}", value) for name, value in fields.items()]
            features = {"image/encoded": [photo(row)], "label": [row % 3], "boxes": [0.0] * 8}
            records.append(framed(example(**features)))
        put(root / f"shards/train-{shard:03}.tar", tar_bytes(members))
        put(root / f"records/train-{shard:03}", b"".join(records))
    write_datums(root / "train_lmdb", [of_pixels(noise(8, 8))])


def write_text(root):
    lines = "".join(json.dumps({"text": text, "score": 0.5}) + "\n" for text in sentences(8))
    put(root / "corpus/0.jsonl.zst", zstandard.compress(lines.encode()))
    put(root / "corpus/0.bin", np.arange(20_000, dtype="u2").tobytes())
    write_indexed(root / "corpus_text_document", [3000, 700, 40, 1300])
    write_lines(root / "train.en", sentences(50, seed=1))
    write_lines(root / "train.de", sentences(50, seed=2))
    put(root / "spm.model", piece_model())


def write_columns(root):
    images = [{"bytes": photo(row), "path": name} for row, name in enumerate(PHOTOS)]
    table = pa.table({"image": images, "label": [row // 8 for row in range(len(PHOTOS))]})
    labels = {"_type": "ClassLabel", "names": ["cats", "dogs", "fish"]}
    (root / "pets/data").mkdir(parents=True)
    for split in "train", "test":
        path = root / f"pets/data/{split}-00000-of-00001.parquet"
        pq.write_table(with_features(table, label=labels), path)


def write_videos(root):
    video = video_files.write(root / "video.mp4", count=75, sound=True, preset="veryfast")
    for name in "jump/1", "jump/2", "wave/1", "wave/2":
        put(root / f"actions/{name}.mp4", video.read_bytes())
    rows = ["actions/jump/1.mp4,jump,0.5,2", "actions/wave/1.mp4,wave,2,2.5"]
    write_lines(root / "events.csv", ["path,label,start,end", *rows])


def write_audio(root):
    clips = [by_soundfile(sound(1 + row / 4, seed=row), 16000, "FLAC") for row in range(8)]
    for row, clip in enumerate(clips):
        put(root / f"speech/{row}.flac", clip)
        put(root / f"sounds/{('bell', 'horn')[row % 2]}/{row}.flac", clip)
    put(root / "noise/street.flac", clips[0])
    rows = [f"speech/{row}.flac,0.25,0.75,the cat sat" for row in range(len(clips))]
    write_lines(root / "utterances.csv", ["path,start,end,text", *rows])
    voices = [{"bytes": clip, "path": None} for clip in clips]
    table = pa.table({"audio": voices, "text": ["the cat sat"] * len(clips)})
    pq.write_table(with_features(table, audio={"_type": "Audio"}), root / "voices.parquet")


def write(root):
    write_audio(root)
    write_columns(root)
    write_images(root)
    write_records(root)
    write_text(root)
    write_videos(root)
    return root


def upload(root, bucket):
    bucket.put_folder(root / "photos", "photos")
    bucket.put("embeddings.npy", (root / "images.npy").read_bytes())
    for shard in (root / "shards").iterdir():
        bucket.put(shard.name, shard.read_bytes())
        bucket.put(f"{shard.name}.gz", gzip.compress(shard.read_bytes()))
