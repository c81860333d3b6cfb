"""The device code under the real NVRTC, and the calls to the driver under a mock of it."""

import ctypes
import io
import os
import re
import subprocess
import types
from pathlib import Path

import pytest
import torch
from stock_datasets import MEAN, STD, picture

import feedline as fl
from feedline import _core, ops
from feedline._device import cuda, decoding, offload

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch carries no NVRTC")

ROOT = Path(__file__).parents[3]
GPU = torch.device("cuda", 1)
STREAM = 0x7F00_1234_5678


@pytest.fixture(scope="module")
def nvrtc():
    return cuda.find_nvrtc(torch.version.cuda)


@pytest.fixture(scope="module")
def library(tmp_path_factory, nvrtc):
    headers = sorted(Path(os.fsdecode(nvrtc)).parent.parent.parent.glob("*/include/cuda.h"))
    if not headers:
        pytest.skip("this PyTorch carries no cuda.h")
    path = tmp_path_factory.mktemp("mock") / "libcuda.so"
    flags = "-shared", "-fPIC", "-ffp-contract=off", "-D_GNU_SOURCE", "-Isrc", "-Iinclude"
    files = "tests/python/support/mock_cuda.c", "src/kernels/cuda/host.c", "src/base/random.c"
    command = "cc", *flags, "-isystem", headers[0].parent, *files, "-lm", "-o", path
    subprocess.run(command, cwd=ROOT, check=True)
    return path


class Mock:
    """The mock's variables, as attributes."""

    def __init__(self, path):
        vars(self)["library"] = ctypes.CDLL(path)

    def _variable(self, name):
        kind = ctypes.c_void_p if name == "stream" else ctypes.c_int
        return kind.in_dll(self.library, f"mock_{name}")

    def __getattr__(self, name):
        return self._variable(name).value

    def __setattr__(self, name, value):
        self._variable(name).value = value


@pytest.fixture
def mock(library, monkeypatch):
    mock = Mock(library)
    mock.capability, mock.calls_left, mock.stream, mock.queued = 90, -1, STREAM, 0
    monkeypatch.setattr(cuda, "DRIVER", os.fsencode(library))
    yield mock
    assert mock.depth == 0


@pytest.fixture(scope="module", autouse=True)
def forget_the_mocks_kernels():
    cuda.load_kernels.cache_clear()
    yield
    cuda.load_kernels.cache_clear()


@pytest.fixture
def decode(mock, monkeypatch):
    """Decodes a batch on the mock, whose memory is the host's. Gives it with the CPU's."""
    files = [io.BytesIO() for _ in range(36)]
    for seed, file in enumerate(files):
        picture(seed, 60, 50 + seed).save(file, "JPEG" if seed else "PNG")
    steps = ops.decode_image(), ops.random_resized_crop(24), ops.normalize(MEAN, STD)
    data = fl.arrays(image=[file.getvalue() for file in files]).map(*steps).batch(len(files))
    memory, to_host = [], torch.Tensor.cpu

    def empty(_, shape, dtype=torch.uint8):
        memory.append(torch.zeros(shape, dtype=dtype))
        return memory[-1]

    def wait_and_copy(tensor):
        mock.library.mock_synchronize()
        return to_host(tensor)

    streams = {GPU: types.SimpleNamespace(cuda_stream=STREAM)}
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    monkeypatch.setattr(decoding.Decoder, "_empty", empty)
    monkeypatch.setattr(torch.Tensor, "cpu", wait_and_copy)
    plan = offload.plan_offload(data, "decode", GPU)

    def decode():
        values, finish = plan.prepare(fl.Loader(plan.data, seed=0, output="torch").peek(), 0, 0)
        memory.append(values["image"].clone())
        images = finish(values | {"image": memory[-1]})["image"]
        values["image"].zero_()  # the host's copy is free once the call has returned
        return images, fl.Loader(data, seed=0, output="torch").peek()["image"]

    return decode


def test_the_kernels_compile_with_no_spill_warning_or_contraction(nvrtc):
    image, ptx, log = _core.compile_kernels(nvrtc, 90)
    assert image.startswith(b"\x7fELF")
    assert log == ""
    assert len(re.findall(r"\.entry feedline_", ptx)) == 6
    assert ".local" not in ptx
    # The assembler may fuse only those that name no rounding.
    arithmetic = set(re.findall(r"\b(?:add|sub|mul|div|fma|mad)\S*\.f(?:32|64)", ptx))
    assert arithmetic == {"add.rn.f64", "sub.rn.f64", "mul.rn.f64", "div.rn.f64"}


def test_a_batch_takes_six_launches_and_only_the_first_is_waited_for(mock, decode):
    assert torch.equal(*decode())
    assert mock.queued == 0
    images, expected = decode()
    assert mock.queued == 6
    assert not images.any()
    assert torch.equal(images.cpu(), expected)


@pytest.mark.parametrize("calls", [0, 1, 6])
def test_a_failed_launch_is_an_error(mock, decode, calls):
    mock.calls_left = calls
    with pytest.raises(RuntimeError, match=r"on cuda:1: cu\w+: unknown error \(CUDA error 999\)"):
        decode()


def test_a_device_that_gives_other_values_is_an_error_each_time(mock, decode, monkeypatch):
    monkeypatch.setattr(mock.library, "mock_synchronize", lambda: None)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="cuda:1 decoded sample 0 to other values"):
            decode()


def test_a_device_newer_than_nvrtc_gets_ptx_and_a_failure_leaks_nothing(mock, nvrtc):
    before = mock.references, mock.modules
    mock.capability, mock.calls_left = 250, 8
    with pytest.raises(ValueError, match="cuModuleGetFunction: unknown error"):
        _core.open_cuda(cuda.DRIVER, nvrtc, 0)
    assert (mock.references, mock.modules) == before


@pytest.mark.parametrize(
    ("lack", "words"),
    [
        ("driver", "libnothing.so"),
        ("symbol", "lacks cuGetErrorString"),
        ("nvrtc", "libnvrtc.so.99"),
        ("capability", "compute capability 3.0"),
        ("cuda", "not built for NVIDIA's CUDA"),
    ],
)
def test_where_the_kernels_cannot_run_the_cpu_does_the_work(mock, monkeypatch, lack, words):
    drivers, versions = (
        {"driver": b"libnothing.so", "symbol": b"libm.so.6"},
        {"nvrtc": "99.0", "cuda": None},
    )
    monkeypatch.setattr(cuda, "DRIVER", drivers.get(lack, cuda.DRIVER))
    monkeypatch.setattr(torch.version, "cuda", versions.get(lack, torch.version.cuda))
    mock.capability = 30
    data = fl.arrays(image=[b""]).map(ops.decode_image())
    with pytest.warns(UserWarning, match=f"leaves the work to the CPU.*{words}"):
        assert offload.plan_offload(data, "decode", torch.device("cuda", 0)).data is data
