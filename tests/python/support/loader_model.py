"""Drives the ranks of one loader through a random program, beside a plain model of it.

The model is an epoch and a count of its samples. Each epoch's order comes from a new loader that
reads it straight through.
"""

import functools
import json
import random
from itertools import islice

import feedline as fl


def samples(batches):
    """Each with its draw, if it has one."""
    return [
        (int(row), float(draw))
        for batch in batches
        for row, draw, valid in zip(
            batch["x"], batch.get("draw", batch["x"]), batch["__valid__"], strict=True
        )
        if valid
    ]


class Run:
    def __init__(self, data, make, seed, world_sizes=(1, 2, 3), batch_sizes=(2, 3, 5)):
        self.data, self.make, self.random = data, make, random.Random(seed)
        self.world_sizes, self.batch_sizes = world_sizes, batch_sizes
        self.loaders = []
        self.start()
        self.seed = self.loaders[0].state_dict()["seed"]
        self.epoch = self.position = 0  # of the state
        self.next = 0, 0  # where a new pass begins
        self.saved = []
        self.order = functools.cache(self.read_epoch)

    def read_epoch(self, epoch):
        with fl.Loader(self.data.batch(7), seed=self.seed, threads=0) as loader:
            loader.set_epoch(epoch)
            return samples(loader)

    def start(self):
        self.close()
        size, batch = self.random.choice(self.world_sizes), self.random.choice(self.batch_sizes)
        data = self.data.batch(batch)
        self.loaders = [self.make(data, rank=rank, world_size=size) for rank in range(size)]
        self.is_first, self.resumed = True, None

    def close(self):
        for loader in self.loaders:
            loader.close()

    def save(self):
        states = [json.loads(json.dumps(loader.state_dict())) for loader in self.loaders]
        assert states == [states[0]] * len(states)
        assert (states[0]["epoch"], states[0]["position"]) == (self.epoch, self.position)
        self.saved.append(states[0])

    def load(self):
        if not self.saved:
            return
        state = self.random.choice(self.saved)
        if self.random.random() < 0.7:
            self.start()
        for loader in self.loaders:
            loader.load_state_dict(state)
        self.epoch, self.position = self.resumed = state["epoch"], state["position"]
        is_over = self.position == len(self.order(self.epoch))
        self.next, self.is_first = (self.epoch + 1, 0) if is_over else self.resumed, True

    def set_epoch(self):
        epoch = self.random.choice([e for e in range(6) if e != (self.resumed or [None])[0]])
        for loader in self.loaders:
            loader.set_epoch(epoch)
        self.epoch, self.position = self.next = epoch, 0

    def peek(self, epoch=None, position=None):
        epoch, position = self.next if epoch is None else (epoch, position)
        if position < len(self.order(epoch)):
            got = samples(loader.peek() for loader in self.loaders)
            assert got == self.order(epoch)[position:][: len(got)]

    def nest(self):
        steps = self.random.choice([1, 2, None])
        got = samples(b for step in islice(zip(*self.loaders, strict=True), steps) for b in step)
        assert len({row for row, _ in got}) == len(got)
        assert steps or len(got) == len(self.order(0))

    def iterate(self):
        (self.epoch, self.position), begun, steps = self.next, self.next, 0
        limit = self.random.choice([1, 2, 4, None, None])
        for step in zip(*self.loaders, strict=True):
            got = samples(step)
            assert got
            assert got == self.order(self.epoch)[self.position :][: len(got)]
            self.position, steps = self.position + len(got), steps + 1
            for action in self.random.choices([self.nest, self.save, None], [1, 2, 9], k=3):
                action and action()
            if self.random.random() < 0.1:
                self.peek(self.epoch, self.position)
            if steps == limit:
                is_look = steps == 1 and self.is_first and self.position < len(self.order(0))
                self.next = begun if is_look else (self.epoch + 1, 0)
                break
        else:
            assert self.position == len(self.order(self.epoch))
            self.next = self.epoch + 1, 0
        self.is_first = False

    def go(self, actions):
        choices = [self.iterate, self.save, self.load, self.set_epoch, self.peek]
        try:
            for action in self.random.choices(choices, [6, 2, 2, 1, 1], k=actions):
                action()
        finally:
            self.close()
