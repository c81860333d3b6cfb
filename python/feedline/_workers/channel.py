"""Messages over a stream socket: each is a little-endian u64 length, then that many bytes."""

from __future__ import annotations

import os
import pickle
import socket
import struct
from collections import deque
from collections.abc import Sequence
from typing import Any

_LENGTH = struct.Struct("<Q")
_READ_BYTES = 1 << 16
_FDS_PER_CALL = 200  # Linux takes 253


def _frame(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


class Channel:
    """One end of a connection. Reading raises EOFError once the other end has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.arrived: deque[Any] = deque()
        self.unsent = bytearray()
        self._partial = bytearray()

    def send(self, message: object) -> None:
        self.socket.sendall(_frame(message), socket.MSG_NOSIGNAL)

    def post(self, message: object) -> None:
        """Sends without waiting. What does not fit stays in `unsent`, for flush()."""
        self.unsent += _frame(message)
        self.flush()

    def flush(self) -> None:
        try:
            sent_bytes = self.socket.send(self.unsent, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            del self.unsent[:sent_bytes]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # the next read reports it

    def read(self) -> None:
        """Waits for some bytes, and adds the messages that they complete to `arrived`."""
        try:
            chunk = self.socket.recv(_READ_BYTES)
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise EOFError
        partial = self._partial
        partial += chunk
        while len(partial) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(partial)[0]
            if len(partial) < end:
                break
            body = partial[_LENGTH.size : end]
            del partial[:end]
            self.arrived.append(pickle.loads(body))

    def receive(self) -> Any:
        while not self.arrived:
            self.read()
        return self.arrived.popleft()


def send_with_fds(connection: socket.socket, message: object, fds: Sequence[int]) -> None:
    """Each group of descriptors is attached to a byte 1. A byte 0 and the message follow."""
    for start in range(0, len(fds), _FDS_PER_CALL):
        socket.send_fds(connection, [b"\1"], fds[start : start + _FDS_PER_CALL])
    connection.sendall(b"\0" + _frame(message), socket.MSG_NOSIGNAL)


def receive_with_fds(connection: socket.socket) -> tuple[Any, list[int]]:
    """Never reads past its message, since that would drop the next one's descriptors."""
    fds: list[int] = []
    while True:
        mark, run, flags, _ = socket.recv_fds(connection, 1, _FDS_PER_CALL)
        if flags & socket.MSG_CTRUNC:
            raise OSError("too many open files to start workers; raise `ulimit -n`")
        for fd in run:
            os.set_inheritable(fd, False)
        fds += run
        if mark != b"\1":
            break
    (size_bytes,) = _LENGTH.unpack(_read_exactly(connection, _LENGTH.size))
    return pickle.loads(_read_exactly(connection, size_bytes)), fds


def _read_exactly(connection: socket.socket, size_bytes: int) -> bytearray:
    data = bytearray()
    while len(data) < size_bytes:
        chunk = connection.recv(size_bytes - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return data
