"""A worker's main loop: it answers each task with one result, in order, until its socket closes."""

from __future__ import annotations

import contextlib
import gc
import io
import pickle
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from feedline._workers import deferred
from feedline._workers.deferred import counts

from . import descriptors, pickling
from .blocks import BlockWriter
from .channel import Channel
from .failure import Failure
from .memory import keep_heap


class Job(Protocol):
    """What workers do. It is inherited under fork, and pickled otherwise."""

    def start(self, worker_id: int, blocks: BlockWriter) -> None:
        """Runs once in each worker. If it raises, that is the answer to every task."""

    def run(self, task: Any) -> object: ...


@dataclass
class Endpoints:
    """The descriptors that connect a worker to the parent."""

    worker_id: int
    connection: socket.socket
    lifeline: io.FileIO
    block_file: io.FileIO

    FD_COUNT = 3

    @staticmethod
    def adopt(worker_id: int, fds: list[int]) -> Endpoints:
        connection, *files = fds
        return Endpoints(
            worker_id, descriptors.adopt_socket(connection), *map(descriptors.adopt_file, files)
        )

    @property
    def descriptors(self) -> list[descriptors.Descriptor]:
        return [self.connection, self.lifeline, self.block_file]


def leave_signals_to_parent() -> None:
    """Ctrl-C reaches the whole process group, and the parent decides what it means."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def serve(ends: Endpoints, get_job: Callable[[], Job]) -> None:
    descriptors.die_with(ends.lifeline)
    leave_signals_to_parent()
    gc.freeze()  # a collection would write to, and so copy, every inherited page of objects
    channel = Channel(ends.connection)
    blocks = BlockWriter(ends.block_file, partial(_returned_early, channel, threading.get_ident()))
    job: Job | Failure
    try:
        job = get_job()
        job.start(ends.worker_id, blocks)
    except Exception as error:
        job = Failure.of(error)
    installer = deferred.Installer()  # after start(), which may set its switch
    if deferred.is_on():
        keep_heap()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            task, returned = channel.receive()
            blocks.release(returned)
            installer.install_new()
            answer = job if isinstance(job, Failure) else _answer(job, task, blocks)
            channel.send((answer, counts.take()))
            blocks.count_result()


def _returned_early(channel: Channel, owner: int) -> list[int]:
    """The blocks that queued tasks release. Reusing one saves the page faults of a new block."""
    if threading.get_ident() != owner:
        return []
    with contextlib.suppress(EOFError):  # the next read reports it again
        if descriptors.is_readable(channel.socket):
            channel.read()
    offsets: list[int] = []
    for _, returned in channel.arrived:
        offsets += returned
        returned.clear()
    return offsets


def _answer(job: Job, task: bytes, blocks: BlockWriter) -> pickling.Packed | Failure:
    try:
        return pickling.pack(job.run(pickle.loads(task)), blocks)
    except Exception as error:
        return Failure.of(error)
