"""Batches of tokens: Feedline beside PyTorch and tf.data, in real tokens a second.

    python benchmarks/text.py WMT [--peers-dir build/peers] [--json]

WMT holds pairs of files NAME.en and NAME.de, at any depth and perhaps with .gz, and one
SentencePiece *.model. The rivals get the same tokens, ready in memory, and deliver the same fields
as tensors. Each run is a fresh process that times whole epochs after a first one, the runs
alternate, and a rival counts at its best number of workers.

"torch" indexes each sample and pads with pad_sequence. "torch-gather" builds a whole batch with one
NumPy gather, which few programs do; it is shown, but the ratios are to "torch" and "tfdata".
"""

import functools
import json
import statistics
import sys
import time
from pathlib import Path

import common
import numpy as np

MAX_TOKENS, WINDOW = 4096, 2048
SIDES = ("source", "target")
WORKERS = (0, 2)


def translation(workload, wmt):
    sources = sorted(path for path in wmt.rglob("*") if path.name.endswith((".en", ".en.gz")))
    targets = [path.with_name(path.name.replace(".en", ".de")) for path in sources]
    return common.example(workload)(sources, targets, next(wmt.rglob("*.model")), MAX_TOKENS)


def prepare(workload, options):
    """Writes the rivals' input, which for translation is the pairs that Feedline's filter keeps."""
    import feedline as fl

    if workload == "windows":
        with (options.work / "tokens.bin").open("wb") as file:
            rng = np.random.default_rng(0)
            for _ in range(options.million_tokens):
                rng.integers(0, 50257, 1_000_000, np.uint16).tofile(file)
        return
    rows = {}
    for batch in fl.Loader(translation(workload, options.wmt)):
        for place, row in enumerate(batch["__id__"]):
            rows[row] = [batch[side][place, : batch[f"{side}_lengths"][place]] for side in SIDES]
    arrays = {}
    for index, side in enumerate(SIDES):
        sequences = [rows[row][index] for row in sorted(rows)]
        arrays[side] = np.concatenate(sequences)
        arrays[f"{side}_starts"] = np.cumsum([0, *map(len, sequences)])
    np.savez(options.work / f"{workload}.npz", **arrays)


def feedline_loader(workload, options):
    import feedline as fl

    if workload == "windows":
        example = common.example("language_model")
        path = options.work / "tokens.bin"
        data = example(path, WINDOW, options.batch_size, "uint16", targets=False)
    else:
        data = translation(workload, options.wmt)
    return fl.Loader(data, output="torch")


class Windows:
    def __init__(self, path):
        self.tokens = np.memmap(path, np.uint16, "r")

    def __len__(self):
        return len(self.tokens) // WINDOW

    def __getitem__(self, row):
        import torch

        return torch.from_numpy(self.tokens[row * WINDOW : (row + 1) * WINDOW].astype(np.int64))


