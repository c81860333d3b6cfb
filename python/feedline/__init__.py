"""Feedline, a data loader for machine-learning training."""

import typing as _typing

from feedline import _core, ops, plugins
from feedline._base.errors import SampleError
from feedline._loading.loader import Loader
from feedline._pipeline.contract import Contract, Field
from feedline._pipeline.dataset import Dataset
from feedline._sources.arrays import arrays, concat, from_python, mix
from feedline._sources.arrow import arrow
from feedline._sources.cache import local_path, set_cache_tiers
from feedline._sources.cache import open as open
from feedline._sources.coco import coco, ssd300_anchors
from feedline._sources.files import audio_folder, files, image_folder, manifest, video_folder
from feedline._sources.parquet import parquet
from feedline._sources.records import lines, lmdb, tfrecord
from feedline._sources.shards import webdataset
from feedline._sources.text import parallel_text, tokens
from feedline._sources.yolo import yolo
from feedline._tools.check import CheckReport, check
from feedline._tools.doctor import DoctorReport, doctor
from feedline._tools.show import show
from feedline._workers.shared_list import SharedList

__version__: str = _core.VERSION

# `open` is left out, as it would hide the built-in.
__all__ = [
    "CheckReport",
    "Contract",
    "Dataset",
    "DoctorReport",
    "Field",
    "Loader",
    "SampleError",
    "SharedList",
    "arrays",
    "arrow",
    "audio_folder",
    "check",
    "coco",
    "concat",
    "doctor",
    "files",
    "from_python",
    "image_folder",
    "lines",
    "lmdb",
    "local_path",
    "manifest",
    "mix",
    "ops",
    "parallel_text",
    "parquet",
    "plugins",
    "set_cache_tiers",
    "show",
    "ssd300_anchors",
    "tfrecord",
    "tokens",
    "video_folder",
    "webdataset",
    "yolo",
]

_ELSEWHERE = {
    "DataLoader": "write `from feedline.torch import DataLoader`, or use fl.Loader",
    "torch": "write `import feedline.torch` first",
    "ImageFolder": "use fl.image_folder(root)",
    "transforms": "the operations are in feedline.ops",
    "load_dataset": 'use fl.parquet("hf://datasets/OWNER/NAME"), or fl.arrow(dataset)',
    "csv": "use fl.manifest(path) if a column names files, or fl.arrow(pandas.read_csv(path))",
}

if not _typing.TYPE_CHECKING:  # which would take any name for an attribute

    def __getattr__(name):
        remedy = f"; {_ELSEWHERE[name]}" if name in _ELSEWHERE else ""
        raise AttributeError(f"module 'feedline' has no attribute {name!r}{remedy}")
