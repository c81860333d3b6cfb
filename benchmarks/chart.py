"""Draws the README's chart from the first table of docs/performance.md. It measures nothing. Run it
after changing that table."""

import argparse
import re
from html import escape
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SECTION = "Each kind of data"

WIDTH, LABELS, LONGEST_BAR, TOP, ROW, BAR = 760, 230, 330, 36, 28, 18
# There is no background, so each of these must stand out from both white and near black.
INK, BARS = "#737b85", "#2f81f7"


class Row(NamedTuple):
    data: str
    peer: str
    gain: float


def read_rows(page: str) -> list[Row]:
    table = re.search(rf"(?m)^## {SECTION}\n(?:(?!\||## ).*\n)*((?:\|.*\n)+)", page)
    if not table:
        raise ValueError(f"docs/performance.md has no table under '## {SECTION}'")
    lines = table[1].replace("*", "").replace("`", "").splitlines()
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:]] for line in lines)
    rows = [dict(zip(header, cells, strict=True)) for cells in body]
    return [Row(row["Data"], row["Peer"], float(row["Gain"].split("×")[0])) for row in rows]


def draw(rows: list[Row]) -> str:
    height = TOP + ROW * len(rows)
    scale = LONGEST_BAR / max(row.gain for row in rows)
    title = "Feedline's gain over the fastest other loader, on two cores"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="14" '
        f'fill="{INK}">',
        f"<title>{title}</title>",
        f'<text x="{LABELS}" y="20" font-weight="bold">{title}</text>',
    ]
    for place, row in enumerate(rows):
        top, length = TOP + ROW * place, round(row.gain * scale)
        line = f'y="{top + BAR - 4}"'
        lines += [
            f'<text x="{LABELS - 10}" {line} text-anchor="end">{escape(row.data)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="{BAR}" fill="{BARS}"/>',
            f'<text x="{LABELS + length + 8}" {line}><tspan font-weight="bold">{row.gain:.1f}×'
            f"</tspan> {escape(row.peer)}</text>",
        ]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    (ROOT / "docs/gains.svg").write_text(
        draw(read_rows((ROOT / "docs/performance.md").read_text()))
    )
