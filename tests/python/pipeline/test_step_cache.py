"""Dataset.cache(): the same batches, with the work done once."""

import gzip
import json
import os
import pickle
import shutil

import numpy as np
import pytest
from pipelines import MEAN, STD, contents, encoded, noise, numbers, run_program, write_folder
from tars import tar_bytes

import feedline as fl
from feedline import ops

ROWS = 14
stores = pytest.mark.parametrize("store", ["memory", "disk"])


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def root(tmp_path):
    return write_folder(tmp_path / "images", ROWS)


def resized(root, size=32):
    return fl.image_folder(root).map(ops.decode_image(), ops.resize((size, size)))


def augmented(data):
    steps = ops.random_resized_crop(24), ops.random_horizontal_flip(), ops.normalize(MEAN, STD)
    return data.shuffle().map(*steps)


def epochs(data, count=1, threads=0, **options):
    with fl.Loader(data.batch(4), seed=3, threads=threads, **options) as loader:
        return [contents(loader) for _ in range(count)]


def reads(data):
    """The samples of one epoch for which a file was read."""
    with fl.Loader(data.batch(4), threads=0) as loader:
        list(loader)
        return loader.stats()["stages"]["read"]["samples"]


def stored(cache_folder):
    return sorted(cache_folder.glob("steps-*/*"))


class Counted:
    def __init__(self, factor=2):
        self.calls = 0
        self.factor = factor

    def __call__(self, sample):
        self.calls += 1
        return sample | {"y": sample["x"] * self.factor}


@stores
@pytest.mark.parametrize("threads", [0, 3])
def test_batches_and_later_draws_do_not_change(root, store, threads):
    cached = augmented(resized(root).cache(store=store))
    assert epochs(cached, 3, threads) == epochs(augmented(resized(root)), 3)


def test_it_may_stand_anywhere_before_the_random_steps(root):
    steps = [ops.decode_image(), ops.resize(36), ops.center_crop(30), ops.normalize(MEAN, STD)]
    source = fl.image_folder(root).rename(label="y")
    expected = epochs(source.map(*steps), 2)
    for cut in range(len(steps) + 1):
        assert epochs(source.map(*steps[:cut]).cache().map(*steps[cut:]), 2) == expected
    twice = source.map(*steps[:2]).cache().map(*steps[2:]).cache(store="memory")
    assert epochs(twice, 2) == expected


@stores
def test_a_hit_reads_nothing(root, store):
    data = resized(root).cache(store=store)
    assert [reads(data), reads(data)] == [ROWS, 0]
    assert f"cache(store={store})" in data.explain()


def test_another_process_finds_the_results(root):
    data = resized(root).cache()
    assert reads(data) == ROWS
    program = """
        import pickle, sys, feedline as fl
        loader = fl.Loader(pickle.loads(bytes.fromhex(sys.argv[1])).batch(4), threads=0)
        print(len(list(loader)), loader.stats()["stages"]["read"]["samples"])
    """
    assert run_program(program, pickle.dumps(data).hex()).split() == ["4", "0"]


def test_ranks_share_what_each_has_made(root):
    for rank in range(2):
        epochs(resized(root).cache(), rank=rank, world_size=2)
    assert reads(resized(root).cache()) == 0


def test_other_steps_or_other_numbers_have_other_results(root):
    reads(resized(root).cache())
    assert epochs(resized(root, 33).cache()) == epochs(resized(root, 33))
    values = np.arange(100_000)
    for _ in range(2):
        values[12_345] += 1
        assert fl.arrays(x=values).cache()[12_345]["x"] == values[12_345]


@stores
def test_an_edited_file_never_gives_old_pixels(tmp_path, store):
    path = tmp_path / "images/a/0.png"
    path.parent.mkdir(parents=True)
    path.write_bytes(encoded(noise(8, 8), "PNG", compress_level=0))
    before = path.stat()
    data = fl.image_folder(tmp_path / "images").map(ops.decode_image()).cache(store=store)
    for seed in range(20):
        np.testing.assert_array_equal(data[0]["image"], noise(8, 8, seed))
        path.write_bytes(encoded(noise(8, 8, seed + 1), "PNG", compress_level=0))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size
    path.unlink()
    with pytest.raises(fl.SampleError, match="0.png"):
        data[0]


