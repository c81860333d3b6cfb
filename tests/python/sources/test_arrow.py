"""Arrow arrays in and out, against pyarrow."""

import ctypes
import gc
import os
import pickle
import random
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from c_library import ROOT, library

import feedline as fl
from feedline import ops

NUMBERS = [pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32()]
NUMBERS += [pa.int64(), pa.uint64(), pa.float16(), pa.float32(), pa.float64()]
STRINGS = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)]


def random_type(rng, depth):
    form = rng.randrange(7 if depth else 3)
    if form < 3:
        return rng.choice(NUMBERS if form else [*STRINGS, *BINARIES, pa.null()])
    inner = random_type(rng, depth - 1)
    if form == 6:
        more = [(f"é{i}", random_type(rng, depth - 1)) for i in range(rng.randrange(3))]
        return pa.struct([("a", inner), *more])
    return [pa.list_(inner), pa.large_list(inner), pa.list_(inner, rng.randint(1, 3))][form - 3]


def random_value(rng, kind, nulls):
    if kind == pa.null() or rng.random() < nulls:
        return None
    if kind in NUMBERS:
        return rng.random() < 0.5 if kind == pa.bool_() else rng.randrange(100)
    if kind in STRINGS:
        return "aé語"[: rng.randrange(4)] * rng.randrange(6)
    if kind in BINARIES:
        return rng.randbytes(3 if kind == pa.binary(3) else rng.randrange(30))
    if pa.types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    count = getattr(kind, "list_size", rng.randrange(4))
    return [random_value(rng, kind.value_type, nulls) for _ in range(count)]


def random_array(seed):
    rng = random.Random(seed)
    kind, nulls = random_type(rng, 3), rng.choice([0, 0.05, 0.4])
    array = pa.array([random_value(rng, kind, nulls) for _ in range(40)], kind)
    return array.slice(rng.randrange(12), 23)


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def column(data, **options):
    return [row for batch in fl.Loader(data.batch(5), **options) for row in plain(batch["x"])]


class OnlyArray:
    def __init__(self, array):
        self.__arrow_c_array__ = array.__arrow_c_array__


class OnlyStream:
    def __init__(self, *chunks, kind=None):
        self.__arrow_c_stream__ = pa.chunked_array(chunks, kind).__arrow_c_stream__


def test_random_types_give_pyarrows_values():
    for seed in range(150):
        array = random_array(seed)
        expected = array.to_pylist()
        whole = fl.arrays(x=OnlyArray(array))
        assert [plain(sample["x"]) for sample in whole] == expected, array.type
        cut = fl.arrays(x=OnlyStream(array[:0], array[:7], array[7:7], array[7:], array[:0]))
        assert column(cut, threads=seed % 3) == expected, array.type
        assert plain(fl.arrays(x=array)[3]["x"]) == expected[3], array.type


@pytest.mark.parametrize("store", ["memory", "disk"])
def test_nested_values_come_back_from_the_cache(store):
    for seed in range(30):
        array = random_array(seed)
        data = fl.arrays(x=OnlyArray(array)).cache(store=store)
        assert column(data) == array.to_pylist(), array.type
        again = fl.Loader(data.batch(len(array)), threads=0)
        assert plain(next(iter(again))["x"]) == array.to_pylist(), array.type
        assert again.stats()["stages"]["transform"]["samples"] == 0  # storing would count


def test_a_function_gets_nested_values_and_may_pass_them_on():
    rows = [{"tags": ["a", None], "n": 1}, None]
    data = fl.arrays(x=pa.array(rows)).map(lambda s: s | {"n": s["x"] and s["x"]["n"]})
    batch = fl.Loader(data.batch(2)).peek()
    assert (batch["x"], batch["n"]) == (rows, [1, None])


def test_the_forms_in_python():
    data = fl.arrays(
        ids=pa.array([[1, 2], [3]], pa.list_(pa.int32())),
        holes=pa.array([[1, None], [3]]),
        point=pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        score=pa.array([None, 7]),
        flag=pa.array([True, False]),
        meta=pa.array([{"tags": ["a"], "box": [1.0]}, None]),
    )
    batch = fl.Loader(data.batch(2)).peek()
    assert [(type(row), row.dtype) for row in batch["ids"]] == [(np.ndarray, np.int32)] * 2
    assert batch["holes"][0] == [1, None] and isinstance(batch["holes"][1], np.ndarray)
    assert (batch["point"].shape, batch["point"].dtype) == ((2, 2), np.float32)
    assert batch["flag"].tolist() == [True, False]
    assert batch["score"] == [None, 7]
    assert batch["meta"][0]["tags"] == ["a"] and batch["meta"][0]["box"].dtype == np.float64
    assert batch["meta"][1] is None
    assert fl.Loader(data.select([1]).batch(1)).peek()["score"] == [7]  # a list in every batch
    for words in ("ids: ragged int32[?]", "score: int64 or null", "struct<tags: list<text>, box"):
        assert words in data.explain()


