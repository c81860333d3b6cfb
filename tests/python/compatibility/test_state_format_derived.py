"""Version 1 of the saved state, for flat_map, as_stream, and streams that are tokenized and packed.
A state that a release saved must lead to the same samples and draws for ever."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from token_files import word_tokenizer

import feedline as fl

RECORDED = Path(__file__).parents[1] / "stored" / "states-v1-derived.json"
WORDS = "the", "cat", "sat", "on", "a", "mat"


def table(folder, **options):
    """Every eleventh line is bad."""
    for shard, size in enumerate([40, 7, 65]):
        texts = (" ".join(WORDS[k * row % 6] for k in range(row * 7 % 45)) for row in range(size))
        lines = [json.dumps({"text": text}) for text in texts]
        lines[10::11] = ["{"] * len(lines[10::11])
        (folder / f"{shard}.jsonl").write_text("\n".join(lines))
    return fl.lines(folder / "*.jsonl", fields={"text": "text"}, **options)


def stream(folder):
    return table(folder, stream=True)


def raw_draw(sample, rng):
    return sample | {"draw": np.uint64(rng.bit_generator.random_raw())}


def pieces(sample, rng):
    inner = np.uint64(rng.bit_generator.random_raw())
    return [{"inner": inner, "text": word} for word in sample["text"].split()[:3]]


def packed(data):
    return data.tokenize(word_tokenizer(), eos="</s>").pack(24)


def mixed(folder):
    (folder / "other").mkdir()
    parts = packed(stream(folder)), packed(table(folder / "other").as_stream(shard_rows=30))
    return fl.mix(parts, [2, 1]).shuffle(9)


FIXED = {"steps_per_epoch": 30, "rank": 3, "world_size": 5}
CASES = {
    "flat_map on a table": (lambda f: table(f).flat_map(pieces).shuffle(), {}),
    "flat_map on a stream": (lambda f: stream(f).flat_map(pieces).shuffle(window_bytes=4000), {}),
    "as_stream": (lambda f: table(f).as_stream(shard_rows=20).shuffle(window_bytes=4000), {}),
    "pack": (lambda f: packed(stream(f)).shuffle(window_bytes=3000), {}),
    "mix of packed streams": (mixed, FIXED),
}

pytestmark = pytest.mark.filterwarnings("ignore:flat_map")


def loader_of(name, folder):
    make, options = CASES[name]
    return fl.Loader(make(folder).map(raw_draw).batch(4), seed=2026, on_error="skip", **options)


def digest(batches):
    names = "__id__", "draw", "inner", "input_ids", "segment_ids"
    fields = (batch[name] for batch in batches for name in names if name in batch)
    return hashlib.sha256(b"".join(field.tobytes() for field in fields)).hexdigest()[:16]


def record(name, folder):
    loader = loader_of(name, folder)
    loader.set_epoch(2)
    batches = iter(loader)
    list(islice(batches, 9))
    return {"state": loader.state_dict(), "rest": digest([*batches, *loader])}


@pytest.mark.parametrize("name", CASES)
def test_a_recorded_state_leads_to_the_recorded_samples(name, tmp_path):
    recorded = json.loads(RECORDED.read_text())[name]
    loader = loader_of(name, tmp_path)
    loader.load_state_dict(recorded["state"])
    assert digest([*loader, *loader]) == recorded["rest"]
