"""An opaque Python dataset through PyTorch's DataLoader and Feedline's, in alternating passes.

    python benchmarks/opaque_dataset.py [--workers 0 2] [--rounds 5]

Each pass includes starting and ending its workers. The consumer reads every batch once.
"""

import argparse
import statistics
import time

import torch

import feedline.torch

LOADERS = {"PyTorch": torch.utils.data.DataLoader, "Feedline": feedline.torch.DataLoader}


class Tiny(torch.utils.data.Dataset):
    def __len__(self):
        return 64_000

    def __getitem__(self, index):
        return index, index / 2


class Tensors(torch.utils.data.Dataset):
    """3 x 224 x 224 floats that cost nothing to make, so that the transfer dominates."""

    def __init__(self):
        self.images = torch.rand(16, 3, 224, 224)

    def __len__(self):
        return 3_200

    def __getitem__(self, index):
        return self.images[index % 16], index


def samples_per_second(kind, dataset, workers, args):
    began = time.perf_counter()
    context = args.start_method if workers else None
    loader = kind(dataset, args.batch_size, num_workers=workers, multiprocessing_context=context)
    count = 0
    for values, _ in loader:
        values.numpy().ravel()[::1024].sum()  # one read a page, so that none stays unmapped
        count += len(values)
    assert count == len(dataset)
    return count / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--start-method", default="fork")
    args = parser.parse_args()

    print(
        "| Items | Workers | PyTorch, items/s | Feedline, items/s | Ratio |\n|---|---|---|---|---|"
    )
    for name, dataset in (("two numbers", Tiny()), ("600 kB tensor", Tensors())):
        for workers in args.workers:
            rates = {loader: [] for loader in LOADERS}
            for _ in range(args.rounds):
                for loader, kind in LOADERS.items():
                    rates[loader].append(samples_per_second(kind, dataset, workers, args))
            theirs, ours = map(statistics.median, rates.values())
            print(f"| {name} | {workers} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
