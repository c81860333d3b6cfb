"""The fields that go with a recording: its times, its rate and its length."""

import json

import numpy as np
import pytest
import soundfile
from waveforms import voice

import feedline as fl
from feedline import ops


@pytest.fixture
def paths(tmp_path):
    """One second at 16 kHz, and half a second at 8 kHz."""
    soundfile.write(tmp_path / "wide.wav", voice(16000), 16000)
    soundfile.write(tmp_path / "narrow.wav", voice(4000), 8000)
    return [str(tmp_path / "wide.wav"), str(tmp_path / "narrow.wav")]


def json_lines(tmp_path, rows):
    file = tmp_path / "rows.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return fl.lines(file).map(ops.read_file("{file}"))


def first_batch(data):
    with fl.Loader(data) as loader:
        return loader.peek()


def test_lines_may_lack_a_time(tmp_path, paths):
    times = [{}, {"offset": 0.25, "duration": 5e-1}, {"offset": None, "duration": 1}]
    decode = ops.decode_audio(start_field="offset", duration_field="duration")
    data = json_lines(tmp_path, [{"file": paths[0]} | row for row in times]).map(decode)
    whole = soundfile.read(paths[0], dtype="float32")[0]
    for sample, expected in zip(data, [whole, whole[4000:12000], whole], strict=True):
        np.testing.assert_array_equal(sample["audio"], expected)
    assert len(data.filter_duration(0.75)) == 2


@pytest.mark.parametrize("others", [[], [0.5]])
def test_a_time_that_is_text_is_shown(tmp_path, paths, others):
    rows = [{"file": paths[0], "offset": time} for time in ["0:00.5", *others]]
    with pytest.raises(fl.SampleError, match=r"number of seconds, not the text .*0:00\.5"):
        json_lines(tmp_path, rows).map(ops.decode_audio(start_field="offset"))[0]


@pytest.mark.parametrize("order", [1, -1])
def test_two_recordings_keep_their_own_rates(paths, order):
    low = ops.decode_audio(sample_rate=8000, into="low", keep=True)
    data = fl.files(paths).map(*[low, ops.decode_audio(keep=True)][::order])
    assert (data[0]["sample_rate"], data[0]["low_sample_rate"]) == (16000, 8000)
    assert data.map(ops.kaldi_fbank())[0]["fbank_length"] == 98
    assert data.map(ops.kaldi_fbank(field="low", sample_rate=8000))[0]["fbank_length"] == 98
    with pytest.raises(fl.SampleError, match="8000 samples a second, and not 16000"):
        data.map(ops.kaldi_fbank(field="low"))[0]


@pytest.mark.parametrize("into", ["audio", "wave"])
def test_one_array_has_one_rate(paths, into):
    data = fl.files(paths).map(ops.decode_audio(into=into))
    with pytest.raises(ValueError, match=f"'{into}' at 16000 and at 8000 samples a second"):
        first_batch(data.batch(2).map(ops.pad_audio(fields=into)))


def test_a_column_of_milliseconds_does_not_cut_the_audio(tmp_path, paths):
    rows = [{"file": paths[0], "audio_length": 1000}, {"file": paths[1], "audio_length": 500}]
    data = json_lines(tmp_path, rows).map(ops.decode_audio(sample_rate=16000))
    assert list(first_batch(data.batch(2).map(ops.pad_audio()))["audio_lengths"]) == [16000, 8000]


def test_padded_audio_is_renamed_with_its_length(paths):
    data = fl.files(paths).map(ops.decode_audio(sample_rate=16000, seconds=1)).rename(audio="x")
    pad = ops.pad_audio(fields="x")
    with pytest.raises(ValueError, match="rename that to 'x_length'"):
        first_batch(data.batch(2).map(pad))
    batch = first_batch(data.rename(audio_length="x_length").batch(2).map(pad))
    assert list(batch["x_lengths"]) == [16000, 8000]


def test_padding_leaves_the_features_of_whisper_whole(paths):
    data = fl.files(paths).map(ops.decode_audio(sample_rate=16000))
    data = data.map(ops.whisper_features(keep=True)).batch(2)
    batch = first_batch(data.map(ops.pad_audio()))
    assert batch["audio"].shape == (2, 16000)
    np.testing.assert_array_equal(batch["input_features"], first_batch(data)["input_features"])


@pytest.mark.parametrize("duration", [0.2, 0.4])
def test_segments_of_one_duration_are_alike_wherever_they_start(tmp_path, paths, duration):
    rows = [{"file": paths[0], "offset": i / 100, "duration": duration} for i in range(60)]
    decode = ops.decode_audio(sample_rate=22050, start_field="offset", duration_field="duration")
    data = json_lines(tmp_path, rows).map(decode)
    assert {len(sample["audio"]) for sample in data} == {round(duration * 22050)}
    assert len(data.filter_duration(duration, duration)) == len(rows)
    assert len(fl.Loader(data.bucket(max_seconds=duration))) == len(rows)
