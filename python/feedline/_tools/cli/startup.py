"""Measure how soon a DataLoader with workers gives its first batch, for PyTorch and Feedline.

The dataset is a list of distinct byte strings, and an item is a string's length. Every pass makes
a new loader without persistent workers. The cold pass is a process's first, from the constructor
on. The later ones are timed from iter(). feedline-shared has the strings in a SharedList.
"""

import argparse
import csv
import dataclasses
import importlib.util
import itertools
import json
import math
import multiprocessing
import statistics
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from feedline._base.format import counted, format_seconds
from feedline._tools.cli._common import (
    CommandError,
    add_json_flag,
    output_path,
    positive_int,
    print_table,
    say,
    say_json,
)

LOADERS = ("pytorch", "feedline", "feedline-shared")

# Student's t for a two-sided 95% interval, by degrees of freedom from 1.
_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


@dataclasses.dataclass
class Row:
    """A line of the CSV file. Columns are read by name, so later releases may add some."""

    loader: str
    total_mb: int
    num_strings: int
    string_bytes: int
    num_workers: int
    start_method: str
    build_sec: float
    startup_sec: float
    startup_sec_lo: float
    startup_sec_hi: float
    cold_sec: float

    @property
    def case(self) -> tuple[int, int, int, str]:
        return self.total_mb, self.string_bytes, self.num_workers, self.start_method


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add(flag: str, default: Any, text: str, **more: Any) -> None:
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        parser.add_argument(flag, default=default, help=f"{text} (default: {shown})", **more)

    numbers = {"type": positive_int, "metavar": "N"}
    add("--sizes", (16, 32, 64, 128), "MiB of strings", nargs="+", **numbers)
    add("--workers", (1, 2, 4, 8), "worker counts", nargs="+", **numbers)
    add("--string-bytes", 64, "the length of each string", **numbers)
    add("--batch-size", 32, "items in a batch", **numbers)
    add("--runs", 3, "passes after the cold one", **numbers)
    methods = multiprocessing.get_all_start_methods()
    add("--start-method", "spawn", "how workers start", choices=methods)
    add("--loaders", LOADERS, "what to measure", nargs="+", choices=LOADERS)
    parser.add_argument(
        "--output", type=output_path, metavar="FILE", help="the CSV file (default: startup.csv)"
    )
    parser.add_argument(
        "--plot", type=output_path, metavar="FILE", help="the plot (default: the CSV's name, .png)"
    )
    parser.add_argument(
        "--input", type=Path, metavar="FILE", help="show a saved CSV file, and measure nothing"
    )
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    table = args.output or args.input or Path("startup.csv")
    if args.input:
        rows = _read(args.input)
        if args.output:
            _write(rows, args.output)
    else:
        rows = []
        for row in _sweep(args):
            rows.append(row)
            _write(rows, table)  # a sweep takes minutes, and may be interrupted
    if args.json:
        say_json({"rows": [dataclasses.asdict(row) for row in rows]}, indent=None)
    else:
        _print(rows)
    if args.output or not args.input:
        say(f"Wrote {table}", file=sys.stderr)

    if importlib.util.find_spec("matplotlib") is None:
        problem = "the plot needs matplotlib: pip install matplotlib"
        if args.plot or args.input:
            raise CommandError(problem)
        warnings.warn(problem, stacklevel=1)
    else:
        plot = args.plot or table.with_suffix(".png")
        _draw(rows, plot)
        say(f"Wrote {plot}", file=sys.stderr)
    return 0


