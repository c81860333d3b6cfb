"""Bad videos, limits, and what a result must not depend on."""

import contextlib
import os
import random
import struct

import av
import numpy as np
import pytest
import video_files
from video_files import decode, ffmpeg, load, remux, write

import feedline as fl
from feedline import ops

MEDIA = pytest.importorskip("feedline_media")
# The wheel's FFmpeg has only the demuxers that are allowed, and so cannot name another format.
HAS_OWN_FFMPEG = any(MEDIA.LIBRARY.parents[1].glob("feedline_media.libs/libavformat*"))
CONCAT = "not in a known format" if HAS_OWN_FFMPEG else "format is concat"

X265 = {"codec": "libx265", "preset": "ultrafast"}
KINDS = {
    "h264.mp4": {"muxer": {"movflags": "faststart"}},
    "h264_table_last.mp4": {"sound": True},
    "h264_fragments.mp4": {"muxer": {"movflags": "frag_keyframe+delay_moov"}},
    "h264.mkv": {"sound": True},
    "h264.avi": {"sound": True},
    "hevc.mp4": X265,
    "vp9.webm": {"codec": "libvpx-vp9", "cpu-used": 5},
    "av1.mp4": {"codec": "libsvtav1", "size": (64, 64), "preset": 11, "svtav1-params": "lp=1"},
    "mpeg4.avi": {"codec": "mpeg4", "bf": 2},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {name: write(folder / name, count=24, g=12, **how) for name, how in KINDS.items()}


def outcomes(paths, threads=1, **arguments):
    """The clips of those that are not bad, by path."""
    data = fl.files(paths).map(ops.decode_video(**arguments)).batch(1)
    loader = fl.Loader(data, on_error="skip", threads=threads, seed=0)
    return {batch["path"][0]: np.array(batch["video"][0]) for batch in loader if len(batch["path"])}


@pytest.mark.parametrize("name", KINDS)
def test_a_file_that_is_cut_short_is_bad_or_has_every_frame(files, name, tmp_path, capfd):
    data, whole = files[name].read_bytes(), load(files[name], frames=None)["video"]
    for size in [*range(0, len(data), len(data) // 60), len(data)]:
        (tmp_path / f"{size}_{name}").write_bytes(data[:size])
    clips, good = fl.files(tmp_path).map(ops.decode_video(frames=None)), 0
    for row in range(len(clips)):
        with contextlib.suppress(fl.SampleError):
            np.testing.assert_array_equal(clips[row]["video"], whole)
            good += 1
    assert 1 <= good < 10
    with pytest.raises(fl.SampleError, match=f"{name}.*cut short"):
        load(tmp_path / f"{len(data) // 60 * 45}_{name}", frames=1, start="first")
    assert capfd.readouterr() == ("", "")


def packet_places(path):
    data = path.read_bytes()
    with av.open(str(path)) as file:
        return [(data.index(bytes(p), p.pos), p.size) for p in file.demux(video=0) if p.size]


@pytest.mark.parametrize("name", KINDS)
def test_a_frame_that_was_overwritten_is_never_concealed(files, name, tmp_path):
    """The damage is in the second key frame, and so spares the clips before it."""
    data = bytearray(files[name].read_bytes())
    offset, size = max(packet_places(files[name])[8:], key=lambda place: place[1])
    data[offset + size // 3 : offset + size] = bytes(size - size // 3)
    path = tmp_path / name
    path.write_bytes(data)
    decode(files[name]).check(load(path, frames=4, start="first"))
    if name not in ("vp9.webm", "hevc.mp4"):  # in which zeros are as good as any data
        with pytest.raises(fl.SampleError, match=rf"{name}.*frame \d+ is damaged"):
            load(path, offsets=[0.7])


@pytest.mark.parametrize(
    ("name", "packet", "size"),
    [
        ("h264.mkv", 6, 8),
        ("h264.avi", 6, 8),
        ("vp9.webm", 6, 8),
        ("vp9.webm", 0, 40),
        ("mpeg4.avi", 0, 20),
        ("h264_fragments.mp4", 12, 300),
    ],
)
def test_frames_that_the_demuxer_would_pass_over(files, name, packet, size, tmp_path):
    """So many bytes before a packet are overwritten."""
    data = bytearray(files[name].read_bytes())
    offset, _ = packet_places(files[name])[packet]
    data[offset - size : offset] = bytes(size)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(fl.SampleError, match="damaged"):
        load(tmp_path / name, frames=1, start="first")


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4"])
def test_a_reference_that_is_missing(files, name, tmp_path):
    path = remux(files[name], tmp_path / name, lambda packets: packets[:1] + packets[2:])
    with pytest.raises(fl.SampleError, match=r"frame that is missing|Could not find ref"):
        load(path, frames=None)


@pytest.mark.parametrize(
    "how", [{"slices": 3}, X265 | {"x265-params": "slices=3:ctu=16:pools=1:wpp=1"}]
)
def test_a_slice_that_is_missing(tmp_path, how):
    """The last unit of the first packet becomes one of a type that decoders pass over."""
    path = write(tmp_path / "a.mp4", count=3, size=(128, 96), **how)
    decode(path).check(load(path, frames=3))
    data, (at, size) = bytearray(path.read_bytes()), packet_places(path)[0]
    end = at + size
    while (following := at + 4 + struct.unpack_from(">I", data, at)[0]) < end:
        at = following
    data[at + 4] = 38 << 1 if "codec" in how else 12
    path.write_bytes(data)
    with pytest.raises(fl.SampleError, match="frame 0 is damaged"):
        load(path, frames=3)


def test_results_do_not_depend_on_what_a_thread_decoded_before(files, tmp_path, capfd):
    """With damage that a decoder may not notice, and may then fill with whatever it holds."""
    rng = random.Random(0)
    for name, source in files.items():
        for copy in range(12):
            data = bytearray(source.read_bytes())
            for _ in range(copy % 2 * 2):
                data[rng.randrange(len(data))] = rng.randrange(256)
            (tmp_path / f"{name}.{copy}").write_bytes(data)
    paths = sorted(tmp_path.iterdir())
    first = outcomes(paths, frames=6, start="uniform")
    assert len(files) * 4 <= len(first) < len(paths)
    second = outcomes(paths[::-1], threads=2, frames=6, start="uniform")
    assert first.keys() == second.keys()
    for path, clip in first.items():
        np.testing.assert_array_equal(clip, second[path], path)
    assert capfd.readouterr() == ("", "")


def test_a_size_that_changes(tmp_path):
    small = write(tmp_path / "a.mp4", count=10)
    large = write(tmp_path / "b.mp4", count=10, size=(96, 64))
    (tmp_path / "list").write_text("file a.mp4\nfile b.mp4\n")
    path = ffmpeg("-f", "concat", "-i", tmp_path / "list", "-c", "copy", tmp_path / "joined.mp4")
    np.testing.assert_array_equal(
        load(path, offsets=[0.2])["video"], load(small, offsets=[0.2])["video"]
    )
    np.testing.assert_array_equal(
        load(path, offsets=[0.6])["video"], load(large, offsets=[0.2])["video"]
    )
    with pytest.raises(fl.SampleError, match="size changes .* from 64 x 48 to 96 x 64"):
        load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not in a known format"),
        (b"ffconcat version 1.0\nfile good.mp4\n", CONCAT),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\ngood.mp4\n#EXT-X-ENDLIST\n", "format"),
    ],
)
def test_what_is_no_video(files, tmp_path, content, cause, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.mp4").write_bytes(files["h264.mp4"].read_bytes())
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(fl.SampleError, match=rf"a\.mp4.*{cause}"):
        load(tmp_path / "a.mp4")


def test_a_movie_whose_frames_are_in_another_file(tmp_path):
    """QuickTime lets a track name the file that has its samples."""
    other = write(tmp_path / "other.mov", count=3)
    data = bytearray(other.read_bytes())
    name = b"other.mov"
    alias = struct.pack(">10x B27s 12x B63s 16x HH 16x", 1, b"v", len(name), name, 1, 1)
    alias += struct.pack(">HH12s HH", 2, 12, b"v:" + name, 0xFFFF, 0)
    at = data.index(b"dref") + 12
    video_files.replace(
        data,
        at,
        12,
        struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias,
        b"moov",
        b"trak",
        b"mdia",
        b"minf",
        b"dinf",
        b"dref",
    )
    offset, size = packet_places(other)[0]
    data[offset : offset + size] = bytes(size)
    (tmp_path / "a.mov").write_bytes(data)
    with av.open(str(tmp_path / "a.mov"), options={"enable_drefs": "1"}) as file:
        assert len(list(file.decode(video=0))) == 3
    with pytest.raises(fl.SampleError, match="another file"):
        load(tmp_path / "a.mov")


def test_an_encrypted_video(tmp_path):
    keys = {"encryption_key": "01" * 16, "encryption_kid": "02" * 16}
    path = write(tmp_path / "a.mp4", count=3, muxer={"encryption_scheme": "cenc-aes-ctr", **keys})
    with pytest.raises(fl.SampleError, match="encrypted"):
        load(path)


def test_a_codec_that_is_not_supported(tmp_path):
    with pytest.raises(fl.SampleError, match="codec is mjpeg, which is not supported"):
        load(write(tmp_path / "a.avi", "mjpeg", count=1, pixels="yuvj420p"))


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("h264.mp4", {"max_pixels": 64 * 48 - 1}),
        ("h264.mp4", {"max_frames": 23}),
        ("h264.mp4", {"max_bytes": 1000}),
        ("h264.mkv", {"max_bytes": 1000}),
    ],
)
def test_limits_hold_with_an_index_in_the_cache(files, name, limit):
    load(files[name], max_pixels=64 * 48, max_frames=24)
    [(argument, value)] = limit.items()
    with pytest.raises(fl.SampleError, match=f"{argument}={value}"):
        load(files[name], **limit)


def test_a_whole_video_has_a_limit_on_its_decoded_size(files):
    size = load(files["h264.mp4"], frames=None)["video"].size
    load(files["h264.mp4"], frames=None, max_bytes=size)
    with pytest.raises(fl.SampleError, match="24 frames of 64 x 48 pixels are more than max_bytes"):
        load(files["h264.mp4"], frames=None, max_bytes=size - 1)


def test_the_limit_on_pixels_holds_where_the_container_understates_them(files, tmp_path):
    data = bytearray(files["h264.mp4"].read_bytes())
    struct.pack_into(">HH", data, data.index(b"avc1", data.index(b"stsd")) + 28, 16, 16)
    (tmp_path / "a.mp4").write_bytes(data)
    with pytest.raises(fl.SampleError, match="max_pixels=1000"):
        load(tmp_path / "a.mp4", max_pixels=1000)


def test_a_file_that_is_replaced_gets_a_new_index(files, tmp_path):
    for source in files.values():
        (tmp_path / "a").write_bytes(source.read_bytes())
        decode(source).check(load(tmp_path / "a", frames=3, stride=5))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_threads_decode(files):
    data = fl.files(list(files.values()) * 3).map(ops.decode_video(frames=3, stride=4)).batch(1)
    wanted = [batch["video"].sum() for batch in fl.Loader(data, seed=0)]
    for _ in zip(range(3), fl.Loader(data, threads=2), strict=False):
        if not (child := os.fork()):
            try:
                os._exit([batch["video"].sum() for batch in fl.Loader(data, seed=0)] != wanted)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_clip_of_a_long_video_reads_little_of_it(tmp_path, bucket, proxy, monkeypatch, suffix):
    def for_ten_minutes(packets):
        span = max(packet.pts for packet in packets) * 250 // 249
        for turn in range(60):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts = packet.pts + turn * span, packet.dts + turn * span
                copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
                yield copy

    source = write(tmp_path / "source.mp4", count=250, crf=5, preset="veryfast", sc_threshold=0)
    path = remux(source, tmp_path / f"long{suffix}", for_ten_minutes)
    uri, size = bucket.put(path.name, path.read_bytes()), path.stat().st_size
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FEEDLINE_CACHE_TIERS", "none")
    load(uri, frames=1, start="first")
    if suffix == ".mp4":
        assert sum(proxy.downloaded().values()) < 0.2 * size
    proxy.clear()
    sample = load(uri, offsets=309 + np.arange(50) / 25)  # across a key frame
    assert 0 < sum(proxy.downloaded().values()) < 0.03 * size
    sample["frame_indices"] = sample["frame_indices"] % 250
    decode(source).check(sample)
