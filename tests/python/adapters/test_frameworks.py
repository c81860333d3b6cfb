"""The adapters and examples for training frameworks. frameworks_job.py is the ranks' side."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from launching import EXAMPLES, Job
from numbered_shards import write_shards
from token_files import write_indexed

import feedline as fl
from feedline.lightning import Loader

LENGTHS = [1 + row * 3 % 7 for row in range(19)]
FRAMEWORKS = ["lightning", "accelerate", "transformers"]
STEPS = 14  # 105 samples in batches of 4 on 2 ranks, so an epoch ends inside a group of 3


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    shared = "lightning, transformers.trainer, transformers.models.bert.modeling_bert"
    folder = tmp_path_factory.mktemp("job")
    write_indexed(folder / "documents", LENGTHS)
    write_shards(folder / "shards", [9, 20, 14])
    return Job("frameworks_job.py", 2, folder, shared=shared)


@pytest.mark.frameworks
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_data_is_sharded_exactly_once(job, framework):
    ranks = [runs["whole"]["batches"] for runs in job[framework]]
    assert [len(batches) for batches in ranks] == [3 * STEPS] * 2
    steps = [first + second for first, second in zip(*ranks, strict=True)]
    data = fl.arrays(x=np.arange(105)).shuffle().batch(8)
    alone = fl.Loader(data, seed=42 if framework == "transformers" else 0)
    assert steps == [batch["x"].tolist() for _ in range(3) for batch in alone]


@pytest.mark.frameworks
@pytest.mark.parametrize(("run", "done"), [("inside", STEPS + 6), ("end", 2 * STEPS)])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_resumed_run_ends_with_the_same_weights(job, framework, run, done):
    for runs in job[framework]:
        assert runs[run]["batches"] == runs["whole"]["batches"][done:]
        assert runs[run]["weights"] == pytest.approx(runs["whole"]["weights"], abs=1e-6)


@pytest.mark.frameworks
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_evaluation_counts_every_sample_once(job, framework):
    for runs in job[framework]:
        assert 0 < runs["whole"]["right"] < 41  # or a filler would change nothing
        assert runs["whole"]["accuracy"] == pytest.approx(runs["whole"]["right"] / 41)


@pytest.mark.frameworks
@pytest.mark.parametrize("data", ["table", "iterable", "stateful"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_resumes_from_any_step_with_the_same_batches(job, framework, data):
    first, second = (runs[data] for runs in job[f"every step, {framework}"])
    for runs in first, second:
        assert len(runs[0]) == 7
        assert runs == [runs[0][step:] for step in range(7)]
    assert not {int(x) for batch in first[0][:3] for x in batch} & {
        int(x) for batch in second[0][:3] for x in batch
    }


@pytest.mark.frameworks
def test_gather_takes_unequal_batches_and_replicas(job):
    assert job["gathered"] == [{"shares": list(range(11)), "replicas": list(range(11))}] * 2


@pytest.mark.frameworks
def test_the_trainer_predicts_in_order_and_weighs_the_loss_by_samples(job):
    for result in job["predicted"]:
        for found, expected in result.values():
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.frameworks
def test_the_trainer_takes_buckets(job):
    assert [sorted(lengths) for lengths in job["buckets"]] == [sorted(LENGTHS)] * 2


@pytest.mark.frameworks
def test_the_trainer_resumes_each_rank_of_a_stream(job):
    for whole, resumed in job["stream"]:
        assert len(whole) == 8 + 8 + 3
        assert resumed == whole[8 + 3 :]
    assert "must read its shards from the start" not in job.output


@pytest.mark.frameworks
def test_the_trainer_refuses_a_resume_that_would_not_be_exact(job):
    for errors in job["refused"]:
        assert "had 14 steps, and now has 27" in errors["batch size"]
        assert "saved with seed 42" in errors["seed"]
        assert "no Feedline state for step 12" in errors["accumulation"]
        assert "end it with batch()" in errors["no batches"]


def fit(folder, resume_from=None, saver=None, is_cycled=False, **limits):
    """The batches that Lightning trains on, in one process."""
    import lightning.pytorch as lightning
    import torch

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            seen.append((batch[1] if is_cycled else batch)["x"].tolist())
            return self.weight * 1

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    callback = lightning.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **(saver or {}))
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[callback], **quiet, **limits)
    rows = fl.arrays(x=np.arange(15))
    loaders = Loader(rows.shuffle().batch(4)), Loader(rows.batch(8))
    if is_cycled:
        loaders = [Loader(rows.batch(3)), Loader(rows.shuffle().batch(8))], loaders[1]
    trainer.fit(Model(), *loaders, ckpt_path=resume_from)
    return seen


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_twice_under_max_steps(tmp_path):
    whole = fit(tmp_path / "0", max_steps=16)
    assert fit(tmp_path / "1", tmp_path / "0/step=4.ckpt", max_steps=16) == whole[4:]
    assert fit(tmp_path / "2", tmp_path / "1/step=8.ckpt", max_steps=16) == whole[8:]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("saver", "limits"),
    [
        ({}, {"max_epochs": 3}),
        ({}, {"max_steps": 12}),
        ({}, {"max_epochs": 3, "val_check_interval": 2}),
        ({}, {"max_epochs": 3, "limit_train_batches": 3}),
        ({"save_on_train_epoch_end": False}, {"max_epochs": 3}),
        ({"every_n_train_steps": 2}, {"max_steps": 12}),
    ],
)
def test_lightning_resumes_from_each_kind_of_checkpoint(tmp_path, saver, limits):
    whole = fit(tmp_path / "whole", saver=saver, **limits)
    assert len(set(map(tuple, whole))) == len(whole)
    saved = {int(path.stem.removeprefix("step=")): path for path in (tmp_path / "whole").iterdir()}
    assert len(saved) >= 3
    for step in sorted(saved)[-3:-1]:
        assert fit(tmp_path / str(step), saved[step], saver, **limits) == whole[step:], step


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_a_loader_that_lightning_cycles_repeats_no_order(tmp_path):
    options = {"saver": {"every_n_train_steps": 1}, "is_cycled": True, "max_epochs": 3}
    whole = fit(tmp_path, **options)
    assert len(set(map(tuple, whole))) == len(whole) == 15
    for step in (7, 8, 10):
        resumed = fit(tmp_path / str(step), tmp_path / f"step={step}.ckpt", **options)
        assert resumed == whole[step:], step


def test_lightning_is_warned_of_another_length_inside_an_epoch():
    rows = fl.arrays(x=np.arange(16))
    loader = Loader(rows.batch(2), output="numpy")
    next(iter(loader))
    with pytest.warns(UserWarning, match="epoch of 8 steps, and one now has 4"):
        Loader(rows.batch(4), output="numpy").load_state_dict(loader.state_dict() | {"position": 4})


def test_lightning_needs_a_length():
    class Numbers:
        def __iter__(self):
            return itertools.count()

    with pytest.raises(ValueError, match="steps_per_epoch"):
        Loader(fl.from_python(Numbers()).batch(2), output="numpy")


@pytest.mark.frameworks
def test_jax_trains_and_resumes_with_no_torch(tmp_path):
    program = """if True:
        import sys
        import feedline
        assert not {"torch", "jax", "lightning", "accelerate", "transformers"} & set(sys.modules)
        import numpy as np
        import train_jax

        weights, accuracy = train_jax.main(sys.argv[1] + "/whole")
        early, _ = train_jax.main(sys.argv[1] + "/parts", 40)
        resumed, _ = train_jax.main(sys.argv[1] + "/parts")
        assert resumed.tolist() == weights.tolist() != early.tolist()
        right = [
            (batch["features"] @ np.asarray(weights) > 0) == batch["label"]
            for batch in feedline.Loader(train_jax.VALIDATION)
        ]
        assert accuracy == np.concatenate(right).mean() > 0.8
        assert "torch" not in sys.modules
    """
    command = [sys.executable, "-c", program, tmp_path]
    subprocess.run(command, cwd=EXAMPLES, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
