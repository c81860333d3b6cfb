"""A language model's input: shuffled windows of a token file, or its documents packed.

python examples/language_model.py corpus.bin --dtype uint16
python examples/language_model.py corpus_text_document --pack
"""

import argparse

import feedline as fl


def dataset(paths, length=2048, batch_size=8, dtype=None, pack=False, targets=True):
    if pack:
        rows = fl.tokens(paths, dtype=dtype).pack(length)
    else:
        rows = fl.tokens(paths, length, dtype=dtype, targets=targets)
    return rows.shuffle().batch(batch_size)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--dtype", help="of raw files")
    parser.add_argument("--pack", action="store_true", help="needs an index of documents")
    data = dataset(**vars(parser.parse_args(arguments)))
    print(data.explain())
    rows = sum(len(batch["input_ids"]) for batch in fl.Loader(data))
    print(f"{rows} rows")


if __name__ == "__main__":
    main()
