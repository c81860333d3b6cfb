"""Pinning, copying and offloading. Tests run with the CPU as the device, and on any GPU."""

import contextlib
import dataclasses
import subprocess
import sys
import threading
import time
import types
import weakref
from collections import deque, namedtuple
from itertools import islice

import numpy as np
import pytest
import torch
import torchvision
from stock_datasets import MEAN, STD, assert_close, is_native, write_photos
from torch.utils import data as stock
from torchvision.transforms import v2

import feedline as fl
from feedline import ops
from feedline._device import pinning, sending
from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore::DeprecationWarning")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def numbered(rows=24):
    """Row i is full of i. A batch is large enough to be assembled in lent memory."""
    image = np.arange(rows, dtype=np.uint8)[:, None, None, None].repeat(128, 1).repeat(64, 2)
    return fl.arrays(image=image.repeat(3, 3), name=[str(row) for row in range(rows)])


def image_folder(photos):
    steps = [v2.RandomResizedCrop(48), v2.RandomHorizontalFlip(), v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    return torchvision.datasets.ImageFolder(photos, v2.Compose(steps))


def on_cpu(batches, device):
    batches = list(batches)
    assert all(tensor.device.type == device for batch in batches for tensor in batch)
    return [type(batch)(tensor.cpu() for tensor in batch) for batch in batches]


def test_importing_feedline_leaves_torch_alone():
    program = "import feedline, sys; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


# ---- Pinned memory ----


class Blocks:
    """Stands in for PyTorch's caching host allocator, which reuses a block whose storage died."""

    def __init__(self):
        self.memory, self.storages = [], []

    def empty(self, size_bytes):
        free = (i for i, memory in enumerate(self.memory) if len(memory) == size_bytes)
        index = next((i for i in free if self.storages[i]() is None), len(self.memory))
        if index == len(self.memory):
            self.memory.append(torch.empty(size_bytes, dtype=torch.uint8).numpy())
            self.storages.append(None)
        block = torch.from_numpy(self.memory[index])
        self.storages[index] = weakref.ref(block.untyped_storage())
        return block

    def holds(self, tensor):
        return any(storage() is tensor.untyped_storage() for storage in self.storages)

    def pin(self, tensor):
        self.copies.append((tensor.nbytes, threading.current_thread()))
        block = self.empty(tensor.nbytes).untyped_storage()
        return tensor.new_empty(0).set_(block, 0, tensor.shape).copy_(tensor)


@pytest.fixture
def blocks(monkeypatch):
    """Makes the CPU an accelerator, with ordinary memory as the pinned kind."""
    blocks = Blocks()
    blocks.copies = []
    monkeypatch.setattr(pinning, "accelerator", lambda: torch.device("cpu"))
    monkeypatch.setattr(pinning, "empty_pinned", blocks.empty)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, device=None: blocks.pin(tensor))
    return blocks


def test_batches_are_assembled_in_pinned_blocks_that_are_reused_only_once_free(blocks):
    with fl.Loader(numbered(240).batch(4), pin_memory=True, prefetch=2) as loader:
        held = [batch for step, batch in enumerate(loader) if step % 10 == 0]
    for batch in held:
        assert all(blocks.holds(batch[name]) for name in ("image", "__id__"))
        assert (batch["image"].flatten(1) == batch["__id__"][:, None]).all()
    batch_bytes = held[0]["image"].nbytes
    assert max(size for size, _ in blocks.copies) < batch_bytes
    assert sum(len(memory) == batch_bytes for memory in blocks.memory) <= len(held) + 6
    del held, batch
    assert all(storage() is None for storage in blocks.storages)


@pytest.mark.parametrize("mode", ["thread", "ahead"])
def test_what_a_function_of_a_batch_returns_is_pinned_by_copying(blocks, mode):
    data = numbered().batch(4).map(dict, mode=mode).rename(image="x")
    assert blocks.holds(next(iter(fl.Loader(data, pin_memory=True)))["x"])
    sent = [x for (x,) in fl.Loader(data, device="cpu", as_tuple=["x"])]
    assert np.array_equal(torch.cat(sent), np.concatenate([b["x"] for b in fl.Loader(data)]))


