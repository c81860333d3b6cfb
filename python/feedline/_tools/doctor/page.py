"""The report as one HTML page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from feedline._base.format import format_bytes
from feedline._tools.doctor import charts
from feedline._tools.doctor.charts import Bar, text
from feedline._tools.doctor.figures import (
    CONSUMER,
    PHASES,
    READS,
    STAGES,
    Measurements,
    Span,
    thread_order,
)
from feedline._tools.doctor.tables import (
    SPAN_NAMES,
    TIMING_HEADER,
    facts,
    remedies_title,
    timing_rows,
)
from feedline._tools.doctor.verdict import CAUSES, HEALTHY_SHARE, Verdict, duration, rate

_MOST_THREADS = 16
_STYLE = """
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1d2530; --soft: #5b6775;
  --line: #dfe3e8; --good: #25855a; --mild: #b7791f; --bad: #c93c37; --plain: #3b82c4 }
@media (prefers-color-scheme: dark) { :root { --page: #14181d; --card: #1d232a; --ink: #e4e8ec;
  --soft: #9aa6b2; --line: #313a44; --good: #4cc38a; --mild: #e9b44c; --bad: #f0706b } }
body { margin: 0 auto; padding: 24px 16px; max-width: 1040px; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px; line-height: 1.25; color: var(--tone) }
h2 { margin: 0 0 8px; font-size: 16px }
h3 { margin: 14px 0 4px; font-size: 13px }
p { margin: 6px 0 }
ul, ol { margin: 6px 0 0; padding-left: 22px }
li { margin: 4px 0 }
code { font: 13px ui-monospace, monospace; padding: 1px 4px; border-radius: 4px;
  background: var(--page) }
.plots { columns: 2 380px; column-gap: 14px; margin-bottom: 14px }
section { padding: 16px 18px; border: 1px solid var(--line); border-radius: 8px;
  background: var(--card); margin-bottom: 14px; break-inside: avoid }
.wide { overflow-x: auto }
.wide svg, .wide table { min-width: 640px }
.verdict { border-left: 6px solid var(--tone) }
.soft, dt, th { color: var(--soft); font-size: 13px }
svg { display: block; width: 100% }
i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px }
.key span { margin-right: 14px; white-space: nowrap }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 8px; border-bottom: 1px solid var(--line); text-align: right }
th:first-child, td:first-child { padding-left: 0; text-align: left }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 4px 18px; margin: 12px 0 0;
  align-items: baseline }
