"""Writes short audio files of each kind: python seed_media_audio.py FOLDER"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python/support"))
from audio_files import by_ffmpeg, by_soundfile, id3_tag, sound, without_length


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    short, long = sound(0.02, 8000, 2, seed=2), sound(0.8, 8000, seed=2)
    kinds = [("WAV", "PCM_24"), ("RF64", "FLOAT"), ("WAV", "IMA_ADPCM"), ("NIST", "ULAW")]
    seeds = [by_soundfile(short, 8000, *kind) for kind in [*kinds, ["AIFF"], ["AU"], ["W64"]]]
    flac = by_ffmpeg(sound(3, 8000), 8000, "flac", "flac", frame_size=256)  # enough to search in
    seeds += [flac, without_length(by_soundfile(long, 8000, "FLAC"))]
    mp3 = by_ffmpeg(long, 8000, "mp3", "libmp3lame")
    seeds += [mp3, id3_tag(b"x") + bytes(9) + mp3 * 2, by_ffmpeg(long, 8000, "adts", "aac")]
    pages = {"page_duration": "100000"}
    opus = by_ffmpeg(long, 8000, "ogg", "libopus", muxer=pages, b=8000)
    seeds += [opus * 2, by_soundfile(long, 8000, "OGG"), by_ffmpeg(long, 8000, "ipod", "aac")]
    seeds.append(by_ffmpeg(long, 8000, "webm", "libopus", b=8000))
    for number, seed in enumerate(seeds):
        (folder / str(number)).write_bytes(bytes([150, 99]) + seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
