"""GNMT's input: pairs of sentences between BOS and EOS, in buckets of like length, padded.

python examples/gnmt.py train.en train.de tokenizer.model
"""

import sys

import feedline as fl
from feedline import ops


def dataset(source, target, tokenizer, max_tokens=4096):
    return (
        fl.parallel_text(source, target, tokenizer, bos=True, eos=True)
        .filter_length(3, 75)
        .shuffle()
        .bucket(max_tokens=max_tokens)
        .map(ops.pad_tokens())
    )


def main(source, target, tokenizer):
    data = dataset(source, target, tokenizer)
    print(data.explain())
    pairs = 0
    for batch in fl.Loader(data):
        # An RNN takes batch["source"] with batch["source_lengths"], and learns to go from
        # batch["target"][:, :-1] to batch["target"][:, 1:].
        pairs += len(batch["source_lengths"])
    print(f"{pairs} pairs")


if __name__ == "__main__":
    main(*sys.argv[1:])
