"""Fine-tuning SDXL: aspect-ratio buckets, from a folder with a caption's .txt beside each image.

python examples/diffusion.py photos/ [RESOLUTION]
"""

import sys
from collections import Counter

import feedline as fl
from feedline import ops


def dataset(folder, resolution=512, batch_size=8):
    return (
        fl.files(folder, extensions="images")
        .shuffle()
        .map(
            ops.read_file(suffix=".txt", into="caption", text=True),
            ops.decode_image(field="data", apply_exif_orientation=True),
            ops.resize_to_bucket(resolution, "lanczos", crop="random"),
            ops.random_horizontal_flip(),
            ops.record_crop(),
            ops.normalize(mean=0.5, std=0.5),
        )
        .batch(batch_size, group_by="aspect_ratio")
    )


def main(folder, resolution=512):
    data = dataset(folder, int(resolution))
    print(data.explain())
    counts = Counter()
    for batch in fl.Loader(data):
        # The VAE takes batch["image"], and the text encoders batch["caption"]. SDXL's time_ids are
        # "original_size", "crop_top_left" and "target_size", side by side.
        counts[batch["image"].shape[2:]] += len(batch["caption"])
    for (height, width), count in sorted(counts.items()):
        print(f"{count} images in the bucket of {width} x {height}")


if __name__ == "__main__":
    main(*sys.argv[1:])
