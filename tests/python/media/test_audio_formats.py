"""Whole files, against soundfile and FFmpeg, and files as people really save them."""

import io
import struct

import numpy as np
import pytest
import soundfile
from audio_files import (
    FILES,
    by_ffmpeg,
    by_soundfile,
    content,
    decoded,
    ffmpeg_samples,
    id3_tag,
    save,
    segments,
    sound,
    soundfile_samples,
    source_of,
    without_length,
)
from waveforms import assert_close

CONTAINERS = (".aac", ".m4a", ".mp4", ".mov", ".webm", ".mkv", ".avi")
# How far another build of the same library may be. Opus's versions differ in their arithmetic.
BOUNDS = {".mp3": 1e-6, ".mp2": 1e-6, ".ogg": 1e-6, ".opus": 1e-4}
PICTURE = np.random.default_rng(0).bytes(70_000) + content("8k.mp3")[-2000:]


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(CONTAINERS)])
def test_gives_soundfiles_samples(tmp_path, name):
    path = save(tmp_path, name)
    expected, rate = soundfile_samples(path)
    sample = decoded(path)
    assert sample["sample_rate"] == rate
    assert_close(sample["audio"], expected, BOUNDS.get(path.suffix, 0))
    assert_close(decoded(path, mono=True)["audio"], sample["audio"].mean(axis=0), 0)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(CONTAINERS)])
def test_gives_ffmpegs_samples_of_a_track(tmp_path, name):
    path = save(tmp_path, name)
    expected, rate = ffmpeg_samples(path)
    sample = decoded(path)
    assert sample["sample_rate"] == rate
    audio = sample["audio"]
    if name == "ac3.mkv" and audio.shape[1] > expected.shape[1]:
        audio = audio[:, 256:]  # FFmpeg drops this delay from version 6 on
    assert 0 <= expected.shape[1] - audio.shape[1] < 1024  # it may keep MP4's padding
    # AAC's random noise is FFmpeg's only until the decoder first starts afresh.
    same = min(audio.shape[1], 120 * 1024)
    assert_close(audio[:, :same], expected[:, :same], 1e-4 if "opus" in name else 1e-5)


def test_aac_without_random_noise_is_ffmpegs_throughout(tmp_path):
    data = by_ffmpeg(sound(20), 16000, "adts", "aac", aac_pns=0, aac_coder="fast")
    path = save(tmp_path, "a.aac", data)
    assert_close(decoded(path)["audio"], ffmpeg_samples(path)[0], 1e-5)


@pytest.mark.parametrize(
    "name", ["cbr.mp3", "vbr.mp3", "music.opus", "a.m4a", "video.mp4", "opus.webm", "alac.m4a"]
)
def test_an_encoders_delay_and_padding_are_dropped(tmp_path, name):
    audio, source = decoded(save(tmp_path, name))["audio"], source_of(name)
    is_rounded = name in ("a.m4a", "video.mp4")  # their edit lists count milliseconds
    assert 0 <= audio.shape[1] - source.shape[1] <= is_rounded * FILES[name][2] // 1000
    audio = audio[:, : source.shape[1]]
    errors = [np.abs(np.roll(audio, shift) - source).mean() for shift in (0, -1, 1)]
    assert errors[0] == min(errors)


def test_real_files(real_data):
    paths = [path for path in (real_data / "audio").rglob("*.*") if path.suffix != ".txt"]
    assert len(paths) > 80
    for path in paths:
        try:
            expected, rate = soundfile_samples(path)
        except (soundfile.LibsndfileError, ValueError):  # FLAC of 12 or 20 bits, or of no length
            expected, rate = ffmpeg_samples(path)
        sample = decoded(path)
        assert sample["sample_rate"] == rate, path
        assert_close(sample["audio"], expected, BOUNDS.get(path.suffix, 0))
        crop = decoded(path, seconds=0.05, start="center")["audio"]
        first = (expected.shape[1] - crop.shape[1]) // 2
        assert_close(crop, sample["audio"][:, first : first + crop.shape[1]], 0)


def with_sizes(wav, riff, data):
    at = wav.index(b"data") + 4
    return wav[:4] + struct.pack("<I", riff) + wav[8:at] + struct.pack("<I", data) + wav[at + 4 :]


def with_chunks(wav, before, after=b""):
    body = b"WAVE" + before + wav[12:] + after
    return b"RIFF" + struct.pack("<I", len(body)) + body


