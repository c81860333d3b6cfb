"""The connection to Ray: the user's own, the cluster at RAY_ADDRESS, or a private local one."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray

LOOPBACK = "127.0.0.1"
# Ray asks the cloud's metadata server about any TPU that it finds.
NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}
_LEAST_STORE_BYTES, _MOST_STORE_BYTES = 80 << 20, 2 << 30

_lock = threading.RLock()
_own: Session | None = None


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Ray nodes that start within this speak to no other address.

    Left alone, Ray swaps 127.0.0.1 for the address of the route to a public name server. And even
    without a dashboard or usage reports, it starts a process that asks the clouds' metadata servers
    where it runs. Neither has a public switch.
    """
    from ray._private import node, ray_constants

    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        _environment(variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """ray.init() replaces the handler, which may be the one that saves a checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _identity() -> tuple[str, str] | None:
    # Without a connection, nearly any call to Ray would start a cluster.
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


class Session:
    """One connection. If Feedline made it, it ends when its last loader is closed."""

    def __init__(self, *, is_local: bool = False) -> None:
        self.is_local = is_local
        self.users = 0
        self._identity = _identity()
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        return self._process != os.getpid()

    @property
    def is_open(self) -> bool:
        return not self.is_inherited and _identity() == self._identity

    def leave(self, *, may_end: bool) -> None:
        global _own
        with _lock:
            self.users -= 1
            if may_end and self is _own and not self.users and self.is_open:
                _own = None
                with _keeping_sigterm():
                    ray.shutdown()


def _start_local(store_bytes: int) -> None:
    # The workers import the user's modules as this process does.
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # At Ray's usual niceness of 15, any other work on the machine would starve them.
    with on_loopback(), _environment({"PYTHONPATH": path, "RAY_worker_niceness": "0"}):
        ray.init(
            address="local",
            num_cpus=0,  # it would start an idle process for each
            object_store_memory=min(max(store_bytes, _LEAST_STORE_BYTES), _MOST_STORE_BYTES),
            include_dashboard=False,
            logging_level=logging.WARNING,
            _node_ip_address=LOOPBACK,
            **NO_ACCELERATORS,
        )


def join(store_bytes: int) -> Session:
    global _own
    with _lock:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            with _keeping_sigterm():
                if address == "local":
                    _start_local(store_bytes)
                else:
                    ray.init(address=address)
            _own = Session(is_local=address == "local")
        session = _own if _own is not None and _own.is_open else Session()
        session.users += 1
        return session
