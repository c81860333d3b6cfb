"""Version 1 of what the adapters put into checkpoints. Each stored state must lead to the batches
that the run which saved it went on to, for ever."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from pipelines import numbers
from torch.utils import data as stock

from feedline import lightning
from feedline.torch import DataLoader

STORED = json.loads((Path(__file__).parents[1] / "stored" / "adapter-states-v1.json").read_text())


class OwnSampler:
    def __init__(self, seed):
        self.first, self.second = np.random.PCG64(seed), random.Random(seed)
        self.generator = np.random.Generator(self.first)

    def __len__(self):
        return 12

    def __iter__(self):
        # Raw draws, which no version of NumPy or Python changes.
        return ((self.first.random_raw() + self.second.getrandbits(8)) % 12 for _ in range(12))


class Counting(stock.IterableDataset):
    def __iter__(self):
        return iter(range(12))


def shuffled(seed):
    return DataLoader(range(12), 3, shuffle=True, generator=torch.Generator().manual_seed(seed))


DROP_INS = {
    "drop-in, in a pass": shuffled,
    "drop-in, between passes": shuffled,
    "drop-in, distributed": lambda _: DataLoader(
        range(24), 3, sampler=stock.DistributedSampler(range(24), 2, 1)
    ),
    "drop-in, own sampler": lambda seed: DataLoader(range(12), 3, sampler=OwnSampler(seed)),
    "drop-in, iterable": lambda _: DataLoader(Counting(), 3),
}


def rows():
    return numbers(20).keep("x").shuffle().batch(4)


def rest_of(loader):
    return [batch["x"].tolist() for batch in loader]


@pytest.fixture
def accelerator():
    pytest.importorskip("accelerate")
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    yield Accelerator(cpu=True)
    AcceleratorState._reset_state(reset_partial_state=True)


def train(folder, checkpoint=None, steps=10):
    """The batches that the Transformers Trainer trains on."""
    from transformers import TrainingArguments

    from feedline.transformers import Trainer

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, x):
            seen.append(x.tolist())
            return {"loss": self.weight.sum()}

    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(folder, max_steps=steps, save_steps=7, **quiet)
    Trainer(Model(1, 1), arguments, train_dataset=rows()).train(checkpoint)
    return seen


@pytest.mark.filterwarnings("ignore:This pass repeats")
@pytest.mark.parametrize("name", DROP_INS)
def test_the_drop_in(name):
    loader = DROP_INS[name](2)  # not the seed of the run that saved it
    loader.load_state_dict(STORED[name]["state"])
    assert [batch.tolist() for _ in range(2) for batch in loader] == STORED[name]["rest"]


def test_lightning():
    loader = lightning.Loader(rows())
    loader.load_state_dict(STORED["lightning"]["state"])
    loader.sampler.set_epoch(3)  # it had counted one epoch with no batch
    assert rest_of(loader) == STORED["lightning"]["rest"]


def test_accelerate(accelerator):
    from feedline.accelerate import Loader

    loader = Loader(rows(), accelerator)
    loader.load_state_dict(STORED["accelerate"]["state"])
    assert rest_of(loader) == STORED["accelerate"]["rest"]


@pytest.mark.usefixtures("accelerator")
def test_transformers(tmp_path):
    train(tmp_path, steps=7)
    checkpoint, stored = tmp_path / "checkpoint-7", STORED["transformers"]
    for path in checkpoint.glob("feedline*"):
        path.unlink()
    path = checkpoint / "feedline_state_0.json"
    path.write_text(json.dumps(stored["state"]))
    assert train(tmp_path, str(checkpoint)) == stored["rest"]
    path.write_text(json.dumps(stored["state"] | {"steps_in_epoch": 6}))
    with pytest.raises(ValueError, match="an epoch had 6 steps, and now has 5"):
        train(tmp_path, str(checkpoint))
    path.write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="version 2.*upgrade"):
        train(tmp_path, str(checkpoint))


def test_a_later_version_is_refused():
    with pytest.raises(ValueError, match="version 2.*upgrade"):
        lightning.Loader(rows()).load_state_dict({"version": 2})
    with pytest.raises(ValueError, match="version 2.*reads version 1"):
        shuffled(0).load_state_dict({"format": "feedline.torch.DataLoader", "version": 2})
