"""Waits for the device, and watches how busy NVIDIA's GPUs are.

DCGM's SM activity is preferred. NVML's utilisation is coarse: any running kernel counts as busy.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from feedline._base.values import is_tensor
from feedline._tools.doctor.figures import Gpu

NVML_LIBRARY = "libnvidia-ml.so.1"
_SM_ACTIVE = "1002"  # DCGM_FI_PROF_SM_ACTIVE
_PERIOD_MS = 100
_DCGM_LINE = re.compile(r"\s*GPU\s+(\d+)\s+(\d+(?:\.\d+)?)\s*")

_Reading = tuple[int, int, float]  # the time, the GPU, and its activity from 0 to 1
Window = tuple[int, int]


def _cuda() -> Any:
    """None unless the program uses it: the doctor must not be the one to start it."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def synchronize(result: Any) -> None:
    """Waits for PyTorch's device, and for the JAX arrays that a step returned."""
    if cuda := _cuda():
        cuda.synchronize()
    elif (torch := sys.modules.get("torch")) and torch.backends.mps.is_available():
        torch.mps.synchronize()
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    state = cuda.get_rng_state() if (cuda := _cuda()) else None
    try:
        yield
    finally:
        if cuda:
            cuda.set_rng_state(state)


def arrays_of(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping | list | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from arrays_of(item)
    elif is_tensor(batch) and str(batch.layout) != "torch.strided":
        return  # a sparse tensor raises when it is asked for its bytes
    elif isinstance(batch, bytes) or hasattr(batch, "nbytes"):
        yield batch


def copy_seconds(batch: Any) -> float:
    """How long the batch's tensors take to reach the GPU, if they are not there yet."""
    tensors = [each for each in arrays_of(batch) if is_tensor(each) and each.device.type == "cpu"]
    if not (cuda := _cuda()) or not tensors:
        return 0
    times = []
    for _ in range(3):
        start = time.perf_counter()
        for tensor in tensors:
            tensor.to("cuda")
        cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


class UsageSampler:
    """Inside `with`, it asks both DCGM and NVML, as DCGM may be installed and not answer."""

    def __init__(self) -> None:
        self.readings: dict[Literal["dcgm", "nvml"], list[_Reading]] = {"dcgm": [], "nvml": []}
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> UsageSampler:
        with contextlib.suppress(OSError):
            self._start_dcgm()
        with contextlib.suppress(OSError, AttributeError):
            self._start_nvml()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        for thread in self._threads:
            thread.join(2)

    def _start_dcgm(self) -> None:
        if not (program := shutil.which("dcgmi")):
            return
        reader, writer = os.openpty()  # into a pipe, its lines would come in late bursts
        try:
            command = [program, "dmon", "-e", _SM_ACTIVE, "-d", str(_PERIOD_MS)]
            quiet = subprocess.DEVNULL
            self._process = subprocess.Popen(command, stdin=quiet, stdout=writer, stderr=quiet)
        except OSError:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self._threads.append(threading.Thread(target=self._read_dcgm, args=(reader,), daemon=True))

    def _read_dcgm(self, terminal: int) -> None:
        with contextlib.suppress(OSError), open(terminal, errors="replace") as lines:
            for line in lines:
                if found := _DCGM_LINE.fullmatch(line):
                    reading = time.monotonic_ns(), int(found[1]), float(found[2])
                    self.readings["dcgm"].append(reading)

    def _start_nvml(self) -> None:
        nvml = ctypes.CDLL(NVML_LIBRARY)
        if nvml.nvmlInit_v2() == 0:
            self._threads.append(threading.Thread(target=self._poll, args=(nvml,), daemon=True))

    def _poll(self, nvml: ctypes.CDLL) -> None:
        count, device, rates = ctypes.c_uint(), ctypes.c_void_p(), (ctypes.c_uint * 2)()
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        while not self._stop.wait(_PERIOD_MS / 1000):
            for index in range(count.value):
                if (
                    nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)) == 0
                    and nvml.nvmlDeviceGetUtilizationRates(device, rates) == 0
                ):
                    self.readings["nvml"].append((time.monotonic_ns(), index, rates[0] / 100))
        nvml.nvmlShutdown()

    def result(self, alone: Window, together: Window) -> Gpu | None:
        """Of the GPU that was busiest during the step alone."""
        for source, readings in self.readings.items():
            found = [
                Gpu(source, gpu, _mean(readings, gpu, alone), _mean(readings, gpu, together))
                for gpu in sorted({gpu for _, gpu, _ in readings})
            ]
            if found := [each for each in found if (each.alone, each.together) != (None, None)]:
                return max(found, key=lambda each: (each.alone or 0, each.together or 0))
        return None


def _mean(readings: list[_Reading], gpu: int, window: Window) -> float | None:
    values = [value for at, index, value in readings if index == gpu and window[0] < at < window[1]]
    return sum(values) / len(values) if values else None
