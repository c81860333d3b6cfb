"""Crops, segments, resampling and sources."""

import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soxr
from audio_files import FILES, by_soundfile, content, decoded, save, segments, sound
from columnar_files import with_features
from tars import tar_bytes
from waveforms import assert_close

import feedline as fl
from feedline import ops

RESAMPLED_BOUND = 2e-6


def spans_of(count, number=20):
    """Both ends, single samples, and random spans."""
    rng = np.random.default_rng(count)
    firsts = rng.integers(0, count - 1, number)
    ends = np.minimum(firsts + rng.integers(1, count // 8, number), count)
    edges = [(0, 1), (1, 700), (count - 1, count), (count - 700, count)]
    return [*edges, *zip(firsts, ends, strict=True)]


def audio_of(data, seed=0, **options):
    with fl.Loader(data, seed=seed, **options) as loader:
        return [np.array(sample["audio"]) for sample in loader]


@pytest.mark.parametrize("name", FILES)
def test_a_segment_is_that_slice_of_the_whole(tmp_path, name):
    path = save(tmp_path, name)
    whole = decoded(path)
    spans = spans_of(whole["audio"].shape[1])
    crops = audio_of(segments(path, np.divide(spans, whole["sample_rate"])), threads=2)
    for crop, (first, end) in zip(crops, spans, strict=True):
        assert_close(crop, whole["audio"][:, first:end], 1e-30 if "opus" in name else 0)


@pytest.mark.parametrize(
    "name", ["cbr.mp3", "thin.mp3", "vbr.mp3", "mono.flac", "stereo.ogg", "mono.ogg"]
)
def test_every_packet_can_start_a_crop(tmp_path, name):
    path = save(tmp_path, name)
    whole = decoded(path)
    firsts = np.arange(0, min(whole["audio"].shape[1] - 50, 100_000), 571)
    times = np.stack([firsts, firsts + 50], axis=1) / whole["sample_rate"]
    expected = [whole["audio"][:, first : first + 50] for first in firsts]
    assert_close(np.stack(audio_of(segments(path, times))), expected, 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [(44100, 16000), (48000, 16000), (8000, 16000), (16000, 44100), (22050, 24000), (44101, 16000)],
)
def test_resampling_is_soxrs_and_a_crop_is_a_slice_of_it(tmp_path, old, new):
    source = sound(4, old, 2)
    path = save(tmp_path, "a.wav", by_soundfile(source, old, "WAV", "FLOAT"))
    whole = decoded(path, sample_rate=new)
    assert whole["sample_rate"] == new
    assert_close(whole["audio"], soxr.resample(source.T, old, new).T, 1e-5)
    mixed = decoded(path, sample_rate=new, mono=True)["audio"]
    assert_close(mixed, whole["audio"].mean(axis=0), RESAMPLED_BOUND)
    spans = spans_of(len(mixed), 8)
    crops = audio_of(segments(path, np.divide(spans, new), sample_rate=new))
    for crop, (first, end) in zip(crops, spans, strict=True):
        assert_close(crop, whole["audio"][:, first:end], RESAMPLED_BOUND)


@pytest.fixture
def ramp(tmp_path):
    """One second at 100 Hz, in which sample i holds i."""
    samples = np.arange(100, dtype=np.float32)[None]
    return save(tmp_path, "ramp.wav", by_soundfile(samples, 100, "WAV", "FLOAT"))


@pytest.mark.parametrize(
    ("start", "first", "length"),
    [("first", 0, 30), ("center", 35, 30), (0.5, 50, 30), (0.9, 90, 10)],
)
def test_where_a_crop_starts(ramp, start, first, length):
    sample = decoded(ramp, mono=True, seconds=0.3, start=start)
    assert sample["audio_length"] == length
    assert sample["audio"].tolist() == [*range(first, first + length), *[0] * (30 - length)]


def test_random_crops_reach_every_start_within_the_segment(ramp):
    data = segments(ramp, [(0.2, 0.35)] * 200, seconds=0.1, mono=True)
    crops = np.stack(audio_of(data))
    assert set(crops[:, 0]) == set(range(20, 26))
    assert (np.diff(crops) == 1).all()
    assert (np.stack(audio_of(data, threads=3)) == crops).all()
    assert (np.stack(audio_of(data, seed=1)) != crops).any()


def test_a_short_recording_is_padded_in_every_channel(tmp_path):
    path = save(tmp_path, "float.wav")
    whole, sample = decoded(path)["audio"], decoded(path, seconds=2)
    assert sample["audio_length"] == whole.shape[1]
    assert_close(sample["audio"], np.pad(whole, [(0, 0), (0, 16000 - whole.shape[1])]), 0)


def test_durations_missing_times_and_an_end_that_is_a_little_late(ramp):
    rows = ["0.1,0.2", ",0.2", "0.9,", "0.9,-1", "0.9,0.5"]
    listing = ramp.with_name("a.csv")
    listing.write_text("path,offset,duration\n" + "".join(f"ramp.wav,{row}\n" for row in rows))
    decode = ops.decode_audio(start_field="offset", duration_field="duration")
    data = fl.manifest(listing, label=None, into="data").map(decode)
    assert [(x[0], len(x)) for x in audio_of(data)] == [(10, 20), (0, 20), *[(90, 10)] * 3]


def test_fields(ramp):
    files = fl.files([ramp] * 2)
    sample = files.map(ops.decode_audio(seconds=0.5, into="clip", keep=True))[0]
    assert {"data", "clip", "clip_length", "clip_sample_rate"} <= set(sample)
    assert sample["data"] == ramp.read_bytes()
    assert not {"data", "audio_length"} & set(files.map(ops.decode_audio())[0])
    (whole,) = fl.Loader(files.map(ops.decode_audio()).batch(2))
    assert isinstance(whole["audio"], list)
    (cropped,) = fl.Loader(files.map(ops.decode_audio(seconds=0.5)).batch(2))
    assert cropped["audio"].shape == (2, 50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_rate": 0}, "sample_rate"),
        ({"seconds": -1}, "seconds"),
        ({"seconds": 1e-5, "sample_rate": 8000}, "less than one sample"),
        ({"start": "last"}, "start"),
        ({"start": -1.0}, "start"),
        ({"end_field": "a", "duration_field": "b"}, "not both"),
        ({"start_field": "absent"}, "absent"),
        ({"field": "absent"}, "absent"),
        ({"into": "data", "keep": True}, "another name"),
    ],
)
def test_wrong_arguments(ramp, options, message):
    with pytest.raises(ValueError, match=message):
        fl.files([ramp]).map(ops.decode_audio(**options))


MIXED = [
    "pcm16.wav",
    "mono.flac",
    "cbr.mp3",
    "stereo.ogg",
    "mono.ogg",
    "music.opus",
    "video.mp4",
    "a.aiff",
]
CROP = {"sample_rate": 16000, "seconds": 0.5}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "all/class").mkdir(parents=True)
    for row, name in enumerate(MIXED):
        save(tmp_path / "all/class", f"{row}{name}", content(name))
    return tmp_path / "all"


