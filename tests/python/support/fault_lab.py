"""Runs the pipelines of fault_cases.py under faults, in processes that may crash.

`Lab` starts this file as a program, with tests/shim/shim.c preloaded. The program forks for each
list of trials, so that a new process costs milliseconds.
"""

import ctypes
import errno
import importlib
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import traceback
import warnings
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fault_cases import CASES, Place

import feedline as fl
from feedline import _core

NEVER = 2**40
SHIM_FAULTS = {"system": 1, "thread": 2, "full": 3, "kill": 4}
TRIAL_SECONDS = 60
LATE_IMPORTS = (
    "numpy.ma sentencepiece PIL.BmpImagePlugin feedline._tools.cli.index feedline._tools.cli.pack"
)


class Trial(NamedTuple):
    case: str
    place: Place
    cache: str
    is_cold: bool = False  # it starts with an empty cache folder
    fault: str | None = None  # "heap", or one of SHIM_FAULTS
    count: int = NEVER  # of the calls that pass before it
    is_like_nfs: bool = False  # every file needs a name, and every read a wait
    threads: int = 0
    prefetch: int | str = "auto"
    on_error: str = "raise"
    harm: tuple | None = None  # a key of HARMS and the files, for after the first batch


@dataclass
class Outcome:
    result: list = field(default_factory=list)  # for a dataset, its batches
    extras: object = None  # a saved state and what follows from it
    error: BaseException | None = None  # that ended the trial
    retries: int = 0  # after a lack of memory
    passed_over: int = 0
    warnings: list = field(default_factory=list)
    calls: int = 0  # that could have met the fault
    signal: int = 0
    ignored: list = field(default_factory=list)  # exceptions in destructors


def garbled(path):
    return (~np.fromfile(path, np.uint8)).tobytes()


def replace(path):
    (other := path.with_name("other")).write_bytes(garbled(path))
    other.rename(path)


def overwrite(path):
    data = garbled(path)
    with path.open("r+b") as file:
        file.write(data)


HARMS = {
    "delete": Path.unlink,
    "replace": replace,
    "empty": lambda path: os.truncate(path, 0),
    "halve": lambda path: os.truncate(path, path.stat().st_size // 2),
    "overwrite": overwrite,
}


def digest(value):
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, zlib.crc32(value.tobytes())
    return zlib.crc32(repr(value).encode())


def rows_of(batch):
    """Whether each sample counts, and a digest of its fields."""
    return [
        (bool(is_valid), hash(tuple((name, digest(batch[name][row])) for name in batch)))
        for row, is_valid in enumerate(batch["__valid__"])
    ]


def is_a_lack(error):
    """Of memory, or of a thread."""
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and str(error) == "can't start new thread")
    )


def read(trial, outcome):
    def patiently(function, *args, **options):
        """A call that lacked memory must work when it is made again."""
        while True:
            try:
                return function(*args, **options)
            except Exception as error:
                if not is_a_lack(error) or outcome.retries == 8:
                    raise
                outcome.retries += 1

    case = CASES[trial.case]
    data = patiently(case.build, trial.place)
    if not isinstance(data, fl.Dataset):
        outcome.result = sorted(data.items())
        return
    options = case.options | {
        name: getattr(trial, name) for name in ("threads", "prefetch", "on_error")
    }
    with patiently(fl.Loader, data, **{"seed": 0} | options) as loader:
        for _ in range(2):
            batches = patiently(iter, loader)
            while (batch := patiently(next, batches, None)) is not None:
                outcome.result.append(rows_of(batch))
                if len(outcome.result) == 1:
                    state = patiently(loader.state_dict)
                    for path in trial.harm[1]() if trial.harm else ():
                        HARMS[trial.harm[0]](path)
                outcome.passed_over = patiently(loader.stats)["failure_count"]
        if trial.fault in ("heap", "system", "thread") or not (trial.fault or trial.harm):
            patiently(loader.load_state_dict, state)
            resumed = rows_of(patiently(loader.peek))
            alone = {} if data._is_stream else patiently(loader.replay, 0, 0)
            patiently(data.explain)
            outcome.extras = state, resumed, [digest(value) for value in alone.values()]


