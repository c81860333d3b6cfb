"""Raw text that is tokenized and packed as it is read, beside the tokenizer alone.

    python benchmarks/pretraining.py WMT TOKENIZER [--json]

WMT holds text files NAME.en and NAME.de, at any depth and perhaps with .gz. Their lines are joined
into documents of about 3 KB, and written as JSON Lines. TOKENIZER is a tokenizer.json, such as
GPT-2's, or a SentencePiece model.

The tokenizer alone gets the documents ready in memory, in its fastest batch call on all cores, and
counts at its best batch size. Its results are not even turned into lists. Feedline runs
examples/pretraining.py: it reads and parses the files, tokenizes, packs, shuffles and makes batches
with labels. Each run is a fresh process that times a whole epoch after a first one, so that the
loader has read as far ahead at its end as at its start. The runs alternate.
"""

import functools
import gzip
import json
import random
import statistics
import sys
import time
from pathlib import Path

import common

BATCH_SIZES = (256, 2048, 1 << 30)
SHARD_COUNTS = (1, 16)


def write_corpus(wmt, work, megabytes):
    lines = []
    for path in sorted(wmt.rglob("*")):
        if path.name.removesuffix(".gz").endswith((".en", ".de")):
            content = path.read_bytes()
            lines += (gzip.decompress(content) if path.suffix == ".gz" else content).splitlines()
    rng, documents, size = random.Random(0), [], 0
    while size < megabytes * 1e6:
        first, count = rng.randrange(len(lines)), 1 + int(rng.expovariate(1 / 40))
        text = b" ".join(lines[first : first + count])
        documents.append(json.dumps({"text": text.decode()}, ensure_ascii=False) + "\n")
        size += len(text)
    for count in SHARD_COUNTS:
        (work / str(count)).mkdir()
        for shard in range(count):
            (work / f"{count}/{shard}.jsonl").write_text("".join(documents[shard::count]), "utf-8")


def alone(job):
    with Path(job.work, "1/0.jsonl").open(encoding="utf-8") as file:
        texts = [json.loads(line)["text"] for line in file]
    if job.tokenizer.endswith(".json"):
        import tokenizers

        own = tokenizers.Tokenizer.from_file(job.tokenizer)
        own.no_padding()
        own.no_truncation()
        encode = own.encode_batch_fast
    else:
        import sentencepiece

        own = sentencepiece.SentencePieceProcessor(model_file=job.tokenizer)
        encode = functools.partial(own.encode, num_threads=common.CORES)
    batches = [texts[first : first + job.size] for first in range(0, len(texts), job.size)]
    return lambda: sum(len(each) for batch in batches for each in encode(batch))


def with_feedline(job):
    import feedline as fl

    data = common.example("pretraining")(job.tokenizer, [Path(job.work, str(job.size))], eos=False)
    loader = fl.Loader(data, seed=0)
    return lambda: sum(int((batch["segment_ids"] > 0).sum()) for batch in loader)


def run_one(job):
    run = (alone if job.name == "alone" else with_feedline)(job)
    run()
    start, cpu = time.perf_counter(), time.process_time()
    tokens = run()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu
    return {"tokens": tokens, "rate": tokens / seconds, "cpu_rate": tokens / cpu_seconds}


def main(arguments=None):
    parser = common.make_parser(__doc__)
    parser.add_argument("wmt", type=Path)
    parser.add_argument("tokenizer")
    parser.add_argument("--megabytes", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    cases = {f"Alone, {size if size < 1 << 30 else 'all'} a call": size for size in BATCH_SIZES}
    cases |= {f"Feedline, {count} shard(s)": count for count in SHARD_COUNTS}
    with common.scratch_folder() as work:
        write_corpus(options.wmt, work, options.megabytes)
        job = {"work": work, "tokenizer": options.tokenizer}
        runs = {
            name: functools.partial(
                common.run_child,
                sys.executable,
                __file__,
                job | {"name": name.partition(",")[0].lower(), "size": size},
            )
            for name, size in cases.items()
        }
        results = common.in_turns(runs, options.rounds)
    if len({run["tokens"] for each in results.values() for run in each}) > 1:
        sys.exit(f"the runs gave different numbers of tokens: {results}")
    if options.json:
        print(json.dumps(results))
        return

    def median(name, key):
        return statistics.median(run[key] for run in results[name])

    def cells(name, key):
        best = max(median(each, key) for each in cases if each.startswith("Alone"))
        rates = [run[key] / 1e6 for run in results[name]]
        return common.median_and_range(rates, ".2f"), f"{median(name, key) / best:.0%}"

    header = f"{common.CORES} cores", "M tokens/s", "Of the best", "M tokens/CPU s", "Of the best"
    print(common.table(header, [(x, *cells(x, "rate"), *cells(x, "cpu_rate")) for x in cases]))


if __name__ == "__main__":
    common.serve_child(run_one)
    main()
