"""Features and augmentations against Transformers, torchaudio and kaldi-native-fbank."""

import importlib
import json
import runpy
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import pytest
import soundfile
import tokenizers
import torch
import torchaudio
import transformers
from scipy import stats
from waveforms import assert_close, recordings, rows, voice

import feedline as fl
from feedline import ops

pytestmark = pytest.mark.usefixtures("one_torch_thread")
ROOT = Path(__file__).parents[3]
MODEL = "openai/whisper-tiny"


def assert_like_whisper(waves, n_mels):
    extractor = transformers.WhisperFeatureExtractor(n_mels)
    op = ops.whisper_features(n_mels, truncation=True, return_attention_mask=True)
    for wave, row in zip(waves, rows(recordings(*waves), op), strict=True):
        expected = extractor(wave, sampling_rate=16000, return_attention_mask=True)
        assert_close(row["input_features"], expected["input_features"][0], 1e-4)
        np.testing.assert_array_equal(
            row["attention_mask"], expected["attention_mask"][0], strict=True
        )


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper(n_mels):
    tone = np.sin(np.arange(50000) * 0.17).astype(np.float32)
    waves = [voice(70001), voice(500000), voice(9000) * 1e-4, np.zeros(500, np.float32), tone]
    assert_like_whisper(waves, n_mels)


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper_on_real_speech(real_data, n_mels):
    paths = sorted(real_data.glob("audio/librispeech/flac/*.flac"))
    assert paths
    assert_like_whisper([soundfile.read(path, dtype="float32")[0] for path in paths], n_mels)


@pytest.mark.filterwarnings("ignore:At least one mel filterbank")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_fft": 512, "win_length": 401, "hop_length": 160, "n_mels": 64, "normalized": True},
        {"n_fft": 1024, "sample_rate": 22050, "norm": "slaney", "mel_scale": "slaney", "power": 1},
        {"n_fft": 551, "sample_rate": 11025, "f_min": 50, "f_max": 4000, "center": False},
        {"window": "hamming", "pad_mode": "constant", "normalized": "frame_length", "n_mels": 40},
        {"window": "blackman", "pad_mode": "replicate", "hop_length": 1000, "f_max": 9000},
    ],
)
def test_mel_spectrogram(options):
    wave, theirs = voice(12345), dict(options)
    window = getattr(torch, f"{theirs.pop('window', 'hann')}_window")
    mels = torchaudio.transforms.MelSpectrogram(**theirs, window_fn=window)(torch.tensor(wave))
    data = recordings(wave, rate=options.get("sample_rate", 16000))

    def ours(**log):
        return rows(data, ops.mel_spectrogram(**options, **log))[0]["spectrogram"]

    kind = "magnitude" if options.get("power") == 1 else "power"
    decibels = torchaudio.transforms.AmplitudeToDB(kind, top_db=80)(mels)
    assert_close(ours(), mels, 2e-5 * float(mels.max()))
    assert_close(ours(log_mel="dB", top_db=80), decibels, 0.01)
    assert_close(ours(log_mel="log", mel_floor=1e-5), mels.clamp(min=1e-5).log(), 2e-3)
    assert_close(ours(log_mel="log10", log_offset=0.01), (mels + 0.01).log10(), 1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_mel_bins": 80, "snip_edges": False, "high_freq": -400},
        {"num_mel_bins": 128, "window_type": "hanning", "htk_compat": True, "use_energy": True},
        {"use_energy": True, "energy_floor": 0, "subtract_mean": True, "window_type": "hamming"},
        {"use_energy": True, "energy_floor": 0.01, "raw_energy": False, "use_power": False},
        {"window_type": "blackman", "blackman_coeff": 0.4, "round_to_power_of_two": False},
        {"window_type": "rectangular", "remove_dc_offset": False, "preemphasis_coefficient": 0},
        {"frame_length": 5, "frame_shift": 12.5, "snip_edges": False, "low_freq": 300},
        {"use_log_fbank": False, "high_freq": 3000},
    ],
)
@pytest.mark.parametrize("rate", [16000, 44100])
def test_kaldi_fbank(options, rate):
    wave = voice(12345)
    fbank = torchaudio.compliance.kaldi.fbank
    expected = fbank(torch.tensor(wave)[None], sample_frequency=rate, **options)
    (row,) = rows(recordings(wave, rate=rate), ops.kaldi_fbank(sample_rate=rate, **options))
    assert_close(row["fbank"], expected, 2e-3)


def kaldi_native(wave, dither, snip_edges):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = dither, snip_edges
    options.mel_opts.num_bins = 80
    fbank = kaldi_native_fbank.OnlineFbank(options)
    fbank.accept_waveform(16000, (wave * 32768).tolist())
    fbank.input_finished()
    return np.reshape([fbank.get_frame(i) for i in range(fbank.num_frames_ready)], (-1, 80))


@pytest.mark.parametrize("snip_edges", [True, False])
def test_kaldis_own_code_on_recordings_shorter_than_a_frame_too(snip_edges):
    waves = [voice(length) for length in (79, 80, 130, 399, 400, 559, 560, 12345)]
    op = ops.kaldi_fbank(80, scale=32768, snip_edges=snip_edges)
    for wave, row in zip(waves, rows(recordings(*waves), op), strict=True):
        assert_close(row["fbank"], kaldi_native(wave, 0, snip_edges), 2e-3)


