"""Recordings and videos from each kind of source, left unread until their decoder asks."""

import json
import os
import pickle
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import video_files

import feedline as fl
from feedline import ops

pytestmark = pytest.mark.filterwarnings("ignore:.*no samples come from")

RATE = 8000
SECONDS = [20, 3, 12, 0.5, 7, 3, 30, 9]
CROP = ops.decode_audio(seconds=0.25)


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    """A folder of classes. The paths are in its order."""
    root = tmp_path_factory.mktemp("sounds")
    paths = [root / "ab"[row // 4] / f"{row}.WAV" for row in range(len(SECONDS))]
    for row, (path, seconds) in enumerate(zip(paths, SECONDS, strict=True)):
        path.parent.mkdir(exist_ok=True)
        samples = np.random.default_rng(row).integers(-9999, 9999, int(seconds * RATE), np.int16)
        soundfile.write(path, samples, RATE, format="WAV")
    (root / "a/cover.jpg").write_bytes(b"not a recording")
    return root, paths


def joined(data, field="audio", **options):
    """The field of every sample, and the bytes that were read."""
    with fl.Loader(data.batch(4), seed=1, **options) as loader:
        found = np.concatenate([batch[field] for batch in loader])
        return found, loader.stats()["epochs"][0]["stages"]["read"]["bytes"]


def table_of(paths, folder, **options):
    column = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    pq.write_table(pa.table({"data": column}), folder / "a.parquet", **options)
    return fl.parquet(folder / "a.parquet")


def listed(paths, folder):
    lines = [json.dumps({"file": str(path)}) for path in paths]
    (folder / "a.jsonl").write_text("\n".join(lines))
    return fl.lines(folder / "a.jsonl").map(ops.read_file("{file}"))


def manifest_of(paths, folder):
    (folder / "list.txt").write_text("".join(f"{path} dog bark\n" for path in paths))
    return fl.manifest(folder / "list.txt", into="data")


def paths_in_structs(paths, _):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return fl.arrow(pa.table({"data": pa.array([{"path": str(path)} for path in paths], kind)}))


def tar_of(paths, folder):
    with tarfile.open(folder / "a.tar", "w") as tar:
        for path in paths:
            tar.add(path, f"{path.stem}.wav")
    return fl.webdataset(folder / "a.tar").rename(wav="data")


IN_RANGES = {
    "folder": lambda paths, _: fl.audio_folder(paths[0].parents[1]),
    "files": lambda paths, _: fl.files(paths[0].parents[1], extensions="audio"),
    "renamed": lambda paths, _: fl.files(paths).rename(data="x").shuffle().rename(x="data"),
    "manifest": manifest_of,
    "read_file": listed,
    "paths in structs": paths_in_structs,
    "parquet": lambda paths, at: table_of(paths, at, compression="none", use_dictionary=False),
}
WHOLE = {
    "snappy": table_of,
    "tar": tar_of,
    "function": lambda paths, _: fl.files(paths).map(lambda sample: sample),
    "cache": lambda paths, _: fl.files(paths).cache(store="memory"),
}


@pytest.mark.parametrize("name", [*IN_RANGES, *WHOLE])
def test_every_source_gives_the_same_crops(sounds, tmp_path, name):
    _, paths = sounds
    in_memory = fl.from_python([{"data": path.read_bytes()} for path in paths])
    in_memory = in_memory.shuffle() if name == "renamed" else in_memory
    wanted, _ = joined(in_memory.map(CROP))
    data = (IN_RANGES | WHOLE)[name](paths, tmp_path).map(CROP)
    for threads in (0, 3):
        found, read_bytes = joined(data, threads=threads)
        assert np.array_equal(found, wanted)
    if name in IN_RANGES:
        assert 0 < read_bytes < sum(path.stat().st_size for path in paths) / 2


def test_a_file_that_is_kept_comes_whole(sounds):
    root, paths = sounds
    decode = ops.decode_audio(seconds=0.25, keep=True)
    for source in (fl.audio_folder(root), fl.files(paths).map(ops.read_file("{path}"))):
        assert source.map(decode)[2]["data"] == paths[2].read_bytes()
        twice = source.map(decode, ops.decode_audio(into="all"))[2]
        assert "data" not in twice and len(twice["all"]) == SECONDS[2] * RATE


def test_a_bucket_is_read_in_ranges(sounds, bucket, proxy):
    root, paths = sounds
    uri = bucket.put_folder(root, "sounds")
    wanted, _ = joined(fl.audio_folder(root).map(CROP))
    names = [f"{uri}/{path.relative_to(root)}" for path in paths]
    unlisted = fl.arrow(pa.table({"uri": names})).map(ops.read_file("{uri}"))
    for source in (unlisted, fl.audio_folder(uri)):
        assert np.array_equal(joined(source.map(CROP))[0], wanted)
    assert sum(proxy.downloaded().values()) < 0.75 * sum(path.stat().st_size for path in paths)


def test_errors_name_the_file(sounds, tmp_path):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
    (tmp_path / "pointer.wav").write_bytes(pointer)
    (tmp_path / "noise.wav").write_bytes(b"no recording " * 999)
    (tmp_path / "folder.wav").mkdir()
    causes = {"pointer": "Git LFS", "noise": "", "folder": "a folder", "absent": "No such file"}
    for name, cause in causes.items():
        for make in (listed, manifest_of, paths_in_structs):
            with pytest.raises(fl.SampleError, match=rf"{name}\.wav.*{cause}"):
                make([sounds[1][0], tmp_path / f"{name}.wav"], tmp_path).map(CROP)[1]


def test_a_file_that_is_replaced_is_indexed_again(tmp_path):
    path = video_files.write(tmp_path / "a.mp4", count=30)
    data = fl.files([path]).map(ops.decode_video(frames=4, start="uniform"))
    before, times = data[0], path.stat()
    video_files.write(path, count=50)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert data[0]["frame_indices"][-1] > before["frame_indices"][-1]
    video_files.decode(path).check(data[0])


def test_a_fused_clip_equals_one_that_was_decoded_first(tmp_path):
    for name in ("a/1.mp4", "b/2.mkv"):
        (tmp_path / name).parent.mkdir()
        video_files.write(tmp_path / name, size=(100, 70))
    data = fl.video_folder(tmp_path).map(ops.decode_video(frames=3, clips=2))
    assert data.classes == ["a", "b"]
    steps = [ops.random_resized_crop(24, field="video"), ops.to_tensor(field="video")]
    fused, _ = joined(data.map(*steps), "video")
    assert fused.shape == (2, 2, 3, 3, 24, 24)
    assert np.array_equal(fused, joined(data.map(lambda sample: sample, *steps), "video")[0])


def test_a_clip_and_its_sound_are_not_drawn_apart(tmp_path):
    files = fl.files([video_files.write(tmp_path / "a.mp4", sound=True)])
    clips = files.map(ops.decode_video(frames=4, keep=True))
    with pytest.raises(ValueError, match="decode_video and decode_audio would each draw"):
        clips.map(CROP)
    with pytest.raises(ValueError, match="decode_audio and decode_video would each draw"):
        files.map(ops.decode_audio(seconds=0.25, keep=True), ops.decode_video())
    assert len(clips.map(ops.decode_audio())[0]["audio"]) > RATE
    unrelated = clips.map(ops.annotate(independent="data"), CROP)
    assert len(unrelated[0]["audio"]) == RATE // 4


def test_two_files_of_a_sample_get_the_same_part(sounds, tmp_path):
    def pair(path, first, second):
        read = ops.read_file("{file}")
        rows = fl.arrow(pa.table({"file": [str(path)] * 4}))
        return next(iter(fl.Loader(rows.map(read, first, read, second).batch(4), seed=0)))

    batch = pair(sounds[1][0], CROP, ops.decode_audio(seconds=0.25, into="clean"))
    assert np.array_equal(batch["audio"], batch["clean"])
    assert len(np.unique(batch["audio"], axis=0)) == 4
    cameras = (ops.decode_video(frames=2, into=name) for name in ("top", "wrist"))
    batch = pair(video_files.write(tmp_path / "a.mp4"), *cameras)
    assert np.array_equal(batch["top_frame_indices"], batch["wrist_frame_indices"])


def crop_of(field, into, keep=False):
    return ops.decode_audio(field, seconds=0.25, into=into, keep=keep)


def starts_of(path, data, *fields):
    """Where the first sample's crops lie in the file."""
    whole, sample = soundfile.read(path, dtype="float32")[0].tobytes(), data[0]
    return [whole.index(sample[field].tobytes()) for field in fields]


@pytest.mark.parametrize("case", ["plain", "after a function", "renamed"])
def test_two_crops_of_one_file_are_drawn_apart(sounds, case):
    data, field = fl.files(sounds[1]), "x" if case == "renamed" else "data"
    data = data.map(lambda sample: sample) if case == "after a function" else data
    data = data.map(crop_of("data", "one", keep=True))
    data = data.rename(data="x") if case == "renamed" else data
    one, two = starts_of(sounds[1][0], data.map(crop_of(field, "two")), "one", "two")
    assert one != two


def three_files(path):
    reads = (ops.read_file("{file}", into=name) for name in "abc")
    return fl.arrow(pa.table({"file": [str(path)]})).map(*reads)


@pytest.mark.parametrize("order", ["abc", "bac", "acb"])
def test_an_unrelated_recording_does_not_part_the_others(sounds, order):
    data = three_files(sounds[1][0]).map(ops.annotate(independent="b"))
    data = data.map(*(crop_of(name, name.upper()) for name in order))
    a, b, c = starts_of(sounds[1][0], data, *"ABC")
    assert a == c != b


def test_second_crops_match_each_other_and_no_unrelated_one(sounds):
    data = three_files(sounds[1][0]).map(ops.annotate(independent="b"))
    data = data.map(crop_of("a", "A", True), crop_of("c", "C", True), crop_of("b", "B"))
    data = data.map(crop_of("a", "A2"), crop_of("c", "C2"))
    a, c, b, a2, c2 = starts_of(sounds[1][0], data, "A", "C", "B", "A2", "C2")
    assert (a, a2) == (c, c2) and len({a, a2, b}) == 3


def test_a_field_that_gets_another_file_starts_afresh(sounds):
    data = three_files(sounds[1][0]).map(crop_of("a", "A", True), crop_of("a", "A2"))
    data = data.rename(c="a").map(crop_of("a", "C"))
    a, a2, c = starts_of(sounds[1][0], data, "A", "A2", "C")
    assert a == c != a2


def test_files_that_a_function_gives_get_the_same_part(sounds):
    content = sounds[1][0].read_bytes()
    data = fl.arrays(row=np.arange(1)).map(lambda sample: {"a": content, "b": content})
    data = data.map(crop_of("a", "A")).rename(b="a").map(crop_of("a", "B"))
    a, b = starts_of(sounds[1][0], data, "A", "B")
    assert a == b


def test_a_folder_says_what_it_lacks(sounds):
    with pytest.raises(ValueError, match="holds recordings; use fl.audio_folder"):
        fl.video_folder(sounds[0])
    assert len(fl.image_folder(sounds[0])) == 1


# ---- Durations


def test_filter_duration_keeps_its_range(sounds):
    data = fl.audio_folder(sounds[0]).map(CROP).filter_duration(3, 12)
    for each in (data, pickle.loads(pickle.dumps(data))):
        assert list(joined(each, "__id__")[0]) == [1, 2, 4, 5, 7]
    with pytest.raises(ValueError, match=r"filter_duration: .*decode_audio\(\)\) or"):
        fl.audio_folder(sounds[0]).filter_duration(1)


def test_labels_still_choose_rows_after_a_decoder(sounds):
    data = fl.audio_folder(sounds[0]).map(CROP).filter_duration(3, 12)
    labels = [joined(part, "label")[0] for part in data.split([0.5, 0.5], stratify="label")]
    assert [set(each) for each in labels] == [{0, 1}] * 2
    assert len(data.balanced()) == len(data)


def test_buckets_keep_to_their_seconds(sounds):
    data = fl.audio_folder(sounds[0]).map(ops.decode_audio()).shuffle()
    batches = list(fl.Loader(data.bucket(max_seconds=30).map(ops.pad_audio()), seed=0))
    assert sorted(sorted(batch["__id__"]) for batch in batches) == [[0], [1, 3, 4, 5], [2, 7], [6]]
    assert all(batch["audio"].size <= 30 * RATE for batch in batches)
    with pytest.raises(ValueError, match="sample 6 lasts 30 seconds, and max_seconds is 25"):
        data.bucket(max_seconds=25)
    with pytest.raises(TypeError, match="either max_tokens"):
        data.bucket(100, max_seconds=25)


def test_durations_follow_the_files_and_a_bad_one_fails_in_its_turn(tmp_path):
    def kept():
        return fl.files(tmp_path).map(ops.decode_audio()).filter_duration(maximum=1)

    for row in range(3):
        soundfile.write(tmp_path / f"{row}.flac", np.zeros(RATE * (1 + row)), RATE)
    assert len(kept()) == 1
    soundfile.write(tmp_path / "1.flac", np.zeros(RATE // 2), RATE)
    (tmp_path / "2.flac").write_bytes(b"fLaC")
    assert len(kept()) == 3
    with pytest.raises(fl.SampleError, match="2.flac"):
        kept()[2]
    batches = fl.Loader(kept().bucket(max_seconds=9).map(ops.pad_audio()), on_error="skip")
    assert [list(batch["audio_lengths"]) for batch in batches] == [[RATE // 2, RATE]]