def chunk(name, body, padded=True):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2 * padded)


def ape_tag(body):
    end = b"APETAGEX" + struct.pack("<III", 2000, len(body) + 32, 1)
    return end + b"\0\0\0\xa0" + bytes(8) + body + end + b"\0\0\0\x80" + bytes(8)


def with_picture(flac):
    return flac[:42] + b"\6" + len(PICTURE).to_bytes(3, "big") + PICTURE + flac[42:]


def mp3_in_wav(mp3):
    stated = struct.pack("<HHIIHH", 0x55, 2, 44100, 16000, 1, 0)
    return with_chunks(b"", chunk(b"fmt ", stated), chunk(b"data", mp3) + chunk(b"LIST", b"ab"))


ID3V1 = b"TAG" + b"x" * 125
VARIANTS = {
    "WAV with sizes of 0": ("pcm16.wav", lambda x: with_sizes(x, 0, 0)),
    "WAV with only the outer size": ("pcm16.wav", lambda x: with_sizes(x, len(x) - 8, 0)),
    "WAV of a killed recorder": ("pcm16.wav", lambda x: with_sizes(x, 36, 0)),
    "WAV from ffmpeg's pipe": ("pcm16.wav", lambda x: with_sizes(x, 2**32 - 1, 2**32 - 1)),
    "WAV from sox's pipe": ("pcm16.wav", lambda x: with_sizes(x, 0x7FFFF024, 0x7FFFF000)),
    "mu-law with sizes of 0": ("ulaw.wav", lambda x: with_sizes(x, 0, 0)[:-1]),
    "WAV with tags": (
        "pcm16.wav",
        lambda x: with_chunks(x, chunk(b"JUNK", PICTURE + b"x"), chunk(b"id3 ", id3_tag(b"x"))),
    ),
    "WAV with an unpadded chunk": ("pcm16.wav", lambda x: with_chunks(x, chunk(b"bext", b"x", 0))),
    "WAV with many chunks": ("pcm8.wav", lambda x: with_chunks(x, chunk(b"JUNK", PICTURE) * 80)),
    "WAV after ID3": ("pcm16.wav", lambda x: id3_tag(b"x") + x),
    "MP3 in WAV": ("cbr.mp3", mp3_in_wav),
    "FLAC with no length": ("mono.flac", without_length),
    "FLAC with no length and ID3": ("pcm24.flac", lambda x: without_length(x) + ID3V1),
    "FLAC with ID3": ("mono.flac", lambda x: id3_tag(PICTURE) + x + ID3V1),
    "FLAC with a picture": ("mono.flac", with_picture),
    "MP3 with ID3": ("vbr.mp3", lambda x: id3_tag(PICTURE) + id3_tag(b"x") + x + ID3V1),
    "MP3 with padding after ID3": ("vbr.mp3", lambda x: id3_tag(b"x") + bytes(5000) + x),
    "MP3 with APE": ("cbr.mp3", lambda x: x + ape_tag(PICTURE) + ID3V1),
    "MP3 with lyrics": ("cbr.mp3", lambda x: x + b"LYRICSBEGIN la la 000017LYRICS200" + ID3V1),
    "ADTS with ID3": ("a.aac", lambda x: id3_tag(PICTURE) + x + ID3V1),
    "Ogg with ID3": ("stereo.ogg", lambda x: id3_tag(PICTURE) + x + ID3V1),
}


