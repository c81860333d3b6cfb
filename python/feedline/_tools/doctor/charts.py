"""Plots as SVG. Every piece of text goes through `text`, so that a file's name stays a name."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import NamedTuple

from feedline._base.format import printable
from feedline._tools.doctor.figures import Span

COLOURS = {
    "step": "#3b82c4",
    "wait": "#d9534f",
    "storage": "#8e6bbf",
    "decode": "#2a9d8f",
    "transform": "#8ab34f",
    "python": "#e9a03b",
    "transfer": "#c9709f",
    "other": "#8794a1",
}
_ROW = 30
_LANE = 20


class Bar(NamedTuple):
    label: str
    parts: Sequence[tuple[str, float]]  # a key of COLOURS, and a length
    note: str


def text(value: object) -> str:
    return html.escape(printable(str(value)))


def _svg(width: int, height: int, title: str, body: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
        f'aria-label="{text(title)}" font-family="system-ui, sans-serif" font-size="12" '
        f'fill="currentColor">{"".join(body)}</svg>'
    )


def _label(x: float, y: float, value: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text(value)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.2f}" height="{height:.1f}"'
    return f'<rect x="{x:.2f}" y="{y:.1f}" {size} fill="{COLOURS[colour]}"/>'


def _rule(x1: float, y1: float, x2: float, y2: float) -> str:
    path = f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"
    return f'<path d="{path}" stroke="currentColor" stroke-opacity=".16"/>'


def _ticks(most: float) -> list[float]:
    """Round numbers from 0 to at least `most`."""
    most = max(most, 1e-9)
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if unit * size * 5 >= most)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def bars(title: str, rows: Sequence[Bar]) -> str:
    left, room = 160, 235
    scale = room / max(*(sum(size for _, size in row.parts) for row in rows), 1e-12)
    body = []
    for number, row in enumerate(rows):
        x, y = float(left), number * _ROW + 4
        label = row.label if len(row.label) <= 25 else row.label[:24] + "…"
        body.append(_label(left - 8, y + 14, label, "end"))
        for colour, size in row.parts:
            body.append(_box(x, y, max(size * scale, 1 if size else 0), 20, colour))
            x += size * scale
        body.append(_label(x + 6, y + 14, row.note))
    return _svg(470, len(rows) * _ROW, title, body)


def lines(
    title: str,
    series: Sequence[tuple[str, Sequence[float | None]]],
    places: Sequence[str],
    axis: str,
) -> str:
    """Each series has a colour, and a value or None for each of the evenly spaced places."""
    left, right, top, bottom = 64, 455, 10, 170
    ticks = _ticks(max(value or 0 for _, values in series for value in values))
    xs = [left + (right - left) * (number + 0.5) / len(places) for number in range(len(places))]

    def height(value: float) -> float:
        return bottom - (bottom - top) * value / ticks[-1]

    body = [_label((left + right) / 2, bottom + 36, axis, "middle")]
    for tick in ticks:
        y = height(tick)
        body += [_rule(left, y, right, y), _label(left - 8, y + 4, f"{tick:,.10g}", "end")]
    for number in range(0, len(places), -(-len(places) // 12)):
        body.append(_label(xs[number], bottom + 17, places[number], "middle"))
    for colour, values in series:
        points = [(x, height(v)) for x, v in zip(xs, values, strict=True) if v is not None]
        path, paint = " ".join(f"{x:.1f},{y:.1f}" for x, y in points), COLOURS[colour]
        body.append(f'<polyline points="{path}" fill="none" stroke="{paint}" stroke-width="2"/>')
        if len(points) <= 40:
            body += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{paint}"/>' for x, y in points]
    return _svg(470, bottom + 42, title, body)


def _strip(spans: list[Span], start_ns: int, end_ns: int, columns: int) -> list[dict[str, float]]:
    """For each column, how much of it each kind of span covers."""
    covered: list[dict[str, float]] = [{} for _ in range(columns)]
    scale = columns / max(end_ns - start_ns, 1)
    for span in spans:
        low, high = (span.start_ns - start_ns) * scale, (span.end_ns - start_ns) * scale
        for column in range(max(int(low), 0), min(math.ceil(high), columns)):
            part = min(high, column + 1) - max(low, column)
            covered[column][span.name] = covered[column].get(span.name, 0) + part
    return covered


def timeline(title: str, lanes: dict[str, list[Span]], start_ns: int, end_ns: int) -> str:
    """Spans that share a column of pixels are stacked in it, so the size has a bound."""
    left, columns = 110, 860
    bottom = len(lanes) * (_LANE + 4)
    body = []
    seconds = max(end_ns - start_ns, 1) / 1e9
    for tick in (tick for tick in _ticks(seconds) if tick <= seconds):
        x = left + columns * tick / seconds
        shown = f"{tick:.4g} s" if seconds > 2 else f"{tick * 1e3:.4g} ms"
        body += [_rule(x, 0, x, bottom + 3), _label(x, bottom + 16, shown, "middle")]
    for number, (name, spans) in enumerate(lanes.items()):
        top = number * (_LANE + 4)
        body.append(_label(left - 8, top + 14, name, "end"))
        covered = _strip(spans, start_ns, end_ns, columns)
        full = max(1, *(sum(column.values()) for column in covered))
        paths: dict[str, list[str]] = {}
        for x, column in enumerate(covered, left):
            y = float(top + _LANE)
            for kind, part in sorted(column.items()):
                paths.setdefault(kind, []).append(
                    f"M{x} {y:.1f}v{-_LANE * part / full:.1f}h1V{y:.1f}"
                )
                y -= _LANE * part / full
        body += [f'<path d="{"".join(d)}" fill="{COLOURS[kind]}"/>' for kind, d in paths.items()]
    return _svg(left + columns + 24, bottom + 22, title, body)
