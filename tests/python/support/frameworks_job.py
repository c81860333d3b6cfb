"""The two ranks of test_frameworks.py, which run the examples: frameworks_job.py FOLDER"""

import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from launching import EXAMPLES, record
from numbered_shards import numbered
from resuming_job import from_every_step

import feedline as fl
from feedline._loading import loader as _loader

sys.path.insert(0, str(EXAMPLES))
FOLDER = Path(sys.argv[1])
SEEN = []
present = _loader.Loader._present


def noting_ids(loader, batch):
    batch = present(loader, batch)
    if loader._data._length == 105:
        SEEN.append(batch["__id__"][batch["__valid__"]].tolist())
    return batch


_loader.Loader._present = noting_ids


def whole(data):
    (batch,) = fl.Loader(fl.Dataset(data._node.inputs[0]).batch(1000), world_size=1, output="torch")
    return batch


def run_example(name, example, checkpoints, scores):
    """From the start, and from inside the second epoch and its end."""
    runs = {}
    for run, checkpoint in zip(("whole", "inside", "end"), (None, *checkpoints), strict=True):
        SEEN.clear()
        start = checkpoint and str(FOLDER / name / "whole" / checkpoint)
        model, accuracy = example.main(str(FOLDER / name / run), start)
        dist.barrier()
        batch = whole(example.VALIDATION)
        runs[run] = {
            "batches": list(SEEN),
            "weights": torch.cat([p.flatten() for p in model.parameters()]).tolist(),
            "accuracy": accuracy,
            "right": (scores(model.eval(), batch).argmax(1) == batch["label"]).sum().item(),
        }
    record(name, runs)


def linear_scores(model, batch):
    return model(batch["features"])


def with_lightning():
    import train_lightning

    run_example("lightning", train_lightning, ("step=7.ckpt", "step=10.ckpt"), linear_scores)


def with_accelerate():
    import train_accelerate
    from accelerate import Accelerator

    from feedline.accelerate import Loader

    run_example("accelerate", train_accelerate, ("1-6", "1-end"), linear_scores)

    accelerator, gathered = Accelerator(cpu=True), {}
    for name, options in {"shares": {}, "replicas": {"world_size": 1}}.items():
        loader = Loader(fl.arrays(x=torch.arange(11).numpy()).batch(4), accelerator, **options)
        assert accelerator.prepare(loader) is loader
        parts = [loader.gather({"x": batch["x"]}, batch["__valid__"])["x"] for batch in loader]
        gathered[name] = torch.cat(parts).tolist()
    record("gathered", gathered)


def with_transformers():
    import train_transformers as example

    def scores(model, batch):
        return model(input_ids=batch["input_ids"]).logits

    run_example("transformers", example, ("checkpoint-7", "checkpoint-10"), scores)

    trainer = example.make_trainer(str(FOLDER / "other"))
    torch.nn.init.normal_(trainer.model.classifier.weight, std=50)  # so that the losses differ
    result, batch = trainer.predict(example.VALIDATION), whole(example.VALIDATION)
    expected = trainer.model.eval()(input_ids=batch["input_ids"], labels=batch["label"])
    record(
        "predicted",
        {
            "logits": (result.predictions.tolist(), expected.logits.tolist()),
            "loss": (result.metrics["test_loss"], expected.loss.item()),
        },
    )

    errors = {}
    changes = {
        "batch size": lambda: setattr(
            trainer, "train_dataset", example.sequences(105, 0).shuffle().batch(2)
        ),
        "seed": lambda: setattr(trainer.args, "data_seed", 9),
        "accumulation": lambda: setattr(trainer.args, "gradient_accumulation_steps", 4),
        "no batches": lambda: setattr(trainer, "train_dataset", example.sequences(105, 0)),
    }
    for name, change in changes.items():
        trainer = example.make_trainer(str(FOLDER / "other"))
        change()
        try:
            trainer.train(str(FOLDER / "transformers/whole/checkpoint-7"))
        except ValueError as error:
            errors[name] = str(error)
    record("refused", errors)


def with_buckets():
    """The ranks' batches differ in both dimensions."""
    import train_transformers as example
    from transformers import BertForTokenClassification

    def add_labels(batch):
        return batch | {"labels": np.where(batch["attention_mask"], batch["input_ids"] % 2, -100)}

    trainer = example.make_trainer(str(FOLDER / "buckets"))
    trainer.model.config.vocab_size, trainer.args.num_train_epochs = 100, 1
    data = fl.tokens(FOLDER / "documents.bin").shuffle().bucket(14)
    data = data.map(fl.ops.pad_tokens(), add_labels)
    model = BertForTokenClassification(trainer.model.config)
    trainer = example.Trainer(model, trainer.args, train_dataset=data)
    trainer.train()
    record("buckets", (trainer.predict(data).label_ids >= 0).sum(axis=1).tolist())


def with_stream():
    import train_transformers as example

    def add_tokens(batch):
        SEEN.append(batch["cls"].tolist())
        return {"input_ids": batch["cls"][:, None] % 21, "label": batch["cls"] % 2}

    runs = []
    for checkpoint in (None, str(FOLDER / "stream/checkpoint-4")):
        SEEN.clear()
        base = example.make_trainer(str(FOLDER / "stream"))
        base.args.max_steps, base.args.save_steps = 7, 4
        data = numbered(str(FOLDER / "shards/*.tar"), stream=True).shuffle().batch(2)
        options = {"train_dataset": data.map(add_tokens), "loader_options": {"steps_per_epoch": 8}}
        example.Trainer(base.model, base.args, **options).train(checkpoint)
        dist.barrier()
        runs.append(list(SEEN))
    record("stream", runs)


def resumed():
    for name in ("accelerate", "transformers", "lightning"):
        record(f"every step, {name}", from_every_step(FOLDER / "every step" / name, name))


# The first one makes the process group.
for scenario in (
    with_accelerate,
    with_transformers,
    with_buckets,
    with_stream,
    with_lightning,
    resumed,
):
    try:
        scenario()
    except Exception:  # the tests of the others can still pass
        traceback.print_exc()
dist.destroy_process_group()
