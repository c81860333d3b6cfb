"""Any frame of any kind of file is the one that a sequential decode gives."""

import contextlib
import re
import struct

import av
import numpy as np
import pytest
import video_files
from video_files import decode, ffmpeg, load, remux, rows, write

import feedline as fl
from feedline import ops

pytest.importorskip("feedline_media")


def x264(parameters="", **more):
    return {"x264-params": f"keyint=12:scenecut=0:b-adapt=0:{parameters}".rstrip(":"), **more}


def x265(parameters=""):
    parameters = f"keyint=12:scenecut=0:b-adapt=0:bframes=3:{parameters}".rstrip(":")
    return {"codec": "libx265", "preset": "ultrafast", "x265-params": parameters}


VP9 = {"codec": "libvpx-vp9", "g": 12, "cpu-used": 5}
AV1 = {"codec": "libsvtav1", "size": (64, 64), "g": 16, "preset": 11, "svtav1-params": "lp=1"}
MPEG4 = {"codec": "mpeg4", "g": 12, "bf": 2}
ODD = {"size": (67, 35)}

WRITTEN = {
    "pyramid.mp4": x264(sound=True),
    "pyramid.mov": x264(),
    "pyramid.mkv": x264(sound=True),
    "pyramid.avi": x264(sound=True),
    "no_b_frames.mp4": x264("bframes=0"),
    "intra.mp4": x264("keyint=1"),
    "open_gop.mp4": x264("open-gop=1:keyint=11"),
    "open_gop.mkv": x264("open-gop=1"),
    "open_gop.avi": x264("open-gop=1:keyint=11"),
    "intra_refresh.mp4": x264("intra-refresh=1:bframes=0:keyint=8"),
    "intra_refresh.mkv": x264("intra-refresh=1:bframes=0:keyint=8"),
    "slices.mp4": x264("slices=3:aud=1:repeat-headers=1"),
    "interlaced.mp4": x264("interlaced=1", size=(64, 64)),
    "fast_start.mp4": x264(muxer={"movflags": "faststart"}),
    "fragments.mp4": x264(sound=True, muxer={"movflags": "frag_keyframe+empty_moov"}),
    "dash.mp4": x264(muxer={"movflags": "frag_keyframe+dash+global_sidx"}),
    "negative_offsets.mp4": x264(muxer={"movflags": "negative_cts_offsets"}),
    "live.mkv": x264(muxer={"live": "1"}),
    "late_start.mp4": x264(times=range(5000, 6600, 40)),
    "edit_list.mp4": x264(times=range(-200, 1400, 40)),
    "variable_rate.mp4": x264(times=np.cumsum([10, 70, 33, 200] * 10).tolist()),
    "10_bits.mp4": x264(pixels="yuv420p10le", count=14),
    "422.mp4": x264(pixels="yuv422p", count=14),
    "444.mkv": x264(pixels="yuv444p", count=14, **ODD),
    "444_10_bits.mp4": x264(pixels="yuv444p10le", count=14, **ODD),
    "rgb.mp4": x264(codec="libx264rgb", pixels="rgb24", count=14),
    "cropped.mp4": x264("crop-rect=2,4,6,8", count=14),
    "hevc_open_gop.mp4": x265("keyint=11"),
    "hevc_closed_gop.mkv": x265("open-gop=0:radl=2:min-keyint=12"),
    "hevc_layers.mov": x265("temporal-layers=3"),
    "hevc_10_bits.mp4": {**x265(), "pixels": "yuv420p10le", "count": 14},
    "hevc_gray.mp4": {**x265(), "pixels": "gray", "count": 14},
    "vp8.webm": {"codec": "libvpx", "g": 12, **ODD},
    "vp9.webm": VP9 | ODD,
    "vp9.mp4": VP9,
    "vp9.avi": VP9 | {"count": 14},
    "vp9_440.webm": VP9 | ODD | {"pixels": "yuv440p", "count": 14},
    "av1.mp4": AV1,
    "av1_10_bits.webm": AV1 | {"pixels": "yuv420p10le", "count": 20},
    "mpeg4.mp4": MPEG4,
    "mpeg4.mkv": MPEG4,
    "mpeg4.avi": MPEG4 | ODD,
    "mpeg4_dropped_frames.avi": {"codec": "mpeg4", "times": [0, 40, 80, 200, 240, 400, 440]},
}


