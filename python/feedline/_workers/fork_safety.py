"""Finds state that makes a fork unsafe: forked workers would share it, and spawned ones not."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import random
import site
import stat
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

# This allocator thread, which Arrow brings, has fork handlers.
_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}
_STATELESS_DEVICES = ("/dev/null", "/dev/random", "/dev/urandom")


class Baseline:
    """What a process has open and running, to tell later whether it can still fork safely."""

    def __init__(self) -> None:
        self._threads = set(_threads())
        self._files = set(_open_files().values())

    def unsafe_change(self, own_fds: list[int]) -> str | None:
        torch = sys.modules.get("torch")
        if torch is not None and torch.cuda.is_initialized():
            return "initialised CUDA"
        for thread, name in _threads().items():
            if thread not in self._threads and name not in _FORK_SAFE_THREADS:
                return "started a thread"
        for fd, identity in _open_files().items():
            if identity not in self._files and fd not in own_fds and not _can_share(fd):
                return f"left {_describe(fd)} open"
        if generator := _unseeded_generator():
            return f"made the possibly unseeded generator {generator}"
        return None


# Remembered, as PyTorch alone has thousands, and a forked process copies each page that it touches.
_installed_modules: dict[str, types.ModuleType] = {}


def own_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and globals of each module that comes from a file outside the installed packages."""
    for name, module in sys.modules.copy().items():
        if _installed_modules.get(name) is module:
            continue
        # Any other type may import something when it is looked at.
        if type(module) is types.ModuleType and name.partition(".")[0] != "feedline":
            path = vars(module).get("__file__")
            if isinstance(path, str) and is_installed(path):
                _installed_modules[name] = module
            elif isinstance(path, str):
                yield name, vars(module)


def is_installed(path: str) -> bool:
    """A .pth file or PYTHONPATH may add another environment's packages."""
    is_in_other = "/site-packages/" in path or "/dist-packages/" in path
    return is_in_other or path.startswith(_installed_folders())


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)


def _unseeded_generator() -> str | None:
    """An unseeded global generator would give every worker, in every pass, the same numbers."""
    for module, members in own_modules():
        for name, value in list(members.items()):
            if _may_be_unseeded(value):
                return f"{module}.{name}"
    return None


def _may_be_unseeded(value: Any) -> bool:
    if type(value) is random.Random:
        return True
    if type(value) not in (np.random.Generator, np.random.RandomState):
        return False
    # NumPy takes 128 bits from the system, and people choose shorter seeds.
    entropy = getattr(value._bit_generator._seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > 64


def _threads() -> dict[int, str]:
    if not os.path.isdir("/proc/self/task"):
        return {thread.ident or 0: thread.name for thread in threading.enumerate()}
    found = {}
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm", "rb") as file:
            found[int(task)] = os.fsdecode(file.read().strip())
    return found


def _open_files() -> dict[int, tuple[int, int]]:
    found = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the listing's own descriptor
            status = os.fstat(fd)
            found[fd] = (status.st_dev, status.st_ino)
    return found


def _can_share(fd: int) -> bool:
    """Readers of one descriptor would move each other's position. A log does no harm."""
    status = os.fstat(fd)
    if stat.S_ISCHR(status.st_mode):
        return _describe(fd) in _STATELESS_DEVICES
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    # The engine holds the files that it maps with O_NONBLOCK, and never uses their position.
    is_harmless = flags & os.O_ACCMODE == os.O_WRONLY or bool(flags & os.O_NONBLOCK)
    return stat.S_ISREG(status.st_mode) and is_harmless


def _describe(fd: int) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return "a file"
