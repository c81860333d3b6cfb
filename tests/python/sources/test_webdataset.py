"""Tar shards: what their members mean, and what damage does."""

import gzip
import io
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tars import classes, is_stream, numbered, tar_bytes, write_shards

import feedline as fl
from feedline import ops

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
either_way = pytest.mark.parametrize("stream", [False, True], ids=["table", "stream"])


@pytest.fixture
def shard(tmp_path):
    """Writes bytes or members to a new file."""

    def write(content, **options):
        path = tmp_path / f"shard{len(list(tmp_path.iterdir()))}.tar"
        path.write_bytes(content if isinstance(content, bytes) else tar_bytes(content, **options))
        return path

    return write


def samples(path, **options):
    with fl.Loader(fl.webdataset(path, **options).batch(1), threads=0) as loader:
        return [
            {name: value[0] for name, value in batch.items() if name not in ("__id__", "__valid__")}
            for batch in loader
        ]


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def special(name, kind, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def with_size_field(archive, field):
    """The first header with another size, and the right checksum."""
    header = bytearray(archive[:512])
    header[124:136], header[148:156] = field, b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    return bytes(header) + archive[512:]


@either_way
def test_members_are_decoded_by_extension(shard, stream):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    members = [
        ("a.b/x.CLS", b"\xef\xbb\xbf -7\r\n"),
        ("a.b/x.txt", "größe\n".encode()),
        ("a.b/x.meta.json", b'{"tags": [1, null]}'),
        ("a.b/x.npy", npy(array)),
        ("a.b/x.long.txt.gz", gzip.compress(b"one ") + gzip.compress(b"two")),
        ("a.b/x.seg.PNG", b"\0\1"),
        ("a.b/x.empty", b""),
    ]
    [sample] = samples(shard(members), stream=stream)
    np.testing.assert_array_equal(sample.pop("npy"), array, strict=True)
    assert sample == {
        "__key__": "a.b/x",
        "cls": -7,
        "txt": "größe\n",
        "meta.json": {"tags": [1, None]},
        "long.txt.gz": "one two",
        "seg.png": b"\0\1",
        "empty": b"",
    }
    [raw] = samples(shard(members), stream=stream, decode=False)
    assert list(raw.values())[1:] == [data for _, data in members]


@either_way
def test_what_is_no_sample_does_not_part_one(shard, stream):
    between = [
        special("d", tarfile.DIRTYPE),
        special("d/latest", tarfile.SYMTYPE, "t" * 300),
        special("d/copy", tarfile.LNKTYPE, "d/0.bin"),
        special("d/8.bin", tarfile.FIFOTYPE),
        ("d/._0.cls", b"resource fork"),
        ("__MACOSX/d/0.cls", b"x"),
        ("d/.DS_Store", b"x"),
        ("LICENSE", b"x" * 600),
        ("__meta__/a.json", b"{}"),
    ]
    members = [*between, ("d/0.bin", b"a"), *between, ("d/0.cls", b"1"), *between]
    found = samples(shard(members, format=tarfile.GNU_FORMAT), stream=stream)
    assert found == [{"__key__": "d/0", "bin": b"a", "cls": 1}]


@settings(max_examples=40)
@given(
    keys=st.lists(
        st.lists(st.text("ab é", min_size=1, max_size=70), min_size=1, max_size=4).map("/".join),
        min_size=1,
        max_size=5,
        unique=True,
    ),
    size=st.integers(0, 1100),
    format=st.sampled_from(FORMATS[1:]),
)
def test_long_names_and_any_size(shard, keys, size, format):
    members = [(f"{key}.{field}", b"x" * size) for key in keys for field in ("a", "b")]
    expected = [{"__key__": key, "a": b"x" * size, "b": b"x" * size} for key in keys]
    assert samples(shard(members, format=format)) == expected


def test_a_ustar_name_has_two_parts(shard):
    key = "p" * 150 + "/" + "n" * 90
    assert samples(shard([(f"{key}.bin", b"1")])) == [{"__key__": key, "bin": b"1"}]


def test_sizes_in_base_256_and_in_pax_headers(shard):
    binary = with_size_field(tar_bytes([("0.bin", b"abc")]), b"\x80" + (3).to_bytes(11))
    assert samples(shard(binary))[0]["bin"] == b"abc"
    info = tarfile.TarInfo("0.bin")
    info.pax_headers = {"size": "3"}
    headers = tarfile.TarInfo.create_pax_global_header({"comment": "x"})
    headers += info.tobuf(tarfile.PAX_FORMAT)
    assert samples(shard(headers + b"abc".ljust(2048, b"\0")))[0]["bin"] == b"abc"


@pytest.mark.parametrize("format", ["v7", "oldgnu", "gnu", "ustar", "posix"])
def test_what_gnu_tar_writes(tmp_path, format):
    (tmp_path / "in").mkdir()
    for name, data in numbered(range(5)):
        (tmp_path / "in" / name).write_bytes(data)
    command = ["tar", f"--format={format}", "--sort=name", "-cf", "../a.tar", "."]
    subprocess.run(command, cwd=tmp_path / "in", check=True)
    assert classes(fl.webdataset(tmp_path / "a.tar")) == [0, 1, 2, 3, 4]


def test_a_file_past_4_gib(tmp_path):
    info = tarfile.TarInfo("skipped")
    info.size = 9 << 30
    with open(tmp_path / "a.tar", "wb") as file:
        file.write(tar_bytes(numbered(range(70))).rstrip(b"\0"))
        file.seek(-file.tell() % 512, 1)
        file.write(info.tobuf(tarfile.GNU_FORMAT))
        file.seek(info.size, 1)
        file.write(tar_bytes(numbered([70, 71])))
    assert classes(fl.webdataset(tmp_path / "a.tar")) == list(range(72))


@either_way
def test_half_samples_are_refused(shard, stream):
    path = shard([("0.jpg", b"a"), ("1.jpg", b"b"), ("0.cls", b"0"), ("1.cls", b"1")])
    with pytest.raises(ValueError, match=r"shard0.tar: record 2, at byte 2048: .*--sort=name"):
        fl.webdataset(path, stream=stream)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_stream_gives_no_half_sample_before_its_error(shard, compress):
    members = sorted(numbered(range(100)), key=lambda member: member[0][-3:])
    with pytest.raises(ValueError, match=r"shard0.tar: record 100, .*--sort=name"):
        fl.webdataset(shard(compress(tar_bytes(members))), stream=True)
    assert len(samples(shard(compress(tar_bytes(members[:100]))), stream=True)) == 100


def test_whole_samples_may_share_a_key(shard):
    assert classes(fl.webdataset(shard(numbered([1, 2, 1])))) == [1, 2, 1]


@either_way
def test_a_cut_anywhere_is_an_error(shard, stream):
    whole = tar_bytes(numbered(range(68)), tarfile.PAX_FORMAT)
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    for size in [0, 100, 512, *range(end - 4096, end + 512, 256)]:
        path = shard(whole[:size])
        with pytest.raises((ValueError, fl.SampleError), match=rf"{path.name}: .*at byte \d+"):
            classes(fl.webdataset(path, stream=stream))


@either_way
@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda tar: tar[:1540] + b"x" + tar[1541:], "the header at byte 1536 is damaged"),
        (lambda tar: tar[:1536] + bytes(1024) + tar[2560:], "at byte 1536, and more follows"),
        (lambda tar: tar + tar, "joined with cat"),
        (lambda tar: tar[:1536] + bytes(17 << 20), "is the download complete"),
        (lambda tar: with_size_field(tar, b"\xff" * 12), "not a tar file"),
        (lambda tar: with_size_field(tar, b"7" * 12), "the limit is"),
        (lambda tar: b"<html>" * 200, "not a tar file"),
        (lambda tar: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda tar: b"\xfd7zXZ\0" + tar, "an xz file"),
        (lambda tar: bytes(10240), "no webdataset records"),
    ],
)
def test_damage_is_named(shard, stream, harm, words):
    with pytest.raises(ValueError, match=rf"shard0\.tar.*{words}"):
        fl.webdataset(shard(harm(tar_bytes(numbered(range(4))))), stream=stream)


