"""Chooses the subject for a dataset or a loader. PyTorch is imported only for one of its own."""

from __future__ import annotations

from typing import Any

from feedline._loading.loader import Loader
from feedline._pipeline.dataset import Dataset
from feedline._tools.check.objects import is_pytorch_data
from feedline._tools.doctor.own_subject import OwnSubject
from feedline._tools.doctor.subjects import Subject

BATCH_SIZE = 64  # for a dataset that has none


def open_subject(target: Any, *, traces: bool, batch_size: int = BATCH_SIZE) -> Subject:
    """A dataset gets the loader that is usual for it."""
    if isinstance(target, Dataset):
        data = target if target._batch_size else target.batch(batch_size)
        with Loader(data, world_size=1) as loader:
            return OwnSubject(loader, traces)
    if isinstance(target, Loader):
        return OwnSubject(target, traces)
    if not is_pytorch_data(target):
        raise TypeError(
            f"expected a dataset or a loader, Feedline's or PyTorch's, not {type(target).__name__}"
        )
    from feedline._tools.doctor.torch_subject import TorchSubject

    return TorchSubject(target, traces, batch_size)
