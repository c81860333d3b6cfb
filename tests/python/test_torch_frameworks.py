"""feedline.torch.DataLoader inside the frameworks that rebuild or replace loaders."""

import pytest
import torch
import worker_datasets as sets
from torch.utils import data as stock
from worker_datasets import assert_same

from feedline.torch import DataLoader


@pytest.fixture
def lightning():
    return pytest.importorskip("lightning.pytorch")


def fit(lightning, loader, folder, resume_from=None, save_every=None, **limits):
    """The batches that a Trainer reads."""
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch, batch_idx):
            seen.append(batch.tolist())
            return self.weight * batch.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    saver = lightning.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, every_n_train_steps=save_every
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **limits,
    )
    trainer.fit(Model(), loader, ckpt_path=resume_from)
    return seen


ORDERS = {
    "shuffle": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(0)},
    "distributed": lambda: {"sampler": stock.DistributedSampler(range(23), 1, 0)},
}


@pytest.mark.filterwarnings("ignore", "error:This pass repeats")
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_trains_and_resumes(lightning, tmp_path, order, workers):
    def run(kind, folder, **options):
        loader = kind(sets.Rows(), 4, num_workers=workers, **ORDERS[order]())
        return fit(lightning, loader, tmp_path / folder, max_epochs=3, **options)

    whole = run(DataLoader, "steps", save_every=4)
    assert whole == run(stock.DataLoader, "stock")
    for step in (8, 12):  # inside an epoch, and at the end of one
        checkpoint = tmp_path / f"steps/step={step}.ckpt"
        assert run(DataLoader, f"from {step}", resume_from=checkpoint) == whole[step:]


def test_lightning_rebuilds_the_subclass_around_its_own_sampler(lightning):
    from lightning.pytorch.utilities.data import _update_dataloader

    sampler = stock.DistributedSampler(range(23), 2, 1)
    options = {"batch_size": 4, "num_workers": 1, "drop_last": True, "prefetch_factor": 3}
    rebuilt = _update_dataloader(DataLoader(sets.Rows(), shuffle=True, **options), sampler)
    assert type(rebuilt) is DataLoader
    assert {name: getattr(rebuilt, name) for name in options} == options
    assert_same(list(rebuilt), list(stock.DataLoader(sets.Rows(), sampler=sampler, **options)))


def test_accelerate_alone_shards_and_skips():
    accelerate = pytest.importorskip("accelerate.data_loader")

    def read(kind):
        loader = kind(sets.Rows(24), 4)
        share = accelerate.prepare_data_loader(loader, num_processes=2, process_index=1)
        return list(share), list(accelerate.skip_first_batches(loader, 4))

    share, rest = read(DataLoader)
    assert (len(share), len(rest)) == (3, 2)
    assert_same((share, rest), read(stock.DataLoader))


def test_a_subclass_that_keeps_one_endless_iterator():
    """The pattern of timm's and Ultralytics' loaders."""

    class Repeat:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    class Endless(DataLoader):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            object.__setattr__(self, "batch_sampler", Repeat(self.batch_sampler))
            self.iterator = super().__iter__()

        def __len__(self):
            return len(self.batch_sampler.sampler)

        def __iter__(self):
            return (next(self.iterator) for _ in range(len(self)))

    loader = Endless(sets.Rows(), 4, num_workers=1)
    assert_same([*loader, *loader], 2 * list(stock.DataLoader(sets.Rows(), 4)))