def test_a_lack_of_pinned_memory_is_an_error_and_loses_no_batch(blocks, monkeypatch):
    batches = iter(fl.Loader(numbered().batch(4), pin_memory=True))
    with monkeypatch.context() as patch:
        patch.setattr(pinning, "empty_pinned", lambda size: torch.empty(-1))
        with pytest.raises(MemoryError):
            next(batches)
    assert next(batches)["__id__"].tolist() == [0, 1, 2, 3]


def test_the_drop_in_assembles_native_batches_in_pinned_memory(blocks, photos):
    for image, label in DataLoader(image_folder(photos), 4, pin_memory=True):
        assert blocks.holds(image)
        assert blocks.holds(label)
    assert [size for size, _ in blocks.copies] == [4 * 8] * 3


class Squares(stock.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        if index == getattr(self, "bad", None):
            raise KeyError(index)
        return torch.tensor([index, index**2]), torch.rand(1)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_batches_are_pinned_on_a_thread_and_stay_pytorchs(blocks, persistent):
    def run(kind, **options):
        torch.manual_seed(0)
        loader = kind(Squares(), 2, True, num_workers=2, persistent_workers=persistent, **options)
        return [*loader, *loader]

    ours = run(DataLoader, pin_memory=True)
    assert_close(ours, run(stock.DataLoader), atol=0)
    assert all(blocks.holds(tensor) for batch in ours for tensor in batch)
    threads = {thread for _, thread in blocks.copies}
    assert threading.main_thread() not in threads
    for thread in threads:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.skipif(torch.accelerator.is_available(), reason="there is an accelerator")
def test_without_an_accelerator_pinning_warns_as_pytorch_does():
    with pytest.warns(UserWarning, match="no accelerator is found") as caught:
        loader = fl.Loader(numbered().batch(4), pin_memory=True)
    assert caught[0].filename == __file__
    assert not loader.peek()["image"].is_pinned()


@needs_gpu
def test_a_copy_in_flight_keeps_its_batch():
    copies = []
    for batch in fl.Loader(numbered(240).batch(4), pin_memory=True):
        assert batch["image"].is_pinned()
        torch.cuda._sleep(10_000_000)  # keeps the copies behind the loader
        copies.append(batch["image"].to("cuda", non_blocking=True))
    assert (torch.cat(copies).flatten(1).cpu() == torch.arange(240)[:, None]).all()


# ---- Copying ahead ----


@pytest.fixture
def sent(monkeypatch):
    """The batches that have been sent."""
    batches, send = [], sending.Sender.send

    def record(self, batch, finish=None):
        batches.append(batch)
        return send(self, batch, finish)

    monkeypatch.setattr(sending.Sender, "send", record)
    return batches


@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 4}, {"on_error": "skip"}])
def test_copying_ahead_changes_neither_batches_nor_progress(device, sent, options):
    def spoil(sample):
        if options.get("on_error") and sample["name"] == "7":
            raise ValueError
        return sample

    data = numbered().shuffle().map(spoil, ops.to_tensor()).batch(5)

    def run(**more):
        loader, log = fl.Loader(data, seed=0, output="torch", **options, **more), []
        for stop in (None, 2, None):
            for batch in islice(loader, stop):
                time.sleep(0.01)  # a training step, in which the next batch gets ready
                log.append((batch["name"], batch["image"][:, 0, 0, 0].tolist()))
                log.append((loader.epoch, loader.step, loader.state_dict()))
                if loader.step == 3:
                    log.append(loader.peek()["name"])
        loader.set_epoch(7)
        log.append([batch["name"] for batch in loader])
        return log, loader.stats()["failures"]

    assert run(device=device) == run()


