"""Augmenting audio and its features, and padding them in a batch."""

import pickle

import numpy as np
import pytest
import soundfile
from scipy import stats
from waveforms import assert_close, padded, recordings, rows, voice

import feedline as fl
from feedline import ops


def decibels(signal, other):
    return 10 * np.log10(np.sum(signal.astype(float) ** 2) / np.sum(other.astype(float) ** 2))


def is_uniform(values, low, high):
    return stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-3


def test_gain_is_uniform_in_decibels_for_a_share_of_the_samples():
    wave = voice(50)
    results = [x["audio"] for x in rows(recordings(*[wave] * 600), ops.gain((-6, 12), p=0.75))]
    changed = [decibels(x, wave) for x in results if not np.array_equal(x, wave)]
    assert 410 < len(changed) < 490
    assert is_uniform(changed, -6, 12)
    (loud,) = rows(recordings(wave), ops.gain(20, clamp=True))
    assert_close(loud["audio"], np.clip(wave * 10, -1, 1), 1e-6)


def test_noise_is_white_and_normal_at_its_ratio_in_each_channel():
    wave = np.stack([voice(20001), voice(20001, 1) / 50])
    (row,) = rows(padded(wave, size=30000), ops.add_noise(snr=10))
    assert not row["audio"][:, 20001:].any()
    noise = row["audio"][:, :20001] - wave
    for signal, added in zip(wave, noise, strict=True):
        assert decibels(signal, added) == pytest.approx(10, abs=1e-3)
        assert stats.kstest(added / added.std(), "norm").pvalue > 1e-3
        assert max(abs(np.corrcoef(added[k:], added[:-k])[0, 1]) for k in (1, 128, 256)) < 0.03
    assert abs(np.corrcoef(noise)[0, 1]) < 0.03


def test_the_ratio_is_drawn_for_a_share_of_the_samples():
    wave = voice(50)
    results = rows(recordings(*[wave] * 600), ops.add_noise(snr=(0, 20), p=0.5))
    ratios = [decibels(wave, x["audio"] - wave) for x in results if (x["audio"] != wave).any()]
    assert 250 < len(ratios) < 350
    assert is_uniform(ratios, 0, 20)


def write_noise(path, samples, rate=16000):
    soundfile.write(path, samples, rate, "FLOAT")
    return path


def test_recorded_noise_is_a_drawn_part_of_a_drawn_file_repeated_if_need_be(tmp_path):
    rng = np.random.default_rng(0)
    long, short = rng.normal(size=3000), rng.normal(size=170)
    write_noise(tmp_path / "long.wav", long)
    write_noise(tmp_path / "short.wav", short)
    (tmp_path / "README").write_text("Not a recording.")
    places = [long[i : i + 500] for i in range(2501)]
    places += [np.resize(np.roll(short, -i), 500) for i in range(170)]
    places = np.array(places) / np.linalg.norm(places, axis=1, keepdims=True)
    wave = voice(500)
    data = padded(*[wave] * 100, size=600).map(ops.add_noise(tmp_path, snr=6))
    (batch,) = fl.Loader(pickle.loads(pickle.dumps(data)).batch(100), seed=0, threads=3)
    assert {name for name in batch if name[0] != "_"} == {"audio", "audio_length", "sample_rate"}
    assert not batch["audio"][:, 500:].any()
    added = batch["audio"][:, :500] - wave
    drawn = np.einsum("ij,kj->ik", added, places).argmax(1)
    assert_close(added, places[drawn] * np.linalg.norm(wave) * 10 ** (-6 / 20), 1e-6)
    assert 35 < (drawn <= 2500).sum() < 65
    assert is_uniform(drawn[drawn <= 2500], 0, 2501)
    assert is_uniform(drawn[drawn > 2500], 2501, 2671)


def test_recorded_noise_comes_from_a_bucket_at_the_audios_rate(tmp_path, bucket):
    hum = np.sin(2 * np.pi * 1000 * np.arange(50000) / 44100)
    path = write_noise(tmp_path / "hum.wav", np.stack([hum, hum / 2], axis=1), 44100)
    bucket.put("noise/hum.wav", path.read_bytes())
    write_noise(tmp_path / "speech.wav", voice(1600))
    data = fl.files(tmp_path / "speech.wav").map(ops.decode_audio(seconds=0.1))
    (row,) = rows(data, ops.add_noise(f"s3://{bucket.name}/noise", snr=0))
    assert np.abs(np.fft.rfft(row["audio"] - voice(1600))).argmax() == 100
    assert np.array_equal(row["audio"], rows(data, ops.add_noise([path], snr=0))[0]["audio"])


def test_a_folder_of_noise_is_shown_in_short(tmp_path):
    for i in range(40):
        (tmp_path / f"{i:02}.wav").touch()
    assert repr(ops.add_noise(tmp_path, snr=0)).endswith("/01.wav and 38 more))")


