"""Pretraining on raw text: corpora are tokenized, packed and mixed as they are read.

python examples/pretraining.py gpt2/tokenizer.json 'web/*.jsonl.zst' books.txt --weights 9 1
"""

import argparse
import json
from pathlib import Path

import feedline as fl


def dataset(tokenizer, corpora, weights=None, eos="<|endoftext|>", length=2048, batch_size=8):
    parts = [
        fl.lines(paths, stream=True).tokenize(tokenizer, eos=eos).pack(length, labels=True)
        for paths in corpora
    ]
    rows = fl.mix(parts, weights) if len(parts) > 1 else parts[0]
    return rows.shuffle().batch(batch_size)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", help="a tokenizer.json, its folder or a SentencePiece model")
    parser.add_argument("corpora", nargs="+", help='text files, or JSON Lines with a "text"')
    parser.add_argument("--weights", nargs="+", type=float, help="each corpus's share of tokens")
    parser.add_argument("--eos", default="<|endoftext|>", help="the token after each document")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--state", type=Path, help="this rank's checkpoint, to go on from")
    options = vars(parser.parse_args(arguments))
    steps, state = options.pop("steps"), options.pop("state")

    data = dataset(**options)
    print(data.explain())
    with fl.Loader(data, seed=0, steps_per_epoch=steps) as loader:
        if state and state.exists():
            loader.load_state_dict(json.loads(state.read_text()))
        tokens = sum((batch["segment_ids"] > 0).sum() for batch in loader)
        if state:
            state.write_text(json.dumps(loader.state_dict()))
        print(f"{tokens} tokens, up to step {loader.epoch * steps}")


if __name__ == "__main__":
    main()
