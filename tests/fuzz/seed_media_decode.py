"""Writes seeds for fuzz_media_decode into the folder that is given, with one run of ffmpeg."""

import subprocess
import sys
from pathlib import Path

SOUND = "sine=440:sample_rate=16000:duration=0.2"
PICTURES = "testsrc=size=32x32:rate=10:duration=0.8,format=yuv420p"
AUDIO = {
    "s16.wav": "-t 0.05",
    "adpcm.wav": "-c:a adpcm_ima_wav",
    "s16.aiff": "-t 0.05",
    "mono.flac": "-frame_size 576 -metadata_header_padding 0",
    "stereo.mp3": "-ac 2",
    "vorbis.ogg": "-c:a libvorbis",
    "opus.ogg": "-c:a libopus",
    "aac.m4a": "-b:a 16k",
    "adts.aac": "-b:a 16k",
    "opus.webm": "-c:a libopus",
    "mp3.avi": "-c:a libmp3lame",
}
VIDEO = {
    "h264.mp4": "-c:v libx264 -g 4 -bf 2",
    "fragments.mp4": "-c:v libx264 -g 4 -movflags frag_keyframe+empty_moov",
    "h264.avi": "-c:v libx264 -g 4",
    "hevc.mov": "-c:v libx265 -x265-params keyint=4:info=0:log-level=none",
    "vp9.webm": "-c:v libvpx-vp9 -g 4 -pix_fmt yuv420p10le",
    "av1.mkv": "-c:v libaom-av1 -g 4 -cpu-used 8",
    "mpeg4.avi": "-c:v mpeg4 -g 4 -bf 1",
}

folder = Path(sys.argv[1])
command = f"ffmpeg -nostdin -v error -f lavfi -i {SOUND} -f lavfi -i {PICTURES}"
for source, kinds in enumerate([AUDIO, VIDEO]):
    for name, options in kinds.items():
        command += f" -map {source} -bitexact {options} {name}"
subprocess.run(command.split(), cwd=folder, check=True)

for number, name in enumerate([*AUDIO, *VIDEO]):
    path = folder / name
    path.write_bytes(bytes([(name in VIDEO) | number % 3 << 1]) + path.read_bytes())
