"""Decoding of audio, in CPU time on one thread, beside soundfile.

Each format is written from the same recordings: those under AUDIO, end to end, or else a synthetic
signal. There are three tasks, and both sides give float32 with the same channels and rate:

- whole: every clip of 5 seconds, with all its channels.
- 16 kHz mono: the same clips, mixed down and resampled. soundfile's side uses NumPy and soxr.
- crop: 2 seconds from a random place in a long file. soundfile opens it and seeks. Feedline's index
  is cached, and "first crop" is the cost of the visit that makes it.

soundfile does not read AAC, so PyAV stands in. The files are in the page cache. A figure is the
least of several runs in turns. With the defaults it takes about a minute the first time.
"""

import json
import sys
import time
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr
from common import ROOT, in_turns, make_parser, scratch_folder, table

import feedline as fl
from feedline import ops

sys.path.append(str(ROOT / "tests/python/support"))
from audio_files import by_ffmpeg, by_soundfile, ffmpeg_samples, sound

CLIP_SECONDS, CROP_SECONDS = 5, 2
# A rate, the channels, and how to write them.
FORMATS = {
    "wav": (44100, 2, lambda x, rate: by_soundfile(x, rate, "WAV", "PCM_16")),
    "speech.flac": (16000, 1, lambda x, rate: by_soundfile(x, rate, "FLAC")),
    "flac": (44100, 2, lambda x, rate: by_soundfile(x, rate, "FLAC")),
    "mp3": (44100, 2, lambda x, rate: by_ffmpeg(x, rate, "mp3", "libmp3lame", b=128000)),
    "speech.ogg": (16000, 1, lambda x, rate: by_soundfile(x, rate, "OGG")),
    "ogg": (44100, 2, lambda x, rate: by_soundfile(x, rate, "OGG")),
    "speech.opus": (16000, 1, lambda x, rate: by_ffmpeg(x, rate, "ogg", "libopus", b=16000)),
    "opus": (48000, 2, lambda x, rate: by_ffmpeg(x, rate, "ogg", "libopus", b=96000)),
    "m4a": (44100, 2, lambda x, rate: by_ffmpeg(x, rate, "ipod", "aac", aac_coder="fast")),
}


def signal(folder, seconds, rate, channels):
    if not folder:
        return sound(seconds, rate, channels)
    parts = []
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".flac", ".ogg")):
        if sum(map(len, parts)) < seconds * rate:
            samples, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
            parts.append(soxr.resample(samples[:, [0, -1][:channels]], own_rate, rate))
    return np.resize(np.concatenate(parts), (seconds * rate, channels)).T.clip(-1, 0.999)


def write_files(args, name):
    """Gives the clips and the long file."""
    rate, channels, write = FORMATS[name]
    long = args.work_dir / f"long-{args.seconds}.{name}"
    clips = [args.work_dir / f"{number}.{name}" for number in range(4)]
    if not long.exists():
        samples, count = signal(args.audio, args.seconds, rate, channels), CLIP_SECONDS * rate
        for number, clip in enumerate(clips):
            clip.write_bytes(write(samples[:, number * count :][:, :count], rate))
        long.write_bytes(write(samples, rate))
    return clips * 4, long


def read_whole(path):
    if path.suffix == ".m4a":
        samples, rate = ffmpeg_samples(path)
        return samples.T, rate
    return soundfile.read(path, dtype="float32")


def read_resampled(path):
    samples, rate = read_whole(path)
    if samples.ndim > 1:
        samples = (samples[:, 0] + samples[:, 1]) * 0.5  # far faster than mean()
    return samples if rate == 16000 else soxr.resample(samples, rate, 16000)


def read_crop(path, share):
    if path.suffix != ".m4a":
        with soundfile.SoundFile(path) as file:
            count = CROP_SECONDS * file.samplerate
            file.seek(int(share * (file.frames - count)))
            return file.read(count, dtype="float32")
    with av.open(path) as file:
        stream, parts = file.streams.audio[0], []
        count = CROP_SECONDS * stream.rate
        file.seek(int(share * (stream.duration - count)), stream=stream)
        for frame in file.decode(stream):
            parts.append(frame.to_ndarray())
            if len(parts) * frame.samples > count:
                break
        return np.concatenate(parts, axis=1)


def milliseconds_each(results):
    started = time.process_time()
    count = sum(1 for _ in results)
    return (time.process_time() - started) * 1000 / count


def compare(paths, options, peer, rounds):
    with fl.Loader(fl.files(paths).map(ops.decode_audio(**options)), threads=0, seed=0) as loader:
        runs = {
            "feedline": lambda: milliseconds_each(loader),
            "peer": lambda: milliseconds_each(map(peer, paths)),
        }
        return {name: min(times) for name, times in in_turns(runs, rounds).items()}


def measure(args, name):
    clips, long = write_files(args, name)
    crop, rng = {"mono": False, "seconds": CROP_SECONDS}, np.random.default_rng(0)
    cold = fl.files([long]).map(ops.decode_audio(**crop))
    first_crop = milliseconds_each(cold[row] for row in [0])
    tasks = {
        "whole": (clips, {"mono": False}, read_whole),
        "16 kHz mono": (clips, {"sample_rate": 16000}, read_resampled),
        "crop": ([long] * 24, crop, lambda path: read_crop(path, rng.random())),
    }
    return {task: compare(*job, args.rounds) for task, job in tasks.items()}, first_crop


def main():
    parser = make_parser(__doc__)
    parser.add_argument("audio", type=Path, nargs="?", metavar="AUDIO", help="of FLAC or Ogg files")
    parser.add_argument("--work-dir", type=Path, default=ROOT / "build/audio-decoding")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--seconds", type=int, default=60, help="of the long file")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.work_dir.mkdir(parents=True, exist_ok=True)
    with scratch_folder():
        results = {name: measure(args, name) for name in args.formats}
    if args.json:
        print(json.dumps(results))
        return
    rows = [
        [name]
        + [f"{x['feedline']:.2f} ms, {x['peer'] / x['feedline']:.2f}x" for x in tasks.values()]
        + [f"{first_crop:.1f} ms"]
        for name, (tasks, first_crop) in results.items()
    ]
    print(table(["Format", "Whole", "16 kHz mono", "Crop", "First crop"], rows))


if __name__ == "__main__":
    main()
