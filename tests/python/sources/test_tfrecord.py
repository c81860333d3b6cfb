"""tfrecord(), against protobuf and the tfrecord package."""

import gzip
import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import encoded, noise
from record_files import example, framed
from tfrecord import example_pb2
from tfrecord.reader import tfrecord_iterator

import feedline as fl
from feedline import ops


@pytest.fixture
def write(tmp_path):
    def write(records, name="a.tfrecord", compress=bytes):
        (tmp_path / name).write_bytes(compress(b"".join(map(framed, records))))
        return tmp_path / name

    return write


def numbered(count):
    return [example(x=[i], name=[b"n%d" % i]) for i in range(count)]


def column(data, name, **options):
    with fl.Loader(data.batch(64), threads=2, **options) as loader:
        return [value for batch in loader for value in batch[name]]


def as_lists(sample):
    """Features that have values, as protobuf lists them."""
    lists = {
        name: [value]
        if isinstance(value, bytes)
        else list(np.ravel(value))
        if not isinstance(value, list)
        else value
        for name, value in sample.items()
        if name not in ("__id__", "__valid__")
    }
    return {name: values for name, values in lists.items() if values}


def own_lists(record):
    features = example_pb2.Example.FromString(bytes(record)).features.feature
    lists = {
        name: list(getattr(feature, kind).value)
        for name, feature in features.items()
        if (kind := feature.WhichOneof("kind"))
    }
    return {name: values for name, values in lists.items() if values}


@settings(max_examples=30)
@given(
    st.lists(
        st.fixed_dictionaries(
            {"i": st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=3)},
            optional={
                "é/f": st.lists(st.floats(width=32, allow_nan=False), max_size=3),
                "b": st.lists(st.binary(max_size=200), max_size=3),
            },
        ),
        min_size=1,
        max_size=5,
    )
)
def test_any_examples_read_as_protobuf_reads_them(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("any") / "a.tfrecord"
    path.write_bytes(b"".join(framed(example(**row)) for row in rows))
    assert list(map(as_lists, fl.tfrecord(path))) == list(
        map(own_lists, tfrecord_iterator(str(path)))
    )


def test_types_are_inferred_from_the_first_records(write):
    path = write(
        example(one=[i], three=[0.5, 1.0, 2.0], some=[7] * i, name=[b"n"], names=[b"a"] * i)
        for i in range(3)
    )
    batch = fl.Loader(fl.tfrecord(path).batch(3)).peek()
    assert list(batch)[:5] == ["name", "names", "one", "some", "three"]
    np.testing.assert_array_equal(batch["one"], np.arange(3), strict=True)
    np.testing.assert_array_equal(batch["three"], np.float32([[0.5, 1, 2]] * 3), strict=True)
    assert [list(values) for values in batch["some"]] == [[], [7], [7, 7]]
    assert (batch["name"], batch["names"]) == ([b"n"] * 3, [[], [b"a"], [b"a", b"a"]])


def test_stated_features_choose_shape_and_decode(write):
    path = write([example(box=[1.0] * 8, name=["é".encode()], tags=[b"a", b"b"], x=[1, 2], no=[1])])
    stated = {"box": "float32[?, 4]", "name": "text", "tags": "text[?]", "x": "int64[2,1]"}
    data = fl.tfrecord(path, features=stated | {"absent": "int64[?]"})
    sample = pickle.loads(pickle.dumps(data))[0]
    assert list(sample) == [*stated, "absent", "__id__"]
    assert [sample[name].shape for name in ("box", "x", "absent")] == [(2, 4), (2, 1), (0,)]
    assert (sample["name"], sample["tags"]) == ("é", ["a", "b"])
    assert fl.tfrecord(path, features={"tags": "text[?]"}).cache()[0]["tags"] == ["a", "b"]
    assert fl.tfrecord(path, features={"tags": "bytes[?]"}).cache()[0]["tags"] == [b"a", b"b"]


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"x": "int64"}, "'x' has 2 of int64, but is stated as int64"),
        ({"x": "float32[2]"}, r"stated as float32\[2\]"),
        ({"x": "int64[?, 4]"}, "has 2 of int64"),
        ({"y": "bytes"}, "no value for the feature 'y'"),
        ({"b": "text"}, "'b' is not UTF-8"),
    ],
)
def test_a_record_that_differs_from_what_is_stated_is_a_bad_sample(write, features, words):
    data = fl.tfrecord(write([example(x=[1, 2], b=[b"\xff"])]), features=features)
    with pytest.raises(fl.SampleError, match=f"a.tfrecord.*record 0, at byte 0: .*{words}"):
        data[0]


@pytest.mark.parametrize(
    "kind",
    ["int32", "json", "int64[", "int64[]", "int64[0]", "int64[?,?]", "bytes[2,2]", "int64[2]x"],
)
def test_a_type_that_cannot_be_is_refused(write, kind):
    with pytest.raises(ValueError, match="tfrecord: 'x'"):
        fl.tfrecord(write(numbered(1)), features={"x": kind})


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (example(x=[1], name=[b"n"], more=[2]), "it has 'more', unlike the first samples"),
        (example(x=[1]), "it lacks 'name'"),
    ],
)
def test_a_later_feature_is_never_dropped_in_silence(write, later, words):
    data = fl.tfrecord([write(numbered(2)), write([later], "b.tfrecord")])
    with pytest.raises(fl.SampleError, match=words):
        column(data, "x")
    assert column(data.keep("x"), "x") == [0, 1, 1]


