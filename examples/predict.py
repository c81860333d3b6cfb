"""Inference on a folder of images: writes each file's name and its predicted class.

python examples/predict.py test_images predictions.csv
"""

import csv
import sys

import numpy as np

import feedline as fl
from feedline import ops


def dataset(paths, batch_size=64):
    return (
        fl.files(paths, extensions="images")
        .map(
            ops.decode_image(field="data"),
            ops.resize(256),
            ops.center_crop(224),
            ops.normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
        )
        .batch(batch_size)
    )


def model(images):
    """Stands for a trained model: its classes are the three colours."""
    return images.mean(axis=(2, 3))


def main(paths, output):
    with open(output, "w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "prediction"])
        for batch in fl.Loader(dataset(paths)):
            predictions = np.argmax(model(batch["image"]), axis=1)
            # On several ranks, the last step may repeat samples, which are not valid.
            rows = zip(batch["path"], predictions, batch["__valid__"], strict=True)
            writer.writerows((path, label) for path, label, is_valid in rows if is_valid)


if __name__ == "__main__":
    main(*sys.argv[1:])