def check_every_frame(path, decoded=None, **arguments):
    """All at once, each alone, and at a stride that leaves frames out."""
    decoded = decoded or decode(path)
    whole = load(path, frames=None, with_times=True, **arguments)
    assert whole["frame_indices"].tolist() == list(range(len(decoded.frames)))
    decoded.check(whole)
    times = whole["frame_times"]
    alone = rows(path, ops.decode_video(time_field="at", **arguments), at=times)
    for index, batch in enumerate(fl.Loader(alone.batch(1), threads=1)):
        assert batch["frame_indices"].item() == index
        np.testing.assert_array_equal(batch["video"][0, 0], whole["video"][index], f"{index}")
    for stride in (3, 4):
        clips = load(path, frames=4, stride=stride, clips=3, **arguments)
        np.testing.assert_array_equal(clips["video"], whole["video"][clips["frame_indices"]])
    return times


@pytest.mark.parametrize("name", WRITTEN)
def test_every_frame(tmp_path, name, capfd):
    path = write(tmp_path / name, **WRITTEN[name])
    decoded = decode(path)
    capfd.readouterr()
    times = check_every_frame(path, decoded)
    if not name.endswith(".avi"):  # which has no times for FFmpeg to give
        np.testing.assert_allclose(times, decoded.times, atol=1e-6)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "name", ["open_gop.mp4", "hevc_open_gop.mp4", "mpeg4.mp4", "vp9.webm", "av1.mp4"]
)
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_file_that_was_cut_at_an_open_key_frame(tmp_path, name, suffix):
    def from_second_key(packets):
        return packets[[i for i, packet in enumerate(packets) if packet.is_keyframe][1] :]

    source = write(tmp_path / name, **WRITTEN[name])
    check_every_frame(remux(source, tmp_path / f"cut{suffix}", from_second_key))


@pytest.mark.parametrize("name", ["open_gop.mp4", "hevc_open_gop.mp4"])
def test_a_cut_that_dropped_the_frames_that_led_its_key_frame(tmp_path, name):
    source = write(tmp_path / name, **WRITTEN[name])
    path = remux(
        source, tmp_path / "cut.mkv", lambda packets: [p for p in packets if p.pts >= 11 * 512]
    )
    check_every_frame(path, video_files.Decoded(decode(source).frames[11:]))


def test_a_file_that_starts_between_key_frames(tmp_path):
    source = write(tmp_path / "whole.mp4", **x264())
    path = remux(source, tmp_path / "cut.mkv", lambda packets: packets[5:])
    check_every_frame(path, video_files.Decoded(decode(source).frames[12:]))


@pytest.mark.parametrize(
    ("how", "suffix"),
    [
        (x264(), ".mp4"),
        (x265(), ".mkv"),
        (MPEG4, ".mp4"),
        (x264("keyint=99", count=58, p_frames=50), ".mp4"),
        (x265("keyint=99") | {"count": 58, "p_frames": 50}, ".mp4"),
    ],
)
def test_times_that_are_in_the_order_of_decoding(tmp_path, how, suffix):
    """As when a raw stream is copied into a container."""

    def without_reordering(packets):
        for packet, time in zip(packets, sorted(each.pts for each in packets), strict=True):
            packet.pts = packet.dts = time
        return packets

    source = write(tmp_path / "source.mp4", **how)
    path = remux(source, tmp_path / f"raw{suffix}", without_reordering)
    check_every_frame(path, decode(source))


@pytest.mark.parametrize("name", ["pyramid.mp4", "hevc_open_gop.mp4", "vp9.mp4", "av1.mp4"])
def test_a_table_that_calls_every_frame_a_key(tmp_path, name):
    path = write(tmp_path / name, **WRITTEN[name])
    decoded = decode(path)
    path.write_bytes(path.read_bytes().replace(b"stss", b"free"))
    check_every_frame(path, decoded)


def test_an_edit_list_with_a_gap(tmp_path):
    path = write(tmp_path / "edited.mp4", **x264(muxer={"movie_timescale": "1000"}))
    data = bytearray(path.read_bytes())
    at = data.index(b"elst") + 8
    origin = struct.unpack_from(">I", data, at + 8)[0]
    edits = 2, 400, origin + 3 * 512, 1 << 16, 480, origin + 19 * 512, 1 << 16
    video_files.replace(
        data, at, 16, struct.pack(">7I", *edits), b"moov", b"trak", b"edts", b"elst"
    )
    frames = decode(path).frames
    path.write_bytes(data)
    check_every_frame(path, video_files.Decoded(frames[3:13] + frames[19:31]))