def test_a_file_that_changes_after_its_read_is_not_kept(root):
    path = min(root.glob("*/*"))
    edits = [b"new"]

    def edit(sample):
        if edits:
            path.write_bytes(edits.pop())
            numbers(1).cache()  # returns once the file's time stamp is in the past
        return sample

    data = fl.image_folder(root).map(edit).cache(key="1")
    assert data[0]["image"] != b"new"
    assert data[0]["image"] == b"new"


def test_a_new_file_leaves_the_other_results_valid(root):
    reads(resized(root).cache())
    (root / "class0/0.jpg").write_bytes(encoded(noise(50, 50)))
    assert reads(resized(root).cache()) == 1


@stores
def test_the_same_samples_fail_and_keep_their_names(tmp_path, store):
    root = write_folder(tmp_path / "images", ROWS, corrupt={2, 9})
    data = resized(root).cache(store=store)
    assert epochs(data, 2, on_error="replace") == epochs(resized(root), 2, on_error="replace")
    with pytest.raises(fl.SampleError, match="0003.jpg"):
        data.map(lambda sample: 1 / 0)[3]


@stores
def test_under_concat_and_select(root, store):
    def build(keep):
        first, second = resized(root).select([5, 1, 8]), resized(root).map(ops.center_crop(32))
        inner = fl.concat(keep(first), keep(second), keep(first))
        return augmented(keep(inner.select(range(1, 19))))

    cached = build(lambda data: data.cache(store=store))
    assert epochs(cached, 2) == epochs(build(lambda data: data), 2)
    assert reads(cached) == 0


def test_functions_stay_in_memory_unless_they_have_a_key(cache_folder):
    function = Counted()
    assert epochs(numbers(9).map(function).cache(), 3) == epochs(numbers(9).map(Counted()), 3)
    assert (function.calls, stored(cache_folder)) == (9, [])
    with pytest.raises(ValueError, match="whether Counted has changed. Give a key"):
        numbers(9).map(function).cache(store="disk")
    for key, calls in [("a", 9), ("a", 0), ("b", 9)]:
        function = Counted()
        epochs(numbers(9).map(function).cache(key=key))
        assert function.calls == calls


def test_a_new_key_reaches_the_caches_that_follow():
    def made(factor):
        first = fl.arrays(x=np.arange(4)).map(Counted(factor)).cache(key=f"v{factor}")
        return first.map(dict).cache(key="copy")

    assert [made(factor)[3]["y"] for factor in (2, 5)] == [6, 15]


def test_other_options_of_a_source_have_other_results(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_bytes([("0.bin.gz", packed := gzip.compress(b"a"))]))
    for decode, expected in ((True, b"a"), (False, packed)):
        assert fl.webdataset(tmp_path / "a.tar", decode=decode).cache()[0]["bin.gz"] == expected
    np.array([1] * 300 + [40_000], "uint16").tofile(tmp_path / "a.bin")
    for dtype, expected in (("int16", -25_536), ("uint16", 40_000)):
        assert fl.tokens(tmp_path / "a.bin", 1, dtype=dtype).cache()[300]["input_ids"] == expected
    np.save(tmp_path / "a.npy", np.ones((1, 3), "uint16"))
    for value in (0, 9):
        data = fl.tokens(tmp_path / "a.npy").pack(4, pad_value=value).cache()
        assert {data[0]["input_ids"][3] for _ in range(3)} == {value}


@stores
def test_functions_of_one_name_or_of_the_id_are_not_confused(store):
    parts = [numbers(3).map(Counted(factor)) for factor in (2, 3)]
    data = fl.concat(parts).cache(store=store, key="k")
    assert [sample["y"] for sample in [*data, *data]] == [0, 2, 4, 0, 3, 6] * 2
    part = numbers(2).map(lambda s: {"y": s["__id__"]}).cache(store=store, key="k")
    assert [sample["y"] for sample in [*part, *fl.concat(part, part)]] == [0, 1, 0, 1, 2, 3]


@stores
def test_every_kind_of_value_comes_back(store):
    fields = {"text": "é", "none": b"", "object": {"a": [1]}, "empty": np.zeros((0, 4), np.float16)}
    fields["large"] = np.arange(350_000)  # in three pieces on disk
    calls = []
    data = numbers(1).map(lambda s: calls.append(1) or fields).cache(store=store, key="k")
    for _ in range(2):
        np.testing.assert_equal(data[0], fields | {"__id__": 0})
    assert len(calls) == 1


