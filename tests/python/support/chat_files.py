"""Conversations, a small tokenizer and chat templates in the styles of well-known models."""

import functools
import json

import numpy as np
from token_files import sentences, write_lines

SPECIAL = ["<s>", "</s>", "<|start|>", "<|end|>"]
_PROMPT = "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"


def _turns(answer, other, header="<|start|>assistant\n"):
    """«» stand where the generation markers belong."""
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        f"{header}«{answer}»{{% else %}}{other}{{% endif %}}{{% endfor %}}"
    )


_ANSWER, _OTHER = "{{ m.content }}<|end|>\n", "<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n"
TEMPLATES = {
    "chatml": _turns(_ANSWER, _OTHER) + _PROMPT,
    "trimming": "{{ bos_token }}" + _turns("{{ m.content | trim }}<|end|>", _OTHER) + _PROMPT,
    "instructions": _turns(" {{ m.content }}</s>", "<s>[INST] {{ m.content }} [/INST]", ""),
    "no prompt": _turns("{{ m.content }}</s>", "{{ m.role }}: {{ m.content }}\n", "Assistant: "),
    "end of text": _turns(
        _ANSWER + "{% if loop.last and not add_generation_prompt %}{{ eos_token }}{% endif %}",
        _OTHER,
    )
    + _PROMPT,
    "last reasoning": _turns("{% if loop.last %}<think></think>{% endif %}" + _ANSWER, _OTHER)
    + _PROMPT,
    "tools": "{% if tools %}{{ tools | tojson }}{% endif %}{{ style }}"
    + _turns("{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}" + _ANSWER, _OTHER)
    + _PROMPT,
}


def template(name, markers=False):
    start, end = ("{% generation %}", "{% endgeneration %}") if markers else ("", "")
    return TEMPLATES[name].replace("«", start).replace("»", end)


def conversations(count, seed=0):
    rng, texts = np.random.default_rng(seed), iter(sentences(8 * count, seed))
    chats = []
    for _ in range(count):
        roles = ["system"] * rng.integers(2) + ["user", "assistant"] * rng.integers(1, 4)
        roles += ["user"] * (rng.random() < 0.2)
        chats.append([{"role": x, "content": next(texts) + " " * rng.integers(2)} for x in roles])
    return chats


def write_chats(path, chats):
    return write_lines(path, [json.dumps({"messages": each}) for each in chats])


@functools.cache
def _model():
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

    model = Tokenizer(models.BPE())
    model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=290,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    model.train_from_iterator(sentences(50), trainer)
    model.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return model


def chat_tokenizer(name="chatml", **options):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=_model(),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=name and template(name),
        **options,
    )
