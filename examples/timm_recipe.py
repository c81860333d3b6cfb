"""ImageNet classification with timm's recipe for vision transformers, which is DeiT's.

    python examples/timm_recipe.py imagenet/train [--aa rand-m9-mstd0.5-inc1] [--steps 10]

The folder has one folder of images for each class. Only the training loop needs PyTorch and timm.
"""

import argparse

import feedline as fl
from feedline import ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
POLICY = "rand-m9-mstd0.5-inc1"


def dataset(root, batch_size=256, size=224, policy=POLICY):
    """A label is one smoothed share for each class."""
    data = fl.image_folder(root).repeated_augmentation(3)
    mix = ops.timm_mixup(
        mixup_alpha=0.8, cutmix_alpha=1.0, label_smoothing=0.1, num_classes=len(data.classes)
    )
    return (
        data.map(
            ops.decode_image(),
            ops.random_resized_crop(size, interpolation="random"),
            ops.random_horizontal_flip(),
            ops.timm_augment(policy),
            ops.normalize(MEAN, STD),
            ops.random_erasing(0.25, mode="pixel"),
        )
        .batch(batch_size, drop_last=True)
        .map(mix)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root")
    parser.add_argument("--aa", default=POLICY)
    parser.add_argument("--model", default="deit_tiny_patch16_224")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()

    import timm
    import torch

    data = dataset(args.root, args.batch_size, args.size, args.aa)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(args.model, num_classes=len(data.classes), img_size=args.size)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=5e-4, weight_decay=0.05)
    with fl.Loader(data, output="torch", device=device, steps_per_epoch=args.steps) as loader:
        for step, batch in enumerate(loader):
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
