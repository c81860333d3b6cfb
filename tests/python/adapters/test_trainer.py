"""What the Transformers and Accelerate adapters do in one process."""

import types

import datasets
import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from pipelines import ids, numbers
from transformers import TrainingArguments

import feedline as fl
import feedline.torch
from feedline.accelerate import Loader
from feedline.transformers import Trainer


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, x):
        self.seen.append(x.tolist())
        return {"loss": self.weight.sum()}


def trainer_of(folder, data, arguments=None, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "save_steps": 3}
    arguments = TrainingArguments(folder, num_train_epochs=2, **quiet | (arguments or {}))
    return Trainer(Model(), arguments, train_dataset=data, **options)


def trained(trainer, checkpoint=None):
    trainer.train(checkpoint)
    return trainer.model.seen


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return {"x": index + torch.rand(()) / 2, "unused": "text"}


def hugging_face():
    return datasets.Dataset.from_dict({"x": range(10), "length": range(1, 11)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (Noisy, {}),
        (Noisy, {"dataloader_num_workers": 2, "dataloader_drop_last": True}),
        (Noisy, {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}),
        (hugging_face, {"train_sampling_strategy": "group_by_length"}),
        (
            hugging_face,
            {"train_sampling_strategy": "batch_rebalance", "remove_unused_columns": False},
        ),
        (lambda: hugging_face().to_iterable_dataset(2).shuffle(0, buffer_size=4), {}),
    ],
)
def test_other_datasets_go_through_the_drop_in_with_the_stock_batches(tmp_path, make, options):
    class Reads(Model):
        def forward(self, x, length=None):
            return super().forward(x)

    def run(kind, folder, checkpoint=None):
        quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "save_steps": 2}
        steps = {"max_steps": 6, "eval_strategy": "steps", "eval_steps": 3}
        arguments = TrainingArguments(
            tmp_path / folder, per_device_train_batch_size=3, **quiet, **steps, **options
        )
        trainer = kind(Reads(), arguments, train_dataset=make(), eval_dataset=make())
        trainer.train(checkpoint and str(tmp_path / checkpoint))
        trainer.predict(make())
        loaders = [trainer.get_train_dataloader(), trainer.get_eval_dataloader()]
        loaders += [
            trainer.get_test_dataloader(make()),
            trainer.get_resumed_dataloader(loaders[0], 1),
        ]
        return trainer.model.seen, {type(each.base_dataloader) for each in loaders}

    for checkpoint in (None, "stock/checkpoint-2", "ours/checkpoint-4"):
        folders = ("resumed", "resumed") if checkpoint else ("ours", "stock")
        seen, kinds = run(Trainer, folders[0], checkpoint)
        assert kinds == {feedline.torch.DataLoader}
        stock = run(transformers.Trainer, folders[1], checkpoint)
        assert stock == (seen, {torch.utils.data.DataLoader})


ROWS = fl.arrays(x=np.arange(20))


def test_a_set_with_no_order_is_shuffled(tmp_path):
    data = ROWS.batch(4).map(lambda batch: batch)
    shuffled = trained(trainer_of(tmp_path, ROWS.shuffle().batch(4)))
    assert trained(trainer_of(tmp_path, data)) == shuffled
    assert shuffled[:5] != shuffled[5:]


def test_a_run_that_was_not_shuffled_resumes_so(tmp_path):
    whole = trained(trainer_of(tmp_path, ROWS.batch(4), {"train_sampling_strategy": "sequential"}))
    assert whole == np.arange(20).reshape(5, 4).tolist() * 2
    assert trained(trainer_of(tmp_path, ROWS.batch(4)), str(tmp_path / "checkpoint-3")) == whole[3:]


def test_the_collator_gets_the_samples_and_draws_the_same_after_a_resume(tmp_path):
    def collate(features):
        assert all(feature.keys() == {"x"} for feature in features)
        return {"x": torch.tensor([each["x"] for each in features]) + torch.rand(len(features)) / 2}

    data = ROWS.batch(4)
    whole = trained(trainer_of(tmp_path, data, data_collator=collate))
    assert sorted(int(x) for batch in whole[:5] for x in batch) == list(range(20))
    assert len({x % 1 for batch in whole for x in batch}) == 40
    resumed = trainer_of(tmp_path, data, data_collator=collate)
    assert trained(resumed, str(tmp_path / "checkpoint-3")) == whole[3:]


def test_a_filler_gives_no_gradient(tmp_path):
    options = {"loader_options": {"rank": 1, "world_size": 2}}
    trainer = trainer_of(tmp_path, ROWS.select(range(5)).batch(2), **options)
    trainer.current_gradient_accumulation_steps, gradients = 1, []
    for inputs in trainer.get_train_dataloader():
        trainer.model.zero_grad()
        trainer.training_step(trainer.model, inputs)
        gradients.append(trainer.model.weight.grad.item())
    assert gradients == [1, 0]


@pytest.mark.parametrize(("kind", "shares"), [("tp", 1), ("cp", 1), ("sp", 2)])
def test_parallel_groups_get_what_the_trainers_own_loader_gives(
    tmp_path, monkeypatch, kind, shares
):
    trainer, firsts = trainer_of(tmp_path, ROWS.batch(2)), set()
    monkeypatch.setattr(trainer, f"get_{kind}_size", lambda: 2)
    monkeypatch.setattr(TrainingArguments, "world_size", 2)
    for rank in range(2):
        monkeypatch.setattr(TrainingArguments, "process_index", rank)
        firsts.add(tuple(next(iter(trainer.get_train_dataloader()))["x"].tolist()))
    assert len(firsts) == shares


def test_deepspeeds_tensor_parallel_groups_share_their_batches(monkeypatch):
    accelerator, firsts = Accelerator(cpu=True), []
    plugin = types.SimpleNamespace(deepspeed_config={"tensor_parallel": {"autotp_size": 2}})
    monkeypatch.setattr(AcceleratorState, "deepspeed_plugin", plugin)
    monkeypatch.setattr(Accelerator, "num_processes", 4)
    for rank in range(4):
        monkeypatch.setattr(Accelerator, "process_index", rank)
        firsts.append(ids([Loader(ROWS.batch(2), accelerator).peek()]))
    assert firsts == [[0, 1], [0, 1], [2, 3], [2, 3]]


@pytest.mark.parametrize("is_registered", [False, True])
def test_accelerate_keeps_the_position_of_a_loop_that_was_left(tmp_path, is_registered):
    def make(data):
        accelerator = Accelerator(cpu=True)
        loader = Loader(data.shuffle().batch(4), accelerator)
        if is_registered:
            accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    accelerator, loader = make(ROWS)
    list(loader)
    head = ids(batch for _, batch in zip(range(2), loader, strict=False))
    accelerator.save_state(tmp_path)
    accelerator, resumed = make(ROWS)
    accelerator.load_state(tmp_path)
    assert sorted(head + ids(resumed)) == list(range(20))
    assert ids(resumed) == ids(loader)
    accelerator, loader = make(numbers(21))
    with pytest.raises(ValueError, match="over another dataset"):
        accelerator.load_state(tmp_path)
