"""offload="decode" gives the CPU's bytes, with the CPU as the device and on any GPU."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import feedline as fl
from feedline import _core, ops
from feedline._device import decoding

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def photo(seed, width, height, mode="RGB", format="JPEG", **options):
    rng, file = np.random.default_rng(seed), io.BytesIO()
    coarse = Image.fromarray(rng.integers(0, 200, (6, 7, 3), np.uint8)).resize((width, height))
    pixels = np.asarray(coarse) + rng.integers(0, 56, (height, width, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


BASELINE = [
    photo(0, 150, 110, quality=96, subsampling="4:2:0"),
    photo(1, 97, 161, quality=90, subsampling="4:2:2", optimize=True),
    photo(2, 120, 120, quality=100, subsampling="4:4:4"),
    photo(3, 133, 90, "L", quality=98),
    photo(4, 140, 101, quality=95, restart_marker_blocks=3),
    photo(5, 70, 64, quality=20),
    photo(6, 88, 77) + b"bytes after the end",
]
OTHERS = [
    photo(7, 80, 70, progressive=True),
    photo(8, 66, 90, "CMYK"),
    photo(9, 71, 75, format="PNG"),
]


@pytest.fixture
def sent_jpegs(monkeypatch):
    """How many JPEGs each batch has left to the device."""
    counts, run = [], _core.run_jobs

    def count(kernels, stream, jobs, *memory):
        counts.append(_core.describe_jobs(jobs)[3])
        run(kernels, stream, jobs, *memory)

    monkeypatch.setattr(_core, "run_jobs", count)
    return counts


def as_bytes(batch):
    return {
        name: (value.dtype, value.shape, value.cpu().flatten().view(torch.uint8).numpy().tobytes())
        for name, value in batch.items()
    }


def assert_same_batches(data, device, epochs=2, **options):
    options |= {"seed": 0, "output": "torch"}
    loader = fl.Loader(data, device=device, offload="decode", **options)
    plain = fl.Loader(data, **options)
    for _ in range(epochs):
        for batch, expected in zip(loader, plain, strict=True):
            assert batch["image"].device.type == device
            assert batch["image"].is_contiguous()
            is_same = as_bytes(batch) == as_bytes(expected)
            assert is_same
    return loader


FLIP = ops.random_horizontal_flip()
RECIPES = {
    "training": [ops.random_resized_crop(48), FLIP],
    "validation": [ops.resize(56), ops.center_crop(49)],
    "bicubic": [ops.resize(40, "bicubic"), FLIP, ops.center_crop(33)],
    "lanczos": [ops.resize((70, 30), "lanczos"), ops.random_vertical_flip()],
    "nearest": [ops.resize((20, 200), "nearest"), FLIP],
    "crop": [ops.random_crop(60), FLIP],
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_the_cpus_bytes(device, sent_jpegs, name):
    steps = ops.decode_image(), *RECIPES[name], ops.normalize(MEAN, STD)
    data = fl.arrays(image=BASELINE + OTHERS).shuffle().map(*steps).batch(4)
    assert_same_batches(data, device, threads=0)
    assert sum(sent_jpegs) == 2 * len(BASELINE)


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_every_type_and_layout(device, dtype, layout):
    steps = (
        ops.decode_image(),
        ops.random_resized_crop((21, 35)),
        ops.normalize(MEAN, STD, dtype, layout),
    )
    assert_same_batches(fl.arrays(image=BASELINE + OTHERS).map(*steps).batch(10), device, 1)


@pytest.mark.parametrize("last", [[], [ops.to_tensor()]])
def test_samples_need_no_batch_and_no_one_size(device, last):
    data = fl.arrays(image=BASELINE[:2] + OTHERS[:1]).map(ops.decode_image(), *last)
    assert_same_batches(data, device, 1)


@pytest.mark.parametrize("is_applied", [False, True])
def test_every_exif_orientation(device, sent_jpegs, is_applied):
    files, exif = [], Image.Exif()
    for exif[0x0112] in range(1, 9):
        files.append(photo(0, 75, 50, exif=exif))
    steps = ops.decode_image(apply_exif_orientation=is_applied), *RECIPES["training"]
    assert_same_batches(fl.arrays(image=files).map(*steps).batch(8), device, 1, threads=0)
    assert sent_jpegs == [8]


@pytest.mark.parametrize(
    "steps",
    [
        [ops.decode_image(), ops.pad(3), ops.resize((30, 30))],
        [ops.decode_image(), ops.resize(50), ops.random_resized_crop(20)],
        [ops.decode_image(dct_scaling=True), ops.resize((9, 9))],
    ],
)
def test_work_that_the_kernels_do_not_take_is_the_cpus(device, sent_jpegs, steps):
    assert_same_batches(fl.arrays(image=BASELINE).map(*steps).batch(7), device, 1)
    assert set(sent_jpegs) == {0}


@pytest.mark.parametrize("uses_entry_points", [False, True])
def test_images_are_counted_as_on_the_cpu(device, tmp_path, monkeypatch, uses_entry_points):
    def counts(folder, **options):
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / folder))
        with fl.Loader(data, threads=0, **options) as loader:
            assert sum(1 for _ in range(2) for _ in loader) == 2
            decode = loader.stats()["stages"]["decode"]
        return {name: decode[name] for name in ("first_visit", "entry_points", "library")}

    steps = ops.decode_image(entry_points=uses_entry_points), ops.center_crop(30)
    data = fl.arrays(image=BASELINE + OTHERS).map(*steps).batch(10)
    expected = counts("plain")
    assert bool(expected["entry_points"]) == uses_entry_points
    assert counts("offloaded", device=device, offload="decode") == expected


def damaged(kind):
    head, tail = BASELINE[0][:5000], BASELINE[0][5000:]
    rests = {
        "cut": b"",
        "ends early": tail[-2:],
        "a hole": tail[700:],
        "a marker": b"\xff\xc4" + tail,
    }
    return head + rests[kind]


@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
@pytest.mark.parametrize("kind", ["cut", "ends early", "a hole", "a marker"])
def test_damage_has_the_outcome_that_it_has_on_the_cpu(device, kind, on_error):
    def outcome(**options):
        try:
            return as_bytes(
                fl.Loader(data, seed=0, output="torch", on_error=on_error, **options).peek()
            )
        except fl.SampleError as error:
            return str(error)

    files = [BASELINE[1], damaged(kind), BASELINE[2]]
    data = fl.arrays(image=files).map(ops.decode_image(), ops.center_crop(12)).batch(3)
    assert outcome(device=device, offload="decode") == outcome()


def test_images_of_two_sizes_are_an_error_of_the_second(device):
    data = fl.arrays(image=[BASELINE[5], BASELINE[5], BASELINE[6]]).map(ops.decode_image())
    with pytest.raises(fl.SampleError, match=r"uint8\[77, 88, 3\]") as caught:
        fl.Loader(data.batch(3), device=device, offload="decode").peek()
    assert (caught.value.id, caught.value.stage) == (2, "collate")
    assert str(caught.value).startswith("sample 2")


@pytest.mark.parametrize(
    ("mode", "steps", "obstacle"),
    [
        ("gray", [], "decode_image does not have mode='rgb'"),
        ("rgb", [ops.random_rotate90(), ops.center_crop(4)], "after random_rotate90"),
        ("rgb", [ops.to_tensor(), ops.random_erasing()], "after random_erasing"),
    ],
)
def test_a_refusal_names_the_step_in_the_way(mode, steps, obstacle):
    data = fl.arrays(image=BASELINE).map(ops.decode_image(mode), ops.center_crop(8), *steps)
    with pytest.raises(ValueError, match=obstacle):
        fl.Loader(data.batch(2), device="cpu", offload="decode")


def test_mixed_sources_and_their_other_fields(device):
    steps = ops.decode_image(), *RECIPES["training"], ops.to_tensor()
    parts = [
        fl.arrays(image=files, label=np.arange(len(files))).map(*steps)
        for files in (BASELINE, OTHERS)
    ]
    assert_same_batches(fl.mix(parts, [0.7, 0.3]).batch(5), device, threads=2)


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_batches_that_outgrow_their_buffer_or_have_gaps(device, threads, on_error):
    """Jobs are written into a buffer that the batches before have sized."""
    files = [BASELINE[5]] * 40 + BASELINE[:3] * 8 + [damaged("cut"), *BASELINE, *OTHERS] * 4
    data = fl.arrays(image=files).map(ops.decode_image(), ops.resize((12, 12))).batch(4)
    assert_same_batches(data, device, threads=threads, prefetch=2, on_error=on_error)


def test_batches_are_compared_until_the_device_has_decoded_enough(device, monkeypatch):
    compared, compare = [], decoding.Decoder._compare

    def note(self, jobs, images, ids):
        compared.append(int(ids[0]) // 20)
        compare(self, jobs, images, ids)

    monkeypatch.setattr(decoding.Decoder, "_compare", note)
    files = [OTHERS[2]] * 40 + [BASELINE[5]] * 60
    data = fl.arrays(image=files).map(ops.decode_image(), ops.center_crop(8)).batch(20)
    assert_same_batches(data, device, 1, threads=0)
    assert compared == [0, 2, 3]


def test_a_difference_in_the_first_batch_is_an_error(device, monkeypatch):
    """The kernels give these wrong values on the host too, so only the CPU's decoder tells."""
    decode = decoding.Decoder.decode

    def spoil(self, jobs, sent, ids):
        middle = slice(len(jobs) - 2000, len(jobs) - 1990)
        jobs[middle] = 0
        sent[middle] = 0
        return decode(self, jobs, sent, ids)

    monkeypatch.setattr(decoding.Decoder, "decode", spoil)
    data = fl.arrays(image=BASELINE[:3]).map(ops.decode_image(), ops.resize((20, 20))).batch(3)
    with pytest.raises(RuntimeError, match="decoded sample 2 to other values than the CPU"):
        fl.Loader(data, device=device, offload="decode").peek()


