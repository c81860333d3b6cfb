"""Training with Accelerate.

torchrun --standalone --nproc-per-node 2 examples/train_accelerate.py FOLDER [CHECKPOINT]
"""

import sys

import torch
from accelerate import Accelerator
from points import FEATURES, TRAIN, VALIDATION

from feedline.accelerate import Loader


def main(folder, checkpoint=None):
    accelerator = Accelerator(gradient_accumulation_steps=3, cpu=not torch.cuda.is_available())
    torch.manual_seed(0)
    linear = torch.nn.Linear(FEATURES, 2)
    optimizer = torch.optim.SGD(linear.parameters(), lr=0.1, momentum=0.9)
    model, optimizer = accelerator.prepare(linear, optimizer)
    loader = Loader(TRAIN, accelerator, seed=0)
    if checkpoint:
        accelerator.load_state(checkpoint)

    for epoch in range(loader.epoch, 3):
        for batch in loader:
            with accelerator.accumulate(model):
                loss = torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"])
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:  # a checkpoint holds no half-summed gradients
                accelerator.save_state(f"{folder}/{epoch}-{loader.step or 'end'}")

    validation, results = Loader(VALIDATION, accelerator), []
    with torch.no_grad():
        for batch in validation:
            is_right = model(batch["features"]).argmax(1) == batch["label"]
            results.append(validation.gather(is_right.float(), batch["__valid__"]))
    return linear, torch.cat(results).mean().item()


if __name__ == "__main__":
    print("accuracy", main(*sys.argv[1:])[1])
