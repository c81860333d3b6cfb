"""Token files as windows and as documents, and their packing."""

import json
import os
import pickle
import struct
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from token_files import CODES, column, index_bytes, write_indexed

import feedline as fl
from feedline import _core, ops


def epoch(data, field="input_ids", **options):
    return [
        row for batch in fl.Loader(data, **{"seed": 0} | options) for row in batch[field].tolist()
    ]


@pytest.mark.parametrize("dtype", CODES)
def test_every_format_gives_the_same_windows(tmp_path, dtype):
    limits = np.iinfo(dtype)
    tokens = np.random.default_rng(0).integers(limits.min, min(limits.max, 2**62), 1000, dtype)
    for name in ("raw", "megatron", "fairseq"):
        tokens.tofile(tmp_path / f"{name}.bin")
    (tmp_path / "megatron.idx").write_bytes(index_bytes([400, 600], dtype))
    (tmp_path / "fairseq.idx").write_bytes(index_bytes([400, 600], dtype, fairseq=True))
    np.save(tmp_path / "flat.npy", tokens)
    np.save(tmp_path / "rows.npy", tokens.reshape(10, 100))
    names = ["megatron", "megatron.idx", "megatron.*", "fairseq.bin", "flat.npy", "rows.npy"]
    found = [fl.tokens(tmp_path / name, 37) for name in names]
    for data in [*found, fl.tokens(tmp_path / "raw.bin", 37, dtype=dtype)]:
        assert column(data) == tokens[:999].reshape(-1, 37).tolist()
        assert data[0]["input_ids"].dtype == np.int64
    assert column(fl.tokens(tmp_path / "rows.npy")) == tokens.reshape(10, 100).tolist()


@settings(max_examples=30)
@given(
    st.lists(st.integers(10, 40), min_size=1, max_size=3),
    st.integers(1, 9),
    st.none() | st.integers(1, 12),
    st.booleans(),
)
def test_windows_stay_in_their_file_and_the_rest_is_counted(
    tmp_path, sizes, length, stride, targets
):
    files = [np.arange(size) + 100 * number for number, size in enumerate(sizes)]
    paths = [tmp_path / f"{number}.npy" for number in range(len(files))]
    for path, tokens in zip(paths, files, strict=True):
        np.save(path, tokens)
    data = fl.tokens(paths, length, stride=stride, targets=targets)
    span = length + targets
    spans = [
        tokens[start : start + span].tolist()
        for tokens in files
        for start in range(0, len(tokens) - span + 1, stride or length)
    ]
    assert column(data) == [each[:length] for each in spans]
    if targets:
        assert column(data, "targets") == [each[1:] for each in spans]
    assert f"({sum(sizes) - len(np.unique(spans))} tokens left over)" in data.explain()


def test_mapped_and_read_windows_are_the_same(tmp_path):
    tokens = np.arange(60000, dtype=np.uint16)
    with open(tmp_path / "a.bin", "wb") as file:
        file.write(tokens.tobytes())
        file.flush()
        os.fsync(file.fileno())
        data = fl.tokens(tmp_path / "a.bin", 20, dtype="uint16").shuffle().batch(64)
        for threads in (2, 0, 2):
            assert sorted(epoch(data, threads=threads)) == tokens.reshape(-1, 20).tolist()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def test_a_header_of_llm_c_is_no_tokens(tmp_path):
    content = struct.pack("<3i", 20240520, 1, 8).ljust(1024, b"\0") + bytes(
        np.arange(8, dtype="u2")
    )
    (tmp_path / "a.bin").write_bytes(content)
    assert column(fl.tokens(tmp_path / "a.bin", 4, dtype="uint16")) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    (tmp_path / "b.bin").write_bytes(content[:-2])
    with pytest.raises(ValueError, match=r"b\.bin: its header promises 8 tokens"):
        fl.tokens(tmp_path / "b.bin", 4)


def test_documents_are_the_sequences_between_marks(tmp_path):
    a, b, c, d = write_indexed(tmp_path / "a", [2, 3, 0, 4], marks=[0, 2, 2, 4])
    assert column(fl.tokens(tmp_path / "a")) == [a + b, [], c + d]
    cut = fl.tokens(tmp_path / "a", max_length=4)
    assert column(cut) == [(a + b)[:4], [], d]
    assert "1 documents cut" in cut.explain()
    assert len(cut.filter_length(4, 4)) == 2
    for options in ({"marks": [0]}, {"fairseq": True}):
        write_indexed(tmp_path / "b", [2, 3, 0, 4], **options)
        (batch,) = fl.Loader(fl.tokens(tmp_path / "b").batch(4))
        assert [each.tolist() for each in batch["input_ids"]] == [a, b, c, d]


