"""A dataset is a tree of nodes, which pickling, explain() and splitting read."""

import gc
import pickle
import sys
import weakref

import numpy as np
import pytest
from pipelines import MEAN, STD

import feedline as fl
from feedline import _core, ops
from feedline._base.errors import breaks_contract
from feedline._pipeline.op import effect_of
from feedline._pipeline.splitting import without_conversions
from feedline._pipeline.tree import walk


def same(sample):
    return sample


def pixels():
    image = np.random.default_rng(0).integers(0, 256, (6, 10, 12, 3), np.uint8)
    return fl.arrays(image=image, label=np.arange(6) % 2)


def calls(node):
    return [(each.kind, each.name) for each in walk(node)]


def test_each_call_is_a_node_with_named_arguments():
    flip = ops.random_apply([ops.random_horizontal_flip(1)], p=0.25)
    data = pixels().select([3, 1]).map(ops.compose([ops.center_crop(4), flip]), same).shuffle()
    nodes = list(walk(data.batch(2)._node))
    assert calls(nodes[-1]) == [
        ("source", "arrays"),
        ("rows", "select"),
        ("op", "center_crop"),
        ("op", "random_apply"),
        ("function", "map"),
        ("order", "shuffle"),
        ("batch", "batch"),
    ]
    assert nodes[3].arguments["p"] == (0.25,)
    assert [op.name for op in nodes[3].arguments["ops"]] == ["random_horizontal_flip"]
    assert nodes[4].arguments["function"] is same


def test_datasets_in_one_pickle_still_share_their_source():
    parts = pickle.loads(pickle.dumps(pixels().split([0.5, 0.5], seed=3)))
    assert parts[0]._node.inputs[0] is parts[1]._node.inputs[0]
    assert sorted(int(sample["__id__"]) for part in parts for sample in part) == list(range(6))


def test_a_chain_may_be_longer_than_the_recursion_limit():
    data = fl.arrays(x=np.arange(5))
    for _ in range(3 * sys.getrecursionlimit() + 1):
        data = data.select([1, 2, 3, 4, 0])
    again = pickle.loads(pickle.dumps(data.shuffle().batch(5)))
    assert sorted(fl.Loader(again, threads=0).peek()["x"]) == list(range(5))
    assert "select   5 rows" in again.explain()


def test_a_node_that_many_branches_share_is_visited_once():
    data = fl.arrays(x=np.arange(2)).map(same)
    for _ in range(10):
        data = fl.concat(data, data).select([0, 1])
    assert len(calls(data._node)) == 22
    assert len(data._functions) == 1


def test_a_function_that_leads_back_to_its_dataset_is_collected():
    class Owner:
        def __call__(self, sample):
            return sample

    owner = Owner()
    owner.data = pixels().map(owner).batch(2)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_explain_says_where_a_function_runs_in_every_part():
    data = fl.concat(fl.from_python([{"x": 1}]), fl.arrays(x=[2])).map(same)
    lines = data.explain().splitlines()
    assert lines[0] == "source   from_python: 1 rows, read by Python, in worker processes"
    assert lines.count("map      same: Python") == 2


@pytest.mark.parametrize(
    ("op", "effect"),
    [
        (ops.decode_image(), "decodes"),
        (ops.decode_image(field="a", into="a"), "none"),
        (ops.decode_image(field="image", into="a"), "any"),
        (ops.random_resized_crop(8), "reframes"),
        (ops.random_rotation(10), "any"),
        (ops.random_rotation(10, field="a"), "none"),
        (ops.normalize(MEAN, STD), "converts"),
        (ops.sanitize_bounding_boxes(), "measures"),
        (ops.decode_mask(), "checks_size"),
        (ops.pad_boxes(), "none"),
        (ops.mixup(num_classes=2), "any"),
        (ops.together([ops.center_crop(4)], fields=["a", "b"]), "none"),
        (ops.together([ops.center_crop(4)], fields=["a", "image"]), "any"),
    ],
    ids=repr,
)
def test_an_operation_tells_what_it_does_to_an_image(op, effect):
    assert effect_of(op._node, "image") == effect


def test_a_conversion_is_split_off_from_inside_nested_sequences():
    inner = ops.compose([ops.random_crop(6), ops.normalize(MEAN, STD)])
    part = pixels().map(ops.compose([ops.resize(8), inner])).rename(label="y")
    data = fl.mix([part, part.select([0, 1])]).batch(4)
    lean, (conversion,) = without_conversions(data._node)
    assert conversion.name == "normalize"
    whole, images = (fl.Loader(each, seed=1).peek()["image"] for each in (data, fl.Dataset(lean)))
    assert images.dtype == np.uint8
    expected = ((images / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(whole, expected, atol=1e-5)
    assert next(walk(lean)) is next(walk(data._node)), "the source is not opened again"


@pytest.mark.parametrize(
    "finish",
    [
        lambda data: data.map(same),
        lambda data: data.cache(store="memory"),
        lambda data: data.map(ops.random_erasing()),
        lambda data: data.keep("label"),
        lambda data: data.batch(2).map(ops.mixup(num_classes=2)),
        lambda data: data.batch(2).map(same),
    ],
)
def test_a_conversion_stays_where_something_later_uses_the_floats(finish):
    assert without_conversions(finish(pixels().map(ops.to_tensor()))._node) is None


def test_the_schema_has_the_arrays_with_their_free_sides():
    data = fl.arrays(image=[b"x"], name=["a"], label=[1]).map(ops.decode_image("gray"))
    assert dict(_core.schema(data._handle)) == {
        "image": ("uint8", [-1, -1, 1]),
        "label": ("int64", []),
    }


def test_an_error_carries_its_reason_whatever_the_file_is_called(tmp_path):
    path = tmp_path / "class" / "a), stage decode: b.jpg"
    path.parent.mkdir()
    path.write_bytes(b"no image")
    with pytest.raises(fl.SampleError) as raised:
        fl.image_folder(tmp_path).map(ops.decode_image())[0]
    error = pickle.loads(pickle.dumps(raised.value))
    assert str(error) == f"sample 0 ({path}), stage decode: {error._reason}"
    assert not breaks_contract(error)
