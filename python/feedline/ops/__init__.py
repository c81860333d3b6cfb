"""Native operations, for `Dataset.map`.

One that torchvision also has takes the same arguments and means the same. Image operations take
`uint8` pixels as [height, width, channels], and work on the field "image" unless given `field`.
"""

import typing as _typing

from feedline._pipeline.op import Op
from feedline.ops import _audio, _augment, _detection, _features, _files, _image, _text, _video
from feedline.ops._audio import *
from feedline.ops._augment import *
from feedline.ops._detection import *
from feedline.ops._features import *
from feedline.ops._files import *
from feedline.ops._image import *
from feedline.ops._text import *
from feedline.ops._video import *

__all__ = ["Op"]
__all__ += _audio.__all__
__all__ += _augment.__all__
__all__ += _detection.__all__
__all__ += _features.__all__
__all__ += _files.__all__
__all__ += _image.__all__
__all__ += _text.__all__
__all__ += _video.__all__

if not _typing.TYPE_CHECKING:  # which would take any name for an attribute

    def __getattr__(name):
        """torchvision's RandomResizedCrop is random_resized_crop here."""
        own = next((each for each in __all__ if each.replace("_", "") == name.lower()), None)
        remedy = f"; write ops.{own}(...)" if own else ""
        raise AttributeError(f"module 'feedline.ops' has no attribute {name!r}{remedy}")
