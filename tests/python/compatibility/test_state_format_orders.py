"""Version 1 of the saved state, for streams and for the orders with lanes, shares and planned
batches. A state that a release saved must lead to the same samples and draws for ever."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from numbered_shards import numbered, write_shards
from token_files import word_tokenizer, write_indexed, write_lines

import feedline as fl

RECORDED = Path(__file__).parents[1] / "stored" / "states-v1.json"
SIZES = [31, 4, 57, 12, 40, 9, 23, 66, 18, 35]


def raw_draw(sample, rng):
    return {"draw": np.uint64(rng.bit_generator.random_raw())}


def table(folder):
    return numbered(write_shards(folder, SIZES))


def stream(folder, **options):
    return numbered(write_shards(folder, SIZES, **options), stream=True)


def mixed_stream(folder):
    pattern = write_shards(folder, SIZES)
    return fl.mix([numbered(pattern, stream=True).shuffle(20), numbered(pattern)], [2, 1])


def pairs(folder):
    files = [
        write_lines(
            folder / str(step), ("a " * (1 + (row // 9 + row * step) % 23) for row in range(900))
        )
        for step in (0, 23 * 7 + 1)
    ]
    return fl.parallel_text(*files, word_tokenizer())


def documents(folder):
    write_indexed(folder / "documents", [1 + row * row % 37 for row in range(400)])
    return fl.tokens(folder / "documents.bin")


class Items:
    """Their sizes are part of the order."""

    def __iter__(self):
        for number in range(200):
            yield {
                "row": np.zeros(number % 9, "int16"),
                "n": np.int64(number),
                "text": "a" * number,
            }


def drawn(data):
    return data.map(raw_draw).batch(8)


FIXED = {"steps_per_epoch": 30, "rank": 1, "world_size": 2}
CASES = {
    "shard-local": (lambda f: drawn(table(f).shuffle(100)), {}),
    "shard-local on ranks": (lambda f: drawn(table(f).shuffle(100, 6)), FIXED),
    "no shards": (lambda f: drawn(fl.arrays(x=np.arange(3000)).shuffle(100)), {}),
    "mix": (lambda f: drawn(fl.mix([rows := table(f), rows.select([3, 5, 8])], [0.7, 0.3])), {}),
    "groups": (lambda f: fl.arrays(x=np.arange(99) % 4).shuffle().batch(8, group_by="x"), {}),
    "full groups": (
        lambda f: fl.arrays(x=np.arange(99) % 4).shuffle().batch(8, True, group_by="x"),
        {},
    ),
    "iterable": (lambda f: drawn(fl.from_python(Items()).shuffle(window_bytes=20_000)), {}),
    "buckets": (lambda f: pairs(f).shuffle().bucket(100), {}),
    "pack": (lambda f: documents(f).shuffle().pack(32).batch(8), {}),
    "stream": (lambda f: drawn(stream(f)), {}),
    "shuffled stream": (lambda f: drawn(stream(f).shuffle(20)), {}),
    "stream bound in bytes": (lambda f: drawn(stream(f).shuffle(window_bytes=50_000)), FIXED),
    "mixed stream": (lambda f: drawn(mixed_stream(f)), FIXED),
}


def loader_of(name, folder):
    make, options = CASES[name]
    return fl.Loader(make(folder), seed=2026, **options)


def digest(batches):
    names = "__id__", "draw", "input_ids", "segment_ids"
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


@pytest.mark.parametrize("name", ["shard-local", "stream"])
def test_a_later_version_is_refused(name, tmp_path):
    state = json.loads(RECORDED.read_text())[name]["state"] | {"version": 2, "marks": [{}]}
    with pytest.raises(ValueError, match="version 2.*upgrade"):
        loader_of(name, tmp_path).load_state_dict(state)
