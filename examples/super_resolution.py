"""Super-resolution: pairs of patches that show the same region, from folders laid out as DIV2K's.

python examples/super_resolution.py DIV2K_train_HR DIV2K_train_LR_bicubic/X4 [SCALE] [PATCH]

The twin of 0001.png in the first folder is 0001x4.png in the second.
"""

import sys

import feedline as fl
from feedline import ops


def dataset(high, low, scale=4, patch=48, batch_size=16):
    """`patch` is the side at the low resolution."""
    steps = [
        ops.decode_image(),
        ops.random_crop(patch),
        ops.random_horizontal_flip(),
        ops.random_rotate90(),
        ops.to_tensor(),
    ]
    return (
        fl.files(high, extensions="images")
        .rename(data="high")
        .shuffle()
        .map(
            ops.read_file(f"{{.stem}}x{scale}{{.suffix}}", root=low, into="low"),
            ops.together(steps, fields=["low", "high"], scales=[1, scale]),
        )
        .batch(batch_size)
    )


def main(high, low, scale=4, patch=48):
    data = dataset(high, low, int(scale), int(patch))
    print(data.explain())
    pairs = 0
    for batch in fl.Loader(data):
        # The model takes batch["low"], and its loss batch["high"].
        pairs += len(batch["low"])
    print(f"{pairs} pairs")


if __name__ == "__main__":
    main(*sys.argv[1:])
