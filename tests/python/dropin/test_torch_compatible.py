"""feedline.torch.DataLoader beside PyTorch's, with the same arguments and the same seed."""

import copy
import inspect
import itertools
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
import worker_datasets as sets
from torch.utils import data as stock
from torch.utils.data.datapipes.iter import IterableWrapper
from worker_datasets import assert_same

from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 3, "persistent_workers": True, "prefetch_factor": 1},
}


class EagerSampler(stock.Sampler):
    """Draws in __iter__ itself, so it shows how often that is called."""

    def __iter__(self):
        return iter(np.random.permutation(23).tolist())


class RaggedBatches:
    def __iter__(self):
        order = torch.randperm(23).tolist()
        return iter([order[:1], order[1:9], order[9:12], order[12:]])

    def __len__(self):
        return 4


def generator(seed=5):
    return torch.Generator().manual_seed(seed)


ORDERS = {
    "sequential": lambda: {"batch_size": 4},
    "shuffle": lambda: {"batch_size": 4, "shuffle": True},
    "generator": lambda: {"batch_size": 5, "shuffle": True, "generator": generator()},
    "drop_last": lambda: {"batch_size": 4, "shuffle": True, "drop_last": True},
    "weighted": lambda: {"batch_size": 3, "sampler": stock.WeightedRandomSampler(range(23), 10)},
    "replacement": lambda: {
        "batch_size": 16,
        "sampler": stock.RandomSampler(range(23), True, 70, generator()),
    },
    "distributed": lambda: {"batch_size": 2, "sampler": stock.DistributedSampler(range(23), 3, 1)},
    "list": lambda: {"batch_size": 2, "sampler": [7, 7, 1]},
    "empty": lambda: {"sampler": []},
    "unbatched": lambda: {"batch_size": None, "sampler": EagerSampler()},
    "batch_sampler": lambda: {"batch_sampler": RaggedBatches()},
    "init": lambda: {"batch_size": 8, "worker_init_fn": sets.add_worker_id},
}


def history(kind, dataset, arguments):
    """A whole pass, an abandoned one and another whole one, with the generators after each."""
    torch.manual_seed(1)
    np.random.seed(2)
    random.seed(3)
    loader = kind(dataset, **arguments)
    # How far PyTorch's workers have read a stream that is abandoned depends on their timing.
    abandon_at = None if isinstance(dataset, sets.Stream) else 1
    seen = []
    for epoch, limit in enumerate([None, abandon_at, None]):
        if isinstance(loader.sampler, stock.DistributedSampler):
            loader.sampler.set_epoch(epoch)
        batches = iter(loader)
        seen.append(torch.rand(()))
        seen.append(list(itertools.islice(batches, limit)))
        seen.append([torch.rand(()), np.random.rand(), torch.rand((), generator=loader.generator)])
    return seen


def assert_like_pytorch(dataset, make_arguments):
    theirs = history(stock.DataLoader, copy.deepcopy(dataset), make_arguments())
    assert_same(history(DataLoader, dataset, make_arguments()), theirs)


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("order", ORDERS)
def test_order_seeds_and_draws(order, workers):
    assert_like_pytorch(sets.Draws(), lambda: ORDERS[order]() | WORKERS[workers])


