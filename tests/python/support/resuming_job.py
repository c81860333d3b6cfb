"""Runs that are resumed from every step, for frameworks_job.py's two ranks.

Each function trains for `STEPS` steps with a checkpoint after each, from `step` if that is not 0,
and returns what the model saw.
"""

import random

import numpy as np
import torch
import torch.distributed as dist

import feedline as fl

STEPS = 7  # an epoch has 3


class Rows:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        for row in random.Random(self.epoch).sample(range(15), 15):
            yield {"x": row + random.random()}


class OwnRows:
    """Only its state tells which order it has."""

    def __init__(self):
        self.seed = random.SystemRandom().getrandbits(32)

    def __iter__(self):
        self.seed += 1
        return (
            {"x": 100.0 * dist.get_rank() + x}
            for x in random.Random(self.seed).sample(range(99), 5)
        )

    def state_dict(self):
        return {"seed": self.seed}

    def load_state_dict(self, state):
        self.seed = state["seed"]


def jitter(sample):
    return {"x": sample["x"] + np.random.rand()}


DATA = {
    "table": lambda: (fl.arrays(x=np.arange(12.0)).shuffle().map(jitter).batch(2), {}),
    "iterable": lambda: (fl.from_python(Rows(), sharded=False).batch(2), {"steps_per_epoch": 3}),
    "stateful": lambda: (fl.from_python(OwnRows(), sharded=True).batch(2), {"steps_per_epoch": 3}),
}


def with_lightning(folder, data, options, step):
    import lightning.pytorch as lightning

    from feedline.lightning import Loader

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def train_dataloader(self):
            return Loader(data, **options)

        def training_step(self, batch):
            seen.append(batch["x"].tolist())
            return self.weight * 1

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1 / self.trainer.estimated_stepping_batches)

    saver = lightning.callbacks.ModelCheckpoint(
        folder / str(step), "{step}", save_top_k=-1, every_n_train_steps=1
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", callbacks=[saver], max_epochs=3, **quiet
    )
    trainer.fit(Model(), ckpt_path=folder / f"0/step={step}.ckpt" if step else None)
    return seen[: STEPS - step]


def with_accelerate(folder, data, options, step):
    from accelerate import Accelerator

    from feedline.accelerate import Loader

    accelerator, seen = Accelerator(cpu=True), []
    loader = accelerator.prepare(Loader(data, accelerator, **options))
    validation = Loader(fl.arrays(x=np.arange(8)).batch(1), accelerator)
    next(iter(validation))
    if step:
        accelerator.load_state(folder / str(step))
    while step + len(seen) < STEPS:
        for batch in loader:
            seen.append(batch["x"].tolist())
            if not step:
                accelerator.save_state(folder / str(len(seen)))
    assert sum(1 for _ in validation) == 4
    return seen[: STEPS - step]


def with_transformers(folder, data, options, step):
    from transformers import TrainingArguments

    from feedline.transformers import Trainer

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, x):
            seen.append(x.tolist())
            return {"loss": self.weight.sum() + self.bias.sum()}

    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(folder / str(step), max_steps=STEPS, save_steps=1, **quiet)
    trainer = Trainer(Model(1, 1), arguments, train_dataset=data, loader_options=options)
    trainer.train(str(folder / f"0/checkpoint-{step}") if step else None)
    return seen


def from_every_step(folder, framework):
    runs = {name: [] for name in DATA}
    for name, make in DATA.items():
        for step in range(STEPS):
            runs[name].append(globals()[f"with_{framework}"](folder / name, *make(), step))
            dist.barrier()
    return runs
