"""Training with PyTorch Lightning.

torchrun --standalone --nproc-per-node 2 examples/train_lightning.py FOLDER [CHECKPOINT]
"""

import os
import sys

import lightning
import torch
from points import FEATURES, TRAIN, VALIDATION
from torchmetrics import MeanMetric

from feedline.lightning import Loader


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(FEATURES, 2)
        self.accuracy = MeanMetric()

    def train_dataloader(self):
        return Loader(TRAIN, seed=0)

    def val_dataloader(self):
        return Loader(VALIDATION)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.linear(batch["features"]), batch["label"])

    def validation_step(self, batch):
        is_right = self.linear(batch["features"]).argmax(1) == batch["label"]
        self.accuracy.update(is_right, weight=batch["__valid__"])  # a filler weighs nothing
        self.log("accuracy", self.accuracy, batch_size=len(is_right))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def main(folder, checkpoint=None):
    torch.manual_seed(0)
    model = Classifier()
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, every_n_train_steps=1
    )
    trainer = lightning.Trainer(
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
        max_epochs=3,
        accumulate_grad_batches=3,
        callbacks=[saver],
        logger=False,
    )
    trainer.fit(model, ckpt_path=checkpoint)
    return model.linear, trainer.callback_metrics["accuracy"].item()


if __name__ == "__main__":
    print("accuracy", main(*sys.argv[1:])[1])