def test_every_source_gives_the_same_crops(tmp_path, folder):
    expected = np.stack(audio_of(fl.audio_folder(folder).map(ops.decode_audio(**CROP))))
    assert len(expected) == len(MIXED)
    members = [(f"{row}.audio", content(name)) for row, name in enumerate(MIXED)]
    save(tmp_path, "a.tar", tar_bytes(members))
    table = pa.table({"audio": [{"bytes": content(name), "path": name} for name in MIXED]})
    table = with_features(table, audio={"_type": "Audio"})
    pq.write_table(table, tmp_path / "snappy.parquet")
    pq.write_table(table, tmp_path / "plain.parquet", compression="none", use_dictionary=False)
    for source in (
        fl.webdataset(tmp_path / "a.tar"),
        fl.parquet(tmp_path / "snappy.parquet"),
        fl.parquet(tmp_path / "plain.parquet"),
    ):
        assert_close(np.stack(audio_of(source.map(ops.decode_audio("audio", **CROP)))), expected, 0)


def test_crops_from_a_bucket(folder, bucket):
    decode = ops.decode_audio(**CROP)
    remote = fl.audio_folder(bucket.put_folder(folder, "all")).map(decode)
    expected = audio_of(fl.audio_folder(folder).map(decode))
    for _ in ("cold", "warm"):
        assert_close(np.stack(audio_of(remote)), expected, 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_same_batches_on_any_thread_with_any_cache_and_after_a_fork(folder):
    files = fl.files(sorted(folder.glob("*/*")) * 4)
    data = files.shuffle().map(ops.decode_audio(**CROP))
    cold = np.stack(audio_of(data, threads=4))
    assert np.array_equal(audio_of(pickle.loads(pickle.dumps(data)), threads=1), cold)
    with fl.Loader(data, threads=2) as busy:
        next(iter(busy))
        if not (child := os.fork()):
            try:
                os._exit(not np.array_equal(audio_of(data, threads=2), cold))
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def read_bytes(data):
    with fl.Loader(data, threads=1) as loader:
        list(loader)
        return loader.stats()["stages"]["read"]["bytes"]


@pytest.mark.parametrize("name", ["pcm16.wav", "mono.flac", "a.mp2", "stereo.ogg", "video.mp4"])
def test_a_crop_reads_a_small_part_of_a_long_file(tmp_path, name):
    if name.endswith(("wav", "flac")):
        data = by_soundfile(np.tile(sound(10), 20), 16000, name.split(".")[1])
    else:
        data = content(name) * (1 if name == "video.mp4" else 30)
    path = save(tmp_path, name, data)
    crops = fl.files([path] * 10).map(ops.decode_audio(seconds=0.5))
    if not name.endswith(("wav", "flac")):
        crops[0]  # makes the index
    assert 0 < read_bytes(crops) / 10 < len(data) * (0.7 if name == "video.mp4" else 0.04)


@pytest.mark.parametrize("name", FILES)
def test_the_measured_duration_is_the_decoded_one(tmp_path, name):
    path = save(tmp_path, name)
    data = segments(path, [(0.25, -1)], seconds=0.1)
    sample = decoded(path, start=0.25)
    count, rate = sample["audio"].shape[1], sample["sample_rate"]
    assert len(data.filter_duration((count - 0.5) / rate, (count + 0.5) / rate)) == 1