def test_noise_that_is_silent_damaged_or_missing(tmp_path):
    data, path = recordings(voice(500)), write_noise(tmp_path / "noise.wav", np.zeros(900))
    op = ops.add_noise(tmp_path, snr=0)
    assert np.array_equal(rows(data, op)[0]["audio"], voice(500))
    with pytest.raises(ValueError, match="no field 'sample_rate'"):
        data.keep("audio").map(op)
    write_noise(path, np.full(900, np.nan))
    with pytest.raises(fl.SampleError, match=r"noise\.wav.*NaN"):
        rows(data, op)
    for size in (10, 5000):
        path.write_bytes(b"x" * size)
        with pytest.raises(fl.SampleError, match=r"noise\.wav"):
            rows(data, op)
    path.unlink()
    with pytest.raises(fl.SampleError, match=r"noise\.wav"):
        rows(data, op)
    with pytest.raises((ValueError, FileNotFoundError)):
        ops.add_noise(tmp_path, snr=0)


@pytest.mark.parametrize("content", [None, b"x" * 10, b"x" * 5000], ids=["gone", "tiny", "large"])
def test_bad_noise_is_not_blamed_on_the_speech(tmp_path, content):
    noise = write_noise(tmp_path / "noise.wav", np.ones(900))
    speech = fl.files(write_noise(tmp_path / "speech.wav", voice(500))).map(ops.decode_audio())
    op = ops.add_noise([noise], snr=0)
    noise.write_bytes(content) if content else noise.unlink()
    with pytest.raises(fl.SampleError, match=r"speech\.wav.*noise\.wav"):
        rows(speech, op)


def test_a_later_error_is_not_blamed_on_the_noise(tmp_path):
    op = ops.add_noise([write_noise(tmp_path / "noise.wav", np.ones(900))], snr=0)
    with pytest.raises(fl.SampleError, match="Whisper takes 1") as caught:
        rows(recordings(voice(17000)), op, ops.whisper_features(chunk_length=1))
    assert "noise.wav" not in str(caught.value)


def test_silence_and_empty_audio_stay_so():
    steps = ops.speed_perturbation([0.5]), ops.add_noise(snr=0), ops.gain(6)
    results = rows(recordings(np.zeros(9, np.float32), voice(0)), *steps)
    assert [x["audio"].tolist() for x in results] == [[0] * 18, []]


@pytest.mark.parametrize("factor", [0.1, 0.9, 0.937, 1, 1.1, 2.5])
def test_speed_moves_the_pitch_and_the_length(factor):
    def tone(hz, samples):
        return np.sin(2 * np.pi * hz * np.arange(samples) / 16000).astype(np.float32)

    (row,) = rows(recordings(tone(440, 3001)), ops.speed_perturbation([factor]))
    expected = tone(440 * factor, int(np.ceil(round(3001 / factor, 6))))
    assert_close(row["audio"][100:-100], expected[100:-100], 3e-3)


def test_padded_audio_keeps_one_size_and_its_end_at_any_speed():
    waves = [np.stack([voice(length), -voice(length)]) for length in (900, 500) * 15]
    data = padded(*waves, size=900).map(ops.speed_perturbation())
    (batch,) = fl.Loader(data.batch(30), seed=0)
    assert batch["audio"].shape == (30, 2, 1000)
    assert set(batch["audio_length"][::2]) == {819, 900, 1000}
    alone = rows(recordings(*(x[0] for x in waves)), ops.speed_perturbation())
    for audio, length, row in zip(batch["audio"], batch["audio_length"], alone, strict=True):
        assert np.array_equal(audio[:, :length], [row["audio"], -row["audio"]])
        assert not audio[:, length:].any()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("input_features", lambda: ops.whisper_features(chunk_length=1)),
        ("spectrogram", lambda: ops.mel_spectrogram(n_mels=20, log_mel="log")),
        ("fbank", ops.kaldi_fbank),
    ],
)
def test_masks_lie_before_the_padding_and_hold_its_mean(name, make):
    data = padded(*[voice(5000)] * 100, size=16000).map(make())
    length = int(data[0][f"{name}_length"])
    turn = np.transpose if name == "fbank" else np.asarray
    plain = turn(data[0][name])
    for axis, op in enumerate([ops.spec_augment(1, 10, 0, 0), ops.spec_augment(0, 0, 1, 10)]):
        widths = set()
        for masked in (turn(row[name]) for row in rows(data, op)):
            changed = masked != plain
            assert not changed[:, length:].any()
            assert np.allclose(masked[changed], plain[:, :length].mean(), atol=1e-5)
            (lines,) = changed[:, :length].all(axis).nonzero()
            assert changed.sum() == len(lines) * (len(plain), length)[axis]
            assert (np.diff(lines) == 1).all()
            widths.add(len(lines))
        assert widths == set(range(10))


