"""Bad input: it is refused by name, in silence, and whatever the cache holds."""

import contextlib

import av
import numpy as np
import pytest
from audio_files import FILES, by_soundfile, content, decoded, save, segments, without_length
from pipelines import encoded, noise
from waveforms import assert_close

import feedline as fl
from feedline import ops


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    for name in FILES:
        content(name)
    capfd.readouterr()
    yield
    assert capfd.readouterr() == ("", "")


def refused(path, message, **options):
    for _ in range(2):  # the second time, the cache has whatever the first left
        with pytest.raises(fl.SampleError, match=message) as caught:
            decoded(path, **options)
        assert path.name in str(caught.value)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_was_cut_short(tmp_path, name):
    data = content(name)
    for size in (3, 13, 30, 45, 100, len(data) // 3 + 1, len(data) * 9 // 10 + 1):
        refused(save(tmp_path, f"{size}{name}", data[:size]), "cut short|damaged")


def test_an_mp3_that_was_cut_between_packets(tmp_path):
    data = content("cbr.mp3")
    refused(
        save(tmp_path, "a.mp3", data[: data.rindex(b"\xff\xfb\x92", 0, 50_000)]), "has 1.. of its"
    )


def test_a_flac_of_no_length_that_was_cut_short(tmp_path):
    refused(save(tmp_path, "a.flac", without_length(content("pcm24.flac"))[:-5000]), "cut short")


@pytest.mark.parametrize(
    "name", ["mono.flac", "cbr.mp3", "a.mp2", "stereo.ogg", "music.opus", "a.aac", "opus.webm"]
)
@pytest.mark.parametrize("hole", [b"", bytes(3001), b"\x55" * 3001], ids=["lost", "zeros", "junk"])
def test_a_hole_in_the_middle(tmp_path, name, hole):
    data = content(name)
    middle = len(data) // 2 + 7
    refused(save(tmp_path, name, data[:middle] + hole + data[middle + 3001 :]), "damaged")


def test_a_whole_frame_that_is_missing_from_flac(tmp_path):
    data = content("mono.flac")
    first, second = (data.index(b"\xff\xf8\xc5\x08" + bytes([number])) for number in (9, 10))
    refused(save(tmp_path, "a.flac", data[:first] + data[second:]), "damaged or cut short at 2.30")


def test_a_crop_of_damaged_flac_is_right_or_refused(tmp_path):
    whole = decoded(save(tmp_path, "mono.flac"))["audio"]
    data = content("mono.flac")
    path = save(tmp_path, "a.flac", data[:150_000] + bytes(30_000) + data[180_000:-20_000])
    crops, good = segments(path, [(second, second + 1) for second in range(20)]), 0
    for second in range(20):
        with contextlib.suppress(fl.SampleError):
            assert_close(crops[second]["audio"], whole[:, second * 16000 :][:, :16000], 0)
            good += 1
    assert 8 < good < 19


@pytest.mark.parametrize("name", FILES)
def test_random_damage_has_one_verdict(tmp_path, name):
    """Samples of PCM or MP3 have no checksum, so a result need not be right. It must be one."""
    rng, paths = np.random.default_rng(0), []
    for number in range(8):
        data = np.frombuffer(content(name), np.uint8).copy()
        data[rng.integers(0, (60, 600, 5000, len(data))[number % 4], 3) % len(data)] ^= 0x5A
        paths.append(save(tmp_path, f"{number}", data.tobytes()))
    crops = fl.files(paths).map(ops.decode_audio(seconds=0.2, start="center", max_samples=10**6))

    def verdict(row):
        try:
            return crops[row]["audio"].tobytes()
        except fl.SampleError as error:
            return str(error)

    cold = [verdict(row) for row in range(8)]
    assert [verdict(row) for row in reversed(range(8))] == cold[::-1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>" * 100, "not in a known format"),
        (bytes(200_000), "not in a known format"),
        (encoded(noise(64, 64)), "format"),
        ("a text".encode("utf-16") * 999, "not audio|format"),
        (by_soundfile(np.zeros((1, 0)), 8000, "WAV"), "no samples"),
        (by_soundfile(np.zeros((1, 0)), 8000, "WAV") + b"LIST\4\0\0\0INFO", "no samples"),
        (by_soundfile(np.zeros((1, 0)), 8000, "OGG"), "no samples"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\npcm16.wav\n#EXT-X-ENDLIST\n", "format"),
    ],
    ids=range(9),
)
def test_what_is_no_audio(tmp_path, data, message):
    refused(save(tmp_path, "a.wav", data), message)


def test_a_video_with_no_sound(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 1, width=16, height=16)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(noise(16, 16))) + stream.encode())
    refused(tmp_path / "a.mp4", "no audio stream")


@pytest.mark.parametrize("names", [("cbr.mp3", "8k.mp3"), ("stereo.ogg", "mono.ogg")])
def test_joined_files_of_different_rates(tmp_path, names):
    refused(save(tmp_path, "a", b"".join(map(content, names))), "different files joined")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ((1.5, 2), "the start is at 1.5 s, but the recording lasts 1.00"),
        ((0, 1.6), "the end is at 1.6 s, but the recording lasts 1.00"),
        ((0.5, 0.5), "from 0.5 s to 0.5 s"),
        ((-0.5, 0.5), "from -0.5 s"),
        ((1e300, -1), "the start is at"),
    ],
)
def test_times_outside_the_file(tmp_path, times, message):
    with pytest.raises(fl.SampleError, match=message):
        segments(save(tmp_path, "pcm8.wav"), [times])[0]


def test_limits(tmp_path):
    path = save(tmp_path, "pcm16.wav")
    refused(path, "96074 samples, and max_samples is 96073", max_samples=96073)
    refused(path, "max_samples", max_samples=96073, sample_rate=100)
    assert decoded(path, max_samples=96073, seconds=1)["audio"].shape == (2, 16000)
    refused(
        save(tmp_path, "a.wav", by_soundfile(np.zeros((1, 9)), 2, "WAV")), "2 Hz", sample_rate=8000
    )
    flac = content("mono.flac")
    refused(save(tmp_path, "a.flac", flac[:22] + b"\xff" + flac[23:]), "max_samples")


def test_on_error_passes_over_bad_files(tmp_path):
    good, bad = save(tmp_path, "cbr.mp3"), save(tmp_path, "bad.mp3", content("cbr.mp3")[:9000])
    data = fl.files([good, bad, good]).map(ops.decode_audio(seconds=0.1)).batch(3)
    with fl.Loader(data, on_error="skip") as loader:
        (batch,) = loader
        assert batch["__id__"].tolist() == [0, 2]
        assert loader.stats()["failure_count"] == 1