def test_offsets_pass_four_gibibytes(tmp_path):
    (tmp_path / "a.idx").write_bytes(index_bytes([2**30, 2**30, 3], "i4"))
    with open(tmp_path / "a.bin", "wb") as file:
        file.seek(2**33)
        file.write(bytes(np.array([7, 8, 9], "i4")))
    assert fl.tokens(tmp_path / "a")[2]["input_ids"].tolist() == [7, 8, 9]
    assert fl.tokens(tmp_path / "a", 2)[-1]["input_ids"].tolist() == [7, 8]


def patched(offset, form, value):
    size = struct.calcsize(form)
    return lambda data: data[:offset] + struct.pack(form, value) + data[offset + size :]


@pytest.mark.parametrize(
    ("ending", "change", "words"),
    [
        ("bin", lambda data: data[:-10], "sequence 1 ends at byte 10, but the .bin file has 8"),
        ("bin", lambda data: data + b"xx", "3 sequences end at byte 18, but the .bin file has 20"),
        ("idx", lambda data: data[:-8], "cut short"),
        ("idx", lambda _: b"", "ends inside its header"),
        ("idx", lambda data: b"TNTIDX\0\0" + data, "dataset-impl mmap"),
        ("idx", patched(9, "<Q", 2), "version 2"),
        ("idx", patched(17, "B", 6), "floats"),
        ("idx", patched(17, "B", 4), "sequence 1 starts at byte 4"),
        ("idx", patched(38, "<i", -3), "sequence 1 has the length -3"),
        ("idx", patched(78, "<q", 9), "document 1 starts at sequence 9"),
        ("idx", patched(94, "<q", 2), "document 2, the last, ends at sequence 2 of 3"),
    ],
)
def test_an_index_that_disagrees_names_the_file_and_the_place(tmp_path, ending, change, words):
    write_indexed(tmp_path / "a", [2, 3, 4])
    path = tmp_path / f"a.{ending}"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"a\.idx: .*{words}"):
        fl.tokens(tmp_path / "a", 2)


def test_wrong_files_and_arguments_are_refused(tmp_path):
    write_indexed(tmp_path / "a", [2, 3, 4])
    (tmp_path / "raw.bin").write_bytes(bytes(6))
    (tmp_path / "raw.bin.gz").write_bytes(bytes(6))
    np.save(tmp_path / "floats.npy", np.zeros(4))
    for name, options, words in [
        ("raw.bin", {"length": 2}, r"raw\.bin: .*give dtype"),
        ("raw.bin", {"length": 1, "dtype": "i4"}, "no whole number of int32"),
        ("raw.bin", {"dtype": "u2"}, "no index of documents"),
        ("raw.bin", {"length": 1, "dtype": ">u2"}, "little-endian"),
        ("raw.bin.gz", {"length": 1, "dtype": "u2"}, "unpack"),
        ("floats.npy", {"length": 2}, "tokens are integers"),
        ("a", {"length": 2, "dtype": "i4"}, "its tokens are uint16, but dtype is int32"),
        ("a", {"length": 10}, "has 9 tokens, and no file has the 10"),
        ("a", {"length": 0}, "at least 1"),
        ("a", {"targets": True}, "for windows"),
    ]:
        with pytest.raises(ValueError, match=words):
            fl.tokens(tmp_path / name, **options)
    with pytest.raises(FileNotFoundError, match="absent"):
        fl.tokens(tmp_path / "absent", 2)
    with pytest.warns(UserWarning, match=r"raw\.bin, are shorter than one window"):
        assert len(fl.tokens([tmp_path / "a", tmp_path / "raw.bin"], 4, dtype="u2")) == 2


def test_megatrons_own_files(real_data):
    paths = sorted((real_data / "formats/megatron").glob("*.idx"))
    assert paths
    for path in paths:
        index = path.read_bytes()
        lengths = np.frombuffer(index, "<i4", struct.unpack_from("<Q", index, 18)[0], 34)
        tokens = np.fromfile(path.with_suffix(".bin"), {4: "i4", 8: "u2"}[index[17]])
        documents = [row["input_ids"] for row in fl.tokens(path)]
        assert list(map(len, documents)) == lengths.tolist()
        np.testing.assert_array_equal(np.concatenate(documents), tokens)


def test_remote_files_are_the_same_dataset(tmp_path, bucket):
    for number in range(2):
        write_indexed(tmp_path / f"part{number}", [5, 30, 0, 7], first=100 * number)
    np.save(tmp_path / "more.npy", np.arange(40).reshape(4, 10))
    uri = bucket.put_folder(tmp_path, "tokens")
    for make in (lambda paths: fl.tokens(paths, 8), lambda paths: fl.tokens(paths).pack(16)):
        local, remote = (
            make([f"{root}/part{{0..1}}", f"{root}/*.npy"]).shuffle().batch(3)
            for root in (tmp_path, uri)
        )
        assert epoch(remote) == epoch(local)
        assert fl.Loader(remote, seed=0).state_dict() == fl.Loader(local, seed=0).state_dict()