def test_a_device_with_no_kernels_leaves_the_work_to_the_cpu():
    data = fl.arrays(image=BASELINE).map(ops.decode_image(), ops.center_crop(8), ops.to_tensor())
    with pytest.warns(UserWarning, match="leaves the work to the CPU"):
        images = fl.Loader(data.batch(7), device="meta", offload="decode").peek()["image"]
    assert (images.is_meta, images.shape, images.dtype) == (True, (7, 3, 8, 8), torch.float32)


@needs_gpu
@pytest.mark.parametrize("name", ["training", "validation"])
def test_large_batches_of_large_photos(name):
    """The validation recipe's take more scratch memory than there is, and so several groups."""
    large = [
        photo(0, 4000, 3000),
        photo(1, 500, 375, quality=96),
        photo(2, 1201, 1599, subsampling=0),
    ]
    steps = {
        "training": (ops.random_resized_crop(224), FLIP),
        "validation": (ops.resize(256), ops.center_crop(224)),
    }
    data = fl.arrays(image=(large + BASELINE + OTHERS) * 20).shuffle()
    data = data.map(ops.decode_image(), *steps[name], ops.normalize(MEAN, STD)).batch(130)
    assert_same_batches(data, "cuda")


def test_real_photos(device):
    if not (folder := os.environ.get("FEEDLINE_TEST_DATA")):
        pytest.skip("FEEDLINE_TEST_DATA does not name a folder of real data")
    paths = sorted(Path(folder).glob("imagenet/*/*"))[::10] + sorted(
        Path(folder).glob("formats/**/*.jp*g")
    )
    steps = ops.decode_image(apply_exif_orientation=True), ops.random_resized_crop(64), FLIP
    data = fl.arrays(image=[path.read_bytes() for path in paths]).map(*steps).batch(32)
    assert_same_batches(data, device, on_error="skip")
