"""Training with JAX, on NumPy batches. It stops after STEPS, and goes on when run again.

python examples/train_jax.py CHECKPOINT.json [STEPS]
"""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from points import FEATURES, TRAIN, VALIDATION

import feedline as fl


def padded(batch, size=4):
    """One shape for all batches, so that each function is compiled once."""
    fields = {"features": batch["features"], "label": batch["label"], "valid": batch["__valid__"]}
    return {
        name: np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))
        for name, array in fields.items()
    }


@jax.jit
def update(weights, batch):
    def loss(weights):
        scores = batch["features"] @ weights
        losses = jnp.logaddexp(0, scores) - batch["label"] * scores
        return (losses * batch["valid"]).sum() / jnp.maximum(batch["valid"].sum(), 1)

    return weights - 0.1 * jax.grad(loss)(weights)


@jax.jit
def count_right(weights, batch):
    return (((batch["features"] @ weights > 0) == batch["label"]) & batch["valid"]).sum()


def main(checkpoint, steps=None):
    # With several processes, pass rank=jax.process_index() and world_size=jax.process_count().
    loader = fl.Loader(TRAIN, seed=0)
    weights, path = jnp.zeros(FEATURES), Path(checkpoint)
    if path.exists():
        saved = json.loads(path.read_text())
        weights = jnp.array(saved["weights"])
        loader.load_state_dict(saved["loader"])

    batches = (batch for _ in range(loader.epoch, 3) for batch in loader)
    for done, batch in enumerate(batches, 1):
        weights = update(weights, padded(batch))
        if steps and done == int(steps):
            break
    path.write_text(json.dumps({"weights": weights.tolist(), "loader": loader.state_dict()}))

    right = sum(count_right(weights, padded(batch)) for batch in fl.Loader(VALIDATION))
    return weights, int(right) / len(VALIDATION)


if __name__ == "__main__":
    print("accuracy", main(*sys.argv[1:])[1])
