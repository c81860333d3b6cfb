"""Batches from a dataset, epoch after epoch."""

from __future__ import annotations

import atexit
import functools
import json
import logging
import operator
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from feedline import _core
from feedline._base.errors import SampleError, report_notices
from feedline._base.mistakes import explains, no_attribute
from feedline._base.values import at_least, check_seed, encode, refuse_set, to_numpy, to_torch
from feedline._loading import fit_loop, mistakes
from feedline._loading import ranks as _ranks
from feedline._loading.agreement import Agreement, PassCheck, Place
from feedline._loading.passes import Pass
from feedline._loading.profiler import waiting_span
from feedline._loading.python_code import PythonCode
from feedline._loading.seeds import Seed
from feedline._pipeline.contract import Contract, for_engine
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.mistakes import add_remedy
from feedline._pipeline.process_steps import Workers
from feedline._pipeline.python_sources import INNER_EPOCHS
from feedline._pipeline.steps import ADDED_FIELDS, await_busy_functions, causes_from
from feedline._workers.deferred import counts

if TYPE_CHECKING:
    from feedline._core import Batch, Lender, LoaderHandle, PassHandle
    from feedline._device.delivery import Delivery

_AUTO = -1
_LOGGED_FAILURES = 10
_RELOADED = object()
_NESTED = ("python_states", "rank_states")  # members of a state that the engine does not read
_live: weakref.WeakSet[Loader] = weakref.WeakSet()


def _choice(name: str, value: str, words: tuple[str, ...]) -> int:
    if value not in words:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, words))}, not {value!r}")
    return words.index(value)


def _auto_or(name: str, value: int | str, least: int) -> int:
    return _AUTO if value == "auto" else at_least(name, value, least)


def _engine_text(state: Mapping[str, Any]) -> str:
    members = {name: value for name, value in state.items() if name not in _NESTED}
    # Checkpoint libraries may turn numbers into scalars of their own.
    return json.dumps(members, default=operator.index)