def wait_until_ahead(batches, sent):
    """Takes batches until one more has been sent than taken."""
    for taken, _ in enumerate(batches, 1):
        assert len(sent) in (taken, taken + 1)  # none is sent twice
        if len(sent) > taken:
            return True
        time.sleep(0.02)
    return False


@pytest.mark.parametrize("kind", ["Loader", "native", "workers"])
def test_the_next_batch_is_sent_before_it_is_asked_for(device, sent, photos, kind):
    if kind == "Loader":
        loader = fl.Loader(numbered().batch(1), device=device)
    elif kind == "native":
        loader = DataLoader(image_folder(photos), device=device)
    else:
        loader = DataLoader(Squares(), num_workers=1, device=device)
    batches = iter(loader)
    if kind == "workers":
        next(batches)
        deadline = time.monotonic() + 30
        while len(sent) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(sent) == 2
        assert loader.state_dict()["batches"] == 1
    else:
        assert wait_until_ahead(batches, sent)


def test_an_error_in_a_batch_that_is_ahead_waits_for_its_turn(device):
    def fail_late(batch):
        if batch["__id__"][0] == 12:
            raise KeyError("late")
        return batch

    batches = iter(fl.Loader(numbered().batch(4).map(fail_late), device=device))
    for _ in range(3):
        next(batches)
        time.sleep(0.02)
    with pytest.raises(KeyError, match="late"):
        next(batches)

    dataset = Squares()
    dataset.bad = 1
    batches = iter(DataLoader(dataset, num_workers=1, device=device))
    next(batches)
    with pytest.raises(KeyError):
        next(batches)
    assert len(list(batches)) == 10


Pair = namedtuple("Pair", "left right")


class Movable:
    def to(self, device):
        return f"on {device.type}"


def test_tensors_are_found_in_any_structure():
    def collate(samples):
        return {"pair": Pair(torch.ones(1), "text"), "more": [(torch.ones(2), 3), Movable()]}

    batch = next(iter(DataLoader(range(2), collate_fn=collate, device="meta")))
    assert batch["pair"].left.is_meta
    assert batch["more"][0][0].is_meta
    assert (batch["pair"].right, batch["more"][0][1], batch["more"][1]) == ("text", 3, "on meta")


def test_tensors_are_found_in_records_and_other_containers():
    @dataclasses.dataclass(frozen=True)
    class Record:
        tensor: torch.Tensor

    class Row(list):
        pass

    one = torch.ones(1)
    made = [Record(one), Row([one]), types.MappingProxyType({"x": one}), deque([one]), one.shape]
    batch = next(iter(DataLoader(range(2), collate_fn=lambda _: made, device="meta")))
    assert list(map(type, batch)) == list(map(type, made))
    assert all(t.is_meta for t in (batch[0].tensor, batch[1][0], batch[2]["x"], batch[3][0]))
    assert made[0].tensor is made[1][0] is one


def test_a_device_alone_pins_only_what_can_be_pinned(blocks):
    made = [torch.ones(2), torch.ones(1).expand(3), torch.eye(2).to_sparse()]
    batch = next(iter(DataLoader(range(2), collate_fn=lambda _: made, device="cpu")))
    assert list(map(blocks.holds, batch[:2])) == [True, False]
    assert batch[2].is_sparse


@needs_gpu
def test_tensors_that_are_sparse_or_there_already_reach_a_gpu():
    made = [torch.eye(2).to_sparse(), torch.ones(2, device="cuda"), torch.ones(1).expand(3)]
    batch = next(iter(DataLoader(range(2), collate_fn=lambda _: made, device="cuda")))
    assert [tensor.to_dense().sum().item() for tensor in batch if tensor.is_cuda] == [2, 2, 3]