def test_nulls_outside_a_slice_do_not_count():
    points = pa.array([[1, None], [3, 4], [5, 6]], pa.list_(pa.int8(), 2))[1:]
    assert fl.Loader(fl.arrays(x=points).batch(2)).peek()["x"].tolist() == [[3, 4], [5, 6]]


@pytest.mark.parametrize(
    "given",
    [
        pa.chunked_array([[2**60 + 1, None]]),
        pa.chunked_array([[0.5], [None]]),
        pa.chunked_array([pa.array(["cat", None, "dog", None]).dictionary_encode()]),
        pa.chunked_array([pa.array([2**60 + 1, None]).dictionary_encode("encode")]),
        pa.chunked_array([pa.array([c, "b"]).dictionary_encode() for c in "ac"]),
        pa.table({"a": [2**60 + 1], "b": [0.5]}),
        pa.table({"a": [1, None]}),
    ],
)
def test_numpy_changes_no_value(given):
    assert column(fl.arrays(x=given)) == given.to_pylist()


def test_what_numpy_can_hold_comes_as_numpy_has_it():
    data = fl.arrays(x=pa.chunked_array([[1], [2]]), y=pa.table({"a": [1, 2], "b": [0.5, 1.5]}))
    batch = fl.Loader(data.batch(2)).peek()
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([1, 2], [[1, 0.5], [2, 1.5]])


def test_lists_and_nullable_fields_stay_lists_after_a_function():
    ids, scores = [[1, 2], [3, 4], [5], [6, 7]], [1, 2, None, 4]
    data = fl.arrays(a=pa.array(ids), score=pa.array(scores), y=np.arange(4))
    data = data.map(lambda s: s | {"head": s["a"][:1]}).rename(a="ids").map(lambda s: s)
    batches = list(fl.Loader(fl.concat(data, data).batch(2)))
    for batch in batches:
        assert type(batch["ids"]) is type(batch["score"]) is list
        assert (batch["y"].shape, batch["head"].shape) == ((2,), (2, 1))
    assert [row for batch in batches for row in plain(batch["ids"])] == ids * 2
    assert [row for batch in batches for row in plain(batch["score"])] == scores * 2


def test_tensor_extension_types_are_refused_by_name():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 2, 3))
    nested = pa.ListArray.from_arrays([0, 2], tensors)
    for given in (tensors, pa.chunked_array([tensors]), nested):
        with pytest.raises(ValueError, match="field 'x': Arrow's tensor extension"):
            fl.arrays(x=given)


def test_a_dataset_of_a_reader_says_why_it_has_no_pickle():
    with pytest.raises(TypeError, match="'x' came from an Arrow reader"):
        pickle.dumps(fl.arrays(x=pa.table({"a": [1, 2]}).to_reader()))


def test_rows_are_read_in_place_and_keep_their_array():
    before, numbers = pa.total_allocated_bytes(), np.arange(6)
    data = fl.arrays(x=pa.ListArray.from_arrays([0, 2, 6], numbers))
    gc.collect()
    numbers[2] = 99
    assert data[1]["x"].tolist() == [99, 3, 4, 5]
    assert pa.total_allocated_bytes() > before
    del data
    gc.collect()
    assert pa.total_allocated_bytes() <= before


def test_operations_take_arrow_fields_and_name_a_null():
    tokens = fl.arrays(input_ids=pa.array([[1, 2], [3], None, [4]])).batch(2)
    batches = iter(fl.Loader(tokens.map(ops.pad_tokens(0))))
    assert next(batches)["input_ids"].tolist() == [[1, 2], [3, 0]]
    with pytest.raises(Exception, match=r"sample 2.*null"):
        next(batches)
    images = fl.arrays(image=pa.array([None], pa.binary())).map(ops.decode_image())
    with pytest.raises(fl.SampleError, match="'image' is null"):
        images[0]
    with pytest.raises(ValueError, match="'label' has nulls"):
        fl.arrays(label=pa.array([0, None])).balanced()


def test_boxes_inside_a_struct_are_not_left_behind():
    data = fl.arrays(
        image=np.zeros((1, 8, 8, 3), np.uint8), objects=pa.array([{"bbox": [[1, 1, 4, 4]]}])
    )
    with pytest.raises(fl.SampleError, match="'bbox' in 'objects'"):
        data.map(ops.random_horizontal_flip(p=1))[0]


