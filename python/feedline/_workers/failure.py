"""What can go wrong in a child process, as the parent learns of it."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from dataclasses import dataclass

from feedline._base.format import printable


class WorkerDiedError(RuntimeError):
    """A worker process ended while it was needed."""

    def __init__(self, worker_id: int, how: str) -> None:
        super().__init__(f"worker {worker_id} {how}")
        self.worker_id = worker_id
        self.how = how


class PoolClosedError(Exception):
    """The pool was closed before it answered the task. Another pool may run it."""


class _Verbatim(str):
    """KeyError shows the repr of its argument, which would put a traceback on one line."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass
class Failure:
    """Holds text, because many exceptions do not survive pickling and no traceback does."""

    pickled_type: bytes
    type_name: str
    message: str
    traceback: str

    @staticmethod
    def of(error: BaseException) -> Failure:
        try:
            pickled_type = pickle.dumps(type(error))
        except Exception:  # a class defined inside a function
            pickled_type = pickle.dumps(RuntimeError)
        try:
            message = str(error)
        except Exception:
            message = ""
        text = "".join(traceback.format_exception(error))
        return Failure(pickled_type, type(error).__name__, message, text)

    def exception(self, where: str) -> Exception:
        """Of the original type if one can be made from a message, else a RuntimeError."""
        text = f"Caught {self.type_name} {where}.\nOriginal {self.traceback}"
        text = printable(text, keep_lines=True)
        with contextlib.suppress(Exception):
            kind = pickle.loads(self.pickled_type)
            if getattr(kind, "message", None):
                error = kind(message=text)
            else:
                error = kind(_Verbatim(text) if issubclass(kind, KeyError) else text)
            if isinstance(error, Exception):
                return error
        return RuntimeError(text)
