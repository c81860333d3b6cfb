"""A video's sound keeps to its frames' clock."""

import numpy as np
import pytest
from video_files import ffmpeg, rows

import feedline as fl
from feedline import ops

pytest.importorskip("feedline_media")

RATE = 16000
FLASH = "color=black:s=32x32:r=25:d=2,drawbox=c=white:t=fill:enable='gte(n,35)'"
BEEP = f"aevalsrc='gte(t,1.4)*sin(2000*PI*t)':d=2:s={RATE}"
# Options for the picture's input, the sound's, and the output.
COPIES = {
    "plain.mp4": ([], [], []),
    "plain.mkv": ([], [], []),
    "fragments.mp4": ([], [], ["-movflags", "frag_keyframe+empty_moov"]),
    "edit_list.mp4": (["-ss", 0.52], ["-ss", 0.52], []),
    "cut_between_key_frames.mp4": ([], [], ["-ss", 0.2]),
    "late_sound.mp4": ([], ["-itsoffset", 0.3], []),
    "late_sound.mkv": ([], ["-itsoffset", 0.3], []),
    "late_picture.mp4": (["-itsoffset", 0.3], [], []),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """It turns white as a tone starts."""
    path = tmp_path_factory.mktemp("sound") / "a.mp4"
    return ffmpeg("-f", "lavfi", "-i", FLASH, "-f", "lavfi", "-i", BEEP, "-g", 12, path)


def flash_seconds(sample):
    return sample["frame_times"][np.argmax(sample["video"][:, 0, 0, 0] > 128)]


def beep_seconds(sample):
    return np.argmax(np.abs(sample["audio"]) > 0.3) / RATE


@pytest.mark.parametrize("name", COPIES)
def test_sound_counts_from_the_first_frame(tmp_path, source, name):
    picture, sound, output = COPIES[name]
    inputs = *picture, "-i", source, *sound, "-i", source, "-map", "0:v", "-map", "1:a"
    path = ffmpeg(*inputs, *output, "-c", "copy", tmp_path / name)
    video = ops.decode_video(frames=None, with_times=True, keep=True)
    whole = fl.files([path]).map(video, ops.decode_audio())[0]
    late = 0.3 * (name.startswith("late_sound") - name.startswith("late_picture"))
    assert beep_seconds(whole) - flash_seconds(whole) == pytest.approx(late, abs=0.002)
    if late > 0:
        assert not whole["audio"][: RATE // 5].any()

    starts = [0, 0.1, 0.8]
    crops = rows(path, ops.decode_audio(seconds=0.25, start="first", start_field="at"), at=starts)
    for row, start in enumerate(starts):
        wanted = whole["audio"][round(start * RATE) :][: RATE // 4]
        np.testing.assert_array_equal(crops[row]["audio"], wanted)


def test_the_sound_of_a_random_clip(source):
    data = fl.files([source] * 4).map(
        ops.decode_video(frames=40, with_times=True, keep=True),
        ops.decode_audio(start_field="frame_times", start="first", seconds=1.6),
    )
    samples = [data[row] for row in range(4)]
    assert len({sample["frame_times"][0] for sample in samples}) > 1
    for sample in samples:
        wanted = flash_seconds(sample) - sample["frame_times"][0]
        assert beep_seconds(sample) == pytest.approx(wanted, abs=0.002)


def test_the_sound_of_a_video_that_cannot_be_decoded(tmp_path, source):
    path = ffmpeg("-i", source, "-c:v", "mjpeg", "-c:a", "copy", tmp_path / "a.mkv")
    assert beep_seconds(fl.files([path]).map(ops.decode_audio())[0]) == pytest.approx(
        1.4, abs=0.002
    )


def test_opus_of_a_low_rate_loses_its_padding(tmp_path, source):
    path = ffmpeg(
        "-i", source, "-af", "atrim=end=1.5", "-c:a", "libopus", "-vn", tmp_path / "a.webm"
    )
    assert len(fl.files([path]).map(ops.decode_audio(sample_rate=RATE))[0]["audio"]) == 1.5 * RATE