@pytest.mark.parametrize("workers", ["none", "persistent"])
@pytest.mark.parametrize(
    "arguments",
    [{"batch_size": 4}, {"batch_size": None}, {"batch_size": 3, "collate_fn": sets.as_is}],
    ids=["collated", "unbatched", "own collate"],
)
def test_structure_and_types(arguments, workers):
    assert_like_pytorch(sets.Structured(7), lambda: arguments | WORKERS[workers])


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize(
    "arguments", [{"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}]
)
def test_iterable_dataset(arguments, workers):
    assert_like_pytorch(sets.Stream(), lambda: arguments | WORKERS[workers])


@pytest.mark.parametrize("workers", ["none", "persistent"])
def test_getitems(workers):
    assert_like_pytorch(sets.Batched(), lambda: {"batch_size": 5} | WORKERS[workers])


@pytest.mark.parametrize("workers", WORKERS)
def test_datapipe(workers):
    pipe = IterableWrapper(range(20)).shuffle().sharding_filter()
    assert_like_pytorch(pipe, lambda: {"batch_size": 3, "shuffle": True} | WORKERS[workers])


def test_unusual_values_cross_from_a_worker():
    from torchvision import tv_tensors

    frozen = np.arange(9000.0)
    frozen.flags.writeable = False
    values = [
        torch.arange(9000.0).reshape(90, 100).t(),
        torch.ones(3, requires_grad=True),
        torch.eye(80).to_sparse(),
        torch.ones(5000, dtype=torch.complex64).conj().resolve_conj(),
        torch.nn.Parameter(torch.ones(2)),
        tv_tensors.Mask(torch.ones(200, 200, dtype=torch.uint8)),
        frozen,
        np.asfortranarray(np.arange(9000).reshape(90, 100)),
        np.arange(20000)[::2],
        np.arange(9, dtype=">f4"),
        np.array(["a", None], object),
        np.arange(4000).astype("datetime64[s]"),
        b"long" * 100_000,
    ]
    arguments = {"batch_size": None, "collate_fn": sets.as_is, "num_workers": 1}
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own, of sparse invariants
        theirs = list(stock.DataLoader(values, **arguments))
        assert_same(list(DataLoader(values, **arguments)), theirs)


def test_a_batch_from_a_worker_is_an_ordinary_tensor():
    images, labels = next(iter(DataLoader(sets.Images(), 2, num_workers=1)))
    images = images.add_(1).detach_().share_memory_()
    assert images[:, 0, 0].tolist() == [1, 2]
    assert pickle.loads(pickle.dumps(labels)).tolist() == [0, 1]


def test_out_of_order_passes_a_slow_batch():
    gate = torch.multiprocessing.Event()
    dataset = sets.Holder(gate, lambda gate, i: i if i or gate.wait(60) else -1, length=12)
    batches = iter(DataLoader(dataset, None, num_workers=2, in_order=False))
    early = list(itertools.islice(batches, 10))
    gate.set()
    assert early == [1, *range(3, 12)]
    assert list(batches) == [0, 2]


def test_index_batches_larger_than_a_socket_buffer():
    loader = DataLoader(sets.Rows(600_000), 150_000, num_workers=1, collate_fn=sets.as_is)
    assert [i for batch in loader for i in batch] == list(range(600_000))


def outcome(kind, dataset, arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        batches = None
        try:
            loader = kind(dataset, **arguments)
            length = len(loader)
            batches = iter(loader)
            result = length, sum(1 for _ in batches)
        except Exception as error:
            result = type(error)
        if batches is not None and loader.num_workers:
            batches._shutdown_workers()  # left to the garbage collector, PyTorch's take seconds
    return result, [(w.category, str(w.message)[:60]) for w in caught]


class UnderstatedStream(sets.Stream):
    def __len__(self):
        return 11


@pytest.mark.parametrize(
    ("dataset", "arguments"),
    [
        (sets.Rows(), {"num_workers": -1}),
        (sets.Rows(), {"timeout": 1}),
        (sets.Rows(), {"prefetch_factor": 2}),
        (sets.Rows(), {"persistent_workers": True}),
        (sets.Rows(), {"shuffle": True, "sampler": [1]}),
        (sets.Rows(), {"batch_size": None, "drop_last": True}),
        (sets.Rows(), {"num_workers": 1, "multiprocessing_context": "spoon"}),
        pytest.param(
            sets.Rows(),
            {"pin_memory": True, "pin_memory_device": "cuda"},
            marks=pytest.mark.skipif(torch.__version__ < "2.9", reason="it still uses the device"),
        ),
        (sets.Rows(), {"num_workers": 1, "worker_init_fn": lambda _: 1 / 0}),
        (sets.Rows(0), {"shuffle": True}),
        (sets.Stream(), {"shuffle": True}),
        (UnderstatedStream(), {}),
        ([torch.zeros(2), torch.zeros(3)], {"batch_size": 2, "num_workers": 1}),
        ([None], {"num_workers": 1}),
        (sets.Faulty(KeyError), {"num_workers": 1}),
        (sets.Faulty(StopIteration), {}),
    ],
)
def test_errors_and_warnings(dataset, arguments):
    assert outcome(DataLoader, dataset, arguments) == outcome(stock.DataLoader, dataset, arguments)


def test_signature_extends_pytorchs():
    ours = inspect.signature(DataLoader.__init__).parameters
    theirs = inspect.signature(stock.DataLoader.__init__).parameters
    described = [[(p.name, p.kind, p.default) for p in ps.values()] for ps in (ours, theirs)]
    assert described[0][: len(theirs)] == described[1]
    assert issubclass(DataLoader, stock.DataLoader)


def test_a_loader_can_be_copied_and_pickled_in_mid_pass():
    loader = DataLoader(sets.Rows(), 4, num_workers=1)
    batches = iter(loader)
    next(batches)
    for twin in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert_same(list(twin), list(loader))
    assert len(batches) == 6


def test_two_iterators_are_independent():
    loader = DataLoader(sets.Rows(), 4, num_workers=1)
    for first, second in zip(loader, loader, strict=True):
        assert torch.equal(first, second)


def test_a_forgotten_set_epoch_warns_once():
    sampler = stock.DistributedSampler(range(23), 2, 0)
    loader = DataLoader(sets.Rows(), 4, sampler=sampler)
    with warnings.catch_warnings(action="error"):
        next(iter(loader))
        list(loader)
        sampler.set_epoch(1)
        list(loader)
    with pytest.warns(UserWarning, match="still at epoch 1.*set_epoch") as caught:
        for _ in range(3):
            list(loader)
    assert len(caught) == 1


def test_a_sampler_that_does_not_shuffle_needs_no_set_epoch():
    sampler = stock.DistributedSampler(range(23), 2, 0, shuffle=False)
    loader = DataLoader(sets.Rows(), 4, sampler=sampler)
    with warnings.catch_warnings(action="error"):
        assert_same(list(loader), list(loader))


@pytest.mark.parametrize("workers", WORKERS)
def test_a_collate_fn_that_ends_a_stream_ends_only_its_own_worker(workers):
    def collate(samples):
        if samples[0][0] == 2:
            raise StopIteration
        return samples

    arguments = {"batch_size": 1, "collate_fn": collate} | WORKERS[workers]
    assert_like_pytorch(sets.Stream(), lambda: arguments)


def test_a_subclass_may_turn_automatic_batching_off():
    def run(kind):
        class Whole(kind):
            _auto_collation = False

        return list(Whole(sets.Rows(5), 2, collate_fn=sets.as_is))

    assert run(DataLoader) == run(stock.DataLoader)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dataset", [sets.Rows(10), stock.TensorDataset(torch.arange(10))])
def test_a_subclass_may_keep_one_endless_iterator(dataset, workers):
    """As training libraries do, to keep their workers between epochs."""

    class Endless:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    def run(kind):
        torch.manual_seed(0)
        loader = kind(dataset, 4, shuffle=True, num_workers=workers)
        object.__setattr__(loader, "batch_sampler", Endless(loader.batch_sampler))
        return list(itertools.islice(loader, 10))

    assert_same(run(DataLoader), run(stock.DataLoader))
