"""Fine-tuning on chats: packed conversations, with loss on the assistant's turns only.

python examples/chat_finetuning.py chats.jsonl HuggingFaceTB/SmolLM2-135M-Instruct

Each line is {"messages": [{"role": "user", "content": ...}, {"role": "assistant", ...}, ...]}.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import feedline as fl
from feedline import ops

FLASH_FIELDS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def dataset(paths, tokenizer, length=2048, batch_size=2, flatten=False):
    rows = fl.parquet(paths) if str(paths).endswith(".parquet") else fl.lines(paths)
    chats = rows.apply_chat_template(tokenizer, max_length=length)
    batches = chats.pack(length, field=["input_ids", "labels"]).shuffle().batch(batch_size)
    return batches.map(ops.flatten_tokens()) if flatten else batches


def loss_of(model, batch):
    """With no cache and no attention_mask, the positions keep attention inside each chat."""
    names = ("input_ids", "labels", "position_ids", *FLASH_FIELDS)
    return model(**{name: batch[name] for name in names if name in batch}, use_cache=False).loss


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", help="JSON Lines or Parquet")
    parser.add_argument("model", help="a name on the Hub, or a folder")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--attention", default="sdpa", help="or flash_attention_2, and so on")
    args = parser.parse_args(arguments)

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    data = dataset(args.paths, tokenizer, args.length, flatten="flash" in args.attention)
    print(data.explain())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(
        args.model, dtype=torch.float32, attn_implementation=args.attention
    )
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), lr=2e-5)
    loader = fl.Loader(data, output="torch", device=device, steps_per_epoch=args.steps)
    for step, batch in enumerate(loader):
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