def in_pieces(compress):
    return lambda data: b"".join(compress(data[i : i + 3000]) for i in range(0, len(data), 3000))


ZSTD = zstandard.ZstdCompressor(write_checksum=True).compress


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        in_pieces(gzip.compress),
        lambda data: gzip.compress(data) + bytes(999),
        ZSTD,
        in_pieces(ZSTD),
        lambda data: b"\x50\x2a\x4d\x18\1\0\0\0x" + ZSTD(data),
    ],
)
def test_compressed_shards_are_a_stream(tmp_path, compress):
    data = fl.webdataset(write_shards(tmp_path, [90, 0, 7], compress=compress), interleave=1)
    assert is_stream(data)
    assert classes(data) == list(range(97))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("compress", [gzip.compress, ZSTD])
@pytest.mark.parametrize(
    "harm", [lambda b: b[:-1], lambda b: b[:-99], lambda b: b[:-2] + b"xx", lambda b: b + b"junk"]
)
def test_damaged_compression_is_never_a_short_epoch(tmp_path, compress, harm, on_error):
    write_shards(tmp_path, [20, 20], compress=compress)
    (tmp_path / "s-001.tar").write_bytes(harm((tmp_path / "s-001.tar").read_bytes()))
    with pytest.raises((ValueError, fl.SampleError), match=r"s-001\.tar: .*byte \d+"):
        classes(fl.webdataset(tmp_path), on_error=on_error)


