"""Opens the data that a command is given."""

import os

import feedline as fl
from feedline._cli._common import CommandError

PATH_HELP = "an image folder, with a sub-folder for each class, or a manifest"


def open_images(path: str) -> fl.Dataset:
    if not os.path.exists(path):
        raise CommandError(f"{path}: there is no such file or folder")
    # No command needs the labels, so a manifest may lack them.
    return fl.image_folder(path) if os.path.isdir(path) else fl.manifest(path, label=None)
