"""Draws the README's chart from the tables in docs/performance.md, and puts their headline figures
in the README. It measures nothing. Run it after changing those tables."""

import argparse
import re
from html import escape
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CHART = "docs/imagenet.svg"
FIGURES = re.compile(r"(?s)(?<=<!-- benchmarks/chart.py writes from here -->\n).*(?=<!-- to here)")

WIDTH, LABELS, LONGEST_BAR, TOP, ROW, BAR = 720, 270, 390, 36, 28, 18
# There is no background, so each of these must stand out from both white and near black.
INK, OURS, OTHERS = "#737b85", "#2f81f7", "#8c959f"


class Row(NamedTuple):
    name: str
    figure: str  # as the table has it

    @property
    def value(self) -> float:
        return float(self.figure.replace(",", ""))

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("Feedline")


def read_column(page: str, section: str, column: str) -> list[Row]:
    """The figure that starts each cell of a column, in the first table under a heading."""
    table = re.search(rf"(?m)^## {re.escape(section)}\n(?:(?!\||## ).*\n)*((?:\|.*\n)+)", page)
    if not table:
        raise ValueError(f"docs/performance.md has no table under '## {section}'")
    lines = table[1].replace("*", "").splitlines()
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:]] for line in lines)
    if column not in header:
        raise ValueError(f"the table under '## {section}' has no column '{column}'")
    return [Row(cells[0], cells[header.index(column)].split()[0]) for cells in body]


def named(rows: list[Row], words: str) -> Row:
    for row in rows:
        if words in row.name:
            return row
    raise ValueError(f"no row is named '{words}' among {[row.name for row in rows]}")


def draw(rates: list[Row]) -> str:
    height = TOP + ROW * len(rates)
    scale = LONGEST_BAR / max(row.value for row in rates)
    title = "ImageNet training images a second, on two cores"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="14" '
        f'fill="{INK}">',
        f"<title>{title}</title>",
        f'<text x="{LABELS}" y="20" font-weight="bold">{title}</text>',
    ]
    for place, row in enumerate(sorted(rates, key=lambda row: -row.value)):
        top, length = TOP + ROW * place, round(row.value * scale)
        style = f'y="{top + BAR - 4}"' + (' font-weight="bold"' if row.is_ours else "")
        lines += [
            f'<text x="{LABELS - 10}" {style} text-anchor="end">{escape(row.name)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="{BAR}" '
            f'fill="{OURS if row.is_ours else OTHERS}"/>',
            f'<text x="{LABELS + length + 8}" {style}>{row.figure}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def headline(rates: list[Row], waits: list[Row]) -> str:
    first, later = named(rates, "first epoch"), named(rates, "later epochs")
    rival = max((row for row in rates if not row.is_ours), key=lambda row: row.value)
    pytorch = max((row for row in rates if "PyTorch" in row.name), key=lambda row: row.value)
    return (
        f"![A bar chart of images a second, for Feedline and other loaders]({CHART})\n\n"
        f"On two cores, with ImageNet photos and the recipe above, Feedline delivers "
        f"**{later.figure} images a second**, and {first.figure} in its first epoch. "
        f"The fastest other loader, {rival.name}, delivers {rival.figure}, and PyTorch's at best "
        f"{pytorch.figure}. From a folder of 1.28 million files whose listing is cached, the first "
        f"batch comes in {named(waits, 'listing cached').figure} s, against "
        f"{named(waits, 'ImageFolder').figure} s from `ImageFolder`.\n"
    )


def render(root: Path) -> dict[Path, str]:
    """What the chart and the README should hold."""
    page = (root / "docs/performance.md").read_text()
    rates = read_column(page, "ImageNet photos", "Training")
    waits = read_column(page, "The first batch", "First batch")
    readme, count = FIGURES.subn(lambda _: headline(rates, waits), (root / "README.md").read_text())
    if not count:
        raise ValueError("README.md lacks the comments that enclose its figures")
    return {root / CHART: draw(rates), root / "README.md": readme}


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for path, text in render(ROOT).items():
        path.write_text(text)
