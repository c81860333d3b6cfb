"""lmdb(), against the lmdb package and protobuf."""

import os
import pickle
import random

import lmdb
import numpy as np
import pytest
from pipelines import MEAN, STD, encoded, noise, run_program
from record_files import Datum, datum_class, of_pixels, write_datums
from record_files import write_lmdb as write

import feedline as fl
from feedline import ops


def own_records(path):
    with lmdb.open(str(path), readonly=True, lock=False) as opened, opened.begin() as transaction:
        return list(transaction.cursor())


def records(data):
    with fl.Loader(data.batch(500), threads=2) as loader:
        return [pair for batch in loader for pair in zip(batch["key"], batch["value"], strict=True)]


def random_records(seed, count):
    draw = random.Random(seed)
    sizes = [0, 1, 30, 30, 30, 700, 2020, 2040, 4080, 4081, 9000]
    return {
        draw.randbytes(draw.choice([2, 9, 300])): draw.randbytes(draw.choice(sizes))
        for _ in range(count)
    }


@pytest.mark.parametrize("version", [0, 1])
def test_raw_records_are_the_lmdb_packages_after_every_transaction(tmp_path, version):
    first = random_records(0, 1500)
    for change in (first, random_records(1, 200), dict.fromkeys(list(first)[::3])):
        write(tmp_path, change, lib_version=version)
        assert records(fl.lmdb(tmp_path)) == own_records(tmp_path)
    assert (tmp_path / "data.mdb").read_bytes().index(b"\xde\xc0\xef\xbe") == [16, 24][version]
    write(tmp_path, {b"odd": b"named"}, b"other", lib_version=version)
    assert records(fl.lmdb(tmp_path, database="other")) == [(b"odd", b"named")]


def test_a_large_index_is_cached_until_the_database_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    path = write(tmp_path / "db", {b"%05d" % i: b"a%d" % i for i in range(5000)})
    fl.lmdb(path)
    assert len(list(tmp_path.glob("cache/lmdb-indexes-v1/*"))) == 1
    assert records(fl.lmdb(path)) == own_records(path)
    write(path, {b"00007": b"bb"})
    assert fl.lmdb(path)[7]["value"] == b"bb"


def test_it_takes_a_folder_or_a_file_and_writes_nothing(tmp_path):
    folder = write(tmp_path / "db", {b"k": b"v"}, lock=False)
    single = write(tmp_path / "one.lmdb", {b"k": b"v"}, lock=False, subdir=False)
    folder.chmod(0o555)
    for data in [fl.lmdb(path) for path in (folder, folder, folder / "data.mdb", single)]:
        assert records(data) == [(b"k", b"v")]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data.mdb", "db", "one.lmdb"]


def test_a_pickle_holds_the_path_and_a_fork_reads_on(tmp_path):
    write(tmp_path, {b"%d" % i: bytes([i]) * 5000 for i in range(9)})
    pickled = pickle.dumps(fl.lmdb(tmp_path))
    assert len(pickled) < 1000
    program = """
        import os, pickle, sys
        data = pickle.loads(bytes.fromhex(sys.argv[1]))
        assert data[1]["value"][0] == 1
        if os.fork() == 0:
            os._exit(data[7]["value"][0])
        print(os.waitstatus_to_exitcode(os.wait()[1]), data[8]["value"][0])
    """
    assert run_program(program, pickled.hex()).split() == ["7", "8"]


def test_the_fingerprint_never_changes(tmp_path):
    data = fl.lmdb(write(tmp_path, {b"a": b"1", b"b": b"22"}))
    assert fl._core.fingerprint(data._handle) == 2497845082615233129


def test_named_databases(tmp_path):
    write(tmp_path, {b"k": b"train"}, b"train")
    write(tmp_path, {b"k": b"test"}, b"test")
    assert records(fl.lmdb(tmp_path, database="train")) == [(b"k", b"train")]
    with pytest.raises(ValueError, match="choose one of 'test', 'train'"):
        fl.lmdb(tmp_path)
    with pytest.raises(ValueError, match="no database 'val'; the file has 'test', 'train'"):
        fl.lmdb(tmp_path, database="val")
    with lmdb.open(str(tmp_path), max_dbs=4, sync=False) as environment:
        environment.open_db(b"many", dupsort=True)
    with pytest.raises(ValueError, match="several values a key"):
        fl.lmdb(tmp_path, database="many")


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pixels_come_interleaved_in_their_stored_order(tmp_path, channels):
    images = [noise(1 + i * 20, 1 + i * 7, i, channels) for i in range(4)]
    data = fl.lmdb(write_datums(tmp_path, [of_pixels(x, i - 1) for i, x in enumerate(images)]))
    for i, image in enumerate(images):
        expected = {"key": b"%08d" % i, "image": image, "label": i - 1, "__id__": i}
        np.testing.assert_equal(data[i], expected)