def unpacked(data):
    """The pieces of each row, whose positions and padding are checked on the way."""
    rows = []
    for row in data:
        ids, segments, positions = row["input_ids"], row["segment_ids"], row["position_ids"]
        sizes = np.bincount(segments)[1:]
        gap = [0] * (len(ids) - sizes.sum())
        assert segments.tolist() == [*np.repeat(np.arange(len(sizes)) + 1, sizes), *gap]
        assert positions.tolist() == [*(place for size in sizes for place in range(size)), *gap]
        assert (ids[segments == 0] == -1).all()
        rows.append([ids[segments == number + 1].tolist() for number in range(len(sizes))])
    return rows


@settings(max_examples=30)
@given(st.lists(st.integers(0, 200), min_size=1, max_size=30), st.integers(4, 130))
def test_packing_keeps_every_token_and_splits_only_long_documents(tmp_path, lengths, length):
    documents = write_indexed(tmp_path / "a", lengths)
    rows = unpacked(fl.tokens(tmp_path / "a").pack(length, pad_value=-1))
    pieces = [each[at : at + length] for each in documents for at in range(0, len(each), length)]
    assert sorted(piece for row in rows for piece in row) == pieces
    rooms = []
    for size in sorted(map(len, pieces), reverse=True):
        room = min((room for room in rooms if room >= size), default=length)
        if room < length:
            rooms.remove(room)
        rooms.append(room - size)
    assert sorted(length - sum(map(len, row)) for row in rows) == sorted(rooms)


def test_packing_follows_the_choice_of_rows(tmp_path):
    first = write_indexed(tmp_path / "a", [3, 9, 1, 4])
    second = write_indexed(tmp_path / "b", [2, 5], "i4", first=70000)
    parts = fl.tokens(tmp_path / "a").filter_length(2), fl.tokens(tmp_path / "b")
    data = fl.concat(parts[0].select([2, 0]), parts[1]).pack(7, pad_value=-1)
    assert unpacked(data) == [[first[3], first[0]], second]
    assert "dropped 1 rows" in parts[0].pack(7).explain()
    assert column(pickle.loads(pickle.dumps(data))) == column(data)
    assert list(parts[1].rename(input_ids="x").pack(7)[0])[:2] == ["x", "segment_ids"]
    for refused in (
        parts[1].map(ops.truncate(2)),
        parts[1].map(dict),
        fl.tokens(tmp_path / "a", 2),
    ):
        with pytest.raises(ValueError, match="must come straight from"):
            refused.pack(7)
    with pytest.raises(ValueError, match="has an order"):
        parts[1].weighted([1, 2]).pack(7)


def test_packed_rows_give_equal_steps_and_resume(tmp_path):
    write_indexed(tmp_path / "a", np.random.default_rng(0).geometric(1 / 40, 500))
    documents = fl.tokens(tmp_path / "a")
    data = documents.shuffle().pack(128).batch(4)
    whole = epoch(data)
    assert whole == epoch(documents.pack(128).shuffle().batch(4), threads=0)
    assert np.mean(np.array(whole) == 0) < 0.01
    assert len({len(list(fl.Loader(data, rank=rank, world_size=3))) for rank in range(3)}) == 1
    first, second = fl.Loader(data, seed=0), fl.Loader(data, threads=3)
    head = [row for batch in islice(first, 7) for row in batch["input_ids"].tolist()]
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert head + [row for batch in second for row in batch["input_ids"].tolist()] == whole
    with pytest.raises(ValueError, match="dataset"):
        fl.Loader(documents.pack(127).shuffle().batch(4)).load_state_dict(first.state_dict())


def test_what_saved_states_depend_on_never_changes(tmp_path):
    write_indexed(tmp_path / "a", [3, 10, 2, 2, 5, 1, 3, 6])
    documents = fl.tokens(tmp_path / "a")
    packed = documents.pack(8, pad_value=-1)
    assert [[piece[0] for piece in row] for row in unpacked(packed)] == [
        [1, 18],
        [4],
        [12, 27],
        [14, 16, 23, 24],
    ]
    found = [
        _core.fingerprint(data._handle)
        for data in (fl.tokens(tmp_path / "a", 4), documents, packed)
    ]
    assert found == [16657155962395160352, 15252593105849838229, 2031625233586071825]
    write_indexed(tmp_path / "b", [3, 10, 2, 2, 5, 1, 3, 6], first=2)
    assert _core.fingerprint(fl.tokens(tmp_path / "b", 4)._handle) != found[0]
