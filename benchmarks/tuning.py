"""Measures "auto" against a grid of threads and prefetch depths, and the consumer's wait.

    python benchmarks/tuning.py IMAGE_FOLDER [--json]

grid  Each setting's rate on a decode-bound, a latency-bound and a tiny-sample pipeline. The best
      of many noisy runs is partly luck, so the best three run against each other, and the winner
      then alternates with "auto". The share is the geometric mean over those pairs, with a 95%
      interval. The latency-bound pipeline reads objects from a loopback server that answers after
      30 ms, with the cache's folders off.
wait  A consumer that sleeps for each batch, and so asks for 80% of the loader's rate, through many
      short epochs. The wait for the very first batch is left out.
"""

import asyncio
import contextlib
import itertools
import json
import multiprocessing
import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
from common import endless, in_turns, make_parser

import feedline as fl
from feedline import ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DELAY_SECONDS = 0.03
OBJECT_BYTES = 4096
REMOTE_ROWS = 40_000

Make = Callable[[], fl.Dataset]


def decode_bound(folder: Path) -> fl.Dataset:
    steps = ops.decode_image(), ops.random_resized_crop(224), ops.random_horizontal_flip()
    return fl.image_folder(folder).shuffle().map(*steps, ops.normalize(MEAN, STD)).batch(64)


def tiny_samples() -> fl.Dataset:
    rows = np.random.default_rng(0).random((200_000, 16), np.float32)
    return fl.arrays(x=rows, label=np.arange(len(rows))).shuffle().batch(64)


def serve_slowly(listener: socket.socket) -> None:
    head = f'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: {OBJECT_BYTES}\r\n\r\n'
    reply = head.encode() + bytes(OBJECT_BYTES)

    class Slow(asyncio.Protocol):
        def connection_made(self, transport: Any) -> None:
            self.transport = transport

        def data_received(self, data: bytes) -> None:
            if data.endswith(b"\r\n\r\n"):
                asyncio.get_running_loop().call_later(DELAY_SECONDS, self.answer)

        def answer(self) -> None:
            if not self.transport.is_closing():
                self.transport.write(reply)

    async def run() -> None:
        server = await asyncio.get_running_loop().create_server(Slow, sock=listener, backlog=4096)
        await server.serve_forever()

    asyncio.run(run())


@contextlib.contextmanager
def latency_bound(work: Path) -> Iterator[Make]:
    """Each dataset names new objects, so that no run finds another's in memory."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    server = multiprocessing.get_context("fork").Process(target=serve_slowly, args=(listener,))
    server.start()
    names = work / "objects.csv"
    names.write_text("path,label\n" + "".join(f"{row}.jpg,0\n" for row in range(REMOTE_ROWS)))
    roots = (f"http://127.0.0.1:{listener.getsockname()[1]}/{run}" for run in itertools.count())
    try:
        yield lambda: fl.manifest(names, root=next(roots)).shuffle().batch(64)
    finally:
        server.kill()
        server.join()
        listener.close()


def count_for(batches: Iterator[Any], seconds: float) -> float:
    start, samples = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        samples += len(next(batches)["__id__"])
    return samples / elapsed


def rate(make: Make, setting: dict[str, Any], seconds: float) -> float:
    with fl.Loader(make(), **setting) as loader:
        batches = endless(loader)
        next(batches)
        count_for(batches, seconds / 2)
        return count_for(batches, seconds)


def settling_seconds(make: Make, seconds: float) -> float:
    """From the first request until the rate, over three windows of 50 ms, is 90% of the last."""
    with fl.Loader(make()) as loader:
        batches, start = endless(loader), time.perf_counter()
        speeds, ends = [], []
        while time.perf_counter() - start < 4 * seconds or len(speeds) < 6:
            speeds.append(count_for(batches, 0.05))
            ends.append(time.perf_counter() - start)
    means = np.convolve(speeds, np.ones(3) / 3, "valid")
    return ends[int(np.argmax(means >= 0.9 * np.median(means[len(means) // 2 :])))]


def against_grid(make: Make, seconds: float, rounds: int) -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0))
    threads = sorted({0, 1, max(cores // 2, 1), cores, 2 * cores})
    grid = [{"threads": t, "prefetch": p} for t in threads for p in ((2, 8, 64) if t else (1,))]
    rates = [rate(make, setting, seconds / 2) for setting in grid]
    finalists = [grid[index] for index in np.argsort(rates)[-3:]]
    heats = [[rate(make, each, seconds) for each in finalists] for _ in range(rounds // 4 + 1)]
    winner = finalists[int(np.argmax(np.median(heats, axis=0)))]
    runs = {"auto": lambda: rate(make, {}, seconds), "best": lambda: rate(make, winner, seconds)}
    auto, best = np.array(list(in_turns(runs, rounds).values()))
    logs = np.log(auto / best)
    margin = scipy.stats.t.ppf(0.975, rounds - 1) * scipy.stats.sem(logs)
    return {
        "auto": np.median(auto),
        "best": np.median(best),
        "best_setting": winner,
        "auto_share": np.exp(logs.mean()),
        "interval": list(np.exp([logs.mean() - margin, logs.mean() + margin])),
        "settling_seconds": settling_seconds(make, seconds),
        "grid": [setting | {"rate": value} for setting, value in zip(grid, rates, strict=True)],
    }


def wait_share(make: Make, seconds: float) -> dict[str, Any]:
    asked = 0.8 * rate(make, {}, seconds)
    with fl.Loader(make()) as loader:
        batches = endless(loader)
        batch, start, waited = next(batches), time.perf_counter(), 0.0
        while time.perf_counter() - start < 12 * seconds:
            time.sleep(len(batch["__id__"]) / asked)
            began = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - began
        return {"wait_share": waited / (time.perf_counter() - start), "epochs": loader.epoch}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("images", type=Path, help="an image folder")
    parser.add_argument("--seconds", type=float, default=0.6, help="of each run")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--only", choices=("decode", "latency", "tiny", "wait"))
    args = parser.parse_args()

    results = {}
    with tempfile.TemporaryDirectory() as work, latency_bound(Path(work)) as remote:
        os.environ.update(
            FEEDLINE_CACHE_DIR=work, FEEDLINE_CACHE_TIERS="memory=64MB", no_proxy="127.0.0.1"
        )
        images, tiny = decode_bound(args.images), tiny_samples()
        sum(1 for _ in fl.Loader(images))  # builds the entry points
        for name, make in {
            "decode": lambda: images,
            "latency": remote,
            "tiny": lambda: tiny,
        }.items():
            if args.only in (None, name):
                results[name] = against_grid(make, args.seconds, args.rounds)
        if args.only in (None, "wait"):
            results["wait"] = wait_share(lambda: images, args.seconds)
    if args.json:
        print(json.dumps(results, indent=2))
        return
    for name, each in results.items():
        if name == "wait":
            print(f"wait     {each['wait_share']:.2%} of the time, over {each['epochs']} epochs")
            continue
        low, high = each["interval"]
        print(
            f"{name:<8} auto {each['auto']:,.0f} samples/s, {each['auto_share']:.1%} "
            f"({low:.1%} to {high:.1%}) of the best, {each['best_setting']}; "
            f"settled after {each['settling_seconds']:.2f} s"
        )


if __name__ == "__main__":
    main()
