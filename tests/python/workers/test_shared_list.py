"""fl.SharedList."""

import collections
import copy
import dataclasses
import multiprocessing
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import SharedList

Box = collections.namedtuple("Box", ["name", "area"])


@dataclasses.dataclass
class Entry:
    path: str
    labels: list


LEAVES = [
    st.text(st.characters()),
    st.binary(),
    st.integers(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.booleans(),
    st.none(),
    st.complex_numbers(),
    st.integers(0, 255).map(np.uint8),
    st.floats(width=16).map(np.float16),
    st.booleans().map(np.bool_),
]
# Strategies of strategies, so that most lists have one shape, as real ones do.
SHAPES = st.recursive(
    st.sampled_from([*LEAVES, st.one_of(LEAVES)]),
    lambda shapes: st.one_of(
        st.lists(shapes, max_size=3).map(lambda fields: st.tuples(*fields)),
        st.dictionaries(st.text(max_size=2), shapes, max_size=3).map(st.fixed_dictionaries),
        st.tuples(shapes, shapes).map(lambda fields: st.builds(Box, *fields)),
        shapes.map(lambda shape: st.lists(shape, max_size=3).map(tuple)),
        shapes.map(lambda shape: st.builds(Entry, st.text(), st.lists(shape, max_size=2))),
    ),
    max_leaves=4,
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(SHAPES.flatmap(lambda shape: st.lists(shape, max_size=6)))
def test_items_come_back_with_their_types(items):
    shared = SharedList(iter(items))
    assert len(shared) == len(items)
    assert repr(list(shared)) == repr(items)
    assert repr(list(pickle.loads(pickle.dumps(shared)))) == repr(items)


def test_it_is_a_read_only_sequence():
    items = [f"{i}\udc80" * (i % 3) for i in range(40_000)]
    shared = SharedList(items)
    assert shared == items
    assert shared != items[:-1]
    for index in (0, -1, -40_000, np.int64(16_385), slice(5, 1, -2), slice(39_998, 50_000)):
        assert shared[index] == items[index]
    assert shared.index(items[7]) == 7
    assert copy.deepcopy(shared) is shared
    for index in (40_000, -40_001):
        with pytest.raises(IndexError, match=f"{index}.*40000 items"):
            shared[index]
    with pytest.raises(TypeError):
        shared[1.0]
    with pytest.raises(TypeError):
        shared[0] = ""


def test_changing_a_record_does_not_change_the_list():
    shared = SharedList([{"label": 1}])
    shared[0]["label"] = 2
    assert shared[0] == {"label": 1}


def test_other_objects_are_refused_and_nothing_leaks():
    before = os.listdir("/proc/self/fd")
    with pytest.raises(TypeError, match=r"item 1 holds a PosixPath"):
        SharedList([("a", 0), (Path("b"), 1)])
    SharedList(["dropped at once"])
    assert len(os.listdir("/proc/self/fd")) <= len(before)


def test_it_lies_in_memory_where_python_has_no_memfd_create(monkeypatch):
    """As conda's has none. Workers' batches use the same kind of file."""
    monkeypatch.delattr(os, "memfd_create", raising=False)
    shared = SharedList(["a"])
    assert os.readlink(f"/proc/self/fd/{shared._fd}").startswith("/memfd:feedline-")
    assert not os.get_inheritable(shared._fd)


def private_bytes():
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("Anonymous"))


def read_everything(shared, connection):
    before = private_bytes()
    total = sum(len(text) + label for text, label in shared)
    connection.send((total, private_bytes() - before, os.fstat(shared._fd).st_ino))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_another_process_reads_the_same_pages(method):
    shared = SharedList((f"{i:0400}", 1) for i in range(50_000))
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=read_everything, args=(shared, theirs))
    child.start()
    theirs.close()
    total, grown_bytes, inode = ours.recv()
    child.join()
    assert total == 50_000 * 401
    assert grown_bytes < total / 20
    assert inode == os.fstat(shared._fd).st_ino