def _sweep(args: argparse.Namespace) -> Iterator[Row]:
    if importlib.util.find_spec("torch") is None:
        raise CommandError("this benchmark needs PyTorch: pip install torch")
    counts = {size: (size << 20) // args.string_bytes for size in args.sizes}
    for size, count in counts.items():
        if not 0 < count <= 256 ** min(args.string_bytes, 8):
            raise CommandError(
                f"{size} MiB cannot be cut into distinct strings of {args.string_bytes} bytes; "
                "change --string-bytes or --sizes"
            )
    cases = list(
        itertools.product(counts, dict.fromkeys(args.workers), dict.fromkeys(args.loaders))
    )
    for number, (size, workers, loader) in enumerate(cases, 1):
        name = f"{loader}, {size} MiB, {counted(workers, 'worker')}"
        say(f"[{number}/{len(cases)}] {name}", file=sys.stderr)
        case = {
            "loader": loader,
            "total_mb": size,
            "num_strings": counts[size],
            "string_bytes": args.string_bytes,
            "num_workers": workers,
            "start_method": args.start_method,
        }
        times = _trial(case | {"batch_size": args.batch_size, "runs": args.runs}, name)
        mean, low, high = (round(seconds, 6) for seconds in interval_95(times["later"]))
        yield Row(
            **case,
            build_sec=round(times["build"], 6),
            startup_sec=mean,
            startup_sec_lo=low,
            startup_sec_hi=high,
            cold_sec=round(times["cold"], 6),
        )


def _trial(settings: dict[str, Any], name: str) -> Any:
    # As a script, not with -m, which would make each of PyTorch's workers import Feedline.
    script = Path(__file__).with_name("_startup_trial.py")
    command = [sys.executable, "-P", str(script), json.dumps(settings)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        last_words = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise CommandError(f"the measurement of {name} failed: {last_words[-1]}")
    return json.loads(done.stdout.splitlines()[-1])


def interval_95(seconds: Sequence[float]) -> tuple[float, float, float]:
    """The mean and its confidence interval, which for one value has no width."""
    mean, freedom = statistics.fmean(seconds), len(seconds) - 1
    if freedom == 0:
        return mean, mean, mean
    # Past the table, the first terms of t's series in 1/freedom are within 0.1%.
    t = _T_95[freedom - 1] if freedom <= len(_T_95) else 1.96 + 2.372 / freedom + 2.82 / freedom**2
    margin = t * statistics.stdev(seconds) / math.sqrt(len(seconds))
    return mean, max(mean - margin, 0), mean + margin


def _write(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in dataclasses.fields(Row))
        writer.writerows(map(dataclasses.astuple, rows))


def _read(path: Path) -> list[Row]:
    columns: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Row)}
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        reader = csv.DictReader(file, restval="")
        try:
            if missing := [name for name in columns if name not in (reader.fieldnames or ())]:
                raise CommandError(
                    f"{path} has no column {missing[0]!r}; was it written by this command?"
                )
            rows = [Row(**{k: kind(line[k]) for k, kind in columns.items()}) for line in reader]
        except (ValueError, csv.Error) as error:
            raise CommandError(f"{path}, line {reader.line_num}: {error}") from error
    if not rows:
        raise CommandError(f"{path} has no measurements")
    return rows


def _print(rows: list[Row]) -> None:
    baselines = {row.case: row for row in rows if row.loader == "pytorch"}

    def gain(row: Row, column: str) -> str:
        baseline, seconds = baselines.get(row.case), getattr(row, column)
        if baseline is None or baseline is row or seconds <= 0:
            return ""
        return f"{getattr(baseline, column) / seconds:.1f}x"

    print_table(
        ["loader", "MiB", "workers", "build", "cold", "gain", "later", "95% interval", "gain"],
        [
            [
                row.loader,
                str(row.total_mb),
                str(row.num_workers),
                format_seconds(row.build_sec),
                format_seconds(row.cold_sec),
                gain(row, "cold_sec"),
                format_seconds(row.startup_sec),
                f"{format_seconds(row.startup_sec_lo)} to {format_seconds(row.startup_sec_hi)}",
                gain(row, "startup_sec"),
            ]
            for row in rows
        ],
    )


def _draw(rows: list[Row], path: Path) -> None:
    """A panel for each worker count: later passes as solid lines, and cold ones dotted."""
    from matplotlib.figure import Figure

    counts = sorted({row.num_workers for row in rows})
    sizes = sorted({row.total_mb for row in rows})
    figure = Figure(figsize=(2.6 + 2.6 * len(counts), 4), layout="constrained")
    panels = figure.subplots(1, len(counts), sharey=True, squeeze=False)[0]
    legend = {}
    for panel, count in zip(panels, counts, strict=True):
        for index, loader in enumerate(dict.fromkeys(row.loader for row in rows)):
            line = [row for row in rows if (row.loader, row.num_workers) == (loader, count)]
            line.sort(key=lambda row: row.total_mb)
            x, color = [row.total_mb for row in line], f"C{index}"
            later, cold = [row.startup_sec for row in line], [row.cold_sec for row in line]
            (legend[loader],) = panel.plot(x, later, "o-", color=color)
            (legend[f"{loader}, cold"],) = panel.plot(x, cold, "x:", color=color)
            # An interval that reaches zero has no place on a logarithmic axis.
            low = [max(row.startup_sec_lo, row.startup_sec / 10) for row in line]
            panel.vlines(x, low, [row.startup_sec_hi for row in line], color=color, alpha=0.5)
        panel.set(
            title=counted(count, "worker"), xlabel="dataset (MiB)", xscale="log", yscale="log"
        )
        panel.set_xticks(sizes, map(str, sizes))
        panel.set_xticks([], minor=True)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("seconds to the first batch")
    figure.suptitle(
        "DataLoader start-up under " + ", ".join(sorted({r.start_method for r in rows}))
    )
    figure.legend(legend.values(), legend.keys(), loc="outside right center")
    figure.savefig(path, dpi=120)