class Buckets:
    """fairseq's plan: sort by length with ties at random, cut by the budget, and shuffle."""

    def __init__(self, arrays):
        self.lengths = [np.diff(arrays[f"{side}_starts"]) for side in SIDES]
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        longest = np.maximum(*self.lengths)
        rows = self.rng.permutation(len(longest))
        rows = rows[np.lexsort((*(each[rows] for each in self.lengths), longest[rows]))]
        longest, batches, start = longest[rows], [], 0
        while start < len(rows):
            ahead = longest[start : start + MAX_TOKENS // longest[start]]
            count = np.searchsorted(ahead * np.arange(1, len(ahead) + 1), MAX_TOKENS, "right")
            batches.append(rows[start : start + count])
            start += count
        return (batches[index] for index in self.rng.permutation(len(batches)))


class Pairs:
    """Indexed by the rows of a whole batch."""

    def __init__(self, arrays, gathers):
        import torch

        self.torch, self.arrays, self.gathers = torch, arrays, gathers
        self.tensors = {
            side: torch.from_numpy(arrays[side]).split(np.diff(arrays[f"{side}_starts"]).tolist())
            for side in SIDES
        }

    def __getitem__(self, rows):
        torch, batch = self.torch, {}
        for side in SIDES:
            starts = self.arrays[f"{side}_starts"]
            lengths = starts[rows + 1] - starts[rows]
            places = np.arange(lengths.max())
            mask = places < lengths[:, None]
            if self.gathers:
                ids = self.arrays[side].take(starts[rows, None] + places, mode="clip")
                batch[side] = torch.from_numpy(ids * mask)
            else:
                items = [self.tensors[side][row] for row in rows.tolist()]
                batch[side] = torch.nn.utils.rnn.pad_sequence(items, batch_first=True)
            batch[f"{side}_mask"] = torch.from_numpy(mask)
            batch[f"{side}_lengths"] = torch.from_numpy(lengths)
        return batch


def torch_loader(workload, options, workers, gathers):
    import torch
    from torch.utils.data import DataLoader

    torch.set_num_threads(1)
    settings = {"num_workers": workers, "persistent_workers": workers > 0}
    if workload == "windows":
        data = Windows(options.work / "tokens.bin")
        return DataLoader(data, options.batch_size, shuffle=True, **settings)
    arrays = dict(np.load(options.work / f"{workload}.npz"))
    settings |= {"batch_size": None, "collate_fn": dict}
    return DataLoader(Pairs(arrays, gathers), sampler=Buckets(arrays), **settings)


def tfdata_loader(workload, options):
    import tensorflow as tf

    arrays = np.load(options.work / f"{workload}.npz")
    ragged = {
        side: tf.RaggedTensor.from_row_splits(arrays[side], arrays[f"{side}_starts"])
        for side in SIDES
    }
    lengths = {f"{side}_lengths": np.diff(arrays[f"{side}_starts"]) for side in SIDES}
    longest = np.maximum(*lengths.values())
    bounds = [8]  # as in TensorFlow's own Transformer
    while bounds[-1] <= longest.max():
        bounds.append(max(bounds[-1] + 1, int(bounds[-1] * 1.1)))

    def add_masks(batch):
        return batch | {
            f"{side}_mask": tf.sequence_mask(batch[f"{side}_lengths"]) for side in SIDES
        }

    return (
        tf.data.Dataset.from_tensor_slices(ragged | lengths)
        .map(lambda pair: pair)  # makes the rows plain tensors
        .cache()
        .shuffle(len(longest))
        .bucket_by_sequence_length(
            lambda pair: tf.cast(tf.maximum(*(pair[name] for name in lengths)), tf.int32),
            bounds,
            [MAX_TOKENS // (bound - 1) for bound in bounds] + [1],
        )
        .map(add_masks, num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )


def run_one(options):
    workload, (kind, _, workers) = options.workload, options.loader.partition(":")
    options.wmt, options.work = Path(options.wmt), Path(options.work)
    if kind == "feedline":
        loader = feedline_loader(workload, options)
    elif kind == "tfdata":
        loader = tfdata_loader(workload, options)
    else:
        loader = torch_loader(workload, options, int(workers), kind == "torch-gather")
    real = total = 0
    started = time.perf_counter()
    for batch in loader:
        if workload == "windows":
            ids = batch["input_ids"] if isinstance(batch, dict) else batch
            real = total = total + ids.numel()
        else:
            masks = [batch[f"{side}_mask"].numpy() for side in SIDES]
            real += sum(int(mask.sum()) for mask in masks)
            total += sum(mask.size for mask in masks)
    first = real / (time.perf_counter() - started)
    epochs, started = 0, time.perf_counter()
    while time.perf_counter() - started < options.seconds:
        for _ in loader:
            pass
        epochs += 1
    rate = epochs * real / (time.perf_counter() - started)
    return {"rate": rate, "first_epoch": first, "padding": 1 - real / total, "tokens": real}


def rivals(workload, peers_dir, worker_counts=WORKERS):
    """The Python of each rival's settings."""
    torch, tfdata = (common.peer_python(peers_dir, name) for name in ("torch", "tfdata"))
    pythons = {f"torch:{workers}": torch or sys.executable for workers in worker_counts}
    if workload != "windows" and tfdata:
        pythons["tfdata"] = tfdata
    return pythons


def measure(python, workload, name, options):
    job = vars(options) | {"workload": workload, "loader": name}
    return common.run_child(python, __file__, job)


def compare(workload, options):
    prepare(workload, options)
    theirs = rivals(workload, options.peers_dir, options.workers)
    pythons = {"feedline": sys.executable, **theirs}
    if workload != "windows":
        pythons["torch-gather:0"] = theirs[f"torch:{options.workers[0]}"]
        if "tfdata" not in theirs:
            print(f"tf.data is left out, as it is not in {options.peers_dir}", file=sys.stderr)
    runs = {
        name: functools.partial(measure, python, workload, name, options)
        for name, python in pythons.items()
    }
    results = common.in_turns(runs, options.rounds)
    if len({run["tokens"] for each in results.values() for run in each}) != 1:
        sys.exit(f"the loaders delivered different tokens: {results}")
    medians = {
        name: {key: statistics.median(run[key] for run in each) for key in each[0]}
        for name, each in results.items()
    }
    best = max(theirs, key=lambda name: medians[name]["rate"])
    ratio = medians["feedline"]["rate"] / medians[best]["rate"]
    return {"loaders": medians, "best_rival": best, "ratio": ratio}


def main():
    common.serve_child(run_one)
    parser = common.make_parser(__doc__)
    workloads = ["gnmt", "transformer", "windows"]
    parser.add_argument("wmt", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads)
    common.add_peers_dir(parser)
    parser.add_argument("--workers", nargs="+", type=int, default=WORKERS, help="PyTorch's")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--batch-size", type=int, default=64, help="of windows")
    parser.add_argument("--million-tokens", type=int, default=128, help="in the file of windows")
    options = parser.parse_args()
    with common.scratch_folder() as options.work:
        results = {workload: compare(workload, options) for workload in options.workloads}
    if options.json:
        print(json.dumps(results, indent=2))
        return
    rows = [
        (
            workload,
            name,
            f"{run['rate'] / 1e6:.1f}",
            f"{run['first_epoch'] / 1e6:.1f}",
            f"{run['padding']:.1%}",
        )
        for workload, result in results.items()
        for name, run in result["loaders"].items()
    ]
    header = ("Workload", "Loader", "Million tokens a second", "In the first epoch", "Padding")
    print(common.table(header, rows, labels=2))
    for workload, result in results.items():
        print(f"\n{workload}: {result['ratio']:.1f} times {result['best_rival']}")


if __name__ == "__main__":
    main()
