"""Reads a robot dataset in LeRobot's version 2 layout: each Parquet row with its cameras' frames.

python examples/lerobot.py DATASET [CAMERA...]

A sample has "observation.state" and "action", and for each camera the frame at the row's timestamp
and the one before it. By default it takes all cameras.
"""

import json
import sys
from pathlib import Path

import numpy as np

import feedline as fl
from feedline import ops

VECTORS = "observation.state", "action"


def stack_vectors(batch):
    """Parquet's lists may differ in length, so a batch has them as lists of arrays."""
    return batch | {name: np.stack(batch[name]).astype(np.float32) for name in VECTORS}


def dataset(root, cameras=(), size=224, batch_size=32):
    root = Path(root)
    info = json.loads((root / "meta/info.json").read_text(encoding="utf-8"))
    cameras = cameras or [key for key, each in info["features"].items() if each["dtype"] == "video"]
    period = 1 / info["fps"]

    def chunk(folder):
        """The folder's number is a part of each video's path, and is in no column."""
        columns = [*VECTORS, "timestamp", "episode_index"]
        data = fl.parquet(folder / "*.parquet", columns)
        for camera in cameras:
            data = data.map(
                ops.read_file(
                    "episode_{episode_index:06d}.mp4", root=root / "videos" / folder.name / camera
                ),
                # Some recorders stamp a row at the end of its frame, so allow a whole period.
                ops.decode_video(
                    time_field="timestamp",
                    offsets=[-period, 0],
                    tolerance=1.01 * period,
                    into=camera,
                ),
                ops.resize((size, size), field=camera),
                ops.to_tensor(field=camera),
            )
        return data

    chunks = [chunk(folder) for folder in sorted(root.glob("data/chunk-*"))]
    return fl.concat(chunks).shuffle().batch(batch_size).map(stack_vectors)


def main(root, *cameras):
    data = dataset(root, cameras)
    rows = 0
    for batch in fl.Loader(data):
        if not rows:
            for name, values in batch.items():
                print(name, values.dtype, values.shape)
        rows += len(batch["action"])
    print(f"{rows:,} rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
