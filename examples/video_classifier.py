"""Trains a video classifier on folders of classes, and tests it on several clips of each video.

python examples/video_classifier.py videos/train videos/val [EPOCHS]
"""

import sys

import torch
from torch import nn

import feedline as fl
from feedline import ops

NORMALIZE = ops.normalize(mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225))


def dataset(root, size=112, batch_size=8):
    """Batches of float32[batch, 16, 3, size, size]."""
    return (
        fl.video_folder(root)
        .shuffle()
        .map(
            ops.decode_video(frames=16, stride=4),
            ops.random_resized_crop(size, scale=(0.5, 1)),
            ops.random_horizontal_flip(),
            NORMALIZE,
        )
        .batch(batch_size)
    )


def validation_dataset(root, size=112, batch_size=4):
    """Three clips from the start, the middle and the end: float32[batch, 3, 16, 3, size, size]."""
    decode = ops.decode_video(frames=16, stride=4, start="center", clips=3)
    data = fl.video_folder(root).map(decode, ops.resize(size), ops.center_crop(size), NORMALIZE)
    return data.batch(batch_size)


class Classifier(nn.Sequential):
    """Small enough for a CPU. torchvision's r2plus1d_18 takes the same input."""

    def __init__(self, classes):
        super().__init__(
            *(nn.Conv3d(3, 16, 3, stride=(2, 4, 4), padding=1), nn.GroupNorm(1, 16), nn.ReLU()),
            *(nn.Conv3d(16, 32, 3, stride=2, padding=1), nn.GroupNorm(1, 32), nn.ReLU()),
            *(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(32, classes)),
        )


def channels_first(clips):
    """From [..., frames, channels, height, width] to what a 3-D convolution takes."""
    return clips.flatten(0, -5).transpose(1, 2)


@torch.no_grad()
def accuracy(model, loader):
    right = total = 0
    for batch in loader:
        clips, is_valid = batch["video"], batch["__valid__"]
        scores = model(channels_first(clips)).softmax(1).unflatten(0, clips.shape[:2]).mean(1)
        right += (scores.argmax(1) == batch["label"])[is_valid].sum().item()
        total += is_valid.sum().item()
    return right / total


def main(train_root, validation_root, epochs=10, size=112):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    train = dataset(train_root, size)
    loader = fl.Loader(train, seed=0, output="torch", device=device)
    validation = fl.Loader(validation_dataset(validation_root, size), output="torch", device=device)
    torch.manual_seed(0)
    model = Classifier(len(train.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(int(epochs)):
        for batch in loader:
            scores = model.train()(channels_first(batch["video"]))
            loss = nn.functional.cross_entropy(scores, batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        share = accuracy(model.eval(), validation)
        print(f"epoch {epoch}: loss {loss.item():.3f}, accuracy {share:.0%}")
    return share


if __name__ == "__main__":
    main(*sys.argv[1:])
