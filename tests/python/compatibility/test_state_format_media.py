"""Version 1 of the saved state, for audio and video. A state that a release saved must lead to the
same samples, crops, frames and augmentation for ever."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
import video_files

import feedline as fl
from feedline import ops

RECORDED = Path(__file__).parents[1] / "stored" / "states-v1-media.json"
ROWS = 8


def write(root):
    for row in range(ROWS):
        (folder := root / "ab"[row % 2]).mkdir(exist_ok=True)
        ramp = np.arange(8000 + 1500 * (row // 2) + row) * 37 % 20011 - 10000
        soundfile.write(folder / f"{row}.wav", ramp.astype(np.int16), 16000)
        video_files.write(folder / f"{row}.avi", "mpeg4", count=20 + row)
    return root


def sounds(root, *steps):
    return fl.audio_folder(root).shuffle().map(ops.decode_audio(seconds=0.25), *steps).batch(2)


def buckets(root):
    data = fl.audio_folder(root).map(ops.decode_audio()).filter_duration(0.5001).shuffle()
    return data.bucket(max_seconds=1.6).map(ops.pad_audio())


def clips(root, **arguments):
    return fl.video_folder(root).shuffle().map(ops.decode_video(frames=3, **arguments)).batch(2)


def several_clips(_):
    pixels = np.arange(ROWS * 3 * 2 * 12 * 12, dtype=np.uint8).reshape(ROWS, 3, 2, 12, 12, 1)
    return fl.arrays(video=pixels).shuffle().map(ops.random_crop(2)).batch(2)


CASES = {
    "crop": (sounds, "audio"),
    "gain": (lambda root: sounds(root, ops.gain((-6, 6))), "audio"),
    "speed": (
        lambda root: sounds(root, ops.speed_perturbation((0.9, 1, 1.1))).map(ops.pad_audio()),
        "audio",
    ),
    "noise": (lambda root: sounds(root, ops.add_noise(snr=(0, 10))), "audio"),
    "recorded noise": (
        lambda root: sounds(root, ops.add_noise(sorted(root.glob("a/*.wav")), snr=(0, 10))),
        "audio",
    ),
    "masks": (lambda root: sounds(root, ops.kaldi_fbank(), ops.spec_augment(2, 5, 2, 5)), "fbank"),
    "buckets": (buckets, "audio_lengths"),
    "stride": (lambda root: clips(root, stride=2), "frame_indices"),
    "fps": (lambda root: clips(root, fps=10, clips=2), "frame_indices"),
    "several clips": (several_clips, "video"),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*no samples come from")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write(tmp_path_factory.mktemp("media"))


def summary(batches, field):
    """Each sample's id, and a weighted mean of its values. Floats may differ in their last bits."""
    found = []
    for batch in batches:
        for row, values in zip(batch["__id__"], batch[field], strict=True):
            weights = np.arange(values.size) ** 2 % 7 + 1
            found.append(
                [int(row), round(float(np.average(abs(values.ravel()), weights=weights)), 7)]
            )
    return found


def record(name, root):
    make, field = CASES[name]
    loader = fl.Loader(make(root), seed=2026)
    loader.set_epoch(2)
    batches = iter(loader)
    list(islice(batches, 2))
    return {"state": loader.state_dict(), "rest": summary([*batches, *loader], field)}


@pytest.mark.parametrize("name", CASES)
def test_a_recorded_state_leads_to_the_recorded_samples(name, root):
    recorded, (make, field) = json.loads(RECORDED.read_text())[name], CASES[name]
    loader = fl.Loader(make(root))
    loader.load_state_dict(recorded["state"])
    np.testing.assert_allclose(summary([*loader, *loader], field), recorded["rest"], rtol=1e-5)
