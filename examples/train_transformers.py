"""Training a tiny BERT with the Transformers Trainer, to tell whether a sequence starts high.

torchrun --standalone --nproc-per-node 2 examples/train_transformers.py FOLDER [CHECKPOINT]
"""

import sys

import numpy as np
import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments

import feedline as fl
from feedline.transformers import Trainer


def sequences(count, seed):
    tokens = np.random.default_rng(seed).integers(1, 21, size=(count, 6))
    return fl.arrays(input_ids=tokens, label=(tokens[:, 0] > 10).astype(np.int64))


TRAIN = sequences(105, seed=0).shuffle().batch(4)
VALIDATION = sequences(41, seed=1).batch(4)


def accuracy(result):
    return {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}


def make_trainer(folder):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=21,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        max_position_embeddings=8,
    )
    arguments = TrainingArguments(
        folder,
        num_train_epochs=3,
        gradient_accumulation_steps=3,
        learning_rate=0.02,
        save_steps=1,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )
    return Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=TRAIN,
        eval_dataset=VALIDATION,
        compute_metrics=accuracy,
    )


def main(folder, checkpoint=None):
    trainer = make_trainer(folder)
    trainer.train(resume_from_checkpoint=checkpoint)
    return trainer.model, trainer.evaluate()["eval_accuracy"]


if __name__ == "__main__":
    print("accuracy", main(*sys.argv[1:])[1])
