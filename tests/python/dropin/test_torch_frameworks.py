"""feedline.torch.DataLoader inside the frameworks that rebuild or replace loaders."""

import functools
import itertools
import json

import pytest
import torch
import worker_datasets as sets
from torch.utils import data as stock
from worker_datasets import assert_same

from feedline.torch import DataLoader


@pytest.fixture
def lightning():
    return pytest.importorskip("lightning.pytorch")


def fit(lightning, loader, folder, resume_from=None, save_every=None, estimates=False, **limits):
    """The batches that a Trainer reads."""
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch, batch_idx):
            batch = batch[0] if isinstance(batch, list) else batch
            seen.append(batch.tolist())
            return self.weight * batch.sum()

        def configure_optimizers(self):
            assert not estimates or self.trainer.estimated_stepping_batches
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


class Unsized(stock.IterableDataset):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(range(100 * self.passes, 100 * self.passes + 12))


class Sized(Unsized):
    def __len__(self):
        return 12


def shuffled():
    return DataLoader(sets.Rows(12), 4, True, generator=torch.Generator().manual_seed(0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: DataLoader(sets.Rows(12), 4, True), {}),
        (lambda: DataLoader(sets.Rows(12), 4, True), {"save_every": None}),
        (shuffled, {"estimates": True}),
        (shuffled, {"limit_train_batches": 2}),
        (lambda: DataLoader(Unsized(), 4), {}),
        (lambda: DataLoader(Sized(), 4), {}),
    ],
)
def test_lightning_resumes_from_any_step(lightning, tmp_path, make, options):
    def run(folder, **more):
        torch.manual_seed(0)
        arguments = {"max_epochs": 3, "save_every": 1} | options | more
        return fit(lightning, make(), tmp_path / folder, **arguments)

    whole = run("whole")
    paths = {int(path.stem[5:]): path for path in (tmp_path / "whole").iterdir()}
    for step in sorted(paths)[:-1][:5]:
        assert run(f"from {step}", resume_from=paths[step]) == whole[step:], step


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save_every", [1, None])
def test_lightning_resumes_with_new_loaders_and_data_in_each_epoch(lightning, tmp_path, save_every):
    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader([100 * self.trainer.current_epoch + n for n in range(12)], 6, True)

    def run(folder, **more):
        torch.manual_seed(0)
        options = {"max_epochs": 4, "reload_dataloaders_every_n_epochs": 1, **more}
        return fit(lightning, Data(), tmp_path / folder, save_every=save_every, **options)

    whole = run("whole")
    for step in (3, 4) if save_every else (2, 4):
        assert run(f"{step}", resume_from=tmp_path / f"whole/step={step}.ckpt") == whole[step:]


@pytest.mark.filterwarnings("ignore")
def test_lightnings_worker_seeding_keeps_the_engine(lightning, tmp_path, monkeypatch):
    monkeypatch.setenv("PL_SEED_WORKERS", "1")
    loader = DataLoader(stock.TensorDataset(torch.arange(8)), 4, num_workers=1)
    assert fit(lightning, loader, tmp_path, max_epochs=1) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert loader.worker_init_fn is not None
    assert "runs natively" in loader.explain()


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


@pytest.fixture
def accelerator():
    accelerate = pytest.importorskip("accelerate")
    yield accelerate.Accelerator(cpu=True)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


def test_accelerate_keeps_the_engine_and_leaves_other_loaders_alone(accelerator):
    dataset = stock.TensorDataset(torch.arange(12))
    loader = DataLoader(dataset, 4)
    prepared = accelerator.prepare(loader)
    skipping = [accelerator.skip_first_batches(each, 1) for each in (loader, prepared)]
    for each in (prepared, *skipping):
        assert "runs natively" in each.explain()
        assert [batch[0].tolist() for batch in each][-2:] == [[4, 5, 6, 7], [8, 9, 10, 11]]
    assert accelerator.prepare(prepared) is prepared
    assert type(accelerator.prepare(stock.DataLoader(dataset)).base_dataloader) is stock.DataLoader


@pytest.mark.parametrize(
    "make",
    [
        shuffled,
        lambda: DataLoader(range(12), 4, sampler=stock.DistributedSampler(range(12), 1, 0)),
        lambda: DataLoader(Unsized(), 4),
    ],
)
def test_a_prepared_loader_resumes_from_any_step(accelerator, make):
    loader = accelerator.prepare(make())
    steps = [(b.tolist(), json.dumps(loader.state_dict())) for _ in range(3) for b in loader]
    for done, (_, state) in enumerate(steps[:6], 1):
        resumed = accelerator.prepare(make())
        resumed.load_state_dict(json.loads(state))
        rest = [batch.tolist() for _ in range(done // 3, 3) for batch in resumed]
        assert rest == [batch for batch, _ in steps[done:]], done


@pytest.mark.filterwarnings("ignore")
def test_the_transformers_trainer_keeps_the_engine(accelerator, tmp_path):
    transformers = pytest.importorskip("transformers")
    seen = []

    class Model(torch.nn.Linear):
        def forward(self, x):
            seen.append(x.tolist())
            return {"loss": self.weight.sum()}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            init = functools.partial(transformers.trainer_utils.seed_worker, num_workers=1, rank=0)
            loader = DataLoader(self.train_dataset, 2, True, num_workers=1, worker_init_fn=init)
            self.loader = self.accelerator.prepare(loader)
            return self.loader

        def _prepare_inputs(self, inputs):
            return {"x": inputs[0]}

        def get_batch_samples(self, batches, count, device):
            return list(itertools.islice(batches, count)), None

    def train(checkpoint=None):
        quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
        arguments = transformers.TrainingArguments(tmp_path, max_steps=8, save_steps=5, **quiet)
        trainer = Trainer(
            Model(1, 1), arguments, train_dataset=stock.TensorDataset(torch.arange(8))
        )
        trainer.floating_point_ops = lambda _: 0
        trainer.train(checkpoint)
        assert "runs natively" in trainer.loader.explain()

    train()
    train(str(tmp_path / "checkpoint-5"))
    assert seen[8:] == seen[5:8]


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