def test_dither_has_torchaudios_level():
    silence = np.zeros(160000, np.float32)
    (row,) = rows(recordings(silence), ops.kaldi_fbank(scale=32768, dither=2))
    torch.manual_seed(0)
    expected = torchaudio.compliance.kaldi.fbank(torch.tensor(silence)[None], dither=2).numpy()
    assert_close(row["fbank"].mean(0), expected.mean(0), 0.15)
    assert_close(row["fbank"].std(0), expected.std(0), 0.15)


@pytest.mark.parametrize("factor", [0.5, 0.9, 0.95, 1.0, 1.1, 1.15, 3.0])
def test_speed(factor):
    wave = voice(4321)
    (row,) = rows(recordings(wave), ops.speed_perturbation([factor]))
    expected, _ = torchaudio.functional.speed(torch.tensor(wave), 16000, factor)
    assert_close(row["audio"], expected, 1e-5)


@pytest.mark.parametrize("p", [1.0, 0.2])
def test_masks_have_torchaudios_distribution(p):
    ones = np.ones((1500, 30, 50), np.float32)
    op = ops.spec_augment(2, 20, 1, 12, p=p, zero_masking=True)
    (batch,) = fl.Loader(fl.arrays(spectrogram=ones).map(op).batch(len(ones)), seed=0)
    torch.manual_seed(0)
    theirs = torchaudio.transforms.SpecAugment(2, 20, 1, 12, p=p, zero_masking=True)
    both = batch["spectrogram"], theirs(torch.tensor(ones)).numpy()
    for axis in (1, 2):
        ours, expected = (~x.any(axis) for x in both)
        assert stats.ks_2samp(ours.sum(1), expected.sum(1)).pvalue > 1e-3
        assert np.abs(ours.mean(0) - expected.mean(0)).max() < 0.06


def test_a_real_model_gives_the_same_transcript(real_data):
    try:
        tokenizer = transformers.WhisperTokenizer.from_pretrained(MODEL)
        model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")
    path = real_data / "audio/librispeech/flac/237-134500-0002.flac"
    ours = fl.files(path).map(ops.decode_audio(), ops.whisper_features())[0]["input_features"]
    wave = soundfile.read(path, dtype="float32")[0]
    theirs = transformers.WhisperFeatureExtractor()(wave, sampling_rate=16000)["input_features"][0]
    first, second = model.generate(torch.tensor(np.stack([ours, theirs])), language="en")
    assert torch.equal(first, second)
    assert "brisk wind had come up" in tokenizer.decode(first)


def small_tokenizer():
    """Of single bytes, with the special tokens in Whisper's order."""
    special = ["startoftranscript", "en", "translate", "transcribe", "notimestamps"]
    special = [f"<|{name}|>" for name in special]
    tokens = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>", *special]
    vocab = {token: i for i, token in enumerate(tokens)}
    return transformers.WhisperTokenizer(vocab=vocab, merges=[], extra_special_tokens=special)


def test_the_example(tmp_path, capsys):
    texts = {"a.flac": "A brisk wind.", "b.wav": "It had come up, at last", "c.wav": "Too long."}
    for name, samples, rate in zip(texts, (9000, 7000, 28000), (16000, 44100, 1000), strict=True):
        soundfile.write(tmp_path / name, voice(samples), rate)
    lines = ["path,text", *(f'{name},"{text}"' for name, text in texts.items())]
    (tmp_path / "train.csv").write_text("\n".join(lines))
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 4}
    sizes = {f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes}
    ids = {f"{name}_token_id": 256 for name in ("pad", "bos", "eos")}
    config = transformers.WhisperConfig(
        vocab_size=262, d_model=4, decoder_start_token_id=257, **ids, **sizes
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(tmp_path / "model")
    tokenizer = small_tokenizer()
    tokenizer.save_pretrained(tmp_path / "model")
    example = runpy.run_path(str(ROOT / "examples/whisper_finetuning.py"))
    example["main"]([str(tmp_path / "train.csv"), str(tmp_path / "model"), "--steps", "2"])
    assert "step 1: loss 5." in capsys.readouterr().out

    tokenizer.set_prefix_tokens(language="en", task="transcribe")
    (batch,) = fl.Loader(example["dataset"](tmp_path / "train.csv", tokenizer), output="torch")
    prefix = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    assert sorted(tokenizer.decode(labels[labels != -100]) for labels in batch["labels"]) == [
        f"{prefix}{texts[name]}<|endoftext|>" for name in ("a.flac", "b.wav")
    ]


def test_the_benchmark(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))  # as the benchmark sets it
    soundfile.write(tmp_path / "a.flac", voice(9000), 16000)
    options = ["--samples", 2, "--batch-size", 1, "--workers", 1, "--rounds", 1, "--seconds", 0]
    importlib.import_module("whisper").main(list(map(str, [tmp_path, *options, "--json"])))
    results = json.loads(capsys.readouterr().out)
    assert 0 < results["difference"] < 1e-4
    assert [runs[0]["rate"] > 0 for runs in results["runs"].values()] == [True] * 3
