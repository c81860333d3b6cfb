"""Fine-tuning on chats, against `datasets` with Transformers' flattening collator.

    python benchmarks/chats.py TEXT [--tokenizer NAME] [--conversations N]

The conversations are made of the lines of TEXT, and written as JSON Lines. Both sides render the
same ChatML template, keep the loss on the assistant's turns, and give shuffled, flattened batches
of about the same number of tokens, with FlashAttention's bounds. Preparing starts from empty
caches. The rival gets the best of its numbers of processes and workers. Feedline is also timed on
the template without its generation markers, for which Transformers has no mask.
"""

import functools
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import common
import numpy as np

import feedline as fl
from feedline import ops

TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + '<|im_end|>\n' }}{% endgeneration %}"
    "{% else %}{{ m.content + '<|im_end|>\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
UNMARKED = TEMPLATE.replace("{% generation %}", "").replace("{% endgeneration %}", "")


def write_chats(path, lines, count):
    """One to three exchanges, whose answers have a long tail of lengths."""
    rng = np.random.default_rng(0)

    def message(role, typical_lines):
        chosen = rng.integers(len(lines), size=1 + int(typical_lines * rng.lognormal(0, 0.8)))
        return {"role": role, "content": " ".join(lines[i] for i in chosen)}

    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            turns = [("user", 1), ("assistant", 5)] * rng.integers(1, 4)
            print(json.dumps({"messages": [message(*turn) for turn in turns]}), file=file)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def count_labels(loader):
    return sum(int((batch["labels"] >= 0).sum()) for batch in loader)


def tokens_a_second(loader, seconds):
    batches = common.endless(loader)
    next(batches)
    start, tokens = time.perf_counter(), 0
    while not tokens or time.perf_counter() - start < seconds:
        tokens += next(batches)["input_ids"].shape[1]
    return tokens / (time.perf_counter() - start)


def pack(args, path, tokenizer, template):
    chats = fl.lines(path).apply_chat_template(
        tokenizer, max_length=args.length, chat_template=template
    )
    return chats.pack(args.length)


def run_feedline(args, path, tokenizer, template):
    os.environ["FEEDLINE_CACHE_DIR"] = tempfile.mkdtemp(dir=path.parent)
    rows, cold = timed(pack, args, path, tokenizer, template)
    _, warm = timed(pack, args, path, tokenizer, template)
    batches = rows.shuffle().batch(args.batch_size).map(ops.flatten_tokens())
    with fl.Loader(batches, seed=0, output="torch") as loader:
        rate, labels = tokens_a_second(loader, args.seconds), count_labels(loader)
    padding = float(np.mean([np.mean(row["segment_ids"] == 0) for row in rows]))
    return {"cold": cold, "warm": warm, "rate": rate, "labels": labels, "padding": padding}


def label(rows, tokenizer, length):
    found = tokenizer.apply_chat_template(
        rows["messages"],
        chat_template=TEMPLATE,
        return_assistant_tokens_mask=True,
        truncation=True,
        max_length=length,
    )
    ids = [np.array(each, np.int32) for each in found["input_ids"]]
    masks = found["assistant_masks"]
    return {
        "input_ids": ids,
        "labels": [np.where(x, y, -100) for x, y in zip(masks, ids, strict=True)],
    }


def run_datasets(args, path, tokenizer):
    import datasets
    import torch
    import transformers

    def prepare(cache, processes):
        return datasets.Dataset.from_json(str(path), cache_dir=cache).map(
            label,
            fn_kwargs={"tokenizer": tokenizer, "length": args.length},
            batched=True,
            remove_columns="messages",
            num_proc=processes or None,
        )

    datasets.disable_progress_bars()
    caches = {count: tempfile.mkdtemp(dir=path.parent) for count in args.workers}
    cold = min(timed(prepare, cache, count)[1] for count, cache in caches.items())
    rows, warm = timed(prepare, caches[args.workers[0]], args.workers[0])
    mean_length = np.mean([len(ids) for ids in rows["input_ids"]])
    loaders = [
        torch.utils.data.DataLoader(
            rows.with_format(format),
            batch_size=max(1, round(args.batch_size * args.length / mean_length)),
            shuffle=True,
            collate_fn=transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True),
            num_workers=count,
            persistent_workers=count > 0,
        )
        for count in args.workers
        for format in (None, "numpy")
    ]
    rate = max(tokens_a_second(loader, args.seconds) for loader in loaders)
    return {"cold": cold, "warm": warm, "rate": rate, "labels": count_labels(loaders[0])}


def report(results):
    def cell(runs, key, spec, scale=1):
        return common.median_and_range([run[key] * scale for run in runs], spec)

    rival = statistics.median(run["rate"] for run in results["datasets"])
    header = ["Loader", "Preparing, s", "Again, s", "Million tokens/s", "Ratio", "Padding in rows"]
    rows = [
        [
            name,
            cell(runs, "cold", ".1f"),
            cell(runs, "warm", ".2f"),
            cell(runs, "rate", ".1f", 1e-6),
            f"{statistics.median(run['rate'] for run in runs) / rival:.1f}",
            f"{runs[0]['padding']:.2%}" if "padding" in runs[0] else "",
        ]
        for name, runs in results.items()
    ]
    return common.table(header, rows)


def main(arguments=None):
    import transformers

    parser = common.make_parser(__doc__)
    parser.add_argument("text", type=Path, help="a file with a sentence a line")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--conversations", type=int, default=3000)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, common.CORES])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    args = parser.parse_args(arguments)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.tokenizer)
    with common.scratch_folder() as folder:
        path = folder / "chats.jsonl"
        write_chats(path, args.text.read_text(encoding="utf-8").splitlines(), args.conversations)
        shared = args, path, tokenizer
        runs = {
            "Feedline": functools.partial(run_feedline, *shared, TEMPLATE),
            "Feedline, no markers": functools.partial(run_feedline, *shared, UNMARKED),
            "datasets": functools.partial(run_datasets, *shared),
        }
        results = common.in_turns(runs, args.rounds)
    if len({run["labels"] for runs in results.values() for run in runs}) != 1:
        raise SystemExit(f"the loaders' epochs have different numbers of labels: {results}")
    print(json.dumps(results) if args.json else report(results))


if __name__ == "__main__":
    main()
