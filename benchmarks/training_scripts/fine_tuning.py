"""Supervised fine-tuning of a language model: tokenized text and Transformers' padding collator."""

import datasets
import tokenizers
from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast


def load_tokenizer(inputs, lines):
    """It is trained on the text, so that nothing is downloaded."""
    path = inputs.scratch / "tokenizer.json"
    if not path.exists():
        model = tokenizers.ByteLevelBPETokenizer()
        model.train_from_iterator(lines, 8000, show_progress=False, special_tokens=["<pad>"])
        model.save(str(path))
    return PreTrainedTokenizerFast(tokenizer_file=str(path), pad_token="<pad>")


def make(inputs):
    files = sorted(inputs.data.glob("wmt/*.en"))
    lines = [line for path in files for line in path.read_text("utf-8").splitlines()]
    tokenizer = load_tokenizer(inputs, lines)
    dataset = datasets.Dataset.from_dict(dict(tokenizer(lines)))
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return dataset, {"batch_size": inputs.batch_size // 2, "shuffle": True, "collate_fn": collator}
