"""What only a real GPU can show: batches under a consumer that is behind, and CUDA in workers."""

import contextlib
import io
import time

import numpy as np
import pytest
import torch
from cuda_datasets import OnGpu
from PIL import Image
from torch.utils import data as stock
from worker_datasets import Images

import feedline as fl
from feedline import ops
from feedline._device import sending
from feedline.torch import DataLoader

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
    pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore::DeprecationWarning"),
]

ROWS = 240


def keep_busy(milliseconds=4):
    """Holds up the current stream, at about 2 GHz. The host goes on."""
    torch.cuda._sleep(2_000_000 * milliseconds)


def pixels():
    """Row i is full of i."""
    return np.arange(ROWS, dtype=np.uint8)[:, None, None, None] + np.zeros((128, 128, 3), np.uint8)


def jpegs():
    """Those pixels, with no loss."""
    files = [io.BytesIO() for _ in range(ROWS)]
    for image, file in zip(pixels(), files, strict=True):
        Image.fromarray(image).save(file, "JPEG", quality=100)
    return [file.getvalue() for file in files]


def numbered_loader(kind, **options):
    """Gives (images, rows), where an image is full of its row."""
    if kind == "native":
        tensors = torch.from_numpy(pixels()), torch.arange(ROWS)
        return DataLoader(stock.TensorDataset(*tensors), 4, True, **options)
    if kind in ("in process", "workers"):
        return DataLoader(Images(ROWS), 4, True, num_workers=2 * (kind == "workers"), **options)
    if kind == "decode":
        data = fl.arrays(image=jpegs()).shuffle().map(ops.decode_image(), ops.resize((96, 96)))
        return fl.Loader(data.batch(4), as_tuple=("image", "__id__"), offload=kind, **options)
    data = fl.arrays(image=pixels()).shuffle()
    data = data.map(ops.to_tensor()) if kind == "normalize" else data
    data = data.batch(4).map(dict) if kind == "function" else data.batch(4)
    options |= {"offload": "normalize"} if kind == "normalize" else {}
    return fl.Loader(data, as_tuple=("image", "__id__"), **options)


def read_late(loader, passes=2):
    """Copies of the batches, each made on the device long after the host has dropped it."""
    copies = []
    for _ in range(passes):
        for batch in loader:
            keep_busy()
            copies.append([tensor.to("cuda", non_blocking=True, copy=True) for tensor in batch])
            time.sleep(0.0005)  # the next batch gets ready, and so is sent ahead
    return [torch.cat(field).cpu() for field in zip(*copies, strict=True)]


def wrong_rows(images, rows):
    assert sorted(rows.tolist()) == sorted([*range(ROWS)] * 2)
    images = (images * 255).round() if images.is_floating_point() else images
    return int((images.flatten(1) != rows[:, None]).any(1).sum())


@pytest.fixture(params=["the default stream", "another stream"])
def stream(request):
    is_default = request.param == "the default stream"
    with contextlib.nullcontext() if is_default else torch.cuda.stream(torch.cuda.Stream()):
        yield


@pytest.fixture
def slow_copies(monkeypatch):
    """The side stream is further behind than the consumer's."""
    send = sending.Sender.send

    def send_late(self, *args):
        with torch.cuda.stream(self._stream):
            keep_busy(8)
        return send(self, *args)

    monkeypatch.setattr(sending.Sender, "send", send_late)


KINDS = ["Loader", "function", "native", "in process", "workers"]


@pytest.mark.parametrize("kind", KINDS)
def test_pinned_memory_is_not_reused_before_the_consumers_copy(stream, kind):
    assert wrong_rows(*read_late(numbered_loader(kind, pin_memory=True))) == 0


@pytest.mark.parametrize("kind", [*KINDS, "normalize", "decode"])
def test_device_memory_is_not_reused_before_a_busy_consumer_has_read_it(stream, kind):
    assert wrong_rows(*read_late(numbered_loader(kind, device="cuda"))) == 0


@pytest.mark.parametrize("kind", [*KINDS, "normalize", "decode"])
def test_a_batch_is_not_read_before_a_slow_copy_has_ended(stream, slow_copies, kind):
    assert wrong_rows(*read_late(numbered_loader(kind, device="cuda"))) == 0


def test_without_record_stream_the_busy_consumer_does_read_wrong_batches(monkeypatch):
    """Shows that the tests above can fail."""
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    images, rows = read_late(numbered_loader("Loader", device="cuda"))
    assert rows.bincount().max() > 2 or wrong_rows(images, rows) > 0


def test_a_batch_outlives_its_loader(slow_copies):
    """The loader is made on one stream and read on another."""
    loader = numbered_loader("normalize", device="cuda")
    with torch.cuda.stream(reader := torch.cuda.Stream()):
        batches = iter(loader)
        taken = [next(batches) for _ in range(8)]
    loader.close()
    del loader, batches
    litter = [torch.full((3,), 9.0, device="cuda") for _ in range(4096)]
    reader.synchronize()
    del litter
    for images, rows in taken:
        assert ((images * 255).round().flatten(1) == rows[:, None]).all()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("returns", ["cpu", "cuda"])
@pytest.mark.parametrize("holds", ["cpu", "cuda"])
def test_workers_may_use_cuda(method, holds, returns):
    dataset = OnGpu(torch.arange(12, device=holds), returns)
    batches = list(DataLoader(dataset, 4, num_workers=2, multiprocessing_context=method))
    assert {batch.device.type for batch in batches} == {returns}
    assert torch.cat(batches).tolist() == [2 * row for row in range(12)]


def test_workers_are_forked_beside_a_loader_whose_copies_are_in_flight():
    with numbered_loader("Loader", device="cuda") as loader:
        batches = iter(loader)
        for _ in range(3):
            keep_busy(50)
            next(batches)
            forked = DataLoader(Images(8), 4, num_workers=2, multiprocessing_context="fork")
            assert [rows.tolist() for _, rows in forked] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_the_doctor_waits_for_the_gpu_reads_its_activity_and_keeps_its_random_state():
    def step(batch):
        torch.rand(1, device="cuda")
        keep_busy(20)

    torch.cuda.init()
    state = torch.cuda.get_rng_state()
    found = fl.doctor(numbered_loader("Loader", output="torch"), step, max_seconds=20).to_dict()
    assert found["measurements"]["step_seconds"] > 0.01
    assert found["measurements"]["copy_seconds"] > 0
    assert found["measurements"]["gpu"]["alone"] > 0.5
    assert torch.equal(torch.cuda.get_rng_state(), state)
