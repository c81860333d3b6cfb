"""Finds the media plug-in, which has the operations on audio and video."""

from __future__ import annotations

import importlib
from typing import Any

from feedline import plugins
from feedline._pipeline.op import Op


def media_op(name: str, /, **arguments: Any) -> Op:
    return plugins.load(importlib.import_module("feedline_media").LIBRARY).op(name, **arguments)
