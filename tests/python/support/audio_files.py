"""Audio files in every format, and the samples that soundfile and FFmpeg read of them."""

import functools
import io
import struct
from fractions import Fraction

import av
import numpy as np
import soundfile

import feedline as fl
from feedline import ops


def sound(seconds, rate=16000, channels=1, seed=0):
    """Tones, bursts of noise and silences, so that a codec's rate and block sizes vary.
    The first 0.4 seconds are never silent."""
    rng = np.random.default_rng(seed)
    time = np.arange(int(seconds * rate) + 37) / rate
    pitch = rng.uniform(150, 400, (channels, 1))
    tones = 0.2 * np.sin(2 * np.pi * pitch * (time + 0.02 * np.sin(5 * time)))
    levels = np.append([0.01, 0.15], rng.choice([0, 0.01, 0.01, 0.15], int(seconds * 5) + 1))
    loudness = levels[(time * 5).astype(int)]
    noise = rng.normal(size=tones.shape)
    return ((tones * (loudness > 0) + loudness * noise).clip(-1, 0.99)).astype(np.float32)


def by_soundfile(samples, rate, kind, subtype=None, **options):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", rate, len(samples), subtype, format=kind, **options) as out:
        for first in range(0, samples.shape[1], 1 << 16):  # libvorbis puts a write on the stack
            out.write(samples[:, first : first + (1 << 16)].T)
    return file.getvalue()


class Pipe(io.BytesIO):
    """A writer cannot go back in it, to fill in a header."""

    def seekable(self):
        return False


