"""Batches from a dataset, epoch after epoch."""

from __future__ import annotations

import atexit
import json
import logging
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from feedline import _core, _ranks
from feedline._agreement import Agreement, Watch
from feedline._contract import Contract, for_engine
from feedline._dataset import Dataset
from feedline._errors import report_notices
from feedline._process_steps import Workers
from feedline._profiler import waiting_span
from feedline._steps import ADDED_FIELDS, await_busy_steps, causes_from
from feedline._values import at_least, check_seed, encode, is_tensor, to_native, to_numpy, to_torch

if TYPE_CHECKING:
    from feedline._core import Batch, Lender, PassHandle
    from feedline._device.delivery import Delivery

_AUTO = -1
_LOGGED_FAILURES = 10
_live: weakref.WeakSet[Loader] = weakref.WeakSet()


def _choice(name: str, value: str, words: tuple[str, ...]) -> int:
    if value not in words:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, words))}, not {value!r}")
    return words.index(value)


def _auto_or(name: str, value: int | str, least: int) -> int:
    return _AUTO if value == "auto" else at_least(name, value, least)


def _array_to_torch(value: Any) -> Any:
    """For what a function of a batch returned."""
    if is_tensor(value) or not hasattr(type(value), "__array_interface__"):
        return value
    return to_torch(to_native(value))