def attempt(trial):
    outcome = Outcome()
    os.environ["FEEDLINE_CACHE_DIR"] = trial.cache
    sys.unraisablehook = lambda lost: outcome.ignored.append(repr(lost.exc_value))
    if trial.is_cold:
        shutil.rmtree(trial.cache, ignore_errors=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        shim.shim_arm(SHIM_FAULTS.get(trial.fault, 0), trial.count, trial.is_like_nfs)
        if trial.fault == "heap":
            _core.fault_after(trial.count)
        try:
            read(trial, outcome)
        except Exception as error:
            error.add_note(traceback.format_exc())
            outcome.error = error
        left = _core.fault_after(-1) if trial.fault == "heap" else shim.shim_disarm()
    outcome.calls = trial.count - left
    outcome.warnings = [str(each.message) for each in caught]
    return outcome


def in_child(function, items):
    """Its results for the items, in one new process. A death gives one last Outcome."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writing, "wb") as pipe:
                for item in items:
                    signal.alarm(TRIAL_SECONDS)
                    pickle.dump(function(item), pipe)
                    pipe.flush()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writing)
    results = []
    with open(reading, "rb") as pipe:
        while pipe.peek(1):
            results.append(pickle.load(pipe))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return results + [Outcome(signal=-status)] * bool(status)


def on_small_disk(job):
    """Runs the trial on a file system of that size, and again once it has grown. None if the
    kernel gives this user no mounts of their own."""
    new_user, new_mounts, remount, recursive_and_private = 0x10000000, 0x20000, 32, 0x44000
    trial, disk, size = job
    user, group = os.getuid(), os.getgid()
    try:
        if shim.unshare(new_user | new_mounts):
            return None
        maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    except OSError:
        return None

    def mount(place, flags, options):
        return shim.mount(b"tmpfs", os.fsencode(place), b"tmpfs", ctypes.c_ulong(flags), options)

    if mount("/", recursive_and_private, None) or mount(disk, 0, size.encode()):
        return None
    [full] = in_child(attempt, [trial])
    assert mount(disk, remount, b"size=64m,nr_inodes=10000") == 0
    return full, *in_child(attempt, [trial])


class Files(NamedTuple):
    """Those that match at the time of the call."""

    folder: Path
    pattern: str

    def __call__(self):
        return [path for path in sorted(self.folder.glob(self.pattern)) if path.is_file()]


class Lab:
    """It runs inside a `with` block, and takes the environment of the moment for each run."""

    def __init__(self, folder):
        import servers

        self._shim = servers.compile_c("shim/shim.c", folder / "shim.so", "-shared", "-fPIC")

    def __enter__(self):
        preloaded = f"{os.environ.get('LD_PRELOAD', '')} {self._shim}"
        self._process = subprocess.Popen(
            [sys.executable, "-c", "import fault_lab; fault_lab.serve()"],
            cwd=Path(__file__).parent,
            env=os.environ | {"LD_PRELOAD": preloaded, "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def call(self, function, items):
        pickle.dump((dict(os.environ), function, items), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def run(self, trial):
        """In a process of its own."""
        return self.call(attempt, [trial])[0]


def serve():
    global shim
    for name in LATE_IMPORTS.split():  # or every child would import them
        importlib.import_module(name)
    logging.getLogger("feedline").setLevel(logging.ERROR)
    shim = ctypes.CDLL(None)
    shim.shim_arm.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_bool
    shim.shim_disarm.restype = ctypes.c_int64
    while sys.stdin.buffer.peek(1):
        environment, function, items = pickle.load(sys.stdin.buffer)
        os.environ.clear()
        os.environ.update(environment)
        pickle.dump(in_child(function, items), sys.stdout.buffer)
        sys.stdout.buffer.flush()
