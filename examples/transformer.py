"""The Transformer's input: pairs of sentences that end in EOS, in batches of a budget of tokens.

python examples/transformer.py train.en train.de tokenizer.model
"""

import sys

import feedline as fl
from feedline import ops


def dataset(source, target, tokenizer, max_tokens=4096):
    return (
        fl.parallel_text(source, target, tokenizer, eos=True)
        .filter_length(2, 256, ratio=3)
        .shuffle()
        .bucket(max_tokens=max_tokens)
        .map(ops.pad_tokens())
    )


def main(source, target, tokenizer):
    data = dataset(source, target, tokenizer)
    print(data.explain())
    real = total = 0
    for batch in fl.Loader(data):
        for mask in (batch["source_mask"], batch["target_mask"]):
            real, total = real + mask.sum(), total + mask.size
    print(f"{real} tokens, with {1 - real / total:.1%} padding")


if __name__ == "__main__":
    main(*sys.argv[1:])