class Loader:
    """Iterates over a dataset's batches; each pass is one epoch.

    A batch depends only on the dataset, the seed, the epoch and its position. `threads`,
    `prefetch` (in batches) and `memory_limit` (in bytes) change the speed and nothing else.

    `output` is "numpy" or "torch". `as_tuple` names fields to yield as a tuple, not a dict.
    `rank` and `world_size` default to those of `torch.distributed`, or to RANK and WORLD_SIZE.
    `uneven` is "pad", "drop" or "exact". `steps_per_epoch` cuts epochs of that length from one
    continuing order. `on_error` is "raise", "skip" or "replace". `timeout` is the longest wait for
    a batch, in seconds. `contract` states what every sample and epoch must be.

    `device` and `pin_memory` give tensors, whatever `output` says: on that device, or in pinned
    memory. `offload` moves more work to the device: "normalize", or "decode" for all work on JPEGs.
    """

    _has_partners = True  # on the other ranks; the twin that a diagnosis makes has none

    def __init__(
        self,
        data: Dataset,
        *,
        seed: int = 0,
        output: Literal["numpy", "torch"] = "numpy",
        as_tuple: Sequence[str] | None = None,
        device: Any = None,
        pin_memory: bool = False,
        offload: Literal["normalize", "decode"] | None = None,
        threads: int | Literal["auto"] = "auto",
        prefetch: int | Literal["auto"] = "auto",
        memory_limit: int | Literal["auto"] = "auto",
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Literal["pad", "drop", "exact"] = "pad",
        steps_per_epoch: int | None = None,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        timeout: float | None = None,
        contract: Contract | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise TypeError(
                f"Loader takes a Feedline dataset, not {type(data).__name__}; "
                "for a PyTorch dataset, use feedline.torch.DataLoader"
            )
        if isinstance(as_tuple, str):
            raise TypeError(f"as_tuple takes a tuple of field names, such as ({as_tuple!r},)")
        as_tuple = None if as_tuple is None else tuple(as_tuple)
        for name in () if as_tuple is None or data._batch_functions else as_tuple:
            if name not in ADDED_FIELDS and (why := _core.lacks_field(data._handle, encode(name))):
                raise ValueError(f"as_tuple: {why}")
        self._is_torch = bool(_choice("output", output, ("numpy", "torch")))
        if self._is_torch:
            import torch  # noqa: F401 - a missing package should fail here, not at the first batch
        self._delivery: Delivery | None = None
        if device is not None or pin_memory or offload is not None:
            from feedline._device import delivery

            self._delivery = delivery.Delivery(data, device, pin_memory, offload, as_tuple)
            self._is_torch = True
        self._data = data
        self._seed = check_seed(seed)
        self._as_tuple = as_tuple
        self._passed_over = "skipped" if on_error == "skip" else "replaced"
        self._failures = 0
        self._is_closed = False
        self._latest_pass: weakref.ref[_Pass] | None = None
        self._lock = threading.RLock()
        ranks = _ranks.resolve(rank, world_size)
        # `Loader(loader._data, **loader._options)` is a twin, for the diagnoses to use.
        self._options: dict[str, Any] = {
            "seed": seed,
            "output": output,
            "as_tuple": as_tuple,
            "device": device,
            "pin_memory": pin_memory,
            "offload": offload,
            "threads": threads,
            "prefetch": prefetch,
            "memory_limit": memory_limit,
            "rank": ranks[0],
            "world_size": ranks[1],
            "uneven": uneven,
            "steps_per_epoch": steps_per_epoch,
            "on_error": on_error,
            "timeout": timeout,
            "contract": contract,
        }
        self._found_no_ranks = world_size is None and ranks[1] == 1
        self._handle = _core.create_loader(
            (self._delivery.data if self._delivery else data)._handle,
            self._seed,
            _auto_or("threads", threads, 0),
            _auto_or("prefetch", prefetch, 1),
            _auto_or("memory_limit", memory_limit, 1),
            *ranks,
            _choice("uneven", uneven, ("pad", "drop", "exact")),
            _choice("on_error", on_error, ("raise", "skip", "replace")),
            0 if steps_per_epoch is None else at_least("steps_per_epoch", steps_per_epoch, 1),
            timeout or 0,
            self._lender(),
            for_engine(contract, offload),
        )
        self._workers = Workers(data._functions, self._handle)
        _live.add(self)
        report_notices()
        self._agreement = None
        if ranks[1] > 1 and self._has_partners:
            self._agreement = Agreement(data, self._options, self._progress()[0])

    def _state(self, steps: int = _AUTO) -> dict[str, Any]:
        with self._lock:
            state: dict[str, Any] = json.loads(_core.save_state(self._handle, steps))
        return state

    def _note_move(self) -> None:
        if self._agreement:
            self._agreement.moved_to = self._state()

    def _lender(self) -> Lender | None:
        return self._delivery.lender if self._delivery else None

    def _progress(self) -> tuple[int, int, int]:
        with self._lock:
            return _core.progress(self._handle)

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank."""
        steps = self._progress()[0]
        if steps < 0:
            raise TypeError("a stream has no length; give the loader steps_per_epoch")
        return steps

    def __bool__(self) -> bool:
        return self._progress()[0] != 0

    @property
    def epoch(self) -> int:
        """The current epoch. It advances with the delivery of an epoch's last batch."""
        return self._progress()[1]

    @property
    def step(self) -> int:
        """The batches of the current epoch that have been delivered."""
        return self._progress()[2]

    def __iter__(self) -> Iterator[Any]:
        """A pass over the current epoch. One that is abandoned starts again where it began."""
        return _Pass(self)

    def peek(self) -> Any:
        """The next batch, without moving on."""
        latest = self._latest_pass() if self._latest_pass else None
        batch = self._wait(latest._handle if latest else _core.create_pass(), only_peeks=True)
        if batch is None:
            raise ValueError("this loader has no batches")
        return self._present(batch)

    def _wait(self, walk: PassHandle, *, only_peeks: bool) -> Batch | None:
        while True:
            with self._lock, causes_from(self._data._functions):
                if self._is_closed:
                    raise RuntimeError("the loader is closed")
                self._workers.ensure_running()
                result = _core.take(self._handle, walk, only_peeks)
            if result is not True:
                report_notices()
                return result or None
            time.sleep(1e-4)  # lets another thread have the lock

    def _log_failures(self, messages: list[str]) -> None:
        for message in messages[: max(_LOGGED_FAILURES - self._failures, 0)]:
            self._failures += 1
            rest = '. Later ones are in stats()["failures"] only'
            logging.getLogger("feedline").warning(
                "feedline: %s %s%s",
                self._passed_over,
                message,
                rest if self._failures == _LOGGED_FAILURES else "",
            )

    def _values(self, batch: Batch, to_tensor: Callable[[Any], Any] = to_torch) -> dict[str, Any]:
        fields, epoch, position, _ = batch
        functions = self._data._batch_functions
        convert = to_tensor if self._is_torch and not functions else to_numpy
        values = {name: convert(value) for name, value in fields.items()}
        for index, function in enumerate(functions):
            occurrence = sum(earlier.name == function.name for earlier in functions[:index])
            # The positions of a stream are those of one rank.
            rank = (self._options["rank"],) if self._data._is_stream else ()
            sources = {"__source__": values["__source__"]} if self._data._is_mixed else {}
            values = function.call_on_batch(
                values, (self._seed, epoch, position, occurrence, *rank)
            )
            values |= {name: value for name, value in sources.items() if name not in values}
        if functions and self._is_torch:
            values = {name: _array_to_torch(value) for name, value in values.items()}
        return values

    def _present(self, batch: Batch) -> Any:
        values = self._delivery.take(batch, self._values) if self._delivery else self._values(batch)
        if not self._data._batch_size:
            values = {name: value[0] for name, value in values.items()}
        if self._as_tuple is None:
            return values
        try:
            return tuple(values[name] for name in self._as_tuple)
        except KeyError as missing:
            raise ValueError(f"as_tuple: no field {missing} among {list(values)}") from None

    def _send_ahead(self, walk: PassHandle) -> None:
        if self._delivery and self._delivery.sends:
            with self._lock:
                batch = None if self._is_closed else _core.look_ahead(self._handle, walk)
            if batch is not None:
                self._delivery.send_ahead(batch, self._values)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch. Naming the epoch of a loaded state keeps its position."""
        with self._lock:
            _core.set_epoch(self._handle, epoch)
            self._note_move()

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """A small JSON-safe record of the position consumed. A table's is the same on all ranks.

        A consumer that reads ahead passes the `steps` of this epoch that it has really used.
        """
        return self._state(_AUTO if steps is None else at_least("steps", steps, 0))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved state, on any number of ranks and with any batch size."""
        if not isinstance(state, Mapping):
            raise TypeError(f"expected the dict from state_dict(), got {type(state).__name__}")
        # Checkpoint libraries may turn numbers into scalars of their own.
        text = json.dumps(dict(state), default=operator.index)
        with self._lock:
            _core.load_state(self._handle, text)
            self._note_move()
        report_notices()

    def replay(self, epoch: int, position: int) -> dict[str, Any]:
        """Computes the sample at a global position again, on this thread, with the same draws."""
        with self._lock, causes_from(self._data._functions):
            sample = _core.replay(self._handle, epoch, position)
        convert = to_torch if self._is_torch else to_numpy
        values = {name: convert(value) for name, value in sample.items()}
        return self._delivery.take_sample(values, epoch, position) if self._delivery else values

    def stats(self) -> dict[str, Any]:
        """Counters since the loader was made, those of each pass in "epochs", and the failures."""
        with self._lock:
            stats: dict[str, Any] = json.loads(_core.stats(self._handle))
        return stats

    def close(self) -> None:
        """Ends the threads. Batches stay valid, and the state and counters can still be read."""
        self._is_closed = True
        # A consumer with no threads may be stuck in a read, with the lock.
        if self._lock.acquire(timeout=1):
            try:
                _core.stop(self._handle)
            finally:
                self._lock.release()
        self._workers.close()
        if self._delivery:
            self._delivery.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Loader cannot be pickled; pickle its dataset and its state_dict()")


class _Pass:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._delivered = 0
        self._watch: Watch | None = None
        self._reference = weakref.ref(self)
        self._interrupted: weakref.ref[_Pass] | None = None
        self._handle = _core.create_pass()  # last, as __del__ runs even if this fails

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        loader = self._loader
        if loader._found_no_ranks:
            loader._found_no_ranks = False
            _ranks.warn_of_late_group()
        if loader._agreement:
            self._watch = self._watch or Watch(loader._agreement, loader._progress()[1])
            self._watch.before_batch()
        if loader._latest_pass is not self._reference:
            self._interrupted, loader._latest_pass = loader._latest_pass, self._reference
        with waiting_span():
            batch = loader._wait(self._handle, only_peeks=False)
        if batch is None:
            raise StopIteration
        loader._log_failures(batch[3])
        try:
            presented = loader._present(batch)
        except StopIteration as error:
            raise RuntimeError("a function of the batch raised StopIteration") from error
        loader._send_ahead(self._handle)
        # Last, so that a signal handler or an exception finds no batch counted that was not given.
        self._delivered += 1
        with loader._lock:
            _core.deliver(loader._handle, self._handle, False)
        return presented

    def __del__(self) -> None:
        """After a look at one batch inside another pass, the state is that pass's again."""
        loader, earlier = self._loader, self._interrupted and self._interrupted()
        if earlier and self._delivered <= 1 and loader._latest_pass is self._reference:
            loader._latest_pass = self._interrupted
            with loader._lock:
                _core.deliver(loader._handle, earlier._handle, True)


@atexit.register
def _close_all() -> None:
    """Threads must be out of Python before the interpreter is taken down."""
    for loader in list(_live):
        loader.close()
    await_busy_steps()


def _renew_locks() -> None:
    for loader in list(_live):
        loader._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