@pytest.mark.parametrize("suffix", [".avi", ".mp4"])
def test_packed_b_frames(tmp_path, suffix):
    source = write(tmp_path / "source.mp4", **x264())
    path = ffmpeg("-i", source, "-c:v", "libxvid", "-bf", 2, "-g", 12, tmp_path / "xvid.avi")
    path = ffmpeg("-i", path, "-c", "copy", tmp_path / f"copy{suffix}")
    with av.open(str(path)) as file:
        assert any(bytes(packet).count(b"\0\0\1\xb6") == 2 for packet in file.demux())
    check_every_frame(path)


@pytest.mark.parametrize("suffix", [".avi", ".mp4"])
def test_an_mpeg4_picture_that_is_not_coded_is_no_frame(tmp_path, suffix):
    def with_empty_picture(packets):
        empty = av.Packet(b"\0\0\1\xb6" + 0b01_0_1_00011_1_0_01111.to_bytes(2, "big"))
        empty.time_base, empty.pts, empty.dts = packets[3].time_base, packets[3].pts, packets[3].dts
        for packet in packets[3:]:
            packet.pts = packet.dts = packet.pts + packet.duration
        return [*packets[:3], empty, *packets[3:]]

    source = write(tmp_path / "source.mp4", "mpeg4", count=14)
    path = remux(source, tmp_path / f"gap{suffix}", with_empty_picture)
    assert check_every_frame(path, decode(source))[2:4].tolist() == pytest.approx([0.08, 0.16])


def test_the_encoders_version_counts_after_the_first_key_frame(tmp_path):
    """Before version 151, x264 wrote 4:4:4 wrongly. Its version is in the first packet alone."""
    path = write(tmp_path / "a.mp4", **x264(pixels="yuv444p", count=14, crf=10))
    right = load(path, offsets=[0.5])["video"]
    path.write_bytes(re.sub(rb"x264 - core \d\d\d", b"x264 - core 148", path.read_bytes()))
    with contextlib.suppress(fl.SampleError):
        assert not np.array_equal(load(path, offsets=[0.5])["video"], right)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_hidden_frames(tmp_path, codec):
    source = write(tmp_path / "source.mp4", **x264())
    options = "-i", source, "-c:v", codec, "-auto-alt-ref", 1, "-lag-in-frames", 16, "-b:v", "50k"
    options += "-passlogfile", tmp_path / "log", "-cpu-used", 4, "-g", 30
    ffmpeg(*options, "-pass", 1, "-f", "null", "-")
    apart = ["-bsf:v", "vp9_superframe_split"] if codec == "libvpx-vp9" else []
    path = ffmpeg(*options, "-pass", 2, *apart, tmp_path / "hidden.webm")
    check_every_frame(path)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_parts_with_their_own_headers_that_were_joined(tmp_path, suffix):
    write(tmp_path / "a.mp4", **x264(count=20))
    write(tmp_path / "b.mp4", **x264("cabac=0:ref=1", count=20, crf=35))
    (tmp_path / "list").write_text("file a.mp4\nfile b.mp4\nfile a.mp4\n")
    joined = tmp_path / f"joined{suffix}"
    check_every_frame(ffmpeg("-f", "concat", "-i", tmp_path / "list", "-c", "copy", joined))


def joined(path, *parts):
    listing = path.with_suffix(".txt")
    listing.write_text("".join(f"file '{part}'\n" for part in parts))
    return ffmpeg("-f", "concat", "-safe", 0, "-i", listing, "-c", "copy", path)


def test_joined_parts_keep_their_own_colours(tmp_path):
    """FFmpeg gives a part that states no colours those of the part before, if it decoded that."""
    first = write(tmp_path / "a.mp4", **x264("colormatrix=bt709", count=14))
    second = write(tmp_path / "b.mp4", **x264(count=14))
    parts = video_files.Decoded(decode(first).frames + decode(second).frames)
    check_every_frame(joined(tmp_path / "joined.mp4", first, second), parts)


