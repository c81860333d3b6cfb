"""Turns the passes of a comparison into Markdown tables."""

from collections import defaultdict
from statistics import median

import common

_COUNTED_PHASES = ("first", "steady")


def _label(loader, phase):
    if not loader.startswith("feedline"):
        return loader
    return f"{loader}, {'first epoch' if phase == 'first' else 'later epochs'}"


def _table(passes):
    groups = defaultdict(list)
    for row in passes:
        groups[row["loader"], row["phase"]].append(row)
    rates = {key: [float(row["images_per_second"]) for row in groups[key]] for key in groups}
    ours = {
        f"Feedline {name} ÷ this": median(rates["feedline", phase])
        for name, phase in (("first", "first"), ("later", "steady"))
        if ("feedline", phase) in rates
    }
    rows = [
        (
            _label(*key),
            f"{median(values):,.0f}",
            f"{min(values):,.0f} to {max(values):,.0f}",
            len(values),
            f"{median(float(row['busy_cores']) for row in groups[key]):.2f}",
            *(f"{rate / median(values):.2f}" for rate in ours.values()),
        )
        for key, values in rates.items()
    ]
    return common.table(("Loader", "Images a second", "Range", "Passes", "Busy cores", *ours), rows)


def markdown(passes):
    """A table of medians for each dataset and recipe, then each loader's version and settings."""
    cases = defaultdict(list)
    for row in passes:
        if row["phase"] in _COUNTED_PHASES:
            cases[row["dataset"], row["recipe"], row["batch_size"], row["cores"]].append(row)
    lines = []
    for (dataset, recipe, batch_size, cores), rows in cases.items():
        lines += [f"### {dataset}, {recipe} recipe, batches of {batch_size}, {cores} cores", ""]
        lines += [_table(rows), ""]
    setups = dict.fromkeys((row["loader"], row["version"], row["settings"]) for row in passes)
    lines += [f"- {loader}: {version}; {settings}" for loader, version, settings in setups]
    return "\n".join(lines)