@stores
def test_a_full_store_keeps_what_it_has(root, cache_folder, store):
    data = resized(root).cache(store=store, limit="25kB")
    with pytest.warns(UserWarning, match="limit of 25000 bytes"):
        assert epochs(data, 2) == epochs(resized(root), 2)
    assert ROWS - 25_000 // (32 * 32 * 3) <= reads(data) == reads(data) <= ROWS - 6
    assert sum(path.stat().st_size for path in stored(cache_folder)) <= 25_000


@pytest.mark.parametrize("harm", ["flip", "cut", "empty", "delete"])
def test_damage_costs_speed_only(root, cache_folder, harm):
    data, expected = resized(root).cache(), epochs(resized(root))
    assert epochs(data) == expected
    (path,) = stored(cache_folder)
    if harm == "flip":
        content = np.fromfile(path, np.uint8)
        content[3000::5000] ^= 1
        content.tofile(path)
    elif harm == "delete":
        shutil.rmtree(cache_folder)
    else:
        os.truncate(path, 20_000 if harm == "cut" else 0)
    assert epochs(data) == epochs(resized(root).cache()) == expected
    assert reads(resized(root).cache()) == 0


def test_a_folder_that_cannot_be_written_costs_speed_only(root, cache_folder):
    source, expected = resized(root), epochs(resized(root))
    shutil.rmtree(cache_folder, ignore_errors=True)
    cache_folder.write_text("a file")
    with pytest.warns(UserWarning, match="cannot write to the cache folder"):
        assert epochs(source.cache(), 2)[:1] == expected


def test_what_cannot_be_kept_is_refused(root):
    decoded = fl.image_folder(root).map(ops.decode_image())
    scaled = fl.image_folder(root).map(ops.decode_image(dct_scaling=True))
    for data, words in [
        (decoded.map(ops.random_crop(8), ops.resize(4)), "random_crop is random"),
        (fl.concat(decoded, decoded.map(ops.random_horizontal_flip())), "flip is random"),
        (decoded.map(lambda sample, rng: sample), "<lambda> is random"),
        (decoded.batch(2), r"before batch\(\)"),
        (scaled, "dct_scaling"),
    ]:
        with pytest.raises(ValueError, match=words):
            data.cache()
    assert reads(scaled.map(ops.resize((8, 8))).cache()) == ROWS
    for options in ({"store": "ssd"}, {"limit": "much"}, {"limit": -1}, {"limit": True}):
        with pytest.raises(ValueError, match=next(iter(options))):
            decoded.cache(**options)


@stores
def test_boxes_and_masks_follow_their_annotations(tmp_path, store):
    (tmp_path / "a.png").write_bytes(encoded(noise(30, 40), "PNG"))

    def annotated(corner, width=40):
        image = {"id": 1, "file_name": "a.png", "height": 30, "width": width}
        box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [3, 2, 20, 21], "iscrowd": 0}
        box["segmentation"] = [[3, 2, 23, 2, corner, 23]]
        content = {"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "a"}]}
        (tmp_path / "a.json").write_text(json.dumps(content))
        return fl.coco(tmp_path, tmp_path / "a.json", masks=True)

    before, after = (ops.decode_image(), ops.resize((23, 31))), ops.random_crop(17)
    for corner in (5, 19):
        data = annotated(corner).map(*before)
        cached = data.cache(store=store).map(after)
        np.testing.assert_equal([cached[0], cached[0]], [data.map(after)[0]] * 2)
    wrong = annotated(5, width=41).cache(store=store).map(*before)
    for _ in range(2):
        with pytest.raises(fl.SampleError, match="41"):
            wrong[0]


def test_an_object_is_kept_on_disk_only_under_its_revision(bucket, tmp_path):
    uri = bucket.put("lines.txt", b"old\n")
    data = fl.lines(uri, stream=False).cache()
    assert (reads(data), reads(data), "store=disk" in data.explain()) == (1, 0, True)
    bucket.put("lines.txt", b"new\n")
    assert fl.lines(uri, stream=False).cache()[0]["text"] == "new"

    (tmp_path / "list.csv").write_text(f"path,label\n{uri},0\n")
    assert "store=memory" in fl.manifest(tmp_path / "list.csv").cache().explain()
    with pytest.raises(ValueError, match="does not know the revisions"):
        fl.manifest(tmp_path / "list.csv").cache(store="disk")
