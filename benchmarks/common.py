"""What the benchmark scripts share. The rivals' Pythons import it too, so it needs no package."""

import argparse
import contextlib
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))


def make_parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true")
    return parser


def add_peers_dir(parser):
    default = os.environ.get("FEEDLINE_PEERS_DIR", ROOT / "build/peers")
    parser.add_argument("--peers-dir", type=Path, default=default, help="of setup_peers.sh")


def peer_python(peers_dir, name):
    """The Python that setup_peers.sh made for a rival, or None."""
    folder = Path(peers_dir, name)
    return folder / "bin/python" if (folder / ".ready").exists() else None


def example(name):
    """The `dataset` function of a program in examples/."""
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["dataset"]


@contextlib.contextmanager
def scratch_folder(stores=True):
    """A temporary folder with Feedline's cache in it, which keeps nothing unless `stores`."""
    with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as folder:
        os.environ["FEEDLINE_CACHE_DIR"] = str(Path(folder, "cache"))
        if not stores:
            os.environ["FEEDLINE_CACHE_LIMIT"] = "0"
        yield Path(folder)


def builds(other):
    """By name, the environment's variables that choose this build of Feedline, and the one in the
    folder `other` if there is one."""
    if not other:
        return {"this": {}}
    variables = {"PYTHONPATH": str(other)}
    command = [sys.executable, "-c", "import feedline; print(feedline.__file__)"]
    found = subprocess.check_output(command, env=os.environ | variables, text=True).strip()
    if not Path(found).resolve().is_relative_to(Path(other).resolve()):
        sys.exit(f"{other} does not hide {found}; an editable install comes first")
    return {"this": {}, "other": variables}


def alternate(names, rounds):
    """Yields (round, name) back and forth, so that a drift in the machine favours nobody."""
    names = list(names)
    for number in range(rounds):
        for name in reversed(names) if number % 2 else names:
            yield number, name


def in_turns(runs, rounds):
    """Calls each function of a dict once a round, and lists its results under its name."""
    results = {name: [] for name in runs}
    for _, name in alternate(runs, rounds):
        results[name].append(runs[name]())
    return results


def endless(loader):
    while True:
        yield from loader


def burst_rate(counts, workers, seconds):
    """The samples a second, from each batch's count. Workers deliver together, so whole bursts are
    timed, after a third of that time to warm up."""

    def take(seconds):
        started, count = time.perf_counter(), 0
        while not count or time.perf_counter() - started < seconds:
            count += sum(itertools.islice(counts, workers))
        return count / (time.perf_counter() - started)

    take(0)
    take(seconds / 3)
    return take(seconds)


def count_images(images):
    if "float32" not in str(images.dtype) or images.shape[1] != 3:
        sys.exit(f"a batch is {images.dtype} {images.shape}, unlike the recipe's")
    return len(images)


def run_child(python, script, job, **variables):
    """Runs `script` in a fresh process, where `serve_child` does the job. Returns its result."""
    text = json.dumps(job, default=str)
    done = subprocess.run(
        [python, script, "--child", text],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        sys.exit(f"{text} failed with exit status {done.returncode}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def serve_child(function):
    """In a process of `run_child`, calls `function` with the job as a namespace, and exits."""
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(function(argparse.Namespace(**json.loads(sys.argv[2])))))
        sys.exit()


def median_and_range(values, spec):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:{spec}}" + (f" ({low:{spec}} to {high:{spec}})" if len(values) > 1 else "")


def table(header, rows, labels=1):
    """Markdown. The columns after the first `labels` hold figures."""
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (header, rule, *rows))
