"""PyTorch datasets for fl.check: healthy ones, and one for each fault."""

import mmap
import os
import random
import threading

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, Sampler, get_worker_info

SECRET = "patient-4711"


class Plain(Dataset):
    def __init__(self, size=40):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.image(index), index % 5

    def image(self, index):
        return torch.full((3, 4, 4), float(index))


class Equal(Plain):
    def __getitem__(self, index):
        return torch.zeros(2), 0


class Augmented(Plain):
    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + torch.rand(())
        return self.image(index) + noise, random.randrange(4)


class SeededByIndex(Plain):
    def image(self, index):
        np.random.seed([index, torch.initial_seed() % 2**32])
        return torch.tensor(np.random.rand(2))


class OwnGenerator(Plain):
    """Its samples take different numbers of draws, so two workers are never in one state."""

    def __init__(self):
        super().__init__()
        self.noise = {"rng": np.random.default_rng(0)}

    def image(self, index):
        return torch.tensor(self.noise["rng"].random(index + 1).sum())


def reseed_own_generator(worker):
    get_worker_info().dataset.noise["rng"] = np.random.default_rng(torch.initial_seed())


def seed_by_worker(worker):
    np.random.seed(worker)


def seed_alike(worker):
    random.seed(7)


class LabelByWorker(Plain):
    def __getitem__(self, index):
        return self.image(index), int(get_worker_info() is not None and index == 17)


class FailsInWorkers(Plain):
    def image(self, index):
        if get_worker_info():
            raise RuntimeError(SECRET)
        return super().image(index)


class Broken(Plain):
    def image(self, index):
        if index % 2:
            raise KeyError(SECRET)
        return super().image(index)


class OneGrey(Plain):
    def image(self, index):
        return torch.zeros(1 if index == 3 else 3, 16, 16)


class Holder:
    def __init__(self):
        self.steps = [abs, lambda x: x]
        self.lock = threading.Lock()


class Unpicklable(Plain):
    def __init__(self):
        super().__init__()
        self.transform = Holder()


class DropsItsLock(Plain):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def __getstate__(self):
        return {"size": self.size}


class Keeps(Plain):
    """Leaks, or if `caches`, keeps one of each sample's."""

    def __init__(self, what, caches=False):
        super().__init__()
        self.what, self.caches, self.kept = what, caches, {}

    def image(self, index):
        key = index if self.caches else len(self.kept)
        if key not in self.kept:
            self.kept[key] = self.what()
        return super().image(index)


class Descriptor:
    def __init__(self):
        self.fd = os.open(os.devnull, os.O_RDONLY)

    def __del__(self):
        os.close(self.fd)


def descriptor_in_worker():
    return Descriptor() if get_worker_info() else None


def memory():
    block = mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE)  # malloc could reuse resident pages
    block.write(b"x" * len(block))
    return block


class Stream(IterableDataset):
    def __init__(self, share="every", augments=False):
        self.share, self.augments = share, augments

    def rows(self):
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        rows = list(range(41))
        if self.share == "shuffled":
            random.Random(0).shuffle(rows)
        if self.share == "shuffled apart":
            random.shuffle(rows)
        if self.share == "floor":
            return rows[worker * (41 // workers) : (worker + 1) * (41 // workers)]
        return rows if self.share == "all" else rows[worker::workers]

    def __iter__(self):
        for row in self.rows():
            yield {"x": row // 2 + self.augments * random.random(), "key": f"{SECRET}-{row}"}


class Endless(IterableDataset):
    def __iter__(self):
        yield from range(10**15)


class LocalGenerator(Stream):
    def __iter__(self):
        rng = np.random.default_rng(0)
        for row in self.rows():
            yield row + rng.random(), row


class Listed(Sampler):
    def __init__(self, indices):
        self.indices = indices

    def __iter__(self):
        return iter(self.indices)


class FixedShuffle(Sampler):
    def __iter__(self):
        return iter(random.Random(0).sample(range(40), 40))
