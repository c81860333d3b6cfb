"""Contracts, as a loader enforces them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from token_files import write_indexed

import feedline as fl
from feedline import ops


def drain(data, contract, **options):
    with fl.Loader(data, contract=contract, **{"seed": 0} | {"threads": 0} | options) as loader:
        return list(loader)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
def test_the_one_grey_image_is_named_whatever_on_error_says(tmp_path, threads, on_error):
    (tmp_path / "a").mkdir()
    for index, mode in enumerate(["RGB", "RGB", "RGB", "L"]):
        Image.new(mode, (16, 16)).save(tmp_path / "a" / f"{index}.png")
    data = fl.image_folder(tmp_path).map(ops.decode_image("unchanged"), ops.to_tensor()).batch(4)
    contract = fl.Contract({"image": fl.Field("float32", (3, 16, 16))})
    with pytest.raises(fl.SampleError) as caught:
        drain(data, contract, threads=threads, on_error=on_error)
    assert (caught.value.id, caught.value.key) == (3, f"{tmp_path}/a/3.png")
    assert str(caught.value).endswith(
        "field 'image' breaks the contract: expected float32[3, 16, 16], found float32[1, 16, 16]"
    )


def test_a_kept_contract_changes_nothing():
    data = fl.arrays(x=np.arange(12.0).reshape(6, 2), name=list("abcdef")).shuffle().batch(3)
    fields = {"x": fl.Field(np.float64, (None,), range=(0, 11)), "name": fl.Field(str)}
    contract = pickle.loads(pickle.dumps(fl.Contract(fields, samples=6, last_batch="full")))
    np.testing.assert_equal(drain(data, contract), drain(data, None))


@pytest.mark.parametrize(
    ("contract", "words"),
    [
        (fl.Contract(samples=7), "expected 7 samples, found 6"),
        (fl.Contract({"y": fl.Field()}), "no field 'y'"),
        (fl.Contract({"x": fl.Field("int32")}), "expected int32, found int64"),
        (fl.Contract({"x": fl.Field("text")}), "expected text, found int64"),
        (fl.Contract({"x": fl.Field(shape=(2,))}), r"expected numbers\[2\], found int64"),
    ],
)
def test_what_is_known_ahead_is_refused_when_the_loader_is_made(contract, words):
    with pytest.raises(ValueError, match=words):
        fl.Loader(fl.arrays(x=np.arange(6)), contract=contract)


def test_named_dimensions_agree_between_fields():
    def add_boxes(sample):
        count = int(sample["x"])
        return {"boxes": np.zeros((count, 4)), "labels": np.zeros(count + (count == 2))}

    contract = fl.Contract({"boxes": fl.Field(shape=("n", 4)), "labels": fl.Field(shape=("n",))})
    with pytest.raises(fl.SampleError, match=r"sample 2.*n to be 2.*'boxes', found float64\[3\]"):
        drain(fl.arrays(x=np.arange(4)).map(add_boxes), contract)


@settings(max_examples=60)
@given(
    st.sampled_from(["uint8", "int8", "uint16", "int32", "int64", "float16", "float32", "float64"]),
    st.lists(st.floats(-100, 100), min_size=2, max_size=2).map(sorted),
    st.integers(0, 2099),
    st.sampled_from(["low", "high", "under", "over", "nan"]),
    st.booleans(),
)
def test_ranges_agree_with_numpy(dtype, ends, place, which, allow_nan):
    is_float = dtype.startswith("float")
    low, high = np.array(ends).astype(dtype) if is_float else ends
    if is_float:
        under, over = (np.nextafter(e, e.dtype.type(to)) for e, to in ((low, -200), (high, 200)))
        odd = {"low": low, "high": high, "under": under, "over": over, "nan": np.nan}[which]
    else:
        odd = {"low": np.ceil(low), "under": np.ceil(low) - 1, "over": high + 1}.get(which, high)
    values = np.full((1, 2100), high)
    values[0, place] = odd
    values = values.astype(dtype) if is_float else np.floor(values).astype(int).astype(dtype)
    outside = (values < low) | (values > high) | (np.isnan(values) & (not allow_nan))
    contract = fl.Contract({"x": fl.Field(range=ends, allow_nan=allow_nan)})
    if outside.any():
        with pytest.raises(fl.SampleError, match=rf"at \[{outside.argmax()}\]$"):
            drain(fl.arrays(x=values), contract)
    else:
        assert len(drain(fl.arrays(x=values), contract)) == 1


def test_an_open_end_admits_only_finite_numbers():
    data = fl.arrays(x=np.float32([3e38, np.inf]))
    with pytest.raises(fl.SampleError, match=r"sample 1.*finite numbers from 0, found an infinity"):
        drain(data, fl.Contract({"x": fl.Field(range=(0, None))}))
    assert len(drain(data, fl.Contract({"x": fl.Field(range=(0, np.inf))}))) == 2


@settings(max_examples=80)
@given(
    st.integers(4, 30),
    st.integers(1, 4),
    st.booleans(),
    st.integers(1, 3),
    st.sampled_from(["pad", "drop", "exact"]),
)
@pytest.mark.filterwarnings("ignore:this loader has no steps")
def test_the_last_batch_rules_tell_what_all_ranks_deliver(rows, size, drop_last, ranks, uneven):
    data = fl.arrays(x=np.arange(rows)).batch(size, drop_last)
    options = {"world_size": ranks, "uneven": uneven}
    batches = [b for rank in range(ranks) for b in drain(data, None, rank=rank, **options)]
    holds = {
        "full": all(len(batch["x"]) == size for batch in batches),
        "keep": sum(batch["__valid__"].sum() for batch in batches) == rows,
    }
    for rule, is_kept in holds.items():
        contract = fl.Contract(samples=rows, last_batch=rule)
        if is_kept:
            fl.Loader(data, rank=ranks - 1, contract=contract, **options).close()
        else:
            with pytest.raises(ValueError, match="the contract is broken"):
                fl.Loader(data, rank=ranks - 1, contract=contract, **options)


class Ten:
    def __iter__(self):
        return ({"x": row} for row in range(10))


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_stream_is_counted_at_its_end(drop_last):
    data = fl.from_python(Ten()).batch(4, drop_last)
    assert len(drain(data, fl.Contract(samples=10))) == 3 - drop_last
    with pytest.raises(ValueError, match="expected 11 samples, found 10"):
        drain(data, fl.Contract(samples=11))
    with pytest.raises(fl.SampleError, match="sample 7"):
        drain(data, fl.Contract({"x": fl.Field(range=(0, 6))}))


def test_full_batches_rule_out_skipping():
    data, contract = fl.arrays(x=np.arange(4)).batch(2), fl.Contract(last_batch="full")
    with pytest.raises(ValueError, match="replace"):
        drain(data, contract, on_error="skip")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fl.Field("float"), "one of bool"),
        (lambda: fl.Field(shape=(-1, 3)), "None for any size"),
        (lambda: fl.Field(shape=3), "takes a tuple"),
        (lambda: fl.Field(range=range(10)), "two ends"),
        (lambda: fl.Contract({"x": "int64"}), "fl.Field"),
        (lambda: fl.Contract({"x": fl.Field(range=(1, 0))}), "is empty"),
        (lambda: fl.Contract({"x": fl.Field("text", (3,))}), "no array"),
        (lambda: fl.Contract({"x": fl.Field(shape=(1,) * 9)}), "8 dimensions"),
        (lambda: fl.Contract(last_batch="drop"), "'full' or 'keep'"),
    ],
)
def test_a_contract_that_makes_no_sense_is_refused(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()


def test_batches_that_are_planned(tmp_path):
    full, keep = (fl.Contract(samples=29, last_batch=rule) for rule in ("full", "keep"))
    rows = fl.arrays(label=np.arange(29) % 3).shuffle()
    groups = rows.batch(4, drop_last=True, group_by="label")
    assert [len(batch["label"]) for batch in drain(groups, full, world_size=3, rank=2)] == [4, 4]
    write_indexed(tmp_path / "text", range(1, 30))
    buckets = fl.tokens(tmp_path / "text.bin").shuffle().bucket(64).map(ops.pad_tokens())
    assert sum(len(batch["__id__"]) for batch in drain(buckets, keep)) == 29
    for data, contract, options, words in [
        (groups, full, {"on_error": "skip"}, "skipping a sample"),
        (groups, keep, {}, "drop_last=False"),
        (rows.batch(4, group_by="label"), full, {}, "drop_last=True"),
        (buckets, full, {}, "their sizes vary"),
        (buckets, keep, {"world_size": 2, "rank": 0, "uneven": "drop"}, 'uneven="pad"'),
    ]:
        with pytest.raises(ValueError, match=words):
            drain(data, contract, **options)
    drain(buckets, fl.Contract({"input_ids": fl.Field(range=(1, None))}))  # it sees no padding
    with pytest.raises(fl.SampleError, match="sample 28 .* expected numbers from 1 up to 434"):
        drain(buckets, fl.Contract({"input_ids": fl.Field(range=(1, 434))}))


def test_labels_are_seen_before_they_are_mixed():
    data = fl.arrays(image=np.zeros((8, 3, 6, 6), np.float32), label=np.arange(8))
    data = data.batch(4).map(ops.mixup(num_classes=8))
    batches = drain(data, fl.Contract({"label": fl.Field("int64", (), range=(0, 7))}))
    assert [batch["label"].shape for batch in batches] == [(4, 8)] * 2
    with pytest.raises(fl.SampleError, match="sample 7.* breaks the contract"):
        drain(data, fl.Contract({"label": fl.Field(range=(0, 6))}))