def test_a_sparse_tensor_is_not_sent_on_the_side_stream():
    """record_stream() has no kernel for it, so its memory could not be guarded."""
    sparse = torch.eye(2).to_sparse()
    sender = sending.Sender(torch.device("meta"))
    pending = sender.send([sparse])
    assert pending.batch[0] is sparse
    assert sender.receive(pending)[0].is_meta


@pytest.fixture
def stream_log(monkeypatch):
    """Gives the meta device streams that only take notes."""
    log = []

    @contextlib.contextmanager
    def on_stream(stream):
        log.append(f"enter {stream}")
        yield
        log.append(f"leave {stream}")

    main = types.SimpleNamespace(wait_event=lambda event: log.append("main waits"))
    module = types.SimpleNamespace(
        Stream=lambda device: log.append("new stream") or "side",
        Event=lambda: types.SimpleNamespace(record=lambda stream: log.append(f"event on {stream}")),
        stream=on_stream,
        current_stream=lambda device: main,
    )
    monkeypatch.setattr(torch, "meta", module, raising=False)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: log.append(stream is main))
    sending._side_stream.cache_clear()
    yield log
    sending._side_stream.cache_clear()


def test_the_consumers_stream_waits_for_the_side_stream(stream_log):
    log = stream_log
    sender = sending.Sender(torch.device("meta"))
    pending = sender.send([torch.ones(1)], lambda batch: log.append(batch[0].is_meta) or batch)
    assert log == ["new stream", "enter side", True, "event on side", "leave side"]
    sender.receive(pending)
    assert log[5:] == ["main waits", True]


def test_the_side_stream_is_entered_and_left_on_its_own_device(stream_log):
    """Else PyTorch would set up the thread's current device, which is GPU 0 by default."""
    torch.meta.device = torch.meta.stream
    sending.Sender(torch.device("meta")).send([torch.ones(1)])
    assert stream_log[1:] == [
        "enter meta",
        "enter side",
        "event on side",
        "leave side",
        "leave meta",
    ]


def test_all_passes_and_loaders_share_one_side_stream(stream_log):
    loaders = [
        DataLoader(stock.TensorDataset(torch.zeros(8, 4)), 4, device="meta"),
        DataLoader([torch.zeros(4)] * 8, 4, device="meta"),
        fl.Loader(numbered(8).batch(4), device="meta"),
    ]
    assert [len(list(loader)) for loader in loaders * 3] == [2] * 9
    assert stream_log.count("main waits") == 18
    assert stream_log.count("new stream") == 1


def test_a_device_without_streams_uses_none_of_the_cpus(monkeypatch):
    """What torch.cpu's streams and events can do differs between releases."""
    for name in ("Stream", "Event", "stream", "current_stream"):
        monkeypatch.delattr(torch.cpu, name)
    assert fl.Loader(numbered().batch(4), device="cpu").peek()["image"].is_cpu
    assert next(iter(DataLoader(range(4), 2, device="meta"))).is_meta


# ---- Offloading ----


def pair(data, device, offload):
    """The batches with the offload, and without a device."""
    options = {"as_tuple": ("image", "__id__"), "output": "torch"}
    offloaded = fl.Loader(data, device=device, offload=offload, **{"seed": 0} | options)
    return on_cpu(offloaded, device), list(fl.Loader(data, **{"seed": 0} | options))


@pytest.mark.parametrize(
    ("mode", "last", "atol"),
    [
        ("rgb", ops.normalize(MEAN, STD), 1e-6),
        ("rgb", ops.normalize(MEAN, STD, "float16", "hwc"), 2**-9),
        ("gray", ops.to_tensor(), 1e-6),
        ("rgb", ops.compose([ops.random_vertical_flip(), ops.normalize(MEAN, STD)]), 1e-6),
    ],
)
def test_bytes_are_sent_and_normalized_there(device, sent, photos, mode, last, atol):
    steps = ops.decode_image(mode), ops.random_resized_crop((20, 30)), last
    parts = fl.image_folder(photos).map(*steps).split([0.5, 0.5])
    data = fl.concat(parts).rename(label="class").shuffle().batch(5)
    assert_close(*pair(data, device, "normalize"), atol)
    assert {batch["image"].dtype for batch in sent} == {torch.uint8}