def test_a_pickle_and_a_state_know_the_rows():
    array = pa.array([{"a": [i]} for i in range(9)])
    data = fl.arrays(x=array)
    assert column(pickle.loads(pickle.dumps(data))) == array.to_pylist()
    state = fl.Loader(data).state_dict()
    fl.Loader(fl.arrays(x=OnlyStream(array[:4], array[4:]))).load_state_dict(state)
    with pytest.raises(ValueError, match="another"):
        fl.Loader(fl.arrays(x=array[::-1])).load_state_dict(state)


def test_no_chunks_are_no_rows():
    assert len(fl.arrays(x=OnlyStream(kind=pa.list_(pa.int8())))) == 0


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (pa.timestamp("s"), "timestamp"),
        (pa.list_(pa.date32()), "date"),
        (pa.struct([("a", pa.decimal128(5))]), "decimal"),
        (pa.map_(pa.string(), pa.int8()), "map"),
        (pa.list_view(pa.int8()), "list view"),
        (pa.dense_union([pa.field("a", pa.int8())]), "union"),
        (pa.struct([("a", pa.int8()), ("a", pa.int8())]), "two fields named 'a'"),
    ],
)
def test_other_types_are_refused_by_name(kind, name):
    with pytest.raises(ValueError, match=f"field 'x': .*{name}"):
        fl.arrays(x=pa.nulls(2, kind))


def test_an_index_out_of_range_is_a_bad_sample():
    array = pa.DictionaryArray.from_arrays(pa.array([0, 5, -1]), ["a"], safe=False)
    data = fl.arrays(x=OnlyArray(array))
    with pytest.raises(fl.SampleError, match="out of range"):
        data[1]
    assert column(data, on_error="skip") == ["a"]


def test_a_stream_that_fails_says_why():
    def batches():
        yield pa.record_batch({"a": [1]})
        raise RuntimeError("the disk is gone")

    reader = pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches())
    with pytest.raises(OSError, match="the disk is gone"):
        fl.arrays(x=reader)


ROUND_TRIP = r"""
#include <feedline/feedline.h>

/* Replaces an array by the export of its batch number `step`. */
int round_trip(struct ArrowSchema *schema, struct ArrowArray *array, int size, int step,
               const char *field) {
    struct ArrowSchema type = *schema;
    struct ArrowArray rows = *array;
    fl_arrow_chunks chunks = {&type, &rows, 1};
    fl_column column = {"x", .values = {FL_KIND_ARROW, .data = &chunks}};
    fl_dataset *data, *batched;
    fl_loader *loader;
    fl_batch *batch = NULL;
    if (fl_dataset_arrays(&column, 1, NULL, NULL, &data, NULL) ||
        fl_dataset_batch(data, size, false, &batched, NULL) ||
        fl_loader_create(batched, NULL, &loader, NULL))
        return -1;
    for (int i = 0; i <= step; i++) {
        fl_batch_release(batch);
        if (fl_loader_next(loader, &batch, NULL))
            return -2;
    }
    fl_loader_destroy(loader);
    fl_dataset_release(batched);
    fl_dataset_release(data);
    type.release(&type);
    rows.release(&rows);
    int status = fl_batch_export(batch, field, schema, array, NULL);
    fl_batch_release(batch);
    return status;
}
"""


def test_pyarrow_reads_exported_batches(tmp_path):
    (tmp_path / "trip.c").write_text(ROUND_TRIP)
    command = [*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", f"-I{ROOT}/include"]
    subprocess.run([*command, "trip.c", *library(), "-o", "trip.so"], cwd=tmp_path, check=True)
    round_trip = ctypes.CDLL(str(tmp_path / "trip.so")).round_trip

    def exported(array, size, step, field):
        rows, schema = ctypes.create_string_buffer(80), ctypes.create_string_buffer(72)
        addresses = ctypes.addressof(rows), ctypes.addressof(schema)
        array._export_to_c(*addresses)
        assert round_trip(schema, rows, size, step, field) == 0
        result = (pa.Array if field else pa.RecordBatch)._import_from_c(*addresses)
        result.validate(full=True)
        return result

    for seed in range(120):
        array = random_array(seed)
        whole, last = exported(array, 23, 0, None), exported(array, 11, 2, b"x")
        assert whole["x"].to_pylist() == array.to_pylist(), array.type
        assert whole["__id__"].to_pylist() == list(range(23))
        assert whole["__valid__"].to_pylist() == [True] * 23
        assert last.to_pylist() == array[22:].to_pylist(), array.type
        assert last.type == whole["x"].type, array.type