class Loader:
    """Iterates over the batches of the dataset `data`. Each pass is one epoch.

    What PyTorch's DataLoader takes as `batch_size`, `shuffle`, `sampler` and `collate_fn` belongs
    to the dataset, as in `Loader(data.shuffle().batch(32))`. Without `batch`, it yields samples.

    - `seed` decides the order and the random draws. Without it, each loader has a seed of its own,
      which is the same in every run and on every rank.
    - `output` is "numpy" or "torch". Neither copies the batch.
    - `as_tuple` names the fields to yield as a tuple, in place of a dict. Unless it names
      `"__valid__"`, a batch whose samples were all skipped is left out, and a filler that keeps the
      ranks in step raises an error.
    - `pin_memory` gives tensors in pinned memory, whatever `output` says. `device` gives tensors on
      that device, copied ahead of time from pinned memory.
    - `offload` moves work on the field "image" to the device. With "normalize", images travel as
      uint8, and the last `normalize` or `to_tensor` runs there, with results that differ only by
      rounding. With "decode", baseline JPEGs are also decoded, cropped, resized and flipped there.
    - `threads` is the number of compute threads. With 0, everything runs on the calling thread,
      where a debugger works. `prefetch` is the number of batches that are made ahead.
      `memory_limit` is in bytes, and by default a quarter of this rank's share of the memory. These
      three change the speed and nothing else.
    - `rank` and `world_size` default to those of `torch.distributed`, or to `RANK` and
      `WORLD_SIZE`, as they are when a pass begins. `world_size=1` reads everything.
    - `uneven` handles a last step that does not divide among the ranks. "pad" gives a filler to a
      rank that would get nothing, "drop" leaves out the remainder, and "exact" lets that rank take
      one step less.
    - `steps_per_epoch` makes each epoch that many full batches. The next epoch goes on where the
      last one stopped, and where the data runs out, it starts again.
    - `on_error` says what a bad sample does. "raise" raises `SampleError`. "skip" leaves it out of
      its batch. "replace" puts another sample in its place, chosen by the seed and the position.
    - `timeout` is the longest wait for a batch, in seconds. A longer one raises `TimeoutError`,
      which names the file and the stage. It has no effect with `threads=0`.
    - `contract` is a `Contract` that every sample and epoch must meet.

    Threads start with the first batch, and end with `close()`, a `with` block, or the loader
    itself. In a forked child, the loader starts new ones.
    """

    _has_partners = True  # on the other ranks; the clone that a diagnosis makes has none
    _makes_batches = True  # in this process, and not on Ray's workers

    @explains("fl.Loader", mistakes.ARGUMENTS, mistakes.POSITIONAL)
    def __init__(
        self,
        data: Dataset,
        *,
        seed: int | None = None,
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
            raise mistakes.not_a_dataset(data)
        if isinstance(as_tuple, str):
            raise TypeError(f"as_tuple takes a tuple of field names, such as ({as_tuple!r},)")
        refuse_set("as_tuple", as_tuple)
        as_tuple = None if as_tuple is None else tuple(as_tuple)
        for name in as_tuple or ():
            if name not in ADDED_FIELDS and (why := _core.lacks_field(data._handle, encode(name))):
                raise ValueError(f"as_tuple: {why}")
        self._is_torch = bool(_choice("output", output, ("numpy", "torch")))
        if self._is_torch:
            import torch  # noqa: F401 - a missing package should fail here, not at the first batch
        self._delivery: Delivery | None = None
        if device is not None or pin_memory or offload is not None:
            from feedline._device import delivery

            self._delivery = delivery.Delivery(
                data, device, pin_memory, offload, as_tuple, self._makes_batches
            )
            self._is_torch = True
        self._data = data
        self._as_tuple = as_tuple
        self._failure_verb = "skipped" if on_error == "skip" else "replaced"
        self._failures = 0
        self._is_closed = False
        self._lock = threading.RLock()
        self._place = Place()
        self._code = PythonCode(data, timeout, has_fixed_steps=steps_per_epoch is not None)
        self._may_change = bool(data._has_live_arrays or data._all_functions)
        self._leader: weakref.ref[Pass] | None = None  # the pass that the state follows
        self._latest_pass: weakref.ref[Pass] | None = None  # that one, or one inside it
        self._loaded: dict[str, Any] | None = None
        self._has_delivered = False  # since it was made or loaded
        self._was_epoch_set = False  # since then
        self._own_seed: Seed | None = None
        self._given: dict[str, Any] = {
            "seed": None if seed is None else check_seed(seed),
            "output": output,
            "as_tuple": as_tuple,
            "device": device,
            "pin_memory": pin_memory,
            "offload": offload,
            "threads": threads,
            "prefetch": prefetch,
            "memory_limit": memory_limit,
            "rank": rank,
            "world_size": world_size,
            "uneven": uneven,
            "steps_per_epoch": steps_per_epoch,
            "on_error": on_error,
            "timeout": timeout,
            "contract": contract,
        }
        # This engine checks the arguments. Another takes its place if the seed or the ranks change.
        self._seed: int = self._given["seed"] or 0
        self._ranks = self._find_ranks(is_final=False)
        self._handle = self._create_engine(self._seed, self._ranks)
        self._attach_engine()
        _live.add(self)
        report_notices()

    # ---- The engine, for a seed and ranks that are known only later ----

    def _find_ranks(self, *, is_final: bool) -> tuple[int, int]:
        return _ranks.resolve(self._given["rank"], self._given["world_size"], is_final=is_final)

    def _create_engine(self, seed: int, ranks: tuple[int, int]) -> LoaderHandle:
        given, steps = self._given, self._given["steps_per_epoch"]
        return _core.create_loader(
            (self._delivery.data if self._delivery else self._data)._handle,
            seed,
            _auto_or("threads", given["threads"], 0),
            _auto_or("prefetch", given["prefetch"], 1),
            _auto_or("memory_limit", given["memory_limit"], 1),
            *ranks,
            _choice("uneven", given["uneven"], ("pad", "drop", "exact")),
            _choice("on_error", given["on_error"], ("raise", "skip", "replace")),
            0 if steps is None else at_least("steps_per_epoch", steps, 1),
            given["timeout"] or 0,
            self._lender(),
            for_engine(given["contract"], given["offload"]),
            self._may_change and self._makes_batches,
        )

    def _attach_engine(self) -> None:
        self._workers = Workers(self._data._functions if self._makes_batches else (), self._handle)
        self._agreement = None
        if self._ranks[1] > 1 and self._has_partners:
            options = self._given | {"rank": self._ranks[0], "world_size": self._ranks[1]}
            self._agreement = Agreement(self._data, options, self._progress()[0], self._place)

    def _replace_engine(self, handle: LoaderHandle, seed: int, ranks: tuple[int, int]) -> None:
        self._code.stop(self._handle)
        self._workers.close()
        self._handle, self._seed, self._ranks = handle, seed, ranks
        self._leader = self._latest_pass = None
        self._attach_engine()

    def _seed_key(self, ranks: tuple[int, int]) -> tuple[int, int, int]:
        return _core.fingerprint(self._data._handle), *ranks

    def _settle(self, *, needs_seed: bool = True, begins_pass: bool = False) -> None:
        """Takes the ranks as they are now. After the first batch, only a new pass does."""
        if self._has_delivered and not begins_pass:
            return
        with self._lock:
            ranks, own = self._find_ranks(is_final=begins_pass), self._own_seed
            if self._given["seed"] is None and needs_seed:
                key = self._seed_key(ranks)
                if own is None or own.key != key:
                    is_kept = own is not None and (own.is_used or self._loaded is not None)
                    own = Seed(key, self._seed if is_kept else None)
            seed = own.value if own else self._seed
            if (seed, ranks) != (self._seed, self._ranks):
                self._move_to_engine(seed, ranks)
            self._own_seed = own

    def _move_to_engine(self, seed: int, ranks: tuple[int, int]) -> None:
        report_notices()
        handle = self._create_engine(seed, ranks)
        if ranks == self._ranks:
            list(iter(_core.next_notice, None))  # the first engine gave the same
        if self._loaded is not None:
            _core.load_state(handle, _engine_text(self._loaded))
        epoch = _core.next_epoch(self._handle)
        if epoch != _core.progress(handle)[1]:
            _core.set_epoch(handle, epoch)
        self._replace_engine(handle, seed, ranks)
        self._note_move()

    @property
    def _options(self) -> dict[str, Any]:
        """`Loader(loader._data, **loader._options)` is a clone, for the diagnoses to use."""
        self._settle()
        rank, world_size = self._ranks
        return self._given | {"seed": self._seed, "rank": rank, "world_size": world_size}

    def _state(self, steps: int = _AUTO) -> dict[str, Any]:
        with self._lock:
            state: dict[str, Any] = json.loads(_core.save_state(self._handle, steps))
        return state

    def _note_move(self) -> None:
        if self._agreement and self._loaded is not None:
            self._agreement.moved_to = self._state()

    def _lender(self) -> Lender | None:
        return self._delivery.allocator if self._delivery else None

    def _progress(self) -> tuple[int, int, int]:
        with self._lock:
            return _core.progress(self._handle)

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank."""
        self._settle(needs_seed=False)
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

    # ---- Passes ----

    def __iter__(self) -> Iterator[Any]:
        """A pass over the next epoch. One that is left early is over, unless it is a preview."""
        return Pass(self)

    def _open_pass(self, reference: weakref.ref[Pass] | None) -> Pass | None:
        current = reference() if reference else None
        return current if current and not current.has_ended else None

    def _is_over(self, current: Pass) -> bool:
        return _core.pass_progress(self._handle, current.handle)[1]

    def _is_preview(self, current: Pass) -> bool:
        return _core.pass_progress(self._handle, current.handle)[2]

    def peek(self) -> Any:
        """Returns the next batch, and leaves the position as it is."""
        with self._lock:
            current = self._open_pass(self._latest_pass)
            if current is None or self._is_over(current):
                self._prepare_epoch()
                current = None
        batch = self._wait(current.handle if current else _core.create_pass(), only_peeks=True)
        if batch is None:
            raise ValueError("this loader has no batches")
        return self._present(batch)

    def _prepare_epoch(self) -> int:
        """Takes the ranks, the data and the code as they are now, for the epoch that comes next."""
        if self._is_closed:
            raise RuntimeError("the loader is closed")
        self._settle(begins_pass=True)
        if self._loaded is not None and not (self._has_delivered or self._was_epoch_set):
            # A loop may call set_epoch with the loaded epoch on the dataset, and not on the loader.
            saved = self._loaded["epoch"]
            if self._code.is_named_by_program(saved):
                self.set_epoch(saved)
        epoch = _core.next_epoch(self._handle)
        if self._may_change:
            self._refresh(epoch)
        return epoch

    def _refresh(self, epoch: int) -> None:
        has_fixed_steps = self._given["steps_per_epoch"] is not None
        if self._code.iterables and not has_fixed_steps:
            self._code.stop(self._handle)
        if self._makes_batches:
            _core.cancel(self._handle)
        loaded = self._loaded
        is_resumed = loaded is not None and loaded["epoch"] == epoch and loaded["position"] > 0
        is_new = not (self._has_delivered or self._was_epoch_set) and loaded is None
        follows_earlier = is_new and self._given["seed"] is None
        self._code.begin_pass(epoch, is_resumed=is_resumed, follows_earlier=follows_earlier)
        self._workers.renew()

    def _begin(self, current: Pass) -> None:
        if not self._has_delivered:
            fit_loop.resume(self)
        current.handle = _core.create_pass()
        outer = self._open_pass(self._latest_pass)
        while outer and not (outer is not current and outer.encloses_caller()):
            outer = self._open_pass(outer.outer) if outer.is_inner else None
        if outer and _core.begin_inside(self._handle, current.handle, outer.handle):
            current.is_inner, epoch = True, _core.pass_progress(self._handle, current.handle)[0]
        else:
            current.is_inner, epoch = False, self._prepare_epoch()
            outer = self._open_pass(self._leader)
            if outer is None or self._is_preview(outer) or outer.was_overtaken:
                outer = None
            else:
                outer.was_overtaken = True
        if self._hides_fillers and _core.has_fillers(self._handle, current.handle):
            raise ValueError(
                f"as_tuple: in the last step, some of the {self._ranks[1]} ranks get a filler, "
                "which would pass for a sample. Add '__valid__' to as_tuple, or pass "
                "uneven='drop' to train, or uneven='exact' to evaluate"
            )
        current.outer = weakref.ref(outer) if outer else None
        current.engine = self._handle
        needs_all = self._given["rank"] is None
        if self._agreement:
            current.check = PassCheck(self._agreement, self._seed, epoch, needs_all_ranks=needs_all)
        self._code.compare_items(self._ranks[1] if self._has_partners else 1)
        current.epoch = epoch % INNER_EPOCHS

    @property
    def _hides_fillers(self) -> bool:
        is_hidden = self._as_tuple is not None and "__valid__" not in self._as_tuple
        return is_hidden and self._has_partners  # a clone counts the valid samples itself

    def _is_hidden_filler(self, batch: Batch) -> bool:
        """Whether every sample was skipped, and the batch must be too."""
        if not (batch[3] and self._hides_fillers and self._failure_verb == "skipped"):
            return False
        if to_numpy(batch[0]["__valid__"]).any():
            return False
        if self._ranks[1] > 1 and self._given["uneven"] != "exact":
            raise ValueError(
                "as_tuple: every sample of a batch was skipped, and the filler that keeps the "
                "ranks in step would pass for a sample. Add '__valid__' to as_tuple, or pass "
                f"on_error='replace'. The last was {batch[3][-1]}"
            )
        return True

    def _next_batch(self, current: Pass) -> Any:
        if current.engine is not self._handle:
            with self._lock:
                if self._is_over(current):  # it ended on another engine
                    current.has_ended = True
                    raise StopIteration
                self._begin(current)
        self._latest_pass = reference = weakref.ref(current)
        if not current.is_inner:
            self._leader = reference
        while True:
            if current.check:
                current.check.before_batch()
            with waiting_span():
                batch = self._wait(current.handle, only_peeks=False)
            if current.check:
                current.check.compare_items(self._code.iterables)
            if batch is None:
                self._leave(current)
                if current.check:
                    current.check.after_pass()
                raise StopIteration
            self._log_failures(batch[3])
            if not self._is_hidden_filler(batch):
                break
            self._deliver(current, batch)
        try:
            presented = self._present(batch)
        except StopIteration as error:
            raise RuntimeError("a function of the batch raised StopIteration") from error
        self._send_ahead(current.handle)
        # Last, so that a signal handler or an exception finds no batch counted that was not given.
        self._deliver(current, batch)
        return presented

    def _deliver(self, current: Pass, batch: Batch) -> None:
        if self._given["on_error"] != "raise":
            current.failures += len(batch[3])
            current.samples += len(batch[3]) + int(to_numpy(batch[0]["__valid__"]).sum())
        if not self._has_delivered and self._own_seed:
            self._own_seed.use()
        self._has_delivered = True
        with self._lock:
            _core.deliver(self._handle, current.handle, current.is_in_loop)

    def _leave(self, current: Pass) -> None:
        """For a pass that has ended, or that nothing refers to any more."""
        current.has_ended = True
        if self._has_partners:
            if self._own_seed and not (current.is_inner or self._is_preview(current)):
                self._code.note_finished(current.epoch)
            current.report_failures(self._failure_verb)
        outer, latest = self._open_pass(current.outer), self._open_pass(self._latest_pass)
        if outer and latest is None and outer.engine is self._handle:
            self._latest_pass = current.outer
            if not current.is_inner:
                self._leader = current.outer
                with self._lock:
                    _core.follow(self._handle, outer.handle)

    def _wait(self, handle: PassHandle, *, only_peeks: bool) -> Batch | None:
        return self._code.wait(self._handle, functools.partial(self._take, handle, only_peeks))

    def _take(
        self,
        handle: PassHandle | None = None,
        only_peeks: bool = False,
        waits: bool = True,
        on_wait: Callable[[], object] | None = None,
    ) -> Batch | None:
        """A pass's next batch, or with no pass, that of the caller's oldest job."""
        functions = self._data._functions
        while True:
            with self._lock:
                if self._is_closed:
                    raise RuntimeError("the loader is closed")
                try:
                    if functions:
                        with causes_from(functions):
                            self._workers.ensure_running()
                            result = _core.take(self._handle, handle, only_peeks, waits)
                    else:
                        result = _core.take(self._handle, handle, only_peeks, waits)
                except SampleError as error:
                    add_remedy(self._data._node, error)
                    raise
            if result is not True or not waits:
                report_notices()
                return None if isinstance(result, bool) else result
            time.sleep(1e-4)  # lets another thread have the lock
            if on_wait:
                on_wait()

    def _log_failures(self, failures: list[Exception]) -> None:
        for failure in failures[: max(_LOGGED_FAILURES - self._failures, 0)]:
            self._failures += 1
            add_remedy(self._data._node, failure)
            rest = '. Later ones are in stats()["failures"] only'
            logging.getLogger("feedline").warning(
                "feedline: %s %s%s",
                self._failure_verb,
                failure,
                rest if self._failures == _LOGGED_FAILURES else "",
            )

    def _values(
        self, batch: Batch, to_tensor: Callable[[Any], Any] = to_torch, only: set[str] | None = None
    ) -> dict[str, Any]:
        fields, epoch, position, _ = batch
        if self._data._batch_functions:
            place = epoch, position, self._seed, self._ranks[0]
            fields = _core.finish_batch(self._data._handle, fields, *place)
        convert = to_tensor if self._is_torch else to_numpy
        return {name: convert(value) for name, value in fields.items() if not only or name in only}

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

    def _send_ahead(self, handle: PassHandle) -> None:
        if self._delivery and self._delivery.sends:
            with self._lock:
                batch = None if self._is_closed else _core.look_ahead(self._handle, handle)
            if batch is not None:
                self._delivery.send_ahead(batch, self._values)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that `epoch`. A pass that is under way goes on as it was.

        The loader counts epochs by itself, so this is optional. Naming the epoch of a loaded state
        keeps its position, even at the epoch's very end, where the pass is then empty.
        """
        with self._lock:
            _core.set_epoch(self._handle, epoch)
            self._was_epoch_set = True
            self._note_move()
            if self._has_delivered:
                self._code.follow_loader()

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Returns the position after the last delivered batch, as a small dict fit for JSON.

        A table's state is the same on all ranks. After a `break`, it is the position where the loop
        stopped. A signal handler may call this while the loop waits for a batch.

        If your code reads ahead of what it trains on, pass the `steps` of this epoch that it has
        really used, counted as `step` counts them.
        """
        self._settle()
        state = self._state(_AUTO if steps is None else at_least("steps", steps, 0))
        return state | self._code.state(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved `state`. A table takes any number of ranks and any batch size.

        A loader that was given no seed takes the state's. A pass that is under way moves to the
        loaded position. A state from the end of an epoch leads to the next epoch.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"expected the dict from state_dict(), got {type(state).__name__}")
        text = _engine_text(state)
        members = json.loads(text)
        with self._lock:
            handle, seed, ranks = self._handle, self._seed, self._ranks
            if not self._has_delivered:
                ranks = self._find_ranks(is_final=False)
            saved = members.get("seed")
            if self._given["seed"] is None and isinstance(saved, int) and 0 <= saved < 2**64:
                seed = saved
            if (seed, ranks) != (self._seed, self._ranks):
                handle = self._create_engine(seed, ranks)
            if members.get("version") == 1:
                self._code.check_state(state, ranks[0])
            self._code.stop(self._handle)
            _core.load_state(handle, text)
            if handle is not self._handle:
                self._replace_engine(handle, seed, ranks)
            if self._given["seed"] is None:
                self._own_seed = Seed(self._seed_key(ranks), seed)
                self._own_seed.use()
            self._code.load_state(state)
            self._loaded, self._has_delivered, self._was_epoch_set = members, False, False
            # A pass that is under way goes on from the loaded position.
            if current := self._open_pass(self._leader):
                current.engine = _RELOADED
            self._leader = self._latest_pass = None
            self._note_move()
        report_notices()

    def replay(self, epoch: int, position: int) -> dict[str, Any]:
        """Computes one sample again, on this thread, with the same random draws.

        `epoch` and `position` are those of a `SampleError`. The position counts over all ranks.
        """
        self._settle()
        with self._lock, causes_from(self._data._functions), self._code.in_epoch(epoch):
            sample = _core.replay(self._handle, epoch, position)
        convert = to_torch if self._is_torch else to_numpy
        values = {name: convert(value) for name, value in sample.items()}
        return self._delivery.take_sample(values, epoch, position) if self._delivery else values

    def stats(self) -> dict[str, Any]:
        """Returns the counters since the loader was made, as a dict.

        "wait_seconds" is how long the program has waited for batches, and "stages" is where the
        threads spent their time. "failures" lists the first 10,000 samples that `on_error` passed
        over. "epochs" has the counters of each pass.
        """
        self._settle(needs_seed=False)
        with self._lock:
            stats: dict[str, Any] = json.loads(_core.stats(self._handle))
        if images := counts.by_kind(self._workers.totals):
            stats["worker_images"] = images
        return stats

    def close(self) -> None:
        """Ends the threads. Batches stay valid, and the state and counters can still be read.

        A thread that is stuck, as in a read, is left behind after 2 seconds.
        """
        self._is_closed = self._code.is_closed = True
        # A consumer with no threads may be stuck in a read, with the lock.
        if self._lock.acquire(timeout=1):
            try:
                self._code.stop(self._handle)
            finally:
                self._lock.release()
        self._workers.close()
        if self._delivery:
            self._delivery.close()

    if not TYPE_CHECKING:  # which would take any name for an attribute

        def __getattr__(self, name):
            return no_attribute(self, name, mistakes.ATTRIBUTES)

    def __del__(self) -> None:
        if hasattr(self, "_handle") and not sys.is_finalizing():
            self._code.stop_if_waiting(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Loader cannot be pickled; pickle its dataset and its state_dict()")


@atexit.register
def _close_all() -> None:
    """Threads must be out of Python before the interpreter is taken down."""
    for loader in list(_live):
        loader.close()
    await_busy_functions()


def _renew_locks() -> None:
    for loader in list(_live):
        loader._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