def test_a_later_length_names_the_remedy(write):
    data = fl.tfrecord([write(numbered(2)), write([example(x=[1, 2])], "b.tfrecord")])
    with pytest.raises(fl.SampleError, match="b.tfrecord.*first records have int64; .*features="):
        data[2]


def test_lists_may_be_unpacked_in_parts_or_repeated(write):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def entry(name, feature):
        return field(1, field(2, feature) + field(1, name))

    integers = field(3, b"\x08\x05\x08" + b"\xff" * 9 + b"\x01") + field(3, field(1, b"\x80\x01"))
    floats = field(3, b"\x08\x01") + field(2, b"\x0d" + struct.pack("<f", 1.5) + b"\x10\x00")
    record = field(1, entry(b"f", b"") + entry(b"i", integers)) + field(1, entry(b"f", floats))
    assert own_lists(record) == {"i": [5, -1, 128], "f": [1.5]}
    assert as_lists(fl.tfrecord(write([record]))[0]) == own_lists(record)


def test_raw_records_and_the_one_that_starts_like_gzip(write):
    records = [b"\x08" * 35_615, b"", b"abc"]
    path = write(records)
    assert path.read_bytes()[:2] == b"\x1f\x8b"
    for stream in (False, True):
        assert column(fl.tfrecord(path, raw=True, stream=stream), "record") == records


def test_gzip_makes_a_stream_of_the_same_records(write):
    data = fl.tfrecord(write(numbered(200), "no-suffix", gzip.compress))
    assert column(data, "x") == list(range(200))
    with pytest.raises(ValueError, match="a stream has no rows to keep"):
        data.cache()


def test_images_decode_shuffle_and_cache(write):
    images = [noise(8, 8, i) for i in range(6)]
    path = write(example(**{"image/encoded": [encoded(image, "PNG")]}) for image in images)
    data = fl.tfrecord(path).map(ops.decode_image(field="image/encoded")).cache().shuffle()
    for _ in range(2):
        batch = fl.Loader(data.batch(6)).peek()
        np.testing.assert_array_equal(batch["image"], np.stack(images)[batch["__id__"]])


def test_every_flipped_byte_is_found(write):
    whole = write(numbered(3)).read_bytes()
    size = len(whole) // 3
    for at in range(size, 2 * size):
        path = write([], f"{at}.tfrecord")
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        words = f"{at}.tfrecord.*record 1, at byte {size}: .*checksum"
        with pytest.raises((ValueError, fl.SampleError), match=words):
            list(fl.tfrecord(path))
    assert column(fl.tfrecord(path), "x", on_error="skip") == [0, 2]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_cut_file_is_an_error_and_never_a_short_epoch(write, compress):
    path = write(numbered(2), compress=compress)
    size = path.stat().st_size
    for kept in range(size - 1, size // 2, -3):
        os.truncate(path, kept)
        with pytest.raises(ValueError, match=r"a.tfrecord: .*at byte \d+: .*cut short"):
            column(fl.tfrecord(path), "x")


def test_other_content_says_what_it_is(write):
    sequence = example_pb2.SequenceExample()
    sequence.feature_lists.feature_list["x"].feature.add().int64_list.value.append(1)
    for records, compress, words in [
        ([sequence.SerializeToString(deterministic=True)], bytes, "tf.SequenceExample.*raw=True"),
        ([b"\xff\xff"], bytes, "not a tf.Example; raw=True"),
        ([example(x=[1]), example(x=[b"1"])], bytes, "'x' has different types"),
        ([example(__id__=[1])], bytes, "'__id__' cannot be a field"),
        (numbered(9), zlib.compress, "ZLIB"),
        ([], lambda _: b"path,label\n" * 9, "is this a TFRecord file"),
    ]:
        with pytest.raises(ValueError, match=f"a.tfrecord: .*{words}"):
            fl.tfrecord(write(records, compress=compress))


def test_the_fingerprint_never_changes(write):
    assert (
        fl._core.fingerprint(fl.tfrecord(write([b"a", b"bc"]), raw=True)._handle)
        == 14274440762155472694
    )


@pytest.mark.parametrize("name", ["mnist.*", "cifar10/*.tfrecord", "taxi/tfrecord/*"])
def test_real_files(real_data, name):
    for path in (real_data / "formats/tfrecord").glob(name):
        compression = "gzip" if path.suffix == ".gz" else None
        expected = [bytes(x) for x in tfrecord_iterator(str(path), compression_type=compression)]
        assert column(fl.tfrecord(path, raw=True), "record") == expected
        samples = [
            dict(zip(batch, values, strict=True))
            for batch in fl.Loader(fl.tfrecord(path).batch(100))
            for values in zip(*batch.values(), strict=True)
        ]
        assert list(map(as_lists, samples)) == list(map(own_lists, expected))