def test_joined_parts_that_overlap_in_time(tmp_path):
    """The second has hidden frames, which the joined file shows at whatever times are left."""
    first = write(tmp_path / "a.mp4", **x264(count=16))
    second = write(tmp_path / "b.mp4", **x264(times=range(-240, 400, 40)))
    path = joined(tmp_path / "joined.mp4", first, second)
    decoded = decode(path)
    assert len(decoded.frames) == 32 and min(np.diff([each.pts for each in decoded.frames])) < 0
    decoded.check(load(path, frames=32, if_short="error"))
    decoded.check(load(path, frames=3, stride=2, clips=2, start="center"))


@pytest.mark.parametrize("name", ["open_gop.mp4", "hevc_open_gop.mp4"])
def test_a_cut_whose_leading_frames_have_negative_times(tmp_path, name):
    source = write(tmp_path / name, **WRITTEN[name])
    path = ffmpeg("-ss", 0.5, "-i", source, "-c", "copy", tmp_path / "cut.mkv")
    check_every_frame(path, video_files.Decoded(decode(source).frames[11:]))


def test_a_table_with_two_descriptions(tmp_path):
    """Editors join parts so, without a header in any packet."""
    parts = [x264("bframes=0", count=14), x264("bframes=0:cabac=0:ref=1", count=14, crf=35)]
    a, b = [write(tmp_path / f"{i}.mp4", **how) for i, how in enumerate(parts)]

    def with_b(packets):
        with av.open(str(b)) as file:
            more = [each for each in file.demux(video=0) if each.size]
        for packet in more:
            packet.pts = packet.dts = packet.pts + 14 * 512
        return packets + more

    def description(data):
        at = data.index(b"avc1", data.index(b"stsd")) - 4
        return data[at : at + struct.unpack_from(">I", data, at)[0]]

    path = remux(a, tmp_path / "both.mp4", with_b)
    data, table = bytearray(path.read_bytes()), (b"moov", b"trak", b"mdia", b"minf", b"stbl")
    first = struct.unpack_from(">I", data, data.index(b"stco") + 12)[0]
    second = first + sum(struct.unpack_from(">14I", data, data.index(b"stsz") + 16))
    own = description(data)
    for box, size, content in [
        (b"stco", 8, struct.pack(">3I", 2, first, second)),
        (b"stsc", 16, struct.pack(">7I", 2, 1, 14, 1, 2, 14, 2)),
        (b"stsd", 4 + len(own), struct.pack(">I", 2) + own + description(b.read_bytes())),
    ]:
        video_files.replace(data, data.index(box) + 8, size, content, *table, box)
    path.write_bytes(data)
    check_every_frame(path, video_files.Decoded(decode(a).frames + decode(b).frames))


