"""Cross-validation on a competition's table: several labels a row, and no patient on both sides.

python examples/kaggle_folds.py train.csv

The images are train/ID.jpg beside the table, whose rows look like this:

    id,patient,tags
    007,p12,effusion nodule
"""

import sys

import numpy as np

import feedline as fl
from feedline import ops

NORMALIZE = ops.normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def pipelines(train, validation, batch_size=32):
    train = train.shuffle().map(
        ops.decode_image(), ops.random_resized_crop(224), ops.random_horizontal_flip(), NORMALIZE
    )
    validation = validation.map(
        ops.decode_image(), ops.resize(256), ops.center_crop(224), NORMALIZE
    )
    return train.batch(batch_size), validation.batch(batch_size)


def main(table, fold_count=5):
    data = fl.manifest(table, path="train/{id}.jpg", label="tags", label_delim=" ")
    out_of_fold = np.full((len(data), len(data.classes)), np.nan, np.float32)
    for number, fold in enumerate(data.folds(int(fold_count), stratify="label", groups="patient")):
        train, validation = pipelines(*fold)
        # A model would learn from batch["image"]. This one learns how common each label is.
        counts = sum(batch["label"].sum(axis=0) for batch in fl.Loader(train, seed=number))
        for batch in fl.Loader(validation):
            out_of_fold[batch["__id__"]] = counts / len(train)  # the ids are the table's rows
        print(f"fold {number}: trained on {len(train)} rows, validated on {len(validation)}")
    for name, predictions in zip(data.classes, out_of_fold.T, strict=True):
        print(f"{name}: {predictions.mean():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
