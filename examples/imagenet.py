"""ImageNet classification, with ResNet-50's plain recipe or with today's.

    python examples/imagenet.py imagenet/train [--recipe plain] [--steps 10]

The folder has one folder of images for each class. Only the training loop needs PyTorch.
"""

import argparse

import feedline as fl
from feedline import ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def dataset(root, recipe="modern", batch_size=256, size=224):
    """With the modern recipe, a label is one share for each class."""
    data = fl.image_folder(root).shuffle()
    crop = ops.decode_image(), ops.random_resized_crop(size), ops.random_horizontal_flip()
    if recipe == "plain":
        return data.map(*crop, ops.normalize(MEAN, STD)).batch(batch_size, drop_last=True)
    mix = [
        ops.mixup(alpha=0.2, num_classes=len(data.classes)),
        ops.cutmix(alpha=1.0, num_classes=len(data.classes)),
    ]
    return (
        data.map(*crop, ops.trivial_augment_wide(interpolation="bilinear"))
        .map(ops.normalize(MEAN, STD), ops.random_erasing(p=0.1))
        .batch(batch_size, drop_last=True)
        .map(ops.random_choice(mix))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root")
    parser.add_argument("--recipe", choices=["plain", "modern"], default="modern")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()

    import torch
    import torchvision

    data = dataset(args.root, args.recipe, args.batch_size, args.size)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torchvision.models.resnet50(num_classes=len(data.classes)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    with fl.Loader(data, output="torch", device=device, steps_per_epoch=args.steps) as loader:
        for step, batch in enumerate(loader):
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