def test_pixels_go_straight_into_image_operations(tmp_path):
    images = np.stack([noise(20, 30, i) for i in range(5)])
    write_datums(tmp_path, map(of_pixels, images))
    steps = ops.random_crop(16), ops.normalize(MEAN, STD)
    for bgr_to_rgb, pixels in [(False, images), (True, images[..., ::-1])]:
        source = fl.lmdb(tmp_path, bgr_to_rgb=bgr_to_rgb).cache()
        batches = [
            fl.Loader(data.map(*steps).batch(5), seed=0).peek()["image"]
            for data in (source, source, fl.arrays(image=pixels))
        ]
        np.testing.assert_array_equal(batches[0], batches[2])
        np.testing.assert_array_equal(batches[1], batches[2])


@pytest.mark.parametrize("packed", [False, True])
def test_float_data(tmp_path, packed):
    values = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4)
    datum = datum_class(packed)(channels=2, height=3, width=4, float_data=values.ravel(), label=5)
    sample = fl.lmdb(write_datums(tmp_path, [datum]))[0]
    np.testing.assert_array_equal(sample["data"], values, strict=True)


def test_encoded_images(tmp_path):
    write_datums(tmp_path, [Datum(data=encoded(noise(9, 8), "PNG"), encoded=True, label=3)])
    sample = fl.lmdb(tmp_path).map(ops.decode_image())[0]
    np.testing.assert_equal((sample["image"], sample["label"]), (noise(9, 8), 3))
    assert fl.lmdb(tmp_path, format="raw")[0]["value"] == own_records(tmp_path)[0][1]
    with pytest.raises(ValueError, match="encoded images decode to RGB"):
        fl.lmdb(tmp_path, bgr_to_rgb=True)


def test_a_bad_datum_is_a_bad_sample_with_its_key(tmp_path):
    good = of_pixels(noise(2, 2))
    short = Datum(channels=3, height=2, width=2, data=b"abc")
    write_datums(tmp_path, [good, short, of_pixels(noise(2, 2, channels=1)), good])
    data = fl.lmdb(write(tmp_path, {b"z\xff": b"\xff"}))
    for row, words in [
        (1, "data.mdb, key 00000001.*3 values for 3 channels of 2 by 2"),
        (2, r"key 00000002.*where the first one holds uint8\[\?, \?, 3\]"),
        (4, r"key z\\xff.*not a Caffe Datum"),
    ]:
        with pytest.raises(fl.SampleError, match=words):
            data[row]
    assert list(fl.Loader(data.batch(5), on_error="skip").peek()["__id__"]) == [0, 3]


def test_files_that_are_no_use_say_why(tmp_path):
    with pytest.raises(FileNotFoundError, match="data.mdb"):
        fl.lmdb(tmp_path)
    with pytest.raises(ValueError, match="no records"):
        fl.lmdb(write(tmp_path, {}))
    with pytest.raises(ValueError, match="first record: .*not a Caffe Datum"):
        fl.lmdb(write(tmp_path, {b"k": b"\xff"}), format="datum")
    whole = (tmp_path / "data.mdb").read_bytes()
    for content, words in [
        (b"", "not an LMDB file"),
        (b"path,label\n" * 99, "not an LMDB file"),
        (whole[4:], "mdb_dump"),
    ]:
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(ValueError, match=f"other: .*{words}"):
            fl.lmdb(tmp_path / "other")


def test_a_file_cut_anywhere_is_an_error(tmp_path):
    path = write(tmp_path, random_records(2, 60)) / "data.mdb"
    for size in range(path.stat().st_size - 4096, 30, -1999):
        os.truncate(path, size)
        with pytest.raises(ValueError, match=r"data.mdb: .*cut short"):
            fl.lmdb(path)


def test_a_lost_page_never_shortens_the_data(tmp_path):
    path = write(tmp_path, {b"%04d" % i: b"v" * 300 for i in range(200)}) / "data.mdb"
    whole, page = path.read_bytes(), os.sysconf("SC_PAGE_SIZE")
    for start in range(page, len(whole), page):
        path.write_bytes(whole[:start] + bytes(page) + whole[start + page :])
        with pytest.raises(ValueError, match=f"damaged: page {start // page}, at byte {start}"):
            fl.lmdb(path)


def test_a_write_during_a_run_is_an_error(tmp_path):
    data = fl.lmdb(write(tmp_path, {b"a": b"old"}))
    write(tmp_path, {b"a": b"new" * 9000})
    with pytest.raises(OSError, match="changed"):
        data[0]


@pytest.mark.parametrize("name", ["train_lmdb", "test_lmdb"])
def test_real_databases(real_data, name):
    path = real_data / "formats/lmdb" / name
    expected = own_records(path)
    assert records(fl.lmdb(path, format="raw")) == expected
    for sample, (key, value) in zip(fl.lmdb(path), expected, strict=True):
        datum = Datum.FromString(value)
        assert (sample["key"], sample["label"]) == (key, datum.label)
        assert sample["image"].shape == (datum.height, datum.width, datum.channels)
        assert sample["image"].transpose(2, 0, 1).tobytes() == datum.data
