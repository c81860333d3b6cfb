"""Batches by aspect ratio, from the sizes of any table's images."""

import io
import itertools
import os
import pickle
import runpy
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedline as fl
from feedline import ops

RNG = np.random.default_rng(0)
SIZES = [(16, 16), (12, 24), (24, 12)]
SHAPES = [(30, 31), (20, 45), (50, 22), (9, 20), (40, 38)] * 5
BUCKETS = [SIZES[i] for i in (0, 1, 2, 1, 0)] * 5
TO_BUCKET = ops.resize_to_bucket(SIZES)
AT_RANDOM = [ops.resize_to_bucket(SIZES, crop="random"), ops.random_horizontal_flip()]


def encode(shape, file_format="JPEG", **options):
    file = io.BytesIO()
    pixels = RNG.integers(0, 256, (*shape, 3), np.uint8)
    Image.fromarray(pixels).save(file, file_format, **options)
    return file.getvalue()


FORMATS = ["JPEG", "PNG", "WEBP", "BMP"]
FILES = [encode(shape, FORMATS[row % 4]) for row, shape in enumerate(SHAPES)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos/a").mkdir(parents=True)
    for row, file in enumerate(FILES):
        (tmp_path / f"photos/a/{row:02}.jpg").write_bytes(file)
    return tmp_path / "photos"


def grouped(data, size=4, **options):
    return data.batch(size, group_by="aspect_ratio", **options)


def batches(data, **options):
    return list(fl.Loader(data, **{"seed": 0, "threads": 2} | options))


def buckets_by_id(made):
    return {int(id): batch["image"].shape[1:3] for batch in made for id in batch["__id__"]}


def from_shard(folder, names):
    with tarfile.open(folder / "shard.tar", "w") as shard:
        for row, name in zip(range(len(FILES)), itertools.cycle(names)):
            shard.add(folder / f"a/{row:02}.jpg", f"{row:02}.{name}")
    return fl.webdataset(folder / "shard.tar").map(ops.decode_image(field=names))


def from_manifest(folder):
    rows = [f"a/{row:02}.jpg,0\n" for row in range(len(FILES))]
    (folder / "list.csv").write_text("".join(["path,label\n", *rows]))
    return fl.manifest(folder / "list.csv").map(ops.decode_image())


def from_table(folder, form):
    """Hugging Face's structs hold each file's bytes, or only its path."""
    paths = sorted(map(str, folder.glob("a/*")))
    rows = [
        {"bytes": None if row % 3 else file, "path": path}
        for row, (file, path) in enumerate(zip(FILES, paths, strict=True))
    ]
    table = pa.table({"image": FILES if form == "bytes" else rows, "label": range(len(FILES))})
    pq.write_table(table, folder / "photos.parquet", row_group_size=7)
    source = fl.arrow(table) if form == "arrow" else fl.parquet(folder / "photos.parquet")
    return source.map(ops.decode_image())


def same(sample):
    return sample


SOURCES = {
    "folder": lambda folder: fl.image_folder(folder).map(ops.decode_image()),
    "files": lambda folder: fl.files(folder).map(ops.decode_image(field="data")),
    "read_file": lambda folder: fl.arrays(path=list(map(str, sorted(folder.glob("a/*"))))).map(
        ops.read_file("{path}", into="image"), ops.decode_image()
    ),
    "manifest": from_manifest,
    "parquet": lambda folder: from_table(folder, "bytes"),
    "parquet structs": lambda folder: from_table(folder, "structs"),
    "arrow structs": lambda folder: from_table(folder, "arrow"),
    "shard": lambda folder: from_shard(folder, ["jpg"]),
    "mixed shard": lambda folder: from_shard(folder, ["jpg", "png"]),
    "bytes": lambda _: fl.arrays(a=FILES).rename(a="b").map(ops.decode_image(field="b")),
    "function first": lambda folder: fl.image_folder(folder).map(same, ops.decode_image()),
    "function between": lambda folder: fl.image_folder(folder).map(ops.decode_image(), same),
    "cached": lambda folder: fl.image_folder(folder).map(ops.decode_image()).cache(),
    "concat": lambda _: fl.concat(
        [
            fl.arrays(image=FILES[:7]).map(ops.decode_image()),
            fl.arrays(jpg=FILES[7:]).map(ops.decode_image(field="jpg")),
        ]
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_batch_is_from_one_bucket(folder, source):
    data = SOURCES[source](folder).map(TO_BUCKET)
    made = batches(grouped(data.shuffle()))
    assert buckets_by_id(made) == dict(enumerate(BUCKETS))
    assert Counter(len(batch["image"]) for batch in made) == {4: 5, 2: 2, 1: 1}
    for batch in made:
        np.testing.assert_array_equal(batch["image"], [data[id]["image"] for id in batch["__id__"]])


def test_a_file_that_a_column_only_names_may_change(folder):
    data = from_table(folder, "structs").map(TO_BUCKET)
    assert buckets_by_id(batches(grouped(data)))[1] == (12, 24)
    (folder / "a/01.jpg").write_bytes(encode((20, 10)))
    assert buckets_by_id(batches(grouped(data)))[1] == (24, 12)


def test_a_selection_of_a_concat():
    rows = [20, 3, 3, 11, 6, 2, 0]
    made = batches(grouped(SOURCES["concat"](None).select(rows).map(TO_BUCKET)))
    assert buckets_by_id(made) == {row: BUCKETS[row] for row in rows}
    assert len(made) == 3


@pytest.mark.parametrize("turns", [False, True])
def test_sizes_agree_with_the_decoder_on_orientation(tmp_path, turns):
    (tmp_path / "photos/a").mkdir(parents=True)
    cases = itertools.product(["JPEG", "PNG", "WEBP", "TIFF"], range(1, 9), [0, 40_000])
    for row, (file_format, orientation, padding) in enumerate(cases):
        exif = Image.Exif()
        exif.update({0x0112: orientation, 0x010E: "x" * padding})
        (tmp_path / f"photos/a/{row}.jpg").write_bytes(encode((10, 20), file_format, exif=exif))
    long_header = encode((10, 20), exif=exif, icc_profile=bytes(200_000))
    (tmp_path / "photos/a/long.jpg").write_bytes(long_header)
    data = fl.image_folder(tmp_path / "photos").map(ops.decode_image(apply_exif_orientation=turns))
    shapes = Counter(sample["image"].shape for sample in data)
    assert len(shapes) == 2  # Pillow turns a TIFF whatever the option says
    made = batches(grouped(data.map(TO_BUCKET), 100))
    assert sorted(len(batch["image"]) for batch in made) == sorted(shapes.values())


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


def test_only_headers_are_read_and_only_once(tmp_path):
    (tmp_path / "photos/a").mkdir(parents=True)
    for row in range(12):
        file = encode((10, 20), FORMATS[row % 3]) + bytes(1 << 20)
        (tmp_path / f"photos/a/{row:02}.jpg").write_bytes(file)

    def count_batches():
        data = fl.image_folder(tmp_path / "photos").map(ops.decode_image(), TO_BUCKET)
        before = bytes_read()
        data = grouped(data, 100)
        return bytes_read() - before, len(batches(data))

    first, again = count_batches(), count_batches()
    assert 12 << 14 <= first[0] < 1 << 20
    assert again[0] < 4 << 14
    assert first[1] == again[1] == 1
    (tmp_path / "photos/a/03.jpg").write_bytes(encode((20, 10)))
    assert count_batches()[1] == 2


@pytest.mark.parametrize("damage", ["empty", "text", "cut", "missing"])
def test_a_bad_image_follows_on_error(folder, damage):
    source = fl.image_folder(folder).shuffle().map(ops.decode_image(), TO_BUCKET)
    bad = folder / "a/12.jpg"
    bad.write_bytes({"text": b"<html>", "cut": FILES[12][:-60]}.get(damage, b""))
    if damage == "missing":
        os.remove(bad)
    data = grouped(source)
    with pytest.raises(fl.SampleError, match=r"12\.jpg"):
        batches(data)
    good = {id: bucket for id, bucket in enumerate(BUCKETS) if id != 12}
    for on_error in "skip", "replace":
        made = batches(data, on_error=on_error)
        assert buckets_by_id(made) == good
        assert sum(batch["__valid__"].sum() for batch in made) == 24
        for batch in made:
            expected = [source[id]["image"] for id in batch["__id__"]]
            np.testing.assert_array_equal(batch["image"], expected)
    bad.write_bytes(FILES[12])
    assert buckets_by_id(batches(grouped(source))) == dict(enumerate(BUCKETS))


@pytest.fixture
def recipe(folder):
    steps = [ops.decode_image(), *AT_RANDOM, ops.record_crop(), ops.normalize(0.5, 0.5)]
    return grouped(fl.image_folder(folder).shuffle().map(*steps), 3)


def test_the_same_bytes_at_any_thread_count_and_after_a_pickle(recipe):
    expected = batches(recipe, threads=0)
    np.testing.assert_equal(batches(recipe, threads=5), expected)
    np.testing.assert_equal(batches(pickle.loads(pickle.dumps(recipe))), expected)
    assert "10 batches of up to 3" in recipe.explain()


def test_resume_at_every_step(recipe):
    whole = batches(recipe)
    for stop in range(len(whole)):
        first, second = (fl.Loader(recipe, seed=0, threads=threads) for threads in (1, 3))
        head = list(itertools.islice(first, stop))
        second.load_state_dict(first.state_dict())
        np.testing.assert_equal(head + list(second), whole)


def test_ranks_take_equal_steps(recipe):
    ranks = [batches(recipe, rank=rank, world_size=3) for rank in range(3)]
    assert [len(made) for made in ranks] == [4] * 3
    ids = [id for made in ranks for batch in made for id in batch["__id__"][batch["__valid__"]]]
    assert sorted(ids) == list(range(25))


def test_the_bucket_is_that_of_the_size_after_earlier_operations():
    data = fl.arrays(image=FILES).map(ops.decode_image())
    steps = [ops.random_horizontal_flip(), ops.center_crop((9, 20)), ops.random_invert()]
    (batch,) = batches(grouped(data.map(*steps, TO_BUCKET), 25))
    assert batch["image"].shape == (25, 12, 24, 3)
    for step in ops.random_rotate90(), ops.random_apply([ops.center_crop(9)]):
        with pytest.raises(ValueError, match=f"depend on the draws of {step._node.name}"):
            grouped(data.map(step, TO_BUCKET))


def test_pairs_share_a_bucket():
    data = fl.arrays(image=FILES, edges=FILES)
    steps = [ops.decode_image(), *AT_RANDOM]
    made = batches(grouped(data.map(ops.together(steps, fields=["image", "edges"]))))
    assert buckets_by_id(made) == dict(enumerate(BUCKETS))
    for batch in made:
        np.testing.assert_array_equal(batch["edges"], batch["image"])


def test_another_image_of_varying_size_is_still_refused():
    data = fl.arrays(image=FILES, other=FILES).map(ops.annotate(independent="other"))
    data = data.map(ops.decode_image(), TO_BUCKET, ops.decode_image(field="other", into="other"))
    with pytest.raises(fl.SampleError, match="field 'other' is uint8"):
        batches(grouped(data))


@pytest.mark.parametrize("steps", [[], [ops.decode_image(), ops.resize(8)]])
def test_with_no_buckets_any_images_are_grouped_as_stated_sizes_are(folder, steps):
    data = fl.image_folder(folder).map(*steps).keep("label")
    stated = fl.arrays(orig_size=np.array(SHAPES))
    found, expected = ([list(b["__id__"]) for b in batches(grouped(d))] for d in (data, stated))
    assert found == expected


def test_batches_that_mix_buckets_name_the_remedy():
    with pytest.raises(fl.SampleError, match="group_by='aspect_ratio'"):
        batches(fl.arrays(image=FILES).map(ops.decode_image(), TO_BUCKET).batch(4))


def test_the_example(folder, capsys):
    for path in sorted(folder.glob("a/*")):
        path.with_suffix(".txt").write_text(f"photo {path.stem}\n")
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/diffusion.py"))
    example["main"](folder, "128")
    assert "10 images in the bucket of 128 x 128" in capsys.readouterr().out
    for batch in batches(example["dataset"](folder, 128)):
        assert batch["caption"] == [f"photo {id:02}" for id in batch["__id__"]]
        np.testing.assert_array_equal(batch["original_size"], [SHAPES[i] for i in batch["__id__"]])


def test_images_in_a_bucket_of_object_storage(folder, bucket, cache):
    (folder / "a/00.jpg").write_bytes(FILES[0] + bytes(1 << 18))
    bucket.put_folder(folder, "photos")
    source = fl.image_folder(f"s3://{bucket.name}/photos")
    data = grouped(source.map(ops.decode_image(), TO_BUCKET))
    assert any(cache.glob("image-sizes-v2/**/*"))
    assert buckets_by_id(batches(data)) == dict(enumerate(BUCKETS))


@pytest.mark.parametrize("frames", [(2,), (3, 2)])
def test_a_clip_beside_the_image_keeps_all_its_dimensions(frames):
    clip = RNG.integers(0, 256, (*frames, 6, 7, 3), np.uint8)
    data = fl.arrays(image=FILES).map(ops.decode_image(), TO_BUCKET)
    data = data.map(lambda sample: sample | {"clip": clip}, ops.resize(4, field="clip"))
    for batch in batches(grouped(data)):
        expected = np.stack([data[id]["clip"] for id in batch["__id__"]])
        np.testing.assert_array_equal(batch["clip"], expected, strict=True)


def test_operations_on_batches_follow():
    data = fl.arrays(image=FILES, label=np.arange(25)).shuffle()
    data = data.map(ops.decode_image(), TO_BUCKET, ops.to_tensor())
    mixed = batches(grouped(data).map(ops.mixup(num_classes=25)))
    for batch in mixed:
        images = np.stack([data[id]["image"] for id in batch["__id__"]])
        expected = np.tensordot(batch["label"][:, batch["__id__"]], images, 1)
        np.testing.assert_allclose(batch["image"], expected, atol=1e-5)


@pytest.mark.frameworks
@pytest.mark.parametrize("offload", ["normalize", "decode"])
def test_offloading_keeps_the_buckets_and_their_fields(recipe, offload):
    made = batches(recipe, device="cpu", offload=offload)
    for batch, expected in zip(made, batches(recipe), strict=True):
        np.testing.assert_allclose(batch["image"], expected["image"], atol=1e-6)
        np.testing.assert_array_equal(batch["crop_top_left"], expected["crop_top_left"])