def test_matroska_with_stripped_headers(tmp_path):
    """As older versions of mkvmerge wrote it. Some zeros follow its end."""

    def element(name, *parts):
        content = b"".join(parts)
        return bytes.fromhex(name) + (1 << 28 | len(content)).to_bytes(4, "big") + content

    source = write(tmp_path / "source.mp4", **x264())
    with av.open(str(source)) as file:
        extradata = file.streams.video[0].codec_context.extradata
        blocks = [
            element(
                "a3", struct.pack(">BhB", 0x81, p.pts * 40 // 512, p.is_keyframe << 7), bytes(p)[2:]
            )
            for p in file.demux(video=0)
            if p.size
        ]
    stripping = element("5034", element("4254", b"\3"), element("4255", b"\0\0"))
    track = [element("d7", b"\1"), element("83", b"\1"), element("86", b"V_MPEG4/ISO/AVC")]
    track += [element("63a2", extradata), element("6d80", element("6240", stripping))]
    track += [element("e0", element("b0", b"\x40"), element("ba", b"\x30"))]
    tracks = element("1654ae6b", element("ae", *track))
    segment = element("18538067", tracks, element("1f43b675", element("e7", b"\0"), *blocks))
    path = tmp_path / "stripped.mkv"
    path.write_bytes(element("1a45dfa3", element("4282", b"matroska")) + segment + bytes(100))
    check_every_frame(path, decode(source))


@pytest.mark.parametrize("matrix", [1, 2, 4, 5, 6, 7, 9])
@pytest.mark.parametrize("color_range", [1, 2])
def test_colours(tmp_path, matrix, color_range):
    pixels = "yuv420p10le" if matrix in (5, 9) else "yuv420p"
    path = write(tmp_path / "a.mp4", count=1, pixels=pixels, color=(matrix, color_range))
    decoded = decode(path)
    assert decoded.frames[0].colorspace == matrix
    assert (decoded.frames[0].color_range == 2) == (color_range == 2)
    sample = load(path, frames=1)
    decoded.check(sample)
    if pixels == "yuv420p":
        theirs = decoded.frames[0].to_ndarray(format="rgb24")
        assert np.abs(sample["video"][0].astype(int) - theirs).max() <= 3


def test_colours_that_only_the_container_states(tmp_path):
    path = write(tmp_path / "a.mkv", "mpeg4", count=1, color=(1, 2))
    decoded = decode(path)
    decoded.frames[0].colorspace, decoded.frames[0].color_range = 1, 2
    decoded.check(load(path, frames=1))


TURNS = {
    (0, 1, -1, 0): lambda clip: np.rot90(clip, -1, (1, 2)),
    (-1, 0, 0, -1): lambda clip: np.rot90(clip, 2, (1, 2)),
    (0, -1, 1, 0): lambda clip: np.rot90(clip, 1, (1, 2)),
    (-1, 0, 0, 1): lambda clip: clip[:, :, ::-1],
    (1, 0, 0, -1): lambda clip: clip[:, ::-1],
    (0, 1, 1, 0): lambda clip: clip.swapaxes(1, 2),
    (0, -1, -1, 0): lambda clip: clip.swapaxes(1, 2)[:, ::-1, ::-1],
}


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p12le", "gbrp"])
def test_rotation_and_flips(tmp_path, pixels):
    options = "-frames", 1, "-c:v", "libvpx-vp9", "-pix_fmt", pixels, tmp_path / "a.mp4"
    path = ffmpeg("-f", "lavfi", "-i", "testsrc=s=531x45", *options)
    decode(path).check(load(path, frames=1))
    stored = load(path, frames=1)["video"]
    for matrix, turn in TURNS.items():
        video_files.set_matrix(path, *matrix)
        shown = turn(stored)
        np.testing.assert_array_equal(load(path, frames=1)["video"], shown, f"{matrix}")
        for side in (39, 41):  # from odd corners and from even ones
            top, left = [(each - side) // 2 for each in shown.shape[1:3]]
            crop = load(path, ops.center_crop(side), frames=1)["video"]
            np.testing.assert_array_equal(crop, shown[:, top : top + side, left : left + side])


def test_cover_art_is_no_video(tmp_path):
    video = write(tmp_path / "a.mp4", count=5, sound=True)
    cover = "-f", "lavfi", "-i", "color=s=128x128:d=0.04", "-i", video, "-c", "copy"
    art = "-map", 0, "-c:1", "png", "-disposition:1", "attached_pic"
    both = ffmpeg(*cover, "-map", "1:v", *art, tmp_path / "both.mp4")
    decode(video).check(load(both, frames=5))
    with pytest.raises(fl.SampleError, match="has no video stream"):
        load(ffmpeg(*cover, "-map", "1:a", *art, tmp_path / "song.mp4"))


def test_the_choice_of_a_stream(tmp_path):
    small, large = write(tmp_path / "s.mp4", count=3), write(tmp_path / "l.mp4", size=(80, 64))
    path = ffmpeg("-i", small, "-i", large, "-map", 0, "-map", 1, "-c", "copy", tmp_path / "a.mp4")
    decode(large).check(load(path))
    decode(small).check(load(path, stream=0))
    decode(large).check(load(path, stream=1))
    with pytest.raises(fl.SampleError, match="has no video stream 2"):
        load(path, stream=2)


SAMPLINGS = [
    {"frames": 4, "stride": 4},
    {"frames": 3, "fps": 2.5, "clips": 2},
    {"frames": 3, "start": "first"},
    {"frames": 3, "stride": 7, "start": "center"},
    {"frames": 8, "start": "uniform"},
]


def test_real_videos(real_data):
    suffixes = ".mp4", ".mkv", ".webm", ".avi"
    paths = sorted(each for each in (real_data / "video").rglob("*") if each.suffix in suffixes)
    alike = [
        each
        for each in paths
        if each.parent.name in ("asl_gestures", "observation.images.ego_view")
    ]
    paths = [each for each in paths if each not in alike] + alike[::12]
    assert paths
    for path in paths:
        decoded = decode(path)
        for sampling in SAMPLINGS:
            sample = load(path, stream=0, **sampling)
            decoded.check(sample, step=7)
        assert sample["frame_indices"][-1] == len(decoded.frames) - 1, path