def assert_decodes_to(path, expected, rate, within=0):
    """Whole, in crops, and when it is measured."""
    assert_close(decoded(path)["audio"], expected, within)
    count = expected.shape[1]
    spans = [(first, first + count // 5) for first in range(0, count * 4 // 5, count // 9)]
    data = segments(path, np.divide(spans, rate))
    for row, (first, end) in enumerate(spans):
        assert_close(data[row]["audio"], expected[:, first:end], within)
    whole = segments(path, [(0, -1)])
    assert len(whole.filter_duration((count - 0.5) / rate, (count + 0.5) / rate)) == 1


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_files_samples_whatever_its_suffix(tmp_path, variant):
    name, change = VARIANTS[variant]
    clean = decoded(save(tmp_path, name))
    path = save(tmp_path, "wrong.m4a", change(content(name)))
    assert_decodes_to(path, clean["audio"], clean["sample_rate"])


def test_a_wav_whose_size_has_wrapped_around(tmp_path):
    wav = by_soundfile(sound(1), 16000, "WAV", "PCM_16")
    with open(tmp_path / "long.wav", "wb") as file:
        file.write(wav[:44])
        file.seek(44 + 2**32)  # a hole, which takes no room
        file.write(wav[44:])
    crop = decoded(tmp_path / "long.wav", start=2**31 / 16000)["audio"]
    assert_close(crop, soundfile_samples(io.BytesIO(wav))[0], 0)


@pytest.mark.parametrize("kind", ["wav", "w64", "au", "aiff", "flac", "matroska"])
def test_what_ffmpeg_writes_to_a_pipe(tmp_path, kind):
    source = np.round(sound(3) * 2**15) / 2**15
    codec = {"flac": "flac", "au": "pcm_s16be", "aiff": "pcm_s16be"}.get(kind, "pcm_s16le")
    data = by_ffmpeg(source, 16000, kind, codec, pipe=True)
    audio = decoded(save(tmp_path, "a", data))["audio"]
    assert_close(audio[:, : source.shape[1]], source, 0)
    assert audio.shape[1] - source.shape[1] in range(4)  # Wave64's padding


def test_vbr_with_no_header_is_counted_to_its_end(tmp_path):
    whole = content("vbr.mp3")
    bare = whole[whole.index(b"\xff\xf3", whole.index(b"Xing") + 140) :]
    path = save(tmp_path, "bare.mp3", bare)
    expected, rate = ffmpeg_samples(path)
    assert expected.shape[1] > source_of("vbr.mp3").shape[1]
    assert_decodes_to(path, expected, rate, 1e-5)


def test_a_broadcast_may_start_within_a_packet(tmp_path):
    audio = decoded(save(tmp_path, "a.mp3", content("cbr.mp3")[20_000:]))["audio"]
    whole = decoded(save(tmp_path, "cbr.mp3"))["audio"]
    padding = -(whole.shape[1] + 1105) % 1152
    assert_close(audio[:, -100_000 - padding : -padding], whole[:, -100_000:], 1e-6)


def test_joined_mp3_files_are_decoded_to_the_end(tmp_path):
    one = decoded(save(tmp_path, "cbr.mp3"))["audio"]
    path = save(tmp_path, "two.mp3", content("cbr.mp3") + ID3V1 + content("cbr.mp3"))
    both = decoded(path)["audio"]
    assert_close(both[:, : one.shape[1]], one, 0)
    assert 0 < both.shape[1] - 2 * one.shape[1] < 5 * 1152
    assert_decodes_to(path, both, 44100)


def test_chained_ogg_is_its_links_end_to_end(tmp_path):
    short = by_soundfile(sound(0.1, 44100, 2), 44100, "OGG", compression_level=0.9)
    links = [content("stereo.ogg"), short, short, content("stereo.ogg")]
    expected = np.concatenate([soundfile_samples(io.BytesIO(x))[0] for x in links], axis=1)
    assert_decodes_to(save(tmp_path, "a.ogg", b"".join(links)), expected, 44100, 1e-6)


@pytest.mark.parametrize("channels", [3, 6])
def test_ogg_keeps_its_own_order_of_channels(tmp_path, channels):
    path = save(tmp_path, "a.ogg", by_soundfile(sound(0.3, 8000, channels), 8000, "OGG"))
    assert_close(decoded(path)["audio"], soundfile_samples(path)[0], 1e-6)


def test_ogg_with_a_long_comment_and_tiny_pages(tmp_path):
    source = sound(1, 44100, 2)
    plain = by_ffmpeg(source, 44100, "ogg", "vorbis")
    odd = by_ffmpeg(
        source, 44100, "ogg", "vorbis", muxer={"page_duration": "1"}, comment="x" * 99999
    )
    assert len(odd) > len(plain) + 99999
    assert_decodes_to(
        save(tmp_path, "a.ogg", odd), soundfile_samples(io.BytesIO(plain))[0], 44100, 1e-6
    )


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("count", [1, 600])
def test_a_very_short_file(tmp_path, kind, count):
    path = save(tmp_path, "a", by_soundfile(sound(1)[:, 5000 : 5000 + count], 16000, kind))
    assert_close(decoded(path)["audio"], soundfile_samples(path)[0], 1e-6)
    assert decoded(path, sample_rate=4000)["audio"].shape == (1, max(count // 4, 1))
