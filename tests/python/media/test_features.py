"""Audio features against their definitions in float64, and what they refuse."""

import pickle

import numpy as np
import pytest
from waveforms import assert_close, padded, recordings, rows, voice

import feedline as fl
from feedline import ops

FEATURES = {
    "input_features": ops.whisper_features,
    "spectrogram": ops.mel_spectrogram,
    "fbank": ops.kaldi_fbank,
}
each_kind = pytest.mark.parametrize("name", FEATURES)


def fields_of(sample):
    return {name for name in sample if not name.startswith("__")}


def mel_powers(wave, n_fft, hop, corners_hz):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, n_fft // 2, "reflect"), n_fft)
    powers = np.abs(np.fft.rfft(frames[::hop] * np.hanning(n_fft + 1)[:-1])) ** 2
    bins_hz = np.linspace(0, 8000, n_fft // 2 + 1)
    corners = np.lib.stride_tricks.sliding_window_view(corners_hz, 3)
    triangles = [np.interp(bins_hz, three, [0, 1, 0]) for three in corners]
    return np.einsum("mb,fb->mf", triangles, powers)


def whisper(wave, seconds, n_mels=80):
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), n_mels + 2)
    hz = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    powers = mel_powers(np.pad(wave, (0, seconds * 16000 - len(wave))), 400, 160, hz)[:, :-1]
    logs = np.log10(np.maximum(powers * 2 / (hz[2:] - hz[:-2])[:, None], 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def test_whisper_at_the_lengths_where_padding_and_mirrors_begin():
    lengths = [0, 1, 119, 120, 121, 200, 201, 1279, 1281, 9000, *range(15560, 16001, 40), 15999]
    waves = [voice(length, length) for length in lengths]
    op = ops.whisper_features(chunk_length=1, return_attention_mask=True)
    for data in (recordings(*waves), padded(*waves, size=20000)):
        for wave, row in zip(waves, rows(data, op), strict=True):
            assert_close(row["input_features"], whisper(wave, 1), 5e-5)
            assert row["attention_mask"].tolist() == [i * 160 < len(wave) for i in range(100)]
            assert row["input_features_length"] == row["attention_mask"].sum()


def test_a_transform_may_have_any_size():
    wave = np.random.default_rng(0).normal(size=2500).astype(np.float32)
    hz = 700 * np.expm1(np.linspace(0, np.log1p(8000 / 700), 7))
    for n_fft in [*range(2, 66), 98, 121, 250, 286, 400, 551, 600, 1102, 2048]:
        op = ops.mel_spectrogram(n_fft=n_fft, hop_length=97, n_mels=5)
        (row,) = rows(recordings(wave), op)
        expected = mel_powers(wave, n_fft, 97, hz)
        assert_close(row["spectrogram"], expected, 3e-6 * expected.max() + 1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("spectrogram", {"log_mel": "dB", "top_db": 60}),
        ("spectrogram", {"log_mel": "log", "log_offset": 0.01, "center": False}),
        ("spectrogram", {"pad_mode": "replicate"}),
        ("fbank", {"use_energy": True, "energy_floor": 0}),
        ("fbank", {"snip_edges": False, "use_energy": True, "htk_compat": True}),
    ],
)
def test_skipping_the_padding_changes_nothing(name, options):
    waves = [voice(length) for length in (0, 1, 399, 400, 1234, 3590, 3600, 3810, 3999, 4000)]
    op = FEATURES[name](**options)
    whole = rows(recordings(*(np.pad(x, (0, 4000 - len(x))) for x in waves)), op)
    unpadded = rows(recordings(*waves), op)
    for i, row in enumerate(rows(padded(*waves, size=4000), op)):
        assert_close(row[name], whole[i][name], 1e-5)
        assert row[f"{name}_length"] == unpadded[i][name].shape[name != "fbank"]


def test_the_mean_that_is_subtracted_is_not_that_of_the_padding():
    op = ops.kaldi_fbank(subtract_mean=True)
    (alone,), (row,) = rows(recordings(voice(3000)), op), rows(padded(voice(3000), size=9000), op)
    assert np.array_equal(row["fbank"][: row["fbank_length"]], alone["fbank"])


@each_kind
def test_every_kernel_gives_the_same_bits(name, monkeypatch):
    data = recordings(voice(5000), voice(777))
    fast = rows(data, FEATURES[name]())
    monkeypatch.setenv("FEEDLINE_KERNELS", "scalar")
    for row, other in zip(fast, rows(data, FEATURES[name]()), strict=True):
        assert row[name].tobytes() == other[name].tobytes()


@each_kind
def test_the_waveform_is_dropped_unless_it_is_kept(name):
    data = padded(voice(900), size=1000)
    assert fields_of(data.map(FEATURES[name]())[0]) == {name, f"{name}_length", "sample_rate"}
    kept = pickle.loads(pickle.dumps(data.map(FEATURES[name](keep=True, into="x"))))[0]
    assert fields_of(kept) == {"audio", "audio_length", "x", "x_length", "sample_rate"}
    in_place = data.map(FEATURES[name](into="audio"))[0]
    assert np.array_equal(in_place["audio"], kept["x"])
    assert in_place["audio_length"] == kept["x_length"]


@each_kind
def test_a_wrong_or_unknown_rate_is_refused_whatever_on_error_says(name):
    make = FEATURES[name]
    for op in (make(), make(sample_rate=16000)):
        with pytest.raises(fl.SampleError, match=r"44100 samples a second.*sample_rate=16000"):
            rows(recordings(voice(900), rate=44100), op, on_error="skip")
    bare = fl.arrays(audio=voice(900)[None])
    for data, error in [(bare, ValueError), (bare.map(lambda sample: sample), fl.SampleError)]:
        with pytest.raises(error, match="no field 'sample_rate'"):
            rows(data, make())
        (stated,) = rows(data, make(sample_rate=16000))
        assert np.array_equal(stated[name], rows(recordings(voice(900)), make())[0][name])


@each_kind
def test_only_one_channel_of_floats_is_taken(name):
    op, wave = FEATURES[name](sample_rate=16000), voice(900)
    (single,) = rows(fl.arrays(audio=wave[None, None]), op)
    assert np.array_equal(single[name], rows(recordings(wave), op)[0][name])
    for audio, message in [
        (np.stack([wave, wave]), "2 channels"),
        (np.stack([wave, wave], axis=1), "900 channels"),
        (wave.astype(np.int16), "must be float32"),
    ]:
        data = fl.arrays(audio=audio[None])
        for each, error in [(data, ValueError), (data.map(lambda x: x), fl.SampleError)]:
            with pytest.raises(error, match=message):
                rows(each, op)


@each_kind
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_sample_that_is_no_number_is_bad_data(name, value):
    wave = voice(4000)
    wave[3000] = value
    with pytest.raises(fl.SampleError, match="has a NaN, an infinity or a huge value"):
        rows(recordings(wave), FEATURES[name]())


def test_a_long_recording_is_cut_only_on_request():
    data = recordings(voice(480001), voice(100))
    with pytest.raises(fl.SampleError, match=r"Whisper takes 30.*truncation=True"):
        rows(data, ops.whisper_features())
    kept = rows(data, ops.whisper_features(), on_error="skip")
    assert {int(row["input_features_length"]) for row in kept} == {1}
    cut, _ = rows(data, ops.whisper_features(128, truncation=True))
    assert_close(cut["input_features"], whisper(voice(480001)[:-1], 30, 128), 5e-5)


@pytest.mark.parametrize(
    ("length", "message"),
    [(901, "has 900 steps"), (500, "has sound after the 500"), (0.05, "must be one int64")],
)
def test_a_length_that_means_something_else_is_refused(length, message):
    data = fl.arrays(audio=voice(900)[None], audio_length=np.array([length]))
    with pytest.raises(fl.SampleError, match=message):
        rows(data, ops.whisper_features(sample_rate=16000))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (ops.whisper_features, {"sample_rate": 8000}, "Whisper takes 16000"),
        (ops.mel_spectrogram, {"win_length": 401}, "above n_fft"),
        (ops.mel_spectrogram, {"f_min": 8000}, "below f_max"),
        (ops.mel_spectrogram, {"power": 3}, "1 or 2"),
        (ops.mel_spectrogram, {"top_db": 80}, "needs log_mel='dB'"),
        (ops.kaldi_fbank, {"frame_length": 0.025}, "in milliseconds"),
        (ops.kaldi_fbank, {"high_freq": 9000}, "do not fit"),
        (ops.gain, {"gain_db": (6, -6)}, "a pair"),
        (ops.add_noise, {"snr": (1, 2, 3)}, "a pair"),
        (ops.speed_perturbation, {"factors": ()}, "factors"),
        (ops.speed_perturbation, {"factors": (0, 1)}, "factors"),
        (ops.pad_audio, {"length": 10, "multiple": 4}, "no multiple"),
    ],
)
def test_wrong_arguments(make, options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)
