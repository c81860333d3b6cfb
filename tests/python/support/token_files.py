"""Token files and tokenizers for the tests of text."""

import functools
import io
import struct

import numpy as np

CODES = {"u1": 1, "i1": 2, "i2": 3, "i4": 4, "i8": 5, "u2": 8, "u4": 9, "u8": 10}
WORDS = [
    "the",
    "a",
    "cat",
    "dog",
    "sat",
    "ran",
    "on",
    "under",
    "mat",
    "straße",
    "größe",
    "über",
    "猫",
    "犬",
    "and",
    "then",
]


def index_bytes(lengths, dtype="u2", marks=None, fairseq=False):
    lengths = np.array(lengths, "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    marks = np.array(range(len(lengths) + 1) if marks is None else marks, "<i8")
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, CODES[dtype], len(lengths))
    if fairseq:
        return head + lengths.tobytes() + offsets.tobytes()
    return b"".join(map(bytes, (head, struct.pack("<Q", len(marks)), lengths, offsets, marks)))


def write_indexed(stem, lengths, dtype="u2", first=1, **options):
    """Writes stem.bin and stem.idx, whose tokens count up. Returns the sequences."""
    tokens = np.arange(first, first + sum(lengths)).astype(dtype)
    tokens.tofile(f"{stem}.bin")
    with open(f"{stem}.idx", "wb") as file:
        file.write(index_bytes(lengths, dtype, **options))
    return [part.tolist() for part in np.split(tokens, np.cumsum(lengths)[:-1])]


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(1, 20))) for _ in range(count)]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def word_tokenizer(template=None, first_id=5):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    special = {"[UNK]": 0, "[PAD]": 1, "[CLS]": 2, "[SEP]": 3, "</s>": 4}
    vocabulary = special | {word: id for id, word in enumerate(WORDS, first_id)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    if template:
        tokens = list(special.items())
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=tokens)
    return tokenizer


@functools.cache
def piece_model():
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(100)),
        model_writer=model,
        model_type="bpe",
        vocab_size=60,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def column(data, field="input_ids"):
    return [row[field].tolist() for row in data]