def test_the_axis_of_time_is_never_mistaken():
    data = recordings(voice(5000)).map(ops.kaldi_fbank(into="input_features"))
    with pytest.raises(ValueError, match=r"axis 0 of 'input_features'.*time_axis="):
        data.map(ops.spec_augment(1, 10, 1, 10))
    with pytest.raises(ValueError, match="time_axis="):
        data.batch(1).map(ops.pad_audio(fields="input_features"))
    (named,) = rows(data, ops.spec_augment(3, 10, 3, 10, time_axis=0))
    (usual,) = rows(recordings(voice(5000)), ops.kaldi_fbank(), ops.spec_augment(3, 10, 3, 10))
    assert np.array_equal(named["input_features"], usual["fbank"])


def test_masks_need_one_field_of_features():
    data, op = recordings(voice(900)), ops.spec_augment(1, 10, 1, 10)
    with pytest.raises(ValueError, match="exactly one of"):
        data.map(op)
    with pytest.raises(fl.SampleError, match="exactly one of"):
        rows(data, ops.kaldi_fbank(keep=True), ops.mel_spectrogram(), op)
    with pytest.raises(ValueError, match="'audio' is a vector"):
        data.map(ops.spec_augment(1, 10, 1, 10, field="audio"))


def test_draws_follow_from_the_seed_alone():
    data = recordings(*[voice(2000)] * 12)
    for op, name in [
        ((ops.speed_perturbation(),), "audio"),
        ((ops.gain((-6, 6)),), "audio"),
        ((ops.add_noise(snr=10),), "audio"),
        ((ops.kaldi_fbank(dither=1e-3),), "fbank"),
        ((ops.kaldi_fbank(), ops.spec_augment(2, 5, 2, 5)), "fbank"),
    ]:
        first, again, other = (
            [row[name].tobytes() for row in rows(data, *op, seed=seed, threads=threads)]
            for seed, threads in [(0, 1), (0, 3), (1, 1)]
        )
        assert first == again != other
        assert len(set(first)) > 1


@pytest.mark.parametrize("after_a_function", [False, True])
def test_a_batch_is_padded_along_time(after_a_function):
    waves = [voice(length) for length in (1000, 0, 2345)]
    data = recordings(*waves).map(ops.kaldi_fbank(keep=True), ops.mel_spectrogram(keep=True))
    samples = list(data)
    data = data.map(lambda sample: sample) if after_a_function else data
    (batch,) = fl.Loader(data.batch(3).map(ops.pad_audio(-7.5, multiple=8)))
    shapes = {"audio": (3, 2352), "fbank": (3, 16, 23), "spectrogram": (3, 128, 16)}
    for name, shape in shapes.items():
        assert batch[name].shape == shape
        assert f"{name}_length" not in batch
        turn = np.asarray if name == "fbank" else np.transpose
        for i, sample in enumerate(samples):
            real, mask, steps = turn(sample[name]), batch[f"{name}_mask"][i], turn(batch[name][i])
            assert batch[f"{name}_lengths"][i] == len(real)
            assert mask.tolist() == [k < len(real) for k in range(len(steps))]
            assert np.array_equal(steps[mask], real)
            assert (steps[~mask] == -7.5).all()


def test_padding_goes_by_the_true_lengths():
    waves = [np.stack([voice(length), voice(length, 1)]) for length in (30, 50)]
    batches = padded(*waves, size=100).batch(2)
    (batch,) = fl.Loader(batches.map(ops.pad_audio(fields="audio")))
    assert np.array_equal(batch["audio"], [np.pad(waves[0], [(0, 0), (0, 20)]), waves[1]])
    assert batch["audio_lengths"].tolist() == [30, 50]
    (batch,) = fl.Loader(batches.map(ops.pad_audio(length=64)))
    assert batch["audio"].shape == (2, 2, 64)
    with pytest.raises(ValueError, match=r"has 50 steps.*length is 40"):
        list(fl.Loader(batches.map(ops.pad_audio(length=40))))


def test_what_cannot_be_padded():
    def channels(sample):
        return {"audio": np.zeros((sample["count"], 50), np.float32)}

    counts = fl.arrays(count=np.array([1, 2]))
    with pytest.raises(ValueError, match="the same channels"):
        list(fl.Loader(counts.map(channels).batch(2).map(ops.pad_audio())))
    with pytest.raises(ValueError, match="name what to pad"):
        counts.batch(2).map(ops.pad_audio())
    with pytest.raises(ValueError, match="'audio_mask', but that is there already"):
        list(fl.Loader(recordings(voice(9)).batch(1).map(ops.pad_audio(), ops.pad_audio())))
