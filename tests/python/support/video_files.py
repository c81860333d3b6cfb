"""Writes small videos with PyAV, and decodes them from start to end to compare with."""

import contextlib
import functools
import os
import struct
import subprocess
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType

import feedline as fl

os.environ.setdefault("SVT_LOG", "0")

# The shares of red and blue in luma, by the numbers of H.273.
LUMA = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
BT601 = (0.299, 0.114)
QUIET = {"libx265": {"x265-params": "log-level=none:pools=none:frame-threads=1"}}


@functools.cache
def picture(index, width, height, pixels):
    """Stripes that move, and the frame's number as a row of squares."""
    y, x = np.mgrid[:height, :width]
    waves = [(x + 2 * index) / 5, (y - index) / 4, (x + y + 3 * index) / 7]
    rgb = (128 + 120 * np.sin(np.stack(waves, axis=-1))).astype(np.uint8)
    for bit in range(8):
        rgb[:6, 6 * bit : 6 * bit + 6] = 255 * (index >> bit & 1)
    return av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=pixels)


@contextlib.contextmanager
def usual_scheduling():
    """As root, SVT-AV1 gives the calling thread real-time priority. Every later test and its child
    processes would inherit that, and could starve the rest of the machine."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)


@usual_scheduling()
def write(
    path,
    codec="libx264",
    *,
    count=40,
    size=(64, 48),
    pixels="yuv420p",
    rate=25,
    times=None,
    muxer=None,
    sound=False,
    color=None,
    p_frames=0,
    **options,
):
    """`times` are in milliseconds, `color` is a matrix and a range, and the rest the codec's."""
    for name, quiet in QUIET.get(codec, {}).items():
        options[name] = ":".join(filter(None, [quiet, options.get(name)]))
    with av.open(str(path), "w", options=muxer or {}) as file:
        stream = file.add_stream(codec, rate, {key: str(value) for key, value in options.items()})
        stream.width, stream.height, stream.pix_fmt = *size, pixels
        context = stream.codec_context
        context.thread_count = 1
        if times is not None:
            context.time_base = stream.time_base = Fraction(1, 1000)
        if color:
            context.colorspace, context.color_range = color
        audio = file.add_stream("aac", 8000, layout="mono") if sound else None
        for index, time in enumerate(range(count) if times is None else times):
            frame = picture(index, *size, pixels)
            frame.pts, frame.time_base = time, Fraction(1, rate if times is None else 1000)
            frame.pict_type = PictureType.P if 0 < index < p_frames else PictureType.NONE
            file.mux(stream.encode(frame))
            if audio:
                noise = np.random.default_rng(index).random((1, 8000 // rate), np.float32)
                samples = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
                samples.sample_rate, samples.pts = 8000, index * noise.size
                file.mux(audio.encode(samples))
        file.mux(stream.encode() + (audio.encode() if audio else []))
    return Path(path)


def ffmpeg(*arguments):
    """For what PyAV cannot write. Returns the last argument."""
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)
    return arguments[-1]


def remux(source, path, change=lambda packets: packets):
    """Copies the video's packets, or those that `change` makes of them."""
    with av.open(str(source)) as given, av.open(str(path), "w") as file:
        stream = file.add_stream_from_template(given.streams.video[0], opaque=True)
        for packet in change([each for each in given.demux(video=0) if each.size]):
            packet.stream = stream
            file.mux(packet)
    return Path(path)


def set_matrix(path, a, b, c, d):
    """Sets the display matrix of an MP4 file's first track."""
    data = bytearray(path.read_bytes())
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *matrix)
    path.write_bytes(data)


def replace(data, at, size, new, *boxes):
    """Replaces bytes of an MP4 file's table, which must come last, within the boxes so named."""
    data[at : at + size] = new
    for box in boxes:
        start = data.index(box, data.rindex(b"moov")) - 4
        struct.pack_into(
            ">I", data, start, struct.unpack_from(">I", data, start)[0] + len(new) - size
        )


def exact_rgb(frame, step=1):
    """The standards' formula, in floats. A chroma sample serves all the pixels that it covers."""
    depth = frame.format.components[0].bits
    planes = []
    for plane in frame.planes:
        samples = np.frombuffer(plane, np.uint16 if depth > 8 else np.uint8)
        y = np.arange(0, frame.height, step) >> (plane.height < frame.height)
        x = np.arange(0, frame.width, step) >> (plane.width < frame.width)
        planes.append(samples.reshape(plane.height, -1)[y][:, x].astype(np.float32))
    top, unit = 2**depth - 1, 2 ** (depth - 8)
    if frame.format.is_rgb:
        return np.stack([planes[2], planes[0], planes[1]], -1) * 255 / top
    is_full = frame.color_range == 2
    y = planes[0] / top if is_full else (planes[0] - 16 * unit) / (219 * unit)
    u, v = [(each - 128 * unit) / (top if is_full else 224 * unit) for each in planes[1:]] or (0, 0)
    kr, kb = LUMA.get(frame.colorspace, BT601)
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    return (255 * np.stack([red, green, blue], -1)).clip(0, 255)


@dataclass
class Decoded:
    frames: list
    turns: int = 0

    @property
    def times(self):
        times = np.sort([frame.time for frame in self.frames])
        return times - times[0]

    def check(self, sample, field="video", indices="frame_indices", step=1):
        """The sample has the frames that it says, each colour within 0.6 of the exact one."""
        clip = sample[field].reshape(-1, *sample[field].shape[-3:])
        for got, index in zip(clip, sample[indices].ravel(), strict=True):
            frame, stored = self.frames[index], np.rot90(got, -self.turns)
            assert stored.shape == (frame.height, frame.width, 3)
            assert np.abs(stored[::step, ::step] - exact_rgb(frame, step)).max() <= 0.6, (
                f"frame {index}"
            )


def decode(path, stream=0):
    with av.open(str(path)) as file:
        file.streams.video[stream].thread_count = 1
        file.streams.video[stream].codec_context.options = {"flags": "+bitexact+unaligned"}
        frames = list(file.decode(video=stream))
    return Decoded(frames, round(frames[0].rotation / 90))


def load(path, *after, **arguments):
    """One sample."""
    return fl.files([path]).map(fl.ops.decode_video(**arguments), *after)[0]


def rows(path, op, **fields):
    """A dataset whose rows have those fields, and all take their frames from one file."""
    fields = {name: np.asarray(values) for name, values in fields.items()}
    names = [Path(path).name] * len(next(iter(fields.values())))
    read = fl.ops.read_file("{name}", root=Path(path).parent)
    return fl.arrays(name=names, **fields).map(read, op)
