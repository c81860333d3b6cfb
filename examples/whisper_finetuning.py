"""Fine-tuning Whisper on recordings and their transcripts.

python examples/whisper_finetuning.py train.csv openai/whisper-tiny --language en

The table has the columns "path" and "text". The recordings may have any format and sample rate.
"""

import argparse

import torch
from transformers import WhisperForConditionalGeneration, WhisperTokenizer

import feedline as fl
from feedline import ops


def dataset(table, tokenizer, n_mels=80, batch_size=16):
    recordings = fl.manifest(table, label=None, into="data").map(
        ops.decode_audio(sample_rate=16000)
    )
    # Whisper takes 30 seconds, which is what 27 become at the slowest speed.
    samples = recordings.filter_duration(maximum=27).map(
        ops.speed_perturbation((0.9, 1.0, 1.1)),
        ops.whisper_features(n_mels),
        ops.spec_augment(2, 50, 2, 20, p=0.2),
    )
    labels = ops.tokenize(tokenizer, field="text", into="labels", pad_value=-100, side="right")
    return samples.keep("input_features", "text").shuffle().batch(batch_size).map(labels)


def loss_of(model, batch):
    """The model puts the start token before the labels itself, so theirs is left out."""
    labels = batch["labels"][:, 1:].contiguous()
    return model(input_features=batch["input_features"], labels=labels).loss


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a CSV or TSV file")
    parser.add_argument("model", help="a name on the Hub, or a folder")
    parser.add_argument("--language", default="en")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args(arguments)

    tokenizer = WhisperTokenizer.from_pretrained(args.model)
    tokenizer.set_prefix_tokens(language=args.language, task="transcribe")
    model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype=torch.float32)
    data = dataset(args.table, tokenizer, model.config.num_mel_bins, args.batch_size)
    print(data.explain())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), lr=1e-5)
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
