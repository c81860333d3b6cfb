"""The data loading of popular training scripts, each written in the manner of its model.

A module's `make(inputs)` gives a dataset and the arguments of its DataLoader.
"""

from dataclasses import dataclass
from pathlib import Path

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclass
class Inputs:
    data: Path  # with imagenet/, coco/ and wmt/
    scratch: Path  # for what a script prepares once
    batch_size: int = 32

    @property
    def image_folder(self) -> Path:
        return self.data / "imagenet"

    @property
    def coco_images(self) -> Path:
        return self.data / "coco/train2017"

    @property
    def coco_annotations(self) -> Path:
        return self.data / "coco/annotations/instances_train2017.json"

    def photos(self) -> list[tuple[str, int]]:
        """The path and the class of each."""
        folders = sorted(path for path in self.image_folder.iterdir() if path.is_dir())
        return [
            (str(path), label)
            for label, folder in enumerate(folders)
            for path in sorted(folder.iterdir())
        ]
