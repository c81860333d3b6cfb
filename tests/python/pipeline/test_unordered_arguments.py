"""Braces in place of brackets are refused wherever the order of the items has a meaning."""

import pytest
from pipelines import ids, numbers

import feedline as fl
from feedline import ops

CALLS = {
    "as_tuple": lambda data: fl.Loader(data, as_tuple={"__id__", "__valid__"}),
    "split": lambda data: data.split({0.8, 0.2}),
    "weighted": lambda data: data.weighted({1.0, 9.0}),
    "mix": lambda data: fl.mix({data, numbers(3)}, [0.9, 0.1]),
    "mix's weights": lambda data: fl.mix([data, data], {0.9, 0.1}),
    "concat": lambda data: fl.concat({data, numbers(3)}),
    "pack": lambda data: data.pack(4, field={"input_ids", "labels"}),
    "numbers": lambda _: ops.normalize({0.485, 0.456, 0.406}, 0.2),
    "together": lambda _: ops.together([], fields={"small", "large"}, scales=(1, 4)),
    "compose": lambda _: ops.compose({ops.resize(8), ops.center_crop(4)}),
    "random_choice": lambda _: ops.random_choice(frozenset([ops.resize(8), ops.center_crop(4)])),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_set_is_refused(name):
    with pytest.raises(TypeError, match="a set has no order"):
        CALLS[name](numbers(2))


def test_the_keys_of_a_dict_are_not_taken_for_an_operations_numbers():
    with pytest.raises(TypeError, match="random_choice: p cannot be"):
        ops.random_choice([ops.grayscale(3), ops.random_invert()], p={0: 0.9, 1: 0.1})


def test_a_set_serves_where_it_only_chooses():
    assert sorted(ids(fl.Loader(numbers(9).select({7, 2}).batch(2)))) == [2, 7]
    ops.pad_tokens(fields={"source", "target"})
