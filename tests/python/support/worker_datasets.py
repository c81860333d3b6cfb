"""Datasets for worker processes. They live in a module, so that a spawned process can load them."""

import collections
import os
import random
import signal
import threading
import time

import numpy as np
from frameworks import optional

torch = optional("torch")
stock = optional("torch.utils.data")

Pair = collections.namedtuple("Pair", ["left", "right"])


class Rows(stock.Dataset):
    """Sample i holds i."""

    def __init__(self, length=23):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return index


class Draws(Rows):
    """What a sample can learn of its worker, and a draw from each global generator."""

    def __getitem__(self, index):
        info = stock.get_worker_info()
        worker = (info.id, info.num_workers, info.seed, info.dataset is self) if info else ()
        return index, torch.rand(()), np.random.rand(), random.random(), worker


class Structured(Rows):
    def __getitem__(self, index):
        return {
            "large": torch.full((3, 40, 40), float(index)),
            "channels_last": torch.full((40, 40, 3), index, dtype=torch.uint8).permute(2, 0, 1),
            "half": torch.full((2,), index, dtype=torch.bfloat16),
            "array": np.full((70, 70), index, np.int32),
            "empty": torch.zeros(0, 2),
            "scalars": [index, index / 2, index % 2 == 0, np.float32(index)],
            "pair": Pair(f"text {index}", b"bytes" * index),
            "nested": collections.OrderedDict(deep=(torch.tensor(index),)),
        }


class Batched(Rows):
    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


class Images(Rows):
    def __getitem__(self, index):
        return torch.full((64, 256), index, dtype=torch.int32), index


class Stream(stock.IterableDataset):
    """Worker w has a share of its own length, so the workers run out at different times."""

    def __iter__(self):
        info = stock.get_worker_info()
        worker = info.id if info else 0
        for item in range(11 - 6 * worker if info else 13):
            yield 100 * worker + item, random.random() if info else 0.0


class TidyStream(stock.IterableDataset):
    """Endless, and makes a file when it is closed."""

    def __init__(self, path):
        self.path = path

    def __iter__(self):
        try:
            while True:
                yield 0
        finally:
            self.path.touch()


class Pids(Rows):
    def __getitem__(self, index):
        return os.getpid()


class Faulty(Rows):
    """Goes wrong at index 5."""

    def __init__(self, fault):
        super().__init__(12)
        self.fault = fault

    def __getitem__(self, index):
        if index == 5:
            if self.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif self.fault == "exit":
                os._exit(3)
            elif self.fault == "hang":
                time.sleep(3600)
            elif self.fault == "unpicklable":
                return threading.Lock()
            raise self.fault("no such sample")
        return index


class ReopensFile(Rows):
    """Each copy opens the file for itself, and reads on from where it was."""

    def __init__(self, path):
        super().__init__(8)
        self.path = path

    def __setstate__(self, state):
        self.__dict__.update(state)
        self.fd = os.open(self.path, os.O_RDONLY)

    def __getitem__(self, index):
        return os.read(self.fd, 1)[0]


class Holder(Rows):
    """Sample i is `read(contents, i)`."""

    def __init__(self, contents, read, length=4):
        super().__init__(length)
        self.contents, self.read = contents, read

    def __getitem__(self, index):
        return self.read(self.contents, index)


def count_under_lock(counter, index):
    with counter.get_lock():
        counter.value += 1
    return index


def read_environment(name, index):
    return os.environ.get(name, "unset")


def describe_lists(contents, index):
    first, again, pairs, arrays = contents
    return first is again, first[0] is first[1], first[-1], pairs[-1], type(arrays[-1])


def add_worker_id(worker_id):
    random.seed(worker_id)


def as_is(samples):
    return samples


def assert_same(ours, theirs):
    """Equal in type, structure, layout and value."""
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.shape, ours.layout) == (theirs.dtype, theirs.shape, theirs.layout)
        assert ours.requires_grad == theirs.requires_grad
        if ours.layout is torch.strided:
            assert ours.is_contiguous() == theirs.is_contiguous()
        assert torch.equal(ours.to_dense(), theirs.to_dense())
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable == theirs.flags.writeable
    elif isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list | tuple):
        assert len(ours) == len(theirs)
        for our_part, their_part in zip(ours, theirs, strict=True):
            assert_same(our_part, their_part)
    else:
        assert ours == theirs
