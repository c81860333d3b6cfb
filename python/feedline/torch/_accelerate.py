"""Keeps Feedline's loader inside those that Accelerate makes from it.

`prepare` and `skip_first_batches` build a new PyTorch DataLoader from the old one's attributes,
and offer no hook. So a Feedline loader's `timeout` carries a mark, and Accelerate's module gets a
DataLoader factory that looks for it. Loaders without the mark are built as before.
"""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import DataLoader


class _Marked:
    kind: Callable[..., Any]  # makes a Feedline loader from PyTorch's arguments


class _MarkedInt(_Marked, int):
    pass


class _MarkedFloat(_Marked, float):
    pass


def marked(timeout: float, kind: Callable[..., Any]) -> float:
    result = _MarkedInt(timeout) if isinstance(timeout, int) else _MarkedFloat(timeout)
    result.kind = kind
    return result


class _StandsForPyTorchs(type):
    def __call__(cls, *args: Any, **options: Any) -> Any:
        if cls is not _Factory:
            return super().__call__(*args, **options)
        return getattr(options.get("timeout"), "kind", DataLoader)(*args, **options)

    def __instancecheck__(cls, value: object) -> bool:
        return (
            isinstance(value, DataLoader) if cls is _Factory else super().__instancecheck__(value)
        )


class _Factory(DataLoader[Any], metaclass=_StandsForPyTorchs):
    """A class, as other code may import the name DataLoader from Accelerate's module."""


def install() -> None:
    """Does nothing until Accelerate has been imported."""
    module: Any = sys.modules.get("accelerate.data_loader")
    if not hasattr(module, "DataLoaderAdapter") or module.DataLoader is not DataLoader:
        return
    adapt = module.DataLoaderAdapter.__init__

    @functools.wraps(adapt)
    def init(adapter: Any, *args: Any, **options: Any) -> None:
        adapt(adapter, *args, **options)
        if isinstance(options.get("timeout"), _Marked) and not adapter.use_stateful_dataloader:
            adapter._feedline_bookmarks = _Bookmarks()

    def either(name: str) -> Callable[..., Any]:
        theirs = getattr(module.DataLoaderAdapter, name)

        @functools.wraps(theirs)
        def method(adapter: Any, *args: Any, **options: Any) -> Any:
            is_ours = "_feedline_bookmarks" in vars(adapter)
            return (_METHODS[name] if is_ours else theirs)(adapter, *args, **options)

        return method

    module.DataLoader, module.DataLoaderAdapter.__init__ = _Factory, init
    for name in _METHODS:
        setattr(module.DataLoaderAdapter, name, either(name))


class _Bookmarks(deque[Any]):
    """Accelerate reads a step ahead of the program. A copy of this is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Bookmarks, ()


def _update_state_dict(adapter: Any) -> None:
    """Accelerate calls it before each batch that it fetches, and at a pass's last step."""
    bookmarks = adapter._feedline_bookmarks
    is_dispatcher = hasattr(adapter, "split_batches")
    reads_for_all = is_dispatcher and not (adapter.split_batches or adapter.submesh_tp)
    bookmarks.append(adapter.base_dataloader._pass_tracker.bookmark())
    while len(bookmarks) > (adapter.state.num_processes if reads_for_all else 1):
        bookmarks.popleft()
    if adapter.end_of_dataloader:
        bookmarks.clear()


def _state_dict(adapter: Any) -> dict[str, Any]:
    loader, bookmarks = adapter.base_dataloader, adapter._feedline_bookmarks
    state: dict[str, Any] = loader._pass_tracker.state_dict(
        loader, bookmarks[0] if bookmarks else None
    )
    if hasattr(adapter, "iteration"):
        is_last_step = (
            adapter.end_of_dataloader and adapter.gradient_state.active_dataloader is adapter
        )
        state["accelerate_iteration"] = adapter.iteration + bool(is_last_step)
    return state


def _load_state_dict(adapter: Any, state_dict: Mapping[str, Any]) -> None:
    """Accelerate passes its own count of passes to set_epoch()."""
    adapter.base_dataloader.load_state_dict(state_dict)
    adapter._feedline_bookmarks.clear()
    if "accelerate_iteration" in state_dict:
        adapter.iteration = state_dict["accelerate_iteration"]


_METHODS: dict[str, Callable[..., Any]] = {
    "_update_state_dict": _update_state_dict,
    "state_dict": _state_dict,
    "load_state_dict": _load_state_dict,
}
