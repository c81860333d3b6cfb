"""Feedline, a data loader for machine-learning training."""

from feedline import _cache, _check, _coco, _core, _doctor, _files, _records, _shards, _text, ops
from feedline._cache import *
from feedline._check import *
from feedline._coco import *
from feedline._contract import Contract, Field
from feedline._dataset import Dataset
from feedline._doctor import *
from feedline._errors import SampleError
from feedline._files import *
from feedline._loader import Loader
from feedline._records import *
from feedline._shards import *
from feedline._show import show
from feedline._sources import arrays, concat, from_python, mix
from feedline._text import *
from feedline._workers.shared_list import SharedList

__version__: str = _core.VERSION

__all__ = [
    "Contract",
    "Dataset",
    "Field",
    "Loader",
    "SampleError",
    "SharedList",
    "arrays",
    "concat",
    "from_python",
    "mix",
    "ops",
    "show",
]
__all__ += [name for name in _cache.__all__ if name != "open"]  # it would hide the built-in
__all__ += _check.__all__
__all__ += _coco.__all__
__all__ += _doctor.__all__
__all__ += _files.__all__
__all__ += _records.__all__
__all__ += _shards.__all__
__all__ += _text.__all__
