"""Shuffled reads of mapped files, in CPU microseconds a batch on all threads.

    python benchmarks/mapped.py [--against FOLDER] [--json]

The same tokens lie in one file or in many, of which each must be checked for changes before a batch
is delivered. FOLDER holds another build of the `feedline` package to compare with. Each run is a
fresh process that gives its median epoch after a first one, and the runs alternate.
"""

import functools
import json
import statistics
import sys
import time

import common
import numpy as np

WINDOW, ROW_BYTES = 2048, 150_528


def run_one(job):
    import feedline as fl

    is_array = job.path.endswith(".npy")
    data = fl.arrays(x=job.path) if is_array else fl.tokens(job.path, WINDOW, dtype="uint16")
    seconds = []
    with fl.Loader(data.shuffle().batch(job.batch_size), threads=job.threads) as loader:
        for _ in range(1 + job.epochs):
            started = time.process_time()
            count = sum(1 for _ in loader)
            seconds.append((time.process_time() - started) / count)
    return statistics.median(seconds[1:]) * 1e6


def write_inputs(folder, options):
    """Yields the name and the path of each."""
    tokens = np.random.default_rng(0).integers(50_000, size=options.megabytes * 500_000, dtype="u2")
    for count in options.files:
        for number, part in enumerate(np.array_split(tokens, count)):
            part.tofile(folder / f"{count}-{number}.bin")
        yield (
            f"Windows of {WINDOW:,} tokens, {count:,} file{'s' * (count > 1)}",
            folder / f"{count}-*.bin",
        )
    rows = tokens.nbytes // ROW_BYTES
    np.save(folder / "rows.npy", tokens.view("u1")[: rows * ROW_BYTES].reshape(rows, ROW_BYTES))
    yield "Rows of 150 kB in a .npy file", folder / "rows.npy"


def main():
    common.serve_child(run_one)
    parser = common.make_parser(__doc__)
    parser.add_argument("--against", metavar="FOLDER")
    parser.add_argument("--files", nargs="+", type=int, default=[1, 20, 100, 1000])
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--threads", type=int, default=common.CORES)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    builds = common.builds(options.against)
    results = {}
    with common.scratch_folder() as folder:
        for name, path in write_inputs(folder, options):
            run = functools.partial(
                common.run_child, sys.executable, __file__, vars(options) | {"path": path}
            )
            runs = {build: functools.partial(run, **each) for build, each in builds.items()}
            results[name] = common.in_turns(runs, options.rounds)
    if options.json:
        print(json.dumps(results, indent=2))
        return
    header, rows = ["Data", "This build"], []
    for name, times in results.items():
        rows.append([name, *(common.median_and_range(each, ".0f") for each in times.values())])
        if options.against:
            shares = [other / this for this, other in zip(*times.values(), strict=True)]
            rows[-1].append(common.median_and_range(shares, ".0%"))
    if options.against:
        header += ["The other", "Share of its rate"]
    print(common.table(header, rows))


if __name__ == "__main__":
    main()
