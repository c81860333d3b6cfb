"""A drop-in for PyTorch's DataLoader."""

from ._loader import DataLoader

__all__ = ["DataLoader"]