def test_a_truncated_file_fails_or_is_skipped_as_on_the_cpu(device, tmp_path):
    path = write_photos(tmp_path) / "class0/06.jpg"
    path.write_bytes(path.read_bytes()[:-100])
    data = fl.image_folder(tmp_path).map(ops.decode_image(), ops.center_crop(8)).batch(12)
    with pytest.raises(fl.SampleError, match=path.name):
        fl.Loader(data, device=device, offload="decode").peek()
    assert (
        len(fl.Loader(data, device=device, offload="decode", on_error="skip").peek()["image"]) == 11
    )


@pytest.mark.parametrize("offload", ["normalize", "decode"])
def test_replay_and_states_know_nothing_of_the_offload(device, photos, offload):
    steps = ops.decode_image(), ops.random_resized_crop(16), ops.to_tensor()
    data = fl.image_folder(photos).shuffle().map(*steps).batch(4)
    plain, loader = fl.Loader(data), fl.Loader(data, device=device, offload=offload)
    next(iter(plain))
    loader.load_state_dict(plain.state_dict())
    assert torch.equal(next(iter(loader))["image"][1], loader.replay(0, 5)["image"])


@pytest.mark.parametrize("offload", [None, "normalize", "decode"])
def test_the_drop_in_gives_the_same_batches_on_a_device(device, photos, offload):
    def run(**options):
        torch.manual_seed(0)
        loader = DataLoader(image_folder(photos), 5, True, **options)
        assert is_native(loader)
        return list(loader)

    atol = 1e-6 if offload == "normalize" else 0
    assert_close(on_cpu(run(device=device, offload=offload), device), run(), atol)


def test_an_offload_that_cannot_work_is_refused_or_explained(photos):
    pixels = fl.image_folder(photos).map(ops.decode_image("gray"), ops.center_crop(8))
    unlike = fl.concat(pixels.map(ops.to_tensor()), pixels.map(ops.normalize(0.5, 0.5)))
    for data, options, complaint in [
        (pixels, {"offload": "normalize"}, "needs a device"),
        (pixels, {"offload": True, "device": "cpu"}, "offload must be"),
        (pixels, {"offload": "normalize", "device": "cpu"}, "as the last operation"),
        (pixels.map(ops.to_tensor(), dict), {"offload": "normalize", "device": "cpu"}, "Python"),
        (pixels, {"offload": "decode", "device": "cpu"}, "decoded to RGB"),
        (unlike, {"offload": "normalize", "device": "cpu"}, "alike"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            fl.Loader(data, **options)
    for dataset in (Squares(), stock.TensorDataset(torch.ones(4))):
        loader = DataLoader(dataset, 2, device="cpu", offload="decode")
        assert "othing is offloaded" in loader.explain()
        assert len(list(loader)) == len(dataset) // 2


def test_the_drop_in_says_that_a_device_has_no_kernels(photos):
    loader = DataLoader(image_folder(photos), 6, device="meta", offload="decode")
    with pytest.warns(UserWarning, match="leaves the work to the CPU"):
        assert [images.shape for images, _ in loader] == [(6, 3, 48, 48)] * 2
        assert "Nothing is offloaded: there are no kernels for meta" in loader.explain()


def test_a_subclass_keeps_its_own_device_attribute():
    class Mine(DataLoader):
        def __init__(self):
            self.device = "meta"
            super().__init__(Squares())

    assert Mine().device == "meta"
    assert next(iter(Mine()))[0].is_cpu


def test_a_missing_device_is_an_error_at_once():
    for make in (lambda **o: fl.Loader(numbered(), **o), lambda **o: DataLoader(Squares(), **o)):
        with pytest.raises(RuntimeError, match="'cuda:99' cannot be used"):
            make(device="cuda:99")
