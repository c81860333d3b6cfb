"""How many copies of a dataset the workers hold after a full epoch, as a list and as a SharedList.

    python benchmarks/shared_list_memory.py [--size 128] [--workers 8] [--start-method spawn]

The figure is the PSS of the whole process tree, less that of the same loader over a dataset that
holds nothing, divided by the strings' own size. Each case runs in a fresh process. Linux only.
"""

import argparse
import subprocess
import sys
import warnings
from pathlib import Path

import torch

import feedline.torch

STRING_BYTES = 64
CASES = ("nothing", "list", "SharedList")


class Lengths(torch.utils.data.Dataset):
    def __init__(self, count, strings):
        self.count, self.strings = count, strings

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return STRING_BYTES if self.strings is None else len(self.strings[index])


def tree_pss_bytes(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    fields = {line.split(":")[0]: int(line.split()[1]) << 10 for line in lines[1:]}
    # Pss_File is left out: it moves with whatever else on the machine has PyTorch loaded.
    total = fields["Pss_Anon"] + fields["Pss_Shmem"]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        total += sum(map(tree_pss_bytes, children.read_text().split()))
    return total


def measure(args):
    count = (args.size << 20) // STRING_BYTES
    strings = (index.to_bytes(STRING_BYTES, "little") for index in range(count))
    hold = {"nothing": lambda _: None, "list": list, "SharedList": feedline.SharedList}[args.case]
    warnings.filterwarnings("ignore", "This DataLoader will create")
    loader = feedline.torch.DataLoader(
        Lengths(count, hold(strings)),
        batch_size=1024,
        num_workers=args.workers,
        persistent_workers=True,
        multiprocessing_context=args.start_method,
    )
    assert sum(int(batch.sum()) for batch in loader) == count * STRING_BYTES
    return tree_pss_bytes("self")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=128, help="MiB of strings")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--start-method", default="spawn")
    parser.add_argument("--case", choices=CASES, help="print one case's PSS in bytes")
    args = parser.parse_args()
    if args.case:
        print(measure(args))
        return
    command = [sys.executable, __file__, *sys.argv[1:], "--case"]
    baseline, *others = (int(subprocess.check_output([*command, case])) for case in CASES)
    print("| Strings in a | PSS of the data, MiB | Copies |\n|---|---|---|")
    for case, total in zip(CASES[1:], others, strict=True):
        mib = (total - baseline) / 2**20
        print(f"| {case} | {mib:.0f} | {mib / args.size:.2f} |")


if __name__ == "__main__":
    main()