def by_ffmpeg(
    samples, rate, kind, codec, *, muxer=None, video=False, pipe=False, comment="", **options
):
    file = Pipe() if pipe else io.BytesIO()
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(samples)]
    with av.open(file, "w", kind, options=muxer or {}) as container:
        if video:
            pictures = container.add_stream("mpeg4", 2, width=160, height=160, bit_rate=10**7)
        options = {"strict": "-2"} | {name: str(value) for name, value in options.items()}
        stream = container.add_stream(codec, rate, options, layout=layout)
        if comment:
            stream.metadata["comment"] = comment
        for number, first in enumerate(range(0, samples.shape[1], rate // 2)):
            if video:
                pixels = np.random.default_rng(number).integers(0, 256, (160, 160, 3), np.uint8)
                container.mux(pictures.encode(av.VideoFrame.from_ndarray(pixels)))
            part = np.ascontiguousarray(samples[:, first : first + rate // 2])
            frame = av.AudioFrame.from_ndarray(part, "fltp", layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, first, Fraction(1, rate)
            container.mux(stream.encode(frame))
        for each in container.streams:
            container.mux(each.encode())
    return file.getvalue()


# Each is a writer, seconds, a rate, channels, and the writer's other arguments. Most are larger
# than what is read at once.
FILES = {
    "pcm16.wav": (by_soundfile, 3, 16000, 2, "WAV", "PCM_16"),
    "pcm8.wav": (by_soundfile, 1, 8000, 1, "WAV", "PCM_U8"),
    "pcm24.wav": (by_soundfile, 1, 22050, 3, "WAVEX", "PCM_24"),
    "pcm32.wav": (by_soundfile, 1, 8000, 1, "RF64", "PCM_32"),
    "float.wav": (by_soundfile, 1, 8000, 2, "WAV", "FLOAT"),
    "double.wav": (by_soundfile, 1, 8000, 1, "WAV", "DOUBLE"),
    "ulaw.wav": (by_soundfile, 10, 8000, 1, "WAV", "ULAW"),
    "adpcm.wav": (by_soundfile, 1, 8000, 2, "WAV", "IMA_ADPCM"),
    "gsm.wav": (by_soundfile, 1, 8000, 1, "WAV", "GSM610"),
    "a.aiff": (by_soundfile, 3, 16000, 1, "AIFF", "PCM_24"),
    "a.au": (by_soundfile, 1, 8000, 2, "AU", "PCM_16"),
    "a.w64": (by_soundfile, 1, 8000, 1, "W64", "PCM_16"),
    "a.sph": (by_soundfile, 3, 8000, 2, "NIST", "PCM_16"),
    "mono.flac": (by_soundfile, 20, 16000, 1, "FLAC", "PCM_16"),
    "pcm24.flac": (by_soundfile, 3, 44100, 2, "FLAC", "PCM_24"),
    "cbr.mp3": (by_ffmpeg, 5, 44100, 2, "mp3", "libmp3lame", {"b": 128000}),
    "vbr.mp3": (by_soundfile, 8, 22050, 1, "MP3", {"bitrate_mode": "VARIABLE"}),
    "thin.mp3": (by_ffmpeg, 6, 24000, 2, "mp3", "libmp3lame", {"b": 8000}),
    "8k.mp3": (by_ffmpeg, 6, 8000, 1, "mp3", "libmp3lame"),
    "a.mp2": (by_ffmpeg, 3, 32000, 1, "mp2", "mp2", {"b": 192000}),
    "stereo.ogg": (by_soundfile, 6, 44100, 2, "OGG", "VORBIS"),
    "mono.ogg": (by_soundfile, 8, 16000, 1, "OGG", "VORBIS"),
    "music.opus": (by_ffmpeg, 5, 48000, 2, "ogg", "libopus", {"b": 128000, "compression_level": 0}),
    "speech.opus": (by_ffmpeg, 5, 16000, 1, "ogg", "libopus", {"b": 16000, "application": "voip"}),
    "surround.opus": (by_ffmpeg, 1, 48000, 6, "ogg", "libopus", {"compression_level": 0}),
    "a.aac": (by_ffmpeg, 10, 16000, 1, "adts", "aac", {"b": 64000, "aac_coder": "fast"}),
    "a.m4a": (by_ffmpeg, 7, 44100, 1, "ipod", "aac", {"b": 80000, "aac_coder": "fast"}),
    "alac.m4a": (by_ffmpeg, 2, 16000, 2, "ipod", "alac"),
    "video.mp4": (by_ffmpeg, 10, 16000, 1, "mp4", "aac", {"video": True, "aac_coder": "fast"}),
    "fragments.mp4": (by_ffmpeg, 2, 16000, 1, "mp4", "aac", {"muxer": {"frag_duration": "500000"}}),
    "pcm.mov": (by_ffmpeg, 2, 16000, 2, "mov", "pcm_s16le", {"video": True}),
    "opus.webm": (by_ffmpeg, 3, 48000, 1, "webm", "libopus", {"compression_level": 0}),
    "surround_opus.webm": (by_ffmpeg, 1, 48000, 6, "webm", "libopus", {"compression_level": 0}),
    "vorbis.webm": (by_ffmpeg, 2, 44100, 2, "webm", "vorbis"),
    "ac3.mkv": (by_ffmpeg, 5, 32000, 2, "matroska", "ac3", {"video": True}),
    "mp3.avi": (by_ffmpeg, 4, 22050, 1, "avi", "libmp3lame", {"video": True}),
}


def source_of(name):
    return sound(*FILES[name][1:4])


@functools.cache
def content(name):
    writer, _, rate, _, *arguments = FILES[name]
    options = arguments.pop() if isinstance(arguments[-1], dict) else {}
    return writer(source_of(name), rate, *arguments, **options)


def save(folder, name, data=None):
    (folder / name).write_bytes(content(name) if data is None else data)
    return folder / name


def soundfile_samples(file):
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return samples.T, rate


def ffmpeg_samples(file):
    with av.open(file) as container:
        convert = av.AudioResampler("fltp").resample
        frames = [part for frame in container.decode(audio=0) for part in convert(frame)]
    return np.concatenate([frame.to_ndarray() for frame in frames], axis=1), frames[0].sample_rate


def decoded(path, **options):
    """A file's sample, with all its channels unless told otherwise."""
    return fl.files([path]).map(ops.decode_audio(**{"mono": False} | options))[0]


def segments(path, times, **options):
    """A dataset of a file's segments, each a start and an end."""
    listing = path.with_name(path.name + ".csv")
    listing.write_text("path,start,end\n" + "".join(f"{path.name},{a},{b}\n" for a, b in times))
    decode = ops.decode_audio(**{"mono": False} | options, start_field="start", end_field="end")
    return fl.manifest(listing, label=None, into="data").map(decode)


def id3_tag(body):
    frame = b"APIC" + struct.pack(">IH", len(body), 0) + body
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


def without_length(flac):
    """As a FLAC encoder writes to a pipe."""
    return flac[:12] + bytes(6) + flac[18:21] + bytes([flac[21] & 0xF0]) + bytes(20) + flac[42:]
