"""Descriptors that belong to one process, and the lifeline that ends a child with its parent.

A *lifeline* is a pipe whose write end only the parent holds. Each side learns of the other's death
when a descriptor closes, so a stray copy in some forked process would hide it. Every descriptor
made here is therefore closed in each forked child, unless the forking thread is handing it over.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import select
import signal
import socket
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TypeVar

Descriptor = io.FileIO | socket.socket
_D = TypeVar("_D", bound=Descriptor)

_private: weakref.WeakValueDictionary[int, Descriptor] = weakref.WeakValueDictionary()
_forking = threading.local()


def private(descriptor: _D) -> _D:
    """Keeps `descriptor` out of every child, forked or executed."""
    os.set_inheritable(descriptor.fileno(), False)
    _private[id(descriptor)] = descriptor
    return descriptor


def adopt_file(fd: int) -> io.FileIO:
    return private(io.FileIO(fd))


def adopt_socket(fd: int) -> socket.socket:
    adopted = socket.socket(fileno=fd)
    adopted.setblocking(True)  # whatever socket.setdefaulttimeout() says
    return private(adopted)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    return adopt_socket(ours.detach()), adopt_socket(theirs.detach())


def pipe() -> tuple[io.FileIO, io.FileIO]:
    """The read end and the write end."""
    read_fd, write_fd = os.pipe()
    return adopt_file(read_fd), adopt_file(write_fd)


def close_all(descriptors: Iterable[Descriptor]) -> None:
    for descriptor in descriptors:
        descriptor.close()


def is_readable(descriptor: Descriptor, timeout_s: float = 0) -> bool:
    """Whether a read would return at once, with data or because the other end has closed."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(max(timeout_s, 0) * 1000))


@contextlib.contextmanager
def handing_over(descriptors: Iterable[Descriptor]) -> Iterator[None]:
    """Lets a child that this thread forks meanwhile keep `descriptors`."""
    _forking.kept = {id(descriptor) for descriptor in descriptors}
    try:
        yield
    finally:
        _forking.kept = ()


def _close_in_child() -> None:
    kept, _forking.kept = getattr(_forking, "kept", ()), ()
    for key, descriptor in list(_private.items()):
        if key not in kept:
            with contextlib.suppress(OSError):
                descriptor.close()


os.register_at_fork(after_in_child=_close_in_child)


def die_with(lifeline: io.FileIO) -> None:
    """Kills this process when the write end of the pipe `lifeline` closes, until it is closed here.

    The kernel sends the signal, so it also ends a process that is stuck with the GIL.
    PR_SET_PDEATHSIG would not do: it fires when the *thread* that forked ends.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    if is_readable(lifeline):
        os.kill(os.getpid(), signal.SIGKILL)