@either_way
@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([("x.bin", b"")], "lacks 'cls'"),
        ([("x.bin", b""), ("x.cls", b"cat")], "x.cls: it is not an integer"),
        ([("x.bin", b""), ("x.cls", b"9" * 19)], "x.cls: it is not an integer"),
        ([("x.cls", b"1"), ("x.CLS", b"1")], "has this field twice"),
        ([("x.txt", b"\xff")], "x.txt: it is not UTF-8"),
        ([("x.json", b"{")], "x.json: "),
        ([("x.npy", npy(np.zeros(9))[:-1])], "x.npy: "),
        ([("x.gz", gzip.compress(b"abc")[:-1])], "x.gz: .*cut short"),
        ([("x.__id__", b"")], "'__id__' itself"),
        ([("README.md", b"hello")], "lacks 'bin'"),
    ],
)
def test_a_bad_sample_follows_on_error(shard, stream, members, words):
    data = fl.webdataset(shard([*members, *numbered(range(40))]), stream=stream)
    with pytest.raises(fl.SampleError, match=words) as caught:
        classes(data)
    assert caught.value.key.endswith("shard0.tar:" + members[0][0].split(".")[0])
    assert classes(data, on_error="skip") == list(range(40))


def test_images_of_two_extensions_and_arrays_of_two_lengths(shard):
    members = []
    for number, (extension, format) in enumerate([("jpg", "JPEG"), ("png", "PNG")] * 2):
        file = io.BytesIO()
        Image.new("L", (8, 8), 50 * number).save(file, format)
        members += [(f"{number}.{extension}", file.getvalue())]
        members += [(f"{number}.npy", npy(np.arange(number)))]
    data = fl.webdataset(shard(members)).map(ops.decode_image(field=("jpg", "png")))
    [batch] = fl.Loader(data.batch(4))
    assert batch["image"][:, 0, 0, 0].tolist() == [0, 50, 100, 150]
    assert [array.tolist() for array in batch["npy"]] == [[], [0], [0, 1], [0, 1, 2]]


@pytest.mark.parametrize(
    "name", ["compressed.tar", "mpdata.tar", "sample.tgz", "tendata.tar", "testgz.tar"]
)
def test_the_same_records_as_the_webdataset_package(real_data, tmp_path, name):
    import webdataset

    path = shutil.copy(real_data / "formats" / "webdataset" / name, tmp_path)
    theirs = webdataset.WebDataset(str(path), shardshuffle=False)
    for decode in (False, True):
        if decode:
            theirs = theirs.decode(only=["cls", "txt.gz"])
        expected = [
            {
                key: value
                for key, value in sample.items()
                if key not in ("__url__", "__local_path__")
            }
            for sample in theirs
        ]
        assert expected
        assert samples(path, decode=decode) == expected
        assert samples(path, decode=decode, stream=True) == expected
