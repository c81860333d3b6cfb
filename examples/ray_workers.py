"""ImageNet batches from the CPUs of a Ray cluster.

    RAY_ADDRESS=head:6379 python examples/ray_workers.py /shared/imagenet/train --workers 16

Every node must have the folder at that path. Without RAY_ADDRESS, a local Ray is started.
"""

import argparse
import time

import feedline as fl
import feedline.ray
from feedline import ops


def dataset(root, batch_size=256):
    steps = (
        ops.decode_image(),
        ops.random_resized_crop(224),
        ops.random_horizontal_flip(),
        ops.normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # runs on this machine
    )
    return fl.image_folder(root).shuffle().map(*steps).batch(batch_size)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args(arguments)
    with feedline.ray.Loader(dataset(args.root), workers=args.workers) as loader:
        for epoch in range(args.epochs):
            start = time.perf_counter()
            count = sum(len(batch["image"]) for batch in loader)
            print(f"epoch {epoch}: {count} images in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