dd { margin: 0 }
"""


def _with_code(sentence: str) -> str:
    parts = map(text, sentence.split("`"))
    return "".join(f"<code>{part}</code>" if n % 2 else part for n, part in enumerate(parts))


def _items(tag: str, items: Iterable[str]) -> str:
    return f"<{tag}>{''.join(f'<li>{item}</li>' for item in items)}</{tag}>"


def _key(names: dict[str, str]) -> str:
    entries = (
        f'<span><i style="background:{charts.COLOURS[colour]}"></i>{text(name)}</span> '
        for colour, name in names.items()
    )
    return f'<p class="soft key">{"".join(entries)}</p>'


def _section(title: str, body: str, kind: str = "") -> str:
    return f'<section class="{kind}"><h2>{text(title)}</h2>{body}</section>'


def _plot(title: str, rows: list[Bar], below: str) -> str:
    return _section(title, charts.bars(title, rows) + below)


def _batch_times(found: Measurements) -> str:
    rows = []
    for label, run in (("Loader, first epoch", found.first), ("Loader, later", found.later)):
        seconds = run.seconds / run.batches
        rows.append(Bar(label, [("other", seconds)], duration(seconds)))
    key = {"other": "the loader alone"}
    if (step := found.step_seconds) and (both := found.together):
        total, wait = both.seconds / both.batches, both.wait_seconds / both.batches
        rows.append(Bar("Step alone", [("step", step)], duration(step)))
        rows.append(Bar("Together", [("step", total - wait), ("wait", wait)], duration(total)))
        key |= {name: SPAN_NAMES[name] for name in ("step", "wait")}
    return _plot("Time for one batch", rows, _key(key))


def _stage_times(found: Measurements) -> Iterator[str]:
    rows, seen = [], set()
    for label, run in (("First epoch", found.first), ("Later", found.later)):
        seconds = run.stage_seconds_per_batch
        if total := sum(seconds.values()):
            parts = [(name, seconds[name]) for name in STAGES if seconds[name] > total / 200]
            rows.append(Bar(label, parts, duration(total)))
            seen |= {name for name, _ in parts}
    if rows:
        key = _key({name: words for name, words in STAGES.items() if name in seen})
        note = '<p class="soft">The work for a batch, over the threads or workers.</p>'
        yield _plot("Where the loader's time goes", rows, key + note)
    if functions := found.python_seconds:
        rows = [Bar(name, [("python", s)], duration(s)) for name, s in functions.items()]
        note = '<p class="soft">For one sample, without reading and decoding.</p>'
        yield _plot("The slowest Python functions", rows, note)


def _storage_plots(found: Measurements) -> Iterator[str]:
    if probe := found.storage:
        title = "Random reads a second"
        tiny = [None] * (len(probe.ladder) - 1) + [probe.tiny.per_second]
        series = [("storage", [reads.per_second for reads in probe.ladder]), ("other", tiny)]
        depths = [str(reads.in_flight) for reads in probe.ladder]
        plot = charts.lines(title, series, depths, "reads in flight")  # type: ignore[arg-type]
        key = {"storage": f"of {format_bytes(probe.read_bytes)}", "other": "of one byte"}
        yield _section(title, plot + _key(key))
    if found.working_set_bytes:
        sizes = (
            ("Working set", "storage", found.working_set_bytes),
            ("Memory", "other", found.memory_bytes),
            ("Cache", "other", found.cache_bytes),
        )
        rows = [Bar(name, [(c, n)], format_bytes(n)) for name, c, n in sizes if n is not None]
        note = '<p class="soft">Data that does not fit is read again in every epoch.</p>'
        yield _plot("Does the data fit?", rows, note)


def _timelines(spans: list[Span]) -> str:
    body, seen = [], set()
    for phase in (span for span in spans if span.lane == PHASES):
        lanes: dict[str, list[Span]] = {}
        for span in spans:
            is_inside = span.end_ns > phase.start_ns and span.start_ns < phase.end_ns
            if is_inside and span.lane != PHASES:
                lanes.setdefault(span.lane, []).append(span)
        if CONSUMER not in lanes or phase.name == "step alone":
            continue
        threads = sorted(lanes.keys() - {CONSUMER, READS}, key=thread_order)
        names = [CONSUMER, *threads[:_MOST_THREADS], *lanes.keys() & {READS}]
        lanes = {name: lanes[name] for name in names}
        seen |= {span.name for lane in lanes.values() for span in lane}
        plot = charts.timeline(phase.name, lanes, phase.start_ns, phase.end_ns)
        body.append(f"<h3>{text(phase.name.capitalize())}</h3>{plot}")
    key = _key({name: words for name, words in SPAN_NAMES.items() if name in seen})
    return _section("Timeline", key + "".join(body), "wide") if body else ""


def _table(found: Measurements) -> str:
    head = "".join(f"<th>{text(cell)}</th>" for cell in TIMING_HEADER)
    rows = ("".join(f"<td>{text(cell)}</td>" for cell in row) for row in timing_rows(found))
    table = "".join(f"<tr>{row}</tr>" for row in (head, *rows))
    terms = "".join(f"<dt>{text(title)}</dt><dd>{text(fact)}</dd>" for title, fact in facts(found))
    return _section("Measurements", f"<table>{table}</table><dl>{terms}</dl>", "wide")


def _tone(verdict: Verdict) -> str:
    if verdict.share is None:
        return "plain"
    if verdict.cause == "not-the-loader":
        return "good"
    return "bad" if verdict.share >= HEALTHY_SHARE else "mild"


def page(found: Measurements, verdict: Verdict, remedies: list[str], spans: list[Span]) -> str:
    cause = CAUSES[verdict.cause]
    headline = cause[0].upper() + cause[1:]
    if verdict.share is None:
        headline += f": {rate(found.later.samples / found.later.seconds)} samples a second"
    sections = [
        f'<section class="wide verdict"><p class="soft">{text(found.subject)}</p>'
        f"<h1>{text(headline)}</h1><p><b>{text(verdict.summary)}</b></p>"
        f"{_items('ul', map(text, verdict.evidence))}</section>"
    ]
    if remedies:
        items = _items("ol", map(_with_code, remedies))
        sections.append(_section(remedies_title(verdict), items, "wide"))
    plots = [_batch_times(found), *_stage_times(found), *_storage_plots(found)]
    sections += [f'<div class="plots">{"".join(plots)}</div>', _timelines(spans), _table(found)]
    if found.not_seen:
        sections.append(_section("Not seen", _items("ul", map(text, found.not_seen)), "wide"))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>Feedline doctor: {text(cause)}</title><style>{_STYLE}</style></head>\n"
        f'<body style="--tone: var(--{_tone(verdict)})"><main>\n'
        + "\n".join(sections)
        + "\n</main></body></html>\n"
    )
