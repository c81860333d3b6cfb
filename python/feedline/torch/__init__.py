"""A drop-in for PyTorch's DataLoader."""

from ._loader import DataLoader
from ._native.compiled import compile_transform

__all__ = ["DataLoader", "compile_transform"]
