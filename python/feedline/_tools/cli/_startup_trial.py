"""One row of `feedline bench startup`, in a process of its own so that its first pass is cold.

It takes its settings as one JSON argument and prints its times as JSON. Like a training script, it
is the main module and imports PyTorch at the top.
"""

import json
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch


class Lengths(torch.utils.data.Dataset[int]):
    def __init__(self, strings: Sequence[bytes]) -> None:
        self.strings = strings

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, index: int) -> int:
        return len(self.strings[index])


def distinct_strings(count: int, string_bytes: int) -> list[bytes]:
    """Pickle writes an object once however often it occurs, so each must be its own."""
    rows = np.full((count, string_bytes), ord("x"), np.uint8)
    numbers = np.arange(count, dtype="<u8").view(np.uint8).reshape(count, 8)
    rows[:, :8] = numbers[:, :string_bytes]
    strings: list[bytes] = rows.view(f"V{string_bytes}").ravel().tolist()
    return strings


def measure(settings: dict[str, Any]) -> dict[str, Any]:
    import feedline.torch

    kind = (
        torch.utils.data.DataLoader
        if settings["loader"] == "pytorch"
        else feedline.torch.DataLoader
    )
    began = time.perf_counter()
    strings: Sequence[bytes] = distinct_strings(settings["num_strings"], settings["string_bytes"])
    if settings["loader"] == "feedline-shared":
        strings = feedline.SharedList(strings)
    dataset = Lengths(strings)
    times: dict[str, Any] = {"build": time.perf_counter() - began, "later": []}

    expected = [settings["string_bytes"]] * min(settings["batch_size"], len(dataset))
    for index in range(1 + settings["runs"]):
        began = time.perf_counter()
        loader = kind(
            dataset,
            settings["batch_size"],
            num_workers=settings["num_workers"],
            multiprocessing_context=settings["start_method"],
        )
        constructed = time.perf_counter()
        batches = iter(loader)
        batch = next(batches)
        ended = time.perf_counter()
        if batch.tolist() != expected:
            raise RuntimeError("the first batch is wrong")
        del batches, loader  # waits for the workers to end
        if index == 0:
            times["cold"] = ended - began
        else:
            times["later"].append(ended - constructed)
    return times


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    print(json.dumps(measure(json.loads(sys.argv[1]))))
