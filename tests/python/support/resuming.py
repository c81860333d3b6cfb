"""Checks that a loader goes on from each of its states."""

import json

import numpy as np

import feedline as fl


def contents(batches):
    return [{name: np.asarray(value).tolist() for name, value in each.items()} for each in batches]


def check_resume(data, **options):
    """At every step of the first epoch, and on into the second."""
    whole = fl.Loader(data, seed=3, threads=0, **options)
    expected, states = [], [whole.state_dict()]
    for batch in whole:
        expected += contents([batch])
        states.append(json.loads(json.dumps(whole.state_dict())))
    later = contents(whole)
    assert len(expected) > 3
    for step, state in enumerate(states):
        loader = fl.Loader(data, seed=3, threads=step % 4, **options)
        loader.load_state_dict(state)
        if step < len(expected):
            assert contents(loader) == expected[step:]
        if step % 3 == 0 or step == len(expected):
            assert contents(loader) == later
