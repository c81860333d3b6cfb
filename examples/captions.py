"""CLIP's input: images and their tokenized captions, from WebDataset shards.

python examples/captions.py 'shards/{00000..00099}.tar' tokenizer.json
"""

import sys

import feedline as fl
from feedline import ops


def dataset(shards, tokenizer, batch_size=64):
    return (
        fl.webdataset(shards)
        .keep("jpg", "txt")
        .shuffle()
        .map(
            ops.decode_image(field="jpg"),
            ops.random_resized_crop(224, scale=(0.9, 1.0)),
            ops.normalize(mean=(0.481, 0.458, 0.408), std=(0.269, 0.261, 0.276)),
        )
        .batch(batch_size)
        .map(ops.tokenize(tokenizer, field="txt", length=77))
    )


def main(shards, tokenizer):
    data = dataset(shards, tokenizer)
    print(data.explain())
    pairs = 0
    for batch in fl.Loader(data):
        # The model takes batch["image"], batch["input_ids"] and batch["attention_mask"].
        pairs += len(batch["input_ids"])
    print(f"{pairs} pairs")


if __name__ == "__main__":
    main(*sys.argv[1:])
