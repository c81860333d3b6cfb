"""Feedline, a data loader for machine-learning training."""

from feedline import _core, ops
from feedline._dataset import Dataset
from feedline._errors import SampleError
from feedline._loader import Loader
from feedline._show import show
from feedline._sources import arrays, concat, from_python, image_folder, manifest
from feedline._workers.shared_list import SharedList

__version__: str = _core.VERSION

__all__ = [
    "Dataset",
    "Loader",
    "SampleError",
    "SharedList",
    "arrays",
    "concat",
    "from_python",
    "image_folder",
    "manifest",
    "ops",
    "show",
]
