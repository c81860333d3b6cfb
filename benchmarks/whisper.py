"""FLAC files to batches of Whisper's features, against soundfile and WhisperFeatureExtractor.

    python benchmarks/whisper.py FLACS [--n-mels 128] [--transcribe openai/whisper-tiny]

FLACS is a folder of 16 kHz recordings, such as LibriSpeech's. Both sides shuffle them, repeated to
an epoch of about --samples, and read, decode and transform each one every time. The rival runs in
persistent PyTorch workers, each with one thread and a malloc that keeps its memory. It gets the
best of its numbers of workers and of two ways to call the extractor: on each recording, or on a
batch. Rounds alternate. The CPU time is that of the process and its workers. First, every file's
features are compared.
"""

import contextlib
import ctypes
import functools
import json
import statistics
from pathlib import Path

import common
import psutil
import soundfile
import torch
import transformers

import feedline as fl
from feedline import ops


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def extract(extractor, waves):
    return extractor(waves, sampling_rate=16000, return_tensors="pt")["input_features"]


class Recordings(torch.utils.data.Dataset):
    """Waveforms, or with an extractor, their features."""

    def __init__(self, paths, extractor=None):
        self.paths, self.extractor = paths, extractor

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        wave = read(self.paths[index])
        return extract(self.extractor, wave)[0] if self.extractor else wave


def dataset(paths, n_mels):
    features = ops.whisper_features(n_mels, truncation=True)
    return fl.files(paths).map(ops.decode_audio(sample_rate=16000), features).keep("input_features")


def compare(args, paths, extractor):
    """The largest difference, and with a model, how many transcripts differ."""
    model = args.transcribe and transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
        args.transcribe
    )
    difference, others = 0.0, 0
    for path, sample in zip(paths, dataset(paths, args.n_mels), strict=True):
        pair = torch.tensor(sample["input_features"])[None], extract(extractor, read(path))
        difference = max(difference, float((pair[0] - pair[1]).abs().max()))
        if model:
            ours, theirs = (model.generate(each, language="en") for each in pair)
            others += not torch.equal(ours, theirs)
    return {"difference": difference, "other_transcripts": others if model else None}


def cpu_seconds():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def time_loader(args, make, workers):
    """A new loader each time, so that none works ahead while another is timed."""
    samples = 0

    def counts(loader):
        nonlocal samples
        for batch in common.endless(loader):
            count = len(batch["input_features"] if isinstance(batch, dict) else batch)
            samples += count
            yield count

    with make() as loader:
        batches = counts(loader)
        common.burst_rate(batches, workers, 0)
        samples, before = 0, cpu_seconds()
        rate = common.burst_rate(batches, workers, args.seconds)
        return {"rate": rate, "cpu": (cpu_seconds() - before) / samples}


def feedline_loader(args, paths, repeats):
    data = fl.concat([dataset(paths, args.n_mels)] * repeats).shuffle()
    return fl.Loader(data.batch(args.batch_size, drop_last=True), seed=0, output="torch")


def keep_freed_memory(_worker):
    """Or glibc returns the extractor's large arrays to the system, and faults them in again."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def torch_loader(args, paths, extractor, workers, on_batches):
    loader = torch.utils.data.DataLoader(
        Recordings(paths, None if on_batches else extractor),
        args.batch_size,
        shuffle=True,
        drop_last=True,
        collate_fn=functools.partial(extract, extractor) if on_batches else None,
        num_workers=workers,
        persistent_workers=True,
        worker_init_fn=keep_freed_memory,
    )
    return contextlib.nullcontext(loader)


def report(results, checks):
    def median(runs, key):
        return statistics.median(run[key] for run in runs)

    rivals = [runs for name, runs in results.items() if name != "Feedline"]
    best_rate = max(median(runs, "rate") for runs in rivals)
    best_cpu = min(median(runs, "cpu") for runs in rivals)
    rows = [
        [
            name,
            common.median_and_range([run["rate"] for run in runs], ",.0f"),
            f"{median(runs, 'rate') / best_rate:.2f}",
            common.median_and_range([run["cpu"] * 1e3 for run in runs], ".2f"),
            f"{best_cpu / median(runs, 'cpu'):.2f}",
        ]
        for name, runs in results.items()
    ]
    header = ["Loader", "Recordings/s", "Ratio", "CPU, ms a recording", "Ratio"]
    lines = [common.table(header, rows), "", f"Largest difference: {checks['difference']:.1e}"]
    if checks["other_transcripts"] is not None:
        lines.append(f"Transcripts that differ: {checks['other_transcripts']}")
    return "\n".join(lines)


def main(arguments=None):
    parser = common.make_parser(__doc__)
    parser.add_argument("flacs", type=Path)
    parser.add_argument("--n-mels", type=int, default=80)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, nargs="+", default=[common.CORES, common.CORES + 1])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--transcribe", metavar="MODEL", help="also compare this model's results")
    args = parser.parse_args(arguments)

    paths = sorted(args.flacs.rglob("*.flac"))[: args.samples]
    if not paths:
        parser.error(f"{args.flacs} has no FLAC files")
    repeats = args.samples // len(paths)
    extractor = transformers.WhisperFeatureExtractor(args.n_mels)
    loaders = {"Feedline": (functools.partial(feedline_loader, args, paths, repeats), 1)}
    for workers in args.workers:
        for on_batches, way in enumerate(["each recording", "each batch"]):
            make = functools.partial(
                torch_loader, args, paths * repeats, extractor, workers, on_batches
            )
            loaders[f"PyTorch, {workers} workers, {way}"] = make, workers
    with common.scratch_folder():
        checks = compare(args, paths, extractor)
        runs = {name: functools.partial(time_loader, args, *each) for name, each in loaders.items()}
        results = common.in_turns(runs, args.rounds)
    print(json.dumps({**checks, "runs": results}) if args.json else report(results, checks))
    if checks["difference"] > 1e-4 or checks["other_transcripts"]:
        raise SystemExit("the loaders' results differ")


if __name__ == "__main__":
    main()
